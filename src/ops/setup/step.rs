//! What was done to one object of an install.

use crate::cluster::Cluster;
use crate::model::{ApiResource, Live, ObjectId, SyncError};
use crate::plan::chart::id_as_written;
use serde::Serialize;
use serde_json::Value;

#[derive(Serialize)]
pub struct Step {
    pub action: &'static str,
    #[serde(flatten)]
    pub object: ObjectId,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

/// Is called with each step as it is taken, so that a run that fails has still said what it did.
pub type Tell<'a> = &'a mut dyn FnMut(Step);

impl Step {
    pub(super) fn new(action: &'static str, object: &ObjectId) -> Self {
        Self { action, object: object.clone(), reason: String::new() }
    }

    pub(super) fn keep(object: &ObjectId, reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), ..Self::new("keep", object) }
    }

    pub(super) fn of_write(object: &ObjectId, before: Option<&Live>, after: &Live) -> Self {
        // Coming to share a field is no change to the object.
        let content = |live: &Live| {
            let mut object = live.value();
            ["managedFields", "resourceVersion"].into_iter().for_each(|field| object["metadata"][field] = Value::Null);
            object
        };
        match before {
            None => Self::new("create", object),
            Some(before) if content(before) == content(after) => Self::new("unchanged", object),
            Some(_) => Self::new("update", object),
        }
    }
}

/// An object of the install's manifests, and where the server keeps it.
pub(super) struct Part<'a> {
    pub id: ObjectId,
    pub resource: ApiResource,
    pub manifest: &'a Value,
}

impl<'a> Part<'a> {
    pub async fn all(cluster: &Cluster, manifests: &'a [Value]) -> Result<Vec<Self>, SyncError> {
        let discovery = cluster.discovery().await?;
        let part = |manifest: &'a Value| {
            let id = id_as_written(manifest);
            let unserved = || super::requirements::unmet(format!("the cluster does not serve {}", id.group_kind()));
            let resource = (**discovery.exact(&id.group_kind(), "v1").ok_or_else(unserved)?).clone();
            Ok(Self { id, resource, manifest })
        };
        manifests.iter().map(part).collect()
    }

    pub async fn live(&self, cluster: &Cluster) -> Result<Option<Live>, SyncError> {
        read(cluster, &self.resource, &self.id).await
    }
}

/// Returns `None` also if the kind is not served.
pub(super) async fn read(cluster: &Cluster, resource: &ApiResource, id: &ObjectId) -> Result<Option<Live>, SyncError> {
    match cluster.get(resource, &id.namespace, &id.name).await {
        Err(refusal) if refusal.why == crate::model::ApiErrorKind::NotServed => Ok(None),
        found => found.map_err(|refusal| refusal.problem(format_args!("cannot read {id}"))),
    }
}
