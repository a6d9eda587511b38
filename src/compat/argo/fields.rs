//! Reading an Application's fields over earlier values, as an override file needs: a field that is left out keeps its
//! value, and one that is null or empty loses it.

use crate::compat::settings::Settings;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub fn is_written(argo: &Settings, path: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(parent, name)| argo.peek(parent).get(name).is_some())
}

pub fn update<T: DeserializeOwned + Default>(argo: &mut Settings, path: &str, field: &mut T) {
    if is_written(argo, path) {
        *field = argo.parse(path).unwrap_or_default();
    }
}

/// Reads a list, and refuses each item that `read` has a reason against. Returns `None` if it is left out.
pub fn list<T>(argo: &mut Settings, path: &str, read: impl Fn(&Value) -> Result<T, &'static str>) -> Option<Vec<T>> {
    let mut all = Vec::new();
    for item in argo.items(path) {
        argo.discard(&item);
        match read(argo.peek(&item)) {
            Ok(one) => all.push(one),
            Err(why) => argo.block(&item, why),
        }
    }
    is_written(argo, path).then_some(all)
}

/// Whether a value holds nothing but nulls, empty texts and switches that are off, as Go's zero values do.
pub fn is_zero(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.values().all(is_zero),
        Value::Array(items) => items.is_empty(),
        value => value.is_null() || value == "" || value == false,
    }
}

/// Crosses off the settings that hold nothing, at any depth.
pub fn discard_empty(argo: &mut Settings) {
    fn is_hollow(value: &Value) -> bool {
        value.as_object().map_or(is_zero(value) && value != false, |fields| fields.values().all(is_hollow))
    }
    let fields = argo.found.body["spec"].as_object().into_iter().flatten();
    let mut ahead: Vec<_> = fields.map(|(name, value)| (name.clone(), value)).collect();
    while let Some((path, value)) = ahead.pop() {
        match value {
            // A key with a dot in it would make this the path of another setting.
            _ if is_hollow(value) && std::ptr::eq(argo.peek(&path), value) => argo.discard(&path),
            Value::Object(fields) => ahead.extend(fields.iter().map(|(name, value)| (format!("{path}.{name}"), value))),
            Value::Array(items) => {
                ahead.extend((0..).zip(items).map(|(index, item)| (format!("{path}.{index}"), item)))
            }
            _ => {}
        }
    }
}
