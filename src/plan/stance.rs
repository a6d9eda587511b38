//! Whether a pass may write, under the Sync's `apply`.

use crate::api::sync::Apply;
use crate::model::ledger::{Ledger, LedgerRoot, Role, Settings};
use crate::model::{Code, Digest, Outcome, SyncError};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Stance {
    #[default]
    Write,
    /// The manifests are applied. Drift stays, and only the deletions that the release still owes are made.
    LeaveDrift,
    /// The pass is a preview, which records what differs and no release.
    AwaitRequest,
}

/// What the source and the Sync offer.
pub struct Offer<'a> {
    /// As in `Release`.
    pub manifests: Digest,
    pub identity: Digest,
    /// Unlike `manifests`, this covers the documents that are run.
    pub rendered: Digest,
    pub settings: &'a Settings,
    /// Whether some chart has hooks to run or output to store.
    pub releases_a_chart: bool,
    /// Whether these are the manifests that `rollbackOnFailure` returns to.
    pub is_fallback: bool,
}

/// Whether a pass that a person has asked for, or a rollback of either sort, is yet to come.
pub fn is_owed(root: &LedgerRoot, is_fallback: bool) -> bool {
    let owes_a_fallback = is_fallback && root.fallback.is_some() && !root.has_fallen_back();
    root.controls.reconcile > root.reconciled || root.owes_a_rollback() || owes_a_fallback
}

pub fn of(apply: Apply, Ledger { root, entries }: &Ledger, offer: &Offer<'_>) -> Stance {
    if is_owed(root, offer.is_fallback) {
        return Stance::Write;
    }
    let Some(release) = root.history.last().filter(|last| last.manifests == Some(offer.manifests)) else {
        return if apply == Apply::OnRequest { Stance::AwaitRequest } else { Stance::Write };
    };
    let is_rolled_out = release.applied && root.rollout.is_none();
    let is_applied = is_rolled_out
        && !offer.releases_a_chart
        && offer.settings.namespace_metadata == root.settings.namespace_metadata;
    let was_cut_short = root
        .attempt
        .as_ref()
        .is_some_and(|it| it.outcome.is_none() || it.errors.iter().any(|error| error.code == Code::Cancelled));
    let starts_pruning =
        offer.settings.prunes() && !root.settings.prunes() && entries.values().any(|entry| entry.role == Role::Leaving);
    match apply {
        Apply::OnChange if is_applied && release.outcome != Outcome::Failed => Stance::LeaveDrift,
        Apply::Always | Apply::OnChange => Stance::Write,
        // The request was for these manifests, and its pass did not get to its end.
        Apply::OnRequest if !is_rolled_out && was_cut_short && release.identity == Some(offer.identity) => {
            Stance::Write
        }
        Apply::OnRequest if is_applied && root.rendered == Some(offer.rendered) && !starts_pruning => {
            Stance::LeaveDrift
        }
        Apply::OnRequest => Stance::AwaitRequest,
    }
}

/// Why the requested rollout of these manifests failed part-way. That stands until the next request.
pub fn standing_failure(root: &LedgerRoot, manifests: Digest) -> Vec<SyncError> {
    let has_failed = root
        .history
        .last()
        .is_some_and(|last| last.manifests == Some(manifests) && !last.applied && last.outcome == Outcome::Failed);
    let is_of_rollout = |it: &&SyncError| {
        matches!(it.code, Code::Hook | Code::Unhealthy | Code::Timeout | Code::Rejected | Code::Prune)
    };
    root.attempt.iter().filter(|_| has_failed).flat_map(|it| &it.errors).filter(is_of_rollout).cloned().collect()
}
