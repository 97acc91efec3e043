//! Convolutions that mix no channels need no library on a GPU, and nor do their gradients.

use fusee_graph::{
    Builder, Conv, DType, Dims, Op, Precision, Program, Type, Window, inverse, pick,
};
use fusee_plan::Target;
use fusee_runtime::Queue;
use fusee_sim_device::SimulatedGpu;
use fusee_testing::Case;
use smallvec::smallvec;

use crate::device;

const CHANNELS_LAST: [usize; 4] = [0, 3, 1, 2];
const CHANNELS_SECOND: [usize; 4] = [0, 1, 2, 3];
const FEATURES_LAST: [usize; 4] = [3, 2, 0, 1];

/// Windows of `size`: plain, strided with uneven padding, and with holes in either operand.
fn windows(size: usize) -> [Window; 4] {
    let plain = Window { size, stride: 1, low: 1, high: 1, input_dilation: 1, dilation: 1 };
    [
        plain,
        Window { stride: 2, low: 3, high: -1, ..plain },
        Window { dilation: 2, high: 20, ..plain },
        Window { input_dilation: 2, stride: 3, ..plain },
    ]
}

/// Checks `conv` on operands whose extents are in the order of its lists of dimensions.
#[track_caller]
fn check(conv: Conv, input: [usize; 4], filter: [usize; 4]) {
    let types = [(input, &conv.input_dims), (filter, &conv.filter_dims)]
        .map(|(extents, dims)| Type::new(conv.dtype, &pick(&extents, &inverse(dims))));
    let graph = Builder::region(&types, |b, args| smallvec![b.add(Op::Conv(conv.into()), args)]);
    let case = Case::of_program(Program::new("depthwise", graph));
    let target = Target { generated_product: 16, ..Target::GPU };
    assert!(fusee_plan::plan(&case.program, &target).unwrap().routines.is_empty());
    // So small a card gives these the schedules of large images.
    let card = Queue::new(SimulatedGpu::new(1));
    let run = |case: &Case| device::run(case, &target, &card).map_err(|error| error.to_string());
    case.verify(&case.expected(), &run).unwrap_or_else(|report| panic!("{report}"));
}

fn conv(dims: [[usize; 4]; 3], windows: [Window; 2], groups: [usize; 2], dtype: DType) -> Conv {
    let [input_dims, filter_dims, output_dims] = dims.map(|dims| Dims::from_slice(&dims));
    let ([feature_groups, batch_groups], precision) = (groups, Precision::Highest);
    let windows = windows.into();
    Conv {
        input_dims,
        filter_dims,
        output_dims,
        windows,
        feature_groups,
        batch_groups,
        dtype,
        precision,
    }
}

#[test]
fn images_are_convolved_in_every_layout() {
    let layouts = [
        [CHANNELS_LAST, FEATURES_LAST, CHANNELS_LAST],
        [CHANNELS_LAST, CHANNELS_SECOND, CHANNELS_SECOND],
        [CHANNELS_SECOND, CHANNELS_SECOND, CHANNELS_SECOND],
        [CHANNELS_SECOND, FEATURES_LAST, CHANNELS_LAST],
    ];
    for dims in layouts {
        for (window, channels) in windows(3).into_iter().zip([48, 1, 18, 5]) {
            let dtype = if channels % 2 == 0 { DType::BF16 } else { DType::F32 };
            let conv = conv(dims, [windows(2)[0], window], [channels, 1], dtype);
            check(conv, [2, channels, 5, 19], [channels, 1, 2, 3]);
        }
    }
}

#[test]
fn a_filter_s_gradient_is_a_sum_over_pixels() {
    let exchanged = |[batch, feature, row, column]: [usize; 4]| [feature, batch, row, column];
    for image in [CHANNELS_LAST, CHANNELS_SECOND].map(exchanged) {
        for (window, [channels, features]) in
            windows(17).into_iter().zip([[16, 1], [1, 6], [3, 2], [8, 1]])
        {
            let dims = [image, image, exchanged(FEATURES_LAST)];
            let conv = conv(dims, [windows(5)[0], window], [1, channels], DType::F32);
            check(conv, [channels, 3, 5, 19], [channels * features, 3, 5, 17]);
        }
    }
}
