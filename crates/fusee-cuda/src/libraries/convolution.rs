//! Describes a convolution, or one of its gradients, to cuDNN.

use std::sync::Arc;

use fusee_graph::{Convolution, ConvolutionKind, DType, Dims, FilterLayout, Window, strides};
use fusee_runtime::{Error, Result};

use super::cudnn::{self, Dnn, Engine, TYPE_CONVOLUTION_MODE, TYPE_DATA_TYPE, Value};
use super::{VECTOR_BYTES, allows_tf32};

const DATA_FLOAT: u32 = 0;
const DATA_DOUBLE: u32 = 1;
const DATA_HALF: u32 = 2;
const DATA_BFLOAT16: u32 = 9;
const CROSS_CORRELATION: u32 = 1;

const CONVOLUTION_DESCRIPTOR: u32 = 1;
const CONVOLUTION_COMP_TYPE: u32 = 100;
const CONVOLUTION_CONV_MODE: u32 = 101;
const CONVOLUTION_DILATIONS: u32 = 102;
const CONVOLUTION_FILTER_STRIDES: u32 = 103;
const CONVOLUTION_POST_PADDINGS: u32 = 104;
const CONVOLUTION_PRE_PADDINGS: u32 = 105;
const CONVOLUTION_SPATIAL_DIMS: u32 = 106;

const TENSOR_DESCRIPTOR: u32 = 17;
const TENSOR_BYTE_ALIGNMENT: u32 = 900;
const TENSOR_DATA_TYPE: u32 = 901;
const TENSOR_DIMENSIONS: u32 = 902;
const TENSOR_STRIDES: u32 = 903;
const TENSOR_UNIQUE_ID: u32 = 906;

/// How one kind of convolution is described.
struct Form {
    descriptor: u32,
    /// The attribute `ALPHA`. `BETA`, `CONV_DESC`, the filter, the input and the output follow it.
    first_attribute: u32,
    /// The positions of the filter, the input and the output in a call, counted from 1.
    positions: [usize; 3],
}

fn form(kind: ConvolutionKind) -> Form {
    let (descriptor, first_attribute, positions) = match kind {
        ConvolutionKind::Forward => (10, 700, [2, 1, 3]),
        ConvolutionKind::InputGradient => (12, 706, [2, 3, 1]),
        ConvolutionKind::FilterGradient => (11, 712, [3, 1, 2]),
    };
    Form { descriptor, first_attribute, positions }
}

/// The library's name for an element type.
pub(super) fn element_type(dtype: DType) -> Option<u32> {
    Some(match dtype {
        DType::F16 => DATA_HALF,
        DType::BF16 => DATA_BFLOAT16,
        DType::F32 => DATA_FLOAT,
        DType::F64 => DATA_DOUBLE,
        _ => return None,
    })
}

/// The extents and strides of a channels-last tensor with at least two spatial dimensions, listed
/// with the channels second, as cuDNN has them whatever the layout.
fn channels_second(mut shape: Dims) -> [Dims; 2] {
    while shape.len() < 4 {
        shape.insert(1, 1);
    }
    let mut lists = [shape.clone(), strides(&shape)];
    lists.iter_mut().for_each(|list| list[1..].rotate_right(1));
    lists
}

pub(super) fn engines(
    library: &Arc<Dnn>,
    problem: &Convolution,
    dtype: DType,
    count: usize,
) -> Result<Vec<Engine>> {
    let element = element_type(dtype).ok_or_else(|| super::refuse("convolution", dtype))?;
    let is_padded = |window: &Window| window.low >= 0 && window.high >= 0;
    if problem.filter_layout != FilterLayout::FeaturesFirst
        || !problem.windows.iter().all(is_padded)
    {
        return Err(Error::internal(format!("{problem:?} is not in the form that cuDNN takes")));
    }
    let Form { descriptor, first_attribute, positions } = form(problem.kind);

    let mut parts = Vec::new();
    let shapes = [problem.filter(), problem.input.clone(), problem.output()];
    for ([extents, strides], position) in shapes.map(channels_second).iter().zip(positions) {
        parts.push(library.descriptor(
            TENSOR_DESCRIPTOR,
            &[
                (TENSOR_DATA_TYPE, Value::Choice(TYPE_DATA_TYPE, element)),
                (TENSOR_DIMENSIONS, Value::Integers(extents)),
                (TENSOR_STRIDES, Value::Integers(strides)),
                (TENSOR_UNIQUE_ID, Value::Integers(&[position])),
                (TENSOR_BYTE_ALIGNMENT, Value::Integers(&[VECTOR_BYTES])),
            ],
        )?);
    }

    let added = 2_usize.saturating_sub(problem.windows.len());
    let each = |neutral: usize, field: fn(&Window) -> usize| -> Dims {
        std::iter::repeat_n(neutral, added).chain(problem.windows.iter().map(field)).collect()
    };
    let double = dtype == DType::F64;
    let compute = if double { DATA_DOUBLE } else { DATA_FLOAT };
    parts.push(library.descriptor(
        CONVOLUTION_DESCRIPTOR,
        &[
            (CONVOLUTION_COMP_TYPE, Value::Choice(TYPE_DATA_TYPE, compute)),
            (CONVOLUTION_CONV_MODE, Value::Choice(TYPE_CONVOLUTION_MODE, CROSS_CORRELATION)),
            (CONVOLUTION_SPATIAL_DIMS, Value::Integers(&[added + problem.windows.len()])),
            (CONVOLUTION_PRE_PADDINGS, Value::Integers(&each(0, |w| w.low as usize))),
            (CONVOLUTION_POST_PADDINGS, Value::Integers(&each(0, |w| w.high as usize))),
            (CONVOLUTION_DILATIONS, Value::Integers(&each(1, |w| w.dilation))),
            (CONVOLUTION_FILTER_STRIDES, Value::Integers(&each(1, |w| w.stride))),
        ],
    )?);

    let factors =
        [1.0, 0.0].map(|x| if double { Value::Double(x) } else { Value::Float(x as f32) });
    let named = [3, 0, 1, 2].map(|part| Value::Descriptor(&parts[part]));
    let attributes: Vec<_> = (first_attribute..).zip(factors.into_iter().chain(named)).collect();
    let operation = library.descriptor(descriptor, &attributes)?;

    // An FFT spreads one NaN over the whole image.
    let mut forbidden = vec![
        cudnn::NOTE_NONDETERMINISTIC,
        cudnn::NOTE_REDUCED_PRECISION_REDUCTION,
        cudnn::NOTE_DOWN_CONVERT_INPUTS,
        cudnn::NOTE_FFT,
    ];
    let outputs: usize = problem.output().iter().product();
    let multiplications = outputs.saturating_mul(problem.filter()[1..].iter().product());
    if dtype == DType::F32 && !allows_tf32(problem.precision, multiplications) {
        forbidden.extend([cudnn::NOTE_TENSOR_CORE, cudnn::NOTE_WINOGRAD]);
    }
    let wishes = cudnn::Wishes { count, forbidden, workspace_bytes: 1 << 30 };
    Some(library.engines(vec![operation], parts, &wishes)?)
        .filter(|found| !found.is_empty())
        .ok_or_else(|| {
            Error::unsupported(format!(
                "cuDNN has no deterministic algorithm for {dtype} {problem:?}"
            ))
        })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_one_dimensional_tensor_becomes_an_image_of_one_row() {
        let [extents, strides] = channels_second(Dims::from_slice(&[2, 7, 3]));
        assert_eq!((&extents[..], &strides[..]), (&[2, 3, 1, 7][..], &[21, 1, 21, 3][..]));
    }
}
