//! Parses numbers, and the tensors and lists made of them.

use std::borrow::Cow;

use fusee_graph::{Class, DType, Result, Scalar};

use super::scanner::{Scanner, hex_byte};
use super::{Notation, Parser, Reader};
use crate::module::{Attribute, AttributeId, TypeId};

const STABLEHLO: Notation = Notation { brackets: ["[", "]"], needs_commas: true, real };

impl<'a> Parser<'a> {
    /// A number, and if it may be `typed`, the type after it.
    pub(super) fn number(&mut self, typed: bool) -> Result<Attribute<'a>> {
        let mut digits = self.input;
        let spelling = self.input.number()?;
        let ty = if typed && self.input.eat(":") { Some(self.ty()?) } else { None };
        let dtype = match ty {
            Some(ty) => self.module.real_dtype(ty).map_err(|error| digits.error(error))?,
            None if spelling.contains(['.', 'e', 'E']) && !spelling.contains('x') => DType::F64,
            None => DType::I64,
        };
        let scalar = real(&mut digits, dtype)?;
        Ok(match scalar.to_f64() {
            Some(value) => Attribute::Float(value, ty),
            None => Attribute::Integer(scalar.to_int().unwrap_or_default() as i64, ty),
        })
    }

    /// `array<i64: 1, 2>`
    pub(super) fn dense_array(&mut self) -> Result<AttributeId> {
        self.input.expect("array")?;
        self.input.expect("<")?;
        let start = self.input;
        let ty = self.ty()?;
        let dtype = self.module.real_dtype(ty).map_err(|error| start.error(error))?;
        let mut bytes = Vec::new();
        if self.input.eat(":") {
            self.several(|parser| STABLEHLO.element(&mut parser.input, dtype, &mut bytes))?;
        }
        self.input.expect(">")?;
        Ok(self.add(Attribute::DenseArray(ty, Cow::Owned(bytes))))
    }

    /// `dense<...> : type`. The type says how to read the elements, so it is read first.
    pub(super) fn dense(&mut self) -> Result<(TypeId, AttributeId)> {
        self.input.expect("dense")?;
        let mut body = self.input;
        self.input.skip_brackets()?;
        self.input.expect(":")?;
        let start = self.input;
        let id = self.ty()?;
        let ty = self.module.tensor_type(id).map_err(|error| start.error(error))?;

        body.expect("<")?;
        let mut bytes = Vec::new();
        match body.peek() {
            Some(b'>') => {}
            Some(b'"') => bytes = hexadecimal(&mut body)?,
            Some(b'[') => STABLEHLO.rows(&mut body, ty.dtype, &ty.shape, &mut bytes)?,
            _ => {
                STABLEHLO.element(&mut body, ty.dtype, &mut bytes)?;
                if ty.dtype == DType::Bool {
                    // A lone byte of 1 would be eight packed booleans.
                    bytes[0] *= 0xFF;
                }
            }
        }
        body.expect(">")?;
        Ok((id, self.add(Attribute::Dense(id, Cow::Owned(bytes)))))
    }
}

/// `"0x..."`: the stored bytes themselves.
fn hexadecimal(input: &mut Scanner) -> Result<Vec<u8>> {
    let start = *input;
    let digits = input.raw_string()?.strip_prefix("0x");
    let bytes = digits.and_then(|digits| digits.as_bytes().chunks(2).map(hex_byte).collect());
    bytes.ok_or_else(|| start.expected("`0x` and pairs of hexadecimal digits"))
}

fn real(input: &mut Scanner, dtype: DType) -> Result<Scalar> {
    let start = *input;
    if dtype == DType::Bool && matches!(input.peek_word(), "true" | "false") {
        return Ok(Scalar::from_int(dtype, (input.word()? == "true").into()));
    }
    let text = input.number()?;
    // An integer may be written as signed or as unsigned, whichever its type is.
    let span = 1_i128 << dtype.bits();
    let integer = match text.split_once("0x") {
        Some((sign, digits)) => i128::from_str_radix(&format!("{sign}{digits}"), 16).ok(),
        None if dtype.is_float() => None,
        None => text.parse().ok(),
    };
    let scalar = match (dtype.class(), integer.filter(|value| (-span / 2..span).contains(value))) {
        (Class::Float, Some(bits @ 0..)) => Some(Scalar { dtype, bits: bits as u128 }),
        (Class::Float, _) => text.parse().ok().map(|value| Scalar::from_f64(dtype, value)),
        (_, value) => value.map(|value| Scalar::from_int(dtype, value)),
    };
    scalar.ok_or_else(|| start.error(format_args!("{text} is not a value of type {dtype}")))
}
