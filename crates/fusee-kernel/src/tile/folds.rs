//! Reductions, windows, scans, products and convolutions as folds.

use fusee_graph::{
    Binary, Conv, DType, Dims, Dot, Elementwise, Node, Op, Region, Scalar, Value, Window,
    other_dims, pick,
};
use fusee_plan::accumulator;

use super::position::Position;
use super::translate::{Site, SiteId, Translator};
use super::{AxisSet, Combiner, Expr, ExprId, Fold, Role, Tests, set_of};
use crate::index::Index;

/// The loops of a fold that is being made.
struct Loops {
    busy: AxisSet,
    along: Vec<usize>,
}

impl Translator<'_> {
    /// If the graph holds a scan, adds its loops to the domain, the scanned one innermost, and gives
    /// the position that they walk.
    pub(super) fn scan_domain(&mut self) -> Option<Position> {
        let graph = self.graph;
        let (shape, dim, reverse) = graph.nodes().iter().find_map(|node| match node.op {
            Op::Scan { dim, reverse, .. } => Some((&graph.ty(node.args[0]).shape, dim, reverse)),
            _ => None,
        })?;
        let outer = self.domain_loop(shape[..dim].iter().product(), Role::Parallel);
        let inner = self.domain_loop(shape[dim + 1..].iter().product(), Role::Parallel);
        let step = self.domain_loop(shape[dim], Role::Scanned).flat();
        let index = if reverse { -step + (shape[dim] as i64 - 1) } else { step };
        Some(Position::join([&outer, &Position::digit(index, shape[dim]), &inner]))
    }

    /// The results of `node` at `site`.
    pub(super) fn fold(&mut self, node: &Node, site: SiteId) -> Vec<ExprId> {
        let site = self.at(site);
        let atoms = &self.tile.atoms;
        let busy = site
            .guard
            .iter()
            .fold(atoms.tags(&site.position.flat()), |busy, test| busy | atoms.tags(test));
        let mut loops = Loops { busy, along: Vec::new() };
        let mut tests = Tests::new();
        let (at, combiner) = match &node.op {
            Op::Dot(dot) => return vec![self.dot(dot, node, &site, loops)],
            Op::Conv(conv) => return vec![self.conv(conv, node, &site, loops)],
            Op::Reduce(dims, combiner) => {
                (self.reduced(dims, node.args[0], &site, &mut loops), combiner)
            }
            Op::ReduceWindow(windows, combiner) => {
                let (mut at, mut shape) =
                    (site.position.clone(), self.graph.ty(node.result(0)).shape.clone());
                for (dim, window) in
                    windows.iter().enumerate().filter(|(_, window)| **window != Window::UNIT)
                {
                    let extent = self.graph.ty(node.args[0]).shape[dim];
                    self.remap(&mut at, &mut shape, dim, extent, |this, index| {
                        this.slide(window, index, extent, &mut loops, &mut tests).0
                    });
                }
                (at, combiner)
            }
            Op::Scan { combiner, .. } => {
                let scanned = self
                    .tile
                    .domain
                    .last()
                    .filter(|&&axis| self.tile.axes[axis].role == Role::Scanned);
                loops.along.extend(scanned);
                (site.position.clone(), combiner)
            }
            other => unreachable!("{} is not a fold", other.name()),
        };
        self.combine(node, combiner, &Site { position: at, guard: site.guard }, &tests, loops)
    }

    /// The position in `input` that a reduction over `dims` reads.
    fn reduced(
        &mut self,
        dims: &[usize],
        input: Value,
        site: &Site,
        loops: &mut Loops,
    ) -> Position {
        let shape = &self.graph.ty(input).shape;
        let mut runs: Vec<(bool, usize)> = Vec::new();
        for dim in (0..shape.len()).filter(|&dim| shape[dim] != 1) {
            match runs.last_mut() {
                Some((reduced, extent)) if *reduced == dims.contains(&dim) => *extent *= shape[dim],
                _ => runs.push((dims.contains(&dim), shape[dim])),
            }
        }
        let kept: Dims =
            runs.iter().map(|&(reduced, extent)| if reduced { 1 } else { extent }).collect();
        let mut parts = site.position.split(&kept, &mut self.tile.atoms);
        for (part, &(_, extent)) in parts.iter_mut().zip(&runs).filter(|(_, run)| run.0) {
            *part = self.reduction_loop(extent, &mut loops.busy, &mut loops.along);
        }
        Position::join(&parts)
    }

    /// Adds the loop over the window at `index`. Gives the index among `extent` that it reads,
    /// adding the tests that there is one, and the position within the window.
    fn slide(
        &mut self,
        window: &Window,
        index: Index,
        extent: usize,
        loops: &mut Loops,
        tests: &mut Tests,
    ) -> (Index, Position) {
        let tap = self.reduction_loop(window.size, &mut loops.busy, &mut loops.along);
        let dilated =
            index * window.stride as i64 + &(tap.flat() * window.dilation as i64) - window.low;
        (self.undilate(dilated, extent, window.input_dilation, tests), tap)
    }

    /// Folds the inputs of `node` at `site`, where `tests` hold, with its initial values.
    fn combine(
        &mut self,
        node: &Node,
        region: &Region,
        site: &Site,
        tests: &Tests,
        loops: Loops,
    ) -> Vec<ExprId> {
        let (inputs, inits) = node.args.split_at(node.args.len() / 2);
        let inits: Vec<ExprId> = inits.iter().map(|&init| self.scalar(init)).collect();
        let running = matches!(node.op, Op::Scan { .. });
        let operand = |this: &mut Self, input: Value, start: ExprId| {
            let inside = |this: &mut Self, guard: &Tests| {
                let element = this.element_at(input, site.position.clone(), guard);
                this.convert(element, this.tile.node(start).dtype)
            };
            this.within(tests, &site.guard, inside, |_, _| start)
        };
        let Some((op, identity)) = region.as_monoid() else {
            let operands = inputs
                .iter()
                .zip(&inits)
                .map(|(&input, &init)| operand(self, input, init))
                .collect();
            return self.add_fold(
                loops,
                operands,
                inits,
                Combiner::Region(region.clone()),
                running,
            );
        };

        // Sums and products of narrow floats round once. The initial value counts once, so only one
        // that is harmless to repeat starts each partial result.
        let arithmetic = matches!(op, Binary::Add | Binary::Mul | Binary::Xor);
        let wide = if arithmetic && identity.dtype.is_narrow_float() {
            DType::F32
        } else {
            identity.dtype
        };
        let neutral = match self.tile.node(inits[0]).expr {
            Expr::Constant(init) => init == identity || op == Binary::Add && init.bits == 0,
            _ => false,
        };
        let init = self.convert(inits[0], wide);
        let start = match op.identity(wide) {
            Some(identity) if (running || arithmetic) && !neutral => self.constant(identity),
            _ => init,
        };
        let operands = vec![operand(self, inputs[0], start)];
        let mut result =
            self.add_fold(loops, operands, vec![start], Combiner::Monoid(op), running)[0];
        if start != init && !running {
            result =
                self.expr(Expr::Apply(Elementwise::Binary(op), [init, result][..].into()), wide);
        }
        vec![self.convert(result, identity.dtype)]
    }

    fn dot(&mut self, dot: &Dot, node: &Node, site: &Site, mut loops: Loops) -> ExprId {
        let graph = self.graph;
        let parts = site.position.split(&graph.ty(node.result(0)).shape, &mut self.tile.atoms);
        let summed: Vec<Position> = pick(&graph.ty(node.args[0]).shape, &dot.contracted[0])
            .into_iter()
            .map(|extent| self.reduction_loop(extent, &mut loops.busy, &mut loops.along))
            .collect();
        let mut free = parts[dot.batch[0].len()..].iter();
        let [lhs, rhs] = [0, 1].map(|side| {
            let mut along = vec![Position::default(); graph.ty(node.args[side]).rank()];
            let others = other_dims(along.len(), &[&dot.batch[side], &dot.contracted[side]]);
            let given =
                dot.batch[side].iter().zip(&parts).chain(dot.contracted[side].iter().zip(&summed));
            given
                .chain(others.iter().zip(&mut free))
                .for_each(|(&dim, part)| along[dim] = part.clone());
            self.element_at(node.args[side], Position::join(&along), &site.guard)
        });
        self.sum_products(loops, [lhs, rhs], dot.dtype)
    }

    fn conv(&mut self, conv: &Conv, node: &Node, site: &Site, mut loops: Loops) -> ExprId {
        let graph = self.graph;
        let [input, filter, output] =
            [node.args[0], node.args[1], node.result(0)].map(|value| &graph.ty(value).shape);
        let parts = site.position.split(output, &mut self.tile.atoms);
        let (batch, feature) = (&parts[conv.output_dims[0]], &parts[conv.output_dims[1]]);
        let groups = conv.feature_groups * conv.batch_groups;
        let group =
            feature.split(&[groups, feature.count() / groups], &mut self.tile.atoms).swap_remove(0);
        let grouped = |by: usize, part: &Position| {
            Position::join((by > 1).then_some(&group).into_iter().chain([part]))
        };

        let (mut at, mut tap) =
            (vec![Position::default(); input.len()], vec![Position::default(); input.len()]);
        let mut tests = Tests::new();
        for (spatial, window) in conv.windows.iter().enumerate() {
            let (dim, index) =
                (conv.input_dims[spatial + 2], parts[conv.output_dims[spatial + 2]].flat());
            let (index, within) = self.slide(window, index, input[dim], &mut loops, &mut tests);
            (at[dim], tap[conv.filter_dims[spatial + 2]]) =
                (Position::digit(index, input[dim]), within);
        }
        let channel =
            self.reduction_loop(filter[conv.filter_dims[1]], &mut loops.busy, &mut loops.along);
        at[conv.input_dims[0]] = grouped(conv.batch_groups, batch);
        at[conv.input_dims[1]] = grouped(conv.feature_groups, &channel);
        (tap[conv.filter_dims[0]], tap[conv.filter_dims[1]]) = (feature.clone(), channel);

        // Not every narrow type has a zero to pad with.
        let zero = Scalar::from_int(accumulator(graph.ty(node.args[0]).dtype, conv.dtype), 0);
        let inside = |this: &mut Self, guard: &Tests| {
            let element = this.element_at(node.args[0], Position::join(&at), guard);
            this.convert(element, zero.dtype)
        };
        let signal = self.within(&tests, &site.guard, inside, |this, _| this.constant(zero));
        let weight = self.element_at(node.args[1], Position::join(&tap), &site.guard);
        self.sum_products(loops, [signal, weight], conv.dtype)
    }

    fn sum_products(&mut self, loops: Loops, factors: [ExprId; 2], dtype: DType) -> ExprId {
        let wide = accumulator(self.tile.node(factors[0]).dtype, dtype);
        let operands = factors.map(|factor| self.convert(factor, wide)).to_vec();
        let zero = self.constant(Scalar::from_int(wide, 0));
        let sum = self.add_fold(loops, operands, vec![zero], Combiner::Products, false)[0];
        self.convert(sum, dtype)
    }

    fn add_fold(
        &mut self,
        loops: Loops,
        operands: Vec<ExprId>,
        starts: Vec<ExprId>,
        combiner: Combiner,
        running: bool,
    ) -> Vec<ExprId> {
        let Loops { busy, along } = loops;
        let (id, running) = (self.tile.folds.len(), running && !along.is_empty());
        let bound = set_of(along.iter().copied());
        let inputs = || operands.iter().chain(&starts).map(|&input| self.tile.node(input));
        let axes =
            if running { busy } else { inputs().fold(0, |axes, input| axes | input.axes) & !bound };
        let folds = inputs().fold(1 << id, |folds, input| folds | input.folds);
        let mut results = Vec::new();
        for (component, &start) in starts.iter().enumerate() {
            let result = self.expr(Expr::Folded(id, component), self.tile.node(start).dtype);
            let node = &mut self.tile.nodes[result.0 as usize];
            (node.axes, node.folds) = (axes, folds);
            results.push(result);
        }
        self.tile.folds.push(Fold {
            along,
            operands,
            starts,
            combiner,
            results: results.clone(),
            running,
        });
        results
    }
}
