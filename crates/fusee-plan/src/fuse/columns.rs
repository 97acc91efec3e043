//! Tallies: kernels that sum columns while they make the elements of those columns.

use fusee_graph::{Graph, Node, Op};

/// A reduction by one operation of `[pieces, rows, columns]` over its rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Columns {
    /// The independent blocks of rows.
    pub pieces: usize,
    /// The rows of each piece.
    pub rows: usize,
    /// The results of each piece. This differs from `rows`, so that a count tells what a value has
    /// an element for.
    pub columns: usize,
}

impl Columns {
    /// The form of `node`, if it is such a reduction.
    pub fn of(graph: &Graph, node: &Node) -> Option<Columns> {
        let Op::Reduce(dims, combiner) = &node.op else { return None };
        let ty = graph.ty(node.args[0]);
        let reduced = || dims.iter().filter(|&&dim| ty.shape[dim] != 1);
        let rows = reduced().map(|&dim| ty.shape[dim]).product();
        let pieces = ty.shape[..*reduced().next()?].iter().product();
        let columns = ty.shape[reduced().next_back()? + 1..].iter().product();
        let shape = Columns { pieces, rows, columns };
        // A partial result of narrow floats is wider than the memory that would hold it.
        let suits = columns > 1 && columns != rows && !ty.dtype.is_narrow_float();
        (suits && shape.points() == ty.count() && combiner.as_monoid().is_some()).then_some(shape)
    }

    /// If the kernel `graph` is a tally: its form, and whether it reduces each row too.
    pub fn tallied_by(graph: &Graph) -> Option<(Columns, bool)> {
        let results = || graph.results().iter().copied();
        let shape = results().find_map(|result| Columns::of(graph, graph.node(result)))?;
        let count = |value| graph.ty(value).count();
        let by_rows = graph.nodes().iter().any(|node| {
            matches!(node.op, Op::Reduce(..)) && count(node.result(0)) == shape.pieces * shape.rows
        });
        let stores_more =
            results().any(|result| graph.written(result) != shape.pieces * shape.columns);
        (by_rows || stores_more).then_some((shape, by_rows))
    }

    /// The number of elements that are reduced.
    pub fn points(self) -> usize {
        self.pieces * self.rows * self.columns
    }
}
