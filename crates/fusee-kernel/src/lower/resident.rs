//! A whole loop as one function: its control flow, with each small kernel in line.

use fusee_plan::{Argument, Fused, Inline, POLL, Place, Resident, work};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Home, Pointer, Scheduler, emit};
use crate::lane::{Access, Binary, Builder, Expr, Function, Kind, Reg, Regs, Relation};
use crate::tile::{Role, Schedule, Tile};

/// A loop asks whether to stop once in this many trips, or sooner if they take that much work.
const POLL_TRIPS: u64 = 1 << 10;
const POLL_WORK: u64 = 1 << 27;
/// The warps meet anyway once this many places have been touched, which keeps the search short.
const MAX_TOUCHED: usize = 128;

pub(super) fn lower(mut b: Builder, resident: &Resident, scheduler: &dyn Scheduler) -> Function {
    let programs: Programs = schedule(resident, scheduler).into_iter().collect();
    let warps = programs.values().map(|(_, schedule)| schedule.warps).max().unwrap_or(1);
    b.reserve(resident.local_bytes as u32);
    Emitter { arguments: &resident.arguments, programs: &programs, warps }
        .block(&mut b, &resident.body);
    b.finish(resident.arguments.len() as u32, resident.tasks as u64, warps)
}

type Programs<'a> = FxHashMap<&'a Fused, (Tile, Schedule)>;

/// The distinct kernels of a loop, in order, each with its program and schedule.
pub(super) fn schedule<'a>(
    resident: &'a Resident,
    scheduler: &dyn Scheduler,
) -> Vec<(&'a Fused, (Tile, Schedule))> {
    let (mut kernels, mut seen) = (Vec::new(), FxHashSet::default());
    collect(&resident.body, &mut kernels);
    kernels.retain(|&fused| seen.insert(fused));
    let most_work = kernels.iter().map(|fused| work(&fused.graph)).max().unwrap_or(0);
    kernels.into_iter().map(|fused| (fused, scheduler.schedule_inline(fused, most_work))).collect()
}

fn collect<'a>(steps: &'a [Inline], kernels: &mut Vec<&'a Fused>) {
    for step in steps {
        match step {
            Inline::Fused(fused, _) => kernels.push(fused),
            Inline::Call(_) => {}
            Inline::While(condition, _, body) => {
                [condition, body].iter().for_each(|block| collect(block, kernels))
            }
            Inline::Repeat(_, body) => collect(body, kernels),
            Inline::Case(_, branches) => branches.iter().for_each(|block| collect(block, kernels)),
        }
    }
}

/// The trips between polls, a power of two, of a loop whose trip is these `parts`.
fn poll_period(parts: &[&[Inline]]) -> u64 {
    1 << (POLL_WORK / unpolled_work(parts).max(1)).clamp(1, POLL_TRIPS).ilog2()
}

/// The most work that `parts` may do without a poll of their own.
fn unpolled_work(parts: &[&[Inline]]) -> u64 {
    /// What a kernel costs however small it is.
    const LEAST: u64 = 1 << 8;
    let of_loop = |trips: u64, parts: &[&[Inline]]| {
        let each = unpolled_work(parts);
        each.saturating_mul(trips.min(POLL_TRIPS)).min(POLL_WORK.max(each))
    };
    let of_step = |step: &Inline| match step {
        Inline::Fused(fused, _) => work(&fused.graph).max(LEAST),
        Inline::Call(_) => POLL_WORK,
        Inline::While(condition, _, body) => of_loop(u64::MAX, &[condition, body]),
        Inline::Repeat(trips, body) => of_loop(*trips, &[body]),
        Inline::Case(_, branches) => {
            branches.iter().map(|branch| unpolled_work(&[branch])).max().unwrap_or(0)
        }
    };
    parts.iter().copied().flatten().map(of_step).fold(0, u64::saturating_add)
}

struct Emitter<'a> {
    arguments: &'a [Argument],
    programs: &'a Programs<'a>,
    warps: u32,
}

impl Emitter<'_> {
    fn pointer(&self, place: &Place) -> Pointer {
        let home = match self.arguments.binary_search_by_key(&place.base, |argument| argument.base)
        {
            Ok(at) => Home::Argument { position: at as u32, stride: self.arguments[at].stride },
            Err(_) => Home::Scratch,
        };
        Pointer { home, offset: place.offset }
    }

    /// Runs `steps`, and leaves the warps together. They meet in between only where one kernel's
    /// memory conflicts with another's.
    fn block(&self, b: &mut Builder, steps: &[Inline]) {
        // The places touched since the warps last met, and whether they were written.
        let mut touched: Vec<(Place, bool)> = Vec::new();
        for step in steps {
            let mut own = Vec::new();
            let mut is_apart = false;
            if let Inline::Fused(fused, args) = step {
                let operands = fused.graph.parameters().len();
                own.extend(args.iter().enumerate().map(|(at, &place)| (place, at >= operands)));
                let conflicts = |(place, writes): &(Place, bool)| {
                    touched.iter().any(|(other, wrote)| (writes | wrote) && place.overlaps(other))
                };
                is_apart = touched.len() < MAX_TOUCHED
                    && !self.shares_scratch(fused)
                    && !own.iter().any(conflicts);
            }
            if !is_apart && !std::mem::take(&mut touched).is_empty() {
                b.barrier();
            }
            b.scope(|b| self.step(b, step));
            touched.extend(own);
        }
        if !touched.is_empty() {
            b.barrier();
        }
    }

    /// Whether warps share a reduction, for which all kernels use the same scratch memory.
    fn shares_scratch(&self, fused: &Fused) -> bool {
        let (tile, schedule) = &self.programs[fused];
        let mut axes = tile.axes.iter().zip(&schedule.tilings);
        axes.any(|(axis, tiling)| axis.role != Role::Parallel && tiling.warps.count > 1)
    }

    fn step(&self, b: &mut Builder, step: &Inline) {
        match step {
            Inline::Fused(fused, args) => {
                let (tile, schedule) = &self.programs[fused];
                let arguments: Vec<Pointer> =
                    args.iter().map(|place| self.pointer(place)).collect();
                let warp = b.expr(Expr::Warp);
                let takes_part = if schedule.warps < self.warps {
                    b.compare_int(Relation::Lt, warp, schedule.warps.into())
                } else {
                    b.bool(true)
                };
                when(b, takes_part, |b| emit(b, tile, schedule, &arguments, false, None));
            }
            Inline::Call(number) => b.call(*number),
            Inline::Repeat(0, _) => {}
            Inline::Repeat(trips, body) => self.repeat(b, poll_period(&[body]), |b, done| {
                self.block(b, body);
                b.compare_int(Relation::Ne, done, *trips as i64)
            }),
            Inline::While(condition, predicate, body) => {
                self.repeat(b, poll_period(&[condition, body]), |b, _| {
                    self.block(b, condition);
                    let holds = self.read(b, predicate);
                    let holds = b.compare_int(Relation::Ne, holds, 0);
                    when(b, holds, |b| self.block(b, body));
                    holds
                })
            }
            Inline::Case(index, branches) => {
                let index = self.read(b, index);
                self.choose(b, index, 0, branches);
            }
        }
    }

    /// Runs `trip` until it gives false. It is told how many trips will be done after it.
    fn repeat(&self, b: &mut Builder, period: u64, trip: impl FnOnce(&mut Builder, Reg) -> Reg) {
        let zero = b.int(Kind::I64, 0);
        b.repeat(&[zero], |b, current| {
            let done = b.binary_int(Binary::Add, current[0], 1);
            let phase = b.binary_int(Binary::And, done, period as i64 - 1);
            let due = b.compare_int(Relation::Eq, phase, 0);
            when(b, due, |b| b.call(POLL));
            (Regs::from_slice(&[done]), trip(b, done))
        });
    }

    /// Runs the branch that `index` names among `branches`, which are numbered from `first`.
    fn choose(&self, b: &mut Builder, index: Reg, first: usize, branches: &[Vec<Inline>]) {
        if let [only] = branches {
            return self.block(b, only);
        }
        let (low, high) = branches.split_at(branches.len() / 2);
        let is_low = b.compare_int(Relation::LtUnsigned, index, (first + low.len()) as i64);
        let [then, otherwise] = [(first, low), (first + low.len(), high)].map(|(first, half)| {
            b.begin_arm();
            self.choose(b, index, first, half);
            b.end_arm(&[])
        });
        b.choose(is_low, then, otherwise);
    }

    /// The integer at `place`, which every warp reads before any goes on to overwrite it.
    fn read(&self, b: &mut Builder, place: &Place) -> Reg {
        let pointer = self.pointer(place);
        let start = Access::new(pointer.base(b), place.bytes as u32);
        let value = b.load(Kind::I32, 1, Access { offset: pointer.offset as i64, ..start })[0];
        b.barrier();
        value
    }
}

fn when(b: &mut Builder, condition: Reg, body: impl FnOnce(&mut Builder)) {
    b.when(condition, &[], |b| {
        body(b);
        Regs::new()
    });
}
