//! Recognises combiners that are one associative operation with a known identity.

use crate::{Binary, Class, DType, Elementwise, Graph, Op, Scalar};

impl Binary {
    /// The element that leaves every other unchanged, if the operation is associative (up to
    /// rounding) and commutative on `dtype`.
    pub fn identity(self, dtype: DType) -> Option<Scalar> {
        let int = |value| Some(Scalar::from_int(dtype, value));
        let exactly = |value: f64| {
            Some(Scalar::from_f64(dtype, value)).filter(|scalar| scalar.to_f64() == Some(value))
        };
        match (self, dtype.integer_range()) {
            // Only negative zero keeps the sign of a negative zero.
            (Binary::Add, None) if dtype.is_float() => exactly(-0.0),
            (Binary::Add, None) if dtype.is_complex() => {
                let part = Scalar::from_f64(dtype.real(), -0.0).bits;
                Some(Scalar { dtype, bits: part << dtype.real().bits() | part })
            }
            (Binary::Add | Binary::Or | Binary::Xor, _) => int(0),
            (Binary::Mul, _) => int(1),
            (Binary::And, _) => int(-1),
            (Binary::Max, Some((least, _))) => int(least),
            (Binary::Min, Some((_, greatest))) => int(greatest),
            (Binary::Max, None) if dtype.class() == Class::Float => exactly(f64::NEG_INFINITY),
            (Binary::Min, None) if dtype.class() == Class::Float => exactly(f64::INFINITY),
            _ => None,
        }
    }
}

impl Graph {
    /// The operation and its identity, if this graph only applies one with an identity to its two
    /// parameters.
    pub fn as_monoid(&self) -> Option<(Binary, Scalar)> {
        let (&[a, b], &[result]) = (self.parameters(), self.results()) else { return None };
        let node = self.node(result);
        let Op::Elementwise(Elementwise::Binary(op)) = node.op else { return None };
        let identity = op.identity(self.ty(result).dtype)?;
        (node.args[..] == [a, b] || node.args[..] == [b, a]).then_some((op, identity))
    }
}
