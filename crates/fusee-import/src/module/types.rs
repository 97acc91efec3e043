//! MLIR's types, and the graph's types that they stand for.

use fusee_graph::{self as graph, Class, DType, Dims, Error, Result};
use smallvec::SmallVec;

use super::{Module, TypeId};

/// The most elements and dimensions of a tensor. Both leave room below the graph's own limits, for
/// the larger values that an expansion makes on the way.
const MAX_ELEMENTS: usize = 1 << 48;
pub(crate) const MAX_RANK: usize = 96;
/// The most types that a tuple may hold, at all levels together.
const MAX_TUPLE_SIZE: usize = 1 << 16;

/// A type.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Type {
    /// A real element type, `index` or a token.
    Element(DType),
    Complex(TypeId),
    Quantized(Box<Quantization>),
    /// A negative extent is one that is not known.
    Tensor {
        shape: SmallVec<[i64; 4]>,
        element: TypeId,
    },
    Tuple(Vec<TypeId>),
    /// Only ever names the precision of a product.
    Tf32,
    /// What no value of a graph can be, in words.
    Other(&'static str),
}

/// Integers that stand for the real numbers `(integer - zero point) * scale`.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Quantization {
    /// Gives the integers' width.
    pub storage: TypeId,
    pub signed: bool,
    pub expressed: TypeId,
    /// The dimension along which scales and zero points vary, if they do.
    pub axis: Option<usize>,
    pub scales: Vec<f64>,
    pub zero_points: Vec<i64>,
    /// The least and the greatest integer.
    pub range: [i64; 2],
}

/// The real element type that MLIR text calls `name`.
pub(crate) fn element_named(name: &str) -> Option<DType> {
    let integer = |class, bits: &str| DType::integer(class, bits.parse().ok()?);
    match name.as_bytes() {
        b"i1" => Some(DType::Bool),
        b"index" => Some(DType::I64),
        [b'i', ..] => integer(Class::Signed, &name[1..]),
        [b's', b'i', ..] => integer(Class::Signed, &name[2..]),
        [b'u', b'i', ..] => integer(Class::Unsigned, &name[2..]),
        _ => {
            DType::ALL.iter().copied().find(|d| d.is_float() && d.name().eq_ignore_ascii_case(name))
        }
    }
}

impl Module<'_> {
    /// A real element type.
    pub fn real_dtype(&self, id: TypeId) -> Result<DType> {
        match self[id] {
            Type::Element(dtype) => Ok(dtype),
            Type::Tf32 => Err(Error::unsupported("values of type tf32")),
            Type::Other(what) => Err(Error::unsupported(what)),
            _ => Err(Error::invalid("this type cannot be an element type")),
        }
    }

    /// How elements of this type are stored.
    pub fn dtype(&self, id: TypeId) -> Result<DType> {
        match &self[id] {
            &Type::Complex(part) => {
                let part = self.real_dtype(part)?;
                part.complex().ok_or_else(|| Error::unsupported(format!("complex<{part}>")))
            }
            Type::Quantized(quantization) => {
                let class = if quantization.signed { Class::Signed } else { Class::Unsigned };
                let storage = self.real_dtype(quantization.storage)?;
                DType::integer(class, storage.bits())
                    .ok_or_else(|| Error::unsupported(format!("quantization to {storage}")))
            }
            _ => self.real_dtype(id),
        }
    }

    /// The graph's type for a tensor or a token.
    pub fn tensor_type(&self, id: TypeId) -> Result<graph::Type> {
        let Type::Tensor { shape, element } = &self[id] else {
            return self.dtype(id).map(graph::Type::scalar);
        };
        if shape.len() > MAX_RANK {
            return Err(Error::limit(format!("a tensor has over {MAX_RANK} dimensions")));
        }
        let shape = shape.iter().map(|&n| usize::try_from(n)).collect::<Result<Dims, _>>();
        let shape =
            shape.map_err(|_| Error::unsupported("shapes that are not known in advance"))?;
        let count = shape.iter().try_fold(1_usize, |count, &n| count.checked_mul(n.max(1)));
        let ty = graph::Type { dtype: self.dtype(*element)?, shape };
        if count.is_none_or(|count| count > MAX_ELEMENTS) {
            return Err(Error::limit(format!("{ty} is too large")));
        }
        Ok(ty)
    }

    /// Appends the tensors that a value of this type is made of: itself, or a tuple's, in order.
    pub fn flatten(&self, id: TypeId, tensors: &mut impl Extend<graph::Type>) -> Result<()> {
        let mut pending = SmallVec::<[TypeId; 8]>::from_slice(&[id]);
        let mut size = 0;
        while let Some(id) = pending.pop() {
            if let Type::Tuple(elements) = &self[id] {
                size += elements.len();
                if size > MAX_TUPLE_SIZE {
                    return Err(Error::limit(format!("a tuple has over {MAX_TUPLE_SIZE} parts")));
                }
                pending.extend(elements.iter().rev().copied());
            } else {
                tensors.extend([self.tensor_type(id)?]);
            }
        }
        Ok(())
    }

    /// How many tensors a value of this type is made of.
    pub fn tensor_count(&self, id: TypeId) -> Result<usize> {
        if !matches!(self[id], Type::Tuple(_)) {
            return Ok(1);
        }
        let mut tensors = Vec::new();
        self.flatten(id, &mut tensors)?;
        Ok(tensors.len())
    }

    /// How the elements of a tensor type are quantized, if they are.
    pub fn quantization(&self, id: TypeId) -> Option<&Quantization> {
        let Type::Tensor { element, .. } = self[id] else { return None };
        let Type::Quantized(quantization) = &self[element] else { return None };
        Some(quantization)
    }
}
