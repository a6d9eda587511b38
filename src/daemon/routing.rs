//! Hands each watch event to the workers that it concerns. Nothing of an object is kept.

use super::handle::{Handle, Workers};
use super::machine::{Event, Priority, Request};
use crate::cluster::ledger::{LEDGER_LABEL, RETIRING_ANNOTATION};
use crate::cluster::{Query, WatchEvent, locked};
use crate::model::ledger::Role;
use crate::model::owner::SYNC_LABEL;
use crate::model::{ApiResource, Digest, Meta, ObjectId, Partial};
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
    /// The Secrets or ConfigMaps that owners refer to.
    Reference,
    /// The autoscalers of the namespaces where one scales an owner's workload.
    Autoscalers,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct WatchKey {
    pub purpose: Purpose,
    pub connection: usize,
    pub resource: Arc<ApiResource>,
    pub query: Query,
}

/// What is kept of a listed object until the list's end. A list may have every managed object of a kind.
pub enum Listed {
    /// It has been delivered, and this is its `ObjectId::digest`.
    Delivered(Digest),
    Kept(Box<Meta>),
}

impl Listed {
    fn kept(&self) -> Option<&Meta> {
        if let Self::Kept(meta) = self { Some(meta) } else { None }
    }
}

type Change = WatchEvent<Partial, Listed>;

/// Routes the events of one watch.
pub struct Router {
    pub key: WatchKey,
    pub subscribers: Mutex<HashMap<u64, Weak<Handle>>>,
    workers: Workers,
    /// The resourceVersion that each reference last had, or none if there was no such object. `None` before the first list.
    reference_versions: Mutex<Option<HashMap<ObjectId, Option<String>>>>,
}

impl Router {
    pub fn new(key: WatchKey, workers: Workers) -> Self {
        Self { key, subscribers: Mutex::default(), workers, reference_versions: Mutex::default() }
    }

    pub fn subscribers(&self) -> Vec<Arc<Handle>> {
        let mut workers: Vec<_> = locked(&self.subscribers).values().filter_map(Weak::upgrade).collect();
        // A worker may have several references, or several namespaces, in one watch.
        workers.sort_unstable_by_key(Arc::as_ptr);
        workers.dedup_by_key(|worker| Arc::as_ptr(worker));
        workers
    }

    pub fn route(&self, change: Change) {
        match self.key.purpose {
            Purpose::Objects => self.route_object(change),
            Purpose::Autoscalers => self.route_autoscaler(&change),
            Purpose::Ledgers => self.route_ledger(change),
            Purpose::Reference => self.route_reference(change),
        }
    }

    /// Delivers an object as its page of a list arrives, and leaves only what the list's end needs.
    pub fn route_listed(&self, Partial { metadata }: Partial) -> Listed {
        if self.key.purpose == Purpose::Objects {
            self.deliver(&metadata, true);
            return Listed::Delivered(metadata.id(&self.key.resource).digest());
        }
        let Meta { uid, name, namespace, resource_version, annotations, .. } = metadata;
        let annotations = annotations.into_iter().filter(|(key, _)| key == RETIRING_ANNOTATION).collect();
        Listed::Kept(Box::new(Meta { uid, name, namespace, resource_version, annotations, ..Meta::default() }))
    }

    fn worker(&self, label: Option<&str>) -> Option<Arc<Handle>> {
        self.workers.borrow().get(label?).cloned()
    }

    fn route_object(&self, change: Change) {
        let resource = &self.key.resource;
        match change {
            WatchEvent::Put(Partial { metadata }) => {
                self.deliver(&metadata, true);
                let id = metadata.id(resource);
                self.subscribers().iter().for_each(|worker| send_move(worker, &id, &metadata));
            }
            WatchEvent::Gone(Partial { metadata }) => self.deliver(&metadata, false),
            WatchEvent::Listed(objects) => {
                let digest = |it| if let Listed::Delivered(digest) = it { Some(digest) } else { None };
                let present = objects.into_iter().filter_map(digest).collect();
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
            if worker.cache.role_of(id).is_some() {
                return;
            }
        }
        // The label may be what was tampered with.
        self.subscribers().iter().for_each(|worker| send_object(worker, id, live));
    }

    /// A workload gets its manifest's replicas back when its autoscaler goes, which leaves no trace on the workload.
    fn route_autoscaler(&self, change: &Change) {
        let namespace = match change {
            WatchEvent::Gone(autoscaler) => &autoscaler.metadata.namespace,
            WatchEvent::Listed(_) => &self.key.query.namespace,
            _ => return,
        };
        let until = Instant::now() + AUTOSCALER_GRACE;
        let mut workers = Vec::new();
        for worker in self.subscribers() {
            let mut affected = worker.cache.autoscaled_namespaces();
            affected.retain(|own| namespace.is_empty() || own == namespace);
            affected.iter().for_each(|namespace| worker.cache.await_autoscalers(namespace, until));
            workers.extend((!affected.is_empty()).then(|| Arc::downgrade(&worker)));
        }
        if !workers.is_empty() {
            tokio::spawn(async move {
                tokio::time::sleep_until(until.into()).await;
                for worker in workers.iter().filter_map(Weak::upgrade) {
                    worker.send(Event::Requested(Request::new(Priority::Routine)));
                }
            });
        }
    }

    fn route_ledger(&self, change: Change) {
        let send = |worker: &Handle, root: Option<&Meta>| {
            worker.cache.on_ledger_event(root);
            worker.send(root.map_or(Event::LedgerGone, |root| {
                let Meta { uid, resource_version, .. } = root.clone();
                let version = Arc::new(Meta { uid, resource_version, ..Meta::default() });
                Event::LedgerSeen { version, is_deleting: root.annotation(RETIRING_ANNOTATION).is_some() }
            }));
        };
        // A Secret elsewhere can carry any label.
        let owner_of = |root: &Meta| {
            let worker = self.worker(root.label(LEDGER_LABEL))?;
            let is_its_own = worker.owner.namespace == root.namespace && worker.owner.record_name() == root.name;
            let is_subscribed = locked(&self.subscribers).values().any(|it| it.as_ptr() == Arc::as_ptr(&worker));
            (is_its_own && is_subscribed).then_some(worker)
        };
        match change {
            WatchEvent::Put(Partial { metadata }) => {
                owner_of(&metadata).iter().for_each(|it| send(it, Some(&metadata)))
            }
            WatchEvent::Gone(Partial { metadata }) => owner_of(&metadata).iter().for_each(|worker| {
                send(worker, Some(&metadata));
                send(worker, None);
            }),
            WatchEvent::Listed(roots) => {
                let roots: HashMap<_, _> =
                    roots.iter().filter_map(Listed::kept).map(|it| ((&it.namespace, &it.name), it)).collect();
                for worker in self.subscribers() {
                    send(&worker, roots.get(&(&worker.owner.namespace, &worker.owner.record_name())).copied());
                }
            }
            WatchEvent::Broken(_) | WatchEvent::Resumed => {}
        }
    }

    fn route_reference(&self, change: Change) {
        let resource = &self.key.resource;
        let is_whole = matches!(change, WatchEvent::Listed(_));
        let version = |meta: &Meta| (meta.id(resource), Some(meta.resource_version.clone()));
        let shown: HashMap<_, _> = match change {
            WatchEvent::Put(object) => [version(&object.metadata)].into(),
            WatchEvent::Listed(objects) => objects.iter().filter_map(Listed::kept).map(version).collect(),
            WatchEvent::Gone(object) => [(object.metadata.id(resource), None)].into(),
            WatchEvent::Broken(_) | WatchEvent::Resumed => return,
        };
        let mut known = locked(&self.reference_versions);
        let is_first_list = known.is_none();
        let known = known.get_or_insert_default();
        let mut now = HashMap::new();
        for worker in self.subscribers() {
            let mut has_changed = false;
            for id in worker.triggers().references.iter().filter(|id| covers(&self.key, id)) {
                let Some(version) = shown.get(id).or(is_whole.then_some(&None)) else { continue };
                has_changed |= known.get(id) != Some(version);
                now.insert(id.clone(), version.clone());
            }
            if has_changed {
                worker.send(Event::ReferenceChanged { is_first_list });
            }
        }
        known.retain(|id, _| !is_whole && !shown.contains_key(id));
        known.extend(now);
    }
}

/// Whether the watch would show the object, apart from its labels.
fn covers(WatchKey { resource, query, .. }: &WatchKey, id: &ObjectId) -> bool {
    id.is(&resource.group, &resource.kind)
        && match query.fields.is_empty() {
            true => query.namespace.is_empty() || id.namespace == query.namespace,
            false => *query == Query::named(&id.namespace, &id.name),
        }
}

/// `live` is absent for an object that is gone.
pub fn send_object(worker: &Handle, id: &ObjectId, live: Option<&Meta>) {
    let stale = worker.cache.on_watch_event(id, live);
    let role = worker.cache.role_of(id);
    if role.is_some() {
        worker.adapter().on_object(id, live.is_none());
    }
    let has_left = live.is_none() && role == Some(Role::Leaving);
    if stale.drift || stale.health || has_left {
        let id = id.clone();
        worker.send(Event::ObjectChanged {
            id,
            may_have_drifted: stale.drift,
            is_health_stale: stale.health,
            has_left,
        });
    }
}

/// Tells `worker` of those of its objects that a list for `key` should have held.
pub fn send_absent(worker: &Handle, key: &WatchKey, present: &HashSet<Digest>) {
    let tracked = worker.cache.tracked(&key.resource.group_kind());
    tracked
        .iter()
        .filter(|id| covers(key, id) && !present.contains(&id.digest()))
        .for_each(|id| send_object(worker, id, None));
}

/// An object that another Sync has taken leaves its old owner's ledger, as one that was deleted does.
fn send_move(worker: &Handle, id: &ObjectId, live: &Meta) {
    let is_anothers = live.label(SYNC_LABEL).is_some_and(|label| label != worker.label);
    // With pruning off, a pass does not read what has left the source, and so would change nothing.
    let prunes = || worker.cache.ledger().is_some_and(|stored| stored.ledger.root.settings.prunes());
    if is_anothers && worker.cache.role_of(id) == Some(Role::Leaving) && prunes() {
        let id = id.clone();
        worker.send(Event::ObjectChanged { id, may_have_drifted: false, is_health_stale: false, has_left: true });
    }
}
