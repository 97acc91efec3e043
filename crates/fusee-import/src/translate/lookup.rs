//! Reads and writes a table at computed positions, for the expansions that need to.

use fusee_graph::{
    Binary, Builder, Dims, Indexing, Op, Scalar, Scatter, Value, Values, other_dims,
};

/// Dimensions of a table, each with the positions along it. All positions have one type and shape.
pub(super) type Places<'p> = &'p [(usize, Value)];

/// The index vectors, and how they address a table of `rank` dimensions.
fn address(b: &mut Builder, rank: usize, places: Places) -> (Value, Indexing) {
    let shape = b.shape(places[0].1);
    let column = [&shape[..], &[1]].concat();
    let columns: Values = places.iter().map(|&(_, at)| b.reshape(at, &column)).collect();
    let dims: Dims = places.iter().map(|&(dim, _)| dim).collect();
    let indexing = Indexing {
        window_dims: (shape.len()..shape.len() + rank - dims.len()).collect(),
        collapsed_dims: dims.clone(),
        indexed_dims: dims,
        index_vector_dim: shape.len(),
        ..Indexing::default()
    };
    (b.concat(&columns, shape.len()), indexing)
}

/// What `table` holds at `places`, which are clamped. The result has the dimensions of the
/// positions, and then the table's others.
pub(super) fn read(b: &mut Builder, table: Value, places: Places) -> Value {
    let mut sizes = b.shape(table);
    let (indices, indexing) = address(b, sizes.len(), places);
    places.iter().for_each(|&(dim, _)| sizes[dim] = 1);
    b.add(Op::Gather(Box::new(indexing), sizes), &[table, indices])
}

/// Zeros of `shape`, with `terms` added at those `places` that exist. The terms have the shape that
/// [`read`] gives. `unique` promises that no two of them meet.
pub(super) fn sum_into(
    b: &mut Builder,
    shape: &[usize],
    places: Places,
    terms: Value,
    unique: bool,
) -> Value {
    let dtype = b.dtype(terms);
    let zeros = b.full(shape, Scalar::from_int(dtype, 0));
    let (indices, indexing) = address(b, shape.len(), places);
    let scatter = Scatter { indexing, unique, combiner: Builder::combiner(Binary::Add, dtype) };
    b.add(Op::Scatter(Box::new(scatter)), &[zeros, indices, terms])
}

/// `x` repeated along the dimensions `new` of `shape`.
pub(super) fn repeat(b: &mut Builder, x: Value, shape: &[usize], new: &[usize]) -> Value {
    b.broadcast(x, shape, &other_dims(shape.len(), &[new]))
}
