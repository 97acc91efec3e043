//! From a tile program and its schedule to the lane IR.
//!
//! Walking an axis *binds* it to the points of one step, each an index over loop counters, warps
//! and lanes. An expression is then evaluated at every combination of the points of its axes. The
//! index algebra decides from those indices which accesses are contiguous, which tests always hold
//! and which values are uniform, so no schedule is a special case here.

mod access;
mod evaluate;
mod fold;
mod indices;
mod open;
mod relay;
mod resident;
mod scan;
mod walk;

use std::rc::Rc;

use fusee_plan::{Fused, Kernel};

use self::open::Length;
use self::walk::Binding;
use crate::element::Element;
use crate::index::{Atoms, Index};
use crate::lane::{self, Builder, Function, Machine, Reg};
use crate::sweep::{self, SweepSchedule, SweepSize};
use crate::tile::{AxisSet, Schedule, Share, Tile};

/// The tag of atoms that differ between lanes.
const VARYING: u64 = 1;

/// How a back end wants kernels laid out.
pub trait Scheduler {
    /// The processor.
    fn machine(&self) -> Machine;

    /// The program and schedule of a kernel of its own.
    fn schedule(&self, fused: &Fused) -> (Tile, Schedule);

    /// Whether a kernel of this many warps in all should serve other lengths too, at the cost of a
    /// test. It then has a [`Function::length`].
    fn leaves_length_open(&self, _warps: usize) -> bool {
        false
    }

    /// The schedule of a sweep.
    fn schedule_sweep(&self, size: SweepSize) -> SweepSchedule;

    /// The program and schedule within one task of a resident loop, none of whose kernels exceeds
    /// `most_work`. If warps share a reduction, no kernel of the loop has more warps.
    fn schedule_inline(&self, fused: &Fused, most_work: u64) -> (Tile, Schedule);
}

/// The function that computes `kernel`.
pub fn lower(kernel: &Kernel, scheduler: &dyn Scheduler) -> Function {
    let mut b = Builder::new(scheduler.machine());
    match kernel {
        Kernel::Resident(resident) => resident::lower(b, resident, scheduler),
        Kernel::Fused(fused) => {
            if let Some(sweep) = fused.sweep() {
                let operands = fused.graph.types(fused.graph.parameters());
                let schedule = scheduler.schedule_sweep(SweepSize::of(sweep, &operands));
                return sweep::lower(b, sweep, &operands, schedule);
            }
            let (mut tile, schedule) = scheduler.schedule(fused);
            let tasks = schedule.tasks(&tile);
            let is_open = scheduler.leaves_length_open(tasks * schedule.warps as usize);
            let length = is_open.then(|| open::widen(&mut tile, &schedule)).flatten();
            let arguments: Vec<Pointer> = (0..tile.counts.len() as u32)
                .map(|position| Pointer { home: Home::Argument { position, stride: 0 }, offset: 0 })
                .collect();
            emit(&mut b, &tile, &schedule, &arguments, !fused.in_place, length);
            let mut function = b.finish(arguments.len() as u32, tasks as u64, schedule.warps);
            function.length = length.map(|length| length.units as u64);
            function
        }
    }
}

/// The text of what [`lower`] starts from: each tile program in `kernel` with its schedule.
pub fn describe(kernel: &Kernel, scheduler: &dyn Scheduler) -> String {
    let text = |(tile, schedule): (Tile, Schedule)| format!("{tile}{schedule}");
    match kernel {
        Kernel::Resident(resident) => {
            let programs = resident::schedule(resident, scheduler).into_iter();
            programs.map(|(_, program)| text(program)).collect::<Vec<_>>().join("\n")
        }
        Kernel::Fused(fused) => match fused.sweep() {
            Some(sweep) => {
                let size = SweepSize::of(sweep, &fused.graph.types(fused.graph.parameters()));
                format!("sweep {sweep}\nschedule {:?}\n", scheduler.schedule_sweep(size))
            }
            None => text(scheduler.schedule(fused)),
        },
    }
}

/// Where one of a tile program's arguments is.
#[derive(Clone, Copy)]
struct Pointer {
    home: Home,
    offset: usize,
}

#[derive(Clone, Copy)]
enum Home {
    /// An argument of the function, moved on by `stride` bytes for each task.
    Argument {
        position: u32,
        stride: usize,
    },
    Scratch,
}

impl Pointer {
    fn base(self, b: &mut Builder) -> lane::Base {
        let Home::Argument { position, stride } = self.home else { return lane::Base::Scratch };
        let (start, task) = (b.argument(position), b.expr(lane::Expr::Task));
        let skipped = b.binary_int(lane::Binary::Mul, task, stride as i64);
        lane::Base::Global(b.add(start, skipped))
    }

    /// A power of two that divides the address.
    fn alignment(self) -> usize {
        let stride = if let Home::Argument { stride, .. } = self.home { stride } else { 0 };
        1 << (stride | 16).trailing_zeros()
    }
}

/// The values of an expression at the points of its axes, and when they were made.
#[derive(Clone)]
struct Known {
    elements: Rc<[Element]>,
    time: u32,
}

struct Lowering<'a> {
    b: &'a mut Builder,
    tile: &'a Tile,
    schedule: &'a Schedule,
    arguments: &'a [Pointer],
    /// Whether the memory that is loaded stays unchanged while the whole function runs.
    read_only: bool,
    atoms: Atoms<Reg>,
    /// The number of the lane, and of the warp.
    lane: Index,
    warp: Index,
    /// For each axis, which of its blocks this task has.
    blocks: Vec<Index>,
    /// The axis whose extent is an argument, and that extent.
    length: Option<(usize, Index)>,
    bindings: Vec<Binding>,
    bound: AxisSet,
    /// The bound axes that have more than one point in a step.
    unrolled: AxisSet,
    known: Vec<Option<Known>>,
    /// What each entry of `known` replaced, to be put back when its scope ends.
    trail: Vec<(usize, Option<Known>)>,
    time: u32,
    /// Tests that hold here, because of the branches around.
    facts: Vec<Index>,
    /// The number of loops around.
    loops: u32,
}

fn emit(
    b: &mut Builder,
    tile: &Tile,
    schedule: &Schedule,
    arguments: &[Pointer],
    read_only: bool,
    length: Option<Length>,
) {
    let mut atoms = Atoms::default();
    let task = match schedule.relay_levels(tile, b.machine().width) {
        0 => b.expr(lane::Expr::Task),
        _ => relay::take_ticket(b, arguments[arguments.len() - 1]),
    };
    let mut rest = atoms.variable(task, schedule.tasks(tile) as i64 - 1, 0);
    let mut blocks = vec![Index::default(); tile.axes.len()];
    for &axis in tile.domain.iter().rev() {
        (rest, blocks[axis]) = atoms.divide(&rest, schedule.blocks(tile, axis) as i64);
    }
    let warp = atoms.variable(b.expr(lane::Expr::Warp), i64::from(schedule.warps) - 1, 0);
    let lane = atoms.variable(b.expr(lane::Expr::Lane), i64::from(b.machine().width) - 1, VARYING);
    let mut lowering = Lowering {
        b,
        tile,
        schedule,
        arguments,
        read_only,
        atoms,
        lane,
        warp,
        blocks,
        length: None,
        bindings: vec![Binding::default(); tile.axes.len()],
        bound: 0,
        unrolled: 0,
        known: vec![None; tile.nodes.len()],
        trail: Vec::new(),
        time: 0,
        facts: Vec::new(),
        loops: 0,
    };
    length.inspect(|&length| lowering.take_length(length));
    lowering.domain(0);
}

impl Lowering<'_> {
    /// Everything that stands within the first `depth` axes of the domain, which are bound.
    fn domain(&mut self, depth: usize) {
        let tile = self.tile;
        let pending = || tile.stores.iter().filter(|store| store.depth >= depth);
        let wanted = pending().fold(0, |folds, store| folds | tile.node(store.value).folds);
        if tile.tally.is_some() && depth + 1 == tile.domain.len() && self.tally(wanted) {
            return self.store_all(depth);
        }
        self.reduce_ready(wanted);
        self.store_all(depth);
        let Some(&axis) = tile.domain.get(depth) else { return };
        match tile.folds.iter().find(|fold| fold.running && fold.along == [axis]) {
            Some(scan) => self.scan(scan, |this| this.store_all(depth + 1)),
            None => {
                self.walk(axis, Vec::new(), &mut |this, state| {
                    this.domain(depth + 1);
                    state
                });
            }
        }
    }

    /// The place that the lane or warp `member` takes within a share.
    fn place(&mut self, member: &Index, share: Share) -> Index {
        if share.count == 1 {
            return Index::default();
        }
        let (group, _) = self.atoms.divide(member, share.stride.into());
        self.atoms.divide(&group, share.count.into()).1
    }

    /// Runs `body`, and then forgets the values that it computed.
    fn scoped<T>(&mut self, body: impl FnOnce(&mut Self) -> T) -> T {
        let (trail, facts) = (self.trail.len(), self.facts.len());
        let outcome = body(self);
        for (expr, known) in self.trail.drain(trail..).rev() {
            self.known[expr] = known;
        }
        self.facts.truncate(facts);
        outcome
    }
}
