//! Hints about memory. They change no result, and do nothing where the system lacks them.
#![allow(unsafe_code)]

/// Starts to bring the entry at `index`, which may be out of bounds, into the cache.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables))]
pub fn prefetch(numbers: &[f64], index: usize) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 processor has the instruction, and it never faults.
    unsafe {
        use std::arch::x86_64::{_MM_HINT_T1, _mm_prefetch};
        _mm_prefetch::<_MM_HINT_T1>(numbers.as_ptr().wrapping_add(index).cast());
    }
}

/// Asks for huge pages under a large output, as NumPy does. Faulting in fresh memory page by
/// page takes longer than computing what goes there.
#[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
pub fn prefer_huge_pages(output: &mut [f64]) {
    #[cfg(target_os = "linux")]
    {
        const HUGE_PAGE: usize = 1 << 21;
        let skipped = output.as_ptr().align_offset(HUGE_PAGE).min(output.len());
        let rest = &mut output[skipped..];
        if size_of_val(rest) >= HUGE_PAGE {
            let length = size_of_val(rest) / HUGE_PAGE * HUGE_PAGE;
            // SAFETY: the range lies within `output`, and this advice leaves its contents alone.
            unsafe { libc::madvise(rest.as_mut_ptr().cast(), length, libc::MADV_HUGEPAGE) };
        }
    }
}
