//! Factors and solves of small matrices, on whole numbers whose answers are exact.

use fusee_graph::{DType, Linalg, MatrixOp, Routine, Type};
use fusee_kernel::lane::Function;
use fusee_plan::LibraryCall;
use fusee_ptx::{Arch, BUSY, routine_kernels};

use crate::harness::{assemble, simulate};

/// Orders on both sides of each size of team, in batches that end within a warp.
const CASES: [(DType, usize, usize); 6] = [
    (DType::F32, 1, 3),
    (DType::F64, 4, 35),
    (DType::F32, 5, 19),
    (DType::F64, 16, 9),
    (DType::F32, 17, 2),
    (DType::F32, 32, 5),
];

/// An element of a lower triangular matrix, with powers of two on its diagonal.
fn factor(matrix: usize, row: usize, column: usize) -> f64 {
    match row.cmp(&column) {
        std::cmp::Ordering::Less => 0.0,
        std::cmp::Ordering::Equal => f64::from(1 << ((matrix + row) % 3)),
        std::cmp::Ordering::Greater => ((matrix + 3 * row + column * column) % 5) as f64 - 2.0,
    }
}

/// The bytes of column-major matrices.
fn matrices(ty: &Type, element: impl Fn(usize, usize, usize) -> f64) -> Vec<u8> {
    let (columns, rows) = (ty.shape[1], ty.shape[2]);
    let bytes = |at: usize| {
        let number = element(at / rows / columns, at % rows, at / rows % columns) + 0.0;
        match ty.dtype {
            DType::F32 => (number as f32).to_le_bytes().to_vec(),
            _ => number.to_le_bytes().to_vec(),
        }
    };
    (0..ty.count()).flat_map(bytes).collect()
}

/// The element of column-major matrices at a matrix, row and column.
fn element(ty: &Type, bytes: &[u8], [matrix, row, column]: [usize; 3]) -> f64 {
    let at = (matrix * ty.shape[1] + column) * ty.shape[2] + row;
    match ty.dtype {
        DType::F32 => f32::from_le_bytes(bytes.as_chunks().0[at]).into(),
        _ => f64::from_le_bytes(bytes.as_chunks().0[at]),
    }
}

fn kernel(kind: Linalg, operands: &[&Type], results: &[&Type]) -> Function {
    let [operands, results] = [operands, results].map(|list| list.iter().map(|&ty| ty.clone()));
    let routine = Routine::Linalg { kind, column_major: true };
    let call = LibraryCall { routine, operands: operands.collect(), results: results.collect() };
    routine_kernels(&call, Arch::SM_90, BUSY).unwrap().kernels.remove(0)
}

#[test]
fn cholesky_finds_the_factor_and_the_first_pivot_that_is_not_positive() {
    let mut kernels = Vec::new();
    for ((dtype, order, batch), lower) in CASES.into_iter().flat_map(|c| [(c, true), (c, false)]) {
        let (ty, infos) =
            (Type::new(dtype, &[batch, order, order]), Type::new(DType::I32, &[batch]));
        let (spoilt, pivot) = (batch - 1, order / 2);
        let product = |m, i: usize, j: usize| match (m, i, j) == (spoilt, pivot, pivot) {
            true => -1.0,
            false if i != j && (i > j) != lower => f64::NAN,
            false => (0..order).map(|k| factor(m, i, k) * factor(m, j, k)).sum(),
        };
        let function = kernel(Linalg::Cholesky { lower }, &[&ty], &[&ty, &infos]);
        let mut buffers = [matrices(&ty, product), vec![0; ty.bytes()], vec![0xff; infos.bytes()]];
        simulate(&function, Arch::SM_90, &mut buffers, &[0, 0]);
        for (m, i) in (0..spoilt).flat_map(|m| (0..order).map(move |i| (m, i))) {
            for j in 0..=i {
                let at = if lower { [m, i, j] } else { [m, j, i] };
                assert_eq!(element(&ty, &buffers[1], at), factor(m, i, j), "{ty} at {at:?}");
            }
        }
        let info = |m| if m == spoilt { pivot as i32 + 1 } else { 0 }.to_le_bytes();
        assert_eq!(buffers[2], Vec::from_iter((0..batch).flat_map(info)), "{ty}");
        kernels.extend(lower.then_some(function));
    }
    assemble(&kernels, Arch::SM_90);
}

#[test]
fn a_triangular_solve_undoes_a_product_in_every_form() {
    const SIDES: usize = 3;
    for (form, &(dtype, order, batch)) in CASES.iter().cycle().take(48).enumerate() {
        let [left, lower, unit_diagonal, transposes] =
            [0, 1, 2, 3].map(|bit| (form / 3) >> bit & 1 == 1);
        let op = if transposes { MatrixOp::Transpose } else { MatrixOp::Identity };
        let stored = |m, i, j| if lower { factor(m, i, j) } else { factor(m, j, i) };
        let applied = |m, i, j| match transposes {
            _ if i == j && unit_diagonal => 1.0,
            true => stored(m, j, i),
            false => stored(m, i, j),
        };
        let x = |m: usize, i: usize, j: usize| ((m + 2 * i + 5 * j) % 7) as f64 - 3.0;
        let term = |m, i, j, k| match left {
            true => applied(m, i, k) * x(m, k, j),
            false => x(m, i, k) * applied(m, k, j),
        };
        let a = Type::new(dtype, &[batch, order, order]);
        let b = Type::new(dtype, &if left { [batch, SIDES, order] } else { [batch, order, SIDES] });
        let product = matrices(&b, |m, i, j| (0..order).map(|k| term(m, i, j, k)).sum());
        let kind = Linalg::TriangularSolve { left, lower, unit_diagonal, op };
        let mut buffers = [matrices(&a, stored), product, vec![0xff; b.bytes()]];
        simulate(&kernel(kind, &[&a, &b], &[&b]), Arch::SM_90, &mut buffers, &[0, 0]);
        let solved = matrices(&b, |m, i, j| element(&b, &buffers[2], [m, i, j]));
        assert!(solved == matrices(&b, x), "{a} with {kind:?}");
    }
}
