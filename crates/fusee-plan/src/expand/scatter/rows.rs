//! Any scatter as a list of rows, each with a key, such that rows with different keys are disjoint.

use fusee_graph::{
    Binary, Builder, DType, Dims, Direction, Indexing, Op, Scalar, Scatter, Value, Values,
    other_dims, pick, strides,
};

/// Where the rows go.
pub(super) struct Destination {
    /// The unique scatter of the rows, whose index vectors are the digits of their keys.
    scatter: Scatter,
    /// How many values each digit takes.
    radices: Dims,
}

impl Destination {
    /// The key of a row that is dropped: the greatest, and yet not all ones.
    pub(super) fn nowhere(&self) -> Scalar {
        let count: usize = self.radices.iter().product();
        let dtype = if count < u32::MAX as usize { DType::U32 } else { DType::U64 };
        Scalar::from_int(dtype, count as i128)
    }

    /// The bits that the greatest key has.
    pub(super) fn key_bits(&self) -> u32 {
        self.nowhere().bits.max(1).ilog2() + 1
    }

    /// Combines into `tables` the `rows` that are `due`, which have distinct `keys`.
    pub(super) fn apply(
        &self,
        b: &mut Builder,
        tables: &[Value],
        keys: Value,
        due: Value,
        rows: &[Value],
    ) -> Values {
        let count = b.ty(keys).count();
        let nowhere = b.full(&[count], self.nowhere());
        let keys = b.select(due, keys, nowhere);
        let indices = self.indices(b, keys);
        let scatter = Op::Scatter(Box::new(self.scatter.clone()));
        b.add_multi(scatter, &[tables, &[indices], rows].concat())
    }

    /// The same destination, at which rows replace what they meet.
    pub(super) fn overwriting(&self) -> Self {
        let old = &self.scatter.combiner;
        let combiner =
            Builder::region(&old.types(old.parameters()), |_, args| args[args.len() / 2..].into());
        Self {
            scatter: Scatter { combiner, ..self.scatter.clone() },
            radices: self.radices.clone(),
        }
    }

    /// What rows of `shape` would meet in `table`.
    pub(super) fn read(
        &self,
        b: &mut Builder,
        table: Value,
        keys: Value,
        shape: &[usize],
    ) -> Value {
        let (indexing, rank) = (self.scatter.indexing.clone(), b.ty(table).rank());
        let mut sizes = Dims::from_elem(1, rank);
        for (&dim, &size) in indexing.table_window_dims(rank).iter().zip(&shape[1..]) {
            sizes[dim] = size;
        }
        let indices = self.indices(b, keys);
        b.add(Op::Gather(Box::new(indexing), sizes), &[table, indices])
    }

    fn indices(&self, b: &mut Builder, keys: Value) -> Value {
        let mut rest = b.reshape(keys, &[b.ty(keys).count(), 1]);
        let mut digits = Values::new();
        for &weight in &strides(&self.radices)[..self.radices.len() - 1] {
            digits.push(b.binary_int(Binary::Div, rest, weight as i128));
            rest = b.binary_int(Binary::Rem, rest, weight as i128);
        }
        digits.push(rest);
        b.concat(&digits, 1)
    }
}

/// The destination, the keys `[count]`, and each of `updates` as `[count, row...]`.
pub(super) fn flatten(
    b: &mut Builder,
    scatter: &Scatter,
    table: Value,
    indices: Value,
    updates: &[Value],
) -> (Destination, Value, Values) {
    let given = &scatter.indexing;
    let (table, blocks) = (b.shape(table), b.shape(updates[0]));
    let mut window = Dims::from_elem(1, table.len());
    let mut block_dim = Dims::from_elem(0, table.len());
    let windowed = given.table_window_dims(table.len());
    for (&dim, &block) in windowed.iter().zip(&given.window_dims) {
        (window[dim], block_dim[dim]) = (blocks[block], block);
    }
    // Windows that slide could overlap in part, so each of their slices becomes a row of its own.
    let (sliding, kept): (Dims, Dims) = (windowed.iter().copied())
        .partition(|&dim| given.indexed_dims.contains(&dim) && window[dim] < table[dim]);
    let position_dims = other_dims(blocks.len(), &[&given.window_dims]);
    let outer = [position_dims.clone(), pick(&block_dim, &sliding)].concat();
    let shape = pick(&blocks, &outer);
    let count = shape.iter().product();

    let mut keyed: Dims = [&given.table_batch_dims[..], &given.indexed_dims].concat().into();
    keyed.sort_unstable();
    let radices =
        keyed.iter().map(|dim| if kept.contains(dim) { 1 } else { table[*dim] }).collect();
    let indexing = Indexing {
        window_dims: (1..=kept.len()).collect(),
        collapsed_dims: other_dims(table.len(), &[&kept]),
        indexed_dims: keyed.clone(),
        index_vector_dim: 1,
        ..Indexing::default()
    };
    let unique = Scatter { indexing, unique: true, combiner: scatter.combiner.clone() };
    let destination = Destination { scatter: unique, radices };

    let nowhere = destination.nowhere();
    let mut key = b.full(&shape, Scalar::from_int(nowhere.dtype, 0));
    let mut fits = b.full(&shape, Scalar::from_int(DType::Bool, 1));
    for (&dim, &radix) in keyed.iter().zip(&destination.radices) {
        let place = |dims: &[usize]| dims.iter().position(|&d| d == dim);
        key = b.binary_int(Binary::Mul, key, radix as i128);
        let mut along = place(&sliding).map(|i| position_dims.len() + i);
        if let Some(i) = place(&given.table_batch_dims) {
            let batch = given.index_batch_dims[i];
            along = Some(batch - usize::from(batch > given.index_vector_dim));
        }
        if let Some(along) = along {
            let offset = b.iota(nowhere.dtype, &shape, along);
            key = b.binary(Binary::Add, key, offset);
        }
        if let Some(i) = place(&given.indexed_dims) {
            let start = component(b, given, indices, i, &shape);
            let inside = b.compare_int(Direction::Le, start, (table[dim] - window[dim]) as i128);
            fits = b.binary(Binary::And, fits, inside);
            let start = b.convert(start, nowhere.dtype);
            key = b.binary(Binary::Add, key, start);
        }
    }
    let nowhere = b.full(&shape, nowhere);
    let key = b.select(fits, key, nowhere);

    let order = [&outer[..], &pick(&block_dim, &kept)].concat();
    let rows = [&[count], &pick(&window, &kept)[..]].concat();
    let updates = updates.iter().map(|&update| {
        let update = b.transpose(update, &order);
        b.reshape(update, &rows)
    });
    let updates = updates.collect();
    (destination, b.reshape(key, &[count]), updates)
}

/// One component of every index vector, repeated to `shape`. It is a `u64`, so that negative
/// starts are too great.
fn component(
    b: &mut Builder,
    indexing: &Indexing,
    mut indices: Value,
    position: usize,
    shape: &[usize],
) -> Value {
    let rank = b.ty(indices).rank();
    if indexing.index_vector_dim < rank {
        indices = b.slice_dim(indices, indexing.index_vector_dim, position, position + 1);
    }
    let dims: Dims = (0..indexing.position_dims(rank).len()).collect();
    let starts = b.reshape(indices, &shape[..dims.len()]);
    let starts = b.convert(starts, DType::U64);
    b.broadcast(starts, shape, &dims)
}
