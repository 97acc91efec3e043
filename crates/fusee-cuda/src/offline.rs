//! A plan's kernels as one file of PTX or machine code. It takes no GPU.

use std::sync::Arc;

use fusee_plan::Plan;
use fusee_ptx::Arch;
use fusee_runtime::{Dump, Result};
use fusee_toolchain::{Image, Toolchain};

use crate::generate::generate;
use crate::kernels::module_text;
use crate::parallel::in_parallel;

/// Shows `dump` each kernel, as a lane function and as PTX.
pub fn show(plan: &Plan, arch: Arch, dump: Dump) -> Result<()> {
    generate(plan, arch, None, Some(dump)).map(drop)
}

/// One module of PTX.
pub fn ptx(toolchain: &Toolchain, plan: &Plan, arch: Arch) -> Result<String> {
    Ok(module_text(&generate(plan, arch, toolchain.options().print, None)?.sources, arch))
}

/// That module, assembled.
pub fn cubin(toolchain: &Toolchain, plan: &Plan, arch: Arch) -> Result<Arc<[u8]>> {
    toolchain.assemble(&ptx(toolchain, plan, arch)?, arch, false, None)
}

/// A cubin for each of `archs`, each generated for that card, and PTX for later cards.
pub fn fatbin(toolchain: &Toolchain, plan: &Plan, archs: &[Arch]) -> Result<Vec<u8>> {
    let archs = distinct(archs);
    let cubins = in_parallel(archs.len(), |index| cubin(toolchain, plan, archs[index]))?;
    let ptx = archs.last().map(|newest| ptx(toolchain, plan, newest.portable())).transpose()?;
    let cubins = cubins.iter().map(|cubin| &**cubin);
    let images = cubins.chain(ptx.as_ref().map(String::as_bytes)).map(Image::new);
    toolchain.bundle(&images.collect::<Result<Vec<_>>>()?)
}

/// One of each, the oldest first.
pub(crate) fn distinct(archs: &[Arch]) -> Vec<Arch> {
    let mut archs = archs.to_vec();
    archs.sort_unstable();
    archs.dedup();
    archs
}
