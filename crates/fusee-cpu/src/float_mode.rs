//! The thread's floating-point mode: rounding, subnormals and traps.

use std::marker::PhantomData;

use control::{STANDARD, STICKY_FLAGS, read, write};

/// Puts the thread in the mode that kernels assume, and restores the old one when dropped.
pub(crate) struct StandardFloatMode {
    saved: u32,
    /// The mode belongs to one thread.
    not_send: PhantomData<*const ()>,
}

impl StandardFloatMode {
    pub(crate) fn enter() -> Self {
        Self { saved: switch_to(STANDARD), not_send: PhantomData }
    }

    /// Runs foreign code in the old mode. Whatever mode it leaves is then the one to restore.
    pub(crate) fn suspend<R>(&mut self, foreign: impl FnOnce() -> R) -> R {
        switch_to(self.saved);
        let result = foreign();
        self.saved = switch_to(STANDARD);
        result
    }
}

impl Drop for StandardFloatMode {
    fn drop(&mut self) {
        switch_to(self.saved);
    }
}

/// Sets the mode and gives the old one. Writing stalls the processor, so it is avoided.
fn switch_to(mode: u32) -> u32 {
    let old = read();
    if (old ^ mode) & !STICKY_FLAGS != 0 {
        write(mode);
    }
    old
}

/// The register MXCSR.
#[cfg(target_arch = "x86_64")]
mod control {
    use std::arch::asm;

    /// Rounding to nearest, subnormals kept and every exception masked.
    pub const STANDARD: u32 = 0x1f80;
    /// The bits that record past exceptions and change no result.
    pub const STICKY_FLAGS: u32 = 0x3f;

    pub fn read() -> u32 {
        let mut mode = 0u32;
        // SAFETY: stores four bytes into `mode`.
        unsafe { asm!("stmxcsr [{}]", in(reg) &raw mut mode, options(nostack, preserves_flags)) };
        mode
    }

    pub fn write(mode: u32) {
        // SAFETY: `mode` is the standard mode or one that this thread had, so no reserved bit is set.
        unsafe { asm!("ldmxcsr [{}]", in(reg) &raw const mode, options(nostack)) };
    }
}

/// The register FPCR.
#[cfg(target_arch = "aarch64")]
mod control {
    use std::arch::asm;

    /// Rounding to nearest, subnormals and the payloads of NaNs kept, IEEE's `f16`, and no traps.
    pub const STANDARD: u32 = 0;
    /// Past exceptions are recorded in another register.
    pub const STICKY_FLAGS: u32 = 0;

    pub fn read() -> u32 {
        let mode: u64;
        // SAFETY: it only reads the register.
        unsafe { asm!("mrs {}, fpcr", out(reg) mode, options(nostack, preserves_flags)) };
        mode as u32
    }

    pub fn write(mode: u32) {
        // SAFETY: `mode` is the standard mode or one that this thread had.
        unsafe { asm!("msr fpcr, {}", in(reg) u64::from(mode), options(nostack, preserves_flags)) };
    }
}

#[cfg(test)]
mod tests {
    use std::hint::black_box;

    use super::*;

    #[test]
    fn keeps_subnormals_and_restores_the_callers_mode() {
        const FLUSHING: u32 =
            STANDARD | if cfg!(target_arch = "x86_64") { 0x8040 } else { 1 << 24 };
        let halved = || black_box(black_box(f32::MIN_POSITIVE) * 0.5).to_bits();
        write(FLUSHING);
        let mut guard = StandardFloatMode::enter();
        let suspended = guard.suspend(halved);
        let inside = halved();
        drop(guard);
        let outside = halved();
        write(STANDARD);
        assert_eq!((suspended, inside, outside), (0, 1 << 22, 0));
    }
}
