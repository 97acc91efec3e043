//! The kernel that finds the least key of each group of neighbours.

use fusee_kernel::lane::{Binary, Builder, Expr, Function, Mask, Relation, Shuffle};

use super::{ARGUMENTS, Array, GROUP, Job, divide, linear};
use crate::arch::WIDTH;

const WARPS: u32 = 4;

/// The groups that a warp takes, so that enough loads are in flight.
const BATCH: usize = 8;

pub fn kernel(job: &Job, minima: Array) -> Function {
    let groups = job.length.div_ceil(GROUP);
    let batches = groups.div_ceil(BATCH);
    let mut builder = Builder::new(job.arch.machine());
    let b = &mut builder;

    let (task, warp, lane) = (b.expr(Expr::Task), b.expr(Expr::Warp), b.expr(Expr::Lane));
    let batch = linear(b, task, WARPS as usize, warp);
    let (row, batch) = divide(b, batch, batches);
    let real = b.compare_int(Relation::Lt, row, job.rows as i64);
    b.when(real, &[], |b| {
        let first = linear(b, batch, BATCH * GROUP, lane);
        let load = |group| {
            // Repeating the row's last key leaves the last group's minimum as it is.
            let position = b.binary_int(Binary::Add, first, (group * GROUP) as i64);
            let position = b.binary_int(Binary::Min, position, job.length as i64 - 1);
            let index = linear(b, row, job.length, position);
            job.keys.read(b, job.key, index, Mask::All)
        };
        let mut keys: Vec<_> = (0..BATCH).map(load).collect();

        // Partners each keep one of two groups, so that lane `i` ends with group `i % BATCH`.
        for distance in (0..WIDTH.ilog2()).map(|level| 1 << level) {
            let bit = b.binary_int(Binary::And, lane, distance.into());
            let upper = b.compare_int(Relation::Ne, bit, 0);
            let combine = |pair: &[_]| {
                let (even, odd) = (pair[0], pair[pair.len() - 1]);
                let (kept, sent) = (b.select(upper, odd, even), b.select(upper, even, odd));
                let received = b.shuffle(Shuffle::Xor(distance), sent);
                b.binary(Binary::MinUnsigned, kept, received)
            };
            keys = keys.chunks(2).map(combine).collect();
        }

        let group = linear(b, batch, BATCH, lane);
        let in_batch = b.compare_int(Relation::Lt, lane, BATCH as i64);
        let in_row = b.compare_int(Relation::Lt, group, groups as i64);
        let (index, mask) = (linear(b, row, groups, group), b.and(in_batch, in_row));
        minima.write(b, keys[0], index, Mask::Where(mask));
        Default::default()
    });
    builder.finish(ARGUMENTS, (job.rows * batches).div_ceil(WARPS as usize) as u64, WARPS)
}
