//! Turns lane functions into kernels on a GPU, using every core, and each only once.

use std::cmp::Reverse;
use std::sync::{Arc, Mutex, Weak};

use fusee_kernel::lane;
use fusee_ptx::{Arch, PrintFrom};
use fusee_runtime::{Dump, Error, Result};
use fusee_toolchain::{Jit, Toolchain};
use rustc_hash::{FxHashMap, FxHashSet};
use xxhash_rust::xxh3::Xxh3;

use crate::driver::{Function, Gpu, Module};
use crate::lock;
use crate::parallel::{cores, in_parallel};

/// A kernel as text.
pub(crate) struct Source {
    name: String,
    ptx: String,
    /// Equal for kernels that differ only in name, length and number of blocks.
    digest: u128,
    pub(crate) blocks: u64,
    threads: u32,
    /// See [`lane::Function::length`].
    length: Option<u64>,
    /// The shared memory that its launch must give it.
    shared: u32,
    /// Whether it was dumped. A profile must then show it under its own name.
    dumped: bool,
}

impl Source {
    pub(crate) fn new(
        function: &lane::Function,
        name: String,
        arch: Arch,
        dump: Option<Dump>,
    ) -> Self {
        Self::printing(function, name, arch, None, dump)
    }

    /// Equal for sources that do the same in the same way.
    pub(crate) fn identity(&self) -> String {
        format!("{:032x} in {} blocks of {}", self.digest, self.blocks, self.threads)
    }

    pub(crate) fn printing(
        function: &lane::Function,
        name: String,
        arch: Arch,
        print: Option<PrintFrom>,
        dump: Option<Dump>,
    ) -> Self {
        let ptx = fusee_ptx::printing_entry(function, &name, arch, print);
        if let Some(dump) = dump {
            dump(&format!("{name}.lanes"), function);
            dump(&format!("{name}.ptx"), &format_args!("{}{ptx}", fusee_ptx::module_header(arch)));
        }
        let shared = if function.scratch > fusee_ptx::STATIC_SHARED { function.scratch } else { 0 };
        let mut digest = Xxh3::with_seed(shared.into());
        ptx.split(&name).for_each(|piece| digest.update(piece.as_bytes()));
        let (digest, threads) = (digest.digest128(), function.warps * function.width);
        Self {
            name,
            ptx,
            digest,
            blocks: function.tasks,
            length: function.length,
            threads,
            shared,
            dumped: dump.is_some(),
        }
    }
}

/// An assembled module, with the digest and name of each kernel in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Cubin {
    pub(crate) code: Arc<[u8]>,
    pub(crate) kernels: Vec<(u128, String)>,
    /// Whether its kernels are the device's own, which no program holds and any may come to need.
    pub(crate) is_support: bool,
}

/// The kernels that are loaded on a GPU, by digest. They stay for as long as a program has them.
#[derive(Default)]
pub(crate) struct Loaded(Mutex<FxHashMap<u128, (Weak<Module>, String)>>);

impl Loaded {
    pub(crate) fn get(&self, digest: u128) -> Option<(Arc<Module>, String)> {
        lock(&self.0)
            .get(&digest)
            .and_then(|(module, name)| Some((module.upgrade()?, name.clone())))
    }

    /// Offers the kernels of `cubin`, which is loaded as `module`, to later programs.
    pub(crate) fn insert(&self, cubin: &Cubin, module: &Arc<Module>) {
        let mut loaded = lock(&self.0);
        if loaded.len() + cubin.kernels.len() > loaded.capacity() {
            loaded.retain(|_, (module, _)| module.strong_count() > 0);
            let room = loaded.len();
            loaded.reserve(room);
        }
        let entry =
            |(digest, name): &(_, String)| (*digest, (Arc::downgrade(module), name.clone()));
        loaded.extend(cubin.kernels.iter().map(entry));
    }
}

/// Deals items of these sizes into at most `most` groups, each to the lightest, largest first.
fn balance(sizes: &[usize], most: usize) -> Vec<Vec<usize>> {
    let mut order: Vec<usize> = (0..sizes.len()).collect();
    order.sort_by_key(|&item| Reverse(sizes[item]));
    let mut groups = vec![(0, Vec::new()); most.min(sizes.len())];
    for item in order {
        let (load, items) = groups.iter_mut().min_by_key(|(load, _)| *load).expect("one at least");
        *load += sizes[item];
        items.push(item);
    }
    groups.into_iter().map(|(_, items)| items).collect()
}

/// The text of one module that holds `sources`.
pub(crate) fn module_text<'a>(sources: impl IntoIterator<Item = &'a Source>, arch: Arch) -> String {
    let mut ptx = fusee_ptx::module_header(arch);
    ptx.extend(sources.into_iter().map(|source| source.ptx.as_str()));
    ptx
}

/// Assembles one of each of `sources`, and gives each cubin to `then` on the thread that made it.
///
/// The assembler takes milliseconds to start on a module and works through it on one thread, so
/// there is at most one module for each core, and all get about the same amount of text. Once the
/// largest kernel decides the time, more modules would only slow it.
pub(crate) fn assemble<'a, T: Send>(
    toolchain: &Toolchain,
    driver: Option<&dyn Jit>,
    arch: Arch,
    sources: impl IntoIterator<Item = &'a Source>,
    then: impl Fn(Cubin) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let mut seen = FxHashSet::default();
    let sources: Vec<_> =
        sources.into_iter().filter(|s| seen.insert(s.digest) || s.dumped).collect();
    let sizes: Vec<usize> = sources.iter().map(|source| source.ptx.len()).collect();
    let (total, largest) = (sizes.iter().sum::<usize>(), sizes.iter().max().map_or(1, |&n| n));
    let useful = (3 * total).div_ceil(2 * largest);
    let groups = balance(&sizes, if sizes.len() > 1 { cores().min(useful) } else { 1 });
    in_parallel(groups.len(), |group| {
        let members = groups[group].iter().map(|&index| sources[index]);
        let code = (toolchain.assemble(&module_text(members.clone(), arch), arch, false, driver))
            .map_err(|why| {
            Error::new(why.kind(), format!("cannot assemble a kernel: {why}"))
        })?;
        let kernels = members.map(|source| (source.digest, source.name.clone())).collect();
        then(Cubin { code, kernels, is_support: false })
    })
}

/// Loads `sources`, and returns their kernels in order and the bytes of machine code.
pub(crate) fn load(gpu: &Gpu, sources: &[Source]) -> Result<(Vec<Function>, usize)> {
    let known = |source: &Source| gpu.loaded.get(source.digest).filter(|_| !source.dumped);
    let known: Vec<_> = sources.iter().map(known).collect();
    let missing = sources.iter().zip(&known).filter(|(_, known)| known.is_none()).map(|(s, _)| s);
    let fresh = assemble(&gpu.toolchain, Some(gpu), gpu.arch, missing, |cubin| {
        let module = gpu.load_module(&cubin.code)?;
        gpu.loaded.insert(&cubin, &module);
        Ok((cubin.kernels, module))
    })?;

    let mut homes: FxHashMap<u128, Vec<_>> = FxHashMap::default();
    for (kernels, module) in &fresh {
        kernels
            .iter()
            .for_each(|(digest, name)| homes.entry(*digest).or_default().push((module, name)));
    }
    let (mut functions, mut counted, mut bytes) = (Vec::new(), FxHashSet::default(), 0);
    gpu.context.enter()?;
    for (source, known) in sources.iter().zip(&known) {
        let (module, name) =
            known.as_ref().map(|(module, name)| (module, name)).unwrap_or_else(|| {
                let equals = &homes[&source.digest];
                *equals.iter().find(|(_, name)| **name == source.name).unwrap_or(&equals[0])
            });
        let mut function = module.function(name, source.threads)?.with_shared(source.shared)?;
        function.length = source.length;
        functions.push(function);
        bytes += if counted.insert(Arc::as_ptr(module)) { module.bytes } else { 0 };
    }
    Ok((functions, bytes))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_large_kernel_gets_a_module_to_itself() {
        assert_eq!(balance(&[2, 9, 3, 1, 2], 2), [vec![1], vec![2, 0, 4, 3]]);
        assert_eq!(balance(&[5], 16), [[0]]);
    }
}
