//! NumPy's `.npy` format.
//!
//! NumPy has no names for `bf16` and the narrower types. It saves them as opaque elements of their
//! size, so the reader is told which of those types to expect.

use fusee_graph::{Class, DType, Error, Literal, Result, Type, ensure, strides};

use crate::module::MAX_RANK;

const MAGIC: &[u8] = b"\x93NUMPY";
/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;
/// Only a header that describes records is longer.
const MAX_HEADER_BYTES: usize = 1 << 16;

/// NumPy's letter for the kind of a type that it has.
fn kind(dtype: DType) -> Option<char> {
    match dtype.class() {
        Class::Bool => Some('b'),
        Class::Signed if dtype.bits() >= 8 => Some('i'),
        Class::Unsigned if dtype.bits() >= 8 => Some('u'),
        Class::Float if matches!(dtype, DType::F16 | DType::F32 | DType::F64) => Some('f'),
        Class::Complex => Some('c'),
        _ => None,
    }
}

/// The tensor in a file. Opaque elements have the first type of their size among `expected`.
pub fn decode(file: &[u8], expected: &[DType]) -> Result<Literal> {
    let (header, data) = split(file)?;
    let header = String::from_utf8_lossy(header).replace('"', "'").replace(' ', "");
    let field = |key: &str, end: char| {
        let value = header.split_once(key).and_then(|(_, rest)| rest.split(end).next());
        value.ok_or_else(|| Error::invalid("its header is malformed, or describes records"))
    };

    let description = field("'descr':'", '\'')?;
    let dtype = element_type(description.trim_start_matches(['<', '>', '|', '=']), expected)?;
    let extents = field("'shape':(", ')')?.split_terminator(',');
    let shape = extents.map(|extent| extent.trim_end_matches('L').parse().ok());
    let shape: Option<Vec<usize>> = shape.collect();
    let shape = shape.ok_or_else(|| Error::invalid("its shape is malformed"))?;
    ensure!(shape.len() <= MAX_RANK, "it has over {MAX_RANK} dimensions");
    let most = shape.iter().try_fold(dtype.size(), |bytes, &n| bytes.checked_mul(n.max(1)));
    let (ty, given) = (Type::new(dtype, &shape), data.len());
    let is_whole = most.is_some() && ty.bytes() == given;
    ensure!(is_whole, "it has {given} bytes of data, which is wrong for {ty}");

    let is_column_major = field("'fortran_order':", ',')?.starts_with("True");
    let mut bytes = if is_column_major { to_row_major(data, &ty) } else { data.to_vec() };
    if description.starts_with('>') {
        bytes.chunks_exact_mut(dtype.real().size()).for_each(<[u8]>::reverse);
    }
    match dtype.bits() {
        1 => bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
        bits @ ..8 => bytes.iter_mut().for_each(|byte| *byte &= (1 << bits) - 1),
        _ => {}
    }
    Literal::new(ty, bytes)
}

/// The header and the data.
fn split(file: &[u8]) -> Result<(&[u8], &[u8])> {
    let (length, rest) = match file.strip_prefix(MAGIC) {
        Some([1, _, a, b, rest @ ..]) => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        Some([2 | 3, _, a, b, c, d, rest @ ..]) => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        Some(_) => return Err(Error::invalid("its version of the .npy format is not known")),
        None => return Err(Error::invalid("it is not a .npy file")),
    };
    ensure!(length as usize <= MAX_HEADER_BYTES, "its header has over {MAX_HEADER_BYTES} bytes");
    rest.split_at_checked(length as usize).ok_or_else(|| Error::invalid("its header is cut short"))
}

/// The type that a code such as `f4` stands for.
fn element_type(code: &str, expected: &[DType]) -> Result<DType> {
    let is = |dtype: DType, kind: char| code == format!("{kind}{}", dtype.size());
    let named = DType::ALL.iter().find(|&&dtype| kind(dtype).is_some_and(|kind| is(dtype, kind)));
    // One of the 8-bit floats calls itself `f1`.
    let is_opaque = |&&dtype: &&DType| {
        dtype != DType::Token && kind(dtype).is_none() && (is(dtype, 'V') || is(dtype, 'f'))
    };
    named.or(expected.iter().find(is_opaque)).copied().ok_or_else(|| {
        let names = Vec::from_iter(expected.iter().map(|dtype| dtype.name())).join(" or ");
        Error::invalid(format!("its elements are of NumPy's type {code}, and must be {names}"))
    })
}

fn to_row_major(data: &[u8], ty: &Type) -> Vec<u8> {
    let (size, steps) = (ty.dtype.size(), strides(&ty.shape));
    let mut bytes = vec![0; data.len()];
    for (mut position, element) in data.chunks_exact(size).enumerate() {
        let mut target = 0;
        for (&extent, step) in ty.shape.iter().zip(&steps) {
            target += position % extent * step;
            position /= extent;
        }
        bytes[target * size..][..size].copy_from_slice(element);
    }
    bytes
}

/// What precedes the bytes of a row-major, little-endian tensor in a file.
pub fn header(Type { dtype, shape }: &Type) -> Vec<u8> {
    let extents: String = shape.iter().map(|extent| format!("{extent},")).collect();
    let (kind, size) = (kind(*dtype).unwrap_or('V'), dtype.size());
    let text =
        format!("{{'descr': '<{kind}{size}', 'fortran_order': False, 'shape': ({extents})}}");
    let before = MAGIC.len() + 4;
    let length = (before + text.len() + 1).next_multiple_of(ALIGNMENT) - before;
    let text = format!("{text:width$}\n", width = length - 1);
    [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), text.as_bytes()].concat()
}
