//! Builds the graph that each device runs: follows calls and control flow, removes placements, and
//! leaves every other operation to [`Tiles`].

use fusee_graph::{
    Builder, DType, Direction, Exchange, Graph, Node, Op, Placement, Region, Result, Scalar, Type,
    Value, Values,
};

use crate::Gathered;
use crate::layout::Layout;
use crate::propagate::{Choices, Visit};
use crate::tiles::{Id, Tiles};

/// `graph`, from one device's tiles of its parameters to that device's tiles of its results.
pub(crate) fn local_graph(
    graph: &Graph,
    devices: usize,
    choices: &Choices,
) -> Result<(Region, Vec<Gathered>)> {
    let layouts = |values: &[Value], shardings: &[fusee_graph::Sharding]| {
        let layout = |(&value, sharding): (&Value, &fusee_graph::Sharding)| {
            let shape = &graph.ty(value).shape;
            sharding.tile_shape(shape).map(|_| Layout::of(sharding, shape))
        };
        values.iter().zip(shardings).map(layout).collect::<Result<Vec<_>>>()
    };
    let parameters = layouts(graph.parameters(), &choices.parameters)?;
    let results = layouts(graph.results(), &choices.results)?;
    let mut partitioner = Partitioner { tiles: Tiles::new(devices), choices, visits: 0 };
    let local = partitioner.region(graph, &parameters, &results)?;
    Ok((local, partitioner.tiles.gathered))
}

struct Partitioner<'a> {
    tiles: Tiles,
    choices: &'a Choices,
    /// How many graphs have been entered. Propagation entered them in the same order.
    visits: usize,
}

/// The type of each result of a node, and how propagation would have it lie.
type Results<'a> = [(&'a Type, Layout)];

impl Partitioner<'_> {
    /// `graph` on tiles, with its parameters and results in these layouts.
    fn region(&mut self, graph: &Graph, parameters: &[Layout], to: &[Layout]) -> Result<Region> {
        let mut b = Builder::new();
        let parameter = |(&value, layout): (&Value, &Layout)| {
            let ty = graph.ty(value);
            let tile = b.parameter(Type { dtype: ty.dtype, shape: layout.tile_shape(&ty.shape) });
            self.tiles.hold(ty, layout.clone(), tile)
        };
        let args: Vec<Id> = graph.parameters().iter().zip(parameters).map(parameter).collect();
        let returned = self.inline(&mut b, graph, &args)?;
        let tiles = self.fetch_each(&mut b, &returned, to)?;
        Ok(b.finish(&tiles))
    }

    fn fetch_each(&mut self, b: &mut Builder, ids: &[Id], layouts: &[Layout]) -> Result<Values> {
        ids.iter().zip(layouts).map(|(&id, layout)| self.tiles.fetch(b, id, layout)).collect()
    }

    fn hold_each(&mut self, results: &Results, layouts: &[Layout], tiles: &[Value]) -> Vec<Id> {
        let each = results.iter().zip(layouts).zip(tiles);
        each.map(|((result, layout), &tile)| self.tiles.hold(result.0, layout.clone(), tile))
            .collect()
    }

    fn layouts(&self, ids: &[Id]) -> Vec<Layout> {
        ids.iter().map(|&id| self.tiles.layout(id).clone()).collect()
    }

    fn inline(&mut self, b: &mut Builder, graph: &Graph, args: &[Id]) -> Result<Vec<Id>> {
        let visit = self.choices.visit(self.visits);
        self.visits += 1;
        let (outer, uses) = (b.location.clone(), graph.use_counts());
        let mut ids: Vec<Id> = Vec::with_capacity(graph.value_count());
        for node in graph.nodes() {
            let own = node.location.as_str().map(|_| &node.location);
            b.location.clone_from(own.unwrap_or(&outer));
            let operands: Vec<Id> = node.args.iter().map(|arg| ids[arg.index()]).collect();
            match &node.op {
                Op::Parameter(position, _) => ids.push(args[*position]),
                Op::Call(callee) => ids.extend(self.inline(b, callee, &operands)?),
                _ => ids.extend(self.node(b, graph, visit, &uses, node, &operands)?),
            }
        }
        b.location = outer;
        Ok(graph.results().iter().map(|result| ids[result.index()]).collect())
    }

    fn node(
        &mut self,
        b: &mut Builder,
        graph: &Graph,
        visit: Visit,
        uses: &[u32],
        node: &Node,
        operands: &[Id],
    ) -> Result<Vec<Id>> {
        let results: Vec<_> = node.results().map(|v| (graph.ty(v), visit.layout(v))).collect();
        let best = || results.iter().map(|result| result.1.clone()).collect::<Vec<_>>();
        let (op, taken, given) = match &node.op {
            Op::While([condition, body]) => {
                // State that the program keeps as terms stays so.
                let mut state = self.layouts(operands);
                let carried = state.iter_mut().zip(best());
                carried.filter(|(own, _)| own.terms.is_empty()).for_each(|(own, best)| *own = best);
                let carried = state[..results.len()].to_vec();
                let condition = self.region(condition, &state, &[Layout::whole(0)])?;
                (Op::While([condition, self.region(body, &state, &carried)?]), state, carried)
            }
            Op::Case(branches) => {
                let (mut taken, given) = (self.layouts(operands), best());
                taken[0] = Layout::whole(0);
                let local = branches.iter().map(|branch| self.region(branch, &taken[1..], &given));
                (Op::Case(local.collect::<Result<_>>()?), taken, given)
            }
            Op::Barrier => {
                let mut layouts = self.layouts(operands);
                let open = layouts.iter_mut().zip(best()).filter(|(own, _)| own.is_whole());
                open.for_each(|(own, best)| *own = best);
                (Op::Barrier, layouts.clone(), layouts)
            }
            Op::CustomCall(call) if call.takes_tiles() => {
                let taken = node.args.iter().map(|&arg| visit.named_layout(arg)).collect();
                (node.op.clone(), taken, wholes(&results))
            }
            Op::Placement(placement) => return self.placement(b, placement, operands, &results),
            op => {
                if let [result] = &results[..] {
                    let is_constant = visit.is_constant(node.result(0)) && result.0.rank() > 0;
                    let is_cheap = matches!(op, Op::Broadcast { .. } | Op::Iota(..))
                        || is_constant && !operands.is_empty();
                    let is_shared = |at: usize| uses[node.args[at].index()] > 1;
                    let id = match is_cheap {
                        true => self.tiles.defer(b, op, operands, result),
                        false => self.tiles.apply_to_terms(b, op, operands, is_shared, result)?,
                    };
                    if let Some(id) = id {
                        return Ok(vec![id]);
                    }
                }
                return self.tiles.apply(b, op, operands, &results);
            }
        };
        let tiles = self.fetch_each(b, operands, &taken)?;
        let tiles = b.try_add(op, &tiles)?;
        Ok(self.hold_each(&results, &given, &tiles))
    }

    fn placement(
        &mut self,
        b: &mut Builder,
        placement: &Placement,
        args: &[Id],
        results: &Results,
    ) -> Result<Vec<Id>> {
        match placement {
            Placement::Constraint(_) => {
                let layouts = [results[0].1.clone()];
                let tiles = self.fetch_each(b, args, &layouts)?;
                Ok(self.hold_each(results, &layouts, &tiles))
            }
            Placement::Manual { axes, operands, results: leaving, body } => {
                // Along its own axes the body has tiles. Along the others it is partitioned too.
                let inside = self.choices.visit(self.visits);
                let mut parameters = Vec::new();
                for ((&arg, sharding), &value) in args.iter().zip(operands).zip(body.parameters()) {
                    let outer = Layout::along(sharding, axes);
                    let inner = outer.admit(inside.layout(value));
                    let tile = self.tiles.fetch(b, arg, &outer.around(&inner))?;
                    parameters.push(self.tiles.hold(body.ty(value), inner, tile));
                }
                let returned = self.inline(b, body, &parameters)?;
                let join = |((id, sharding), (ty, _)): ((Id, _), &(&Type, _))| {
                    let outer = Layout::along(sharding, axes);
                    let inner = outer.admit(self.tiles.layout(id).clone());
                    let tile = self.tiles.fetch(b, id, &inner)?;
                    Ok(self.tiles.hold(ty, outer.around(&inner), tile))
                };
                returned.into_iter().zip(leaving).zip(results).map(join).collect()
            }
            Placement::Once { device, body } => {
                let whole = |&value: &Value| Layout::whole(body.ty(value).rank());
                let taken: Vec<Layout> = body.parameters().iter().map(whole).collect();
                let args = self.fetch_each(b, args, &taken)?;
                let given = once(b, self.tiles.devices, *device, body, &args)?;
                Ok(self.hold_each(results, &wholes(results), &given))
            }
        }
    }
}

fn wholes(results: &Results) -> Vec<Layout> {
    results.iter().map(|result| Layout::whole(result.0.rank())).collect()
}

/// Runs `body` on `device` alone, and hands its results to all.
fn once(
    b: &mut Builder,
    devices: usize,
    device: usize,
    body: &Region,
    args: &[Value],
) -> Result<Values> {
    let idle = Builder::region(&b.types(args), |b, _| {
        let zeros = |ty: &Type| b.full(&ty.shape, Scalar::from_f64(ty.dtype, 0.0));
        body.types(body.results()).iter().map(zeros).collect()
    });
    let rank = b.add(Op::Exchange(Exchange::Rank), &[]);
    let other = b.compare_int(Direction::Ne, rank, device as i128);
    let operands = [&[b.convert(other, DType::I32)], args].concat();
    let results = b.try_add(Op::Case(vec![body.clone(), idle]), &operands)?;
    results.into_iter().map(|result| b.permute(result, vec![device; devices])).collect()
}
