//! Runs assembled functions and compares them with the lane IR's interpreter.
//!
//! Every function is assembled for every instruction set, which checks its encoding and its
//! allocation. It is run on those that this processor has.

mod accesses;
mod operations;
mod pages;
mod programs;
mod quality;

use std::cell::RefCell;

use fusee_kernel::lane::{self, Access, Base, Builder, Function, Kind, Reg, Relation};

use crate::{Entry, Host, Isa, assemble};
use pages::Pages;

const ISAS: [Isa; 3] = [Isa::Avx2, Isa::Avx512, Isa::Neon];
const NUMBERS: [Kind; 4] = [Kind::I32, Kind::I64, Kind::F32, Kind::F64];

/// The call that the host answers by ending the function.
const STOP: u32 = 99;

#[cfg(target_arch = "aarch64")]
fn can_run(isa: Isa) -> bool {
    isa == Isa::Neon
}

#[cfg(target_arch = "x86_64")]
fn can_run(isa: Isa) -> bool {
    use std::arch::is_x86_feature_detected as has;
    match isa {
        Isa::Avx2 => has!("avx2") && has!("fma") && has!("f16c") && has!("bmi2"),
        Isa::Avx512 => has!("avx512f") && has!("avx512vl") && has!("avx512bw") && has!("avx512dq"),
        Isa::Neon => false,
    }
}

/// A host that notes its calls.
#[repr(C)]
struct Recorder {
    host: Host,
    calls: RefCell<Vec<u32>>,
}

unsafe extern "C" fn record(host: *const Host, number: u32) -> u32 {
    #[repr(align(16))]
    struct Aligned([u8; 16]);
    // SAFETY: the host is the first field of a `Recorder` that outlives the call.
    let recorder = unsafe { &*host.cast::<Recorder>() };
    let aligned = Aligned([0; 16]);
    let misalignment = std::hint::black_box(aligned.0.as_ptr()) as usize % 16;
    recorder.calls.borrow_mut().push(number + 1000 * misalignment as u32);
    // SAFETY: it writes only registers that the convention lets a callee write.
    unsafe {
        #[cfg(target_arch = "aarch64")]
        std::arch::asm!(
            ".irp n, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15",
            "mov x\\n, #-1",
            "movi v\\n\\().16b, #1",
            ".endr",
            ".irp n, 16, 17, 18, 19, 20, 21, 22, 23, 24, 25, 26, 27, 28, 29, 30, 31",
            "movi v\\n\\().16b, #1",
            ".endr",
            clobber_abi("C"),
        );
        #[cfg(target_arch = "x86_64")]
        std::arch::asm!(
            "vzeroall",
            ".irp name, rcx, rdx, rsi, rdi, r8, r9, r10, r11",
            "mov \\name, -1",
            ".endr",
            clobber_abi("C"),
        );
    }
    u32::from(number == STOP)
}

/// The cases of one test that went wrong. They are all reported together.
#[derive(Default)]
struct Failures(Vec<String>);

impl Failures {
    /// Notes whether `function`, whose arguments are the addresses of `buffers`, runs as it should.
    fn compare(&mut self, name: &str, isa: Isa, function: &Function, buffers: &[Vec<u8>]) {
        let code = assemble(function, isa);
        if !can_run(isa) {
            return;
        }
        let (mut expected, mut calls) = (buffers.to_vec(), Vec::new());
        let arguments: Vec<u64> = (0..buffers.len()).map(|i| lane::address(i, 0)).collect();
        let host = |number, _: &mut [Vec<u8>]| {
            calls.push(number);
            u32::from(number == STOP)
        };
        if let Err(fault) = lane::interpret(function, &mut expected, &arguments, host) {
            panic!("{name}: {fault}\n{function}");
        }
        let code = Pages::code(&code);
        // SAFETY: the pages hold a function of this type.
        let entry: Entry = unsafe { std::mem::transmute(code.bytes().as_ptr()) };
        for at_end in [false, true] {
            let pages: Vec<Pages> = buffers.iter().map(|data| Pages::data(data, at_end)).collect();
            let arguments: Vec<u64> = pages.iter().map(Pages::address).collect();
            let recorder = Recorder { host: Host { call: record }, calls: RefCell::default() };
            for task in 0..function.tasks {
                // SAFETY: the interpreter found every access to be inside the buffers.
                unsafe { entry(arguments.as_ptr(), task, (&raw const recorder).cast()) };
            }
            let wrong =
                pages.iter().zip(&expected).enumerate().find_map(|(number, (found, meant))| {
                    let byte = found.bytes().iter().zip(meant).position(|(a, b)| a != b)?;
                    let near = byte & !7..meant.len().min((byte & !7) + 8);
                    let (found, meant) = (&found.bytes()[near.clone()], &meant[near]);
                    Some(format!("byte {byte} of buffer {number}: {found:02x?}, not {meant:02x?}"))
                });
            if let Some(wrong) =
                wrong.or((*recorder.calls.borrow() != calls).then(|| "calls".into()))
            {
                return self.0.push(format!("{name} on {isa:?}: {wrong}"));
            }
        }
    }

    fn report(self) {
        assert!(self.0.is_empty(), "{} failed:\n{}", self.0.len(), self.0.join("\n"));
    }
}

/// A small seeded generator (SplitMix64).
struct Random(u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        mixed ^ mixed >> 31
    }

    fn below(&mut self, bound: usize) -> usize {
        (self.next() % bound as u64) as usize
    }

    fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.below(choices.len())]
    }

    fn bytes(&mut self, count: usize) -> Vec<u8> {
        let words = std::iter::repeat_with(|| self.next().to_le_bytes());
        words.flatten().take(count).collect()
    }
}

/// A plain access to values of `kind` at `offset` in the buffer that is this argument.
fn plain(b: &mut Builder, argument: u32, offset: usize, kind: Kind, varying: bool) -> Access {
    let size = kind.bits() / 8;
    let stride = if varying { size.into() } else { 0 };
    Access {
        stride,
        offset: offset as i64,
        ..Access::new(Base::Global(b.argument(argument)), size)
    }
}

/// `value` as a number whose bits are fully specified: one NaN stands for all.
fn settled(b: &mut Builder, value: Reg) -> Reg {
    match b.kind(value) {
        Kind::Bool => {
            let (yes, no) = (b.int(Kind::I32, 7), b.int(Kind::I32, 3));
            b.select(value, yes, no)
        }
        kind if kind.is_float() => {
            let (is_nan, nan) = (b.compare(Relation::Ne, value, value), b.float(kind, f64::NAN));
            b.select(is_nan, nan, value)
        }
        _ => value,
    }
}
