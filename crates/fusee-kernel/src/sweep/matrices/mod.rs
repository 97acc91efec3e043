//! A sweep on matrix units.
//!
//! Each warp keeps 16 rows of the tile and of the totals in registers, laid out as [`Multiply`] has
//! them. The rows' vectors stay in scratch memory, and the columns' pass through it: the next tile's
//! arrive while this one's are used.

mod staging;

use fusee_graph::{DType, Elementwise, Fold, Sweep, Term, Type, Vectors, View};

use super::body::{self, Point};
use super::task::{Spot, Task, count};
use crate::element::{self, Element};
use crate::lane::{Access, Base, Binary, Builder, Expr, Factors, Function, Kind, Mask, Multiply};
use crate::lane::{Left, Reg, Regs, Relation, Shuffle};

/// The rows of a warp.
const ROWS: usize = 16;

struct Lowering<'a> {
    task: Task<'a>,
    warps: usize,
    columns: usize,
    /// The thread's number in its task.
    thread: Reg,
    /// Its two rows. Those past the end of the matrix stand in for the last one.
    rows: [Reg; 2],
    /// The first of the two columns that it has of every eight.
    pair: Reg,
    /// The columns' vectors, and where each kind lies within a stage of scratch memory.
    staged: Vec<(&'a Vectors, usize)>,
    stage_bytes: usize,
}

/// The registers of each total: one for each of the thread's rows, or a matrix if it is weighted.
type State = Vec<Regs>;

pub(super) fn lower(
    mut builder: Builder,
    sweep: &Sweep,
    operands: &[Type],
    warps: usize,
    columns: usize,
    cache: usize,
) -> Function {
    let (b, mut staged, mut line_bytes) = (&mut builder, Vec::new(), 0);
    for vectors in sweep.column_vectors() {
        staged.push((vectors, line_bytes * columns));
        line_bytes += super::line_bytes(vectors, operands);
    }
    let matrices: usize = sweep.batch.iter().product();
    let fitting = (cache / (line_bytes * sweep.columns)).min(matrices);
    let together = (1..=fitting).rfind(|&count| matrices.is_multiple_of(count)).unwrap_or(1);
    let task = Task::new(b, sweep, operands, warps * ROWS, together);
    let stage_bytes = line_bytes * columns;
    b.reserve(2 * stage_bytes as u32);

    let (lane, warp) = (b.expr(Expr::Lane), b.expr(Expr::Warp));
    let [first_lane, first_row] = [32, ROWS].map(|n| b.binary_int(Binary::Mul, warp, n as i64));
    let (first_row, quad) =
        (b.add(task.first_row, first_row), b.binary_int(Binary::DivUnsigned, lane, 4));
    let upper = b.add(first_row, quad);
    let true_rows = [upper, b.binary_int(Binary::Add, upper, 8)];
    let is_ragged = !sweep.rows.is_multiple_of(task.height);
    let rows = true_rows.map(|row| match is_ragged {
        true => b.binary_int(Binary::Min, row, sweep.rows as i64 - 1),
        false => row,
    });
    let place = b.binary_int(Binary::And, lane, 3);
    let (thread, pair) = (b.add(first_lane, lane), b.add(place, place));
    let this = Lowering { task, warps, columns, thread, rows, pair, staged, stage_bytes };

    let held: Vec<_> = sweep.terms.iter().map(|term| this.hold(b, term)).collect();
    let start = |total: &fusee_graph::Total| {
        let count = total.vectors().map_or(2, |vectors| vectors.length.next_multiple_of(16) / 2);
        Regs::from_elem(body::identity(b, &total.fold, Kind::F32), count)
    };
    let start: State = sweep.totals.iter().map(start).collect();
    let unflatten = |flat: &[Reg]| {
        let mut regs = flat.iter().copied();
        start.iter().map(|total| regs.by_ref().take(total.len()).collect()).collect::<State>()
    };
    let tiles = |b: &mut Builder, first: Reg, end: Reg, state: &[Reg]| {
        this.fetch_tile(b, first);
        count(b, (first, end, 1), state, |b, tile, state| {
            // Past this barrier the tile has arrived, and no warp reads the other stage any more.
            b.arrive();
            b.barrier();
            let next = b.binary_int(Binary::Add, tile, 1);
            let is_wanted = b.compare(Relation::Lt, next, end);
            b.when(is_wanted, &[], |b| {
                this.fetch_tile(b, next);
                Regs::new()
            });
            this.tile(b, tile, &held, unflatten(state)).into_iter().flatten().collect()
        })
    };
    let matters = |b: &mut Builder, state: &[Reg]| this.outside_matters(b, &unflatten(state));
    let flat: Regs = start.iter().flatten().copied().collect();
    let state = this.task.visit(b, (this.task.first_row, columns), &flat, tiles, matters);
    let exist = true_rows.map(|row| b.compare_int(Relation::Lt, row, sweep.rows as i64));
    this.finish(b, unflatten(&state), exist.map(|exists| Some(exists).filter(|_| is_ragged)));
    builder.finish(this.task.arguments(), this.task.count, warps as u32)
}

/// Which of the thread's rows the register at this position of a matrix has, and how far its
/// column is past the thread's first.
fn placed(position: usize) -> (usize, usize) {
    (position / 2 % 2, position / 4 * 8 + position % 2)
}

fn factors(dtype: DType) -> Factors {
    match dtype {
        DType::F16 => Factors::Half,
        DType::BF16 => Factors::Bfloat,
        _ => Factors::TensorFloat,
    }
}

/// Combines what the four lanes that share a row have of it.
fn across_quad(b: &mut Builder, fold: &Fold, part: Reg) -> Reg {
    [1, 2].into_iter().fold(part, |part, distance| {
        let other = b.shuffle(Shuffle::Xor(distance), part);
        body::combine(b, fold, part, other)
    })
}

fn where_all(b: &mut Builder, tests: impl IntoIterator<Item = Option<Reg>>) -> Mask {
    tests.into_iter().flatten().reduce(|x, y| b.and(x, y)).map_or(Mask::All, Mask::Where)
}

impl Lowering<'_> {
    fn spot(&self, position: usize, column: Reg) -> Spot {
        let (row, beyond) = placed(position);
        Spot { row: self.rows[row], across_lanes: false, column, beyond }
    }

    /// Whether `spot` is within `length` columns, unless it is sure to be.
    fn within(&self, b: &mut Builder, spot: Spot, length: usize, is_sure: bool) -> Option<Reg> {
        let limit = length as i64 - spot.beyond as i64;
        (!is_sure).then(|| b.compare_int(Relation::Lt, spot.column, limit))
    }

    /// A product with the `vectors` of a tile's columns.
    fn multiply(
        &self,
        b: &mut Builder,
        tile: Reg,
        lhs: Left,
        vectors: &Vectors,
        sums: &[Reg],
    ) -> Multiply {
        let (factors, rhs) =
            (factors(self.task.dtype(&vectors.view)), self.staged(b, tile, vectors));
        Multiply { factors, lhs, rhs, sums: sums.to_vec(), results: Vec::new() }
    }

    /// The element of a term that is neither a product nor the peak, at a position in the tile.
    fn term(&self, b: &mut Builder, term: &Term, position: usize, column: Reg) -> Element {
        let (task, spot) = (&self.task, self.spot(position, column));
        let is_even = |view: &View| {
            let steps = [view.offset, view.row, task.sweep.columns];
            steps.iter().chain(&view.batch).all(|step| step % 2 == 0)
        };
        let (columns, is_whole) =
            (task.sweep.columns, task.sweep.columns.is_multiple_of(self.columns));
        match term {
            Term::Load(view)
                if view.column == 1 && is_even(view) && !task.dtype(view).is_complex() =>
            {
                let (spot, dtype) = (self.spot(position & !1, column), task.dtype(view));
                let exists = self.within(b, spot, columns, is_whole);
                let (access, mask) = (task.operand(b, view, spot), where_all(b, [exists]));
                let access = Access { mask, align: 2 * access.size, ..access };
                let pair = b.load_stable(element::storage(dtype).kind, 2, access);
                element::decode(b, dtype, &[pair[position % 2]])
            }
            _ => {
                let exists = self.within(b, spot, columns, is_whole);
                let mask = where_all(b, [exists]);
                task.term(b, term, spot, mask)
            }
        }
    }

    /// Takes in one tile. `held` has the rows' vectors for each term.
    fn tile(&self, b: &mut Builder, tile: Reg, held: &[Option<Left>], mut state: State) -> State {
        let (sweep, points) = (self.task.sweep, self.columns / 2);
        let first = b.binary_int(Binary::Mul, tile, self.columns as i64);
        let column = b.add(first, self.pair);
        // Loads start now, so that the products hide their latency.
        for term in sweep.terms.iter().filter(|term| matches!(term, Term::Load(_))) {
            (0..points).for_each(|position| drop(self.term(b, term, position, column)));
        }
        let zeros = vec![body::identity(b, &Fold::Sum, Kind::F32); points];
        let product = |(term, held): (&Term, &Option<Left>)| {
            let Term::Product([_, vectors]) = term else { return None };
            Some(self.multiply(b, tile, held.clone()?, vectors, &zeros))
        };
        let products: Vec<_> = sweep.terms.iter().zip(held).map(product).collect();
        let products: Vec<Regs> =
            products.into_iter().map(|p| p.map_or_else(Regs::new, |p| b.multiply(p))).collect();
        let mut tile_of = Tile { this: self, column, products: &products, peak: None };

        let values = if sweep.has_peak() {
            let scores = tile_of.specialised(b, first, 0..1);
            let old = state[0].clone();
            gather(b, &Fold::Max, &mut state[0], &scores);
            state[0].iter_mut().for_each(|part| *part = across_quad(b, &Fold::Max, *part));
            let rescalings = [0, 1].map(|row| body::rescaling(b, old[row], state[0][row]));
            for total in &mut state[1..] {
                let is_matrix = total.len() > 2;
                for (position, sum) in total.iter_mut().enumerate() {
                    *sum = b.mul(
                        *sum,
                        rescalings[if is_matrix { placed(position).0 } else { position }],
                    );
                }
            }
            tile_of.peak = Some((&scores, [0, 1].map(|row| body::guess(b, state[0][row]))));
            tile_of.values(b, 1..sweep.totals.len(), false)
        } else {
            tile_of.specialised(b, first, 0..sweep.totals.len())
        };

        let (skipped, mut weighted) = (usize::from(sweep.has_peak()), Vec::new());
        for (position, values) in (skipped..).zip(values.chunks(points)) {
            let total = &sweep.totals[position];
            let Some(vectors) = total.vectors() else {
                gather(b, &total.fold, &mut state[position], values);
                continue;
            };
            let round = Elementwise::Convert(self.task.dtype(&vectors.view));
            let weight = |&value: &Reg| {
                let rounded = element::apply(b, round, &[Element::new(DType::F32, [value])]);
                let stored = element::encode(b, &rounded)[0];
                b.splat(stored)
            };
            let weights = Left::Registers(values.iter().map(weight).collect());
            weighted.push((position, self.multiply(b, tile, weights, vectors, &state[position])));
        }
        weighted.into_iter().for_each(|(position, product)| state[position] = b.multiply(product));
        state
    }

    /// Whether a point outside the band would change a total of any warp.
    fn outside_matters(&self, b: &mut Builder, state: &State) -> Reg {
        let zero = b.int(Kind::I32, 0);
        let so_far = |row: usize| state.iter().map(|total| total[row]).collect();
        let rows = [0, 1].map(|row| (self.spot(2 * row, zero), so_far(row)));
        let matters = self.task.outside_matters(b, &rows, (self.thread, 32 * self.warps));
        let matters = b.expr(Expr::Any(matters));
        if b.constant(matters) == Some(0) {
            return matters;
        }
        // The warps vote in memory that the stages have just left.
        let (one, warp) = (b.int(Kind::I32, 1), b.expr(Expr::Warp));
        let (vote, votes) = (b.select(matters, one, zero), Access::new(Base::Scratch, 4));
        b.barrier();
        b.store(&[vote], Access { index: Some(warp), ..votes });
        b.barrier();
        let votes = b.load(Kind::I32, self.warps, Access { align: 16, ..votes });
        b.barrier();
        let any = votes.into_iter().fold(zero, |any, vote| b.or(any, vote));
        b.compare(Relation::Ne, any, zero)
    }

    fn finish(&self, b: &mut Builder, mut state: State, exist: [Option<Reg>; 2]) {
        let (task, sweep, zero) = (&self.task, self.task.sweep, b.int(Kind::I32, 0));
        for (total, regs) in sweep.totals.iter().zip(&mut state).skip(sweep.has_peak().into()) {
            if total.vectors().is_none() {
                regs.iter_mut().for_each(|part| *part = across_quad(b, &total.fold, *part));
            }
        }
        let leads = b.compare(Relation::Eq, self.pair, zero);
        for (position, total) in sweep.totals.iter().enumerate() {
            let store =
                |b: &mut Builder, row: usize, sums: &[Reg], spot: Spot, test: Option<Reg>| {
                    let totals: Regs = state.iter().map(|total| total[row]).collect();
                    let factor = body::last_factor(b, sweep, position, &totals);
                    let scaled = |&sum: &Reg| factor.map_or(sum, |factor| b.mul(sum, factor));
                    let (sums, mask): (Regs, _) =
                        (sums.iter().map(scaled).collect(), where_all(b, [exist[row], test]));
                    task.store(b, position, &sums, spot, mask);
                };
            let Some(&Vectors { length, .. }) = total.vectors() else {
                for (row, &sum) in state[position].iter().enumerate() {
                    store(b, row, &[sum], self.spot(2 * row, zero), Some(leads));
                }
                continue;
            };
            for (at, sums) in
                (0..length.next_multiple_of(8) / 2).step_by(2).zip(state[position].chunks(2))
            {
                let spot = self.spot(at, self.pair);
                let exists = self.within(b, spot, length, spot.beyond + 8 <= length);
                store(b, placed(at).0, sums, spot, exists);
            }
        }
    }
}

/// Combines the `values` of a tile into a register for each of the thread's rows.
fn gather(b: &mut Builder, fold: &Fold, totals: &mut [Reg], values: &[Reg]) {
    for (eight, total) in [0, 2].into_iter().zip(totals) {
        let pairs =
            values.chunks(4).map(|four| body::combine(b, fold, four[eight], four[eight + 1]));
        let pairs: Regs = pairs.collect();
        *total = pairs.into_iter().fold(*total, |total, pair| body::combine(b, fold, total, pair));
    }
}

/// A tile whose products are known.
struct Tile<'a> {
    this: &'a Lowering<'a>,
    /// The thread's first column.
    column: Reg,
    /// For each term.
    products: &'a [Regs],
    /// The scores, and the guess at the peak of each row.
    peak: Option<(&'a Regs, [Reg; 2])>,
}

impl Tile<'_> {
    /// As [`Tile::values`], with cheaper code for a tile that lies within the band and the matrix.
    fn specialised(&self, b: &mut Builder, first: Reg, totals: std::ops::Range<usize>) -> Regs {
        let (task, width) = (&self.this.task, self.this.columns as i64);
        let Some(band) = &task.sweep.band else { return self.values(b, totals, false) };
        let diagonal = b.sub(first, task.first_row);
        let least = b.int(Kind::I32, band.start + task.height as i64 - 1);
        let tests = [
            b.compare(Relation::Le, least, diagonal),
            b.compare_int(Relation::Le, diagonal, band.end - width),
            b.compare_int(Relation::Le, first, task.sweep.columns as i64 - width),
        ];
        let is_inside = tests.into_iter().fold(tests[0], |all, test| b.and(all, test));
        let [inside, across] = [true, false].map(|is_inside| {
            b.begin_arm();
            let values = self.values(b, totals.clone(), is_inside);
            b.end_arm(&values)
        });
        b.choose(is_inside, inside, across)
    }

    /// The body's results for these totals, each as a matrix.
    fn values(&self, b: &mut Builder, totals: std::ops::Range<usize>, is_inside: bool) -> Regs {
        let (this, sweep, points) = (self.this, self.this.task.sweep, self.this.columns / 2);
        let is_whole = is_inside || sweep.columns.is_multiple_of(this.columns);
        let mut values = vec![Regs::new(); totals.len()];
        for position in 0..points {
            let mut point = Point::with_score(&sweep.body, self.peak.map(|peak| peak.0[position]));
            let mut terms =
                |b: &mut Builder, at: usize| match (&sweep.terms[at], &sweep.band, self.peak) {
                    (Term::Product(_), ..) => {
                        Element::new(DType::F32, [self.products[at][position]])
                    }
                    (Term::Peak, _, Some((_, peak))) => {
                        Element::new(DType::F32, [peak[placed(position).0]])
                    }
                    (&Term::Before(limit), Some(band), _) if is_inside => {
                        Element::new(DType::Bool, [b.bool(band.start < limit)])
                    }
                    (term, ..) => this.term(b, term, position, self.column),
                };
            let exists = this.within(b, this.spot(position, self.column), sweep.columns, is_whole);
            for (total, values) in totals.clone().zip(&mut values) {
                let value = point.result(b, total, &mut terms);
                let identity = body::identity(b, &sweep.totals[total].fold, Kind::F32);
                let value = exists.map_or(value, |exists| b.select(exists, value, identity));
                values.push(b.splat(value));
            }
        }
        values.into_iter().flatten().collect()
    }
}
