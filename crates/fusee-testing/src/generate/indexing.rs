//! Recipes for operations that move elements to and from places known only at run time.

use fusee_graph::{
    Binary, Builder, DType, Dims, Indexing, Literal, Op, Region, Scalar, Scatter, Type, Value,
    Values, other_dims, pick,
};

use super::{Generator, one};

/// The extents of a block within `shape`.
fn block(g: &mut Generator, shape: &[usize]) -> Dims {
    let part = |&n: &usize| match g.random.below(4) {
        0 => n.min(1),
        1 => g.random.within(n.min(1)..=n),
        _ => n,
    };
    shape.iter().map(part).collect()
}

/// `operands`, then a start for each dimension of the first of them.
fn with_starts(g: &mut Generator, operands: &[Value]) -> Values {
    let mut args = Values::from_slice(operands);
    args.extend(g.b.shape(operands[0]).into_iter().map(|n| g.indices(&[], n)));
    args
}

fn sliced(g: &mut Generator, x: Value, shape: Dims) -> Value {
    let args = with_starts(g, &[x]);
    g.b.add(Op::DynamicSlice(shape), &args)
}

pub(super) fn dynamic_slice(g: &mut Generator) -> Option<Values> {
    let (x, _) = g.any_with_dim()?;
    let shape = block(g, &g.b.shape(x));
    one(sliced(g, x, shape))
}

/// `x` with a block replaced, often by something read from `x`: the hazard of updating in place.
pub(super) fn updated(g: &mut Generator, x: Value) -> Value {
    let ty = Type::new(g.b.dtype(x), &block(g, &g.b.shape(x)));
    let mut args = with_starts(g, &[x, x]);
    let read = match g.random.below(4) {
        0 => sliced(g, x, ty.shape.clone()),
        1 => g.b.add(Op::DynamicSlice(ty.shape.clone()), &args[1..]),
        _ => g.operand(&ty),
    };
    args[1] = match g.random.below(3) {
        0 => {
            let other = g.operand(&ty);
            g.b.binary(Binary::Add, read, other)
        }
        1 => g.b.reverse(read, &g.random.subset(ty.rank())),
        _ => read,
    };
    g.b.add(Op::DynamicUpdateSlice, &args)
}

pub(super) fn dynamic_update(g: &mut Generator) -> Option<Values> {
    let (x, _) = g.any_with_dim()?;
    one(updated(g, x))
}

/// What a gather and a scatter have in common.
struct Access {
    indexing: Indexing,
    sizes: Dims,
    indices: Value,
    blocks: Dims,
}

fn access(g: &mut Generator, table: &[usize]) -> Option<Access> {
    let (mut indexing, mut sizes) = (Indexing::default(), block(g, table));
    let mut sites: Dims = (0..g.random.pick(&[0, 1, 1, 1, 2])).map(|_| g.extent()).collect();
    for dim in g.random.permutation(table.len()) {
        let role = g.random.below(8);
        if role == 0 {
            let place = g.random.within(0..=sites.len());
            sites.insert(place, table[dim]);
            indexing.index_batch_dims.iter_mut().for_each(|d| *d += usize::from(*d >= place));
            indexing.index_batch_dims.push(place);
            indexing.table_batch_dims.push(dim);
        }
        indexing.collapsed_dims.extend((1..=4).contains(&role).then_some(dim));
        indexing.indexed_dims.extend((2..=5).contains(&role).then_some(dim));
        sizes[dim] = if role <= 4 { table[dim].min(1) } else { sizes[dim] };
    }
    indexing.collapsed_dims.sort_unstable();
    let window = pick(&sizes, &indexing.table_window_dims(table.len()));
    let rank = sites.len() + window.len();
    indexing.window_dims = match g.random.one_in(3) {
        true => other_dims(rank, &[&g.random.permutation(rank)[window.len()..]]),
        false => (sites.len()..rank).collect(),
    };
    let mut blocks = sites.clone();
    indexing.window_dims.iter().zip(window).for_each(|(&dim, n)| blocks.insert(dim, n));

    let components = indexing.indexed_dims.len();
    let place = if g.random.one_in(3) { g.random.within(0..=sites.len()) } else { sites.len() };
    if components != 1 || place < sites.len() || g.random.one_in(2) {
        sites.insert(place, components);
    }
    indexing.index_vector_dim = place;
    indexing.index_batch_dims.iter_mut().for_each(|d| *d += usize::from(*d >= place));
    let usual = components > 0 || g.random.one_in(8);
    (usual && g.fits(&blocks) && g.fits(&sites) && !table.contains(&0)).then_some(())?;
    let room = indexing.indexed_dims.iter().map(|&dim| table[dim] - sizes[dim]).max();
    Some(Access { indices: g.indices(&sites, room.unwrap_or(0)), indexing, sizes, blocks })
}

pub(super) fn gather(g: &mut Generator) -> Option<Values> {
    let x = g.any();
    let Access { indexing, sizes, indices, .. } = access(g, &g.b.shape(x))?;
    g.add(Op::Gather(Box::new(indexing), sizes), &[x, indices])
}

/// Distinct rows of the table, some of them out of range.
fn distinct_rows(g: &mut Generator, table: &[usize]) -> Option<Access> {
    let rows = g.random.permutation(table.first()? + 2);
    let mut blocks = Dims::from_slice(table);
    blocks[0] = g.random.within(1..=table[0].max(1));
    let row = |i: usize| Scalar::from_int(DType::I32, rows[i] as i128 - 1);
    let indices = g.given(Literal::from_fn(Type::new(DType::I32, &blocks[..1]), row));
    let indexing = Indexing {
        window_dims: (1..table.len()).collect(),
        collapsed_dims: Dims::from_elem(0, 1),
        indexed_dims: Dims::from_elem(0, 1),
        index_vector_dim: 1,
        ..Indexing::default()
    };
    Some(Access { indexing, sizes: Dims::new(), indices, blocks })
}

fn scatter_combiner(g: &mut Generator, dtypes: &[DType]) -> Option<Region> {
    use Binary::{Add, Max, Min, Mul, Sub};
    let types: Vec<Type> = dtypes.iter().chain(dtypes).map(|&dtype| Type::scalar(dtype)).collect();
    let op = g.random.pick(&[Add, Add, Add, Add, Sub, Mul, Max, Min]);
    match (g.random.below(6), dtypes) {
        (0 | 1, _) => Some(Builder::region(&types, |_, args| args[dtypes.len()..].into())),
        // Neither associative nor commutative, so it shows the order of the updates.
        (2, _) | (_, [_, _]) => dtypes.iter().all(|dtype| dtype.is_integer()).then(|| {
            Builder::region(&types, |b, args| {
                let (old, new) = args.split_at(dtypes.len());
                let mix = |(&old, &new)| {
                    let tripled = b.binary_int(Mul, old, 3);
                    b.binary(Add, tripled, new)
                };
                old.iter().zip(new).map(mix).collect()
            })
        }),
        _ => op.accepts(dtypes[0]).then(|| Builder::combiner(op, dtypes[0])),
    }
}

pub(super) fn scatter(g: &mut Generator) -> Option<Values> {
    let x = g.any();
    let (shape, unique) = (g.b.shape(x), g.random.one_in(6));
    let mut dtypes = vec![g.b.dtype(x)];
    if g.random.one_in(6) {
        dtypes.push(g.dtype());
    }
    let combiner = scatter_combiner(g, &dtypes)?;
    let access = if unique { distinct_rows(g, &shape) } else { access(g, &shape) }?;
    let mut args = vec![x];
    args.extend(dtypes[1..].iter().map(|&dtype| g.operand(&Type::new(dtype, &shape))));
    args.push(access.indices);
    args.extend(dtypes.iter().map(|&dtype| g.operand(&Type::new(dtype, &access.blocks))));
    g.add(Op::Scatter(Box::new(Scatter { indexing: access.indexing, unique, combiner })), &args)
}
