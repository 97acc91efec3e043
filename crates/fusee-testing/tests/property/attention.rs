//! Fused attention and its gradient give the reference's results, on every way of running sweeps.

use fusee_cpu::Cpu;
use fusee_graph::{
    Binary, Builder, DType, Direction, Dot, Literal, Op, Precision, Program, Scalar, Type, Unary,
    Value,
};
use fusee_plan::{Kernel, Target};
use fusee_runtime::{Pool, Queue};
use fusee_sim_device::{Arch, BUSY, SimulatedGpu};
use fusee_testing::Case;

use crate::back_ends::INSTRUCTION_SETS;
use crate::device;
use crate::guarded::Guarded;

/// Neither is a whole number of tiles.
const QUERIES: usize = 70;
const KEYS: usize = 90;

/// The product of two matrices over these dimensions, in `f32`.
fn dot(b: &mut Builder, operands: [Value; 2], dims: [usize; 2]) -> Value {
    let dot = Dot {
        batch: Default::default(),
        contracted: dims.map(|dim| [dim].into_iter().collect()),
        dtype: DType::F32,
        precision: Precision::Default,
    };
    b.add(Op::Dot(Box::new(dot)), &operands)
}

/// Attention in which a query sees the keys up to `reach` past its own position.
fn case(dtype: DType, width: usize, reach: i128) -> Case {
    let types = [QUERIES, KEYS, KEYS, QUERIES].map(|rows| Type::new(dtype, &[rows, width]));
    let graph = Builder::region(&types, |b, args| {
        let (&[q, k, v, cotangent], shape) = (args, [QUERIES, KEYS]) else { unreachable!() };
        let along_rows = |b: &mut Builder, op: Binary, x: Value| {
            let init = b.scalar(op.identity(DType::F32).unwrap());
            let total = b.reduce(op, x, init, &[1]);
            b.broadcast(total, &shape, &[0])
        };
        let [rows, columns] = [0, 1].map(|dim| b.iota(DType::I32, &shape, dim));
        let last = b.binary_int(Binary::Add, rows, reach);
        let (seen, scores) = (b.compare(Direction::Le, columns, last), dot(b, [q, k], [1, 1]));
        let [least, zero] = [-1e30, 0.0].map(|value| b.float_like(scores, value));
        let scores = b.select(seen, scores, least);
        let peak = along_rows(b, Binary::Max, scores);
        let shifted = b.binary(Binary::Sub, scores, peak);
        let powers = b.unary(Unary::Exp, shifted);
        let sum = along_rows(b, Binary::Add, powers);
        let weights = b.binary(Binary::Div, powers, sum);
        let rounded = b.convert(weights, dtype);
        let attended = dot(b, [rounded, v], [1, 0]);

        let slopes = dot(b, [cotangent, v], [1, 1]);
        let weighted = b.binary(Binary::Mul, slopes, weights);
        let mean = along_rows(b, Binary::Add, weighted);
        let centred = b.binary(Binary::Sub, slopes, mean);
        let slopes = b.binary(Binary::Mul, centred, weights);
        let slopes = b.select(seen, slopes, zero);
        let slopes = b.convert(slopes, dtype);
        let gradients =
            [([slopes, k], [1, 0]), ([slopes, q], [0, 0]), ([rounded, cotangent], [0, 0])];
        let gradients = gradients.map(|(operands, dims)| dot(b, operands, dims));
        [attended].into_iter().chain(gradients).collect()
    });
    let fill = |(seed, ty): (usize, Type)| {
        let element = |at: usize| ((at * at + 977 * seed) as f64).sin() * 0.6;
        Literal::from_fn(ty, |at| Scalar::from_f64(dtype, element(at)))
    };
    Case {
        program: Program::new("attention", graph),
        args: types.into_iter().enumerate().map(fill).collect(),
    }
}

fn numbers(literal: &Literal) -> impl Iterator<Item = f64> {
    (0..literal.ty().count()).map(|at| literal.get(at).to_f64().unwrap())
}

fn check(dtype: DType, width: usize, reach: i128, tolerance: f64) {
    // Forward, the queries' gradient, and that of the keys and values.
    compare(case(dtype, width, reach), 3, tolerance);
}

/// Runs `case`, which must be this many `sweeps`, in every way.
fn compare(case: Case, sweeps: usize, tolerance: f64) {
    let expected = fusee_reference::run(&case.program.graph, &case.args).unwrap();
    let card = |arch| (Target::GPU, Queue::new(SimulatedGpu::new(BUSY).with_arch(arch)));
    let cpu = |isa| {
        Some((
            Target::CPU,
            Queue::new(Cpu::new(Some(2), Some(isa)).ok()?.with_memory(Pool::new(Guarded::End))),
        ))
    };
    let cpus = INSTRUCTION_SETS.into_iter().filter_map(cpu);
    for (mut target, queue) in cpus.chain([Arch::SM_80, Arch::SM_90].map(card)) {
        target.attention.enough = 1;
        let kernels = fusee_plan::plan(&case.program, &target).unwrap().kernels;
        let is_sweep = |kernel: &&Kernel| matches!(kernel, Kernel::Fused(f) if f.sweep().is_some());
        assert_eq!(kernels.iter().filter(is_sweep).count(), sweeps);
        for (got, expected) in device::run(&case, &target, &queue).unwrap().iter().zip(&expected) {
            let scale = numbers(expected).fold(0.0, |most, x| x.abs().max(most));
            for (got, expected) in numbers(got).zip(numbers(expected)) {
                assert!((got - expected).abs() <= tolerance * scale, "{got} is not {expected}");
            }
        }
    }
}

#[test]
fn causal_in_bf16() {
    check(DType::BF16, 24, 0, 1e-2);
}

#[test]
fn with_rows_that_see_nothing_in_f16() {
    check(DType::F16, 8, -20, 2e-3);
}

#[test]
fn looking_ahead_in_f32() {
    check(DType::F32, 12, 5, 2e-3);
}

#[test]
fn a_maximum_of_16_bits_cancels_large_scores() {
    let types = [QUERIES, KEYS, KEYS].map(|rows| Type::new(DType::BF16, &[rows, 16]));
    let graph = Builder::region(&types, |b, args| {
        let scores = dot(b, [args[0], args[1]], [1, 1]);
        let scores = b.convert(scores, DType::BF16);
        let least = b.scalar(Binary::Max.identity(DType::BF16).unwrap());
        let peak = b.reduce(Binary::Max, scores, least, &[1]);
        let peak = b.binary_int(Binary::Max, peak, -1024);
        let peak = b.broadcast(peak, &[QUERIES, KEYS], &[0]);
        let shifted = b.binary(Binary::Sub, scores, peak);
        let powers = b.unary(Unary::Exp, shifted);
        [dot(b, [powers, args[2]], [1, 0])].into_iter().collect()
    });
    // Sums of whole numbers are exact in any order, and these are too large for `bf16` to hold.
    let fill = |(seed, ty): (usize, Type)| {
        let element = |at: usize| ((at * at + 977 * seed) % 199) as i128 - 99;
        Literal::from_fn(ty, |at| Scalar::from_int(DType::BF16, element(at)))
    };
    let args = types.into_iter().enumerate().map(fill).collect();
    compare(Case { program: Program::new("large scores", graph), args }, 2, 1e-2);
}
