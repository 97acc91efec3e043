//! The values of constants.

use std::borrow::Cow;

use fusee_graph::{DType, Result, Scalar};

use super::shape::Shape;
use super::{Parser, tokens};
use crate::module::{Attribute, AttributeId, TypeId};
use crate::text::{Notation, Reader, Scanner};

const HLO: Notation = Notation { brackets: ["{", "}"], needs_commas: false, real };

impl Parser<'_> {
    /// Appends a tensor for each array of `shape`, or `None` for one that is written as `{...}`.
    pub(super) fn literal(
        &mut self,
        shape: &Shape,
        tensors: &mut Vec<Option<AttributeId>>,
    ) -> Result<()> {
        let Some(parts) = &shape.parts else {
            tensors.push(self.tensor(shape.arrays[0].ty)?);
            return Ok(());
        };
        self.input.expect("(")?;
        for (position, (_, part)) in parts.iter().enumerate() {
            if position > 0 {
                self.input.expect(",")?;
            }
            self.literal(part, tensors)?;
        }
        self.input.expect(")")
    }

    fn tensor(&mut self, id: TypeId) -> Result<Option<AttributeId>> {
        let ty = self.module.tensor_type(id).map_err(|error| self.input.error(error))?;
        let mut ahead = self.input;
        if ahead.eat("{") && ahead.eat("...") && ahead.eat("}") {
            self.input = ahead;
            return Ok(None);
        }
        let mut bytes = Vec::new();
        HLO.rows(&mut self.input, ty.dtype, &ty.shape, &mut bytes)?;
        Ok(Some(self.add(Attribute::Dense(id, Cow::Owned(bytes)))))
    }
}

fn real(input: &mut Scanner, dtype: DType) -> Result<Scalar> {
    let start = *input;
    let text = tokens::run(input)?;
    let wrong = || start.error(format_args!("{text} is not a value of type {dtype}"));
    let Some(format) = dtype.float_format() else {
        let value = text.parse::<bool>().map(i128::from).or(text.parse()).map_err(|_| wrong())?;
        // An unsigned integer may be written as the signed one that has its bits.
        let (least, greatest) = dtype.integer_range().ok_or_else(wrong)?;
        let fits = (least.min(-(greatest + 1) / 2)..=greatest).contains(&value);
        return if fits { Ok(Scalar::from_int(dtype, value)) } else { Err(wrong()) };
    };
    let value: f64 = text.parse().map_err(|_| wrong())?;
    let mut scalar = Scalar::from_f64(dtype, value);
    if value.is_nan() && text.starts_with('-') {
        scalar.bits |= u128::from(format.sign_bit());
    }
    if value.is_nan() && input.eat("(") {
        let digits = tokens::run(input)?.strip_prefix("0x");
        let mask = (1 << format.mantissa_bits) - 1;
        let payload = digits.and_then(|digits| u128::from_str_radix(digits, 16).ok());
        let payload = payload.filter(|payload| (1..=mask).contains(payload)).ok_or_else(wrong)?;
        scalar.bits = scalar.bits & !mask | payload;
        input.expect(")")?;
    }
    Ok(scalar)
}
