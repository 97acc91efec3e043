//! Work that is done a lane at a time: operations and accesses that have no vector instruction, and
//! accesses that move a row for each lane and transpose in registers.

use fusee_kernel::lane::{Access, Binary, Kind, Mask, Reg};

use super::build::op;
use super::{Neon, Selector, WORDS, is_wide};
use crate::arm::table::*;
use crate::code::Value;
use crate::select::{Address, Processor, Registers, Shape};

/// How to find the memory of each lane of an access.
pub(super) struct Lanes<'a> {
    access: &'a Access,
    start: Address,
    /// The mask, and where the lanes that it leaves out go instead.
    masked: Option<(Reg, Value)>,
}

impl Selector<'_> {
    /// One lane of the registers `parts`, as a uniform value.
    pub(super) fn lane_of(&mut self, parts: &[Value], kind: Kind, lane: usize) -> Value {
        let each = WORDS * 32 / kind.bits() as usize;
        let (register, lane) = (parts[lane / each], lane % each);
        if kind.is_float() && lane == 0 {
            return register;
        }
        let row = if kind.is_float() { &DUP } else { &UMOV };
        self.put(op(row, is_wide(kind)).n(register).lane(lane))
    }

    /// The register whose elements are the uniform values that `make` gives.
    pub(super) fn collect(
        &mut self,
        kind: Kind,
        mut make: impl FnMut(&mut Self, usize) -> Value,
    ) -> Value {
        let (mut register, wide) = (make(self, 0), is_wide(kind));
        if !kind.is_float() {
            register = self.put(op(&FMOV_IN, wide).n(register));
        }
        let insert = op(if kind.is_float() { &INS } else { &INS_IN }, wide);
        for lane in 1..WORDS * 32 / kind.bits() as usize {
            let value = make(self, lane);
            register = self.put(insert.d(register).lane(lane).n(value));
        }
        register
    }

    /// Prepares to find the memory of each lane. Lanes that are masked off get a place in the frame
    /// instead, which holds zeros if the access `loads`; that saves a branch on each.
    pub(super) fn lanes<'a>(&mut self, shape: Shape, access: &'a Access, loads: bool) -> Lanes<'a> {
        let mut lanes = Lanes { access, start: self.address(access), masked: None };
        if let Mask::Where(mask) = access.mask {
            let row = shape.parts * shape.size;
            let (nowhere, zero) = (self.stage(row), self.pattern(0));
            for offset in (0..row as i64).step_by(16).filter(|_| loads) {
                self.store_piece(zero, 0, 16, nowhere.plus(offset));
            }
            lanes.masked = Some((mask, self.address_of(nowhere)));
        }
        lanes
    }

    /// Where the first part of `lane` is.
    pub(super) fn lane_address(&mut self, lanes: &Lanes, lane: usize) -> Address {
        let Access { index, scale, stride, .. } = *lanes.access;
        let mut address = lanes.start.plus(stride.wrapping_mul(lane as i64));
        if let Some(index) = index.filter(|&index| self.function.ty(index).varying) {
            let (kind, parts) = (self.kind(index), self.parts(index));
            let index = match kind {
                Kind::I32 => self.put(op(&SMOV, false).n(parts[lane / WORDS]).lane(lane % WORDS)),
                _ => self.lane_of(&parts, kind, lane),
            };
            address = Neon::indexed(self, address, index, scale);
        }
        let Some((mask, nowhere)) = lanes.masked else { return address };
        let wanted = self.address_of(address);
        let takes_part = if self.function.ty(mask).varying {
            let parts = self.parts(mask);
            let word = self.lane_of(&parts, Kind::I32, lane);
            Neon::test(self, word)
        } else {
            self.flags(mask)
        };
        Address::new(self.choose(takes_part, wanted, nowhere))
    }

    /// `address` in a general register.
    fn address_of(&mut self, address: Address) -> Value {
        let (base, offset) = (self.processor.base(address), self.integer(address.offset as u64));
        if address.offset == 0 { base } else { self.scalar_binary(Binary::Add, true, base, offset) }
    }

    /// Stores the `stored` registers, or if there are none, loads. Each lane has moves of its own.
    pub(super) fn transfer_lanes(
        &mut self,
        shape: Shape,
        access: &Access,
        stored: Option<&[Value]>,
    ) -> Registers {
        let lanes = self.lanes(shape, access, stored.is_none());
        let each = WORDS / shape.words();
        let count = self.width / each;
        let mut loaded = Registers::from_elem(self.pattern(0), shape.parts * count);
        // Each round serves one register of every part.
        for (number, first) in (0..shape.count).step_by(each).enumerate() {
            let own = first..shape.count.min(first + each);
            let starts: Vec<Address> = own.map(|lane| self.lane_address(&lanes, lane)).collect();
            let registers = stored.unwrap_or(&loaded).iter().skip(number).step_by(count);
            let mut registers: Registers = registers.copied().collect();
            let transfer =
                if shape.has_rows() { Self::transfer_rows } else { Self::transfer_elements };
            transfer(self, shape, &starts, &mut registers, stored.is_some());
            loaded
                .iter_mut()
                .skip(number)
                .step_by(count)
                .zip(registers)
                .for_each(|(to, new)| *to = new);
        }
        if stored.is_some() { Registers::new() } else { loaded }
    }

    /// Moves each element of the lanes at `starts` on its own. There is a register for each part.
    fn transfer_elements(
        &mut self,
        shape: Shape,
        starts: &[Address],
        registers: &mut [Value],
        stores: bool,
    ) {
        for (lane, start) in starts.iter().enumerate() {
            let (place, size) = (4 * shape.words() * lane, shape.size);
            for (part, register) in registers.iter_mut().enumerate() {
                let address = start.plus((part * size) as i64);
                match stores {
                    true => self.store_piece(*register, place, size, address),
                    false => *register = self.load_piece(*register, place, size, address),
                }
            }
        }
    }

    /// The same, sixteen bytes of a lane at a time, which are transposed.
    fn transfer_rows(
        &mut self,
        shape: Shape,
        starts: &[Address],
        registers: &mut [Value],
        stores: bool,
    ) {
        for (offset, square) in (0..).step_by(16).zip(registers.chunks_mut(16 / shape.size)) {
            if stores {
                self.transpose(square);
                for (&row, start) in square.iter().zip(starts) {
                    self.store_piece(row, 0, 16, start.plus(offset));
                }
            } else {
                for (row, start) in square.iter_mut().zip(starts) {
                    *row = self.load_piece(*row, 0, 16, start.plus(offset));
                }
                self.transpose(square);
            }
        }
    }
}
