//! The kernels that make sorted tiles: from keys, or from two sorted runs of tiles.

use fusee_kernel::lane::{
    Access, Base, Binary, Builder, Cast, Expr, Function, Kind, Mask, Reg, Regs, Relation,
};

use super::item::{At, Item, Items};
use super::merge::{self, Run};
use super::{ARGUMENTS, Argument, Array, GROUP, Job, divide, linear};
use crate::arch::WIDTH;

/// The most items that a thread holds. Code grows faster than this number does.
const MOST_PER_THREAD: usize = 9;

/// A sort of at most this many keys cannot fill the card, so more threads take fewer each.
const FEW_KEYS: usize = 1 << 18;
const FEW_PER_THREAD: usize = 3;
const MOST_THREADS: usize = 1024;

/// The bytes of shared memory that a block may have.
const SHARED_BYTES: usize = 48 * 1024;

/// A block of short rows takes enough of them to have this many threads.
const LEAST_THREADS: usize = 128;

/// How the candidates of a row are cut into equal tiles, the last of them padded.
#[derive(Clone, Copy)]
pub struct Tiling {
    pub tiles: usize,
    /// The threads that share a tile: a power of two.
    threads: usize,
    /// Odd, so that the items of neighbouring threads start in different banks of shared memory.
    per_thread: usize,
}

impl Tiling {
    pub fn new(job: &Job) -> Tiling {
        let few = job.rows * job.candidates() <= FEW_KEYS;
        let most = if few { FEW_PER_THREAD } else { MOST_PER_THREAD };
        let most_threads =
            MOST_THREADS.min(1 << (SHARED_BYTES / (most * job.layout().bytes())).ilog2());
        let tiles = job.candidates().div_ceil(most_threads * most);
        let size = job.candidates().div_ceil(tiles);
        let threads = size.div_ceil(most).next_power_of_two();
        Tiling { tiles, threads, per_thread: size.div_ceil(threads) | 1 }
    }

    /// The items in a tile.
    fn size(self) -> usize {
        self.threads * self.per_thread
    }

    /// The items in all tiles of all rows.
    pub fn total(self, job: &Job) -> usize {
        job.rows * self.tiles * self.size()
    }

    /// How often runs must double to fill a row.
    pub fn passes(self) -> u32 {
        self.tiles.next_power_of_two().ilog2()
    }

    fn block_threads(self) -> usize {
        self.threads.max(LEAST_THREADS)
    }
}

/// A thread's view of its block and its tile.
struct Worker<'a> {
    job: &'a Job,
    tiling: Tiling,
    shared: Items,
    /// The thread's number in its block, and among those of its tile.
    thread: Reg,
    member: Reg,
    /// The tile's number in its block, among all tiles, and in its row.
    tile_in_block: Reg,
    tile: Reg,
    tile_in_row: Reg,
    row: Reg,
    /// Whether there is such a row.
    real: Reg,
}

impl<'a> Worker<'a> {
    /// Builds a kernel with a [`Worker`] for each tile of each row.
    fn kernel(job: &'a Job, tiling: Tiling, body: impl FnOnce(&mut Builder, Self)) -> Function {
        let mut builder = Builder::new(job.arch.machine());
        let b = &mut builder;
        let (layout, threads) = (job.layout(), tiling.block_threads());
        let (capacity, per_block) = (threads * tiling.per_thread, threads / tiling.threads);
        let offset = b.reserve((capacity * layout.bytes()) as u32);
        let shared =
            Items { layout, start: Access { offset, ..Access::new(Base::Scratch, 1) }, capacity };

        let (task, warp, lane) = (b.expr(Expr::Task), b.expr(Expr::Warp), b.expr(Expr::Lane));
        let thread = linear(b, warp, WIDTH as usize, lane);
        let (tile_in_block, member) = if per_block == 1 {
            (b.int(Kind::I32, 0), thread)
        } else {
            divide(b, thread, tiling.threads)
        };
        let tile = linear(b, task, per_block, tile_in_block);
        let (row, tile_in_row) = divide(b, tile, tiling.tiles);
        let real = match job.rows % per_block {
            0 => b.bool(true),
            _ => b.compare_int(Relation::Lt, row, job.rows as i64),
        };
        body(
            b,
            Worker {
                job,
                tiling,
                shared,
                thread,
                member,
                tile_in_block,
                tile,
                tile_in_row,
                row,
                real,
            },
        );
        let tasks = (job.rows * tiling.tiles).div_ceil(per_block);
        builder.finish(ARGUMENTS, tasks as u64, threads as u32 / WIDTH)
    }

    /// Where the thread's items are in a tile, from its first, when neighbours take neighbours.
    fn turns(&self) -> impl Iterator<Item = usize> + use<> {
        (0..self.tiling.size()).step_by(self.tiling.threads)
    }

    /// The place in its row of the thread's item at the first turn.
    fn first_place(&self, b: &mut Builder) -> Reg {
        let tile = b.cast(Cast::Value, self.tile_in_row, Kind::I32);
        linear(b, tile, self.tiling.size(), self.member)
    }

    /// Whether the thread's item at `turn` is among the first `limit` of a real row.
    fn is_within(&self, b: &mut Builder, turn: usize, limit: usize) -> Reg {
        let Tiling { tiles, threads, .. } = self.tiling;
        let room = limit.saturating_sub(turn);
        let inside = if room == 0 || room >= (tiles - 1) * self.tiling.size() + threads {
            b.bool(room > 0)
        } else {
            let first = self.first_place(b);
            b.compare_int(Relation::LtUnsigned, first, room as i64)
        };
        b.and(self.real, inside)
    }

    fn read_candidate(&self, b: &mut Builder, turn: usize) -> Item {
        let (job, first) = (self.job, self.first_place(b));
        let mut position = b.binary_int(Binary::Add, first, turn as i64);
        let mut real = self.is_within(b, turn, job.candidates());
        let (keys, place) = match job.groups {
            None => (job.keys.skip(job.key, turn), first),
            Some(groups) => {
                let (choice, member) = divide(b, position, GROUP);
                let index = linear(b, self.row, job.keep, choice);
                let group = groups.read(b, Kind::I32, index, Mask::Where(real));
                position = linear(b, group, GROUP, member);
                let inside = b.compare_int(Relation::LtUnsigned, position, job.length as i64);
                real = b.and(real, inside);
                (job.keys, position)
            }
        };
        let index = linear(b, self.row, job.length, place);
        let key = keys.read(b, job.key, index, Mask::Where(real));
        Item::new(b, key, position, real)
    }

    /// Puts each thread's items side by side in shared memory, for all to see.
    fn publish(&self, b: &mut Builder, items: &[Item]) {
        let first = b.binary_int(Binary::Mul, self.thread, items.len() as i64);
        for (ahead, item) in items.iter().enumerate() {
            self.shared.store(b, At::new(first, ahead), item);
        }
        b.barrier();
    }

    /// Replaces two neighbouring runs in shared memory by their merge, of which this thread makes
    /// the stretch numbered `share`.
    fn merge(&self, b: &mut Builder, runs: [Run; 2], share: Reg) {
        let count = self.tiling.per_thread;
        let rank = b.binary_int(Binary::Mul, share, count as i64);
        let items = merge::merge(b, self.shared, runs, rank, count);
        b.barrier();
        self.publish(b, &items);
    }

    fn sorted(&self, b: &mut Builder, turn: usize) -> Item {
        let first = linear(b, self.tile_in_block, self.tiling.size(), self.member);
        self.shared.load(b, At::new(first, turn))
    }

    fn write_result(&self, b: &mut Builder) {
        let (job, first) = (self.job, self.first_place(b));
        let index = linear(b, self.row, job.keep, first);
        for turn in self.turns() {
            let wanted = self.is_within(b, turn, job.keep);
            let position = self.sorted(b, turn).position(b);
            job.result.skip(Kind::I32, turn).write(b, position, index, Mask::Where(wanted));
        }
    }

    fn write_run(&self, b: &mut Builder, runs: Items) {
        let first = linear(b, self.tile, self.tiling.size(), self.member);
        for turn in self.turns() {
            let item = self.sorted(b, turn);
            runs.store(b, At::new(first, turn), &item);
        }
    }

    /// The half of `runs` that a pass reads.
    fn half(&self, b: &mut Builder, runs: Array, pass: Reg) -> Items {
        let (layout, capacity) = (self.job.layout(), self.tiling.total(self.job));
        let parity = b.binary_int(Binary::And, pass, 1);
        let base = b.argument(runs.base);
        let base = Base::Global(linear(b, parity, capacity * layout.bytes(), base));
        Items {
            layout,
            start: Access { offset: runs.offset as i64, ..Access::new(base, 1) },
            capacity,
        }
    }
}

/// Sorts each tile, into `runs` if there are any and otherwise into the result.
pub fn sort_kernel(job: &Job, tiling: Tiling, runs: Option<Array>) -> Function {
    Worker::kernel(job, tiling, |b, worker| {
        let mut items: Vec<_> = worker.turns().map(|turn| worker.read_candidate(b, turn)).collect();
        merge::sort(b, &mut items);
        worker.publish(b, &items);
        if tiling.threads > 1 {
            let one = b.int(Kind::I32, 1);
            // Each trip merges pairs of runs that `span` threads made.
            b.repeat(&[one], |b, span| {
                let doubled = b.add(span[0], span[0]);
                let low_bits = b.binary_int(Binary::Add, doubled, -1);
                let share = b.and(worker.thread, low_bits);
                let leader = b.sub(worker.thread, share);
                let [start, length] = [leader, span[0]]
                    .map(|threads| b.binary_int(Binary::Mul, threads, items.len() as i64));
                let right = Run { start: b.add(start, length), length };
                worker.merge(b, [Run { start, length }, right], share);
                (
                    Regs::from_slice(&[doubled]),
                    b.compare_int(Relation::Lt, doubled, tiling.threads as i64),
                )
            });
        }
        match runs {
            Some(runs) => {
                let first_pass = b.int(Kind::I64, 0);
                let runs = worker.half(b, runs, first_pass);
                worker.write_run(b, runs);
            }
            None => worker.write_result(b),
        }
    })
}

/// Merges pairs of runs of `2^pass` tiles; a block makes one tile of a merge. The last pass writes
/// the result.
pub fn merge_kernel(job: &Job, tiling: Tiling, runs: Array) -> Function {
    // No later tile of a run can reach the result, so none is made.
    let useful = job.keep.div_ceil(tiling.size()) as i64;
    Worker::kernel(job, tiling, |b, worker| {
        let (pass, one) = (b.argument(Argument::Pass as u32), b.int(Kind::I64, 1));
        let span = b.binary(Binary::ShiftLeft, one, pass);
        let minus_one = b.int(Kind::I64, -1);
        let low_bits = linear(b, span, 2, minus_one);
        let share = b.and(worker.tile_in_row, low_bits);
        let wanted = b.compare_int(Relation::Lt, share, useful);
        b.when(wanted, &[], |b| {
            let row_end = b.add(worker.row, one);
            let row_end = b.binary_int(Binary::Mul, row_end, tiling.tiles as i64);
            let left = b.sub(worker.tile, share);
            let right = b.add(left, span);
            let pair = [left, b.binary(Binary::Min, right, row_end)].map(|start| {
                let (rest, most) = (b.sub(row_end, start), b.binary_int(Binary::Min, span, useful));
                let [start, length] = [start, b.binary(Binary::Min, rest, most)]
                    .map(|tiles| b.binary_int(Binary::Mul, tiles, tiling.size() as i64));
                Run { start, length }
            });
            let mut source = worker.half(b, runs, pass);
            source.start.read_only = true;
            let staged = stage(b, &worker, source, pair, share);
            worker.merge(b, staged, worker.thread);

            let next = b.add(pass, one);
            b.begin_arm();
            worker.write_result(b);
            let finish = b.end_arm(&[]);
            b.begin_arm();
            let target = worker.half(b, runs, next);
            worker.write_run(b, target);
            let go_on = b.end_arm(&[]);
            let last = b.compare_int(Relation::Eq, next, tiling.passes().into());
            b.choose(last, finish, go_on)
        });
    })
}

/// Copies to shared memory the stretches of two runs that make tile `share` of their merge.
fn stage(
    b: &mut Builder,
    worker: &Worker<'_>,
    source: Items,
    pair: [Run; 2],
    share: Reg,
) -> [Run; 2] {
    let size = worker.tiling.size();
    // Even lanes look for the tile's start, and odd ones for its end.
    let side = b.binary_int(Binary::And, worker.thread, 1);
    let boundary = linear(b, share, 1, side);
    let rank = b.binary_int(Binary::Mul, boundary, size as i64);
    let from_left = merge::split(b, source, pair, rank);
    let (before, through) = (b.extract(from_left, 0), b.extract(from_left, 1));

    let left_start = b.add(pair[0].start, before);
    // The right stretch follows the left one in the tile, so it is found from this much earlier.
    let right_origin = linear(b, share, size, pair[1].start);
    let right_origin = b.sub(right_origin, through);
    let length = b.sub(through, before);
    let length = b.cast(Cast::Value, length, Kind::I32);
    let [left, right] =
        [left_start, right_origin].map(|origin| linear(b, origin, 1, worker.thread));
    let load = |turn| {
        let place = b.binary_int(Binary::Add, worker.thread, turn as i64);
        let is_left = b.compare(Relation::Lt, place, length);
        let first = b.select(is_left, left, right);
        (turn, source.load(b, At::new(first, turn)))
    };
    for (turn, item) in worker.turns().map(load).collect::<Vec<_>>() {
        worker.shared.store(b, At::new(worker.thread, turn), &item);
    }
    b.barrier();
    let [zero, size] = [0, size as i64].map(|number| b.int(Kind::I32, number));
    [Run { start: zero, length }, Run { start: length, length: b.sub(size, length) }]
}
