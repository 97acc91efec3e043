//! Remembers cubins in memory, so that equal requests share one run of the assembler.

use std::sync::{Arc, Mutex, OnceLock};

use fusee_runtime::{ErrorKind, Result};
use rustc_hash::FxHashMap;

use crate::lock;

/// Past this many bytes the finished cubins are forgotten. The disk still has them.
const LIMIT: usize = 64 << 20;

type Flight = Arc<OnceLock<Result<Arc<[u8]>>>>;

#[derive(Default)]
pub(crate) struct Flights(Mutex<Table>);

#[derive(Default)]
struct Table {
    flights: FxHashMap<u128, Flight>,
    bytes: usize,
}

impl Flights {
    /// The outcome of `work` for `key`. One caller does the work, with no lock held, and those with
    /// the same key wait for it. A failure is remembered too, unless it was for want of memory.
    pub(crate) fn once(
        &self,
        key: u128,
        work: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Arc<[u8]>> {
        let flight = lock(&self.0).flights.entry(key).or_default().clone();
        let outcome = flight.get_or_init(|| {
            let outcome = work();
            let mut table = lock(&self.0);
            match &outcome {
                Ok(cubin) => table.make_room(cubin.len()),
                Err(error) if error.kind() == ErrorKind::OutOfMemory => {
                    _ = table.flights.remove(&key)
                }
                Err(_) => {}
            }
            outcome.map(Arc::from)
        });
        outcome.clone()
    }
}

impl Table {
    fn make_room(&mut self, bytes: usize) {
        if self.bytes + bytes > LIMIT {
            self.flights.retain(|_, flight| !matches!(flight.get(), Some(Ok(_))));
            self.bytes = 0;
        }
        self.bytes += bytes;
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use fusee_runtime::Error;

    use super::*;

    #[test]
    fn different_keys_are_worked_on_at_the_same_time() {
        let (flights, all_inside) = (&Flights::default(), &Barrier::new(4));
        let work = || {
            all_inside.wait();
            Ok(vec![7])
        };
        std::thread::scope(|scope| {
            for key in 0..4 {
                scope.spawn(move || assert_eq!(*flights.once(key, work).unwrap(), [7]));
            }
        });
    }

    #[test]
    fn failures_outlast_cubins_when_memory_is_short() {
        let flights = Flights::default();
        flights.once(0, || Err(Error::invalid("no"))).unwrap_err();
        (1..4).for_each(|key| drop(flights.once(key, || Ok(vec![0; LIMIT / 2]))));
        assert!(flights.once(0, || Ok(vec![])).is_err());
        assert!(flights.once(1, || Ok(vec![])).unwrap().is_empty());
    }
}
