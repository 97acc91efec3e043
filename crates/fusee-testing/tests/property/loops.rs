//! Loops that the planner restructures give the reference's results in the simulator.

use fusee_cpu::Cpu;
use fusee_graph::{
    Binary, Builder, DType, Direction, Dot, Fft, FftKind, Op, Precision, Program, Routine, Scalar,
    Type, Value, Values,
};
use fusee_plan::{Base, Kernel, Plan, Step, Target};
use fusee_runtime::{Device, Queue};
use fusee_sim_device::{BUSY, SimulatedGpu};
use fusee_testing::{Case, Scale};

use crate::device;

/// Checks `case` in the simulator, and gives its plan.
fn simulate(case: &Case, target: &Target) -> Plan {
    let card = Queue::new(SimulatedGpu::new(BUSY));
    let run = |case: &Case| device::run(case, target, &card).map_err(|error| error.to_string());
    if let Err(report) = case.verify(&case.expected(), &run) {
        panic!("{report}");
    }
    fusee_plan::plan(&case.program, target).unwrap()
}

fn tasks(plan: &Plan) -> usize {
    let of_kernel = |kernel: &Kernel| if let Kernel::Resident(r) = kernel { r.tasks } else { 1 };
    plan.kernels.iter().map(of_kernel).max().unwrap_or(1)
}

fn case(
    dtype: DType,
    shapes: &[&[usize]],
    body: impl FnOnce(&mut Builder, &[Value]) -> Values,
) -> Case {
    let types: Vec<Type> = shapes.iter().map(|shape| Type::new(dtype, shape)).collect();
    Case::of_program(Program::new("loop", Builder::region(&types, body)))
}

/// A loop whose `trip` is given the counter, and then `state`, of which it replaces the first values.
fn counted(
    b: &mut Builder,
    trips: i128,
    state: &[Value],
    trip: impl FnOnce(&mut Builder, Value, &[Value]) -> Vec<Value>,
) -> Values {
    let args = [&[b.scalar(Scalar::from_int(DType::I32, 0))], state].concat();
    let condition = Builder::region(&b.types(&args), |b, state| {
        Values::from_elem(b.compare_int(Direction::Lt, state[0], trips), 1)
    });
    let body = Builder::region(&b.types(&args), |b, state| {
        let next = trip(b, state[0], &state[1..]);
        [b.binary_int(Binary::Add, state[0], 1)].into_iter().chain(next).collect()
    });
    b.add_multi(Op::While([condition, body]), &args)[1..].into()
}

fn dot(b: &mut Builder, operands: [Value; 2], contracted: [usize; 2]) -> Value {
    let dot = Dot {
        batch: Default::default(),
        contracted: contracted.map(|dim| [dim].into_iter().collect()),
        dtype: b.dtype(operands[0]),
        precision: Precision::Highest,
    };
    b.add(Op::Dot(dot.into()), &operands)
}

#[test]
fn random_batched_loops_run_as_independent_blocks() {
    let cases = (0..40).map(|seed| {
        let scale = if seed % 4 == 3 { Scale::Medium } else { Scale::Small };
        Case::of_recipe("batched_while", seed, scale)
    });
    let spread = cases.filter(|case| tasks(&simulate(case, &Target::GPU)) > 1).count();
    assert!(spread >= 5, "only {spread} loops were spread");
}

#[test]
fn random_batched_loops_give_the_same_bits_on_any_number_of_cores() {
    let cpus = [1, 3].map(|threads| Queue::new(Cpu::new(Some(threads), None).unwrap()));
    for seed in 0..40 {
        let case = Case::of_recipe("batched_while", seed, Scale::Small);
        let run = |case: &Case| {
            let [alone, together] =
                cpus.each_ref().map(|cpu| device::run(case, &Target::CPU, cpu).unwrap());
            if alone == together { Ok(alone) } else { Err("the threads change the results".into()) }
        };
        assert_eq!(case.verify(&case.expected(), &run), Ok(()), "seed {seed}");
    }
}

#[test]
fn each_block_makes_its_own_products_with_a_shared_matrix() {
    let case = case(DType::I32, &[&[3, 32], &[2048, 32]], |b, args| {
        counted(b, 2, args, |b, _, state| {
            let scores = dot(b, [state[0], state[1]], [1, 1]);
            let scores = b.binary_int(Binary::And, scores, 3);
            vec![dot(b, [scores, state[1]], [1, 0])]
        })
    });
    assert_eq!(tasks(&simulate(&case, &Target::GPU)), 3);
}

#[test]
fn an_endless_resident_loop_ends_once_its_flag_is_raised() {
    let case = case(DType::I32, &[&[4]], |b, args| {
        let types = b.types(args);
        let condition = Builder::region(&types, |b, state| {
            let (zero, doubled) =
                (b.scalar(Scalar::from_int(DType::I32, 0)), b.binary_int(Binary::Mul, state[0], 2));
            let sum = b.reduce(Binary::Add, doubled, zero, &[0]);
            Values::from_elem(b.compare_int(Direction::Ne, sum, 1), 1)
        });
        let body = Builder::region(&types, |b, state| {
            Values::from_elem(b.binary_int(Binary::Add, state[0], 1), 1)
        });
        b.add_multi(Op::While([condition, body]), args)
    });
    let plan = fusee_plan::plan(&case.program, &Target::GPU).unwrap();
    let Some(Step::Kernel { kernel, args, .. }) = plan.steps.last() else { panic!("{plan}") };
    assert_eq!(args.last().map(|place| place.base), Some(Base::Stop));
    let code = SimulatedGpu::new(BUSY).load(&plan, None).unwrap();
    let mut memory = vec![[1u128; 16]; args.len()];
    let addresses = Vec::from_iter(memory.iter_mut().map(|block| block.as_mut_ptr() as usize));
    // SAFETY: each block is larger than what the kernel touches at its argument.
    unsafe { code.kernel(*kernel, &addresses, &mut |_| Ok(())) }.unwrap();
}

#[test]
fn members_that_mix_stay_together() {
    let mixers: [fn(&mut Builder, Value) -> Value; 3] = [
        |b, x| b.transpose(x, &[1, 0]),
        |b, x| b.reverse(x, &[0, 1]),
        |b, x| dot(b, [x, x], [1, 0]),
    ];
    for mix in mixers {
        let case = case(DType::I32, &[&[12, 12]], |b, args| {
            counted(b, 9, args, |b, _, state| {
                let mixed = mix(b, state[0]);
                vec![b.binary(Binary::Add, state[0], mixed)]
            })
        });
        assert_eq!(tasks(&simulate(&case, &Target::GPU)), 1);
    }
}

#[test]
fn a_buffer_that_is_filled_across_its_rows_is_turned() {
    let case = case(DType::I32, &[&[70, 2]], |b, args| {
        let blank = b.full(&[70, 9, 2], Scalar::from_int(DType::I32, 7));
        counted(b, 9, &[args[0], blank], |b, trip, state| {
            let (zero, earlier) = (b.int_like(trip, 0), b.binary_int(Binary::Sub, trip, 2));
            let slice = Op::DynamicSlice([70, 1, 2].into_iter().collect());
            let old = b.add(slice, &[state[1], zero, earlier, zero]);
            let (old, mixed) = (b.reshape(old, &[70, 2]), b.reverse(state[0], &[0, 1]));
            let next = b.binary(Binary::Add, old, mixed);
            let row = b.reshape(next, &[70, 1, 2]);
            vec![next, b.add(Op::DynamicUpdateSlice, &[state[1], row, zero, trip, zero])]
        })
    });
    let plan = simulate(&case, &Target::GPU).to_string();
    assert!(plan.contains("i32[9,70,2] = dynamic_update_slice"), "{plan}");
}

/// `x` rotated by one place along `dim`, towards its end or its start.
fn rolled(b: &mut Builder, x: Value, dim: usize, forwards: bool) -> Value {
    let extent = b.shape(x)[dim];
    let cut = if forwards { extent - 1 } else { 1 };
    let parts = [b.slice_dim(x, dim, cut, extent), b.slice_dim(x, dim, 0, cut)];
    b.concat(&parts, dim)
}

#[test]
fn a_stencil_makes_several_trips_in_one_pass() {
    let target = Target { processors: 2, local_bytes: 40 << 10, ..Target::GPU };
    for (grid, trips) in [(&[48, 132][..], 13), (&[9001], 16)] {
        let case = case(DType::I32, &[grid, grid], |b, args| {
            counted(b, trips, args, |b, trip, state| {
                let (last, time) = (grid.len() - 1, b.broadcast(trip, grid, &[]));
                let inside = b.slice_dim(state[0], 0, 1, grid[0]);
                let walled = b.pad_dim(inside, trip, 0, 0, 1);
                let mixed = b.binary(Binary::Xor, state[0], state[1]);
                let terms = [
                    rolled(b, state[0], 0, true),
                    rolled(b, mixed, last, false),
                    b.iota(DType::I32, grid, last),
                    walled,
                ];
                vec![terms.into_iter().fold(time, |sum, term| b.binary(Binary::Add, sum, term))]
            })
        });
        assert!(tasks(&simulate(&case, &target)) > 1, "{grid:?}");
    }
}

/// The deepest nest of counted loops.
fn depth(steps: &[Step]) -> usize {
    let of_step =
        |step: &Step| if let Step::Repeat { body, .. } = step { 1 + depth(body) } else { 0 };
    steps.iter().map(of_step).max().unwrap_or(0)
}

#[test]
fn products_leave_a_scan_in_rounds() {
    let target = Target { generated_product: 16, resident_work: 0, processors: 0, ..Target::GPU };
    for (trips, weight_side) in [(48, 1), (53, 0)] {
        let shapes: [&[usize]; 6] = [&[2, 8], &[8, 8], &[8], &[trips, 2, 8], &[8, 8], &[8, 8]];
        let case = case(DType::F32, &shapes, |b, args| {
            counted(b, trips as i128, args, |b, trip, state| {
                let &[hidden, gradient, sums, inputs, weight, recurrent] = state else { panic!() };
                let last = b.int_like(trip, trips as i128 - 1);
                let backwards = b.binary(Binary::Sub, last, trip);
                let x = b.row(inputs, backwards);
                let fed = match weight_side {
                    1 => dot(b, [x, weight], [1, 0]),
                    _ => {
                        let turned = dot(b, [weight, x], [0, 1]);
                        b.transpose(turned, &[1, 0])
                    }
                };
                let kept = dot(b, [hidden, recurrent], [1, 0]);
                let both = b.binary(Binary::Add, fed, kept);
                let hidden = b.binary_int(Binary::Rem, both, 5);
                let (outer, zero) = (dot(b, [hidden, x], [0, 0]), b.int_like(trip, 0));
                let (outer, zero) = (b.transpose(outer, &[1, 0]), b.convert(zero, DType::F32));
                let columns = b.reduce(Binary::Add, hidden, zero, &[0]);
                vec![
                    hidden,
                    b.binary(Binary::Add, gradient, outer),
                    b.binary(Binary::Add, sums, columns),
                ]
            })
        });
        let plan = simulate(&case, &target);
        assert_eq!(depth(&plan.steps), 2, "{plan}");
    }
}

#[test]
fn tasks_slice_the_stacks_of_a_batched_scan_where_they_lie() {
    for (members, is_copied) in [(64, false), (61, true)] {
        let case = case(DType::I32, &[&[members, 40, 12], &[members, 12]], |b, args| {
            let inputs = b.transpose(args[0], &[1, 0, 2]);
            let zeros = b.int_like(inputs, 0);
            let state = counted(b, 40, &[args[1], zeros, inputs], |b, trip, state| {
                let (x, zero) = (b.row(state[2], trip), b.int_like(trip, 0));
                let mirrored = b.reverse(state[0], &[1]);
                let next = (0..24).fold(x, |sum, _| b.binary(Binary::Sub, mirrored, sum));
                let next = b.binary(Binary::Mul, next, mirrored);
                let row = b.reshape(next, &[1, members, 12]);
                vec![next, b.add(Op::DynamicUpdateSlice, &[state[1], row, trip, zero, zero])]
            });
            Values::from_elem(b.transpose(state[1], &[1, 0, 2]), 1)
        });
        let plan = simulate(&case, &Target { processors: 2, ..Target::GPU });
        assert!(tasks(&plan) > 1, "{plan}");
        assert_eq!(plan.arena_bytes >= 4 * members * 40 * 12, is_copied, "{plan}");
    }
}

#[test]
fn products_and_transforms_run_in_blocks_of_rows() {
    let target = Target { block_bytes: 64, generated_product: 16, ..Target::GPU };
    let scores = case(DType::F32, &[&[1, 48, 3], &[20, 3], &[48]], |b, args| {
        let weights = b.transpose(args[1], &[1, 0]);
        let scores = dot(b, [args[0], weights], [2, 0]);
        let (scales, zero) =
            (b.broadcast(args[2], &[1, 48, 20], &[1]), b.scalar(Scalar::from_int(DType::F32, 0)));
        let scaled = b.binary(Binary::Mul, scores, scales);
        let sums = b.reduce(Binary::Add, scaled, zero, &[2]);
        // What needs every block comes between two members of the loop.
        let total = b.reduce(Binary::Add, sums, zero, &[0, 1]);
        [total, b.slice_dim(scores, 2, 4, 6), sums][..].into()
    });
    let spectra = case(DType::F32, &[&[12, 8]], |b, args| {
        let zero = b.scalar(Scalar::from_int(DType::F32, 0));
        let padded = b.pad_dim(args[0], zero, 1, 0, 8);
        let (kind, lengths) = (FftKind::RealForward, [16][..].into());
        let fft = Routine::Fft(Fft { kind, lengths, normalised: false, padded: false });
        let spectra = b.add(Op::Routine(fft.into()), &[padded]);
        Values::from_elem(b.slice_dim(spectra, 1, 1, 4), 1)
    });
    for case in [scores, spectra] {
        let plan = simulate(&case, &target);
        assert_eq!(depth(&plan.steps), 1, "{plan}");
    }
}
