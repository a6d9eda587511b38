//! Removes nulls and placeholders from manifests, so that an apply does not own fields that others fill in.

use super::diff::below;
use super::fields::{Field, FieldSet};
use super::{kinds, takeover};
use crate::model::{Meta, ObjectId};
use serde_json::Value;
use std::fmt::Display;

/// By kind, the fields that Kubernetes or an injector fills in. `*` stands for each item of a list.
const FILLED_IN: [(&str, &[&str]); 8] = [
    ("APIService", &["spec/caBundle"]),
    ("CustomResourceDefinition", &["spec/conversion/webhook/clientConfig/caBundle"]),
    ("MutatingWebhookConfiguration", &["webhooks/*/clientConfig/caBundle", "webhooks/*/rules"]),
    ("ValidatingWebhookConfiguration", &["webhooks/*/clientConfig/caBundle", "webhooks/*/rules"]),
    ("PersistentVolume", &["spec/claimRef"]),
    ("PersistentVolumeClaim", &["spec/volumeName"]),
    ("Service", &["spec/clusterIP", "spec/clusterIPs", "spec/healthCheckNodePort", "spec/ports/*/nodePort"]),
    ("ServiceAccount", &["secrets", "imagePullSecrets"]),
];

/// Pod and Service fields where an empty string means unset. An apply would treat it as a value: as part of a port's
/// key, or as a reason to keep the service account's alias field.
const UNSET_IF_EMPTY: [&str; 5] = [
    "serviceAccountName",
    "serviceAccount",
    "ports/*/protocol",
    "containers/*/ports/*/protocol",
    "initContainers/*/ports/*/protocol",
];

/// A line break in base64, which kubebuilder's scaffolding uses as a placeholder.
const LINE_BREAK: &str = "Cg==";

/// Removes blanks that an apply would own, and so reset whenever someone fills them in. Returns their JSON pointers. A
/// custom resource keeps its nulls, which its schema may give a meaning.
pub fn strip(object: &mut Value, id: &ObjectId) -> Vec<String> {
    let mut stripped: Vec<_> =
        within("metadata", object.get_mut("metadata").map(strip_nulls).unwrap_or_default()).collect();
    if !kinds::is_built_in_group(&id.group) {
        return stripped;
    }
    if id.is("", "ConfigMap") {
        let data = object.get_mut("data").and_then(Value::as_object_mut).into_iter().flatten();
        for (key, value) in data.filter(|(_, value)| value.is_null()) {
            *value = "".into();
            stripped.push(below("/data", key));
        }
    }
    // A schema may hold null as a default or in an enum.
    if !id.is_crd() {
        stripped.extend(strip_nulls(object));
    }
    for pod in ["spec", "spec/template/spec", "spec/jobTemplate/spec/template/spec"] {
        if pod.split('/').try_fold(&*object, |value, name| value.get(name)).is_none() {
            continue;
        }
        for path in UNSET_IF_EMPTY {
            stripped.extend(strip_placeholder(object, pod.split('/').chain(path.split('/'))));
        }
    }
    for path in FILLED_IN.iter().filter(|(kind, _)| *kind == id.kind).flat_map(|(_, paths)| *paths) {
        stripped.extend(strip_placeholder(object, path.split('/')));
    }
    stripped
}

/// Helm sends a null label or annotation as it is, and the server reads it as an empty one.
pub fn empty_null_labels(object: &mut Value, id: &ObjectId) {
    fn walk(value: &mut Value, holds_texts: bool) {
        match value {
            Value::Object(fields) if holds_texts => {
                fields.values_mut().filter(|text| text.is_null()).for_each(|text| *text = "".into());
            }
            Value::Object(fields) => fields.iter_mut().for_each(|(name, field)| {
                walk(field, ["labels", "annotations", "matchLabels", "nodeSelector"].contains(&name.as_str()));
            }),
            Value::Array(items) => items.iter_mut().for_each(|item| walk(item, false)),
            _ => {}
        }
    }
    let has_known_fields = kinds::is_built_in_group(&id.group) && !id.is_crd();
    walk(if has_known_fields { object } else { &mut object["metadata"] }, false);
}

/// Prefixes `pointers` with `parent`. Building them backwards means a manifest without blanks allocates nothing.
fn within(parent: impl Display, pointers: Vec<String>) -> impl Iterator<Item = String> {
    pointers.into_iter().map(move |rest| below("", &parent.to_string()) + &rest)
}

fn strip_items(items: &mut [Value], strip: impl Fn(&mut Value) -> Vec<String>) -> Vec<String> {
    items.iter_mut().enumerate().flat_map(|(index, item)| within(index, strip(item))).collect()
}

fn strip_nulls(value: &mut Value) -> Vec<String> {
    let mut stripped = Vec::new();
    match value {
        Value::Object(fields) => fields.retain(|name, field| {
            match field {
                Value::Null => stripped.push(below("", name)),
                _ => stripped.extend(within(name, strip_nulls(field))),
            }
            !field.is_null()
        }),
        Value::Array(items) => stripped = strip_items(items, strip_nulls),
        _ => {}
    }
    stripped
}

fn strip_placeholder<'a>(value: &mut Value, mut path: impl Iterator<Item = &'a str> + Clone) -> Vec<String> {
    let is_placeholder = |value: &Value| match value {
        Value::String(text) => text.trim().is_empty() || text == LINE_BREAK,
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => *value == 0 || value.is_null(),
    };
    match (value, path.next()) {
        (Value::Array(items), Some("*")) => strip_items(items, |item| strip_placeholder(item, path.clone())),
        (Value::Object(fields), Some(name)) => match fields.get_mut(name) {
            Some(field) if path.clone().next().is_some() => within(name, strip_placeholder(field, path)).collect(),
            Some(field) if is_placeholder(field) => {
                fields.remove(name);
                vec![below("", name)]
            }
            _ => Vec::new(),
        },
        _ => Vec::new(),
    }
}

/// The keys of a Secret or ConfigMap, and the fields of a custom resource, that `body` leaves empty and a controller
/// has filled in. No table could list them.
pub fn filled_in(id: &ObjectId, body: &Value, meta: &Meta, live: &Value) -> Vec<Field> {
    if kinds::is_built_in_group(&id.group) && !id.is_secret() && !id.is("", "ConfigMap") {
        return Vec::new();
    }
    let mut controllers = FieldSet::default();
    let mut deployed = FieldSet::default();
    for managed in meta.managed_fields.iter().filter(|managed| managed.subresource.is_empty()) {
        if takeover::deploys(managed) { &mut deployed } else { &mut controllers }
            .add(&FieldSet::parse(managed.fields_json()));
    }
    let is_filled_in = |field: &Field| {
        !field.starts_with(&["metadata"])
            && field.get(body).is_some_and(|value| *value == "")
            && field.get(live).is_some_and(|value| *value != "")
            && deployed.at(field).is_none()
    };
    controllers.leaves().into_iter().filter(is_filled_in).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn each_blank_is_removed_and_named_by_its_pointer() {
        let ports = json!([{"port": 1, "nodePort": 30001}, {"port": 2, "name": null, "protocol": "", "nodePort": 0}]);
        let mut service = json!({"metadata": {"labels": {"a/b~c": null}}, "spec": {"clusterIP": "", "ports": ports}});
        let pointers = strip(&mut service, &ObjectId::new("", "Service", "shop", "web"));
        let expected = [
            "/metadata/labels/a~1b~0c",
            "/spec/ports/1/name",
            "/spec/ports/1/protocol",
            "/spec/clusterIP",
            "/spec/ports/1/nodePort",
        ];
        assert_eq!(pointers, expected);
        let ports = json!([{"port": 1, "nodePort": 30001}, {"port": 2}]);
        assert_eq!(service, json!({"metadata": {"labels": {}}, "spec": {"ports": ports}}));
    }
}
