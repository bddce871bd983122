//! XLA's threads flush subnormal numbers to zero, and ours do not. Left alone, a row's bits
//! would depend on which thread took it.

use std::arch::asm;

/// Holds the thread in the IEEE default mode, which Rust assumes, until it is dropped.
pub struct DefaultFloatMode(Control);

impl DefaultFloatMode {
    pub fn enter() -> Self {
        Self(swap(DEFAULT))
    }
}

impl Drop for DefaultFloatMode {
    fn drop(&mut self) {
        swap(self.0);
    }
}

#[cfg(target_arch = "x86_64")]
type Control = u32;
#[cfg(target_arch = "x86_64")]
const DEFAULT: Control = 0x1f80;

#[cfg(target_arch = "x86_64")]
fn swap(new: Control) -> Control {
    let mut old = 0;
    // SAFETY: both pointers are to local values. `new` is the default or what XLA had set.
    unsafe {
        asm!("stmxcsr [{}]", "ldmxcsr [{}]", in(reg) &mut old, in(reg) &new, options(nostack))
    };
    old
}

#[cfg(target_arch = "aarch64")]
type Control = u64;
#[cfg(target_arch = "aarch64")]
const DEFAULT: Control = 0;

#[cfg(target_arch = "aarch64")]
fn swap(new: Control) -> Control {
    let old;
    // SAFETY: touches no memory. `new` is the default or what XLA had set.
    unsafe { asm!("mrs {}, fpcr", "msr fpcr, {}", out(reg) old, in(reg) new, options(nostack)) };
    old
}
