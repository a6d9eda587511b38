//! Finding, with one list for each kind, the objects that nobody has touched.

use super::ChangeDetection;
use super::operation::{OperationContext, all};
use super::verdict::is_claim;
use crate::cluster::{Query, Wish};
use crate::model::ledger::Entries;
use crate::model::owner::SYNC_LABEL;
use crate::model::{ApiError, ApiResource, Digest, Live, Meta, ObjectId, Partial, View};
use crate::plan::step::LiveState;
use crate::plan::{Desired, Item, Step};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// The items of one kind, by namespace and name.
pub struct Kind<'a> {
    pub resource: Arc<ApiResource>,
    pub members: HashMap<(&'a str, &'a str), usize>,
}

impl Kind<'_> {
    pub fn namespaces(&self) -> BTreeSet<&str> {
        self.members.keys().map(|(namespace, _)| *namespace).collect()
    }

    pub fn find(&self, meta: &Meta) -> Option<usize> {
        // The map's keys borrow from the items, so a shorter-lived key needs a shorter-lived view of it.
        let members: &HashMap<(&str, &str), usize> = &self.members;
        members.get(&(meta.namespace.as_str(), meta.name.as_str())).copied()
    }
}

pub fn by_kind<'a>(objects: impl Iterator<Item = (usize, &'a ObjectId, &'a Arc<ApiResource>)>) -> Vec<Kind<'a>> {
    let mut kinds = BTreeMap::<&Arc<ApiResource>, HashMap<_, _>>::new();
    for (at, id, resource) in objects {
        kinds.entry(resource).or_default().insert((id.namespace.as_str(), id.name.as_str()), at);
    }
    kinds.into_iter().map(|(resource, members)| Kind { resource: resource.clone(), members }).collect()
}

/// How many whole objects of a kind a single pass takes in one reply. Pages would come from etcd, which is slower.
const WHOLE_AT_ONCE: usize = 5000;
/// How long a survey stands in for a list.
const SURVEY_LIFE: Duration = Duration::from_secs(2);

/// The objects of the last render, listed before a pass knows its own manifests.
#[derive(Default)]
pub struct Survey {
    /// By the digest of the manifest.
    items: HashMap<Digest, Item>,
    asked: Option<Instant>,
}

impl Survey {
    /// Empty in a daemon, whose repairs may change objects during a render, and whose watches spare it most lists.
    pub fn of(op: &OperationContext<'_>, mut items: Vec<Item>, asked: Instant) -> Self {
        // A claim's health depends on the StorageClasses of the new manifests.
        items.retain(|item| !op.ctx.options.keeps_manifests && !is_claim(&item.desired.id));
        Self { items: items.into_iter().map(|item| (item.desired.digest, item)).collect(), asked: Some(asked) }
    }

    pub async fn take(op: &OperationContext<'_>, objects: &[Arc<Desired>], entries: &Entries) -> Self {
        if op.ctx.options.keeps_manifests {
            return Self::default();
        }
        let asked = Instant::now();
        let listing = list_live(op, objects, entries, ChangeDetection::List, Self::default());
        Self::of(op, op.with_deadline("the lists of objects", listing).await.unwrap_or_default(), asked)
    }

    fn item_for(&mut self, desired: &Arc<Desired>) -> Option<Item> {
        let is_alike = |it: &Item| {
            it.desired.resource == desired.resource && it.desired.has_health_check == desired.has_health_check
        };
        Some(Item { desired: desired.clone(), ..self.items.remove(&desired.digest).filter(is_alike)? })
    }
}

/// An item for each desired object: unchanged if its fingerprint says so, else still to be checked.
pub async fn list_live(
    op: &OperationContext<'_>,
    objects: &[Arc<Desired>],
    entries: &Entries,
    detection: ChangeDetection,
    mut survey: Survey,
) -> Vec<Item> {
    // Its verdicts were reached with no secret value to mask.
    if !op.redactor.is_empty() || survey.asked.is_some_and(|asked| asked.elapsed() > SURVEY_LIFE) {
        survey = Survey::default();
    }
    op.prepare_for_claims(objects).await;
    let cache = &op.ctx.cache;
    let first_step = |desired: &Arc<Desired>| match desired.directives.why_skipped() {
        Some(reason) => Item { note: reason.into(), ..Item::new(desired.clone(), Step::Skip) },
        None if detection == ChangeDetection::WatchCache
            && let Some(live) = cache.get_if_unchanged(desired) =>
        {
            Item { live: Some(live), ..Item::new(desired.clone(), Step::Unchanged) }
        }
        None => Item::new(desired.clone(), Step::Unchecked),
    };
    let mut items: Vec<_> = objects.iter().map(first_step).collect();
    let mut is_surveyed = vec![false; items.len()];
    for (at, item) in items.iter_mut().enumerate().filter(|(_, item)| item.step == Step::Unchecked) {
        if let Some(surveyed) = survey.item_for(&item.desired) {
            (*item, is_surveyed[at]) = (surveyed, true);
        }
    }
    drop(survey);
    // A list can show an object unchanged only if a fingerprint is cached for this exact manifest.
    let is_listed = |(at, desired): &(usize, &Arc<Desired>)| {
        let is_known = items[*at].step == Step::Unchecked && !is_surveyed[*at] && entries.contains_key(&desired.id);
        detection != ChangeDetection::DryRun && is_known && op.serves(desired) && cache.fingerprint(desired).is_some()
    };
    let kinds =
        by_kind(objects.iter().enumerate().filter(is_listed).map(|(at, desired)| (at, &desired.id, &desired.resource)));
    let lists = all((0..kinds.len()).collect(), |at| list_live_of_kind(op, &kinds[at], objects)).await;
    // A list that fails only means that the server is asked about each object.
    for (at, live) in lists.into_iter().flatten().flatten() {
        if live.fingerprint == cache.fingerprint(&objects[at]) {
            items[at].step = Step::Unchanged;
        }
        items[at].live = Some(LiveState { autoscaled: cache.autoscaled(&objects[at].id), ..live });
    }
    // Deleting an autoscaler leaves no trace on its target.
    let autoscaled = (0..items.len()).filter(|&at| items[at].step == Step::Unchanged && items[at].is_autoscaled());
    let check = |at: usize| async move { (at, op.has_autoscaler(&objects[at].id).await) };
    for (at, _) in all(autoscaled.collect(), check).await.into_iter().filter(|(_, has)| *has == Ok(Some(false))) {
        items[at].step = Step::Unchecked;
    }
    items
}

async fn list_live_of_kind(
    op: &OperationContext<'_>,
    kind: &Kind<'_>,
    objects: &[Arc<Desired>],
) -> Result<Vec<(usize, LiveState)>, ApiError> {
    let live_state =
        |meta: &Meta, whole: Option<&Live>| kind.find(meta).map(|at| (at, op.live_state(&objects[at], meta, whole)));
    // A wait must not rely on the server's cache, which may lag.
    let cached = !op.ctx.policy.awaits_health();
    // The cache sends all objects in one page, and a daemon must not hold so many.
    let most = if op.ctx.options.is_short_lived { WHOLE_AT_ONCE } else { Query::PAGE };
    // Health needs the status, so list whole objects.
    if kind.members.values().any(|&at| objects[at].has_health_check) {
        op.list_kind(kind, cached && kind.members.len() <= most, |live: Live| live_state(&live.metadata, Some(&live)))
            .await
    } else {
        op.list_kind(kind, cached, |partial: Partial| live_state(&partial.metadata, None)).await
    }
}

impl OperationContext<'_> {
    /// Like `list_owned`, but in one list with other passes if they ask just now too.
    async fn list_kind<T: View, K>(
        &self,
        kind: &Kind<'_>,
        cached: bool,
        keep: impl Fn(T) -> Option<K>,
    ) -> Result<Vec<K>, ApiError> {
        let resource = &*kind.resource;
        let namespaces = kind.namespaces();
        let namespace = namespaces.first().filter(|_| namespaces.len() == 1).copied().unwrap_or_default();
        let label = (SYNC_LABEL, self.ctx.policy.owner.label());
        let wish =
            Wish { resource, label, among: "", namespace, is_private: false, cached, expected: kind.members.len() };
        match self.cluster.list_with_others(wish).await {
            Some(listed) => Ok(listed?.into_iter().filter_map(keep).collect()),
            None => self.list_owned(resource, &namespaces, cached, keep).await,
        }
    }

    pub fn serves(&self, desired: &Desired) -> bool {
        self.discovery.exact(&desired.id.group_kind(), &desired.resource.version).is_some()
    }
}
