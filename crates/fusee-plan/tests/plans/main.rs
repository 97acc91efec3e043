//! What plans guarantee: which operations share a kernel, and what is never copied.

mod control;
mod fusion;
mod memory;
mod products;

use fusee_graph::{
    Binary, Builder, DType, Direction, Op, Program, Region, Scalar, Type, Value, Values,
};
use fusee_plan::{Plan, Step, Target};

fn f32s(shape: &[usize]) -> Type {
    Type::new(DType::F32, shape)
}

fn graph<const N: usize>(
    types: &[Type],
    body: impl FnOnce(&mut Builder, &[Value]) -> [Value; N],
) -> Region {
    Builder::region(types, |b, args| body(b, args).into_iter().collect())
}

/// The plan for a CPU that compiles no loop whole, so that every step can be seen.
fn plan(graph: Region) -> Plan {
    plan_program(&Program::new("test", graph))
}

fn plan_program(program: &Program) -> Plan {
    let target = Target { resident_work: 0, resident_calls: false, processors: 0, ..Target::CPU };
    fusee_plan::plan(program, &target).unwrap()
}

/// The steps as words, with those of control flow in brackets.
fn outline(steps: &[Step]) -> String {
    let word = |step: &Step| match step {
        Step::Kernel { .. } => "kernel".to_owned(),
        Step::Library { .. } => "library".to_owned(),
        Step::Exchange { .. } => "exchange".to_owned(),
        Step::Custom { .. } => "custom".to_owned(),
        Step::Copy { from, .. } => format!("copy{}", from.bytes),
        Step::Repeat { trips, body } => format!("{trips}x[{}]", outline(body)),
        Step::While { condition, body, .. } => {
            format!("while[{}][{}]", outline(condition), outline(body))
        }
        Step::Case { branches, .. } => {
            branches.iter().map(|branch| format!("case[{}]", outline(branch))).collect()
        }
    };
    steps.iter().map(word).collect::<Vec<_>>().join(" ")
}

fn int(b: &mut Builder, value: i128) -> Value {
    b.scalar(Scalar::from_int(DType::I32, value))
}

fn sum(b: &mut Builder, x: Value, dims: &[usize]) -> Value {
    let zero = b.scalar(Scalar::from_int(b.dtype(x), 0));
    b.reduce(Binary::Add, x, zero, dims)
}

/// A loop of `trips` trips, whose `body` takes the counter and the state and gives the next state.
fn counted(
    b: &mut Builder,
    trips: i128,
    state: &[Value],
    body: impl FnOnce(&mut Builder, Value, &[Value]) -> Values,
) -> Values {
    let operands: Values = [int(b, 0)].into_iter().chain(state.iter().copied()).collect();
    let types = b.types(&operands);
    let condition = graph(&types, |b, args| [b.compare_int(Direction::Lt, args[0], trips)]);
    let body = Builder::region(&types, |b, args| {
        let next = b.binary_int(Binary::Add, args[0], 1);
        [next].into_iter().chain(body(b, args[0], &args[1..])).collect()
    });
    b.add_multi(Op::While([condition, body]), &operands)[1..].into()
}
