//! Keeps integers that are computed from `iota` as indices, whose bounds are known.
//!
//! A random generator's 64-bit counter then takes 32 bits, and a gather at such integers is a view.

use fusee_graph::{Binary, DType, Direction, Elementwise, Scalar};

use super::translate::Translator;
use super::{Expr, ExprId};
use crate::index::Index;

/// Below this, no product of two indices overflows.
const LIMIT: i64 = 1 << 31;

impl Translator<'_> {
    /// `op` of `args`.
    pub(super) fn apply(&mut self, op: Elementwise, args: &[ExprId], dtype: DType) -> ExprId {
        let simpler = self.count(op, args, dtype).or_else(|| self.regroup(op, args, dtype));
        simpler.unwrap_or_else(|| self.expr(Expr::Apply(op, args.into()), dtype))
    }

    /// `(x + a) + b` of integers as `x + (a + b)`, if only `x` varies.
    fn regroup(&mut self, op: Elementwise, args: &[ExprId], dtype: DType) -> Option<ExprId> {
        let is_fixed = |id: ExprId| self.tile.node(id).axes == 0;
        let (Expr::Apply(inner, terms), &[_, b]) = (&self.tile.node(args[0]).expr, args) else {
            return None;
        };
        let adds = op == Elementwise::Binary(Binary::Add) && *inner == op && dtype.is_integer();
        let [x, a] = adds.then(|| [terms[0], terms[1]])?;
        (!is_fixed(x) && is_fixed(a) && is_fixed(b)).then(|| {
            let fixed = self.apply(op, &[a, b], dtype);
            self.apply(op, &[x, fixed], dtype)
        })
    }

    /// An integer as an index, if it is one that lies between zero and `max`.
    pub(super) fn as_index(&self, id: ExprId, max: i64) -> Option<Index> {
        let node = self.tile.node(id);
        let index = match &node.expr {
            Expr::Position(index) => index.clone(),
            Expr::Constant(scalar) => Index::from(i64::try_from(scalar.to_int()?).ok()?),
            _ => return None,
        };
        self.fits(&index, node.dtype, max).then_some(index)
    }

    fn fits(&self, index: &Index, dtype: DType, max: i64) -> bool {
        let (low, high) = self.tile.atoms.bounds(index);
        let holds = || dtype.integer_range().is_some_and(|(_, most)| i128::from(high) <= most);
        dtype.is_integer() && low >= 0 && high <= max && holds()
    }

    fn count(&mut self, op: Elementwise, args: &[ExprId], dtype: DType) -> Option<ExprId> {
        if let (Elementwise::Select, Expr::Constant(holds)) = (op, &self.tile.node(args[0]).expr) {
            return Some(args[if holds.bits != 0 { 1 } else { 2 }]);
        }
        let operand = |position: usize| self.as_index(args[position], LIMIT - 1);
        let x = operand(0)?;
        let index = match op {
            Elementwise::Convert(_) => x,
            Elementwise::Compare(direction) => {
                let (low, high) = self.tile.atoms.bounds(&(-operand(1)? + &x));
                let holds = match direction {
                    Direction::Lt if high < 0 || low >= 0 => high < 0,
                    Direction::Ge if high < 0 || low >= 0 => low >= 0,
                    _ => return None,
                };
                return Some(self.constant(Scalar::from_int(DType::Bool, holds.into())));
            }
            Elementwise::Binary(op) => match (op, operand(1)?) {
                (Binary::Add, y) => x + &y,
                (Binary::Sub, y) => -y + &x,
                (Binary::Mul, y) if y.terms.is_empty() => x * y.constant,
                (Binary::Mul, y) if x.terms.is_empty() => y * x.constant,
                (Binary::ShiftRightLogical, y) if y.terms.is_empty() && y.constant >= 31 => {
                    Index::default()
                }
                _ => return None,
            },
            _ => return None,
        };
        if !self.fits(&index, dtype, LIMIT - 1) {
            return None;
        }
        let index = self.tile.atoms.recombine(index);
        Some(match index.terms.is_empty() {
            true => self.constant(Scalar::from_int(dtype, index.constant.into())),
            false => self.expr(Expr::Position(index), dtype),
        })
    }
}
