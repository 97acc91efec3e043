//! Kernels that give the positions of each row's least keys, in order.
//!
//! A key and its position make one item, so no two items are equal and every correct sort is
//! stable. A block sorts a tile of items by merging in shared memory, and rows longer than a tile
//! are then merged in passes over global memory.
//!
//! When few keys are wanted, most are never sorted. The `k` least keys lie in the `k` groups of
//! neighbours whose minima are least, so only those minima and then those groups are.

mod item;
mod merge;
mod minima;
mod tile;

use fusee_graph::DType;
use fusee_kernel::lane::{Access, Base, Binary, Builder, Cast, Function, Kind, Mask, Reg};

use crate::arch::{Arch, WIDTH};
use item::Layout;
use tile::Tiling;

/// The number of neighbouring keys that one minimum stands for.
const GROUP: usize = WIDTH as usize;

/// The arguments of every kernel, in order.
#[derive(Clone, Copy)]
enum Argument {
    Keys,
    Result,
    Scratch,
    Pass,
}

/// The number of [arguments](Argument).
const ARGUMENTS: u32 = 4;

/// The work of one sort.
#[derive(Clone, Debug, Default)]
pub struct Sort {
    /// The bytes of global memory that it needs besides its keys and its result.
    pub scratch: usize,
    /// Each takes the addresses of the keys, the result and the scratch memory, and then
    /// [`Launch::argument`].
    pub kernels: Vec<Function>,
    /// What to run, in order.
    pub launches: Vec<Launch>,
}

/// One run of all the tasks of a kernel of a [`Sort`].
#[derive(Clone, Copy, Debug)]
pub struct Launch {
    /// The position in [`Sort::kernels`].
    pub kernel: usize,
    /// The last argument.
    pub argument: u64,
}

/// Writes the `i32` positions of the `keep` least keys in each of `rows` rows of `length`, in
/// ascending order, with the first of equal keys first. `key` is `U32` or `U64`, and `keep` is at
/// most `length`.
pub fn argsort(rows: usize, length: usize, keep: usize, key: DType, arch: Arch) -> Sort {
    let key = if key == DType::U64 { Kind::I64 } else { Kind::I32 };
    let mut sort = Sort::default();
    if rows > 0 && keep > 0 {
        let [keys, result] =
            [Argument::Keys, Argument::Result].map(|base| Array { base, offset: 0 });
        sort.select(Job { arch, key, rows, length, keep, keys, result, groups: None });
    }
    sort
}

/// Where an array starts in global memory.
#[derive(Clone, Copy)]
struct Array {
    base: Argument,
    offset: usize,
}

impl Array {
    /// What follows the first `count` elements of `kind`.
    fn skip(self, kind: Kind, count: usize) -> Array {
        Array { offset: self.offset + count * kind.bits() as usize / 8, ..self }
    }

    /// The access to the element of `kind` at `index`, in the lanes of `mask`.
    fn at(self, b: &mut Builder, kind: Kind, index: Reg, mask: Mask) -> Access {
        let start = Access::new(Base::Global(b.argument(self.base as u32)), kind.bits() / 8);
        Access { index: Some(index), offset: self.offset as i64, mask, ..start }
    }

    /// Loads from an array that the kernel does not write.
    fn read(self, b: &mut Builder, kind: Kind, index: Reg, mask: Mask) -> Reg {
        let access = Access { read_only: true, ..self.at(b, kind, index, mask) };
        b.load(kind, 1, access)[0]
    }

    fn write(self, b: &mut Builder, value: Reg, index: Reg, mask: Mask) {
        let access = self.at(b, b.kind(value), index, mask);
        b.store(&[value], access);
    }
}

/// A request for the positions of the least keys.
#[derive(Clone, Copy)]
struct Job {
    arch: Arch,
    key: Kind,
    rows: usize,
    length: usize,
    keep: usize,
    keys: Array,
    result: Array,
    /// For each row, the numbers of `keep` groups that are known to hold its least keys.
    groups: Option<Array>,
}

impl Job {
    /// How many keys of each row have to be sorted.
    fn candidates(&self) -> usize {
        if self.groups.is_some() { self.keep * GROUP } else { self.length }
    }

    fn layout(&self) -> Layout {
        Layout::new(self.key)
    }
}

impl Sort {
    fn allocate(&mut self, bytes: usize) -> Array {
        let array = Array { base: Argument::Scratch, offset: self.scratch };
        self.scratch += bytes.next_multiple_of(256);
        array
    }

    fn push(&mut self, kernel: Function, passes: u32) {
        let launch = |pass: u32| Launch { kernel: self.kernels.len(), argument: pass.into() };
        self.launches.extend((0..passes).map(launch));
        self.kernels.push(kernel);
    }

    fn select(&mut self, mut job: Job) {
        // Two more launches pay if they set most of a long row aside.
        if job.length > 1024 && job.length >= 4 * GROUP * job.keep {
            let length = job.length.div_ceil(GROUP);
            let keys = self.allocate(job.rows * length * job.key.bits() as usize / 8);
            let result = self.allocate(job.rows * job.keep * size_of::<i32>());
            self.push(minima::kernel(&job, keys), 1);
            self.select(Job { length, keys, result, ..job });
            job.groups = Some(result);
        }
        let tiling = Tiling::new(&job);
        if tiling.tiles == 1 {
            return self.push(tile::sort_kernel(&job, tiling, None), 1);
        }
        // Each pass reads one half of this array and writes the other.
        let runs = self.allocate(2 * tiling.total(&job) * job.layout().bytes());
        self.push(tile::sort_kernel(&job, tiling, Some(runs)), 1);
        self.push(tile::merge_kernel(&job, tiling, runs), tiling.passes());
    }
}

/// `major * size + minor`, in the kind of `major`.
fn linear(b: &mut Builder, major: Reg, size: usize, minor: Reg) -> Reg {
    let start = b.binary_int(Binary::Mul, major, size as i64);
    let minor = b.cast(Cast::ZeroExtend, minor, b.kind(major));
    b.add(start, minor)
}

/// The quotient and the remainder.
fn divide(b: &mut Builder, number: Reg, size: usize) -> (Reg, Reg) {
    let quotient = b.binary_int(Binary::DivUnsigned, number, size as i64);
    if size.is_power_of_two() {
        return (quotient, b.binary_int(Binary::And, number, size as i64 - 1));
    }
    let whole = b.binary_int(Binary::Mul, quotient, size as i64);
    (quotient, b.sub(number, whole))
}
