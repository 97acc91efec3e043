//! Describes a convolution, or one of its gradients, to cuDNN.

use std::sync::Arc;

use fusee_graph::{
    Activation, Convolution, ConvolutionKind, DType, Dims, FilterLayout, Window, strides,
};
use fusee_runtime::{Error, Result};

use super::cudnn::{
    self, Dnn, Engine, TYPE_CONVOLUTION_MODE, TYPE_DATA_TYPE, TYPE_NAN_PROPAGATION,
    TYPE_POINTWISE_MODE, Value,
};
use super::{VECTOR_BYTES, allows_tf32, refuse};
use crate::loader::Owned;

const DATA_FLOAT: u32 = 0;
const DATA_DOUBLE: u32 = 1;
const DATA_HALF: u32 = 2;
const DATA_INT8: u32 = 3;
const DATA_INT32: u32 = 4;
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
const TENSOR_VECTOR_COUNT: u32 = 904;
const TENSOR_VECTORIZED_DIMENSION: u32 = 905;
const TENSOR_UNIQUE_ID: u32 = 906;
const TENSOR_IS_VIRTUAL: u32 = 907;

const POINTWISE_DESCRIPTOR: u32 = 0;
const POINTWISE_MODE: u32 = 0;
const POINTWISE_MATH_PREC: u32 = 1;
const POINTWISE_NAN_PROPAGATION: u32 = 2;
const POINTWISE_ADD: u32 = 0;
const POINTWISE_RELU: u32 = 100;
const PROPAGATE_NAN: u32 = 1;

const OPERATION_POINTWISE_DESCRIPTOR: u32 = 13;
const OPERATION_POINTWISE_FUNCTION: u32 = 750;
const OPERATION_POINTWISE_X: u32 = 751;
const OPERATION_POINTWISE_B: u32 = 752;
const OPERATION_POINTWISE_Y: u32 = 753;
const OPERATION_POINTWISE_ALPHA2: u32 = 755;

/// Tensors that are never stored are numbered from here, clear of a call's positions.
const FIRST_VIRTUAL: usize = 16;
/// An engine may have this much workspace, or as much as its two images take.
const FREE_WORKSPACE: usize = 32 << 20;
/// With groups it may have this many times the images, since thriftier engines are far slower.
const GROUPED_WORKSPACE: usize = 3;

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
        DType::I8 => DATA_INT8,
        DType::F16 => DATA_HALF,
        DType::BF16 => DATA_BFLOAT16,
        DType::F32 => DATA_FLOAT,
        DType::F64 => DATA_DOUBLE,
        _ => return None,
    })
}

/// The extents and strides of a channels-last tensor with at least two spatial dimensions, listed
/// with the channels second, as cuDNN has them whatever the layout. With channels in vectors, both
/// count whole vectors.
fn channels_second(mut shape: Dims, vector: usize) -> [Dims; 2] {
    while shape.len() < 4 {
        shape.insert(1, 1);
    }
    let mut lists = [shape.clone(), strides(&shape)];
    lists.iter_mut().for_each(|list| list[1..].rotate_right(1));
    if vector > 1 {
        lists[0][1] /= vector;
        lists[1] = strides(&lists[0]);
    }
    lists
}

/// Makes the descriptors of one problem, and keeps those that operations name.
struct Description<'a> {
    library: &'a Dnn,
    problem: &'a Convolution,
    dtype: DType,
    parts: Vec<Owned>,
    operations: Vec<Owned>,
}

impl Description<'_> {
    /// A tensor's place among the parts. One with no `position` in the call is never stored.
    fn tensor(&mut self, shape: Dims, position: Option<usize>) -> Result<usize> {
        let stored = element_type(self.dtype).ok_or_else(|| refuse("convolution", self.dtype))?;
        let vector = [self.problem.vector];
        let [extents, strides] = channels_second(shape, vector[0]);
        let number = [position.unwrap_or(FIRST_VIRTUAL + self.parts.len())];
        let mut attributes = vec![
            (
                TENSOR_DATA_TYPE,
                Value::Choice(TYPE_DATA_TYPE, position.map_or(DATA_FLOAT, |_| stored)),
            ),
            (TENSOR_DIMENSIONS, Value::Integers(&extents)),
            (TENSOR_STRIDES, Value::Integers(&strides)),
            (TENSOR_UNIQUE_ID, Value::Integers(&number)),
            (TENSOR_BYTE_ALIGNMENT, Value::Integers(&[VECTOR_BYTES])),
            (TENSOR_IS_VIRTUAL, Value::Flag(position.is_none())),
        ];
        if vector[0] > 1 {
            attributes.push((TENSOR_VECTOR_COUNT, Value::Integers(&vector)));
            attributes.push((TENSOR_VECTORIZED_DIMENSION, Value::Integers(&[1])));
        }
        self.keep(TENSOR_DESCRIPTOR, &attributes)
    }

    fn keep(&mut self, kind: u32, attributes: &[(u32, Value)]) -> Result<usize> {
        self.parts.push(self.library.descriptor(kind, attributes)?);
        Ok(self.parts.len() - 1)
    }

    /// Adds the convolution itself, whose result has this `position`, and gives that tensor.
    fn convolve(&mut self, position: Option<usize>) -> Result<usize> {
        let problem = self.problem;
        let Form { descriptor, first_attribute, positions } = form(problem.kind);
        let mut tensors = [0; 3];
        let shapes = [problem.filter(), problem.input.clone(), problem.output()];
        for (shape, at) in shapes.into_iter().zip(positions) {
            tensors[at - 1] = self.tensor(shape, if at == 3 { position } else { Some(at) })?;
        }

        let added = 2_usize.saturating_sub(problem.windows.len());
        let each = |neutral: usize, field: fn(&Window) -> usize| -> Dims {
            std::iter::repeat_n(neutral, added).chain(problem.windows.iter().map(field)).collect()
        };
        let compute = match self.dtype {
            DType::F64 => DATA_DOUBLE,
            DType::I8 => DATA_INT32,
            _ => DATA_FLOAT,
        };
        let geometry = self.keep(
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
        )?;

        let factor =
            |x| if compute == DATA_DOUBLE { Value::Double(x) } else { Value::Float(x as f32) };
        let factors = [problem.epilogue.factors()[0], 0.0].map(factor);
        let named = [geometry].into_iter().chain(positions.map(|at| tensors[at - 1]));
        let named = named.map(|part| Value::Descriptor(&self.parts[part]));
        let attributes: Vec<_> =
            (first_attribute..).zip(factors.into_iter().chain(named)).collect();
        self.operations.push(self.library.descriptor(descriptor, &attributes)?);
        Ok(tensors[2])
    }

    /// Adds to `x` a factor times a tensor, or else rectifies it, and gives the result.
    fn step(
        &mut self,
        x: usize,
        term: Option<(f64, usize)>,
        position: Option<usize>,
    ) -> Result<usize> {
        let result = self.tensor(self.problem.output(), position)?;
        let mode = term.map_or(POINTWISE_RELU, |_| POINTWISE_ADD);
        let function = self.keep(
            POINTWISE_DESCRIPTOR,
            &[
                (POINTWISE_MODE, Value::Choice(TYPE_POINTWISE_MODE, mode)),
                (POINTWISE_MATH_PREC, Value::Choice(TYPE_DATA_TYPE, DATA_FLOAT)),
                (POINTWISE_NAN_PROPAGATION, Value::Choice(TYPE_NAN_PROPAGATION, PROPAGATE_NAN)),
            ],
        )?;
        let part = |part: usize| Value::Descriptor(&self.parts[part]);
        let mut attributes = vec![
            (OPERATION_POINTWISE_FUNCTION, part(function)),
            (OPERATION_POINTWISE_X, part(x)),
            (OPERATION_POINTWISE_Y, part(result)),
        ];
        if let Some((factor, term)) = term {
            attributes.push((OPERATION_POINTWISE_B, part(term)));
            attributes.push((OPERATION_POINTWISE_ALPHA2, Value::Float(factor as f32)));
        }
        self.operations.push(self.library.descriptor(OPERATION_POINTWISE_DESCRIPTOR, &attributes)?);
        Ok(result)
    }

    /// Adds the convolution and its epilogue, in the order for which the library has kernels.
    fn build(&mut self) -> Result<()> {
        let (epilogue, output) = (self.problem.epilogue, self.problem.output());
        let mut row = Dims::from_elem(1, output.len());
        row[output.len() - 1] = self.problem.features;
        let addend = epilogue.addend.map(|_| (epilogue.factors()[1], output));
        let mut steps = Vec::new();
        for (factor, shape) in addend.into_iter().chain(epilogue.bias.then_some((1.0, row))) {
            steps.push(Some((factor, self.tensor(shape, Some(3 + steps.len()))?)));
        }
        let result = 3 + steps.len();
        steps.extend(epilogue.activation.map(|_| None));
        let position = |done: usize| (done == steps.len()).then_some(result);
        let mut x = self.convolve(position(0))?;
        for (index, &term) in steps.iter().enumerate() {
            x = self.step(x, term, position(index + 1))?;
        }
        Ok(())
    }
}

/// Up to `count` engines for `problem`, best first, or the error that there is none.
pub(super) fn engines(
    library: &Arc<Dnn>,
    problem: &Convolution,
    dtype: DType,
    count: usize,
) -> Result<Vec<Engine>> {
    let is_padded = |window: &Window| window.low >= 0 && window.high >= 0;
    if problem.filter_layout != FilterLayout::FeaturesFirst
        || !problem.windows.iter().all(is_padded)
        || problem.epilogue.activation == Some(Activation::Gelu)
    {
        return Err(Error::internal(format!("{problem:?} is not in the form that cuDNN takes")));
    }
    let mut description =
        Description { library, problem, dtype, parts: vec![], operations: vec![] };
    description.build()?;

    // An FFT spreads one NaN over the whole image, and Winograd's method over a tile.
    let mut forbidden = vec![
        cudnn::NOTE_NONDETERMINISTIC,
        cudnn::NOTE_REDUCED_PRECISION_REDUCTION,
        cudnn::NOTE_DOWN_CONVERT_INPUTS,
        cudnn::NOTE_FFT,
        cudnn::NOTE_WINOGRAD,
    ];
    let [input, filter, output] = [&problem.input, &problem.filter(), &problem.output()]
        .map(|shape| shape.iter().product::<usize>());
    let multiplications = output.saturating_mul(filter / problem.features);
    let keeps_all_bits = dtype == DType::F32 && !allows_tf32(problem.precision, multiplications);
    forbidden.extend(keeps_all_bits.then_some(cudnn::NOTE_TENSOR_CORE));
    let has_matrix_units =
        matches!(dtype, DType::F16 | DType::BF16 | DType::F32) && !keeps_all_bits;
    let copies = if problem.groups == 1 { 1 } else { GROUPED_WORKSPACE };
    let wishes = cudnn::Wishes {
        count,
        forbidden,
        preferred: (has_matrix_units && problem.groups == 1).then_some(cudnn::NOTE_TENSOR_CORE),
        workspace_bytes: (copies * (input + output) * dtype.size()).max(FREE_WORKSPACE),
        insists: description.operations.len() > 1,
    };
    let found = library.engines(description.operations, description.parts, &wishes)?;
    Some(found).filter(|found| !found.is_empty()).ok_or_else(|| {
        Error::unsupported(format!("cuDNN has no deterministic algorithm for {dtype} {problem:?}"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_one_dimensional_tensor_becomes_an_image_of_one_row() {
        let [extents, strides] = channels_second(Dims::from_slice(&[2, 7, 3]), 1);
        assert_eq!((&extents[..], &strides[..]), (&[2, 3, 1, 7][..], &[21, 1, 21, 3][..]));
    }
}
