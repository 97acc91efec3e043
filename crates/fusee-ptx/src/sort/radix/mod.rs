//! A stable radix sort of long rows, from the least significant digit.
//!
//! Each pass runs the same three kernels, and no block waits for another. The first counts the
//! digits in each tile of a row, the second adds up those counts, and the third moves each tile's
//! elements to their places.
//!
//! A row is padded in front to whole tiles. The padding is what a masked load gives, zero, so it
//! stays in front through every pass and is never stored.

mod count;
mod scatter;

use fusee_graph::{DType, RadixSort};
use fusee_kernel::lane::{
    Access, Base, Binary, Builder, Cast, Expr, Function, Kind, Mask, Reg, Regs, Relation,
};

use super::{Array, divide, linear};
use crate::arch::{Arch, WIDTH};
use crate::{Launch, Sequence};

/// The most bits that one pass over the rows sorts by.
const DIGIT_BITS: u32 = 8;
/// The values of a digit. A block has a thread for each.
const DIGITS: usize = 1 << DIGIT_BITS;
const LANES: usize = WIDTH as usize;
const WARPS: usize = DIGITS / LANES;

/// The elements that a thread takes in one trip of a loop.
const BATCH: usize = 4;

/// The bytes of a tile. Larger ones leave too few warps on a multiprocessor.
const TILE_BYTES: usize = 36 << 10;
const MOST_PER_THREAD: usize = 32;

/// For each block that it takes to keep the card busy: the tiles wanted, and the most spans.
const TILES_PER_BLOCK: usize = 2;
const SPANS_PER_BLOCK: usize = 8;

/// The kernels of `sort` on `rows` rows of `length`. `operands` are the types of the keys and of
/// what they carry.
pub fn radix_sort(
    sort: RadixSort,
    rows: usize,
    length: usize,
    operands: &[DType],
    arch: Arch,
    busy: u32,
) -> Sequence {
    let passes = sort.bits.div_ceil(DIGIT_BITS);
    let given = operands.iter().zip(0..).map(|(dtype, at)| (dtype.size(), Some(Array::new(at))));
    let sources: Vec<_> = given.chain(sort.positions.then_some((size_of::<i32>(), None))).collect();
    let mut results = (operands.len() as u32..).map(Array::new);
    let scratch = (operands.len() + sources.len()) as u32 - u32::from(!sort.keys);

    let mut work = Sequence::default();
    let plane = |(index, &(size, source)): (usize, &(usize, Option<Array>))| {
        let result = if index > 0 || sort.keys { results.next() } else { None };
        let mut spare = |needed: bool| needed.then(|| work.allocate(scratch, rows * length * size));
        let between = [result.or_else(|| spare(passes > 2)), spare(passes > 1)];
        Plane { size, source, between, result }
    };
    let planes: Vec<_> = sources.iter().enumerate().map(plane).collect();

    let bytes: usize = planes.iter().map(|plane| plane.size).sum();
    let blocks = (busy as usize).div_ceil(DIGITS);
    let fitting = (TILE_BYTES / (DIGITS * bytes)).min(MOST_PER_THREAD);
    let per_thread =
        fitting.min(rows * length / (DIGITS * blocks * TILES_PER_BLOCK)).min(length / DIGITS);
    let per_thread = (per_thread / BATCH).max(1) * BATCH;
    let tiles = length.div_ceil(DIGITS * per_thread);
    let span = (rows * tiles).div_ceil(blocks * SPANS_PER_BLOCK).min(tiles);
    let spans = tiles.div_ceil(span);
    let mut table = |lines: usize| work.allocate(scratch, rows * lines * DIGITS * size_of::<i32>());
    let job = Job {
        arch,
        rows,
        length,
        passes,
        digit_bits: sort.bits.div_ceil(passes),
        pass_argument: scratch + 1,
        planes,
        per_thread,
        tiles,
        span,
        spans,
        before_span: table(spans + 1),
        before_tile: (span > 1).then(|| table(tiles)),
    };
    work.kernels = vec![count::count_kernel(&job), count::sum_kernel(&job), scatter::kernel(&job)];
    let pass = |argument| (0..3).map(move |kernel| Launch { kernel, argument });
    work.launches = (0..passes.into()).flat_map(pass).collect();
    work
}

/// One of the arrays that are permuted together.
#[derive(Clone, Copy)]
struct Plane {
    /// The bytes of an element.
    size: usize,
    /// `None` for the positions, which the first pass makes.
    source: Option<Array>,
    /// Where it lies while an even or an odd number of passes is left, if that ever happens.
    between: [Option<Array>; 2],
    /// `None` for keys that are not wanted.
    result: Option<Array>,
}

impl Plane {
    fn kind(&self) -> Kind {
        if self.size == size_of::<i64>() { Kind::I64 } else { Kind::I32 }
    }

    /// The element that is `ahead` of `index` from `base`.
    fn at(&self, base: Base, index: Reg, ahead: i64) -> Access {
        let offset = ahead * self.size as i64;
        Access { index: Some(index), offset, ..Access::new(base, self.size as u32) }
    }
}

struct Job {
    arch: Arch,
    rows: usize,
    length: usize,
    passes: u32,
    digit_bits: u32,
    /// The last argument, which is the number of the pass.
    pass_argument: u32,
    /// The keys come first.
    planes: Vec<Plane>,
    /// The elements of a tile that each thread takes, in whole batches.
    per_thread: usize,
    /// The tiles in a row.
    tiles: usize,
    /// The neighbouring tiles that one block counts.
    span: usize,
    /// The spans in a row.
    spans: usize,
    /// `[row, span, digit]`: how often the digit occurs in the row before the span. One more line
    /// has the whole row's counts. Until they are summed, these are the counts of each span.
    before_span: Array,
    /// `[row, tile, digit]`: the same before a tile in its span, if a span has several.
    before_tile: Option<Array>,
}

impl Job {
    fn tile_size(&self) -> usize {
        DIGITS * self.per_thread
    }

    fn padding(&self) -> usize {
        self.tiles * self.tile_size() - self.length
    }

    /// Builds a kernel with `parts` blocks of `warps` for each row.
    fn kernel(
        &self,
        parts: usize,
        warps: usize,
        body: impl FnOnce(&mut Builder, Thread<'_>),
    ) -> Function {
        let mut builder = Builder::new(self.arch.machine());
        let b = &mut builder;
        let (task, warp, lane) = (b.expr(Expr::Task), b.expr(Expr::Warp), b.expr(Expr::Lane));
        let task = b.cast(Cast::Value, task, Kind::I32);
        let (row, part) =
            if self.rows == 1 { (b.int(Kind::I32, 0), task) } else { divide(b, task, parts) };
        let row = b.cast(Cast::ZeroExtend, row, Kind::I64);
        let pass =
            if self.passes == 1 { b.int(Kind::I64, 0) } else { b.argument(self.pass_argument) };
        let (pass, number) = (b.cast(Cast::Value, pass, Kind::I32), linear(b, warp, LANES, lane));
        body(b, Thread { job: self, pass, row, part, warp, lane, number });
        builder.finish(self.pass_argument + 1, (self.rows * parts) as u64, warps as u32)
    }
}

/// A thread's view of the sort.
struct Thread<'a> {
    job: &'a Job,
    pass: Reg,
    row: Reg,
    /// The number of its block among those of the row.
    part: Reg,
    warp: Reg,
    lane: Reg,
    /// Its number in its block.
    number: Reg,
}

impl Thread<'_> {
    fn digit(&self, b: &mut Builder, key: Reg) -> Reg {
        let shift = b.binary_int(Binary::Mul, self.pass, self.job.digit_bits.into());
        let shift = b.cast(Cast::ZeroExtend, shift, b.kind(key));
        let shifted = b.binary(Binary::ShiftRightUnsigned, key, shift);
        let shifted = b.cast(Cast::Value, shifted, Kind::I32);
        b.binary_int(Binary::And, shifted, (1 << self.job.digit_bits) - 1)
    }

    /// Where the row of `plane` starts after `done` passes.
    fn start(&self, b: &mut Builder, plane: &Plane, done: Reg) -> Base {
        let left = b.binary_int(Binary::Xor, done, self.job.passes.into());
        let parity = b.binary_int(Binary::And, left, 1);
        let cases = [
            (plane.between[0], b.bool(true)),
            (plane.between[1], b.compare_int(Relation::Ne, parity, 0)),
            (plane.source, b.compare_int(Relation::Eq, done, 0)),
        ];
        let mut start = b.int(Kind::I64, 0);
        for (array, holds) in cases {
            let Some(array) = array else { continue };
            let address = array.address(b);
            start = b.select(holds, address, start);
        }
        Base::Global(linear(b, self.row, self.job.length * plane.size, start))
    }

    /// Where in the row the thread's first element of `tile` is. Each warp has one stretch of the
    /// tile, in which neighbours take neighbours.
    fn first_place(&self, b: &mut Builder, tile: Reg) -> Reg {
        let in_tile = linear(b, self.warp, LANES * self.job.per_thread, self.lane);
        let padded = linear(b, tile, self.job.tile_size(), in_tile);
        b.binary_int(Binary::Add, padded, -(self.job.padding() as i64))
    }

    /// Whether the place that is `ahead` of `place` is not padding.
    fn is_real(&self, b: &mut Builder, place: Reg, ahead: i64) -> Reg {
        let least = b.int(Kind::I32, -ahead);
        if self.job.padding() == 0 { b.bool(true) } else { b.compare(Relation::Le, least, place) }
    }

    /// What the pass reads of `plane` in `count` turns of the warp, from `place` on.
    fn read(&self, b: &mut Builder, plane: &Plane, place: Reg, count: usize) -> Regs {
        let start = self.start(b, plane, self.pass);
        let is_stored = match plane.source {
            Some(_) => b.bool(true),
            None => b.compare_int(Relation::Ne, self.pass, 0),
        };
        let element = |turn| {
            let ahead = (turn * LANES) as i64;
            let is_real = self.is_real(b, place, ahead);
            let mask = Mask::Where(b.and(is_real, is_stored));
            let access = Access { mask, read_only: true, ..plane.at(start, place, ahead) };
            b.load(plane.kind(), 1, access)[0]
        };
        (0..count).map(element).collect()
    }

    /// The count of `digit` in one of the row's `lines` lines of `table`.
    fn cell(&self, b: &mut Builder, table: Array, lines: usize, line: Reg, digit: Reg) -> Access {
        let line = linear(b, self.row, lines, line);
        let index = linear(b, line, DIGITS, digit);
        table.at(b, Kind::I32, index, Mask::All)
    }
}

/// An array of `I32` in shared memory.
#[derive(Clone, Copy)]
struct Counters(i64);

impl Counters {
    fn new(b: &mut Builder, count: usize) -> Counters {
        Counters(b.reserve((count * size_of::<i32>()) as u32))
    }

    /// The one that is `ahead` of `index`.
    fn at(self, index: Reg, ahead: usize) -> Access {
        let offset = self.0 + (ahead * size_of::<i32>()) as i64;
        Access { index: Some(index), offset, ..Access::new(Base::Scratch, size_of::<i32>() as u32) }
    }
}

fn load_count(b: &mut Builder, access: Access) -> Reg {
    b.load(Kind::I32, 1, access)[0]
}

/// The sum of a value of each warp before this one, among `warps`. The first warp's is at `first`,
/// and each next one `step` bytes further on.
fn sum_of_earlier(b: &mut Builder, kind: Kind, first: Access, step: usize, warps: usize) -> Reg {
    let warp = b.expr(Expr::Warp);
    (0..warps - 1).fold(b.int(kind, 0), |sum, other| {
        let offset = first.offset + (other * step) as i64;
        let other = b.int(Kind::I32, other as i64);
        let mask = Mask::Where(b.compare(Relation::Lt, other, warp));
        let value = b.load(kind, 1, Access { offset, mask, ..first })[0];
        b.add(sum, value)
    })
}
