//! Keeping the daemon's heap near what it uses. glibc otherwise holds on to each thread's busiest moment.

#![allow(unsafe_code)]

use crate::cluster::locked;
use std::sync::Mutex;
use std::time::{Duration, Instant};

/// The connections that a pass has opened stay for a minute.
const AFTERMATH: Duration = Duration::from_secs(90);

static LAST_PASS: Mutex<Option<Instant>> = Mutex::new(None);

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
    *locked(&LAST_PASS) = Some(Instant::now());
}

/// Gives free pages back to the system, if a pass has ended lately.
pub fn trim() {
    let last = *locked(&LAST_PASS);
    if last.is_some_and(|at| at.elapsed() < AFTERMATH) {
        // SAFETY: it takes the allocator's own locks, and touches only free memory.
        #[cfg(target_env = "gnu")]
        unsafe {
            libc::malloc_trim(0);
        }
    }
}
