//! Type inference: the one statement of which operands each operation accepts.

mod contraction;
mod indexing;
mod routine;
mod sharding;

use smallvec::{SmallVec, smallvec};

use crate::{DType, Dims, Error, Graph, Op, Result, Type, Window, ensure, other_dims, pick};

/// No tensor has more elements than this, so that positions and byte offsets fit in an `i64`.
const MAX_ELEMENTS: usize = 1 << 56;
/// The most dimensions that a tensor may have.
const MAX_RANK: usize = 128;

pub(crate) type Types = SmallVec<[Type; 1]>;

/// The types of the results of `op` on `args`, or why they do not suit it.
pub(crate) fn infer(op: &Op, args: &[&Type]) -> Result<Types> {
    let types = results(op, args).map_err(|error| {
        let args: Vec<String> = args.iter().map(ToString::to_string).collect();
        Error::invalid(format!("{}({}): {}", op.name(), args.join(", "), error.message))
    })?;
    match types.iter().find(|ty| !within_limits(&ty.shape)) {
        Some(ty) => Err(Error::limit(format!("{} gives {ty}, which is too large", op.name()))),
        None => Ok(types),
    }
}

fn within_limits(shape: &[usize]) -> bool {
    let count = shape.iter().try_fold(1usize, |count, &n| count.checked_mul(n.max(1)));
    shape.len() <= MAX_RANK && count.is_some_and(|count| count <= MAX_ELEMENTS)
}

fn results(op: &Op, args: &[&Type]) -> Result<Types> {
    let one = |dtype, shape| Ok(SmallVec::from_buf([Type { dtype, shape }]));
    match (op, args) {
        (Op::Parameter(_, ty), []) => Ok(smallvec![ty.clone()]),
        (Op::Scalar(scalar), []) => one(scalar.dtype, Dims::new()),
        (Op::Constant(literal), []) => Ok(smallvec![literal.ty().clone()]),
        (Op::Iota(dim, ty), []) => {
            ensure!(*dim < ty.rank() && ty.dtype != DType::Token, "{ty} has no dimension {dim}");
            Ok(smallvec![ty.clone()])
        }
        (Op::Elementwise(op), [first, ..]) => {
            same_shapes(args)?;
            let dtype = match args {
                [a] => op.result_dtype(&[a.dtype]),
                [a, b] => op.result_dtype(&[a.dtype, b.dtype]),
                _ => op.result_dtype(&args.iter().map(|x| x.dtype).collect::<SmallVec<[_; 3]>>()),
            };
            Ok(SmallVec::from_buf([first.with_dtype(dtype?)]))
        }
        (Op::Broadcast { shape, dims }, [x]) => {
            distinct(shape.len(), &[dims])?;
            let fits = dims.iter().zip(&x.shape).all(|(&dim, &n)| n == 1 || n == shape[dim]);
            ensure!(dims.len() == x.rank() && fits, "it does not fit {shape:?} at {dims:?}");
            one(x.dtype, shape.clone())
        }
        (Op::Reshape(shape), [x]) => {
            let fits = within_limits(shape) && shape.iter().product::<usize>() == x.count();
            ensure!(fits, "{shape:?} has another number of elements");
            one(x.dtype, shape.clone())
        }
        (Op::Transpose(permutation), [x]) => {
            is_permutation(x.rank(), permutation)?;
            one(x.dtype, pick(&x.shape, permutation))
        }
        (Op::Reverse(dims), [x]) => {
            distinct(x.rank(), &[dims])?;
            one(x.dtype, x.shape.clone())
        }
        (Op::Slice(ranges), [x]) => one(x.dtype, indexing::slice(ranges, x)?),
        (Op::Pad(padding), [x, fill]) => one(x.dtype, indexing::pad(padding, x, fill)?),
        (Op::Concat(dim), [first, ..]) => one(first.dtype, indexing::concat(*dim, args)?),
        (Op::DynamicSlice(shape), [x, starts @ ..]) => {
            indexing::block(x, shape, starts)?;
            one(x.dtype, shape.clone())
        }
        (Op::DynamicUpdateSlice, [x, update, starts @ ..]) => {
            ensure!(x.dtype == update.dtype, "the element types differ");
            indexing::block(x, &update.shape, starts)?;
            one(x.dtype, x.shape.clone())
        }
        (Op::Gather(dims, sizes), [x, indices]) => {
            one(x.dtype, indexing::gather(dims, sizes, x, indices)?)
        }
        (Op::Scatter(scatter), [_, _, _, ..]) => indexing::scatter(scatter, args),
        (Op::Reduce(dims, combiner), [x, ..]) => {
            distinct(x.rank(), &[dims])?;
            ensure!(dims.is_sorted(), "the dimensions {dims:?} are not increasing");
            combined(args, combiner, &pick(&x.shape, &other_dims(x.rank(), &[dims])))
        }
        (Op::ReduceWindow(windows, combiner), [x, ..]) => {
            combined(args, combiner, &window_counts(windows, &x.shape)?)
        }
        (Op::SelectAndScatter(windows, [select, scatter]), [x, source, init]) => {
            let counts = window_counts(windows, &x.shape)?;
            ensure!(source.shape == counts, "the source's shape is not {counts:?}");
            let element = Type::scalar(x.dtype);
            signature(select, &[&element, &element], &[&Type::scalar(DType::Bool)])?;
            combined(&[source, init], scatter, &x.shape)
        }
        (Op::Scan { dim, combiner, .. }, [x, ..]) => {
            distinct(x.rank(), &[&[*dim]])?;
            combined(args, combiner, &x.shape)
        }
        (Op::Sort(dim, comparator), [x, ..]) => {
            distinct(x.rank(), &[&[*dim]])?;
            same_shapes(args)?;
            let elements: Vec<Type> = args.iter().map(|arg| Type::scalar(arg.dtype)).collect();
            let pairs: Vec<&Type> = elements.iter().flat_map(|ty| [ty, ty]).collect();
            signature(comparator, &pairs, &[&Type::scalar(DType::Bool)])?;
            Ok(cloned(args))
        }
        (Op::TopK(k), [x]) => {
            ensure!(!x.dtype.is_complex() && x.dtype != DType::Token, "the type has no order");
            let shape = rows_cut_to(x, *k)?;
            Ok(smallvec![Type::new(x.dtype, &shape), Type::new(DType::I32, &shape)])
        }
        (Op::Dot(dot), [lhs, rhs]) => one(dot.dtype, contraction::dot(dot, lhs, rhs)?),
        (Op::Conv(conv), [input, filter]) => {
            one(conv.dtype, contraction::conv(conv, input, filter)?)
        }
        (Op::Sweep(sweep), _) => Ok(sweep.totals.iter().map(|total| total.ty.clone()).collect()),
        (Op::Routine(routine), _) => routine::results(routine, args),
        (Op::While([condition, body]), _) => {
            let carried = &args[..body.results().len().min(args.len())];
            signature(condition, args, &[&Type::scalar(DType::Bool)])?;
            signature(body, args, carried)?;
            Ok(cloned(carried))
        }
        (Op::Case(branches), [index, operands @ ..]) if !branches.is_empty() => {
            ensure!(**index == Type::scalar(DType::I32), "the index is not an i32 scalar");
            let results = result_types(&branches[0]);
            branches.iter().try_for_each(|branch| signature(branch, operands, &results))?;
            Ok(cloned(&results))
        }
        (Op::Spread(spread), _) => {
            let types = |values: &[crate::Value], is_stacked: &dyn Fn(usize) -> bool| -> Types {
                let stack = |(at, ty): (usize, Type)| match is_stacked(at) {
                    true => Type::new(ty.dtype, &[&[spread.count], &ty.shape[..]].concat()),
                    false => ty,
                };
                spread.body.types(values).into_iter().enumerate().map(stack).collect()
            };
            let wanted = types(spread.body.parameters(), &|at| spread.stacked.contains(&at));
            ensure!(wanted.iter().eq(args.iter().copied()), "the operands are not the tasks'");
            Ok(types(spread.body.results(), &|at| spread.stacks(at)))
        }
        (Op::Call(callee), _) => {
            let results = result_types(callee);
            signature(callee, args, &results)?;
            Ok(cloned(&results))
        }
        (Op::Barrier, _) => Ok(cloned(args)),
        (Op::Exchange(exchange), _) => sharding::exchange(exchange, args),
        (Op::Placement(placement), _) => sharding::placement(placement, args),
        (Op::CustomCall(call), _) => {
            for &(operand, result) in &call.aliases {
                let sizes = args.get(operand).zip(call.results.get(result));
                let fits =
                    sizes.is_some_and(|(a, b)| within_limits(&b.shape) && a.bytes() == b.bytes());
                ensure!(fits, "operand {operand} cannot share a buffer with result {result}");
            }
            Ok(call.results.iter().cloned().collect())
        }
        _ => Err(wrong_operand_count()),
    }
}

fn wrong_operand_count() -> Error {
    Error::invalid("the number of operands is wrong")
}

fn cloned(types: &[&Type]) -> Types {
    types.iter().copied().cloned().collect()
}

fn result_types(graph: &Graph) -> Vec<&Type> {
    graph.results().iter().map(|&value| graph.ty(value)).collect()
}

fn same_shapes(args: &[&Type]) -> Result<()> {
    ensure!(
        args.iter().skip(1).all(|arg| arg.shape.iter().eq(&args[0].shape)),
        "the shapes differ"
    );
    Ok(())
}

/// Checks that `lists` together name dimensions below `rank`, each at most once.
fn distinct(rank: usize, lists: &[&[usize]]) -> Result<()> {
    let mut seen = 0u128;
    for &dim in lists.iter().copied().flatten() {
        ensure!(dim < rank.min(MAX_RANK), "there is no dimension {dim} in rank {rank}");
        ensure!(seen >> dim & 1 == 0, "dimension {dim} is named twice");
        seen |= 1 << dim;
    }
    Ok(())
}

fn is_permutation(rank: usize, dims: &[usize]) -> Result<()> {
    ensure!(dims.len() == rank, "{dims:?} does not name all {rank} dimensions");
    distinct(rank, &[dims])
}

/// The shape of `x` with only `keep` elements in its last dimension.
fn rows_cut_to(x: &Type, keep: usize) -> Result<Dims> {
    let fits = x.shape.last().is_some_and(|&n| keep <= n && n <= i32::MAX as usize);
    ensure!(fits, "its rows cannot give {keep} positions");
    Ok(x.shape[..x.rank() - 1].iter().copied().chain([keep]).collect())
}

fn signature(region: &Graph, parameters: &[&Type], results: &[&Type]) -> Result<()> {
    let agree = |values: &[crate::Value], types: &[&Type]| {
        values.iter().map(|&value| region.ty(value)).eq(types.iter().copied())
    };
    let list =
        |types: &[&Type]| types.iter().map(ToString::to_string).collect::<Vec<_>>().join(", ");
    ensure!(
        agree(region.parameters(), parameters) && agree(region.results(), results),
        "a region does not map ({}) to ({})",
        list(parameters),
        list(results)
    );
    Ok(())
}

/// Checks that `combiner` combines elements of `inputs`.
fn combines(combiner: &Graph, inputs: &[&Type]) -> Result<()> {
    let elements: Vec<Type> = inputs.iter().map(|input| Type::scalar(input.dtype)).collect();
    let twice: Vec<&Type> = elements.iter().chain(&elements).collect();
    signature(combiner, &twice, &twice[..inputs.len()])
}

/// The results, of `shape`, of an operation whose operands are inputs and then initial values.
fn combined(args: &[&Type], combiner: &Graph, shape: &[usize]) -> Result<Types> {
    let (inputs, inits) = args.split_at(args.len() / 2);
    let paired = inputs.iter().map(|x| Type::scalar(x.dtype)).eq(inits.iter().copied().cloned());
    ensure!(paired, "each input needs a scalar initial value of its type");
    same_shapes(inputs)?;
    combines(combiner, inputs)?;
    Ok(inputs.iter().map(|input| Type::new(input.dtype, shape)).collect())
}

fn window_counts(windows: &[Window], shape: &[usize]) -> Result<Dims> {
    ensure!(
        windows.len() == shape.len(),
        "{} windows for {} dimensions",
        windows.len(),
        shape.len()
    );
    for (window, &extent) in windows.iter().zip(shape) {
        let Window { size, stride, low, high, input_dilation, dilation } = *window;
        let padding = low.unsigned_abs().max(high.unsigned_abs()) as usize;
        let spans = [[extent, input_dilation], [size, dilation], [stride, 1], [padding, 1]];
        let valid = stride.min(input_dilation).min(dilation) > 0;
        ensure!(
            valid && spans.iter().all(|span| within_limits(span)),
            "{window:?} is out of range"
        );
    }
    Ok(windows.iter().zip(shape).map(|(window, &extent)| window.count(extent)).collect())
}

impl Window {
    /// How many positions the window takes along a dimension of this extent.
    pub fn count(&self, extent: usize) -> usize {
        let dilated = |n: usize, step: usize| if n == 0 { 0 } else { ((n - 1) * step + 1) as i64 };
        let padded = dilated(extent, self.input_dilation) + self.low + self.high;
        let room = padded - dilated(self.size, self.dilation);
        if padded <= 0 || room < 0 { 0 } else { room as usize / self.stride + 1 }
    }
}
