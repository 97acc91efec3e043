//! The kernels that find how often each digit occurs before each tile.

use fusee_kernel::lane::{Access, Binary, Function, Kind, Mask, Regs, Relation};

use super::{Counters, DIGITS, Job, LANES, WARPS, linear, load_count, sum_of_earlier};

const MOST_WARPS: usize = 32;

/// A warp sums at least this many lines, if there are that many.
const LEAST_LINES: usize = 8;

/// Counts the digits in each span, and before each tile of it.
pub fn count_kernel(job: &Job) -> Function {
    job.kernel(job.spans, WARPS, |b, thread| {
        let counts = Counters::new(b, DIGITS);
        let (own, zero) = (counts.at(thread.number, 0), b.int(Kind::I32, 0));
        b.store(&[zero], own);

        let first = b.binary_int(Binary::Mul, thread.part, job.span as i64);
        let end = b.binary_int(Binary::Add, first, job.span as i64);
        let end = b.binary_int(Binary::Min, end, job.tiles as i64);
        let none = b.splat(zero);
        let totals = b.repeat(&[first, none], |b, state| {
            let (tile, so_far) = (state[0], state[1]);
            let place = thread.first_place(b, tile);
            let keys = thread.read(b, &job.planes[0], place, job.per_thread);
            if let Some(table) = job.before_tile {
                let cell = thread.cell(b, table, job.tiles, tile, thread.number);
                b.store(&[so_far], cell);
            }
            b.barrier();
            for key in keys {
                let digit = thread.digit(b, key);
                b.increment(counts.at(digit, 0));
            }
            b.barrier();
            let next = b.binary_int(Binary::Add, tile, 1);
            (Regs::from_slice(&[next, load_count(b, own)]), b.compare(Relation::Lt, next, end))
        });
        let cell = thread.cell(b, job.before_span, job.spans + 1, thread.part, thread.number);
        b.store(&totals[1..], cell);
    })
}

/// Replaces the counts of each span by the sums of those before it. A lane has one digit, and a
/// warp a stretch of spans.
pub fn sum_kernel(job: &Job) -> Function {
    let lines = job.spans + 1;
    let each = lines.div_ceil(MOST_WARPS).max(LEAST_LINES).min(lines);
    let warps = lines.div_ceil(each);
    job.kernel(DIGITS / LANES, warps, |b, thread| {
        let digit = linear(b, thread.part, LANES, thread.lane);
        let first = b.binary_int(Binary::Mul, thread.warp, each as i64);
        let start = thread.cell(b, job.before_span, lines, first, digit);
        let mut cell = |line: usize, limit: usize| {
            let is_within = match (warps - 1) * each + line < limit {
                true => b.bool(true),
                false => b.compare_int(Relation::Lt, first, limit as i64 - line as i64),
            };
            let offset = start.offset + (line * DIGITS * size_of::<i32>()) as i64;
            Access { offset, mask: Mask::Where(is_within), ..start }
        };
        let cells: Vec<_> =
            (0..each).map(|line| [cell(line, job.spans), cell(line, lines)]).collect();
        let counts: Vec<_> = cells.iter().map(|&[from, _]| load_count(b, from)).collect();

        let (sums, zero) = (Counters::new(b, warps * LANES), b.int(Kind::I32, 0));
        let own = counts.iter().fold(zero, |sum, &count| b.add(sum, count));
        b.store(&[own], sums.at(thread.number, 0));
        b.barrier();
        let step = LANES * size_of::<i32>();
        let mut sum = sum_of_earlier(b, Kind::I32, sums.at(thread.lane, 0), step, warps);
        for ([_, to], count) in cells.into_iter().zip(counts) {
            b.store(&[sum], to);
            sum = b.add(sum, count);
        }
    })
}
