//! The kernel that moves a tile's elements to their places.
//!
//! A block first sorts its tile by the digit in shared memory, so that it writes runs of neighbours.

use fusee_kernel::lane::{
    Access, Base, Binary, Builder, Cast, Expr, Function, Kind, Mask, Reg, Regs, Relation, Shuffle,
};

use super::{
    BATCH, Counters, DIGITS, Job, LANES, Plane, Thread, WARPS, load_count, sum_of_earlier,
};
use crate::arch::WIDTH;

pub fn kernel(job: &Job) -> Function {
    job.kernel(job.tiles, WARPS, |b, thread| {
        let stage = |plane: &Plane| b.reserve((job.tile_size() * plane.size) as u32);
        let staged = job.planes.iter().map(stage).collect();
        let (cursors, moves) = (Counters::new(b, WARPS * DIGITS), Counters::new(b, DIGITS));
        let first = thread.first_place(b, thread.part);
        let block = Block { job, thread, first, staged, cursors, moves };

        let keys = block.thread.read(b, &job.planes[0], first, job.per_thread);
        let carried = block.read_batch(b, &job.planes[1..], first);
        let earlier = block.read_counts(b);
        block.count(b, &keys);
        b.barrier();
        block.make_room(b, earlier);
        b.barrier();
        block.stage(b, &[&keys[..BATCH], &carried].concat());
        b.barrier();
        block.write(b);
    })
}

struct Block<'a> {
    job: &'a Job,
    thread: Thread<'a>,
    /// Where in the row the thread's first element is.
    first: Reg,
    /// Where each plane of the sorted tile starts in shared memory.
    staged: Vec<i64>,
    /// `[warp, digit]`: first how many such keys the warp has, then where its next one is staged.
    cursors: Counters,
    /// For each digit, the way from a place in the sorted tile to that in the row.
    moves: Counters,
}

/// How often the thread's digit occurs.
#[derive(Clone, Copy)]
struct Counts {
    before_tile: Reg,
    in_row: Reg,
}

impl Block<'_> {
    fn read_batch(&self, b: &mut Builder, planes: &[Plane], place: Reg) -> Regs {
        planes.iter().flat_map(|plane| self.thread.read(b, plane, place, BATCH)).collect()
    }

    fn read_counts(&self, b: &mut Builder) -> Counts {
        let (job, thread) = (self.job, &self.thread);
        let span = b.binary_int(Binary::DivUnsigned, thread.part, job.span as i64);
        let last = b.int(Kind::I32, job.spans as i64);
        let read = |b: &mut Builder, table, lines, line| {
            let cell = thread.cell(b, table, lines, line, thread.number);
            load_count(b, Access { read_only: true, ..cell })
        };
        let [mut before_tile, in_row] =
            [span, last].map(|line| read(b, job.before_span, job.spans + 1, line));
        if let Some(table) = job.before_tile {
            let in_span = read(b, table, job.tiles, thread.part);
            before_tile = b.add(before_tile, in_span);
        }
        Counts { before_tile, in_row }
    }

    /// The warp's cursor for the digit that is `ahead` of `digit`.
    fn cursor(&self, b: &mut Builder, digit: Reg, ahead: usize) -> Access {
        let line = b.binary_int(Binary::Mul, self.thread.warp, DIGITS as i64);
        self.cursors.at(b.or(line, digit), ahead)
    }

    /// The element of a plane of the sorted tile that is `ahead` of `place`.
    fn staged(&self, plane: usize, place: Reg, ahead: i64) -> Access {
        let access = self.job.planes[plane].at(Base::Scratch, place, ahead);
        Access { offset: access.offset + self.staged[plane], ..access }
    }

    fn count(&self, b: &mut Builder, keys: &[Reg]) {
        let zero = b.int(Kind::I32, 0);
        for ahead in (0..DIGITS).step_by(LANES) {
            let cursor = self.cursor(b, self.thread.lane, ahead);
            b.store(&[zero], cursor);
        }
        b.warp_barrier();
        for &key in keys {
            let digit = self.thread.digit(b, key);
            let cursor = self.cursor(b, digit, 0);
            b.increment(cursor);
        }
    }

    /// Turns the warps' counts into cursors, and fills `moves`. Each thread sees to one digit.
    fn make_room(&self, b: &mut Builder, counts: Counts) {
        let cursor = |warp| self.cursors.at(self.thread.number, warp * DIGITS);
        let in_warps: Vec<_> = (0..WARPS).map(|warp| load_count(b, cursor(warp))).collect();
        let in_tile = in_warps[1..].iter().fold(in_warps[0], |sum, &count| b.add(sum, count));
        let [lesser_in_tile, lesser_in_row] = self.sums_before(b, [in_tile, counts.in_row]);

        let mut place = lesser_in_tile;
        for (warp, count) in in_warps.into_iter().enumerate() {
            b.store(&[place], cursor(warp));
            place = b.add(place, count);
        }
        let padded = b.add(lesser_in_row, counts.before_tile);
        let in_row = b.binary_int(Binary::Add, padded, -(self.job.padding() as i64));
        let distance = b.sub(in_row, lesser_in_tile);
        b.store(&[distance], self.moves.at(self.thread.number, 0));
    }

    /// The sums of two counts over the threads before this one, as the halves of one number.
    fn sums_before(&self, b: &mut Builder, counts: [Reg; 2]) -> [Reg; 2] {
        let [low, high] = counts.map(|count| b.cast(Cast::ZeroExtend, count, Kind::I64));
        let high = b.binary_int(Binary::ShiftLeft, high, 32);
        let own = b.or(high, low);
        let mut sum = own;
        for distance in (0..WIDTH.ilog2()).map(|level| 1 << level) {
            let earlier = b.shuffle(Shuffle::Up(distance), sum);
            let more = b.add(sum, earlier);
            let has_none = b.compare_int(Relation::Lt, self.thread.lane, distance.into());
            sum = b.select(has_none, sum, more);
        }
        let size = size_of::<i64>();
        let offset = b.reserve((WARPS * size) as u32);
        let totals = Access { offset, ..Access::new(Base::Scratch, size as u32) };
        let mask = Mask::Where(b.compare_int(Relation::Eq, self.thread.lane, LANES as i64 - 1));
        b.store(&[sum], Access { index: Some(self.thread.warp), mask, ..totals });
        b.barrier();
        let (in_warp, earlier) =
            (b.sub(sum, own), sum_of_earlier(b, Kind::I64, totals, size, WARPS));
        let low = b.add(earlier, in_warp);
        let high = b.binary_int(Binary::ShiftRightUnsigned, low, 32);
        [low, high].map(|half| b.cast(Cast::Value, half, Kind::I32))
    }

    /// Sorts the tile into shared memory. A trip places one batch of each plane while the next
    /// loads; `batch` is the first.
    fn stage(&self, b: &mut Builder, batch: &[Reg]) {
        let job = self.job;
        let mut inits: Regs = batch.iter().map(|&element| b.splat(element)).collect();
        inits.push(b.int(Kind::I32, 0));
        b.repeat(&inits, |b, state| {
            let (batch, done) = (&state[..batch.len()], state[batch.len()]);
            let next = b.binary_int(Binary::Add, done, (BATCH * LANES) as i64);
            // The last trip loads its own batch again.
            let last = ((job.per_thread - BATCH) * LANES) as i64;
            let ahead = b.binary_int(Binary::Min, next, last);
            let ahead = b.add(self.first, ahead);
            let mut upcoming = self.read_batch(b, &job.planes, ahead);
            upcoming.push(next);

            let is_first_pass = b.compare_int(Relation::Eq, self.thread.pass, 0);
            let start = b.add(self.first, done);
            for turn in 0..BATCH {
                let end = self.claim(b, batch[turn]);
                for (index, plane) in job.planes.iter().enumerate() {
                    let mut element = batch[index * BATCH + turn];
                    if plane.source.is_none() {
                        let position = b.binary_int(Binary::Add, start, (turn * LANES) as i64);
                        element = b.select(is_first_pass, position, element);
                    }
                    b.store(&[element], self.staged(index, end, -1));
                }
            }
            (upcoming, b.compare_int(Relation::Le, next, last))
        });
    }

    /// Takes the warp's next places for its lanes' keys, in order, and gives the end of this lane's.
    fn claim(&self, b: &mut Builder, key: Reg) -> Reg {
        let digit = self.thread.digit(b, key);
        // Ballots take the same time on any keys, unlike `match.any` and atomic operations.
        let peers = (0..self.job.digit_bits).fold(b.int(Kind::I32, -1), |peers, bit| {
            let bit = b.binary_int(Binary::And, digit, 1 << bit);
            let is_set = b.compare_int(Relation::Ne, bit, 0);
            let set = b.expr(Expr::Ballot(is_set));
            let clear = b.not(set);
            let alike = b.select(is_set, set, clear);
            b.and(peers, alike)
        });
        let all_but_first = b.int(Kind::I32, -2);
        let later = b.binary(Binary::ShiftLeft, all_but_first, self.thread.lane);
        let so_far = b.not(later);
        let [later, so_far] = [later, so_far].map(|lanes| b.and(peers, lanes));

        let cursor = self.cursor(b, digit, 0);
        let (start, count) = (load_count(b, cursor), b.expr(Expr::CountOnes(so_far)));
        let (end, is_last) = (b.add(start, count), b.compare_int(Relation::Eq, later, 0));
        b.store(&[end], Access { mask: Mask::Where(is_last), ..cursor });
        b.warp_barrier();
        end
    }

    /// Copies the sorted tile to where the next pass reads, or to the results.
    fn write(&self, b: &mut Builder) {
        let (job, thread) = (self.job, &self.thread);
        let done = b.binary_int(Binary::Add, thread.pass, 1);
        let goes_on = b.compare_int(Relation::Lt, done, job.passes.into());
        let zero = b.int(Kind::I32, 0);
        b.repeat(&[zero], |b, written| {
            let first = b.add(written[0], thread.number);
            let take = |turn| {
                let ahead = (turn * DIGITS) as i64;
                let load = |(index, plane): (usize, &Plane)| {
                    b.load(plane.kind(), 1, self.staged(index, first, ahead))[0]
                };
                let elements: Regs = job.planes.iter().enumerate().map(load).collect();
                let digit = thread.digit(b, elements[0]);
                let distance = load_count(b, self.moves.at(digit, 0));
                (b.add(first, distance), ahead, elements)
            };
            for (place, ahead, elements) in (0..BATCH).map(take).collect::<Vec<_>>() {
                let is_real = thread.is_real(b, place, ahead);
                for (plane, element) in job.planes.iter().zip(elements) {
                    let mask =
                        if plane.result.is_some() { is_real } else { b.and(is_real, goes_on) };
                    let access = plane.at(thread.start(b, plane, done), place, ahead);
                    b.store(&[element], Access { mask: Mask::Where(mask), ..access });
                }
            }
            let next = b.binary_int(Binary::Add, written[0], (BATCH * DIGITS) as i64);
            (Regs::from_slice(&[next]), b.compare_int(Relation::Lt, next, job.tile_size() as i64))
        });
    }
}
