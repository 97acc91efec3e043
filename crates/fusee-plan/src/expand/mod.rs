//! The one place where rare operations become common ones.
//!
//! Each expansion takes one step. What it emits may be expanded in turn, and that always ends.

pub(crate) mod bytes;
mod convolution;
pub(crate) mod depthwise;
mod fft;
mod linalg;
mod pooling;
mod scatter;
mod sort;
mod stored;
#[cfg(test)]
mod tests;
mod window;

use fusee_graph::{
    Binary, Builder, Dims, Indexing, Op, Result, Routine, Unary, Value, Values, other_dims,
};
use smallvec::smallvec;

pub(crate) use self::sort::drop_unused;
use crate::Target;

/// A concatenation of more parts is made in stages, since each may be an argument of its kernel.
const MAX_PARTS: usize = 128;

/// The replacement for `op` on `args`, or `None` if `target` takes the operation as it is.
pub(crate) fn expand(
    b: &mut Builder,
    op: &Op,
    args: &[Value],
    target: &Target,
) -> Result<Option<Values>> {
    let one = |value| smallvec![value];
    Ok(match op {
        Op::Concat(dim) if args.len() > MAX_PARTS => {
            let joined: Values =
                args.chunks(MAX_PARTS).map(|parts| b.concat(parts, *dim)).collect();
            Some(one(b.concat(&joined, *dim)))
        }
        Op::Sort(dim, comparator) => Some(sort::sort(b, *dim, comparator, args, target)?),
        Op::TopK(k) => Some(sort::top_k(b, *k, args[0])),
        Op::ReduceWindow(windows, combiner) => window::cumulative(b, windows, combiner, args)
            .or_else(|| window::custom(b, windows, combiner, args)),
        Op::SelectAndScatter(windows, regions) => {
            Some(one(pooling::select_and_scatter(b, windows, regions, args)))
        }
        Op::Conv(conv) if depthwise::is_generated(b, conv, args[1], target) => {
            depthwise::along_input(b, conv, [args[0], args[1]]).map(one)
        }
        Op::Conv(conv) => depthwise::filter_gradient(b, conv, [args[0], args[1]], target)
            .or_else(|| convolution::to_library(b, conv, [args[0], args[1]], target))
            .map(one),
        Op::Scatter(scatter) if target.parallel_scatter && !scatter.unique => {
            Some(scatter::make_unique(b, scatter, args, target))
        }
        Op::Routine(routine) => match &**routine {
            Routine::Fft(fft) if fft.normalised => {
                Some(one(fft::normalise(b, fft, args[0], target)))
            }
            Routine::Linalg { kind, column_major: false } => linalg::expand(b, *kind, args, target),
            _ => None,
        },
        _ => None,
    })
}

fn call(b: &mut Builder, routine: Routine, args: &[Value]) -> Values {
    b.add_multi(Op::Routine(Box::new(routine)), args)
}

/// For each of `positions`, the element of `x` that lies there along `dim`, and in the same place
/// along the other dimensions.
fn take_along(b: &mut Builder, x: Value, positions: Value, dim: usize) -> Value {
    let rank = b.ty(x).rank();
    let others = other_dims(rank, &[&[dim]]);
    let indexing = Indexing {
        window_dims: Dims::new(),
        collapsed_dims: smallvec![dim],
        table_batch_dims: others.clone(),
        index_batch_dims: others,
        indexed_dims: smallvec![dim],
        index_vector_dim: rank,
    };
    b.add(Op::Gather(Box::new(indexing), smallvec![1; rank]), &[x, positions])
}

/// `f` applied to the real and imaginary parts of `x`, or to `x` itself as a real part.
fn by_parts(b: &mut Builder, x: Value, f: impl Fn(&mut Builder, Unary, Value) -> Value) -> Value {
    if !b.dtype(x).is_complex() {
        return f(b, Unary::Real, x);
    }
    let [real, imaginary] = [Unary::Real, Unary::Imag].map(|which| {
        let part = b.unary(which, x);
        f(b, which, part)
    });
    b.binary(Binary::Complex, real, imaginary)
}
