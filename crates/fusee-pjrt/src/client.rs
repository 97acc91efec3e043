//! Clients: one for the CPU and one for the GPUs.

use std::sync::{Arc, LazyLock, Mutex, PoisonError};

use fusee::Options;
use fusee::internal::{self, Cluster, Error, Result, STABLEHLO_VERSION};

use crate::abi::{Handle, NamedValue, Out, Span, Text, entries};
use crate::cluster::{self, Callbacks};
use crate::device::Device;
use crate::host::Hooks;
use crate::memory::Memory;

/// A client lasts as long as the process, with its devices and memories, so that everything else
/// may point to them freely. Asking for a platform again gives the same client.
pub struct Client {
    pub platform: &'static str,
    version: String,
    /// The number of this process in its job.
    process: usize,
    /// Those of the whole job, by id.
    pub devices: Vec<&'static Device>,
    pub own_devices: Vec<&'static Device>,
    memories: Vec<&'static Memory>,
    pub hooks: Hooks,
}

static CLIENTS: Mutex<Vec<&'static Client>> = Mutex::new(Vec::new());

/// The clients so far.
pub fn all() -> Vec<&'static Client> {
    CLIENTS.lock().unwrap_or_else(PoisonError::into_inner).clone()
}

impl Client {
    fn open(
        clients: &mut Vec<&'static Client>,
        platform: &str,
        options: &Options,
        hooks: Hooks,
        cluster: Option<&Arc<Cluster>>,
    ) -> Result<&'static Client> {
        if let Some(client) = clients.iter().find(|client| client.platform == platform) {
            return Ok(client);
        }
        let (platform, inner, host) = match platform {
            "cpu" => ("cpu", fusee::Client::cpu(options)?, None),
            "cuda" => {
                let inner = fusee::Client::cuda(options)?;
                (
                    "cuda",
                    inner,
                    Some(Self::open(clients, "cpu", options, hooks, cluster)?.own_devices[0]),
                )
            }
            _ => return Err(Error::invalid(format!("`{platform}` is neither `cpu` nor `cuda`"))),
        };
        let process = cluster.map_or(0, |cluster| cluster.process);
        let all = match cluster {
            Some(cluster) => internal::all_devices(&inner, cluster, platform)?,
            None => inner.devices().to_vec(),
        };
        let devices = (0..).zip(all).map(|(id, device)| Device::new(id, process, device, host));
        let devices: Vec<_> = devices.collect();
        let own_devices = Vec::from_iter(devices.iter().copied().filter(|device| device.is_own()));
        let memories = own_devices.iter().flat_map(|device| device.memories()).copied().collect();
        // JAX looks for "cuda" in the version, and keys its compilation cache by all of it.
        let version = format!("fusee {} {platform}", env!("CARGO_PKG_VERSION"));
        let client = Box::leak(Box::new(Self {
            platform,
            version,
            process,
            own_devices,
            devices,
            memories,
            hooks,
        }));
        clients.push(client);
        Ok(client)
    }

    pub fn device(&self, id: i64) -> Result<&'static Device> {
        let device = self.devices.iter().find(|device| i64::from(device.id) == id);
        device.copied().ok_or_else(|| Error::invalid(format!("there is no device {id}")))
    }
}

entries!(
    fn plugin_attributes(attributes: Out<Span<NamedValue>>) {
        static ATTRIBUTES: LazyLock<[NamedValue; 1]> = LazyLock::new(|| {
            [NamedValue::integers("stablehlo_current_version", &STABLEHLO_VERSION)]
        });
        attributes.write(Span::of(&*ATTRIBUTES));
    }

    fn create(given: Span<NamedValue>, store: Callbacks, client: Out<&'static Client>) {
        let (mut platform, mut hooks) = (String::from("cpu"), Hooks::default());
        let (mut options, mut process, mut processes) = (Options::from_env()?, 0, 1);
        // Options that are meant for XLA do no harm.
        for option in given.iter() {
            match &*option.name {
                b"platform" => platform = option.as_text()?,
                b"cpu_devices" => {
                    options = options.with_cpu_devices(option.as_integer()?.max(0) as usize);
                }
                b"visible_devices" => {
                    let ordinals = option.as_integers()?.iter();
                    options = options.with_gpus(ordinals.flat_map(|&n| usize::try_from(n)));
                }
                b"node_id" => process = option.as_integer()?,
                b"num_nodes" => processes = option.as_integer()?,
                b"library_dirs" => {
                    let dirs = option.as_text()?;
                    let dirs = std::env::split_paths(&dirs).filter(|dir| dir.is_absolute());
                    options = dirs.fold(options, Options::with_cuda_dir);
                }
                _ => hooks.accept(option)?,
            }
        }
        options = memory_fraction()?.into_iter().fold(options, Options::with_gpu_memory_fraction);
        let mut clients = CLIENTS.lock().unwrap_or_else(PoisonError::into_inner);
        let cluster = cluster::enter(*store, process, processes)?;
        // A job on GPUs has a client for the CPU too, and needs no MPI.
        let needs_mpi = clients.is_empty() && platform == "cpu";
        client.write(Client::open(&mut clients, &platform, &options, hooks, cluster.as_ref())?);
        cluster.filter(|_| needs_mpi).inspect(|cluster| internal::mpi::join(cluster));
    }

    fn process_index(client: &'static Client, index: Out<i32>) {
        index.write(client.process as i32);
    }

    fn platform_name(client: &'static Client, name: Out<Text>) {
        name.write(Text::text(client.platform));
    }

    fn platform_version(client: &'static Client, version: Out<Text>) {
        version.write(Text::text(&client.version));
    }

    fn devices(client: &'static Client, devices: Out<Span<&'static Device>>) {
        devices.write(Span::of(&client.devices));
    }

    fn own_devices(client: &'static Client, devices: Out<Span<&'static Device>>) {
        devices.write(Span::of(&client.own_devices));
    }

    fn own_device(client: &'static Client, ordinal: i32, device: Out<Handle<Device>>) {
        let absent = || Error::invalid(format!("this process has no device {ordinal}"));
        let found = client.own_devices.iter().find(|device| device.ordinal() == *ordinal);
        device.write(Handle::to(found.ok_or_else(absent)?));
    }

    fn device_by_id(client: &'static Client, id: i32, device: Out<Handle<Device>>) {
        device.write(Handle::to(client.device((*id).into())?));
    }

    fn memories(client: &'static Client, memories: Out<Span<&'static Memory>>) {
        memories.write(Span::of(&client.memories));
    }

    fn default_assignment(
        client: &'static Client,
        replicas: i32,
        partitions: i32,
        capacity: usize,
        ids: *mut i32,
    ) {
        let count = *replicas as usize * *partitions as usize;
        let devices = client.devices.get(..count).filter(|_| count <= *capacity);
        let devices =
            devices.ok_or_else(|| Error::invalid(format!("too few devices for {count}")))?;
        for (position, device) in devices.iter().enumerate() {
            // SAFETY: the caller's array has room for `capacity` ids.
            unsafe { ids.add(position).write(device.id) };
        }
    }
);

/// The share of a GPU's memory that XLA's settings allow. XLA takes it at once; to us it is a cap.
fn memory_fraction() -> Result<Option<f64>> {
    let names = ["XLA_CLIENT_MEM_FRACTION", "XLA_PYTHON_CLIENT_MEM_FRACTION"];
    let mut values = names.iter().filter_map(|name| Some((name, std::env::var(name).ok()?)));
    let Some((name, text)) = values.find(|(_, text)| !text.is_empty()) else { return Ok(None) };
    let fraction = text.trim().parse().ok().filter(|&fraction: &f64| fraction > 0.0);
    let error = || Error::invalid(format!("{name} must be a positive number, not `{text}`"));
    fraction.map(Some).ok_or_else(error)
}
