//! Reads and writes NumPy's `.npy` files.
//!
//! NumPy has no names for `bf16` and the narrower types. It saves them as opaque elements of their
//! size, so the reader is told which of those types to expect.

use std::path::Path;

use fusee::internal::{Error, Result};
use fusee_graph::{Class, DType, Literal, Type, strides};

const MAGIC: &[u8] = b"\x93NUMPY";
/// The data starts at a multiple of this.
const ALIGNMENT: usize = 64;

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

/// Reads a file. Opaque elements have the first type of their size among `expected`.
pub fn read(path: &Path, expected: &[DType]) -> Result<Literal> {
    decode(&crate::read(path)?, expected)
        .map_err(|why| Error::invalid(format!("cannot read {}: {why}", path.display())))
}

fn decode(file: &[u8], expected: &[DType]) -> Result<Literal, String> {
    let (length, rest) = match file.strip_prefix(MAGIC).ok_or("it is not a .npy file")? {
        [1, _, a, b, rest @ ..] => (u32::from_le_bytes([*a, *b, 0, 0]), rest),
        [2 | 3, _, a, b, c, d, rest @ ..] => (u32::from_le_bytes([*a, *b, *c, *d]), rest),
        _ => return Err("its version of the .npy format is not known".into()),
    };
    let (header, data) = rest.split_at_checked(length as usize).ok_or("its header is cut short")?;
    let header = String::from_utf8_lossy(header).replace('"', "'").replace(' ', "");
    let field = |key: &str, end: char| {
        let value = header.split_once(key).and_then(|(_, rest)| rest.split(end).next());
        value.ok_or("its header is malformed, or describes records")
    };

    let description = field("'descr':'", '\'')?;
    let dtype = element_type(description.trim_start_matches(['<', '>', '|', '=']), expected)?;
    let extents = field("'shape':(", ')')?.split_terminator(',');
    let shape = extents.map(|extent| extent.trim_end_matches('L').parse());
    let shape = shape.collect::<Result<Vec<usize>, _>>().map_err(|_| "its shape is malformed")?;
    let most = shape.iter().try_fold(dtype.size(), |bytes, &n| bytes.checked_mul(n.max(1)));
    let ty = Type::new(dtype, &shape);
    if most.is_none() || ty.bytes() != data.len() {
        return Err(format!("it has {} bytes of data, which is wrong for {ty}", data.len()));
    }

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
    Literal::new(ty, bytes).map_err(|error| error.to_string())
}

/// The type that a code such as `f4` stands for.
fn element_type(code: &str, expected: &[DType]) -> Result<DType, String> {
    let is = |dtype: DType, kind: char| code == format!("{kind}{}", dtype.size());
    let named = DType::ALL.iter().find(|&&dtype| kind(dtype).is_some_and(|kind| is(dtype, kind)));
    // One of the 8-bit floats calls itself `f1`.
    let is_opaque = |&&dtype: &&DType| kind(dtype).is_none() && (is(dtype, 'V') || is(dtype, 'f'));
    named.or(expected.iter().find(is_opaque)).copied().ok_or_else(|| {
        let names: Vec<_> = expected.iter().map(|dtype| dtype.name()).collect();
        format!("its elements are of NumPy's type {code}, and must be {}", names.join(" or "))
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

/// Writes a file, row-major and little-endian.
pub fn write(path: &Path, tensor: &Literal) -> Result<()> {
    let Type { dtype, shape } = tensor.ty();
    let extents: String = shape.iter().map(|extent| format!("{extent},")).collect();
    let (kind, size) = (kind(*dtype).unwrap_or('V'), dtype.size());
    let mut header =
        format!("{{'descr': '<{kind}{size}', 'fortran_order': False, 'shape': ({extents})}}");
    let before = MAGIC.len() + 4;
    let length = (before + header.len() + 1).next_multiple_of(ALIGNMENT) - before;
    header = format!("{header:width$}\n", width = length - 1);
    let parts = [MAGIC, &[1, 0], &(length as u16).to_le_bytes(), header.as_bytes(), tensor.bytes()];
    crate::write(path, &parts)
}
