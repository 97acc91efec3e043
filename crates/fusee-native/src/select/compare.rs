//! Comparisons of uniform integers.

use fusee_kernel::lane::Relation;

use super::{Processor, Selector};
use crate::code::{Condition, Value};

/// How a processor numbers the outcomes of a comparison. The others are their inverses.
pub struct Conditions {
    pub equal: Condition,
    pub less: Condition,
    pub greater: Condition,
    /// Less, without signs.
    pub below: Condition,
    /// Greater, without signs.
    pub above: Condition,
}

impl<P: Processor<N>, const N: usize> Selector<'_, P, N> {
    /// Sets the flags, and gives the condition that means that `a` stands in `relation` to `b`.
    pub fn integer_flags(
        &mut self,
        relation: Relation,
        wide: bool,
        a: Value,
        b: Value,
    ) -> Condition {
        let Conditions { equal, less, greater, below, above } = P::CONDITIONS;
        let (direct, reversed) = match relation {
            Relation::Eq => (equal, equal),
            Relation::Ne => (equal.inverse(), equal.inverse()),
            Relation::Lt => (less, greater),
            Relation::Le => (greater.inverse(), less.inverse()),
            Relation::LtUnsigned => (below, above),
            Relation::LeUnsigned => (above.inverse(), below.inverse()),
        };
        // An instruction can hold only its second operand.
        let (a, b, condition) =
            if self.bits(a).is_some() { (b, a, reversed) } else { (a, b, direct) };
        P::compare(self, wide, a, b);
        condition
    }
}
