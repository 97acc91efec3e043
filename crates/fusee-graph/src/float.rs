//! Encodings of floating-point types, for making and reading constants.

/// Which bit patterns of a format are not ordinary numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Specials {
    /// The greatest exponent holds the infinities and NaNs.
    Ieee,
    /// No infinity; exponent and mantissa all ones is NaN, which overflow gives.
    NanAllOnes,
    /// No infinity and no negative zero, whose pattern is NaN, which overflow gives.
    NanNegativeZero,
    /// No infinity and no NaN; overflow saturates.
    Finite,
    /// No sign, zero or subnormal; all ones is NaN, which everything out of range gives.
    PowersOfTwo,
}

/// The layout of a binary floating-point type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FloatFormat {
    /// Width of the exponent field.
    pub exponent_bits: u32,
    /// Width of the mantissa field, without the implicit bit.
    pub mantissa_bits: u32,
    /// What is added to an exponent to store it.
    pub bias: i32,
    /// The patterns that are not ordinary numbers.
    pub specials: Specials,
}

impl FloatFormat {
    /// The sign bit, or the first bit past an unsigned format.
    pub const fn sign_bit(self) -> u64 {
        1 << (self.exponent_bits + self.mantissa_bits)
    }

    /// The pattern of the greatest finite value.
    pub const fn max_finite(self) -> u64 {
        let ones = self.sign_bit() - 1;
        match self.specials {
            Specials::Ieee => ones - (1 << self.mantissa_bits),
            Specials::NanAllOnes | Specials::PowersOfTwo => ones - 1,
            Specials::NanNegativeZero | Specials::Finite => ones,
        }
    }

    /// The pattern that a NaN converts to: negative zero if the format has no NaN.
    pub const fn nan(self) -> u64 {
        match self.specials {
            Specials::Ieee => (self.max_finite() + 1) | (1 << (self.mantissa_bits - 1)),
            Specials::NanAllOnes | Specials::PowersOfTwo => self.sign_bit() - 1,
            Specials::NanNegativeZero | Specials::Finite => self.sign_bit(),
        }
    }

    /// The value of a bit pattern, exactly.
    #[inline]
    pub fn decode(self, bits: u64) -> f64 {
        if self.mantissa_bits == 52 {
            return f64::from_bits(bits);
        }
        let magnitude = bits & (self.sign_bit() - 1);
        let exponent = (magnitude >> self.mantissa_bits) as i32;
        if exponent != 0 && magnitude <= self.max_finite() {
            let sign = u64::from(bits & self.sign_bit() != 0) << 63;
            let rebias = ((1023 - self.bias) as u64) << 52;
            return f64::from_bits(sign | ((magnitude << (52 - self.mantissa_bits)) + rebias));
        }
        let scale = |exponent: i32| power_of_two(exponent - self.bias - self.mantissa_bits as i32);
        let value = match self.specials {
            Specials::NanNegativeZero if bits == self.sign_bit() => f64::NAN,
            Specials::Ieee if magnitude == self.max_finite() + 1 => f64::INFINITY,
            _ if magnitude > self.max_finite() => f64::NAN,
            Specials::PowersOfTwo => scale(exponent),
            _ => magnitude as f64 * scale(1),
        };
        if bits & self.sign_bit() != 0 { -value } else { value }
    }

    /// The pattern nearest to `value`, ties to even.
    #[inline]
    pub fn encode(self, value: f64) -> u64 {
        if self.mantissa_bits == 52 {
            return value.to_bits();
        }
        let unsigned = self.specials == Specials::PowersOfTwo;
        let sign = if value.is_sign_negative() && !unsigned { self.sign_bit() } else { 0 };
        if value.is_nan() || (unsigned && value <= 0.0) {
            return self.nan() | sign;
        }
        let least = if unsigned { -self.bias } else { 1 - self.bias };
        let bits = value.abs().to_bits();
        let (own, significand) = ((bits >> 52) as i32 - 1023, bits & ((1 << 52) - 1) | 1 << 52);
        let exponent = own.max(least);
        let dropped = (52 - self.mantissa_bits + (exponent - own) as u32).min(54);
        let is_odd = significand >> dropped & 1;
        let units = (significand + (1 << (dropped - 1)) - 1 + is_odd) >> dropped;
        // A mantissa that rounds up to the next power of two carries into the exponent.
        let magnitude = (((exponent - least) as u64) << self.mantissa_bits) + units;
        let magnitude = magnitude.saturating_sub(u64::from(unsigned));
        match self.specials {
            Specials::NanNegativeZero if magnitude == 0 => 0,
            _ if magnitude <= self.max_finite() => magnitude | sign,
            Specials::Ieee => (self.max_finite() + 1) | sign,
            Specials::Finite => self.max_finite() | sign,
            _ => self.nan() | sign,
        }
    }
}

fn power_of_two(exponent: i32) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

#[cfg(test)]
mod tests {
    use crate::DType;

    #[test]
    fn every_narrow_pattern_survives_a_round_trip() {
        for dtype in DType::ALL.iter().filter(|d| d.is_narrow_float()) {
            let format = dtype.float_format().unwrap();
            for bits in 0..1u64 << dtype.bits() {
                let value = format.decode(bits);
                assert!(value.is_nan() || format.encode(value) == bits, "{dtype} {bits:#x}");
            }
        }
    }

    #[test]
    fn rounding_matches_the_hardware() {
        let format = DType::F32.float_format().unwrap();
        for value in [0.1, -1e-40, 7e-46, 7.1e-46, 3.4028235677e38, 3.41e38, -1e300, 16777217.0] {
            assert_eq!(format.encode(value), u64::from((value as f32).to_bits()), "{value}");
        }
    }

    #[test]
    fn overflow_follows_the_format() {
        let convert = |dtype: DType, value| {
            let format = dtype.float_format().unwrap();
            format.decode(format.encode(value))
        };
        assert_eq!(convert(DType::F8E4M3FN, 464.0), 448.0);
        assert!(convert(DType::F8E4M3FN, 465.0).is_nan());
        assert_eq!(convert(DType::F4E2M1FN, f64::NEG_INFINITY), -6.0);
        assert_eq!(convert(DType::F16, 65520.0), f64::INFINITY);
    }
}
