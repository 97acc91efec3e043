//! Convolutions and their gradients.

use fusee_routines::{Convolution, ConvolutionAxis, ConvolutionKind, Number};

use crate::support::{Buffer, C, Random, assert_close, on_any_threads};

/// The positions in the input, the filter and the output of every term of the convolution.
fn terms(conv: &Convolution) -> Vec<[usize; 3]> {
    let mut pixels: Vec<_> = (0..conv.batch).map(|image| [image, 0, image]).collect();
    for axis in &conv.axes {
        let mut finer = Vec::new();
        for [input, taps, output] in pixels {
            for (at, tap) in
                (0..axis.output).flat_map(|at| (0..axis.taps).map(move |tap| (at, tap)))
            {
                let met = (at * axis.stride + tap * axis.dilation) as i64 - axis.low;
                if (0..axis.input as i64).contains(&met) {
                    finer.push([
                        input * axis.input + met as usize,
                        taps * axis.taps + tap,
                        output * axis.output + at,
                    ]);
                }
            }
        }
        pixels = finer;
    }
    let (depth, width) = (conv.channels / conv.groups, conv.features / conv.groups);
    let of_pixel = |[input, tap, output]: [usize; 3]| {
        (0..depth * conv.features).map(move |index| {
            let (channel, feature) = (index / conv.features, index % conv.features);
            let input = input * conv.channels + feature / width * depth + channel;
            [input, tap * depth * conv.features + index, output * conv.features + feature]
        })
    };
    pixels.into_iter().flat_map(of_pixel).collect()
}

fn check(
    random: &mut Random,
    batch: usize,
    axes: Vec<ConvolutionAxis>,
    [groups, depth, width]: [usize; 3],
) {
    let (channels, features, double) =
        (groups * depth, groups * width, random.pick(&[false, true]));
    let number = if double { Number::F64 } else { Number::F32 };
    let all = |extent: fn(&ConvolutionAxis) -> usize| axes.iter().map(extent).product::<usize>();
    let lengths = [
        batch * all(|axis| axis.input) * channels,
        all(|axis| axis.taps) * depth * features,
        batch * all(|axis| axis.output) * features,
    ];
    let values = lengths.map(|length| random.values(number, length));
    let buffers = values.each_ref().map(|values| Buffer::new(number, values));
    let mut conv = Convolution {
        kind: ConvolutionKind::Forward,
        double,
        batch,
        axes,
        channels,
        features,
        groups,
    };
    let terms = terms(&conv);
    for (kind, [first, second, result]) in [
        (ConvolutionKind::Forward, [0, 1, 2]),
        (ConvolutionKind::InputGradient, [2, 1, 0]),
        (ConvolutionKind::FilterGradient, [0, 2, 1]),
    ] {
        conv.kind = kind;
        let mut expected = vec![C::ZERO; lengths[result]];
        for term in &terms {
            expected[term[result]].re +=
                values[first][term[first]].re * values[second][term[second]].re;
        }
        let found = on_any_threads(Buffer::poisoned(number, lengths[result]), |out, workers| {
            conv.run(buffers[first].bytes(), buffers[second].bytes(), out.bytes_mut(), workers);
        });
        assert_close(&found.values(number), &expected, 0.0, &conv);

        let inexact =
            Buffer::new(number, &values[first].iter().map(|value| value / 3.1).collect::<Vec<_>>());
        on_any_threads(found, |out, workers| {
            conv.run(inexact.bytes(), buffers[second].bytes(), out.bytes_mut(), workers)
        });
    }
}

#[test]
fn random_geometries() {
    let mut random = Random(4);
    for _ in 0..300 {
        let rank = random.below(4);
        let mut extent = |most: usize| 1 + random.below(most);
        let axis = |_| ConvolutionAxis {
            input: extent(12 / rank),
            output: extent(9 / rank),
            taps: extent(6 / rank),
            stride: extent(3),
            dilation: extent(2),
            low: extent(6) as i64 - 3,
        };
        let axes = (0..rank).map(axis).collect();
        let channels = random.pick(&[
            [1, 1, 1],
            [11, 1, 1],
            [3, 1, 2],
            [1, 3, 18],
            [1, 9, 2],
            [2, 5, 3],
            [1, 25, 9],
            [2, 24, 17],
        ]);
        let batch = random.pick(&[1, 2]);
        check(&mut random, batch, axes, channels);
    }
}

#[test]
fn sizes_that_are_blocked_or_split() {
    let same = |extent, taps: usize| ConvolutionAxis {
        input: extent,
        output: extent,
        taps,
        stride: 1,
        dilation: 1,
        low: taps as i64 / 2,
    };
    let mut random = Random(5);
    check(&mut random, 2, vec![same(17, 3), same(18, 3)], [1, 3, 40]);
    check(&mut random, 1, vec![same(1200, 2)], [1, 24, 24]);
    check(&mut random, 1, vec![same(3, 2)], [1, 270, 280]);
    check(&mut random, 1, vec![same(5, 5), same(6, 7)], [1, 20, 9]);
    check(&mut random, 1, vec![same(30, 9), same(20, 9)], [1, 8, 4]);
    check(&mut random, 1, vec![same(40_000, 5)], [1, 1, 1]);
}
