//! Views, gathers and scatters as index arithmetic.

use fusee_graph::{Dims, Indexing, Node, Op, Scatter, Value, other_dims};

use super::position::Position;
use super::translate::{Site, Translator};
use super::{Cell, Expr, ExprId, Role, Store, Tests, Variable};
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
            Op::Transpose(permutation) => {
                at = self.rearrange(&at, &shape, &fusee_graph::inverse(permutation))
            }
            Op::Reverse(dims) => {
                for &dim in dims {
                    self.remap(&mut at, &mut shape, dim, extent(dim), |_, index| {
                        -index + (extent(dim) as i64 - 1)
                    });
                }
            }
            Op::Slice(ranges) => {
                for (dim, range) in ranges.iter().enumerate() {
                    if range.stride == 1 || shape[dim] == 1 {
                        self.shift(
                            &mut at,
                            &mut shape,
                            dim,
                            extent(dim),
                            Index::from(range.start as i64),
                        );
                    } else {
                        self.remap(&mut at, &mut shape, dim, extent(dim), |_, index| {
                            index * range.stride as i64 + range.start as i64
                        });
                    }
                }
            }
            Op::DynamicSlice(_) => {
                at = self.block_position(&at, &shape, node.args[0], &node.args[1..])
            }
            Op::Gather(indexing, sizes) => at = self.gathered(indexing, sizes, node, site),
            Op::Concat(dim) => return self.concatenated(&node.args, *dim, 0, &shape, site),
            Op::Pad(padding) => {
                let mut tests = Tests::new();
                for (dim, pad) in padding.iter().enumerate() {
                    if pad.interior == 0 {
                        let (index, count) = self.shift(
                            &mut at,
                            &mut shape,
                            dim,
                            extent(dim),
                            Index::from(-pad.low),
                        );
                        tests.extend(range_tests(index, count));
                    } else {
                        self.remap(&mut at, &mut shape, dim, extent(dim), |this, index| {
                            this.undilate(
                                index - pad.low,
                                extent(dim),
                                pad.interior + 1,
                                &mut tests,
                            )
                        });
                    }
                }
                let inside =
                    |this: &mut Self, guard: &Tests| this.element_at(node.args[0], at, guard);
                return self
                    .within(&tests, &site.guard, inside, |this, _| this.scalar(node.args[1]));
            }
            other => unreachable!("the planner left {} inside a kernel", other.name()),
        }
        self.element_at(node.args[0], at, &site.guard)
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
    fn shift(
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
        let (index, _) = self.shift(
            &mut at,
            &mut shape.clone(),
            dim,
            extent(right),
            Index::from(-(middle as i64)),
        );
        if left.is_empty() {
            return self.element_at(right[0], at, &site.guard);
        }
        let half = |parts, start| {
            move |this: &mut Self, guard: &Tests| {
                this.concatenated(
                    parts,
                    dim,
                    start,
                    shape,
                    &Site { position: site.position.clone(), guard: guard.clone() },
                )
            }
        };
        self.within(&[index], &site.guard, half(right, middle), half(left, start))
    }

    /// The position in `whole` of the element `at` of a block of `shape` that begins at `starts`.
    pub(super) fn block_position(
        &mut self,
        at: &Position,
        shape: &[usize],
        whole: Value,
        starts: &[Value],
    ) -> Position {
        let (mut at, mut shape) = (at.clone(), Dims::from_slice(shape));
        for (dim, &extent) in self.graph.ty(whole).shape.iter().enumerate() {
            let start = self.scalar(starts[dim]);
            let offset = self.data_index(Variable::Clamped(start), extent - shape[dim]);
            self.shift(&mut at, &mut shape, dim, extent, offset);
        }
        at
    }

    fn data_index(&mut self, variable: Variable, max: usize) -> Index {
        let (Variable::Clamped(data) | Variable::Bounded(data)) = variable else {
            unreachable!("an axis is not data")
        };
        if let Some(index) = self.as_index(data, max as i64) {
            return index;
        }
        let node = self.tile.node(data);
        match (&node.expr, variable) {
            (Expr::Constant(known), Variable::Clamped(_)) => {
                Index::from(known.to_int().unwrap_or(0).clamp(0, max as i128) as i64)
            }
            _ => self.tile.atoms.variable(variable, max as i64, node.axes),
        }
    }

    fn gathered(
        &mut self,
        indexing: &Indexing,
        sizes: &[usize],
        node: &Node,
        site: &Site,
    ) -> Position {
        let parts = site.position.split(&self.graph.ty(node.result(0)).shape, &mut self.tile.atoms);
        let table = &self.graph.ty(node.args[0]).shape;
        self.table_position(
            indexing,
            table,
            node.args[1],
            &parts,
            &site.guard,
            |this, dim, start| {
                this.data_index(Variable::Clamped(start), table[dim] - sizes[dim].max(1))
            },
        )
    }

    /// The position in a table of the element of the blocks whose dimensions are at `parts`.
    /// `offset` makes the start along a dimension of the table from a component of an index vector.
    fn table_position(
        &mut self,
        indexing: &Indexing,
        table: &[usize],
        indices: Value,
        parts: &[Position],
        guard: &Tests,
        mut offset: impl FnMut(&mut Self, usize, ExprId) -> Index,
    ) -> Position {
        let mut vector: Vec<Position> = other_dims(parts.len(), &[&indexing.window_dims])
            .iter()
            .map(|&dim| parts[dim].clone())
            .collect();
        vector.insert(indexing.index_vector_dim, Position::default());
        let mut along = vec![Position::default(); table.len()];
        for (dim, &from) in
            indexing.table_window_dims(table.len()).into_iter().zip(&indexing.window_dims)
        {
            along[dim] = parts[from].clone();
        }
        for (&dim, &from) in indexing.table_batch_dims.iter().zip(&indexing.index_batch_dims) {
            along[dim] = vector[from].clone();
        }
        for (component, &dim) in indexing.indexed_dims.iter().enumerate() {
            vector[indexing.index_vector_dim] =
                Position::digit(Index::from(component as i64), indexing.indexed_dims.len());
            let start = self.element_at(indices, Position::join(&vector), guard);
            along[dim] = Position::digit(along[dim].flat() + &offset(self, dim, start), table[dim]);
        }
        for (part, &extent) in
            along.iter_mut().zip(table).filter(|(part, extent)| part.count() != **extent)
        {
            *part = Position::digit(part.flat(), extent);
        }
        Position::join(&along)
    }

    /// Adds the loops over updates of `shape`, the windows innermost, and gives their positions.
    fn scatter_domain(
        &mut self,
        scatter: &Scatter,
        shape: &[usize],
        table_rank: usize,
        index_rank: usize,
    ) -> Vec<Position> {
        let indexing = &scatter.indexing;
        let unless_unique =
            |clashes: bool, role| if clashes && !scatter.unique { role } else { Role::Parallel };
        let mut parts = vec![Position::default(); shape.len()];
        let positions = other_dims(shape.len(), &[&indexing.window_dims]);
        for (dim, source) in positions.into_iter().zip(indexing.position_dims(index_rank)) {
            let role = unless_unique(!indexing.index_batch_dims.contains(&source), Role::Ordered);
            parts[dim] = self.domain_loop(shape[dim], role);
        }
        for (&dim, along) in indexing.window_dims.iter().zip(indexing.table_window_dims(table_rank))
        {
            let role = unless_unique(indexing.indexed_dims.contains(&along), Role::Window);
            parts[dim] = self.domain_loop(shape[dim], role);
        }
        parts
    }

    /// The whole program of a scatter. Its domain is the updates, or the scan that makes them.
    pub(super) fn scatter(&mut self, scatter: &Scatter) {
        let (graph, indexing) = (self.graph, &scatter.indexing);
        let node = graph.node(graph.results()[0]);
        let (tables, rest) = node.args.split_at(node.args.len() / 2);
        let (indices, updates) = (rest[0], &rest[1..]);
        let (table, shape) = (&graph.ty(tables[0]).shape, &graph.ty(updates[0]).shape);

        let parts = match self.scan_domain() {
            Some(point) => point.split(shape, &mut self.tile.atoms),
            None => self.scatter_domain(scatter, shape, table.len(), graph.ty(indices).rank()),
        };
        let mut window = Dims::from_elem(1, table.len());
        for (&dim, along) in
            indexing.window_dims.iter().zip(indexing.table_window_dims(table.len()))
        {
            window[along] = shape[dim];
        }

        let mut guard = Tests::new();
        let at = self.table_position(
            indexing,
            table,
            indices,
            &parts,
            &Tests::new(),
            |this, dim, start| {
                let room = table[dim] - window[dim];
                let offset = this.data_index(Variable::Bounded(start), room + 1);
                guard.push(-offset.clone() + room as i64);
                offset
            },
        );
        let cell = |output: usize| Cell {
            argument: graph.parameters().len() + output,
            index: at.flat(),
            guard: guard.clone(),
        };
        let mut operands: Vec<ExprId> = (0..tables.len())
            .map(|output| self.expr(Expr::Reload(cell(output)), graph.ty(tables[output]).dtype))
            .collect();
        operands.extend(
            updates
                .iter()
                .map(|&update| self.element_at(update, Position::join(&parts), &Tests::new())),
        );

        let mut mapped: Vec<ExprId> = Vec::new();
        for step in scatter.combiner.nodes() {
            let args = step.args.iter().map(|arg| mapped[arg.index()]).collect();
            mapped.push(match step.op {
                Op::Parameter(position, _) => operands[position],
                Op::Scalar(scalar) => self.constant(scalar),
                Op::Elementwise(op) => {
                    self.expr(Expr::Apply(op, args), scatter.combiner.ty(step.result(0)).dtype)
                }
                _ => unreachable!("the planner left {} inside a combiner", step.op.name()),
            });
        }
        for (output, result) in scatter.combiner.results().iter().enumerate() {
            self.tile.stores.push(Store {
                cell: cell(output),
                value: mapped[result.index()],
                depth: self.tile.domain.len(),
            });
        }
    }
}

/// The tests that `index` is one among `count`.
fn range_tests(index: Index, count: usize) -> [Index; 2] {
    [-index.clone() + (count as i64 - 1), index]
}
