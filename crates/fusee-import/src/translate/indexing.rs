//! Translates slices, pads, gathers, scatters and sliding windows.

use fusee_graph::{
    Builder, Dims, Elementwise, Error, Graph, Indexing, Op, Padding, Range, Result, Scatter, Value,
    Values, Window, ensure,
};
use smallvec::smallvec;

use super::stablehlo::{convert, convert_each, promoted, rank_of_first};
use super::step::{Integers, Step, naturals};

/// A shape has few entries, and is built by few operations.
const MAX_SHAPE_ENTRIES: usize = 256;
const MAX_SHAPE_STEPS: usize = 1024;

/// The elements of an operand that stands for an attribute, if they are constants.
fn known_integers(graph: &Graph, value: Value) -> Option<Integers> {
    let (mut pending, mut integers) = (vec![value], Integers::new());
    for _ in 0..MAX_SHAPE_STEPS {
        let Some(value) = pending.pop() else { return Some(integers) };
        let (node, count) = (graph.node(value), graph.ty(value).count());
        match (&node.op, graph.splat(value)) {
            _ if count > MAX_SHAPE_ENTRIES => return None,
            (_, Some(scalar)) => integers.resize(integers.len() + count, scalar.to_int()? as i64),
            (Op::Constant(literal), _) => {
                for position in 0..count {
                    integers.push(literal.get(position).to_int()? as i64);
                }
            }
            (Op::Barrier, _) => pending.push(node.args[node.position(value)]),
            (Op::Reshape(_) | Op::Concat(0) | Op::Elementwise(Elementwise::Convert(_)), _) => {
                pending.extend(node.args.iter().rev());
            }
            _ => return None,
        }
    }
    None
}

/// A list that is operand `position` of an operation's dynamic form, or else the attribute `name`.
pub(super) fn list(b: &Builder, step: &Step, position: usize, name: &str) -> Result<Integers> {
    let Some(&operand) = step.args.get(position) else { return step.integers(name) };
    known_integers(b, operand)
        .ok_or_else(|| Error::unsupported(format!("{name} that is not constant")))
}

/// The first `N` operands. Those after them stand for attributes.
pub(super) fn leading<const N: usize>(step: &Step) -> Result<[Value; N]> {
    step.args.first_chunk().copied().map_or_else(|| step.operands(), Ok)
}

/// The elements of `starts`, a vector that has one for each of `rank` dimensions.
pub(super) fn each_start(b: &mut Builder, starts: Value, rank: usize) -> Result<Values> {
    ensure!(b.ty(starts).shape[..] == [rank], "it needs a start for each dimension");
    let start = |dim| {
        let start = b.slice_dim(starts, 0, dim, dim + 1);
        b.reshape(start, &[])
    };
    Ok((0..rank).map(start).collect())
}

pub(super) fn slice(b: &mut Builder, step: &Step) -> Result<Values> {
    let [x] = leading(step)?;
    let strides = naturals(&list(b, step, 3, "strides")?, "strides")?;
    // The result's type gives the extents, so the starts alone may be unknown.
    if let Some(&starts) = step.args.get(1)
        && known_integers(b, starts).is_none()
        && strides.iter().all(|&stride| stride == 1)
    {
        let args = [&[x], &each_start(b, starts, strides.len())?[..]].concat();
        return b.try_add(Op::DynamicSlice(step.result()?.shape), &args);
    }
    let starts = naturals(&list(b, step, 1, "start_indices")?, "start_indices")?;
    let limits = naturals(&list(b, step, 2, "limit_indices")?, "limit_indices")?;
    ensure!(
        starts.len() == limits.len() && starts.len() == strides.len(),
        "its lists differ in length"
    );
    let range = |dim: usize| Range { start: starts[dim], limit: limits[dim], stride: strides[dim] };
    b.try_add(Op::Slice((0..starts.len()).map(range).collect()), &[x])
}

pub(super) fn pad(b: &mut Builder, step: &Step) -> Result<Values> {
    let low = list(b, step, 2, "edge_padding_low")?;
    let high = list(b, step, 3, "edge_padding_high")?;
    let interior = naturals(&list(b, step, 4, "interior_padding")?, "interior_padding")?;
    ensure!(low.len() == high.len() && low.len() == interior.len(), "its lists differ in length");
    let padding = |dim: usize| Padding { low: low[dim], high: high[dim], interior: interior[dim] };
    b.try_add(Op::Pad((0..low.len()).map(padding).collect()), &leading::<2>(step)?)
}

/// The dimension numbers that have these names, in the order of [`Indexing`]'s fields.
fn dimension_numbers(step: &Step, names: [&str; 5]) -> Result<Box<Indexing>> {
    Ok(Box::new(Indexing {
        window_dims: step.dims(names[0])?,
        collapsed_dims: step.dims(names[1])?,
        table_batch_dims: step.dims(names[2])?,
        index_batch_dims: step.dims(names[3])?,
        indexed_dims: step.dims(names[4])?,
        index_vector_dim: step.natural_or("index_vector_dim", 0)?,
    }))
}

pub(super) fn gather(b: &mut Builder, step: &Step) -> Result<Values> {
    let names = [
        "offset_dims",
        "collapsed_slice_dims",
        "operand_batching_dims",
        "start_indices_batching_dims",
        "start_index_map",
    ];
    let sizes = naturals(&list(b, step, 2, "slice_sizes")?, "slice_sizes")?;
    b.try_add(Op::Gather(dimension_numbers(step, names)?, sizes), &leading::<2>(step)?)
}

/// Takes whole slices along one dimension; the first dimensions of both operands are a batch.
pub(super) fn index_select(b: &mut Builder, step: &Step) -> Result<Values> {
    let [table, indices] = step.operands()?;
    let (dim, batch) = (step.natural("dim")?, step.natural("batch_dims")?);
    let (mut sizes, index_rank) = (b.shape(table), b.ty(indices).rank());
    ensure!(batch <= dim.min(index_rank) && dim < sizes.len(), "its dimensions are out of range");
    let after_indices = dim + index_rank - batch;
    let indexing = Indexing {
        window_dims: (batch..dim)
            .chain(after_indices..after_indices + sizes.len() - dim - 1)
            .collect(),
        collapsed_dims: smallvec![dim],
        table_batch_dims: (0..batch).collect(),
        index_batch_dims: (0..batch).collect(),
        indexed_dims: smallvec![dim],
        index_vector_dim: index_rank,
    };
    (0..batch).chain([dim]).for_each(|dim| sizes[dim] = sizes[dim].min(1));
    b.try_add(Op::Gather(Box::new(indexing), sizes), &[table, indices])
}

pub(super) fn scatter(b: &mut Builder, step: &Step) -> Result<Values> {
    let names = [
        "update_window_dims",
        "inserted_window_dims",
        "input_batching_dims",
        "scatter_indices_batching_dims",
        "scatter_dims_to_operand_dims",
    ];
    let [combiner] = step.regions()?;
    let indexing = *dimension_numbers(step, names)?;
    let scatter = Scatter { indexing, unique: step.flag("unique_indices")?, combiner };
    // The tables and the updates take the results' types. The indices between them keep theirs.
    let mut args = step.args.clone();
    for part in args.chunks_mut(step.results.len() + 1) {
        convert_each(b, part, &step.results)?;
    }
    b.try_add(Op::Scatter(Box::new(scatter)), &args)
}

/// Windows of these sizes and this padding, which is pairs of low and high, or empty. The
/// attributes `dilations` dilate the input and the window.
pub(super) fn windows(
    step: &Step,
    sizes: &[usize],
    padding: &[i64],
    dilations: [&str; 2],
) -> Result<Vec<Window>> {
    let rank = sizes.len();
    ensure!(padding.is_empty() || padding.len() == 2 * rank, "its padding is not {rank} pairs");
    let steps = |name| -> Result<Dims> { naturals(&step.integers_or(name, rank, 1)?, name) };
    let (strides, input, window) =
        (steps("window_strides")?, steps(dilations[0])?, steps(dilations[1])?);
    let pad = |position: usize| padding.get(position).copied().unwrap_or(0);
    let window = |dim: usize| Window {
        size: sizes[dim],
        stride: strides[dim],
        low: pad(2 * dim),
        high: pad(2 * dim + 1),
        input_dilation: input[dim],
        dilation: window[dim],
    };
    Ok((0..rank).map(window).collect())
}

fn pooling_windows(b: &Builder, step: &Step) -> Result<Vec<Window>> {
    let sizes = step.integers_or("window_dimensions", rank_of_first(b, step), 1)?;
    let sizes = naturals(&sizes, "window_dimensions")?;
    windows(step, &sizes, &step.integers("padding")?, ["base_dilations", "window_dilations"])
}

pub(super) fn reduce_window(b: &mut Builder, step: &Step) -> Result<Values> {
    let [combiner] = step.regions()?;
    let args = promoted(b, step)?;
    b.try_add(Op::ReduceWindow(pooling_windows(b, step)?, combiner), &args)
}

pub(super) fn select_and_scatter(b: &mut Builder, step: &Step) -> Result<Values> {
    let ([x, source, init], dtype) = (step.operands()?, step.result()?.dtype);
    let args = [x, convert(b, source, dtype)?, convert(b, init, dtype)?];
    b.try_add(Op::SelectAndScatter(pooling_windows(b, step)?, step.regions()?), &args)
}
