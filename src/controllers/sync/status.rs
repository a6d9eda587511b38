//! A pass's report as a Sync's status.

use crate::api::status::{
    APPLIED, AWAITS_REQUEST, DIFFERS, HEALTHY, HELD, ObjectReference, PROGRESSING, READY, SKIPPED, State, SyncStatus,
    reason_for,
};
use crate::daemon::{Concern, Trouble};
use crate::model::error::first_few;
use crate::model::report::{Mark, Synopsis};
use crate::model::revision::short;
use crate::model::{Action, Code, Health, ObjectReport, Outcome, SyncReport, Time};

const MAX_RESOURCES: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Finding {
    pub state: State,
    pub reason: String,
    pub message: String,
}

impl Finding {
    pub fn new(state: State, reason: impl Into<String>, message: impl Into<String>) -> Self {
        Self { state, reason: reason.into(), message: message.into() }
    }

    fn write(&self, status: &mut SyncStatus, condition: &str, now: Time) {
        status.conditions.set(condition, self.state, &self.reason, &self.message, now);
    }

    /// For a resource that no pass serves, so that nothing follows the health of its objects.
    pub fn write_unserved(&self, outcome: Outcome, status: &mut SyncStatus, now: Time) {
        self.write_unapplied(status, now);
        let health = status.resource_count.map(|_| Health::Unknown);
        status.set_synopsis(&Synopsis { outcome: Some(outcome), marks: Vec::new(), health, remarks: Vec::new() });
    }

    /// For a Sync that is not applied, and so not ready for the same reason.
    pub fn write_unapplied(&self, status: &mut SyncStatus, now: Time) {
        self.write(status, APPLIED, now);
        let state = if self.state == State::False { State::False } else { State::Unknown };
        Self { state, ..self.clone() }.write(status, READY, now);
        for condition in [HEALTHY, PROGRESSING] {
            if status.conditions.get(condition).is_none() {
                Self::new(State::Unknown, "ChecksPending", "Nothing is applied yet.").write(status, condition, now);
            }
        }
    }
}

/// As much of a report as the status shows.
#[derive(Clone, PartialEq)]
pub struct Summary {
    revision: Option<String>,
    applied_revision: Option<String>,
    pub applied: Finding,
    /// `None` while nothing is known of the objects' health.
    objects: Option<Objects>,
}

#[derive(Clone, PartialEq)]
struct Objects {
    count: usize,
    listed: Vec<ObjectReference>,
    healthy: Finding,
    progressing: Finding,
}

impl Summary {
    pub fn of(report: &SyncReport, observes: bool) -> Self {
        let has_health_check = |object: &ObjectReport| !object.is_from_ledger || object.health.is_some();
        let is_known = report.objects.iter().any(has_health_check) || report.outcome == Outcome::Succeeded;
        Self {
            revision: Some(report.revision.clone()).filter(|revision| !revision.is_empty()),
            applied_revision: report.applied_revision.clone(),
            applied: applied(report, observes),
            objects: is_known.then(|| objects(report)),
        }
    }

    /// A set is applied and healthy only if its Syncs are. The worst of `concerns` comes first, and decides `Ready`.
    pub fn with(mut self, concerns: &[Concern]) -> Self {
        for (rank, Concern { trouble, message }) in concerns.iter().enumerate() {
            let found = |state, reason| Finding::new(state, reason, message);
            let may_fail = self.applied.state != State::False;
            match (trouble, &mut self.objects) {
                (Trouble::Failed, _) if may_fail => self.applied = found(State::False, reason_for(Code::Dependency)),
                (Trouble::Held, _) if may_fail => self.applied = found(State::False, HELD),
                (Trouble::Waiting, _) if rank == 0 && self.applied.state == State::True => {
                    self.applied = found(State::Progressing, "SyncWaiting");
                }
                (Trouble::Degraded, Some(objects)) => objects.healthy = found(State::False, "SyncUnhealthy"),
                (Trouble::Progressing, Some(objects)) => {
                    objects.progressing = found(State::True, "SyncProgressing");
                    if objects.healthy.state == State::True {
                        objects.healthy = found(State::False, "SyncProgressing");
                    }
                }
                _ => {}
            }
        }
        self
    }

    pub fn write(&self, status: &mut SyncStatus, generation: Option<i64>, now: Time) {
        // A pause or a window undoes nothing: what was applied still is, as long as nothing newer is waiting.
        let stands = self.applied.state == State::Unknown
            && status.conditions.state(APPLIED) == Some(State::True)
            && status.observed_generation == generation
            && (self.revision.is_none() || self.revision == status.applied_revision);
        status.observed_generation = generation;
        status.revision = self.revision.clone().or(status.revision.take());
        status.applied_revision = self.applied_revision.clone().or(status.applied_revision.take());
        if let Some(objects) = &self.objects {
            status.resource_count = objects.count.try_into().ok();
            status.resources = objects.listed.clone();
            objects.healthy.write(status, HEALTHY, now);
            objects.progressing.write(status, PROGRESSING, now);
        }
        let applied = Finding { state: if stands { State::True } else { self.applied.state }, ..self.applied.clone() };
        if applied.state != State::True {
            return applied.write_unapplied(status, now);
        }
        applied.write(status, APPLIED, now);
        let unhealthy = status.conditions.get(HEALTHY).filter(|healthy| healthy.status != State::True);
        let ready = unhealthy.map_or(applied, |it| {
            // An object that is only rolling out gives both conditions the same reason.
            let has_failed = status.conditions.get(PROGRESSING).is_none_or(|rolling| rolling.reason != it.reason);
            Finding::new(if has_failed { State::False } else { State::Unknown }, &it.reason, &it.message)
        });
        ready.write(status, READY, now);
    }
}

/// The columns of a set, which tell of its Syncs too.
pub fn synopsis_with(mut synopsis: Synopsis, concerns: &[Concern]) -> Synopsis {
    for Concern { trouble, message } in concerns {
        match trouble {
            Trouble::Failed => synopsis.outcome = Some(Outcome::Failed),
            Trouble::Held if synopsis.outcome != Some(Outcome::Failed) => synopsis.outcome = Some(Outcome::Held),
            Trouble::Waiting if !synopsis.marks.contains(&Mark::Waiting) => synopsis.marks.push(Mark::Waiting),
            Trouble::Degraded => synopsis.health = synopsis.health.max(Some(Health::Degraded)),
            Trouble::Progressing => synopsis.health = synopsis.health.max(Some(Health::Progressing)),
            Trouble::Held | Trouble::Waiting => {}
        }
        synopsis.remarks.push(message.clone());
    }
    synopsis
}

fn applied(report: &SyncReport, observes: bool) -> Finding {
    let revision = short(&report.revision);
    match (report.outcome, report.errors.first()) {
        (Outcome::Skipped, _) => Finding::new(State::Unknown, SKIPPED, &report.message),
        (Outcome::Failed, first) => {
            let reason = match first.map_or(Code::Other, |first| first.code) {
                // A source that is too slow gives no revision.
                Code::Timeout if !revision.is_empty() && !report.is_settled() => reason_for(Code::Unhealthy),
                code => reason_for(code),
            };
            Finding::new(State::False, reason, first_few(&report.errors, 3))
        }
        _ if observes => match changes(report) {
            Some(changes) => Finding::new(State::False, DIFFERS, format!("Enforcing {revision} would {changes}")),
            None => Finding::new(State::True, "NoDifferences", format!("The cluster matches {revision}")),
        },
        _ if report.awaits_request => {
            let differing = first_few(report.objects.iter().filter(|it| it.differs()).map(ObjectReport::id), 5);
            let listed = if differing.is_empty() { differing } else { format!("; it would change {differing}") };
            Finding::new(State::False, AWAITS_REQUEST, format!("{revision} waits for `espalier reconcile`{listed}"))
        }
        (Outcome::Held, _) => Finding::new(State::False, HELD, held(report)),
        (Outcome::Succeeded, _) => match &report.waiting {
            Some(waiting) => {
                Finding::new(State::True, "AwaitsPromotion", format!("Applied {revision}; {}", waiting.message))
            }
            None => Finding::new(State::True, "ApplySucceeded", format!("Applied {revision}")),
        },
    }
}

pub fn held(report: &SyncReport) -> String {
    let Some(approval) = report.approval() else {
        return "The held deletions are approved, and about to be made".into();
    };
    let named = first_few(report.held().map(|object| format!("{} ({})", object.id(), object.message)), 3);
    format!("Deletions are held: {named}; to release them, run `{}`", approval.command())
}

/// Describes the changes, such as `create A, B; prune C`. Returns `None` if nothing changes.
pub fn changes(report: &SyncReport) -> Option<String> {
    let told = [Action::Create, Action::Update, Action::Recreate, Action::Prune].into_iter().filter_map(|action| {
        let ids = report.changes().filter(|object| object.action == action).map(ObjectReport::id);
        Some(first_few(ids, 5)).filter(|ids| !ids.is_empty()).map(|ids| format!("{action} {ids}"))
    });
    Some(told.collect::<Vec<_>>().join("; ")).filter(|told| !told.is_empty())
}

fn objects(report: &SyncReport) -> Objects {
    let needs_attention = |object: &ObjectReport| {
        matches!(object.action, Action::Fail | Action::Hold) || object.health.is_some_and(|it| !it.is_settled())
    };
    let mut owned: Vec<_> = report.objects.iter().filter(|it| it.action != Action::Prune).collect();
    // By name within each half, since the order of a report follows what its pass did.
    owned.sort_by_key(|it| (!needs_attention(it), &it.kind, &it.namespace, &it.name, &it.api_version));
    let first = |health, state, word| {
        let object = owned.iter().find(|object| object.health == Some(health))?;
        Some(Finding::new(
            state,
            format!("{}{word}", object.kind),
            format!("{}: {}", object.id(), object.health_reason),
        ))
    };
    let healthy = first(Health::Degraded, State::False, "Unhealthy")
        .or_else(|| first(Health::Progressing, State::False, "Progressing"))
        .unwrap_or_else(|| Finding::new(State::True, "ResourcesHealthy", "All resources are healthy."));
    let progressing = first(Health::Progressing, State::True, "Progressing")
        .unwrap_or_else(|| Finding::new(State::False, "ResourcesRolledOut", "No rollout is under way."));
    let mut listed: Vec<_> =
        owned.iter().take(MAX_RESOURCES).map(|it| ObjectReference::new(&it.id(), &it.api_version)).collect();
    listed.sort_by_cached_key(ObjectReference::id);
    Objects { count: owned.len(), listed, healthy, progressing }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ObjectId, Owner, Position, SyncError};

    fn report(count: usize, action: Action) -> SyncReport {
        let object = |number| ObjectReport {
            health: Some(Health::Healthy),
            ..ObjectReport::new(
                &ObjectId::new("", "Pod", "x", &format!("p{number:04}")),
                "v1",
                &Position::default(),
                action,
            )
        };
        let revision = "abc".into();
        let applied_revision = Some("abc".into());
        SyncReport { revision, applied_revision, objects: (0..count).map(object).collect(), ..SyncReport::default() }
    }

    fn status_after(reports: &[SyncReport]) -> SyncStatus {
        let mut status = SyncStatus::default();
        for (second, report) in (0..).zip(reports) {
            Summary::of(report, false).write(&mut status, Some(1), Time::from_timestamp(second, 0).unwrap());
        }
        status
    }

    fn ready(status: &SyncStatus) -> (State, &str) {
        (status.conditions.state(READY).unwrap(), status.conditions.reason(READY))
    }

    #[test]
    fn a_pass_that_changes_nothing_leaves_the_status_as_it_is() {
        let mut again = report(3, Action::Unchanged);
        again.objects.reverse();
        assert_eq!(status_after(&[report(3, Action::Create), again]), status_after(&[report(3, Action::Create)]));
    }

    #[test]
    fn a_long_list_is_cut_but_keeps_what_needs_attention() {
        let mut long = report(5000, Action::Unchanged);
        long.objects[4999].health = Some(Health::Degraded);
        let status = status_after(&[long]);
        assert_eq!((status.resources.len(), status.resource_count), (MAX_RESOURCES, Some(5000)));
        assert_eq!(status.resources.last().unwrap().name, "p4999");
        assert_eq!(ready(&status), (State::False, "PodUnhealthy"));
    }

    #[test]
    fn a_failing_source_keeps_the_revision_and_the_objects() {
        let failed = SyncReport::failed(&Owner::sync("x", "app"), SyncError::new(Code::Source, "it is down"));
        let status = status_after(&[report(2, Action::Create), failed]);
        assert_eq!((status.revision.as_deref(), status.resources.len()), (Some("abc"), 2));
        assert_eq!(ready(&status), (State::False, "SourceFailed"));
    }

    #[test]
    fn a_wait_for_health_that_times_out_is_a_failed_rollout() {
        let errors = vec![SyncError::new(Code::Timeout, "it is late")];
        let mut late = SyncReport { outcome: Outcome::Failed, errors, ..report(1, Action::Create) };
        assert_eq!(ready(&status_after(&[late.clone()])), (State::False, "ApplyFailed"));
        late.objects[0].set_verdict(&crate::model::Verdict::absent());
        assert_eq!(ready(&status_after(&[late])), (State::False, "RolloutFailed"));
    }

    #[test]
    fn a_pause_leaves_it_ready_until_a_newer_commit_waits() {
        let skipped =
            |revision: &str| SyncReport { revision: revision.into(), outcome: Outcome::Skipped, ..Default::default() };
        assert_eq!(ready(&status_after(&[report(1, Action::Create), skipped("")])), (State::True, "Skipped"));
        assert_eq!(ready(&status_after(&[report(1, Action::Create), skipped("def")])), (State::Unknown, "Skipped"));
    }
}
