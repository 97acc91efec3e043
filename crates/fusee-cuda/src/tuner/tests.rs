//! The tuner's rules, on the host's memory and with a clock that candidates advance themselves.

use std::mem::MaybeUninit;
use std::slice;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use fusee_graph::DType;
use fusee_runtime::{HostMemory, Pool};

use super::*;

const LENGTH: usize = 300;

struct Host {
    pool: Pool,
    microseconds: AtomicU64,
}

impl Bench for Host {
    fn name(&self) -> &str {
        "host"
    }

    fn serial(&self) -> &[u8] {
        b"1"
    }

    fn pool(&self) -> &Pool {
        &self.pool
    }

    unsafe fn write(&self, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { from.as_ptr().copy_to(to as *mut u8, from.len()) };
        Ok(())
    }

    unsafe fn read(&self, to: &mut [MaybeUninit<u8>], from: Address) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { to.as_mut_ptr().copy_from(from as *const _, to.len()) };
        Ok(())
    }

    fn time(&self, runs: u32, queue: &(dyn Fn() -> Result<()> + Sync)) -> Result<Duration> {
        let start = self.microseconds.load(Relaxed);
        (0..runs).try_for_each(|_| queue())?;
        Ok(Duration::from_micros(self.microseconds.load(Relaxed) - start))
    }
}

/// What is planted in a candidate that should double its operand.
#[derive(Clone, Copy, Debug)]
enum Fault {
    None,
    Rounding,
    Overrun,
    Underrun,
    WorkspaceOverrun,
    ChangedOperand,
    WrongElement,
    SkippedElement,
    Unrepeatable,
    Refusal,
}

impl Host {
    fn new() -> Self {
        Self { pool: Pool::new(HostMemory), microseconds: AtomicU64::new(0) }
    }

    fn candidate(&self, fault: Fault, cost: u64) -> Candidate<'_> {
        let run = move |operands: &[Address], results: &[Address], workspace: Address| {
            self.microseconds.fetch_add(cost, Relaxed);
            // SAFETY: each buffer has this length, and planted writes land in its guard zones.
            unsafe {
                let [x, y] = [operands[0], results[0]]
                    .map(|start| slice::from_raw_parts_mut(start as *mut f32, LENGTH));
                let skipped = usize::from(matches!(fault, Fault::SkippedElement));
                (skipped..LENGTH).for_each(|i| y[i] = 2.0 * x[i]);
                match fault {
                    Fault::None | Fault::SkippedElement => {}
                    Fault::Rounding => y.iter_mut().for_each(|y| *y *= 1.00001),
                    Fault::Overrun => *(results[0] as *mut f32).add(LENGTH) = 1.0,
                    Fault::Underrun => *(results[0] as *mut f32).sub(1000) = 1.0,
                    Fault::WorkspaceOverrun => *(workspace as *mut u8).add(10) = 0,
                    Fault::ChangedOperand => x[7] = 0.0,
                    Fault::WrongElement => y[LENGTH - 1] += 0.1,
                    Fault::Unrepeatable => y[0] = self.microseconds.load(Relaxed) as f32,
                    Fault::Refusal => return Err(Error::unsupported("it has no kernel")),
                }
            }
            Ok(())
        };
        Candidate { name: format!("{fault:?} {cost}"), workspace_bytes: 10, run: Box::new(run) }
    }

    fn choose(&self, store: &Store, field: &[(Fault, u64)]) -> Result<usize> {
        let types = &[Type::new(DType::F32, &[LENGTH])];
        let problem = Problem { name: "doubling".into(), operands: types, results: types };
        let candidates = field.iter().map(|&(fault, cost)| self.candidate(fault, cost));
        choose(self, store, &problem, &Vec::from_iter(candidates))
    }
}

fn winner(field: &[(Fault, u64)]) -> Result<usize> {
    Host::new().choose(&Store::new(None, 0), field)
}

#[test]
fn the_fastest_wins_though_it_rounds_otherwise() {
    assert_eq!(winner(&[(Fault::None, 900), (Fault::Rounding, 30), (Fault::None, 50)]).unwrap(), 1);
}

#[test]
fn a_faulty_candidate_loses_however_fast_it_is_and_wherever_it_stands() {
    use Fault::*;
    let overruns = [Overrun, Underrun, WorkspaceOverrun, ChangedOperand];
    for fault in overruns.into_iter().chain([WrongElement, SkippedElement, Unrepeatable, Refusal]) {
        assert_eq!(winner(&[(fault, 1), (None, 90), (Rounding, 80)]).unwrap(), 2, "{fault:?}");
        assert_eq!(winner(&[(None, 90), (fault, 1)]).unwrap(), 0, "{fault:?}");
    }
}

#[test]
fn with_no_survivor_the_error_lists_every_failure() {
    let field = [(Fault::Overrun, 1), (Fault::Refusal, 2), (Fault::Unrepeatable, 3)];
    assert_eq!(
        winner(&field).unwrap_err().message(),
        "every candidate for doubling failed:\n  Overrun 1: it wrote outside its buffers\n  \
         Refusal 2: it has no kernel\n  Unrepeatable 3: two runs gave different bits"
    );
}

#[test]
fn a_choice_is_kept_on_disk_until_the_candidates_change() {
    let folder = std::env::temp_dir().join(format!("fusee-tuning-{}", std::process::id()));
    let choose = |field: &[(Fault, u64)]| {
        let (host, store) = (Host::new(), Store::new(Some(folder.clone()), Store::LIMIT));
        (host.choose(&store, field).unwrap(), host.microseconds.load(Relaxed) > 0)
    };
    let field = [(Fault::None, 9), (Fault::None, 5), (Fault::None, 2)];
    let outcomes = [&field[..2], &field[..2], &field].map(choose);
    std::fs::remove_dir_all(folder).unwrap();
    assert_eq!(outcomes, [(1, true), (1, false), (2, true)]);
}

#[test]
fn of_tuners_that_share_only_a_card_and_a_cache_one_measures() {
    let folder = std::env::temp_dir().join(format!("fusee-turns-{}", std::process::id()));
    let start = std::sync::Barrier::new(4);
    let measures = || {
        let (host, store) = (Host::new(), Store::new(Some(folder.clone()), Store::LIMIT));
        start.wait();
        assert_eq!(host.choose(&store, &[(Fault::None, 9), (Fault::None, 5)]).unwrap(), 1);
        usize::from(host.microseconds.load(Relaxed) > 0)
    };
    let measured: usize = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(measures)).map(|tuner| tuner.join().unwrap()).iter().sum()
    });
    std::fs::remove_dir_all(folder).unwrap();
    assert_eq!(measured, 1);
}

#[test]
fn operands_follow_from_their_seed() {
    let ty = Type::new(DType::BF16, &[70_000]);
    let [first, again, other] = [1, 1, 2].map(|seed| values::random(&ty, seed));
    assert!(first.len() == ty.bytes() && first == again);
    assert!(!values::agree(ty.dtype, &first, &other));
}
