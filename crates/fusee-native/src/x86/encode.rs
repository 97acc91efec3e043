//! The bytes of one instruction, under the legacy, VEX and EVEX schemes.

use super::Length;
use super::table::{BYTE, Extent, IMM8, IMM32, Row, SHORT, Scheme, VSIB, Wide, ZEROES};

/// The `r/m` operand. Registers are numbered within their file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Operand {
    Register(u8),
    Memory {
        base: u8,
        index: Option<u8>,
        scale: u8,
        displacement: i32,
    },
    /// This offset in the constant pool.
    Pool(u32),
}

impl Operand {
    /// The memory at `base + displacement`.
    pub fn at(base: u8, displacement: i32) -> Operand {
        Operand::Memory { base, index: None, scale: 1, displacement }
    }
}

/// The fields of an instruction.
#[derive(Clone, Copy, Debug)]
pub(super) struct Fields {
    pub row: &'static Row,
    pub length: Length,
    pub opcode: u8,
    pub reg: u8,
    pub vvvv: Option<u8>,
    pub rm: Operand,
    /// The mask register, or zero.
    pub mask: u8,
    pub broadcast: bool,
    pub immediate: i32,
}

impl Fields {
    pub fn new(row: &'static Row, length: Length, reg: u8, rm: Operand) -> Fields {
        let opcode = row.opcode;
        Fields { row, length, opcode, reg, vvvv: None, rm, mask: 0, broadcast: false, immediate: 0 }
    }
}

/// Machine code that is being written.
#[derive(Default)]
pub(super) struct Encoder {
    pub bytes: Vec<u8>,
    /// Where a displacement lacks the distance from its own end to the constant pool.
    pub pool_references: Vec<usize>,
}

impl Encoder {
    pub fn instruction(&mut self, fields: &Fields) {
        #[cfg(test)]
        let start = self.bytes.len();
        let &Fields { row, reg, rm, immediate, .. } = fields;
        let short = row.has(SHORT) && i8::try_from(immediate).is_ok();
        let trailing = if short || row.has(IMM8) { 1 } else { 4 * usize::from(row.has(IMM32)) };
        let unit = self.prefixes(fields);
        self.bytes.push(fields.opcode + 2 * u8::from(short));
        self.operand(reg, rm, unit, trailing);
        match trailing {
            0 => {}
            1 => self.bytes.push(immediate as u8),
            _ => self.bytes.extend(immediate.to_le_bytes()),
        }
        #[cfg(test)]
        super::decode::check(fields, &self.bytes[start..]);
    }

    /// Writes all that comes before the opcode, and gives the unit of a one-byte displacement.
    fn prefixes(&mut self, fields: &Fields) -> i32 {
        let &Fields { row, length, reg, rm, mask, broadcast, .. } = fields;
        let mut vvvv = fields.vvvv.unwrap_or(0);
        // The registers that the `X` and `B` bits extend.
        let (x, b) = match rm {
            Operand::Register(register) => (register >> 1 & 8, register),
            Operand::Memory { base, index, .. } => (index.unwrap_or(0), base),
            Operand::Pool(_) => (0, 0),
        };
        if row.has(VSIB) {
            vvvv |= x & 16;
        }
        let rxb = (reg & 8) >> 1 | (x & 8) >> 2 | (b & 8) >> 3;
        let evex = row.scheme == Scheme::Evex
            || row.scheme == Scheme::Both
                && (length == Length::Zmm || (reg | vvvv | b) >= 16 || mask != 0 || broadcast);
        let w = u8::from(match row.wide {
            Wide::W0 => false,
            Wide::W1 => true,
            Wide::WE => evex,
            Wide::WQ => length == Length::Qword,
        });
        if row.scheme == Scheme::Legacy {
            self.bytes.extend((row.prefix != 0).then_some(row.prefix));
            self.bytes.extend((w | rxb != 0 || row.has(BYTE)).then_some(0x40 | w << 3 | rxb));
            self.bytes.extend((row.map == 1).then_some(0x0F));
            return 1;
        }
        let pp = match row.prefix {
            0x66 => 1,
            0xF3 => 2,
            0xF2 => 3,
            _ => 0,
        };
        let (l, middle) = (length as u8 / 32, (!vvvv & 15) << 3 | pp);
        if evex {
            let zeroes = u8::from(mask != 0 && row.has(ZEROES));
            self.bytes.extend([
                0x62,
                (!rxb & 7) << 5 | !reg & 16 | row.map,
                w << 7 | middle | 4,
                zeroes << 7 | l << 5 | u8::from(broadcast) << 4 | (!vvvv & 16) >> 1 | mask,
            ]);
            return match row.extent {
                Extent::Full if broadcast => 4 << w,
                _ => length.extent(row).into(),
            };
        }
        if row.map == 1 && w == 0 && rxb & 3 == 0 {
            self.bytes.extend([0xC5, (!rxb & 4) << 5 | middle | l << 2]);
        } else {
            self.bytes.extend([0xC4, (!rxb & 7) << 5 | row.map, w << 7 | middle | l << 2]);
        }
        1
    }

    /// Writes the ModRM byte and the address, which `trailing` bytes of immediate will follow.
    fn operand(&mut self, reg: u8, rm: Operand, unit: i32, trailing: usize) {
        let reg = (reg & 7) << 3;
        match rm {
            Operand::Register(register) => self.bytes.push(0xC0 | reg | register & 7),
            Operand::Pool(offset) => {
                self.bytes.push(reg | 5);
                self.pool_references.push(self.bytes.len());
                self.bytes.extend((offset as i32 - trailing as i32).to_le_bytes());
            }
            Operand::Memory { base, index, scale, displacement } => {
                let units = i8::try_from(displacement >> unit.ilog2()).ok();
                let units = units.filter(|_| displacement & (unit - 1) == 0);
                // `rbp` and `r13` need a displacement, and `rsp` and `r12` a SIB byte.
                let mode = match units {
                    Some(0) if base & 7 != 5 => 0x00,
                    Some(_) => 0x40,
                    None => 0x80,
                };
                if index.is_some() || base & 7 == 4 {
                    let sib = (scale.ilog2() as u8) << 6 | (index.unwrap_or(4) & 7) << 3 | base & 7;
                    self.bytes.extend([mode | reg | 4, sib]);
                } else {
                    self.bytes.push(mode | reg | base & 7);
                }
                match units {
                    _ if mode == 0 => {}
                    Some(units) => self.bytes.push(units as u8),
                    None => self.bytes.extend(displacement.to_le_bytes()),
                }
            }
        }
    }

    /// Adds to the four-byte displacement at `place` the distance from its end to `target`.
    pub fn link(&mut self, place: usize, target: usize) {
        let field = self.bytes[place..].first_chunk_mut().expect("a displacement");
        let distance = target as i32 - (place as i32 + 4);
        *field = (i32::from_le_bytes(*field) + distance).to_le_bytes();
    }

    /// Pads with as few instructions as will reach a multiple of `alignment`.
    pub fn align(&mut self, alignment: usize) {
        const NOPS: [&[u8]; 9] = [
            &[0x90],
            &[0x66, 0x90],
            &[0x0F, 0x1F, 0x00],
            &[0x0F, 0x1F, 0x40, 0],
            &[0x0F, 0x1F, 0x44, 0, 0],
            &[0x66, 0x0F, 0x1F, 0x44, 0, 0],
            &[0x0F, 0x1F, 0x80, 0, 0, 0, 0],
            &[0x0F, 0x1F, 0x84, 0, 0, 0, 0, 0],
            &[0x66, 0x0F, 0x1F, 0x84, 0, 0, 0, 0, 0],
        ];
        let end = self.bytes.len().next_multiple_of(alignment);
        while self.bytes.len() < end {
            self.bytes.extend(NOPS[(end - self.bytes.len()).min(NOPS.len()) - 1]);
        }
    }
}
