//! Tensor types.

use std::fmt;

use smallvec::SmallVec;

use crate::DType;

/// A short list of extents, or of dimension numbers.
pub type Dims = SmallVec<[usize; 4]>;

/// The type of a dense, row-major tensor.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Type {
    /// The type of each element.
    pub dtype: DType,
    /// The extent of each dimension, outermost first.
    pub shape: Dims,
}

// A derived clone would copy the extents one at a time, and every node clones a type.
impl Clone for Type {
    #[inline]
    fn clone(&self) -> Type {
        Type::new(self.dtype, &self.shape)
    }
}

impl Type {
    /// A tensor type.
    #[inline]
    pub fn new(dtype: DType, shape: &[usize]) -> Type {
        Type { dtype, shape: Dims::from_slice(shape) }
    }

    /// A type of no dimensions.
    pub fn scalar(dtype: DType) -> Type {
        Type::new(dtype, &[])
    }

    /// The same shape with other elements.
    pub fn with_dtype(&self, dtype: DType) -> Type {
        Type::new(dtype, &self.shape)
    }

    /// The number of dimensions.
    #[inline]
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    #[inline]
    pub fn count(&self) -> usize {
        self.shape.iter().product()
    }

    /// Bytes of storage.
    #[inline]
    pub fn bytes(&self) -> usize {
        self.count() * self.dtype.size()
    }
}

/// How many elements apart neighbours lie along each dimension of a row-major `shape`.
pub fn strides(shape: &[usize]) -> Dims {
    let mut strides = Dims::from_elem(1, shape.len());
    for dim in (1..shape.len()).rev() {
        strides[dim - 1] = strides[dim] * shape[dim];
    }
    strides
}

/// The entries of `list` at `positions`, in that order.
pub fn pick(list: &[usize], positions: &[usize]) -> Dims {
    positions.iter().map(|&position| list[position]).collect()
}

/// The dimensions below `rank` that none of `lists` names, in order.
pub fn other_dims(rank: usize, lists: &[&[usize]]) -> Dims {
    (0..rank).filter(|dim| !lists.iter().any(|list| list.contains(dim))).collect()
}

/// The permutation that undoes `permutation`.
pub fn inverse(permutation: &[usize]) -> Dims {
    let mut inverse = Dims::from_elem(0, permutation.len());
    for (position, &dim) in permutation.iter().enumerate() {
        inverse[dim] = position;
    }
    inverse
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let extents: Vec<String> = self.shape.iter().map(usize::to_string).collect();
        write!(f, "{}[{}]", self.dtype, extents.join(","))
    }
}
