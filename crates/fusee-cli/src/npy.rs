//! Reads and writes NumPy's `.npy` files.

use std::path::Path;

use fusee::internal::{Error, Result};
use fusee_graph::{DType, Literal};
use fusee_import::npy;

/// Reads a file. Opaque elements have the first type of their size among `expected`.
pub fn read(path: &Path, expected: &[DType]) -> Result<Literal> {
    npy::decode(&crate::read(path)?, expected)
        .map_err(|why| Error::invalid(format!("cannot read {}: {why}", path.display())))
}

/// Writes a file, row-major and little-endian.
pub fn write(path: &Path, tensor: &Literal) -> Result<()> {
    crate::write(path, &[&npy::header(tensor.ty()), tensor.bytes()])
}
