//! `maxParallel`: which Syncs of a stage are rolling out, and so whether another may start.
//!
//! Only a rollout that is known to be under way takes a place, and only while its cluster answers. Only a failure that
//! has been seen stops the stage, and losing the cluster does not end that.

use crate::model::error::first_few;
use crate::model::ledger::LedgerRoot;
use crate::model::roster::Rollout;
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
    /// Its ledger or the roster shows a rollout that no pass of this process has looked at.
    Unchecked,
    /// The same, and the roster says that it had failed.
    UncheckedFailure,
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
    pub is_failure: bool,
}

/// Holds only the Syncs that are not at rest, so that it stays small in a large fleet.
#[derive(Default)]
pub struct Stages(BTreeMap<Owner, Place>);

struct Place {
    limit: Limit,
    standing: Standing,
    /// Whether its cluster has stopped answering.
    is_lost: bool,
}

/// How the Sync's newest rollout stands. `None` if it is over, or the Sync is suspended.
pub fn standing(root: &LedgerRoot, report: Option<&SyncReport>, had_failed: bool, now: Time) -> Option<Standing> {
    let failure = root.attempt.as_ref().filter(|it| it.outcome == Some(Outcome::Failed));
    // A pass that could not even record its failure has lost its cluster. It says nothing about the rollout.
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
    // A pass that cannot read its source, or is skipped, hides the failure before it and fixes nothing.
    let is_applied = root.attempt.as_ref().and_then(|it| it.outcome).is_some_and(Outcome::is_applied);
    let judged = report.filter(|it| it.outcome.is_applied() || it.objects.iter().any(|it| it.health.is_some()));
    let is_degraded = judged.is_some_and(|it| !it.is_settled() && it.health() == Health::Degraded);
    if is_degraded || had_failed && (!is_applied || judged.is_none()) {
        return Some(Standing::Failed);
    }
    let release = root.history.last().filter(|last| last.healthy != Some(true))?;
    match judged {
        Some(report) if release.applied && report.is_settled() => None,
        None if release.healthy == Some(false) => Some(Standing::Failed),
        _ => Some(Standing::Rolling),
    }
}

impl Standing {
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::UncheckedFailure)
    }
}

impl From<Rollout> for Standing {
    fn from(remembered: Rollout) -> Self {
        match remembered {
            Rollout::Open => Self::Unchecked,
            Rollout::Failed => Self::Failed,
        }
    }
}

impl Place {
    fn counts(&self) -> bool {
        !self.is_lost || self.standing.is_failure()
    }
}

impl Stages {
    pub fn set(&mut self, owner: &Owner, state: Option<(Limit, Standing)>) {
        let is_lost = self.is_lost(owner);
        match state {
            Some((limit, standing)) => self.0.insert(owner.clone(), Place { limit, standing, is_lost }),
            None => self.0.remove(owner),
        };
    }

    pub fn standing(&self, owner: &Owner) -> Option<Standing> {
        self.0.get(owner).map(|place| place.standing)
    }

    /// The Syncs whose place depends on whether their cluster answers.
    pub fn under_way(&self) -> impl Iterator<Item = &Owner> {
        self.0.iter().filter(|(_, place)| place.standing != Standing::Failed).map(|(owner, _)| owner)
    }

    pub fn is_lost(&self, owner: &Owner) -> bool {
        self.0.get(owner).is_some_and(|place| place.is_lost)
    }

    pub fn set_lost(&mut self, owner: &Owner, is_lost: bool) {
        self.0.entry(owner.clone()).and_modify(|place| place.is_lost = is_lost);
    }

    /// What the roster is to remember, for a process that starts while a cluster does not answer.
    pub fn record(&self) -> BTreeMap<Owner, Rollout> {
        let rollout = |place: &Place| if place.standing.is_failure() { Rollout::Failed } else { Rollout::Open };
        self.0
            .iter()
            .filter(|(_, place)| place.counts())
            .map(|(owner, place)| (owner.clone(), rollout(place)))
            .collect()
    }

    /// Drops the Syncs that have left their stage. `limit_of` gives each one's present limit.
    pub fn renew(&mut self, limit_of: impl Fn(&Owner) -> Option<Limit>) {
        self.0.retain(|owner, place| limit_of(owner).map(|now| place.limit = now).is_some());
    }

    /// Why the Sync may start no rollout. One whose last has not come right may try the next, which may be the fix.
    pub fn refusal(&self, owner: &Owner, limit: &Limit) -> Option<Refusal> {
        let others = || self.0.iter().filter(|(it, place)| *it != owner && place.limit == *limit && place.counts());
        let with = |wanted: Standing| others().find(|(_, place)| place.standing == wanted).map(|(it, _)| it);
        let own = self.standing(owner);
        let unchecked = with(Standing::Unchecked).or(with(Standing::UncheckedFailure));
        let reason = match (with(Standing::Failed), unchecked) {
            _ if own.is_some_and(Standing::is_failure) => return None,
            (Some(failed), _) => {
                let reason = format!("{failed:#} has failed, which stops its stage");
                return Some(Refusal { reason, is_passing: false, is_failure: true });
            }
            _ if own.is_some() => return None,
            (_, Some(unchecked)) => format!("{unchecked:#} has begun a rollout, and may have failed"),
            _ if others().count() < limit.max_parallel => return None,
            _ => {
                let names = first_few(others().map(|(it, _)| it), 3);
                let most = limit.max_parallel;
                let (noun, verb) = if others().count() == 1 { ("Sync", "is") } else { ("Syncs", "are") };
                format!("{noun} {names} {verb} rolling out, and maxParallel is {most}")
            }
        };
        let is_passing = unchecked.or(with(Standing::Starting)).is_some();
        Some(Refusal { reason, is_passing, is_failure: false })
    }

    /// Gives the Sync its turn, unless there is a `refusal`.
    pub fn admit(&mut self, owner: &Owner, limit: &Limit) -> Result<(), Refusal> {
        self.refusal(owner, limit).map_or(Ok(()), Err)?;
        // The stage stays stopped until the next release of a Sync that has failed is healthy.
        let standing = self.standing(owner).filter(|it| *it != Standing::Rolling).unwrap_or(Standing::Starting);
        self.0.insert(owner.clone(), Place { limit: limit.clone(), standing, is_lost: false });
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
        let reason = stages.admit(&sync("c"), &limit(2)).unwrap_err().reason;
        assert_eq!(reason, "Syncs fleet/a, fleet/b are rolling out, and maxParallel is 2");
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
        let refusal = stages.admit(&sync("b"), &limit(2)).unwrap_err();
        assert!(refusal.is_passing && refusal.reason.contains("fleet/a"));
    }

    #[test]
    fn a_rollout_takes_no_place_while_its_cluster_is_lost_but_a_failure_stands() {
        let mut stages = Stages::default();
        let a = sync("a");
        let one = Limit { max_parallel: 1, ..limit(2) };
        let mut seen = |standing, is_lost| {
            stages.set(&a, Some((one.clone(), Standing::Starting)));
            stages.set_lost(&a, is_lost);
            // Each pass that cannot reach the cluster tells the standing again.
            stages.set(&a, Some((one.clone(), standing)));
            (stages.refusal(&sync("b"), &one).is_some(), stages.record().get(&a).copied())
        };
        for standing in [Standing::Unchecked, Standing::Starting, Standing::Rolling] {
            assert_eq!(seen(standing, true), (false, None));
            assert_eq!(seen(standing, false), (true, Some(Rollout::Open)));
        }
        assert_eq!(seen(Standing::Failed, true), (true, Some(Rollout::Failed)));
    }
}
