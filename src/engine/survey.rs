//! Reading what is about to be deleted, and all that would go with it.

use super::observe::by_kind;
use super::run::{Run, all};
use crate::cluster::Query;
use crate::model::owner::SYNC_ORIGIN;
use crate::model::{
    Action, Code, Live, Meta, ObjectId, ObjectReport, Partial, Position, Problem, Refusal, Resource, Why,
};
use crate::model::{Health, ledger::Role};
use crate::plan::prune::{Departure, Fate, Situation};
use crate::plan::residents::Contents;
use crate::plan::{adjust, diff, guard, hooks, step};
use serde_json::Value;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

/// From this many objects of a kind, one list is cheaper than reading each.
const MANY: usize = 10;

/// Reads every departure whose fate is open. One that cannot be read fails; it is never taken for gone.
pub async fn survey(run: &Run<'_>, departures: &mut [Departure], situation: &Situation<'_>) {
    let open: Vec<_> = (0..departures.len()).filter(|&at| departures[at].fate == Fate::Open).collect();
    for &at in &open {
        let departure = &mut departures[at];
        departure.resource = run.catalog.nearest(&departure.id.group_kind(), &departure.entry.version).cloned();
    }
    let mut listed = list_the_many(run, departures, &open).await;
    let read = |at: usize| {
        let (mut departure, listed) = (departures[at].clone(), listed.remove(&at));
        async move {
            departure.live = listed;
            inspect(run, &mut departure, situation).await;
            (at, departure)
        }
    };
    for (at, departure) in all(open, read).await {
        departures[at] = departure;
    }
    find_dependants(run, departures, situation).await;
}

/// Reads what the garbage collector would take along with each object that may be deleted.
pub async fn find_dependants(run: &Run<'_>, departures: &mut [Departure], situation: &Situation<'_>) {
    let may_go = |it: &Departure| matches!(it.fate, Fate::Open | Fate::Delete(_)) && situation.permits(it);
    let going: Vec<_> = (0..departures.len()).filter(|&at| may_go(&departures[at])).collect();
    if going.is_empty() {
        return;
    }
    let ids: Vec<_> = going.iter().map(|&at| &departures[at].id).collect();
    let lineage = match run.lineage(&ids, situation.occasion).await {
        Ok(lineage) => lineage,
        Err(refusal) => {
            return going.iter().for_each(|&at| departures[at].fate = unreadable(&departures[at], &refusal));
        }
    };
    // The objects in a Namespace, or of a CRD, go with it and take their own dependants along.
    let uids_of = |it: &Departure| -> Vec<String> {
        let residents = it.contents.iter().flat_map(|contents| &contents.residents).map(|(_, meta)| meta);
        it.live.iter().chain(residents).map(|meta| meta.uid.clone()).collect()
    };
    let uids: Vec<_> = going.iter().map(|&at| uids_of(&departures[at])).collect();
    let taken = lineage.taken_along(&uids.iter().flatten().map(String::as_str).collect());
    for (&at, uids) in going.iter().zip(&uids) {
        let dependants = uids.iter().filter_map(|uid| taken.get(uid.as_str())).flatten();
        let outside = dependants.filter(|dependant| !uids.contains(&dependant.uid));
        let by_id: BTreeMap<_, _> = outside.map(|dependant| (&dependant.id, *dependant)).collect();
        departures[at].dependants = by_id.into_values().cloned().collect();
    }
}

fn unreadable(Departure { id, entry, .. }: &Departure, refusal: &Refusal) -> Fate {
    Fate::Fail(Problem::new(
        Code::Prune,
        format!("{id} ({}): cannot tell whether to delete it: {refusal}", entry.source),
    ))
}

async fn list_the_many(run: &Run<'_>, departures: &[Departure], open: &[usize]) -> HashMap<usize, Meta> {
    let served = open.iter().filter_map(|&at| Some((at, &departures[at].id, departures[at].resource.as_ref()?)));
    let mut kinds = by_kind(served);
    kinds.retain(|kind| kind.members.len() >= MANY);
    let lists = all((0..kinds.len()).collect(), |at| {
        let kind = &kinds[at];
        let keep = move |Partial { metadata }: Partial| Some((kind.find(&metadata)?, metadata));
        async move { run.list_owned(&kind.resource, &kind.namespaces(), false, keep).await }
    });
    lists.await.into_iter().flatten().flatten().collect()
}

/// Reads the object, unless `departure.live` is there already, and what its deletion would take along.
pub async fn inspect(run: &Run<'_>, departure: &mut Departure, situation: &Situation<'_>) {
    let read = Box::pin(read(run, departure, situation)).await;
    departure.fate = read.unwrap_or_else(|refusal| unreadable(departure, &refusal));
}

async fn read(run: &Run<'_>, departure: &mut Departure, situation: &Situation<'_>) -> Result<Fate, Refusal> {
    let id = departure.id.clone();
    let Some(mut resource) = departure.resource.clone() else { return kind_is_gone(run, departure).await };
    // Recorded while its scope was a guess, so it was never created.
    if resource.namespaced == id.namespace.is_empty() {
        return Ok(Fate::Absent);
    }
    let is_stateful_set = id.is("apps", "StatefulSet");
    let has_claims = is_stateful_set && run.job.policy.delete_persistent_volume_claims;
    let is_hook = departure.entry.role == Role::Hook;
    let mut object = Value::Null;
    let may_go_early = id.is("", "Service") || adjust::is_autoscaler(&id);
    if run.is_preview
        || is_stateful_set
        || may_go_early
        || is_hook
        || guard::is_owner_kind(&id)
        || departure.live.is_none()
    {
        // This very pass may have retired the version that it was applied at.
        let mut versions = run.catalog.versions(&id.group_kind()).to_vec();
        let live = loop {
            match run.cluster.get::<Live>(&resource, &id.namespace, &id.name).await {
                Err(refusal) if refusal.why == Why::NotServed => versions.retain(|other| *other != resource),
                live => break live?,
            }
            let Some(other) = versions.first() else { return kind_is_gone(run, departure).await };
            resource = departure.resource.insert(other.clone()).clone();
        };
        let Some(live) = live else { return Ok(Fate::Absent) };
        object = live.value();
        if may_go_early {
            departure.spec = object["spec"].clone();
        }
        let is_running = || hooks::verdict(&object, run.verdict(&live, &resource)).health == Health::Progressing;
        if is_hook && !live.metadata.is_terminating() && hooks::runs(&id) && is_running() {
            departure.live = Some(live.metadata);
            return Ok(Fate::Keep("this hook is still running".into()));
        }
        departure.live = Some(live.metadata);
    }
    // Held in memory for the whole pass, and of no use to the guard.
    departure.live.iter_mut().for_each(|live| live.managed_fields = Vec::new());
    if !situation.permits(departure) {
        return Ok(Fate::Open);
    }
    departure.contents = match id.is_namespace() || id.is_crd() {
        true => Some(contents(run, &id).await),
        false if super::retire::spares_its_objects(run, &id, &object).await => Some(Contents::default()),
        false => Contents::declared_by(&id, &object, &run.job.policy),
    };
    if has_claims {
        let claims = Resource::known("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims");
        let permit = |Partial { metadata: claim }: Partial| {
            Some((claim.id(&claims), guard::permit_claim(&claim, &object, situation.occasion, &run.job.policy)?))
        };
        departure.claims = run.cluster.list_as(&claims, &Query::within(&id.namespace), permit).await?.0;
    }
    if run.is_preview {
        let mut before = diff::content(object, &resource);
        if departure.entry.conceals {
            diff::mask_what_goes(&mut before, &Value::Null);
        }
        departure.diff = diff::unified(&id, before, Value::Null, &run.concealed);
    }
    Ok(Fate::Open)
}

async fn kind_is_gone(run: &Run<'_>, departure: &Departure) -> Result<Fate, Refusal> {
    let kind = departure.id.group_kind();
    // An entry that is still there at another version of its kind would have been found in the catalog.
    if !run.catalog.is_unavailable(&kind.group) && run.cluster.is_kind_gone(&kind, &departure.entry.version).await? {
        return Ok(Fate::Absent);
    }
    Err(Refusal::new(Why::NotServed, format!("the cluster does not serve {kind} at the moment")))
}

async fn contents(run: &Run<'_>, id: &ObjectId) -> Contents {
    let mut contents = Contents::default();
    let kinds: Vec<Arc<Resource>> = if id.is_namespace() {
        contents.unlisted.extend(run.catalog.unavailable_versions().map(|version| format!("objects of {version}")));
        run.catalog.preferred().filter(|it| it.namespaced && it.stored && it.kind != "Event").cloned().collect()
    } else {
        let is_defined = |it: &&Arc<Resource>| id.name == format!("{}.{}", it.plural, it.group);
        let defined = run.catalog.preferred().find(is_defined).cloned();
        contents.unlisted.extend(defined.is_none().then(|| "objects, since no version is served".into()));
        defined.into_iter().collect()
    };
    let query = &Query::within(if id.is_namespace() { &id.name } else { "" });
    for (resource, listed) in
        all(kinds, |resource| async { (resource.clone(), list(run, resource, query).await) }).await
    {
        match listed {
            Ok(residents) => contents.residents.extend(residents),
            // Its CRD went, in this very pass perhaps, after discovery.
            Err(refusal) if refusal.why == Why::NotServed && id.is_namespace() && is_gone(run, &resource).await => {}
            Err(_) => contents.unlisted.push(resource.plural.clone()),
        }
    }
    contents.unlisted.sort();
    contents
}

async fn is_gone(run: &Run<'_>, resource: &Resource) -> bool {
    run.cluster.is_kind_gone(&resource.group_kind(), &resource.version).await.unwrap_or(false)
}

async fn list(run: &Run<'_>, resource: Arc<Resource>, query: &Query) -> Result<Vec<(ObjectId, Meta)>, Refusal> {
    let slim =
        |Partial { metadata }: Partial| Some((metadata.id(&resource), Meta { managed_fields: Vec::new(), ..metadata }));
    // A deprecated kind's warning would blame the user for a list that they never asked for.
    Ok(run.cluster.unheeding().list_as(&resource, query, slim).await?.0)
}

/// After a ledger was lost: the objects that carry our marks, and that the source no longer has.
pub async fn strays(run: &Run<'_>, situation: &Situation<'_>) -> Vec<ObjectReport> {
    let policy = &run.job.policy;
    let kinds: Vec<_> = run.catalog.preferred().filter(|it| it.stored && it.kind != "Event").cloned().collect();
    let selector = &policy.owner.selector();
    let search = |resource: Arc<Resource>| async move {
        let mut found = list(run, resource.clone(), &Query::labelled("", selector)).await;
        if found.is_err() && resource.namespaced {
            found = list(run, resource.clone(), &Query::labelled(&policy.default_namespace, selector)).await;
        }
        let is_stray = |(id, meta): &(ObjectId, Meta)| {
            step::is_ours(meta, policy) && meta.owner_references.is_empty() && !situation.declared.contains_key(id)
        };
        let report = |(id, _): (ObjectId, Meta)| ObjectReport {
            message: format!(
                "it carries this {SYNC_ORIGIN}, but the lost ledger cannot vouch for it; delete it by hand"
            ),
            ..ObjectReport::new(&id, &resource.version, &Position::default(), Action::Keep)
        };
        found.into_iter().flatten().filter(is_stray).map(report).collect::<Vec<_>>()
    };
    let mut strays: Vec<_> = all(kinds, search).await.into_iter().flatten().collect();
    strays.sort_by_key(ObjectReport::id);
    strays
}
