//! Random programs give the reference's results, in every way that they can be run.
//!
//! `FUSEE_TEST_SEEDS=1000..5000` runs those seeds instead of the usual few, and
//! `FUSEE_TEST_SCALE=large` (or `small`, `medium`) gives them all one scale. A failure names its
//! seed, and shows the smallest program found that still fails. `examples/random.rs` makes long runs.

mod attention;
mod back_ends;
mod depthwise;
mod device;
mod guarded;
mod loops;
mod products;
mod regressions;
mod scans;
mod stepper;

use std::collections::BTreeSet;
use std::io::Write;
use std::ops::Range;
use std::sync::OnceLock;

use fusee_plan::Target;
use fusee_plan::switches::{Optional, limited_to};
use fusee_testing::{Bounded, Case, Scale};

use crate::back_ends::{BackEnd, INSTRUCTION_SETS, scale, varied};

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

/// Holds a back end to the reference on every seed.
fn check(run: BackEnd) {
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
fn every_optional_pass_finds_work() {
    let mut passes = BTreeSet::new();
    for seed in (1..4000).step_by(2) {
        let case = Case::generate(seed, Scale::Medium);
        let target = varied(if seed % 3 == 0 { &Target::GPU } else { &Target::CPU }, seed);
        let (_, rewrites) = limited_to(usize::MAX, || fusee_plan::plan(&case.program, &target));
        passes.extend(rewrites.iter().map(|rewrite| rewrite.pass.to_string()));
        if passes.len() == Optional::ALL.len() {
            return;
        }
    }
    panic!("of the optional passes, programs reach only {passes:?}");
}

#[test]
fn plans_for_cpus() {
    check(back_ends::open("cpu-plans").unwrap());
}

#[test]
fn plans_without_some_optional_passes() {
    check(back_ends::open("fewer-passes").unwrap());
}

#[test]
fn plans_for_gpus() {
    check(back_ends::open("gpu-plans").unwrap());
}

#[test]
fn lanes_of_every_width() {
    check(back_ends::open("lanes").unwrap());
}

#[test]
fn machine_code_gives_the_same_bits_on_any_number_of_threads() {
    let present = Vec::from_iter(INSTRUCTION_SETS.into_iter().filter_map(back_ends::open));
    assert!(!present.is_empty(), "this processor has no supported instruction set");
    present.into_iter().for_each(check);
}

#[test]
fn ptx_in_the_simulator() {
    check(back_ends::open("ptx").unwrap());
}

#[test]
fn kernels_and_libraries_on_a_gpu() {
    match back_ends::open("cuda") {
        Some(card) => check(card),
        None => {
            assert!(std::env::var_os("FUSEE_TEST_GPU").is_none(), "there is no GPU");
            // The harness would hide what `eprintln!` prints.
            std::io::stderr()
                .write_all(b"left out random programs on a GPU: there is none\n")
                .unwrap();
        }
    }
}
