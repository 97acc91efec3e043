//! Tests that need a GPU. Without one, each says that it was left out, unless `FUSEE_TEST_GPU`
//! is set.
//!
//! `FUSEE_CUDA_DIR` names the folder with NVIDIA's libraries, if they are not in a usual place.

mod custom;
mod driver;
mod epilogues;
mod linalg;
mod nccl;
mod products;
mod sort;
mod tensor;
mod transforms;

use std::io::Write;
use std::mem::MaybeUninit;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::OnceLock;

use fusee_graph::{Builder, Literal, Location, Op, Routine, Type};
use fusee_plan::{LibraryCall, Plan, Step};
use fusee_runtime::{Address, Allocation, Device, Node, Result, Work};
use fusee_toolchain::{CudaOptions, Toolchain};

use self::tensor::Tensor;
use crate::Cuda;

/// Runs `check` on every case, and then fails if any did.
fn for_each_case<T: std::fmt::Debug>(cases: impl IntoIterator<Item = T>, check: fn(&Cuda, &T)) {
    static DEVICES: OnceLock<Result<Vec<Cuda>>> = OnceLock::new();
    let dirs = std::env::var_os("FUSEE_CUDA_DIR");
    let roots = Vec::from_iter(dirs.iter().flat_map(std::env::split_paths));
    let cuda = match DEVICES
        .get_or_init(|| Cuda::open(&Toolchain::new(&roots, &CudaOptions::default(), None), None))
    {
        Ok(devices) => &devices[0],
        Err(cause) => {
            assert_eq!(cause.message().lines().count(), 1);
            return leave_out(cause.clone());
        }
    };
    let fails = |case: &T| catch_unwind(AssertUnwindSafe(|| check(cuda, case))).is_err();
    let failed: Vec<String> = cases.into_iter().filter(fails).map(|c| format!("{c:?}")).collect();
    assert!(failed.is_empty(), "these cases failed:\n{}", failed.join("\n"));
}

fn leave_out(cause: fusee_runtime::Error) {
    assert!(std::env::var_os("FUSEE_TEST_GPU").is_none(), "{cause}");
    // The harness would hide what `eprintln!` prints.
    let note = format!("left out {}: {cause}\n", std::thread::current().name().unwrap_or("a test"));
    std::io::stderr().write_all(note.as_bytes()).unwrap();
}

/// Spoils what this thread is recording, by asking after its stream.
fn spoil(cuda: &Cuda) -> Result<()> {
    cuda.gpu.queue(|stream, _| {
        stream.is_busy();
        Ok(())
    })
}

/// Bytes on the GPU, between margins that must stay as they are.
struct Guarded {
    block: Allocation,
    margin: usize,
    bytes: usize,
}

impl Guarded {
    const FILLER: u8 = 0xff;

    fn new(cuda: &Cuda, contents: &[u8], margin: usize) -> Self {
        let filler = vec![Self::FILLER; margin];
        let all = [&filler, contents, &filler].concat();
        let block = cuda.pool().allocate(all.len()).unwrap();
        // SAFETY: the block has this size.
        unsafe { cuda.upload(block.address(), &all) }.unwrap();
        Self { block, margin, bytes: contents.len() }
    }

    /// Filled with NaNs, in every floating-point type.
    fn blank(cuda: &Cuda, bytes: usize, margin: usize) -> Self {
        Self::new(cuda, &vec![Self::FILLER; bytes], margin)
    }

    fn address(&self) -> Address {
        self.block.address() + self.margin
    }

    fn read(&self, cuda: &Cuda) -> Vec<u8> {
        let size = self.bytes + 2 * self.margin;
        let mut all = Vec::with_capacity(size);
        let room: &mut [MaybeUninit<u8>] = &mut all.spare_capacity_mut()[..size];
        // SAFETY: the block has this size, and the download writes all of it.
        unsafe {
            cuda.download(room, self.block.address()).unwrap();
            all.set_len(size);
        }
        let margins = [&all[..self.margin], &all[self.margin + self.bytes..]].concat();
        assert!(margins.iter().all(|&byte| byte == Self::FILLER), "a margin was overwritten");
        all[self.margin..][..self.bytes].to_vec()
    }
}

fn library_call(routine: Routine, operands: Vec<Type>) -> LibraryCall {
    let mut builder = Builder::new();
    let parameters: Vec<_> = operands.iter().map(|ty| builder.parameter(ty.clone())).collect();
    let results = builder.add_multi(Op::Routine(Box::new(routine.clone())), &parameters);
    LibraryCall { routine, operands, results: builder.finish(&results).types(&results) }
}

/// Runs a routine, and checks what holds of all: operands stay as they were, nothing else is
/// written, and a second run, from a graph if it can be recorded, gives the same bits.
fn run(cuda: &Cuda, routine: Routine, operands: &[&Tensor]) -> Vec<Tensor> {
    const MARGIN: usize = 256 + 16;
    let problem = library_call(routine, operands.iter().map(|x| x.ty.clone()).collect());
    let code =
        cuda.load(&Plan { routines: vec![problem.clone()], ..Plan::default() }, None).unwrap();
    let (recorder, location) = (code.recorder().unwrap(), Location::default());
    let step = Step::Library { routine: 0, operands: vec![], results: vec![], location };
    let literals: Vec<Literal> = operands.iter().map(|x| x.literal()).collect();
    let inputs: Vec<_> = literals.iter().map(|x| Guarded::new(cuda, x.bytes(), MARGIN)).collect();
    let [first, second] = [false, recorder.can_record(&step)].map(|recorded| {
        let blank = |ty: &Type| Guarded::blank(cuda, ty.bytes(), MARGIN);
        let outputs: Vec<_> = problem.results.iter().map(blank).collect();
        let [operands, results] =
            &[&inputs, &outputs].map(|list| Vec::from_iter(list.iter().map(Guarded::address)));
        // SAFETY: the buffers have the problem's types, and outlive the work.
        unsafe {
            let work =
                Work::Routine { routine: 0, operands: operands.clone(), results: results.clone() };
            match recorded {
                true => recorder.record(&[Node { work, after: vec![] }], 0).unwrap().replay(),
                false => code.routine(0, operands, results),
            }
            .unwrap();
        }
        outputs.iter().map(|output| output.read(cuda)).collect::<Vec<_>>()
    });
    assert!(first == second, "two runs differ");
    for (input, literal) in inputs.iter().zip(&literals) {
        assert!(input.read(cuda) == literal.bytes(), "an operand changed");
    }
    let tensor = |(ty, bytes)| Tensor::from(Literal::new(ty, bytes).unwrap());
    problem.results.into_iter().zip(first).map(tensor).collect()
}
