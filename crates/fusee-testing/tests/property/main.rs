//! Random programs give the reference's results, in every way that they can be run.
//!
//! `FUSEE_TEST_SEEDS=1000..5000` runs those seeds instead of the usual few, and
//! `FUSEE_TEST_SCALE=large` (or `small`, `medium`) gives them all one scale. A failure names its
//! seed, and shows the smallest program found that still fails.

mod attention;
mod device;
mod guarded;
mod loops;
mod products;
mod regressions;
mod stepper;

use std::ops::Range;
use std::sync::OnceLock;

use fusee_cpu::Cpu;
use fusee_plan::switches::{Optional, without};
use fusee_plan::{Splitting, Tallying, Target};
use fusee_runtime::{Pool, Queue};
use fusee_sim_device::{BUSY, SimulatedGpu};
use fusee_testing::{Bounded, Case, Scale};

use crate::guarded::Guarded;

/// The seeds that run by default.
const SEEDS: Range<u64> = 0..100;
/// A run stops once this many seeds have failed.
const MOST_FAILURES: usize = 8;

/// The usual cases with their expected results, which the tests share: deriving them is slow.
static PREPARED: [OnceLock<(Case, Vec<Bounded>)>; SEEDS.end as usize] =
    [const { OnceLock::new() }; SEEDS.end as usize];

fn seeds() -> Range<u64> {
    let Ok(text) = std::env::var("FUSEE_TEST_SEEDS") else { return SEEDS };
    let range = text.split_once("..").and_then(|(a, b)| Some(a.parse().ok()?..b.parse().ok()?));
    range.expect("FUSEE_TEST_SEEDS has the form 1000..5000")
}

fn scale(seed: u64) -> Scale {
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
/// take the paths of large ones.
fn varied(target: &Target, seed: u64) -> Target {
    if seed.is_multiple_of(2) || scale(seed) == Scale::Large {
        return target.clone();
    }
    let eager = Splitting { enough: 64, small: 8, shared: 0, length: 3, elements: 1 };
    Target {
        rows: eager,
        columns: eager,
        tallying: Tallying { narrowest: 2, pieces: 1, ..target.tallying },
        generated_product: 16,
        unrolled_linalg: 2,
        resident_work: 64,
        ..target.clone()
    }
}

/// Holds `run`, which is also told the seed, to the reference on every seed.
fn check(run: impl Fn(&Case, u64) -> Result<Vec<fusee_graph::Literal>, String>) {
    let fails = |&seed: &u64| {
        // A crash cannot be caught, but with `--nocapture` this shows where it was.
        println!("seed {seed}");
        let unshared = OnceLock::new();
        let (case, expected) = PREPARED.get(seed as usize).unwrap_or(&unshared).get_or_init(|| {
            let case = Case::generate(seed, scale(seed));
            let expected = case.expected();
            (case, expected)
        });
        let outcome = case.verify(expected, &|case| run(case, seed));
        outcome.inspect_err(|report| println!("FAILED {seed}: {report}")).is_err()
    };
    let failed: Vec<u64> = seeds().filter(fails).take(MOST_FAILURES).collect();
    assert!(failed.is_empty(), "the seeds {failed:?} fail");
}

#[test]
fn most_elements_of_most_results_are_really_checked() {
    let results = SEEDS.flat_map(|seed| Case::generate(seed, Scale::Small).expected());
    let shares: Vec<f64> = results.filter_map(|result| result.share_known()).collect();
    let mean = shares.iter().sum::<f64>() / shares.len() as f64;
    assert!(mean > 0.85, "only {mean} of the elements have a bound");
}

#[test]
fn plans_for_cpus() {
    check(|case, seed| stepper::by_graphs(case, &varied(&Target::CPU, seed)));
}

#[test]
fn plans_without_some_optional_passes() {
    check(|case, seed| {
        let is_off = |at: &usize| seed.wrapping_mul(0x9e37_79b9) >> (at + 8) & 1 == 1;
        let off =
            Vec::from_iter((0..Optional::ALL.len()).filter(is_off).map(|at| Optional::ALL[at].0));
        let target = varied(if seed % 3 == 0 { &Target::GPU } else { &Target::CPU }, seed);
        without(&off, || stepper::by_graphs(case, &target))
    });
}

#[test]
fn plans_for_gpus() {
    check(|case, seed| stepper::by_graphs(case, &varied(&Target::GPU, seed)));
}

#[test]
fn lanes_of_every_width() {
    check(|case, seed| {
        let width = 4 << (seed / 2 % 4);
        stepper::by_lanes(case, &varied(&Target::CPU, seed), width)
    });
}

#[test]
fn machine_code_gives_the_same_bits_on_any_number_of_threads() {
    let on = |isa| {
        [(1, Guarded::End), (3, Guarded::Start)].map(|(threads, memory)| {
            let cpu = Cpu::new(Some(threads), Some(isa)).ok()?;
            Some(Queue::new(cpu.with_memory(Pool::new(memory))))
        })
    };
    let present: Vec<_> =
        ["avx2", "avx512"].map(on).into_iter().filter_map(|[a, b]| a.zip(b)).collect();
    assert!(!present.is_empty(), "this processor has no supported instruction set");
    for (alone, together) in present {
        check(|case, seed| {
            let target = varied(&Target::CPU, seed);
            let run = |queue| device::run(case, &target, queue).map_err(|error| error.to_string());
            let (first, second) = (run(&alone)?, run(&together)?);
            if first == second { Ok(first) } else { Err("the threads change the results".into()) }
        });
    }
}

#[test]
fn ptx_in_the_simulator() {
    let cards = [BUSY, 1, 64].map(|busy| Queue::new(SimulatedGpu::new(busy)));
    check(|case, seed| {
        let card = &cards[seed as usize % cards.len()];
        device::run(case, &varied(&Target::GPU, seed), card).map_err(|error| error.to_string())
    });
}
