//! Builds bitcasts between types of different widths, and of complex types, from shifts.

use fusee_graph::{
    Binary, Builder, Class, DType, Elementwise, Error, Op, Result, Scalar, Type, Unary, Value,
    ensure,
};

/// The bits of `x` as a tensor of type `to`. Of a wide element's parts, the lowest comes first.
pub(super) fn bitcast(b: &mut Builder, x: Value, to: &Type) -> Result<Value> {
    let from = b.ty(x).clone();
    if from == *to {
        return Ok(x);
    }
    if from.dtype.bits() == to.dtype.bits() && !from.dtype.is_complex() && !to.dtype.is_complex() {
        return Ok(b.try_add(Op::Elementwise(Elementwise::Bitcast(to.dtype)), &[x])?[0]);
    }
    let size = |ty: &Type| ty.count() * ty.dtype.bits() as usize;
    ensure!(size(&from) == size(to), "{from} and {to} differ in size");

    let mut x = b.reshape(x, &[from.count(), 1]);
    if from.dtype.is_complex() {
        let parts = [Unary::Real, Unary::Imag].map(|part| b.unary(part, x));
        x = b.concat(&parts, 1);
    }
    let (source, target) = (word(from.dtype.real())?, word(to.dtype.real())?);
    let words = b.bitcast(x, source);
    let words = regroup(b, words, target);
    let mut x = b.bitcast(words, to.dtype.real());
    if to.dtype.is_complex() {
        let pairs = b.reshape(x, &[to.count(), 2]);
        let [real, imaginary] = [0, 1].map(|part| b.slice_dim(pairs, 1, part, part + 1));
        x = b.binary(Binary::Complex, real, imaginary);
    }
    Ok(b.reshape(x, &to.shape))
}

/// The unsigned type of this type's width.
fn word(dtype: DType) -> Result<DType> {
    let word = DType::integer(Class::Unsigned, dtype.bits());
    let word = word.or((dtype == DType::Bool).then_some(dtype));
    word.ok_or_else(|| Error::unsupported(format!("a bitcast of {dtype} to or from another width")))
}

/// Cuts or joins `words` into words of type `to`, in row-major order but of any shape.
fn regroup(b: &mut Builder, words: Value, to: DType) -> Value {
    let (from, count) = (b.dtype(words), b.ty(words).count());
    let (narrow, wide) = if from.bits() < to.bits() { (from, to) } else { (to, from) };
    let parts = (wide.bits() / narrow.bits()) as usize;
    let shape = [if wide == from { count } else { count / parts }, parts];
    let positions = b.iota(wide, &shape, 1);
    let shifts = b.binary_int(Binary::Mul, positions, narrow.bits().into());
    if wide == from {
        let flat = b.reshape(words, &[count]);
        let repeated = b.broadcast(flat, &shape, &[0]);
        let shifted = b.binary(Binary::ShiftRightLogical, repeated, shifts);
        let masked = b.binary_int(Binary::And, shifted, (1 << narrow.bits()) - 1);
        b.convert(masked, to)
    } else {
        let grouped = b.reshape(words, &shape);
        let widened = b.convert(grouped, to);
        let shifted = b.binary(Binary::ShiftLeft, widened, shifts);
        let zero = b.scalar(Scalar::from_int(to, 0));
        b.reduce(Binary::Or, shifted, zero, &[1])
    }
}
