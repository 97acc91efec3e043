//! The machine code that a saved executable carries.
//!
//! Loading such an executable compiles its program again, which is quick but for assembling. Each
//! kernel is then found here by the digest of its PTX. So code that another release generated, or
//! that is for another card, can never be run by mistake: it is just not found.

use std::sync::Arc;

use fusee_graph::Routine;
use fusee_plan::Plan;
use fusee_ptx::Arch;
use fusee_runtime::{Error, Result};
use fusee_toolchain::{Image, Jit, Toolchain};
use xxhash_rust::xxh3::xxh3_128;

use crate::driver::Module;
use crate::generate::generate;
use crate::kernels::{self, Cubin};
use crate::libraries::helper_sources;
use crate::offline::distinct;
use crate::record::steering_text;
use crate::{Cuda, lock};

/// A plan's kernels, assembled for some architectures.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Precompiled(Vec<Cubin>);

/// Keeps adopted kernels on their GPU, for a program to find.
pub struct Adopted {
    _modules: Vec<Arc<Module>>,
}

impl Precompiled {
    /// Assembles `plan` for each of `archs`, with `ptxas`.
    pub fn new(toolchain: &Toolchain, plan: &Plan, archs: &[Arch]) -> Result<Self> {
        Self::assemble(toolchain, None, plan, &distinct(archs))
    }

    fn assemble(
        toolchain: &Toolchain,
        driver: Option<&dyn Jit>,
        plan: &Plan,
        archs: &[Arch],
    ) -> Result<Self> {
        let mut cubins = Vec::new();
        for &arch in archs {
            let generated = generate(plan, arch, toolchain.options().print, None)?;
            cubins.extend(kernels::assemble(toolchain, driver, arch, &generated.sources, Ok)?);

            let steering = steering_text(arch);
            let code = toolchain.assemble(&steering, arch, false, driver)?;
            let kernels = vec![(xxh3_128(steering.as_bytes()), String::new())];
            cubins.push(Cubin { code, kernels, is_support: true });
            let mut routines = plan.routines.iter().map(|call| &call.routine);
            if routines.any(|routine| matches!(routine, Routine::Linalg { .. } | Routine::Fft(_))) {
                let support = |cubin| Ok(Cubin { is_support: true, ..cubin });
                cubins.extend(kernels::assemble(
                    toolchain,
                    driver,
                    arch,
                    &helper_sources(arch),
                    support,
                )?);
            }
        }
        Ok(Self(cubins))
    }

    /// The stored form: for each cubin, its code, its table and a flag. A table has a digest and a
    /// name for each kernel. Each field is preceded by its length, as eight little-endian bytes.
    pub fn to_bytes(&self) -> Vec<u8> {
        let mut bytes = Vec::new();
        for Cubin { code, kernels, is_support } in &self.0 {
            let mut table = Vec::new();
            for (digest, name) in kernels {
                put(&mut table, &digest.to_le_bytes());
                put(&mut table, name.as_bytes());
            }
            put(&mut bytes, code);
            put(&mut bytes, &table);
            put(&mut bytes, &[u8::from(*is_support)]);
        }
        bytes
    }

    /// Reads what [`Precompiled::to_bytes`] wrote.
    pub fn from_bytes(mut bytes: &[u8]) -> Result<Self> {
        let mut cubins = Vec::new();
        while !bytes.is_empty() {
            let damaged = || Error::invalid("the saved GPU code is damaged");
            cubins.push(take_cubin(&mut bytes).ok_or_else(damaged)?);
        }
        Ok(Self(cubins))
    }
}

fn put(bytes: &mut Vec<u8>, field: &[u8]) {
    bytes.extend((field.len() as u64).to_le_bytes());
    bytes.extend(field);
}

fn take<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = u64::from_le_bytes(bytes.split_off(..8)?.try_into().ok()?);
    bytes.split_off(..usize::try_from(length).ok()?)
}

fn take_cubin(bytes: &mut &[u8]) -> Option<Cubin> {
    let (code, mut table, mut kernels) = (take(bytes)?.into(), take(bytes)?, Vec::new());
    while !table.is_empty() {
        let digest = u128::from_le_bytes(take(&mut table)?.try_into().ok()?);
        kernels.push((digest, str::from_utf8(take(&mut table)?).ok()?.to_owned()));
    }
    Some(Cubin { code, kernels, is_support: take(bytes)? == [1] })
}

impl Cuda {
    /// Assembles `plan` for this GPU, as running it would.
    pub fn precompile(&self, plan: &Plan) -> Result<Precompiled> {
        Precompiled::assemble(&self.gpu.toolchain, Some(&*self.gpu), plan, &[self.gpu.arch])
    }

    /// Loads those cubins that this GPU can run. While the result lives, a program that has their
    /// kernels does not assemble them.
    #[must_use]
    pub fn adopt(&self, precompiled: &Precompiled) -> Adopted {
        let gpu = &self.gpu;
        let load = |cubin: &Cubin| {
            let Ok(Image::Cubin(code, target)) = Image::new(&cubin.code) else { return None };
            // Machine code runs on the later cards of its own generation only.
            let fits = target.on(gpu.arch).is_ok() && target.number / 10 == gpu.arch.number() / 10;
            if cubin.is_support
                && cubin.kernels.iter().all(|(digest, _)| gpu.loaded.get(*digest).is_some())
            {
                return None;
            }
            // An older driver may still refuse it.
            let module = fits.then(|| gpu.load_module(code))?.ok()?;
            gpu.loaded.insert(cubin, &module);
            lock(&gpu.support).extend(cubin.is_support.then(|| module.clone()));
            Some(module)
        };
        Adopted { _modules: precompiled.0.iter().filter_map(load).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_stored_form_reads_back_and_a_cut_one_is_refused() {
        let kernels = vec![(7, "kernel0".to_owned()), (u128::MAX, "argsort1".to_owned())];
        let saved =
            Precompiled(vec![Cubin { code: Arc::from(*b"code"), kernels, is_support: true }]);
        let bytes = saved.to_bytes();
        assert_eq!(Precompiled::from_bytes(&bytes).unwrap(), saved);
        assert!((1..bytes.len()).all(|cut| Precompiled::from_bytes(&bytes[..cut]).is_err()));
    }
}
