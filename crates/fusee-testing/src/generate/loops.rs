//! Recipes for the long loops that the planner restructures.

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Dot, Op, Precision, Scalar, Type, Value, Values,
};
use smallvec::smallvec;

use super::control::region;
use super::{Generator, Scale};

/// A loop whose `trip` is given its number and `state`, of which it replaces the first values.
fn counted(
    g: &mut Generator,
    trips: usize,
    state: &[Value],
    trip: impl FnOnce(&mut Generator, Value, &[Value]) -> Values,
) -> Option<Values> {
    let args = [&[g.b.scalar(Scalar::from_int(DType::I32, 0))], state].concat();
    let types = g.b.types(&args);
    let body = region(g, &types, |g, state| {
        let mut next = trip(g, state[0], &state[1..]);
        next.insert(0, g.b.binary_int(Binary::Add, state[0], 1));
        next
    })?;
    let condition = Builder::region(&types, |b, state| {
        smallvec![b.compare_int(Direction::Lt, state[0], trips as i128)]
    });
    Some(g.add(Op::While([condition, body]), &args)?[1..].into())
}

/// Each trip mixes every point of a grid with its neighbours, across edges that wrap or are walls.
pub(super) fn stencil(g: &mut Generator) -> Option<Values> {
    (g.scale != Scale::Small && g.depth == 0).then_some(())?;
    let grids: [&[usize]; 5] = [&[700], &[1301], &[2048], &[24, 70], &[19, 101]];
    let ty = Type::new(g.dtype(), g.random.pick(&grids));
    let (trips, state) = (g.random.pick(&[5, 6, 7, 9, 12, 13]), [g.operand(&ty), g.operand(&ty)]);
    counted(g, trips, &state, |g, trip, state| {
        let mut next = state[g.random.below(2)];
        for _ in 0..g.random.within(1..=2) {
            let (dim, far) = (g.random.below(ty.rank()), g.random.pick(&[1, 1, 2]));
            let extent = ty.shape[dim];
            let cut = g.random.pick(&[far, extent - far]);
            let [front, back] =
                [(0, cut), (cut, extent)].map(|(from, to)| g.b.slice_dim(state[0], dim, from, to));
            let wall = g.b.convert(trip, ty.dtype);
            let neighbours = match g.random.one_in(2) {
                true => g.b.concat(&[back, front], dim),
                false if cut == far => g.b.pad_dim(back, wall, dim, 0, far as i64),
                false => g.b.pad_dim(front, wall, dim, far as i64, 0),
            };
            next = g.b.binary(Binary::Add, next, neighbours);
        }
        smallvec![next]
    })
}

/// A recurrent layer with its weight's gradient. Neither product waits for the trip before.
pub(super) fn recurrent(g: &mut Generator) -> Option<Values> {
    (g.depth == 0).then_some(())?;
    let (dtype, trips) = (g.dtype(), g.random.pick(&[15, 16, 17, 23, 32]));
    let [batch, inputs, features] = [3, 4, 9].map(|most| g.random.within(1..=most));
    let shapes: [&[usize]; 4] =
        [&[batch, features], &[inputs, features], &[trips, batch, inputs], &[inputs, features]];
    let state = shapes.map(|shape| g.operand(&Type::new(dtype, shape)));
    counted(g, trips, &state, |g, trip, state| {
        let last = g.b.int_like(trip, trips as i128 - 1);
        let position = if g.random.one_in(2) { trip } else { g.b.binary(Binary::Sub, last, trip) };
        let x = g.b.row(state[2], position);
        let fed = product(g, [x, state[3]], [1, 0]);
        let mixed = g.b.reverse(state[0], &[0, 1]);
        let hidden = g.b.binary(Binary::Add, mixed, fed);
        let outer = product(g, [x, hidden], [0, 0]);
        smallvec![hidden, g.b.binary(Binary::Add, state[1], outer)]
    })
}

/// A scan under `vmap`: each trip writes a thin slice across the rows of a buffer.
pub(super) fn stack(g: &mut Generator) -> Option<Values> {
    (g.scale != Scale::Small && g.depth == 0).then_some(())?;
    let (dtype, rows) = (g.dtype(), g.random.pick(&[63, 64, 70]));
    let (trips, width) = (g.random.within(8..=11), g.random.within(1..=4));
    let slice = [rows, 1, width];
    let blank = g.b.full(&[rows, trips, width], Scalar::from_int(dtype, 1));
    let state = [g.operand(&Type::new(dtype, &slice)), blank];
    counted(g, trips, &state, |g, trip, state| {
        let (zero, lag) = (g.b.int_like(trip, 0), g.random.below(3));
        let earlier = g.b.binary_int(Binary::Sub, trip, lag as i128);
        let old = g.b.add(Op::DynamicSlice(slice[..].into()), &[state[1], zero, earlier, zero]);
        let mixed = g.b.reverse(state[0], &g.random.subset(3));
        let next = g.b.binary(Binary::Add, old, mixed);
        smallvec![next, g.b.add(Op::DynamicUpdateSlice, &[state[1], next, zero, trip, zero])]
    })
}

/// Each trip multiplies by the same weights, which are about large enough to be packed first.
pub(super) fn iterated(g: &mut Generator) -> Option<Values> {
    (g.scale != Scale::Small && g.depth == 0).then_some(())?;
    let dtype = g.random.pick(&[DType::F32, DType::F64]);
    let (rows, depth) = (g.random.pick(&[3, 4, 9]), g.random.pick(&[63, 64, 67]));
    let (columns, summed) = (g.random.pick(&[128, 128, 132]), g.random.below(2));
    let mut weights = [depth, columns];
    weights.swap(0, summed);
    let state = [[rows, columns], weights].map(|shape| g.operand(&Type::new(dtype, &shape)));
    counted(g, 9, &state, |g, _, state| {
        let x = g.b.slice_dim(state[0], 1, 0, depth);
        smallvec![product(g, [x, state[1]], [1, summed])]
    })
}

fn product(g: &mut Generator, operands: [Value; 2], dims: [usize; 2]) -> Value {
    let (dtype, contracted) = (g.b.dtype(operands[0]), dims.map(|dim| Dims::from_elem(dim, 1)));
    let dot = Dot { batch: Default::default(), contracted, dtype, precision: Precision::Highest };
    g.b.add(Op::Dot(dot.into()), &operands)
}
