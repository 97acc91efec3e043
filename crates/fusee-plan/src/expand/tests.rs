//! Expansions keep the reference's results, and take the cheap forms where JAX's programs allow.

use fusee_graph::{
    Conv, ConvolutionKind, DType, Direction, Graph, Literal, Precision, Program, Region, Scalar,
    Scatter, Type, Window,
};
use fusee_testing::{Case, Scale};

use super::*;
use crate::Splitting;

const EAGER_CPU: Target = Target { generated_product: 0, ..Target::CPU };
const EAGER_GPU: Target = Target { generated_product: 0, ..Target::GPU };

fn expand_into(b: &mut Builder, graph: &Graph, args: &[Value], target: &Target) -> Result<Values> {
    b.replay(graph, args, |b, node, args| {
        let is_empty = |value| graph.ty(value).count() == 0;
        let runs = !node.results().any(is_empty) && !node.args.iter().copied().any(is_empty);
        let replacement = if runs { expand(b, &node.op, args, target)? } else { None };
        replacement.map_or_else(|| b.try_add(node.op.clone(), args), Ok)
    })
}

/// `graph`, expanded until nothing changes.
fn expanded(graph: &Region, target: &Target) -> Region {
    let types = graph.types(graph.parameters());
    let next = Builder::region(&types, |b, args| expand_into(b, graph, args, target).unwrap());
    if next == *graph { next } else { expanded(&next, target) }
}

fn assert_same_results(case: &Case, target: &Target) {
    let outcome = case.verify(&case.expected(), &|case| {
        let graph = expanded(&case.program.graph, target);
        fusee_reference::run(&graph, &case.args).map_err(|error| error.to_string())
    });
    assert!(outcome.is_ok(), "{}", outcome.unwrap_err());
}

/// The expansion of what `body` builds, which is checked on small whole numbers.
fn checked(
    types: &[Type],
    target: &Target,
    body: impl FnOnce(&mut Builder, &[Value]) -> Values,
) -> Region {
    let data = |(which, ty): (usize, &Type)| {
        Literal::from_fn(ty.clone(), |i| {
            Scalar::from_int(ty.dtype, ((i * i / 3 + which) % 7) as i128)
        })
    };
    let program = Program::new("test", Builder::region(types, body));
    let case = Case { program, args: types.iter().enumerate().map(data).collect() };
    assert_same_results(&case, target);
    expanded(&case.program.graph, target)
}

fn count(graph: &Graph, name: &str) -> usize {
    graph.nodes().iter().filter(|node| node.op.name() == name).count()
}

#[test]
fn random_operations_keep_their_results() {
    let recipes = "sort top_k cumulative select_and_scatter convolution scatter fft linalg";
    for recipe in recipes.split(' ') {
        for seed in 0..60 {
            let target = if seed % 2 == 0 || recipe == "scatter" { &EAGER_GPU } else { &EAGER_CPU };
            assert_same_results(&Case::of_recipe(recipe, seed, Scale::Small), target);
        }
    }
}

#[test]
fn two_keys_take_one_sort_and_an_iota_no_gather() {
    let types = [DType::F32, DType::I32].map(|dtype| Type::new(dtype, &[3, 9]));
    let pairs = [DType::F32, DType::F32, DType::I32, DType::I32, DType::I32, DType::I32];
    let comparator = Builder::region(&pairs.map(Type::scalar), |b, args| {
        let less = b.compare(Direction::Lt, args[0], args[1]);
        let equal = b.compare(Direction::Eq, args[0], args[1]);
        let rest = b.compare(Direction::Lt, args[3], args[2]);
        let tie = b.binary(Binary::And, rest, equal);
        smallvec![b.binary(Binary::Or, tie, less)]
    });
    let graph = checked(&types, &Target::CPU, |b, args| {
        let positions = b.iota(DType::I32, &[3, 9], 1);
        b.add_multi(Op::Sort(1, comparator), &[args[0], args[1], positions])[2..].into()
    });
    assert_eq!(["argsort", "gather", "while"].map(|name| count(&graph, name)), [1, 0, 0]);
}

/// A combiner that is associative, and not commutative.
fn latest_nonzero() -> Region {
    Builder::region(&[DType::I32; 2].map(Type::scalar), |b, args| {
        let is_zero = b.compare_int(Direction::Eq, args[1], 0);
        smallvec![b.select(is_zero, args[0], args[1])]
    })
}

#[test]
fn a_cumulative_window_keeps_the_order_of_its_operands() {
    for (low, high) in [(8, 0), (0, 8)] {
        let graph = checked(&[Type::new(DType::I32, &[9])], &Target::CPU, |b, args| {
            let windows = vec![Window { size: 9, low, high, ..Window::UNIT }];
            let zero = b.scalar(Scalar::from_int(DType::I32, 0));
            b.add_multi(Op::ReduceWindow(windows, latest_nonzero()), &[args[0], zero])
        });
        assert_eq!(count(&graph, "scan"), 1);
    }
}

#[test]
fn a_long_cumulative_window_takes_its_initial_value_once() {
    let graph = Builder::region(&[Type::new(DType::I32, &[96])], |b, args| {
        let windows = vec![Window { size: 96, low: 95, ..Window::UNIT }];
        let seven = b.scalar(Scalar::from_int(DType::I32, 7));
        b.add_multi(Op::ReduceWindow(windows, latest_nonzero()), &[args[0], seven])
    });
    let rows = Splitting { small: 0, length: 8, elements: 8, ..Target::CPU.rows };
    let in_pieces = crate::optimise(&graph, &Target { rows, ..Target::CPU }).unwrap();
    assert!(count(&in_pieces, "scan") > 1, "{in_pieces}");
    let filled = |first: i128, rest: i128| {
        let element = |at| Scalar::from_int(DType::I32, if at == 0 { first } else { rest });
        Literal::from_fn(Type::new(DType::I32, &[96]), element)
    };
    assert_eq!(fusee_reference::run(&in_pieces, &[filled(3, 0)]).unwrap(), [filled(3, 3)]);
}

#[test]
fn the_gradient_of_max_pooling_needs_no_scatter() {
    let types = [[2, 8, 8, 3], [2, 4, 4, 3]].map(|shape| Type::new(DType::F32, &shape));
    let graph = checked(&types, &Target::GPU, |b, args| {
        let pool = Window { size: 3, stride: 2, high: 1, ..Window::UNIT };
        let select = Builder::region(&[DType::F32; 2].map(Type::scalar), |b, args| {
            smallvec![b.compare(Direction::Ge, args[0], args[1])]
        });
        let regions = [select, Builder::combiner(Binary::Add, DType::F32)];
        let op = Op::SelectAndScatter(vec![Window::UNIT, pool, pool, Window::UNIT], regions);
        let zero = b.scalar(Scalar::from_int(DType::F32, 0));
        b.add_multi(op, &[args[0], args[1], zero])
    });
    assert_eq!(["reduce_window", "scatter"].map(|name| count(&graph, name)), [0, 0]);
}

/// The convolutions are those that JAX writes for a 3 by 3 channels-last one of stride 2.
#[test]
fn gradients_of_convolutions_are_recognised_and_transpose_nothing() {
    let shapes: [&[usize]; 3] = [&[2, 8, 8, 4], &[3, 3, 4, 6], &[2, 4, 4, 6]];
    let graph =
        checked(&shapes.map(|shape| Type::new(DType::F32, shape)), &EAGER_CPU, |b, args| {
            let conv = |[input, filter, output]: [[usize; 4]; 3], window| {
                Op::Conv(Box::new(Conv {
                    input_dims: input.into(),
                    filter_dims: filter.into(),
                    output_dims: output.into(),
                    windows: vec![window; 2],
                    feature_groups: 1,
                    batch_groups: 1,
                    dtype: DType::F32,
                    precision: Precision::Default,
                }))
            };
            let holes = Window { size: 3, low: 2, high: 1, input_dilation: 2, ..Window::UNIT };
            let of_input = conv([[0, 3, 1, 2], [2, 3, 0, 1], [0, 3, 1, 2]], holes);
            let spread = Window { size: 4, high: 1, dilation: 2, ..Window::UNIT };
            let of_filter = conv([[3, 0, 1, 2], [3, 0, 1, 2], [2, 3, 0, 1]], spread);
            let reversed = b.reverse(args[1], &[0, 1]);
            smallvec![b.add(of_input, &[args[2], reversed]), b.add(of_filter, &[args[0], args[2]])]
        });
    let kinds = graph.nodes()[3..].iter().map(|node| match &node.op {
        Op::Routine(routine) => match &**routine {
            Routine::Convolution(conv) => Some(conv.kind),
            _ => None,
        },
        _ => None,
    });
    let expected = [ConvolutionKind::InputGradient, ConvolutionKind::FilterGradient];
    assert!(kinds.eq(expected.map(Some)), "{graph}");
}

#[test]
fn rows_that_meet_across_chunks_land_once() {
    let types = [Type::new(DType::F32, &[6, 3]), Type::new(DType::I32, &[500])];
    let types = [&types[..], &[Type::new(DType::F32, &[500, 3])]].concat();
    let indexing = Indexing {
        window_dims: smallvec![1],
        collapsed_dims: smallvec![0],
        indexed_dims: smallvec![0],
        index_vector_dim: 1,
        ..Indexing::default()
    };
    let combiner = Builder::combiner(Binary::Add, DType::F32);
    let op = Op::Scatter(Box::new(Scatter { indexing, unique: false, combiner }));
    let graph = checked(&types, &Target::GPU, |b, args| b.add_multi(op, args));
    let Op::Scatter(scatter) = &graph.node(graph.results()[0]).op else { panic!("{graph}") };
    assert!(scatter.unique && count(&graph, "argsort") == 1 && count(&graph, "while") == 0);
}
