//! Functions of complex numbers, on their principal branches.

use std::f64::consts::LN_2;

use fusee_graph::{Binary, Unary};
use num_complex::Complex64;

const ONE: Complex64 = Complex64::ONE;

/// Smith's quotient, which does not square the divisor's parts.
pub(crate) fn divide(x: Complex64, y: Complex64) -> Complex64 {
    if y.im == 0.0 {
        x / y.re
    } else if y.re.abs() >= y.im.abs() {
        let ratio = y.im / y.re;
        Complex64::new(x.re + x.im * ratio, x.im - x.re * ratio) / (y.re + y.im * ratio)
    } else {
        let ratio = y.re / y.im;
        Complex64::new(x.re * ratio + x.im, x.im * ratio - x.re) / (y.re * ratio + y.im)
    }
}

fn times_i(z: Complex64) -> Complex64 {
    Complex64::new(-z.im, z.re)
}

/// The half-angle form, which is closer than the polar one.
fn sqrt(z: Complex64) -> Complex64 {
    if z.im == 0.0 || !z.is_finite() {
        return z.sqrt();
    }
    let greater = (z.norm() / 2.0 + z.re.abs() / 2.0).sqrt();
    let lesser = z.im.abs() / (2.0 * greater);
    let (re, im) = if z.re >= 0.0 { (greater, lesser) } else { (lesser, greater) };
    Complex64::new(re, im.copysign(z.im))
}

fn tanh(z: Complex64) -> Complex64 {
    // Past this the real part is 1 to the last bit, and the squares below would overflow.
    if z.re.abs() > 300.0 {
        return Complex64::new(z.re.signum(), 0.0);
    }
    let (sinh, cos) = (z.re.sinh(), z.im.cos());
    Complex64::new(sinh * z.re.cosh(), z.im.sin() * cos) / (sinh * sinh + cos * cos)
}

pub(crate) fn unary(op: Unary, z: Complex64) -> Complex64 {
    match op {
        Unary::Abs => z.norm().into(),
        Unary::Neg => -z,
        Unary::Sign if z == Complex64::ZERO => z,
        Unary::Sign => z / z.norm(),
        Unary::Real => z.re.into(),
        Unary::Imag => z.im.into(),
        Unary::Sqrt => sqrt(z),
        Unary::Rsqrt => divide(ONE, sqrt(z)),
        Unary::Cbrt => Complex64::from_polar(z.norm().cbrt(), z.arg() / 3.0),
        Unary::Exp => z.exp(),
        Unary::Exp2 => (z * LN_2).exp(),
        Unary::Expm1 => {
            let real = z.re.exp_m1() * z.im.cos() - 2.0 * (z.im / 2.0).sin().powi(2);
            Complex64::new(real, z.exp().im)
        }
        Unary::Log => z.ln(),
        Unary::Log2 => z.ln() / LN_2,
        Unary::Log1p if z.norm() < 0.5 => {
            Complex64::new((2.0 * z.re + z.norm_sqr()).ln_1p() / 2.0, (z + 1.0).arg())
        }
        Unary::Log1p => (z + 1.0).ln(),
        Unary::Logistic if z.re < 0.0 => divide(z.exp(), z.exp() + 1.0),
        Unary::Logistic => divide(ONE, (-z).exp() + 1.0),
        Unary::Sin => z.sin(),
        Unary::Cos => z.cos(),
        Unary::Tan => -times_i(tanh(times_i(z))),
        Unary::Tanh => tanh(z),
        _ => unreachable!("{} is not defined on complex numbers", op.name()),
    }
}

pub(crate) fn binary(op: Binary, x: Complex64, y: Complex64) -> Complex64 {
    match op {
        Binary::Add => x + y,
        Binary::Sub => x - y,
        Binary::Mul => x * y,
        Binary::Div => divide(x, y),
        Binary::Pow if y == Complex64::ZERO || x == ONE => ONE,
        Binary::Pow if x == Complex64::ZERO && y.re > 0.0 => Complex64::ZERO,
        Binary::Pow => (y * x.ln()).exp(),
        Binary::Max if (x.re, x.im) >= (y.re, y.im) => x,
        Binary::Min if (x.re, x.im) <= (y.re, y.im) => x,
        Binary::Max | Binary::Min => y,
        Binary::Atan2 => -times_i(divide(y + times_i(x), sqrt(x * x + y * y)).ln()),
        _ => unreachable!("{} is not defined on complex numbers", op.name()),
    }
}
