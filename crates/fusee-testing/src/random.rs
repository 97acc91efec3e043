//! Seeded random choices. The generator is SplitMix64, so a seed means the same everywhere.

use std::ops::RangeInclusive;

use fusee_graph::Dims;

pub(crate) struct Random(pub(crate) u64);

impl Random {
    pub(crate) fn bits(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let z = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let z = (z ^ z >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    pub(crate) fn below(&mut self, limit: usize) -> usize {
        (self.bits() % limit as u64) as usize
    }

    pub(crate) fn within(&mut self, range: RangeInclusive<usize>) -> usize {
        range.start() + self.below(range.end() - range.start() + 1)
    }

    pub(crate) fn signed(&mut self, range: RangeInclusive<i64>) -> i64 {
        range.start() + self.below((range.end() - range.start() + 1) as usize) as i64
    }

    /// A number from -1 up to 1.
    pub(crate) fn fraction(&mut self) -> f64 {
        self.bits() as i64 as f64 / 2f64.powi(63)
    }

    pub(crate) fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    pub(crate) fn pick<T: Copy>(&mut self, items: &[T]) -> T {
        items[self.below(items.len())]
    }

    pub(crate) fn permutation(&mut self, count: usize) -> Dims {
        let mut order: Dims = (0..count).collect();
        (1..count).for_each(|last| order.swap(last, self.below(last + 1)));
        order
    }

    /// Each of the numbers below `count` with even odds, in increasing order.
    pub(crate) fn subset(&mut self, count: usize) -> Dims {
        (0..count).filter(|_| self.one_in(2)).collect()
    }
}
