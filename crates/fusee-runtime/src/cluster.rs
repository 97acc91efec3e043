//! A job of several processes, and the devices that the others have.

use std::mem::MaybeUninit;
use std::sync::Arc;

use fusee_plan::{Plan, Target};

use crate::{Address, Code, Device, DeviceInfo, Dump, Error, Pool, Queue, Result};

/// Values that all the processes of a job can see. Each key is written once.
pub trait Store: Send + Sync {
    /// Publishes a value.
    fn put(&self, key: &str, value: &[u8]) -> Result<()>;

    /// Waits, for a limited time, until some process has published `key`.
    fn get(&self, key: &str) -> Result<Vec<u8>>;
}

/// This process's place in a job of several.
pub struct Cluster {
    /// The number of this process.
    pub process: usize,
    /// How many there are.
    pub processes: usize,
    /// Where they find each other.
    pub store: Box<dyn Store>,
}

impl Cluster {
    /// The devices of the whole job, by process, given this one's `own` of the same `kind`. All
    /// processes must call this, and wait here for each other.
    pub fn devices(self: &Arc<Self>, kind: &str, own: &[&Arc<Queue>]) -> Result<Vec<Arc<Queue>>> {
        let key = |process| format!("devices/{kind}/{process}");
        let model = |queue: &Queue| {
            let DeviceInfo { name, compute_capability, .. } = queue.device().info();
            let (major, minor) = compute_capability.unwrap_or_default();
            format!("{major}.{minor} {name}")
        };
        // A process may have only some of its machine's GPUs, so their numbers are told too.
        let line =
            |queue: &&Arc<Queue>| format!("{} {}\n", queue.device().info().ordinal, model(queue));
        self.store.put(&key(self.process), own.iter().map(line).collect::<String>().as_bytes())?;
        let mut all = Vec::new();
        for process in 0..self.processes {
            if process == self.process {
                all.extend(own.iter().copied().cloned());
                continue;
            }
            let listed = self.store.get(&key(process))?;
            for line in String::from_utf8_lossy(&listed).lines() {
                let (ordinal, theirs) = line.split_once(' ').unwrap_or_default();
                // Devices that differ could be given plans that differ, and would not meet.
                let twin = own.iter().find(|queue| model(queue) == theirs);
                let (twin, ordinal) = twin.zip(ordinal.parse().ok()).ok_or_else(|| {
                    Error::unsupported(format!(
                        "process {process} has another kind of device ({theirs})"
                    ))
                })?;
                let info = DeviceInfo { ordinal, ..twin.device().info().clone() };
                let (cluster, twin) = (Arc::clone(self), Arc::clone(twin));
                all.push(Queue::new(Remote { cluster, process, info, twin }));
            }
        }
        Ok(all)
    }
}

/// Stands for a device of another process. It can be assigned to a program, and nothing else.
pub struct Remote {
    /// The job that both processes are in.
    pub cluster: Arc<Cluster>,
    /// The process that has the device.
    pub process: usize,
    info: DeviceInfo,
    /// A device of this process of the same kind, which answers the compiler's questions.
    twin: Arc<Queue>,
}

impl Remote {
    fn refuse<T>(&self) -> Result<T> {
        Err(Error::invalid(format!("the device belongs to process {}", self.process)))
    }
}

impl Device for Remote {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn target(&self) -> &Target {
        self.twin.device().target()
    }

    fn load(&self, _: &Plan, _: Option<Dump>) -> Result<Box<dyn Code>> {
        self.refuse()
    }

    fn pool(&self) -> &Pool {
        self.twin.device().pool()
    }

    unsafe fn upload(&self, _: Address, _: &[u8]) -> Result<()> {
        self.refuse()
    }

    unsafe fn download(&self, _: &mut [MaybeUninit<u8>], _: Address) -> Result<()> {
        self.refuse()
    }

    unsafe fn copy(&self, _: Address, _: Address, _: usize) -> Result<()> {
        self.refuse()
    }

    fn remote(&self) -> Option<&Remote> {
        Some(self)
    }
}
