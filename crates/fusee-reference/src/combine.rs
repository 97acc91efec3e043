//! Operations that apply a region to elements: reductions, scans and sorts.

use fusee_graph::{
    Binary, DType, Elementwise, Graph, Literal, Op, RadixSort, Region, Result, Scalar, Type,
    Window, other_dims, pick, strides,
};
use smallvec::SmallVec;

use crate::Sums;
use crate::element::{convert, elementwise, total_order, with_operands};
use crate::tensor::{indices, offset, place, position, taps, under_window};

/// One element of each of an operation's inputs or results.
pub(crate) type Tuple = SmallVec<[Scalar; 2]>;

fn tuple(inputs: &[Literal], position: usize) -> Tuple {
    inputs.iter().map(|input| input.get(position)).collect()
}

/// Applies a region of scalars.
fn apply(graph: &Graph, args: &[Scalar]) -> Result<Tuple> {
    let mut values = SmallVec::<[Scalar; 24]>::new();
    for node in graph.nodes() {
        let value = |position: usize| values[node.args[position].index()];
        let result = match node.op {
            Op::Parameter(position, _) => args[position],
            Op::Scalar(scalar) => scalar,
            Op::Elementwise(op) => with_operands(op, node.args.len(), value),
            _ => {
                let literal = |&x: &Scalar| Literal::from_fn(Type::scalar(x.dtype), |_| x);
                let args: Vec<Literal> = args.iter().map(literal).collect();
                return Ok(tuple(&crate::run(graph, &args)?, 0));
            }
        };
        values.push(result);
    }
    Ok(graph.results().iter().map(|result| values[result.index()]).collect())
}

/// Accumulates elements through a region.
pub(crate) struct Combiner<'a> {
    graph: &'a Graph,
    /// The one operation of a monoid, and the type that its total is kept in.
    simple: Option<(Binary, DType)>,
}

impl Combiner<'_> {
    pub(crate) fn new(sums: Sums, graph: &Graph) -> Combiner<'_> {
        let simple = graph.as_monoid().map(|(op, Scalar { dtype, .. })| {
            let wide = if dtype.is_complex() { DType::C128 } else { DType::F64 };
            let rounds = matches!(op, Binary::Add | Binary::Mul) && dtype.real().is_float();
            (op, if rounds && sums == Sums::RoundedOnce { wide } else { dtype })
        });
        Combiner { graph, simple }
    }

    /// An accumulator that holds the elements of `inputs` at a position.
    pub(crate) fn start(&self, inputs: &[Literal], position: usize) -> Tuple {
        let widen = |x| self.simple.map_or(x, |(_, kept)| convert(x, kept));
        inputs.iter().map(|input| widen(input.get(position))).collect()
    }

    /// Combines the elements of `inputs` at a position into `sum`.
    pub(crate) fn add(&self, sum: &mut Tuple, inputs: &[Literal], position: usize) -> Result<()> {
        if let Some((op, kept)) = self.simple {
            let new = convert(inputs[0].get(position), kept);
            sum[0] = elementwise(Elementwise::Binary(op), &[sum[0], new]);
        } else {
            let mut args = SmallVec::<[Scalar; 4]>::from_slice(sum);
            args.extend(inputs.iter().map(|input| input.get(position)));
            *sum = apply(self.graph, &args)?;
        }
        Ok(())
    }
}

/// The tensors whose elements are these accumulators, in row-major order.
pub(crate) fn finish(cells: &[Tuple], types: &[Type]) -> Vec<Literal> {
    let tensor = |(which, ty): (usize, &Type)| {
        Literal::from_fn(ty.clone(), |position| convert(cells[position][which], ty.dtype))
    };
    types.iter().enumerate().map(tensor).collect()
}

/// Combines, for each index of the results, the inputs at the positions that `sources` appends.
fn fold(
    sums: Sums,
    combiner: &Graph,
    args: &[Literal],
    types: &[Type],
    sources: impl Fn(&[usize], &mut Vec<usize>),
) -> Result<Vec<Literal>> {
    let (inputs, inits) = args.split_at(args.len() / 2);
    let (combiner, mut cells) = (Combiner::new(sums, combiner), Vec::new());
    let mut positions = Vec::new();
    for index in indices(&types[0].shape) {
        let mut sum = combiner.start(inits, 0);
        sources(&index, &mut positions);
        for position in positions.drain(..) {
            combiner.add(&mut sum, inputs, position)?;
        }
        cells.push(sum);
    }
    Ok(finish(&cells, types))
}

pub(crate) fn reduce(
    sums: Sums,
    dims: &[usize],
    combiner: &Graph,
    args: &[Literal],
    types: &[Type],
) -> Result<Vec<Literal>> {
    let shape = &args[0].ty().shape;
    let steps = strides(shape);
    let (outer, inner) = (pick(&steps, &other_dims(shape.len(), &[dims])), pick(&steps, dims));
    let terms = Vec::from_iter(indices(&pick(shape, dims)).map(|index| offset(&inner, &index)));
    fold(sums, combiner, args, types, |index, positions| {
        let first = offset(&outer, index);
        positions.extend(terms.iter().map(|term| first + term));
    })
}

pub(crate) fn reduce_window(
    sums: Sums,
    windows: &[Window],
    combiner: &Graph,
    args: &[Literal],
    types: &[Type],
) -> Result<Vec<Literal>> {
    let (shape, taps) = (&args[0].ty().shape, taps(windows));
    fold(sums, combiner, args, types, |index, positions| {
        let under = taps.iter().filter_map(|tap| under_window(windows, index, tap, shape));
        positions.extend(under.map(|source| position(shape, &source)));
    })
}

pub(crate) fn select_and_scatter(
    sums: Sums,
    windows: &[Window],
    [select, scatter]: &[Region; 2],
    args: &[Literal],
    types: &[Type],
) -> Result<Vec<Literal>> {
    let (x, source, init) = (&args[0], &args[1..2], &args[2..]);
    let (shape, taps, combiner) = (&x.ty().shape, taps(windows), Combiner::new(sums, scatter));
    let mut cells = vec![combiner.start(init, 0); x.ty().count()];
    for (window, index) in indices(&source[0].ty().shape).enumerate() {
        let under = taps.iter().filter_map(|tap| under_window(windows, &index, tap, shape));
        let mut candidates = under.map(|index| position(shape, &index));
        let Some(mut chosen) = candidates.next() else { continue };
        for candidate in candidates {
            if apply(select, &[x.get(chosen), x.get(candidate)])?[0].bits == 0 {
                chosen = candidate;
            }
        }
        combiner.add(&mut cells[chosen], source, window)?;
    }
    Ok(finish(&cells, types))
}

/// The row-major positions of each line of `shape` that runs along `dim`.
pub(crate) fn lines(shape: &[usize], dim: usize) -> impl Iterator<Item = Vec<usize>> {
    let (length, step) = (shape[dim], shape[dim + 1..].iter().product::<usize>());
    let firsts =
        (0..shape.iter().product()).filter(move |first: &usize| first % (length * step) < step);
    firsts.map(move |first| (0..length).map(|i| first + i * step).collect())
}

pub(crate) fn scan(
    sums: Sums,
    dim: usize,
    reverse: bool,
    combiner: &Graph,
    args: &[Literal],
    types: &[Type],
) -> Result<Vec<Literal>> {
    let (inputs, identities) = args.split_at(args.len() / 2);
    let combiner = Combiner::new(sums, combiner);
    let mut cells = vec![Tuple::new(); types[0].count()];
    for mut line in lines(&types[0].shape, dim) {
        if reverse {
            line.reverse();
        }
        let mut sum = combiner.start(identities, 0);
        for position in line {
            combiner.add(&mut sum, inputs, position)?;
            cells[position] = sum.clone();
        }
    }
    Ok(finish(&cells, types))
}

pub(crate) fn sort(dim: usize, comparator: &Graph, args: &[Literal]) -> Result<Vec<Literal>> {
    let precedes = |first: usize, second: usize| {
        let pairs = args.iter().flat_map(|x| [x.get(first), x.get(second)]);
        let pairs: SmallVec<[Scalar; 6]> = pairs.collect();
        Ok(apply(comparator, &pairs)?[0].bits != 0)
    };
    let mut origin = vec![0; args[0].ty().count()];
    for line in lines(&args[0].ty().shape, dim) {
        place(&mut origin, &line, &merge_sort(&line, &precedes)?);
    }
    Ok(args.iter().map(|x| Literal::from_fn(x.ty().clone(), |i| x.get(origin[i]))).collect())
}

/// A stable sort that, unlike the standard one, never panics on a comparator that is no order.
fn merge_sort(
    items: &[usize],
    precedes: &impl Fn(usize, usize) -> Result<bool>,
) -> Result<Vec<usize>> {
    if items.len() < 2 {
        return Ok(items.to_vec());
    }
    let (left, right) = items.split_at(items.len() / 2);
    let (left, right) = (merge_sort(left, precedes)?, merge_sort(right, precedes)?);
    let (mut left, mut right, mut merged) = (&left[..], &right[..], Vec::new());
    while !left.is_empty() && !right.is_empty() {
        let side = if precedes(right[0], left[0])? { &mut right } else { &mut left };
        merged.push(side[0]);
        *side = &side[1..];
    }
    Ok([&merged, left, right].concat())
}

/// The first positions of each row of `x` in the stable order of `key`, as many as `ty` holds.
pub(crate) fn argsort<K: Ord>(x: &Literal, ty: &Type, key: impl Fn(Scalar) -> K) -> Literal {
    let last = ty.rank() - 1;
    let mut kept = Vec::new();
    for line in lines(&x.ty().shape, last) {
        let mut order: Vec<usize> = (0..line.len()).collect();
        order.sort_by_cached_key(|&i| key(x.get(line[i])));
        kept.extend_from_slice(&order[..ty.shape[last]]);
    }
    Literal::from_fn(ty.clone(), |position| Scalar::from_int(DType::I32, kept[position] as i128))
}

/// The elements of each row of `x` at that row's positions in `order`.
fn take_in_rows(x: &Literal, order: &Literal) -> Literal {
    let last = x.ty().rank() - 1;
    let (length, k) = (x.ty().shape[last], order.ty().shape[last]);
    let value = |position: usize| x.get(position / k * length + order.get(position).bits as usize);
    Literal::from_fn(Type::new(x.ty().dtype, &order.ty().shape), value)
}

pub(crate) fn top_k(x: &Literal, types: &[Type]) -> Vec<Literal> {
    let order = argsort(x, &types[1], |element| -total_order(element));
    vec![take_in_rows(x, &order), order]
}

pub(crate) fn radix_sort(sort: RadixSort, args: &[Literal]) -> Vec<Literal> {
    // Bits that keys must not have are ignored, so that a test sees a bound that is too low.
    let key = |key: Scalar| key.bits % (1 << sort.bits);
    let order = argsort(&args[0], &Type::new(DType::I32, &args[0].ty().shape), key);
    let wanted = &args[usize::from(!sort.keys)..];
    let mut results: Vec<_> = wanted.iter().map(|x| take_in_rows(x, &order)).collect();
    results.extend(sort.positions.then_some(order));
    results
}
