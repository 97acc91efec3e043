//! Products of a few rows with a matrix of weights, as in decoding, where latency is all the cost.
//!
//! A block takes 16 columns, and each of its warps a part of the sums. Every load of a warp is in
//! flight at once and goes straight to the registers of its matrix unit.

use fusee_graph::{self as graph, Activation, DType, Elementwise, Epilogue, MatMul, Routine};
use fusee_kernel::element::{self, Element};
use fusee_kernel::lane::{
    Access, Base, Binary, Builder, Cast, Expr, Factors, Function, Kind, Mask, Reg, Regs, Relation,
    WarpProduct,
};
use fusee_plan::LibraryCall;

use crate::arch::{Arch, WIDTH};

/// The rows and columns of a block's result.
const SIDE: usize = 16;
/// The terms that a warp takes in a step, of which each lane loads `RUN` neighbours.
const STEP: usize = 32;
const RUN: usize = 8;
/// A warp's steps must fit in registers.
const MOST_STEPS: usize = 8;
/// Four warps have a thread for each pair of results.
const WARPS: std::ops::RangeInclusive<usize> = 4..=16;
/// With fewer columns most of the card would idle.
const LEAST_COLUMNS: usize = 16 * SIDE;
/// The library reads larger weights nearly as fast as memory allows.
const MOST_WEIGHTS: usize = 8 << 20;

/// The kernel for `call`, if it is such a product. Its arguments are the operands and the result.
pub(crate) fn thin_product(call: &LibraryCall, arch: Arch) -> Option<Function> {
    let Routine::MatMul(product) = &call.routine else { return None };
    let MatMul { batch, m, n, k, lhs, rhs, .. } = *product;
    let factors = match call.operands[0].dtype {
        DType::F16 => Factors::Half,
        DType::BF16 => Factors::Bfloat,
        _ => return None,
    };
    let warps = WARPS.rev().find(|warps| k.is_multiple_of(warps * STEP))?;
    let steps = [lhs.offset, lhs.row, rhs.offset, rhs.row.max(rhs.column)];
    let suits = (batch, lhs.column) == (1, 1)
        && steps.iter().all(|step| step.is_multiple_of(RUN))
        && call.operands.iter().all(|ty| ty.count() <= i32::MAX as usize)
        && n.is_multiple_of(SIDE)
        && arch >= Arch::SM_80;
    let is_thin = m <= SIDE && n >= LEAST_COLUMNS && n * k <= MOST_WEIGHTS;
    if !suits || !is_thin || k > warps * STEP * MOST_STEPS {
        return None;
    }
    let mut thread = Thread::new(product, warps, arch);
    let result = call.operands.len() as u32;
    let terms = thread.load_terms(result);
    let sums = thread.multiply(factors);
    let totals = thread.add_across_warps(sums);
    thread.finish(totals, terms, result);
    Some(thread.b.finish(result + 1, (n / SIDE) as u64, warps as u32))
}

/// Builds what one thread does.
struct Thread<'a> {
    b: Builder,
    product: &'a MatMul,
    warps: usize,
    /// The block's first column, and the warp's first term.
    column: Reg,
    term: Reg,
    warp: Reg,
    lane: Reg,
    /// The row and first column, within the block, of the two results that the thread finishes.
    finishes: [Reg; 2],
    has_results: Mask,
}

impl<'a> Thread<'a> {
    fn new(product: &'a MatMul, warps: usize, arch: Arch) -> Self {
        let mut b = Builder::new(arch.machine());
        let [task, warp, lane] = [Expr::Task, Expr::Warp, Expr::Lane].map(|expr| b.expr(expr));
        let task = b.cast(Cast::Value, task, Kind::I32);
        let column = b.binary_int(Binary::Mul, task, SIDE as i64);
        let term = b.binary_int(Binary::Mul, warp, (product.k / warps) as i64);
        let first = b.binary_int(Binary::Mul, warp, WIDTH.into());
        let thread = b.add(first, lane);
        let [row, pair] = split(&mut b, thread, SIDE / 2);
        let finishes = [row, b.binary_int(Binary::Mul, pair, 2)];
        let has_results = Mask::Where(b.compare_int(Relation::Lt, row, product.m as i64));
        Self { b, product, warps, column, term, warp, lane, finishes, has_results }
    }

    /// `parts` elements of `size` bytes, at a sum of multiples of registers from `base`.
    fn at(&mut self, base: Base, terms: &[(Reg, usize)], size: usize, parts: usize) -> Access {
        let mut index = self.b.int(Kind::I32, 0);
        for &(reg, step) in terms {
            let term = self.b.binary_int(Binary::Mul, reg, step as i64);
            index = self.b.add(index, term);
        }
        Access {
            index: Some(index),
            align: (size * parts) as u32,
            ..Access::new(base, size as u32)
        }
    }

    /// The thread's two elements of an argument that has `row` elements between its rows.
    fn pair(&mut self, argument: u32, row: usize) -> Access {
        let base = Base::Global(self.b.argument(argument));
        let terms = [(self.finishes[0], row), (self.column, 1), (self.finishes[1], 1)];
        Access { mask: self.has_results, ..self.at(base, &terms, self.product.dtype.size(), 2) }
    }

    /// The factors and elements of the bias and the addend, which are the arguments before `result`.
    fn load_terms(&mut self, result: u32) -> Vec<(f64, Regs)> {
        let MatMul { epilogue, dtype, n, .. } = *self.product;
        let bias = epilogue.bias.then_some((result - 1, 0, 1.0));
        let addend = epilogue.addend.map(|_| (Epilogue::ADDEND as u32, n, epilogue.factors()[1]));
        let load = |(argument, row, factor)| {
            let access = self.pair(argument, row);
            (factor, self.b.load(element::storage(dtype).kind, 2, access))
        };
        bias.into_iter().chain(addend).map(load).collect()
    }

    /// The warp's sums, in two halves: the even columns and the odd ones. A sum does not mind the
    /// order of its terms, so each lane takes neighbours in both factors.
    fn multiply(&mut self, factors: Factors) -> [[Reg; 4]; 2] {
        let MatMul { m, k, lhs, rhs, .. } = *self.product;
        let [group, member] = split(&mut self.b, self.lane, 4);
        let rows = [0, SIDE / 2].map(|first| {
            let row = self.b.binary_int(Binary::Add, group, first as i64);
            let row = self.b.binary_int(Binary::Min, row, m as i64 - 1);
            let base = Base::Global(self.b.argument(0));
            self.at(base, &[(row, lhs.row), (self.term, 1), (member, RUN)], 2, RUN)
        });
        let (base, parts) =
            (Base::Global(self.b.argument(1)), if rhs.column == 1 { 2 } else { RUN });
        let along = [(self.term, rhs.row), (member, RUN * rhs.row)];
        let across = [(self.column, rhs.column), (group, 2 * rhs.column)];
        let weights = self.at(base, &[along, across].concat(), 2, parts);
        let mut loaded = Vec::new();
        for term in (0..k / self.warps).step_by(STEP) {
            let mut load = |parts, from: Access, elements: usize| {
                let (offset, read_only) = (2 * elements as i64, true);
                self.b.load(Kind::I32, parts, Access { offset, read_only, ..from })
            };
            let mut weight =
                |row, column| load(parts, weights, rhs.position(0, term + row, column));
            let right: [Regs; 2] = if rhs.column == 1 {
                let pairs: Vec<_> = (0..RUN).map(|row| weight(row, 0)).collect();
                [0, 1].map(|half| pairs.iter().map(|pair| pair[half]).collect())
            } else {
                [0, 1].map(|half| weight(0, half))
            };
            let left = rows.map(|row| load(RUN, row, lhs.offset + term));
            loaded.push((left, right));
        }
        let mut sums = [[self.b.float(Kind::F32, 0.0); 4]; 2];
        for ((left, right), first) in loaded.iter().flat_map(|step| [(step, 0), (step, 4)]) {
            let lhs = std::array::from_fn(|i| left[i / 2 % 2][first + i / 4 * 2 + i % 2]);
            for (sums, right) in sums.iter_mut().zip(right) {
                let rhs = std::array::from_fn(|i| right[first + i]);
                let product = WarpProduct { factors, lhs, rhs, sums: *sums, results: *sums };
                *sums = self.b.multiply_in_warp(product);
            }
        }
        sums
    }

    /// The totals of the thread's two results, added in the order of the warps.
    fn add_across_warps(&mut self, [even, odd]: [[Reg; 4]; 2]) -> [Reg; 2] {
        let (size, square) = (size_of::<f32>(), SIDE * SIDE);
        let start = self.b.reserve((self.warps * square * size) as u32);
        let to = self.at(Base::Scratch, &[(self.warp, square), (self.lane, 4)], size, 4);
        for half in [0, 1] {
            let four = [even[2 * half], odd[2 * half], even[2 * half + 1], odd[2 * half + 1]];
            self.b.store(&four, Access { offset: start + (half * square / 2 * size) as i64, ..to });
        }
        self.b.barrier();
        let from =
            self.at(Base::Scratch, &[(self.finishes[0], SIDE), (self.finishes[1], 1)], size, 2);
        let mut totals = [self.b.float(Kind::F32, 0.0); 2];
        for warp in 0..self.warps {
            let offset = start + (warp * square * size) as i64;
            let pair = self.b.load(Kind::F32, 2, Access { offset, mask: self.has_results, ..from });
            totals = [0, 1].map(|i| self.b.add(totals[i], pair[i]));
        }
        totals
    }

    /// Applies the epilogue, and stores to the argument `result`.
    fn finish(&mut self, totals: [Reg; 2], terms: Vec<(f64, Regs)>, result: u32) {
        let (&MatMul { epilogue, dtype, n, .. }, b) = (self.product, &mut self.b);
        let apply = |b: &mut Builder, op, operands: &[Reg]| {
            let operands = Vec::from_iter(operands.iter().map(|&x| Element::new(DType::F32, [x])));
            element::apply(b, op, &operands)
        };
        let stored = [0, 1].map(|i| {
            let scale = b.float(Kind::F32, epilogue.factors()[0]);
            let mut x = b.mul(totals[i], scale);
            for (factor, pair) in &terms {
                let term = element::decode(b, dtype, &[pair[i]]);
                let term = element::apply(b, Elementwise::Convert(DType::F32), &[term]).regs[0];
                let factor = b.float(Kind::F32, *factor);
                x = b.fma(term, factor, x);
            }
            let [zero, half] = [0.0, 0.5].map(|value| b.float(Kind::F32, value));
            let x = match epilogue.activation {
                Some(Activation::Relu) => {
                    apply(b, Elementwise::Binary(graph::Binary::Max), &[x, zero]).regs[0]
                }
                Some(Activation::Gelu) => {
                    let [slope, cubic] = [1.0, Activation::GELU_CUBIC]
                        .map(|factor| b.float(Kind::F32, factor * Activation::GELU_SLOPE));
                    let square = b.mul(x, x);
                    let ratio = b.fma(square, cubic, slope);
                    let argument = b.mul(x, ratio);
                    let tangent = apply(b, Elementwise::Unary(graph::Unary::Tanh), &[argument]);
                    let gate = b.fma(tangent.regs[0], half, half);
                    b.mul(x, gate)
                }
                None => x,
            };
            let rounded = apply(b, Elementwise::Convert(dtype), &[x]);
            element::encode(b, &rounded)[0]
        });
        let to = self.pair(result, n);
        self.b.store(&stored, to);
    }
}

/// The quotient and remainder by a power of two.
fn split(b: &mut Builder, x: Reg, by: usize) -> [Reg; 2] {
    let quotient = b.binary_int(Binary::ShiftRightUnsigned, x, by.ilog2().into());
    [quotient, b.binary_int(Binary::And, x, by as i64 - 1)]
}
