//! One task's part of a sweep: where its operands are, and which columns it must visit.

use fusee_graph::{DType, Elementwise, Fold, Sweep, Term, Type, View};

use super::body::{self, Point};
use crate::element::{self, Element};
use crate::lane::{Access, Base, Binary, Builder, Cast, Expr, Kind, Mask, Reg, Regs, Relation};

pub(super) struct Task<'a> {
    pub sweep: &'a Sweep,
    operands: &'a [Type],
    pub working: DType,
    pub kind: Kind,
    /// The number of tasks.
    pub count: u64,
    /// The rows of each.
    pub height: usize,
    /// This one's position along each extent of the batch, and its first row.
    batch: Regs,
    pub first_row: Reg,
}

/// A row and a column, each an `I32`.
#[derive(Clone, Copy)]
pub(super) struct Spot {
    pub row: Reg,
    /// Whether each lane's row is its own number past the uniform `row`.
    pub across_lanes: bool,
    pub column: Reg,
    /// A constant that is added to `column`.
    pub beyond: usize,
}

fn divide(b: &mut Builder, x: Reg, divisor: usize) -> (Reg, Reg) {
    let quotient = b.binary_int(Binary::DivUnsigned, x, divisor as i64);
    let whole = b.binary_int(Binary::Mul, quotient, divisor as i64);
    (quotient, b.sub(x, whole))
}

impl<'a> Task<'a> {
    /// Tasks go through `together` matrices at a time, a divisor of their number, and take the rows
    /// that have the most columns first, so that no long task starts last.
    pub fn new(
        b: &mut Builder,
        sweep: &'a Sweep,
        operands: &'a [Type],
        height: usize,
        together: usize,
    ) -> Self {
        let blocks = sweep.rows.div_ceil(height);
        let task = b.expr(Expr::Task);
        let task = b.cast(Cast::Value, task, Kind::I32);
        let (rest, within) = divide(b, task, together);
        let (set, mut block) = divide(b, rest, blocks);
        if sweep.band.as_ref().is_some_and(|band| band.end < sweep.columns as i64) {
            let last = b.int(Kind::I32, blocks as i64 - 1);
            block = b.sub(last, block);
        }
        let start = b.binary_int(Binary::Mul, set, together as i64);
        let (mut matrix, mut batch) = (b.add(start, within), Regs::new());
        for &extent in sweep.batch.iter().rev() {
            let position;
            (matrix, position) = divide(b, matrix, extent);
            batch.insert(0, position);
        }
        let working = sweep.body.ty(sweep.body.results()[0]).dtype;
        Task {
            sweep,
            operands,
            working,
            kind: element::storage(working).kind,
            count: (sweep.batch.iter().product::<usize>() * blocks) as u64,
            height,
            batch,
            first_row: b.binary_int(Binary::Mul, block, height as i64),
        }
    }

    pub fn arguments(&self) -> u32 {
        (self.operands.len() + self.sweep.totals.len()) as u32
    }

    pub fn dtype(&self, view: &View) -> DType {
        self.operands[view.tensor].dtype
    }

    /// The access to an operand at `spot`.
    pub fn operand(&self, b: &mut Builder, view: &View, spot: Spot) -> Access {
        let access = self.access(b, view.tensor, &self.operands[view.tensor], view, spot);
        Access { read_only: true, ..access }
    }

    fn access(&self, b: &mut Builder, argument: usize, ty: &Type, view: &View, at: Spot) -> Access {
        let (size, bytes) = (element::storage(ty.dtype).size, ty.dtype.size());
        let mut base = b.argument(argument as u32);
        for (&position, &step) in self.batch.iter().zip(&view.batch) {
            let position = b.cast(Cast::ZeroExtend, position, Kind::I64);
            let distance = b.binary_int(Binary::Mul, position, (step * bytes) as i64);
            base = b.add(base, distance);
        }
        let kind = if ty.count() < 1 << 30 { Kind::I32 } else { Kind::I64 };
        let [row, column] = [(at.row, view.row), (at.column, view.column)].map(|(number, step)| {
            let number = b.cast(Cast::Value, number, kind);
            b.binary_int(Binary::Mul, number, step as i64)
        });
        Access {
            index: Some(b.add(row, column)),
            scale: bytes as u32,
            stride: if at.across_lanes { (view.row * bytes) as i64 } else { 0 },
            offset: ((view.offset + at.beyond * view.column) * bytes) as i64,
            ..Access::new(Base::Global(base), size)
        }
    }

    /// Rounds `values`, which follow each other in a row's part of a total, and stores them from
    /// the element `at.column + at.beyond` on. That is a multiple of their number.
    pub fn store(&self, b: &mut Builder, total: usize, values: &[Reg], at: Spot, mask: Mask) {
        let (ty, view) = (&self.sweep.totals[total].ty, &self.sweep.totals[total].view);
        let view = View { column: view.element, ..view.clone() };
        let access = self.access(b, self.operands.len() + total, ty, &view, at);
        let encode = |&value: &Reg| {
            let value = Element::new(self.working, [value]);
            let rounded = element::apply(b, Elementwise::Convert(ty.dtype), &[value]);
            element::encode(b, &rounded)[0]
        };
        let parts: Regs = values.iter().map(encode).collect();
        let align = (access.size * parts.len() as u32).min(16);
        b.store(&parts, Access { mask, align, ..access });
    }

    /// The element at `spot` of a term that is neither a product nor the peak.
    pub fn term(&self, b: &mut Builder, term: &Term, spot: Spot, mask: Mask) -> Element {
        let mut row = spot.row;
        if spot.across_lanes {
            let lane = b.expr(Expr::Lane);
            row = b.add(row, lane);
        }
        let number = match *term {
            Term::Load(ref view) => {
                let (dtype, access) = (self.dtype(view), self.operand(b, view, spot));
                let mask = if view.column == 0 { Mask::All } else { mask };
                let storage = element::storage(dtype);
                let parts = b.load_stable(storage.kind, storage.parts, Access { mask, ..access });
                return element::decode(b, dtype, &parts);
            }
            Term::Before(limit) => {
                let distance = b.sub(row, spot.column);
                let least = b.int(Kind::I32, spot.beyond as i64 - limit);
                return Element::new(DType::Bool, [b.compare(Relation::Lt, least, distance)]);
            }
            Term::Batch(position) => self.batch[position],
            Term::Row => row,
            Term::Column => b.binary_int(Binary::Add, spot.column, spot.beyond as i64),
            Term::Product(_) | Term::Peak => unreachable!("the schedule holds these"),
        };
        Element::new(DType::I32, [number])
    }

    /// Carries `state` through `visit(start, end)`, for ranges of tiles of `width` columns: those
    /// that meet the band in rows from `first_row` on, and then, if `matters` says so, the others.
    pub fn visit(
        &self,
        b: &mut Builder,
        (first_row, width): (Reg, usize),
        state: &[Reg],
        visit: impl FnOnce(&mut Builder, Reg, Reg, &[Reg]) -> Regs,
        matters: impl FnOnce(&mut Builder, &[Reg]) -> Reg,
    ) -> Regs {
        let columns = self.sweep.columns;
        let [zero, tiles] = [0, columns.div_ceil(width)].map(|n| b.int(Kind::I32, n as i64));
        let Some(band) = &self.sweep.band else { return visit(b, zero, tiles, state) };
        let [first, last] = [band.start, band.end + self.height as i64 - 2].map(|diagonal| {
            let column = b.binary_int(Binary::Add, first_row, diagonal);
            let column = b.binary_int(Binary::Max, column, 0);
            let column = b.binary_int(Binary::Min, column, columns as i64 - 1);
            b.binary_int(Binary::DivUnsigned, column, width as i64)
        });
        let past = b.binary_int(Binary::Add, last, 1);
        let carried = b.repeat(&[&[first, past], state].concat(), |b, carried| {
            let (start, end) = (carried[0], carried[1]);
            let mut next = visit(b, start, end, &carried[2..]);
            let (wanted, has_later) = (matters(b, &next), b.compare(Relation::Lt, end, tiles));
            let (start, next_end) =
                (b.select(has_later, end, zero), b.select(has_later, tiles, first));
            let (is_new, has_any) =
                (b.compare(Relation::Ne, end, first), b.compare(Relation::Lt, start, next_end));
            let possible = b.and(is_new, has_any);
            next.insert_from_slice(0, &[start, next_end]);
            (next, b.and(wanted, possible))
        });
        Regs::from_slice(&carried[2..])
    }

    /// In each lane, whether a point outside the band would change a total. The lanes hold `rows`,
    /// each with the totals that are not weighted so far. This thread is `number` of `threads`.
    pub fn outside_matters(
        &self,
        b: &mut Builder,
        rows: &[(Spot, Regs)],
        (number, threads): (Reg, usize),
    ) -> Reg {
        let (sweep, never) = (self.sweep, b.bool(false));
        let Some(band) = &sweep.band else { return never };
        let probe = |b: &mut Builder, spot: Spot, so_far: &[Reg], mut any: Reg| {
            let mut point = Point::new(&band.outside);
            let mut terms = |b: &mut Builder, position: usize| match &sweep.terms[position] {
                Term::Peak => Element::new(self.working, [body::guess(b, so_far[0])]),
                term => self.term(b, term, spot, Mask::All),
            };
            for (position, total) in sweep.totals.iter().enumerate() {
                let value = point.result(b, position, &mut terms);
                let changes = body::changes(b, &total.fold, value, so_far[position]);
                any = b.or(any, changes);
            }
            any
        };
        if !sweep.terms_of(&band.outside).any(|term| term.varies()[1]) {
            return rows.iter().fold(never, |any, (spot, so_far)| probe(b, *spot, so_far, any));
        }
        debug_assert!(sweep.totals.iter().all(|total| total.fold != Fold::Max));
        let (zero, never) = (b.int(Kind::I32, 0), b.splat(never));
        b.repeat(&[never, zero], |b, carried| {
            let column = b.add(carried[1], number);
            let column = b.binary_int(Binary::Min, column, sweep.columns as i64 - 1);
            let spot = Spot { row: zero, across_lanes: false, column, beyond: 0 };
            let any = probe(b, spot, &rows[0].1, carried[0]);
            let next = b.binary_int(Binary::Add, carried[1], threads as i64);
            (
                Regs::from_slice(&[any, next]),
                b.compare_int(Relation::Lt, next, sweep.columns as i64),
            )
        })[0]
    }
}

/// Carries `state` through `body(counter)`, from `start` in steps of `step` while that is below
/// `end`. It runs at least once.
pub(super) fn count(
    b: &mut Builder,
    (start, end, step): (Reg, Reg, usize),
    state: &[Reg],
    body: impl FnOnce(&mut Builder, Reg, &[Reg]) -> Regs,
) -> Regs {
    let mut carried = b.repeat(&[state, &[start]].concat(), |b, carried| {
        let (state, counter) = (&carried[..state.len()], carried[state.len()]);
        let mut next = body(b, counter, state);
        next.push(b.binary_int(Binary::Add, counter, step as i64));
        let again = b.compare(Relation::Lt, next[state.len()], end);
        (next, again)
    });
    carried.pop();
    carried
}
