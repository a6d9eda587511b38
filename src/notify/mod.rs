//! Announces failures, recoveries, holds and drift. Calls only queue: no receiver can delay a pass.

mod alertmanager;
mod chat;
mod forge;
mod message;
mod news;
mod outbox;
mod post;
#[cfg(test)]
mod tests;

use crate::api::sync::{Mode, WebhookFormat};
use crate::cluster::ledger::Store;
use crate::cluster::locked;
use crate::engine::{Drift, SyncContext};
use crate::model::{Owner, SyncReport};
use crate::resolve::{ScopedSync, SyncResolver};
use news::{Alerts, NotifiedState};
use outbox::{Notification, Outbox};
use std::collections::HashMap;
use std::sync::{Arc, Mutex, Once};
use std::time::{Duration, Instant};
use url::Url;

const RECALL_TIMEOUT: Duration = Duration::from_secs(5);
/// How often the daemon sends a firing alert again, and for how long each sending holds.
const ALERT_RENEWAL: Duration = Duration::from_secs(60);
const ALERT_LIFE: Duration = Duration::from_mins(5);
/// Nothing renews the alert of `sync --once` until its next run.
const ALERT_LIFE_ONCE: Duration = Duration::from_hours(25);

/// Clones share one state. Every call is free for a Sync with no `notify`.
#[derive(Clone)]
pub struct Notifier {
    follows_health: bool,
    told: Arc<Mutex<HashMap<Owner, NotifiedState>>>,
    /// The Syncs whose alerts are renewed.
    renewed: Arc<Mutex<HashMap<Owner, ScopedSync>>>,
    renewing: Arc<Once>,
    outbox: Outbox,
}

impl Notifier {
    /// A one-off pass cannot see health change, so it sets `follows_health` to false. `count` is told whether each
    /// notification was delivered.
    pub fn new(
        resolver: SyncResolver,
        follows_health: bool,
        console: Option<Url>,
        count: impl Fn(bool) + Send + Sync + 'static,
    ) -> Self {
        let alert_life = if follows_health { ALERT_LIFE } else { ALERT_LIFE_ONCE };
        let outbox = Outbox::new(resolver, console, alert_life, Arc::new(count));
        Self { outbox, follows_health, told: Arc::default(), renewed: Arc::default(), renewing: Arc::new(Once::new()) }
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
        self.keep_alerts_alive(scoped);
        if scoped.sync.spec.notify.is_empty() || report.was_cut_short() {
            return;
        }
        let follows_health = self.follows_health;
        let marks_commits = scoped.sync.spec.mode == Mode::Enforce;
        self.tell(scoped, |told| {
            let change = told.change(report, follows_health).map(Notification::Announcement);
            let mark =
                marks_commits.then(|| told.mark(report, follows_health)).flatten().map(Notification::CommitState);
            let alerts = told.alerts(change.is_some()).map(Notification::Alerts);
            change.into_iter().chain(alerts).chain(mark).collect()
        });
    }

    /// Alertmanager resolves an alert that is not sent again, so none outlives its Sync or its agent.
    fn keep_alerts_alive(&self, scoped: &ScopedSync) {
        let mut hooks = scoped.sync.spec.notify.iter().flat_map(|receiver| &receiver.webhook);
        let owner = scoped.sync.owner();
        let mut renewed = locked(&self.renewed);
        if !self.follows_health || !hooks.any(|hook| hook.format == WebhookFormat::Alertmanager) {
            renewed.remove(&owner);
        } else {
            renewed.insert(owner, scoped.clone());
            self.renewing.call_once(|| _ = tokio::spawn(self.clone().renew_alerts()));
        }
    }

    async fn renew_alerts(self) {
        loop {
            tokio::time::sleep(ALERT_RENEWAL).await;
            let syncs: Vec<_> = locked(&self.renewed).values().cloned().collect();
            for scoped in syncs {
                let again = |it| Notification::Alerts(Alerts { firing: Some(it), ended: None });
                self.tell(&scoped, |told| told.standing.clone().map(again).into_iter().collect());
            }
        }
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
        locked(&self.renewed).remove(owner);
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
