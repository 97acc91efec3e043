//! From a fused graph to a tile program: each result is traced back at the position that the
//! domain gives it.
//!
//! Loops start as few and as long as can be. Where a view then has to divide an axis, that axis is
//! cut in two and the translation starts again, so that the division goes away.

use fusee_graph::{DType, Elementwise, Graph, Op, Scalar, Value};
use fusee_plan::{Columns, Fused, element_work};
use rustc_hash::{FxBuildHasher, FxHashMap};
use smallvec::SmallVec;

use super::position::Position;
use super::{Axis, AxisSet, Cell, Expr, ExprId, Node, Role, Store, Tests, Tile, Variable};
use crate::index::{Index, Meaning, Sign};

/// Axes are no longer cut once there are this many, or after this many translations.
const MAX_CUT_AXES: usize = 16;
const MAX_ROUNDS: usize = 4;

/// Names a loop from one translation to the next: its extent, and how many such came before it.
type LoopName = (usize, usize);
/// For each loop, the increasing steps at which it is cut; each divides the next.
type Cuts = FxHashMap<LoopName, Vec<usize>>;

impl Tile {
    /// The program of `fused`, with its axes cut so that indices need as few divisions as can be.
    pub fn new(fused: &Fused) -> Tile {
        let mut cuts = Cuts::default();
        for _ in 1..MAX_ROUNDS {
            let translator = Translator::run(fused, &cuts);
            let (wanted, tile) = (translator.wanted_cuts(), translator.tile);
            let room = MAX_CUT_AXES.saturating_sub(tile.axes.len());
            let mut add = |&(name, step): &(LoopName, usize)| {
                let steps = cuts.entry(name).or_default();
                let nests = steps
                    .iter()
                    .all(|&other| other != step && other.max(step).is_multiple_of(other.min(step)));
                steps.extend(nests.then_some(step));
                steps.sort_unstable();
                nests
            };
            if wanted.iter().filter(|cut| add(cut)).take(room).count() == 0 {
                return tile;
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

/// Consecutive axes that together walk one extent.
struct Loop {
    name: LoopName,
    role: Role,
    axes: std::ops::Range<usize>,
    position: Position,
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
    cuts: &'a Cuts,
    loops: Vec<Loop>,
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
        let counts = arguments.map(|&value| graph.ty(value).count()).collect();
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
        let counts = || graph.results().iter().map(|&result| self.written(result));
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
            let is_point = self.written(result) == points;
            let (position, depth) =
                if is_point { (&point, self.tile.domain.len()) } else { (&row, row_depth) };
            self.store(output, position, Tests::new(), depth);
        }
    }

    /// How many elements of a result the kernel writes.
    pub fn written(&self, result: Value) -> usize {
        match self.graph.node(result) {
            node if node.op == Op::DynamicUpdateSlice => self.graph.ty(node.args[1]).count(),
            _ => self.graph.ty(result).count(),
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
        let set = |axes: &std::ops::Range<usize>| axes.clone().fold(0, |set, axis| set | 1 << axis);
        let suits = |other: &Loop| {
            other.name.0 == extent && other.role == Role::Reduced && set(&other.axes) & *busy == 0
        };
        let chosen = self.loops.iter().position(suits).unwrap_or_else(|| {
            self.new_loop(extent, Role::Reduced);
            self.loops.len() - 1
        });
        let chosen = &self.loops[chosen];
        *busy |= set(&chosen.axes);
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
        self.loops.push(Loop {
            name,
            role,
            axes: first..self.tile.axes.len(),
            position: position.clone(),
        });
        position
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
                let (inner, Axis { extent, role }) =
                    ((divisor / coefficient).unsigned_abs() as usize, axes[axis]);
                let owner = self.loops.iter().find(|owner| owner.axes.contains(&axis));
                if let Some(owner) = owner.filter(|_| {
                    inner < extent && extent.is_multiple_of(inner) && role != Role::Scanned
                }) {
                    let below: usize =
                        axes[axis + 1..owner.axes.end].iter().map(|axis| axis.extent).product();
                    wanted.push((owner.name, inner * below));
                }
            }
        }
        wanted
    }

    pub fn site(&mut self, position: Position, mut guard: Tests) -> SiteId {
        if position.count() == 1 {
            guard.clear();
        }
        *self.site_ids.entry((position.flat(), position.count(), guard.clone())).or_insert_with(
            || {
                self.sites.push(Site { position, guard });
                SiteId(self.sites.len() - 1)
            },
        )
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
        self.expr(
            Expr::Load(Cell {
                argument,
                index,
                guard: if harmless { Tests::new() } else { guard },
            }),
            dtype,
        )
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
