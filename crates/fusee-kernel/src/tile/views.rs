//! Views as index arithmetic, and pads and concatenations as tests on indices.

use fusee_graph::{Dims, Node, Op, Padding, Value, inverse};

use super::position::Position;
use super::translate::{Site, Translator};
use super::{Expr, ExprId, Tests};
use crate::index::Index;

impl Translator<'_> {
    /// The element at `site` of a node that only moves elements.
    pub(super) fn view(&mut self, node: &Node, site: &Site) -> ExprId {
        let graph = self.graph;
        let ty = graph.ty(node.result(0));
        let (mut shape, mut at) = (ty.shape.clone(), site.position.clone());
        let extent = |dim: usize| graph.ty(node.args[0]).shape[dim];
        match &node.op {
            Op::Iota(dim, _) => {
                let index = self.rearrange(&at, &shape, &[*dim]).flat();
                return self.expr(Expr::Position(index), ty.dtype);
            }
            Op::Broadcast { dims, .. } => {
                let repeated = |from: &usize| extent(*from) == 1;
                let kept: Dims =
                    (0..dims.len()).filter(|from| !repeated(from)).map(|from| dims[from]).collect();
                at = self.rearrange(&at, &shape, &kept);
            }
            Op::Transpose(permutation) => at = self.rearrange(&at, &shape, &inverse(permutation)),
            Op::Reverse(dims) => {
                for &dim in dims {
                    self.remap(&mut at, &mut shape, dim, extent(dim), |_, index| {
                        -index + (extent(dim) as i64 - 1)
                    });
                }
            }
            Op::Slice(ranges) => {
                for (dim, range) in ranges.iter().enumerate() {
                    let (start, stride) = (range.start as i64, range.stride as i64);
                    if stride == 1 || shape[dim] == 1 {
                        self.shift(&mut at, &mut shape, dim, extent(dim), start.into());
                    } else {
                        self.remap(&mut at, &mut shape, dim, extent(dim), |_, index| {
                            index * stride + start
                        });
                    }
                }
            }
            Op::DynamicSlice(_) => {
                at = self.block_position(&at, &shape, node.args[0], &node.args[1..])
            }
            Op::Gather(indexing, sizes) => at = self.gathered(indexing, sizes, node, site),
            Op::Concat(dim) => return self.concatenated(&node.args, *dim, 0, &shape, site),
            Op::Pad(padding) => return self.padded(node, padding, site),
            other => unreachable!("the planner left {} inside a kernel", other.name()),
        }
        self.element_at(node.args[0], at, &site.guard)
    }

    fn padded(&mut self, node: &Node, padding: &[Padding], site: &Site) -> ExprId {
        let (graph, mut at) = (self.graph, site.position.clone());
        let (mut shape, mut tests) = (graph.ty(node.result(0)).shape.clone(), Tests::new());
        // Padding that pushes the operand out altogether may be too great for an index.
        if padding.iter().zip(&shape).any(|(pad, &extent)| pad.low.max(pad.high) >= extent as i64) {
            return self.scalar(node.args[1]);
        }
        for (dim, (pad, &extent)) in padding.iter().zip(&graph.ty(node.args[0]).shape).enumerate() {
            if pad.interior == 0 {
                let (index, count) =
                    self.shift(&mut at, &mut shape, dim, extent, (-pad.low).into());
                tests.extend(range_tests(index, count));
            } else {
                self.remap(&mut at, &mut shape, dim, extent, |this, index| {
                    this.undilate(index - pad.low, extent, pad.interior + 1, &mut tests)
                });
            }
        }
        let inside = |this: &mut Self, guard: &Tests| this.element_at(node.args[0], at, guard);
        self.within(&tests, &site.guard, inside, |this, _| this.scalar(node.args[1]))
    }

    /// The position made of these dimensions of `shape`, in this order.
    fn rearrange(&mut self, at: &Position, shape: &[usize], dims: &[usize]) -> Position {
        // Neighbours that stay neighbours, or are both dropped, need no boundary between them.
        let dims: Dims = dims.iter().copied().filter(|&dim| shape[dim] != 1).collect();
        let mut runs: Vec<(Option<usize>, usize)> = Vec::new();
        let mut previous = None;
        for dim in (0..shape.len()).filter(|&dim| shape[dim] != 1) {
            let goes_to = dims.iter().position(|&other| other == dim);
            match runs.last_mut() {
                Some((_, extent)) if previous.map(|before: usize| before + 1) == goes_to => {
                    *extent *= shape[dim]
                }
                _ => runs.push((goes_to, shape[dim])),
            }
            previous = goes_to;
        }
        let parts = at.split(&runs.iter().map(|run| run.1).collect::<Dims>(), &mut self.tile.atoms);
        let mut kept: Vec<(usize, &Position)> =
            runs.iter().zip(&parts).filter_map(|(run, part)| Some((run.0?, part))).collect();
        kept.sort_unstable_by_key(|&(goes_to, _)| goes_to);
        Position::join(kept.into_iter().map(|(_, part)| part))
    }

    /// Replaces the index along `dim` by one among `extent`.
    pub(super) fn remap(
        &mut self,
        at: &mut Position,
        shape: &mut [usize],
        dim: usize,
        extent: usize,
        map: impl FnOnce(&mut Self, Index) -> Index,
    ) {
        let around = [shape[..dim].iter().product(), shape[dim], shape[dim + 1..].iter().product()];
        let mut parts = at.split(&around, &mut self.tile.atoms);
        parts[1] = Position::digit(map(self, parts[1].flat()), extent);
        (*at, shape[dim]) = (Position::join(&parts), extent);
    }

    /// Adds `offset` to the index along `dim`, which is then one among `extent`. The dimensions
    /// after it move with it, unless they are apart already, so no boundary is needed there. Gives
    /// the index that moved, and how many values it has in range.
    pub(super) fn shift(
        &mut self,
        at: &mut Position,
        shape: &mut [usize],
        dim: usize,
        extent: usize,
        offset: Index,
    ) -> (Index, usize) {
        if extent == shape[dim] && offset == Index::default() {
            return (offset, 1);
        }
        let inner: usize = shape[dim + 1..].iter().product();
        let scale = if at.has_boundary(inner) { 1 } else { inner };
        let mut merged = [shape[..dim].iter().product(), shape[dim] * scale, inner / scale];
        let mut moved = Index::default();
        self.remap(at, &mut merged, 1, extent * scale, |_, index| {
            moved = index + &(offset * scale as i64);
            moved.clone()
        });
        shape[dim] = extent;
        (moved, extent * scale)
    }

    /// The element, among `extent` that lie `step` apart, at `index`. Adds the tests that there is one.
    pub(super) fn undilate(
        &mut self,
        index: Index,
        extent: usize,
        step: usize,
        tests: &mut Tests,
    ) -> Index {
        let (quotient, remainder) = self.tile.atoms.divide(&index, step as i64);
        tests.push(-remainder);
        tests.extend(range_tests(quotient.clone(), extent));
        quotient
    }

    /// Chooses among `parts`, the first of which begins at `start`, by halving.
    fn concatenated(
        &mut self,
        parts: &[Value],
        dim: usize,
        start: usize,
        shape: &Dims,
        site: &Site,
    ) -> ExprId {
        let graph = self.graph;
        let extent =
            |parts: &[Value]| parts.iter().map(|&part| graph.ty(part).shape[dim]).sum::<usize>();
        let (left, right) = parts.split_at(parts.len() / 2);
        let (middle, mut at) = (start + extent(left), site.position.clone());
        let offset = Index::from(-(middle as i64));
        let (index, _) = self.shift(&mut at, &mut shape.clone(), dim, extent(right), offset);
        if left.is_empty() {
            return self.element_at(right[0], at, &site.guard);
        }
        let half = |parts, start| {
            move |this: &mut Self, guard: &Tests| {
                let site = Site { position: site.position.clone(), guard: guard.clone() };
                this.concatenated(parts, dim, start, shape, &site)
            }
        };
        self.within(&[index], &site.guard, half(right, middle), half(left, start))
    }
}

/// The tests that `index` is one among `count`.
fn range_tests(index: Index, count: usize) -> [Index; 2] {
    [-index.clone() + (count as i64 - 1), index]
}
