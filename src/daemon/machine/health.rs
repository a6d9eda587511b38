//! Decides when to read the objects whose status has changed.

use super::messages::Effect;
use crate::daemon::backoff::doubled;
use crate::model::ObjectId;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// Controllers write a status in bursts, so a read waits this long for the rest.
const GATHER: Duration = Duration::from_millis(20);
/// The least time between two reads, so that a status that never rests costs little.
const REST: Duration = Duration::from_millis(300);
const MAX_REST: Duration = Duration::from_secs(30);
/// A little over the grace that a kind with no controller gets.
const STATUS_GRACE: Duration = Duration::from_millis(6500);

#[derive(Default)]
pub struct HealthQueue {
    /// False while the first pass may be about to read every object, which takes it far fewer requests.
    pub is_followed: bool,
    pub stale: BTreeSet<ObjectId>,
    /// No event comes for an object that never gets a status, so these are read again after their grace.
    pub awaiting_status: BTreeSet<ObjectId>,
    in_grace: Option<(Instant, BTreeSet<ObjectId>)>,
    read_at: Option<Instant>,
    rests_until: Option<Instant>,
    is_reading: bool,
    failures: u32,
}

impl HealthQueue {
    pub fn start_read(&mut self, now: Instant) -> Option<Effect> {
        if let Some((_, mut objects)) = self.in_grace.take_if(|(until, _)| *until <= now) {
            self.stale.append(&mut objects);
        }
        if self.in_grace.is_none() && !self.awaiting_status.is_empty() {
            self.in_grace = Some((now + STATUS_GRACE, std::mem::take(&mut self.awaiting_status)));
        }
        if self.is_followed && !self.is_reading && !self.stale.is_empty() {
            self.read_at.get_or_insert(self.rests_until.map_or(now, |until| until.max(now)) + GATHER);
        }
        self.read_at.take_if(|at| *at <= now)?;
        self.is_reading = true;
        Some(Effect::ReadHealth(std::mem::take(&mut self.stale).into_iter().collect()))
    }

    /// `still_stale` holds the objects that could not be read, and those that have changed again.
    pub fn read(&mut self, still_stale: Vec<ObjectId>, now: Instant) {
        let has_failed = still_stale.iter().any(|id| !self.stale.contains(id));
        self.failures = if has_failed { self.failures + 1 } else { 0 };
        self.stale.extend(still_stale);
        self.is_reading = false;
        self.rests_until = Some(now + doubled(REST, self.failures).min(MAX_REST));
    }

    pub fn next_wake(&self) -> Option<Instant> {
        self.read_at.into_iter().chain(self.in_grace.as_ref().map(|(until, _)| *until)).min()
    }
}
