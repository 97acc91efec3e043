//! Kernels that sort: by [radix], or by merging to give the positions of each row's least keys.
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
mod radix;
mod tile;

use fusee_graph::{DType, Routine};
use fusee_kernel::lane::{Access, Base, Binary, Builder, Cast, Kind, Mask, Reg};
use fusee_plan::LibraryCall;

use crate::Sequence;
use crate::arch::{Arch, WIDTH};
use item::Layout;
use tile::Tiling;

/// The number of neighbouring keys that one minimum stands for.
const GROUP: usize = WIDTH as usize;

/// The arguments of every kernel of an [`argsort`], in order.
#[derive(Clone, Copy)]
enum Argument {
    Keys,
    Result,
    Scratch,
    Pass,
}

/// The number of [arguments](Argument).
const ARGUMENTS: u32 = 4;

/// The work of `call`, if it is a sort, on a card that this many threads keep `busy`.
pub(crate) fn kernels(call: &LibraryCall, arch: Arch, busy: u32) -> Option<Sequence> {
    let keys = call.operands.first()?;
    let (&length, outer) = keys.shape.split_last()?;
    let rows = outer.iter().product();
    match call.routine {
        Routine::ArgSort(keep) => Some(argsort(rows, length, keep, keys.dtype, arch)),
        Routine::RadixSort(sort) => {
            let dtypes: Vec<_> = call.operands.iter().map(|ty| ty.dtype).collect();
            Some(radix::radix_sort(sort, rows, length, &dtypes, arch, busy))
        }
        _ => None,
    }
}

/// Writes the `i32` positions of the `keep` least keys in each of `rows` rows of `length`, in
/// ascending order, with the first of equal keys first. `key` is `U32` or `U64`, and `keep` is at
/// most `length`.
fn argsort(rows: usize, length: usize, keep: usize, key: DType, arch: Arch) -> Sequence {
    let key = if key == DType::U64 { Kind::I64 } else { Kind::I32 };
    let mut sort = Sequence::default();
    if rows > 0 && keep > 0 {
        let [keys, result] = [Argument::Keys, Argument::Result].map(|base| Array::new(base as u32));
        sort.select(Job { arch, key, rows, length, keep, keys, result, groups: None });
    }
    sort
}

/// Where an array starts in global memory.
#[derive(Clone, Copy)]
struct Array {
    /// The position of an argument.
    base: u32,
    offset: usize,
}

impl Array {
    fn new(base: u32) -> Array {
        Array { base, offset: 0 }
    }

    fn address(self, b: &mut Builder) -> Reg {
        let base = b.argument(self.base);
        b.binary_int(Binary::Add, base, self.offset as i64)
    }

    /// What follows the first `count` elements of `kind`.
    fn skip(self, kind: Kind, count: usize) -> Array {
        Array { offset: self.offset + count * kind.bits() as usize / 8, ..self }
    }

    /// The access to the element of `kind` at `index`, in the lanes of `mask`.
    fn at(self, b: &mut Builder, kind: Kind, index: Reg, mask: Mask) -> Access {
        let start = Access::new(Base::Global(b.argument(self.base)), kind.bits() / 8);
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

impl Sequence {
    /// Sets aside part of the scratch memory, whose address is the argument `base`.
    fn allocate(&mut self, base: u32, bytes: usize) -> Array {
        let array = Array { base, offset: self.scratch };
        self.scratch += bytes.next_multiple_of(256);
        array
    }

    fn select(&mut self, mut job: Job) {
        let scratch = Argument::Scratch as u32;
        // Two more launches pay if they set most of a long row aside.
        if job.length > 1024 && job.length >= 4 * GROUP * job.keep {
            let length = job.length.div_ceil(GROUP);
            let keys = self.allocate(scratch, job.rows * length * job.key.bits() as usize / 8);
            let result = self.allocate(scratch, job.rows * job.keep * size_of::<i32>());
            self.push(minima::kernel(&job, keys), 1);
            self.select(Job { length, keys, result, ..job });
            job.groups = Some(result);
        }
        let tiling = Tiling::new(&job);
        if tiling.tiles == 1 {
            return self.push(tile::sort_kernel(&job, tiling, None), 1);
        }
        // Each pass reads one half of this array and writes the other.
        let runs = self.allocate(scratch, 2 * tiling.total(&job) * job.layout().bytes());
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
