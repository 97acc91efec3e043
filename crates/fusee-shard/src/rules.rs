//! For each operation, which dimensions of its operands and results go together.
//!
//! An operation's work is a product of *factors*, like the letters of an einsum. A dimension is
//! made of some of them, and dimensions that share a factor are best cut alike. Each factor says
//! what cutting it does to the work. A dimension with no factor is never cut.

use fusee_graph::{
    Axis, Binary, Conv, DType, Dims, Dot, Elementwise, Exchange, Graph, Indexing, Op, Padding,
    Range, Routine, Scatter, Type, Window, other_dims,
};

use crate::axes::{gcd, split};

/// What it takes to compute an operation on tiles of one factor.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Kind {
    /// Nothing: each tile of the operands gives a tile of the results.
    Kept,
    /// The tiles give partial results, which must be combined.
    Combined,
    /// It cannot be done. Shardings still spread along the factor.
    Whole,
}

impl Kind {
    fn only_if(self, possible: bool) -> Kind {
        if possible { self } else { Kind::Whole }
    }
}

/// The factors of one operation.
pub(crate) struct Rule {
    /// The extent and the kind of each.
    pub factors: Vec<(usize, Kind)>,
    /// For each operand and then each result, the factors of each dimension, the slowest first.
    pub tensors: Vec<Vec<Dims>>,
    /// An operand of which the operation reads only a part, so that its size says nothing of the work.
    pub table: Option<usize>,
}

/// A tensor's position in a rule, and one of its dimensions.
type Dimension = (usize, usize);

impl Rule {
    /// Tensors of these ranks, with nothing in common.
    fn unrelated(ranks: impl IntoIterator<Item = usize>) -> Rule {
        let tensors = ranks.into_iter().map(|rank| vec![Dims::new(); rank]).collect();
        Rule { factors: Vec::new(), tensors, table: None }
    }

    /// Adds a factor to the end of each of `dimensions`.
    fn factor(&mut self, extent: usize, kind: Kind, dims: impl IntoIterator<Item = Dimension>) {
        for (tensor, dim) in dims {
            self.tensors[tensor][dim].push(self.factors.len());
        }
        self.factors.push((extent, kind));
    }

    /// Two tensors that hold the same elements.
    pub fn same(shape: &[usize]) -> Rule {
        Rule::tiled(shape, shape)
    }

    /// A tensor and one of its tiles.
    pub fn tiled(whole: &[usize], tile: &[usize]) -> Rule {
        let mut rule = Rule::unrelated([whole.len(); 2]);
        for (dim, (&whole, &tile)) in whole.iter().zip(tile).enumerate() {
            if whole != tile {
                rule.factor(whole / tile, Kind::Kept, [(0, dim)]);
            }
            rule.factor(tile, Kind::Kept, [(0, dim), (1, dim)]);
        }
        rule
    }

    /// The rule of `op`, whose `operands` and then results have `types`. An operation that is not
    /// listed relates nothing.
    pub fn of(op: &Op, types: &[&Type], operands: usize) -> Rule {
        let rule = Rule::unrelated(types.iter().map(|ty| ty.rank()));
        let mut draft = Draft { rule, types, result: operands };
        if !types.is_empty() {
            draft.operation(op);
        }
        if types.iter().any(|ty| ty.count() == 0) {
            draft.rule.factors.iter_mut().for_each(|factor| factor.1 = Kind::Whole);
        }
        draft.rule
    }

    /// The axes of each factor of a dimension. A factor gets some only if those before it are cut
    /// down to single elements: otherwise its tiles would not be runs of the dimension.
    pub fn share_out(&self, factors: &[usize], axes: &[Axis]) -> Vec<(usize, Vec<Axis>)> {
        let (mut shares, mut rest) = (Vec::new(), axes.to_vec());
        for (i, &factor) in factors.iter().enumerate() {
            let (own, full) = self.fit(factors, i, &mut rest);
            shares.extend((!own.is_empty()).then_some((factor, own)));
            if !full {
                break;
            }
        }
        shares
    }

    /// Takes from `axes` what factor `i` of a dimension can hold, and says whether that fills it.
    /// The last holds any, since a dimension need not divide evenly.
    pub fn fit(&self, factors: &[usize], i: usize, axes: &mut Vec<Axis>) -> (Vec<Axis>, bool) {
        if i + 1 == factors.len() {
            return (std::mem::take(axes), false);
        }
        let extent = self.factors[factors[i]].0;
        let (own, rest) = split(axes, extent);
        *axes = rest;
        let full = Axis::count(&own) == extent;
        (own, full)
    }
}

/// A rule in the making.
struct Draft<'a> {
    rule: Rule,
    types: &'a [&'a Type],
    /// The position of the first result.
    result: usize,
}

impl Draft<'_> {
    fn extent(&self, (tensor, dim): Dimension) -> usize {
        self.types[tensor].shape[dim]
    }

    /// Makes some dimensions one factor.
    fn tie(&mut self, kind: Kind, dims: impl IntoIterator<Item = Dimension>) {
        let mut dims = dims.into_iter().peekable();
        if let Some(&first) = dims.peek() {
            self.rule.factor(self.extent(first), kind, dims);
        }
    }

    /// Dimension `dim` of each of `tensors`. Scalar operands have none.
    fn across(&self, dim: usize, tensors: impl IntoIterator<Item = usize>) -> Vec<Dimension> {
        let tensors = tensors.into_iter().filter(|&tensor| dim < self.types[tensor].rank());
        tensors.map(|tensor| (tensor, dim)).collect()
    }

    /// Ties each of `dims` across all tensors. Those that the operation `leaves_alone` can be cut.
    fn aligned(&mut self, dims: std::ops::Range<usize>, leaves_alone: impl Fn(usize) -> bool) {
        for dim in dims {
            self.tie(Kind::Kept.only_if(leaves_alone(dim)), self.across(dim, 0..self.types.len()));
        }
    }

    fn operation(&mut self, op: &Op) {
        let (types, result) = (self.types, self.result);
        let (first, rank) = (&types[0].shape, types[0].rank());
        match op {
            Op::Iota(..) | Op::Elementwise(_) | Op::Exchange(Exchange::Permute { .. }) => {
                self.aligned(0..rank, |_| true);
            }
            Op::Reverse(dims) => self.aligned(0..rank, |dim| !dims.contains(&dim)),
            Op::Slice(ranges) => self.aligned(0..rank, |d| ranges[d] == Range::new(0, first[d])),
            Op::Pad(padding) => self.aligned(0..rank, |dim| padding[dim] == Padding::default()),
            Op::Concat(along) | Op::Scan { dim: along, .. } | Op::Sort(along, _) => {
                self.aligned(0..rank, |dim| dim != *along);
            }
            Op::ReduceWindow(windows, _) | Op::SelectAndScatter(windows, _) => {
                self.aligned(0..rank, |dim| windows[dim] == Window::UNIT);
            }
            Op::TopK(_) => self.aligned(0..rank - 1, |_| true),
            Op::Routine(routine) => {
                let batch = match &**routine {
                    Routine::Fft(fft) => rank - fft.lengths.len(),
                    Routine::Linalg { .. } => rank - 2,
                    _ => 0,
                };
                self.aligned(0..batch, |_| true);
            }
            Op::Exchange(Exchange::Swap { .. }) => self.aligned(1..rank, |_| true),
            Op::Exchange(Exchange::Gather { .. }) => {
                (0..rank).for_each(|dim| self.tie(Kind::Kept, [(0, dim), (result, dim + 1)]));
            }
            Op::DynamicSlice(_) | Op::DynamicUpdateSlice => {
                for dim in 0..rank {
                    let mut dims = self.across(dim, 0..types.len());
                    let all = dims.len();
                    dims.retain(|&other| self.extent(other) == first[dim]);
                    // A block of one row lies on one device.
                    let block = if let Op::DynamicSlice(_) = op { result } else { 1 };
                    let row = if block == result { self.masked() } else { Kind::Kept };
                    let part = row.only_if(self.extent((block, dim)) == 1);
                    self.tie(if dims.len() == all { Kind::Kept } else { part }, dims);
                }
            }
            Op::Broadcast { shape, dims } => {
                for (dim, &extent) in shape.iter().enumerate() {
                    let source = dims.iter().position(|&to| to == dim);
                    let source = source.filter(|&from| first[from] == extent).map(|from| (0, from));
                    self.tie(Kind::Kept, source.into_iter().chain([(result, dim)]));
                }
            }
            Op::Transpose(order) => {
                (0..rank).for_each(|dim| self.tie(Kind::Kept, [(0, order[dim]), (result, dim)]));
            }
            Op::Reshape(shape) if !shape.contains(&0) => self.reshape([first, shape]),
            Op::Reduce(reduced, combiner) => self.reduction(reduced, combiner),
            Op::Dot(dot) => self.product(dot),
            Op::Conv(conv) => self.convolution(conv),
            Op::Gather(indexing, sizes) => {
                self.rule.table = Some(0);
                self.indexed(indexing, sizes, &[0], 1, &[2], [Kind::Kept, self.masked()]);
            }
            Op::Scatter(scatter) => self.scatter(scatter),
            _ => {}
        }
    }

    fn reduction(&mut self, reduced: &[usize], combiner: &Graph) {
        let rank = self.types[0].rank();
        let kept = other_dims(rank, &[reduced]);
        let partial = Kind::Combined.only_if(combiner.as_monoid().is_some() || chooses(combiner));
        for dim in 0..rank {
            let mut dims = self.across(dim, 0..self.result);
            let place = kept.iter().position(|&kept| kept == dim);
            dims.extend(place.into_iter().flat_map(|at| self.across(at, self.results())));
            self.tie(if place.is_some() { Kind::Kept } else { partial }, dims);
        }
    }

    fn results(&self) -> std::ops::Range<usize> {
        self.result..self.types.len()
    }

    /// The kind of the factors that a product sums over.
    fn summed(&self) -> Kind {
        let [from, to] = [0, 2].map(|tensor| self.types[tensor].dtype);
        Kind::Combined.only_if(to != DType::Bool && from.is_integer() == to.is_integer())
    }

    fn product(&mut self, Dot { batch, contracted, .. }: &Dot) {
        for (dim, (&lhs, &rhs)) in batch[0].iter().zip(&batch[1]).enumerate() {
            self.tie(Kind::Kept, [(0, lhs), (1, rhs), (2, dim)]);
        }
        let types = self.types;
        let free = [0, 1].into_iter().flat_map(|side| {
            let dims = other_dims(types[side].rank(), &[&batch[side], &contracted[side]]);
            dims.into_iter().map(move |dim| (side, dim))
        });
        for (source, dim) in free.zip(batch[0].len()..) {
            self.tie(Kind::Kept, [source, (2, dim)]);
        }
        for (&lhs, &rhs) in contracted[0].iter().zip(&contracted[1]) {
            self.tie(self.summed(), [(0, lhs), (1, rhs)]);
        }
    }

    fn convolution(&mut self, conv: &Conv) {
        let Conv { input_dims: input, filter_dims: filter, output_dims: output, .. } = conv;
        let ungrouped = conv.feature_groups == 1 && conv.batch_groups == 1;
        self.tie(Kind::Kept.only_if(conv.batch_groups == 1), [(2, output[0]), (0, input[0])]);
        self.tie(Kind::Kept.only_if(ungrouped), [(2, output[1]), (1, filter[0])]);
        if ungrouped {
            self.tie(self.summed(), [(0, input[1]), (1, filter[1])]);
        }
        for (window, role) in conv.windows.iter().zip(2..) {
            let kind = Kind::Kept.only_if(*window == Window::UNIT);
            self.tie(kind, [(2, output[role]), (0, input[role])]);
        }
    }

    /// The kind of the rows of a table that is read. A device finds those that it holds, and gives
    /// zero for the others.
    fn masked(&self) -> Kind {
        let dtype = self.types[0].dtype;
        let masks = dtype.is_integer() || dtype.is_float() && Binary::Add.identity(dtype).is_some();
        Kind::Combined.only_if(masks)
    }

    /// A device that holds some rows of a table drops the updates of the others.
    fn scatter(&mut self, scatter: &Scatter) {
        let (indexing, count) = (&scatter.indexing, self.result / 2);
        let mut sizes = vec![1; self.types[0].rank()];
        for (dim, &of) in indexing.table_window_dims(sizes.len()).iter().zip(&indexing.window_dims)
        {
            sizes[*dim] = self.extent((count + 1, of));
        }
        let tables: Dims = (0..count).chain(self.results()).collect();
        let updates: Dims = (count + 1..self.result).collect();
        let positions = Kind::Combined.only_if(scatter.combiner.as_monoid().is_some());
        self.indexed(indexing, &sizes, &tables, count, &updates, [positions, Kind::Kept]);
    }

    /// Relates `tables`, `indices`, and `blocks` whose windows have `sizes`. The two kinds are those
    /// of the indices' own dimensions, and of a dimension in which an index picks one element.
    fn indexed(
        &mut self,
        indexing: &Indexing,
        sizes: &[usize],
        tables: &[usize],
        indices: usize,
        blocks: &[usize],
        [positions, rows]: [Kind; 2],
    ) {
        let of = |tensors: &[usize], dim: usize| -> Vec<Dimension> {
            tensors.iter().map(|&tensor| (tensor, dim)).collect()
        };
        let in_blocks = other_dims(self.types[blocks[0]].rank(), &[&indexing.window_dims]);
        for (index, dim) in indexing.position_dims(self.types[indices].rank()).iter().zip(in_blocks)
        {
            let dims = [of(&[indices], *index), of(blocks, dim)].concat();
            match indexing.index_batch_dims.iter().position(|batch| batch == index) {
                Some(batch) => {
                    let batch = of(tables, indexing.table_batch_dims[batch]);
                    self.tie(Kind::Kept, [dims, batch].concat());
                }
                None => self.tie(positions, dims),
            }
        }
        let windows = indexing.table_window_dims(sizes.len());
        for dim in other_dims(sizes.len(), &[&indexing.table_batch_dims]) {
            let window = windows.iter().position(|&window| window == dim);
            match window.filter(|_| sizes[dim] == self.extent((0, dim))) {
                Some(window) => {
                    let dims = [of(tables, dim), of(blocks, indexing.window_dims[window])];
                    self.tie(Kind::Kept, dims.concat());
                }
                None => {
                    let picks = sizes[dim] == 1 && indexing.indexed_dims.contains(&dim);
                    self.tie(rows.only_if(picks), of(tables, dim));
                }
            }
        }
    }

    /// Factors the two shapes from the left. They share a factor wherever they have covered equally
    /// many elements, and what is left of their current dimensions has a common divisor.
    fn reshape(&mut self, shapes: [&[usize]; 2]) {
        let mut left = shapes.map(<[usize]>::to_vec);
        let mut covered = [1, 1];
        loop {
            let current = [0, 1].map(|side| left[side].iter().position(|&extent| extent > 1));
            let [Some(from), Some(to)] = current else { return };
            let dims = [from, to];
            let shared = gcd(left[0][from], left[1][to]);
            let behind = usize::from(covered[1] < covered[0]);
            let (extent, kind, sides) = match covered[0] == covered[1] && shared > 1 {
                true => (shared, Kind::Kept, 0..2),
                false => (left[behind][dims[behind]], Kind::Whole, behind..behind + 1),
            };
            self.rule.factor(extent, kind, sides.clone().map(|side| (side, dims[side])));
            for side in sides {
                left[side][dims[side]] /= extent;
                covered[side] *= extent;
            }
        }
    }
}

/// Whether each result of `combiner` is one of its two candidates, as in an argmax. Starting each
/// partial result from the initial values then changes nothing.
fn chooses(combiner: &Graph) -> bool {
    let (parameters, results) = (combiner.parameters(), combiner.results());
    results.iter().enumerate().all(|(at, &result)| {
        let (node, [a, b]) =
            (combiner.node(result), [at, at + results.len()].map(|i| parameters[i]));
        node.op == Op::Elementwise(Elementwise::Select)
            && (node.args[1..] == [a, b] || node.args[1..] == [b, a])
    })
}
