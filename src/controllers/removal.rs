//! Detecting that a resource is only deleted because its CRD or namespace is, in which case its objects may stay.

use super::resource::{ResourceHandle, spec_of};
use crate::cluster::Write;
use crate::model::{ApiError, ApiErrorKind, ApiResource, ObjectId, Owner, Partial, SyncError};
use serde_json::json;
use std::time::Duration;

/// How far discovery may lag behind the deletion of a CRD.
const DISCOVERY_LAG: Duration = Duration::from_secs(2);

/// The resource's Namespace or CRD, if that is being deleted.
pub async fn namespace_or_crd(handle: &ResourceHandle) -> Result<Option<ObjectId>, SyncError> {
    let namespaces = ApiResource::namespaces();
    let id = ObjectId::new(&namespaces.group, &namespaces.kind, "", &handle.owner.namespace);
    let is_going = match is_terminating(handle, &namespaces, &id.name).await {
        Err(refusal) if refusal.why == ApiErrorKind::Forbidden => match try_creating(handle).await {
            Err(refusal) if refusal.why == ApiErrorKind::NamespaceTerminating => Ok(true),
            Err(refusal) if refusal.why != ApiErrorKind::AlreadyExists => match crd(handle).await? {
                Some(crd) => return Ok(Some(crd)),
                None => Err(refusal),
            },
            // The server would accept a new resource, so its CRD is not being deleted either.
            _ => return Ok(None),
        },
        read => read,
    };
    if is_going.map_err(|refusal| cannot_tell(&id, &refusal))? { Ok(Some(id)) } else { crd(handle).await }
}

/// The resource's CRD, if that is being deleted.
pub async fn crd(handle: &ResourceHandle) -> Result<Option<ObjectId>, SyncError> {
    let crds = ApiResource::crds();
    let resource = &handle.resource;
    let id = ObjectId::new(&crds.group, &crds.kind, "", &format!("{}.{}", resource.plural, resource.group));
    let is_going = match is_terminating(handle, &crds, &id.name).await {
        Err(refusal) if refusal.why == ApiErrorKind::Forbidden => {
            tokio::time::sleep(DISCOVERY_LAG).await;
            handle.cluster.offers_create(resource).await.map(|is_offered| !is_offered)
        }
        read => read,
    };
    Ok(is_going.map_err(|refusal| cannot_tell(&id, &refusal))?.then_some(id))
}

async fn is_terminating(handle: &ResourceHandle, kind: &ApiResource, name: &str) -> Result<bool, ApiError> {
    Ok(handle.cluster.get::<Partial>(kind, "", name).await?.is_none_or(|found| found.metadata.is_terminating()))
}

/// For an agent that may read nothing cluster-scoped: either deletion makes the server refuse a new resource.
async fn try_creating(handle: &ResourceHandle) -> Result<(), ApiError> {
    let Owner { namespace, name, .. } = &handle.owner;
    let twin = json!({
        "apiVersion": handle.resource.api_version(), "kind": handle.resource.kind,
        "metadata": {"name": name}, "spec": spec_of(&handle.live()),
    });
    handle.cluster.dry_run::<Partial>(&handle.resource, namespace, name, Write::Create(&twin)).await.map(drop)
}

fn cannot_tell(id: &ObjectId, refusal: &ApiError) -> SyncError {
    refusal.problem(format!("cannot tell whether {id} is being deleted"))
}
