//! Serves a graph's routines with NVIDIA's libraries, each opened when it is first needed.
//!
//! A problem is checked at once, but loading a library and choosing an algorithm take a tenth of a
//! second or more. So they happen on a background thread, and only a call that comes first waits.

mod convolution;
mod cudnn;
mod fft;
mod finishing;
mod helpers;
mod linalg;
mod matmul;
mod warming;

use std::ffi::c_void;
use std::mem::take;
use std::path::PathBuf;
use std::ptr::from_ref;
use std::sync::{Arc, Mutex, Weak};

use fusee_graph::{Activation, Convolution, DType, Epilogue, MatMul, Precision, Routine, Type};
use fusee_plan::LibraryCall;
use fusee_runtime::{Address, Error, ErrorKind, Pool, Result};
use rustc_hash::FxHashMap;

use self::finishing::Finishing;
use self::helpers::Helpers;
pub(crate) use self::helpers::helper_sources;
pub(crate) use self::warming::warm;
use crate::driver::{Gpu, Scratch, Stream};
use crate::loader::Package;
use crate::lock;
use crate::once::Once;
use crate::tuner::{Candidate, Problem};

/// Every library that a routine may need.
pub(crate) const PACKAGES: [&Package; 5] =
    [&matmul::PACKAGE, &linalg::BLAS, &cudnn::PACKAGE, &linalg::SOLVER, &fft::PACKAGE];

/// No kernel of the libraries gains from addresses that are more aligned than this.
const VECTOR_BYTES: usize = 16;

/// How many of a library's suggestions the tuner tries.
const TUNED_SUGGESTIONS: usize = 8;

const OP_N: u32 = 0;
const OP_T: u32 = 1;
const OP_C: u32 = 2;

const BLAS_STATUSES: &[(i32, &str)] = &[
    (1, "not initialised"),
    (3, "out of memory"),
    (7, "invalid value"),
    (8, "wrong architecture"),
    (13, "execution failed"),
    (14, "internal error"),
    (15, "not supported"),
];

/// Whether `f32` operands may be rounded to TF32. That gains nothing in a product which takes about
/// as long as its launch, so one of few multiplications keeps all its bits.
fn allows_tf32(precision: Precision, multiplications: usize) -> bool {
    precision == Precision::Default && multiplications >= 1 << 24
}

/// An extent, for an entry point that takes 32 bits.
fn int(extent: usize) -> Result<i32> {
    i32::try_from(extent).map_err(|_| {
        Error::unsupported(format!("an extent of {extent} is too large for NVIDIA's libraries"))
    })
}

fn refuse(routine: &str, dtype: DType) -> Error {
    Error::unsupported(format!("{routine} of {dtype} is not supported on the GPU"))
}

/// The address of a factor of one, for sums of `dtype`. A complex number starts with its real part,
/// so one constant serves a real type and its complex one.
fn one(dtype: DType) -> *const c_void {
    static SINGLE: u128 = 1_f32.to_bits() as u128;
    static DOUBLE: u128 = 1_f64.to_bits() as u128;
    from_ref(if dtype.real() == DType::F64 { &DOUBLE } else { &SINGLE }).cast()
}

/// The buffers of one call, and where its work goes.
struct Call<'a> {
    stream: Stream<'a>,
    operands: &'a [Address],
    results: &'a [Address],
    pool: &'a Pool,
    scratch: &'a mut Scratch,
}

impl Call<'_> {
    fn scratch(&mut self, bytes: usize) -> Result<Address> {
        self.scratch.take(self.pool, bytes)
    }

    /// # Safety
    /// The buffers have the problem's types.
    unsafe fn run(&mut self, problem: &LibraryCall, algorithm: &dyn Algorithm) -> Result<()> {
        let bytes = algorithm.workspace_bytes();
        let workspace = if bytes == 0 { 0 } else { self.scratch(bytes)? };
        // SAFETY: the caller's promise.
        unsafe { self.aligned(problem, |call| algorithm.queue_with(call, workspace)) }
    }

    /// Does `work` on buffers that are aligned to [`VECTOR_BYTES`], using copies of any that are not.
    ///
    /// # Safety
    /// The buffers have the problem's types.
    unsafe fn aligned(
        &mut self,
        problem: &LibraryCall,
        work: impl FnOnce(&mut Call) -> Result<()>,
    ) -> Result<()> {
        let mut stand_ins = |buffers: &[Address], types: &[Type]| -> Result<Vec<Address>> {
            let stand_in = |(&buffer, of): (&Address, &Type)| match buffer % VECTOR_BYTES {
                0 => Ok(buffer),
                _ => self.scratch.take(self.pool, of.bytes()),
            };
            buffers.iter().zip(types).map(stand_in).collect()
        };
        let operands = &stand_ins(self.operands, &problem.operands)?;
        let results = &stand_ins(self.results, &problem.results)?;
        let stream = self.stream;
        let copy = |to: &[Address], from: &[Address], types: &[Type]| {
            // SAFETY: the caller's promise. A stand-in is its buffer, or a new one of that size.
            (0..to.len()).try_for_each(|i| unsafe { stream.copy(to[i], from[i], types[i].bytes()) })
        };
        copy(operands, self.operands, &problem.operands)?;
        work(&mut Call { stream, operands, results, pool: self.pool, scratch: self.scratch })?;
        copy(self.results, results, &problem.results)
    }
}

/// A product or a convolution, with one way of computing it.
trait Algorithm: Send + Sync {
    /// It differs from that of any other way.
    fn name(&self) -> String;

    fn workspace_bytes(&self) -> usize;

    /// # Safety
    /// The call's buffers have the problem's types and are aligned, and so is the workspace.
    unsafe fn queue_with(&self, call: &Call, workspace: Address) -> Result<()>;
}

type Lazy<T> = Once<Arc<T>>;

/// One GPU's handles to the libraries.
pub(crate) struct Libraries {
    roots: Vec<PathBuf>,
    /// Equal problems are planned once, for as long as some program holds them.
    prepared: Mutex<FxHashMap<LibraryCall, Weak<Prepared>>>,
    helpers: Arc<Helpers>,
    blas_lt: Lazy<matmul::BlasLt>,
    blas: Lazy<linalg::Blas>,
    solver: Lazy<linalg::Solver>,
    dnn: Lazy<cudnn::Dnn>,
    fft: Lazy<fft::Api>,
    gpu: Arc<Gpu>,
}

impl Drop for Libraries {
    fn drop(&mut self) {
        let handles = (take(&mut self.blas_lt), take(&mut self.blas), take(&mut self.solver));
        self.gpu.release((handles, take(&mut self.dnn)));
    }
}

impl Libraries {
    /// Libraries that will be looked for under `roots`, and then in the usual places.
    pub(crate) fn new(gpu: Arc<Gpu>, roots: &[PathBuf]) -> Arc<Self> {
        Arc::new(Self {
            roots: roots.to_vec(),
            prepared: Mutex::default(),
            helpers: Arc::new(Helpers::new(gpu.clone())),
            blas_lt: Lazy::default(),
            blas: Lazy::default(),
            solver: Lazy::default(),
            dnn: Lazy::default(),
            fft: Lazy::default(),
            gpu,
        })
    }

    fn get<'a, T>(
        &self,
        slot: &'a Lazy<T>,
        open: impl FnOnce(&[PathBuf]) -> Result<T>,
    ) -> Result<&'a Arc<T>> {
        slot.get_or_try(|| self.gpu.between_recordings(|| open(&self.roots)).map(Arc::new))
    }

    fn blas(&self) -> Result<&Arc<linalg::Blas>> {
        self.get(&self.blas, linalg::Blas::open)
    }

    fn solver(&self) -> Result<&Arc<linalg::Solver>> {
        self.get(&self.solver, linalg::Solver::open)
    }

    /// Accepts a problem if a library serves it and is installed. Nothing is loaded yet.
    pub(crate) fn prepare(self: &Arc<Self>, problem: &LibraryCall) -> Result<Arc<Prepared>> {
        let mut prepared = lock(&self.prepared);
        if let Some(known) = prepared.get(problem).and_then(Weak::upgrade) {
            return Ok(known);
        }
        let (dtype, name) = (problem.operands[0].dtype, problem.routine.name());
        let (served, package) = match problem.routine {
            Routine::MatMul(_) => (matmul::element_type(dtype).is_some(), Some(&matmul::PACKAGE)),
            Routine::Convolution(_) => {
                (convolution::element_type(dtype).is_some(), Some(&cudnn::PACKAGE))
            }
            Routine::Fft(_) => (linalg::TYPES.contains(&dtype), Some(&fft::PACKAGE)),
            Routine::Linalg { kind, column_major: true } => {
                (linalg::TYPES.contains(&dtype), linalg::Method::choose(kind, problem).package())
            }
            _ => return Err(Error::internal(format!("no library takes this form of {name}"))),
        };
        if !served {
            return Err(refuse(name, dtype));
        }
        package.map(|package| package.locate(&self.roots)).transpose()?;
        let (plan, libraries) = (Once::default(), self.clone());
        let new = Arc::new(Prepared { problem: problem.clone(), package, plan, libraries });
        if prepared.len() == prepared.capacity() {
            prepared.retain(|_, entry| entry.strong_count() > 0);
        }
        prepared.insert(problem.clone(), Arc::downgrade(&new));
        Ok(new)
    }

    /// The first of the algorithms that `suggest` gives or, with tuning, the best of several. It is
    /// told how many are wanted, and gives at least one.
    fn choose<A: Algorithm>(
        &self,
        problem: &LibraryCall,
        suggest: impl FnOnce(usize) -> Result<Vec<A>>,
    ) -> Result<A> {
        let gpu = &*self.gpu;
        let suggest = |wanted| gpu.between_recordings(|| suggest(wanted));
        if !gpu.toolchain.options().autotune {
            return Ok(suggest(1)?.swap_remove(0));
        }
        let mut algorithms = suggest(TUNED_SUGGESTIONS)?;
        let candidates = algorithms.iter().map(|algorithm| Candidate {
            name: algorithm.name(),
            workspace_bytes: algorithm.workspace_bytes(),
            run: Box::new(move |operands: &[Address], results: &[Address], workspace| {
                gpu.queue(|stream, scratch| {
                    let call = Call { stream, operands, results, pool: &gpu.pool, scratch };
                    // SAFETY: the tuner gives such buffers.
                    unsafe { algorithm.queue_with(&call, workspace) }
                })
            }),
        });
        let LibraryCall { routine, operands, results } = problem;
        let problem = Problem { name: format!("{routine:?}"), operands, results };
        let best = gpu.tune(&problem, &Vec::from_iter(candidates))?;
        Ok(algorithms.swap_remove(best))
    }

    fn product(&self, problem: &LibraryCall, product: &MatMul) -> Result<Box<dyn Algorithm>> {
        let library = self.get(&self.blas_lt, matmul::BlasLt::open)?;
        let choose = |product: &MatMul| {
            let product =
                matmul::Product::describe(library.clone(), product, problem.operands[0].dtype)?;
            self.choose(problem, |wanted| Arc::new(product).algorithms(wanted)).map(Box::new)
        };
        let (whole, activation) = (choose(product)?, product.epilogue.activation);
        // An algorithm may refuse the trial's shapes. But how much memory is free must choose nothing.
        let keeps_nan = || match whole.keeps_nan(&self.gpu) {
            Err(error) if error.kind() != ErrorKind::OutOfMemory => Ok(false),
            outcome => outcome,
        };
        if activation != Some(Activation::Relu) || keeps_nan()? {
            return Ok(whole);
        }
        let epilogue = Epilogue { activation: None, ..product.epilogue };
        let (sums, rest) =
            (MatMul { epilogue, ..*product }, Epilogue { activation, ..Epilogue::default() });
        Ok(Box::new(Finishing::new(&self.gpu, choose(&sums)?, rest, &problem.results[0])?))
    }

    fn convolution(&self, problem: &LibraryCall, conv: &Convolution) -> Result<Box<dyn Algorithm>> {
        let (library, dtype) = (self.get(&self.dnn, cudnn::Dnn::open)?, problem.operands[0].dtype);
        let choose = |problem: &LibraryCall, conv: &Convolution| {
            self.choose(problem, |wanted| convolution::engines(library, conv, dtype, wanted))
                .map(Box::new)
        };
        let whole = choose(problem, conv);
        if whole.is_ok() || !conv.epilogue.bias {
            return Ok(whole?);
        }
        let sums = Convolution { epilogue: Epilogue::default(), ..conv.clone() };
        let operands = problem.operands[..Epilogue::ADDEND].to_vec();
        let sums = choose(&LibraryCall { operands, ..problem.clone() }, &sums)?;
        Ok(Box::new(Finishing::new(&self.gpu, sums, conv.epilogue, &problem.results[0])?))
    }

    fn plan(&self, problem: &LibraryCall) -> Result<Plan> {
        self.gpu.context.enter()?;
        let first = &problem.operands[0];
        Ok(match &problem.routine {
            Routine::MatMul(product) => Plan::Product(self.product(problem, product)?),
            Routine::Convolution(conv) => Plan::Convolution(self.convolution(problem, conv)?),
            Routine::Fft(fft) => {
                let api = self.get(&self.fft, fft::Api::open)?.clone();
                let plan = || fft::Transform::plan(api, &self.helpers, fft, first);
                Plan::Transform(self.gpu.between_recordings(plan)?)
            }
            &Routine::Linalg { kind, .. } => {
                let method = linalg::Method::choose(kind, problem);
                method.warm(self)?;
                Plan::Linalg(method)
            }
            Routine::ArgSort(_) | Routine::RadixSort(_) => {
                return Err(Error::internal("sorting is not a library's"));
            }
        })
    }
}

enum Plan {
    Product(Box<dyn Algorithm>),
    Convolution(Box<dyn Algorithm>),
    Transform(fft::Transform),
    Linalg(linalg::Method),
}

/// A problem that was accepted. Once its algorithm is chosen, it never changes.
pub(crate) struct Prepared {
    problem: LibraryCall,
    package: Option<&'static Package>,
    plan: Once<Plan>,
    libraries: Arc<Libraries>,
}

impl Drop for Prepared {
    fn drop(&mut self) {
        // These plans can own memory and code on the GPU.
        if let Some(Plan::Convolution(_) | Plan::Transform(_)) = self.plan.get() {
            self.libraries.gpu.release(take(&mut self.plan));
        }
    }
}

impl Prepared {
    fn plan(&self) -> Result<&Plan> {
        self.plan.get_or_try(|| self.libraries.plan(&self.problem))
    }

    /// Chooses the algorithm on this thread, and not in the background.
    pub(crate) fn plan_now(&self) -> Result<()> {
        self.plan().map(drop)
    }

    /// About how much scratch memory a graph would hold for this call, if it can be part of one.
    pub(crate) fn recorded_scratch(&self) -> Option<usize> {
        match self.plan().ok()? {
            // Its workspace is limited.
            Plan::Product(_) => Some(0),
            Plan::Convolution(engine) => Some(engine.workspace_bytes()),
            Plan::Transform(transform) => Some(transform.scratch_bytes()),
            Plan::Linalg(method) => method.can_record().then_some(0),
        }
    }

    /// Queues the routine.
    ///
    /// # Safety
    /// The buffers are the GPU's memory, have the problem's types, and do not overlap.
    pub(crate) unsafe fn queue(&self, operands: &[Address], results: &[Address]) -> Result<()> {
        let (problem, plan, gpu) = (&self.problem, self.plan()?, &self.libraries.gpu);
        gpu.queue(|stream, scratch| {
            let call = &mut Call { stream, operands, results, pool: &gpu.pool, scratch };
            // SAFETY: the caller's promise.
            unsafe {
                match plan {
                    Plan::Product(chosen) | Plan::Convolution(chosen) => {
                        call.run(problem, &**chosen)
                    }
                    Plan::Transform(fft) => call.aligned(problem, |call| fft.queue(call)),
                    Plan::Linalg(method) => method.queue(&self.libraries, problem, call),
                }
            }
        })
    }
}
