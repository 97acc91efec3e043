//! The contents of arguments and constants.

use fusee_graph::{Class, DType, Literal, Scalar, Type, Value};

use super::Generator;
use crate::random::Random;

#[derive(Clone, Copy)]
pub(super) enum Style {
    /// Small whole numbers, which tie often.
    Whole,
    /// Floats of about unit size; integers of any size.
    Spread,
    /// Small whole numbers among the type's edge cases.
    Edges,
}

fn element(random: &mut Random, dtype: DType, style: Style) -> Scalar {
    let class = dtype.class();
    if class == Class::Complex {
        return complex(dtype, [(); 2].map(|()| element(random, dtype.real(), style)));
    }
    match (style, dtype.integer_range()) {
        _ if class == Class::Bool => Scalar::from_int(dtype, random.below(2) as i128),
        (Style::Spread, Some(_)) => Scalar::from_int(dtype, random.bits().into()),
        (Style::Spread, None) => Scalar::from_f64(dtype, 2.0 * random.fraction()),
        (Style::Edges, Some((least, greatest))) if random.one_in(4) => {
            let width = dtype.bits().into();
            Scalar::from_int(dtype, random.pick(&[least, greatest, -1, width, width - 1]))
        }
        (Style::Edges, None) if random.one_in(8) => {
            let edges = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, -0.0, -0.0, 0.5, -2.5];
            Scalar::from_f64(dtype, random.pick(&edges))
        }
        // Any pattern at all: huge, tiny, and now and then subnormal.
        (Style::Edges, None) if random.one_in(12) => {
            let bits = u128::from(random.bits() >> (64 - dtype.bits()));
            Scalar { dtype, bits: if random.one_in(4) { bits >> (dtype.bits() / 2) } else { bits } }
        }
        _ if class == Class::Unsigned => Scalar::from_int(dtype, random.below(7) as i128),
        _ => Scalar::from_int(dtype, random.signed(-4..=4).into()),
    }
}

pub(super) fn literal(random: &mut Random, ty: &Type, style: Style) -> Literal {
    Literal::from_fn(ty.clone(), |_| element(random, ty.dtype, style))
}

/// The number of `dtype` with these parts; a real type takes only the first.
pub(super) fn complex(dtype: DType, [re, im]: [Scalar; 2]) -> Scalar {
    let imaginary = if dtype.is_complex() { im.bits << dtype.real().bits() } else { 0 };
    Scalar { dtype, bits: re.bits | imaginary }
}

impl Generator {
    /// A new value of this type.
    pub(super) fn fresh(&mut self, ty: &Type) -> Value {
        let style = match self.random.below(6) {
            0 => Style::Edges,
            1 | 2 => Style::Whole,
            _ if self.whole && ty.dtype.real().is_float() => Style::Whole,
            _ => Style::Spread,
        };
        match self.random.below(12) {
            0 if ty.rank() > 0 => self.b.iota(ty.dtype, &ty.shape, self.random.below(ty.rank())),
            1 => self.b.full(&ty.shape, element(&mut self.random, ty.dtype, style)),
            _ => {
                let contents = literal(&mut self.random, ty, style);
                let value = self.given(contents);
                self.pool.push(value);
                value
            }
        }
    }

    /// A parameter or a constant with these contents.
    pub(super) fn given(&mut self, literal: Literal) -> Value {
        if self.depth > 0 || self.random.one_in(10) {
            return self.b.constant(literal);
        }
        self.args.push(literal.clone());
        self.b.parameter(literal.ty().clone())
    }

    /// Indices that mostly lie below `limit`, and often meet.
    pub(super) fn indices(&mut self, shape: &[usize], limit: usize) -> Value {
        use DType::{I8, I16, I32, I64, U8, U32, U64};
        let ty =
            Type::new(self.random.pick(&[I32, I32, I32, I32, I64, U32, U64, I16, I8, U8]), shape);
        if self.random.one_in(if self.depth > 0 { 2 } else { 8 }) {
            return self.operand(&ty);
        }
        let skewed = self.random.one_in(2);
        let literal = Literal::from_fn(ty.clone(), |_| match self.random.below(12) {
            0 => element(&mut self.random, ty.dtype, Style::Edges),
            1..8 if skewed => Scalar::from_int(ty.dtype, self.random.below(2) as i128),
            _ => Scalar::from_int(ty.dtype, self.random.within(0..=limit) as i128),
        });
        self.given(literal)
    }
}
