//! The in-memory state of one owner between passes: no live objects, only manifests, digests and verdicts.

mod health;
mod ledger;
mod locks;
mod state;

pub(super) use locks::Exclusive;

use crate::cluster::locked;
use crate::model::{ApiResource, Digest, GroupKind, Meta, ObjectId, Policy, Redactor};
use crate::plan::step::LiveState;
use crate::plan::{Desired, Item, Step, fingerprint, immutable};
use crate::render;
use locks::{SharedLease, WriteLock};
use state::{State, Tracked, WatchNews};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio::sync::Notify;

#[derive(Default)]
pub struct ObjectCache {
    state: Mutex<State>,
    scopes_changed: Notify,
    /// Keeps repairs from running while a pass checks or writes objects.
    pub(super) write_lock: WriteLock,
    pub(super) lease: SharedLease,
    /// Set after a failure, which outdated discovery may have caused.
    pub(super) is_discovery_stale: AtomicBool,
    /// Whether a pass has ended here, and the last one was not skipped.
    pub(super) has_checked: AtomicBool,
    pub rendered: Arc<render::Cache>,
    /// The StorageClasses as last read, for the health of unbound PersistentVolumeClaims.
    pub(super) storage_classes: Mutex<Arc<crate::health::StorageClasses>>,
}

/// What a watch event calls for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Staleness {
    /// Pass the object to [`super::repair`].
    pub drift: bool,
    /// Pass the object, after a short pause, to [`super::refresh_health`].
    pub health: bool,
}

impl ObjectCache {
    /// Handles a watch event. `live` is `None` if the object is gone or has lost its label. Our own write shows as
    /// drift only if its event arrives before the reply; `repair` then drops it without a request.
    pub fn on_watch_event(&self, id: &ObjectId, live: Option<&Meta>) -> Staleness {
        let State { policy: Some(policy), tracked, .. } = &mut *locked(&self.state) else {
            return Staleness::default();
        };
        let Some(tracked) = tracked.get_mut(id) else { return Staleness::default() };
        let heard = tracked.news.as_ref().map(WatchNews::version);
        tracked.news = match live {
            Some(live) if live.resource_version == tracked.live.resource_version => None,
            Some(live) => Some(WatchNews::Changed {
                fingerprint: fingerprint::of(live, &tracked.resource, policy),
                version: live.resource_version.parse().ok(),
            }),
            None => Some(WatchNews::Gone { at: Instant::now() }),
        };
        let has_health_check =
            tracked.desired.as_ref().map_or(tracked.resource.has_status, |desired| desired.has_health_check);
        // A relist repeats versions that were already seen.
        let is_new =
            tracked.news.as_ref().is_some_and(|news| heard.flatten().is_none() || heard != Some(news.version()));
        tracked.is_health_stale |= has_health_check && is_new;
        Staleness { drift: tracked.has_drifted(), health: tracked.is_health_stale }
    }

    /// The kinds to watch, each with the namespaces of its objects; the empty one stands for cluster scope.
    pub fn scopes(&self) -> BTreeMap<Arc<ApiResource>, BTreeSet<String>> {
        let state = locked(&self.state);
        let mut kinds = HashMap::<(&str, &str), (&Arc<ApiResource>, BTreeSet<&str>)>::new();
        for (id, resource) in state.tracked.iter().map(|(id, tracked)| (id, &tracked.resource)) {
            let (chosen, namespaces) = kinds.entry((&id.group, &id.kind)).or_insert((resource, BTreeSet::new()));
            *chosen = resource.max(chosen);
            namespaces.insert(&id.namespace);
        }
        let owned = |namespaces: BTreeSet<&str>| namespaces.into_iter().map(String::from).collect();
        kinds.into_values().map(|(resource, namespaces)| (resource.clone(), owned(namespaces))).collect()
    }

    /// The objects that no watch by label shows, by kind and namespace.
    pub fn unlabelled(&self) -> BTreeMap<(Arc<ApiResource>, String), Vec<String>> {
        let mut names = BTreeMap::<_, Vec<_>>::new();
        for (id, tracked) in locked(&self.state).tracked.iter().filter(|(_, tracked)| tracked.is_unlabelled()) {
            names.entry((tracked.resource.clone(), id.namespace.clone())).or_default().push(id.name.clone());
        }
        names
    }

    pub fn autoscaled_namespaces(&self) -> BTreeSet<String> {
        let state = locked(&self.state);
        state
            .tracked
            .iter()
            .filter(|(_, it)| it.live.autoscaled.is_some())
            .map(|(id, _)| id.namespace.clone())
            .collect()
    }

    /// Resolves when `scopes`, `unlabelled` or `autoscaled_namespaces` may have changed. Supports one listener.
    pub async fn scopes_changed(&self) {
        self.scopes_changed.notified().await;
    }

    pub fn clear(&self) {
        *locked(&self.state) = State::default();
        self.rendered.clear();
    }

    pub fn signal_scopes(&self) {
        self.scopes_changed.notify_one();
    }

    /// The tracked objects of a kind, for finding what a relist lacks.
    pub fn tracked(&self, kind: &GroupKind) -> Vec<ObjectId> {
        locked(&self.state).tracked.keys().filter(|id| id.is(&kind.group, &kind.kind)).cloned().collect()
    }

    /// Whether a watch event has arrived since the object was last read or written.
    pub fn has_news(&self, id: &ObjectId) -> bool {
        locked(&self.state).tracked.get(id).is_some_and(|tracked| tracked.news.is_some())
    }

    /// Whether the object may still differ from what was last applied.
    pub fn has_drifted(&self, id: &ObjectId) -> bool {
        locked(&self.state).tracked.get(id).is_some_and(|tracked| tracked.has_drifted())
    }

    /// Whether a watch has last shown the object to be deleted, or to have lost its label.
    pub(super) fn is_gone(&self, id: &ObjectId) -> bool {
        locked(&self.state).tracked.get(id).is_some_and(|tracked| tracked.is_gone())
    }

    /// The objects that have drifted, apart from deleted ones that a newer manifest is to replace.
    pub fn restorable(&self) -> Vec<ObjectId> {
        let is_restorable = |tracked: &Tracked| {
            tracked.body.is_some() && tracked.has_drifted() && !(tracked.is_gone() && tracked.successor.is_some())
        };
        locked(&self.state).tracked.iter().filter(|(_, it)| is_restorable(it)).map(|(id, _)| id.clone()).collect()
    }

    /// Whether the object is gone, and is of a sort that users delete when they push a change to an immutable field.
    pub fn may_be_deleted_for_replacement(&self, id: &ObjectId) -> bool {
        let state = locked(&self.state);
        let Some(tracked) = state.tracked.get(id).filter(|tracked| tracked.is_gone()) else { return false };
        let desired = tracked.desired.as_deref();
        immutable::may_need_deletion(id, desired) && !desired.is_some_and(|desired| desired.expires)
    }

    /// Caches what a pass has found or done, by a request made at or after `asked`.
    pub(super) fn record_item(&self, item: &Item, asked: Instant) {
        if let Some(tracked) = locked(&self.state).tracked.get_mut(&item.desired.id) {
            tracked.successor = tracked.is_in_the_way_of(item).then(|| item.desired.clone());
        }
        self.mark_applied(item, asked);
    }

    /// Caches an item if it is applied, by a request made at or after `asked`.
    pub(super) fn mark_applied(&self, item: &Item, asked: Instant) {
        if item.is_applied() || matches!(item.step, Step::Skip | Step::Left(_)) {
            self.note_label(item);
        }
        let mut state = locked(&self.state);
        let Some(tracked) = state.tracked.get_mut(&item.desired.id).filter(|_| item.is_applied()) else { return };
        let watched_by = |tracked: &Tracked| (tracked.is_unlabelled(), tracked.live.autoscaled.is_some());
        let was_watched_by = watched_by(tracked);
        tracked.body = Some(item.desired.digest);
        tracked.desired = Some(item.desired.clone()).filter(|desired| !desired.body.is_empty());
        tracked.live = item.live.clone().unwrap_or_default();
        let settled = tracked.live.resource_version.parse::<u64>().ok();
        tracked.news.take_if(|news| match news {
            WatchNews::Changed { version, .. } => version.is_some() && *version <= settled,
            WatchNews::Gone { at } => *at < asked,
        });
        tracked.is_health_stale &= tracked.news.is_some() || tracked.live.verdict.is_none();
        if tracked.resource != item.desired.resource || watched_by(tracked) != was_watched_by {
            tracked.resource = item.desired.resource.clone();
            self.scopes_changed.notify_one();
        }
    }

    /// Notes whether a watch by label shows the object, which is left as the item has found it.
    pub(super) fn note_label(&self, item: &Item) {
        let Some(live) = item.live.as_ref().filter(|live| !live.uid.is_empty()) else { return };
        let mut state = locked(&self.state);
        if let Some(tracked) = state.tracked.get_mut(&item.desired.id).filter(|it| it.lacks_label == live.is_labelled) {
            tracked.lacks_label = !live.is_labelled;
            self.scopes_changed.notify_one();
        }
    }

    /// Like `record_item`, but only for an item new to the ledger, since others may have been repaired meanwhile.
    pub(super) fn record_new_item(&self, item: &Item, asked: Instant) {
        if locked(&self.state).tracked.get(&item.desired.id).is_some_and(|tracked| tracked.desired.is_none()) {
            self.record_item(item, asked);
        }
    }

    pub(super) fn set_prepared_under(&self, policy: Option<Arc<Policy>>) {
        locked(&self.state).prepared_under = policy;
    }

    /// A manifest's digest does not show every setting that its repair obeys, such as `recreate`.
    pub(super) fn is_prepared_under(&self, policy: &Arc<Policy>) -> bool {
        locked(&self.state).prepared_under.as_ref() == Some(policy)
    }

    /// The secret values in the manifests that repairs restore.
    pub(super) fn redactor(&self) -> Redactor {
        locked(&self.state).redactor.clone()
    }

    pub(super) fn conceal(&self, values: &Redactor) {
        locked(&self.state).redactor.merge(values);
    }

    /// Forgets the fingerprint before a write, since the reply may never come.
    pub(super) fn invalidate(&self, id: &ObjectId) {
        if let Some(tracked) = locked(&self.state).tracked.get_mut(id) {
            tracked.live.fingerprint = None;
        }
    }

    /// The fingerprint that the object has if it still matches `desired`.
    pub(super) fn fingerprint(&self, desired: &Desired) -> Option<Digest> {
        locked(&self.state).tracked.get(&desired.id).filter(|it| it.body == Some(desired.digest))?.live.fingerprint
    }

    pub(super) fn autoscaled(&self, id: &ObjectId) -> Option<i64> {
        locked(&self.state).tracked.get(id)?.live.autoscaled
    }

    /// Treats the namespace's autoscaled workloads as still having an autoscaler until `until`.
    pub fn await_autoscalers(&self, namespace: &str, until: Instant) {
        let graces = &mut locked(&self.state).autoscaler_graces;
        graces.retain(|_, until| *until > Instant::now());
        graces.insert(namespace.into(), until);
    }

    pub(super) fn awaits_autoscaler(&self, id: &ObjectId) -> bool {
        self.autoscaled(id).is_some()
            && locked(&self.state).autoscaler_graces.get(&id.namespace).is_some_and(|until| *until > Instant::now())
    }

    /// The object as last seen, if it matches `desired` and no watch has said otherwise.
    pub(super) fn get_if_unchanged(&self, desired: &Desired) -> Option<LiveState> {
        let state = locked(&self.state);
        let tracked =
            state.tracked.get(&desired.id).filter(|it| it.body == Some(desired.digest) && !it.has_drifted())?;
        Some(tracked.live.clone()).filter(|live| live.fingerprint.is_some() && !live.uid.is_empty())
    }

    /// Returns the applied `objects` that have drifted, each with its manifest if that is cached.
    pub(super) fn drifted(&self, objects: &[ObjectId]) -> Vec<(ObjectId, Option<Arc<Desired>>)> {
        let state = locked(&self.state);
        let drifted = |id: &ObjectId| {
            let tracked = state.tracked.get(id).filter(|tracked| tracked.body.is_some() && tracked.has_drifted())?;
            Some((id.clone(), tracked.desired.clone()))
        };
        objects.iter().filter_map(drifted).collect()
    }

    /// The manifest last applied to the object, if that differs from `newer` and is not known to need a deletion.
    pub(super) fn predecessor(&self, newer: &Desired) -> Option<Arc<Desired>> {
        let state = locked(&self.state);
        let tracked = state.tracked.get(&newer.id).filter(|it| it.successor.is_none())?;
        tracked.desired.clone().filter(|applied| applied.digest != newer.digest)
    }

    pub(super) fn set_successor(&self, newer: Arc<Desired>) {
        if let Some(tracked) = locked(&self.state).tracked.get_mut(&newer.id) {
            tracked.successor = Some(newer);
        }
    }

    pub(super) fn successor(&self, id: &ObjectId) -> Option<Arc<Desired>> {
        locked(&self.state).tracked.get(id)?.successor.clone()
    }

    pub(super) fn has_rendered_again(&self) -> bool {
        locked(&self.state).has_rendered_again
    }

    /// Caches the rendered manifests that match what was last applied. Returns true if none is missing now.
    pub(super) fn restore_manifests(&self, rendered: &[Arc<Desired>]) -> bool {
        let mut state = locked(&self.state);
        for desired in rendered {
            if let Some(tracked) = state.tracked.get_mut(&desired.id).filter(|it| it.body == Some(desired.digest)) {
                tracked.desired = Some(desired.clone());
            }
        }
        state.tracked.values().all(|tracked| tracked.desired.is_some() || tracked.body.is_none())
    }

    pub(super) fn note_rendered_again(&self) {
        locked(&self.state).has_rendered_again = true;
    }

    /// The manifest last applied.
    pub(super) fn desired(&self, id: &ObjectId) -> Option<Arc<Desired>> {
        locked(&self.state).tracked.get(id)?.desired.clone()
    }

    pub(super) fn resource(&self, id: &ObjectId) -> Option<Arc<ApiResource>> {
        Some(locked(&self.state).tracked.get(id)?.resource.clone())
    }

    pub(super) fn expires(&self, id: &ObjectId) -> bool {
        locked(&self.state).tracked.get(id).and_then(|it| it.desired.as_ref()).is_some_and(|desired| desired.expires)
    }
}
