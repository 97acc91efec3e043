//! Temporary memory for a sequence of library calls.

use fusee_runtime::{Address, Allocation, Pool, Result};

/// Blocks borrowed from the pool until this is dropped: after the calls are queued or, if they are
/// recorded, with their graph. The calls run one after another, so each reuses the earlier blocks.
#[derive(Default)]
pub(crate) struct Scratch {
    /// Sizes and blocks. The present call has the first `taken`.
    blocks: Vec<(usize, Allocation)>,
    taken: usize,
}

impl Scratch {
    /// Makes every block available to the next call.
    pub(crate) fn next_call(&mut self) {
        self.taken = 0;
    }

    /// Lends the present call `bytes`, apart from what it already has.
    pub(crate) fn take(&mut self, pool: &Pool, bytes: usize) -> Result<Address> {
        let spare = self.taken..self.blocks.len();
        let fitting = spare.filter(|&index| self.blocks[index].0 >= bytes);
        let index = match fitting.min_by_key(|&index| self.blocks[index].0) {
            Some(index) => index,
            None => {
                // Some libraries look at the address even of an empty workspace.
                self.blocks.push((bytes, pool.allocate(bytes.max(1))?));
                self.blocks.len() - 1
            }
        };
        let address = self.blocks[index].1.address();
        self.blocks.swap(self.taken, index);
        self.taken += 1;
        Ok(address)
    }
}

#[cfg(test)]
mod tests {
    use fusee_runtime::HostMemory;

    use super::*;

    #[test]
    fn blocks_are_apart_within_a_call_and_shared_between_calls() {
        let (pool, mut scratch) = (Pool::new(HostMemory), Scratch::default());
        let first = [4096, 512, 512].map(|bytes| scratch.take(&pool, bytes).unwrap());
        assert!(first[0] != first[1] && first[1] != first[2]);
        scratch.next_call();
        let second = [100, 4096].map(|bytes| scratch.take(&pool, bytes).unwrap());
        assert!(first[1..].contains(&second[0]));
        assert_eq!(second[1], first[0]);
        assert_eq!(pool.stats().allocations, 3);
    }
}
