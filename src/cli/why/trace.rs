//! Follows an object to the ledger that records it.

use crate::cluster::Cluster;
use crate::cluster::ledger::{Store, list_owners};
use crate::model::id::split_api_version;
use crate::model::ledger::{Ledger, Role};
use crate::model::owner::{FIELD_MANAGER, GARDENER_ORIGIN, OwnerKind, SYNC_ORIGIN};
use crate::model::{
    ApiResource, Code, GroupKind, Live, Location, Meta, ObjectId, Owner, Position, Revision, SyncError, Time,
};
use crate::plan::deployers;
use futures::stream::{self, StreamExt as _};
use serde::Serialize;

/// Limits the walk, since owner references may form a loop.
const MAX_PARENTS: usize = 6;
const LEDGERS_AT_ONCE: usize = 16;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Trace {
    pub object: ObjectId,
    pub exists: bool,
    /// The object's owner, that one's owner, and so on. `sync` and `deployer` are about the last.
    pub made_by: Vec<ObjectId>,
    pub sync: Option<Claim>,
    /// Why the ledger did not confirm an origin annotation on the object.
    pub unconfirmed_origin: Option<String>,
    pub deployer: Option<String>,
    /// The object's field managers, newest first.
    pub editors: Vec<Editor>,
}

/// What a ledger says of an object.
#[derive(Serialize)]
pub struct Claim {
    #[serde(flatten)]
    pub owner: Owner,
    pub location: Option<Location>,
    pub revision: Option<Revision>,
    pub source: Position,
    pub role: Role,
    pub held: Option<String>,
}

#[derive(Serialize)]
pub struct Editor {
    pub manager: String,
    pub at: Option<Time>,
}

pub async fn of(cluster: &Cluster, resource: &ApiResource, object: ObjectId) -> Result<Trace, SyncError> {
    let read = cluster.get::<Live>(resource, &object.namespace, &object.name).await;
    let read = read.map_err(|refusal| refusal.problem(format_args!("cannot read {object}")))?;
    let mut trace = Trace {
        exists: read.is_some(),
        editors: read.as_ref().map(|live| editors(&live.metadata)).unwrap_or_default(),
        object: object.clone(),
        made_by: Vec::new(),
        sync: None,
        unconfirmed_origin: None,
        deployer: None,
    };
    let Some(mut live) = read else {
        let advice = if resource.namespaced { "check its name, and its namespace (-n)" } else { "check its name" };
        let absent = SyncError::new(Code::NotFound, format!("there is no {object}; {advice}"));
        return Ok(Trace { sync: Some(search(cluster, &object).await.ok_or(absent)?), ..trace });
    };
    let mut id = object;
    loop {
        // Controllers copy annotations to the objects they create, so only the ledger can confirm an origin.
        match confirm(cluster, &id, &live.metadata).await {
            Ok(claim) => (trace.sync, trace.unconfirmed_origin) = (claim, None),
            Err(doubt) => trace.unconfirmed_origin = Some(doubt),
        }
        let is_done = trace.sync.is_some() || trace.made_by.len() >= MAX_PARENTS;
        let Some(found) = (if is_done { None } else { parent(cluster, &live).await }) else { break };
        (id, live) = found;
        trace.made_by.push(id.clone());
    }
    if trace.sync.is_none() && origin(&live.metadata).is_none() {
        trace.deployer = deployers::other_owner(&id, &live.metadata).map(|other| other.name);
        // Someone may have removed the object's origin annotation.
        if trace.deployer.is_none() && is_written_by_us(&live.metadata) {
            trace.sync = search(cluster, &id).await;
        }
    }
    Ok(trace)
}

fn is_written_by_us(meta: &Meta) -> bool {
    meta.managed_fields.iter().any(|entry| entry.manager == FIELD_MANAGER || entry.is_ours())
}

fn editors(meta: &Meta) -> Vec<Editor> {
    let mut edits: Vec<_> = meta.managed_fields.iter().filter(|entry| entry.subresource != "status").collect();
    // Times are in whole seconds. In a tie, another manager's edit counts as later, or we would have undone it.
    edits.sort_by_key(|entry| (entry.time, entry.manager != FIELD_MANAGER));
    edits.iter().rev().map(|entry| Editor { manager: entry.manager.clone(), at: entry.time }).collect()
}

fn origin(meta: &Meta) -> Option<Owner> {
    let marks = [(OwnerKind::Sync, SYNC_ORIGIN), (OwnerKind::ManagedResource, GARDENER_ORIGIN)];
    marks.into_iter().find_map(|(kind, key)| {
        // Gardener's origin may start with a cluster id.
        let (namespace, name) = meta.annotation(key)?.rsplit(':').next()?.split_once('/')?;
        Some(Owner { kind, namespace: namespace.into(), name: name.into() })
    })
}

async fn confirm(cluster: &Cluster, id: &ObjectId, meta: &Meta) -> Result<Option<Claim>, String> {
    let Some(owner) = origin(meta) else { return Ok(None) };
    let marked = format!("it is marked as belonging to {} {owner}", owner.kind_name());
    let stored = Store::new(cluster, &owner).load(None).await.map_err(|problem| format!("{marked}, but {problem}"))?;
    let lack = if stored.exists() { "whose ledger does not list it" } else { "which has no ledger in this cluster" };
    claim(&stored.ledger, id).map(Some).ok_or_else(|| format!("none; {marked}, {lack}, so espalier never deletes it"))
}

fn claim(Ledger { root, entries }: &Ledger, id: &ObjectId) -> Option<Claim> {
    let entry = entries.get(id)?;
    let applied = root.applied.as_ref().or(root.attempt.as_ref().map(|attempt| &attempt.revision));
    Some(Claim {
        owner: root.owner.clone(),
        location: root.settings.location.clone(),
        revision: applied.filter(|revision| entry.role != Role::Leaving && !revision.id.is_empty()).cloned(),
        source: entry.source.clone(),
        role: entry.role,
        held: entry.hold.as_ref().map(|hold| hold.reason.clone()),
    })
}

/// Looks through every ledger that this account can read.
async fn search(cluster: &Cluster, id: &ObjectId) -> Option<Claim> {
    let owners = match list_owners(cluster, "").await {
        Ok(owners) => owners,
        Err(_) => list_owners(cluster, &id.namespace).await.ok()?,
    };
    let look = async |owner: Owner| claim(&Store::new(cluster, &owner).load(None).await.ok()?.ledger, id);
    stream::iter(owners).map(look).buffered(LEDGERS_AT_ONCE).filter_map(std::future::ready).next().await
}

async fn parent(cluster: &Cluster, child: &Live) -> Option<(ObjectId, Live)> {
    let value = child.value();
    let references = value["metadata"]["ownerReferences"].as_array()?;
    let reference = references.iter().find(|it| it["controller"] == true).or(references.first())?;
    let (group, version) = split_api_version(reference["apiVersion"].as_str()?);
    let discovery = cluster.discovery().await.ok()?;
    let resource = discovery.nearest(&GroupKind::new(group, reference["kind"].as_str()?), version)?;
    let namespace = if resource.namespaced { child.metadata.namespace.as_str() } else { "" };
    let live: Live = cluster.get(resource, namespace, reference["name"].as_str()?).await.ok()??;
    Some((live.metadata.id(resource), live))
}
