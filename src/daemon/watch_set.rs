//! The watches that one worker subscribes to, and how far they can be trusted.

use super::handle::Handle;
use super::routing::{self, Purpose, WatchKey};
use super::watches::{SharedWatches, Subscription, Watch, WatchState};
use crate::cluster::ledger::ROOTS;
use crate::cluster::{Cluster, Query, locked};
use crate::engine::{ChangeDetection, SyncContext};
use crate::model::owner::SYNC_LABEL;
use crate::model::{ApiResource, Partial};
use futures::future::join_all;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Duration;

const START_TIME: Duration = Duration::from_secs(2);
/// Past this many unlabelled objects of one kind and namespace, one watch on all that is there stands in for one on each.
const MAX_BY_NAME: usize = 8;

pub struct WatchSet {
    shared: SharedWatches,
    worker: Arc<Handle>,
    subscriptions: Mutex<Subscriptions>,
}

#[derive(Default)]
struct Subscriptions {
    target: Option<Cluster>,
    kinds: BTreeMap<Arc<ApiResource>, KindWatches>,
    /// For the objects that lack our label.
    unlabelled: HashMap<(Arc<ApiResource>, Query), Subscription>,
    /// By namespace. Without the right to watch them, the next pass finds what is gone.
    autoscalers: HashMap<String, Subscription>,
    ledger: Option<Subscription>,
    references: Vec<Subscription>,
    is_observing: bool,
    /// Whether every object has been read since the watches began. Events only tell what changes.
    has_synced: bool,
}

struct KindWatches {
    everywhere: Subscription,
    /// By namespace, while the watch of all namespaces is refused.
    within: BTreeMap<String, Subscription>,
}

impl Subscriptions {
    fn objects(&self) -> impl Iterator<Item = &Arc<Watch>> {
        let in_use = self.kinds.values().flat_map(|kind| {
            kind.within.is_empty().then_some(&kind.everywhere).into_iter().chain(kind.within.values())
        });
        in_use.map(|subscription| &subscription.watch)
    }

    fn worst_state(&self) -> WatchState {
        let others = self.ledger.iter().chain(&self.references).chain(self.unlabelled.values());
        let others = others.map(|subscription| &subscription.watch);
        self.objects().chain(others).map(|watch| watch.state()).max().unwrap_or(WatchState::Current)
    }
}

impl WatchSet {
    pub fn new(shared: SharedWatches, worker: Arc<Handle>) -> Self {
        Self { shared, worker, subscriptions: Mutex::default() }
    }

    /// Call before the references are read, so that no change falls between the read and the watch.
    pub async fn watch_references(&self, cluster: Option<&Cluster>) {
        let mut references = self.subscribe_to_references(cluster).await;
        if references.iter().any(|it| it.watch.is_too_wide()) {
            references = self.subscribe_to_references(cluster).await;
        }
        locked(&self.subscriptions).references = references;
    }

    async fn subscribe_to_references(&self, cluster: Option<&Cluster>) -> Vec<Subscription> {
        let mut references = Vec::new();
        for (cluster, id) in cluster.iter().cycle().zip(&self.worker.triggers().references) {
            let query = Query::named(&id.namespace, &id.name);
            references.push(self.subscribe(
                Purpose::Reference,
                cluster,
                &Arc::new(crate::resolve::resource_of(id)),
                query,
            ));
        }
        let _ = tokio::time::timeout(START_TIME, join_all(references.iter().map(|it| it.watch.started()))).await;
        references
    }

    /// Watches the ledger and the objects wherever `ctx` has them.
    pub fn watch_for(&self, ctx: &SyncContext) {
        let ledger = (!ctx.policy.observe).then(|| {
            let query = Query::labelled(&self.worker.owner.namespace, ROOTS);
            self.subscribe(Purpose::Ledgers, &ctx.state_cluster, &Arc::new(ApiResource::secrets()), query)
        });
        let mut now = locked(&self.subscriptions);
        if now.target.as_ref().map(Cluster::connection) != Some(ctx.target.connection()) {
            *now = Subscriptions { references: std::mem::take(&mut now.references), ..Subscriptions::default() };
        }
        now.target = Some(ctx.target.clone());
        now.ledger = ledger;
        now.is_observing = ctx.policy.observe;
        drop(now);
        self.watch_objects();
    }

    /// Subscribes and unsubscribes to fit the objects that the owner has now.
    pub fn watch_objects(&self) {
        let cache = &self.worker.cache;
        let mut now = locked(&self.subscriptions);
        let Some(target) = now.target.clone() else { return };
        let mut before = std::mem::take(&mut now.kinds);
        for (resource, namespaces) in cache.scopes() {
            let subscribe = |namespace: &str| {
                self.subscribe(Purpose::Objects, &target, &resource, Query::labelled(namespace, SYNC_LABEL))
            };
            let KindWatches { everywhere, mut within } = before
                .remove(&resource)
                .unwrap_or_else(|| KindWatches { everywhere: subscribe(""), within: BTreeMap::new() });
            let is_confined = resource.namespaced && everywhere.watch.state() == WatchState::Refused;
            let within = (if is_confined { namespaces } else { BTreeSet::new() }.into_iter())
                .map(|name| (name.clone(), within.remove(&name).unwrap_or_else(|| subscribe(&name))))
                .collect();
            now.kinds.insert(resource, KindWatches { everywhere, within });
        }
        let mut before = std::mem::take(&mut now.autoscalers);
        let resource = Arc::new(ApiResource::autoscalers());
        for namespace in cache.autoscaled_namespaces() {
            let subscribe = || self.subscribe(Purpose::Autoscalers, &target, &resource, Query::within(&namespace));
            let is_of_use = |it: &Subscription| !it.watch.is_too_wide();
            now.autoscalers
                .insert(namespace.clone(), before.remove(&namespace).filter(is_of_use).unwrap_or_else(subscribe));
        }
        let mut before = std::mem::take(&mut now.unlabelled);
        for ((resource, namespace), names) in cache.unlabelled() {
            let queries = match names.len() {
                ..=MAX_BY_NAME => names.iter().map(|name| Query::named(&namespace, name)).collect(),
                _ => vec![Query::within(&namespace)],
            };
            for key in queries.into_iter().map(|query| (resource.clone(), query)) {
                let subscribe = || self.subscribe(Purpose::Objects, &target, &resource, key.1.clone());
                let subscription = before.remove(&key).unwrap_or_else(subscribe);
                now.unlabelled.insert(key, subscription);
            }
        }
    }

    fn subscribe(
        &self,
        purpose: Purpose,
        cluster: &Cluster,
        resource: &Arc<ApiResource>,
        query: Query,
    ) -> Subscription {
        let key = WatchKey { purpose, connection: cluster.connection(), resource: resource.clone(), query };
        self.shared.subscribe(&self.worker, cluster, key)
    }

    pub fn clear(&self) {
        *locked(&self.subscriptions) = Subscriptions::default();
    }

    /// The cheapest way of finding changes that is sound now.
    pub fn detection(&self) -> ChangeDetection {
        self.watch_objects();
        let now = locked(&self.subscriptions);
        let is_sure = now.has_synced && !now.is_observing && now.worst_state() == WatchState::Current;
        if is_sure { ChangeDetection::WatchCache } else { ChangeDetection::List }
    }

    pub fn sees_objects(&self) -> bool {
        let now = locked(&self.subscriptions);
        !now.is_observing && now.worst_state() < WatchState::Broken
    }

    pub fn sees_references(&self) -> bool {
        locked(&self.subscriptions).references.iter().all(|it| it.watch.state() < WatchState::Broken)
    }

    pub fn mark_synced(&self) {
        locked(&self.subscriptions).has_synced = true;
    }

    /// A watch that was running already gives a new subscriber no list. This lists the owner's objects in its place, to
    /// find what drifted while no agent ran. Returns false if that is needless, or fails.
    pub async fn list_if_unsynced(&self) -> bool {
        self.watch_objects();
        let watches: Vec<_> = match &*locked(&self.subscriptions) {
            now if now.has_synced || now.is_observing || now.kinds.is_empty() => return false,
            now => now.objects().filter(|watch| watch.state() == WatchState::Current).cloned().collect(),
        };
        for watch in watches {
            let key = &watch.router.key;
            let take = |Partial { metadata }| {
                let id = metadata.id(&key.resource);
                // A watch event may be newer than this list, as when the object has just been deleted.
                if !self.worker.cache.has_news(&id) {
                    routing::send_object(&self.worker, &id, Some(&metadata));
                }
                Some(id.digest())
            };
            let query = Query::labelled(&key.query.namespace, self.worker.owner.selector());
            let Ok((present, _)) = watch.cluster.list_as(&key.resource, &query, take).await else { return false };
            routing::send_absent(&self.worker, key, &present.into_iter().collect());
        }
        true
    }
}
