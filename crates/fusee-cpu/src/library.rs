//! Translates a plan's library calls into routines, and runs them on addresses.

use std::{array, slice};

use fusee_graph::{self as graph, DType, FilterLayout, Routine, Type};
use fusee_plan::LibraryCall;
use fusee_routines::{
    Activation, Addend, Argsort, Convolution, ConvolutionAxis, ConvolutionKind, Epilogue,
    Factorisation, Fft, FftKind, Layout, Linalg, MatrixOp, Narrow, Number, Operands, Product,
    SingularVectors, Workers,
};
use fusee_runtime::{Address, Error, Result};

enum Prepared {
    Product(Product, graph::Epilogue),
    Convolution(Convolution),
    Fft(Fft),
    Argsort(Argsort),
    Linalg(Linalg),
}

/// A library call, ready to run.
pub(crate) struct Library {
    routine: Prepared,
    /// The length of each operand and result; zero for those that the routine lacks.
    operand_bytes: [usize; 4],
    result_bytes: [usize; 4],
}

impl Library {
    pub(crate) fn prepare(call: &LibraryCall) -> Result<Self> {
        let routine = translate(call).ok_or_else(|| {
            let LibraryCall { routine, operands, .. } = call;
            Error::internal(format!("the CPU has no routine for {routine:?} on {}", operands[0]))
        })?;
        let bytes = |types: &[Type], index: usize| types.get(index).map_or(0, Type::bytes);
        Ok(Self {
            routine,
            operand_bytes: array::from_fn(|index| bytes(&call.operands, index)),
            result_bytes: array::from_fn(|index| bytes(&call.results, index)),
        })
    }

    /// # Safety
    /// The addresses are those of the call's operands and results, and results overlap nothing but
    /// the operand that the routine may share.
    pub(crate) unsafe fn run(
        &self,
        operands: &[Address],
        results: &[Address],
        workers: &dyn Workers,
    ) {
        // An operand that lies where the result does is reached through the result alone.
        let operands: [&[u8]; 4] = array::from_fn(|index| match self.operand_bytes[index] {
            0 => &[][..],
            _ if operands[index] == results[0] && self.result_bytes[0] > 0 => &[],
            // SAFETY: the caller's promise.
            bytes => unsafe { slice::from_raw_parts(operands[index] as *const u8, bytes) },
        });
        let mut results: [&mut [u8]; 4] = array::from_fn(|index| match self.result_bytes[index] {
            0 => &mut [],
            // SAFETY: the caller's promise.
            bytes => unsafe { slice::from_raw_parts_mut(results[index] as *mut u8, bytes) },
        });
        let [first, second, ..] = operands;
        match &self.routine {
            Prepared::Product(product, epilogue) => {
                let [addend, bias] = epilogue.operands(&operands).map(Option::<&&[u8]>::copied);
                let place =
                    |x| if <[u8]>::is_empty(x) { Addend::InResult } else { Addend::Apart(x) };
                let operands =
                    Operands { factors: [first, second], addend: addend.map(place), bias };
                product.run(operands, results[0], workers);
            }
            Prepared::Convolution(conv) => conv.run(first, second, results[0], workers),
            Prepared::Fft(fft) => fft.run(first, results[0], workers),
            Prepared::Argsort(sort) => sort.run(first, results[0], workers),
            Prepared::Linalg(linalg) => linalg.run(&operands[..3], &mut results, workers),
        }
    }
}

/// `None` for a call that the CPU's target does not allow the planner to make.
fn translate(call: &LibraryCall) -> Option<Prepared> {
    let Type { dtype, ref shape } = call.operands[0];
    let number = match dtype {
        DType::F32 => Some(Number::F32),
        DType::F64 => Some(Number::F64),
        DType::C64 => Some(Number::C64),
        DType::C128 => Some(Number::C128),
        _ => None,
    };
    let double = matches!(dtype, DType::F64 | DType::C128);
    let leading = |trailing: usize| shape[..shape.len() - trailing].iter().product();
    Some(match call.routine {
        Routine::MatMul(graph::MatMul {
            batch, m, n, k, lhs, rhs, rhs_panel, epilogue, ..
        }) => {
            let [lhs, rhs] = [lhs, rhs].map(|graph::Strided { offset, batch, row, column }| {
                Layout { offset, batch, row, column }
            });
            let narrow = match dtype {
                DType::F16 => Some(Narrow::F16),
                DType::BF16 => Some(Narrow::BF16),
                _ => None,
            };
            let [scale, factor] = epilogue.factors();
            let activation = epilogue.activation.map(|activation| match activation {
                graph::Activation::Relu => Activation::Relu,
                graph::Activation::Gelu => Activation::Gelu,
            });
            let product = Product {
                number: narrow.map(|_| Number::F32).or(number)?,
                narrow,
                narrow_result: call.results[0].dtype.is_narrow_float(),
                batch,
                rows: m,
                columns: n,
                depth: k,
                lhs,
                rhs,
                in_panels: rhs_panel.is_some(),
                epilogue: Epilogue { scale, factor, activation },
            };
            Prepared::Product(product, epilogue)
        }
        Routine::Convolution(ref conv) => {
            let plain = conv.filter_layout == FilterLayout::FeaturesLast
                && conv.windows.iter().all(|window| window.input_dilation == 1)
                && conv.epilogue.is_empty()
                && conv.vector == 1
                && matches!(dtype, DType::F32 | DType::F64);
            plain.then(|| Prepared::Convolution(convolution(conv, double)))?
        }
        Routine::Fft(graph::Fft { kind, ref lengths, normalised, padded }) => {
            let kind = match kind {
                graph::FftKind::Forward => FftKind::Forward,
                graph::FftKind::RealForward => FftKind::RealForward,
                graph::FftKind::Inverse if !normalised => FftKind::Inverse,
                graph::FftKind::RealInverse if !normalised && !padded => FftKind::RealInverse,
                _ => return None,
            };
            number
                .map(|_| Prepared::Fft(Fft::new(kind, double, leading(lengths.len()), lengths)))?
        }
        Routine::ArgSort(keep) => Prepared::Argsort(Argsort {
            wide_keys: dtype == DType::U64,
            rows: leading(1),
            length: *shape.last()?,
            keep,
        }),
        Routine::Linalg { kind, column_major: false } => {
            let &[rows, columns] = shape.last_chunk()?;
            Prepared::Linalg(Linalg {
                kind: factorisation(kind),
                number: number?,
                batch: leading(2),
                rows,
                columns,
            })
        }
        Routine::Linalg { column_major: true, .. } | Routine::RadixSort(_) => return None,
    })
}

fn convolution(conv: &graph::Convolution, double: bool) -> Convolution {
    let output = conv.output();
    let axis = |(index, window): (usize, &graph::Window)| ConvolutionAxis {
        input: conv.input[1 + index],
        output: output[1 + index],
        taps: window.size,
        stride: window.stride,
        dilation: window.dilation,
        low: window.low,
    };
    Convolution {
        kind: match conv.kind {
            graph::ConvolutionKind::Forward => ConvolutionKind::Forward,
            graph::ConvolutionKind::InputGradient => ConvolutionKind::InputGradient,
            graph::ConvolutionKind::FilterGradient => ConvolutionKind::FilterGradient,
        },
        double,
        batch: conv.input[0],
        axes: conv.windows.iter().enumerate().map(axis).collect(),
        channels: conv.input[1 + conv.windows.len()],
        features: conv.features,
        groups: conv.groups,
    }
}

/// The routines have their own names for these, so that they need no other crate to build.
fn factorisation(kind: graph::Linalg) -> Factorisation {
    use graph::Linalg as Kind;
    match kind {
        Kind::Cholesky { lower } => Factorisation::Cholesky { lower },
        Kind::TriangularSolve { left, lower, unit_diagonal, op } => {
            let op = match op {
                graph::MatrixOp::Identity => MatrixOp::Identity,
                graph::MatrixOp::Transpose => MatrixOp::Transpose,
                graph::MatrixOp::Adjoint => MatrixOp::Adjoint,
            };
            Factorisation::TriangularSolve { left, lower, unit_diagonal, op }
        }
        Kind::Lu => Factorisation::Lu,
        Kind::Qr => Factorisation::Qr,
        Kind::PivotedQr => Factorisation::PivotedQr,
        Kind::HouseholderProduct => Factorisation::HouseholderProduct,
        Kind::HouseholderMultiply { left, adjoint } => {
            Factorisation::HouseholderMultiply { left, adjoint }
        }
        Kind::Eigh { lower } => Factorisation::Eigh { lower },
        Kind::Svd(vectors) => Factorisation::Svd(match vectors {
            graph::SingularVectors::None => SingularVectors::None,
            graph::SingularVectors::Thin => SingularVectors::Thin,
            graph::SingularVectors::Full => SingularVectors::Full,
        }),
        Kind::Eig { left, right } => Factorisation::Eig { left, right },
        Kind::Schur => Factorisation::Schur,
        Kind::Hessenberg => Factorisation::Hessenberg,
        Kind::Tridiagonal { lower } => Factorisation::Tridiagonal { lower },
    }
}
