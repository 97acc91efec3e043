//! Long scans on a GPU, whose rows are shared by the warps of a block or relayed between blocks.

use fusee_graph::{Binary, Builder, DType, Direction, Op, Program, Region, Scalar, Type};
use fusee_graph::{Value, Values};
use fusee_plan::{Kernel, Relaying, Target};
use fusee_runtime::Queue;
use fusee_sim_device::{BUSY, SimulatedGpu};
use fusee_testing::{Case, Scale};
use smallvec::smallvec;

use crate::back_ends::varied;
use crate::{device, stepper};

/// The GPU with relays whose pieces are as short as a warp.
fn eager() -> Target {
    varied(&Target::GPU, 1)
}

/// The kernels of `case` that have a relay, and all its kernels.
fn relays(case: &Case, target: &Target) -> (usize, usize) {
    let kernels = fusee_plan::plan(&case.program, target).unwrap().kernels;
    let is_relayed = |kernel: &&Kernel| matches!(kernel, Kernel::Fused(f) if f.relay.is_some());
    (kernels.iter().filter(is_relayed).count(), kernels.len())
}

/// Checks `case` step by step and in the simulator.
#[track_caller]
fn check(case: &Case, target: &Target) {
    let (expected, card) = (case.expected(), Queue::new(SimulatedGpu::new(BUSY)));
    let simulate = |case: &Case| device::run(case, target, &card).map_err(|e| e.to_string());
    let stepped = case.verify(&expected, &|case| stepper::by_graphs(case, target));
    stepped.and(case.verify(&expected, &simulate)).unwrap_or_else(|report| panic!("{report}"));
}

fn case(types: &[Type], body: impl FnOnce(&mut Builder, &[Value]) -> Values) -> Case {
    Case::of_program(Program::new("scan", Builder::region(types, body)))
}

/// The running totals of `x` along its last dimension.
fn running(b: &mut Builder, op: Binary, reverse: bool, x: Value) -> Value {
    let (dim, dtype) = (b.ty(x).rank() - 1, b.dtype(x));
    let identity = b.scalar(op.identity(dtype).unwrap());
    b.add(Op::Scan { dim, reverse, combiner: Builder::combiner(op, dtype) }, &[x, identity])
}

fn scan(op: Binary, reverse: bool, dtype: DType, shape: &[usize]) -> Case {
    case(&[Type::new(dtype, shape)], |b, args| smallvec![running(b, op, reverse, args[0])])
}

#[test]
fn trees_of_one_two_and_three_levels_end_anywhere() {
    for length in [65, 1024, 1025, 2048, 2049, 4100, 140_001] {
        let case = scan(Binary::Add, length % 3 == 0, DType::I32, &[length]);
        assert_eq!(relays(&case, &eager()).0, 1);
        check(&case, &eager());
    }
}

#[test]
fn totals_of_every_width_are_relayed() {
    use DType::{BF16, Bool, C128, F32, F64, I8, I64};
    let sums = [I8, BF16, F32, I64, C128].map(|dtype| (Binary::Add, dtype));
    for (op, dtype) in sums.into_iter().chain([(Binary::Xor, Bool), (Binary::Max, F64)]) {
        let case = scan(op, dtype.size() > 4, dtype, &[3, 1100]);
        assert_eq!(relays(&case, &eager()).0, 1);
        check(&case, &eager());
    }
}

#[test]
fn a_combiner_that_does_not_commute_keeps_its_order() {
    // Maps `x -> a * x + b` with odd `a`, composed: every one of them changes all later results.
    let combiner: Region = Builder::region(&[DType::I64; 4].map(Type::scalar), |b, args| {
        let [slope, scaled] = [0, 1].map(|at| b.binary(Binary::Mul, args[at], args[2]));
        smallvec![slope, b.binary(Binary::Add, scaled, args[3])]
    });
    for (shape, target) in [([2, 4500], eager()), ([3, 2300], Target::GPU)] {
        let case = case(&[Type::new(DType::I64, &shape), Type::new(DType::I64, &shape)], |b, x| {
            let [one, zero] = [1, 0].map(|value| b.scalar(Scalar::from_int(DType::I64, value)));
            let odd = b.binary_int(Binary::Or, x[0], 1);
            let op = Op::Scan { dim: 1, reverse: false, combiner: combiner.clone() };
            b.add_multi(op, &[odd, x[1], one, zero])
        });
        check(&case, &target);
    }
}

#[test]
fn a_long_scan_is_one_kernel_with_its_producer_and_its_consumer() {
    let case = case(&[Type::new(DType::I32, &[140_000])], |b, args| {
        let squares = b.binary(Binary::Mul, args[0], args[0]);
        let sums = running(b, Binary::Add, false, squares);
        smallvec![b.binary(Binary::Sub, sums, squares)]
    });
    // The other kernel clears the board.
    let relaying = Target::GPU.relaying.map(|usual| Relaying { elements: 0, ..usual });
    let target = Target { relaying, ..Target::GPU };
    assert_eq!(relays(&case, &target), (1, 2));
    assert_eq!([Target::CPU, Target::GPU].map(|usual| relays(&case, &usual).0), [0, 0]);
    check(&case, &target);
}

#[test]
fn each_trip_of_a_loop_finds_its_board_clear() {
    let state = [Type::scalar(DType::I32), Type::new(DType::I32, &[300])];
    let condition =
        Builder::region(&state, |b, state| smallvec![b.compare_int(Direction::Lt, state[0], 12)]);
    let body = Builder::region(&state, |b, state| {
        smallvec![b.binary_int(Binary::Add, state[0], 1), running(b, Binary::Add, false, state[1])]
    });
    let case = case(&state, |b, args| b.add_multi(Op::While([condition, body]), args));
    assert_eq!(relays(&case, &eager()).0, 1);
    check(&case, &eager());
}

#[test]
fn warps_share_rows_of_one_step_or_of_many() {
    for shape in [[5, 2048], [2, 2051], [2, 8200]] {
        let case = scan(Binary::Add, shape[0] == 5, DType::F32, &shape);
        assert_eq!(relays(&case, &Target::GPU), (0, 1));
        check(&case, &Target::GPU);
    }
}

#[test]
fn random_scans_are_relayed() {
    let cases = (0..400).map(|seed| Case::of_recipe("cumulative", seed, Scale::Medium));
    let relayed: Vec<Case> = cases.filter(|case| relays(case, &eager()).0 > 0).take(12).collect();
    assert_eq!(relayed.len(), 12);
    relayed.iter().for_each(|case| check(case, &eager()));
}
