//! Schedules for GPUs: which axes the threads of a block lie along, and what each thread takes.
//!
//! Steps are kept short, since assembling a kernel takes time in proportion to its instructions.

mod alone;
mod layout;
mod scans;
mod within;

use fusee_kernel::lane::{Function, Machine};
use fusee_kernel::tile::{Role, Schedule, Tile};
use fusee_kernel::{Scheduler, SweepSchedule, SweepSize};
use fusee_plan::{Fused, Kernel};

use self::layout::Layout;
use crate::arch::{Arch, WIDTH};

/// With this many threads the card is busy, and each may as well take several points.
pub const BUSY: u32 = 1 << 15;
/// With this much work for each point, a thread of a very large kernel takes this many steps.
const HEAVY_WORK: u32 = 128;
const HEAVY_STEPS: usize = 8;
const MAX_TASKS: usize = 1 << 30;

/// The function that computes `kernel` on `arch`.
pub fn lower(kernel: &Kernel, arch: Arch) -> Function {
    lower_for(kernel, arch, BUSY)
}

/// As [`lower`], for a card that this many threads keep `busy`. With few, small kernels get the
/// schedules of large ones.
pub fn lower_for(kernel: &Kernel, arch: Arch, busy: u32) -> Function {
    let mut function = fusee_kernel::lower(kernel, &scheduler(arch, busy));
    function.skip_unneeded_pieces();
    function
}

/// What chooses the schedules for a card that this many threads keep `busy`.
pub fn scheduler(arch: Arch, busy: u32) -> impl Scheduler {
    Gpu { machine: arch.machine(), busy: busy.into() }
}

struct Gpu {
    machine: Machine,
    busy: f64,
}

impl Scheduler for Gpu {
    fn machine(&self) -> Machine {
        self.machine
    }

    fn schedule(&self, fused: &Fused) -> (Tile, Schedule) {
        let flat = Tile::tallied_in_registers(fused).unwrap_or_else(|| Tile::flat(fused));
        if let Some(relay) = fused.relay {
            let schedule = Layout::new(&flat, self.busy).relayed(relay);
            return (flat, schedule);
        }
        let is_map = flat.reductions().next().is_none();
        let blocked = || {
            let cut = Tile::new(fused);
            let layout = Layout::new(&cut, self.busy);
            let schedule = match is_map {
                true => layout.transposing(),
                false => layout.by_components().or_else(|| Layout::new(&cut, self.busy).sliding()),
            };
            schedule.map(|schedule| (cut, schedule))
        };
        let (tile, mut schedule) =
            flat.tally.is_none().then(blocked).flatten().unwrap_or_else(|| {
                let schedule = Layout::new(&flat, self.busy).choose();
                (flat, schedule)
            });
        for &axis in tile.domain.iter().filter(|&&axis| tile.axes[axis].role == Role::Parallel) {
            // A task takes one step, unless a grid cannot have so many tasks.
            schedule.tilings[axis].steps = 1;
            schedule.tilings[axis].steps = schedule.tasks(&tile).div_ceil(MAX_TASKS);
        }
        // Where arithmetic is the limit, a loop spreads the cost of starting a thread.
        let work: u32 = tile.arithmetic().map(|(_, work)| work).sum();
        let threads = schedule.tasks(&tile) as f64 * f64::from(schedule.warps * WIDTH);
        if let Some(&axis) = tile.domain.last()
            && tile.axes[axis].role == Role::Parallel
            && is_map
            && work >= HEAVY_WORK
            && threads >= 256.0 * self.busy
        {
            schedule.tilings[axis].steps *= HEAVY_STEPS;
        }
        (tile, schedule)
    }

    fn leaves_length_open(&self, warps: usize) -> bool {
        // Such a kernel is one wave of threads, and runs a thousand times before it has taken as
        // long as assembling it does.
        warps as f64 * f64::from(WIDTH) <= 8.0 * self.busy
    }

    fn schedule_sweep(&self, size: SweepSize) -> SweepSchedule {
        // Several tasks must share a multiprocessor, so that one multiplies while another does not.
        const SCRATCH: usize = 96 << 10;
        let fits = |columns: &usize| {
            64 * size.row_bytes + 2 * columns * size.column_bytes <= SCRATCH
                && size.sums + 2 * columns <= 320
        };
        let columns = [64, 32].into_iter().find(fits).unwrap_or(16);
        SweepSchedule::Matrices { warps: 4, columns, cache: 16 << 20 }
    }

    fn schedule_inline(&self, fused: &Fused, most_work: u64) -> (Tile, Schedule) {
        let tile = Tile::flat(fused);
        let schedule = within::schedule(&tile, most_work);
        (tile, schedule)
    }
}
