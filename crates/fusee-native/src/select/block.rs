//! Accesses whose lanes lie side by side: whole vectors are moved, and rearranged in registers.

use std::ops::Range;

use fusee_kernel::lane::{Access, Mask, Reg};
use smallvec::SmallVec;

use super::{Processor, Registers, Selector, Shape};
use crate::code::Value;

/// The elements that each register moves.
type Shares = SmallVec<[Range<usize>; 8]>;

/// The memory of such an access, as a run of elements.
#[derive(Clone, Copy)]
pub struct Block {
    pub shape: Shape,
    /// Elements from one lane to the next.
    pub step: usize,
    reversed: bool,
    pub mask: Option<Reg>,
}

impl Block {
    /// The block of an access with a uniform index, if it has one that is worth moving whole.
    pub fn of(access: &Access, shape: Shape, loads: bool) -> Option<Block> {
        let bytes = access.stride.unsigned_abs() as usize;
        let step = bytes / shape.size;
        let mask = if let Mask::Where(mask) = access.mask { Some(mask) } else { None };
        // What lies between two lanes that take part belongs to the same buffer, so it can be read.
        let fits = if loads && mask.is_none() { step >= shape.parts } else { step == shape.parts };
        let block = Block { shape, step, reversed: access.stride < 0, mask };
        (bytes.is_multiple_of(shape.size) && step <= 4 && fits).then_some(block)
    }

    pub fn is_plain(self) -> bool {
        self.step == 1 && !self.reversed
    }

    /// The place of a lane among those in memory, and the reverse.
    pub fn place(self, lane: usize) -> usize {
        if self.reversed && lane < self.shape.count { self.shape.count - 1 - lane } else { lane }
    }

    /// The elements from the first that is touched to the last.
    fn span(self) -> usize {
        (self.shape.count - 1) * self.step + self.shape.parts
    }

    /// The distance in bytes from the first lane to this element.
    pub fn offset(self, element: usize) -> i64 {
        let before = if self.reversed { self.span() - self.shape.parts } else { 0 };
        (element as i64 - before as i64) * self.shape.size as i64
    }

    /// The shares of registers of this many `words`, one after another.
    pub fn shares(self, words: usize) -> Shares {
        let (each, span) = (words / self.shape.words(), self.span());
        (0..span).step_by(each).map(|first| first..span.min(first + each)).collect()
    }

    /// The same, except that where there are gaps the shares overlap by one. Then all are whole, and
    /// the elements that are wanted tend to fall in different places, where blends can collect them.
    pub fn staggered_shares(self, words: usize) -> Shares {
        let (each, span) = (words / self.shape.words(), self.span());
        if self.step == self.shape.parts || span <= each {
            return self.shares(words);
        }
        let firsts = (0..span - 1).step_by(each - 1).map(|first| first.min(span - each));
        firsts.map(|first| first..first + each).collect()
    }
}

impl<P: Processor<N>, const N: usize> Selector<'_, P, N> {
    /// The registers of a load, from those that hold the block's `shares` and then zeros.
    pub fn deal(&mut self, block: Block, shares: &Shares, mut loaded: Registers) -> Registers {
        let (words, each) = (block.shape.words(), self.vector_words());
        let count = words * N / 2;
        if block.is_plain() && loaded.len() == count {
            return loaded;
        }
        loaded.push(self.pattern(0));
        // Past the end of the block there are zeros: in the rest of its last share, or after that.
        let find = |element: usize| {
            let holds =
                |share: &Range<usize>| (share.start..share.start + each / words).contains(&element);
            let number = shares.iter().position(holds);
            number.map_or(shares.len() * each, |n| n * each + (element - shares[n].start) * words)
        };
        let registers = (0..block.shape.parts * count).map(|number| {
            P::permute(self, &loaded, |word| {
                let lane = (number % count * each + word) / words;
                Some(find(block.place(lane) * block.step + number / count) + word % words)
            })
        });
        registers.collect()
    }

    /// One `share` of a block, from the `registers` of a store.
    pub fn gather_share(
        &mut self,
        block: Block,
        share: &Range<usize>,
        registers: &[Value],
    ) -> Value {
        let (parts, words, width) = (block.shape.parts, block.shape.words(), self.width);
        if block.is_plain() {
            return registers[share.start * words / self.vector_words()];
        }
        P::permute(self, registers, |word| {
            let element = share.start + word / words;
            let (part, lane) = (element % parts, block.place(element / parts));
            (element < share.end).then_some((part * width + lane) * words + word % words)
        })
    }
}

/// The offsets and sizes of the powers of two that make up as many as sixteen `bytes`.
pub fn pieces(bytes: usize) -> impl Iterator<Item = (usize, usize)> {
    let sizes = [16, 8, 4, 2, 1].into_iter().filter(move |size| bytes & size != 0);
    sizes.map(move |size| (bytes / (2 * size) * (2 * size), size))
}
