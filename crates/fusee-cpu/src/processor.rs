//! The processor's instruction set and threads.

use std::num::NonZero;

use fusee_native::Isa;
use fusee_routines::Workers;
use fusee_runtime::{Error, ErrorKind, Result};

use crate::pool::Pool;

/// More threads than any machine has cores, so surely a mistake.
const MOST_THREADS: usize = 4096;

/// What a device shares with the code that it loads.
pub(crate) struct Processor {
    pub(crate) isa: Isa,
    pub(crate) pool: Pool,
}

impl Processor {
    pub(crate) fn new(threads: Option<usize>, isa: Option<&str>) -> Result<Self> {
        // This heeds the affinity mask and the cgroup's quota.
        let available = || std::thread::available_parallelism().map_or(1, NonZero::get);
        if let Some(threads) = threads.filter(|threads| !(1..=MOST_THREADS).contains(threads)) {
            let message =
                format!("the number of threads must be from 1 to {MOST_THREADS}, not {threads}");
            return Err(Error::invalid(message));
        }
        let isa = instruction_set(isa)?;
        Ok(Self { isa, pool: Pool::new(threads.unwrap_or_else(available)) })
    }
}

impl Workers for Processor {
    fn threads(&self) -> usize {
        self.pool.threads()
    }

    fn allows_avx512(&self) -> bool {
        self.isa == Isa::Avx512
    }

    fn run(&self, count: usize, task: &(dyn Fn(usize) + Sync)) {
        self.pool.run(count, task);
    }
}

/// The features that `isa` needs, each with whether this processor has it.
fn needed_features(isa: Isa) -> Vec<(&'static str, bool)> {
    macro_rules! detect {
        ($($feature:tt),*) => { vec![$(($feature, is_x86_feature_detected!($feature))),*] };
    }
    let mut features = detect!("avx2", "fma", "f16c", "bmi1", "bmi2", "lzcnt", "popcnt");
    if isa == Isa::Avx512 {
        features.extend(detect!("avx512f", "avx512vl", "avx512bw", "avx512dq", "avx512cd"));
    }
    features
}

/// The features that `isa` needs and this processor lacks.
fn missing_features(isa: Isa) -> Vec<&'static str> {
    needed_features(isa).into_iter().filter(|(_, has)| !has).map(|(name, _)| name).collect()
}

/// The features of this processor that generated code can use.
pub fn features() -> Vec<&'static str> {
    needed_features(Isa::Avx512).into_iter().filter(|(_, has)| *has).map(|(name, _)| name).collect()
}

/// The instruction set that has this name, or else the widest that this processor has.
pub fn instruction_set(name: Option<&str>) -> Result<Isa> {
    choose_isa(name, missing_features)
}

fn choose_isa(name: Option<&str>, missing: impl Fn(Isa) -> Vec<&'static str>) -> Result<Isa> {
    let isa = match name.map(str::to_ascii_lowercase).as_deref() {
        None if missing(Isa::Avx512).is_empty() => Isa::Avx512,
        None | Some("avx2") => Isa::Avx2,
        Some("avx512") => Isa::Avx512,
        Some(other) => {
            return Err(Error::invalid(format!(
                "the CPU instruction set must be avx2 or avx512, not `{other}`"
            )));
        }
    };
    let missing = missing(isa);
    if missing.is_empty() {
        return Ok(isa);
    }
    let level = if isa == Isa::Avx2 { "AVX2" } else { "AVX-512" };
    let message = format!(
        "Fusee's {level} code cannot run on this processor, which lacks {}",
        missing.join(", ")
    );
    Err(Error::new(ErrorKind::Unavailable, message))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn only_avx2(isa: Isa) -> Vec<&'static str> {
        if isa == Isa::Avx2 { vec![] } else { vec!["avx512f"] }
    }

    #[test]
    fn takes_the_widest_unless_told() {
        assert_eq!(choose_isa(None, |_| vec![]).unwrap(), Isa::Avx512);
        assert_eq!(choose_isa(Some("AVX2"), |_| vec![]).unwrap(), Isa::Avx2);
        assert_eq!(choose_isa(None, only_avx2).unwrap(), Isa::Avx2);
    }

    #[test]
    fn refusals_name_their_cause() {
        let refusal = |result: Result<Isa>| result.unwrap_err().to_string();
        assert!(refusal(choose_isa(None, |_| vec!["avx2", "fma"])).ends_with("lacks avx2, fma"));
        assert!(refusal(choose_isa(Some("avx512"), only_avx2)).ends_with("lacks avx512f"));
        assert!(refusal(choose_isa(Some("sse"), only_avx2)).ends_with("not `sse`"));
        assert!(
            Processor::new(Some(0), None).is_err_and(|error| error.message().ends_with("not 0"))
        );
    }
}
