//! Chooses the release to return to, and pins it.

use crate::cluster::ledger::Store;
use crate::model::ledger::{LedgerRoot, Pin};
use crate::model::release::Release;
use crate::model::{Code, SyncError, revision};
use crate::plan::history;
use crate::plan::permission::WriteBlock;
use chrono::Utc;
use std::collections::BTreeMap;

/// The fewest digits that name a commit, as in Git.
pub const MIN_PREFIX: usize = 4;
const PLAIN_FOLDER: &str = "the source is a folder outside Git, so it has no earlier state";

/// The release that `to` names, or else the newest earlier one that did not fail. Choose once, before `pin`: chosen
/// again on its own result, it would step back twice.
pub fn choose<'a>(root: &'a LedgerRoot, to: Option<&str>) -> Result<Option<&'a Release>, SyncError> {
    match (to, history::previous(root)) {
        (Some(text), _) => named(root, text),
        (None, Some(previous)) => Ok(Some(previous)),
        _ if is_plain_folder(root) => Err(failed(PLAIN_FOLDER)),
        _ => Err(failed("there is no earlier release that did not fail and that differs, so choose one with --to")),
    }
}

/// Fails if `target` has other manifests than the newest release, and a return to it would still change nothing.
pub fn refuse_if_futile(root: &LedgerRoot, target: &Release) -> Result<(), SyncError> {
    let is_futile = |now: &&Release| {
        target.origin() != now.origin() && target.manifests != now.manifests && history::changes_nothing(target, now)
    };
    let Some(now) = root.history.last().filter(is_futile) else { return Ok(()) };
    let why = match target.settings {
        Some(_) => "only in values from Secrets or ConfigMaps, which a rollback leaves as they are",
        None => "only in settings that were not recorded",
    };
    Err(failed(format!("release {} differs from release {} {why}; nothing was pinned", target.number, now.number)))
}

/// Why no pass would apply a pin. A closed window is no reason.
pub fn block(root: &LedgerRoot) -> Option<WriteBlock> {
    WriteBlock::by_hand(root.settings.suspend, Some(&root.controls), Utc::now())
}

/// The inner error says why nothing was pinned.
pub async fn pin(
    store: &Store,
    actor: String,
    revision: String,
    release: Option<u64>,
) -> Result<Result<Pin, WriteBlock>, SyncError> {
    let pin = Pin { revision, release, by: actor, since: Utc::now() };
    store.edit(|root| Ok(block(root).map_or_else(|| Ok(root.controls.pin.insert(pin.clone()).clone()), Err))).await
}

pub async fn unpin(store: &Store) -> Result<(), SyncError> {
    store.edit(|root| Ok(root.controls.pin.take())).await.map(drop)
}

/// Absent for a full commit id that no release has.
pub fn named<'a>(root: &'a LedgerRoot, text: &str) -> Result<Option<&'a Release>, SyncError> {
    // The newest release of each commit, but not a return to an earlier one where the commit has others.
    let of_commit = root.history.iter().filter(|release| revision::is_named(&release.revision.id, text));
    let mut of_commit: Vec<_> = of_commit.filter(|_| text.len() >= MIN_PREFIX).collect();
    of_commit.sort_by_key(|release| !release.rollback);
    let of_commit: BTreeMap<_, _> = of_commit.into_iter().map(|release| (&release.revision.id, release)).collect();
    let of_number = text.parse().ok().and_then(|number| history::numbered(root, number));
    let digits = text.strip_prefix("sha256:").unwrap_or(text);
    let is_full = [40, 64].contains(&digits.len()) && digits.chars().all(|c| c.is_ascii_hexdigit());
    match of_number.or(of_commit.values().next().copied()) {
        Some(_) if of_number.is_none() && of_commit.len() > 1 => {
            Err(SyncError::new(Code::Config, format!("several revisions start with {text}, so give more of it")))
        }
        Some(release) if history::is_within_reach(release, root) => Ok(Some(release)),
        Some(release) if history::is_of_another_kind(release, root) => {
            Err(failed(format!("{text} came from another kind of source, so change the Sync's source back")))
        }
        _ if is_plain_folder(root) => Err(failed(PLAIN_FOLDER)),
        Some(_) => Err(failed(format!("{text} had changes that were never committed, so it cannot be had again"))),
        None if is_full => Ok(None),
        None if text.len() < MIN_PREFIX => Err(failed(format!("the history has no release {text}"))),
        None => Err(failed(format!("{text} is not in the history, so give its full commit id or digest"))),
    }
}

fn is_plain_folder(root: &LedgerRoot) -> bool {
    !root.history.is_empty() && root.history.iter().all(|it| it.revision.commit.is_none() && !it.revision.is_lasting())
}

fn failed(message: impl Into<String>) -> SyncError {
    SyncError::new(Code::Other, message)
}
