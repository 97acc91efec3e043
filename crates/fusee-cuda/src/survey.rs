//! What this machine has of NVIDIA's: the driver, its cards and the libraries.

use std::path::PathBuf;
use std::sync::Arc;

use fusee_ptx::Arch;
use fusee_runtime::{DeviceInfo, Result};
use fusee_toolchain::{Toolchain, Version};

use crate::driver::Driver;
use crate::libraries::PACKAGES;
use crate::loader::Package;
use crate::nccl;

/// A shared library that loads.
pub struct Found {
    /// Its file.
    pub path: PathBuf,
    /// Its version. A driver's is the newest release of CUDA that it serves.
    pub version: Version,
}

/// A card that can be used.
pub struct Card {
    /// Its name and memory.
    pub info: DeviceInfo,
    /// Its architecture.
    pub arch: Arch,
}

/// The driver, and each card that it lists or why that cannot be used.
pub fn driver(toolchain: &Arc<Toolchain>) -> Result<(Found, Vec<Result<Card>>)> {
    let driver = Driver::start(toolchain)?;
    let card =
        |ordinal| driver.open(ordinal).map(|gpu| Card { info: gpu.info.clone(), arch: gpu.arch });
    let found = Found { path: driver.build.path.clone(), version: driver.build.version };
    Ok((found, (0..driver.devices).map(card).collect()))
}

/// Each library that a program may need, by name. It opens them all.
pub fn libraries(toolchain: &Toolchain) -> Vec<(&'static str, Result<Found>)> {
    let roots = toolchain.dirs();
    let maths = PACKAGES.iter().map(|package| (package.name, library(package, roots)));
    maths.chain([(nccl::PACKAGE.name, collectives(roots))]).collect()
}

fn collectives(roots: &[PathBuf]) -> Result<Found> {
    let mut number = 0;
    // SAFETY: NCCL declares this entry point with this type, and the output is valid.
    unsafe {
        let version: unsafe extern "C" fn(*mut u32) -> i32 =
            nccl::PACKAGE.open(roots)?.symbol("ncclGetVersion")?;
        version(&mut number);
    }
    let version = Version(number / 10_000, number / 100 % 100, number % 100);
    Ok(Found { path: nccl::PACKAGE.locate(roots)?, version })
}

fn library(package: &Package, roots: &[PathBuf]) -> Result<Found> {
    let stem = package.file.trim_start_matches("lib").split('.').next().unwrap_or_default();
    // SAFETY: each library declares this entry point, with this type.
    let property: unsafe extern "C" fn(u32, *mut u32) -> i32 =
        unsafe { package.open(roots)?.symbol(&format!("{stem}GetProperty")) }?;
    let [major, minor, patch] = [0, 1, 2].map(|which| {
        let mut value = 0;
        // SAFETY: the output is valid, and stays zero on a failure.
        unsafe { property(which, &mut value) };
        value
    });
    Ok(Found { path: package.locate(roots)?, version: Version(major, minor, patch) })
}
