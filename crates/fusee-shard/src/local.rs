//! One operation, on one device's tiles.

use fusee_graph::{
    Axis, Binary, Builder, DType, Direction, Indexing, Op, Range, Region, Result, Scalar, Type,
    Value, Values, other_dims,
};

use crate::layout::Layout;
use crate::mesh::Mesh;

/// How an operation is divided.
pub(crate) struct Local<'a> {
    pub mesh: Mesh<'a>,
    /// The whole operands, and then the whole results.
    pub types: &'a [&'a Type],
    /// One for each of those.
    pub layouts: &'a [Layout],
    /// The axes along which devices get partial results.
    pub partial: &'a [Axis],
}

/// Whether the partial results of `op` are terms of a sum, which can be left for later. Others are
/// combined at once.
pub(crate) fn gives_terms(op: &Op) -> bool {
    match op {
        Op::Reduce(..) | Op::Scatter(_) => {
            op.regions()[0].as_monoid().is_some_and(|(op, _)| op == Binary::Add)
        }
        _ => true,
    }
}

/// The type in which partial results are kept, so that a narrow float is rounded only once.
fn wide(dtype: DType) -> DType {
    if dtype.is_float() && dtype != DType::F64 { DType::F32 } else { dtype }
}

impl Local<'_> {
    /// The tiles of the results of `op`, given those of its operands.
    pub fn compute(&self, b: &mut Builder, op: &Op, tiles: &[Value]) -> Result<Values> {
        let (mut op, result) = (op.clone(), tiles.len());
        if self.layouts.iter().all(Layout::is_whole) {
            return b.try_add(op, tiles);
        }
        let shape = |tensor: usize| self.layouts[tensor].tile_shape(&self.types[tensor].shape);
        let is_partial = !self.partial.is_empty();
        match &mut op {
            Op::Iota(dim, ty) => return Ok([self.iota(b, *dim, ty)].into_iter().collect()),
            Op::Broadcast { shape: to, .. } | Op::Reshape(to) => *to = shape(result),
            Op::DynamicSlice(_) => return Ok([self.block(b, tiles, false)].into_iter().collect()),
            Op::DynamicUpdateSlice => {
                return Ok([self.block(b, tiles, true)].into_iter().collect());
            }
            Op::Slice(ranges) => {
                self.cut_dims().for_each(|dim| ranges[dim] = Range::new(0, shape(0)[dim]));
            }
            Op::Dot(dot) if is_partial => dot.dtype = wide(dot.dtype),
            Op::Conv(conv) if is_partial => conv.dtype = wide(conv.dtype),
            Op::Reduce(dims, combiner) if is_partial => {
                return self.reduce(b, dims, combiner, tiles);
            }
            Op::Gather(indexing, sizes) => return self.lookup(b, indexing, sizes, tiles),
            Op::Scatter(_) => return self.scatter(b, op, tiles),
            _ => {}
        }
        b.try_add(op, tiles)
    }

    /// The dimensions of the first tensor that are cut.
    fn cut_dims(&self) -> impl Iterator<Item = usize> {
        (0..self.types[0].rank()).filter(|&dim| !self.layouts[0].cuts[dim].is_empty())
    }

    /// Where this device's tile of the first tensor starts along `dim`, an `i64` scalar.
    fn start(&self, b: &mut Builder, dim: usize) -> Value {
        let axes = &self.layouts[0].cuts[dim];
        let place = self.mesh.place(b, axes);
        let place = b.convert(place, DType::I64);
        b.binary_int(Binary::Mul, place, (self.types[0].shape[dim] / Axis::count(axes)) as i128)
    }

    fn iota(&self, b: &mut Builder, dim: usize, ty: &Type) -> Value {
        let shape = self.layouts[0].tile_shape(&ty.shape);
        if shape[dim] == ty.shape[dim] {
            return b.iota(ty.dtype, &shape, dim);
        }
        let counter = if ty.shape[dim] <= i32::MAX as usize { DType::I32 } else { DType::I64 };
        let (within, start) = (b.iota(counter, &shape, dim), self.start(b, dim));
        let start = b.convert(start, counter);
        let start = b.broadcast(start, &shape, &[]);
        let positions = b.binary(Binary::Add, within, start);
        b.convert(positions, ty.dtype)
    }

    /// What a device starts its partial result from: only one of them may count `initial`.
    fn seed(&self, b: &mut Builder, op: Binary, initial: Value) -> Value {
        let dtype = b.dtype(initial);
        let identity = op.identity(dtype).expect("a monoid has an identity in any wider type");
        let counts_once = b.splat(initial).is_some_and(|scalar| {
            scalar == identity || op == Binary::Add && Some(scalar) == Scalar::zero(dtype)
        });
        if counts_once {
            return initial;
        }
        let nothing = b.full(&b.shape(initial), identity);
        self.mesh.on_first(b, self.partial, initial, nothing)
    }

    /// The partial result `x` of `op` as a term, or else combined with the others.
    fn finish(&self, b: &mut Builder, op: Binary, x: Value) -> Result<Values> {
        let mut result = x;
        if op != Binary::Add {
            let combiner = Builder::combiner(op, b.dtype(x));
            let groups = self.mesh.groups(self.partial);
            result = b.all_reduce(x, &combiner, self.types[0].dtype, &groups)?;
        }
        Ok([result].into_iter().collect())
    }

    fn reduce(
        &self,
        b: &mut Builder,
        dims: &[usize],
        combiner: &Region,
        tiles: &[Value],
    ) -> Result<Values> {
        if let Some((op, _)) = combiner.as_monoid() {
            let (dtype, initial) = (wide(b.dtype(tiles[0])), self.seed(b, op, tiles[1]));
            let [x, initial] = [tiles[0], initial].map(|value| b.convert(value, dtype));
            let partial = b.reduce(op, x, initial, dims);
            return self.finish(b, op, partial);
        }
        let groups = self.mesh.groups(self.partial);
        let mut args = b.try_add(Op::Reduce(dims.into(), combiner.clone()), tiles)?;
        for partial in &mut args {
            *partial = b.stack(*partial, &groups)?;
        }
        args.extend_from_slice(&tiles[tiles.len() / 2..]);
        b.try_add(Op::Reduce([0].into_iter().collect(), combiner.clone()), &args)
    }

    /// A dynamic slice, or an update of one. Where the block is one row of a cut dimension, only the
    /// device that holds the row finds it or changes it.
    fn block(&self, b: &mut Builder, tiles: &[Value], updates: bool) -> Value {
        let (block, first) = if updates { (1, 2) } else { (tiles.len(), 1) };
        let shape = self.layouts[block].tile_shape(&self.types[block].shape);
        let (mut starts, mut is_here) = (tiles[first..].to_vec(), None);
        for dim in self.cut_dims().filter(|&dim| self.layouts[block].cuts[dim].is_empty()) {
            let clamped = |b: &mut Builder, row: Value, rows: usize| {
                let below = b.binary_int(Binary::Min, row, rows as i128 - 1);
                b.binary_int(Binary::Max, below, 0)
            };
            let (row, start) = (signed(b, starts[dim]), self.start(b, dim));
            let row = clamped(b, row, self.types[0].shape[dim]);
            starts[dim] = b.binary(Binary::Sub, row, start);
            let within = clamped(b, starts[dim], b.shape(tiles[0])[dim]);
            let holds = b.compare(Direction::Eq, starts[dim], within);
            is_here = Some(is_here.map_or(holds, |so_far| b.binary(Binary::And, so_far, holds)));
        }
        let found = b.add(Op::DynamicSlice(shape.clone()), &[&tiles[..1], &starts].concat());
        let mut block = if updates { tiles[1] } else { found };
        if let Some(is_here) = is_here {
            let otherwise = if updates { found } else { b.float_like(found, -0.0) };
            let is_here = b.broadcast(is_here, &shape, &[]);
            block = b.select(is_here, block, otherwise);
        }
        match updates {
            true => b.add(Op::DynamicUpdateSlice, &[&[tiles[0], block], &starts[..]].concat()),
            false => block,
        }
    }

    /// Whether the table is cut along a dimension in which an index picks one element.
    fn cuts_rows(&self, indexing: &Indexing, blocks: usize) -> impl Fn(usize) -> bool {
        let windows = indexing.table_window_dims(self.types[0].rank());
        move |dim| {
            let window = windows.iter().position(|&window| window == dim);
            let spans = |at: usize| self.types[blocks].shape[indexing.window_dims[at]] > 1;
            !self.layouts[0].cuts[dim].is_empty() && !window.is_some_and(spans)
        }
    }

    /// `indices`, counted from the start of this device's rows.
    fn shifted(
        &self,
        b: &mut Builder,
        indexing: &Indexing,
        indices: Value,
        is_cut: impl Fn(usize) -> bool,
    ) -> Value {
        let starts = per_component(b, indexing, indices, |b, dim| match is_cut(dim) {
            true => self.start(b, dim),
            false => b.scalar(Scalar::from_int(DType::I64, 0)),
        });
        b.binary(Binary::Sub, indices, starts)
    }

    fn lookup(
        &self,
        b: &mut Builder,
        indexing: &Indexing,
        sizes: &[usize],
        tiles: &[Value],
    ) -> Result<Values> {
        let (whole, tile) = (&self.types[0].shape, b.shape(tiles[0]));
        let sizes_here: Vec<usize> = sizes.iter().zip(&tile).map(|(a, b)| *a.min(b)).collect();
        let op = Op::Gather(Box::new(indexing.clone()), sizes_here[..].into());
        if self.partial.is_empty() {
            return b.try_add(op, tiles);
        }
        let indices = signed(b, tiles[1]);
        let clamped = |b: &mut Builder, indices: Value, table: &[usize], sizes: &[usize]| {
            let last = per_component(b, indexing, indices, |b, dim| {
                b.scalar(Scalar::from_int(DType::I64, (table[dim] - sizes[dim]) as i128))
            });
            let below = b.binary(Binary::Min, indices, last);
            b.binary_int(Binary::Max, below, 0)
        };
        let indices = clamped(b, indices, whole, sizes);
        let indices = self.shifted(b, indexing, indices, self.cuts_rows(indexing, 2));
        let within = clamped(b, indices, &tile, &sizes_here);
        let mut is_here = b.compare(Direction::Eq, indices, within);
        if indexing.index_vector_dim < b.ty(indices).rank() {
            let yes = b.scalar(Scalar::from_int(DType::Bool, 1));
            is_here = b.reduce(Binary::And, is_here, yes, &[indexing.index_vector_dim]);
        }
        let found = b.try_add(op, &[tiles[0], indices])?[0];
        let shape = b.shape(found);
        let dims = other_dims(shape.len(), &[&indexing.window_dims]);
        let (is_here, nothing) = (b.broadcast(is_here, &shape, &dims), b.float_like(found, -0.0));
        Ok([b.select(is_here, found, nothing)].into_iter().collect())
    }

    fn scatter(&self, b: &mut Builder, op: Op, tiles: &[Value]) -> Result<Values> {
        let Op::Scatter(scatter) = &op else { unreachable!("the caller has matched it") };
        let (indexing, at) = (&scatter.indexing, tiles.len() / 2);
        let mut args = Values::from_slice(tiles);
        if indexing.indexed_dims.iter().copied().any(self.cuts_rows(indexing, at + 1)) {
            let indices = signed(b, tiles[at]);
            args[at] = self.shifted(b, indexing, indices, self.cuts_rows(indexing, at + 1));
        }
        match scatter.combiner.as_monoid().filter(|_| !self.partial.is_empty()) {
            None => b.try_add(op, &args),
            Some((combine, _)) => {
                args[0] = self.seed(b, combine, args[0]);
                let partial = b.try_add(op, &args)?[0];
                self.finish(b, combine, partial)
            }
        }
    }
}

/// `indices` as `i64`, with those that are too great still too great.
fn signed(b: &mut Builder, mut indices: Value) -> Value {
    if b.dtype(indices) == DType::U64 {
        indices = b.binary_int(Binary::Min, indices, i64::MAX.into());
    }
    b.convert(indices, DType::I64)
}

/// A tensor like `indices` that holds, for each component, a `scalar` of the dimension it addresses.
fn per_component(
    b: &mut Builder,
    indexing: &Indexing,
    indices: Value,
    mut scalar: impl FnMut(&mut Builder, usize) -> Value,
) -> Value {
    let shape = b.shape(indices);
    let mut scalars: Values = indexing.indexed_dims.iter().map(|&dim| scalar(b, dim)).collect();
    if let [only] = scalars[..] {
        return b.broadcast(only, &shape, &[]);
    }
    scalars.iter_mut().for_each(|scalar| *scalar = b.reshape(*scalar, &[1]));
    let vector = b.concat(&scalars, 0);
    b.broadcast(vector, &shape, &[indexing.index_vector_dim])
}
