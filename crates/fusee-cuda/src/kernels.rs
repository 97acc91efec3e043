//! Turns lane functions into kernels on a GPU, using every core.

use std::cmp::Reverse;
use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};

use fusee_kernel::lane;
use fusee_ptx::Arch;
use fusee_runtime::{Dump, Error, Result, catch_panic};

use crate::driver::{Function, Gpu};

/// Lowering recurses through the operations of a fused group.
const STACK_BYTES: usize = 64 << 20;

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

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZero::get)
}

/// Calls `work` for each index below `count`, on the calling thread and as many more as help.
pub(crate) fn in_parallel<T: Send>(
    count: usize,
    work: impl Fn(usize) -> Result<T> + Sync,
) -> Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let share = || -> Vec<(usize, Result<T>)> {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        indices.take_while(|&i| i < count).map(|i| (i, catch_panic(|| work(i)))).collect()
    };
    let mut outcomes = std::thread::scope(|scope| {
        let threads = if count > 1 { cores().min(count) } else { 1 };
        let spawn =
            |_| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, share);
        let helpers: Vec<_> = (1..threads).flat_map(spawn).collect();
        let mut outcomes = share();
        outcomes.extend(helpers.into_iter().flat_map(|t| t.join().expect("panics are caught")));
        outcomes
    });
    outcomes.sort_unstable_by_key(|&(index, _)| index);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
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

    #[test]
    fn parallel_work_keeps_its_order_and_reports_a_panic() {
        assert_eq!(in_parallel(100, Ok).unwrap(), Vec::from_iter(0..100));
        let failed = in_parallel(9, |index| if index == 5 { panic!("five") } else { Ok(()) });
        assert!(failed.unwrap_err().message().contains("five"));
    }
}
