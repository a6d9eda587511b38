//! What the ledger says at each point of a pass.

use super::directives::Directive;
use super::prune::{PruneAction, PruneCandidate};
use super::redaction::Redacted;
use super::{Desired, Item, Step, expiry};
use crate::model::drift::{DriftLog, DriftState};
use crate::model::id::split_api_version;
use crate::model::ledger::{Attempt, Entries, Entry, Ledger, LedgerRoot, Outlasting, Role, Settings, Undone};
use crate::model::{Action, ChartPart, Code, ObjectReport, Outcome, Policy, Redactor, SyncError};
use std::sync::Arc;

const RECORDED_ERRORS: usize = 20;
/// `Undone` entries are stored in the ledger's root, which must stay small.
const RECORDED_UNDONE: usize = 200;
const MAX_UNDONE: usize = 1024;

/// The entries as things stand. Before the first write this names all that may be created; an entry leaves only
/// once its object is gone or released.
pub fn entries(before: &Entries, items: &[Item], candidates: &[PruneCandidate]) -> Entries {
    let mut changed = Vec::new();
    for item in items.iter().filter(|item| !item.desired.directives.has(Directive::Skip)) {
        let desired = &item.desired;
        let known = before.get(&item.desired.id);
        let (body, seen) = match &item.step {
            Step::Unchanged | Step::Done(_) => {
                (Some(desired.digest), item.live.as_ref().and_then(|live| live.fingerprint))
            }
            // Our own write may leave the fingerprint as it is, so the old one must not outlive a crash.
            Step::Write(_) | Step::Waits(..) | Step::Failed { was_sent: true, .. } => {
                (known.and_then(|it| it.body), None)
            }
            _ => match known {
                Some(known) => (known.body, known.seen),
                None => continue,
            },
        };
        let autoscaled = match item.is_applied() {
            true => item.live.as_ref().and_then(|live| live.autoscaled),
            false => known.and_then(|known| known.autoscaled),
        };
        let job = known.and_then(|known| known.job.as_ref());
        let job = match item.live.as_ref().filter(|_| item.is_applied()) {
            Some(live) => expiry::record(job, &live.uid, live.verdict.as_ref()).filter(|_| desired.expires),
            None => job.cloned(),
        };
        let mut entry = Entry { body, seen, autoscaled, job, ..entry_for(desired) };
        if !item.is_applied() {
            entry.keep |= is_kept(desired);
            entry.conceals |= known.is_some_and(|known| known.conceals);
        }
        changed.extend((known != Some(&entry)).then(|| (desired.id.clone(), entry)));
    }
    // A map that is built at once takes half the memory.
    let mut entries = if before.is_empty() { changed.drain(..).collect() } else { before.clone() };
    changed.into_iter().for_each(|(id, entry)| _ = entries.insert(id, entry));
    for PruneCandidate { id, entry, action, .. } in candidates {
        let role = if entry.role == Role::Hook { Role::Hook } else { Role::Leaving };
        let leaving = Entry { role, ..entry.clone() };
        match action {
            _ if action.is_gone() => entries.remove(id),
            PruneAction::Terminating => {
                entries.insert(id.clone(), Entry { body: None, seen: None, hold: None, ..leaving })
            }
            PruneAction::Hold(hold) => entries.insert(id.clone(), Entry { hold: Some(hold.clone()), ..leaving }),
            _ => entries.insert(id.clone(), leaving),
        };
    }
    entries
}

/// The entries after a pass that wrote nothing. Keep directives are still recorded, since the next commit may rely on
/// them and remove the manifest.
pub fn protected(before: &Entries, desired: &[Arc<Desired>]) -> Entries {
    let mut entries = before.clone();
    for desired in desired.iter().filter(|desired| is_kept(desired) || desired.directives.has(Directive::Skip)) {
        if let Some(entry) = before.get(&desired.id).filter(|entry| entry.body != Some(desired.digest)) {
            entries.insert(desired.id.clone(), Entry { keep: true, ..entry.clone() });
        }
    }
    entries
}

fn is_kept(desired: &Desired) -> bool {
    desired.directives.has(Directive::KeepOnPrune) || desired.directives.has(Directive::KeepOnDelete)
}

pub fn entry_for(desired: &Desired) -> Entry {
    Entry {
        version: desired.resource.version.clone(),
        source: desired.source.clone(),
        role: if desired.hook.is_some() { Role::Hook } else { Role::Desired },
        keep: is_kept(desired) && desired.directives.has(Directive::CreateOnly),
        chart: match desired.chart {
            Some(ChartPart::Crds) => Some(Outlasting::Crd),
            _ => desired.is_chart_hook().then_some(Outlasting::Hook),
        },
        conceals: desired.conceals,
        judged: desired.has_health_check,
        data_of: desired.data_of.clone(),
        images: desired.images.clone(),
        ..Entry::default()
    }
}

/// Whether `next` says anything that `stored` does not. What only saves time, or a later time, is not worth a write.
pub fn is_news(stored: &Ledger, next: &Ledger) -> bool {
    let [attempt, next_attempt] =
        [stored, next].map(|it| it.root.attempt.as_ref().map(|it| (&it.revision, it.outcome, &it.errors)));
    let gist = |root: &LedgerRoot| {
        let mut rest = LedgerRoot { attempt: None, render: None, ..root.clone() };
        // This is recorded along with the applied revision.
        rest.history.iter_mut().for_each(|release| release.latest = None);
        rest
    };
    let is_same = |((id, entry), (next_id, next)): ((_, &Entry), (_, &Entry))| {
        let has_only_another_fingerprint =
            || entry.seen.is_some() && *entry == Entry { seen: entry.seen, ..next.clone() };
        id == next_id && (entry == next || has_only_another_fingerprint())
    };
    attempt != next_attempt
        || gist(&stored.root) != gist(&next.root)
        || stored.entries.len() != next.entries.len()
        || !stored.entries.is_clone_of(&next.entries) && !stored.entries.iter().zip(&next.entries).all(is_same)
}

/// Whether `next` says nothing new but the health of the newest release.
pub fn is_only_health(stored: &Ledger, next: &Ledger) -> bool {
    let mut without = next.clone();
    if let Some((last, before)) = without.root.history.last_mut().zip(stored.root.history.last()) {
        last.healthy = before.healthy;
        // A relapse is worth a write, or a later stage would count the time since.
        last.soak = last.soak.and(before.soak);
    }
    !is_news(stored, &without)
}

/// The drift that was recorded `before` the pass, with what the pass has found and done.
pub fn drift(before: &DriftLog, items: &[Item]) -> DriftLog {
    let mut log = before.clone();
    let is_clean = |item: &Item| item.is_applied() && item.drift.is_none();
    log.resolve(|seen| items.iter().find(|item| item.desired.id == seen.id).is_none_or(is_clean));
    for (item, detected) in items.iter().filter_map(|item| Some((item, item.drift.as_ref()?))) {
        let state = match item.step {
            Step::Done(_) | Step::Unchanged => DriftState::Repaired,
            Step::Left(_) => DriftState::Withheld("it waits for a reconcile".into()),
            _ => DriftState::Withheld("no pass has written it yet".into()),
        };
        log.record(&item.desired.id, detected, &state);
    }
    log
}

pub fn note_attempt(root: &mut LedgerRoot, attempt: Redacted<Attempt>) {
    let attempt = attempt.into_inner();
    let errors: Vec<SyncError> = attempt.errors.iter().take(RECORDED_ERRORS).cloned().collect();
    root.attempt = Some(Attempt { errors, ..attempt });
    root.undone = Vec::new();
    root.awaits_request = false;
}

/// A pass that was cut short is recorded as failed until the next goes on with its rollout. If the next is skipped, as
/// after the suspension that cut it short, the rollout only rests.
pub fn note_skip(root: &mut LedgerRoot) {
    let was_cut_short =
        |it: &&mut Attempt| !it.errors.is_empty() && it.errors.iter().all(|it| it.code == Code::Cancelled);
    if let Some(attempt) = root.attempt.as_mut().filter(was_cut_short) {
        (attempt.outcome, attempt.errors) = (Some(Outcome::Skipped), Vec::new());
        root.undone.retain(|it| it.action != Action::Fail);
    }
}

/// Records protections and windows as soon as they are seen, even if the pass applies nothing.
pub fn note_protections(settings: &mut Settings, policy: &Policy) {
    settings.keep_objects |= policy.keep_objects == Some(true);
    settings.prune = policy.prune.filter(|prunes| !prunes).or(settings.prune);
    settings.windows.clone_from(&policy.windows);
    settings.suspend = policy.suspend;
    settings.is_application |= policy.is_application;
    settings.lineage.clone_from(&policy.lineage);
    settings.placement.clone_from(&policy.placement);
}

/// The objects that a pass failed at, left or skipped, failures first.
pub fn undone(reports: impl Iterator<Item = ObjectReport>, redactor: &Redactor) -> Vec<Undone> {
    let mut reports: Vec<_> =
        reports.filter(|report| report.is_left || matches!(report.action, Action::Fail | Action::Skip)).collect();
    reports.sort_by_key(|report| (report.action != Action::Fail, !report.is_left));
    let undone = |report: ObjectReport| Undone {
        id: report.id(),
        version: split_api_version(&report.api_version).1.into(),
        message: if report.action == Action::Fail { String::new() } else { report.message },
        source: report.source,
        action: report.action,
        left: report.is_left,
    };
    // A name that the server rejected may be of any length.
    let fits = |it: &Undone| it.id.to_string().len() + it.source.file.len() <= MAX_UNDONE;
    reports
        .into_iter()
        .take(RECORDED_UNDONE)
        .map(|report| Redacted::new(report, redactor).into_inner())
        .map(undone)
        .filter(fits)
        .collect()
}
