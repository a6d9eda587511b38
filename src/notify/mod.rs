//! Announces failures, recoveries, holds and drift. Calls only queue: no receiver can delay a pass.

mod chat;
mod forge;
mod news;
mod outbox;
mod post;
#[cfg(test)]
mod tests;

use crate::api::sync::Mode;
use crate::cluster::ledger::Store;
use crate::cluster::locked;
use crate::engine::{Drift, SyncContext};
use crate::model::{Owner, SyncReport};
use crate::resolve::{ScopedSync, SyncResolver};
use news::NotifiedState;
use outbox::{Notification, Outbox};
use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

const RECALL_TIMEOUT: Duration = Duration::from_secs(5);

/// Clones share one state. Every call is free for a Sync with no `notify`.
#[derive(Clone)]
pub struct Notifier {
    follows_health: bool,
    told: Arc<Mutex<HashMap<Owner, NotifiedState>>>,
    outbox: Outbox,
}

impl Notifier {
    /// A one-off pass cannot see health change, so it sets `follows_health` to false. `count` is told whether each
    /// notification was delivered.
    pub fn new(resolver: SyncResolver, follows_health: bool, count: impl Fn(bool) + Send + Sync + 'static) -> Self {
        Self { outbox: Outbox::new(resolver, Arc::new(count)), follows_health, told: Arc::default() }
    }

    /// Call before each pass. The first call reads from the ledger what an earlier process has announced.
    pub async fn recall(&self, scoped: &ScopedSync, ctx: &SyncContext) {
        let owner = scoped.sync.owner();
        if scoped.sync.spec.notify.is_empty() || locked(&self.told).contains_key(&owner) {
            return;
        }
        let store = Store::new(&ctx.state_cluster, &owner);
        // If the ledger cannot be read, the pass will say so.
        if let Ok(Ok(stored)) = tokio::time::timeout(RECALL_TIMEOUT, store.load(None)).await {
            locked(&self.told).entry(owner).or_insert_with(|| NotifiedState::recalled(&stored.ledger));
        }
    }

    /// Call after each pass, when one could not start, and when a verdict in the last report has changed.
    pub fn passed(&self, scoped: &ScopedSync, report: &SyncReport) {
        if scoped.sync.spec.notify.is_empty() || report.was_cut_short() {
            return;
        }
        let follows_health = self.follows_health;
        let marks_commits = scoped.sync.spec.mode == Mode::Enforce;
        self.tell(scoped, |told| {
            let change = told.change(report, follows_health).map(Notification::Announcement);
            let mark =
                marks_commits.then(|| told.mark(report, follows_health)).flatten().map(Notification::CommitState);
            change.into_iter().chain(mark).collect()
        });
    }

    pub fn drifted(&self, scoped: &ScopedSync, drifts: &[Drift]) {
        if scoped.sync.spec.notify.is_empty() {
            return;
        }
        self.tell(scoped, |told| {
            let new = drifts.iter().filter(|drift| told.is_new_drift(drift, Instant::now()));
            new.map(|drift| Notification::Drift(news::Drifts::of(drift))).collect()
        });
    }

    /// Drops the owner's state. Queued notifications are still delivered.
    pub fn forget(&self, owner: &Owner) {
        locked(&self.told).remove(owner);
    }

    /// Call once, before the process ends. It waits a few seconds at most for what is queued.
    pub async fn flush(&self) {
        self.outbox.flush().await;
    }

    /// Queues under the lock, so that notifications are sent in the order of the changes.
    fn tell(&self, scoped: &ScopedSync, write: impl FnOnce(&mut NotifiedState) -> Vec<Notification>) {
        let mut told = locked(&self.told);
        for notification in write(told.entry(scoped.sync.owner()).or_default()) {
            self.outbox.send(scoped, &notification);
        }
    }
}
