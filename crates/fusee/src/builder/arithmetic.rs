//! The builder's arithmetic: element by element, and products.

use fusee_graph::{Binary, Conv, Dims, Direction, Dot, Elementwise, Op, Precision, Unary, Window};

use super::{Builder, Value};
use crate::spelling::{array, list};
use crate::{DType, Result};

macro_rules! unary {
    ($($method:ident $op:ident $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $method(&mut self, x: Value) -> Result<Value> {
            self.elementwise(Elementwise::Unary(Unary::$op), &[x], "")
        }
    )*};
}

macro_rules! binary {
    ($($method:ident $op:ident $doc:literal;)*) => {$(
        #[doc = $doc]
        #[track_caller]
        pub fn $method(&mut self, x: Value, y: Value) -> Result<Value> {
            self.elementwise(Elementwise::Binary(Binary::$op), &[x, y], "")
        }
    )*};
}

macro_rules! comparisons {
    ($($method:ident $direction:ident $sign:literal;)*) => {$(
        #[doc = concat!("`x ", $sign, " y`, as booleans.")]
        #[track_caller]
        pub fn $method(&mut self, x: Value, y: Value) -> Result<Value> {
            let name = Direction::$direction.name().to_uppercase();
            let attribute = format!("comparison_direction = #stablehlo<comparison_direction {name}>");
            self.elementwise(Elementwise::Compare(Direction::$direction), &[x, y], &attribute)
        }
    )*};
}

/// Operations on each element. The operands have the same dimensions, or are scalars.
impl Builder {
    unary! {
        neg Neg "`-x`.";
        abs Abs "The magnitude of `x`.";
        sign Sign "-1, 0 or 1, by the sign of `x`.";
        not Not "Each bit inverted.";
        floor Floor "`x` rounded down.";
        ceil Ceil "`x` rounded up.";
        round_ties_even RoundEven "`x` rounded to the nearest whole number, or to the even one of two.";
        is_finite IsFinite "Whether `x` is neither infinite nor NaN.";
        sqrt Sqrt "The square root of `x`.";
        rsqrt Rsqrt "`1 / sqrt(x)`.";
        exp Exp "e to the power `x`.";
        exp_m1 Expm1 "`exp(x) - 1`, accurate near zero.";
        ln Log "The natural logarithm of `x`.";
        ln_1p Log1p "`ln(1 + x)`, accurate near zero.";
        logistic Logistic "`1 / (1 + exp(-x))`.";
        sin Sin "The sine of `x`.";
        cos Cos "The cosine of `x`.";
        tanh Tanh "The hyperbolic tangent of `x`.";
    }

    binary! {
        add Add "`x + y`.";
        sub Sub "`x - y`.";
        mul Mul "`x * y`.";
        div Div "`x / y`. An integer quotient is rounded toward zero.";
        rem Rem "`x % y`, with the sign of `x`.";
        pow Pow "`x` to the power `y`.";
        max Max "The greater of `x` and `y`, or NaN if either is.";
        min Min "The lesser of `x` and `y`, or NaN if either is.";
        and And "`x & y`.";
        or Or "`x | y`.";
        xor Xor "`x ^ y`.";
        shift_left ShiftLeft "`x << y`.";
        shift_right_logical ShiftRightLogical "`x >> y`, filled with zeros.";
        shift_right_arithmetic ShiftRightArithmetic "`x >> y`, filled with the top bit.";
    }

    comparisons! {
        eq Eq "==";
        ne Ne "!=";
        lt Lt "<";
        le Le "<=";
        gt Gt ">";
        ge Ge ">=";
    }

    /// `if_true` where the boolean `condition` holds, and `if_false` elsewhere.
    #[track_caller]
    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Result<Value> {
        self.elementwise(Elementwise::Select, &[condition, if_true, if_false], "")
    }

    /// `x` as another element type. From a float to an integer it truncates and saturates.
    #[track_caller]
    pub fn convert(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.shape(x)?.dtype() == dtype {
            return Ok(x);
        }
        self.elementwise(Elementwise::Convert(dtype.inner()), &[x], "")
    }

    #[track_caller]
    fn elementwise(
        &mut self,
        op: Elementwise,
        operands: &[Value],
        attributes: &str,
    ) -> Result<Value> {
        let (types, mut operands) = (self.types(operands)?, operands.to_vec());
        if let Some(tensor) = types.iter().find(|ty| ty.rank() > 0) {
            for (operand, _) in operands.iter_mut().zip(&types).filter(|(_, ty)| ty.rank() == 0) {
                *operand = self.broadcast(*operand, &tensor.shape, &[])?;
            }
        }
        self.apply(op.name(), Op::Elementwise(op), &operands, attributes)
    }
}

/// Products. On a GPU, those of `f32` round their operands to TF32.
impl Builder {
    /// The product of matrices `[.., m, k]` and `[.., k, n]`, whose leading dimensions are the same.
    #[track_caller]
    pub fn matmul(&mut self, x: Value, y: Value) -> Result<Value> {
        let (left, right) = (self.ty(x)?, self.ty(y)?);
        let leading = left.rank().saturating_sub(2);
        let suits = matches!(left.shape[leading..], [_, k] if right.rank() == left.rank()
            && right.shape[..leading] == left.shape[..leading]
            && right.shape[leading] == k);
        if !suits {
            let why = "the operands must be [.., m, k] and [.., k, n]";
            return Err(self.mistake(format!("matmul({left}, {right}): {why}")));
        }
        let batch: Vec<_> = (0..leading).map(|dim| (dim, dim)).collect();
        self.dot(x, y, &[(leading + 1, leading)], &batch)
    }

    /// The general product. Each pair names a dimension of `x` and one of `y`.
    ///
    /// The result has the `batch` dimensions, then those left of `x`, then those left of `y`.
    #[track_caller]
    pub fn dot(
        &mut self,
        x: Value,
        y: Value,
        contracted: &[(usize, usize)],
        batch: &[(usize, usize)],
    ) -> Result<Value> {
        let sides = |pairs: &[(usize, usize)]| {
            <[Dims; 2]>::from(pairs.iter().copied().unzip::<_, _, Dims, Dims>())
        };
        let (contracted, batch) = (sides(contracted), sides(batch));
        let attribute = format!(
            "dot_dimension_numbers = #stablehlo.dot<lhs_batching_dimensions = [{}], \
             rhs_batching_dimensions = [{}], lhs_contracting_dimensions = [{}], \
             rhs_contracting_dimensions = [{}]>",
            list(&batch[0]),
            list(&batch[1]),
            list(&contracted[0]),
            list(&contracted[1]),
        );
        let dot =
            Dot { batch, contracted, dtype: self.ty(x)?.dtype, precision: Precision::Default };
        self.apply("dot_general", Op::Dot(Box::new(dot)), &[x, y], &attribute)
    }

    /// Slides `filter`, `[spatial.., in, out]`, over `input`, `[batch, spatial.., in]`, and gives
    /// `[batch, spatial.., out]`. The filter is not reversed.
    ///
    /// Each spatial dimension has a stride, and a number of zeros before and after it.
    #[track_caller]
    pub fn convolution(
        &mut self,
        input: Value,
        filter: Value,
        strides: &[usize],
        padding: &[(i64, i64)],
    ) -> Result<Value> {
        let (image, kernel, n) = (self.ty(input)?, self.ty(filter)?, strides.len());
        if n == 0 || [image.rank(), kernel.rank(), padding.len() + 2] != [n + 2; 3] {
            let why = "each spatial dimension needs a stride and a padding, and there must be one";
            return Err(self.mistake(format!("convolution({image}, {kernel}): {why}")));
        }
        let window = |dim: usize| {
            let (size, stride, (low, high)) = (kernel.shape[dim], strides[dim], padding[dim]);
            Window { size, stride, low, high, ..Window::UNIT }
        };
        let image_dims: Dims = [0, n + 1].into_iter().chain(1..=n).collect();
        let conv = Conv {
            input_dims: image_dims.clone(),
            filter_dims: [n + 1, n].into_iter().chain(0..n).collect(),
            output_dims: image_dims,
            windows: (0..n).map(window).collect(),
            feature_groups: 1,
            batch_groups: 1,
            dtype: image.dtype,
            precision: Precision::Default,
        };
        let attributes = format!(
            "dimension_numbers = #stablehlo.conv<[b, {0}, f]x[{0}, i, o]->[b, {0}, f]>, \
             window_strides = {1}, padding = dense<[{2}]> : tensor<{n}x2xi64>, \
             feature_group_count = 1 : i64, batch_group_count = 1 : i64",
            list(0..n),
            array(strides),
            list(padding.iter().map(|(low, high)| format!("[{low}, {high}]"))),
        );
        self.apply("convolution", Op::Conv(Box::new(conv)), &[input, filter], &attributes)
    }
}
