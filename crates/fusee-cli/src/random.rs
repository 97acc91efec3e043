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
    let state = next(&mut (next(&mut seed) ^ position as u64));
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
    bytes.resize(ty.bytes(), 0);
    // Each palette's length is a power of two.
    let chosen = |bits: u64| palette[bits as usize & (palette.len() - 1)].bits as u64;
    let value = |bits: u64| real((bits >> 11) as f64 / (1_u64 << 53) as f64);
    let element = |bits| match palette.len() {
        0 => Scalar::from_f64(part, value(bits)).bits as u64,
        _ => chosen(bits),
    };
    match (part, part.size()) {
        (DType::F32, _) => fill::<4>(&mut bytes, state, |x| (value(x) as f32).to_bits().into()),
        (_, 8) => fill::<8>(&mut bytes, state, element),
        (_, 4) => fill::<4>(&mut bytes, state, element),
        (_, 2) => fill::<2>(&mut bytes, state, element),
        _ => fill::<1>(&mut bytes, state, element),
    }
    Ok(Literal::new(ty.clone(), bytes)?)
}

/// Makes each element of `SIZE` bytes from the next random bits.
fn fill<const SIZE: usize>(bytes: &mut [u8], mut state: u64, element: impl Fn(u64) -> u64) {
    for place in bytes.as_chunks_mut::<SIZE>().0 {
        place.copy_from_slice(&element(next(&mut state)).to_le_bytes()[..SIZE]);
    }
}
