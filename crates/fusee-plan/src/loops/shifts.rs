//! Respells one trip of a stencil on flat tiles, where each view of a grid is a shift.

use fusee_graph::{Binary, Builder, DType, Dims, Direction, Graph, Node, Op, Type, Value, Values};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::subgraph::{Effects, copy};

/// The most pairs of a value and an offset that are traced.
const MAX_TRACED: usize = 1024;

/// What is added to a point's position along each dimension.
type Offset = SmallVec<[i64; 4]>;

/// A trip in the making. Tiles of different lengths have the same middle.
pub(super) struct Shifts<'a> {
    body: &'a Graph,
    grid: &'a [usize],
    /// The step within a tile along each dimension.
    steps: &'a [usize],
    /// The loop's operands, with tiles for the grids.
    state: &'a [Value],
    /// For each dimension, the positions in the grid of the points that are computed.
    positions: &'a [Value],
    traced: FxHashMap<(Value, Offset), Value>,
    /// How far from a point its operands have lain along each dimension.
    reach: Dims,
}

impl<'a> Shifts<'a> {
    pub fn new(
        body: &'a Graph,
        grid: &'a [usize],
        steps: &'a [usize],
        state: &'a [Value],
        positions: &'a [Value],
    ) -> Self {
        let (traced, reach) = (FxHashMap::default(), Dims::from_elem(0, grid.len()));
        Shifts { body, grid, steps, state, positions, traced, reach }
    }

    /// How far `body` reads along each dimension; `None` if it is not a stencil on `grid`.
    pub fn reach(body: &Graph, grid: &[usize]) -> Option<Dims> {
        let is_scalar = |value: Value| body.ty(value).rank() == 0;
        let keeps_scalars_apart = |node: &Node| {
            !node.results().any(is_scalar) || node.args.iter().all(|&arg| is_scalar(arg))
        };
        if !body.nodes().iter().all(keeps_scalars_apart) {
            return None;
        }

        // A trial on tiles of one point, in which every shift stays put.
        let mut b = Builder::new();
        let mut state = b.parameters_like(body, body.parameters());
        for tile in state.iter_mut() {
            if b.ty(*tile).rank() > 0 {
                *tile = b.parameter(Type::new(b.dtype(*tile), &[1]));
            }
        }
        let position = b.parameter(Type::new(DType::I32, &[1]));
        let (steps, positions) = (vec![0; grid.len()], vec![position; grid.len()]);
        let mut trial = Shifts::new(body, grid, &steps, &state, &positions);
        for at in (0..body.results().len()).filter(|&at| !is_scalar(body.results()[at])) {
            trial.next(&mut b, at)?;
        }
        Some(trial.reach)
    }

    /// The next tile of the carried grid at this position.
    pub fn next(&mut self, b: &mut Builder, position: usize) -> Option<Value> {
        self.at(b, self.body.results()[position], Offset::from_elem(0, self.grid.len()))
    }

    /// For each point, the element of `value` at `offset` from it; anything, if there is none.
    fn at(&mut self, b: &mut Builder, value: Value, offset: Offset) -> Option<Value> {
        let key = (value, offset);
        if let Some(&known) = self.traced.get(&key) {
            return Some(known);
        }
        if self.traced.len() >= MAX_TRACED {
            return None;
        }
        let tile = self.trace(b, value, &key.1)?;
        self.traced.insert(key, tile);
        Some(tile)
    }

    fn trace(&mut self, b: &mut Builder, value: Value, offset: &Offset) -> Option<Value> {
        let (body, node) = (self.body, self.body.node(value));
        let moved = |by: &dyn Fn(usize) -> i64| -> Offset {
            offset.iter().enumerate().map(|(dim, offset)| offset + by(dim)).collect()
        };
        let extent = |value: Value, dim: usize| body.ty(value).shape[dim] as i64;
        Some(match &node.op {
            Op::Parameter(position, _) => self.shifted(b, self.state[*position], offset),
            Op::Broadcast { dims, .. } if dims.is_empty() => self.uniform(b, node.args[0]),
            Op::Iota(dim, ty) => {
                let own = b.binary_int(Binary::Add, self.positions[*dim], offset[*dim].into());
                b.convert(own, ty.dtype)
            }
            Op::Elementwise(_) => {
                let args = node.args.iter().map(|&arg| self.at(b, arg, offset.clone()));
                let args: Values = args.collect::<Option<_>>()?;
                b.add(node.op.clone(), &args)
            }
            Op::Slice(ranges) if ranges.iter().all(|range| range.stride == 1) => {
                self.at(b, node.args[0], moved(&|dim| ranges[dim].start as i64))?
            }
            &Op::Concat(along) => {
                let (mut tile, mut start) = (None, 0);
                for &part in &node.args {
                    let offset = moved(&|dim| if dim == along { -start } else { 0 });
                    let has_begun = self.reaches(b, along, -offset[along]);
                    let part_tile = self.at(b, part, offset)?;
                    // The parts of a rotation are one shift.
                    let earlier = tile.filter(|&earlier| earlier != part_tile);
                    tile =
                        Some(earlier.map_or(part_tile, |old| b.select(has_begun, part_tile, old)));
                    start += extent(part, along);
                }
                tile?
            }
            Op::Pad(padding) if padding.iter().all(|pad| pad.interior == 0) => {
                let fill = self.uniform(b, node.args[1]);
                self.inset(b, node.args[0], moved(&|dim| -padding[dim].low), fill)?
            }
            Op::DynamicUpdateSlice => {
                let start = |(dim, &start): (usize, &Value)| {
                    let room = extent(value, dim) - extent(node.args[1], dim);
                    Some(body.splat(start)?.to_int()?.clamp(0, room.into()) as i64)
                };
                let starts = node.args[2..].iter().enumerate().map(start);
                let starts: Offset = starts.collect::<Option<_>>()?;
                let around = self.at(b, node.args[0], offset.clone())?;
                self.inset(b, node.args[1], moved(&|dim| -starts[dim]), around)?
            }
            _ => return None,
        })
    }

    fn shifted(&mut self, b: &mut Builder, tile: Value, offset: &Offset) -> Value {
        let length = b.ty(self.positions[0]).count();
        let mut start = (b.ty(tile).count() - length) as i64 / 2;
        for (dim, &offset) in offset.iter().enumerate() {
            let extent = self.grid[dim] as i64;
            let nearest = (offset + extent / 2).rem_euclid(extent) - extent / 2;
            self.reach[dim] = self.reach[dim].max(nearest.unsigned_abs() as usize);
            start += nearest * self.steps[dim] as i64;
        }
        b.slice_dim(tile, 0, start as usize, start as usize + length)
    }

    fn uniform(&self, b: &mut Builder, scalar: Value) -> Value {
        let parameters = self.body.parameters();
        let scalar = copy(b, self.body, parameters, self.state, &[scalar], Effects::Dropped)[0];
        b.broadcast(scalar, &b.shape(self.positions[0]), &[])
    }

    /// Whether each point's position along `dim` is at least `bound`.
    fn reaches(&self, b: &mut Builder, dim: usize, bound: i64) -> Value {
        b.compare_int(Direction::Ge, self.positions[dim], bound.clamp(0, i32::MAX.into()).into())
    }

    /// The element of `value` at `offset` from each point, or that of `around` if there is none.
    fn inset(
        &mut self,
        b: &mut Builder,
        value: Value,
        offset: Offset,
        around: Value,
    ) -> Option<Value> {
        let mut tile = self.at(b, value, offset.clone())?;
        for (dim, &extent) in self.body.ty(value).shape.iter().enumerate() {
            let (first, end) = (-offset[dim], extent as i64 - offset[dim]);
            if first > 0 {
                let has_begun = self.reaches(b, dim, first);
                tile = b.select(has_begun, tile, around);
            }
            if end < self.grid[dim] as i64 {
                let has_ended = self.reaches(b, dim, end);
                tile = b.select(has_ended, around, tile);
            }
        }
        Some(tile)
    }
}
