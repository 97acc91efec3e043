//! A whole loop as one function: its control flow, with each small kernel in line.

use fusee_plan::{Base, Fused, Inline, POLL, Place, Resident};
use rustc_hash::FxHashMap;

use super::{Pointer, Scheduler, emit};
use crate::lane::{self, Access, Binary, Builder, Expr, Function, Kind, Reg, Regs, Relation};
use crate::tile::{Schedule, Tile};

/// A loop asks the host whether to stop once in this many trips.
const POLL_TRIPS: i64 = 1 << 10;

pub(super) fn lower(mut b: Builder, resident: &Resident, scheduler: &dyn Scheduler) -> Function {
    let mut programs = FxHashMap::default();
    schedule_all(&resident.body, scheduler, &mut programs);
    let warps = programs.values().map(|(_, schedule)| schedule.warps).max().unwrap_or(1);
    Emitter { bases: &resident.bases, programs: &programs, warps, polls: scheduler.polls() }
        .block(&mut b, &resident.body);
    b.finish(resident.bases.len() as u32, 1, warps)
}

type Programs<'a> = FxHashMap<&'a Fused, (Tile, Schedule)>;

fn schedule_all<'a>(steps: &'a [Inline], scheduler: &dyn Scheduler, programs: &mut Programs<'a>) {
    for step in steps {
        match step {
            Inline::Fused(fused, _) => {
                _ = programs.entry(fused).or_insert_with(|| scheduler.schedule_inline(fused))
            }
            Inline::Call(_) => {}
            Inline::While(condition, _, body) => {
                [condition, body].iter().for_each(|block| schedule_all(block, scheduler, programs))
            }
            Inline::Repeat(_, body) => schedule_all(body, scheduler, programs),
            Inline::Case(_, branches) => {
                branches.iter().for_each(|block| schedule_all(block, scheduler, programs))
            }
        }
    }
}

struct Emitter<'a> {
    bases: &'a [Base],
    programs: &'a Programs<'a>,
    warps: u32,
    polls: bool,
}

impl Emitter<'_> {
    fn pointer(&self, place: &Place) -> Pointer {
        Pointer {
            position: self.bases.partition_point(|base| *base < place.base) as u32,
            offset: place.offset,
        }
    }

    fn block(&self, b: &mut Builder, steps: &[Inline]) {
        steps.iter().for_each(|step| b.scope(|b| self.step(b, step)));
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
                when(b, takes_part, |b| emit(b, tile, schedule, &arguments, false));
                b.barrier();
            }
            Inline::Call(number) => b.call(*number),
            Inline::Repeat(0, _) => {}
            Inline::Repeat(trips, body) => self.repeat(b, |b, done| {
                self.block(b, body);
                b.compare_int(Relation::Ne, done, *trips as i64)
            }),
            Inline::While(condition, predicate, body) => self.repeat(b, |b, _| {
                self.block(b, condition);
                let holds = self.read(b, predicate);
                let holds = b.compare_int(Relation::Ne, holds, 0);
                when(b, holds, |b| self.block(b, body));
                holds
            }),
            Inline::Case(index, branches) => {
                let index = self.read(b, index);
                self.choose(b, index, 0, branches);
            }
        }
    }

    /// Runs `trip` until it gives false. It is told how many trips will be done after it.
    fn repeat(&self, b: &mut Builder, trip: impl FnOnce(&mut Builder, Reg) -> Reg) {
        let zero = b.int(Kind::I64, 0);
        b.repeat(&[zero], |b, current| {
            let done = b.binary_int(Binary::Add, current[0], 1);
            if self.polls {
                let phase = b.binary_int(Binary::And, done, POLL_TRIPS - 1);
                let due = b.compare_int(Relation::Eq, phase, 0);
                when(b, due, |b| b.call(POLL));
            }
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
        let Pointer { position, offset } = self.pointer(place);
        let base = lane::Base::Global(b.argument(position));
        let value = b.load(
            Kind::I32,
            1,
            Access { offset: offset as i64, ..Access::new(base, place.bytes as u32) },
        )[0];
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
