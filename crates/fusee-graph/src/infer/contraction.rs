//! Result shapes of products and convolutions.

use super::{distinct, is_permutation, window_counts};
use crate::{Conv, DType, Dims, Dot, Result, Type, ensure, inverse, other_dims, pick};

impl Dot {
    /// The dimensions of operand `side`, of this rank, that are neither batch nor contracted.
    pub fn free(&self, side: usize, rank: usize) -> Dims {
        other_dims(rank, &[&self.batch[side], &self.contracted[side]])
    }

    /// `[batch, m, n, k]`, with operands of these shapes taken as batches of `m` by `k` and `k` by `n`
    /// matrices.
    pub fn extents(&self, lhs: &[usize], rhs: &[usize]) -> [usize; 4] {
        let (rows, columns) = (self.free(0, lhs.len()), self.free(1, rhs.len()));
        [(lhs, &self.batch[0]), (lhs, &rows), (rhs, &columns), (lhs, &self.contracted[0])]
            .map(|(shape, dims)| pick(shape, dims).iter().product())
    }
}

fn numeric(lhs: &Type, rhs: &Type, result: DType) -> Result<()> {
    ensure!(lhs.dtype == rhs.dtype, "the element types differ");
    ensure!(lhs.dtype != DType::Token && result != DType::Token, "tokens cannot be multiplied");
    Ok(())
}

pub(super) fn dot(dot: &Dot, lhs: &Type, rhs: &Type) -> Result<Dims> {
    numeric(lhs, rhs, dot.dtype)?;
    distinct(lhs.rank(), &[&dot.batch[0], &dot.contracted[0]])?;
    distinct(rhs.rank(), &[&dot.batch[1], &dot.contracted[1]])?;
    for [left, right] in [&dot.batch, &dot.contracted] {
        let agree = pick(&lhs.shape, left) == pick(&rhs.shape, right);
        ensure!(agree, "dimensions {left:?} and {right:?} have different extents");
    }
    let mut shape = pick(&lhs.shape, &dot.batch[0]);
    shape.extend(pick(&lhs.shape, &dot.free(0, lhs.rank())));
    shape.extend(pick(&rhs.shape, &dot.free(1, rhs.rank())));
    Ok(shape)
}

pub(super) fn conv(conv: &Conv, input: &Type, filter: &Type) -> Result<Dims> {
    numeric(input, filter, conv.dtype)?;
    let rank = conv.windows.len() + 2;
    ensure!(input.rank() == rank && filter.rank() == rank, "the operands' rank is not {rank}");
    for dims in [&conv.input_dims, &conv.filter_dims, &conv.output_dims] {
        is_permutation(rank, dims)?;
    }
    let (input, filter) =
        (pick(&input.shape, &conv.input_dims), pick(&filter.shape, &conv.filter_dims));
    let Conv { feature_groups, batch_groups, .. } = *conv;
    ensure!(
        feature_groups.min(batch_groups) == 1
            && input[0].is_multiple_of(batch_groups)
            && filter[0].is_multiple_of(feature_groups * batch_groups)
            && filter[1].checked_mul(feature_groups) == Some(input[1]),
        "the features do not suit {feature_groups} feature and {batch_groups} batch groups"
    );
    let sizes = conv.windows.iter().map(|window| &window.size);
    ensure!(sizes.eq(&filter[2..]), "the windows are not the filter's size");
    let mut shape = Dims::from_slice(&[input[0] / batch_groups, filter[0]]);
    shape.extend(window_counts(&conv.windows, &input[2..])?);
    Ok(pick(&shape, &inverse(&conv.output_dims)))
}
