//! Watches one kind of custom resource, and gives each its own task, so that none can hold up another.

use super::resource::ResourceHandle;
use crate::cluster::{Cluster, Query, WatchEvent};
use crate::daemon::Manager;
use crate::daemon::sharding::Shard;
use crate::model::owner::OwnerKind;
use crate::model::{ApiErrorKind, ApiResource, Live, Meta, Owner};
use futures::{StreamExt as _, stream};
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

pub trait Controller: Send + Sync + 'static {
    const KIND: OwnerKind;

    /// All about a resource that decides what to do with it, apart from its generation.
    type ReconcileKey: Copy + PartialEq + Send + Sync;

    /// Returns the resource's reconcile key, or `None` if the resource is to be left alone.
    fn reconcile_key(&self, live: &Live) -> Option<Self::ReconcileKey>;

    /// Reconciles the resource; `cancel` fires when `reconcile_key` is out of date. The owner stays in the manager
    /// between calls, and is removed once there is no key.
    fn act(
        &self,
        handle: &Arc<ResourceHandle>,
        reconcile_key: Self::ReconcileKey,
        cancel: &CancellationToken,
    ) -> impl Future<Output = ()> + Send;

    /// Whether a resource of another kind has this name, and so whatever the manager serves under it is not this one.
    fn has_namesake(&self, _owner: &Owner) -> bool {
        false
    }

    /// Called for changes to any replica's resources, before they are reconciled. `None` is a deletion.
    fn note(&self, _changes: &[(Owner, Option<&Live>)]) {}
}

pub struct Dispatcher<C> {
    pub controller: Arc<C>,
    pub manager: Manager,
    pub cluster: Cluster,
    pub resource: ApiResource,
    pub shard: watch::Receiver<Shard>,
}

struct Reconciled {
    handle: Arc<ResourceHandle>,
    gone: CancellationToken,
    task: JoinHandle<()>,
}

impl<C: Controller> Dispatcher<C> {
    /// Runs until the manager stops. An empty namespace stands for all.
    pub async fn run(self, namespaces: BTreeSet<String>) {
        let watches = namespaces.iter().map(|namespace| {
            self.cluster.watch::<Live>(&self.resource, Query::within(namespace)).map(move |change| (namespace, change))
        });
        let mut changes = stream::select_all(watches);
        let stop = self.manager.stopping();
        let mut reconciled = BTreeMap::new();
        let mut broken = BTreeSet::new();
        while let Some(Some((namespace, change))) = stop.run_until_cancelled(changes.next()).await {
            let is_listed = matches!(change, WatchEvent::Listed(_));
            let (present, gone): (_, Vec<Owner>) = match change {
                WatchEvent::Listed(all) => {
                    broken.remove(namespace);
                    let listed: BTreeSet<_> = all.iter().map(|live| owner_of::<C>(&live.metadata)).collect();
                    let known =
                        reconciled.keys().filter(|it: &&Owner| namespace.is_empty() || it.namespace == *namespace);
                    (all, known.filter(|owner| !listed.contains(owner)).cloned().collect())
                }
                WatchEvent::Put(live) => (vec![live], Vec::new()),
                WatchEvent::Gone(live) => (Vec::new(), vec![owner_of::<C>(&live.metadata)]),
                WatchEvent::Broken(refusal) if broken.insert(namespace) => {
                    let advice = "; `espalier install --crds-only` prints the definition";
                    let advice = if refusal.why == ApiErrorKind::NotServed { advice } else { "" };
                    tracing::warn!("cannot watch {} for now: {refusal}{advice}", self.resource.plural);
                    continue;
                }
                WatchEvent::Broken(_) | WatchEvent::Resumed => continue,
            };
            let noted = present.iter().map(|live| (owner_of::<C>(&live.metadata), Some(live)));
            self.controller.note(&noted.chain(gone.iter().map(|owner| (owner.clone(), None))).collect::<Vec<_>>());
            for live in present {
                self.put(&mut reconciled, live, is_listed);
            }
            if !gone.is_empty() {
                gone.iter().filter_map(|owner| reconciled.get(owner)).for_each(|it| it.gone.cancel());
                reconciled.retain(|_, it| !it.task.is_finished());
            }
        }
        for Reconciled { task, .. } in reconciled.into_values() {
            let _ = task.await;
        }
    }

    fn put(&self, reconciled: &mut BTreeMap<Owner, Reconciled>, live: Live, is_listed: bool) {
        let owner = owner_of::<C>(&live.metadata);
        let is_same = |it: &&Reconciled| !it.gone.is_cancelled() && it.handle.live().metadata.uid == live.metadata.uid;
        match reconciled.get(&owner).filter(is_same).inspect(|known| known.handle.note_deletion(&live)) {
            // A list always wins, since after an etcd restore the current resourceVersion can be lower.
            Some(known) if is_listed => drop(known.handle.latest.send_replace(Arc::new(live))),
            Some(known) => known.handle.saw(live),
            None => {
                let handle =
                    Arc::new(ResourceHandle::new(owner.clone(), self.cluster.clone(), self.resource.clone(), live));
                let gone = self.manager.stopping();
                let namesake = reconciled.remove(&owner);
                let work = reconcile_loop(
                    self.controller.clone(),
                    self.manager.clone(),
                    handle.clone(),
                    self.shard.clone(),
                    gone.clone(),
                );
                let task = tokio::spawn(async move {
                    // The manager keys owners by name, so an earlier resource of that name must be removed first.
                    if let Some(namesake) = namesake {
                        namesake.gone.cancel();
                        let _ = namesake.task.await;
                    }
                    work.await;
                });
                reconciled.insert(owner, Reconciled { handle, gone, task });
            }
        }
    }
}

fn owner_of<C: Controller>(metadata: &Meta) -> Owner {
    Owner { kind: C::KIND, namespace: metadata.namespace.clone(), name: metadata.name.clone() }
}

/// Reconciles the resource, and starts over whenever its key, its generation or its shard changes.
/// The key also depends on the config.
async fn reconcile_loop<C: Controller>(
    controller: Arc<C>,
    manager: Manager,
    handle: Arc<ResourceHandle>,
    mut shard: watch::Receiver<Shard>,
    gone: CancellationToken,
) {
    let mut changes = handle.latest.subscribe();
    let mut has_acted = false;
    let mut config = manager.config_changes();
    let key_by = |shard: &watch::Receiver<Shard>| {
        let live = Some(handle.live()).filter(|_| shard.borrow().includes(&handle.owner))?;
        Some((controller.reconcile_key(&live)?, live.metadata.generation))
    };
    while !gone.is_cancelled() {
        let reconcile_key = key_by(&shard);
        let cancel = gone.child_token();
        let acting = async {
            match reconcile_key {
                Some((reconcile_key, _)) => controller.act(&handle, reconcile_key, &cancel).await,
                None if has_acted && !controller.has_namesake(&handle.owner) => manager.remove(&handle.owner).await,
                None => {}
            }
        };
        let outdating = async {
            while key_by(&shard) == reconcile_key && !gone.is_cancelled() {
                tokio::select! {
                    _ = changes.changed() => {}
                    Ok(()) = shard.changed() => {}
                    Ok(()) = config.changed() => {}
                    () = gone.cancelled() => {}
                }
            }
            cancel.cancel();
        };
        // Boxed, so that a resource which another replica serves costs little memory.
        tokio::join!(Box::pin(acting), outdating);
        has_acted = reconcile_key.is_some();
    }
    if has_acted && !controller.has_namesake(&handle.owner) {
        manager.remove(&handle.owner).await;
    }
}
