//! Loads and stores: addresses, the choice among the ways to make one, and gathers and scatters.

use fusee_kernel::lane::{Access, Base, Binary, Kind, Mask, Reg};
use smallvec::SmallVec;

use super::block::Block;
use super::build::{Address, op};
use super::{Parts, Selector, one};
use crate::code::{Class, Value};
use crate::x86::Length;
use crate::x86::table::*;

/// The registers of all the parts of an access, in order.
pub(super) type Registers = SmallVec<[Value; 8]>;

/// What a varying access moves.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    /// Bytes in each element.
    pub size: usize,
    pub parts: usize,
    /// How many of the first lanes may take part.
    pub count: usize,
}

impl Shape {
    /// The words that an element takes in a register, which is also the registers that a part takes.
    pub fn words(self) -> usize {
        self.size.div_ceil(4)
    }
}

/// The ways to make a varying access.
enum Way {
    Block(Block),
    Rows,
    /// One gather or scatter for each register.
    Indexed,
    Elements,
}

impl Selector<'_> {
    pub(super) fn load(&mut self, regs: &[Reg], access: &Access) {
        let (ty, shape) = (self.function.ty(regs[0]), self.shape(access, regs.len()));
        if !ty.varying {
            let lanes = self.lanes(access, regs.len(), true);
            let mut address = self.lane_address(lanes, 0);
            for reg in regs {
                let (row, length) = scalar_move(ty.kind, shape.size, 0);
                self.known[reg.index()].parts = one(self.put(op(row, length).at(address)));
                address = address.plus(access.size.into());
            }
            return;
        }
        let registers = match self.way(access, shape, true) {
            Way::Block(block) => {
                let address = self.address(access);
                self.load_block(block, address)
            }
            Way::Indexed => self.gather_or_scatter(access, shape, None),
            way => {
                let lanes = self.lanes(access, shape.parts, true);
                let load = if let Way::Rows = way { Self::load_rows } else { Self::load_elements };
                load(self, shape, lanes)
            }
        };
        for (reg, parts) in regs.iter().zip(registers.chunks(shape.words())) {
            self.known[reg.index()].parts[..parts.len()].copy_from_slice(parts);
        }
    }

    pub(super) fn store(&mut self, regs: &[Reg], access: &Access) {
        let (ty, shape) = (self.function.ty(regs[0]), self.shape(access, regs.len()));
        let mut registers = Registers::new();
        for &reg in regs {
            registers.extend(self.parts(reg).into_iter().filter(|part| part.exists()));
        }
        if !ty.varying {
            let lanes = self.lanes(access, regs.len(), false);
            let mut address = self.lane_address(lanes, 0);
            for value in registers {
                let (row, length) = scalar_move(ty.kind, shape.size, 1);
                self.put(op(row, length).third(value).at(address));
                address = address.plus(access.size.into());
            }
            return;
        }
        match self.way(access, shape, false) {
            Way::Block(block) => {
                let address = self.address(access);
                self.store_block(block, address, &registers);
            }
            Way::Indexed => drop(self.gather_or_scatter(access, shape, Some(&registers))),
            way => {
                let lanes = self.lanes(access, shape.parts, false);
                let store =
                    if let Way::Rows = way { Self::store_rows } else { Self::store_elements };
                store(self, shape, lanes, &registers);
            }
        }
    }

    fn shape(&self, access: &Access, parts: usize) -> Shape {
        let count = if let Mask::First(count) = access.mask { count as usize } else { self.width };
        Shape { size: access.size as usize, parts, count }
    }

    fn way(&self, access: &Access, shape: Shape, loads: bool) -> Way {
        let masked = matches!(access.mask, Mask::Where(_));
        let rows = shape.size >= 4 && shape.parts * shape.size >= 16;
        let block = Block::of(access, shape, loads, self.evex);
        let encodable = match access.stride {
            0 => access.scale <= 8,
            stride => stride.unsigned_abs() < (1 << 31) / self.width as u64,
        };
        // The instructions are no faster than moves whose addresses cost nothing to work out.
        let worthwhile = masked || access.stride == 0 && shape.count == self.width;
        match block {
            Some(block) if masked || !rows || shape.parts == 2 && self.evex => Way::Block(block),
            _ if rows => Way::Rows,
            _ if shape.size >= 4 && (loads || self.evex) && encodable && worthwhile => Way::Indexed,
            _ => Way::Elements,
        }
    }

    /// Where an access starts, leaving out a varying index.
    pub(super) fn address(&mut self, access: &Access) -> Address {
        let mut address = Address { read_only: access.read_only, ..Address::new(Value::NONE) };
        if let Base::Global(base) = access.base {
            let (base, offset) = self.with_constant(base, Binary::Add).unwrap_or((base, 0));
            address = Address { base: self.value(base), ..address.plus(offset as i64) };
        }
        address = address.plus(access.offset);
        let Some(mut index) = access.index.filter(|&index| !self.function.ty(index).varying) else {
            return address;
        };
        let mut scale = access.scale;
        if self.kind(index) == Kind::I32 {
            let wide = self.known_wide(index).unwrap_or_else(|| {
                let narrow = self.value(index);
                let wide = self.put(op(&MOVSXD, Length::Qword).second(narrow));
                self.remember_wide(index, one(wide))
            });
            return self.indexed(address, wide[0], scale);
        }
        if let Some((rest, constant)) = self.with_constant(index, Binary::Add) {
            (index, address) = (rest, address.plus((constant as i64).wrapping_mul(scale.into())));
        }
        if let Some((rest, shift @ 0..=3)) = self.with_constant(index, Binary::ShiftLeft)
            && scale << shift <= 8
        {
            (index, scale) = (rest, scale << shift);
        }
        let index = self.value(index);
        self.indexed(address, index, scale)
    }

    /// `address + index * scale`.
    pub(super) fn indexed(&mut self, address: Address, mut index: Value, scale: u32) -> Address {
        if scale == 16 {
            index = self.address_of(Address { index, ..Address::new(index) });
        }
        Address { index, scale: scale.min(8) as u8, ..address }
    }

    /// Scatters the `stored` registers, or if there are none, gathers.
    fn gather_or_scatter(
        &mut self,
        access: &Access,
        shape: Shape,
        stored: Option<&[Value]>,
    ) -> Registers {
        let mut address = self.address(access);
        let (indices, scale) = match access.index.filter(|_| access.stride == 0) {
            Some(index) => (self.parts(index), access.scale as u8),
            None => (one(self.table(|lane| (lane as i64 * access.stride) as u32)), 1),
        };
        if address.index.exists() {
            address =
                Address { read_only: access.read_only, ..Address::new(self.address_of(address)) };
        }
        let (wide_index, wide) = (indices[1].exists(), shape.size == 8);
        let rows = match stored {
            None => [[&VPGATHERDD, &VPGATHERDQ], [&VPGATHERQD, &VPGATHERQQ]],
            Some(_) => [[&VPSCATTERDD, &VPSCATTERDQ], [&VPSCATTERQD, &VPSCATTERQQ]],
        };
        let draft = op(rows[usize::from(wide_index)][usize::from(wide)], self.full);
        // If anything has 64 bits, each instruction serves half the lanes.
        let halves = if wide || wide_index { 2 } else { 1 };
        let split = |s: &mut Self, parts: Parts| match parts[1].exists() || halves == 1 {
            true => parts,
            false => [parts[0], s.high_half(s.full, parts[0])],
        };
        let indices = split(self, indices);
        let masks = match access.mask {
            Mask::Where(mask) if wide || wide_index && self.evex => self.masks_for(Kind::I64, mask),
            Mask::Where(mask) => {
                let mask = self.parts(mask);
                split(self, mask)
            }
            _ if self.evex => [self.repeated(Class::Mask, 8, 0xFFFF); 2],
            _ => [self.pattern(u64::MAX); 2],
        };
        let mut loaded = Registers::new();
        for part in 0..shape.parts {
            let data = stored.map(|stored| match wide {
                true => [stored[2 * part], stored[2 * part + 1]],
                false => split(self, one(stored[part])),
            });
            let mut results = [Value::NONE; 2];
            for half in 0..halves {
                // The instruction clears its mask, and no two of its registers may be the same.
                let copy =
                    if self.evex { op(&KMOVQ, Length::Qword) } else { op(&VMOVUPS, self.full) };
                let mask = self.put(copy.second(masks[half]));
                let data =
                    data.map_or_else(|| self.put(op(&VXORPS_ZERO, Length::Xmm)), |data| data[half]);
                let address = Address { index: indices[half], scale, ..address };
                let address = address.plus((part * shape.size) as i64);
                results[half] = self.put(draft.third(data).mask(mask).at(address));
            }
            match stored {
                Some(_) => {}
                None if wide_index && !wide => {
                    loaded.push(self.join(self.full, results[0], results[1]))
                }
                None => loaded.extend_from_slice(&results[..halves]),
            }
        }
        loaded
    }
}

/// The instruction that loads (`direction` 0) or stores (1) a uniform value.
fn scalar_move(kind: Kind, size: usize, direction: usize) -> (&'static Row, Length) {
    let rows = match (kind, size) {
        (Kind::F32, _) => [&VMOVSS, &VMOVSS_OUT],
        (Kind::F64, _) => [&VMOVSD, &VMOVSD_OUT],
        (_, 1) => [&MOVZX_8, &MOV_OUT8],
        (_, 2) => [&MOVZX_16, &MOV_OUT16],
        _ => [&MOV, &MOV_OUT],
    };
    (rows[direction], Length::holding(size))
}
