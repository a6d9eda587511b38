//! The cached verdicts, and which of them are out of date.

use super::ObjectCache;
use super::state::Tracked;
use crate::cluster::locked;
use crate::model::ledger::Entry;
use crate::model::release::Release;
use crate::model::{ObjectId, Verdict};
use crate::plan::redaction::Redacted;
use crate::plan::{expiry, history};

impl ObjectCache {
    pub fn verdict(&self, id: &ObjectId) -> Option<Verdict> {
        locked(&self.state).tracked.get(id)?.live.verdict.clone()
    }

    /// Objects whose verdict turns to `unknown` if they still have no status a few seconds from now.
    pub fn awaiting_status(&self) -> Vec<ObjectId> {
        let awaits = |tracked: &Tracked| tracked.live.verdict.as_ref().is_some_and(|verdict| verdict.awaits_status);
        locked(&self.state).tracked.iter().filter(|(_, tracked)| awaits(tracked)).map(|(id, _)| id.clone()).collect()
    }

    /// Whether the verdicts give a pass work: recording a Job's result before it is lost, pruning old configuration
    /// after its rollout, or recording the health of the newest release.
    pub fn verdicts_call_for_a_pass(&self) -> bool {
        let state = locked(&self.state);
        let verdict = |id: &ObjectId| state.tracked.get(id)?.live.verdict.as_ref();
        let calls = |(id, entry): (&ObjectId, &Entry)| match &entry.job {
            Some(job) => job.succeeded.is_none() && verdict(id).and_then(expiry::end_by_verdict).is_some(),
            None => {
                let is_waiting = !entry.used_by.is_empty() && entry.hold.is_none();
                is_waiting && entry.used_by.iter().all(|user| verdict(user).is_none_or(Verdict::is_settled))
            }
        };
        let Some(ledger) = state.stored.as_ref().map(|stored| &stored.ledger) else { return false };
        let keeps_history = state.policy.as_ref().is_some_and(|policy| policy.profile.keeps_history);
        let verdicts = || state.tracked.values().map(|tracked| tracked.live.verdict.as_ref());
        let has_news = |release: &Release| {
            release.healthy != Some(true)
                && verdicts().all(|verdict| verdict.is_some())
                && history::health_of(verdicts().flatten()) > release.healthy
        };
        ledger.entries.iter().any(calls)
            || ledger.root.history.last().is_some_and(|it| keeps_history && it.applied && has_news(it))
    }

    /// Returns the `objects` whose verdict is still out of date, as after a failed read.
    pub fn with_stale_health(&self, mut objects: Vec<ObjectId>) -> Vec<ObjectId> {
        let state = locked(&self.state);
        objects.retain(|id| state.tracked.get(id).is_some_and(|tracked| tracked.is_health_stale));
        objects
    }

    /// Returns true if health must be re-read, and clears the stale flag.
    pub(in crate::engine) fn begin_judging(&self, id: &ObjectId) -> bool {
        locked(&self.state).tracked.get_mut(id).is_some_and(|tracked| {
            std::mem::take(&mut tracked.is_health_stale)
                || tracked.live.verdict.as_ref().is_some_and(|it| it.awaits_status)
        })
    }

    pub(in crate::engine) fn fail_judging(&self, id: &ObjectId) {
        locked(&self.state).tracked.get_mut(id).into_iter().for_each(|tracked| tracked.is_health_stale = true);
    }

    /// Returns true if the verdict changed.
    pub(in crate::engine) fn set_verdict(&self, id: &ObjectId, verdict: Redacted<Verdict>) -> bool {
        let mut state = locked(&self.state);
        let Some(tracked) = state.tracked.get_mut(id) else { return false };
        tracked.live.verdict.replace(verdict.into_inner()) != tracked.live.verdict
    }
}
