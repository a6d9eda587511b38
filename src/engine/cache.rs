//! The in-memory state of one owner between passes: no live objects, only manifests, digests and verdicts.

mod locks;

pub(super) use locks::Exclusive;

use crate::cluster::ledger::{Stored, Version};
use crate::cluster::locked;
use crate::model::ledger::Entry;
use crate::model::release::Release;
use crate::model::{ApiResource, Code, Digest, Discovery, GroupKind, Meta, ObjectId, Policy, Redactor, Verdict};
use crate::plan::directives::Directive;
use crate::plan::redaction::Redacted;
use crate::plan::step::{Change, LiveState};
use crate::plan::{Desired, Item, Step, expiry, fingerprint, history, immutable};
use crate::render;
use locks::{SharedLease, WriteLock};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio::sync::Notify;

#[derive(Default)]
pub struct ObjectCache {
    state: Mutex<State>,
    scopes_changed: Notify,
    /// Repairs run only while a pass fetches or waits.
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

#[derive(Default)]
struct State {
    stored: Option<Stored>,
    /// The UID and resourceVersion of the ledger's root, as a watch has last shown it.
    watched_root: Option<Version>,
    /// Whether this process wrote `stored`.
    is_own_record: bool,
    /// Whether the revisions in `stored` have been rendered again to find missing manifests.
    has_restored: bool,
    policy: Option<Arc<Policy>>,
    /// Set while all the manifests in `tracked` are known to have been prepared under this policy.
    prepared_under: Option<Arc<Policy>>,
    redactor: Redactor,
    /// Boxed, since up to half of a map is empty.
    tracked: HashMap<ObjectId, Box<Tracked>>,
    /// By namespace, until when an autoscaler that is gone may come back.
    autoscaler_graces: HashMap<String, Instant>,
}

struct Tracked {
    resource: Arc<ApiResource>,
    /// The digest of the body last applied.
    body: Option<Digest>,
    /// The manifest last applied, once a pass or a repair has rendered it.
    desired: Option<Arc<Desired>>,
    /// A newer manifest that could not be applied over the live object. A user may delete the object to let it in.
    successor: Option<Arc<Desired>>,
    live: LiveState,
    /// The latest watch event since `live` was read.
    news: Option<WatchNews>,
    /// Whether the object has changed since its verdict was reached.
    is_unjudged: bool,
}

enum WatchNews {
    Changed { fingerprint: Digest, version: Option<u64> },
    Gone { at: Instant },
}

/// What a watch event calls for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Staleness {
    /// Pass the object to [`super::repair`].
    pub drift: bool,
    /// Pass the object, after a short pause, to [`super::refresh_health`].
    pub health: bool,
}

impl WatchNews {
    fn version(&self) -> Option<u64> {
        if let Self::Changed { version, .. } = self { *version } else { None }
    }
}

impl Tracked {
    /// A create-only object that was there first is never written, so it lacks the label that watches select by.
    fn is_unlabelled(&self) -> bool {
        let is_create_only = self.desired.as_ref().is_some_and(|desired| desired.directives.has(Directive::CreateOnly));
        is_create_only && !self.live.uid.is_empty() && !self.live.is_ours
    }

    fn is_gone(&self) -> bool {
        self.body.is_some() && matches!(self.news, Some(WatchNews::Gone { .. }))
    }

    /// Whether a pass has found that the item's manifest can only be applied by deleting the live object.
    fn is_in_the_way_of(&self, item: &Item) -> bool {
        let is_refused =
            matches!(item.step, Step::Waits(..)) || item.problem().is_some_and(|it| it.code == Code::Rejected);
        let is_creatable = matches!(item.step, Step::Waits(..) | Step::Write(Change::Create));
        let needs_deletion =
            || self.successor.is_some() || immutable::needs_deletion(self.desired.as_deref(), &item.desired);
        self.body.is_some_and(|body| body != item.desired.digest)
            && if item.live.is_some() { is_refused } else { is_creatable && needs_deletion() }
    }

    fn has_drifted(&self) -> bool {
        match self.news {
            None => false,
            Some(WatchNews::Gone { .. }) => true,
            Some(WatchNews::Changed { fingerprint, .. }) => Some(fingerprint) != self.live.fingerprint,
        }
    }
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
        tracked.is_unjudged |= has_health_check && is_new;
        Staleness { drift: tracked.has_drifted(), health: tracked.is_unjudged }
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

    /// Objects whose verdict turns to `unknown` if they still have no status a few seconds from now.
    pub fn awaiting_status(&self) -> Vec<ObjectId> {
        let awaits = |tracked: &Tracked| tracked.live.verdict.as_ref().is_some_and(|verdict| verdict.awaits_status);
        locked(&self.state).tracked.iter().filter(|(_, tracked)| awaits(tracked)).map(|(id, _)| id.clone()).collect()
    }

    /// The ledger as last read or written.
    pub fn ledger(&self) -> Option<Stored> {
        locked(&self.state).stored.clone()
    }

    /// `root` is `None` if the ledger is gone.
    pub fn on_ledger_event(&self, root: Option<&Meta>) {
        locked(&self.state).watched_root = root.map(Version::of);
    }

    /// Like `ledger`, but only if the watch has shown that very version last.
    pub(super) fn ledger_as_watched(&self) -> Option<Stored> {
        let state = locked(&self.state);
        state.stored.clone().filter(|stored| stored.exists() && stored.version() == state.watched_root.as_ref())
    }

    pub fn verdict(&self, id: &ObjectId) -> Option<Verdict> {
        locked(&self.state).tracked.get(id)?.live.verdict.clone()
    }

    /// Whether the verdicts give a pass work: recording a Job's result before it is lost, pruning old configuration
    /// after its rollout, or recording the health of the newest release.
    pub fn verdicts_call_for_a_pass(&self) -> bool {
        let state = locked(&self.state);
        let verdict = |id: &ObjectId| state.tracked.get(id)?.live.verdict.as_ref();
        let calls = |(id, entry): (&ObjectId, &Entry)| match &entry.job {
            Some(job) => job.succeeded.is_none() && verdict(id).and_then(expiry::end_by_verdict).is_some(),
            None => {
                let is_waiting = !entry.used_by.is_empty() && entry.hold.is_none();
                is_waiting && entry.used_by.iter().all(|user| verdict(user).is_none_or(Verdict::is_settled))
            }
        };
        let Some(ledger) = state.stored.as_ref().map(|stored| &stored.ledger) else { return false };
        let keeps_history = state.policy.as_ref().is_some_and(|policy| policy.profile.keeps_history);
        let verdicts = || state.tracked.values().map(|tracked| tracked.live.verdict.as_ref());
        let has_news = |release: &Release| {
            release.healthy != Some(true)
                && verdicts().all(|verdict| verdict.is_some())
                && history::health_of(verdicts().flatten()) > release.healthy
        };
        ledger.entries.iter().any(calls)
            || ledger.root.history.last().is_some_and(|it| keeps_history && it.applied && has_news(it))
    }

    /// Whether a watch event has arrived since the object was last read or written.
    pub fn has_news(&self, id: &ObjectId) -> bool {
        locked(&self.state).tracked.get(id).is_some_and(|tracked| tracked.news.is_some())
    }

    /// Whether the object may still differ from what was last applied.
    pub fn has_drifted(&self, id: &ObjectId) -> bool {
        locked(&self.state).tracked.get(id).is_some_and(|tracked| tracked.has_drifted())
    }

    /// The objects that have drifted, apart from deleted ones that a newer manifest is to replace.
    pub fn restorable(&self) -> Vec<ObjectId> {
        let is_restorable = |tracked: &Tracked| {
            tracked.body.is_some() && tracked.has_drifted() && !(tracked.is_gone() && tracked.successor.is_some())
        };
        locked(&self.state).tracked.iter().filter(|(_, it)| is_restorable(it)).map(|(id, _)| id.clone()).collect()
    }

    /// Whether the object is gone, and is of a sort that users delete when they push a change to an immutable field.
    pub fn may_have_made_way(&self, id: &ObjectId) -> bool {
        let state = locked(&self.state);
        let Some(tracked) = state.tracked.get(id).filter(|tracked| tracked.is_gone()) else { return false };
        let desired = tracked.desired.as_deref();
        immutable::may_need_deletion(id, desired) && !desired.is_some_and(|desired| desired.expires)
    }

    /// Tracks the entries of a ledger that was just read, or just written if `is_own`. What another process has
    /// recorded replaces the cached state.
    pub(super) fn load_ledger(&self, stored: &Stored, is_own: bool, discovery: &Discovery, policy: &Arc<Policy>) {
        let state = &mut *locked(&self.state);
        let is_known = state.stored.as_ref().is_some_and(|known| known.is_same_record(stored));
        let earlier = state.stored.replace(stored.clone());
        state.policy = Some(policy.clone());
        let entries = &stored.ledger.entries;
        let desired = || entries.iter().filter(|(_, entry)| entry.role.is_desired());
        if is_known && desired().count() == state.tracked.len() {
            return;
        }
        if !is_known {
            state.is_own_record = is_own;
            state.has_restored = false;
        }
        // A pass that did not finish may have written newer bodies than its entries name.
        let is_contested =
            !state.is_own_record && stored.ledger.root.attempt.as_ref().is_some_and(|it| it.outcome.is_none());
        let has_same_ids = |earlier: &Stored| {
            let before = earlier.ledger.entries.iter().filter(|(_, entry)| entry.role.is_desired());
            before.map(|(id, _)| id).eq(desired().map(|(id, _)| id))
        };
        if is_own && desired().count() == state.tracked.len() && earlier.as_ref().is_some_and(has_same_ids) {
            return self.scopes_changed.notify_one();
        }
        state.tracked.retain(|id, _| entries.get(id).is_some_and(|entry| entry.role.is_desired()));
        state.tracked.reserve(desired().count().saturating_sub(state.tracked.len()));
        for (id, entry) in desired() {
            let live = || LiveState { fingerprint: entry.seen, autoscaled: entry.autoscaled, ..LiveState::default() };
            match state.tracked.get_mut(id) {
                Some(_) if is_own || is_known => {}
                Some(tracked) => {
                    tracked.desired.take_if(|desired| is_contested || Some(desired.digest) != entry.body);
                    tracked.body = entry.body;
                    tracked.live = LiveState { verdict: tracked.live.verdict.take(), ..live() };
                }
                None => {
                    let Some(resource) = discovery.nearest(&id.group_kind(), &entry.version).cloned() else { continue };
                    let tracked = Tracked {
                        resource,
                        body: entry.body,
                        desired: None,
                        successor: None,
                        live: live(),
                        news: None,
                        is_unjudged: false,
                    };
                    state.tracked.insert(id.clone(), Box::new(tracked));
                }
            }
        }
        self.scopes_changed.notify_one();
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
        tracked.is_unjudged &= tracked.news.is_some() || tracked.live.verdict.is_none();
        if tracked.resource != item.desired.resource || watched_by(tracked) != was_watched_by {
            tracked.resource = item.desired.resource.clone();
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

    /// Returns the applied `suspects` that have drifted, each with its manifest if that is cached.
    pub(super) fn drifted(&self, suspects: &[ObjectId]) -> Vec<(ObjectId, Option<Arc<Desired>>)> {
        let state = locked(&self.state);
        let drifted = |id: &ObjectId| {
            let tracked = state.tracked.get(id).filter(|tracked| tracked.body.is_some() && tracked.has_drifted())?;
            Some((id.clone(), tracked.desired.clone()))
        };
        suspects.iter().filter_map(drifted).collect()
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

    pub(super) fn is_own_record(&self) -> bool {
        locked(&self.state).is_own_record
    }

    pub(super) fn has_restored(&self) -> bool {
        locked(&self.state).has_restored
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

    pub(super) fn end_restoring(&self) {
        locked(&self.state).has_restored = true;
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

    /// Returns the `objects` whose verdict is still out of date, as after a failed read.
    pub fn unjudged(&self, mut objects: Vec<ObjectId>) -> Vec<ObjectId> {
        let state = locked(&self.state);
        objects.retain(|id| state.tracked.get(id).is_some_and(|tracked| tracked.is_unjudged));
        objects
    }

    /// Returns true if health must be re-read, and clears the stale flag.
    pub(super) fn begin_judging(&self, id: &ObjectId) -> bool {
        locked(&self.state).tracked.get_mut(id).is_some_and(|tracked| {
            std::mem::take(&mut tracked.is_unjudged) || tracked.live.verdict.as_ref().is_some_and(|it| it.awaits_status)
        })
    }

    pub(super) fn fail_judging(&self, id: &ObjectId) {
        locked(&self.state).tracked.get_mut(id).into_iter().for_each(|tracked| tracked.is_unjudged = true);
    }

    /// Returns true if the verdict changed.
    pub(super) fn set_verdict(&self, id: &ObjectId, verdict: Redacted<Verdict>) -> bool {
        let mut state = locked(&self.state);
        let Some(tracked) = state.tracked.get_mut(id) else { return false };
        tracked.live.verdict.replace(verdict.into_inner()) != tracked.live.verdict
    }
}
