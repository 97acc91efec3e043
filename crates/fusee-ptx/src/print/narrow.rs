//! Values narrower than a register: packing, unpacking and rounding to 16-bit floats.
//!
//! The IR keeps each 16-bit value in the low half of a register of its own, whereas the card works
//! on pairs. So a value remembers where it came from, a use that can goes straight there, and the
//! instruction that set the value apart is dropped if no other use needs it.

use std::ops::Range;

use fusee_kernel::lane::{Cast, Kind, Reg};

use super::Printer;
use super::operand::{Class, Operand};

const ZERO: Operand = Operand::Immediate(Kind::F32, 0);

/// Where a 16-bit value comes from.
#[derive(Clone, Copy)]
pub(super) enum Half {
    Low(Operand),
    High(Operand),
    /// The same, where the low half is zero.
    Raised(Operand),
    /// An `f32` after [`Cast::ToHalf`] or [`Cast::ToBfloat`].
    Rounded(Cast, Operand),
}

impl Printer<'_> {
    /// Defines `reg` by `print`, whose text is left out if nothing reads the result.
    pub(super) fn define_if_read(&mut self, reg: Reg, print: impl FnOnce(&mut Self) -> Operand) {
        let start = self.text.len();
        self.homes[reg.index()] = Some(print(self));
        self.optional.push((reg, start..self.text.len()));
    }

    /// The instructions, less those whose results nothing read.
    pub(super) fn needed_text(&self) -> String {
        let (mut text, mut kept) = (String::with_capacity(self.text.len()), 0);
        for &(reg, Range { start, end }) in &self.optional {
            if !self.read[reg.index()] {
                text += &self.text[kept..start];
                kept = end;
            }
        }
        text + &self.text[kept..]
    }

    fn half(&self, reg: Reg) -> Option<Half> {
        self.halves.get(&reg).copied()
    }

    fn round_pair(&mut self, cast: Cast, high: Operand, low: Operand) -> Operand {
        let pair = if cast == Cast::ToHalf { "f16x2" } else { "bf16x2" };
        self.compute(Class::Word, format_args!("cvt.rn.{pair}.f32"), &[high, low])
    }

    /// Defines `reg` as `value` rounded to 16 bits, on a card that can round pairs.
    pub(super) fn round(&mut self, reg: Reg, cast: Cast, value: Reg) {
        if cast == Cast::ToBfloat
            && let Some(word) = self.rounded_at_once(value)
        {
            self.halves.insert(reg, Half::Raised(word));
            let sources = [word, Operand::word(16)];
            return self.define_if_read(reg, |this| this.compute(Class::Word, "shr.u32", &sources));
        }
        let value = self.operand(value);
        self.halves.insert(reg, Half::Rounded(cast, value));
        self.define_if_read(reg, |printer| printer.round_pair(cast, ZERO, value));
    }

    /// `reg << 16`, which makes an `f32` of a `bf16`.
    pub(super) fn raise(&mut self, reg: Reg) -> Operand {
        let word = match self.half(reg) {
            Some(Half::Rounded(cast, value)) => return self.round_pair(cast, value, ZERO),
            Some(Half::High(word)) => {
                return self.compute(Class::Word, "and.b32", &[word, Operand::word(0xffff_0000)]);
            }
            Some(Half::Raised(word)) => return word,
            Some(Half::Low(word)) => word,
            None => self.operand(reg),
        };
        self.compute(Class::Word, "shl.b32", &[word, Operand::word(16)])
    }

    /// Defines `parts`, of `size` bytes each, as the pieces of one register.
    pub(super) fn unpack(&mut self, parts: &[Reg], word: Operand, size: u32) {
        match *parts {
            [whole] => return self.homes[whole.index()] = Some(word),
            [low, high] if size == 2 => {
                self.halves.extend([(low, Half::Low(word)), (high, Half::High(word))]);
            }
            _ => {}
        }
        let width = i64::from(size) * 8;
        for (position, &part) in (0..).zip(parts) {
            let start = Operand::word(position * width);
            let (opcode, sources): (_, &[_]) = match position {
                0 => ("and.b32", &[word, Operand::word((1 << width) - 1)]),
                _ if position + 1 == parts.len() as i64 => ("shr.u32", &[word, start]),
                _ => ("bfe.u32", &[word, start, Operand::word(width)]),
            };
            self.define_if_read(part, |printer| printer.compute(Class::Word, opcode, sources));
        }
    }

    /// A value whose low bytes are the low `size` bytes of each part.
    pub(super) fn pack(&mut self, parts: &[Reg], size: u32) -> Operand {
        if let [part] = *parts {
            return match self.operand(part).untyped() {
                Operand::Immediate(Kind::I32, bits) => {
                    Operand::Immediate(Kind::I32, bits & ((1 << (8 * size)) - 1))
                }
                other => other,
            };
        }
        match (size, self.half(parts[0]), self.half(parts[1])) {
            (2, Some(Half::Low(word)), Some(Half::High(other))) if word == other => return word,
            (2, Some(Half::Rounded(cast, low)), Some(Half::Rounded(other, high)))
                if cast == other =>
            {
                return self.round_pair(cast, high, low);
            }
            (2, Some(Half::Raised(low)), Some(Half::Raised(high))) => {
                return self.compute(Class::Word, "prmt.b32", &[low, high, Operand::word(0x7632)]);
            }
            _ => {}
        }
        let (low, high) = parts.split_at(parts.len() / 2);
        // Each digit picks one byte of the result: 0 to 3 from `low`, and 4 to 7 from `high`.
        let picks = if low.len() as u32 * size == 1 { 0x0040 } else { 0x5410 };
        let sources = [self.pack(low, size), self.pack(high, size), Operand::word(picks)];
        self.compute(Class::Word, "prmt.b32", &sources)
    }
}
