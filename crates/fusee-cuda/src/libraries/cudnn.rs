//! cuDNN's graph interface: descriptors, the choice of an engine, and its execution.

use std::ffi::{c_char, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::sync::{Arc, Mutex};

use fusee_runtime::{Address, Result};

use super::{Algorithm, Call, matmul};
use crate::loader::{Handle, Owned, Package, c_text, entry_points, output, status_name};
use crate::lock;

pub(super) const PACKAGE: Package = Package {
    name: "cuDNN",
    wheel: "nvidia-cudnn-cu13",
    file: "libcudnn.so.9",
    companions: &[
        "libcudnn_graph.so.9",
        "libcudnn_engines_precompiled.so.9",
        "libcudnn_engines_runtime_compiled.so.9",
        "libcudnn_heuristic.so.9",
    ],
};

/// Statuses come in families of a thousand.
const STATUSES: &[(i32, &str)] = &[
    (1000, "not initialised"),
    (2000, "bad parameter"),
    (3000, "not supported"),
    (4000, "internal error"),
    (5000, "execution failed"),
];

const TYPE_HANDLE: u32 = 0;
pub(super) const TYPE_DATA_TYPE: u32 = 1;
const TYPE_BOOLEAN: u32 = 2;
const TYPE_INT64: u32 = 3;
const TYPE_FLOAT: u32 = 4;
const TYPE_DOUBLE: u32 = 5;
const TYPE_VOID_PTR: u32 = 6;
pub(super) const TYPE_CONVOLUTION_MODE: u32 = 7;
const TYPE_HEUR_MODE: u32 = 8;
pub(super) const TYPE_NAN_PROPAGATION: u32 = 10;
const TYPE_NUMERICAL_NOTE: u32 = 11;
pub(super) const TYPE_POINTWISE_MODE: u32 = 14;
const TYPE_BACKEND_DESCRIPTOR: u32 = 15;
const TYPE_BEHAVIOR_NOTE: u32 = 19;

const ENGINE_DESCRIPTOR: u32 = 2;
const ENGINECFG_DESCRIPTOR: u32 = 3;
const ENGINEHEUR_DESCRIPTOR: u32 = 4;
const EXECUTION_PLAN_DESCRIPTOR: u32 = 5;
const OPERATIONGRAPH_DESCRIPTOR: u32 = 15;
const VARIANT_PACK_DESCRIPTOR: u32 = 16;

const ENGINEHEUR_MODE: u32 = 200;
const ENGINEHEUR_OPERATION_GRAPH: u32 = 201;
const ENGINEHEUR_RESULTS: u32 = 202;
const ENGINECFG_ENGINE: u32 = 300;
const EXECUTION_PLAN_HANDLE: u32 = 400;
const EXECUTION_PLAN_ENGINE_CONFIG: u32 = 401;
const EXECUTION_PLAN_WORKSPACE_SIZE: u32 = 402;
const OPERATIONGRAPH_HANDLE: u32 = 800;
const OPERATIONGRAPH_OPS: u32 = 801;
const VARIANT_PACK_UNIQUE_IDS: u32 = 1000;
const VARIANT_PACK_DATA_POINTERS: u32 = 1001;
const VARIANT_PACK_WORKSPACE: u32 = 1003;
const ENGINE_GLOBAL_INDEX: u32 = 1301;
const ENGINE_NUMERICAL_NOTE: u32 = 1303;
const ENGINE_BEHAVIOR_NOTE: u32 = 1305;

const HEUR_MODE_FALLBACK: u32 = 2;
const HEUR_MODE_A: u32 = 3;

pub(super) const NOTE_TENSOR_CORE: u32 = 0;
pub(super) const NOTE_DOWN_CONVERT_INPUTS: u32 = 1;
pub(super) const NOTE_REDUCED_PRECISION_REDUCTION: u32 = 2;
pub(super) const NOTE_FFT: u32 = 3;
pub(super) const NOTE_NONDETERMINISTIC: u32 = 4;
pub(super) const NOTE_WINOGRAD: u32 = 5;
const NOTE_RUNTIME_COMPILATION: u32 = 0;

/// More than the library has of either kind.
const MOST_NOTES: usize = 16;

entry_points! {
    struct Api {
        create = "cudnnCreate"(handle: *mut Handle);
        destroy = "cudnnDestroy"(handle: Handle);
        set_stream = "cudnnSetStream"(handle: Handle, stream: Handle);
        last_error = "cudnnGetLastErrorString"(message: *mut c_char, capacity: usize);
        create_descriptor = "cudnnBackendCreateDescriptor"(kind: u32, descriptor: *mut Handle);
        destroy_descriptor = "cudnnBackendDestroyDescriptor"(descriptor: Handle);
        set = "cudnnBackendSetAttribute"(
            descriptor: Handle, name: u32, kind: u32, count: i64, values: *const c_void);
        get = "cudnnBackendGetAttribute"(
            descriptor: Handle, name: u32, kind: u32, capacity: i64, count: *mut i64,
            values: *mut c_void);
        finalize = "cudnnBackendFinalize"(descriptor: Handle);
        execute = "cudnnBackendExecute"(handle: Handle, plan: Handle, buffers: Handle);
    }
}

impl Api {
    fn describe(&self, status: i32) -> String {
        let mut message = [0 as c_char; 512];
        // SAFETY: the buffer keeps its last zero. This entry point returns nothing.
        let message = unsafe {
            (self.last_error)(message.as_mut_ptr(), message.len() - 1);
            c_text(message.as_ptr()).unwrap_or_default()
        };
        let family = status_name(STATUSES, status - status % 1000);
        format!("{family}: {}", message.replace('\n', "; "))
    }
}

/// The value of a descriptor's attribute.
pub(super) enum Value<'a> {
    Integers(&'a [usize]),
    Flag(bool),
    Float(f32),
    Double(f64),
    /// One of the library's enumerations, after its `TYPE_`.
    Choice(u32, u32),
    Descriptor(&'a Owned),
    Descriptors(&'a [Handle]),
    Library(&'a Owned),
    Addresses(&'a [Address]),
}

/// The library. A handle serves one thread at a time, and planning is slow, so it has its own.
pub(super) struct Dnn {
    api: Api,
    planner: Mutex<Owned>,
    executor: Mutex<Owned>,
}

impl Dnn {
    pub(super) fn open(roots: &[PathBuf]) -> Result<Self> {
        // Some engines open cuBLASLt by bare name, and then get the one that we chose.
        let _ = matmul::PACKAGE.open(roots);
        let api = Api::bind(&PACKAGE.open(roots)?, str::to_owned)?;
        // SAFETY: the entry points belong together.
        let handle = || unsafe { Owned::new(api.destroy, |h| api.create(h)).map(Mutex::new) };
        Ok(Self { planner: handle()?, executor: handle()?, api })
    }

    fn blank(&self, kind: u32) -> Result<Owned> {
        let api = &self.api;
        // SAFETY: the entry points belong together.
        unsafe { Owned::new(api.destroy_descriptor, |blank| api.create_descriptor(kind, blank)) }
    }

    /// Makes a finished descriptor. It must not outlive the descriptors that it names.
    pub(super) fn descriptor(&self, kind: u32, attributes: &[(u32, Value)]) -> Result<Owned> {
        fn parts<T>(kind: u32, values: &[T]) -> (u32, i64, *const c_void) {
            (kind, values.len() as i64, values.as_ptr().cast())
        }
        use std::slice::from_ref;
        let descriptor = self.blank(kind)?;
        for (name, value) in attributes {
            let (kind, count, values) = match value {
                Value::Integers(values) => parts(TYPE_INT64, values),
                Value::Flag(value) => parts(TYPE_BOOLEAN, from_ref(value)),
                Value::Float(value) => parts(TYPE_FLOAT, from_ref(value)),
                Value::Double(value) => parts(TYPE_DOUBLE, from_ref(value)),
                Value::Choice(kind, value) => parts(*kind, from_ref(value)),
                Value::Descriptor(other) => parts(TYPE_BACKEND_DESCRIPTOR, from_ref(&other.raw)),
                Value::Descriptors(others) => parts(TYPE_BACKEND_DESCRIPTOR, others),
                Value::Library(handle) => parts(TYPE_HANDLE, from_ref(&handle.raw)),
                Value::Addresses(values) => parts(TYPE_VOID_PTR, values),
            };
            // SAFETY: there are `count` values of this kind, which the library checks and copies.
            unsafe { self.api.set(descriptor.raw, *name, kind, count, values) }?;
        }
        // SAFETY: the descriptor is alive.
        unsafe { self.api.finalize(descriptor.raw) }?;
        Ok(descriptor)
    }

    /// Reads an attribute into `values`, and returns how many it has.
    ///
    /// # Safety
    /// `T` is the type that `kind` names. Descriptors among `values` are blank ones.
    unsafe fn read<T>(&self, of: &Owned, name: u32, kind: u32, values: &mut [T]) -> Result<usize> {
        let capacity = values.len() as i64;
        let values = if values.is_empty() { null_mut() } else { values.as_mut_ptr().cast() };
        // SAFETY: the caller's promise.
        output(|count| unsafe { self.api.get(of.raw, name, kind, capacity, count, values) })
            .map(|count| count as usize)
    }

    /// The configurations that a heuristic suggests, best first.
    fn suggestions(&self, heuristic: &Owned) -> Result<Vec<Owned>> {
        let (name, kind) = (ENGINEHEUR_RESULTS, TYPE_BACKEND_DESCRIPTOR);
        // SAFETY: with no room, this only counts.
        let count = unsafe { self.read::<Handle>(heuristic, name, kind, &mut []) }?;
        let mut found: Vec<Owned> =
            (0..count).map(|_| self.blank(ENGINECFG_DESCRIPTOR)).collect::<Result<_>>()?;
        let mut raw: Vec<Handle> = found.iter().map(|configuration| configuration.raw).collect();
        // SAFETY: these are blank configurations.
        found.truncate(unsafe { self.read(heuristic, name, kind, &mut raw) }?);
        Ok(found)
    }

    /// What is known of a configuration's engine.
    fn about(&self, configuration: &Owned) -> Result<About> {
        let (engine, mut number) = (self.blank(ENGINE_DESCRIPTOR)?, [0]);
        // SAFETY: the engine is blank, notes are C enumerations, and its number has 64 bits.
        unsafe {
            self.read(configuration, ENGINECFG_ENGINE, TYPE_BACKEND_DESCRIPTOR, &mut [engine.raw])?;
            self.read(&engine, ENGINE_GLOBAL_INDEX, TYPE_INT64, &mut number)?;
            let notes = |name, kind| -> Result<Vec<u32>> {
                let mut notes = vec![0; MOST_NOTES];
                self.read(&engine, name, kind, &mut notes).map(|count| notes.truncate(count))?;
                Ok(notes)
            };
            let behaviour = notes(ENGINE_BEHAVIOR_NOTE, TYPE_BEHAVIOR_NOTE)?;
            let numerical = notes(ENGINE_NUMERICAL_NOTE, TYPE_NUMERICAL_NOTE)?;
            Ok(About { number: number[0], numerical, behaviour })
        }
    }

    /// The first engines that the heuristics suggest for `operations` and that suit `wishes`.
    /// `parts` are the descriptors that the operations name.
    pub(super) fn engines(
        self: &Arc<Self>,
        operations: Vec<Owned>,
        parts: Vec<Owned>,
        wishes: &Wishes,
    ) -> Result<Vec<Engine>> {
        let handle = lock(&self.planner);
        let raw: Vec<Handle> = operations.iter().map(|operation| operation.raw).collect();
        let graph = self.descriptor(
            OPERATIONGRAPH_DESCRIPTOR,
            &[
                (OPERATIONGRAPH_OPS, Value::Descriptors(&raw)),
                (OPERATIONGRAPH_HANDLE, Value::Library(&handle)),
            ],
        )?;
        let sources: Arc<[Owned]> = [graph].into_iter().chain(operations).chain(parts).collect();
        let mut found = Vec::new();
        // Compiling a kernel takes longer than compiling the rest of most programs, so an engine
        // that does is the very last resort.
        let standards = [Standard::Wished, Standard::Precompiled, Standard::Any];
        let standards = standards.into_iter().take(if wishes.insists { 1 } else { 3 });
        for (standard, mode) in standards.flat_map(|s| [(s, HEUR_MODE_A), (s, HEUR_MODE_FALLBACK)])
        {
            let choosy = standard == Standard::Wished;
            let attributes = [
                (ENGINEHEUR_OPERATION_GRAPH, Value::Descriptor(&sources[0])),
                (ENGINEHEUR_MODE, Value::Choice(TYPE_HEUR_MODE, mode)),
            ];
            let Ok(heuristic) = self.descriptor(ENGINEHEUR_DESCRIPTOR, &attributes) else {
                continue;
            };
            let suggestions = self.suggestions(&heuristic).unwrap_or_default();
            let heuristic = Arc::new(heuristic);
            for (place, configuration) in suggestions.into_iter().enumerate() {
                let Ok(about) = self.about(&configuration) else { continue };
                let compiles = about.behaviour.contains(&NOTE_RUNTIME_COMPILATION);
                let is_last_resort =
                    wishes.preferred.is_some_and(|note| !about.numerical.contains(&note));
                if about.numerical.iter().any(|note| wishes.forbidden.contains(note))
                    || (choosy && is_last_resort)
                    || (compiles && standard != Standard::Any)
                {
                    continue;
                }
                let attributes = [
                    (EXECUTION_PLAN_HANDLE, Value::Library(&handle)),
                    (EXECUTION_PLAN_ENGINE_CONFIG, Value::Descriptor(&configuration)),
                ];
                // Only now does an engine look closely at the problem, and it may decline.
                let Ok(plan) = self.descriptor(EXECUTION_PLAN_DESCRIPTOR, &attributes) else {
                    continue;
                };
                let mut bytes = [0_usize];
                // SAFETY: the size is one 64-bit integer.
                unsafe { self.read(&plan, EXECUTION_PLAN_WORKSPACE_SIZE, TYPE_INT64, &mut bytes) }?;
                if choosy && bytes[0] > wishes.workspace_bytes {
                    continue;
                }
                found.push(Engine {
                    plan,
                    name: format!("cuDNN engine {}, suggestion {place}", about.number),
                    // Some engines look at the address even of an empty workspace.
                    workspace_bytes: bytes[0].max(1),
                    _sources: (configuration, heuristic.clone(), sources.clone()),
                    library: self.clone(),
                });
                if found.len() == wishes.count {
                    break;
                }
            }
            if !found.is_empty() {
                break;
            }
        }
        Ok(found)
    }
}

/// What is asked of an engine, until one is found.
#[derive(Clone, Copy, PartialEq)]
enum Standard {
    Wished,
    Precompiled,
    Any,
}

struct About {
    number: usize,
    numerical: Vec<u32>,
    behaviour: Vec<u32>,
}

/// Which engines are wanted.
pub(super) struct Wishes {
    /// How many, at most.
    pub(super) count: usize,
    /// Numerical notes that none may have.
    pub(super) forbidden: Vec<u32>,
    /// An engine that wants more workspace is a last resort.
    pub(super) workspace_bytes: usize,
    /// So is one that lacks this numerical note.
    pub(super) preferred: Option<u32>,
    /// Whether no engine is better than a last resort.
    pub(super) insists: bool,
}

/// Operations with their algorithm. Their tensors are numbered from 1: operands, then results.
pub(super) struct Engine {
    plan: Owned,
    name: String,
    workspace_bytes: usize,
    /// The descriptors that the plan was made from, in the order to destroy them.
    _sources: (Owned, Arc<Owned>, Arc<[Owned]>),
    library: Arc<Dnn>,
}

impl Algorithm for Engine {
    fn name(&self) -> String {
        self.name.clone()
    }

    fn workspace_bytes(&self) -> usize {
        self.workspace_bytes
    }

    unsafe fn queue_with(&self, call: &Call, workspace: Address) -> Result<()> {
        let Dnn { api, executor, .. } = &*self.library;
        let addresses = [call.operands, call.results].concat();
        let numbers: Vec<usize> = (1..=addresses.len()).collect();
        let buffers = self.library.descriptor(
            VARIANT_PACK_DESCRIPTOR,
            &[
                (VARIANT_PACK_DATA_POINTERS, Value::Addresses(&addresses)),
                (VARIANT_PACK_UNIQUE_IDS, Value::Integers(&numbers)),
                (VARIANT_PACK_WORKSPACE, Value::Addresses(&[workspace])),
            ],
        )?;
        let handle = lock(executor);
        // SAFETY: the caller's promise, and the lock makes the handle ours.
        unsafe {
            api.set_stream(handle.raw, call.stream.raw)?;
            api.execute(handle.raw, self.plan.raw, buffers.raw)
        }
    }
}
