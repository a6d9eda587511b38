//! Starts, reconfigures and stops the workers.

use super::adapter::{Adapter, SyncAdapter};
use super::handle::Handle;
use super::machine::{Event, Machine, Priority, Request};
use super::pool::{ByLabel, Pool};
use super::pushes::{self, Pushes};
use super::status_store::StatusStore;
use super::tree::Tree;
use super::worker::{Mode, Services};
use crate::api::sync::Sync;
use crate::cluster::locked;
use crate::engine::ObjectCache;
use crate::model::{Digest, Owner};
use crate::notify::Notifier;
use crate::resolve::SyncResolver;
use crate::source::Tenant;
use futures::future::join_all;
use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// Clones share one state.
#[derive(Clone)]
pub struct Manager {
    pool: Pool,
    /// By root. Locked after the workers.
    trees: Arc<Mutex<HashMap<Owner, Arc<Tree>>>>,
    /// The owners whose workers belong to the config, and so not to a resource of the same name. Locked before the workers.
    served_from_config: Arc<Mutex<BTreeSet<Owner>>>,
    /// The Syncs that the config declares, of any class.
    in_config: watch::Sender<BTreeSet<Owner>>,
    pushes: watch::Sender<Pushes>,
}

impl Manager {
    /// `console` is the address that notifications link to.
    pub fn new(resolver: SyncResolver, mode: Mode, console: Option<url::Url>) -> Self {
        let status_store = StatusStore::default();
        let services = Arc::new(Services::new(mode, resolver.clone(), status_store.clone()));
        let count = move |delivered| status_store.totals().count_notification(delivered);
        Self {
            pool: Pool {
                notifier: Notifier::new(resolver, services.is_daemon(), console, count),
                services,
                stop: CancellationToken::new(),
            },
            trees: Arc::default(),
            served_from_config: Arc::default(),
            in_config: watch::Sender::default(),
            pushes: watch::Sender::default(),
        }
    }

    pub fn resolver(&self) -> &SyncResolver {
        &self.pool.services.resolver
    }

    pub fn status_store(&self) -> &StatusStore {
        &self.pool.services.status_store
    }

    /// Cancelled when the agent begins to stop.
    pub fn stopping(&self) -> CancellationToken {
        self.pool.stop.child_token()
    }

    /// The config's Sync wins over a resource of the same name.
    pub fn is_in_config(&self, owner: &Owner) -> bool {
        self.in_config.borrow().contains(owner)
    }

    /// Signals that `is_in_config` may have another answer.
    pub fn config_changes(&self) -> watch::Receiver<BTreeSet<Owner>> {
        self.in_config.subscribe()
    }

    /// Has every resource's controller decide again whether to serve it.
    pub fn reconsider_resources(&self) {
        self.in_config.send_modify(|_| {});
    }

    /// The adapter of a Sync, to use as it is or to wrap.
    pub fn sync_adapter(&self, sync: Arc<Sync>, tenant: Option<Tenant>) -> SyncAdapter {
        self.pool.sync_adapter(sync, tenant)
    }

    /// Starts serving a resource, or replaces its adapter and pre-empts its pass, keeping its cache. A pass follows
    /// either way, so call this only when something has changed. The old adapter gets no more events.
    pub fn put(&self, owner: Owner, adapter: Arc<dyn Adapter>) {
        let from_config = locked(&self.served_from_config);
        if !from_config.contains(&owner) {
            self.pool.services.workers.send_modify(|workers| self.start_or_reconfigure(workers, owner, adapter));
        }
    }

    /// Stops serving a resource, and waits for the write in hand. It deletes nothing, and drops the owner's cache.
    pub async fn remove(&self, owner: &Owner) {
        let mut stopped = Vec::new();
        if let from_config = locked(&self.served_from_config)
            && !from_config.contains(owner)
        {
            self.pool.services.workers.send_modify(|workers| stopped = self.stop_worker(workers, owner));
        }
        join_all(stopped.iter().map(|worker| worker.ended.cancelled())).await;
    }

    /// Takes in a reading of the config: all that it declares, the Syncs to serve, and an adapter for each of those that
    /// is new or has changed. All start at once, so that none takes another for a dependency that is served elsewhere.
    pub fn configure(
        &self,
        declared: Vec<Arc<Sync>>,
        served: BTreeSet<Owner>,
        adapters: Vec<(Owner, Arc<dyn Adapter>)>,
    ) {
        let owners: BTreeSet<_> = declared.iter().map(|sync| sync.owner()).collect();
        self.resolver().set_configured(declared);
        let mut from_config = locked(&self.served_from_config);
        self.pool.services.workers.send_modify(|workers| {
            from_config.difference(&served).for_each(|owner| _ = self.stop_worker(workers, owner));
            adapters.into_iter().for_each(|(owner, adapter)| self.start_or_reconfigure(workers, owner, adapter));
        });
        *from_config = served;
        self.in_config.send_if_modified(|known| std::mem::replace(known, owners) != *known);
    }

    fn start_or_reconfigure(&self, workers: &mut ByLabel, owner: Owner, adapter: Arc<dyn Adapter>) {
        let root = adapter.triggers().root;
        let mut trees = locked(&self.trees);
        let tree = trees.remove(&owner);
        let (tree, ended) = if root.is_some() { (tree, None) } else { (None, tree) };
        ended.iter().for_each(|tree| _ = tree.stop(workers));
        let Some(root) = root else { return self.pool.start_or_reconfigure(workers, owner, adapter) };
        let tree = match tree {
            Some(tree) => tree.with_root(root.sync, adapter),
            None => Tree::start(self.pool.clone(), root, adapter),
        };
        self.pool.start_or_reconfigure(workers, owner.clone(), tree.root_adapter());
        trees.insert(owner, tree);
    }

    /// Returns the workers that are stopping: the owner's, and those of its tree.
    fn stop_worker(&self, workers: &mut ByLabel, owner: &Owner) -> Vec<Arc<Handle>> {
        // A child is its tree's to stop, whatever else has had its name.
        if workers.get(&owner.label()).is_some_and(|worker| worker.triggers().lineage.is_some()) {
            return Vec::new();
        }
        let children = locked(&self.trees).remove(owner).map(|tree| tree.stop(workers)).unwrap_or_default();
        self.pool.stop_worker(workers, owner).into_iter().chain(children).collect()
    }

    fn workers(&self) -> Vec<Arc<Handle>> {
        self.pool.services.workers.borrow().values().cloned().collect()
    }

    /// Asks for a pass with a new context and a fresh answer of the source.
    pub fn force_reconcile(&self, owner: &Owner) {
        if let Some(worker) = self.pool.services.worker(&owner.label()) {
            worker.send(Event::ReloadRequested(Request::by_user(Instant::now())));
        }
    }

    /// Has every worker poll its source now. Those whose last pass failed try again.
    pub fn poll_all(&self) {
        let now = Instant::now();
        for worker in self.workers() {
            worker.send(match worker.read(Machine::has_failed) {
                true => Event::ReloadRequested(Request::new(Priority::Routine).since(now)),
                false => Event::PollRequested(now),
            });
        }
    }

    /// Absent if `owner` is not served.
    pub fn cache(&self, owner: &Owner) -> Option<Arc<ObjectCache>> {
        self.pool.services.worker(&owner.label()).map(|worker| worker.cache.clone())
    }

    /// Tells this replica and the others of a push to the repository that has these keys.
    pub fn pushed(&self, keys: &[String]) {
        let names: Vec<_> = keys.iter().map(|key| pushes::name_of(key)).collect();
        self.poll(&names);
        self.pushes.send_modify(|pushes| pushes.add(&names));
    }

    pub fn pushes(&self) -> watch::Receiver<Pushes> {
        self.pushes.subscribe()
    }

    /// Has the Syncs of the repository that has these names poll it now.
    pub fn poll(&self, names: &[Digest]) {
        let now = Instant::now();
        let followed = |worker: Arc<Handle>| Some((pushes::name_of(worker.triggers().repository.as_ref()?), worker));
        let followers: Vec<_> = self.workers().into_iter().filter_map(followed).collect();
        // A mirror or an alias has another name than the forge sends.
        let of_others = self.resolver().repositories_of_resources().into_iter().map(|key| pushes::name_of(&key));
        let is_known = followers.iter().map(|(key, _)| *key).chain(of_others).any(|key| names.contains(&key));
        for (_, worker) in followers.iter().filter(|(key, _)| !is_known || names.contains(key)) {
            worker.send(Event::PollRequested(now));
        }
    }

    /// An owner whose worker has died, or whose pass has outlived its timeout by far.
    pub fn stuck(&self) -> Option<Owner> {
        let now = Instant::now();
        let dead_tree = locked(&self.trees).iter().find(|(_, tree)| tree.has_died()).map(|(root, _)| root.clone());
        dead_tree.or_else(|| self.workers().into_iter().find(|it| it.is_stuck(now)).map(|it| it.owner.clone()))
    }

    /// Resolves when every worker has ended, as each does by itself under `--once`.
    pub async fn finished(&self) {
        let trees: Vec<_> = locked(&self.trees).values().cloned().collect();
        join_all(trees.iter().map(|tree| tree.ended.cancelled())).await;
        join_all(self.workers().iter().map(|worker| worker.ended.cancelled())).await;
    }

    /// Stops every worker, and waits for the writes in hand.
    pub async fn stop_workers(&self) {
        self.pool.stop.cancel();
        self.finished().await;
    }

    /// As `stop_workers`, and gives queued notifications a few seconds.
    pub async fn shut_down(&self) {
        self.stop_workers().await;
        self.pool.notifier.flush().await;
    }
}
