//! Reading what is about to be deleted, and all that would go with it.

use super::census::{Census, list};
use super::listing::by_kind;
use super::operation::{OperationContext, all};
use crate::cluster::Query;
use crate::cluster::ledger::Store;
use crate::model::ledger::{Entry, Role};
use crate::model::owner::SYNC_ORIGIN;
use crate::model::{
    Action, ApiError, ApiErrorKind, ApiResource, Code, Health, Live, Meta, ObjectId, ObjectReport, Owner, Partial,
    Policy, Position, SyncError,
};
use crate::plan::contents::Contents;
use crate::plan::prune::{PruneAction, PruneCandidate, PruneContext};
use crate::plan::{adjust, deployers, diff, guard, hook, hooks, passwords};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

/// From this many objects of a kind, one list is cheaper than reading each.
const MANY: usize = 10;

/// Reads every candidate whose action is `Open`. An unreadable one fails; it is never assumed to be gone.
pub async fn inspect_candidates(
    op: &OperationContext<'_>,
    candidates: &mut [PruneCandidate],
    prune_context: &PruneContext<'_>,
) {
    let open: Vec<_> = (0..candidates.len()).filter(|&at| candidates[at].action == PruneAction::Open).collect();
    for &at in &open {
        let candidate = &mut candidates[at];
        candidate.resource = op.discovery.nearest(&candidate.id.group_kind(), &candidate.entry.version).cloned();
    }
    let mut listed = list_the_many(op, candidates, &open).await;
    let census = &Census::of(open.iter().map(|&at| &candidates[at].id));
    let read = |at: usize| {
        let mut candidate = candidates[at].clone();
        let listed = listed.remove(&at);
        async move {
            candidate.live = listed;
            inspect(op, &mut candidate, prune_context, census).await;
            (at, candidate)
        }
    };
    for (at, candidate) in all(open, read).await {
        candidates[at] = candidate;
    }
    find_dependants(op, candidates, prune_context).await;
}

/// Reads what the garbage collector would take along with each object that may be deleted.
pub async fn find_dependants(
    op: &OperationContext<'_>,
    candidates: &mut [PruneCandidate],
    prune_context: &PruneContext<'_>,
) {
    let may_go = |it: &PruneCandidate| {
        matches!(it.action, PruneAction::Open | PruneAction::Delete(_)) && prune_context.permits(it)
    };
    let going: Vec<_> = (0..candidates.len()).filter(|&at| may_go(&candidates[at])).collect();
    if going.is_empty() {
        return;
    }
    let ids: Vec<_> = going.iter().map(|&at| &candidates[at].id).collect();
    let lineage = match op.lineage(&ids, prune_context.delete_reason).await {
        Ok(lineage) => lineage,
        Err(refusal) => {
            return going.iter().for_each(|&at| candidates[at].action = unreadable(&candidates[at], &refusal));
        }
    };
    // The objects in a Namespace, or of a CRD, go with it and take their own dependants along.
    let uids_of = |it: &PruneCandidate| -> Vec<String> {
        let objects = it.contents.iter().flat_map(|contents| &contents.objects).map(|(_, meta)| meta);
        it.live.iter().chain(objects).map(|meta| meta.uid.clone()).collect()
    };
    let uids: Vec<_> = going.iter().map(|&at| uids_of(&candidates[at])).collect();
    let taken = lineage.taken_along(&uids.iter().flatten().map(String::as_str).collect());
    for (&at, uids) in going.iter().zip(&uids) {
        let dependants = uids.iter().filter_map(|uid| taken.get(uid.as_str())).flatten();
        let outside = dependants.filter(|dependant| !uids.contains(&dependant.uid));
        let by_id: BTreeMap<_, _> = outside.map(|dependant| (&dependant.id, *dependant)).collect();
        candidates[at].dependants = by_id.into_values().cloned().collect();
    }
}

fn unreadable(PruneCandidate { id, entry, .. }: &PruneCandidate, refusal: &ApiError) -> PruneAction {
    PruneAction::Fail(SyncError::about(
        id,
        &entry.source,
        Code::Prune,
        format!("cannot tell whether to delete it: {refusal}"),
    ))
}

async fn list_the_many(
    op: &OperationContext<'_>,
    candidates: &[PruneCandidate],
    open: &[usize],
) -> HashMap<usize, Meta> {
    let served = open.iter().filter_map(|&at| Some((at, &candidates[at].id, candidates[at].resource.as_ref()?)));
    let mut kinds = by_kind(served);
    kinds.retain(|kind| kind.members.len() >= MANY);
    let lists = all((0..kinds.len()).collect(), |at| {
        let kind = &kinds[at];
        let keep = move |Partial { metadata }: Partial| Some((kind.find(&metadata)?, metadata));
        async move { op.list_owned(&kind.resource, &kind.namespaces(), false, keep).await }
    });
    lists.await.into_iter().flatten().flatten().collect()
}

/// Reads the object, unless `candidate.live` is set already, and what its deletion would cascade to.
pub async fn inspect(
    op: &OperationContext<'_>,
    candidate: &mut PruneCandidate,
    prune_context: &PruneContext<'_>,
    census: &Census,
) {
    let read = Box::pin(read(op, candidate, prune_context, census)).await;
    candidate.action = read.unwrap_or_else(|refusal| unreadable(candidate, &refusal));
}

async fn read(
    op: &OperationContext<'_>,
    candidate: &mut PruneCandidate,
    prune_context: &PruneContext<'_>,
    census: &Census,
) -> Result<PruneAction, ApiError> {
    let id = candidate.id.clone();
    let Some(mut resource) = candidate.resource.clone() else { return kind_is_gone(op, candidate).await };
    // The entry was recorded with a wrongly guessed scope, so the object was never created.
    if resource.namespaced == id.namespace.is_empty() {
        return Ok(PruneAction::Absent);
    }
    let is_stateful_set = id.is("apps", "StatefulSet");
    let has_claims = is_stateful_set && op.ctx.policy.delete_persistent_volume_claims;
    let is_hook = candidate.entry.role == Role::Hook;
    let mut object = Value::Null;
    let may_go_early = id.is("", "Service") || adjust::is_autoscaler(&id);
    if op.is_preview
        || is_stateful_set
        || may_go_early
        || is_hook
        || guard::is_owner_kind(&id)
        || candidate.live.is_none()
    {
        // This pass may have removed the API version that the object was applied at.
        let mut versions = op.discovery.versions(&id.group_kind()).to_vec();
        let live = loop {
            match op.cluster.get::<Live>(&resource, &id.namespace, &id.name).await {
                Err(refusal) if refusal.why == ApiErrorKind::NotServed => versions.retain(|other| *other != resource),
                live => break live?,
            }
            let Some(other) = versions.first() else { return kind_is_gone(op, candidate).await };
            resource = candidate.resource.insert(other.clone()).clone();
        };
        let Some(live) = live else { return Ok(PruneAction::Absent) };
        object = live.value();
        if may_go_early {
            candidate.spec = object["spec"].clone();
        }
        let is_running = || hooks::verdict(&object, op.verdict(&live, &resource)).health == Health::Progressing;
        if is_hook && !live.metadata.is_terminating() && hook::runs(&id) && is_running() {
            candidate.live = Some(live.metadata);
            return Ok(PruneAction::Keep("this hook is still running".into()));
        }
        candidate.live = Some(live.metadata);
    }
    // Drop managedFields, which the guard does not need and which would stay in memory for the whole pass.
    candidate.live.iter_mut().for_each(|live| live.managed_fields = Vec::new());
    if !prune_context.permits(candidate) {
        return Ok(PruneAction::Open);
    }
    candidate.contents = match id.is_namespace() || id.is_crd() {
        true => Some(census.contents(op, &id).await),
        false if spares_its_objects(op, &id, &object).await => Some(Contents::default()),
        false => Contents::declared_by(&id, &object, &op.ctx.policy),
    };
    if has_claims {
        let claims = ApiResource::claims();
        let permit = |Partial { metadata: claim }: Partial| {
            Some((
                claim.id(&claims),
                guard::permit_claim(&claim, &object, prune_context.delete_reason, &op.ctx.policy)?,
            ))
        };
        candidate.claims = op.cluster.list_as(&claims, &Query::within(&id.namespace), permit).await?.0;
    }
    let release = &candidate.entry.data_of;
    let is_its_secret =
        |(id, entry): (&ObjectId, &Entry)| passwords::is_generated(id, entry) && entry.data_of == *release;
    if is_stateful_set && release.is_some() && prune_context.ledger.entries.iter().any(is_its_secret) {
        candidate.entry.claims = claims_left_by(op, candidate, &object).await?;
    } else if id.is_secret() {
        candidate.entry.claims = still_standing(op, &candidate.entry.claims).await?;
    }
    if op.is_preview {
        let mut before = diff::content(object, &resource);
        if candidate.entry.conceals {
            diff::mask_what_goes(&mut before, &Value::Null);
        }
        candidate.diff = diff::unified(&id, before, Value::Null, &op.redactor);
    }
    Ok(PruneAction::Open)
}

/// The claims that outlast a StatefulSet. If none may be listed, its first Pod is taken to have had its own.
async fn claims_left_by(
    op: &OperationContext<'_>,
    set: &PruneCandidate,
    object: &Value,
) -> Result<BTreeSet<ObjectId>, ApiError> {
    let resource = ApiResource::claims();
    let prefixes = guard::claim_prefixes(object);
    let stays = |Partial { metadata: claim }: Partial| {
        let goes = claim.is_terminating() || set.claims.iter().any(|(id, _)| id.name == claim.name);
        (guard::is_numbered(&claim.name, &prefixes) && !goes).then(|| claim.id(&resource))
    };
    let first = |prefix| ObjectId::new("", &resource.kind, &set.id.namespace, &format!("{prefix}0"));
    match op.cluster.list_as(&resource, &Query::within(&set.id.namespace), stays).await {
        Err(refusal) if refusal.why == ApiErrorKind::Forbidden => Ok(prefixes.iter().map(first).collect()),
        listed => Ok(listed?.0.into_iter().collect()),
    }
}

/// Those of `claims` that are not known to be deleted.
async fn still_standing(
    op: &OperationContext<'_>,
    claims: &BTreeSet<ObjectId>,
) -> Result<BTreeSet<ObjectId>, ApiError> {
    let resource = &ApiResource::claims();
    let read = |id: ObjectId| async move {
        match op.cluster.get::<Partial>(resource, &id.namespace, &id.name).await {
            Err(refusal) if refusal.why == ApiErrorKind::Forbidden => Ok(Some(id)),
            live => live.map(|live| live.filter(|live| !live.metadata.is_terminating()).map(|_| id)),
        }
    };
    all(claims.iter().cloned().collect(), read).await.into_iter().filter_map(Result::transpose).collect()
}

async fn kind_is_gone(op: &OperationContext<'_>, candidate: &PruneCandidate) -> Result<PruneAction, ApiError> {
    let kind = candidate.id.group_kind();
    // If the kind were served at another version, discovery would have shown it.
    if !op.discovery.is_unavailable(&kind.group) && op.cluster.is_kind_gone(&kind, &candidate.entry.version).await? {
        return Ok(PruneAction::Absent);
    }
    Err(ApiError::new(ApiErrorKind::NotServed, format!("the cluster does not serve {kind} at the moment")))
}

/// Reports the objects that have our label and annotation but are not in the source. Used after a ledger was lost.
pub async fn strays(op: &OperationContext<'_>, prune_context: &PruneContext<'_>) -> Vec<ObjectReport> {
    let policy = &op.ctx.policy;
    let kinds: Vec<_> = op.discovery.preferred().filter(|it| it.stored && it.kind != "Event").cloned().collect();
    let selector = &policy.owner.selector();
    let search = |resource: Arc<ApiResource>| async move {
        let mut found = list(op, &resource, &Query::labelled("", selector)).await;
        if found.is_err() && resource.namespaced {
            found = list(op, &resource, &Query::labelled(&policy.default_namespace, selector)).await;
        }
        let is_stray = |(id, meta): &(ObjectId, Meta)| {
            deployers::is_ours(meta, policy)
                && meta.owner_references.is_empty()
                && !prune_context.declared.contains_key(id)
        };
        let report = |(id, _): (ObjectId, Meta)| ObjectReport {
            message: format!(
                "it carries this {SYNC_ORIGIN}, but is not pruned, because the ledger was lost; delete it by hand"
            ),
            ..ObjectReport::new(&id, &resource.version, &Position::default(), Action::Keep)
        };
        found.into_iter().flatten().filter(is_stray).map(report).collect::<Vec<_>>()
    };
    let mut strays: Vec<_> = all(kinds, search).await.into_iter().flatten().collect();
    strays.sort_by_key(ObjectReport::id);
    strays
}

/// Whether `object` is a Sync whose deletion would leave its objects, by its spec and by what its ledger recorded.
async fn spares_its_objects(op: &OperationContext<'_>, id: &ObjectId, object: &Value) -> bool {
    if !is_sync(id) {
        return false;
    }
    let owner = Owner::sync(&id.namespace, &id.name);
    let spec = &object["spec"];
    // The ledger of a Sync for another cluster cannot be read here, so only its spec counts.
    let root = match spec["cluster"].is_null() {
        true => Store::new(&op.cluster, &owner).root().await.ok().flatten(),
        false => None,
    };
    let policy =
        Policy { keep_objects: spec["keepObjects"].as_bool(), prune: spec["prune"].as_bool(), ..Policy::new(owner) };
    spec["mode"] == "observe" || policy.keeps_on_delete(&root.map(|root| root.settings).unwrap_or_default())
}

pub fn is_sync(id: &ObjectId) -> bool {
    id.is("espalier.dev", "Sync") || id.is("espalier.dev", "SyncSet")
}
