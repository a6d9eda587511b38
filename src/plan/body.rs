//! Turning a manifest into the body that is sent.

use super::kinds::RBAC;
use crate::model::owner::{MOVING_TO, SYNC_LABEL, SYNC_ORIGIN};
use crate::model::{ApiResource, Meta, ObjectId, Policy};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::{Map, Value};
use std::collections::BTreeMap;

pub const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
pub const GARDENER_DESCRIPTION: &str = "resources.gardener.cloud/description";
const GARDENER_MANAGED_BY: &str = "resources.gardener.cloud/managed-by";
/// Stored on objects, and so part of their digests: other words would have each one written again.
const DO_NOT_EDIT: &str = "A ManagedResource owns this object, and espalier undoes edits to it.";

const SERVER_OWNED: [&str; 8] = [
    "managedFields",
    "uid",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "deletionTimestamp",
    "deletionGracePeriodSeconds",
    "selfLink",
];

/// The name, namespace, labels and annotations of a manifest, which must all be text.
pub fn metadata(object: &Value) -> Result<Meta, String> {
    let metadata = object["metadata"].as_object().ok_or("it has no metadata; give it metadata.name")?;
    let text = |field: &str| match metadata.get(field) {
        None | Some(Value::Null) => Ok(String::new()),
        Some(Value::String(text)) => Ok(text.clone()),
        Some(_) => Err(format!("metadata.{field} is not a string; put it in quotes")),
    };
    let texts = |field: &str| -> Result<BTreeMap<String, String>, String> {
        let pairs = match metadata.get(field) {
            None | Some(Value::Null) => return Ok(BTreeMap::new()),
            Some(Value::Object(pairs)) => pairs,
            Some(_) => return Err(format!("metadata.{field} must be a map")),
        };
        let pair = |(key, value): (&String, &Value)| match value {
            Value::String(text) => Ok((key.clone(), text.clone())),
            _ => Err(format!("the value of {key:?} in metadata.{field} is not a string; put it in quotes")),
        };
        pairs.iter().filter(|(_, value)| !value.is_null()).map(pair).collect()
    };
    let name = text("name")?;
    let namespace = text("namespace")?;
    Ok(Meta { name, namespace, labels: texts("labels")?, annotations: texts("annotations")?, ..Meta::default() })
}

/// Drops what the server owns, and writes what it would rewrite in the form that it stores.
pub fn tidy(object: &mut Value, id: &ObjectId, resource: &ApiResource) -> Result<(), String> {
    let Some(object) = object.as_object_mut() else { return Ok(()) };
    if resource.has_status {
        object.remove("status");
    }
    // A controller fills these in; sending even an empty list would wipe them for a moment.
    if id.is(RBAC, "ClusterRole") && object.get("aggregationRule").is_some_and(Value::is_object) {
        object.remove("rules");
    }
    if id.is_secret() {
        fold_string_data(object)?;
    }
    let metadata = map_at(object, "metadata");
    metadata.retain(|field, value| !SERVER_OWNED.contains(&field.as_str()) && !value.is_null());
    if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
        annotations.remove(LAST_APPLIED);
        annotations.remove(SYNC_ORIGIN);
        annotations.remove(MOVING_TO);
    }
    metadata.remove("generateName");
    metadata.insert("name".into(), id.name.as_str().into());
    match id.namespace.as_str() {
        "" => metadata.remove("namespace"),
        namespace => metadata.insert("namespace".into(), namespace.into()),
    };
    Ok(())
}

/// Moves `stringData` into `data`, because the server never removes a key that is dropped from `stringData`.
fn fold_string_data(secret: &mut Map<String, Value>) -> Result<(), String> {
    let mut data = Map::new();
    for field in ["data", "stringData"] {
        let values = match secret.remove(field) {
            None | Some(Value::Null) => continue,
            Some(Value::Object(values)) => values,
            Some(_) => return Err(format!("{field} must be a map")),
        };
        for (key, value) in values {
            let text = match value {
                Value::Null => String::new(),
                Value::String(text) => text,
                _ => return Err(format!("the value of {key:?} in {field} is not a string; put it in quotes")),
            };
            let encoded = if field == "data" { text.replace(['\r', '\n'], "") } else { BASE64_STANDARD.encode(text) };
            let is_base64 = |c: u8| c.is_ascii_alphanumeric() || b"+/=".contains(&c);
            if encoded.len() % 4 != 0 || !encoded.bytes().all(is_base64) {
                return Err(format!("the value of {key:?} in data is not base64; encode it, or use stringData"));
            }
            data.insert(key, encoded.into());
        }
    }
    if !data.is_empty() {
        secret.insert("data".into(), data.into());
    }
    Ok(())
}

/// The tracking metadata and injected labels, which are the same for every object of a pass.
pub struct Marks {
    injected: Map<String, Value>,
    label: String,
    origin: (&'static str, String),
    is_gardener: bool,
}

impl Marks {
    pub fn of(policy: &Policy) -> Self {
        let mut injected: Map<_, _> =
            policy.inject_labels.iter().map(|(key, value)| (key.clone(), value.as_str().into())).collect();
        if let Some(gardener) = &policy.profile.gardener_marks {
            injected.insert(GARDENER_MANAGED_BY.into(), gardener.managed_by.as_str().into());
        }
        let origin = (policy.origin_key(), policy.origin());
        Self { injected, label: policy.owner.label(), origin, is_gardener: policy.profile.gardener_marks.is_some() }
    }

    /// Injected labels also go on pod and claim templates. Tracking metadata does not, so that no Pod restarts.
    pub fn put_on(&self, object: &mut Value) {
        let Some(object) = object.as_object_mut() else { return };
        if let Some(spec) = object.get_mut("spec").filter(|_| !self.injected.is_empty()) {
            let is_object_like =
                |template: &Map<_, _>| template.contains_key("metadata") || template.contains_key("spec");
            if let Some(Value::Object(template)) = spec.get_mut("template")
                && (self.is_gardener || is_object_like(template))
            {
                self.inject(template);
            }
            if let Some(Value::Array(claims)) = spec.get_mut("volumeClaimTemplates") {
                claims.iter_mut().filter_map(Value::as_object_mut).for_each(|claim| self.inject(claim));
            }
        }
        self.inject(object);
        let metadata = map_at(object, "metadata");
        map_at(metadata, "labels").insert(SYNC_LABEL.into(), self.label.as_str().into());
        let annotations = map_at(metadata, "annotations");
        annotations.insert(self.origin.0.into(), self.origin.1.as_str().into());
        if self.is_gardener {
            annotations.insert(GARDENER_DESCRIPTION.into(), DO_NOT_EDIT.into());
        }
    }

    /// Adds only the label that watches select by, since Gardener creates an ignored object exactly as written.
    pub fn put_label_on(&self, object: &mut Value) {
        if let Some(object) = object.as_object_mut() {
            map_at(map_at(object, "metadata"), "labels").insert(SYNC_LABEL.into(), self.label.as_str().into());
        }
    }

    fn inject(&self, object: &mut Map<String, Value>) {
        map_at(map_at(object, "metadata"), "labels").extend(self.injected.clone());
    }
}

/// The map under `key`. A missing or non-map value is replaced with an empty map.
pub fn map_at<'a>(parent: &'a mut Map<String, Value>, key: &str) -> &'a mut Map<String, Value> {
    let child = parent.entry(key).or_insert(Value::Null);
    loop {
        match child {
            Value::Object(map) => return map,
            _ => *child = Map::new().into(),
        }
    }
}
