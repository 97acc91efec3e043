//! Makes several trips of a stencil in one pass over memory.
//!
//! Each task loads a tile of the grid with a halo, makes the trips on the chip, and writes back the
//! part that is still right. The grid wraps around for this purpose. Where the program's does not,
//! it chooses other values at the edges by their positions, and so do the tasks.

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Graph, Op, Range, Region, Scalar, Spread, Type, Value,
    Values, strides,
};

use super::shifts::Shifts;
use super::{Counter, Site, counted, nodes_within};
use crate::cost::work;
use crate::subgraph::{Effects, copy};
use crate::{Target, optimise};

/// The numbers of trips in a pass, best first.
const DEPTHS: [usize; 2] = [4, 2];
/// A larger body, or one with more work for each point, is not limited by memory.
const MAX_SIZE: usize = 256;
const MAX_POINT_WORK: u64 = 96;
/// The elements in a row of a tile, less its halo; and those that move in one access.
const ROW: usize = 128;
const VECTOR: usize = 4;

/// The loop at `site` as passes over tiles, if it is a stencil on a large grid.
pub(super) fn tile_in_time(
    b: &mut Builder,
    site: &Site,
    args: &[Value],
    target: &Target,
) -> Option<Values> {
    let Op::While([condition, body]) = &site.node.op else { return None };
    if !target.tiles_stencils || !nodes_within(&site.node.op, MAX_SIZE) {
        return None;
    }
    let trips = usize::try_from(Counter::of(b, condition, body, args)?.trips).ok()?;
    let carried = body.results().len();
    let (fields, scalars): (Vec<usize>, Vec<usize>) =
        (0..args.len()).partition(|&at| b.ty(args[at]).rank() > 0);
    let changing = fields.partition_point(|&at| at < carried);
    let grid = b.shape(args[*fields[..changing].first()?]);
    let points = grid.iter().product::<usize>() as u64;
    let is_stencil = fields.iter().all(|&at| b.shape(args[at]) == grid)
        && grid.iter().all(|&extent| (1..1 << 30).contains(&extent))
        && work(body) <= MAX_POINT_WORK.saturating_mul(points)
        && !body.has_effects();
    if !is_stencil {
        return None;
    }

    let reach = Shifts::reach(body, &grid).filter(|reach| reach.iter().any(|&far| far > 0))?;
    let size = |at: &usize| b.dtype(args[*at]).size();
    let point_bytes = fields.iter().chain(&fields[..changing]).map(size).sum::<usize>();
    let tiles = DEPTHS.into_iter().filter(|depth| trips >= 3 * depth).find_map(|depth| {
        Tiles::choose(&grid, &reach, depth, target.local_bytes / point_bytes.max(1))
    })?;
    if tiles.count() < target.processors {
        return None;
    }

    let pass = Pass { body, fields, changing, scalars, tiles };
    let task = optimise(&pass.task()?, &target.within_task()).ok()?;
    Some(pass.repeat(b, &task, trips, args))
}

/// How a grid is cut.
struct Tiles {
    grid: Dims,
    /// How far one trip reads along each dimension.
    reach: Dims,
    /// The trips in a pass.
    depth: usize,
    /// The elements of the last dimension that move together.
    vector: usize,
    /// The extents of what a task writes, and of what it loads on each side of that.
    inner: Dims,
    halo: Dims,
}

impl Tiles {
    /// Tiles of at most this many `points`; `None` if they would be mostly halo.
    fn choose(grid: &[usize], reach: &[usize], depth: usize, points: usize) -> Option<Tiles> {
        let last = grid.len() - 1;
        let vector = VECTOR.min(1 << grid[last].trailing_zeros());
        let mut halo: Dims = reach.iter().map(|far| far * depth).collect();
        halo[last] = halo[last].next_multiple_of(vector);
        let (mut inner, mut room) = (halo.clone(), points.checked_sub(2 * VECTOR * depth)?);
        for dim in (0..grid.len()).rev() {
            let even = (room as f64).powf(1.0 / (dim + 1) as f64) as usize;
            let wanted = match dim == last && dim > 0 {
                true => (2 * even).min(ROW + 2 * halo[dim]),
                false => even,
            };
            let unit = if dim == last { vector } else { 1 };
            let most = wanted.min(grid[dim]).checked_sub(2 * halo[dim])? / unit;
            // Otherwise the last tile overlaps its neighbour, and both write the same values.
            let divides = (most * 3 / 4..=most).rfind(|n| grid[dim].is_multiple_of(n * unit));
            inner[dim] = divides.unwrap_or(most) * unit;
            room /= (inner[dim] + 2 * halo[dim]).max(1);
        }
        let tiles = Tiles { grid: grid.into(), reach: reach.into(), depth, vector, inner, halo };
        let [kept, all] =
            [&tiles.inner, &tiles.extents()].map(|dims| dims.iter().product::<usize>());
        (kept > 0 && 5 * kept >= 3 * all).then_some(tiles)
    }

    fn extents(&self) -> Dims {
        self.inner.iter().zip(&self.halo).map(|(inner, halo)| inner + 2 * halo).collect()
    }

    fn counts(&self) -> Dims {
        self.grid.iter().zip(&self.inner).map(|(all, inner)| all.div_ceil(*inner)).collect()
    }

    fn count(&self) -> usize {
        self.counts().iter().product()
    }

    /// `shape` with its last dimension cut into vectors, whose accesses are then known to be aligned.
    fn in_vectors(&self, shape: &[usize]) -> Dims {
        let (last, rest) = (shape[shape.len() - 1], &shape[..shape.len() - 1]);
        [rest, &[last / self.vector, self.vector]].concat().into()
    }

    /// For each dimension, where each task's part starts: in vectors along the last.
    fn origins(&self, b: &mut Builder) -> Values {
        let (counts, [grid, inner]) =
            (self.counts(), [&self.grid, &self.inner].map(|x| self.in_vectors(x)));
        let along = |dim: usize| {
            let numbers = b.iota(DType::I32, &counts, dim);
            let starts = b.binary_int(Binary::Mul, numbers, inner[dim] as i128);
            let starts = b.binary_int(Binary::Min, starts, (grid[dim] - inner[dim]) as i128);
            b.reshape(starts, &[self.count()])
        };
        (0..counts.len()).map(along).collect()
    }
}

/// One pass over the grid.
struct Pass<'a> {
    body: &'a Graph,
    /// The loop's operands that are grids, of which the first are `changing`, and the others.
    fields: Vec<usize>,
    changing: usize,
    scalars: Vec<usize>,
    tiles: Tiles,
}

impl Pass<'_> {
    /// The loop's results after `trips` from `args`: whole passes of `task`, and then plain trips.
    fn repeat(&self, b: &mut Builder, task: &Region, trips: usize, args: &[Value]) -> Values {
        let (carried, origins) = (self.body.results().len(), self.tiles.origins(b));
        let grids = |state: &[Value]| -> Values {
            self.fields[..self.changing].iter().map(|&at| state[at]).collect()
        };
        let blank: Values = grids(args).into_iter().map(|grid| b.int_like(grid, 0)).collect();

        // A pass cannot write what it reads, so they go in pairs, there and back.
        let (passes, mut state) = (trips / self.tiles.depth, Values::from_slice(args));
        if passes % 2 == 1 {
            state = self.run(b, task, &state, &blank, &origins);
        }
        let first = [&state[..carried], &blank].concat();
        let given = [&args[carried..], &origins].concat();
        state = counted(b, passes / 2, &first, &given, |b, _, all| {
            let (spare, given) = all[carried..].split_at(self.changing);
            let (invariant, origins) = given.split_at(args.len() - carried);
            let there = self.run(b, task, &[&all[..carried], invariant].concat(), spare, origins);
            let back = self.run(b, task, &there, &grids(all), origins);
            back[..carried].iter().copied().chain(grids(&there)).collect()
        });
        state.truncate(carried);
        match trips % self.tiles.depth {
            0 => state,
            left => {
                counted(b, left, &state, &args[carried..], |b, _, all| b.inline(self.body, all))
            }
        }
    }

    /// The loop's operands after a pass from `state`, which overwrites the `spare` grids.
    fn run(
        &self,
        b: &mut Builder,
        task: &Region,
        state: &[Value],
        spare: &[Value],
        origins: &[Value],
    ) -> Values {
        let (count, updated) = (self.tiles.count(), self.changing);
        let stacked = updated..updated + origins.len();
        let spread = Spread { count, updated, stacked, body: task.clone() };
        let written = b.add_multi(Op::Spread(spread.into()), &[spare, origins, state].concat());
        let mut state = Values::from_slice(state);
        (0..self.tiles.depth).for_each(|_| self.advance_scalars(b, &mut state));
        self.fields.iter().zip(written).for_each(|(&at, grid)| state[at] = grid);
        state
    }

    fn advance_scalars(&self, b: &mut Builder, state: &mut [Value]) {
        let carried = || self.scalars.iter().filter(|&&at| at < self.body.results().len());
        let outputs: Values = carried().map(|&at| self.body.results()[at]).collect();
        let next = copy(b, self.body, self.body.parameters(), state, &outputs, Effects::Dropped);
        carried().zip(next).for_each(|(&at, value)| state[at] = value);
    }

    /// What one task does, given the grids to write, its origins and the loop's operands.
    fn task(&self) -> Option<Region> {
        let (tiles, body, mut b) = (&self.tiles, self.body, Builder::new());
        let changing = &self.fields[..self.changing];
        let spare: Values = changing.iter().map(|&at| body.parameters()[at]).collect();
        let spare = b.parameters_like(body, &spare);
        let origins: Values =
            tiles.grid.iter().map(|_| b.parameter(Type::scalar(DType::I32))).collect();
        let mut state = b.parameters_like(body, body.parameters());

        // A tile is flat, and each trip leaves a margin at both ends, a whole number of vectors.
        let (extents, slack) = (tiles.extents(), VECTOR * tiles.depth);
        let (points, steps) = (extents.iter().product::<usize>(), strides(&extents));
        let margin = tiles.reach.iter().zip(&steps).map(|(far, step)| far * step).sum::<usize>();
        let margin = margin.next_multiple_of(VECTOR);
        let flatten = |b: &mut Builder, tile: Value, cut: i64| {
            let (flat, zero) = (b.reshape(tile, &[points]), Scalar::from_int(b.dtype(tile), 0));
            let zero = b.scalar(zero);
            b.pad_dim(flat, zero, 0, slack as i64 - cut, slack as i64 - cut)
        };
        let (indices, positions) = self.places(&mut b, &origins);
        for &at in &self.fields {
            let tile = self.load(&mut b, state[at], &indices);
            let flat = flatten(&mut b, tile, 0);
            state[at] = b.add(Op::Barrier, &[flat]);
        }

        let mut next = Values::new();
        for trip in 1..=tiles.depth {
            let cut = (trip * margin) as i64;
            let positions: Values = positions.iter().map(|&p| flatten(&mut b, p, cut)).collect();
            let mut shifts = Shifts::new(body, &tiles.grid, &steps, &state, &positions);
            next = changing.iter().map(|&at| shifts.next(&mut b, at)).collect::<Option<_>>()?;
            self.advance_scalars(&mut b, &mut state);
            let stored = b.add_multi(Op::Barrier, &next);
            changing.iter().zip(stored).for_each(|(&at, tile)| state[at] = tile);
        }

        let cut = (tiles.depth * margin) as i64 - slack as i64;
        let mut starts = origins.clone();
        starts.push(b.int_like(origins[0], 0));
        let store = |(&grid, flat): (&Value, Value)| {
            let zero = b.scalar(Scalar::from_int(b.dtype(flat), 0));
            let whole = b.pad_dim(flat, zero, 0, cut, cut);
            let whole = b.reshape(whole, &extents);
            let kept = tiles.halo.iter().zip(&tiles.inner).map(|(&at, n)| Range::new(at, at + n));
            let kept = b.add(Op::Slice(kept.collect()), &[whole]);
            let [grid, kept] = [grid, kept].map(|x| b.reshape(x, &tiles.in_vectors(&b.shape(x))));
            let written = b.add(Op::DynamicUpdateSlice, &[&[grid, kept], &starts[..]].concat());
            b.reshape(written, &tiles.grid)
        };
        let results: Values = spare.iter().zip(next).map(store).collect();
        Some(b.finish(&results))
    }

    /// For each dimension: where a tile's slices lie in the grid, and the position of each point.
    fn places(&self, b: &mut Builder, origins: &[Value]) -> (Values, Values) {
        let (tiles, rank) = (&self.tiles, origins.len());
        let [grid, halo, shape] =
            [&tiles.grid, &tiles.halo, &tiles.extents()].map(|x| tiles.in_vectors(x));
        let (mut indices, mut positions) = (Values::new(), Values::new());
        for dim in 0..rank {
            let own = b.iota(DType::I32, &[shape[dim]], 0);
            let own = b.binary_int(Binary::Sub, own, halo[dim] as i128);
            let origin = b.broadcast(origins[dim], &[shape[dim]], &[]);
            let mut index = b.binary(Binary::Add, origin, own);
            let extent = grid[dim] as i128;
            for (side, edge, turn) in [(Direction::Lt, 0, extent), (Direction::Ge, extent, -extent)]
            {
                let is_outside = b.compare_int(side, index, edge);
                let wrapped = b.binary_int(Binary::Add, index, turn);
                index = b.select(is_outside, wrapped, index);
            }
            indices.push(index);
            let mut position = b.broadcast(index, &shape, &[dim]);
            if dim == rank - 1 {
                let within = b.iota(DType::I32, &shape, rank);
                position = b.binary_int(Binary::Mul, position, tiles.vector as i128);
                position = b.binary(Binary::Add, position, within);
            }
            positions.push(position);
        }
        (indices, positions)
    }

    fn load(&self, b: &mut Builder, grid: Value, indices: &[Value]) -> Value {
        let table = b.reshape(grid, &self.tiles.in_vectors(&self.tiles.grid));
        indices.iter().enumerate().fold(table, |table, (dim, &index)| b.take(table, dim, index))
    }
}
