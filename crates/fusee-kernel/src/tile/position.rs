//! The position of an element in a tensor, kept as a mixed-radix number.
//!
//! The digits need not match the tensor's shape, so a reshape changes nothing. They are divided or
//! merged only where an operation needs a boundary that they lack, which keeps divisions out of
//! most kernels.

use smallvec::SmallVec;

use super::Variable;
use crate::index::{Atoms, Index};

/// `(digit, radix)`, most significant first. A digit is out of range only where a guard fails.
#[derive(Clone, Debug, Default)]
pub(super) struct Position(SmallVec<[(Index, usize); 3]>);

impl Position {
    /// The position `index` among `extent`.
    pub fn digit(index: Index, extent: usize) -> Position {
        Position((extent != 1).then_some((index, extent)).into_iter().collect())
    }

    /// The position in a tensor whose dimensions have these positions.
    pub fn join<'a>(parts: impl IntoIterator<Item = &'a Position>) -> Position {
        Position(parts.into_iter().flat_map(|part| part.0.iter().cloned()).collect())
    }

    /// The number of elements of the tensor.
    pub fn count(&self) -> usize {
        self.0.iter().map(|&(_, radix)| radix).product()
    }

    /// The row-major position.
    pub fn flat(&self) -> Index {
        self.0.iter().fold(Index::default(), |flat, (digit, radix)| flat * *radix as i64 + digit)
    }

    /// Whether some digit begins at a multiple of `step` elements.
    pub fn has_boundary(&self, step: usize) -> bool {
        let mut steps = self.0.iter().rev().scan(1, |below, &(_, radix)| {
            *below *= radix;
            Some(*below)
        });
        step == 1 || steps.any(|boundary| boundary == step)
    }

    /// The position along each dimension of `shape`, which has as many elements.
    pub fn split(&self, shape: &[usize], atoms: &mut Atoms<Variable>) -> Vec<Position> {
        let mut digits = self.0.clone();
        let mut parts = vec![Position::default(); shape.len()];
        for (part, &extent) in parts.iter_mut().zip(shape).rev() {
            let mut missing = extent;
            while missing > 1 {
                let Some((mut digit, mut radix)) = digits.pop() else { break };
                while !missing.is_multiple_of(radix)
                    && !radix.is_multiple_of(missing)
                    && let Some((higher, more)) = digits.pop()
                {
                    (digit, radix) = (higher * radix as i64 + &digit, radix * more);
                }
                if radix > missing {
                    let (quotient, remainder) = atoms.divide(&digit, missing as i64);
                    digits.push((quotient, radix / missing));
                    (digit, radix) = (remainder, missing);
                }
                part.0.insert(0, (digit, radix));
                missing /= radix;
            }
        }
        parts
    }
}
