//! Spreads shardings, forwards and backwards, from the tensors that have one to those left open.
//!
//! Each use of a function is followed apart. A cut only ever gains axes, so this ends.

use std::cmp::Reverse;
use std::collections::{BTreeSet, VecDeque};

use fusee_graph::{
    Axis, Cut, Dims, Error, Graph, Node, Op, Placement, Program, Result, Sharding, Value,
};

use crate::axes::{after, common, free, merged, named, split};
use crate::layout::Layout;
use crate::rules::{Kind, Rule};

/// The most operations that a program may have, with its calls written out.
const MAX_OPERATIONS: usize = 1 << 22;

/// What propagation has decided.
pub(crate) struct Choices {
    /// With no cut left open.
    pub parameters: Vec<Sharding>,
    pub results: Vec<Sharding>,
    network: Network,
}

impl Choices {
    /// One use of a graph. They are numbered as they are entered, from the program's own graph, and
    /// the bodies of [`Placement::Once`] do not count.
    pub fn visit(&self, number: usize) -> Visit<'_> {
        Visit { network: &self.network, ids: &self.network.visits[number] }
    }
}

/// The choices for the values of a graph, at one of its uses.
#[derive(Clone, Copy)]
pub(crate) struct Visit<'a> {
    network: &'a Network,
    ids: &'a [usize],
}

impl Visit<'_> {
    fn tensor(&self, value: Value) -> &Tensor {
        &self.network.tensors[self.ids[value.index()]]
    }

    pub fn layout(&self, value: Value) -> Layout {
        Layout::of(&self.tensor(value).sharding, &self.tensor(value).shape)
    }

    /// As much of that layout as can be said in the names of the program's axes.
    pub fn named_layout(&self, value: Value) -> Layout {
        Layout::of(&self.tensor(value).closed(&self.network.ends), &self.tensor(value).shape)
    }

    /// Whether it is made from nothing, by operations that are cheap to repeat.
    pub fn is_constant(&self, value: Value) -> bool {
        self.tensor(value).constant
    }
}

pub(crate) fn choose(program: &Program) -> Result<Choices> {
    let graph = &program.graph;
    let mut network = Network::default();
    let ends = [
        (graph.parameters(), &program.parameter_shardings),
        (graph.results(), &program.result_shardings),
    ];
    let [parameters, results] = ends.map(|(values, shardings)| {
        let tensor = |(&value, given): (_, &Option<_>)| {
            network.tensor(&graph.ty(value).shape, given.as_ref())
        };
        values.iter().zip(shardings).map(tensor).collect::<Vec<_>>()
    });
    let returned = network.graph(graph, &parameters)?;
    network.equate(&returned, &results);
    for last in [Turn::Direct, Turn::Usual, Turn::Broadcast, Turn::Combined] {
        network.settle(last);
    }

    let closed =
        |ids: &[usize]| ids.iter().map(|&id| network.tensors[id].closed(&network.ends)).collect();
    Ok(Choices { parameters: closed(&parameters), results: closed(&results), network })
}

struct Tensor {
    shape: Dims,
    sharding: Sharding,
    /// Whether it is made from nothing. Each of its users may then have a copy, cut its own way.
    constant: bool,
    /// The links that it is in.
    links: Vec<usize>,
}

impl Tensor {
    /// Its final sharding. Tiles are equal, so an open cut keeps only the axes that divide it.
    /// JAX cannot name a part of an axis, so it keeps only whole ones.
    fn closed(&self, ends: &BTreeSet<usize>) -> Sharding {
        let close = |(cut, &extent): (&Cut, &usize)| {
            let axes =
                if cut.open { named(&split(&cut.axes, extent).0, ends) } else { cut.axes.clone() };
            Cut { axes, open: false }
        };
        let cuts = self.sharding.cuts.iter().zip(&self.shape).map(close).collect();
        Sharding { cuts, replicated: Vec::new(), ..self.sharding.clone() }
    }

    /// Lengthens the cut of `dim` towards `wanted`, if it may. Says whether it did.
    fn extend(&mut self, dim: usize, wanted: &[Axis]) -> bool {
        let Sharding { cuts, replicated, .. } = &mut self.sharding;
        let Some(further) = after(wanted, &cuts[dim].axes).filter(|_| cuts[dim].open) else {
            return false;
        };
        let taken: Vec<Axis> =
            cuts.iter().flat_map(|cut| &cut.axes).chain(&*replicated).copied().collect();
        let further = free(&further, &taken);
        cuts[dim].axes = merged(cuts[dim].axes.iter().chain(&further).copied());
        !further.is_empty()
    }
}

/// A rule applied to tensors.
struct Link {
    rule: Rule,
    tensors: Vec<usize>,
    turn: Turn,
}

/// When a link starts to spread axes. Whatever is spread first stays.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Turn {
    /// Elements only pass through, which leaves no choice.
    Direct,
    Usual,
    /// A broadcast: its small operand should not decide how the large result lies.
    Broadcast,
    /// The factors that operations combine over. Cutting one costs a collective, so weights that
    /// are stored that way must not take the axis of a batch.
    Combined,
}

#[derive(Default)]
struct Network {
    tensors: Vec<Tensor>,
    links: Vec<Link>,
    /// For each use of a graph, the tensor of each of its values.
    visits: Vec<Vec<usize>>,
    /// The strides at which the axes that the program names begin and end.
    ends: BTreeSet<usize>,
    operations: usize,
}

impl Network {
    fn tensor(&mut self, shape: &[usize], given: Option<&Sharding>) -> usize {
        let open = Cut { axes: Vec::new(), open: true };
        let unknown = || Sharding { cuts: vec![open; shape.len()], ..Sharding::default() };
        let mut sharding = given.cloned().unwrap_or_else(unknown);
        let axes = sharding.cuts.iter().flat_map(|cut| &cut.axes);
        self.ends.extend(axes.flat_map(|axis| [axis.stride, axis.stride * axis.size]));
        sharding.cuts.iter_mut().for_each(|cut| cut.axes = merged(cut.axes.drain(..)));
        sharding.replicated.extend(&sharding.unreduced);
        let links = Vec::new();
        self.tensors.push(Tensor { shape: shape.into(), sharding, constant: false, links });
        self.tensors.len() - 1
    }

    fn link(&mut self, mut rule: Rule, tensors: Vec<usize>, turn: Turn) {
        for (dims, &id) in rule.tensors.iter_mut().zip(&tensors) {
            match self.tensors[id].constant {
                true => dims.clear(),
                false => self.tensors[id].links.push(self.links.len()),
            }
        }
        self.links.push(Link { rule, tensors, turn });
    }

    /// Notes that each of `a` holds the elements of the same one of `b`.
    fn equate(&mut self, a: &[usize], b: &[usize]) {
        for (&a, &b) in a.iter().zip(b) {
            self.link(Rule::same(&self.tensors[a].shape), vec![a, b], Turn::Direct);
        }
    }

    /// Adds the tensors and links of `graph` applied to `args`, and gives its results.
    fn graph(&mut self, graph: &Graph, args: &[usize]) -> Result<Vec<usize>> {
        self.operations += graph.nodes().len();
        if self.operations > MAX_OPERATIONS {
            return Err(Error::limit(format!("the program has over {MAX_OPERATIONS} operations")));
        }
        let visit = self.visits.len();
        self.visits.push(Vec::new());
        let mut ids: Vec<usize> = Vec::with_capacity(graph.value_count());
        for node in graph.nodes() {
            let operands: Vec<usize> = node.args.iter().map(|arg| ids[arg.index()]).collect();
            match &node.op {
                Op::Parameter(position, _) => ids.push(args[*position]),
                Op::Call(callee) => ids.extend(self.graph(callee, &operands)?),
                Op::Barrier => ids.extend(operands),
                _ => ids.extend(self.node(graph, node, &operands)?),
            }
        }
        let results = graph.results().iter().map(|result| ids[result.index()]).collect();
        self.visits[visit] = ids;
        Ok(results)
    }

    fn node(&mut self, graph: &Graph, node: &Node, operands: &[usize]) -> Result<Vec<usize>> {
        let shape = |value| &graph.ty(value).shape[..];
        let results: Vec<usize> = node.results().map(|v| self.tensor(shape(v), None)).collect();
        match &node.op {
            Op::While([condition, body]) => {
                let state = [&results, &operands[results.len()..]].concat();
                self.equate(operands, &results);
                self.graph(condition, &state)?;
                let next = self.graph(body, &state)?;
                self.equate(&next, &results);
            }
            Op::Case(branches) => {
                for branch in branches {
                    let given = self.graph(branch, &operands[1..])?;
                    self.equate(&given, &results);
                }
            }
            Op::Placement(placement) => return self.placement(placement, operands, results),
            op => {
                let turn = match op {
                    Op::Elementwise(_) | Op::Reshape(_) | Op::Transpose(_) => Turn::Direct,
                    Op::Broadcast { shape: to, .. } => {
                        let grows = to.iter().product::<usize>() > graph.ty(node.args[0]).count();
                        if grows { Turn::Broadcast } else { Turn::Direct }
                    }
                    _ => Turn::Usual,
                };
                let made = turn != Turn::Usual || operands.is_empty();
                if made && operands.iter().all(|&id| self.tensors[id].constant) {
                    results.iter().for_each(|&id| self.tensors[id].constant = true);
                } else {
                    let values = node.args.iter().copied().chain(node.results());
                    let types: Vec<_> = values.map(|value| graph.ty(value)).collect();
                    let rule = Rule::of(op, &types, operands.len());
                    self.link(rule, [operands, &results].concat(), turn);
                }
            }
        }
        Ok(results)
    }

    /// Gives what stands for the results, of which `open` have the shapes.
    fn placement(
        &mut self,
        placement: &Placement,
        args: &[usize],
        open: Vec<usize>,
    ) -> Result<Vec<usize>> {
        match placement {
            Placement::Constraint(sharding) => {
                let held = self.tensor(&self.tensors[args[0]].shape.clone(), Some(sharding));
                self.equate(args, &[held]);
                Ok(vec![held])
            }
            Placement::Manual { axes, operands, results, body } => {
                let mut edges = |ids: &[usize], shardings: &[Sharding]| {
                    let pairs = ids.iter().zip(shardings).map(|(&id, s)| self.edge(id, s, axes));
                    pairs.collect::<Result<(Vec<_>, Vec<_>)>>()
                };
                let (entering, parameters) = edges(args, operands)?;
                let (leaving, tiles) = edges(&open, results)?;
                self.equate(args, &entering);
                let returned = self.graph(body, &parameters)?;
                self.equate(&returned, &tiles);
                Ok(leaving)
            }
            Placement::Once { .. } => Ok(open),
        }
    }

    /// A tensor like `like` at the edge of a computation that is `manual` along some axes, and its
    /// tile within. Only the other axes pass between the two.
    fn edge(&mut self, like: usize, given: &Sharding, manual: &[Axis]) -> Result<(usize, usize)> {
        let shape = self.tensors[like].shape.clone();
        let tile_shape = given.along(manual).tile_shape(&shape)?;
        let (whole, tile) = (self.tensor(&shape, Some(given)), self.tensor(&tile_shape, None));
        self.tensors[whole].sharding.replicated.extend(manual);
        self.tensors[tile].sharding.replicated.extend(manual);
        self.link(Rule::tiled(&shape, &tile_shape), vec![whole, tile], Turn::Direct);
        Ok((whole, tile))
    }

    /// Applies the links whose turn is `last` or earlier, until none changes anything.
    fn settle(&mut self, last: Turn) {
        let mut queue: VecDeque<usize> = (0..self.links.len()).collect();
        let mut queued = vec![true; self.links.len()];
        while let Some(next) = queue.pop_front() {
            if self.links[next].turn > last {
                continue;
            }
            queued[next] = false;
            for changed in self.links[next].apply(&mut self.tensors, last) {
                let links = self.tensors[changed].links.iter().copied();
                queue.extend(links.filter(|&link| !std::mem::replace(&mut queued[link], true)));
            }
        }
    }
}

/// How the tensors of a link cut one factor.
#[derive(Clone, Default)]
struct Claim {
    /// The longest list that agrees with all of them.
    axes: Vec<Axis>,
    /// Whether two disagree after those axes.
    disputed: bool,
    /// The size of the largest tensor that cuts it, and the first such. Moving that would cost
    /// most, so it prevails where two factors want one axis.
    weight: (usize, Reverse<usize>),
}

impl Link {
    /// Extends each tensor's cuts by those of the others. Gives the tensors that changed.
    fn apply(&self, tensors: &mut [Tensor], turn: Turn) -> Vec<usize> {
        let cut = self.tensors.iter().map(|&id| &tensors[id].sharding).filter(|s| !s.is_whole());
        let mut meshes = cut.map(|sharding| &sharding.mesh);
        let Some(mesh) = meshes.next().filter(|&first| meshes.all(|m| m == first)).cloned() else {
            return Vec::new();
        };
        let mut claims = self.claims(tensors);
        for (claim, &(_, kind)) in claims.iter_mut().zip(&self.rule.factors) {
            if kind == Kind::Combined && turn < Turn::Combined {
                claim.axes.clear();
            }
        }
        let mut changed = Vec::new();
        for (&id, dims) in self.tensors.iter().zip(&self.rule.tensors) {
            let mut order: Vec<usize> = (0..dims.len()).collect();
            order.sort_by_key(|&dim| Reverse(dims[dim].first().map(|&f| claims[f].weight)));
            for dim in order {
                if tensors[id].extend(dim, &self.compose(&dims[dim], &claims)) {
                    tensors[id].sharding.mesh = mesh.clone();
                    changed.push(id);
                }
            }
        }
        changed
    }

    fn claims(&self, tensors: &[Tensor]) -> Vec<Claim> {
        let mut claims = vec![Claim::default(); self.rule.factors.len()];
        for (position, (&id, dims)) in self.tensors.iter().zip(&self.rule.tensors).enumerate() {
            let counts = self.rule.table != Some(position);
            let weight =
                (if counts { tensors[id].shape.iter().product() } else { 0 }, Reverse(position));
            for (factors, cut) in dims.iter().zip(&tensors[id].sharding.cuts) {
                for (factor, axes) in self.rule.share_out(factors, &cut.axes) {
                    let claim = &mut claims[factor];
                    claim.weight = claim.weight.max(weight);
                    if after(&axes, &claim.axes).is_some() {
                        if !claim.disputed {
                            claim.axes = axes;
                        }
                    } else if after(&claim.axes, &axes).is_none() {
                        (claim.axes, claim.disputed) = (common(&claim.axes, &axes), true);
                    }
                }
            }
        }
        claims
    }

    /// Undoes [`Rule::share_out`].
    fn compose(&self, factors: &[usize], claims: &[Claim]) -> Vec<Axis> {
        let mut axes = Vec::new();
        for (i, &factor) in factors.iter().enumerate() {
            let (own, full) = self.rule.fit(factors, i, &mut claims[factor].axes.clone());
            axes.extend(own);
            if !full {
                break;
            }
        }
        merged(axes)
    }
}
