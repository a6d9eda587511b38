//! `namespaceMetadata`: the labels and annotations of the namespace of `createNamespace`.

use super::body::map_at;
use crate::api::kustomize::CommonMetadata;
use crate::model::ledger::Settings;
use crate::model::{Meta, ObjectId, Policy};
use serde_json::{Map, Value, json};
use std::collections::BTreeMap;

/// What an earlier pass has put on the namespace that the policy names.
pub fn earlier(policy: &Policy, recorded: &Settings) -> CommonMetadata {
    let is_same = recorded.default_namespace == policy.default_namespace;
    if is_same { recorded.namespace_metadata.clone() } else { CommonMetadata::default() }
}

/// A merge patch, or `None` if the namespace is as wanted. An apply would drop what other Syncs have put on it.
pub fn patch(live: &Meta, wanted: &CommonMetadata, earlier: &CommonMetadata) -> Option<Value> {
    let labels = changes(&live.labels, &wanted.labels, &earlier.labels);
    let annotations = changes(&live.annotations, &wanted.annotations, &earlier.annotations);
    (!labels.is_empty() || !annotations.is_empty())
        .then(|| json!({"metadata": {"labels": labels, "annotations": annotations}}))
}

type Texts = BTreeMap<String, String>;

fn changes(live: &Texts, wanted: &Texts, earlier: &Texts) -> Map<String, Value> {
    let set = wanted.iter().filter(|(key, value)| live.get(*key) != Some(value));
    // A key with another value is someone else's by now.
    let dropped = earlier.iter().filter(|(key, value)| !wanted.contains_key(*key) && live.get(*key) == Some(value));
    let dropped = dropped.map(|(key, _)| (key.clone(), Value::Null));
    set.map(|(key, value)| (key.clone(), value.as_str().into())).chain(dropped).collect()
}

/// Adds the metadata to a manifest of that namespace, whose own values win.
pub fn add_metadata(object: &mut Value, id: &ObjectId, policy: &Policy) {
    let is_meant = id.is_namespace() && id.name == policy.default_namespace;
    let Some(object) = object.as_object_mut().filter(|_| is_meant) else { return };
    let CommonMetadata { labels, annotations } = &policy.namespace_metadata;
    for (field, texts) in [("labels", labels), ("annotations", annotations)] {
        for (key, value) in texts {
            map_at(map_at(object, "metadata"), field).entry(key).or_insert_with(|| value.as_str().into());
        }
    }
}
