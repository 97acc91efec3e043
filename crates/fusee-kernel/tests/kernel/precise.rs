//! Functions to about 90 bits, by series and Newton's method on sums of two `f64`s.

use std::ops::{Add, Div, Mul, Sub};

#[derive(Clone, Copy)]
pub struct Precise(pub f64, pub f64);

pub const ONE: Precise = Precise(1.0, 0.0);
pub const LN_2: Precise = Precise(std::f64::consts::LN_2, 2.3190468138462996e-17);
const PI: Precise = Precise(std::f64::consts::PI, 1.2246467991473532e-16);

pub fn of(x: f64) -> Precise {
    Precise(x, 0.0)
}

fn sum(a: f64, b: f64) -> Precise {
    let rounded = a + b;
    let part = rounded - a;
    Precise(rounded, (a - (rounded - part)) + (b - part))
}

/// The sum of `first` and the terms that follow it, the `k`th being `ratio(k)` times the last.
fn series(first: Precise, ratio: impl Fn(f64) -> Precise) -> Precise {
    let (mut total, mut term, mut k) = (first, first, 0.0);
    while term.0.abs() > total.0.abs() * 1e-32 {
        k += 1.0;
        term = term * ratio(k);
        total = total + term;
    }
    total
}

impl Precise {
    pub fn expm1(self) -> Precise {
        if self.0.abs() < 0.5 { series(self, |k| self / of(k + 1.0)) } else { self.exp() - ONE }
    }

    pub fn exp(self) -> Precise {
        let n = (self.0 / LN_2.0).round();
        ((self - LN_2 * of(n)).expm1() + ONE) * of(n.exp2())
    }

    pub fn ln(self) -> Precise {
        let guess = of(self.0.ln());
        guess + (self / guess.exp() - ONE)
    }

    pub fn ln_1p(self) -> Precise {
        let guess = of(self.0.ln_1p());
        guess + (self - guess.expm1()) / guess.exp()
    }

    pub fn pow(self, exponent: Precise) -> Precise {
        (self.ln() * exponent).exp()
    }

    pub fn sin(self) -> Precise {
        let n = (self.0 / PI.0).round();
        let r = (self - PI * of(n)) * of(if n % 2.0 == 0.0 { 1.0 } else { -1.0 });
        series(r, |k| r * r / of(-2.0 * k * (2.0 * k + 1.0)))
    }

    pub fn cos(self) -> Precise {
        (self + PI * of(0.5)).sin()
    }

    pub fn atan2(self, x: Precise) -> Precise {
        let guess = of(self.0.atan2(x.0));
        let (sine, cosine) = (guess.sin(), guess.cos());
        guess + (self * cosine - x * sine) / (x * cosine + self * sine)
    }

    pub fn erf(self) -> Precise {
        let z = self * self;
        series(self, |k| z / of(k + 0.5)) * of(2.0) / (PI.pow(of(0.5)) * z.exp())
    }
}

impl Add for Precise {
    type Output = Precise;

    fn add(self, other: Precise) -> Precise {
        let high = sum(self.0, other.0);
        sum(high.0, high.1 + self.1 + other.1)
    }
}

impl Sub for Precise {
    type Output = Precise;

    fn sub(self, other: Precise) -> Precise {
        self.add(Precise(-other.0, -other.1))
    }
}

impl Mul for Precise {
    type Output = Precise;

    fn mul(self, other: Precise) -> Precise {
        let high = self.0 * other.0;
        sum(high, self.0.mul_add(other.0, -high) + self.0 * other.1 + self.1 * other.0)
    }
}

impl Div for Precise {
    type Output = Precise;

    fn div(self, other: Precise) -> Precise {
        let high = self.0 / other.0;
        sum(high, (self - other * of(high)).0 / other.0)
    }
}
