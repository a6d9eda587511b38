//! What the ledger of an upstream Sync proves.

use crate::model::ledger::LedgerRoot;
use crate::model::release::Release;
use crate::model::{Digest, Owner, Revision, Time};
use std::time::Duration;

/// A Sync that must prove a commit first.
pub struct Upstream {
    pub owner: Owner,
    /// The context or Secret of its cluster, if that tells it from a Sync of the same name here.
    pub cluster: Option<String>,
    /// The error says why it cannot be read.
    pub root: Result<LedgerRoot, String>,
    /// Whether this agent has its spec. Its ledger may then lag behind what it is to run at a commit.
    pub is_known: bool,
    /// Whether it follows the same repository and ref, so that its commits are the gated Sync's too.
    pub is_in_step: bool,
}

/// Why an upstream Sync does not prove some manifests.
#[derive(Clone, Debug, PartialEq)]
pub struct Lack {
    pub message: String,
    /// When that ends by itself.
    pub ends_at: Option<Time>,
}

impl Upstream {
    /// Its key in `Offer::upstream`. Stored, so it can never change.
    pub(super) fn key(&self) -> String {
        self.cluster.as_ref().map_or_else(|| self.owner.to_string(), |cluster| format!("{} on {cluster}", self.owner))
    }

    /// Its releases that commits have made, oldest first.
    pub(super) fn releases(&self) -> impl DoubleEndedIterator<Item = &Release> {
        self.root.iter().flat_map(|root| &root.history).filter(|release| !release.rollback)
    }

    /// The commits that its ledger names, in the order in which it ran them.
    pub(super) fn trail(&self) -> Vec<&Revision> {
        self.releases().flat_map(commits_of).collect()
    }

    /// The identity of its manifests at a commit, if the ledger has that.
    pub(super) fn identity_at(&self, commit: &Revision) -> Option<Digest> {
        let root = self.root.as_ref().ok()?;
        // A pass may have applied the commit without recording more, as one of an earlier version did.
        let is_applied = root.applied.as_ref().is_some_and(|it| it.id == commit.id) && !root.is_rolled_back;
        let named = self.releases().rfind(|release| commits_of(release).any(|it| it.id == commit.id));
        named.or(root.history.last().filter(|last| is_applied && last.applied))?.identity
    }

    pub(super) fn release_with(&self, identity: Digest) -> Option<&Release> {
        self.releases().rfind(|release| release.identity == Some(identity))
    }

    /// `identity` is that of its manifests at the commit, if they are known.
    pub(super) fn lack(&self, identity: Option<Digest>, soak: Duration, now: Time) -> Option<Lack> {
        let on = self.cluster.as_ref().map(|cluster| format!(" on {cluster}")).unwrap_or_default();
        let lack = |why: &str, ends_at| Some(Lack { message: format!("{:#}{on}: {why}", self.owner), ends_at });
        let root = match &self.root {
            Ok(root) => root,
            Err(why) => return lack(why, None),
        };
        let alike = || root.history.iter().filter(|release| identity.is_some() && release.identity == identity);
        let has_soaked = |release: &Release| {
            let is_newest = release.number == root.newest_release();
            release
                .soak
                .is_some_and(|it| it.until.or(is_newest.then_some(now)).is_some_and(|end| it.since + soak <= end))
        };
        let Some(release) = alike().next_back() else {
            let why = if root.is_suspended(now) { "it is suspended" } else { "it has not rolled that out" };
            return lack(why, root.controls.pause_at(now).and_then(|pause| pause.until));
        };
        match release.soak {
            _ if root.is_suspended(now) => lack("it is suspended", root.controls.pause_at(now).and_then(|it| it.until)),
            _ if root.controls.retiring => lack("it is being deleted", None),
            _ if root.owes_a_rollback() || root.fallback.is_some() && !root.has_fallen_back() => {
                lack("it is being rolled back", None)
            }
            _ if alike().any(|it| it.bad) => lack("it has rolled back from that", None),
            _ if release.tree.is_some_and(|tree| tree != Digest::default()) => {
                lack("it has children, whose health its ledger does not show", None)
            }
            _ if release.is_empty() => lack("it has no objects at that commit, and so proves nothing", None),
            _ if alike().any(has_soaked) => None,
            _ if release.number != root.newest_release() => lack("it has moved on without proving that", None),
            Some(begun) => {
                let end = begun.since + soak;
                lack(&format!("it soaks until {}", end.format("%Y-%m-%d %H:%M:%S UTC")), Some(end))
            }
            None if release.applied => lack("it is not healthy", None),
            None => lack("its rollout has not finished", None),
        }
    }
}

/// The first commit that gave a release's manifests, and the last.
pub(super) fn commits_of(release: &Release) -> impl DoubleEndedIterator<Item = &Revision> {
    [&release.revision].into_iter().chain(release.latest.iter().map(|it| &it.revision))
}
