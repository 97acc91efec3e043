//! Accesses at positions that are data: dynamic slices and updates, gathers and scatters.

use fusee_graph::{Dims, Indexing, Node, Scatter, Value, other_dims};

use super::position::Position;
use super::translate::{Site, Translator};
use super::{Cell, Expr, ExprId, Role, Store, Tests, Variable};
use crate::combiner::{self, Step};
use crate::index::Index;

impl Translator<'_> {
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

    pub(super) fn gathered(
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

        let mut operands = Vec::new();
        for (output, &table) in tables.iter().enumerate() {
            operands.push(self.expr(Expr::Reload(cell(output)), graph.ty(table).dtype));
        }
        for &update in updates {
            operands.push(self.element_at(update, Position::join(&parts), &Tests::new()));
        }
        let combined = combiner::apply(&scatter.combiner, &operands, |step| match step {
            Step::Constant(scalar) => self.constant(scalar),
            Step::Apply(op, args, dtype) => self.expr(Expr::Apply(op, args.into()), dtype),
        });
        let depth = self.tile.domain.len();
        for (output, value) in combined.into_iter().enumerate() {
            self.tile.stores.push(Store { cell: cell(output), value, depth });
        }
    }
}
