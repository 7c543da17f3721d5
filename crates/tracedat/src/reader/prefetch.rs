//! A hint to the processor's cache.
//!
//! The hardware follows a few dozen sequential streams by itself. A merge of hundreds of CPUs has two for each, and
//! without hints nearly every event would wait for memory twice.

/// Asks for the cache line of `items[index]`. The index may be out of bounds.
#[allow(unsafe_code)]
#[inline(always)]
pub(super) fn prefetch<T>(items: &[T], index: usize) {
    let _address = items.as_ptr().wrapping_add(index);
    // SAFETY: a prefetch never faults and changes nothing that a program can see, and x86-64 always has SSE.
    #[cfg(target_arch = "x86_64")]
    unsafe {
        std::arch::x86_64::_mm_prefetch(_address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    // SAFETY: as above.
    #[cfg(target_arch = "aarch64")]
    unsafe {
        std::arch::asm!("prfm pldl1keep, [{}]", in(reg) _address, options(nostack, preserves_flags, readonly));
    }
}
