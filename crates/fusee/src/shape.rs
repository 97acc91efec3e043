//! Element types and shapes.

use std::fmt;

use fusee_graph as graph;

macro_rules! dtypes {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// The type of one element.
        ///
        /// In memory it is little-endian. A type narrower than a byte takes the low bits of one.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum DType {
            $(#[doc = concat!("`", stringify!($name), "`")] $(#[$doc])* $name,)*
        }

        impl DType {
            pub(crate) fn inner(self) -> graph::DType {
                match self { $(Self::$name => graph::DType::$name,)* }
            }

            fn of(inner: graph::DType) -> Self {
                match inner { $(graph::DType::$name => Self::$name,)* }
            }
        }
    };
}

dtypes! {
    /// is a byte of 0 or 1.
    Bool,
    I2, I4, I8, I16, I32, I64,
    U2, U4, U8, U16, U32, U64,
    F4E2M1FN, F6E2M3FN, F6E3M2FN,
    F8E3M4, F8E4M3, F8E4M3FN, F8E4M3FNUZ, F8E4M3B11FNUZ, F8E5M2, F8E5M2FNUZ, F8E8M0FNU,
    F16, BF16, F32, F64,
    /// is a real and an imaginary `f32`.
    C64,
    /// is a real and an imaginary `f64`.
    C128,
    /// orders a program's effects, and holds no data.
    Token,
}

impl DType {
    /// The bytes that one element takes.
    pub fn size(self) -> usize {
        self.inner().size()
    }
}

impl fmt::Display for DType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.inner().fmt(f)
    }
}

/// The element type and the dimensions of a tensor. It prints as `f32[2,3]`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Shape(pub(crate) graph::Type);

impl Shape {
    /// A shape with these extents, outermost first. A scalar has none.
    pub fn new(dtype: DType, dims: &[usize]) -> Self {
        Self(graph::Type::new(dtype.inner(), dims))
    }

    /// The type of the elements.
    pub fn dtype(&self) -> DType {
        DType::of(self.0.dtype)
    }

    /// The extent of each dimension, outermost first.
    pub fn dims(&self) -> &[usize] {
        &self.0.shape
    }

    pub(crate) fn list<'a>(types: impl IntoIterator<Item = &'a graph::Type>) -> Vec<Self> {
        types.into_iter().cloned().map(Self).collect()
    }
}

impl fmt::Display for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Debug for Shape {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
