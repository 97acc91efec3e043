//! Recipes for loops, branches and calls.

use fusee_graph::{
    Binary, DType, Direction, Dot, Literal, Op, Precision, Region, Scalar, Type, Value, Values,
    other_dims,
};
use smallvec::smallvec;

use super::{Generator, Scale, indexing};

/// The region that `body` builds from parameters of these types; `None` if that nests too deeply.
pub(super) fn region(
    g: &mut Generator,
    types: &[Type],
    body: impl FnOnce(&mut Generator, &[Value]) -> Values,
) -> Option<Region> {
    (g.depth < if g.scale == Scale::Large { 1 } else { 3 }).then_some(())?;
    let outer = (std::mem::take(&mut g.b), std::mem::take(&mut g.pool));
    let parameters: Values = types.iter().map(|ty| g.b.parameter(ty.clone())).collect();
    g.pool.extend_from_slice(&parameters);
    g.depth += 1;
    let results = body(g, &parameters);
    g.depth -= 1;
    g.pool = outer.1;
    Some(std::mem::replace(&mut g.b, outer.0).finish(&results))
}

fn some_values(g: &mut Generator, least: usize) -> Values {
    let mut values: Values = (0..g.random.within(least..=3)).map(|_| g.any()).collect();
    if let Some(&first) = values.first().filter(|_| g.random.one_in(2)) {
        values.push(g.operand_like(first));
    }
    values
}

/// Grows the graph, and then gives a successor of each of `olds`: itself, an update of it, another
/// of them, or something new.
fn successors(g: &mut Generator, olds: &[Value]) -> Values {
    let steps = g.random.within(0..=if g.scale == Scale::Large { 2 } else { 4 });
    g.grow(steps);
    let mut successor = |&old: &Value| {
        let new = match g.random.below(8) {
            0 => old,
            1 | 2 => indexing::updated(g, old),
            3 => g.operand_like(old),
            4 => {
                olds.iter().copied().rfind(|&x| x != old && g.b.ty(x) == g.b.ty(old)).unwrap_or(old)
            }
            _ => {
                let recent = g.any();
                let recent = g.fitted(recent, &g.b.shape(old));
                let recent = g.b.convert(recent, g.b.dtype(old));
                if g.random.one_in(3) { recent } else { g.b.binary(Binary::Add, old, recent) }
            }
        };
        g.pool.push(new);
        new
    };
    olds.iter().map(&mut successor).collect()
}

fn small_integer(g: &mut Generator, value: i64) -> Value {
    let scalar = Scalar::from_int(DType::I32, value.into());
    match g.random.one_in(2) {
        true => g.b.scalar(scalar),
        false => g.given(Literal::from_fn(Type::scalar(DType::I32), |_| scalar)),
    }
}

/// A loop that counts, and may also stop on what it computes.
pub(super) fn repeat(g: &mut Generator) -> Option<Values> {
    let (start, trips) = (g.random.signed(-1..=1), g.random.pick(&[0, 1, 2, 2, 3, 3, 4, 5]));
    let step = g.random.pick(&[1, 1, 1, 2]);
    let mut args = Values::from_elem(small_integer(g, start), 1);
    args.extend(some_values(g, 1));
    let carried = args.len();
    args.extend(some_values(g, 0));
    args.push(small_integer(g, start + trips * step));
    let types = g.b.types(&args);

    let body = region(g, &types, |g, state| {
        let mut next = successors(g, &state[1..carried]);
        next.insert(0, g.b.binary_int(Binary::Add, state[0], step.into()));
        next
    })?;
    let condition = region(g, &types, |g, state| {
        let mut goes_on = g.b.compare(Direction::Lt, state[0], state[state.len() - 1]);
        if g.random.one_in(4) {
            let flags = g.b.convert(state[1], DType::Bool);
            let all: Vec<usize> = (0..g.b.ty(flags).rank()).collect();
            let any = g.reduced(Binary::Or, flags, &all).unwrap_or(goes_on);
            goes_on = g.b.binary(Binary::And, goes_on, any);
        }
        Values::from_elem(goes_on, 1)
    })?;
    let mut results = g.add(Op::While([condition, body]), &args)?;
    results.retain(|_| !g.random.one_in(4));
    Some(results).filter(|results| !results.is_empty())
}

/// The loop that `jax.lax.scan` makes: each trip reads one slice of a tensor, and writes one slice
/// of another.
pub(super) fn scan(g: &mut Generator) -> Option<Values> {
    let (carry, like) = (g.any(), g.any());
    let (trips, reverse) = (g.random.within(1..=6), g.random.one_in(3));
    let row = g.b.ty(like).clone();
    let stacked = |first: usize| [&[first], &row.shape[..]].concat();
    let (whole, slice) = (Type::new(row.dtype, &stacked(trips)), stacked(1));
    g.fits(&whole.shape).then_some(())?;
    let counter = g.b.scalar(Scalar::from_int(DType::I32, 0));
    let blank = g.b.full(&whole.shape, Scalar::from_int(row.dtype, 0));
    let outputs = if g.random.one_in(3) { g.operand(&whole) } else { blank };
    let args = [counter, carry, outputs, g.operand(&whole), g.any()];
    let types = g.b.types(&args);

    let body = region(g, &types, |g, state| {
        let last = g.b.int_like(state[0], trips as i128 - 1);
        let mut starts = vec![g.b.int_like(state[0], 0); whole.rank()];
        starts[0] = if reverse { g.b.binary(Binary::Sub, last, state[0]) } else { state[0] };
        let read = Op::DynamicSlice(slice[..].into());
        let source = state[g.random.pick(&[2, 3, 3, 3])];
        let x = g.b.add(read, &[&[source], &starts[..]].concat());
        let x = g.b.reshape(x, &row.shape);
        g.pool = vec![state[4], state[1], x];
        let next = successors(g, &[state[1], x]);
        let y = g.b.reshape(next[1], &slice);
        let outputs = g.b.add(Op::DynamicUpdateSlice, &[&[state[2], y], &starts[..]].concat());
        smallvec![g.b.binary_int(Binary::Add, state[0], 1), next[0], outputs]
    })?;
    let condition = region(g, &types, |g, state| {
        smallvec![g.b.compare_int(Direction::Lt, state[0], trips as i128)]
    })?;
    Some(g.add(Op::While([condition, body]), &args)?[1..].into())
}

/// The loop that `jax.vmap` makes of one: it runs while any member does, and leaves the others alone.
pub(super) fn batched(g: &mut Generator) -> Option<Values> {
    let (x, dim) = g.any_with_dim()?;
    let count = |_| Scalar::from_int(DType::I32, g.random.below(4) as i128);
    let counts = Literal::from_fn(Type::new(DType::I32, &[g.b.shape(x)[dim]]), count);
    let args = [g.given(counts), x, g.operand_like(x)];
    ragged(g, args, dim)
}

/// Makes as many trips for each member along `dim` as its count says.
fn ragged(g: &mut Generator, args: [Value; 3], dim: usize) -> Option<Values> {
    let (types, shape) = (g.b.types(&args), g.b.shape(args[1]));
    let body = region(g, &types, |g, state| {
        let mut next = state[1];
        for _ in 0..g.random.within(1..=3) {
            next = member_step(g, [state[0], next, state[2]], dim).unwrap_or(next);
        }
        let active = g.b.compare_int(Direction::Gt, state[0], 0);
        let fewer = g.b.binary_int(Binary::Sub, state[0], 1);
        let members = g.b.broadcast(active, &shape, &[dim]);
        smallvec![g.b.select(active, fewer, state[0]), g.b.select(members, next, state[1])]
    })?;
    let condition = region(g, &types, |g, state| {
        let active = g.b.compare_int(Direction::Gt, state[0], 0);
        g.reduced(Binary::Or, active, &[0]).into_iter().collect()
    })?;
    Some(g.add(Op::While([condition, body]), &args)?[1..].into())
}

/// A successor of `x`, which most often keeps the members along `dim` apart.
fn member_step(g: &mut Generator, [counts, x, other]: [Value; 3], dim: usize) -> Option<Value> {
    let (shape, dtype) = (g.b.shape(x), g.b.dtype(x));
    let within = other_dims(shape.len(), &[&[dim]]);
    let term = match g.random.below(6) {
        0 => return Some(successors(g, &[x])[0]),
        1 => return Some(ragged(g, [counts, x, other], dim)?[0]),
        2 => g.b.reverse(x, &within),
        3 => {
            let sums = g.reduced(Binary::Add, x, &within)?;
            g.b.broadcast(sums, &shape, &[dim])
        }
        4 => {
            let (batch, contracted) = (smallvec![dim], within);
            let dot = Dot {
                batch: [batch, smallvec![dim]],
                contracted: [contracted.clone(), contracted],
                dtype,
                precision: Precision::Highest,
            };
            let products = g.add(Op::Dot(dot.into()), &[x, other])?[0];
            g.b.broadcast(products, &shape, &[dim])
        }
        _ => other,
    };
    Some(g.b.binary(Binary::Add, x, term))
}

pub(super) fn case(g: &mut Generator) -> Option<Values> {
    let count = g.random.within(1..=3);
    let index = g.indices(&[], count);
    let mut args = some_values(g, 1);
    let (types, kept) = (g.b.types(&args), g.random.within(1..=args.len()));
    let branch = |_| region(g, &types, |g, args| successors(g, &args[..kept]));
    let branches = (0..count).map(branch).collect::<Option<_>>()?;
    args.insert(0, g.b.convert(index, DType::I32));
    g.add(Op::Case(branches), &args)
}

pub(super) fn call(g: &mut Generator) -> Option<Values> {
    let args = some_values(g, 1);
    let callee = region(g, &g.b.types(&args), successors)?;
    g.add(Op::Call(callee), &args)
}

pub(super) fn barrier(g: &mut Generator) -> Option<Values> {
    let args = some_values(g, 1);
    g.add(Op::Barrier, &args)
}
