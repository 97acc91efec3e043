//! Turns lane functions into kernels on a GPU, using every core.

use std::cmp::Reverse;

use fusee_kernel::lane;
use fusee_ptx::Arch;
use fusee_runtime::{Dump, Error, Result};

use crate::driver::{Function, Gpu};
use crate::parallel::{cores, in_parallel};

/// A kernel as text.
pub(crate) struct Source {
    name: String,
    ptx: String,
    pub(crate) blocks: u64,
    threads: u32,
}

impl Source {
    pub(crate) fn new(
        function: &lane::Function,
        name: String,
        arch: Arch,
        dump: Option<Dump>,
    ) -> Self {
        let ptx = fusee_ptx::entry(function, &name, arch);
        if let Some(dump) = dump {
            dump(&format!("{name}.lanes"), function);
            dump(&format!("{name}.ptx"), &format_args!("{}{ptx}", fusee_ptx::module_header(arch)));
        }
        Self { name, ptx, blocks: function.tasks, threads: function.warps * function.width }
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

/// Loads `sources`, and returns their kernels in order and the bytes of machine code.
///
/// The assembler takes milliseconds to start on a module and works through it on one thread, so
/// each core gets one module, and all get about the same amount of text.
pub(crate) fn load(gpu: &Gpu, sources: &[Source]) -> Result<(Vec<Function>, usize)> {
    let sizes: Vec<usize> = sources.iter().map(|source| source.ptx.len()).collect();
    let groups = balance(&sizes, cores());
    let modules = in_parallel(groups.len(), |group| {
        let mut ptx = fusee_ptx::module_header(gpu.arch);
        ptx.extend(groups[group].iter().map(|&index| sources[index].ptx.as_str()));
        let module = gpu.assemble(&ptx).map_err(|cause| {
            Error::new(cause.kind(), format!("the driver rejected a generated kernel: {cause}"))
        })?;
        let function = |&i: &usize| Ok((i, module.function(&sources[i].name, sources[i].threads)?));
        Ok((groups[group].iter().map(function).collect::<Result<Vec<_>>>()?, module.bytes))
    })?;
    let bytes = modules.iter().map(|(_, bytes)| bytes).sum();
    let mut functions: Vec<_> = modules.into_iter().flat_map(|(functions, _)| functions).collect();
    functions.sort_unstable_by_key(|&(index, _)| index);
    Ok((functions.into_iter().map(|(_, function)| function).collect(), bytes))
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
