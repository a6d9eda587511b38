//! Whether a Sync that another depends on is ready, and if not, why.

use super::permission::WriteBlock;
use crate::model::error::first_few;
use crate::model::ledger::{Controls, LedgerRoot};
use crate::model::release::Release;
use crate::model::revision::short;
use crate::model::{Action, Digest, Outcome, Owner, Policy, Prerequisite, Revision, SyncReport, Time};
use std::collections::HashMap;

const NEVER_APPLIED: &str = "it has never been applied";
const FAILED: &str = "its last pass failed";
const UNREQUESTED: &str = "it waits for `espalier reconcile`";
pub const UNFINISHED: &str = "its pass has not finished";

/// Whether a pass waits for its dependencies. One that writes nothing, or is a manual rollback, never does.
pub fn is_awaited(policy: &Policy, controls: Option<&Controls>, now: Time) -> bool {
    let is_pinned = controls.is_some_and(|controls| controls.pin.is_some());
    !policy.observe && !is_pinned && WriteBlock::by_hand(policy.suspend, controls, now).is_none()
}

/// Finds a cycle reachable from `starts` that closes at an owner that `counts`. That owner is first and last in it.
pub fn cycle(
    starts: impl IntoIterator<Item = Owner>,
    depends_on: impl Fn(&Owner) -> Option<Vec<Prerequisite>>,
    counts: impl Fn(&Owner) -> bool,
) -> Option<Vec<Owner>> {
    // False once an owner has left the path.
    let mut is_on_path = HashMap::new();
    let mut path: Vec<(Owner, Vec<Prerequisite>)> = Vec::new();
    let mut starts = starts.into_iter();
    loop {
        let next = match path.last_mut().map(|(_, open)| open.pop()) {
            None => starts.next()?,
            Some(Some(next)) => next.owner,
            Some(None) => {
                is_on_path.extend(path.pop().map(|(done, _)| (done, false)));
                continue;
            }
        };
        match is_on_path.get(&next) {
            Some(true) if counts(&next) => {
                let owners = path.into_iter().map(|(owner, _)| owner).skip_while(|owner| *owner != next);
                return Some(owners.chain([next.clone()]).collect());
            }
            Some(_) => {}
            None => {
                is_on_path.insert(next.clone(), true);
                path.push((next.clone(), depends_on(&next).unwrap_or_default()));
            }
        }
    }
}

/// Why the Sync of this report is not healthy.
pub fn lacks_health(report: &SyncReport) -> Option<String> {
    let mut unwell = report
        .objects
        .iter()
        .filter_map(|object| match object.health {
            _ if object.differs() && object.action != Action::Skip => {
                Some(format!("it only observes, and {} differs", object.id()))
            }
            Some(health) if object.is_unsettled => {
                Some(format!("{} is {health}: {}", object.id(), object.health_reason))
            }
            _ => None,
        })
        .peekable();
    match report.outcome {
        Outcome::Failed => Some(FAILED.into()),
        Outcome::Skipped if report.recorded_revision.is_none() => Some(NEVER_APPLIED.into()),
        Outcome::Skipped => Some(UNFINISHED.into()),
        _ if report.awaits_request => Some(UNREQUESTED.into()),
        _ => unwell.peek().is_some().then(|| first_few(unwell, 3)),
    }
}

/// Why the Sync has not applied the revision that it last tried. Health is not considered.
pub fn lacks_apply(root: &LedgerRoot) -> Option<String> {
    let Some((applied, attempt)) = root.applied.as_ref().zip(root.attempt.as_ref()) else {
        return Some(NEVER_APPLIED.into());
    };
    let is_applied = root.history.last().is_some_and(|last| last.applied) && root.fallback.is_none();
    match attempt.outcome {
        _ if is_applied && attempt.revision.id == applied.id => None,
        Some(Outcome::Failed) => Some(FAILED.into()),
        _ if root.awaits_request => Some(UNREQUESTED.into()),
        _ => Some(UNFINISHED.into()),
    }
}

/// Whether the Sync has applied this commit. False under a pin or a fallback, which may use other settings.
pub fn is_at(root: &LedgerRoot, commit: &Revision) -> bool {
    let is_steered = root.controls.pin.is_some() || root.is_rolled_back;
    !is_steered && root.applied.as_ref().is_some_and(|applied| applied.id == commit.id)
}

/// Whether the Sync's newest release is applied, and is what a render with this identity gives.
pub fn has_manifests(root: &LedgerRoot, identity: Option<Digest>) -> bool {
    identity.is_some() && root.history.last().is_some_and(|last| last.applied && last.identity == identity)
}

/// Why a Sync of the same repository and ref has not applied `commit` or its manifests. `identity` identifies the
/// Sync's manifests at that commit, if they could be rendered.
pub fn lacks_commit(root: &LedgerRoot, commit: &Revision, identity: Option<Digest>, now: Time) -> Option<String> {
    if is_at(root, commit) || has_manifests(root, identity) && !root.owes_a_rollback() {
        return None;
    }
    let short = short(&commit.id);
    let steered = match () {
        () if root.is_suspended(now) => "suspended",
        () if root.controls.pin.is_some() => "pinned",
        () if root.is_rolled_back => "rolled back",
        () if has_passed(root, commit, identity) => return None,
        () if root.awaits_request => return Some(UNREQUESTED.into()),
        () => return Some(format!("it has not applied {short} yet")),
    };
    Some(format!("it is {steered}, and lacks the manifests of {short}"))
}

/// Whether the dependency was healthy at `commit` and has moved on. A scheduled dependant may lag behind it.
fn has_passed(root: &LedgerRoot, commit: &Revision, identity: Option<Digest>) -> bool {
    let times = root.applied.as_ref().and_then(|applied| applied.committed_at).zip(commit.committed_at);
    let proves = |it: &Release| identity.is_some() && it.identity == identity && it.healthy == Some(true) && !it.bad;
    times.is_some_and(|(theirs, ours)| theirs > ours) && root.history.iter().any(proves)
}
