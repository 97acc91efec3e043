//! The processor's instruction set and threads.

use std::num::NonZero;

use fusee_native::Isa;
use fusee_routines::Workers;
use fusee_runtime::{Error, Result};

use crate::isa::instruction_set;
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
