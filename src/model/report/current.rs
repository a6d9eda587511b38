//! The present state of a Sync. `status`, the console, the API, the metrics and a Sync resource all show this one report.

use super::{ObjectReport, SyncReport};
use crate::model::ledger::{Attempt, Entry, Ledger, LedgerRoot, Role, Undone};
use crate::model::outcome::{Action, Outcome};
use crate::model::schedule::Windows;
use crate::model::{Code, Health, ObjectId, Owner, SyncError, Time, Verdict};
use std::collections::HashSet;

/// All that is known of one Sync. A command has the ledger and the verdicts; the daemon has the rest too.
pub struct Known<'a> {
    pub owner: &'a Owner,
    pub ledger: Option<&'a Ledger>,
    pub verdict: &'a dyn Fn(&ObjectId) -> Option<Verdict>,
    pub last_pass: Option<LastPass<'a>>,
    /// What the running or the next pass waits for.
    pub waiting: Option<&'a str>,
    /// Why the API server cannot be reached.
    pub outage: Option<&'a SyncError>,
    pub now: Time,
}

#[derive(Clone, Copy)]
pub struct LastPass<'a> {
    pub report: &'a SyncReport,
    /// The ledger's serial when the pass ended.
    pub serial: u64,
    /// A pass that only observes records nothing, so the ledger does not describe its objects.
    pub only_observed: bool,
}

impl Known<'_> {
    /// The report for display. A closed window shows at once, even before a pass has been skipped for it.
    pub fn shown(&self) -> SyncReport {
        let mut report = self.report();
        let is_observed = self.last_pass.is_some_and(|pass| pass.only_observed);
        let Some(root) = self.root().filter(|_| self.outage.is_none() && !is_observed) else { return report };
        let closed = Windows::new(&root.settings.windows).ok().and_then(|windows| windows.closed(self.now));
        if let Some(closed) = closed.filter(|_| !root.is_suspended(self.now) && !root.controls.retiring) {
            report.outcome = Outcome::Skipped;
            if self.waiting.is_none() && root.notice_at(self.now).is_none() {
                report.message = closed.to_string();
            }
        }
        // A skipped pass may have seen a newer commit without trying it, so show the recorded one.
        if report.outcome == Outcome::Skipped {
            report.revision = report.recorded_revision.clone().unwrap_or_default();
        }
        report
    }

    /// The report as the passes have left it, which is what the agent acts on.
    pub fn report(&self) -> SyncReport {
        let mut report = self.headline();
        // A skipped pass does not fix the previous pass's errors, so they stay in the report.
        if let Some(attempt) = self.root().and_then(|root| root.attempt.as_ref())
            && report.outcome == Outcome::Skipped
        {
            report.errors.clone_from(&attempt.errors);
        }
        report.objects = self.objects(&report.errors);
        if let Some(root) = self.root() {
            report.parent = root.settings.lineage.as_ref().map(|it| it.parent.to_string()).or(report.parent);
            report.recorded_revision = root.attempt.as_ref().map(|attempt| attempt.revision.id.clone());
            report.applied_revision = root.applied.as_ref().map(|applied| applied.id.clone());
            report.suspended = root.controls.pause_at(self.now).cloned();
            report.pinned.clone_from(&root.controls.pin);
            report.note_request(root);
            report.note_gate(&root.gate);
            if report.placement.is_empty() {
                report.placement.clone_from(&root.settings.placement);
            }
            report.narrow_to(&root.settings.health_checks);
        }
        if report.outcome == Outcome::Skipped && report.revision.is_empty() {
            report.revision = report.recorded_revision.clone().unwrap_or_default();
        }
        if let Some(reason) = self.waiting {
            report.message = reason.into();
        } else if let Some(wait) = self.root().and_then(|root| root.awaited(self.now))
            && self.last_pass.is_none()
        {
            report.message = wait.message;
        }
        if let Some(outage) = self.outage {
            show_outage(&mut report, outage);
        }
        report
    }

    fn root(&self) -> Option<&LedgerRoot> {
        self.ledger.map(|ledger| &ledger.root)
    }

    /// Whether nothing has been recorded since `pass` ended.
    fn is_newest(&self, pass: &LastPass<'_>) -> bool {
        self.root().is_none_or(|root| root.serial == pass.serial)
    }

    /// The revision, the outcome and the errors, without the objects.
    fn headline(&self) -> SyncReport {
        let attempt = self.root().and_then(|root| root.attempt.as_ref());
        let stands = |pass: &LastPass<'_>| {
            // A failure stands while the same revision is tried again.
            let is_retried = pass.report.outcome == Outcome::Failed
                && attempt.is_some_and(|attempt| attempt.revision.id == pass.report.revision);
            self.waiting.is_none() || self.is_newest(pass) || is_retried
        };
        let unknown = SyncReport { outcome: Outcome::Skipped, ..SyncReport::new(self.owner) };
        match (self.last_pass.filter(stands), attempt) {
            (Some(LastPass { report, .. }), _) => SyncReport {
                parent: report.parent.clone(),
                placement: report.placement.clone(),
                revision: report.revision.clone(),
                outcome: report.outcome,
                errors: report.errors.clone(),
                message: report.message.clone(),
                warnings: report.warnings.clone(),
                finished_at: report.finished_at,
                suspended: report.suspended.clone(),
                pinned: report.pinned.clone(),
                applied_revision: report.applied_revision.clone(),
                ..unknown
            },
            (None, None) => SyncReport { message: "no pass has run yet".into(), ..unknown },
            (None, Some(Attempt { revision, outcome: None, errors, by, .. })) => {
                let message = format!("a pass by {by} is running, or was interrupted");
                let outcome = if errors.is_empty() { Outcome::Skipped } else { Outcome::Failed };
                SyncReport { revision: revision.id.clone(), outcome, errors: errors.clone(), message, ..unknown }
            }
            // What the ledger says of a finished pass may be about to change, so a wait is never shown as a success.
            (None, Some(attempt))
                if self.waiting.is_some() && !self.root().is_some_and(LedgerRoot::lacks_a_dependency) =>
            {
                SyncReport { revision: attempt.revision.id.clone(), ..unknown }
            }
            (None, Some(Attempt { revision, outcome: Some(outcome), errors, at, .. })) => SyncReport {
                revision: revision.id.clone(),
                outcome: *outcome,
                errors: errors.clone(),
                finished_at: Some(*at),
                ..unknown
            },
        }
    }

    /// Every object of the ledger, with what the last pass did to it if that pass is the newest record.
    fn objects(&self, errors: &[SyncError]) -> Vec<ObjectReport> {
        let pass = self.last_pass.filter(|pass| pass.only_observed || self.is_newest(pass));
        let mut objects = pass.map(|pass| pass.report.objects.clone()).unwrap_or_default();
        let is_observed = pass.is_some_and(|pass| pass.only_observed) && !objects.is_empty();
        if let Some(Ledger { root, entries }) = self.ledger.filter(|_| !is_observed) {
            let mut listed = HashSet::new();
            objects.retain_mut(|object| {
                let Some((id, entry)) = entries.get_key_value(&object.id()) else {
                    // A hold that is not recorded cannot be approved.
                    return object.action != Action::Hold;
                };
                listed.insert(id);
                // The ledger decides about holds, since a person may have approved them after the pass.
                if object.action != Action::Hold && !is_held(entry, root) {
                    return true;
                }
                describe(id, entry, root, errors).map(|recorded| *object = recorded).is_some()
            });
            if pass.is_none_or(|pass| pass.report.objects.is_empty()) {
                let is_shown = |it: &&Undone| entries.get(&it.id).is_none_or(|entry| !has_hold(entry, root));
                for undone in root.undone.iter().filter(is_shown) {
                    listed.insert(&undone.id);
                    objects.push(describe_undone(undone, errors));
                }
            }
            let unlisted = entries.iter().filter(|(id, _)| !listed.contains(id));
            objects.extend(unlisted.filter_map(|(id, entry)| describe(id, entry, root, errors)));
        }
        for object in &mut objects {
            if let Some(verdict) = (self.verdict)(&object.id()) {
                object.set_verdict(&verdict);
            }
        }
        objects
    }
}

/// The entry's hold counts unless pruning is off, or the last pass found nothing to hold.
fn has_hold(entry: &Entry, root: &LedgerRoot) -> bool {
    let has_succeeded = root.attempt.as_ref().is_some_and(|attempt| attempt.outcome == Some(Outcome::Succeeded));
    entry.hold.is_some() && (root.settings.prunes() || root.controls.retiring) && !has_succeeded
}

fn is_held(entry: &Entry, root: &LedgerRoot) -> bool {
    has_hold(entry, root) && entry.hold.as_ref().is_some_and(|hold| hold.since > root.controls.approved_through)
}

fn error_about<'a>(id: &ObjectId, errors: &'a [SyncError]) -> Option<&'a SyncError> {
    errors.iter().find(|error| error.is_about(id))
}

fn describe_undone(
    Undone { id, version, source, action, message, left }: &Undone,
    errors: &[SyncError],
) -> ObjectReport {
    let error = error_about(id, errors).filter(|_| *action == Action::Fail);
    let message = error.map_or(message, |error| &error.message).clone();
    ObjectReport { message, is_left: *left, is_from_ledger: true, ..ObjectReport::new(id, version, source, *action) }
}

/// An object's report from its ledger entry. Returns `None` for a hook that needs no attention.
fn describe(id: &ObjectId, entry: &Entry, root: &LedgerRoot, errors: &[SyncError]) -> Option<ObjectReport> {
    let (action, message) = match (entry.role, &entry.hold, error_about(id, errors)) {
        (_, Some(hold), _) if is_held(entry, root) => (Action::Hold, hold.reason.as_str()),
        (_, _, Some(error)) => (Action::Fail, error.message.as_str()),
        _ if has_hold(entry, root) => (Action::Prune, "approved; the next pass deletes it"),
        (Role::Hook, ..) => return None,
        (Role::Desired, ..) if entry.body.is_none() => (Action::Skip, "not applied yet"),
        (Role::Desired, ..) => (Action::Unchanged, ""),
        (Role::Leaving, ..) if entry.body.is_none() => (Action::Prune, "deleted, and not yet seen to be gone"),
        (Role::Leaving, ..) if root.settings.prunes() => {
            (Action::Keep, "it left the source; `espalier diff` says why it stays")
        }
        (Role::Leaving, ..) => (Action::Keep, "it left the source, and pruning is off"),
    };
    let object = ObjectReport::new(id, &entry.version, &entry.source, action);
    Some(ObjectReport { message: message.into(), is_from_ledger: true, ..object })
}

/// Fails the report, and turns healthy objects to `Unknown`, since they cannot be checked. Other health stays.
fn show_outage(report: &mut SyncReport, outage: &SyncError) {
    report.outcome = Outcome::Failed;
    if report.errors.iter().all(|error| error.code != Code::Cluster) {
        report.errors.insert(0, outage.clone());
    }
    let unknown = Verdict::new(Health::Unknown, "the API server cannot be reached");
    for object in report.objects.iter_mut().filter(|object| object.health == Some(Health::Healthy)) {
        object.set_verdict(&unknown);
    }
}
