//! `maxParallel`: which Syncs of a stage are rolling out, and so whether another may start.

use crate::model::ledger::LedgerRoot;
use crate::model::{Code, Health, Outcome, Owner, SyncReport, Time};
use std::collections::BTreeMap;

/// One stage of one set.
#[derive(Clone, PartialEq)]
pub struct Limit {
    pub set: Owner,
    pub stage: usize,
    pub max_parallel: usize,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// Its ledger shows a rollout that no pass of this process has looked at.
    Unchecked,
    /// Its cluster is slow to answer, so it may have failed. It is waited for only briefly.
    Unheard,
    /// It has its turn, and its pass has not ended.
    Starting,
    /// Its release has yet to become healthy.
    Rolling,
    Failed,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub reason: String,
    /// Whether a pass is under way whose end may lift it.
    pub is_passing: bool,
}

/// Holds only the Syncs that are not at rest, so that it stays small in a large fleet.
#[derive(Default)]
pub struct Stages(BTreeMap<Owner, (Limit, Standing)>);

/// How the Sync's newest rollout stands. `None` if it is over, or the Sync is suspended.
pub fn standing(root: &LedgerRoot, report: Option<&SyncReport>, now: Time) -> Option<Standing> {
    let failure = root.attempt.as_ref().filter(|it| it.outcome == Some(Outcome::Failed));
    // A pass that could not even record its failure has lost its cluster. The rollout may be the cause, so it stands.
    let report = report.filter(|it| it.outcome != Outcome::Failed || failure.is_some());
    if root.is_suspended(now) {
        return None;
    }
    let is_of_rollout = |code| {
        matches!(
            code,
            Code::Rejected | Code::Conflict | Code::Hook | Code::Unhealthy | Code::Timeout | Code::RolledBack
        )
    };
    if root.is_rolled_back || failure.is_some_and(|it| it.errors.iter().any(|error| is_of_rollout(error.code))) {
        return Some(Standing::Failed);
    }
    let release = root.history.last().filter(|last| last.healthy != Some(true))?;
    let judged = report.filter(|it| it.outcome.is_applied() || it.objects.iter().any(|it| it.health.is_some()));
    match judged {
        Some(report) if release.applied && report.is_settled() => None,
        Some(report) if report.health() == Health::Degraded => Some(Standing::Failed),
        None if release.healthy == Some(false) => Some(Standing::Failed),
        _ => Some(Standing::Rolling),
    }
}

impl Stages {
    pub fn set(&mut self, owner: &Owner, state: Option<(Limit, Standing)>) {
        match state {
            Some(state) => self.0.insert(owner.clone(), state),
            None => self.0.remove(owner),
        };
    }

    pub fn is_starting(&self, owner: &Owner) -> bool {
        self.0.get(owner).is_some_and(|(_, standing)| *standing == Standing::Starting)
    }

    pub fn give_up_on_the_unheard(&mut self) {
        self.0.retain(|_, (_, standing)| *standing != Standing::Unheard);
    }

    /// Drops the Syncs that have left their stage. `limit_of` gives each one's present limit.
    pub fn renew(&mut self, limit_of: impl Fn(&Owner) -> Option<Limit>) {
        self.0.retain(|owner, (limit, _)| limit_of(owner).map(|now| *limit = now).is_some());
    }

    /// Why the Sync may start no rollout. One whose last has not come right may try the next, which may be the fix.
    pub fn refusal(&self, owner: &Owner, limit: &Limit) -> Option<Refusal> {
        let others = || {
            self.0
                .iter()
                .filter(|(it, (theirs, _))| *it != owner && theirs == limit)
                .map(|(it, (_, standing))| (it, *standing))
        };
        let with = |wanted: Standing| others().find(|(_, standing)| *standing == wanted).map(|(it, _)| it);
        let is_unknown = with(Standing::Unchecked).or(with(Standing::Unheard)).is_some();
        let is_passing = is_unknown || with(Standing::Starting).is_some();
        let own = self.0.get(owner).map(|(_, standing)| *standing).filter(|it| *it != Standing::Unheard);
        match with(Standing::Failed) {
            _ if own == Some(Standing::Failed) => None,
            None if own.is_some() => None,
            Some(failed) => {
                Some(Refusal { reason: format!("Sync {failed} has failed, which stops its stage"), is_passing: false })
            }
            None if others().count() < limit.max_parallel && !is_unknown => None,
            None => {
                let reason = format!("others of its stage are rolling out, and maxParallel is {}", limit.max_parallel);
                Some(Refusal { reason, is_passing })
            }
        }
    }

    /// Gives the Sync its turn, unless there is a `refusal`.
    pub fn admit(&mut self, owner: &Owner, limit: &Limit) -> Result<(), Refusal> {
        self.refusal(owner, limit).map_or(Ok(()), Err)?;
        let (_, standing) = self.0.entry(owner.clone()).or_insert((limit.clone(), Standing::Starting));
        // The stage stays stopped until the next release of a Sync that has failed is healthy.
        if matches!(standing, Standing::Rolling | Standing::Unheard) {
            *standing = Standing::Starting;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sync(name: &str) -> Owner {
        Owner::sync("fleet", name)
    }

    fn limit(stage: usize) -> Limit {
        Limit { set: sync("set"), stage, max_parallel: 2 }
    }

    #[test]
    fn a_stage_admits_as_many_as_its_limit_and_the_next_when_one_is_done() {
        let mut stages = Stages::default();
        let admitted = ["a", "b", "c"].map(|name| stages.admit(&sync(name), &limit(2)).is_ok());
        assert_eq!(admitted, [true, true, false]);
        assert!(stages.admit(&sync("other"), &limit(1)).is_ok());
        stages.set(&sync("a"), None);
        assert!(stages.admit(&sync("c"), &limit(2)).is_ok());
    }

    #[test]
    fn a_failure_stops_all_but_the_sync_that_has_failed() {
        let mut stages = Stages::default();
        stages.set(&sync("a"), Some((limit(2), Standing::Failed)));
        assert!(stages.admit(&sync("a"), &limit(2)).is_ok());
        stages.set(&sync("c"), Some((limit(2), Standing::Rolling)));
        for other in ["b", "c"] {
            assert!(stages.admit(&sync(other), &limit(2)).unwrap_err().reason.contains("fleet/a has failed"));
        }
    }

    #[test]
    fn a_rollout_from_before_a_restart_is_looked_at_before_another_starts() {
        let mut stages = Stages::default();
        stages.set(&sync("a"), Some((limit(2), Standing::Unchecked)));
        assert!(stages.admit(&sync("b"), &limit(2)).unwrap_err().is_passing);
    }
}
