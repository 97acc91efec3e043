//! Functions of complex numbers that are more accurate here than in `num_complex`.

use num_complex::Complex64;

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

pub(crate) fn times_i(z: Complex64) -> Complex64 {
    Complex64::new(-z.im, z.re)
}

/// Whether the parts are finite and the modulus is not.
fn overflows(z: Complex64) -> bool {
    z.is_finite() && z.norm().is_infinite()
}

pub(crate) fn sign(z: Complex64) -> Complex64 {
    if overflows(z) { sign(z / 2.0) } else { z / z.norm() }
}

pub(crate) fn cbrt(z: Complex64) -> Complex64 {
    if overflows(z) {
        return cbrt(z / 8.0) * 2.0;
    }
    Complex64::from_polar(z.norm().cbrt(), z.arg() / 3.0)
}

/// The half-angle form, which is closer than the polar one.
pub(crate) fn sqrt(z: Complex64) -> Complex64 {
    if z.im == 0.0 || !z.is_finite() {
        return z.sqrt();
    }
    if overflows(z) {
        return sqrt(z / 4.0) * 2.0;
    }
    let greater = (z.norm() / 2.0 + z.re.abs() / 2.0).sqrt();
    let lesser = z.im.abs() / (2.0 * greater);
    let (re, im) = if z.re >= 0.0 { (greater, lesser) } else { (lesser, greater) };
    Complex64::new(re, im.copysign(z.im))
}

pub(crate) fn tanh(z: Complex64) -> Complex64 {
    // Past this the real part is 1 to the last bit, and the squares below would overflow.
    if z.re.abs() > 300.0 {
        return Complex64::new(z.re.signum(), 0.0);
    }
    let (sinh, cos) = (z.re.sinh(), z.im.cos());
    Complex64::new(sinh * z.re.cosh(), z.im.sin() * cos) / (sinh * sinh + cos * cos)
}

pub(crate) fn log(z: Complex64) -> Complex64 {
    if overflows(z) { log(z / 2.0) + std::f64::consts::LN_2 } else { z.ln() }
}
