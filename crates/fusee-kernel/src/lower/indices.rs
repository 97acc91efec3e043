//! Indices as registers, and tests on them as conditions and branches.

use super::walk::Spot;
use super::{Lowering, VARYING};
use crate::element::Element;
use crate::index::{Atom, Index, Meaning, Sign};
use crate::lane::{Binary, Cast, Kind, Reg, Relation};
use crate::tile::{ExprId, Variable};

impl Lowering<'_> {
    /// An index of the tile program, at one spot.
    pub(super) fn locate(&mut self, index: &Index, spot: &Spot) -> Index {
        let mut sum = Index::from(index.constant);
        for &(atom, coefficient) in &index.terms {
            let term = match self.tile.atoms.meaning(atom) {
                Meaning::Variable(Variable::Axis(axis), _) => {
                    self.bindings[*axis].points[spot.along(*axis)].clone()
                }
                Meaning::Variable(Variable::Clamped(data), max) => {
                    self.data_index(*data, spot, *max, true)
                }
                Meaning::Variable(Variable::Bounded(data), max) => {
                    self.data_index(*data, spot, *max, false)
                }
                meaning @ (Meaning::Quotient(dividend, divisor)
                | Meaning::Remainder(dividend, divisor)) => {
                    let dividend = self.locate(dividend, spot);
                    let (quotient, remainder) = self.atoms.divide(&dividend, *divisor);
                    if matches!(meaning, Meaning::Quotient(..)) { quotient } else { remainder }
                }
            };
            sum = sum + &(term * coefficient);
        }
        sum
    }

    /// An integer element brought to at most `max`; a negative one becomes 0 if `clamp`, else `max`.
    fn data_index(&mut self, data: ExprId, spot: &Spot, max: i64, clamp: bool) -> Index {
        let Element { dtype, regs, .. } = self.element(data, spot);
        let (b, mut value) = (&mut *self.b, regs[0]);
        if max > i32::MAX.into() {
            value = b.cast(
                if dtype.is_signed() { Cast::Value } else { Cast::ZeroExtend },
                value,
                Kind::I64,
            );
        }
        if clamp && dtype.is_signed() {
            value = b.binary_int(Binary::Max, value, 0);
        }
        value = b.binary_int(Binary::MinUnsigned, value, max);
        match (b.constant(value), b.is_varying(value)) {
            (Some(known), _) => Index::from(known as i64),
            (None, varying) => self.atoms.variable(value, max, if varying { VARYING } else { 0 }),
        }
    }

    /// The narrowest kind in which the schedule wants an index computed.
    pub(super) fn kind_for(&self, index: &Index) -> Kind {
        let (low, high) = self.atoms.bounds(index);
        match self.atoms.tags(index) {
            _ if low < i32::MIN.into() || high > i32::MAX.into() => Kind::I64,
            VARYING => Kind::I32,
            _ => self.schedule.index,
        }
    }

    /// The value of an index. Its uniform terms are summed first, outermost loop first, so that
    /// as much as can be is hoisted.
    pub(super) fn index_reg(&mut self, index: &Index, kind: Kind) -> Reg {
        let mut sums = [self.b.int(kind, 0); 2];
        for &(atom, coefficient) in &index.terms {
            let value = self.atom_reg(atom);
            let value = self.b.cast(Cast::Value, value, kind);
            let term = self.b.binary_int(Binary::Mul, value, coefficient.abs());
            let sum = &mut sums[usize::from(self.b.is_varying(term))];
            *sum =
                self.b.binary(if coefficient < 0 { Binary::Sub } else { Binary::Add }, *sum, term);
        }
        let sum = self.b.add(sums[0], sums[1]);
        self.b.binary_int(Binary::Add, sum, index.constant)
    }

    fn atom_reg(&mut self, atom: Atom) -> Reg {
        let (dividend, divisor, is_remainder) = match self.atoms.meaning(atom).clone() {
            Meaning::Variable(reg, _) => return reg,
            Meaning::Quotient(dividend, divisor) => (dividend, divisor, false),
            Meaning::Remainder(dividend, divisor) => (dividend, divisor, true),
        };
        let kind = self.kind_for(&dividend);
        let (value, shift) = (self.index_reg(&dividend, kind), divisor.ilog2());
        let b = &mut *self.b;
        if divisor.count_ones() == 1 {
            return match is_remainder {
                true => b.binary_int(Binary::And, value, divisor - 1),
                false => b.binary_int(Binary::ShiftRightUnsigned, value, shift.into()),
            };
        }
        // The dividend's top bit is clear, so the rounded-up reciprocal needs no correction.
        let reciprocal = (1u128 << (kind.bits() + shift)) / divisor as u128 + 1;
        let high = b.binary_int(Binary::MulHighUnsigned, value, reciprocal as i64);
        let quotient = b.binary_int(Binary::ShiftRightUnsigned, high, shift.into());
        if !is_remainder {
            return quotient;
        }
        let multiple = b.binary_int(Binary::Mul, quotient, divisor);
        b.sub(value, multiple)
    }

    /// Those of `tests` that may go either way here; `None` if one of them fails.
    pub(super) fn undecided(&self, tests: impl IntoIterator<Item = Index>) -> Option<Vec<Index>> {
        let mut open = Vec::new();
        for test in tests {
            match self.atoms.sign(&test) {
                Sign::Always => {}
                Sign::Never => return None,
                Sign::When(test) if self.facts.contains(&test) || open.contains(&test) => {}
                Sign::When(test) => open.push(test),
            }
        }
        Some(open)
    }

    /// Whether all of `tests` hold.
    pub(super) fn condition(&mut self, tests: &[Index]) -> Reg {
        let mut all = self.b.bool(true);
        for test in tests {
            // Comparing a sum without its constant lets neighbouring points share that sum.
            let descends = test.terms.last().is_some_and(|term| term.1 < 0);
            let sum = Index { constant: 0, ..test.clone() } * if descends { -1 } else { 1 };
            let kind = self.kind_for(&sum);
            let sum = self.index_reg(&sum, kind);
            let bound = self.b.int(kind, if descends { test.constant } else { -test.constant });
            let holds = if descends {
                self.b.compare(Relation::Le, sum, bound)
            } else {
                self.b.compare(Relation::Le, bound, sum)
            };
            all = self.b.and(all, holds);
        }
        all
    }

    /// Runs `body` if uniform `tests` hold.
    pub(super) fn only_if(&mut self, tests: &[Index], body: impl FnOnce(&mut Self)) {
        let Some(open) = self.undecided(tests.iter().cloned()) else { return };
        if open.is_empty() {
            return body(self);
        }
        let condition = self.condition(&open);
        self.b.begin_arm();
        self.scoped(|this| {
            this.facts.extend(open);
            body(this);
        });
        let then = self.b.end_arm(&[]);
        self.b.choose(condition, then, Default::default());
    }
}
