//! Short ways to add common operations. Those that would change nothing add nothing.

use super::Builder;
use crate::{
    Binary, DType, Dims, Direction, Elementwise, Exchange, Graph, Indexing, Literal, Op, Padding,
    Range, Region, Result, Scalar, Type, Unary, Value, Values, ensure, other_dims,
};

impl Builder {
    /// The shape of a value, as an owned list.
    pub fn shape(&self, x: Value) -> Dims {
        self.ty(x).shape.clone()
    }

    /// The element type of a value.
    pub fn dtype(&self, x: Value) -> DType {
        self.ty(x).dtype
    }

    /// A constant of no dimensions.
    pub fn scalar(&mut self, scalar: Scalar) -> Value {
        self.add(Op::Scalar(scalar), &[])
    }

    /// A token.
    pub fn token(&mut self) -> Value {
        self.scalar(Scalar { dtype: DType::Token, bits: 0 })
    }

    /// A tensor of `shape` whose every element is `scalar`.
    pub fn full(&mut self, shape: &[usize], scalar: Scalar) -> Value {
        let scalar = self.scalar(scalar);
        self.broadcast(scalar, shape, &[])
    }

    /// A tensor of `like`'s type whose every element is the integer `value`.
    pub fn int_like(&mut self, like: Value, value: i128) -> Value {
        self.full(&self.shape(like), Scalar::from_int(self.dtype(like), value))
    }

    /// A tensor of `like`'s type whose every element is nearest to `value`.
    pub fn float_like(&mut self, like: Value, value: f64) -> Value {
        self.full(&self.shape(like), Scalar::from_f64(self.dtype(like), value))
    }

    /// A constant tensor; a broadcast scalar if its elements are all equal.
    pub fn constant(&mut self, literal: Literal) -> Value {
        match literal.splat() {
            Some(scalar) => self.full(&literal.ty().shape, scalar),
            None => self.add(Op::Constant(literal), &[]),
        }
    }

    /// Each element's position along `dim`.
    pub fn iota(&mut self, dtype: DType, shape: &[usize], dim: usize) -> Value {
        self.add(Op::Iota(dim, Type::new(dtype, shape)), &[])
    }

    /// An elementwise operation of one operand.
    #[track_caller]
    pub fn unary(&mut self, op: Unary, x: Value) -> Value {
        self.add(Op::Elementwise(Elementwise::Unary(op)), &[x])
    }

    /// An elementwise operation of two operands.
    #[track_caller]
    pub fn binary(&mut self, op: Binary, a: Value, b: Value) -> Value {
        self.add(Op::Elementwise(Elementwise::Binary(op)), &[a, b])
    }

    /// An elementwise operation whose second operand is an integer constant.
    #[track_caller]
    pub fn binary_int(&mut self, op: Binary, a: Value, b: i128) -> Value {
        let b = self.int_like(a, b);
        self.binary(op, a, b)
    }

    /// An elementwise comparison.
    #[track_caller]
    pub fn compare(&mut self, direction: Direction, a: Value, b: Value) -> Value {
        self.add(Op::Elementwise(Elementwise::Compare(direction)), &[a, b])
    }

    /// An elementwise comparison with an integer constant.
    #[track_caller]
    pub fn compare_int(&mut self, direction: Direction, a: Value, b: i128) -> Value {
        let b = self.int_like(a, b);
        self.compare(direction, a, b)
    }

    /// An elementwise choice.
    #[track_caller]
    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Value {
        self.add(Op::Elementwise(Elementwise::Select), &[condition, if_true, if_false])
    }

    /// The nearest values of another element type.
    #[track_caller]
    pub fn convert(&mut self, x: Value, dtype: DType) -> Value {
        self.unless(self.dtype(x) == dtype, Op::Elementwise(Elementwise::Convert(dtype)), &[x])
    }

    /// The same bits as another element type of the same width.
    #[track_caller]
    pub fn bitcast(&mut self, x: Value, dtype: DType) -> Value {
        self.unless(self.dtype(x) == dtype, Op::Elementwise(Elementwise::Bitcast(dtype)), &[x])
    }

    /// `x` repeated to `shape`, with its dimensions at `dims`.
    #[track_caller]
    pub fn broadcast(&mut self, x: Value, shape: &[usize], dims: &[usize]) -> Value {
        let same = self.ty(x).shape[..] == *shape && dims.is_sorted();
        self.unless(same, Op::Broadcast { shape: shape.into(), dims: dims.into() }, &[x])
    }

    /// The same elements in another shape.
    #[track_caller]
    pub fn reshape(&mut self, x: Value, shape: &[usize]) -> Value {
        self.unless(self.ty(x).shape[..] == *shape, Op::Reshape(shape.into()), &[x])
    }

    /// `x` with dimension `permutation[i]` at position `i`.
    #[track_caller]
    pub fn transpose(&mut self, x: Value, permutation: &[usize]) -> Value {
        self.unless(permutation.is_sorted(), Op::Transpose(permutation.into()), &[x])
    }

    /// `x` backwards along `dims`.
    #[track_caller]
    pub fn reverse(&mut self, x: Value, dims: &[usize]) -> Value {
        self.unless(dims.is_empty(), Op::Reverse(dims.into()), &[x])
    }

    /// The positions from `start` up to `limit` along one dimension.
    #[track_caller]
    pub fn slice_dim(&mut self, x: Value, dim: usize, start: usize, limit: usize) -> Value {
        let mut ranges: Vec<Range> = self.ty(x).shape.iter().map(|&n| Range::new(0, n)).collect();
        let whole = std::mem::replace(&mut ranges[dim], Range::new(start, limit));
        self.unless(whole == ranges[dim], Op::Slice(ranges), &[x])
    }

    /// `x` with the scalar `fill` added around one dimension.
    #[track_caller]
    pub fn pad_dim(&mut self, x: Value, fill: Value, dim: usize, low: i64, high: i64) -> Value {
        let mut padding = vec![Padding::default(); self.ty(x).rank()];
        padding[dim] = Padding { low, high, interior: 0 };
        self.unless(low == 0 && high == 0, Op::Pad(padding), &[x, fill])
    }

    /// `parts` joined along `dim`.
    #[track_caller]
    pub fn concat(&mut self, parts: &[Value], dim: usize) -> Value {
        self.unless(parts.len() == 1, Op::Concat(dim), parts)
    }

    /// `x` combined by `op` over the increasing `dims`, starting from the scalar `init`.
    #[track_caller]
    pub fn reduce(&mut self, op: Binary, x: Value, init: Value, dims: &[usize]) -> Value {
        self.add(Op::Reduce(dims.into(), Builder::combiner(op, self.dtype(x))), &[x, init])
    }

    /// The slices of `x` along `dim` at a list of `positions`.
    #[track_caller]
    pub fn take(&mut self, x: Value, dim: usize, positions: Value) -> Value {
        let mut sizes = self.shape(x);
        sizes[dim] = 1;
        let indexing = Indexing {
            window_dims: other_dims(sizes.len(), &[&[dim]]),
            collapsed_dims: Dims::from_elem(dim, 1),
            indexed_dims: Dims::from_elem(dim, 1),
            index_vector_dim: 1,
            ..Indexing::default()
        };
        self.add(Op::Gather(Box::new(indexing), sizes), &[x, positions])
    }

    /// The entry of `table` at this device's position, as an `i32` scalar.
    pub fn by_rank(&mut self, table: &[usize]) -> Value {
        let entry = |position: usize| Scalar::from_int(DType::I32, table[position] as i128);
        let table = Literal::from_fn(Type::new(DType::I32, &[table.len()]), entry);
        if let Some(same) = table.splat() {
            return self.scalar(same);
        }
        let (table, rank) = (self.constant(table), self.add(Op::Exchange(Exchange::Rank), &[]));
        self.row(table, rank)
    }

    /// The part of `x` at the scalar `index` of its first dimension, without that dimension.
    #[track_caller]
    pub fn row(&mut self, x: Value, index: Value) -> Value {
        let mut shape = self.shape(x);
        shape[0] = 1;
        let row = self.tile(x, &shape, &[(0, index)]);
        self.reshape(row, &shape[1..])
    }

    /// One of the tiles of `shape` that make up `x`. `places` pairs a dimension with the tile's
    /// number along it, a scalar; along the others it is the first.
    #[track_caller]
    pub fn tile(&mut self, x: Value, shape: &[usize], places: &[(usize, Value)]) -> Value {
        let mut args = vec![self.scalar(Scalar::from_int(DType::I64, 0)); shape.len() + 1];
        args[0] = x;
        for &(dim, place) in places {
            let place = self.convert(place, DType::I64);
            args[dim + 1] = self.binary_int(Binary::Mul, place, shape[dim] as i128);
        }
        self.add(Op::DynamicSlice(shape.into()), &args)
    }

    /// The graph that `body` builds from parameters of these types.
    pub fn region(types: &[Type], body: impl FnOnce(&mut Builder, &[Value]) -> Values) -> Region {
        let mut builder = Builder::new();
        let parameters: Values = types.iter().map(|ty| builder.parameter(ty.clone())).collect();
        let results = body(&mut builder, &parameters);
        builder.finish(&results)
    }

    /// The region that applies `op` to two scalars.
    pub fn combiner(op: Binary, dtype: DType) -> Region {
        let types = [Type::scalar(dtype), Type::scalar(dtype)];
        Builder::region(&types, |b, args| [b.binary(op, args[0], args[1])].into_iter().collect())
    }

    /// Applies a graph of scalar arithmetic to each element of `args`, which have `shape`.
    pub fn map(&mut self, graph: &Graph, shape: &[usize], args: &[Value]) -> Result<Values> {
        let mut mapped: Vec<Value> = Vec::with_capacity(graph.value_count());
        for node in graph.nodes() {
            let operands: Values = node.args.iter().map(|arg| mapped[arg.index()]).collect();
            let scalars = node.results().all(|value| graph.ty(value).rank() == 0);
            ensure!(scalars, "{} gives a tensor inside a region of scalars", node.op.name());
            match &node.op {
                Op::Parameter(position, _) => mapped.push(args[*position]),
                Op::Scalar(scalar) => mapped.push(self.full(shape, *scalar)),
                Op::Elementwise(_) => mapped.extend(self.try_add(node.op.clone(), &operands)?),
                Op::Broadcast { .. } | Op::Reshape(_) | Op::Barrier => mapped.extend(operands),
                Op::Call(callee) => mapped.extend(self.map(callee, shape, &operands)?),
                other => {
                    let feature = format!("{} inside a combiner or comparator", other.name());
                    return Err(crate::Error::unsupported(feature).at(&node.location));
                }
            }
        }
        Ok(graph.results().iter().map(|result| mapped[result.index()]).collect())
    }

    #[track_caller]
    fn unless(&mut self, changes_nothing: bool, op: Op, args: &[Value]) -> Value {
        if changes_nothing { args[0] } else { self.add(op, args) }
    }
}
