//! The two programs of a tally: its partial results wait in memory, or in registers.

use fusee_graph::{Elementwise, Node};
use fusee_plan::Columns;

use super::position::Position;
use super::translate::Translator;
use super::{Cell, Expr, Role, Store, Tests};

/// The axes of a tally that keeps its partial results in registers.
#[derive(Clone, Copy, Debug)]
pub struct Tally {
    /// If its role is `Reduced`, each row is reduced too, and a schedule must give it one step.
    pub columns: usize,
    /// The innermost of the domain. The loop that sums along it makes the other stores as well.
    pub rows: usize,
}

fn column_role(by_rows: bool) -> Role {
    if by_rows { Role::Reduced } else { Role::Parallel }
}

impl Translator<'_> {
    /// Walks the rows in order, and adds each to the results.
    pub(super) fn tally_in_memory(&mut self, shape: Columns, by_rows: bool) {
        let piece = self.domain_loop(shape.pieces, Role::Parallel);
        let row = self.domain_loop(shape.rows, Role::Ordered);
        let row_depth = self.tile.domain.len();
        let column = self.domain_loop(shape.columns, column_role(by_rows));
        let (point, depth) = (Position::join([&piece, &row, &column]), self.tile.domain.len());
        for (output, &result) in self.graph.results().iter().enumerate() {
            let node = self.graph.node(result);
            if Columns::of(self.graph, node).is_some() {
                let cell = Cell {
                    argument: self.graph.parameters().len() + output,
                    index: Position::join([&piece, &column]).flat(),
                    guard: Tests::new(),
                };
                self.add_row(node, cell, &row, &point);
            } else if self.graph.written(result) == shape.points() {
                self.store(output, &point, Tests::new(), depth);
            } else {
                self.store(output, &Position::join([&piece, &row]), Tests::new(), row_depth);
            }
        }
    }

    /// Combines the element at `point` into `cell`, which holds nothing before the first `row`.
    fn add_row(&mut self, reduce: &Node, cell: Cell, row: &Position, point: &Position) {
        let (op, identity) = reduce.op.regions()[0].as_monoid().expect("a tally applies a monoid");
        let so_far = |this: &mut Self, guard: &Tests| {
            this.expr(Expr::Reload(Cell { guard: guard.clone(), ..cell.clone() }), identity.dtype)
        };
        let init = |this: &mut Self, _: &Tests| this.scalar(reduce.args[1]);
        let before = self.within(&[row.flat() - 1], &Tests::new(), so_far, init);
        let element = self.element_at(reduce.args[0], point.clone(), &Tests::new());
        let combined = Expr::Apply(Elementwise::Binary(op), [before, element][..].into());
        let value = self.expr(combined, identity.dtype);
        self.tile.stores.push(Store { cell, value, depth: self.tile.domain.len() });
    }

    /// Walks the rows within the columns, so that the sums are ordinary folds.
    pub(super) fn tally_in_registers(&mut self, shape: Columns, by_rows: bool) {
        let piece = self.domain_loop(shape.pieces, Role::Parallel);
        let column = self.domain_loop(shape.columns, column_role(by_rows));
        let row = self.domain_loop(shape.rows, Role::Reduced);
        let depth = self.tile.domain.len();
        let [columns, rows] = [2, 1].map(|back| self.tile.domain[depth - back]);
        self.tile.tally = Some(Tally { columns, rows });
        for (output, &result) in self.graph.results().iter().enumerate() {
            if Columns::of(self.graph, self.graph.node(result)).is_some() {
                self.store(output, &Position::join([&piece, &column]), Tests::new(), depth - 1);
            } else if self.graph.written(result) == shape.points() {
                self.store(output, &Position::join([&piece, &row, &column]), Tests::new(), depth);
            } else {
                self.store(output, &Position::join([&piece, &row]), vec![-column.flat()], depth);
            }
        }
    }
}
