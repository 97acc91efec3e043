//! From a fused graph to a tile program: each result is traced back at the position that the
//! domain gives it.

use fusee_graph::{DType, Elementwise, Graph, Op, Scalar, Value};
use fusee_plan::{Columns, Fused, element_work};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::loops::{Cuts, Loop};
use super::position::Position;
use super::{Cell, Expr, ExprId, Node, Role, Store, Tests, Tile};
use crate::index::{Index, Sign};

/// The most translations of one kernel, each with more cuts than the last.
const MAX_ROUNDS: usize = 4;

impl Tile {
    /// The program of `fused`, with its axes cut so that indices need as few divisions as can be.
    pub fn new(fused: &Fused) -> Tile {
        let mut cuts = Cuts::default();
        for _ in 1..MAX_ROUNDS {
            let translator = Translator::run(fused, &cuts);
            match translator.more_cuts() {
                Some(more) => cuts = more,
                None => return translator.tile,
            }
        }
        Translator::run(fused, &cuts).tile
    }

    /// The program of `fused`, with as few axes as can be.
    pub fn flat(fused: &Fused) -> Tile {
        Translator::run(fused, &Cuts::default()).tile
    }

    /// If `fused` is a tally, its flat program with the sums in registers. The other programs keep
    /// them in memory.
    pub fn tallied_in_registers(fused: &Fused) -> Option<Tile> {
        let ((shape, by_rows), cuts) = (Columns::tallied_by(&fused.graph)?, Cuts::default());
        let mut translator = Translator::new(fused, &cuts);
        translator.tally_in_registers(shape, by_rows);
        Some(translator.tile)
    }
}

/// An element that is asked for, and the tests that hold wherever it is used.
#[derive(Clone)]
pub(super) struct Site {
    pub position: Position,
    pub guard: Tests,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct SiteId(usize);

pub(super) struct Translator<'a> {
    pub graph: &'a Graph,
    pub tile: Tile,
    pub cuts: &'a Cuts,
    pub loops: Vec<Loop>,
    sites: Vec<Site>,
    site_ids: FxHashMap<(Index, usize, Tests), SiteId>,
    expr_ids: FxHashMap<(Expr, DType), ExprId>,
    pub elements: FxHashMap<(Value, SiteId), ExprId>,
}

impl<'a> Translator<'a> {
    fn run(fused: &'a Fused, cuts: &'a Cuts) -> Self {
        let (mut this, graph) = (Translator::new(fused, cuts), &*fused.graph);
        match (&graph.node(graph.results()[0]).op, Columns::tallied_by(graph)) {
            (Op::Scatter(scatter), _) => this.scatter(scatter),
            (_, Some((shape, by_rows))) => this.tally_in_memory(shape, by_rows),
            _ => this.stores(),
        }
        this
    }

    fn new(fused: &'a Fused, cuts: &'a Cuts) -> Self {
        let graph = &*fused.graph;
        let arguments = graph.parameters().iter().chain(graph.results());
        let board = fused.relay.map(|relay| relay.bytes / size_of::<u64>());
        let counts = arguments.map(|&value| graph.ty(value).count()).chain(board).collect();
        let size = graph.nodes().len();
        let nodes = Vec::with_capacity(size);
        Translator {
            graph,
            tile: Tile { counts, nodes, in_place: fused.in_place, ..Tile::default() },
            cuts,
            loops: Vec::new(),
            sites: Vec::new(),
            site_ids: FxHashMap::default(),
            expr_ids: FxHashMap::with_capacity_and_hasher(size, FxBuildHasher),
            elements: FxHashMap::with_capacity_and_hasher(size, FxBuildHasher),
        }
    }

    /// Walks the results in row-major order. They have one element for each point of the domain,
    /// or for each of its rows.
    fn stores(&mut self) {
        let graph = self.graph;
        let counts = || graph.results().iter().map(|&result| graph.written(result));
        let points = counts().max().unwrap_or(1);
        let is_row = |node: &&fusee_graph::Node| {
            matches!(node.op, Op::Reduce(..)) && graph.ty(node.args[0]).count() == points
        };
        let row_reductions =
            graph.nodes().iter().filter(is_row).map(|node| graph.ty(node.result(0)).count());
        let rows = counts().chain(row_reductions).min().unwrap_or(1);

        let row = self.scan_domain().unwrap_or_else(|| self.domain_loop(rows, Role::Parallel));
        let row_depth = self.tile.domain.len();
        let point = Position::join([&row, &self.domain_loop(points / rows, Role::Reduced)]);
        for (output, &result) in graph.results().iter().enumerate() {
            let is_point = graph.written(result) == points;
            let (position, depth) =
                if is_point { (&point, self.tile.domain.len()) } else { (&row, row_depth) };
            self.store(output, position, Tests::new(), depth);
        }
    }

    /// Writes the element at `position` of a result, within `depth` axes, wherever `guard` holds.
    pub fn store(&mut self, output: usize, position: &Position, guard: Tests, depth: usize) {
        let (graph, result) = (self.graph, self.graph.results()[output]);
        let node = graph.node(result);
        let (value, index) = if node.op == Op::DynamicUpdateSlice {
            let value = self.element_at(node.args[1], position.clone(), &Tests::new());
            let block = &graph.ty(node.args[1]).shape;
            (value, self.block_position(position, block, node.args[0], &node.args[2..]).flat())
        } else {
            (self.element_at(result, position.clone(), &Tests::new()), position.flat())
        };
        let cell = Cell { argument: graph.parameters().len() + output, index, guard };
        self.tile.stores.push(Store { cell, value, depth });
    }

    pub fn site(&mut self, position: Position, mut guard: Tests) -> SiteId {
        if position.count() == 1 {
            guard.clear();
        }
        let key = (position.flat(), position.count(), guard.clone());
        *self.site_ids.entry(key).or_insert_with(|| {
            self.sites.push(Site { position, guard });
            SiteId(self.sites.len() - 1)
        })
    }

    pub fn at(&self, site: SiteId) -> Site {
        self.sites[site.0].clone()
    }

    /// The element of `value` at `position`, which is in range wherever `guard` holds.
    pub fn element_at(&mut self, value: Value, position: Position, guard: &Tests) -> ExprId {
        let site = self.site(position, guard.clone());
        self.element(value, site)
    }

    /// The one element of a scalar.
    pub fn scalar(&mut self, value: Value) -> ExprId {
        self.element_at(value, Position::default(), &Tests::new())
    }

    pub fn element(&mut self, value: Value, site: SiteId) -> ExprId {
        if let Some(&known) = self.elements.get(&(value, site)) {
            return known;
        }
        let (node, dtype) = (self.graph.node(value), self.graph.ty(value).dtype);
        let expr = match &node.op {
            Op::Parameter(argument, _) => self.load(*argument, dtype, site),
            Op::Scalar(scalar) => self.constant(*scalar),
            Op::Reshape(_) => self.element(node.args[0], site),
            Op::Elementwise(op) => {
                let args: SmallVec<[ExprId; 3]> =
                    node.args.iter().map(|&arg| self.element(arg, site)).collect();
                self.apply(*op, &args, dtype)
            }
            Op::Reduce(..) | Op::ReduceWindow(..) | Op::Scan { .. } | Op::Dot(_) | Op::Conv(_) => {
                let results = self.fold(node, site);
                self.elements.extend(
                    node.results().map(|result| (result, site)).zip(results.iter().copied()),
                );
                results[node.position(value)]
            }
            _ => self.view(node, &self.at(site)),
        };
        self.elements.insert((value, site), expr);
        expr
    }

    fn load(&mut self, argument: usize, dtype: DType, site: SiteId) -> ExprId {
        let Site { position, guard } = self.at(site);
        let index = self.tile.atoms.recombine(position.flat());
        let (low, high) = self.tile.atoms.bounds(&index);
        let harmless = low >= 0 && high < position.count() as i64;
        let guard = if harmless { Tests::new() } else { guard };
        self.expr(Expr::Load(Cell { argument, index, guard }), dtype)
    }

    pub fn constant(&mut self, scalar: Scalar) -> ExprId {
        self.expr(Expr::Constant(scalar), scalar.dtype)
    }

    pub fn convert(&mut self, x: ExprId, dtype: DType) -> ExprId {
        if self.tile.node(x).dtype == dtype {
            x
        } else {
            self.expr(Expr::Apply(Elementwise::Convert(dtype), [x][..].into()), dtype)
        }
    }

    /// `inside` where all of `tests` hold, and `outside` elsewhere. Each is given the guard that
    /// holds where it is used.
    pub fn within(
        &mut self,
        tests: &[Index],
        guard: &Tests,
        inside: impl FnOnce(&mut Self, &Tests) -> ExprId,
        outside: impl FnOnce(&mut Self, &Tests) -> ExprId,
    ) -> ExprId {
        let mut open = Tests::new();
        for test in tests {
            match self.tile.atoms.sign(test) {
                Sign::Always => {}
                Sign::Never => return outside(self, guard),
                Sign::When(simpler) => open.push(simpler),
            }
        }
        let inside = inside(self, &[&guard[..], &open].concat());
        let outside = match &open[..] {
            [] => return inside,
            [only] => outside(self, &[&guard[..], &[-only.clone() - 1]].concat()),
            _ => outside(self, guard),
        };
        if inside == outside {
            inside
        } else {
            self.expr(Expr::Within(open, inside, outside), self.tile.node(inside).dtype)
        }
    }

    pub fn expr(&mut self, expr: Expr, dtype: DType) -> ExprId {
        let tile = &mut self.tile;
        *self.expr_ids.entry((expr, dtype)).or_insert_with_key(|(expr, _)| {
            let mut node = Node { expr: expr.clone(), dtype, axes: 0, folds: 0, size: 1 };
            let (index, tests, operands): (Option<&Index>, &[Index], &[ExprId]) = match expr {
                Expr::Constant(_) | Expr::Folded(..) => (None, &[], &[]),
                Expr::Position(index) => (Some(index), &[], &[]),
                Expr::Load(cell) | Expr::Reload(cell) => (Some(&cell.index), &cell.guard, &[]),
                Expr::Apply(op, args) => {
                    node.size = element_work(*op, dtype.is_complex());
                    (None, &[], args)
                }
                Expr::Within(tests, inside, outside) => (None, tests, &[*inside, *outside]),
            };
            tests.iter().chain(index).for_each(|index| node.axes |= tile.atoms.tags(index));
            for operand in operands.iter().map(|&operand| tile.node(operand)) {
                node.axes |= operand.axes;
                node.folds |= operand.folds;
                node.size = node.size.saturating_add(operand.size);
            }
            tile.nodes.push(node);
            ExprId(tile.nodes.len() as u32 - 1)
        })
    }
}
