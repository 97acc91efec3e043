//! The public interface, as a user meets it. `FUSEE_TEST_DEVICE=cuda` runs it on a GPU.

mod buffers;
mod builder;
mod examples;
mod faults;
mod feeds;
mod kernels;
mod saved;

use std::path::PathBuf;

use fusee::{Buffer, Builder, Client, DType, Device, Options, Result, Shape, Value};

fn on_gpu() -> bool {
    std::env::var_os("FUSEE_TEST_DEVICE").is_some_and(|name| name == "cuda")
}

/// With no cache, and the tools beside the assembler that `FUSEE_TEST_PTXAS` names, if any.
fn options() -> Options {
    let options = Options::from_env().unwrap().with_cache(fusee::Cache::Off);
    let assembler = std::env::var_os("FUSEE_TEST_PTXAS").map(PathBuf::from);
    assembler.iter().filter_map(|path| path.parent()).fold(options, Options::with_cuda_dir)
}

/// Whether NVIDIA's tools are missing. With `FUSEE_TEST_TOOLS` set, that is a failure.
fn lacks_tools() -> bool {
    let toolchain = fusee::internal::toolchain(&options());
    let Err(why) = toolchain.find(fusee_toolchain::Tool::Ptxas) else { return false };
    assert!(std::env::var_os("FUSEE_TEST_TOOLS").is_none(), "{why}");
    eprintln!("left out: {why}");
    true
}

/// A device whose memory and feeds no other test uses.
fn device() -> Device {
    let client = if on_gpu() { Client::cuda(&options()) } else { Client::cpu(&options()) };
    client.unwrap().devices()[0].clone()
}

fn i32s(dims: &[usize]) -> Shape {
    Shape::new(DType::I32, dims)
}

/// Runs a program of no parameters.
fn evaluate(build: impl FnOnce(&mut Builder) -> Result<Vec<Value>>) -> Vec<Buffer> {
    let mut b = Builder::new("test");
    let results = build(&mut b).unwrap();
    device().compile(&b.finish(&results).unwrap()).unwrap().run(&[]).unwrap()
}

#[track_caller]
fn assert_refused<T: std::fmt::Debug>(outcome: Result<T>, expected: &str) {
    let message = outcome.unwrap_err().to_string();
    assert!(message.contains(expected), "{message}");
}

/// A new folder, which is removed on drop.
struct Folder(PathBuf);

impl Folder {
    fn new(name: &str) -> Self {
        let path = std::env::temp_dir().join(format!("fusée {name} {}", std::process::id()));
        std::fs::create_dir(&path).unwrap();
        Self(path)
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        _ = std::fs::remove_dir_all(&self.0);
    }
}

#[test]
fn every_handle_may_be_shared_between_threads() {
    use fusee::{Error, Executable, Infeed, Outfeed, Program, Saved, Target, cuda};
    fn shared<T: Send + Sync + std::fmt::Debug + 'static>() {}
    shared::<(Client, Device, Buffer, Executable, Program, Saved, Target, Error, Builder)>();
    shared::<(Infeed, Outfeed, Options, cuda::Assembler, cuda::Module, cuda::Kernel)>();

    let device = device();
    let buffer = std::thread::spawn(move || device.upload(&[1], &[7]).unwrap()).join().unwrap();
    assert_eq!(buffer.to_vec::<i32>().unwrap(), [7]);
}

#[test]
fn a_wrong_option_is_named_where_it_is_used() {
    assert_refused(Client::cpu(&options().with_threads(0)), "threads must be from 1");
    assert_refused(Client::cpu(&options().with_cpu_devices(0)), "CPU devices, not 0");
    assert_refused(Client::cpu(&options().with_disabled_pass("fusion")), "`fusion` is not one");
    for fraction in [0.0, -1.0, f64::NAN] {
        let options = options().with_gpu_memory_fraction(fraction);
        assert_refused(Client::cuda(&options), &format!("must be positive, not {fraction}"));
    }
    if on_gpu() {
        assert_eq!(Client::cuda(&options().with_gpus([0])).unwrap().devices().len(), 1);
        assert_refused(Client::cuda(&options().with_gpus([999])), "the GPUs [999] are asked for");
    }
}
