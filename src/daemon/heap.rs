//! Keeping the daemon's heap near what it uses. glibc otherwise holds on to each thread's busiest moment.

#![allow(unsafe_code)]

use std::time::{Duration, Instant};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

/// One push starts many passes, which have all ended by then.
const SETTLING: Duration = Duration::from_secs(2);
/// The connections that a pass has opened stay for a minute.
const AFTERMATH: Duration = Duration::from_secs(90);
const PERIOD: Duration = Duration::from_secs(5);

static PASS_ENDED: Notify = Notify::const_new();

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
    PASS_ENDED.notify_one();
}

/// Never returns. Gives free pages back to the system soon after a pass, and now and then for a while.
pub async fn keep_trimmed() {
    let mut until = Instant::now();
    loop {
        if timeout(PERIOD, PASS_ENDED.notified()).await.is_ok() {
            until = Instant::now() + AFTERMATH;
            sleep(SETTLING).await;
        }
        if Instant::now() < until {
            // SAFETY: it takes the allocator's own locks, and touches only free memory.
            #[cfg(target_env = "gnu")]
            unsafe {
                libc::malloc_trim(0);
            }
        }
    }
}
