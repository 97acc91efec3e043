//! Registers that know their builder, so that formulas read as formulas.

use std::cell::RefCell;
use std::ops;

use crate::lane::{Arm, Binary, Builder, Cast, Expr, Kind, Machine, Reg, Regs, Relation, Unary};

/// A builder that several [`Value`]s share.
pub type Shared<'a> = &'a RefCell<&'a mut Builder>;

/// A register. Each operator adds one expression and none contracts; `>>` fills with zeros.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    builder: Shared<'a>,
    pub reg: Reg,
}

/// A value, or a number that takes the kind of the value beside it.
pub trait Operand<'a>: Copy {
    fn beside(self, other: Value<'a>) -> Value<'a>;
}

impl<'a> Operand<'a> for Value<'a> {
    fn beside(self, _: Value<'a>) -> Value<'a> {
        self
    }
}

impl<'a> Operand<'a> for f64 {
    fn beside(self, other: Value<'a>) -> Value<'a> {
        other.float(other.kind(), self)
    }
}

impl<'a> Operand<'a> for i64 {
    fn beside(self, other: Value<'a>) -> Value<'a> {
        other.int(other.kind(), self)
    }
}

macro_rules! methods {
    ($method:ident $table:ident: $($name:ident $variant:ident),*) => {
        $(pub fn $name(self, other: impl Operand<'a>) -> Self {
            let other = other.beside(self).reg;
            self.build(|b| b.$method($table::$variant, self.reg, other))
        })*
    };
}

impl<'a> Value<'a> {
    pub fn new(builder: Shared<'a>, reg: Reg) -> Self {
        Value { builder, reg }
    }

    fn build(self, make: impl FnOnce(&mut Builder) -> Reg) -> Self {
        self.with(make(&mut self.builder.borrow_mut()))
    }

    /// Another register of the same builder.
    pub fn with(self, reg: Reg) -> Self {
        Value { reg, ..self }
    }

    pub fn kind(self) -> Kind {
        self.builder.borrow().kind(self.reg)
    }

    pub fn machine(self) -> Machine {
        self.builder.borrow().machine()
    }

    /// The zero-extended bits, if this is a constant.
    pub fn constant(self) -> Option<u64> {
        self.builder.borrow().constant(self.reg)
    }

    /// The number, if this is a float constant.
    pub fn float_constant(self) -> Option<f64> {
        let bits = self.constant()?;
        Some(self.by_kind(f32::from_bits(bits as u32).into(), f64::from_bits(bits)))
    }

    /// Whether this is computed for every lane on every trip of the innermost loop.
    pub fn is_hot(self) -> bool {
        let builder = self.builder.borrow();
        builder.is_varying(self.reg) && !builder.is_invariant(self.reg)
    }

    /// `narrow` if this has 32 bits, and `wide` if it has 64.
    pub fn by_kind<T>(self, narrow: T, wide: T) -> T {
        if self.kind().bits() == 32 { narrow } else { wide }
    }

    /// The width of the mantissa field of a float as wide as this.
    pub fn mantissa_bits(self) -> i64 {
        self.by_kind(23, 52)
    }

    /// The exponent bias of a float as wide as this.
    pub fn bias(self) -> i64 {
        self.by_kind(127, 1023)
    }

    /// The position of the sign bit.
    pub fn top_bit(self) -> i64 {
        self.by_kind(31, 63)
    }

    /// Whether the machine has estimate instructions for this kind.
    pub fn has_estimates(self) -> bool {
        self.kind() == Kind::F32 && self.machine().estimates
    }

    pub fn float(self, kind: Kind, value: f64) -> Self {
        self.build(|b| b.float(kind, value))
    }

    pub fn int(self, kind: Kind, value: i64) -> Self {
        self.build(|b| b.int(kind, value))
    }

    /// A constant of this kind.
    pub fn like(self, number: impl Operand<'a>) -> Self {
        number.beside(self)
    }

    pub fn unary(self, op: Unary) -> Self {
        self.build(|b| b.unary(op, self.reg))
    }

    pub fn binary(self, op: Binary, other: impl Operand<'a>) -> Self {
        let other = other.beside(self).reg;
        self.build(|b| b.binary(op, self.reg, other))
    }

    methods!(binary Binary: min Min, max Max, min_unsigned MinUnsigned, max_unsigned MaxUnsigned);
    methods!(binary Binary: shr_signed ShiftRight);
    methods!(compare Relation: eq Eq, ne Ne, lt Lt, le Le, below LtUnsigned);

    pub fn gt(self, other: impl Operand<'a>) -> Self {
        other.beside(self).lt(self)
    }

    pub fn ge(self, other: impl Operand<'a>) -> Self {
        other.beside(self).le(self)
    }

    pub fn clamp(self, low: f64, high: f64) -> Self {
        self.max(low).min(high)
    }

    pub fn abs(self) -> Self {
        self.unary(Unary::Abs)
    }

    pub fn is_nan(self) -> Self {
        self.ne(self)
    }

    pub fn is_infinite(self) -> Self {
        self.abs().eq(f64::INFINITY)
    }

    pub fn is_finite(self) -> Self {
        self.abs().lt(f64::INFINITY)
    }

    /// `self * factor + addend`, rounded once.
    pub fn fma(self, factor: impl Operand<'a>, addend: impl Operand<'a>) -> Self {
        let (factor, addend) = (factor.beside(self).reg, addend.beside(self).reg);
        self.build(|b| b.fma(self.reg, factor, addend))
    }

    /// The polynomial with these coefficients, lowest first.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        let terms = coefficients.iter().rev().map(|&coefficient| self.like(coefficient));
        terms.reduce(|sum, term| sum.fma(self, term)).unwrap_or(self)
    }

    /// `other` where `condition` holds, and `self` elsewhere.
    pub fn unless(self, condition: Self, other: impl Operand<'a>) -> Self {
        let other = other.beside(self).reg;
        self.build(|b| b.select(condition.reg, other, self.reg))
    }

    /// `self` where `condition` holds, and `other` elsewhere.
    pub fn provided(self, condition: Self, other: impl Operand<'a>) -> Self {
        other.beside(self).unless(condition, self)
    }

    pub fn cast(self, cast: Cast, to: Kind) -> Self {
        self.build(|b| b.cast(cast, self.reg, to))
    }

    /// The nearest value of another kind; see [`Cast::Value`].
    pub fn to(self, kind: Kind) -> Self {
        self.cast(Cast::Value, kind)
    }

    /// The same bits as an integer.
    pub fn bits(self) -> Self {
        self.cast(Cast::Bits, self.kind().integer())
    }

    /// The same bits as a float.
    pub fn as_float(self) -> Self {
        self.cast(Cast::Bits, self.by_kind(Kind::F32, Kind::F64))
    }

    /// The sign bit alone, as an integer.
    pub fn sign_bit(self) -> Self {
        self.bits() & (1 << self.top_bit())
    }

    /// This float, negated where the top bit of `sign` is set.
    pub fn times_sign(self, sign: Self) -> Self {
        (self.bits() ^ sign.sign_bit()).as_float()
    }

    /// Whether this condition holds in any lane.
    pub fn any(self) -> Self {
        self.build(|b| b.expr(Expr::Any(self.reg)))
    }

    /// This value, made varying if `other` is.
    pub fn varying_as(self, other: Self) -> Self {
        self.build(|b| if b.is_varying(other.reg) { b.splat(self.reg) } else { self.reg })
    }

    /// What `repair` gives if this condition holds in any lane, and otherwise `usual`. In the
    /// lanes where it does not hold, `repair` must give `usual`.
    pub fn rarely<const N: usize>(
        self,
        usual: [Self; N],
        repair: impl FnOnce() -> [Self; N],
    ) -> [Self; N] {
        let needed = self.any();
        match needed.constant() {
            Some(0) => return usual,
            Some(_) => return repair(),
            None => self.builder.borrow_mut().begin_arm(),
        }
        let yields = repair().map(|value| value.reg);
        let mut b = self.builder.borrow_mut();
        let then = b.end_arm(&yields);
        let otherwise = Arm { body: Vec::new(), yields: usual.map(|value| value.reg).to_vec() };
        let results = b.choose(needed.reg, then, otherwise);
        std::array::from_fn(|i| self.with(results[i]))
    }

    /// Applies `step` to `inits`, and again for as long as the condition it gives holds in any lane.
    pub fn iterate<const N: usize>(
        inits: [Self; N],
        step: impl FnOnce([Self; N]) -> ([Self; N], Self),
    ) -> [Self; N] {
        let (first, regs) = (inits[0], |values: [Self; N]| values.map(|value| value.reg));
        let current: Regs = first.builder.borrow_mut().begin_loop(&regs(inits));
        let values = std::array::from_fn(|i| first.with(current[i]));
        let (next, repeat) = step(values);
        let repeat = repeat.any().reg;
        first.builder.borrow_mut().end_loop(&regs(inits), &current, &regs(next), repeat);
        values
    }
}

macro_rules! operators {
    ($($operator:ident $name:ident $variant:ident),*) => {
        $(impl<'a, T: Operand<'a>> ops::$operator<T> for Value<'a> {
            type Output = Self;

            fn $name(self, other: T) -> Self {
                self.binary(Binary::$variant, other)
            }
        })*
    };
}

operators!(Add add Add, Sub sub Sub, Mul mul Mul, BitAnd bitand And, BitOr bitor Or);
operators!(BitXor bitxor Xor, Shl shl ShiftLeft, Shr shr ShiftRightUnsigned);

impl<'a> ops::Sub<Value<'a>> for f64 {
    type Output = Value<'a>;

    fn sub(self, other: Value<'a>) -> Value<'a> {
        other.like(self) - other
    }
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        if self.kind().is_float() { self.unary(Unary::Neg) } else { self.like(0) - self }
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    fn not(self) -> Self {
        self ^ -1
    }
}
