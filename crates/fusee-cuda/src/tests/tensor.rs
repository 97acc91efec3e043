//! Plain arithmetic on the host, in complex doubles.

use fusee_graph::{DType, Dims, Literal, Scalar, Type, strides};
pub(super) use num_complex::Complex64 as Number;

#[derive(Clone)]
pub(super) struct Tensor {
    pub(super) ty: Type,
    pub(super) values: Vec<Number>,
}

/// Every index into `shape`, in row-major order.
pub(super) fn indices(shape: &[usize]) -> Vec<Dims> {
    let steps = strides(shape);
    let index = |at: usize| steps.iter().zip(shape).map(|(step, n)| at / step % n).collect();
    (0..shape.iter().product()).map(index).collect()
}

impl From<Literal> for Tensor {
    fn from(literal: Literal) -> Self {
        let real = |x: Scalar| x.to_f64().or(x.to_int().map(|x| x as f64)).unwrap();
        let number = |x: Scalar| match x.parts() {
            Some([re, im]) => Number::new(real(re), real(im)),
            None => real(x).into(),
        };
        let values = (0..literal.ty().count()).map(|at| number(literal.get(at))).collect();
        Self { ty: literal.ty().clone(), values }
    }
}

impl Tensor {
    pub(super) fn from_fn(dtype: DType, shape: &[usize], f: impl Fn(&[usize]) -> Number) -> Self {
        Self { ty: Type::new(dtype, shape), values: indices(shape).iter().map(|i| f(i)).collect() }
    }

    /// Values in `[-1, 1)` that use all the bits of their type.
    pub(super) fn random(dtype: DType, shape: &[usize], seed: u64) -> Self {
        let (ty, mut state) = (Type::new(dtype, shape), seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let mut draw = || {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            state as i64 as f64 / i64::MAX as f64
        };
        let values = (0..ty.count()).map(|_| Number::new(draw(), draw())).collect();
        Self { ty, values }.literal().into()
    }

    pub(super) fn literal(&self) -> Literal {
        let dtype = self.ty.dtype;
        Literal::from_fn(self.ty.clone(), |at| {
            let Number { re, im } = self.values[at];
            let [re, im] = [re, im].map(|x| Scalar::from_f64(dtype.real(), x).bits);
            Scalar {
                dtype,
                bits: if dtype.is_complex() { re | im << (dtype.bits() / 2) } else { re },
            }
        })
    }

    pub(super) fn position(&self, index: &[usize]) -> usize {
        index.iter().zip(&self.ty.shape).fold(0, |at, (i, n)| at * n + i)
    }

    pub(super) fn at(&self, index: &[usize]) -> Number {
        self.values[self.position(index)]
    }

    /// Asserts that no element is further from `expected` than `tolerance` times the largest.
    #[track_caller]
    pub(super) fn assert_near(&self, expected: &Tensor, tolerance: f64) {
        assert_eq!(self.values.len(), expected.values.len());
        let largest = expected.values.iter().fold(0.0, |most, x| x.norm().max(most));
        for (at, (got, wanted)) in self.values.iter().zip(&expected.values).enumerate() {
            let near = (got - wanted).norm() <= tolerance * largest;
            assert!(near, "element {at} of {} is {got}, not {wanted}", self.ty);
        }
    }
}

/// What a short sum may be off by, as a fraction, when it is rounded to `dtype`.
pub(super) fn tolerance(dtype: DType) -> f64 {
    match dtype.real() {
        DType::BF16 => 5e-3,
        DType::F16 => 1e-3,
        DType::F32 => 5e-6,
        _ => 1e-13,
    }
}
