//! Arithmetic on single elements.

use std::cmp::Ordering;
use std::f64::consts::LN_2;

use fusee_graph::{Binary, Class, DType, Direction, Elementwise, Scalar, Specials, Unary};
use num_complex::Complex64;

use crate::complex;

/// The value of a boolean or an integer.
pub(crate) fn integer(x: Scalar) -> i128 {
    x.to_int().unwrap_or_default()
}

/// The value of any number, as a complex one.
pub(crate) fn number(x: Scalar) -> Complex64 {
    match x.dtype.is_complex().then(|| x.parts()).flatten() {
        Some([re, im]) => Complex64::new(real(re), real(im)),
        None => real(x).into(),
    }
}

#[inline]
fn real(x: Scalar) -> f64 {
    x.to_f64().unwrap_or_else(|| integer(x) as f64)
}

/// The element of `dtype` nearest to `z`, or to its real part.
pub(crate) fn nearest(dtype: DType, z: Complex64) -> Scalar {
    let part = |x| Scalar::from_f64(dtype.real(), x).bits;
    let imaginary = if dtype.is_complex() { part(z.im) << dtype.real().bits() } else { 0 };
    Scalar { dtype, bits: part(z.re) | imaginary }
}

/// The element for the exact result of arithmetic. Narrow types compute in `f32`, whose underflow
/// to zero shows only in the one type that has no zero, as a NaN. `ml_dtypes` gives that too.
fn computed(dtype: DType, exact: f64) -> Scalar {
    let underflows = dtype == DType::F8E8M0FNU && exact as f32 == 0.0;
    Scalar::from_f64(dtype, if underflows { 0.0 } else { exact })
}

fn boolean(value: bool) -> Scalar {
    Scalar { dtype: DType::Bool, bits: value.into() }
}

/// The result of `op` on `args`, whose number and types must suit it.
pub fn elementwise(op: Elementwise, args: &[Scalar]) -> Scalar {
    let x = args[0];
    match op {
        Elementwise::Unary(op) => unary(op, x),
        Elementwise::Binary(op) => binary(op, x, args[1]),
        Elementwise::Compare(direction) => holds(direction, compare(x, args[1])),
        Elementwise::TotalCompare(direction) => {
            holds(direction, Some(total_order(x).cmp(&total_order(args[1]))))
        }
        Elementwise::Select => args[if x.bits != 0 { 1 } else { 2 }],
        Elementwise::Fma => {
            let [a, b, c] = [x, args[1], args[2]].map(real);
            // Rounding to `f64` first could move an `f32` result across a tie.
            let single = f64::from((a as f32).mul_add(b as f32, c as f32));
            Scalar::from_f64(x.dtype, if x.dtype == DType::F32 { single } else { a.mul_add(b, c) })
        }
        Elementwise::Convert(dtype) => convert(x, dtype),
        Elementwise::Bitcast(dtype) => Scalar { dtype, ..x },
        Elementwise::ReducePrecision { exponent_bits, mantissa_bits } => {
            reduce_precision(x, exponent_bits, mantissa_bits)
        }
    }
}

/// The result of `op` on `count` operands, which `operand` gives by their positions.
pub(crate) fn with_operands(
    op: Elementwise,
    count: usize,
    operand: impl Fn(usize) -> Scalar,
) -> Scalar {
    match count {
        1 => elementwise(op, &[operand(0)]),
        2 => elementwise(op, &[operand(0), operand(1)]),
        _ => elementwise(op, &[operand(0), operand(1), operand(2)]),
    }
}

/// The value of `dtype` nearest to `x`, as [`Elementwise::Convert`] defines it.
pub fn convert(x: Scalar, dtype: DType) -> Scalar {
    match x.to_int() {
        _ if x.dtype == dtype => x,
        None => nearest(dtype, number(x)),
        Some(value) if dtype.real().is_float() && dtype.real() != DType::F64 => {
            // Keeping 53 bits, the last of them sticky, leaves the one rounding that counts.
            let magnitude = value.unsigned_abs();
            let dropped = (128 - magnitude.leading_zeros()).saturating_sub(53);
            let sticky = u128::from(magnitude & ((1 << dropped) - 1) != 0);
            let kept = (magnitude >> dropped | sticky) << dropped;
            Scalar::from_int(dtype, kept as i128 * value.signum())
        }
        Some(value) => Scalar::from_int(dtype, value),
    }
}

fn compare(x: Scalar, y: Scalar) -> Option<Ordering> {
    match (x.to_int(), y.to_int(), number(x), number(y)) {
        (Some(x), Some(y), ..) => Some(x.cmp(&y)),
        (.., x, y) => (x.re, x.im).partial_cmp(&(y.re, y.im)),
    }
}

fn holds(direction: Direction, ordering: Option<Ordering>) -> Scalar {
    boolean(match direction {
        Direction::Eq => ordering.is_some_and(Ordering::is_eq),
        Direction::Ne => ordering.is_none_or(Ordering::is_ne),
        Direction::Lt => ordering.is_some_and(Ordering::is_lt),
        Direction::Le => ordering.is_some_and(Ordering::is_le),
        Direction::Gt => ordering.is_some_and(Ordering::is_gt),
        Direction::Ge => ordering.is_some_and(Ordering::is_ge),
    })
}

/// An integer in the order of `x`; for floats, that of sign and magnitude.
pub(crate) fn total_order(x: Scalar) -> i128 {
    let Some(format) = x.dtype.float_format() else { return integer(x) };
    let (bits, sign) = (x.bits as i128, i128::from(format.sign_bit()));
    if bits < sign { bits } else { sign - bits - 1 }
}

fn unary(op: Unary, x: Scalar) -> Scalar {
    match (x.dtype.class(), op) {
        (Class::Float, Unary::IsFinite) => boolean(real(x).is_finite()),
        // These change only the sign, even of a NaN. Narrower floats pass through `f32`.
        (Class::Float, Unary::Abs | Unary::Neg) if x.dtype.bits() >= 32 => {
            let sign = 1 << (x.dtype.bits() - 1);
            Scalar { bits: if op == Unary::Abs { x.bits & !sign } else { x.bits ^ sign }, ..x }
        }
        (Class::Float, _) => computed(x.dtype, float_unary(op, real(x))),
        (Class::Complex, Unary::Abs | Unary::Real | Unary::Imag) => {
            nearest(x.dtype.real(), complex_unary(op, number(x)))
        }
        (Class::Complex, _) => nearest(x.dtype, complex_unary(op, number(x))),
        _ => Scalar::from_int(x.dtype, integer_unary(op, x)),
    }
}

fn integer_unary(op: Unary, x: Scalar) -> i128 {
    match op {
        Unary::Abs => integer(x).abs(),
        Unary::Neg => -integer(x),
        Unary::Sign => integer(x).signum(),
        Unary::Not => (x.bits ^ ((1 << x.dtype.bits()) - 1)) as i128,
        Unary::PopCount => x.bits.count_ones().into(),
        Unary::LeadingZeros => (x.bits.leading_zeros() - (128 - x.dtype.bits())).into(),
        _ => unreachable!("{} is not defined on integers", op.name()),
    }
}

fn float_unary(op: Unary, x: f64) -> f64 {
    match op {
        Unary::Abs => x.abs(),
        Unary::Neg => -x,
        Unary::Sign if x == 0.0 => x,
        Unary::Sign => x.signum(),
        Unary::Ceil => x.ceil(),
        Unary::Floor => x.floor(),
        Unary::RoundEven => x.round_ties_even(),
        Unary::RoundAway => x.round(),
        Unary::Real => x,
        Unary::Imag => 0.0,
        Unary::Sqrt => x.sqrt(),
        Unary::Rsqrt => 1.0 / x.sqrt(),
        Unary::Cbrt => x.cbrt(),
        Unary::Exp => x.exp(),
        Unary::Exp2 => x.exp2(),
        Unary::Expm1 => x.exp_m1(),
        Unary::Log => x.ln(),
        Unary::Log2 => x.log2(),
        Unary::Log1p => x.ln_1p(),
        Unary::Logistic if x < 0.0 => x.exp() / (1.0 + x.exp()),
        Unary::Logistic => 1.0 / (1.0 + (-x).exp()),
        Unary::Sin => x.sin(),
        Unary::Cos => x.cos(),
        Unary::Tan => x.tan(),
        Unary::Tanh => x.tanh(),
        Unary::Erf => libm::erf(x),
        _ => unreachable!("{} does not map floats to floats", op.name()),
    }
}

fn binary(op: Binary, x: Scalar, y: Scalar) -> Scalar {
    match (x.dtype.class(), x.dtype.complex()) {
        (Class::Float, Some(dtype)) if op == Binary::Complex => {
            Scalar { dtype, bits: x.bits | y.bits << x.dtype.bits() }
        }
        (Class::Float, _) => computed(x.dtype, float_binary(op, real(x), real(y))),
        (Class::Complex, _) => nearest(x.dtype, complex_binary(op, number(x), number(y))),
        _ => Scalar::from_int(x.dtype, integer_binary(op, x, y)),
    }
}

fn integer_binary(op: Binary, first: Scalar, second: Scalar) -> i128 {
    let (x, y, width) = (integer(first), integer(second), first.dtype.bits());
    let shift = second.bits.min(width.into()) as u32;
    match op {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x.wrapping_mul(y),
        Binary::Div => x.checked_div(y).unwrap_or(-1),
        Binary::Rem => x.checked_rem(y).unwrap_or(x),
        Binary::Pow if y < 0 && x.abs() != 1 => 0,
        Binary::Pow => (0..64).rev().fold(1i128, |power, bit| {
            power.wrapping_mul(power).wrapping_mul(if y.abs() >> bit & 1 == 1 { x } else { 1 })
        }),
        Binary::Max => x.max(y),
        Binary::Min => x.min(y),
        Binary::And => x & y,
        Binary::Or => x | y,
        Binary::Xor => x ^ y,
        Binary::ShiftLeft => x << shift,
        Binary::ShiftRightArithmetic => x << (128 - width) >> (128 - width) >> shift,
        Binary::ShiftRightLogical => (first.bits >> shift) as i128,
        Binary::Atan2 | Binary::Complex => unreachable!("{} needs floats", op.name()),
    }
}

fn complex_unary(op: Unary, z: Complex64) -> Complex64 {
    match op {
        Unary::Abs => z.norm().into(),
        Unary::Neg => -z,
        Unary::Sign if z == Complex64::ZERO => z,
        Unary::Sign => complex::sign(z),
        Unary::Real => z.re.into(),
        Unary::Imag => z.im.into(),
        Unary::Sqrt => complex::sqrt(z),
        Unary::Rsqrt => complex::divide(Complex64::ONE, complex::sqrt(z)),
        Unary::Cbrt => complex::cbrt(z),
        Unary::Exp => z.exp(),
        Unary::Exp2 => (z * LN_2).exp(),
        Unary::Expm1 => {
            let real = z.re.exp_m1() * z.im.cos() - 2.0 * (z.im / 2.0).sin().powi(2);
            Complex64::new(real, z.exp().im)
        }
        Unary::Log => complex::log(z),
        Unary::Log2 => complex::log(z) / LN_2,
        Unary::Log1p if z.norm() < 0.5 => {
            Complex64::new((2.0 * z.re + z.norm_sqr()).ln_1p() / 2.0, (z + 1.0).arg())
        }
        Unary::Log1p => complex::log(z + 1.0),
        Unary::Logistic if z.re < 0.0 => complex::divide(z.exp(), z.exp() + 1.0),
        Unary::Logistic => complex::divide(Complex64::ONE, (-z).exp() + 1.0),
        Unary::Sin => z.sin(),
        Unary::Cos => z.cos(),
        Unary::Tan => -complex::times_i(complex::tanh(complex::times_i(z))),
        Unary::Tanh => complex::tanh(z),
        _ => unreachable!("{} is not defined on complex numbers", op.name()),
    }
}

fn complex_binary(op: Binary, x: Complex64, y: Complex64) -> Complex64 {
    match op {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => complex::divide(x, y),
        Binary::Pow if y == Complex64::ZERO || x == Complex64::ONE => Complex64::ONE,
        Binary::Pow if x == Complex64::ZERO && y.re > 0.0 => Complex64::ZERO,
        Binary::Pow => (y * complex::log(x)).exp(),
        Binary::Max if (x.re, x.im) >= (y.re, y.im) => x,
        Binary::Min if (x.re, x.im) <= (y.re, y.im) => x,
        Binary::Max | Binary::Min => y,
        Binary::Atan2 => -complex::times_i(
            complex::divide(y + complex::times_i(x), complex::sqrt(x * x + y * y)).ln(),
        ),
        _ => unreachable!("{} is not defined on complex numbers", op.name()),
    }
}

fn float_binary(op: Binary, x: f64, y: f64) -> f64 {
    match op {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => x / y,
        Binary::Rem => x % y,
        Binary::Pow => x.powf(y),
        Binary::Max | Binary::Min if x.is_nan() || y.is_nan() => f64::NAN,
        Binary::Max => std::cmp::max_by(x, y, f64::total_cmp),
        Binary::Min => std::cmp::min_by(x, y, f64::total_cmp),
        Binary::Atan2 => x.atan2(y),
        _ => unreachable!("{} does not map floats to floats", op.name()),
    }
}

fn reduce_precision(x: Scalar, exponent_bits: u32, mantissa_bits: u32) -> Scalar {
    let Some(format) = x.dtype.float_format().filter(|format| format.specials == Specials::Ieee)
    else {
        let wide = reduce_precision(convert(x, DType::F32), exponent_bits, mantissa_bits);
        return convert(wide, x.dtype);
    };
    // A format with no mantissa has no NaN.
    if real(x).is_nan() && mantissa_bits == 0 {
        return Scalar::from_f64(x.dtype, f64::INFINITY);
    }
    if !real(x).is_finite() {
        return x;
    }
    let unit = 1u128 << format.mantissa_bits.saturating_sub(mantissa_bits);
    let (units, remainder) = (x.bits / unit, x.bits % unit);
    let rounds_up = 2 * remainder + units % 2 > unit;
    let mut value = real(Scalar { bits: (units + u128::from(rounds_up)) * unit, ..x });
    if exponent_bits < format.exponent_bits {
        let bias = (1 << (exponent_bits - 1)) - 1;
        if value.abs() >= 2f64.powi(bias + 1) {
            value *= f64::INFINITY;
        } else if value.abs() < 2f64.powi(1 - bias) {
            value *= 0.0;
        }
    }
    Scalar::from_f64(x.dtype, value)
}
