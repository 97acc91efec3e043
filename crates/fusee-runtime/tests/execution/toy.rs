//! A device whose kernels are a few fixed operations on one `u32`, and helpers to drive it.

use std::mem::MaybeUninit;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use fusee_graph::{DType, Location, Type};
use fusee_plan::{Base, Output, POLL, Place, Plan, Step, Target};
use fusee_runtime::*;

/// `(x, y)`: `y = x + 1`.
pub const INCREMENT: usize = 0;
/// `(x, y, p)`: `p = x != y`.
pub const DIFFERS: usize = 1;
/// `()`: waits for the device's gate to open.
pub const WAIT: usize = 2;
/// `()`: fails.
pub const FAIL: usize = 3;
/// `()`: a resident loop that polls and makes its call 0, three times.
pub const THRICE: usize = 4;

pub struct Probe {
    pub gate: Event,
    pub downloads: AtomicUsize,
    pub recordings: AtomicUsize,
    /// Kernels issued singly, and replays.
    pub launches: AtomicUsize,
}

/// With `is_host` false it behaves as a GPU does: it has fences, and it records.
#[derive(Clone)]
struct Toy {
    info: DeviceInfo,
    pool: Pool,
    probe: Arc<Probe>,
}

impl Device for Toy {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn target(&self) -> &Target {
        &Target::CPU
    }

    fn load(&self, _: &Plan, _: Option<Dump>) -> Result<Box<dyn Code>> {
        Ok(Box::new(self.clone()))
    }

    fn pool(&self) -> &Pool {
        &self.pool
    }

    unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: the caller's promise, as for every address here.
        unsafe { self.copy(to, from.as_ptr() as Address, from.len()) }
    }

    unsafe fn download(&self, to: &mut [MaybeUninit<u8>], from: Address) -> Result<()> {
        self.probe.downloads.fetch_add(1, SeqCst);
        // SAFETY: as above.
        unsafe { self.copy(to.as_mut_ptr() as Address, from, to.len()) }
    }

    unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: as above.
        unsafe { (to as *mut u8).copy_from_nonoverlapping(from as *const u8, bytes) };
        Ok(())
    }

    fn fence(&self) -> Result<Option<Box<dyn Fence>>> {
        Ok((!self.info.is_host).then(|| Box::new(self.clone()) as _))
    }
}

impl Fence for Toy {
    fn wait(&self) -> Result<()> {
        Ok(())
    }
}

impl Toy {
    fn compute(&self, kernel: usize, args: &[Address]) -> Result<()> {
        let cell = |position: usize| args[position] as *mut u32;
        match kernel {
            // SAFETY: every place in these tests holds a `u32`.
            INCREMENT => unsafe { *cell(1) = (*cell(0)).wrapping_add(1) },
            // SAFETY: as above.
            DIFFERS => unsafe { *cell(2) = u32::from(*cell(0) != *cell(1)) },
            WAIT => self.probe.gate.wait()?,
            _ => return Err(Error::invalid("the kernel failed")),
        }
        Ok(())
    }
}

impl Code for Toy {
    fn size(&self) -> usize {
        0
    }

    unsafe fn kernel(
        &self,
        kernel: usize,
        args: &[Address],
        host: &mut dyn FnMut(u32) -> Result<()>,
    ) -> Result<()> {
        if kernel == THRICE {
            return [POLL, 0].repeat(3).into_iter().try_for_each(host);
        }
        self.probe.launches.fetch_add(1, SeqCst);
        self.compute(kernel, args)
    }

    unsafe fn routine(&self, _: usize, operands: &[Address], results: &[Address]) -> Result<()> {
        self.compute(INCREMENT, &[operands[0], results[0]])
    }

    fn recorder(&self) -> Option<&dyn Recorder> {
        (!self.info.is_host).then_some(self)
    }
}

impl Recorder for Toy {
    fn can_record(&self, step: &Step) -> bool {
        matches!(step, Step::Kernel { kernel: INCREMENT | DIFFERS, .. })
    }

    unsafe fn record(&self, nodes: &[Node], _: Address) -> Result<Box<dyn Recording>> {
        self.probe.recordings.fetch_add(1, SeqCst);
        Ok(Box::new(Tape(self.clone(), nodes.to_vec())))
    }
}

struct Tape(Toy, Vec<Node>);

impl Tape {
    fn play(&self, nodes: &[Node]) -> Result<()> {
        // SAFETY: every place in these tests holds a `u32`.
        let read = |at: &Address| unsafe { *(*at as *const u32) };
        nodes.iter().try_for_each(|node| match &node.work {
            Work::Kernel { kernel, args } => self.0.compute(*kernel, args),
            Work::While { predicate, body } => std::iter::repeat(body)
                .take_while(|_| read(predicate) != 0)
                .try_for_each(|body| self.play(body)),
            Work::Repeat { trips, body } => (0..*trips).try_for_each(|_| self.play(body)),
            Work::Case { index, branches } => {
                self.play(&branches[(read(index) as usize).min(branches.len() - 1)])
            }
            other => Err(Error::internal(format!("{other:?} was recorded"))),
        })
    }
}

impl Recording for Tape {
    unsafe fn replay(&self) -> Result<()> {
        self.0.probe.launches.fetch_add(1, SeqCst);
        self.play(&self.1)
    }
}

#[derive(Clone)]
pub struct Bench {
    pub queue: Arc<Queue>,
    pub probe: Arc<Probe>,
}

impl Bench {
    pub fn new(is_host: bool) -> Self {
        let [downloads, recordings, launches] = Default::default();
        let probe = Arc::new(Probe { gate: Event::pending(), downloads, recordings, launches });
        let (memory, compute_capability) = (None, None);
        let info =
            DeviceInfo { name: "toy".into(), ordinal: 0, is_host, memory, compute_capability };
        Self {
            queue: Queue::new(Toy { info, pool: Pool::new(HostMemory), probe: probe.clone() }),
            probe,
        }
    }

    pub fn load(&self, plan: Plan) -> Executable {
        Executable::load(plan, &[&self.queue], &(), None).unwrap()
    }

    pub fn number(&self, value: u32) -> Buffer {
        Buffer::from_host(&self.queue, word(), &value.to_ne_bytes()[..].into()).unwrap()
    }

    pub fn run(&self, executable: &Executable, buffers: &[&Buffer]) -> Result<Buffer> {
        let arguments: Vec<_> =
            buffers.iter().map(|&buffer| Argument { buffer, keep: false }).collect();
        let call = Call { queue: &self.queue, arguments: &arguments, context: &() };
        Ok(executable.execute(&[call])?.remove(0).results.remove(0))
    }
}

pub fn value(buffer: &Buffer) -> u32 {
    u32::from_ne_bytes(buffer.to_host().unwrap().try_into().unwrap())
}

pub fn word() -> Type {
    Type::scalar(DType::U32)
}

pub const fn at(base: Base) -> Place {
    Place { base, offset: 0, bytes: 4 }
}

pub fn kernel(kernel: usize, args: &[Place]) -> Step {
    Step::Kernel { kernel, args: args.to_vec(), calls: Vec::new(), location: Location::default() }
}

/// A brief plan of one result, which starts as its donated first parameter.
pub fn in_place(parameters: usize, steps: Vec<Step>) -> Plan {
    Plan {
        parameters: vec![word(); parameters],
        results: vec![Output { ty: word(), reuses: Some(0) }],
        arena_bytes: 4,
        steps,
        work: Some(1),
        ..Plan::default()
    }
}

/// The same plan, but too long for its caller's thread.
pub fn queued(plan: Plan) -> Plan {
    Plan { work: None, ..plan }
}
