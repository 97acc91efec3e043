//! However little memory there is, a routine ends or reports a refusal. An abort fails every test.

use std::alloc::{self, GlobalAlloc, System};
use std::cell::Cell;

use fusee_routines::{
    Epilogue, Factorisation, Fft, FftKind, Layout, Linalg, Number, Operands, Product,
    SingularVectors, attempt,
};

use crate::support::{Buffer, Random, Threads};

/// Smaller blocks are never refused.
const LEAST_BYTES: usize = 32 << 10;

thread_local! {
    /// The bytes that this thread may still take.
    static ALLOWANCE: Cell<usize> = const { Cell::new(usize::MAX) };
}

struct Rationed;

#[global_allocator]
static ALLOCATOR: Rationed = Rationed;

// SAFETY: every block is the system's.
unsafe impl GlobalAlloc for Rationed {
    unsafe fn alloc(&self, layout: alloc::Layout) -> *mut u8 {
        if layout.size() >= LEAST_BYTES {
            let Some(rest) = ALLOWANCE.get().checked_sub(layout.size()) else {
                return std::ptr::null_mut();
            };
            ALLOWANCE.set(rest);
        }
        // SAFETY: the caller's promise.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: alloc::Layout) {
        if layout.size() >= LEAST_BYTES {
            ALLOWANCE.set(ALLOWANCE.get().saturating_add(layout.size()));
        }
        // SAFETY: the caller's promise.
        unsafe { System.dealloc(block, layout) }
    }
}

/// Runs `routine` on new threads, with ever more memory, until it ends. Its results have this many
/// words of 4 bytes.
fn starve<const N: usize>(words: [usize; N], routine: impl Fn([&mut [u8]; N]) + Sync) {
    let ends_within = |allowance: usize| {
        let mut results = words.map(|words| Buffer::of(&vec![0u32; words]));
        let run = || {
            ALLOWANCE.set(allowance);
            attempt(|| routine(results.each_mut().map(Buffer::bytes_mut)))
        };
        std::thread::scope(|scope| scope.spawn(run).join().unwrap()).is_ok()
    };
    let mut allowances = std::iter::successors(Some(LEAST_BYTES), |n| n.checked_add(n / 16));
    assert!(
        allowances.position(ends_within) > Some(0),
        "it must be refused at first, and then end"
    );
}

fn values(number: Number, count: usize) -> Buffer {
    Buffer::new(number, &Random(0).values(number, count))
}

#[test]
fn transforms() {
    // A power of two, and primes that are transformed in the two ways for them.
    for length in [16384, 12289, 10007] {
        let input = values(Number::C64, length);
        starve([2 * length], |[out]| {
            Fft::new(FftKind::Forward, false, 1, &[length]).run(input.bytes(), out, &Threads(1));
        });
        starve([2 * length + 2], |[out]| {
            let fft = Fft::new(FftKind::RealForward, false, 1, &[2 * length]);
            fft.run(input.bytes(), out, &Threads(1));
        });
    }
}

#[test]
fn complex_products() {
    let (order, depth) = (70, 300);
    let dense = |row| Layout { offset: 0, batch: 0, row, column: 1 };
    let product = Product {
        number: Number::C64,
        narrow: None,
        narrow_result: false,
        batch: 1,
        rows: order,
        columns: order,
        depth,
        lhs: dense(depth),
        rhs: dense(order),
        in_panels: false,
        epilogue: Epilogue::NONE,
    };
    let factor = values(Number::C64, order * depth);
    let operands = Operands { factors: [factor.bytes(); 2], addend: None, bias: None };
    starve([2 * order * order], |[out]| product.run(operands, out, &Threads(1)));
}

#[test]
fn singular_values() {
    let (order, kind) = (24, Factorisation::Svd(SingularVectors::Thin));
    let svd = Linalg { kind, number: Number::F32, batch: 1, rows: order, columns: order };
    let a = values(Number::F32, order * order);
    starve([order, order * order, order * order, 1], |mut results| {
        svd.run(&[a.bytes()], &mut results, &Threads(1));
    });
}
