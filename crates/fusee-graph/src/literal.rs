//! Constant data.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::{Class, DType, Error, Result, Type};

/// One element, as the bits that are stored for it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Scalar {
    /// The element type.
    pub dtype: DType,
    /// The stored bits; a complex number has its real part in the low half.
    pub bits: u128,
}

impl Scalar {
    /// The element for an integer: wrapped, rounded or tested against zero as the type asks.
    #[inline]
    pub fn from_int(dtype: DType, value: i128) -> Scalar {
        match dtype.class() {
            Class::Bool => Scalar { dtype, bits: u128::from(value != 0) },
            Class::Float | Class::Complex => Scalar::from_f64(dtype, value as f64),
            _ => Scalar { dtype, bits: value as u128 & ((1 << dtype.bits()) - 1) },
        }
    }

    /// Positive zero, if the type has one.
    pub fn zero(dtype: DType) -> Option<Scalar> {
        let zero = Scalar::from_int(dtype, 0);
        (!dtype.is_float() || zero.to_f64() == Some(0.0)).then_some(zero)
    }

    /// The element for a real number: rounded to nearest, or truncated and saturated.
    #[inline]
    pub fn from_f64(dtype: DType, value: f64) -> Scalar {
        match (dtype.real().float_format(), dtype.integer_range()) {
            (Some(format), _) => Scalar { dtype, bits: u128::from(format.encode(value)) },
            _ if dtype == DType::Bool => Scalar { dtype, bits: u128::from(value != 0.0) },
            (_, Some((min, max))) => Scalar::from_int(dtype, (value as i128).clamp(min, max)),
            _ => Scalar { dtype, bits: 0 },
        }
    }

    /// The value of a boolean or an integer.
    #[inline]
    pub fn to_int(self) -> Option<i128> {
        let (_, max) = self.dtype.integer_range()?;
        let value = self.bits as i128;
        Some(if value > max { value - (1 << self.dtype.bits()) } else { value })
    }

    /// The value of a real floating-point number.
    #[inline]
    pub fn to_f64(self) -> Option<f64> {
        Some(self.dtype.float_format()?.decode(self.bits as u64))
    }

    /// The real and imaginary parts of a complex number.
    #[inline]
    pub fn parts(self) -> Option<[Scalar; 2]> {
        let dtype = self.dtype.real();
        let part = |bits: u128| Scalar { dtype, bits: bits & ((1 << dtype.bits()) - 1) };
        self.dtype.is_complex().then(|| [part(self.bits), part(self.bits >> dtype.bits())])
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (self.to_int(), self.to_f64(), self.parts()) {
            (Some(value), ..) => write!(f, "{value}"),
            (_, Some(value), _) if self.dtype == DType::F64 => write!(f, "{value:?}"),
            (_, Some(value), _) => write!(f, "{:?}", value as f32),
            (.., Some([real, imaginary])) => write!(f, "({real:?}, {imaginary:?})"),
            _ => f.write_str("token"),
        }
    }
}

/// A tensor whose contents are known: row-major and little-endian. Clones share the bytes.
#[derive(Clone, PartialEq, Eq)]
pub struct Literal {
    ty: Type,
    bytes: Arc<[u8]>,
}

impl Literal {
    /// A tensor of type `ty` that holds `bytes`.
    pub fn new(ty: Type, bytes: impl Into<Arc<[u8]>>) -> Result<Literal> {
        let bytes = bytes.into();
        let size = ty.shape.iter().try_fold(ty.dtype.size(), |size, &n| size.checked_mul(n));
        if size != Some(bytes.len()) {
            return Err(Error::invalid(format!("{} bytes do not fill {ty}", bytes.len())));
        }
        Ok(Literal { ty, bytes })
    }

    /// A tensor of type `ty` whose element at each row-major position is `element(position)`.
    pub fn from_fn(ty: Type, mut element: impl FnMut(usize) -> Scalar) -> Literal {
        // Each element is written whole, and the next overwrites what it does not need.
        let (size, mut bytes) = (ty.dtype.size(), vec![0; ty.bytes() + 16]);
        for position in 0..if size == 0 { 0 } else { ty.count() } {
            bytes[position * size..][..16].copy_from_slice(&element(position).bits.to_le_bytes());
        }
        Literal { bytes: bytes[..ty.bytes()].into(), ty }
    }

    /// The type.
    pub fn ty(&self) -> &Type {
        &self.ty
    }

    /// The stored bytes.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// The element at a row-major position.
    #[inline]
    pub fn get(&self, position: usize) -> Scalar {
        let size = self.ty.dtype.size();
        let bits = match self.bytes[position * size..][..size] {
            [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
            [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]).into(),
            ref bytes => bytes.iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte)),
        };
        Scalar { dtype: self.ty.dtype, bits }
    }

    /// The one value that every element has, if there is such a value.
    pub fn splat(&self) -> Option<Scalar> {
        let size = self.ty.dtype.size();
        let uniform =
            self.ty.count() > 0 && self.bytes[size..] == self.bytes[..self.bytes.len() - size];
        uniform.then(|| self.get(0))
    }
}

impl Hash for Literal {
    /// Only the ends are hashed: a constant may hold a model's weights.
    fn hash<H: Hasher>(&self, state: &mut H) {
        let ends = self.bytes.len().min(128);
        (&self.ty, &self.bytes[..ends], &self.bytes[self.bytes.len() - ends..]).hash(state);
    }
}

impl fmt::Debug for Literal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const SHOWN: usize = 16;
        let mut list = f.debug_list();
        list.entries((0..self.ty.count().min(SHOWN)).map(|position| self.get(position)));
        if self.ty.count() > SHOWN { list.finish_non_exhaustive() } else { list.finish() }
    }
}
