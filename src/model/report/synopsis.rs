//! What a list says of a Sync. The table of `status`, `kubectl get syncs` and the console's list all show this.

use super::{ObjectReport, SyncReport};
use crate::model::ledger::{Awaited, LedgerRoot, Wait};
use crate::model::outcome::{Action, Outcome};
use crate::model::schedule::Windows;
use crate::model::{Code, Health, Time, Verdict, units};
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Synopsis {
    /// The outcome of the last pass that was not skipped. `None` before the first ends, and during a rollout.
    pub outcome: Option<Outcome>,
    pub marks: Vec<Mark>,
    /// The worst health among the applied objects. `None` if there are none.
    pub health: Option<Health>,
    /// The reasons for this state, most important first. They hold no ages, so they change only with the Sync.
    pub remarks: Vec<String>,
}

/// A state of the Sync that its outcome does not show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Mark {
    New,
    Deleting,
    Suspended,
    Waiting,
    /// A pass is running or was killed, and does not say that it waits.
    Unfinished,
    /// Something differs from the source, and is left so by `mode` or `apply`.
    Differs,
    Pinned,
    RolledBack,
    WindowClosed,
}

impl Synopsis {
    pub fn of(report: &SyncReport, root: Option<&LedgerRoot>, awaited: Option<&Awaited>, now: Time) -> Self {
        let attempt = root.and_then(|root| root.attempt.as_ref());
        let outcome = match report.outcome {
            _ if !report.errors.is_empty() => Some(Outcome::Failed),
            Outcome::Skipped if root.is_some() || awaited.is_some() => attempt.and_then(|attempt| attempt.outcome),
            outcome => Some(outcome),
        };
        let is_deleted = root.is_some_and(|root| root.waiting == Some(Wait::Deletion));
        // After a failure for want of a dependency, that is shown in place of the wait for one, as in the ledger.
        let is_overdue = awaited.is_some_and(|it| it.is_dependency) && report.has_error(Code::Dependency);
        let at_gate = report.waiting.as_ref().map(|it| &it.message);
        let awaited = awaited.map(|it| &it.message).or(at_gate).filter(|_| !is_overdue);
        let has_ended = report.finished_at.is_some();
        let is_unfinished = root.is_some_and(LedgerRoot::is_unfinished) && (outcome.is_none() || !has_ended);
        let suspension = suspension(report, root);
        let closed = root.and_then(|root| Windows::new(&root.settings.windows).ok()?.closed(now));
        let differing = report.objects.iter().filter(|object| object.differs()).count();
        let marks = [
            (Mark::New, outcome.is_none() && attempt.is_none() && awaited.is_none()),
            (Mark::Deleting, is_deleted || root.is_some_and(|root| root.controls.retiring)),
            (Mark::Suspended, suspension.is_some()),
            (Mark::Waiting, awaited.is_some() && !is_deleted),
            (Mark::Unfinished, awaited.is_none() && is_unfinished),
            (Mark::Differs, differing > 0),
            (Mark::Pinned, report.pinned.is_some()),
            (Mark::RolledBack, root.is_some_and(LedgerRoot::has_fallen_back)),
            (Mark::WindowClosed, closed.is_some()),
        ];

        // Among equals, `max_by_key` takes the last.
        let judged = report.objects.iter().rev().filter_map(|object| Some((health_of(object)?, object)));
        let worst = judged.max_by_key(|(health, _)| *health);
        let is_stopped = suspension.is_some() || awaited.is_some() || is_overdue || closed.is_some();
        let message = (has_ended && !is_stopped && !report.message.is_empty()).then(|| report.message.clone());
        let causes = [suspension, awaited.cloned(), report.errors.first().map(ToString::to_string)];
        let mut remarks: Vec<_> = causes.into_iter().flatten().collect();
        if let Some((_, object)) = worst.filter(|(health, _)| *health != Health::Healthy) {
            let id = object.id().to_string();
            let reason = &object.health_reason;
            if !remarks.iter().any(|remark| remark.contains(&id) && remark.contains(reason)) {
                remarks.push(format!("{id}: {}", if reason.is_empty() { Verdict::UNREAD } else { reason }));
            }
        }
        let others = [
            counted(report.count(Action::Hold), "deletion").map(|held| format!("{held} held for approval")),
            counted(differing, "pending difference"),
            report.pinned.as_ref().map(|pin| format!("pinned to {} by {}", pin.label(), pin.by)),
            closed.map(|closed| closed.to_string()),
            message,
        ];
        remarks.extend(others.into_iter().flatten());
        let marks = marks.into_iter().filter_map(|(mark, applies)| applies.then_some(mark)).collect();
        Self { outcome, marks, health: worst.map(|(health, _)| health), remarks }
    }

    /// Such as `succeeded, pinned`.
    pub fn state(&self) -> String {
        let outcome = self.outcome.iter().map(Outcome::to_string);
        outcome.chain(self.marks.iter().map(Mark::to_string)).collect::<Vec<_>>().join(", ")
    }

    /// Whether a result of `state` has the mark.
    pub fn is_marked(state: &str, mark: Mark) -> bool {
        state.split(", ").any(|word| word == mark.to_string())
    }

    /// The remarks on one line.
    pub fn detail(&self) -> String {
        self.remarks.join("; ")
    }
}

fn suspension(report: &SyncReport, root: Option<&LedgerRoot>) -> Option<String> {
    match &report.suspended {
        Some(pause) if pause.reason.is_empty() => Some(format!("suspended by {}", pause.by)),
        Some(pause) => Some(format!("suspended by {} ({})", pause.by, pause.reason)),
        None => root.filter(|root| root.settings.suspend).map(|_| "suspended by its `suspend` field".into()),
    }
}

fn health_of(object: &ObjectReport) -> Option<Health> {
    match object.health {
        _ if object.is_unread() => Some(Health::Unknown),
        // A suspended object is as intended, and does not make its Sync suspended.
        Some(Health::Suspended) => Some(Health::Healthy),
        health => health,
    }
}

fn counted(count: usize, noun: &str) -> Option<String> {
    (count > 0).then(|| units::counted(count, noun))
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::RolledBack => f.write_str("rolled back"),
            Self::WindowClosed => f.write_str("window closed"),
            _ => f.write_str(&format!("{self:?}").to_ascii_lowercase()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ObjectId, Owner, Position, SyncError};

    fn report(verdicts: &[(Option<Health>, &str)]) -> SyncReport {
        let object = |(number, &(health, reason)): (usize, &(_, &str))| {
            let id = ObjectId::new("", "Pod", "x", &format!("p{number}"));
            let object = ObjectReport::new(&id, "v1", &Position::default(), Action::Unchanged);
            ObjectReport {
                health,
                health_reason: reason.into(),
                is_from_ledger: true,
                is_unreadable: reason.starts_with("cannot read"),
                ..object
            }
        };
        SyncReport { objects: verdicts.iter().enumerate().map(object).collect(), ..SyncReport::default() }
    }

    #[test]
    fn health_is_the_worst_that_is_known_and_never_a_guess() {
        use Health::*;
        let good = (Some(Healthy), "");
        let refused = (Some(Progressing), "cannot read it: forbidden");
        for (verdicts, health, detail) in [
            (&[][..], None, ""),
            (&[good, (Some(Suspended), "paused")], Some(Healthy), ""),
            (&[good, (None, "")], Some(Unknown), "Pod/x/p1: not read yet"),
            (&[good, refused], Some(Unknown), "Pod/x/p1: cannot read it: forbidden"),
            (&[refused, (Some(Degraded), "one"), (Some(Degraded), "two")], Some(Degraded), "Pod/x/p1: one"),
        ] {
            let synopsis = Synopsis::of(&report(verdicts), None, None, Time::default());
            assert_eq!((synopsis.health, &*synopsis.detail()), (health, detail));
        }
    }

    fn told(report: &SyncReport, awaited: &Awaited) -> [String; 2] {
        let synopsis = Synopsis::of(report, None, Some(awaited), Time::default());
        [synopsis.state(), synopsis.detail()]
    }

    #[test]
    fn a_wait_is_told_once() {
        let for_db = Awaited::dependency("waiting for db");
        let for_pod = Awaited::other("waiting for Pod/x/p0 (starting)");
        let rolling = SyncReport { outcome: Outcome::Skipped, ..report(&[(Some(Health::Progressing), "starting")]) };
        assert_eq!(told(&rolling, &for_pod), ["waiting", "waiting for Pod/x/p0 (starting)"]);
        assert_eq!(told(&rolling, &for_db), ["waiting", "waiting for db; Pod/x/p0: starting"]);
        let error = SyncError::overdue(std::time::Duration::from_secs(5), "waiting for db");
        let overdue = SyncReport::failed(&Owner::sync("x", "app"), error);
        assert_eq!(told(&overdue, &for_db), ["failed", "after 5s, still waiting for db"]);
        let served = SyncReport { message: "waiting for db".into(), finished_at: Some(Time::default()), ..overdue };
        assert_eq!(told(&served, &for_db), ["failed", "after 5s, still waiting for db"]);
    }

    #[test]
    fn the_state_of_an_overdue_wait_goes_by_what_is_awaited_and_not_by_its_words() {
        let overdue = SyncReport::failed(&Owner::sync("x", "app"), SyncError::new(Code::Dependency, "db is late"));
        assert_eq!(told(&overdue, &Awaited::dependency("other words")), ["failed", "db is late"]);
        assert_eq!(told(&overdue, &Awaited::other("db")), ["failed, waiting", "db; db is late"]);
    }
}
