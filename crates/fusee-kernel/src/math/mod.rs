//! Mathematical functions of `F32` and `F64` registers, written once for every back end.
//!
//! Each handles zeros, infinities, NaN and subnormals as C does. Errors are in units in the last
//! place (ULPs); `docs/numerics.md` says how they are measured. A result never depends on the other
//! lanes, nor on whether an operand is uniform.

mod arithmetic;
mod atan;
mod coefficients;
mod exp;
mod log;
mod pair;
mod pow;
mod trig;
mod value;

pub use arithmetic::*;
pub use atan::*;
pub use exp::*;
pub use log::*;
pub use pair::Pair;
pub use pow::*;
pub use trig::*;
pub use value::{Shared, Value};

/// `2^exponent`, for the exponent of a normal `f64`.
pub fn two_to(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// The float whose last place is worth one, and stays so when a small integer is added. A sum with
/// it rounds to an integer, and shows that integer in its low bits.
fn rounder(x: Value) -> f64 {
    1.5 * two_to(x.mantissa_bits())
}
