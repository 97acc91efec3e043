//! Applies a combiner to whatever stands for scalars: a tile program's expressions, or registers.

use fusee_graph::{DType, Elementwise, Graph, Op, Scalar};

/// One operation of a combiner.
pub(crate) enum Step<'a, T> {
    Constant(Scalar),
    /// With its operands, and the type of its result.
    Apply(Elementwise, &'a [T], DType),
}

/// The results of `combiner` on `args`, where `make` gives the result of each operation.
pub(crate) fn apply<T: Clone>(
    combiner: &Graph,
    args: &[T],
    mut make: impl FnMut(Step<T>) -> T,
) -> Vec<T> {
    let mut values: Vec<T> = Vec::with_capacity(combiner.value_count());
    for node in combiner.nodes() {
        let operands: Vec<T> = node.args.iter().map(|arg| values[arg.index()].clone()).collect();
        values.push(match node.op {
            Op::Parameter(position, _) => args[position].clone(),
            Op::Scalar(scalar) => make(Step::Constant(scalar)),
            Op::Elementwise(op) => {
                make(Step::Apply(op, &operands, combiner.ty(node.result(0)).dtype))
            }
            _ => unreachable!("the planner left {} inside a combiner", node.op.name()),
        });
    }
    combiner.results().iter().map(|result| values[result.index()].clone()).collect()
}
