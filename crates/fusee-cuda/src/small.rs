//! Kernels for Cholesky factors and triangular solves of real matrices that fit in a warp.
//!
//! A warp takes one matrix, and each lane keeps one row of it in registers. That is a single pass
//! over memory, where a library needs a copy, tables of addresses and several launches.

use fusee_graph::{DType, Linalg, MatrixOp, Routine};
use fusee_kernel::lane::{
    Access, Base, Binary, Builder, Cast, Expr, Function, Kind, Mask, Reg, Relation, Unary,
};
use fusee_plan::LibraryCall;
use fusee_ptx::Arch;

const WARPS: usize = 4;

/// A warp solves for its right-hand sides in turn. The library spreads many over more threads.
const MOST_RIGHT_SIDES: usize = 32;

/// The kernel for `call`, if there is one. Its arguments are the operands and then the results.
pub(crate) fn kernel(call: &LibraryCall, arch: Arch) -> Option<Function> {
    let (&Routine::Linalg { kind, column_major: true }, a) = (&call.routine, &call.operands[0])
    else {
        return None;
    };
    let float = match a.dtype {
        DType::F32 => Kind::F32,
        DType::F64 => Kind::F64,
        _ => return None,
    };
    let order = *a.shape.last().filter(|&&order| order <= arch.machine().width as usize)?;
    let batch = a.count() / (order * order);
    let mut warp = Warp::new(arch, float, batch, order);
    match kind {
        Linalg::Cholesky { lower } => warp.cholesky(lower),
        Linalg::TriangularSolve { left, lower, unit_diagonal, op } => {
            let sides = call.results[0].count() / (batch * order);
            if sides > MOST_RIGHT_SIDES {
                return None;
            }
            // On the right, `x op(a) = b` is solved as `op(a)ᵀ xᵀ = bᵀ`.
            let transposed = (op == MatrixOp::Identity) != left;
            let rows = warp.load_matrix(transposed);
            warp.solve(&rows, lower != transposed, unit_diagonal, sides, !left);
        }
        _ => return None,
    }
    Some(warp.b.finish(3, batch.div_ceil(WARPS) as u64, WARPS as u32))
}

/// Builds what one warp does.
struct Warp {
    b: Builder,
    float: Kind,
    order: usize,
    /// The warp's position in the batch, and whether there is a matrix there.
    matrix: Reg,
    in_batch: Reg,
    lane: Reg,
    has_row: Reg,
}

impl Warp {
    fn new(arch: Arch, float: Kind, batch: usize, order: usize) -> Self {
        let mut b = Builder::new(arch.machine());
        let [task, warp, lane] = [Expr::Task, Expr::Warp, Expr::Lane].map(|expr| b.expr(expr));
        let first = b.binary_int(Binary::Mul, task, WARPS as i64);
        let warp = b.cast(Cast::ZeroExtend, warp, Kind::I64);
        let matrix = b.add(first, warp);
        let in_batch = b.compare_int(Relation::Lt, matrix, batch as i64);
        let in_matrix = b.compare_int(Relation::Lt, lane, order as i64);
        Self { has_row: b.and(in_batch, in_matrix), b, float, order, matrix, in_batch, lane }
    }

    /// The start of this warp's `bytes` of an argument.
    fn share(&mut self, argument: u32, bytes: usize) -> Base {
        let start = self.b.argument(argument);
        let skipped = self.b.binary_int(Binary::Mul, self.matrix, bytes as i64);
        Base::Global(self.b.add(start, skipped))
    }

    /// The first column of an argument's matrix, and the bytes from it to the next.
    fn first_column(&mut self, argument: u32, columns: usize, transposed: bool) -> (Access, i64) {
        let size = self.float.bits() as usize / 8;
        let (row, column) = if transposed { (columns, 1) } else { (1, self.order) };
        let plain = Access::new(self.share(argument, self.order * columns * size), size as u32);
        let (stride, mask) = ((row * size) as i64, Mask::Where(self.has_row));
        (Access { stride, mask, ..plain }, (column * size) as i64)
    }

    /// The columns of the first argument's matrix.
    fn load_matrix(&mut self, transposed: bool) -> Vec<Reg> {
        let (first, step) = self.first_column(0, self.order, transposed);
        let column = |j| Access { offset: j as i64 * step, ..first };
        (0..self.order).map(|j| self.b.load(self.float, 1, column(j))[0]).collect()
    }

    /// Whether a lane's row lies below row `j`, or else above it.
    fn is_beyond(&mut self, j: usize, below: bool) -> Reg {
        let j = self.b.int(Kind::I32, j as i64);
        let (first, second) = if below { (j, self.lane) } else { (self.lane, j) };
        self.b.compare(Relation::Lt, first, second)
    }

    /// Each lane's element of the diagonal, and one in the lanes that have no row.
    fn diagonal(&mut self, columns: &[Reg]) -> Reg {
        let one = self.b.float(self.float, 1.0);
        columns.iter().enumerate().fold(one, |others, (j, &column)| {
            let is_own = self.b.compare_int(Relation::Eq, self.lane, j as i64);
            self.b.select(is_own, column, others)
        })
    }

    /// Factors as `L D Lᵀ` and then scales by `sqrt(D)`, so that all the roots are one instruction.
    fn cholesky(&mut self, lower: bool) {
        let mut columns = self.load_matrix(!lower);
        let (mut multipliers, mut pivots) = (Vec::new(), Vec::new());
        for j in 0..self.order {
            let pivot = self.b.extract(columns[j], j as u32);
            // The other lanes divide the pivot by itself, which keeps them off the slow path.
            let below = self.is_beyond(j, true);
            let below = self.b.and(below, self.has_row);
            let dividend = self.b.select(below, columns[j], pivot);
            let multiplier = self.b.binary(Binary::Div, dividend, pivot);
            let negated = self.b.unary(Unary::Neg, multiplier);
            for k in j + 1..self.order {
                let mirrored = self.b.extract(columns[j], k as u32);
                columns[k] = self.b.fma(negated, mirrored, columns[k]);
            }
            multipliers.push(multiplier);
            pivots.push(pivot);
        }

        let diagonal = self.diagonal(&columns);
        let roots = self.b.unary(Unary::Sqrt, diagonal);
        let (first, step) = self.first_column(1, self.order, !lower);
        let (zero, mut info) = (self.b.float(self.float, 0.0), self.b.int(Kind::I32, 0));
        for j in (0..self.order).rev() {
            let root = self.b.extract(roots, j as u32);
            let column = self.b.mul(multipliers[j], root);
            self.b.store(&[column], Access { offset: j as i64 * step, ..first });
            let is_positive = self.b.compare(Relation::Lt, zero, pivots[j]);
            let failed_here = self.b.int(Kind::I32, j as i64 + 1);
            info = self.b.select(is_positive, info, failed_here);
        }
        let access = Access::new(self.share(2, size_of::<i32>()), size_of::<i32>() as u32);
        self.b.store(&[info], Access { mask: Mask::Where(self.in_batch), ..access });
    }

    /// Substitutes, with the matrix on the left, for each column of the second argument.
    fn solve(&mut self, columns: &[Reg], lower: bool, unit: bool, sides: usize, transposed: bool) {
        let one = self.b.float(self.float, 1.0);
        let diagonal = if unit { one } else { self.diagonal(columns) };
        let reciprocal = self.b.binary(Binary::Div, one, diagonal);
        let [(from, step), (to, _)] =
            [1, 2].map(|array| self.first_column(array, sides, transposed));

        let start = [self.b.int(Kind::I32, 0)];
        let index = self.b.begin_loop(&start);
        let side = |first| Access { index: Some(index[0]), scale: 1, ..first };
        let mut rest = self.b.load(self.float, 1, side(from))[0];
        for solved in 0..self.order - 1 {
            let j = if lower { solved } else { self.order - 1 - solved };
            let scaled = self.b.mul(rest, reciprocal);
            let known = self.b.extract(scaled, j as u32);
            let negated = self.b.unary(Unary::Neg, known);
            let reduced = self.b.fma(columns[j], negated, rest);
            let is_unsolved = self.is_beyond(j, lower);
            rest = self.b.select(is_unsolved, reduced, rest);
        }
        let x = self.b.mul(rest, reciprocal);
        self.b.store(&[x], side(to));
        let next = self.b.binary_int(Binary::Add, index[0], step);
        let more = self.b.compare_int(Relation::Lt, next, sides as i64 * step);
        self.b.end_loop(&start, &index, &[next], more);
    }
}
