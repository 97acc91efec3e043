//! Reshapes products so that every row that the library reads or writes starts on a vector boundary.
//!
//! Matrix units need that, and without them a product is several times slower. Padding with zeros
//! and slicing the result change no value, and both fuse with their neighbours.

use fusee_graph::{Builder, Dims, Dot, MatMul, Op, Routine, Scalar, Strided, Value};

/// A product with all three extents at least this large costs more than copying its matrices.
const WORTH_PADDING: usize = 128;

/// The replacement of `dot`, if some of its rows are not multiples of `row_bytes` and that matters.
pub(crate) fn align_dot(
    b: &mut Builder,
    dot: &Dot,
    args: &[Value],
    row_bytes: usize,
) -> Option<Value> {
    let dtype = b.dtype(args[0]);
    let unit = row_bytes / dtype.size();
    if unit <= 1 || !dtype.is_float() {
        return None;
    }
    let shapes = [b.shape(args[0]), b.shape(args[1])];
    let free = [0, 1].map(|side| dot.free(side, shapes[side].len()));
    let [_, m, n, k] = dot.extents(&shapes[0], &shapes[1]);
    let batch = dot.batch[0].len();

    if m.min(n).min(k) < WORTH_PADDING {
        return None;
    }

    // One group of dimensions is padded at a time, along its last: the result's rows, else the
    // sums, else the rows of a left operand that is stored transposed.
    let is_transposed = free[0].contains(&(shapes[0].len() - 1));
    let last = |dims: &Dims| dims.last().copied();
    let (padded, result_dim) = if n % unit != 0 {
        ([None, last(&free[1])], Some(batch + free[0].len() + free[1].len() - 1))
    } else if k % unit != 0 {
        (dot.contracted.each_ref().map(last), None)
    } else if m % unit != 0 && is_transposed {
        ([last(&free[0]), None], Some(batch + free[0].len() - 1))
    } else {
        return None;
    };
    let length = (0..2).find_map(|side| Some(shapes[side][padded[side]?]))?;
    if length < 2 * unit {
        return None;
    }
    let (zero, more) = (b.scalar(Scalar::zero(dtype)?), length.next_multiple_of(unit) - length);
    let operands = [0, 1].map(|side| {
        padded[side].map_or(args[side], |dim| pad_as_stored(b, args[side], zero, dim, more as i64))
    });
    let product = b.add(Op::Dot(Box::new(dot.clone())), &operands);
    Some(result_dim.map_or(product, |dim| b.slice_dim(product, dim, 0, length)))
}

/// Pads beneath a transpose, which the library can then read in place.
fn pad_as_stored(b: &mut Builder, x: Value, zero: Value, dim: usize, more: i64) -> Value {
    let node = b.node(x);
    let Op::Transpose(order) = &node.op else { return b.pad_dim(x, zero, dim, 0, more) };
    let (source, order) = (node.args[0], order.clone());
    let padded = b.pad_dim(source, zero, order[dim], 0, more);
    b.transpose(padded, &order)
}

/// Calls the library. A wide result of few rows is not worth padding, but if its columns have a good
/// length it is computed as its transpose, which copies neither operand.
pub(crate) fn multiply(b: &mut Builder, call: MatMul, args: [Value; 2], row_bytes: usize) -> Value {
    let MatMul { m, n, k, lhs, rhs, dtype, .. } = call;
    let is_aligned = |length: usize| (length * dtype.size()).is_multiple_of(row_bytes);
    let mut add =
        |call, args: [Value; 2]| b.add(Op::Routine(Box::new(Routine::MatMul(call))), &args);
    if is_aligned(n) || !is_aligned(m) || n.min(k) < WORTH_PADDING {
        return add(call, args);
    }
    let transposed = |at: Strided| Strided { row: at.column, column: at.row, ..at };
    let exchanged = MatMul { m: n, n: m, lhs: transposed(rhs), rhs: transposed(lhs), ..call };
    let product = add(exchanged, [args[1], args[0]]);
    b.transpose(product, &[0, 2, 1])
}

#[cfg(test)]
mod tests {
    use fusee_graph::{DType, Precision, Type};

    use super::*;
    use crate::{Target, optimise};

    /// The `m`, `n` and `k` that a GPU's library gets for a `bf16` product of two matrices.
    fn extents(lhs: [usize; 2], rhs: [usize; 2], contracted: [usize; 2]) -> [usize; 3] {
        let mut b = Builder::new();
        let args = [lhs, rhs].map(|shape| b.parameter(Type::new(DType::BF16, &shape)));
        let (batch, contracted) =
            (Default::default(), contracted.map(|dim| Dims::from_elem(dim, 1)));
        let dot = Dot { batch, contracted, dtype: DType::BF16, precision: Precision::Default };
        let product = b.add(Op::Dot(Box::new(dot)), &args);
        let shape = b.shape(product);
        let graph = optimise(&b.finish(&[product]), &Target::GPU).unwrap();
        assert_eq!(graph.ty(graph.results()[0]).shape, shape);
        let found = graph.nodes().iter().find_map(|node| match &node.op {
            Op::Routine(routine) => Some(&**routine),
            _ => None,
        });
        let Some(Routine::MatMul(product)) = found else { panic!("no product in {graph}") };
        [product.m, product.n, product.k]
    }

    #[test]
    fn only_the_extents_that_are_rows_are_padded() {
        assert_eq!(extents([201, 203], [203, 205], [1, 0]), [201, 208, 208]);
        assert_eq!(extents([256, 201], [256, 256], [0, 0]), [208, 256, 256]);
    }

    #[test]
    fn a_thin_product_is_exchanged_and_never_copied() {
        assert_eq!(extents([16, 256], [1001, 256], [1, 1]), [1001, 16, 256]);
        assert_eq!(extents([3, 255], [1001, 255], [1, 1]), [3, 1001, 255]);
    }
}
