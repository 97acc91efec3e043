//! Loads and stores: the choice among the ways to make one, and those of uniform values and blocks.
//!
//! NEON has no masked moves. A tail is moved in pieces, and the lanes of a masked access one by one.

use fusee_kernel::lane::{Access, Mask, Ty};

use super::build::op;
use super::{Selector, WORDS};
use crate::arm::table::*;
use crate::code::{Class, Value};
use crate::select::{Address, Block, Registers, Shape, pieces};

// The instructions that load and that store, by the logarithm of the size.
static GENERAL: [[&Row; 2]; 4] =
    [[&LDRB, &STRB], [&LDRH, &STRH], [&LDR_W, &STR_W], [&LDR_X, &STR_X]];
/// For the start of a vector. A load clears the rest.
static FIRST: [[&Row; 2]; 5] =
    [[&LDR_B, &STR_B], [&LDR_H, &STR_H], [&LDR_S, &STR_S], [&LDR_D, &STR_D], [&LDR_Q, &STR_Q]];
/// For any element of a vector.
static ELEMENT: [[&Row; 2]; 4] =
    [[&LD1_B, &ST1_B], [&LD1_H, &ST1_H], [&LD1_S, &ST1_S], [&LD1_D, &ST1_D]];

impl Selector<'_> {
    /// Stores the `stored` registers, or if there are none, loads.
    pub(super) fn transfer(
        &mut self,
        ty: Ty,
        shape: Shape,
        access: &Access,
        stored: Option<&[Value]>,
    ) -> Registers {
        if !ty.varying {
            return self.transfer_uniform(ty, shape, access, stored);
        }
        let whole = Access { mask: Mask::All, ..*access };
        let block = Block::of(&whole, shape, stored.is_none());
        match (block, access.mask) {
            // Most masks only guard the edges of an array, and are true in every lane elsewhere.
            (Some(_), Mask::Where(mask)) => {
                let some_are_false = self.all(mask).inverse();
                let arm = |s: &mut Self, masked| match masked {
                    true => s.transfer_lanes(shape, access, stored),
                    false => s.transfer(ty, shape, &whole, stored),
                };
                self.fork(some_are_false, arm, |s, count| {
                    (0..count).map(|_| s.code.value(Class::Vector, 16)).collect()
                })
            }
            (Some(block), _) if !shape.has_rows() => {
                let address = self.address(access);
                match stored {
                    Some(stored) => self.store_block(block, address, stored),
                    None => return self.load_block(block, address),
                }
                Registers::new()
            }
            _ => self.transfer_lanes(shape, access, stored),
        }
    }

    fn transfer_uniform(
        &mut self,
        ty: Ty,
        shape: Shape,
        access: &Access,
        stored: Option<&[Value]>,
    ) -> Registers {
        let lanes = self.lanes(shape, access, stored.is_none());
        let address = self.lane_address(&lanes, 0);
        let rows = if ty.kind.is_float() { &FIRST[..] } else { &GENERAL };
        let draft = op(rows[shape.size.ilog2() as usize][usize::from(stored.is_some())], false);
        let moves = (0..shape.parts).map(|part| {
            let draft = stored.map_or(draft, |stored| draft.d(stored[part]));
            self.access(draft, address.plus((part * shape.size) as i64))
        });
        moves.collect()
    }

    fn load_block(&mut self, block: Block, address: Address) -> Registers {
        let (size, shares) = (block.shape.size, block.shares(WORDS));
        let mut loaded = Registers::new();
        for share in &shares {
            let address = address.plus(block.offset(share.start));
            let packed = pieces(share.len() * size).fold(Value::NONE, |value, (place, size)| {
                self.load_piece(value, place, size, address.plus(place as i64))
            });
            loaded.push(self.unpack(packed, size));
        }
        self.deal(block, &shares, loaded)
    }

    fn store_block(&mut self, block: Block, address: Address, registers: &[Value]) {
        for share in block.shares(WORDS) {
            let address = address.plus(block.offset(share.start));
            let words = self.gather_share(block, &share, registers);
            let packed = self.pack(words, block.shape.size);
            for (place, size) in pieces(share.len() * block.shape.size) {
                self.store_piece(packed, place, size, address.plus(place as i64));
            }
        }
    }

    /// `vector` with `size` bytes loaded to the byte at `place`. At place zero the rest is cleared.
    pub(super) fn load_piece(
        &mut self,
        vector: Value,
        place: usize,
        size: usize,
        from: Address,
    ) -> Value {
        let draft = match (place, size.ilog2() as usize) {
            (0, log) => op(FIRST[log][0], false),
            (_, log) => op(ELEMENT[log][0], false).d(vector).lane(place / size),
        };
        self.access(draft, from)
    }

    /// Stores `size` bytes of `vector`, from the one at `place`.
    pub(super) fn store_piece(&mut self, vector: Value, place: usize, size: usize, to: Address) {
        let rows = if place == 0 { &FIRST[..] } else { &ELEMENT };
        self.access(op(rows[size.ilog2() as usize][1], false).d(vector).lane(place / size), to);
    }
}
