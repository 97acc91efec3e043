//! Result types of library routines.

use smallvec::smallvec;

use super::{Types, rows_cut_to, window_counts, wrong_operand_count};
use crate::{
    Convolution, ConvolutionKind, DType, Error, Fft, FftKind, Linalg, MatMul, RadixSort, Result,
    Routine, SingularVectors, Type, ensure,
};

pub(super) fn results(routine: &Routine, args: &[&Type]) -> Result<Types> {
    let ty = match (routine, args) {
        (Routine::MatMul(product), [lhs, rhs, ..]) => matmul(product, lhs, rhs)?,
        (Routine::Convolution(conv), [a, b, ..]) => convolution(conv, a, b)?,
        (Routine::Fft(transform), [x]) => fft(transform, x)?,
        (Routine::ArgSort(keep), [keys]) => {
            ensure!(matches!(keys.dtype, DType::U32 | DType::U64), "keys are not u32 or u64");
            Type::new(DType::I32, &rows_cut_to(keys, *keep)?)
        }
        (Routine::RadixSort(sort), [keys, ..]) => return radix_sort(*sort, keys, args),
        (Routine::Linalg { kind, column_major }, [_, ..]) => {
            let [operands, results] = kind.matrices();
            let flip = |types: &mut [Type], matrices: &[usize]| {
                for (position, ty) in types.iter_mut().enumerate() {
                    if let [.., rows, columns] = &mut ty.shape[..]
                        && *column_major
                        && matrices.contains(&position)
                    {
                        std::mem::swap(rows, columns);
                    }
                }
            };
            let mut args = super::cloned(args);
            flip(&mut args, operands);
            let mut types = linalg(*kind, &args)?;
            flip(&mut types, results);
            return Ok(types);
        }
        _ => return Err(wrong_operand_count()),
    };
    if let Some(epilogue) = routine.epilogue() {
        epilogue.check(args, &ty)?;
    }
    Ok(smallvec![ty])
}

fn radix_sort(sort: RadixSort, keys: &Type, args: &[&Type]) -> Result<Types> {
    let is_word = matches!(keys.dtype, DType::U8 | DType::U16 | DType::U32 | DType::U64);
    let holds = is_word && (1..=keys.dtype.bits()).contains(&sort.bits);
    ensure!(holds, "keys are not unsigned integers with room for {} bits", sort.bits);
    let alike = args.iter().all(|x| x.shape == keys.shape && !x.dtype.is_complex());
    ensure!(alike, "an operand is complex, or has another shape than the keys");
    let shape = rows_cut_to(keys, keys.shape.last().copied().unwrap_or(0))?;
    let mut types = super::cloned(&args[usize::from(!sort.keys)..]);
    types.extend(sort.positions.then(|| Type::new(DType::I32, &shape)));
    Ok(types)
}

fn matmul(product: &MatMul, lhs: &Type, rhs: &Type) -> Result<Type> {
    let MatMul { batch, m, n, k, .. } = *product;
    ensure!(lhs.dtype == rhs.dtype && batch.min(m).min(n).min(k) > 0, "it is mixed or empty");
    let fits = product.rhs_panel.is_none_or(|width| n.is_multiple_of(width))
        && product.lhs.position(batch - 1, m - 1, k - 1) < lhs.count()
        && product.rhs_position(batch - 1, k - 1, n - 1) < rhs.count();
    ensure!(fits, "{product:?} overruns");
    Ok(Type::new(product.dtype, &[batch, m, n]))
}

fn convolution(conv: &Convolution, a: &Type, b: &Type) -> Result<Type> {
    ensure!(conv.input.len() == conv.windows.len() + 2 && conv.groups > 0, "{conv:?} is malformed");
    window_counts(&conv.windows, &conv.input[1..conv.input.len() - 1])?;
    let [input, filter, output] =
        [&conv.input, &conv.filter(), &conv.output()].map(|x| conv.stored(x));
    let [first, second, result] = match conv.kind {
        ConvolutionKind::Forward => [input, filter, output],
        ConvolutionKind::InputGradient => [output, filter, input],
        ConvolutionKind::FilterGradient => [input, output, filter],
    };
    let agree = a.dtype == b.dtype && a.shape == first && b.shape == second;
    ensure!(agree, "it needs {first:?} and {second:?} of one element type");
    Ok(Type::new(a.dtype, &result))
}

fn fft(transform: &Fft, x: &Type) -> Result<Type> {
    let lengths = &transform.lengths;
    ensure!((1..=x.rank().min(3)).contains(&lengths.len()), "{lengths:?} are not 1 to 3 lengths");
    let mut halved = lengths.clone();
    let last = lengths.len() - 1;
    halved[last] = if lengths[last] == 0 { 0 } else { lengths[last] / 2 + 1 };
    let complex = x.dtype.complex().ok_or_else(|| Error::invalid("the type has no transform"))?;
    let ((from, given), (to, made)) = match transform.kind {
        FftKind::Forward | FftKind::Inverse => ((complex, lengths), (complex, lengths)),
        FftKind::RealForward => ((complex.real(), lengths), (complex, &halved)),
        FftKind::RealInverse => ((complex, &halved), (complex.real(), lengths)),
    };
    ensure!(x.dtype == from && x.shape.ends_with(given), "it needs {from} ending in {given:?}");
    let mut result = Type::new(to, &[&x.shape[..x.rank() - lengths.len()], made].concat());
    if transform.padded {
        ensure!(transform.kind == FftKind::RealInverse && last == 0, "it cannot be padded");
        result.shape[x.rank() - 1] = 2 * halved[last];
    }
    Ok(result)
}

fn linalg(kind: Linalg, args: &[Type]) -> Result<Types> {
    let a = &args[0];
    let [ref batch @ .., m, n] = a.shape[..] else {
        return Err(Error::invalid("it needs matrices"));
    };
    let (dtype, k) = (a.dtype, m.min(n));
    ensure!(dtype.is_float() || dtype.is_complex(), "it needs floating-point matrices");
    let (real, complex) = (dtype.real(), dtype.complex().unwrap_or(DType::C64));
    let each = |dtype, shape: &[usize]| Type::new(dtype, &[batch, shape].concat());
    let (info, a) = (each(DType::I32, &[]), a.clone());
    // Whether `b` is a batch of matrices that a square one of order `m` can multiply.
    let multiplies = |b: &Type, left: bool| match b.shape[..] {
        [.., rows, columns] => *b == each(dtype, &if left { [m, columns] } else { [rows, m] }),
        _ => false,
    };
    let scales =
        |tau: &Type| tau.shape.last().is_some_and(|&t| t <= k && *tau == each(dtype, &[t]));
    let less_one = [n.saturating_sub(1)];
    Ok(match (kind, &args[1..]) {
        (Linalg::Cholesky { .. }, []) if m == n => smallvec![a, info],
        (Linalg::TriangularSolve { left, .. }, [b]) if m == n && multiplies(b, left) => {
            smallvec![b.clone()]
        }
        (Linalg::Lu, []) => smallvec![a, each(DType::I32, &[k]), info],
        (Linalg::Qr, []) => smallvec![a, each(dtype, &[k])],
        (Linalg::PivotedQr, [pivots]) if *pivots == each(DType::I32, &[n]) => {
            smallvec![a, pivots.clone(), each(dtype, &[k])]
        }
        (Linalg::HouseholderProduct, [tau]) if m >= n && scales(tau) => smallvec![a],
        (Linalg::HouseholderMultiply { left, .. }, [tau, c])
            if scales(tau) && multiplies(c, left) =>
        {
            smallvec![c.clone()]
        }
        (Linalg::Eigh { .. }, []) if m == n => smallvec![a, each(real, &[n]), info],
        (Linalg::Svd(SingularVectors::None), []) => smallvec![each(real, &[k]), info],
        (Linalg::Svd(vectors), []) => {
            let (left, right) = if vectors == SingularVectors::Full { (m, n) } else { (k, k) };
            smallvec![each(real, &[k]), each(dtype, &[m, left]), each(dtype, &[right, n]), info]
        }
        (Linalg::Eig { .. }, []) if m == n => {
            smallvec![each(complex, &[n]), a.with_dtype(complex), a.with_dtype(complex), info]
        }
        (Linalg::Schur, []) if m == n => smallvec![a.clone(), a, each(complex, &[n]), info],
        (Linalg::Hessenberg, []) if m == n => smallvec![a, each(dtype, &less_one)],
        (Linalg::Tridiagonal { .. }, []) if m == n => {
            smallvec![a, each(real, &[n]), each(real, &less_one), each(dtype, &less_one)]
        }
        _ => return Err(Error::invalid("the operands do not suit it")),
    })
}
