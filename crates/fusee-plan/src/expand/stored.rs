//! Other forms of a convolution's tensors, in which a library is faster.

use fusee_graph::{
    Binary, Builder, Convolution, ConvolutionKind, DType, Dims, FilterLayout, Indexing, Op,
    Routine, Scalar, Value, Window, inverse,
};
use smallvec::smallvec;

use super::call;
use crate::Target;

/// A convolution must have this many times the work of a generated product to repay a copy.
const WORTH_GATHERING: usize = 1 << 12;

/// Calls the library on channels-last operands, and gives a channels-last result.
pub(super) fn convolve(
    b: &mut Builder,
    conv: Convolution,
    args: [Value; 2],
    target: &Target,
) -> Value {
    if conv.vector > 1 {
        in_vectors(b, conv, args)
    } else if lacks_channels(b, &conv, args, target) {
        with_taps_as_channels(b, conv, args)
    } else {
        call(b, Routine::Convolution(conv), &args)[0]
    }
}

fn in_vectors(b: &mut Builder, conv: Convolution, args: [Value; 2]) -> Value {
    let (rank, vector, output) = (conv.input.len(), conv.vector, conv.output());
    let order: Dims = [0, rank - 1].into_iter().chain(1..rank - 1).chain([rank]).collect();
    let args = args.map(|x| {
        let shape = b.shape(x);
        let split =
            b.reshape(x, &[&shape[..rank - 1], &[shape[rank - 1] / vector, vector]].concat());
        b.transpose(split, &order)
    });
    let result = call(b, Routine::Convolution(conv), &args)[0];
    let split = b.transpose(result, &inverse(&order));
    b.reshape(split, &output)
}

/// Whether the input has so few channels that matrix units would idle, as a picture's are.
fn lacks_channels(b: &Builder, conv: &Convolution, args: [Value; 2], target: &Target) -> bool {
    let (channels, last) = (conv.input[conv.input.len() - 1], conv.windows[conv.windows.len() - 1]);
    let work =
        conv.output().iter().chain(&conv.filter()).fold(1, |all: usize, &n| all.saturating_mul(n));
    conv.kind != ConvolutionKind::InputGradient
        && conv.filter_layout == FilterLayout::FeaturesFirst
        && (conv.groups, last.dilation, b.dtype(args[0]).size()) == (1, 1, 2)
        && last.size > 1
        && channels * last.size <= target.gathered_channels
        && channels < 8
        && work / conv.features > WORTH_GATHERING.saturating_mul(target.generated_product)
        && conv.input[conv.input.len() - 2] < 1 << 24
}

/// Gathers what lies under each window of the last spatial dimension into the channels of one
/// pixel. Channels are padded with zeros in both operands, so no infinity meets a new zero.
fn with_taps_as_channels(b: &mut Builder, mut conv: Convolution, mut args: [Value; 2]) -> Value {
    let (rank, filter) = (conv.input.len(), conv.filter());
    let (channels, count) = (conv.input[rank - 1], conv.output()[rank - 2]);
    let window = std::mem::replace(&mut conv.windows[rank - 3], Window::UNIT);
    let (taken, zero) = (window.size * channels, b.scalar(Scalar::from_int(b.dtype(args[0]), 0)));
    let more = (taken.next_power_of_two().max(8) - taken) as i64;
    let is_forward = conv.kind == ConvolutionKind::Forward;
    if !is_forward {
        // Gathering again is cheaper than keeping so large a tensor from the forward pass.
        let late = b.add_multi(Op::Barrier, &args);
        args = [late[0], late[1]];
    }

    let line = conv.input[rank - 2] * channels;
    let lines = b.reshape(args[0], &[&conv.input[..rank - 2], &[line]].concat());
    let [low, high] = [window.low, window.high].map(|pixels| pixels * channels as i64);
    let lines = b.pad_dim(lines, zero, rank - 2, low, high);
    let starts = b.iota(DType::I32, &[count], 0);
    let starts = b.binary_int(Binary::Mul, starts, window.stride as i128 * channels as i128);
    let indexing = Indexing {
        window_dims: (0..rank - 2).chain([rank - 1]).collect(),
        collapsed_dims: Dims::new(),
        table_batch_dims: Dims::new(),
        index_batch_dims: Dims::new(),
        indexed_dims: smallvec![rank - 2],
        index_vector_dim: 1,
    };
    let sizes = conv.input[..rank - 2].iter().copied().chain([taken]).collect();
    let patches = b.add(Op::Gather(Box::new(indexing), sizes), &[lines, starts]);
    args[0] = b.pad_dim(patches, zero, rank - 1, 0, more);
    conv.input = b.shape(args[0]);

    if is_forward {
        let joined = b.reshape(args[1], &[&filter[..rank - 2], &[1, taken]].concat());
        args[1] = b.pad_dim(joined, zero, rank - 1, 0, more);
        return call(b, Routine::Convolution(conv), &args)[0];
    }
    let gradient = call(b, Routine::Convolution(conv), &args)[0];
    let joined = b.slice_dim(gradient, rank - 1, 0, taken);
    b.reshape(joined, &filter)
}
