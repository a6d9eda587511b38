//! Refuses writes once the Lease may have passed to another agent.

use super::locked;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// Open while its holder may write.
#[derive(Clone)]
pub struct Fence(pub(super) Arc<Mutex<Option<Instant>>>);

impl Fence {
    pub fn is_closed(&self) -> bool {
        locked(&self.0).is_none_or(|until| Instant::now() >= until)
    }

    pub(super) fn renewed(&self, sent: Instant) {
        if let Some(until) = locked(&self.0).as_mut() {
            *until = sent + WRITING_TIME;
        }
    }

    pub(super) fn close(&self) {
        *locked(&self.0) = None;
    }
}

/// Shorter than the Lease's duration, so that a write sent at the last moment lands before a successor's.
pub const WRITING_TIME: Duration = Duration::from_secs(10);
