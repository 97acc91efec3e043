//! Segments of the process's own memory.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};

use super::MemorySource;
use crate::{Address, Result};

const HUGE_PAGE: usize = 2 << 20;
/// Any process can have this much, so a small one never reads its limits.
const SURELY_AVAILABLE: usize = 64 << 20;

/// The bytes in the segments of all pools.
static MAPPED: AtomicUsize = AtomicUsize::new(0);
/// The system grants mappings beyond this, and then kills the process that uses them.
static CAPACITY: LazyLock<usize> =
    LazyLock::new(|| capacity(&|path| std::fs::read_to_string(path).ok()).unwrap_or(usize::MAX));

/// The machine's memory or its control group's share of that, and the swap space.
fn capacity(read: &dyn Fn(&str) -> Option<String>) -> Option<usize> {
    let machine = read("/proc/meminfo")?;
    let figure = |name: &str| {
        let text = machine.lines().find_map(|line| line.strip_prefix(name)?.strip_suffix("kB"))?;
        text.trim().parse::<usize>().ok()?.checked_mul(1024)
    };
    let groups = read("/proc/self/cgroup").unwrap_or_default();
    let own = groups.lines().find_map(|line| line.strip_prefix("0::")).unwrap_or_default();
    let folders = std::path::Path::new(own).ancestors();
    let files = folders.map(|folder| format!("/sys/fs/cgroup{}/memory.max", folder.display()));
    let files = files.chain(["/sys/fs/cgroup/memory/memory.limit_in_bytes".to_owned()]);
    let limits = files.filter_map(|file| read(&file)?.trim().parse().ok());
    limits.fold(figure("MemTotal:")?, usize::min).checked_add(figure("SwapTotal:")?)
}

/// Anonymous mappings, which go straight back to the system when released.
pub struct HostMemory;

impl MemorySource for HostMemory {
    fn alignment(&self) -> usize {
        64
    }

    fn granularity(&self) -> usize {
        64 << 10
    }

    fn acquire(&self, bytes: usize) -> Result<Option<Address>> {
        let total = MAPPED.load(Ordering::Relaxed).saturating_add(bytes);
        if total > SURELY_AVAILABLE && total > *CAPACITY {
            return Ok(None);
        }
        let (access, kind) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
        // SAFETY: a new anonymous mapping, at an address of the system's choice, aliases nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, access, kind, -1, 0) };
        if start == libc::MAP_FAILED {
            return Ok(None);
        }
        MAPPED.fetch_add(bytes, Ordering::Relaxed);
        // Huge pages cut the faults of a first run, and the TLB misses of every run. Segments of
        // small blocks go without, since most of such a segment may never be touched.
        #[cfg(target_os = "linux")]
        if bytes > HUGE_PAGE {
            // SAFETY: advice on our own mapping changes none of its contents.
            unsafe { libc::madvise(start, bytes, libc::MADV_HUGEPAGE) };
        }
        Ok(Some(start as Address))
    }

    unsafe fn release(&self, address: Address, bytes: usize) {
        // SAFETY: the caller hands back a whole mapping that nothing uses.
        unsafe { libc::munmap(address as *mut libc::c_void, bytes) };
        MAPPED.fetch_sub(bytes, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_tightest_control_group_bounds_the_capacity() {
        let with_outer_limit = |limit: &'static str| {
            capacity(&|path| match path {
                "/proc/meminfo" => Some("MemTotal:  100 kB\nSwapTotal:  1 kB\n".into()),
                "/proc/self/cgroup" => Some("0::/outer/inner\n".into()),
                "/sys/fs/cgroup/outer/inner/memory.max" => Some("max\n".into()),
                "/sys/fs/cgroup/outer/memory.max" => Some(limit.into()),
                _ => None,
            })
        };
        assert_eq!(with_outer_limit("4096\n"), Some(5 << 10));
        assert_eq!(with_outer_limit("max\n"), Some(101 << 10));
    }
}
