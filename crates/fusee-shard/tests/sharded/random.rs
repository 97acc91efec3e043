//! Random programs with random shardings give what one device gives.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;

use fusee_graph::{
    Axis, Builder, Cut, Graph, Literal, Op, Placement, Program, Region, Sharding, Type, strides,
};
use fusee_testing::{Case, Scale};

/// The sizes of the axes of each mesh. The first two do not nest.
const MESHES: [&[&[usize]]; 4] = [&[&[2, 3], &[3, 2]], &[&[2]], &[&[2, 2], &[4]], &[&[2, 2, 2]]];

/// Draws shardings for a number of devices.
struct Dealer {
    state: DefaultHasher,
    meshes: &'static [&'static [usize]],
    devices: usize,
}

impl Dealer {
    fn new(seed: u64) -> Dealer {
        let mut state = DefaultHasher::new();
        seed.hash(&mut state);
        let meshes = MESHES[seed as usize % MESHES.len()];
        Dealer { state, meshes, devices: meshes[0].iter().product() }
    }

    fn below(&mut self, limit: usize) -> usize {
        limit.hash(&mut self.state);
        self.state.finish() as usize % limit
    }

    fn sharding(&mut self, shape: &[usize]) -> Sharding {
        let sizes = self.meshes[self.below(self.meshes.len())];
        let axis = |(&size, stride)| Axis { stride, size };
        let mut axes: Vec<Axis> = sizes.iter().zip(strides(sizes)).map(axis).collect();
        let mut sharding = Sharding::whole(shape.len());
        while !axes.is_empty() && !shape.is_empty() {
            let axis = axes.swap_remove(self.below(axes.len()));
            let fits = |cut: &Cut, n: usize| n.is_multiple_of(Axis::count(&cut.axes) * axis.size);
            let first = self.below(shape.len());
            let mut dims = (0..shape.len()).map(|dim| (first + dim) % shape.len());
            if let Some(dim) = dims.find(|&dim| fits(&sharding.cuts[dim], shape[dim]))
                && self.below(8) > 0
            {
                sharding.cuts[dim].axes.push(axis);
            }
        }
        if self.below(8) == 0 {
            sharding.mesh = (0..self.devices).map(|slot| (slot + 1) % self.devices).collect();
        }
        sharding
    }

    /// `graph` with constraints on some values, within its control flow too.
    fn constrain(&mut self, graph: &Graph) -> Region {
        Builder::region(&graph.types(graph.parameters()), |b, parameters| {
            let rewritten = b.replay(graph, parameters, |b, node, args| {
                let mut op = node.op.clone();
                if let Op::While(_) | Op::Case(_) | Op::Call(_) = op {
                    op.regions_mut().iter_mut().for_each(|region| *region = self.constrain(region));
                }
                let mut results = b.try_add(op, args)?;
                for value in &mut results {
                    if b.ty(*value).rank() > 0 && self.below(4) == 0 {
                        let constraint = Placement::Constraint(self.sharding(&b.shape(*value)));
                        *value = b.add(Op::Placement(Box::new(constraint)), &[*value]);
                    }
                }
                Ok::<_, fusee_graph::Error>(results)
            });
            rewritten.unwrap()
        })
    }
}

/// For each element of the tile in `slot`, its position in the whole.
fn positions(shape: &[usize], sharding: &Sharding, slot: usize) -> Vec<usize> {
    let tile = sharding.tile_shape(shape).unwrap();
    let dims = tile.iter().zip(&sharding.cuts).zip(strides(shape));
    dims.fold(vec![0], |outer, ((&extent, cut), stride)| {
        let start = Axis::place(&cut.axes, slot) * extent;
        let line = |base: usize| (start..start + extent).map(move |at| base + at * stride);
        outer.into_iter().flat_map(line).collect()
    })
}

fn run_sharded(case: &Case, seed: u64) -> Result<Vec<Literal>, String> {
    let (mut dealer, graph) = (Dealer::new(seed), &case.program.graph);
    let devices = dealer.devices;
    let mut program = Program { devices, ..Program::new("case", dealer.constrain(graph)) };
    for (values, shardings, one_open_in) in [
        (graph.parameters(), &mut program.parameter_shardings, 8),
        (graph.results(), &mut program.result_shardings, 2),
    ] {
        for (&value, sharding) in values.iter().zip(shardings) {
            let is_given = dealer.below(one_open_in) > 0;
            *sharding = is_given.then(|| dealer.sharding(&graph.ty(value).shape));
        }
    }
    let sharded = Arc::clone(&program.graph);
    let parts = fusee_shard::partition(program, devices).map_err(|e| format!("{e}\n{sharded}"))?;
    let local = &parts.program.graph;

    let mut args = vec![Vec::new(); devices];
    for (arg, sharding) in case.args.iter().zip(&parts.parameters) {
        let tile = Type::new(arg.ty().dtype, &sharding.tile_shape(&arg.ty().shape).unwrap());
        for slot in 0..devices {
            let from = positions(&arg.ty().shape, sharding, slot);
            args[sharding.position(slot)]
                .push(Literal::from_fn(tile.clone(), |i| arg.get(from[i])));
        }
    }
    let tiles =
        fusee_reference::run_on_devices(local, &args).map_err(|e| format!("{e}\n{local}"))?;
    let join = |(result, (ty, sharding)): (usize, (Type, &Sharding))| {
        let mut elements = vec![None; ty.count()];
        for slot in 0..devices {
            let tile = &tiles[sharding.position(slot)][result];
            for (i, at) in positions(&ty.shape, sharding, slot).into_iter().enumerate() {
                if elements[at].replace(tile.get(i)).is_some_and(|copy| copy != tile.get(i)) {
                    return Err(format!("the copies of result {result} differ\n{local}"));
                }
            }
        }
        Ok(Literal::from_fn(ty, |i| elements[i].unwrap()))
    };
    graph.types(graph.results()).into_iter().zip(&parts.results).enumerate().map(join).collect()
}

/// The `usual` number of seeds, or those that `FUSEE_TEST_SEEDS=1000..5000` names.
fn seeds(usual: u64) -> std::ops::Range<u64> {
    let Ok(text) = std::env::var("FUSEE_TEST_SEEDS") else { return 0..usual };
    let (start, end) = text.split_once("..").expect("FUSEE_TEST_SEEDS has the form 1000..5000");
    start.parse().unwrap()..end.parse().unwrap()
}

fn check(case: &Case, seed: u64) {
    if let Err(fault) = case.verify(&case.expected(), &|case| run_sharded(case, seed)) {
        panic!("seed {seed}: {fault}");
    }
}

#[test]
fn whole_programs() {
    seeds(100).for_each(|seed| check(&Case::generate(seed, Scale::Small), seed));
}

#[test]
fn operations_that_change_on_tiles() {
    for recipe in [
        "gather",
        "scatter",
        "reduce",
        "dot",
        "convolution",
        "reshape",
        "dynamic_slice",
        "dynamic_update",
    ] {
        seeds(30).for_each(|seed| check(&Case::of_recipe(recipe, seed, Scale::Small), seed));
    }
}
