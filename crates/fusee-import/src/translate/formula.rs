//! Arithmetic on graph values in ordinary notation, for expansions that are long formulas.
//!
//! Like the builder's shorthands, these panic on operands that do not suit, so an expansion checks
//! the types of its operands first.

use std::cell::RefCell;
use std::ops;

use fusee_graph::{Binary, Builder, DType, Direction, Scalar, Type, Unary, Value};

/// A value, with the builder that holds it.
#[derive(Clone, Copy)]
pub(super) struct Term<'f, 'b> {
    builder: &'f RefCell<&'b mut Builder>,
    pub value: Value,
}

/// Gives `body` a term for each of `values`.
pub(super) fn formula<const N: usize, R>(
    builder: &mut Builder,
    values: [Value; N],
    body: impl FnOnce([Term; N]) -> R,
) -> R {
    let builder = RefCell::new(builder);
    body(values.map(|value| Term { builder: &builder, value }))
}

/// A tensor of type `ty` whose every element is nearest to `value`.
pub(super) fn filled(b: &mut Builder, ty: &Type, value: f64) -> Value {
    b.full(&ty.shape, Scalar::from_f64(ty.dtype, value))
}

/// A term, or a number that takes the type of the term that it meets.
pub(super) trait Operand<'f, 'b>: Copy {
    fn beside(self, other: Term<'f, 'b>) -> Term<'f, 'b>;
}

impl<'f, 'b> Operand<'f, 'b> for Term<'f, 'b> {
    fn beside(self, _: Self) -> Self {
        self
    }
}

impl<'f, 'b> Operand<'f, 'b> for f64 {
    fn beside(self, other: Term<'f, 'b>) -> Term<'f, 'b> {
        other.with(|b, like| b.float_like(like, self))
    }
}

impl<'f, 'b> Operand<'f, 'b> for u32 {
    fn beside(self, other: Term<'f, 'b>) -> Term<'f, 'b> {
        other.with(|b, like| b.int_like(like, self.into()))
    }
}

macro_rules! unary_methods {
    ($($method:ident $op:ident),*) => {$(
        pub fn $method(self) -> Self {
            self.with(|b, x| b.unary(Unary::$op, x))
        }
    )*};
}

macro_rules! binary_methods {
    ($builder:ident $table:ident: $($method:ident $op:ident),*) => {$(
        pub fn $method(self, other: impl Operand<'f, 'b>) -> Self {
            let other = other.beside(self).value;
            self.with(|b, x| b.$builder($table::$op, x, other))
        }
    )*};
}

impl<'f, 'b> Term<'f, 'b> {
    /// The term that `add` makes from this one.
    pub fn with(self, add: impl FnOnce(&mut Builder, Value) -> Value) -> Self {
        Self { value: add(&mut self.builder.borrow_mut(), self.value), ..self }
    }

    pub fn dtype(self) -> DType {
        self.builder.borrow().dtype(self.value)
    }

    /// `number` in this term's type and shape.
    pub fn constant(self, number: impl Operand<'f, 'b>) -> Self {
        number.beside(self)
    }

    pub fn to(self, dtype: DType) -> Self {
        self.with(|b, x| b.convert(x, dtype))
    }

    pub fn bits_as(self, dtype: DType) -> Self {
        self.with(|b, x| b.bitcast(x, dtype))
    }

    unary_methods!(abs Abs, floor Floor, round RoundEven, sqrt Sqrt, rsqrt Rsqrt, exp Exp,
        expm1 Expm1, log Log, log1p Log1p, sin Sin, cos Cos, tan Tan, tanh Tanh, logistic Logistic,
        erf Erf, real Real, imag Imag);
    binary_methods!(binary Binary: min Min, max Max, pow Pow, atan2 Atan2, complex Complex);
    binary_methods!(compare Direction: eq Eq, ne Ne, lt Lt, le Le, gt Gt, ge Ge);

    /// `chosen` where `condition` holds, and this term elsewhere.
    pub fn unless(self, condition: Self, chosen: impl Operand<'f, 'b>) -> Self {
        let chosen = chosen.beside(self).value;
        self.with(|b, otherwise| b.select(condition.value, chosen, otherwise))
    }

    /// This term, which is not negative, with the sign of `other`, be that a zero.
    pub fn signed_as(self, other: Self) -> Self {
        self.unless(other.lt(0.0) | (1.0 / other).lt(0.0), -self)
    }

    pub fn conjugate(self) -> Self {
        if self.dtype().is_complex() { self.real().complex(-self.imag()) } else { self }
    }

    /// The polynomial in this term that has these coefficients, from the constant one up.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let mut from_highest = coefficients.iter().rev();
        let highest = self.constant(from_highest.next().copied().unwrap_or_default());
        from_highest.fold(highest, |sum, &coefficient| sum * self + coefficient)
    }
}

macro_rules! operators {
    ($($trait:ident $method:ident $op:ident),*) => {$(
        impl<'f, 'b, T: Operand<'f, 'b>> ops::$trait<T> for Term<'f, 'b> {
            type Output = Self;

            fn $method(self, other: T) -> Self {
                let other = other.beside(self).value;
                self.with(|b, x| b.binary(Binary::$op, x, other))
            }
        }

        impl<'f, 'b> ops::$trait<Term<'f, 'b>> for f64 {
            type Output = Term<'f, 'b>;

            fn $method(self, other: Term<'f, 'b>) -> Term<'f, 'b> {
                ops::$trait::$method(self.beside(other), other)
            }
        }
    )*};
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, BitAnd bitand And, BitOr bitor Or,
    BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRightLogical);

impl ops::Neg for Term<'_, '_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.with(|b, x| b.unary(Unary::Neg, x))
    }
}

impl ops::Not for Term<'_, '_> {
    type Output = Self;

    fn not(self) -> Self {
        self.with(|b, x| b.unary(Unary::Not, x))
    }
}
