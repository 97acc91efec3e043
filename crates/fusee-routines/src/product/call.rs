//! A batch of products as callers describe it, and its way to the code for its types.

use std::ops::Range;

use super::epilogue::{Destination, Epilogue, Finish};
use super::stored::{Brain, Half, Stored};
use super::{Problem, Strided, Update, real};
use crate::number::{Number, Real, Scalar, elements, elements_mut, with_scalar};
use crate::workers::{Workers, for_batch};

/// Where a batch of matrices lies in its buffer, in elements.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// The position of the first element.
    pub offset: usize,
    /// The step between matrices, which may be zero.
    pub batch: usize,
    /// The step between rows.
    pub row: usize,
    /// The step between columns.
    pub column: usize,
}

impl Layout {
    /// The first matrix, after checking that the whole of `shape` lies in `buffer`.
    fn locate<T>(self, buffer: &[T], shape: [usize; 3]) -> Strided<T> {
        let [batch, rows, columns] = shape.map(|extent| extent - 1);
        let last = self.offset + batch * self.batch + rows * self.row + columns * self.column;
        Strided::new(buffer[self.offset..=last].as_ptr().cast_mut(), self.row, self.column)
    }
}

/// A type of 16 bits, whose products are summed in `f32`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Narrow {
    /// IEEE 754's.
    F16,
    /// The upper half of an `f32`.
    BF16,
}

/// A batch of products of `rows` by `depth` and `depth` by `columns` matrices. None is empty.
#[derive(Clone, Copy, Debug)]
pub struct Product {
    /// The type of the sums, and of every array that is not narrow.
    pub number: Number,
    /// The type of the two operands, if it is narrower than `f32` sums.
    pub narrow: Option<Narrow>,
    /// Whether the result, the addend and the bias have that type too.
    pub narrow_result: bool,
    /// The number of products.
    pub batch: usize,
    /// The rows of each result.
    pub rows: usize,
    /// The columns of each result.
    pub columns: usize,
    /// The extent summed over.
    pub depth: usize,
    /// The layout of the left operand.
    pub lhs: Layout,
    /// The layout of the right operand, or of its first panel.
    pub rhs: Layout,
    /// Whether a real right operand is a sequence of dense panels of `rhs.row` columns.
    pub in_panels: bool,
    /// What is done with real sums.
    pub epilogue: Epilogue,
}

/// Where the array that is added to a product lies.
#[derive(Clone, Copy, Debug)]
pub enum Addend<'a> {
    /// Where the result will.
    InResult,
    /// Elsewhere, in the result's layout.
    Apart(&'a [u8]),
}

/// The arrays that a product reads.
#[derive(Clone, Copy, Debug)]
pub struct Operands<'a> {
    /// The left and the right operand.
    pub factors: [&'a [u8]; 2],
    /// The epilogue's addend.
    pub addend: Option<Addend<'a>>,
    /// A row that is added to every row.
    pub bias: Option<&'a [u8]>,
}

impl Product {
    /// Writes the products to `out`, which is dense and row-major.
    pub fn run(&self, operands: Operands, out: &mut [u8], workers: &dyn Workers) {
        let Operands { factors, addend, bias } = operands;
        let has_epilogue = addend.is_some() || bias.is_some() || self.epilogue != Epilogue::NONE;
        let run = match (self.number, self.narrow, self.narrow_result) {
            (_, None, _) if !has_epilogue && !self.in_panels => {
                return with_scalar!(self.number, T => {
                    self.for_each::<T, T, T>(factors, out, workers, &|problem, _, out, workers| {
                        // SAFETY: all three are in bounds, and each result belongs to one task.
                        unsafe { Problem { out, ..*problem }.run(workers) }
                    })
                });
            }
            (Number::F32, None, _) => Self::finished::<f32, f32, f32>,
            (Number::F64, None, _) => Self::finished::<f64, f64, f64>,
            (Number::F32, Some(Narrow::F16), false) => Self::finished::<f32, Half, f32>,
            (Number::F32, Some(Narrow::F16), true) => Self::finished::<f32, Half, Half>,
            (Number::F32, Some(Narrow::BF16), false) => Self::finished::<f32, Brain, f32>,
            (Number::F32, Some(Narrow::BF16), true) => Self::finished::<f32, Brain, Brain>,
            _ => panic!("{self:?} has a form that its type does not allow"),
        };
        run(self, operands, out, workers);
    }

    /// Sums products of `S` in `T`, and passes each block through the epilogue to a result of `R`.
    fn finished<T: Real, S: Factor<T>, R: Stored<T>>(
        &self,
        operands: Operands,
        out: &mut [u8],
        workers: &dyn Workers,
    ) {
        let (rows, columns) = (self.rows, self.columns);
        let dense = Layout { offset: 0, batch: rows * columns, row: columns, column: 1 };
        let locate = |bytes, shape| dense.locate(elements::<R>(bytes), shape);
        let bias = operands.bias.map(|bias| locate(bias, [1, 1, columns]));
        self.for_each::<T, S, R>(
            operands.factors,
            out,
            workers,
            &|problem, index, out, workers| {
                let addend = operands.addend.map(|addend| match addend {
                    Addend::InResult => out,
                    Addend::Apart(all) => {
                        locate(all, [self.batch, rows, columns]).from(index * rows, 0)
                    }
                });
                let destination = Destination { epilogue: self.epilogue, out, addend, bias };
                // SAFETY: every array is in bounds, and each block is finished once. Choosing kernels,
                // which comes first, checks the processor.
                unsafe {
                    let finish =
                        |sums, rows: Range<usize>, columns| destination.finish(sums, rows, columns);
                    S::multiply(problem, self.in_panels, &finish, workers);
                }
            },
        );
    }

    /// Calls `body` with each product, which has no result yet, its position and its result.
    fn for_each<T: Scalar, S: bytemuck::Pod, R: bytemuck::Pod>(
        &self,
        [lhs, rhs]: [&[u8]; 2],
        out: &mut [u8],
        workers: &dyn Workers,
        body: &Body<T, S, R>,
    ) {
        let Self { batch, rows, columns, depth, .. } = *self;
        let out = &mut elements_mut::<R>(out)[..batch * rows * columns];
        let out = Strided::new(out.as_mut_ptr(), columns, 1);
        let rhs = if self.in_panels {
            // The first column of each panel lies where this stride puts it.
            let all = self
                .rhs
                .locate(elements(rhs), [batch, depth * columns / self.rhs.row, self.rhs.row]);
            Strided { column_stride: depth, ..all }
        } else {
            self.rhs.locate(elements(rhs), [batch, depth, columns])
        };
        let lhs = self.lhs.locate(elements(lhs), [batch, rows, depth]);
        let (nowhere, update) =
            (Strided::new(std::ptr::null_mut::<T>(), columns, 1), Update::Replace);
        let first = Problem { rows, columns, depth, batch, lhs, rhs, out: nowhere, update };
        for_batch(workers, batch, first.cycles(), &|indices, workers| {
            for index in indices {
                let mut problem: Problem<T, S> = first;
                problem.lhs.start = first.lhs.start.wrapping_add(index * self.lhs.batch);
                problem.rhs.start = first.rhs.start.wrapping_add(index * self.rhs.batch);
                body(&problem, index, out.from(index * rows, 0), workers);
            }
        });
    }
}

type Body<'a, T, S, R> = dyn Fn(&Problem<T, S>, usize, Strided<R>, &dyn Workers) + Sync + 'a;

/// The type of a real product's operands.
pub(super) trait Factor<T: Real>: Stored<T> {
    /// # Safety
    /// The operands are readable.
    unsafe fn multiply(
        problem: &Problem<T, Self>,
        in_panels: bool,
        finish: &Finish<T>,
        workers: &dyn Workers,
    ) {
        // SAFETY: the caller's promise.
        unsafe { real::multiply_and_finish(problem, in_panels, finish, workers) }
    }
}

impl Factor<f32> for f32 {}
impl Factor<f64> for f64 {}
impl Factor<f32> for Half {}
#[cfg(not(target_arch = "x86_64"))]
impl Factor<f32> for Brain {}
