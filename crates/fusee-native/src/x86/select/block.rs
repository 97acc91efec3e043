//! The moves of a block's shares: whole, under a mask, or in pieces.

use fusee_kernel::lane::Kind;

use super::Selector;
use super::build::op;
use super::cast::{packing, unpacking};
use super::lanewise::{EXTRACT, INSERT};
use crate::code::{Class, Value};
use crate::select::{Address, Block, Registers, pieces};
use crate::x86::Length;
use crate::x86::table::*;

impl Selector<'_> {
    pub(super) fn load_block(&mut self, block: Block, address: Address) -> Registers {
        let (size, shares) = (block.shape.size, block.staggered_shares(self.width));
        let mut loaded = Registers::new();
        for (number, share) in shares.iter().enumerate() {
            let address = address.plus(block.offset(share.start));
            loaded.push(if let Some(mask) = self.share_mask(block, number) {
                let row = match size {
                    1 | 2 => unpacking(size),
                    _ if !self.evex() => &VMASKMOVPS,
                    4 => &VMOVUPS,
                    _ => &VMOVUPD,
                };
                self.put(op(row, self.full()).mask(mask).at(address))
            } else {
                let packed = self.load_bytes(address, share.len() * size);
                if size < 4 { self.unpack(packed, size) } else { packed }
            });
        }
        self.deal(block, &shares, loaded)
    }

    pub(super) fn store_block(&mut self, block: Block, address: Address, registers: &[Value]) {
        let size = block.shape.size;
        for (number, share) in block.shares(self.width).into_iter().enumerate() {
            let value = self.gather_share(block, &share, registers);
            let address = address.plus(block.offset(share.start));
            if let Some(mask) = self.share_mask(block, number) {
                let row = match size {
                    1 | 2 => packing(size),
                    _ if !self.evex() => &VMASKMOVPS_OUT,
                    4 => &VMOVUPS_OUT,
                    _ => &VMOVUPD_OUT,
                };
                self.put(op(row, self.full()).third(value).mask(mask).at(address));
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
        if self.evex() {
            mask = self.put(op(&VPMOVM2D, self.full()).second(mask));
        }
        mask = self.permute(&[mask], |word| {
            Some(block.place((number * width + word) / words / block.step))
        });
        if self.evex() {
            mask = self.put(op([&VPMOVD2M, &VPMOVQ2M][words - 1], self.full()).second(mask));
        }
        Some(mask)
    }

    /// A mask register for the first `bytes`, if one move under it beats several plain ones. Plain
    /// stores can be forwarded to the loads that follow, and masked ones are slow on some machines.
    fn byte_mask(&mut self, bytes: usize) -> Option<Value> {
        (self.evex() && bytes.count_ones() > 2)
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
                _ => op(INSERT[size.ilog2() as usize], length)
                    .first(value)
                    .immediate((offset / size) as i32),
            };
            self.put(draft.at(address.plus(offset as i64)))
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
                    _ => {
                        op(EXTRACT[size.ilog2() as usize], length).immediate((offset / size) as i32)
                    }
                };
                self.put(draft.third(value).at(address.plus(offset as i64)));
            }
        }
    }
}
