//! Finding, with one list for each kind, the objects that nobody has touched.

use super::ChangeDetection;
use super::operation::{OperationContext, all};
use crate::model::ledger::Entries;
use crate::model::{ApiError, ApiResource, Live, Meta, ObjectId, Partial};
use crate::plan::step::LiveState;
use crate::plan::{Desired, Item, Step};
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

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

/// An item for each desired object: unchanged if its fingerprint says so, else still to be checked.
pub async fn list_live(
    op: &OperationContext<'_>,
    objects: &[Arc<Desired>],
    entries: &Entries,
    detection: ChangeDetection,
) -> Vec<Item> {
    op.prepare_for_claims(objects).await;
    let cache = &op.ctx.cache;
    let first_step = |desired: &Arc<Desired>| match desired.directives.why_skipped() {
        Some(reason) => Item { note: reason.into(), ..Item::new(desired.clone(), Step::Skip) },
        None => match cache.get_if_unchanged(desired).filter(|_| detection == ChangeDetection::WatchCache) {
            Some(live) => Item { live: Some(live), ..Item::new(desired.clone(), Step::Unchanged) },
            None => Item::new(desired.clone(), Step::Unchecked),
        },
    };
    let mut items: Vec<_> = objects.iter().map(first_step).collect();
    // A list can show an object unchanged only if a fingerprint is cached for this exact manifest.
    let is_listed = |(at, desired): &(usize, &Arc<Desired>)| {
        let is_known = items[*at].step == Step::Unchecked && entries.contains_key(&desired.id);
        detection != ChangeDetection::DryRun && is_known && op.serves(desired) && cache.fingerprint(desired).is_some()
    };
    let kinds =
        by_kind(objects.iter().enumerate().filter(is_listed).map(|(at, desired)| (at, &desired.id, &desired.resource)));
    let lists = all((0..kinds.len()).collect(), |at| sight(op, &kinds[at], objects)).await;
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

async fn sight(
    op: &OperationContext<'_>,
    kind: &Kind<'_>,
    objects: &[Arc<Desired>],
) -> Result<Vec<(usize, LiveState)>, ApiError> {
    let live_state =
        |meta: &Meta, whole: Option<&Live>| kind.find(meta).map(|at| (at, op.live_state(&objects[at], meta, whole)));
    let resource = &kind.resource;
    let namespaces = kind.namespaces();
    // Health needs the status, so list whole objects. A wait must not rely on the server's cache, which may lag.
    if kind.members.values().any(|&at| objects[at].has_health_check) {
        op.list_owned(resource, &namespaces, false, |live: Live| live_state(&live.metadata, Some(&live))).await
    } else {
        let cached = !op.ctx.policy.wait;
        op.list_owned(resource, &namespaces, cached, |partial: Partial| live_state(&partial.metadata, None)).await
    }
}

impl OperationContext<'_> {
    pub fn serves(&self, desired: &Desired) -> bool {
        self.discovery.exact(&desired.id.group_kind(), &desired.resource.version).is_some()
    }
}
