//! Accesses whose lanes lie side by side: whole vectors are moved, and rearranged in registers.

use std::ops::Range;

use fusee_kernel::lane::{Access, Kind, Mask, Reg};
use smallvec::SmallVec;

use super::Selector;
use super::access::{Registers, Shape};
use super::build::{Address, op};
use super::cast::{packing, unpacking};
use super::lanewise::{EXTRACT, INSERT};
use crate::code::{Class, Value};
use crate::x86::Length;
use crate::x86::table::*;

/// The memory of such an access, as a run of elements.
#[derive(Clone, Copy)]
pub(super) struct Block {
    shape: Shape,
    /// Elements from one lane to the next.
    step: usize,
    reversed: bool,
    mask: Option<Reg>,
}

impl Block {
    /// The block of an access with a uniform index, if it has one that is worth moving whole.
    pub fn of(access: &Access, shape: Shape, loads: bool, evex: bool) -> Option<Block> {
        let bytes = access.stride.unsigned_abs() as usize;
        let step = bytes / shape.size;
        let mask = if let Mask::Where(mask) = access.mask { Some(mask) } else { None };
        // What lies between two lanes that take part belongs to the same buffer, so it can be read.
        let fits = if loads && mask.is_none() { step >= shape.parts } else { step == shape.parts };
        let maskable = mask.is_none() || shape.size >= 4 || evex;
        (bytes.is_multiple_of(shape.size) && step <= 4 && fits && maskable).then_some(Block {
            shape,
            step,
            reversed: access.stride < 0,
            mask,
        })
    }

    fn is_plain(self) -> bool {
        self.step == 1 && !self.reversed
    }

    /// The place of a lane among those in memory, and the reverse.
    fn place(self, lane: usize) -> usize {
        if self.reversed && lane < self.shape.count { self.shape.count - 1 - lane } else { lane }
    }

    /// The elements from the first that is touched to the last.
    fn span(self) -> usize {
        (self.shape.count - 1) * self.step + self.shape.parts
    }

    /// The distance in bytes from the first lane to this element.
    fn offset(self, element: usize) -> i64 {
        let before = if self.reversed { self.span() - self.shape.parts } else { 0 };
        (element as i64 - before as i64) * self.shape.size as i64
    }

    /// The elements that each register moves.
    fn shares(self, width: usize) -> SmallVec<[Range<usize>; 8]> {
        let (each, span) = (width / self.shape.words(), self.span());
        if self.step == self.shape.parts || span <= each {
            return (0..span).step_by(each).map(|first| first..span.min(first + each)).collect();
        }
        // Where there are gaps the shares overlap by one. Then all are whole, and the elements that
        // are wanted tend to fall in different places, from where blends can collect them.
        let firsts = (0..span - 1).step_by(each - 1).map(|first| first.min(span - each));
        firsts.map(|first| first..first + each).collect()
    }
}

impl Selector<'_> {
    pub(super) fn load_block(&mut self, block: Block, address: Address) -> Registers {
        let (Shape { size, parts, .. }, width) = (block.shape, self.width);
        let (shares, words) = (block.shares(width), block.shape.words());
        let mut loaded = Registers::new();
        for (number, share) in shares.iter().enumerate() {
            let address = address.plus(block.offset(share.start));
            loaded.push(if let Some(mask) = self.share_mask(block, number) {
                let row = match size {
                    1 | 2 => unpacking(size),
                    _ if !self.evex => &VMASKMOVPS,
                    4 => &VMOVUPS,
                    _ => &VMOVUPD,
                };
                self.put(op(row, self.full).mask(mask).at(address))
            } else {
                let packed = self.load_bytes(address, share.len() * size);
                if size < 4 { self.unpack(packed, size) } else { packed }
            });
        }
        if block.is_plain() && loaded.len() == words {
            return loaded;
        }
        loaded.push(self.pattern(0));
        // Past the end of the block there are zeros: in the rest of its last share, or after that.
        let find = |element: usize| {
            let holds = |share: &Range<usize>| {
                (share.start..share.start + width / words).contains(&element)
            };
            let number = shares.iter().position(holds);
            number.map_or(shares.len() * width, |n| n * width + (element - shares[n].start) * words)
        };
        let registers = (0..parts * words).map(|number| {
            self.permute(&loaded, |word| {
                let lane = (number % words * width + word) / words;
                Some(find(block.place(lane) * block.step + number / words) + word % words)
            })
        });
        registers.collect()
    }

    pub(super) fn store_block(&mut self, block: Block, address: Address, registers: &[Value]) {
        let (Shape { size, parts, .. }, width) = (block.shape, self.width);
        let words = block.shape.words();
        for (number, share) in block.shares(width).into_iter().enumerate() {
            let value = match block.is_plain() {
                true => registers[number],
                false => self.permute(registers, |word| {
                    let element = share.start + word / words;
                    let (part, lane) = (element % parts, block.place(element / parts));
                    (element < share.end).then_some((part * width + lane) * words + word % words)
                }),
            };
            let address = address.plus(block.offset(share.start));
            if let Some(mask) = self.share_mask(block, number) {
                let row = match size {
                    1 | 2 => packing(size),
                    _ if !self.evex => &VMASKMOVPS_OUT,
                    4 => &VMOVUPS_OUT,
                    _ => &VMOVUPD_OUT,
                };
                self.put(op(row, self.full).third(value).mask(mask).at(address));
            } else {
                let packed = if size < 4 { self.pack(value, size) } else { value };
                self.store_bytes(address, packed, share.len() * size);
            }
        }
    }

    /// The mask of the elements in one register's share of a block that has a mask.
    fn share_mask(&mut self, block: Block, number: usize) -> Option<Value> {
        let (reg, words, width) = (block.mask?, block.shape.words(), self.width);
        if block.is_plain() {
            return Some(
                self.masks_for(if words == 2 { Kind::I64 } else { Kind::I32 }, reg)[number],
            );
        }
        let mut mask = self.value(reg);
        if self.evex {
            mask = self.put(op(&VPMOVM2D, self.full).second(mask));
        }
        mask = self.permute(&[mask], |word| {
            Some(block.place((number * width + word) / words / block.step))
        });
        if self.evex {
            mask = self.put(op([&VPMOVD2M, &VPMOVQ2M][words - 1], self.full).second(mask));
        }
        Some(mask)
    }

    /// A mask register for the first `bytes`, if one move under it beats several plain ones. Plain
    /// stores can be forwarded to the loads that follow, and masked ones are slow on some machines.
    fn byte_mask(&mut self, bytes: usize) -> Option<Value> {
        (self.evex && bytes.count_ones() > 2)
            .then(|| self.repeated(Class::Mask, 8, (1 << bytes) - 1))
    }

    /// A register that holds exactly these `bytes` of memory, and then zeros.
    fn load_bytes(&mut self, address: Address, bytes: usize) -> Value {
        let length = Length::holding(bytes.max(16));
        let half = length as usize / 2;
        if bytes == length as usize {
            return self.put(op(&VMOVUPS, length).at(address));
        }
        if let Some(mask) = self.byte_mask(bytes) {
            return self.put(op(&VMOVDQU8, length).mask(mask).at(address));
        }
        if bytes > 16 {
            let low = self.load_bytes(address, half);
            let high = self.load_bytes(address.plus(half as i64), bytes - half);
            return self.join(length, low, high);
        }
        pieces(bytes).fold(self.pattern(0), |value, (offset, size)| {
            let draft = match (offset, size) {
                (0, 8) => op(&VMOVSD, length),
                (0, 4) => op(&VMOVSS, length),
                _ => {
                    op(INSERT[size.ilog2() as usize], length).first(value).immediate(offset / size)
                }
            };
            self.put(draft.at(address.plus(offset.into())))
        })
    }

    /// Stores the first `bytes` of a register, in the pieces that [`Self::load_bytes`] reads.
    fn store_bytes(&mut self, address: Address, value: Value, bytes: usize) {
        let length = Length::holding(bytes.max(16));
        let half = length as usize / 2;
        if bytes == length as usize {
            self.put(op(&VMOVUPS_OUT, length).third(value).at(address));
        } else if let Some(mask) = self.byte_mask(bytes) {
            self.put(op(&VMOVDQU8_OUT, length).third(value).mask(mask).at(address));
        } else if bytes > 16 {
            self.store_bytes(address, value, half);
            let high = self.high_half(length, value);
            self.store_bytes(address.plus(half as i64), high, bytes - half);
        } else {
            for (offset, size) in pieces(bytes) {
                let draft = match (offset, size) {
                    (0, 8) => op(&VMOVSD_OUT, length),
                    (0, 4) => op(&VMOVSS_OUT, length),
                    _ => op(EXTRACT[size.ilog2() as usize], length).immediate(offset / size),
                };
                self.put(draft.third(value).at(address.plus(offset.into())));
            }
        }
    }
}

/// The offsets and sizes of the powers of two that make up fewer than sixteen `bytes`.
fn pieces(bytes: usize) -> impl Iterator<Item = (i32, i32)> {
    let bytes = bytes as i32;
    [8, 4, 2, 1]
        .into_iter()
        .filter(move |size| bytes & size != 0)
        .map(move |size| (bytes & -(2 * size), size))
}
