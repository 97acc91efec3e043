//! The loops of a tile program, and how they are cut into axes.
//!
//! Loops start as few and as long as can be. Where a view then has to divide an axis, that axis is
//! cut in two and the translation starts again, so that the division goes away.

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::position::Position;
use super::translate::Translator;
use super::{Axis, AxisSet, Role, Variable, set_of};
use crate::index::Meaning;

/// Axes are no longer cut once there are this many.
const MAX_CUT_AXES: usize = 16;

/// Names a loop from one translation to the next: its extent, and how many such came before it.
type LoopName = (usize, usize);
/// For each loop, the increasing steps at which it is cut; each divides the next.
pub(super) type Cuts = FxHashMap<LoopName, Vec<usize>>;

/// Consecutive axes that together walk one extent.
pub(super) struct Loop {
    name: LoopName,
    role: Role,
    axes: Range<usize>,
    position: Position,
}

impl Translator<'_> {
    /// Adds a loop within those of the domain.
    pub fn domain_loop(&mut self, extent: usize, role: Role) -> Position {
        let first = self.tile.axes.len();
        let position = self.new_loop(extent, role);
        self.tile.domain.extend(first..self.tile.axes.len());
        position
    }

    /// A loop for a reduction, which uses none of the `busy` axes; its own are added to them and to
    /// `along`. Reductions share loops where they can, so that they share expressions too.
    pub fn reduction_loop(
        &mut self,
        extent: usize,
        busy: &mut AxisSet,
        along: &mut Vec<usize>,
    ) -> Position {
        let is_free = |other: &Loop| set_of(other.axes.clone()) & *busy == 0;
        let suits =
            |other: &Loop| other.name.0 == extent && other.role == Role::Reduced && is_free(other);
        let chosen = self.loops.iter().position(suits).unwrap_or_else(|| {
            self.new_loop(extent, Role::Reduced);
            self.loops.len() - 1
        });
        let chosen = &self.loops[chosen];
        *busy |= set_of(chosen.axes.clone());
        along.extend(chosen.axes.clone());
        chosen.position.clone()
    }

    fn new_loop(&mut self, extent: usize, role: Role) -> Position {
        let name = (extent, self.loops.iter().filter(|other| other.name.0 == extent).count());
        let cuts = self.cuts.get(&name).map_or(&[][..], Vec::as_slice);
        let (first, mut above, mut digits) = (self.tile.axes.len(), extent, Vec::new());
        for &step in cuts.iter().rev().chain([&1]).filter(|_| extent > 1) {
            let (axis, extent) = (self.tile.axes.len(), above / step);
            self.tile.axes.push(Axis { extent, role });
            let index =
                self.tile.atoms.variable(Variable::Axis(axis), extent as i64 - 1, 1 << axis);
            digits.push(Position::digit(index, extent));
            above = step;
        }
        let position = Position::join(&digits);
        let axes = first..self.tile.axes.len();
        self.loops.push(Loop { name, role, axes, position: position.clone() });
        position
    }

    /// The cuts of this translation and as many more as there is room for; `None` if none would help.
    pub fn more_cuts(&self) -> Option<Cuts> {
        let room = MAX_CUT_AXES.saturating_sub(self.tile.axes.len());
        let (mut cuts, mut added) = (self.cuts.clone(), 0);
        for (name, step) in self.wanted_cuts() {
            let steps = cuts.entry(name).or_default();
            let nests =
                |&other: &usize| other != step && other.max(step).is_multiple_of(other.min(step));
            if added < room && steps.iter().all(nests) {
                steps.insert(steps.partition_point(|&other| other < step), step);
                added += 1;
            }
        }
        (added > 0).then_some(cuts)
    }

    /// The cuts that would remove or shrink a division.
    fn wanted_cuts(&self) -> Vec<(LoopName, usize)> {
        let (atoms, axes) = (&self.tile.atoms, &self.tile.axes);
        let mut wanted = Vec::new();
        for meaning in atoms.meanings() {
            let Meaning::Quotient(dividend, divisor) = meaning else { continue };
            for &(atom, coefficient) in dividend.terms.iter().filter(|term| divisor % term.1 == 0) {
                let Meaning::Variable(Variable::Axis(axis), _) = *atoms.meaning(atom) else {
                    continue;
                };
                let Axis { extent, role } = axes[axis];
                let inner = (divisor / coefficient).unsigned_abs() as usize;
                if inner < extent
                    && extent.is_multiple_of(inner)
                    && role != Role::Scanned
                    && let Some(owner) = self.loops.iter().find(|owner| owner.axes.contains(&axis))
                {
                    let below: usize =
                        axes[axis + 1..owner.axes.end].iter().map(|axis| axis.extent).product();
                    wanted.push((owner.name, inner * below));
                }
            }
        }
        wanted
    }
}
