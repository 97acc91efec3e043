//! Every way of running a random program, and what its seed decides about the run.

use std::sync::Arc;

use fusee_cpu::Cpu;
use fusee_cuda::Cuda;
use fusee_graph::Literal;
use fusee_plan::switches::{Optional, without};
use fusee_plan::{Attending, Relaying, Splitting, Tallying, Target};
use fusee_runtime::{Device, Pool, Queue};
use fusee_sim_device::{BUSY, SimulatedGpu};
use fusee_testing::{Case, Scale};
use fusee_toolchain::{CudaOptions, Toolchain};

use crate::guarded::Guarded;
use crate::{device, stepper};

/// Gives the results of a case, and is told its seed.
pub type BackEnd = Box<dyn Fn(&Case, u64) -> Result<Vec<Literal>, String>>;

/// The back ends that are machine code. A processor has only some of them.
pub const INSTRUCTION_SETS: [&str; 3] = ["avx2", "avx512", "neon"];

/// The back end of this name, if this machine can run it.
pub fn open(name: &str) -> Option<BackEnd> {
    Some(match name {
        "cpu-plans" => Box::new(|case, seed| stepper::by_graphs(case, &varied(&Target::CPU, seed))),
        "gpu-plans" => Box::new(|case, seed| stepper::by_graphs(case, &varied(&Target::GPU, seed))),
        "fewer-passes" => Box::new(without_some_passes),
        "lanes" => Box::new(|case, seed| {
            stepper::by_lanes(case, &varied(&Target::CPU, seed), 4 << (seed / 2 % 4))
        }),
        "ptx" => simulator(),
        "cuda" => card()?,
        isa => machine_code(isa)?,
    })
}

/// The size of the program that `seed` names.
pub fn scale(seed: u64) -> Scale {
    match std::env::var("FUSEE_TEST_SCALE").as_deref() {
        Ok("small") => Scale::Small,
        Ok("medium") => Scale::Medium,
        Ok("large") => Scale::Large,
        Ok(other) => panic!("FUSEE_TEST_SCALE is small, medium or large, not {other}"),
        Err(_) if seed % 50 == 49 => Scale::Large,
        Err(_) if seed % 5 == 3 => Scale::Medium,
        Err(_) => Scale::Small,
    }
}

/// `target` as it is for even seeds. For odd ones its thresholds are so low that small programs
/// take the paths of large ones, and for half of those it has few processors and little room, and
/// leaves more to the library.
pub fn varied(target: &Target, seed: u64) -> Target {
    if seed.is_multiple_of(2) || scale(seed) == Scale::Large {
        return target.clone();
    }
    let eager = Splitting { enough: 64, small: 8, shared: 0, length: 3, elements: 1 };
    let low = Target {
        rows: eager,
        columns: eager,
        relaying: target.relaying.map(|_| Relaying { piece: 8, elements: 0 }),
        tallying: Tallying { narrowest: 2, pieces: 1, ..target.tallying },
        attention: Attending { enough: 1, ..target.attention },
        generated_product: 16,
        unrolled_linalg: 2,
        radix_length: target.radix_length.map(|_| 4),
        resident_work: 64,
        block_bytes: 16,
        uncopied_bytes: 8,
        ..target.clone()
    };
    match seed % 4 {
        1 => low,
        _ => Target {
            processors: 2,
            local_bytes: 8 << 10,
            narrow_matrix: 0,
            generated_window: 0,
            ..low
        },
    }
}

fn without_some_passes(case: &Case, seed: u64) -> Result<Vec<Literal>, String> {
    let is_off = |at: &usize| seed.wrapping_mul(0x9e37_79b9) >> (at + 8) & 1 == 1;
    let off = Vec::from_iter((0..Optional::ALL.len()).filter(is_off).map(|at| Optional::ALL[at].0));
    let target = varied(if seed.is_multiple_of(3) { &Target::GPU } else { &Target::CPU }, seed);
    without(&off, || stepper::by_graphs(case, &target))
}

/// Runs on one thread with a guard page after each buffer, and on three with one before it. Both
/// must give the same bits.
fn machine_code(isa: &str) -> Option<BackEnd> {
    let queue = |threads, memory| -> Option<Arc<Queue>> {
        let cpu = Cpu::new(Some(threads), Some(isa)).ok()?;
        Some(Queue::new(cpu.with_memory(Pool::new(memory))))
    };
    let (alone, together) = (queue(1, Guarded::End)?, queue(3, Guarded::Start)?);
    Some(Box::new(move |case, seed| {
        let run = || -> fusee_runtime::Result<_> {
            let plan = fusee_plan::plan(&case.program, &varied(&Target::CPU, seed))?;
            let first = device::run_plan(plan.clone(), &case.args, &alone)?;
            Ok((first, device::run_plan(plan, &case.args, &together)?))
        };
        let (first, second) = run().map_err(|error| error.to_string())?;
        if first == second { Ok(first) } else { Err("the threads change the results".into()) }
    }))
}

fn simulator() -> BackEnd {
    let cards = [BUSY, 1, 64].map(|busy| Queue::new(SimulatedGpu::new(busy)));
    Box::new(move |case, seed| {
        let card = &cards[seed as usize % cards.len()];
        device::run(case, &varied(&Target::GPU, seed), card).map_err(|error| error.to_string())
    })
}

/// Runs on the first GPU, and heeds `FUSEE_CUDA_DIR` and `FUSEE_CUDA_OPTIONS`.
fn card() -> Option<BackEnd> {
    let dirs = std::env::var_os("FUSEE_CUDA_DIR");
    let roots = Vec::from_iter(dirs.iter().flat_map(std::env::split_paths));
    let words = std::env::var("FUSEE_CUDA_OPTIONS").unwrap_or_default();
    let toolchain = Toolchain::new(&roots, &CudaOptions::parse(&words, "").unwrap(), None);
    let cuda = Cuda::open(&toolchain, Some(&[0])).ok()?.pop()?;
    let (target, queue) = (cuda.target().clone(), Queue::new(cuda));
    Some(Box::new(move |case, seed| {
        device::run(case, &varied(&target, seed), &queue).map_err(|error| error.to_string())
    }))
}
