//! `spec.kustomize.commonMetadata`. Unlike kustomize's `commonLabels`, it reaches no selector and no pod template.

use super::part::Part;
use crate::api::helm::Helm;
use crate::api::kustomize::CommonMetadata;
use crate::plan::chart::selection::is_kept_from_overlay;
use serde_json::Value;

pub fn add_to_part(part: &mut Part, common: &CommonMetadata, helm: Option<&Helm>) {
    for manifest in part.manifests.iter_mut().filter(|it| !is_kept_from_overlay(helm, it)) {
        let mut object = manifest.value();
        add(&mut object, common);
        *manifest = manifest.with_body(&object);
    }
}

pub fn add(object: &mut Value, common: &CommonMetadata) {
    for (field, entries) in [("labels", &common.labels), ("annotations", &common.annotations)] {
        entries.iter().for_each(|(key, value)| set(object, field, key, value));
    }
}

/// Sets a label or an annotation. Metadata of the wrong shape is left as it is, to be refused later.
pub fn set(object: &mut Value, field: &str, key: &str, value: &str) {
    let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) else { return };
    if let entries @ (Value::Null | Value::Object(_)) = metadata.entry(field).or_insert(Value::Null) {
        entries[key] = value.into();
    }
}
