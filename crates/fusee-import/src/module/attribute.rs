//! Attributes, and the numbers and source lines that they hold.

use std::borrow::Cow;

use fusee_graph::{self as graph, DType, Literal, Result, Scalar};
use smallvec::{SmallVec, smallvec};

use super::{AttributeId, Module, TypeId};
use crate::limits::Size;

/// The longest list of integers that one repeated value may stand for.
const MAX_REPEATS: usize = 1 << 12;
/// The bytes from which a tensor is decoded only once, however many operations name it.
const SHARED_BYTES: usize = 256;
/// How many parts of a location are searched for a line.
const MAX_PLACES: usize = 100;

/// A constant that describes an operation.
#[derive(Clone, Debug)]
pub(crate) enum Attribute<'a> {
    Bool(bool),
    /// With its type, where one is given.
    Integer(i64, Option<TypeId>),
    /// With its type, where one is given.
    Float(f64, Option<TypeId>),
    /// A string, a symbol's name or an enumerator's.
    String(Cow<'a, [u8]>),
    /// A list that the text gives no type for.
    Integers(Vec<i64>),
    /// A tensor of this type, in MLIR's encoding. See [`Module::dense`].
    Dense(TypeId, Cow<'a, [u8]>),
    /// A list of elements of this type, one after the other.
    DenseArray(TypeId, Cow<'a, [u8]>),
    Array(Vec<AttributeId>),
    /// Names, which are strings, and their values.
    Dictionary(Vec<(AttributeId, AttributeId)>),
    /// The fields of a mesh, a sharding or the like. See [`Module::field`].
    Record(Vec<(&'a str, AttributeId)>),
    Type(TypeId),
    /// A custom call's result that shares a buffer with an operand.
    Alias {
        result_path: Vec<i64>,
        operand: i64,
    },
    Place(Place),
    /// What has no bearing on the translation.
    Opaque,
}

/// A source location.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    Line {
        file: AttributeId,
        line: u32,
    },
    /// A place that only adds a name or metadata to another.
    Within(AttributeId),
    Call {
        callee: AttributeId,
        caller: AttributeId,
    },
}

/// The contents of a tensor.
pub(crate) enum Dense {
    Splat(graph::Type, Scalar),
    Whole(Literal),
}

impl Attribute<'_> {
    pub fn as_str(&self) -> Option<&str> {
        let Attribute::String(bytes) = self else { return None };
        str::from_utf8(bytes).ok()
    }

    pub fn as_integer(&self) -> Option<i64> {
        match *self {
            Attribute::Integer(value, _) => Some(value),
            Attribute::Bool(value) => Some(value.into()),
            _ => None,
        }
    }

    pub fn as_float(&self) -> Option<f64> {
        match *self {
            Attribute::Float(value, _) => Some(value),
            _ => self.as_integer().map(|value| value as f64),
        }
    }
}

/// The element that `bytes` holds.
fn element(dtype: DType, bytes: &[u8]) -> Scalar {
    let bits = bytes.iter().rfold(0, |bits, &byte| bits << 8 | u128::from(byte));
    Scalar { dtype, bits: if dtype.bits() < 8 { bits & ((1 << dtype.bits()) - 1) } else { bits } }
}

impl<'a> Module<'a> {
    /// Decodes a tensor. One element stands for all; booleans take a bit or a byte each.
    pub fn dense(&self, ty: TypeId, bytes: &[u8]) -> Result<Dense> {
        if bytes.len() < SHARED_BYTES {
            return self.decode_dense(ty, bytes);
        }
        let key = (ty, bytes.as_ptr().addr());
        if let Some(literal) = self.decoded.borrow().get(&key) {
            return Ok(Dense::Whole(literal.clone()));
        }
        let dense = self.decode_dense(ty, bytes)?;
        if let Dense::Whole(literal) = &dense {
            self.decoded.borrow_mut().insert(key, literal.clone());
        }
        Ok(dense)
    }

    fn decode_dense(&self, ty: TypeId, bytes: &[u8]) -> Result<Dense> {
        let ty = self.tensor_type(ty)?;
        let (dtype, count) = (ty.dtype, ty.count());
        fusee_graph::ensure!(dtype != DType::Token, "a token cannot be a constant");
        let uniform = matches!(bytes, [0 | 0xFF]);
        if dtype == DType::Bool
            && !uniform
            && bytes.len() != count
            && bytes.len() == count.div_ceil(8)
        {
            let bit = |i: usize| element(dtype, &[bytes[i / 8] >> (i % 8)]);
            return Ok(Dense::Whole(Literal::from_fn(ty, bit)));
        }
        if bytes.len() == dtype.size() {
            return Ok(Dense::Splat(ty, element(dtype, bytes)));
        }
        if dtype.bits() < 8 && bytes.len() == count {
            return Ok(Dense::Whole(Literal::from_fn(ty, |i| element(dtype, &bytes[i..=i]))));
        }
        Literal::new(ty, bytes).map(Dense::Whole)
    }

    /// Decodes a list of elements.
    pub fn dense_array(&self, element: TypeId, bytes: &[u8]) -> Result<Literal> {
        let dtype = self.dtype(element)?;
        Literal::new(graph::Type::new(dtype, &[bytes.len() / dtype.size().max(1)]), bytes)
    }

    /// The integers that an attribute holds, in any of the ways that it can, in row-major order.
    pub fn integers(&self, attribute: &Attribute<'a>) -> Option<SmallVec<[i64; 8]>> {
        let count = |integers: usize| self.count(Size::bytes(integers * size_of::<i64>())).ok();
        let decode = |dtype: DType, bytes: &[u8]| {
            count(bytes.len() / dtype.size().max(1))?;
            let elements = bytes.chunks_exact(dtype.size().max(1));
            elements.map(|bytes| Some(element(dtype, bytes).to_int()? as i64)).collect()
        };
        match attribute {
            Attribute::Integers(list) => count(list.len()).map(|()| SmallVec::from_slice(list)),
            Attribute::DenseArray(ty, bytes) => decode(self.dtype(*ty).ok()?, bytes),
            Attribute::Dense(ty, bytes) => {
                // Most lists are stored plainly, and are read here without a copy.
                let plain = self.tensor_type(*ty).ok()?;
                if plain.dtype.bits() >= 8 && plain.bytes() == bytes.len() {
                    return decode(plain.dtype, bytes);
                }
                match self.dense(*ty, bytes).ok()? {
                    Dense::Whole(literal) => decode(plain.dtype, literal.bytes()),
                    Dense::Splat(ty, _) if ty.count() > MAX_REPEATS => None,
                    Dense::Splat(ty, value) => Some(smallvec![value.to_int()? as i64; ty.count()]),
                }
            }
            Attribute::Array(_) => {
                let rows = || self.elements(Some(attribute));
                count(rows().map(|row| self.elements(Some(row)).len().max(1)).sum())?;
                let cells = rows().flat_map(|row| {
                    let single = (!matches!(row, Attribute::Array(_))).then_some(row);
                    self.elements(Some(row)).chain(single)
                });
                cells.map(Attribute::as_integer).collect()
            }
            _ => Some(smallvec![attribute.as_integer()?]),
        }
    }

    /// The innermost [`Place::Line`] of a location. JAX leaves its own frames out of locations, so
    /// that is the user's line.
    pub fn innermost_line(&self, location: AttributeId) -> Option<AttributeId> {
        let mut pending = SmallVec::<[AttributeId; 8]>::from_slice(&[location]);
        for _ in 0..MAX_PLACES {
            let id = pending.pop()?;
            match self[id] {
                Attribute::Place(Place::Line { .. }) => return Some(id),
                Attribute::Place(Place::Within(inner)) => pending.push(inner),
                Attribute::Place(Place::Call { callee, caller }) => {
                    pending.extend([caller, callee])
                }
                _ => {}
            }
        }
        None
    }
}
