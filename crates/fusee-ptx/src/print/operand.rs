//! Registers and immediates, and how they are spelled.

use std::fmt;

use fusee_kernel::lane::Kind;

/// A file of registers. They are untyped, so that a cast between bits and floats costs nothing.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Class {
    Flag,
    Word,
    Wide,
}

impl Class {
    pub const ALL: [Class; 3] = [Class::Flag, Class::Word, Class::Wide];

    /// The type of instructions that only move or combine bits.
    pub fn bits(self) -> &'static str {
        ["pred", "b32", "b64"][self as usize]
    }

    pub fn prefix(self) -> &'static str {
        ["p", "r", "d"][self as usize]
    }
}

impl From<Kind> for Class {
    fn from(kind: Kind) -> Class {
        match kind {
            Kind::Bool => Class::Flag,
            Kind::I32 | Kind::F32 => Class::Word,
            Kind::I64 | Kind::F64 => Class::Wide,
        }
    }
}

/// The type of arithmetic instructions on `kind`; signed for integers.
pub(super) fn arithmetic(kind: Kind) -> &'static str {
    match kind {
        Kind::Bool => "pred",
        Kind::I32 => "s32",
        Kind::I64 => "s64",
        Kind::F32 => "f32",
        Kind::F64 => "f64",
    }
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Operand {
    Register(Class, u32),
    Immediate(Kind, u64),
}

impl Operand {
    /// A 32-bit integer immediate.
    pub fn word(value: i64) -> Operand {
        Operand::Immediate(Kind::I32, value as u64 & Kind::I32.ones())
    }

    /// A 64-bit integer immediate.
    pub fn wide(value: i64) -> Operand {
        Operand::Immediate(Kind::I64, value as u64)
    }

    pub fn class(self) -> Class {
        match self {
            Operand::Register(class, _) => class,
            Operand::Immediate(kind, _) => kind.into(),
        }
    }

    /// The operand of an instruction on bits, in which a float is spelled as an integer.
    pub fn untyped(self) -> Operand {
        match self {
            Operand::Immediate(kind, bits) => Operand::Immediate(kind.integer(), bits),
            register => register,
        }
    }
}

impl fmt::Display for Operand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Operand::Register(class, number) => write!(f, "%{}{number}", class.prefix()),
            Operand::Immediate(Kind::F32, bits) => write!(f, "0f{bits:08X}"),
            Operand::Immediate(Kind::F64, bits) => write!(f, "0d{bits:016X}"),
            Operand::Immediate(Kind::Bool | Kind::I32, bits) => write!(f, "{}", bits as i32),
            Operand::Immediate(Kind::I64, bits) => match i32::try_from(bits as i64) {
                Ok(small) => write!(f, "{small}"),
                Err(_) => write!(f, "{bits:#x}"),
            },
        }
    }
}

/// Operands with commas between them.
pub(super) struct List<'a>(pub &'a [Operand]);

impl fmt::Display for List<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let separators = std::iter::once("").chain(std::iter::repeat(", "));
        separators.zip(self.0).try_for_each(|(comma, operand)| write!(f, "{comma}{operand}"))
    }
}
