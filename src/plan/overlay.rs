//! Client-side merging of a body into a live object, for when server-side apply cannot express it.

use super::diff::below;
use super::fields::FieldSet;
use serde_json::{Value, json};

/// Merges `body` into `live` as an apply would, but keeps list items with duplicate keys, and removes nothing. `shape`
/// is the union of the object's managed fields.
pub fn overlay(live: &Value, body: &Value, shape: Option<&FieldSet>) -> Value {
    match (live, body) {
        _ if shape.is_some_and(FieldSet::is_leaf) => body.clone(),
        (Value::Object(fields), Value::Object(declared)) => {
            let mut fields = fields.clone();
            for (name, value) in declared {
                let below = shape.and_then(|shape| shape.field(name));
                fields.insert(name.clone(), overlay(&live[name], value, below));
            }
            fields.into()
        }
        (Value::Array(items), Value::Array(declared)) => match shape {
            Some(shape) => merge(items, declared, shape).into(),
            None => body.clone(),
        },
        _ => body.clone(),
    }
}

/// Merges a keyed list. Undeclared items keep their positions, and declared ones fill the rest in their own order.
fn merge(live: &[Value], declared: &[Value], shape: &FieldSet) -> Vec<Value> {
    let mut merged = declared.iter().map(|item| {
        let Some((key, below)) = shape.item(item) else { return item.clone() };
        let has_key = |other: &&Value| shape.item(other).is_some_and(|(other, _)| other == key);
        match (live.iter().filter(has_key).collect::<Vec<_>>().as_slice(), declared.iter().filter(has_key).count()) {
            ([twin], 1) => overlay(twin, item, Some(below)),
            _ => item.clone(),
        }
    });
    let is_declared = |item: &Value| match shape.item(item) {
        Some((key, _)) => declared.iter().any(|it| shape.item(it).is_some_and(|(other, _)| other == key)),
        None => declared.iter().any(|it| it == item || it.get("name").is_some_and(|name| item["name"] == *name)),
    };
    let mut items: Vec<_> =
        live.iter().filter_map(|item| if is_declared(item) { merged.next() } else { Some(item.clone()) }).collect();
    items.extend(merged);
    items
}

/// The JSON patch that turns `live` into `target`. It leaves the status, and the metadata that the server keeps.
pub fn patch(live: &Value, target: &Value, has_status: bool) -> Vec<Value> {
    let names = || live.as_object().into_iter().chain(target.as_object()).flat_map(|fields| fields.keys());
    let is_content = |name: &&String| *name != "metadata" && !(has_status && *name == "status");
    let mut pointers: Vec<_> = names().filter(is_content).map(|name| below("", name)).collect();
    pointers.extend(["labels", "annotations", "finalizers", "ownerReferences"].map(|it| format!("/metadata/{it}")));
    pointers.sort();
    pointers.dedup();
    let operation = |path: String| match (live.pointer(&path), target.pointer(&path)) {
        (_, Some(value)) => Some(json!({"op": "add", "path": path, "value": value})),
        (Some(_), None) => Some(json!({"op": "remove", "path": path})),
        (None, None) => None,
    };
    pointers.into_iter().filter_map(operation).collect()
}
