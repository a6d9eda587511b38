//! The watches that one owner rests on, and how far they can be trusted.

use super::routing;
use super::seat::{Due, Seat};
use super::watches::{Membership, Purpose, Sight, Watch};
use crate::cluster::ledger::ROOTS;
use crate::cluster::{Cluster, Query, Target, locked};
use crate::engine::{ChangeDetection, SyncContext};
use crate::model::ledger::Role;
use crate::model::owner::SYNC_LABEL;
use crate::model::{ApiResource, ObjectId, Partial};
use futures::future::join_all;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

const START_TIME: Duration = Duration::from_secs(2);
/// Passes that stand in for watches rest at least this many times as long as they work.
const REST_FACTOR: u32 = 4;
/// Past this many unlabelled objects of one kind and namespace, one watch on all that is there stands in for one on each.
const MAX_BY_NAME: usize = 8;

#[derive(Default)]
pub struct Coverage {
    target: Option<Cluster>,
    kinds: BTreeMap<Arc<ApiResource>, Kind>,
    /// For the objects that lack our label.
    unlabelled: HashMap<(Arc<ApiResource>, Query), Membership>,
    /// By namespace. Without the right to watch them, the next pass finds what is gone.
    autoscalers: HashMap<String, Membership>,
    ledger: Option<Membership>,
    references: Vec<Membership>,
    is_observing: bool,
    /// Whether every object has been looked at since the watches took over. Events only tell what changes.
    is_primed: bool,
    rests_until: Option<Instant>,
}

struct Kind {
    everywhere: Membership,
    /// By namespace, while the watch of all is refused.
    within: BTreeMap<String, Membership>,
}

impl Kind {
    fn watches(&self) -> impl Iterator<Item = &Arc<Watch>> {
        let everywhere = self.within.is_empty().then_some(&self.everywhere);
        everywhere.into_iter().chain(self.within.values()).map(|subscription| &subscription.watch)
    }
}

impl Coverage {
    fn objects(&self) -> impl Iterator<Item = &Arc<Watch>> {
        self.kinds.values().flat_map(Kind::watches)
    }

    fn sight(&self) -> Sight {
        let others = self.ledger.iter().chain(&self.references).chain(self.unlabelled.values());
        let others = others.map(|subscription| &subscription.watch);
        self.objects().chain(others).map(|watch| watch.sight()).max().unwrap_or(Sight::Current)
    }
}

impl Seat {
    /// Before a job reads them, so that no change falls between the read and the watch.
    pub async fn watch_references(self: &Arc<Self>) {
        let (triggers, mut joined) = (self.triggers(), Vec::new());
        // Without a connection, the job fails and says why.
        if !triggers.references.is_empty()
            && let Ok(cluster) = self.shared.resolver.cluster(&Target::Own).await
        {
            joined.extend(triggers.references.iter().map(|(resource, name)| {
                let query = Query::named(&self.owner.namespace, name);
                self.shared.hub.join(self, Purpose::Reference, &cluster, &Arc::new(resource.clone()), query)
            }));
        }
        let _ = tokio::time::timeout(START_TIME, join_all(joined.iter().map(|one| one.watch.started()))).await;
        locked(&self.coverage).references = joined;
    }

    /// Watches the ledger and the objects wherever `ctx` has them.
    pub fn watch_for(self: &Arc<Self>, ctx: &SyncContext) {
        self.shared.status_store.set_clusters(&self.owner, [&ctx.home, &ctx.target]);
        let ledger = (!ctx.policy.observe).then(|| {
            let query = Query::labelled(&self.owner.namespace, ROOTS);
            self.shared.hub.join(self, Purpose::Ledgers, &ctx.home, &Arc::new(ApiResource::secrets()), query)
        });
        let mut coverage = locked(&self.coverage);
        if coverage.target.as_ref().map(Cluster::connection) != Some(ctx.target.connection()) {
            (coverage.kinds, coverage.unlabelled, coverage.is_primed) = (BTreeMap::new(), HashMap::new(), false);
            coverage.autoscalers.clear();
        }
        (coverage.target, coverage.ledger) = (Some(ctx.target.clone()), ledger);
        coverage.is_observing = ctx.policy.observe;
        drop(coverage);
        self.watch_objects();
    }

    /// Joins and leaves watches to fit what the owner has now.
    pub fn watch_objects(self: &Arc<Self>) {
        let mut coverage = locked(&self.coverage);
        let Some(target) = coverage.target.clone() else { return };
        let mut before = std::mem::take(&mut coverage.kinds);
        for (resource, namespaces) in self.cache.scopes() {
            let join = |namespace: &str| {
                self.shared.hub.join(self, Purpose::Objects, &target, &resource, Query::labelled(namespace, SYNC_LABEL))
            };
            let Kind { everywhere, mut within } =
                before.remove(&resource).unwrap_or_else(|| Kind { everywhere: join(""), within: BTreeMap::new() });
            let is_confined = resource.namespaced && everywhere.watch.sight() == Sight::Refused;
            let within = (if is_confined { namespaces } else { BTreeSet::new() }.into_iter())
                .map(|namespace| (namespace.clone(), within.remove(&namespace).unwrap_or_else(|| join(&namespace))))
                .collect();
            coverage.kinds.insert(resource, Kind { everywhere, within });
        }
        let (mut before, resource) = (std::mem::take(&mut coverage.autoscalers), Arc::new(ApiResource::autoscalers()));
        for namespace in self.cache.autoscaled_namespaces() {
            let join =
                || self.shared.hub.join(self, Purpose::Autoscalers, &target, &resource, Query::within(&namespace));
            coverage.autoscalers.insert(namespace.clone(), before.remove(&namespace).unwrap_or_else(join));
        }
        let mut before = std::mem::take(&mut coverage.unlabelled);
        for ((resource, namespace), names) in self.cache.unlabelled() {
            let queries = match names.len() {
                ..=MAX_BY_NAME => names.iter().map(|name| Query::named(&namespace, name)).collect(),
                _ => vec![Query::within(&namespace)],
            };
            for key in queries.into_iter().map(|query| (resource.clone(), query)) {
                let join = || self.shared.hub.join(self, Purpose::Objects, &target, &resource, key.1.clone());
                let subscription = before.remove(&key).unwrap_or_else(join);
                coverage.unlabelled.insert(key, subscription);
            }
        }
    }

    pub async fn follow_scopes(self: &Arc<Self>) {
        loop {
            self.cache.scopes_changed().await;
            self.watch_objects();
            self.note_controls();
        }
    }

    pub fn stop_watching(&self) {
        *locked(&self.coverage) = Coverage::default();
    }

    /// The most that a pass may trust now.
    pub fn detection(self: &Arc<Self>) -> ChangeDetection {
        self.watch_objects();
        let coverage = locked(&self.coverage);
        let is_sure = coverage.is_primed && !coverage.is_observing && coverage.sight() == Sight::Current;
        if is_sure { ChangeDetection::WatchCache } else { ChangeDetection::List }
    }

    /// Takes note of a pass that took this long, and whether it got as far as looking at every object.
    pub fn passed(&self, has_looked: bool, took: Duration) {
        let mut coverage = locked(&self.coverage);
        coverage.is_primed |= has_looked;
        coverage.rests_until = Some(Instant::now() + took * REST_FACTOR);
    }

    /// A watch that was running already has no list to offer. If no pass could look either, as when the source is
    /// broken from the start, this finds what drifted while no agent ran, and how healthy the objects are.
    pub async fn catch_up(self: &Arc<Self>) {
        self.watch_objects();
        let watches: Vec<_> = match &*locked(&self.coverage) {
            coverage if coverage.is_primed || coverage.is_observing || coverage.kinds.is_empty() => return,
            coverage => coverage.objects().filter(|watch| watch.sight() == Sight::Current).cloned().collect(),
        };
        for watch in watches {
            let (resource, namespace) = (&watch.topic.resource, &watch.topic.query.namespace);
            let take = |Partial { metadata }| {
                let id = metadata.id(resource);
                // What the watch has said may be newer than this list, as when the object has just been deleted.
                if !self.cache.has_news(&id) {
                    routing::notice(self, &id, Some(&metadata));
                }
                Some(id)
            };
            let query = Query::labelled(namespace, self.owner.selector());
            let Ok((present, _)) = watch.cluster.list_as(resource, &query, take).await else { return };
            routing::notice_absent(self, &watch, &present.into_iter().collect());
        }
        self.fill_in_health().await;
        locked(&self.coverage).is_primed = true;
    }

    /// On each tick: where watches cannot tell of changes, a pass has to look.
    pub fn pass_if_blind(&self, since: Instant) {
        let coverage = locked(&self.coverage);
        let is_blind = coverage.is_observing || coverage.sight() >= Sight::Broken;
        let is_rested = coverage.rests_until.is_none_or(|until| until <= Instant::now());
        let doubts_references = coverage.references.iter().any(|reference| reference.watch.sight() >= Sight::Broken);
        drop(coverage);
        // A failure has its own, slower, retries.
        if is_blind && is_rested && self.read(|state| state.running.is_none() && !state.has_failed()) {
            self.update(|state| {
                state.is_stale |= doubts_references;
                state.want(Due::routine().looking(since).trusting(ChangeDetection::List));
            });
        }
    }

    pub fn targets(&self, connection: usize) -> bool {
        locked(&self.coverage).target.as_ref().is_some_and(|target| target.connection() == connection)
    }

    pub fn ledger_home(&self) -> Option<Cluster> {
        locked(&self.coverage).ledger.as_ref().map(|ledger| ledger.watch.cluster.clone())
    }

    pub fn keeps_ledger_by(&self, watch: &Watch) -> bool {
        locked(&self.coverage).ledger.as_ref().is_some_and(|ledger| std::ptr::eq(&*ledger.watch, watch))
    }

    /// Absent if the object is not in the ledger.
    pub fn role_of(&self, id: &ObjectId) -> Option<Role> {
        self.cache.ledger()?.ledger.entries.get(id).map(|entry| entry.role)
    }
}
