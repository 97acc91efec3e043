//! Running functions both ways, and assembling them.

use std::ops::Range;

use fusee_kernel::lane::{self, Access, Base, Builder, Function, Kind, Reg};
use fusee_ptx::{Arch, entry, module_header};
use fusee_ptx_sim::{Assembler, Module};

pub const ARCHES: [Arch; 3] = [Arch::SM_75, Arch::SM_80, Arch::SM_90];
pub const NUMBERS: [Kind; 4] = [Kind::I32, Kind::I64, Kind::F32, Kind::F64];

/// The SplitMix64 sequence.
pub fn random(seed: u64) -> impl Iterator<Item = u64> {
    (1u64..).map(move |step| {
        let x = seed.wrapping_add(step.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        let x = (x ^ x >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        let x = (x ^ x >> 27).wrapping_mul(0x94d0_49bb_1331_11eb);
        x ^ x >> 31
    })
}

/// Runs `function` in the simulator. Its arguments are the `buffers`, then the `numbers`.
pub fn simulate(function: &Function, arch: Arch, buffers: &mut [Vec<u8>], numbers: &[u64]) {
    let text = module_header(arch) + &entry(function, "test", arch);
    let kernel = Module::parse(&text).unwrap().kernel("test").unwrap();
    let mut aligned: Vec<_> = buffers.iter().map(|buffer| vec![0u8; buffer.len() + 64]).collect();
    let mut views = Vec::new();
    for (copy, buffer) in aligned.iter_mut().zip(&*buffers) {
        let skip = copy.as_ptr().align_offset(64);
        let view = &mut copy[skip..][..buffer.len()];
        view.copy_from_slice(buffer);
        views.push(view);
    }
    let span = |Range { start, end }: Range<*mut u8>| start as usize..end as usize;
    let ranges: Vec<_> = views.iter_mut().map(|view| span(view.as_mut_ptr_range())).collect();
    let addresses = ranges.iter().map(|range| range.start as u64);
    let arguments: Vec<_> = addresses.chain(numbers.iter().copied()).collect();
    // SAFETY: the ranges are those of `views`, which nothing else uses meanwhile.
    let outcome = unsafe { kernel.launch(function.tasks as u32, &arguments, &ranges) };
    outcome.unwrap_or_else(|fault| panic!("{fault}\n{text}"));
    buffers.iter_mut().zip(views).for_each(|(buffer, view)| buffer.copy_from_slice(view));
}

/// Has `ptxas` assemble the functions as one module.
pub fn assemble(functions: &[Function], arch: Arch) {
    let Some(assembler) = Assembler::from_environment() else { return };
    let entries = functions.iter().enumerate().map(|(i, f)| entry(f, &format!("k{i}"), arch));
    let text = module_header(arch) + &entries.collect::<String>();
    assembler.check(&text, &arch.to_string()).unwrap_or_else(|error| panic!("{error}"));
}

/// Checks that the simulator leaves `buffers` as the lane interpreter does.
pub fn agree(function: &Function, arch: Arch, buffers: &[Vec<u8>]) {
    let (mut expected, mut actual) = (buffers.to_vec(), buffers.to_vec());
    let arguments: Vec<_> = (0..buffers.len()).map(|buffer| lane::address(buffer, 0)).collect();
    lane::interpret(function, &mut expected, &arguments, |_, _| 0).unwrap();
    simulate(function, arch, &mut actual, &[]);
    for (buffer, (actual, expected)) in actual.iter().zip(&expected).enumerate() {
        if let Some(byte) = actual.iter().zip(expected).position(|(a, e)| a != e) {
            let (actual, expected, text) =
                (actual[byte], expected[byte], entry(function, "test", arch));
            panic!("byte {byte} of buffer {buffer} is {actual:#x}, not {expected:#x}\n{text}");
        }
    }
}

/// A builder whose function takes an input and an output, and records values in the output.
pub struct Probe {
    pub b: Builder,
    tasks: u64,
    warps: u32,
    recorded: usize,
}

impl Probe {
    pub fn new(arch: Arch, tasks: u64, warps: u32) -> Probe {
        Probe { b: Builder::new(arch.machine()), tasks, warps, recorded: 0 }
    }

    fn threads(&self) -> usize {
        self.tasks as usize * self.warps as usize * 32
    }

    /// The thread's own 8 bytes in one row of a buffer that has a column for each thread.
    pub fn cell(&mut self, buffer: u32, row: usize, kind: Kind) -> Access {
        let offset = (row * self.threads() * 8) as i64;
        let b = &mut self.b;
        let (task, warp) = (b.expr(lane::Expr::Task), b.expr(lane::Expr::Warp));
        let task = b.cast(lane::Cast::Value, task, Kind::I32);
        let first = b.binary_int(lane::Binary::Mul, task, self.warps.into());
        let warp = b.add(first, warp);
        let index = Some(b.binary_int(lane::Binary::Mul, warp, 32));
        let start = Access::new(Base::Global(b.argument(buffer)), kind.bits() / 8);
        Access { index, scale: 8, stride: 8, offset, ..start }
    }

    pub fn input(&mut self, row: usize, kind: Kind) -> Reg {
        let access = self.cell(0, row, kind);
        self.b.load(kind, 1, access)[0]
    }

    pub fn record(&mut self, mut value: Reg) {
        if self.b.kind(value) == Kind::Bool {
            let [yes, no] = [1, 0].map(|number| self.b.int(Kind::I32, number));
            value = self.b.select(value, yes, no);
        }
        let access = self.cell(1, self.recorded, self.b.kind(value));
        self.b.store(&[value], access);
        self.recorded += 1;
    }

    /// Compares the two ways of running the function on `input`, and gives the function.
    pub fn check(self, arch: Arch, input: impl IntoIterator<Item = u64>) -> Function {
        let output = vec![0; self.recorded * self.threads() * 8];
        let input = input.into_iter().flat_map(u64::to_le_bytes).collect();
        let function = self.b.finish(2, self.tasks, self.warps);
        agree(&function, arch, &[input, output]);
        function
    }
}
