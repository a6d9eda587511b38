//! Keeping the daemon's heap near what it uses. glibc otherwise holds on to each thread's busiest moment.

#![allow(unsafe_code)]

use std::sync::atomic::{AtomicBool, Ordering};

static HAS_GARBAGE: AtomicBool = AtomicBool::new(false);

/// Must be called before any thread starts.
pub fn tune() {
    // SAFETY: these only set numbers in the allocator, and no other thread is using it yet.
    #[cfg(target_env = "gnu")]
    unsafe {
        libc::mallopt(libc::M_ARENA_MAX, 2);
        // Left to itself this rises, and large replies then stay in the heap.
        libc::mallopt(libc::M_MMAP_THRESHOLD, 256 << 10);
    }
}

pub fn note_pass() {
    HAS_GARBAGE.store(true, Ordering::Relaxed);
}

/// Gives free pages back to the system, if a pass has ended since the last time.
pub fn trim() {
    if HAS_GARBAGE.swap(false, Ordering::Relaxed) {
        // SAFETY: it takes the allocator's own locks, and touches only free memory.
        #[cfg(target_env = "gnu")]
        unsafe {
            libc::malloc_trim(0);
        }
    }
}
