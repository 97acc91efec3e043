//! A sweep: totals along the rows of matrices that are computed on the way and never stored.
//!
//! Attention is a sweep, and so is each part of its gradient. Only the planner makes them.

use std::fmt;

use crate::{Dims, Graph, Region, Type};

/// The attributes of [`Op::Sweep`](crate::Op::Sweep).
///
/// At each row and column of each matrix in the batch, `body` turns the `terms` into one value for
/// each of the `totals`. A total combines those along the row, in any order.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Sweep {
    /// The extents over which matrices are repeated.
    pub batch: Dims,
    /// The rows of a matrix.
    pub rows: usize,
    /// Its columns.
    pub columns: usize,
    /// What each parameter of `body` is.
    pub terms: Vec<Term>,
    /// Arithmetic on scalars. Its results are all `f32` or all `f64`: the *working type*.
    pub body: Region,
    /// One for each result of `body`, and of the operation.
    pub totals: Vec<Total>,
    /// Where the matrices are not masked, if that is known.
    pub band: Option<Band>,
}

/// Where the elements of an operand or a result are. A step of zero repeats an element.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct View {
    /// The position of the tensor among the operands, or among the results.
    pub tensor: usize,
    /// The position of the first element.
    pub offset: usize,
    /// The step along each extent of the batch.
    pub batch: Dims,
    /// The step between rows.
    pub row: usize,
    /// The step between columns.
    pub column: usize,
    /// The step within a vector.
    pub element: usize,
}

/// A vector for each row, or for each column.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Vectors {
    /// Where they are.
    pub view: View,
    /// The elements of each.
    pub length: usize,
}

/// A value at one row and column.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Term {
    /// The inner product of the row's vector and the column's, in the working type.
    Product([Vectors; 2]),
    /// An element of an operand.
    Load(View),
    /// The `i32` position along this extent of the batch.
    Batch(usize),
    /// The `i32` number of the row.
    Row,
    /// The `i32` number of the column.
    Column,
    /// Whether the *diagonal*, which is the column less the row, is below this number.
    Before(i64),
    /// The first total, which is a maximum. Every other total is proportional to the exponential
    /// of its negative, so it can be gathered from an early guess at the maximum and then rescaled.
    Peak,
}

/// One result of a sweep.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Total {
    /// How the values of a row combine.
    pub fold: Fold,
    /// The result's type.
    pub ty: Type,
    /// Where each row's part of it goes.
    pub view: View,
}

/// How the values of a row combine.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Fold {
    /// Into the greatest.
    Max,
    /// Into their sum.
    Sum,
    /// As the weights in a sum of the columns' vectors. They may be rounded to the vectors' type.
    Weighted {
        /// What is summed.
        vectors: Vectors,
        /// The position of a total by which the sum is divided.
        divisor: Option<usize>,
    },
}

/// The diagonals outside which a mask holds. Each [`Term::Before`] is constant within them.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Band {
    /// The first diagonal.
    pub start: i64,
    /// The diagonal after the last.
    pub end: i64,
    /// What the body is outside the band. It uses no product, and what it uses depends on the row
    /// or on the column, but not on both. If a total is a maximum, it is the row.
    pub outside: Region,
}

impl Term {
    /// Whether the term depends on the row, and on the column.
    pub fn varies(&self) -> [bool; 2] {
        match self {
            Term::Product(_) | Term::Before(_) => [true, true],
            Term::Load(view) => [view.row != 0, view.column != 0],
            Term::Batch(_) => [false, false],
            Term::Row | Term::Peak => [true, false],
            Term::Column => [false, true],
        }
    }
}

impl Total {
    /// The vectors that the total sums, if it is weighted.
    pub fn vectors(&self) -> Option<&Vectors> {
        if let Fold::Weighted { vectors, .. } = &self.fold { Some(vectors) } else { None }
    }
}

impl Sweep {
    /// The vectors of the row and of the column, in each product.
    pub fn products(&self) -> impl Iterator<Item = &[Vectors; 2]> {
        self.terms.iter().filter_map(|term| match term {
            Term::Product(factors) => Some(factors),
            _ => None,
        })
    }

    /// The columns' vectors, each once, though both a product and a sum may use them.
    pub fn column_vectors(&self) -> Vec<&Vectors> {
        let (mut all, summed) = (Vec::new(), self.totals.iter().filter_map(Total::vectors));
        for vectors in self.products().map(|[_, of_column]| of_column).chain(summed) {
            if !all.contains(&vectors) {
                all.push(vectors);
            }
        }
        all
    }

    /// The multiplications that go into products and weighted sums at one row and column.
    pub fn depth(&self) -> usize {
        let sums = self.totals.iter().filter_map(Total::vectors);
        self.products().map(|[row, _]| row).chain(sums).map(|vectors| vectors.length).sum()
    }

    /// Whether the other totals are gathered before the first, a maximum, is known.
    pub fn has_peak(&self) -> bool {
        self.terms.contains(&Term::Peak)
    }

    /// The terms that `body`, or a simpler form of it, uses.
    pub fn terms_of(&self, body: &Graph) -> impl Iterator<Item = &Term> {
        let uses = body.use_counts();
        let terms = self.terms.iter().zip(body.parameters());
        terms.filter(move |(_, parameter)| uses[parameter.index()] > 0).map(|(term, _)| term)
    }

    /// The number of rows and columns in all the matrices.
    pub fn points(&self) -> usize {
        self.batch.iter().product::<usize>() * self.rows * self.columns
    }
}

impl fmt::Display for Sweep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?} x {} x {}", self.batch, self.rows, self.columns)?;
        write!(f, " products={}", self.products().count())?;
        for total in &self.totals {
            f.write_str(match total.fold {
                Fold::Max => " max",
                Fold::Sum => " sum",
                Fold::Weighted { .. } => " weighted",
            })?;
        }
        if let Some(band) = &self.band {
            write!(f, " band={}..{}", band.start, band.end)?;
        }
        let terms: Vec<String> = self.terms.iter().map(Term::to_string).collect();
        write!(f, " of [{}]", terms.join(", "))
    }
}

impl fmt::Display for Term {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Term::Product([row, column]) => {
                write!(f, "product(#{}, #{})", row.view.tensor, column.view.tensor)
            }
            Term::Load(view) => write!(f, "load(#{})", view.tensor),
            Term::Batch(position) => write!(f, "batch({position})"),
            Term::Row => f.write_str("row"),
            Term::Column => f.write_str("column"),
            Term::Before(limit) => write!(f, "before({limit})"),
            Term::Peak => f.write_str("peak"),
        }
    }
}
