//! A chart whose output goes through kustomize before it is applied. Its stored output is Helm's own, so whatever
//! compares that with the cluster must first ask what kustomize makes of it.

use crate::model::{Manifest, SyncError};
use crate::plan::chart::id_as_written;
use serde_json::Value;

/// For each manifest, the object that is applied, or `None` if a patch deletes it.
pub type Applied = Vec<Option<Value>>;

pub trait Overlay {
    /// `secrets` are to be kept out of an error.
    fn apply(&self, manifests: &[Manifest], secrets: &[String]) -> Result<Applied, SyncError>;

    /// Where objects that name no namespace go.
    fn default_namespace(&self) -> &str;
}

/// Whether `rendered` is a Secret or ConfigMap that is not where the chart's `lookup` expects it.
pub fn is_displaced(rendered: &Value, release_namespace: &str, applied: &Value, default_namespace: &str) -> bool {
    let place = |object, default: &str| {
        let id = id_as_written(object);
        (if id.namespace.is_empty() { default.to_owned() } else { id.namespace }, id.name)
    };
    let id = id_as_written(rendered);
    (id.is_secret() || id.is("", "ConfigMap"))
        && place(rendered, release_namespace) != place(applied, default_namespace)
}
