//! Element types under the names and numbers that others know them by.

use fusee::internal::{DType, Error, Result, Type, checked_bytes};

/// One element type in each foreign vocabulary.
pub struct Element {
    pub dtype: DType,
    /// `PJRT_Buffer_Type`.
    pub pjrt: u32,
    /// `XLA_FFI_DataType`. `None` for the types that XLA packs several to a byte.
    pub ffi: Option<u32>,
    pub numpy: &'static str,
}

const fn element(dtype: DType, pjrt: u32, ffi: Option<u32>, numpy: &'static str) -> Element {
    Element { dtype, pjrt, ffi, numpy }
}

/// In the order of [`DType::ALL`].
static ELEMENTS: [Element; DType::ALL.len()] = [
    element(DType::Bool, 1, Some(1), "bool"),
    element(DType::I2, 24, None, "int2"),
    element(DType::I4, 21, None, "int4"),
    element(DType::I8, 2, Some(2), "int8"),
    element(DType::I16, 3, Some(3), "int16"),
    element(DType::I32, 4, Some(4), "int32"),
    element(DType::I64, 5, Some(5), "int64"),
    element(DType::U2, 25, None, "uint2"),
    element(DType::U4, 22, None, "uint4"),
    element(DType::U8, 6, Some(6), "uint8"),
    element(DType::U16, 7, Some(7), "uint16"),
    element(DType::U32, 8, Some(8), "uint32"),
    element(DType::U64, 9, Some(9), "uint64"),
    element(DType::F4E2M1FN, 29, None, "float4_e2m1fn"),
    element(DType::F6E2M3FN, 32, None, "float6_e2m3fn"),
    element(DType::F6E3M2FN, 33, None, "float6_e3m2fn"),
    element(DType::F8E3M4, 27, Some(29), "float8_e3m4"),
    element(DType::F8E4M3, 26, Some(28), "float8_e4m3"),
    element(DType::F8E4M3FN, 17, Some(20), "float8_e4m3fn"),
    element(DType::F8E4M3FNUZ, 20, Some(25), "float8_e4m3fnuz"),
    element(DType::F8E4M3B11FNUZ, 18, Some(23), "float8_e4m3b11fnuz"),
    element(DType::F8E5M2, 16, Some(19), "float8_e5m2"),
    element(DType::F8E5M2FNUZ, 19, Some(24), "float8_e5m2fnuz"),
    element(DType::F8E8M0FNU, 28, Some(33), "float8_e8m0fnu"),
    element(DType::F16, 10, Some(10), "float16"),
    element(DType::BF16, 13, Some(16), "bfloat16"),
    element(DType::F32, 11, Some(11), "float32"),
    element(DType::F64, 12, Some(12), "float64"),
    element(DType::C64, 14, Some(15), "complex64"),
    element(DType::C128, 15, Some(18), "complex128"),
    element(DType::Token, 23, Some(17), "void"),
];

impl Element {
    pub fn of(dtype: DType) -> &'static Self {
        &ELEMENTS[dtype as usize]
    }
}

/// The tensor type that the caller describes.
pub fn tensor_type(pjrt: u32, dimensions: &[i64]) -> Result<Type> {
    let element = ELEMENTS.iter().find(|element| element.pjrt == pjrt).ok_or_else(|| {
        Error::unsupported(format!("Fusee does not support PJRT's element type number {pjrt}"))
    })?;
    let shape = dimensions.iter().map(|&extent| usize::try_from(extent)).collect::<Result<_, _>>();
    let shape = shape.map_err(|_| Error::invalid(format!("{dimensions:?} is not a shape")))?;
    let ty = Type { dtype: element.dtype, shape };
    checked_bytes(&ty).map(|_| ty)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_type_survives_the_way_there_and_back() {
        for &dtype in DType::ALL {
            assert_eq!(tensor_type(Element::of(dtype).pjrt, &[2]).unwrap().dtype, dtype);
        }
    }
}
