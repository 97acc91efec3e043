//! A small dense complex matrix.

use std::ops::{Index, IndexMut};

use num_complex::Complex64;

#[derive(Clone)]
pub(super) struct Matrix {
    pub(super) rows: usize,
    pub(super) columns: usize,
    /// In row-major order.
    pub(super) entries: Vec<Complex64>,
}

impl Matrix {
    pub(super) fn from_fn(
        rows: usize,
        columns: usize,
        entry: impl Fn(usize, usize) -> Complex64,
    ) -> Matrix {
        let entries = (0..rows * columns).map(|at| entry(at / columns, at % columns)).collect();
        Matrix { rows, columns, entries }
    }

    /// One row of numbers.
    pub(super) fn list<T: Into<Complex64>>(items: impl IntoIterator<Item = T>) -> Matrix {
        let entries: Vec<Complex64> = items.into_iter().map(Into::into).collect();
        Matrix { rows: 1, columns: entries.len(), entries }
    }

    pub(super) fn identity(n: usize) -> Matrix {
        Matrix::from_fn(n, n, |i, j| f64::from(i == j).into())
    }

    pub(super) fn transposed(&self) -> Matrix {
        Matrix::from_fn(self.columns, self.rows, |i, j| self[(j, i)])
    }

    pub(super) fn adjoint(&self) -> Matrix {
        Matrix::from_fn(self.columns, self.rows, |i, j| self[(j, i)].conj())
    }

    pub(super) fn times(&self, other: &Matrix) -> Matrix {
        Matrix::from_fn(self.rows, other.columns, |i, j| {
            (0..self.columns).map(|k| self[(i, k)] * other[(k, j)]).sum()
        })
    }

    /// The Hermitian matrix that has this one's lower or upper triangle.
    pub(super) fn hermitian(&self, lower: bool) -> Matrix {
        Matrix::from_fn(self.rows, self.columns, |i, j| match (i == j, (i > j) == lower) {
            (true, _) => self[(i, i)].re.into(),
            (_, true) => self[(i, j)],
            _ => self[(j, i)].conj(),
        })
    }

    pub(super) fn columns_at(&self, columns: &[usize]) -> Matrix {
        Matrix::from_fn(self.rows, columns.len(), |i, j| self[(i, columns[j])])
    }

    /// The length of a column from row `first` down.
    pub(super) fn column_norm(&self, column: usize, first: usize) -> f64 {
        (first..self.rows).fold(0.0, |norm: f64, i| norm.hypot(self[(i, column)].norm()))
    }

    pub(super) fn swap(&mut self, a: (usize, usize), b: (usize, usize)) {
        (self[a], self[b]) = (self[b], self[a]);
    }
}

impl Index<(usize, usize)> for Matrix {
    type Output = Complex64;

    fn index(&self, (row, column): (usize, usize)) -> &Complex64 {
        &self.entries[row * self.columns + column]
    }
}

impl IndexMut<(usize, usize)> for Matrix {
    fn index_mut(&mut self, (row, column): (usize, usize)) -> &mut Complex64 {
        &mut self.entries[row * self.columns + column]
    }
}
