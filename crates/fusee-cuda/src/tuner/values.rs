//! The seeded operands that candidates are given, and the comparison of their results.

use fusee_graph::{DType, Scalar, Type};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// A large operand repeats after this many numbers. It is prime, so no two rows are likely equal.
const PERIOD: usize = 65521;

/// Floats between -1 and 1, or integers below 8.
pub(super) fn random(ty: &Type, seed: u64) -> Vec<u8> {
    let (part, total) = (ty.dtype.real(), ty.bytes());
    let mut bytes = Vec::with_capacity(total);
    for index in 0..PERIOD.min(total / part.size().max(1)) {
        let bits = xxh3_64_with_seed(&index.to_le_bytes(), seed);
        let number = match part {
            DType::Bool => Scalar::from_int(part, (bits & 1).into()),
            _ if part.is_float() => Scalar::from_f64(part, bits as i64 as f64 / i64::MAX as f64),
            _ => Scalar::from_int(part, (bits % 8).into()),
        };
        bytes.extend(&number.bits.to_le_bytes()[..part.size()]);
    }
    while bytes.len() < total {
        bytes.extend_from_within(..bytes.len().min(total - bytes.len()));
    }
    bytes
}

/// Whether two results differ by no more than another order of their sums would make them.
pub(super) fn agree(dtype: DType, first: &[u8], second: &[u8]) -> bool {
    let (Some(format), false) = (dtype.real().float_format(), first == second) else {
        return first == second;
    };
    let size = dtype.real().size();
    let decode = |bytes: &[u8]| {
        format.decode(bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte)))
    };
    let step = (first.len() / size / PERIOD) | 1;
    let sizes = first.chunks(size).step_by(step).map(|x| decode(x).abs()).filter(|x| x.is_finite());
    let (sum, count) = sizes.fold((0.0, 1.0), |(sum, count), size| (sum + size, count + 1.0));
    // One `f32` candidate may round its operands to TF32, and another not.
    let digits = if size == 8 { 32 } else { format.mantissa_bits.min(10) };
    let tolerance = 4.0 / (1_u64 << digits) as f64;
    first.chunks(size).zip(second.chunks(size)).filter(|(x, y)| x != y).all(|(x, y)| {
        let (x, y) = (decode(x), decode(y));
        x.is_nan() && y.is_nan()
            || (x - y).abs() <= tolerance * (x.abs().min(y.abs()) + sum / count)
    })
}
