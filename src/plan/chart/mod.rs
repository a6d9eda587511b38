//! The decisions about charts: when to render, what to keep, and what to record.

pub mod adoption;
mod agreement;
pub mod assignment;
pub mod generated;
pub mod masking;
mod pattern;
pub mod releases;
pub mod selection;

#[cfg(test)]
mod tests;

use crate::model::ObjectId;
use crate::model::id::split_api_version;
use serde_json::Value;

/// The identity as the manifest writes it. Only the cluster knows whether the kind is namespaced.
pub fn id_as_written(object: &Value) -> ObjectId {
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    ObjectId {
        group: split_api_version(&text(&object["apiVersion"])).0.into(),
        kind: text(&object["kind"]),
        namespace: text(&object["metadata"]["namespace"]),
        name: text(&object["metadata"]["name"]),
    }
}

pub fn version_of(object: &Value) -> &str {
    split_api_version(object["apiVersion"].as_str().unwrap_or_default()).1
}

/// Whether `written`, from `id_as_written`, could refer to `id`.
pub fn names(written: &ObjectId, id: &ObjectId) -> bool {
    let is_in_place = written.namespace.is_empty() || id.namespace.is_empty() || written.namespace == id.namespace;
    id.is(&written.group, &written.kind) && written.name == id.name && is_in_place
}
