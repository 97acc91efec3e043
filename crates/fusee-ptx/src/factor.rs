//! Kernels for Cholesky factors and triangular solves of real matrices that fit in a warp.
//!
//! A warp takes as many matrices as fit, and each lane keeps one row in registers. That is a single
//! pass over memory, where a library needs a copy, tables of addresses and several launches.

use fusee_graph::{DType, Linalg, MatrixOp, Routine};
use fusee_kernel::lane::{
    Access, Base, Binary, Builder, Cast, Expr, Function, Kind, Mask, Reg, Relation, Unary,
};
use fusee_plan::LibraryCall;

use crate::Arch;

const WARPS: u32 = 4;
const VECTOR_BYTES: u32 = 16;

/// A team solves for its right-hand sides in turn. The library spreads many over more threads.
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
    let mut teams = Teams::new(arch, float, batch, order);
    match kind {
        Linalg::Cholesky { lower } => teams.cholesky(lower),
        Linalg::TriangularSolve { left, lower, unit_diagonal, op } => {
            let sides = call.results[0].count() / (batch * order);
            if sides > MOST_RIGHT_SIDES {
                return None;
            }
            // On the right, `x op(a) = b` is solved as `op(a)ᵀ xᵀ = bᵀ`.
            let transposed = (op == MatrixOp::Identity) != left;
            let rows = teams.load_matrix(transposed);
            teams.solve(&rows, lower != transposed, unit_diagonal, sides, !left);
        }
        _ => return None,
    }
    Some(teams.finish(batch))
}

/// Builds what one block does. Each matrix has a team of neighbouring lanes.
struct Teams {
    b: Builder,
    float: Kind,
    order: usize,
    /// The lanes of a team.
    size: usize,
    /// The position of the block's first matrix in the batch, and of a lane's matrix in the block.
    first: Reg,
    matrix: Reg,
    in_batch: Reg,
    row: Reg,
    has_row: Reg,
    /// The start of a team's board: a number for each lane, in shared memory.
    board: Access,
}

impl Teams {
    fn new(arch: Arch, float: Kind, batch: usize, order: usize) -> Self {
        let (mut b, size) = (Builder::new(arch.machine()), order.next_power_of_two().max(4));
        let (width, bytes) = (arch.machine().width, float.bits() / 8);
        let [task, warp, lane] = [Expr::Task, Expr::Warp, Expr::Lane].map(|expr| b.expr(expr));
        let before = b.binary_int(Binary::Mul, warp, width.into());
        let thread = b.add(before, lane);
        let matrix = b.binary_int(Binary::DivUnsigned, thread, size as i64);
        let row = b.binary_int(Binary::And, lane, size as i64 - 1);
        let first = b.binary_int(Binary::Mul, task, (WARPS * width) as i64 / size as i64);
        let within = b.cast(Cast::ZeroExtend, matrix, Kind::I64);
        let position = b.add(first, within);
        let in_batch = b.compare_int(Relation::Lt, position, batch as i64);
        let in_matrix = b.compare_int(Relation::Lt, row, order as i64);
        let (index, offset) = (Some(b.sub(thread, row)), b.reserve(WARPS * width * bytes));
        let board = Access { index, offset, ..Access::new(Base::Scratch, bytes) };
        let has_row = b.and(in_batch, in_matrix);
        Self { b, float, order, size, first, matrix, in_batch, row, has_row, board }
    }

    fn finish(self, batch: usize) -> Function {
        let teams = (WARPS * self.b.machine().width) as usize / self.size;
        self.b.finish(3, batch.div_ceil(teams) as u64, WARPS)
    }

    /// The first of this team's `count` elements of an argument, each of `bytes`.
    fn share(&mut self, argument: u32, count: usize, bytes: u32) -> Access {
        let start = self.b.argument(argument);
        let skipped = self.b.binary_int(Binary::Mul, self.first, count as i64 * i64::from(bytes));
        let index = Some(self.b.binary_int(Binary::Mul, self.matrix, count as i64));
        Access { index, ..Access::new(Base::Global(self.b.add(start, skipped)), bytes) }
    }

    /// `access`, `step` elements further for each of `count`.
    fn advance(&mut self, access: Access, count: Reg, step: usize) -> Access {
        let distance = self.b.binary_int(Binary::Mul, count, step as i64);
        Access { index: access.index.map(|index| self.b.add(index, distance)), ..access }
    }

    /// The first column of an argument's matrix, and the elements from it to the next.
    fn first_column(&mut self, argument: u32, columns: usize, transposed: bool) -> (Access, usize) {
        let (row, column) = if transposed { (columns, 1) } else { (1, self.order) };
        let start = self.share(argument, self.order * columns, self.board.size);
        (Access { mask: Mask::Where(self.has_row), ..self.advance(start, self.row, row) }, column)
    }

    /// The columns of the first argument's matrix.
    fn load_matrix(&mut self, transposed: bool) -> Vec<Reg> {
        let (first, step) = self.first_column(0, self.order, transposed);
        let column = |j| Access { offset: (j * step) as i64 * i64::from(first.size), ..first };
        (0..self.order).map(|j| self.b.load(self.float, 1, column(j))[0]).collect()
    }

    /// Puts the numbers of the lanes in `mask` on the board, each at its `place`.
    fn post(&mut self, number: Reg, place: Reg, mask: Reg) {
        let access = self.advance(self.board, place, 1);
        self.b.store(&[number], Access { mask: Mask::Where(mask), ..access });
        self.b.warp_barrier();
    }

    /// The numbers on the board, up to the order at least.
    fn read_board(&mut self) -> Vec<Reg> {
        let (board, parts) = (self.board, (VECTOR_BYTES / self.board.size) as usize);
        let vector = |at| {
            let offset = board.offset + at as i64 * i64::from(board.size);
            self.b.load(self.float, parts, Access { offset, align: VECTOR_BYTES, ..board })
        };
        (0..self.order).step_by(parts).flat_map(vector).collect()
    }

    /// Factors as `L D Lᵀ` and scales by `sqrt(D)`. Each trip finishes the first of the columns,
    /// and moves the others up by one, so the code is linear in the order.
    fn cholesky(&mut self, lower: bool) {
        let columns = self.load_matrix(!lower);
        let (to, step) = self.first_column(1, self.order, !lower);
        let (zero, start) = (self.b.float(self.float, 0.0), self.b.int(Kind::I32, 0));
        let inits = [&[start, self.b.splat(start)], &columns[..]].concat();
        let carried = self.b.begin_loop(&inits);
        let (j, info, columns) = (carried[0], carried[1], &carried[2..]);

        let (place, is_left) = (self.b.sub(self.row, j), self.b.compare(Relation::Le, j, self.row));
        self.post(columns[0], place, is_left);
        let mirrored = self.read_board();
        let pivot = mirrored[0];
        // The other lanes divide the pivot by itself, which keeps them off the slow path.
        let below = self.b.compare(Relation::Lt, j, self.row);
        let below = self.b.and(below, self.has_row);
        let one = self.b.float(self.float, 1.0);
        let divisor = self.b.select(self.in_batch, pivot, one);
        let dividend = self.b.select(below, columns[0], divisor);
        let multiplier = self.b.binary(Binary::Div, dividend, divisor);
        let root = self.b.unary(Unary::Sqrt, divisor);
        let (finished, to) = (self.b.mul(multiplier, root), self.advance(to, j, step));
        self.b.store(&[finished], to);

        let following = self.b.binary_int(Binary::Add, j, 1);
        let is_positive = self.b.compare(Relation::Lt, zero, pivot);
        let has_failed = self.b.compare_int(Relation::Ne, info, 0);
        let stays = self.b.or(is_positive, has_failed);
        let mut next = vec![following, self.b.select(stays, info, following)];
        let negated = self.b.unary(Unary::Neg, multiplier);
        next.extend((1..self.order).map(|k| self.b.fma(negated, mirrored[k], columns[k])));
        next.push(zero);
        let more = self.b.compare_int(Relation::Lt, following, self.order as i64);
        self.b.end_loop(&inits, &carried, &next, more);

        let is_first = self.b.compare_int(Relation::Eq, self.row, 0);
        let mask = Mask::Where(self.b.and(is_first, self.in_batch));
        let access = self.share(2, 1, size_of::<i32>() as u32);
        self.b.store(&[info], Access { mask, ..access });
    }

    /// Substitutes, with the matrix on the left, for each column of the second argument.
    fn solve(&mut self, columns: &[Reg], lower: bool, unit: bool, sides: usize, transposed: bool) {
        let (one, start) = (self.b.float(self.float, 1.0), self.b.int(Kind::I32, 0));
        let mut diagonal = one;
        for (j, &column) in columns.iter().enumerate().filter(|_| !unit) {
            let is_own = self.b.compare_int(Relation::Eq, self.row, j as i64);
            diagonal = self.b.select(is_own, column, diagonal);
        }
        let diagonal = self.b.select(self.has_row, diagonal, one);
        let reciprocal = self.b.binary(Binary::Div, one, diagonal);
        let [(from, step), (to, _)] =
            [1, 2].map(|array| self.first_column(array, sides, transposed));

        let side = self.b.begin_loop(&[start]);
        let [from, to] = [from, to].map(|first| self.advance(first, side[0], step));
        let mut rest = self.b.load(self.float, 1, from)[0];
        for solved in 0..self.order - 1 {
            let j = if lower { solved } else { self.order - 1 - solved };
            let (scaled, at) = (self.b.mul(rest, reciprocal), self.b.int(Kind::I32, j as i64));
            let is_own = self.b.compare(Relation::Eq, self.row, at);
            self.post(scaled, start, is_own);
            let known = self.b.load(self.float, 1, self.board)[0];
            let negated = self.b.unary(Unary::Neg, known);
            let reduced = self.b.fma(columns[j], negated, rest);
            let (before, after) = if lower { (at, self.row) } else { (self.row, at) };
            let is_unsolved = self.b.compare(Relation::Lt, before, after);
            rest = self.b.select(is_unsolved, reduced, rest);
        }
        let x = self.b.mul(rest, reciprocal);
        self.b.store(&[x], to);
        let next = self.b.binary_int(Binary::Add, side[0], 1);
        let more = self.b.compare_int(Relation::Lt, next, sides as i64);
        self.b.end_loop(&[start], &side, &[next], more);
    }
}
