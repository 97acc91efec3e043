//! Element types.

use std::fmt;

use crate::float::{FloatFormat, Specials};

/// The family that an element type belongs to.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Class {
    /// True or false.
    Bool,
    /// Two's complement integers.
    Signed,
    /// Unsigned integers.
    Unsigned,
    /// Binary floating point.
    Float,
    /// A real and an imaginary part, in that order.
    Complex,
    /// An ordering token, which holds no data.
    Token,
}

macro_rules! dtypes {
    ($($variant:ident $name:literal $class:ident $bits:literal;)*) => {
        /// The type of one element.
        ///
        /// Types narrower than a byte are stored one to a byte, in the low bits, the rest zero.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
        pub enum DType {
            $(#[doc = concat!("`", $name, "`")] $variant,)*
        }

        impl DType {
            /// Every element type.
            pub const ALL: &[DType] = &[$(DType::$variant),*];

            /// The name in text forms.
            pub const fn name(self) -> &'static str {
                match self { $(DType::$variant => $name,)* }
            }

            /// The family.
            pub const fn class(self) -> Class {
                match self { $(DType::$variant => Class::$class,)* }
            }

            /// The number of significant bits.
            pub const fn bits(self) -> u32 {
                match self { $(DType::$variant => $bits,)* }
            }
        }
    };
}

dtypes! {
    Bool "bool" Bool 1;
    I2 "i2" Signed 2;
    I4 "i4" Signed 4;
    I8 "i8" Signed 8;
    I16 "i16" Signed 16;
    I32 "i32" Signed 32;
    I64 "i64" Signed 64;
    U2 "u2" Unsigned 2;
    U4 "u4" Unsigned 4;
    U8 "u8" Unsigned 8;
    U16 "u16" Unsigned 16;
    U32 "u32" Unsigned 32;
    U64 "u64" Unsigned 64;
    F4E2M1FN "f4e2m1fn" Float 4;
    F6E2M3FN "f6e2m3fn" Float 6;
    F6E3M2FN "f6e3m2fn" Float 6;
    F8E3M4 "f8e3m4" Float 8;
    F8E4M3 "f8e4m3" Float 8;
    F8E4M3FN "f8e4m3fn" Float 8;
    F8E4M3FNUZ "f8e4m3fnuz" Float 8;
    F8E4M3B11FNUZ "f8e4m3b11fnuz" Float 8;
    F8E5M2 "f8e5m2" Float 8;
    F8E5M2FNUZ "f8e5m2fnuz" Float 8;
    F8E8M0FNU "f8e8m0fnu" Float 8;
    F16 "f16" Float 16;
    BF16 "bf16" Float 16;
    F32 "f32" Float 32;
    F64 "f64" Float 64;
    C64 "c64" Complex 64;
    C128 "c128" Complex 128;
    Token "token" Token 0;
}

impl DType {
    /// Bytes of storage for one element.
    pub const fn size(self) -> usize {
        self.bits().div_ceil(8) as usize
    }

    /// Whether this is a signed or unsigned integer type.
    pub const fn is_integer(self) -> bool {
        matches!(self.class(), Class::Signed | Class::Unsigned)
    }

    /// Whether this is a signed integer type.
    pub const fn is_signed(self) -> bool {
        matches!(self.class(), Class::Signed)
    }

    /// Whether this is a real floating-point type.
    pub const fn is_float(self) -> bool {
        matches!(self.class(), Class::Float)
    }

    /// Whether this is a floating-point type narrower than `f32`.
    pub const fn is_narrow_float(self) -> bool {
        self.is_float() && self.bits() < 32
    }

    /// Whether this is a complex type.
    pub const fn is_complex(self) -> bool {
        matches!(self.class(), Class::Complex)
    }

    /// The type of each part of a complex type; any other type is its own real type.
    pub const fn real(self) -> DType {
        match self {
            DType::C64 => DType::F32,
            DType::C128 => DType::F64,
            other => other,
        }
    }

    /// The complex type whose parts have this type's precision.
    pub const fn complex(self) -> Option<DType> {
        match self {
            DType::F32 | DType::C64 => Some(DType::C64),
            DType::F64 | DType::C128 => Some(DType::C128),
            _ => None,
        }
    }

    /// The type of this class and width, for classes in which the width decides it.
    pub fn integer(class: Class, bits: u32) -> Option<DType> {
        DType::ALL
            .iter()
            .copied()
            .find(|d| d.is_integer() && d.class() == class && d.bits() == bits)
    }

    /// The least and greatest value of a boolean or integer type.
    #[inline]
    pub const fn integer_range(self) -> Option<(i128, i128)> {
        match self.class() {
            Class::Signed => Some((-(1 << (self.bits() - 1)), (1 << (self.bits() - 1)) - 1)),
            Class::Bool | Class::Unsigned => Some((0, (1 << self.bits()) - 1)),
            _ => None,
        }
    }

    /// The encoding of a real floating-point type.
    #[inline]
    pub const fn float_format(self) -> Option<FloatFormat> {
        use Specials::{Finite, Ieee, NanAllOnes, NanNegativeZero, PowersOfTwo};
        let (exponent_bits, mantissa_bits, bias, specials) = match self {
            DType::F4E2M1FN => (2, 1, 1, Finite),
            DType::F6E2M3FN => (2, 3, 1, Finite),
            DType::F6E3M2FN => (3, 2, 3, Finite),
            DType::F8E3M4 => (3, 4, 3, Ieee),
            DType::F8E4M3 => (4, 3, 7, Ieee),
            DType::F8E4M3FN => (4, 3, 7, NanAllOnes),
            DType::F8E4M3FNUZ => (4, 3, 8, NanNegativeZero),
            DType::F8E4M3B11FNUZ => (4, 3, 11, NanNegativeZero),
            DType::F8E5M2 => (5, 2, 15, Ieee),
            DType::F8E5M2FNUZ => (5, 2, 16, NanNegativeZero),
            DType::F8E8M0FNU => (8, 0, 127, PowersOfTwo),
            DType::F16 => (5, 10, 15, Ieee),
            DType::BF16 => (8, 7, 127, Ieee),
            DType::F32 => (8, 23, 127, Ieee),
            DType::F64 => (11, 52, 1023, Ieee),
            _ => return None,
        };
        Some(FloatFormat { exponent_bits, mantissa_bits, bias, specials })
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}
