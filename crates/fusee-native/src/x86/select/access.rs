//! Loads and stores: the choice among the ways to make one, and gathers and scatters.

use fusee_kernel::lane::{Access, Kind, Mask, Ty};

use super::build::op;
use super::{Parts, Selector, one};
use crate::code::{Class, Value};
use crate::select::{Address, Block, Registers, Shape};
use crate::x86::Length;
use crate::x86::table::*;

/// The ways to make a varying access.
enum Way {
    Block(Block),
    Rows,
    /// One gather or scatter for each register.
    Indexed,
    Elements,
}

impl Selector<'_> {
    pub(super) fn load(&mut self, ty: Ty, shape: Shape, access: &Access) -> Registers {
        if !ty.varying {
            let lanes = self.lanes(access, shape.parts, true);
            let address = self.lane_address(lanes, 0);
            let (row, length) = scalar_move(ty.kind, shape.size, 0);
            let addresses = (0..shape.parts).map(|part| address.plus((part * shape.size) as i64));
            return addresses.map(|address| self.put(op(row, length).at(address))).collect();
        }
        match self.way(access, shape, true) {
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
        }
    }

    pub(super) fn store(&mut self, ty: Ty, shape: Shape, access: &Access, registers: &[Value]) {
        if !ty.varying {
            let lanes = self.lanes(access, shape.parts, false);
            let mut address = self.lane_address(lanes, 0);
            for &value in registers {
                let (row, length) = scalar_move(ty.kind, shape.size, 1);
                self.put(op(row, length).third(value).at(address));
                address = address.plus(access.size.into());
            }
            return;
        }
        match self.way(access, shape, false) {
            Way::Block(block) => {
                let address = self.address(access);
                self.store_block(block, address, registers);
            }
            Way::Indexed => drop(self.gather_or_scatter(access, shape, Some(registers))),
            way => {
                let lanes = self.lanes(access, shape.parts, false);
                let store =
                    if let Way::Rows = way { Self::store_rows } else { Self::store_elements };
                store(self, shape, lanes, registers);
            }
        }
    }

    fn way(&self, access: &Access, shape: Shape, loads: bool) -> Way {
        let masked = matches!(access.mask, Mask::Where(_));
        let rows = shape.has_rows();
        let block =
            Block::of(access, shape, loads).filter(|_| !masked || shape.size >= 4 || self.evex());
        let encodable = match access.stride {
            0 => access.scale <= 8,
            stride => stride.unsigned_abs() < (1 << 31) / self.width as u64,
        };
        // The instructions are no faster than moves whose addresses cost nothing to work out.
        let worthwhile = masked || access.stride == 0 && shape.count == self.width;
        match block {
            Some(block) if masked || !rows || shape.parts == 2 && self.evex() => Way::Block(block),
            _ if rows => Way::Rows,
            _ if shape.size >= 4 && (loads || self.evex()) && encodable && worthwhile => {
                Way::Indexed
            }
            _ => Way::Elements,
        }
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
        let draft = op(rows[usize::from(wide_index)][usize::from(wide)], self.full());
        // If anything has 64 bits, each instruction serves half the lanes.
        let halves = if wide || wide_index { 2 } else { 1 };
        let split = |s: &mut Self, parts: Parts| match parts[1].exists() || halves == 1 {
            true => parts,
            false => [parts[0], s.high_half(s.full(), parts[0])],
        };
        let indices = split(self, indices);
        let masks = match access.mask {
            Mask::Where(mask) if wide || wide_index && self.evex() => {
                self.masks_for(Kind::I64, mask)
            }
            Mask::Where(mask) => {
                let mask = self.parts(mask);
                split(self, mask)
            }
            _ if self.evex() => [self.repeated(Class::Mask, 8, 0xFFFF); 2],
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
                    if self.evex() { op(&KMOVQ, Length::Qword) } else { op(&VMOVUPS, self.full()) };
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
                    loaded.push(self.join(self.full(), results[0], results[1]))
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
