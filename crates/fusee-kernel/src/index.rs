//! Index arithmetic: sums of multiples of atoms, where an atom is a bounded variable, or a quotient
//! or remainder of such a sum by a constant.
//!
//! Bounds are always true bounds, and each simplification holds for every value within them.

use std::hash::Hash;
use std::ops::{Add, Mul, Neg, Sub};

use rustc_hash::FxHashMap;
use smallvec::SmallVec;

/// An entry of [`Atoms`]. Every atom is at least zero.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Atom(u32);

/// `constant + sum(coefficient * atom)`.
#[derive(Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Index {
    /// By increasing atom, with no coefficient of zero.
    pub terms: SmallVec<[(Atom, i64); 4]>,
    pub constant: i64,
}

// A derived clone would copy the terms one at a time.
impl Clone for Index {
    #[inline]
    fn clone(&self) -> Index {
        Index { terms: SmallVec::from_slice(&self.terms), constant: self.constant }
    }
}

impl From<i64> for Index {
    fn from(constant: i64) -> Index {
        Index { terms: SmallVec::new(), constant }
    }
}

impl From<Atom> for Index {
    fn from(atom: Atom) -> Index {
        Index { terms: [(atom, 1)].into_iter().collect(), constant: 0 }
    }
}

impl Add<&Index> for Index {
    type Output = Index;

    fn add(mut self, other: &Index) -> Index {
        self.constant += other.constant;
        for &(atom, coefficient) in &other.terms {
            match self.terms.binary_search_by_key(&atom, |term| term.0) {
                Ok(at) if self.terms[at].1 == -coefficient => _ = self.terms.remove(at),
                Ok(at) => self.terms[at].1 += coefficient,
                Err(at) => self.terms.insert(at, (atom, coefficient)),
            }
        }
        self
    }
}

impl Add<i64> for Index {
    type Output = Index;

    fn add(mut self, constant: i64) -> Index {
        self.constant += constant;
        self
    }
}

impl Sub<i64> for Index {
    type Output = Index;

    fn sub(self, constant: i64) -> Index {
        self + -constant
    }
}

impl Mul<i64> for Index {
    type Output = Index;

    fn mul(mut self, factor: i64) -> Index {
        self.constant *= factor;
        self.terms.retain(|term| {
            term.1 *= factor;
            factor != 0
        });
        self
    }
}

impl Neg for Index {
    type Output = Index;

    fn neg(self) -> Index {
        self * -1
    }
}

impl Index {
    /// The greatest power of two, up to `limit`, that always divides the index.
    pub fn alignment(&self, limit: u32) -> u32 {
        let bits =
            self.terms.iter().fold(self.constant | i64::from(limit), |bits, term| bits | term.1);
        1 << bits.trailing_zeros()
    }
}

/// What an atom stands for. A dividend is never negative.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Meaning<V> {
    /// A variable with its greatest value.
    Variable(V, i64),
    Quotient(Index, i64),
    Remainder(Index, i64),
}

struct Entry<V> {
    meaning: Meaning<V>,
    max: i64,
    tags: u64,
}

/// Whether an index is at least zero.
pub(crate) enum Sign {
    Always,
    Never,
    /// Exactly when this simpler index is.
    When(Index),
}

/// The atoms of some indices, over variables of type `V`. A variable carries a set of *tags*, which
/// pass to whatever is computed from it.
pub(crate) struct Atoms<V> {
    entries: Vec<Entry<V>>,
    known: FxHashMap<Meaning<V>, Atom>,
}

impl<V> Default for Atoms<V> {
    fn default() -> Self {
        Atoms { entries: Vec::new(), known: FxHashMap::default() }
    }
}

impl<V: Clone + Eq + Hash> Atoms<V> {
    /// A variable that lies between zero and `max`.
    pub fn variable(&mut self, variable: V, max: i64, tags: u64) -> Index {
        if max == 0 {
            Index::default()
        } else {
            self.intern(Meaning::Variable(variable, max), max, tags)
        }
    }

    pub fn meaning(&self, atom: Atom) -> &Meaning<V> {
        &self.entries[atom.0 as usize].meaning
    }

    pub fn meanings(&self) -> impl Iterator<Item = &Meaning<V>> {
        self.entries.iter().map(|entry| &entry.meaning)
    }

    pub fn atom_tags(&self, atom: Atom) -> u64 {
        self.entries[atom.0 as usize].tags
    }

    pub fn tags(&self, index: &Index) -> u64 {
        index.terms.iter().fold(0, |tags, &(atom, _)| tags | self.atom_tags(atom))
    }

    /// The least and greatest value.
    pub fn bounds(&self, index: &Index) -> (i64, i64) {
        index.terms.iter().fold(
            (index.constant, index.constant),
            |(low, high), &(atom, coefficient)| {
                let reach = coefficient.saturating_mul(self.entries[atom.0 as usize].max);
                (low.saturating_add(reach.min(0)), high.saturating_add(reach.max(0)))
            },
        )
    }

    /// The quotient, rounded down, and the remainder by a positive `divisor`.
    pub fn divide(&mut self, index: &Index, divisor: i64) -> (Index, Index) {
        let (whole, rest) = self.separate(index, divisor);
        let most = self.bounds(&rest).1;
        if most < divisor {
            return (whole, rest);
        }
        if let Some((factor, coarse, fine)) = self.coarsen(&rest, divisor) {
            let (quotient, remainder) = self.divide(&coarse, divisor / factor);
            return (whole + &quotient, remainder * factor + &fine);
        }
        let tags = self.tags(&rest);
        let quotient = self.intern(Meaning::Quotient(rest.clone(), divisor), most / divisor, tags);
        (whole + &quotient, self.intern(Meaning::Remainder(rest, divisor), divisor - 1, tags))
    }

    /// `index` with each quotient and remainder that add up to their dividend replaced by it.
    pub fn recombine(&self, mut index: Index) -> Index {
        let difference = |index: &Index, &(atom, coefficient): &(Atom, i64)| {
            let Meaning::Remainder(dividend, divisor) = self.meaning(atom) else { return None };
            let quotient = *self.known.get(&Meaning::Quotient(dividend.clone(), *divisor))?;
            let parts = Index::from(quotient) * *divisor + &Index::from(atom);
            index
                .terms
                .contains(&(quotient, coefficient * divisor))
                .then(|| (-parts + dividend) * coefficient)
        };
        while let Some(difference) = index.terms.iter().find_map(|term| difference(&index, term)) {
            index = index + &difference;
        }
        index
    }

    /// When `index >= 0`. Terms too small to change the answer are left out.
    pub fn sign(&self, index: &Index) -> Sign {
        match self.bounds(index) {
            (0.., _) => Sign::Always,
            (_, ..0) => Sign::Never,
            _ => Sign::When(
                self.coarsen(index, 0).map_or_else(|| index.clone(), |(_, coarse, _)| coarse),
            ),
        }
    }

    /// `(whole, rest)` such that `index = unit * whole + rest`, with the least `rest` below `unit`
    /// and not negative.
    fn separate(&self, index: &Index, unit: i64) -> (Index, Index) {
        let (mut whole, mut rest) = (Index::default(), Index::from(index.constant));
        for &(atom, coefficient) in &index.terms {
            match coefficient % unit {
                0 => whole.terms.push((atom, coefficient / unit)),
                _ => rest.terms.push((atom, coefficient)),
            }
        }
        whole.constant = self.bounds(&rest).0.div_euclid(unit);
        rest.constant -= whole.constant * unit;
        (whole, rest)
    }

    /// `(factor, coarse, fine)` for the greatest proper factor of `multiple` such that
    /// `index = factor * coarse + fine`, with `fine` always from zero to below `factor`.
    fn coarsen(&self, index: &Index, multiple: i64) -> Option<(i64, Index, Index)> {
        let mut sizes: SmallVec<[i64; 8]> = index.terms.iter().map(|term| term.1.abs()).collect();
        sizes.sort_unstable();
        let mut factor = multiple;
        sizes.into_iter().rev().find_map(|size| {
            factor = gcd(factor, size);
            let (coarse, fine) =
                (factor > 1 && factor != multiple).then(|| self.separate(index, factor))?;
            (self.bounds(&fine).1 < factor).then_some((factor, coarse, fine))
        })
    }

    fn intern(&mut self, meaning: Meaning<V>, max: i64, tags: u64) -> Index {
        let atom = self.known.entry(meaning).or_insert_with_key(|meaning| {
            self.entries.push(Entry { meaning: meaning.clone(), max, tags });
            Atom(self.entries.len() as u32 - 1)
        });
        Index::from(*atom)
    }
}

fn gcd(a: i64, b: i64) -> i64 {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn value(atoms: &Atoms<usize>, index: &Index, variables: &[i64]) -> i64 {
        let of_atom = |atom| match atoms.meaning(atom) {
            Meaning::Variable(variable, _) => variables[*variable],
            Meaning::Quotient(dividend, divisor) => value(atoms, dividend, variables) / divisor,
            Meaning::Remainder(dividend, divisor) => value(atoms, dividend, variables) % divisor,
        };
        index.constant
            + index
                .terms
                .iter()
                .map(|&(atom, coefficient)| coefficient * of_atom(atom))
                .sum::<i64>()
    }

    #[test]
    fn division_and_sign_hold_for_every_value() {
        let coefficients = [-12, -4, -1, 1, 3, 4, 8, 24];
        for (a, b) in coefficients.iter().flat_map(|&a| coefficients.map(|b| (a, b))) {
            for (constant, divisor) in [(0, 8), (-5, 12), (3, 4), (-24, 16), (7, 5)] {
                let mut atoms = Atoms::default();
                let index = atoms.variable(0, 5, 0) * a + &(atoms.variable(1, 3, 0) * b) + constant;
                let (quotient, remainder) = atoms.divide(&index, divisor);
                for point in (0..24).map(|n| [n / 4, n % 4]) {
                    let exact = a * point[0] + b * point[1] + constant;
                    assert_eq!(value(&atoms, &quotient, &point), exact.div_euclid(divisor));
                    assert_eq!(value(&atoms, &remainder, &point), exact.rem_euclid(divisor));
                    let holds = match atoms.sign(&index) {
                        Sign::Always => true,
                        Sign::Never => false,
                        Sign::When(simpler) => value(&atoms, &simpler, &point) >= 0,
                    };
                    assert_eq!(holds, exact >= 0);
                }
            }
        }
    }

    #[test]
    fn digits_recombine_to_their_number() {
        let mut atoms = Atoms::default();
        let number = atoms.variable(0, 999, 0);
        let (rest, low) = atoms.divide(&number, 7);
        let (high, middle) = atoms.divide(&rest, 5);
        assert_eq!(atoms.recombine(high * 35 + &(middle * 7) + &low), number);
    }

    #[test]
    fn a_lane_within_an_aligned_tile_leaves_the_quotient() {
        let mut atoms = Atoms::default();
        let position = atoms.variable(0, 99, 0) * 32 + &atoms.variable(1, 31, 1);
        let (quotient, _) = atoms.divide(&position, 96);
        assert_eq!(atoms.tags(&quotient), 0);
    }
}
