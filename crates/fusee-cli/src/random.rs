//! Arguments that are drawn from a seed, the same on every machine.
//!
//! They are chosen so that a typical model computes finite numbers: integers are small enough to
//! be indices and counts, vectors can be variances, and matrices do not magnify what they multiply.

use fusee::internal::{Error, Result};
use fusee_graph::{DType, Literal, Scalar, Type};

/// Integers are below this.
const INTEGERS: u64 = 8;
/// How many values a narrow float is drawn from, since rounding each afresh is slow.
const PALETTE: u64 = 1 << 12;

/// SplitMix64 (Steele, Lea and Flood, 2014).
fn next(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let mixed = (*state ^ *state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ mixed >> 31
}

/// The argument at `position`.
pub fn argument(ty: &Type, mut seed: u64, position: usize) -> Result<Literal> {
    let mut bytes = Vec::new();
    if bytes.try_reserve_exact(ty.bytes()).is_err() {
        return Err(Error::invalid(format!("there is not enough memory for an argument of {ty}")));
    }
    let mut state = next(&mut (next(&mut seed) ^ position as u64));
    let (low, high) = match ty.shape.iter().max() {
        Some(&longest) if ty.rank() > 1 => {
            (-1.0 / (longest as f64).sqrt(), 1.0 / (longest as f64).sqrt())
        }
        _ => (0.0, 1.0),
    };
    let real = |fraction: f64| low + (high - low) * fraction;
    let part = ty.dtype.real();
    let palette: Vec<_> = match part.integer_range() {
        Some((_, greatest)) => {
            (0..i128::from(INTEGERS).min(greatest + 1)).map(|n| Scalar::from_int(part, n)).collect()
        }
        None if part.is_narrow_float() && ty.count() as u64 > PALETTE => {
            let fractions = (0..PALETTE).map(|n| (n as f64 + 0.5) / PALETTE as f64);
            fractions.map(|fraction| Scalar::from_f64(part, real(fraction))).collect()
        }
        None => Vec::new(),
    };
    let mut draw = || {
        let bits = next(&mut state);
        if !palette.is_empty() {
            // Each palette's length is a power of two.
            return palette[bits as usize & (palette.len() - 1)].bits as u64;
        }
        let value = real((bits >> 11) as f64 / (1_u64 << 53) as f64);
        match part {
            DType::F32 => (value as f32).to_bits().into(),
            _ => Scalar::from_f64(part, value).bits as u64,
        }
    };
    while bytes.len() < ty.bytes() {
        let element = draw().to_le_bytes();
        match part.size() {
            2 => bytes.extend_from_slice(&element[..2]),
            4 => bytes.extend_from_slice(&element[..4]),
            size => bytes.extend_from_slice(&element[..size]),
        }
    }
    Ok(Literal::new(ty.clone(), bytes)?)
}
