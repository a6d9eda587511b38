//! A request for a pass. Requests that come before the pass starts merge into one.

use crate::engine::ChangeDetection;
use std::time::Instant;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Request {
    /// The pass needs an answer of the source from this moment or later.
    pub since: Option<Instant>,
    /// The cheapest way of finding changes that the pass may use.
    pub detection: ChangeDetection,
    pub priority: Priority,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// Nobody is waiting for the pass.
    Routine,
    /// The pass goes before routine passes.
    Prompt,
    /// The request also ends a pass that waits or has stalled.
    Overtake,
    /// The request ends any pass.
    Interrupt,
}

impl Request {
    pub fn new(priority: Priority) -> Self {
        Self { since: None, detection: ChangeDetection::WatchCache, priority }
    }

    /// A person who asks for a pass may doubt the watches, so the pass lists the objects.
    pub fn by_user(now: Instant) -> Self {
        Self::new(Priority::Overtake).since(now).listing()
    }

    pub fn since(self, since: Instant) -> Self {
        Self { since: Some(since), ..self }
    }

    pub fn listing(self) -> Self {
        Self { detection: ChangeDetection::List, ..self }
    }

    pub fn with_priority(self, priority: Priority) -> Self {
        Self { priority, ..self }
    }

    pub(super) fn merge(self, other: Self) -> Self {
        Self {
            since: self.since.max(other.since),
            detection: self.detection.min(other.detection),
            priority: self.priority.max(other.priority),
        }
    }
}
