//! The Rust types that stand for element types.

use crate::DType;

/// A Rust type that is the same as a [`DType`]. Tensors of the other types pass as bytes.
pub trait Element: Copy + Send + Sync + 'static + sealed::Stored {
    /// The element type.
    const DTYPE: DType;
}

pub(crate) mod sealed {
    /// How an element lies in memory.
    pub trait Stored: bytemuck::NoUninit {
        /// A type of the same size, of which any bytes are a value.
        type Raw: bytemuck::Pod;

        fn from_raw(raw: Vec<Self::Raw>) -> Vec<Self>;
    }
}

macro_rules! numbers {
    ($($number:ty => $dtype:ident),*) => {$(
        impl Element for $number {
            const DTYPE: DType = DType::$dtype;
        }

        impl sealed::Stored for $number {
            type Raw = Self;

            fn from_raw(raw: Vec<Self>) -> Vec<Self> {
                raw
            }
        }
    )*};
}

numbers!(i8 => I8, i16 => I16, i32 => I32, i64 => I64, f32 => F32, f64 => F64);
numbers!(u8 => U8, u16 => U16, u32 => U32, u64 => U64);

impl Element for bool {
    const DTYPE: DType = DType::Bool;
}

impl sealed::Stored for bool {
    type Raw = u8;

    fn from_raw(raw: Vec<u8>) -> Vec<Self> {
        raw.into_iter().map(|byte| byte != 0).collect()
    }
}
