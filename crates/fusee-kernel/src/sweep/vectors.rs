//! A sweep on vector units, with one row in each lane.
//!
//! Totals then need no shuffles, and the columns' vectors are never packed: a product broadcasts
//! them one scalar at a time, from wherever they lie. Everything that belongs to the rows stays in
//! scratch memory, as *strips* of one element for each of the task's rows.

use fusee_graph::{Fold, Sweep, Term, Type, Vectors, View};

use super::body::{self, Point};
use super::task::{Spot, Task, count};
use crate::element::Element;
use crate::lane::{
    Access, Base, Binary, Builder, Cast, Expr, Function, Kind, Mask, Reg, Regs, Relation,
};

/// Where some strips start in scratch memory.
#[derive(Clone, Copy, Default)]
struct Strips(i64);

struct Lowering<'a> {
    task: Task<'a>,
    vectors: usize,
    scalars: usize,
    columns: usize,
    /// The task's first row. The last task of a matrix starts early, so that all its rows exist.
    row: Reg,
    /// For each term that is a product: the rows' vectors, and its values in the tile.
    products: Vec<[Strips; 2]>,
    /// For each total: its values in the tile, and its sums if it is weighted.
    totals: Vec<[Strips; 2]>,
}

pub(super) fn lower(
    mut builder: Builder,
    sweep: &Sweep,
    operands: &[Type],
    vectors: usize,
    scalars: usize,
    columns: usize,
) -> Function {
    let b = &mut builder;
    let height = vectors * b.machine().width as usize;
    let task = Task::new(b, sweep, operands, height, 1);
    let strip = (height * task.working.size()) as u32;
    let row = b.binary_int(Binary::Min, task.first_row, (sweep.rows - height) as i64);
    // The last step of a product may start early too, before the tile does.
    let mut strips = |count: usize| {
        Strips(b.reserve((scalars + count) as u32 * strip) + i64::from(scalars as u32 * strip))
    };
    let of_term = |term: &Term| match term {
        Term::Product([of_row, _]) => [strips(of_row.length), strips(columns)],
        _ => Default::default(),
    };
    let products = sweep.terms.iter().map(of_term).collect();
    let totals = (sweep.totals.iter())
        .map(|total| [strips(columns), strips(total.vectors().map_or(0, |v| v.length))])
        .collect();
    let this = Lowering { task, vectors, scalars, columns, row, products, totals };

    let start = this.start(b);
    let tiles = |b: &mut Builder, first, end, state: &[Reg]| {
        count(b, (first, end, columns), state, |b, first, state| this.tile(b, first, end, state))
    };
    let matters = |b: &mut Builder, state: &[Reg]| {
        let zero = b.int(Kind::I32, 0);
        let rows: Vec<_> =
            (0..vectors).map(|v| (this.spot(b, v, zero), this.of_vector(state, v))).collect();
        let lanes = (b.expr(Expr::Lane), b.machine().width as usize);
        let matters = this.task.outside_matters(b, &rows, lanes);
        b.expr(Expr::Any(matters))
    };
    let state = this.task.visit(b, (row, 1), &start, tiles, matters);
    this.finish(b, &state);
    builder.finish(this.task.arguments(), this.task.count, 1)
}

/// How many elements of a vector are moved at once.
fn run(length: usize) -> usize {
    1 << length.trailing_zeros().min(3)
}

fn up_to(b: &mut Builder, end: usize, step: usize) -> (Reg, Reg, usize) {
    (b.int(Kind::I32, 0), b.int(Kind::I32, end as i64), step)
}

impl Lowering<'_> {
    fn spot(&self, b: &mut Builder, vector: usize, column: Reg) -> Spot {
        let lanes = vector as i64 * i64::from(b.machine().width);
        Spot {
            row: b.binary_int(Binary::Add, self.row, lanes),
            across_lanes: true,
            column,
            beyond: 0,
        }
    }

    /// The state has, for each total, one register for each vector. Weighted totals ignore theirs.
    fn of_vector(&self, state: &[Reg], vector: usize) -> Regs {
        state.iter().copied().skip(vector).step_by(self.vectors).collect()
    }

    /// One vector of the strip `index + beyond`.
    fn access(&self, b: &mut Builder, strips: Strips, at: (Reg, usize), vector: usize) -> Access {
        let (size, width) = (self.task.working.size(), b.machine().width as usize);
        Access {
            index: Some(b.binary_int(Binary::Mul, at.0, self.task.height as i64)),
            stride: size as i64,
            offset: strips.0 + ((at.1 * self.task.height + vector * width) * size) as i64,
            ..Access::new(Base::Scratch, size as u32)
        }
    }

    fn load(&self, b: &mut Builder, strips: Strips, at: (Reg, usize), vector: usize) -> Reg {
        let access = self.access(b, strips, at, vector);
        b.load(self.task.kind, 1, access)[0]
    }

    fn store(&self, b: &mut Builder, strips: Strips, at: (Reg, usize), vector: usize, value: Reg) {
        let access = self.access(b, strips, at, vector);
        b.store(&[value], access);
    }

    /// Fills the strips, and gives the first state.
    fn start(&self, b: &mut Builder) -> Regs {
        let (task, mut state) = (&self.task, Regs::new());
        for (term, strips) in task.sweep.terms.iter().zip(&self.products) {
            let Term::Product([Vectors { view, length }, _]) = term else { continue };
            let view = View { column: view.element, ..view.clone() };
            let steps = up_to(b, *length, run(*length));
            count(b, steps, &[], |b, element, _| {
                for vector in 0..self.vectors {
                    let spot = self.spot(b, vector, element);
                    let access = task.operand(b, &view, spot);
                    for (at, value) in b.load(task.kind, steps.2, access).into_iter().enumerate() {
                        self.store(b, strips[0], (element, at), vector, value);
                    }
                }
                Regs::new()
            });
        }
        for (total, strips) in task.sweep.totals.iter().zip(&self.totals) {
            let identity = body::identity(b, &total.fold, task.kind);
            state.extend(std::iter::repeat_n(identity, self.vectors));
            let Some(vectors) = total.vectors() else { continue };
            let steps = up_to(b, vectors.length, 1);
            count(b, steps, &[], |b, element, _| {
                (0..self.vectors).for_each(|v| self.store(b, strips[1], (element, 0), v, identity));
                Regs::new()
            });
        }
        state
    }

    /// Adds to `sums`, which has a strip for each scalar, the first `length` of `strips` times their
    /// scalars. Those are elements of an operand, from `first` on, at `steps` for each strip and
    /// for each scalar.
    fn multiply(
        &self,
        b: &mut Builder,
        sums: &[Reg],
        (strips, length): (Strips, Reg),
        first: Access,
        steps: [usize; 2],
    ) -> Regs {
        // With a moving address, every scalar is at a constant offset.
        let Base::Global(base) = first.base else { unreachable!("operands are not in scratch") };
        let index = first.index.unwrap_or_else(|| b.int(Kind::I64, 0));
        let index = b.cast(Cast::Value, index, Kind::I64);
        let distance = b.binary_int(Binary::Mul, index, first.scale.into());
        let [along, across] = steps.map(|step| step as i64 * i64::from(first.scale));
        let (zero, state) = (b.int(Kind::I64, 0), [sums, &[b.add(base, distance)]].concat());
        let end = b.binary_int(Binary::Mul, length, self.task.height as i64);
        let end = b.cast(Cast::Value, end, Kind::I64);
        let mut state = count(b, (zero, end, self.task.height), &state, |b, at, state| {
            let (sums, address) = (&state[..sums.len()], state[sums.len()]);
            let strip = |vector| {
                let access =
                    Access { index: Some(at), ..self.access(b, strips, (zero, 0), vector) };
                b.load(self.task.kind, 1, access)[0]
            };
            let rows: Regs = (0..self.vectors).map(strip).collect();
            let mut next = Regs::new();
            for (sums, position) in sums.chunks(self.vectors).zip(0..) {
                let offset = first.offset + position * across;
                let access = Access { base: Base::Global(address), index: None, offset, ..first };
                let scalar = b.load(self.task.kind, 1, access)[0];
                next.extend(sums.iter().zip(&rows).map(|(&sum, &row)| b.fma(scalar, row, sum)));
            }
            next.push(b.binary_int(Binary::Add, address, along));
            next
        });
        state.pop();
        state
    }

    /// Takes in the columns from `first` on, as far as a tile or `end` allows.
    fn tile(&self, b: &mut Builder, first: Reg, end: Reg, state: &[Reg]) -> Regs {
        let (task, sweep) = (&self.task, self.task.sweep);
        let left = b.sub(end, first);
        let (zero, width) =
            (b.int(Kind::I32, 0), b.binary_int(Binary::Min, left, self.columns as i64));
        for (term, strips) in sweep.terms.iter().zip(&self.products) {
            let Term::Product([_, Vectors { view, length }]) = term else { continue };
            count(b, (zero, width, self.scalars), &[], |b, at, _| {
                let column = b.add(first, at);
                let column =
                    b.binary_int(Binary::Min, column, (sweep.columns - self.scalars) as i64);
                let spot = Spot { row: zero, across_lanes: false, column, beyond: 0 };
                let (scalars, length) =
                    (task.operand(b, view, spot), b.int(Kind::I32, *length as i64));
                let zeros =
                    vec![body::identity(b, &Fold::Sum, task.kind); self.scalars * self.vectors];
                let sums = self.multiply(
                    b,
                    &zeros,
                    (strips[0], length),
                    scalars,
                    [view.element, view.column],
                );
                let at = b.sub(column, first);
                self.store_block(b, strips[1], at, &sums);
                Regs::new()
            });
        }

        let (mut state, mut rescalings) = (Regs::from_slice(state), Regs::new());
        let totals = usize::from(sweep.has_peak())..sweep.totals.len();
        if sweep.has_peak() {
            let old = state.clone();
            self.evaluate(b, (first, width), 0..1, &mut state);
            rescalings.extend((0..self.vectors).map(|v| body::rescaling(b, old[v], state[v])));
            for position in self.vectors..state.len() {
                state[position] = b.mul(state[position], rescalings[position % self.vectors]);
            }
        }
        self.evaluate(b, (first, width), totals, &mut state);

        for (total, strips) in sweep.totals.iter().zip(&self.totals) {
            let Some(Vectors { view, length }) = total.vectors() else { continue };
            let block = |b: &mut Builder, element: Reg, scalars: usize| {
                let old = |at: usize| {
                    let sum =
                        self.load(b, strips[1], (element, at / self.vectors), at % self.vectors);
                    rescalings.get(at % self.vectors).map_or(sum, |&factor| b.mul(sum, factor))
                };
                let sums: Regs = (0..scalars * self.vectors).map(old).collect();
                let by_element = View { row: view.element, ..view.clone() };
                let spot = Spot { row: element, across_lanes: false, column: first, beyond: 0 };
                let scalars = task.operand(b, &by_element, spot);
                let sums = self.multiply(
                    b,
                    &sums,
                    (strips[0], width),
                    scalars,
                    [view.column, view.element],
                );
                self.store_block(b, strips[1], element, &sums);
                Regs::new()
            };
            let whole = up_to(b, length - length % self.scalars, self.scalars);
            if *length >= self.scalars {
                count(b, whole, &[], |b, element, _| block(b, element, self.scalars));
            }
            if length % self.scalars > 0 {
                block(b, whole.1, length % self.scalars);
            }
        }
        state
    }

    fn store_block(&self, b: &mut Builder, strips: Strips, first: Reg, values: &[Reg]) {
        for (at, &value) in values.iter().enumerate() {
            self.store(b, strips, (first, at / self.vectors), at % self.vectors, value);
        }
    }

    /// Runs the body for these `totals` over a tile, and updates their state or stores their weights.
    fn evaluate(
        &self,
        b: &mut Builder,
        (first, width): (Reg, Reg),
        totals: std::ops::Range<usize>,
        state: &mut [Reg],
    ) {
        let (task, sweep) = (&self.task, self.task.sweep);
        let (zero, has_score) = (b.int(Kind::I32, 0), totals.start > 0);
        let maxima = Regs::from_slice(&state[..self.vectors]);
        let own = &mut state[totals.start * self.vectors..totals.end * self.vectors];
        let updated = count(b, (zero, width, 1), own, |b, at, own| {
            let (column, mut next) = (b.add(first, at), Regs::from_slice(own));
            let mut stores = Vec::new();
            for vector in 0..self.vectors {
                let spot = self.spot(b, vector, column);
                let score = has_score.then(|| self.load(b, self.totals[0][0], (at, 0), vector));
                let mut point = Point::with_score(&sweep.body, score);
                let mut terms = |b: &mut Builder, position: usize| {
                    let value = match &sweep.terms[position] {
                        Term::Product(_) => {
                            self.load(b, self.products[position][1], (at, 0), vector)
                        }
                        Term::Peak => body::guess(b, maxima[vector]),
                        term => return task.term(b, term, spot, Mask::All),
                    };
                    Element::new(task.working, [value])
                };
                for (position, kept) in totals.clone().zip(next.chunks_mut(self.vectors)) {
                    let (value, total) =
                        (point.result(b, position, &mut terms), &sweep.totals[position]);
                    if total.vectors().is_none() {
                        kept[vector] = body::combine(b, &total.fold, kept[vector], value);
                    }
                    if total.vectors().is_some() || position == 0 && sweep.has_peak() {
                        stores.push((self.totals[position][0], vector, value));
                    }
                }
            }
            stores
                .into_iter()
                .for_each(|(to, vector, value)| self.store(b, to, (at, 0), vector, value));
            next
        });
        own.copy_from_slice(&updated);
    }

    fn finish(&self, b: &mut Builder, state: &[Reg]) {
        let (task, sweep, zero) = (&self.task, self.task.sweep, b.int(Kind::I32, 0));
        for vector in 0..self.vectors {
            let (spot, totals) = (self.spot(b, vector, zero), self.of_vector(state, vector));
            let mut mask = Mask::All;
            if !sweep.rows.is_multiple_of(task.height) {
                let lane = b.expr(Expr::Lane);
                let row = b.add(spot.row, lane);
                mask = Mask::Where(b.compare(Relation::Le, task.first_row, row));
            }
            for (position, total) in sweep.totals.iter().enumerate() {
                let factor = body::last_factor(b, sweep, position, &totals);
                let scaled = |b: &mut Builder, sum| factor.map_or(sum, |factor| b.mul(sum, factor));
                let Some(vectors) = total.vectors() else {
                    let value = scaled(b, totals[position]);
                    task.store(b, position, &[value], spot, mask);
                    continue;
                };
                let steps = up_to(b, vectors.length, run(vectors.length));
                count(b, steps, &[], |b, element, _| {
                    let sum = |at| {
                        let sum = self.load(b, self.totals[position][1], (element, at), vector);
                        scaled(b, sum)
                    };
                    let sums: Regs = (0..steps.2).map(sum).collect();
                    task.store(b, position, &sums, Spot { column: element, ..spot }, mask);
                    Regs::new()
                });
            }
        }
    }
}
