//! Serves Sync and SyncSet resources. The two kinds share their names, as they share their ledgers.

mod finalizer;
mod status;

use super::ControllerConfig;
use super::dispatch::Controller;
use super::resource::{ResourceHandle, spec_of};
use crate::api::status::{APPLIED, HELD, SKIPPED, State, SyncStatus, reason_for};
use crate::api::sync::{FINALIZER, Mode, Sync, SyncSpec};
use crate::cluster::locked;
use crate::daemon::{Adapter, Concern, Manager, SyncAdapter, SyncEvent, Triggers};
use crate::engine::{ObjectCache, Progress, SyncContext};
use crate::model::owner::{OwnerKind, SYNC_ORIGIN};
use crate::model::report::Synopsis;
use crate::model::revision::short;
use crate::model::{Code, Digest, Live, Outcome, Owner, SyncError, Time};
use crate::network::Reach;
use crate::resolve::config;
use crate::source::Tenant;
use chrono::Utc;
use futures::future::BoxFuture;
use status::{Finding, Summary};
use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

const KINDS: [&str; 2] = ["Sync", "SyncSet"];
/// How often to refresh the status, since a window can open or close without a pass.
const WINDOW_CHECK: Duration = Duration::from_secs(60);

#[derive(Clone)]
pub struct Syncs {
    /// `Sync` or `SyncSet`.
    kind: &'static str,
    manager: Manager,
    tenancy: Tenancy,
    class: String,
    /// The Syncs and the SyncSets, which the two controllers share.
    known_syncs: Arc<Mutex<BTreeMap<(Owner, &'static str), Enrolled>>>,
}

/// What makes a Sync a tenant's.
#[derive(Clone)]
struct Tenancy {
    /// The agent's own namespace.
    namespace: String,
    reach: Reach,
}

impl Tenancy {
    fn of(&self, namespace: &str) -> Option<Tenant> {
        let tenant = || Tenant { namespace: namespace.into(), reach: self.reach.clone() };
        (namespace != self.namespace).then(tenant)
    }
}

struct Enrolled {
    /// The resource's UID and generation, and whether it is being deleted.
    version: (String, Option<i64>, bool),
    created: Option<Time>,
    /// `None` if the spec is invalid, or the resource is being deleted.
    sync: Option<Arc<Sync>>,
    /// The Sync that delivers this one.
    parent: Option<Owner>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum ReconcileKey {
    /// The key includes the finalizer, so that one removed by hand is added again.
    Serve {
        has_finalizer: bool,
        /// Labels are no part of the generation.
        labels: Digest,
        /// A namesake may have been served in its place for a moment.
        has_namesake: bool,
    },
    Retire,
    /// The config, or an older resource of the other kind, has the same name and is served in its place.
    Shadowed {
        by_config: bool,
        is_deleted: bool,
    },
}

impl Controller for Syncs {
    const KIND: OwnerKind = OwnerKind::Sync;
    type ReconcileKey = ReconcileKey;

    fn reconcile_key(&self, live: &Live) -> Option<ReconcileKey> {
        let has_finalizer = live.metadata.finalizers.iter().any(|finalizer| finalizer == FINALIZER);
        let is_ours = self.class == "*" || spec_of(live)["class"].as_str().unwrap_or_default() == self.class;
        let owner = Owner::sync(&live.metadata.namespace, &live.metadata.name);
        let by_config = self.manager.is_in_config(&owner);
        let namesake = self.namesake(&owner);
        let is_shadowed =
            by_config || namesake.is_some_and(|theirs| theirs < (live.metadata.creation_timestamp, self.kind));
        let labels = Digest::of(labels_of(live).iter().flat_map(|(key, value)| [key, value]));
        match live.metadata.is_terminating() {
            is_deleted if is_shadowed => is_ours.then_some(ReconcileKey::Shadowed { by_config, is_deleted }),
            true => (is_ours && has_finalizer).then_some(ReconcileKey::Retire),
            false => is_ours.then_some(ReconcileKey::Serve { has_finalizer, labels, has_namesake: namesake.is_some() }),
        }
    }

    async fn act(&self, handle: &Arc<ResourceHandle>, reconcile_key: ReconcileKey, cancel: &CancellationToken) {
        let has_finalizer = match reconcile_key {
            ReconcileKey::Serve { has_finalizer, .. } => has_finalizer,
            ReconcileKey::Retire => return self.finalize(handle, cancel).await,
            ReconcileKey::Shadowed { by_config, is_deleted } => {
                if by_config {
                    self.manager.remove(&handle.owner).await;
                }
                cancel.run_until_cancelled(give_way(handle, by_config, is_deleted)).await;
                return;
            }
        };
        let live = handle.live();
        let generation = live.metadata.generation;
        match parse(self.kind, &handle.owner, &live) {
            Ok(sync) if has_finalizer || sync.spec.mode == Mode::Observe => {
                cancel.run_until_cancelled(self.serve(handle, sync, generation)).await;
            }
            Ok(_) => _ = cancel.run_until_cancelled(handle.add_finalizer(FINALIZER)).await,
            Err(problem) => {
                self.manager.remove(&handle.owner).await;
                let invalid = Finding::new(State::False, reason_for(Code::Config), problem.message);
                let write = |status: &mut SyncStatus| {
                    status.observed_generation = generation;
                    invalid.write_unserved(Outcome::Failed, status, Utc::now());
                };
                cancel.run_until_cancelled(publish(handle, &invalid, write)).await;
            }
        }
    }

    fn has_namesake(&self, owner: &Owner) -> bool {
        self.namesake(owner).is_some()
    }

    fn note(&self, changes: &[(Owner, Option<&Live>)]) {
        let mut known_syncs = locked(&self.known_syncs);
        let mut has_changed = false;
        for (owner, live) in changes {
            let key = (owner.clone(), self.kind);
            let Some(live) = live else {
                has_changed |= known_syncs.remove(&key).is_some();
                continue;
            };
            let meta = &live.metadata;
            let version = (meta.uid.clone(), meta.generation, meta.is_terminating());
            let parent = meta.sync_in(SYNC_ORIGIN);
            if known_syncs.get(&key).is_none_or(|known| known.version != version || known.parent != parent) {
                let sync = parse(self.kind, owner, live).ok();
                sync.iter().filter(|_| self.tenancy.of(&owner.namespace).is_none()).for_each(crate::resolve::trust);
                let sync = sync.filter(|_| !meta.is_terminating()).map(Arc::new);
                known_syncs.insert(key, Enrolled { version, created: meta.creation_timestamp, sync, parent });
                has_changed = true;
            }
        }
        if has_changed {
            let valid = known_syncs.values().filter_map(|it| Some((it.sync.clone()?, it.parent.clone())));
            self.manager.resolver().set_sync_resources(valid.collect());
        }
        drop(known_syncs);
        if has_changed && changes.iter().any(|(owner, _)| self.has_namesake(owner)) {
            self.manager.reconsider_resources();
        }
    }
}

impl Syncs {
    /// The controllers of Syncs and of SyncSets.
    pub fn of_both_kinds(manager: &Manager, served: &ControllerConfig) -> [Self; 2] {
        let tenancy =
            Tenancy { namespace: served.namespace.clone(), reach: Reach::of_tenant(served.tenant_hosts.as_deref()) };
        let rules = tenancy.clone();
        manager.resolver().set_tenancy(move |namespace| rules.of(namespace));
        let manager = manager.clone();
        let class = served.class.clone();
        let syncs = Self { kind: KINDS[0], manager, tenancy, class, known_syncs: Arc::default() };
        [syncs.clone(), Self { kind: KINDS[1], ..syncs }]
    }

    /// When the resource of the other kind with this name was created, and that kind.
    fn namesake(&self, owner: &Owner) -> Option<(Option<Time>, &'static str)> {
        let kind = KINDS.into_iter().find(|kind| *kind != self.kind)?;
        Some((locked(&self.known_syncs).get(&(owner.clone(), kind))?.created, kind))
    }

    /// Adds the Sync to the manager, and keeps its status current for as long as this future is polled.
    async fn serve(&self, handle: &ResourceHandle, sync: Sync, generation: Option<i64>) {
        let observes = sync.spec.mode == Mode::Observe;
        let (news, mut heard) = watch::channel(Heard::default());
        let inner = self.manager.sync_adapter(Arc::new(sync), self.tenancy.of(&handle.owner.namespace));
        self.manager.put(handle.owner.clone(), Arc::new(ResourceAdapter { inner, observes, news: news.clone() }));
        // Most passes end within this, and so cost one write of the status.
        if tokio::time::timeout(Duration::from_secs(1), heard.wait_for(|it| it.summary.is_some())).await.is_err() {
            let pending = Finding::new(State::Progressing, "ApplyProgressing", "A pass with this spec is under way.");
            let synopsis = self.synopsis(&handle.owner);
            let write = |status: &mut SyncStatus| {
                if status.observed_generation != generation {
                    pending.write_unapplied(status, Utc::now());
                    synopsis.iter().for_each(|synopsis| status.set_synopsis(synopsis));
                }
            };
            handle.edit_status(write).await;
        }
        heard.mark_changed();
        loop {
            tokio::select! {
                _ = heard.changed() => {}
                () = tokio::time::sleep(WINDOW_CHECK), if self.has_windows(&handle.owner) => {}
            }
            let mut summary = None;
            let mut changes = Vec::new();
            let mut has_waited = false;
            let mut concerns = Vec::new();
            news.send_if_modified(|heard| {
                summary = heard.summary.clone();
                changes = std::mem::take(&mut heard.changes);
                has_waited = heard.has_waited;
                concerns.clone_from(&heard.concerns);
                false
            });
            // After a restart, keep the old status until there is something to report.
            if summary.is_none() && !has_waited {
                continue;
            }
            let summary = summary.map(|summary| summary.with(&concerns));
            let synopsis = self.synopsis(&handle.owner).map(|synopsis| status::synopsis_with(synopsis, &concerns));
            for message in changes {
                handle.cluster.post(&handle.event(false, "Applied", message)).await;
            }
            let write = |status: &mut SyncStatus| {
                summary.iter().for_each(|summary| summary.write(status, generation, Utc::now()));
                synopsis.iter().for_each(|synopsis| status.set_synopsis(synopsis));
            };
            match &summary {
                Some(summary) => publish(handle, &summary.applied, write).await,
                None => _ = handle.edit_status(write).await,
            }
            // Limit status writes, since a rollout of many workloads changes verdicts constantly.
            tokio::time::sleep(Duration::from_millis(200)).await;
        }
    }

    fn synopsis(&self, owner: &Owner) -> Option<Synopsis> {
        self.manager.status_store().row(owner).map(|row| row.synopsis(&row.as_passed()))
    }

    fn has_windows(&self, owner: &Owner) -> bool {
        let stored = self.manager.status_store().row(owner).and_then(|row| row.stored());
        stored.is_some_and(|stored| !stored.ledger.root.settings.windows.is_empty())
    }
}

/// The objects belong to the other Sync, so deleting the resource deletes none of them.
async fn give_way(handle: &ResourceHandle, by_config: bool, is_deleted: bool) {
    if is_deleted {
        return handle.drop_finalizer(FINALIZER).await;
    }
    if !by_config {
        let message =
            "A Sync and a SyncSet of one namespace cannot share a name, and the other is older. Rename this one.";
        let taken = Finding::new(State::False, reason_for(Code::Config), message);
        return publish(handle, &taken, |status| taken.write_unserved(Outcome::Failed, status, Utc::now())).await;
    }
    let message = "The agent's config has a Sync of this name, which is served in place of this resource.";
    let skipped = Finding::new(State::Unknown, SKIPPED, message);
    // Only an earlier status is corrected. A new one would make a Sync that delivers this resource wait for it.
    let write = |status: &mut SyncStatus| {
        if status.conditions.get(APPLIED).is_some() {
            skipped.write_unserved(Outcome::Skipped, status, Utc::now());
        }
    };
    handle.edit_status(write).await;
}

fn labels_of(live: &Live) -> BTreeMap<String, String> {
    config::labels(live.metadata.labels.iter().map(|(key, value)| (key, Some(value.as_str()))))
}

fn parse(kind: &str, owner: &Owner, live: &Live) -> Result<Sync, SyncError> {
    let spec = SyncSpec { labels: labels_of(live), ..config::parse_spec(kind, &spec_of(live))? };
    let sync = Sync { namespace: owner.namespace.clone(), name: owner.name.clone(), spec };
    config::validate(&sync)?;
    Ok(sync)
}

/// Writes the status, and a warning Event if `applied` is a failure that it did not show yet.
async fn publish(handle: &ResourceHandle, applied: &Finding, write: impl Fn(&mut SyncStatus)) {
    let shown = || handle.status::<SyncStatus>().conditions.get(APPLIED).map(|it| (it.status, it.message.clone()));
    let before = shown();
    if handle.edit_status(write).await && applied.state == State::False && shown() != before {
        let reason = if applied.reason == HELD { HELD } else { "NotApplied" };
        handle.cluster.post(&handle.event(true, reason, applied.message.clone())).await;
    }
}

#[derive(Default)]
struct Heard {
    summary: Option<Summary>,
    /// For a set, why its Syncs are not all ready.
    concerns: Vec<Concern>,
    /// What passes have changed since this was last emptied.
    changes: Vec<String>,
    /// Whether a pass has come to wait for an object.
    has_waited: bool,
}

struct ResourceAdapter {
    inner: SyncAdapter,
    observes: bool,
    news: watch::Sender<Heard>,
}

impl Adapter for ResourceAdapter {
    fn triggers(&self) -> Triggers {
        self.inner.triggers()
    }

    fn context(&self, cache: Arc<ObjectCache>) -> BoxFuture<'_, Result<SyncContext, SyncError>> {
        let news = self.news.clone();
        let listener = move |progress: Progress<'_>| {
            if matches!(progress, Progress::Waiting(pending) if !pending.is_empty()) {
                news.send_modify(|heard| heard.has_waited = true);
            }
        };
        Box::pin(
            async move { Ok(SyncContext { progress: Some(Arc::new(listener)), ..self.inner.context(cache).await? }) },
        )
    }

    fn on_descendants(&self, concerns: &[Concern]) {
        // The event that follows has the status written.
        self.news.send_if_modified(|heard| {
            heard.concerns = concerns.to_vec();
            false
        });
    }

    fn on_event(&self, news: SyncEvent<'_>) {
        self.inner.on_event(news);
        let (SyncEvent::Passed(report) | SyncEvent::Health(report)) = news else { return };
        let is_of_a_pass = matches!(news, SyncEvent::Passed(_));
        // Until a pass with this spec has got that far, new verdicts come with the outcome of the spec before.
        let has_begun = |heard: &Heard| heard.summary.is_some() || heard.has_waited;
        if !is_of_a_pass && !has_begun(&self.news.borrow()) {
            return;
        }
        let has_written = is_of_a_pass && !self.observes;
        let changes = has_written.then(|| status::changes(report)).flatten();
        let summary = Some(Summary::of(report, self.observes));
        // The same summary may come with another synopsis, as after a pin.
        self.news.send_modify(|heard| {
            let changes = changes.filter(|_| heard.changes.len() < 10);
            heard.changes.extend(changes.map(|changes| format!("{}: {changes}", short(&report.revision))));
            heard.summary = summary;
        });
    }
}
