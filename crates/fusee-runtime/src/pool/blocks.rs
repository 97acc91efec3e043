//! The pool's books: which parts of which segments are free. Nothing here touches memory.

use std::collections::BTreeSet;

use crate::Address;

/// Smaller blocks share segments of their own, so that they never pin a large one.
const SMALL: usize = 256 << 10;
const SMALL_SEGMENT: usize = 2 << 20;
/// A large block is cut only from a free one at most this many times its size, for the same reason.
const MAX_OVERSIZE: usize = 16;

pub(super) type BlockId = u32;

/// A part of a segment, linked to its neighbours there.
#[derive(Clone, Copy)]
struct Block {
    address: Address,
    size: usize,
    before: Option<BlockId>,
    after: Option<BlockId>,
    in_small_segment: bool,
    /// The number of the latest sweep when the block became free; `None` while it is lent.
    free_since: Option<usize>,
}

impl Block {
    fn is_whole_segment(&self) -> bool {
        self.before.is_none() && self.after.is_none()
    }
}

#[derive(Default)]
pub(super) struct Blocks {
    blocks: Vec<Block>,
    spare_ids: Vec<BlockId>,
    /// Free blocks by size: those of large segments, then those of small ones.
    free: [BTreeSet<(usize, BlockId)>; 2],
    empty_large_segments: usize,
    sweep: usize,
}

/// The size of the segment to add when no block of `size` bytes is free.
pub(super) fn segment_size(size: usize) -> usize {
    if size < SMALL { SMALL_SEGMENT } else { size }
}

impl Blocks {
    /// Adds a free segment that was acquired for a block of `wanted` bytes.
    pub fn add_segment(&mut self, address: Address, size: usize, wanted: usize) {
        let in_small_segment = wanted < SMALL;
        let (before, after, free_since) = (None, None, None);
        let id = self.insert(Block { address, size, before, after, in_small_segment, free_since });
        self.mark_free(id);
    }

    /// Lends the free block that fits best, if one suits.
    pub fn take(&mut self, size: usize) -> Option<(BlockId, Address)> {
        let small = size < SMALL;
        let (found, id) = self.best_fit(small, size)?;
        (small || found / MAX_OVERSIZE <= size).then(|| self.lend(id, size))
    }

    /// Lends any free block that is large enough: the last resort.
    pub fn take_any(&mut self, size: usize) -> Option<(BlockId, Address)> {
        let (_, id) = self.best_fit(true, size).or_else(|| self.best_fit(false, size))?;
        Some(self.lend(id, size))
    }

    /// Frees a block, merges it with free neighbours, and returns the size that it had.
    pub fn give_back(&mut self, mut id: BlockId) -> usize {
        let Block { size, before, after, .. } = *self.at(id);
        if let Some(after) = after.filter(|&after| self.at(after).free_since.is_some()) {
            self.mark_taken(after);
            self.merge(id, after);
        }
        if let Some(before) = before.filter(|&before| self.at(before).free_since.is_some()) {
            self.mark_taken(before);
            self.merge(before, id);
            id = before;
        }
        self.mark_free(id);
        size
    }

    pub fn has_empty_large_segment(&self) -> bool {
        self.empty_large_segments > 0
    }

    /// Starts a sweep, and returns the number of the one before.
    pub fn start_sweep(&mut self) -> usize {
        self.sweep += 1;
        self.sweep - 1
    }

    /// Forgets the largest empty large segment of fewer than `size` bytes, and returns it.
    pub fn remove_empty_smaller_than(&mut self, size: usize) -> Option<(Address, usize)> {
        let mut smaller = self.free[0].range(..(size, 0)).rev();
        let &(_, id) = smaller.find(|(_, id)| self.blocks[*id as usize].is_whole_segment())?;
        Some(self.remove_segment(id))
    }

    /// Forgets the segments that became empty before sweep number `sweep`, and returns them.
    pub fn remove_empty_since(&mut self, sweep: usize) -> Vec<(Address, usize)> {
        let idle = |block: &Block| block.is_whole_segment() && block.free_since < Some(sweep);
        let free = self.free.iter().flatten().map(|&(_, id)| id);
        let ids: Vec<_> = free.filter(|&id| idle(&self.blocks[id as usize])).collect();
        ids.into_iter().map(|id| self.remove_segment(id)).collect()
    }

    fn remove_segment(&mut self, id: BlockId) -> (Address, usize) {
        self.mark_taken(id);
        self.spare_ids.push(id);
        (self.at(id).address, self.at(id).size)
    }

    fn best_fit(&self, small: bool, size: usize) -> Option<(usize, BlockId)> {
        self.free[usize::from(small)].range((size, 0)..).next().copied()
    }

    /// Takes the first `size` bytes of a free block, and leaves the rest free.
    fn lend(&mut self, id: BlockId, size: usize) -> (BlockId, Address) {
        self.mark_taken(id);
        let block = *self.at(id);
        if block.size > size {
            let (address, left) = (block.address + size, block.size - size);
            let rest = self.insert(Block { address, size: left, before: Some(id), ..block });
            if let Some(after) = block.after {
                self.at(after).before = Some(rest);
            }
            *self.at(id) = Block { size, after: Some(rest), ..block };
            self.mark_free(rest);
        }
        (id, block.address)
    }

    fn merge(&mut self, first: BlockId, second: BlockId) {
        let Block { size, after, .. } = *self.at(second);
        self.at(first).size += size;
        self.at(first).after = after;
        if let Some(after) = after {
            self.at(after).before = Some(first);
        }
        self.spare_ids.push(second);
    }

    fn mark_free(&mut self, id: BlockId) {
        self.at(id).free_since = Some(self.sweep);
        let block = *self.at(id);
        self.free[usize::from(block.in_small_segment)].insert((block.size, id));
        self.empty_large_segments +=
            usize::from(block.is_whole_segment() && !block.in_small_segment);
    }

    fn mark_taken(&mut self, id: BlockId) {
        self.at(id).free_since = None;
        let block = *self.at(id);
        self.free[usize::from(block.in_small_segment)].remove(&(block.size, id));
        self.empty_large_segments -=
            usize::from(block.is_whole_segment() && !block.in_small_segment);
    }

    fn insert(&mut self, block: Block) -> BlockId {
        let id = self.spare_ids.pop().unwrap_or_else(|| {
            self.blocks.push(block);
            self.blocks.len() as BlockId - 1
        });
        *self.at(id) = block;
        id
    }

    fn at(&mut self, id: BlockId) -> &mut Block {
        &mut self.blocks[id as usize]
    }
}
