//! Builds the graph that each device runs, by the rule that is always right: gather the operands,
//! compute the whole, and keep one's own tile. Only manual computations, and calls that ask for
//! them, work on tiles.

use std::sync::Arc;

use fusee_graph::{
    Axis, Binary, Builder, DType, Direction, Elementwise, Exchange, Graph, Node, Op, Placement,
    Region, Result, Scalar, Sharding, Type, Value, Values,
};
use rustc_hash::FxHashMap;

use crate::axes::merged;
use crate::propagate::Operands;

/// `graph`, from one device's tiles of its parameters to that device's tiles of its results.
pub(crate) fn local_graph(
    graph: &Graph,
    devices: usize,
    parameters: &[Sharding],
    results: &[Sharding],
    operands: Operands,
) -> Result<Region> {
    let mut partitioner = Partitioner { devices, operands, ..Partitioner::default() };
    let b = &mut Builder::new();
    let mut tiles = Values::new();
    for (ty, sharding) in graph.types(graph.parameters()).iter().zip(parameters) {
        tiles.push(b.parameter(Type { dtype: ty.dtype, shape: sharding.tile_shape(&ty.shape)? }));
    }
    let args = partitioner.gather_each(b, &tiles, parameters)?;
    let wholes = partitioner.inline(b, graph, &args)?;
    let tiles = partitioner.tile_each(b, &wholes, results)?;
    Ok(std::mem::take(b).finish(&tiles))
}

#[derive(Default)]
struct Partitioner {
    devices: usize,
    operands: Operands,
    /// For the graph being built: the tile that each gathered value came from. A value that is
    /// only cut again in the same way then needs no exchange.
    origins: FxHashMap<Value, (Sharding, Value)>,
    /// Whether each region met so far holds a placement, at any depth.
    placed: FxHashMap<*const Graph, bool>,
}

impl Partitioner {
    fn has_placement(&mut self, op: &Op) -> bool {
        let mut within = |region: &Region| {
            if let Some(&known) = self.placed.get(&Arc::as_ptr(region)) {
                return known;
            }
            let found = region.nodes().iter().any(|node| self.has_placement(&node.op));
            self.placed.insert(Arc::as_ptr(region), found);
            found
        };
        match op {
            Op::Placement(_) => true,
            Op::CustomCall(call) => call.takes_tiles(),
            _ => op.regions().iter().any(&mut within),
        }
    }

    fn inline(&mut self, b: &mut Builder, graph: &Graph, args: &[Value]) -> Result<Values> {
        b.replay(graph, args, |b, node, args| self.node(b, node, args))
    }

    fn region(&mut self, graph: &Graph) -> Result<Region> {
        let outer = std::mem::take(&mut self.origins);
        let mut b = Builder::new();
        let parameters = b.parameters_like(graph, graph.parameters());
        let results = self.inline(&mut b, graph, &parameters)?;
        self.origins = outer;
        Ok(b.finish(&results))
    }

    fn node(&mut self, b: &mut Builder, node: &Node, args: &[Value]) -> Result<Values> {
        if !self.has_placement(&node.op) {
            return b.try_add(node.op.clone(), args);
        }
        match &node.op {
            Op::Call(callee) => self.inline(b, callee, args),
            Op::CustomCall(_) => {
                let chosen = self.operands.get_mut(&(node as *const Node));
                let tiles = match chosen.and_then(|uses| uses.pop_front()) {
                    Some(shardings) => self.tile_each(b, args, &shardings)?,
                    None => args.into(),
                };
                b.try_add(node.op.clone(), &tiles)
            }
            Op::Placement(placement) => match &**placement {
                Placement::Constraint(_) => Ok(args.into()),
                Placement::Manual { axes, operands, results, body } => {
                    let manual = |all: &[Sharding]| all.iter().map(|s| s.along(axes)).collect();
                    let [operands, results]: [Vec<_>; 2] = [manual(operands), manual(results)];
                    let tiles = self.tile_each(b, args, &operands)?;
                    let tiles = self.inline(b, body, &tiles)?;
                    self.gather_each(b, &tiles, &results)
                }
                Placement::Once { device, body } => self.once(b, *device, body, args),
            },
            op => {
                let mut local = op.clone();
                for (local, region) in local.regions_mut().iter_mut().zip(op.regions()) {
                    *local = self.region(region)?;
                }
                b.try_add(local, args)
            }
        }
    }

    /// Runs `body` on `device` alone, and hands its results to all.
    fn once(
        &mut self,
        b: &mut Builder,
        device: usize,
        body: &Graph,
        args: &[Value],
    ) -> Result<Values> {
        let idle = Builder::region(&b.types(args), |b, _| {
            let zeros = |ty: &Type| b.full(&ty.shape, Scalar::from_f64(ty.dtype, 0.0));
            body.types(body.results()).iter().map(zeros).collect()
        });
        let rank = b.add(Op::Exchange(Exchange::Rank), &[]);
        let other = b.compare_int(Direction::Ne, rank, device as i128);
        let operands = [&[b.convert(other, DType::I32)], args].concat();
        let mut results = b.try_add(Op::Case(vec![self.region(body)?, idle]), &operands)?;
        let everyone = Exchange::Gather { groups: vec![(0..self.devices).collect()] };
        for result in &mut results {
            if b.dtype(*result) != DType::Token {
                let stack = b.try_add(Op::Exchange(everyone.clone()), &[*result])?[0];
                *result = member(b, stack, device);
            }
        }
        Ok(results)
    }

    fn gather_each(&mut self, b: &mut Builder, xs: &[Value], all: &[Sharding]) -> Result<Values> {
        xs.iter().zip(all).map(|(&tile, sharding)| self.gather(b, tile, sharding)).collect()
    }

    fn tile_each(&self, b: &mut Builder, xs: &[Value], all: &[Sharding]) -> Result<Values> {
        xs.iter().zip(all).map(|(&whole, sharding)| self.tile(b, whole, sharding)).collect()
    }

    /// `x` from each device that differs from this one along `axes` alone, stacked.
    fn stack(
        &self,
        b: &mut Builder,
        x: Value,
        sharding: &Sharding,
        axes: &[Axis],
    ) -> Result<Value> {
        let mut groups = Axis::groups(axes, self.devices);
        groups.iter_mut().flatten().for_each(|slot| *slot = sharding.position(*slot));
        Ok(b.try_add(Op::Exchange(Exchange::Gather { groups }), &[x])?[0])
    }

    /// This device's place along `axes`.
    fn place(&self, b: &mut Builder, sharding: &Sharding, axes: &[Axis]) -> Value {
        let mut table = vec![0; self.devices];
        for slot in 0..self.devices {
            table[sharding.position(slot)] = Axis::place(axes, slot);
        }
        b.by_rank(&table)
    }

    /// The whole of the tensor of which this device has `tile`.
    fn gather(&mut self, b: &mut Builder, tile: Value, sharding: &Sharding) -> Result<Value> {
        let mut whole = tile;
        if !sharding.unreduced.is_empty() {
            let terms = self.stack(b, whole, sharding, &sharding.unreduced)?;
            whole = member(b, terms, 0);
            for place in 1..Axis::count(&sharding.unreduced) {
                let args = [whole, member(b, terms, place)];
                whole = b.try_add(Op::Elementwise(Elementwise::Binary(Binary::Add)), &args)?[0];
            }
        }
        let axes: Vec<Axis> = sharding.cuts.iter().flat_map(|cut| cut.axes.clone()).collect();
        if !axes.is_empty() {
            let stack = self.stack(b, whole, sharding, &axes)?;
            let (counts, extents) = (sharding.tile_counts(), b.shape(tile));
            let grid = Op::Reshape(counts.iter().chain(&extents).copied().collect());
            let grid = b.try_add(grid, &[stack])?[0];
            let order: Vec<usize> = (0..counts.len()).flat_map(|d| [d, counts.len() + d]).collect();
            let interleaved = b.transpose(grid, &order);
            let shape: Vec<usize> = counts.iter().zip(&extents).map(|(n, size)| n * size).collect();
            whole = b.reshape(interleaved, &shape);
        }
        if whole != tile {
            self.origins.insert(whole, (sharding.clone(), tile));
        }
        Ok(whole)
    }

    /// This device's tile of `whole`. Of the terms of a sum, the first is all of it.
    fn tile(&self, b: &mut Builder, whole: Value, sharding: &Sharding) -> Result<Value> {
        if sharding.is_whole() {
            return Ok(whole);
        }
        let axes = |s: &Sharding| {
            let lists = s.cuts.iter().map(|cut| &cut.axes).chain([&s.unreduced]);
            lists.map(|list| merged(list.clone())).collect::<Vec<_>>()
        };
        if let Some((origin, tile)) = self.origins.get(&whole)
            && origin.mesh == sharding.mesh
            && axes(origin) == axes(sharding)
        {
            return Ok(*tile);
        }
        let shape = sharding.tile_shape(&b.shape(whole)).map_err(|error| error.at(&b.location))?;
        let cuts = sharding.cuts.iter().enumerate().filter(|(_, cut)| !cut.axes.is_empty());
        let places: Vec<_> = cuts.map(|(d, cut)| (d, self.place(b, sharding, &cut.axes))).collect();
        let tile = b.tile(whole, &shape, &places);
        if sharding.unreduced.is_empty() {
            return Ok(tile);
        }
        let term = self.place(b, sharding, &sharding.unreduced);
        let first = b.compare_int(Direction::Eq, term, 0);
        // Only a negative zero leaves every sum as it is.
        let (first, nothing) = (b.broadcast(first, &shape, &[]), b.float_like(tile, -0.0));
        Ok(b.select(first, tile, nothing))
    }
}

/// What the member at `place` gave to `stack`.
fn member(b: &mut Builder, stack: Value, place: usize) -> Value {
    let given = b.slice_dim(stack, 0, place, place + 1);
    b.reshape(given, &b.shape(stack)[1..])
}
