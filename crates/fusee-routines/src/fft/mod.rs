//! Fourier transforms over the trailing axes of a batch.

mod real;
mod untangle;

use std::sync::{Arc, OnceLock};

use num_complex::Complex;
use rustfft::{FftDirection, FftNum, FftPlanner};

use self::real::RealPlan;
use self::untangle::Precision;
use crate::number::{Real, elements, elements_mut};
use crate::scratch::{Scratch, probe};
use crate::workers::{Shared, Workers, for_runs};

/// The four transforms. None divides by the number of points.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FftKind {
    /// Complex to complex.
    Forward,
    /// The inverse of `Forward`.
    Inverse,
    /// Real to complex, keeping the first `n / 2 + 1` frequencies of the last axis.
    RealForward,
    /// The inverse of `RealForward`.
    RealInverse,
}

/// A transform of fixed shape. Its tables are made on first use and then kept.
pub struct Fft {
    kind: FftKind,
    double: bool,
    batch: usize,
    lengths: Vec<usize>,
    single_plans: OnceLock<Plans<f32>>,
    double_plans: OnceLock<Plans<f64>>,
}

struct Plans<T: FftNum> {
    last: LastAxis<T>,
    /// The other axes, outermost first.
    others: Vec<Arc<dyn rustfft::Fft<T>>>,
}

enum LastAxis<T: FftNum> {
    Complex(Arc<dyn rustfft::Fft<T>>),
    FromReal(RealPlan<T>),
    ToReal(RealPlan<T>),
}

/// How many neighbouring columns are gathered at once, so that whole cache lines are used.
const COLUMNS: usize = 16;

/// About the most complex numbers that the tables for one axis take while they are made. A length
/// with a large prime factor is transformed by a convolution of up to four times that length.
fn table_length(length: usize) -> usize {
    let without = |rest: usize, prime: usize| {
        let quotients = std::iter::successors(Some(rest), |n| (n % prime == 0).then(|| n / prime));
        quotients.last().unwrap_or(rest)
    };
    2 * length + 12 * [2, 3, 5, 7, 11].into_iter().fold(length, without)
}

impl Fft {
    /// `batch` transforms over axes of the given `lengths`, which for the real kinds are those of
    /// the real array. `double` chooses 64-bit parts over 32-bit ones.
    pub fn new(kind: FftKind, double: bool, batch: usize, lengths: &[usize]) -> Self {
        assert!(!lengths.is_empty());
        let (single_plans, double_plans) = Default::default();
        Self { kind, double, batch, lengths: lengths.to_vec(), single_plans, double_plans }
    }

    /// Transforms `input` into `output`.
    pub fn run(&self, input: &[u8], output: &mut [u8], workers: &dyn Workers) {
        if self.batch == 0 || self.lengths.contains(&0) {
            output.fill(0);
        } else if self.double {
            self.run_with(self.double_plans.get_or_init(|| self.plan()), input, output, workers);
        } else {
            self.run_with(self.single_plans.get_or_init(|| self.plan()), input, output, workers);
        }
    }

    fn plan<T: Precision>(&self) -> Plans<T> {
        let direction = match self.kind {
            FftKind::Forward | FftKind::RealForward => FftDirection::Forward,
            FftKind::Inverse | FftKind::RealInverse => FftDirection::Inverse,
        };
        // The planner aborts if its tables are refused, so room for them is tried first.
        probe(size_of::<[T; 2]>() * self.lengths.iter().map(|&n| table_length(n)).sum::<usize>());
        let mut planner = FftPlanner::new();
        let (others, last) = (&self.lengths[..self.lengths.len() - 1], self.last_length());
        let last = match self.kind {
            FftKind::RealForward => {
                LastAxis::FromReal(RealPlan::new(&mut planner, last, direction))
            }
            FftKind::RealInverse => LastAxis::ToReal(RealPlan::new(&mut planner, last, direction)),
            _ => LastAxis::Complex(planner.plan_fft(last, direction)),
        };
        Plans { last, others: others.iter().map(|&n| planner.plan_fft(n, direction)).collect() }
    }

    fn last_length(&self) -> usize {
        self.lengths[self.lengths.len() - 1]
    }

    fn run_with<T: Precision>(
        &self,
        plans: &Plans<T>,
        input: &[u8],
        output: &mut [u8],
        workers: &dyn Workers,
    ) {
        let length = self.last_length();
        let half = length / 2 + 1;
        match &plans.last {
            LastAxis::Complex(plan) => {
                let (input, output) = (elements(input), elements_mut(output));
                let room = plan.get_inplace_scratch_len();
                each_row(input, length, output, length, room, workers, |from, to, scratch| {
                    to.copy_from_slice(from);
                    plan.process_with_scratch(to, scratch);
                });
                transform_columns(&plans.others, output, length, workers);
            }
            LastAxis::FromReal(plan) => {
                let (input, output) = (elements::<T>(input), elements_mut(output));
                each_row(input, length, output, half, plan.room(), workers, |from, to, room| {
                    plan.forward(from, to, room)
                });
                transform_columns(&plans.others, output, half, workers);
            }
            LastAxis::ToReal(plan) => {
                let input = elements::<Complex<T>>(input);
                let mut copy = (!plans.others.is_empty()).then(|| Scratch::copy_of(input));
                if let Some(copy) = &mut copy {
                    transform_columns(&plans.others, copy, half, workers);
                }
                let (input, output) = (copy.as_deref().unwrap_or(input), elements_mut(output));
                each_row(input, half, output, length, plan.room(), workers, |from, to, room| {
                    plan.inverse(from, to, room)
                });
            }
        }
    }
}

/// About how many cycles one transform of `length` points takes.
fn cycles(length: usize) -> usize {
    20 + length * (length.ilog2() as usize + 4) / 3
}

/// Calls `transform` on each row of `input` and of `output`, with `room` elements of scratch.
fn each_row<T: Real, I: Sync, O: Send>(
    input: &[I],
    input_length: usize,
    output: &mut [O],
    output_length: usize,
    room: usize,
    workers: &dyn Workers,
    transform: impl Fn(&[I], &mut [O], &mut [Complex<T>]) + Sync,
) {
    let output = Shared::new(output);
    let cycles = cycles(input_length.max(output_length));
    for_runs(workers, input.len() / input_length, cycles, &|rows| {
        let mut scratch = Scratch::new(room);
        for row in rows {
            // SAFETY: each row belongs to one task.
            let to = unsafe { output.slice(row * output_length, output_length) };
            transform(&input[row * input_length..][..input_length], to, &mut scratch);
        }
    });
}

/// Transforms, in place, the axes that precede a last axis of `row_length` elements.
fn transform_columns<T: Precision>(
    plans: &[Arc<dyn rustfft::Fft<T>>],
    data: &mut [Complex<T>],
    row_length: usize,
    workers: &dyn Workers,
) {
    let total = data.len();
    let data = Shared::new(data);
    let mut stride = row_length;
    for plan in plans.iter().rev() {
        let (length, groups) = (plan.len(), stride.div_ceil(COLUMNS));
        let slabs = total / (length * stride);
        for_runs(workers, slabs * groups, 2 * COLUMNS * cycles(length), &|items| {
            let mut gathered = Scratch::new(COLUMNS.min(stride) * length);
            let mut scratch = Scratch::new(plan.get_inplace_scratch_len());
            for item in items {
                let first = item % groups * COLUMNS;
                let width = COLUMNS.min(stride - first);
                let start = item / groups * length * stride + first;
                // SAFETY: each group of columns of each slab belongs to one task.
                let row = |index: usize| unsafe { data.slice(start + index * stride, width) };
                let columns = &mut gathered[..width * length];
                for index in 0..length {
                    for (column, value) in row(index).iter().enumerate() {
                        columns[column * length + index] = *value;
                    }
                }
                plan.process_with_scratch(columns, &mut scratch);
                for index in 0..length {
                    for (column, value) in row(index).iter_mut().enumerate() {
                        *value = columns[column * length + index];
                    }
                }
            }
        });
        stride *= length;
    }
}
