//! Hands each watch event to the workers that it concerns. Nothing of an object is kept.

use super::handle::{Handle, Workers};
use super::machine::{Event, Priority, Request};
use crate::cluster::ledger::{LEDGER_LABEL, RETIRING_ANNOTATION};
use crate::cluster::{Query, WatchEvent, locked};
use crate::model::ledger::Role;
use crate::model::owner::SYNC_LABEL;
use crate::model::{ApiResource, Meta, ObjectId, Partial};
use std::collections::{HashMap, HashSet};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

/// An autoscaler may be deleted only to be created again.
const AUTOSCALER_GRACE: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Purpose {
    /// The objects that owners manage.
    Objects,
    Ledgers,
    /// One Secret or ConfigMap that owners refer to.
    Reference,
    /// The autoscalers of a namespace where one scales an owner's workload.
    Autoscalers,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct WatchKey {
    pub purpose: Purpose,
    pub connection: usize,
    pub resource: Arc<ApiResource>,
    pub query: Query,
}

/// Routes the events of one watch.
pub struct Router {
    pub key: WatchKey,
    pub subscribers: Mutex<HashMap<u64, Weak<Handle>>>,
    workers: Workers,
    /// The resourceVersion that a reference last had; empty if there was no such object.
    reference_version: Mutex<Option<String>>,
}

impl Router {
    pub fn new(key: WatchKey, workers: Workers) -> Self {
        Self { key, subscribers: Mutex::default(), workers, reference_version: Mutex::default() }
    }

    pub fn subscribers(&self) -> Vec<Arc<Handle>> {
        locked(&self.subscribers).values().filter_map(Weak::upgrade).collect()
    }

    pub fn route(&self, change: WatchEvent<Partial>) {
        match self.key.purpose {
            Purpose::Objects => self.route_object(change),
            Purpose::Autoscalers => self.route_autoscaler(&change),
            Purpose::Ledgers => self.route_ledger(change),
            Purpose::Reference => self.route_reference(change),
        }
    }

    /// Delivers an object as its page of a list arrives, and leaves only its name for the list's end.
    pub fn route_listed(&self, object: Partial) -> Partial {
        if self.key.purpose != Purpose::Objects {
            return object;
        }
        self.deliver(&object.metadata, true);
        let Meta { name, namespace, .. } = object.metadata;
        Partial { metadata: Meta { name, namespace, ..Meta::default() } }
    }

    fn worker(&self, label: Option<&str>) -> Option<Arc<Handle>> {
        self.workers.borrow().get(label?).cloned()
    }

    fn route_object(&self, change: WatchEvent<Partial>) {
        let resource = &self.key.resource;
        match change {
            WatchEvent::Put(Partial { metadata }) => {
                self.deliver(&metadata, true);
                let id = metadata.id(resource);
                self.subscribers().iter().for_each(|worker| send_move(worker, &id, &metadata));
            }
            WatchEvent::Gone(Partial { metadata }) => self.deliver(&metadata, false),
            WatchEvent::Listed(objects) => {
                let present = objects.into_iter().map(|object| object.metadata.id(resource)).collect();
                self.subscribers().iter().for_each(|worker| send_absent(worker, &self.key, &present));
            }
            WatchEvent::Broken(_) | WatchEvent::Resumed => {}
        }
    }

    /// The label leads to its owner even before that has subscribed, so a new subscriber misses nothing.
    fn deliver(&self, meta: &Meta, exists: bool) {
        let id = &meta.id(&self.key.resource);
        let live = exists.then_some(meta);
        if let Some(worker) = self.worker(meta.label(SYNC_LABEL)).filter(|it| it.targets(self.key.connection)) {
            send_object(&worker, id, live);
            if worker.role_of(id).is_some() {
                return;
            }
        }
        // The label may be what was tampered with.
        self.subscribers().iter().for_each(|worker| send_object(worker, id, live));
    }

    /// A workload gets its manifest's replicas back when its autoscaler goes, which leaves no trace on the workload.
    fn route_autoscaler(&self, change: &WatchEvent<Partial>) {
        if matches!(change, WatchEvent::Gone(_) | WatchEvent::Listed(_)) {
            let until = Instant::now() + AUTOSCALER_GRACE;
            let workers = self.subscribers();
            workers.iter().for_each(|worker| worker.cache.await_autoscalers(&self.key.query.namespace, until));
            let workers: Vec<_> = workers.iter().map(Arc::downgrade).collect();
            tokio::spawn(async move {
                tokio::time::sleep_until(until.into()).await;
                for worker in workers.iter().filter_map(Weak::upgrade) {
                    worker.send(Event::Requested(Request::new(Priority::Routine)));
                }
            });
        }
    }

    fn route_ledger(&self, change: WatchEvent<Partial>) {
        let seen = |root: &Meta| {
            let version =
                Meta { uid: root.uid.clone(), resource_version: root.resource_version.clone(), ..Meta::default() };
            Event::LedgerSeen {
                version: Arc::new(version),
                is_deleting: root.annotation(RETIRING_ANNOTATION).is_some(),
            }
        };
        // A Secret elsewhere can carry any label.
        let owner_of = |root: &Meta| {
            let worker = self.worker(root.label(LEDGER_LABEL))?;
            let is_its_own = worker.owner.namespace == root.namespace && worker.owner.record_name() == root.name;
            let is_subscribed = locked(&self.subscribers).values().any(|it| it.as_ptr() == Arc::as_ptr(&worker));
            (is_its_own && is_subscribed).then_some(worker)
        };
        match change {
            WatchEvent::Put(Partial { metadata }) => owner_of(&metadata).iter().for_each(|it| it.send(seen(&metadata))),
            WatchEvent::Gone(Partial { metadata }) => owner_of(&metadata).iter().for_each(|worker| {
                worker.send(seen(&metadata));
                worker.send(Event::LedgerGone);
            }),
            WatchEvent::Listed(roots) => {
                let roots: HashMap<_, _> = roots.iter().map(|root| (&root.metadata.name, &root.metadata)).collect();
                for worker in self.subscribers() {
                    worker.send(roots.get(&worker.owner.record_name()).map_or(Event::LedgerGone, |root| seen(root)));
                }
            }
            WatchEvent::Broken(_) | WatchEvent::Resumed => {}
        }
    }

    fn route_reference(&self, change: WatchEvent<Partial>) {
        let version = match change {
            WatchEvent::Put(object) => object.metadata.resource_version,
            WatchEvent::Listed(mut objects) => {
                objects.pop().map(|one| one.metadata.resource_version).unwrap_or_default()
            }
            WatchEvent::Gone(_) => String::new(),
            WatchEvent::Broken(_) | WatchEvent::Resumed => return,
        };
        let before = locked(&self.reference_version).replace(version.clone());
        if before != Some(version) {
            self.subscribers()
                .iter()
                .for_each(|it| it.send(Event::ReferenceChanged { is_first_list: before.is_none() }));
        }
    }
}

/// `live` is absent for an object that is gone.
pub fn send_object(worker: &Handle, id: &ObjectId, live: Option<&Meta>) {
    let stale = worker.cache.on_watch_event(id, live);
    let role = worker.role_of(id);
    if role.is_some() {
        worker.adapter().on_object(id, live.is_none());
    }
    let has_departed = live.is_none() && role == Some(Role::Leaving);
    if stale.drift || stale.health || has_departed {
        let id = id.clone();
        worker.send(Event::ObjectChanged {
            id,
            may_have_drifted: stale.drift,
            is_health_stale: stale.health,
            has_departed,
        });
    }
}

/// Tells `worker` of those of its objects that a list for `key` should have held.
pub fn send_absent(worker: &Handle, key: &WatchKey, present: &HashSet<ObjectId>) {
    let query = &key.query;
    let tracked = worker.cache.tracked(&key.resource.group_kind());
    let in_scope = tracked.iter().filter(|id| match query.fields.is_empty() {
        true => query.namespace.is_empty() || id.namespace == query.namespace,
        false => *query == Query::named(&id.namespace, &id.name),
    });
    in_scope.filter(|id| !present.contains(id)).for_each(|id| send_object(worker, id, None));
}

/// An object that another Sync has taken leaves its old owner's ledger, as one that was deleted does.
fn send_move(worker: &Handle, id: &ObjectId, live: &Meta) {
    let is_anothers = live.label(SYNC_LABEL).is_some_and(|label| label != worker.label);
    // With pruning off, a pass does not read what has left the source, and so would change nothing.
    let prunes = || worker.cache.ledger().is_some_and(|stored| stored.ledger.root.settings.prunes());
    if is_anothers && worker.role_of(id) == Some(Role::Leaving) && prunes() {
        let id = id.clone();
        worker.send(Event::ObjectChanged { id, may_have_drifted: false, is_health_stale: false, has_departed: true });
    }
}
