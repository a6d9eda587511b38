//! Comparing two states of an object, and showing the difference with no secret in it.

use crate::model::chart::GeneratedField;
use crate::model::owner::{GARDENER_ORIGIN, SYNC_ORIGIN};
use crate::model::redactor::{Redactor, rename_keys};
use crate::model::yaml::to_yaml;
use crate::model::{ApiResource, ObjectId, secret};
use serde_json::Value;
use similar::{Algorithm, TextDiff};
use std::time::Duration;

const BEFORE: &str = "*** (before)";
const AFTER: &str = "*** (after)";
pub const GENERATED: &str = "*** (generated)";
const ANEW: &str = "*** (generated anew)";

/// The object without the status and metadata that the server maintains.
pub fn content(mut object: Value, resource: &ApiResource) -> Value {
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        for field in ["managedFields", "resourceVersion", "generation", "uid", "creationTimestamp"] {
            metadata.remove(field);
        }
        metadata.retain(|_, value| value.as_object().is_none_or(|map| !map.is_empty()));
    }
    if let Some(object) = object.as_object_mut().filter(|_| resource.has_status) {
        object.remove("status");
    }
    object
}

/// The fields of `object` that `shape` has too.
pub fn within(object: Value, shape: &Value) -> Value {
    match object {
        Value::Object(fields) if shape.is_object() => {
            let shared = fields.into_iter().filter_map(|(key, field)| Some((within(field, shape.get(&key)?), key)));
            shared.map(|(field, key)| (key, field)).collect()
        }
        Value::Array(items) => items.into_iter().enumerate().map(|(at, item)| within(item, &shape[at])).collect(),
        other => other,
    }
}

/// A diff for someone who may not read the live object: only the lines that would be added.
pub fn without_live_side(diff: &str) -> String {
    let added = diff.split_inclusive('\n').filter(|line| line.starts_with('+'));
    ["@@ the live side is hidden, since you may not read the object @@\n"].into_iter().chain(added).collect()
}

/// A unified diff without file headers. Null stands for an absent object.
pub fn unified(id: &ObjectId, before: Value, after: Value, redactor: &Redactor) -> String {
    marked(id, before, after, redactor, &[])
}

/// Like `unified`, but masks the fields of `after` in `generated`, which the applying pass will generate again.
pub fn marked(
    id: &ObjectId,
    mut before: Value,
    mut after: Value,
    redactor: &Redactor,
    generated: &[GeneratedField],
) -> String {
    if id.is_secret() || secret::is_meant(&before) || secret::is_meant(&after) {
        (before, after) = (masked_secret(&before, &after, BEFORE), masked_secret(&after, &before, AFTER));
    }
    mask_replaced(&mut before, &mut after, redactor);
    for GeneratedField { pointer: field, .. } in generated {
        let replaces = before.pointer_mut(field).map(|old| *old = BEFORE.into()).is_some();
        after.pointer_mut(field).into_iter().for_each(|new| *new = if replaces { ANEW } else { GENERATED }.into());
    }
    let [before, after] = [before, after].map(|mut object| {
        redactor.mask_within(&mut object);
        if object.is_null() { String::new() } else { to_yaml(&object) }
    });
    let diff = TextDiff::configure()
        .algorithm(Algorithm::Patience)
        .timeout(Duration::from_secs(2))
        .diff_lines(&before, &after);
    diff.unified_diff().context_radius(3).to_string()
}

/// The object with every value masked as in a diff, if it is a Secret or was meant to be one.
pub fn without_values(object: &Value) -> Option<Value> {
    secret::is_meant(object).then(|| masked_secret(object, &Value::Null, AFTER))
}

/// The object with no secret value in it.
pub fn masked(object: Value, redactor: &Redactor, generated: &[GeneratedField]) -> Value {
    let mut object = without_values(&object).unwrap_or(object);
    for field in generated {
        object.pointer_mut(&field.pointer).into_iter().for_each(|value| *value = GENERATED.into());
    }
    redactor.mask_within(&mut object);
    object
}

/// One side of a Secret's diff. A value that differs on the `other` side reads `changed`, so that the change shows.
fn masked_secret(secret: &Value, other: &Value, changed: &str) -> Value {
    let mut shown = secret.clone();
    let Some(fields) = shown.as_object_mut() else { return shown };
    for (field, value) in fields.iter_mut() {
        if secret::may_hold_values(secret, field) {
            mask_entries(value, &other[field], changed);
        }
    }
    rename_keys(fields, |field, _| (!secret::is_valid_key(field)).then(|| "***".into()));
    for (field, value) in fields.get_mut("metadata").and_then(Value::as_object_mut).into_iter().flatten() {
        let other = &other["metadata"][field];
        match (field.as_str(), value) {
            ("annotations", Value::Object(annotations)) => {
                let is_mark = |key: &str| [SYNC_ORIGIN, GARDENER_ORIGIN].contains(&key);
                let others = annotations.iter_mut().filter(|(key, _)| !is_mark(key));
                others.for_each(|(key, value)| mask_value(value, &other[key], changed));
            }
            ("name" | "namespace" | "generateName" | "labels" | "finalizers" | "ownerReferences", _) => {}
            ("deletionTimestamp" | "deletionGracePeriodSeconds", _) => {}
            // Data that is indented too far lands here.
            (_, value) => mask_entries(value, other, changed),
        }
    }
    shown
}

/// Masks a map's values. Keys stay visible, unless a missing space or a stray comma may have made one of a value.
fn mask_entries(field: &mut Value, other: &Value, changed: &str) {
    let Value::Object(entries) = field else { return mask_value(field, other, changed) };
    let is_empty = |value: &Value| value.is_null() || value == "";
    entries.iter_mut().filter(|(_, it)| !is_empty(it)).for_each(|(key, it)| mask_value(it, &other[key], changed));
    rename_keys(entries, |key, value| {
        let is_doubtful = is_empty(value) && is_empty(&other[key]);
        (is_doubtful || !secret::is_valid_key(key)).then(|| "***".into())
    });
}

fn mask_value(value: &mut Value, other: &Value, changed: &str) {
    *value = if other.is_null() || value == other { "***" } else { changed }.into();
}

/// Masks both sides where a secret value replaces another: the old one is probably the secret before rotation.
fn mask_replaced(before: &mut Value, after: &mut Value, redactor: &Redactor) {
    match (&mut *before, &mut *after) {
        (Value::Object(old), Value::Object(new)) => {
            for (key, new) in new {
                old.get_mut(key).into_iter().for_each(|old| mask_replaced(old, new, redactor));
            }
        }
        (Value::Array(old), Value::Array(new)) => {
            old.iter_mut().zip(new).for_each(|(old, new)| mask_replaced(old, new, redactor));
        }
        (Value::String(old), Value::String(new)) if old != new && redactor.is_in(new) => {
            *before = BEFORE.into();
            *after = AFTER.into();
        }
        _ => {}
    }
}

/// The JSON pointer to the field `name` of what `pointer` points to.
pub fn below(pointer: &str, name: &str) -> String {
    format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"))
}

/// JSON pointers to where two objects differ.
pub fn changed_fields(before: &Value, after: &Value) -> Vec<String> {
    let mut pointers = Vec::new();
    collect(before, after, String::new(), &mut pointers);
    pointers
}

fn collect(before: &Value, after: &Value, pointer: String, pointers: &mut Vec<String>) {
    match (before, after) {
        _ if before == after => {}
        (Value::Object(old), Value::Object(new)) => {
            for key in old.keys().chain(new.keys().filter(|key| !old.contains_key(*key))) {
                collect(&before[key], &after[key], below(&pointer, key), pointers);
            }
        }
        (Value::Array(old), Value::Array(new)) if old.len() == new.len() => {
            for (index, (old, new)) in old.iter().zip(new).enumerate() {
                collect(old, new, format!("{pointer}/{index}"), pointers);
            }
        }
        _ => pointers.push(pointer),
    }
}

/// Masks the values of `before` that `after` no longer has, for an object that is known to have held a secret.
pub fn mask_what_goes(before: &mut Value, after: &Value) {
    match before {
        Value::Object(fields) => fields.iter_mut().for_each(|(key, field)| mask_what_goes(field, &after[key])),
        Value::Array(items) => items.iter_mut().enumerate().for_each(|(at, item)| mask_what_goes(item, &after[at])),
        Value::String(_) | Value::Number(_) if before != after => *before = BEFORE.into(),
        _ => {}
    }
}
