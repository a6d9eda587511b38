//! What is counted for the metrics.

use crate::model::{Outcome, Time};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use std::time::Duration;

pub const OUTCOMES: [Outcome; 4] = [Outcome::Succeeded, Outcome::Failed, Outcome::Held, Outcome::Skipped];
const PASS_SECONDS: [f64; 11] = [0.01, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5, 10.0, 30.0, 120.0, 300.0];

pub type Labels = Vec<(&'static str, String)>;
pub type Counters = Family<Labels, Counter>;

/// The counts of one owner.
#[derive(Clone, Copy, Default)]
pub struct SyncCounters {
    /// In the order of `OUTCOMES`.
    pub(super) passes: [u64; 4],
    pub(super) repaired: u64,
    pub(super) unrepaired: u64,
    pub(super) last_success: Option<Time>,
    pub last_duration: Duration,
}

impl SyncCounters {
    pub(super) fn count_pass(&mut self, outcome: Outcome, finished: Time, took: Duration) {
        for (count, counted) in self.passes.iter_mut().zip(OUTCOMES) {
            *count += u64::from(counted == outcome);
        }
        if outcome == Outcome::Succeeded {
            self.last_success = Some(finished);
        }
        self.last_duration = took;
    }

    pub(super) fn count_drift(&mut self, repaired: bool) {
        *(if repaired { &mut self.repaired } else { &mut self.unrepaired }) += 1;
    }
}

/// The counts of the whole process.
pub struct Totals {
    pub(super) pass_seconds: Histogram,
    pub(super) notifications: Counters,
}

impl Default for Totals {
    fn default() -> Self {
        let totals = Self { pass_seconds: Histogram::new(PASS_SECONDS), notifications: Counters::default() };
        // A series that first appears at 1 shows no increase.
        for result in ["delivered", "failed"] {
            totals.notifications.get_or_create(&vec![("result", result.into())]).inc_by(0);
        }
        totals
    }
}

impl Totals {
    pub(super) fn pass_took(&self, took: Duration) {
        self.pass_seconds.observe(took.as_secs_f64());
    }

    pub fn count_notification(&self, delivered: bool) {
        let result = if delivered { "delivered" } else { "failed" };
        self.notifications.get_or_create(&vec![("result", result.into())]).inc();
    }
}
