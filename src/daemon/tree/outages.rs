//! Keeps a dead cluster from holding up a stage with `maxParallel`.
//!
//! The roster remembers which Syncs are not at rest, so a process that starts need not hear from any other. The cluster
//! of a rollout is probed while a Sync waits for a turn, and the rollout gives up its place if that does not answer.

use super::shared::Shared;
use crate::cluster::locked;
use crate::model::Owner;
use crate::model::roster::Roster;
use crate::resolve::ScopedSync;
use crate::resolve::tree::{Expansion, Node};
use futures::stream::{FuturesUnordered, StreamExt as _};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

/// For each of the two tries of a probe.
const MAX_WAIT: Duration = Duration::from_secs(5);
const PROBE_INTERVAL: Duration = Duration::from_secs(2);
/// A rollout that is over sooner costs no write.
const RECORD_DELAY: Duration = Duration::from_secs(1);

impl Shared {
    /// The roster, if it can be read and a Sync has a limit that it has not had in this process.
    pub async fn recall_rollouts(&self, expansion: &Expansion) -> Option<Roster> {
        let is_new = |owner| self.read(|board| board.node(owner).and_then(Node::limit).is_none());
        expansion.nodes.iter().find(|(owner, node)| node.limit().is_some() && is_new(owner))?;
        let read = async { self.store(expansion).await?.roster().await };
        tokio::time::timeout(MAX_WAIT, read).await.ok()?.ok()
    }

    /// Never returns.
    pub async fn keep_recording_rollouts(&self) {
        let mut recorded = None;
        loop {
            self.until(|board| (Some(board.stages.record()) != recorded).then_some(())).await;
            tokio::time::sleep(RECORD_DELAY).await;
            let now = self.read(|board| board.stages.record());
            recorded = self.record_rollouts().await.then_some(now);
        }
    }

    /// Returns false if that must be tried again.
    pub async fn record_rollouts(&self) -> bool {
        let record = self.read(|board| board.stages.record());
        let (known, enrolled) = locked(&self.roster).clone();
        let Some(expansion) = enrolled else { return false };
        let is_current = known.children.iter().all(|it| it.rollout == record.get(&it.owner).copied());
        if is_current || expansion.nodes[&self.root].sync.spec.mode == crate::api::sync::Mode::Observe {
            return true;
        }
        let _turn = self.enrolling.lock().await;
        let note = |roster: &mut Roster| {
            roster.children.iter_mut().for_each(|it| it.rollout = record.get(&it.owner).copied());
        };
        let written = async { self.store(&expansion).await?.edit_roster(note).await }.await;
        let written = written.inspect_err(|problem| tracing::debug!("the rollouts are not recorded: {problem}"));
        written.map(|roster| locked(&self.roster).0 = Arc::new(roster)).is_ok()
    }

    /// Never returns.
    pub async fn follow_clusters(&self) {
        let mut followed = BTreeSet::new();
        let mut following = FuturesUnordered::new();
        loop {
            tokio::select! {
                owner = self.until(|board| board.stages.under_way().find(|it| !followed.contains(*it)).cloned()) => {
                    followed.insert(owner.clone());
                    following.push(self.follow_cluster(owner));
                }
                Some(owner) = following.next() => drop(followed.take(&owner)),
            }
        }
    }

    /// Gives `owner` back when its rollout is no longer under way.
    async fn follow_cluster(&self, owner: Owner) -> Owner {
        let probing = async {
            while let Some(node) = self.node(&owner) {
                let was_lost = self.read(|board| board.stages.is_lost(&owner));
                // One that is lost is probed in any case, since it takes its place again when it is back.
                _ = self.line.subscribe().wait_for(|count| *count > 0 || was_lost).await;
                let is_lost = !self.answers(&node).await;
                if is_lost != self.read(|board| board.stages.is_lost(&owner)) {
                    self.edit(|board| board.stages.set_lost(&owner, is_lost));
                    if is_lost {
                        tracing::warn!(sync = %owner, "its cluster does not answer, so its stage goes on without it");
                    }
                }
                tokio::time::sleep(PROBE_INTERVAL).await;
            }
        };
        let is_over = self.until(|board| board.stages.under_way().all(|it| *it != owner).then_some(()));
        tokio::select! { () = probing => {}, () = is_over => {} }
        owner
    }

    async fn answers(&self, node: &Node) -> bool {
        let scoped = ScopedSync { sync: node.sync.clone(), tenant: self.tenant.clone(), cache: Arc::default() };
        let connected = tokio::time::timeout(MAX_WAIT, self.pool.services.resolver.state_cluster(&scoped)).await;
        let Ok(Ok(cluster)) = connected else { return false };
        cluster.as_agent().probe_twice(MAX_WAIT).await.is_ok()
    }
}
