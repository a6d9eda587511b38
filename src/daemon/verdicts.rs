//! Keeps an owner's health current: it reads only the objects whose status has changed.

use super::SyncEvent;
use super::backoff::doubled;
use super::seat::{Due, Haste, Seat, State};
use crate::engine;
use crate::model::{ObjectId, Outcome};
use crate::plan::dependency;
use std::time::Duration;
use tokio::time::sleep;

/// Controllers write a status in bursts.
const GATHER: Duration = Duration::from_millis(20);
/// Between two reads, so that a status that never rests costs little.
const REST: Duration = Duration::from_millis(300);
const MAX_REST: Duration = Duration::from_secs(30);
/// A little over the grace that a kind with no controller gets.
const GRACE: Duration = Duration::from_millis(6500);

pub async fn run(seat: &Seat) {
    tokio::join!(judge_changes(seat), end_graces(seat));
}

async fn judge_changes(seat: &Seat) {
    let is_due = |state: &State| !state.unjudged.is_empty() && state.follows_health;
    let mut failures = 0;
    loop {
        let ctx = seat.until_some(|state| state.serving_job().filter(|_| is_due(state))).await;
        sleep(GATHER).await;
        let objects: Vec<_> = seat.update(|state| std::mem::take(&mut state.unjudged)).into_iter().collect();
        if Box::pin(engine::refresh_health(&ctx, &objects)).await {
            announce(seat);
        }
        seat.expect_status(seat.cache.awaiting_status());
        // Those that no newer event has queued could not be read.
        let mut unread = seat.cache.unjudged(objects);
        seat.update(|state| {
            unread.retain(|id| !state.unjudged.contains(id));
            failures = if unread.is_empty() { 0 } else { failures + 1 };
            state.unjudged.extend(unread);
        });
        sleep(doubled(REST, failures).min(MAX_REST)).await;
    }
}

/// No event comes for an object that never gets a status.
async fn end_graces(seat: &Seat) {
    loop {
        seat.until(|state| !state.awaiting.is_empty()).await;
        let expected = seat.update(|state| std::mem::take(&mut state.awaiting));
        sleep(GRACE).await;
        let still: Vec<_> = seat.cache.awaiting_status().into_iter().filter(|id| expected.contains(id)).collect();
        seat.update(|state| state.unjudged.extend(still));
    }
}

pub fn announce(seat: &Seat) {
    let Some(report) = seat.report() else { return };
    let (unready, is_settled) = (dependency::lacks_health(&report), report.health().is_settled());
    // A pass that fails is tried again in any case.
    let has_work = report.outcome != Outcome::Failed && seat.cache.verdicts_call_for_a_pass();
    seat.update(|state| {
        if has_work {
            state.want(Due::new(Haste::Prompt));
        }
        let Some(last) = &mut state.last else { return };
        last.unready = unready;
        // The rollout came right after all, so the failure need not wait for its retry.
        if is_settled && std::mem::take(&mut last.awaits_health) && state.running.is_none() {
            state.want(Due::new(Haste::Prompt));
        }
    });
    seat.tell(SyncEvent::Health(&report));
}

impl Seat {
    pub fn follow_health(&self) {
        if !self.read(|state| state.follows_health) {
            self.update(|state| state.follows_health = true);
        }
    }

    /// For when no pass has got as far as the objects.
    pub async fn fill_in_health(&self) {
        let Some(ctx) = self.read(State::serving_job) else { return };
        if let Err(problem) = Box::pin(engine::fill_in_health(&ctx)).await {
            tracing::debug!(sync = %self.owner, "health stays unknown: {problem}");
        }
        self.follow_health();
        self.expect_status(self.cache.awaiting_status());
        announce(self);
    }

    pub fn expect_status(&self, objects: Vec<ObjectId>) {
        if !objects.is_empty() {
            self.update(|state| state.awaiting.extend(objects));
        }
    }
}
