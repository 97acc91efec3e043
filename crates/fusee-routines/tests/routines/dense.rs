//! A plain complex matrix, in which factors are multiplied back together.

use std::ops::{Index, Mul};

use crate::support::C;

#[derive(Clone)]
pub struct Dense {
    pub rows: usize,
    pub columns: usize,
    pub values: Vec<C>,
}

impl Dense {
    pub fn new(rows: usize, columns: usize, element: impl Fn(usize, usize) -> C) -> Self {
        Self {
            rows,
            columns,
            values: (0..rows * columns)
                .map(|index| element(index / columns, index % columns))
                .collect(),
        }
    }

    pub fn diagonal(rows: usize, columns: usize, element: impl Fn(usize) -> C) -> Self {
        Self::new(rows, columns, |row, column| if row == column { element(row) } else { C::ZERO })
    }

    pub fn identity(order: usize) -> Self {
        Self::diagonal(order, order, |_| C::ONE)
    }

    pub fn map(&self, element: impl Fn(usize, usize, C) -> C) -> Self {
        Self::new(self.rows, self.columns, |row, column| element(row, column, self[(row, column)]))
    }

    /// Zero wherever `keep(row, column)` fails.
    pub fn only(&self, keep: impl Fn(usize, usize) -> bool) -> Self {
        self.map(|row, column, value| if keep(row, column) { value } else { C::ZERO })
    }

    pub fn with_unit_diagonal(&self) -> Self {
        self.map(|row, column, value| if row == column { C::ONE } else { value })
    }

    pub fn transposed(&self) -> Self {
        Self::new(self.columns, self.rows, |row, column| self[(column, row)])
    }

    pub fn adjoint(&self) -> Self {
        self.transposed().map(|_, _, value| value.conj())
    }

    pub fn reversed(&self) -> Self {
        Self { values: self.values.iter().rev().copied().collect(), ..*self }
    }

    /// The product of the reflectors whose vectors start `below` rows under the diagonal.
    pub fn reflectors(&self, tau: &[C], below: usize) -> Self {
        let mut q = Self::identity(self.rows);
        for (index, &tau) in tau.iter().enumerate() {
            let v = Self::new(self.rows, 1, |row, _| {
                if row > index + below {
                    self[(row, index)]
                } else {
                    C::from(f64::from(row == index + below))
                }
            });
            let image = &q * &v;
            q = q.map(|row, column, value| {
                value - tau * image.values[row] * v.values[column].conj()
            });
        }
        q
    }
}

impl Index<(usize, usize)> for Dense {
    type Output = C;

    fn index(&self, (row, column): (usize, usize)) -> &C {
        &self.values[row * self.columns + column]
    }
}

impl Mul for &Dense {
    type Output = Dense;

    fn mul(self, rhs: Self) -> Dense {
        assert_eq!(self.columns, rhs.rows);
        Dense::new(self.rows, rhs.columns, |row, column| {
            (0..rhs.rows).map(|k| self[(row, k)] * rhs[(k, column)]).sum()
        })
    }
}
