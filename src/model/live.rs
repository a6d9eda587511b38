//! An object as the API server has it.

use super::owner::{FIELD_MANAGER, UPDATE_MANAGER};
use super::{ApiResource, ObjectId, Time};
use serde::de::Error as _;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use serde_json::value::RawValue;
use std::collections::BTreeMap;

#[derive(Clone, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Meta {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: Option<i64>,
    pub creation_timestamp: Option<Time>,
    pub deletion_timestamp: Option<Time>,
    pub labels: BTreeMap<String, String>,
    pub annotations: BTreeMap<String, String>,
    pub finalizers: Vec<String>,
    pub owner_references: Vec<OwnerReference>,
    pub managed_fields: Vec<Managed>,
}

impl Meta {
    /// The Sync that an annotation such as `espalier.dev/origin` names.
    pub fn sync_in(&self, annotation: &str) -> Option<super::Owner> {
        super::Owner::of_written(self.annotation(annotation)?)
    }

    pub fn id(&self, resource: &ApiResource) -> ObjectId {
        ObjectId::new(&resource.group, &resource.kind, &self.namespace, &self.name)
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations.get(key).map(String::as_str)
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        self.labels.get(key).map(String::as_str)
    }

    pub fn is_terminating(&self) -> bool {
        self.deletion_timestamp.is_some()
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct OwnerReference {
    pub api_version: String,
    pub kind: String,
    pub name: String,
    pub uid: String,
}

/// One entry of `managedFields`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Managed {
    pub manager: String,
    pub operation: String,
    pub api_version: String,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subresource: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Time>,
    pub fields_type: String,
    /// Left unparsed: most passes only hash it.
    #[serde(rename = "fieldsV1")]
    pub fields: Option<Box<RawValue>>,
}

impl Managed {
    pub fn is_ours(&self) -> bool {
        self.subresource.is_empty()
            && (self.manager == FIELD_MANAGER && self.operation == "Apply" || self.manager == UPDATE_MANAGER)
    }

    pub fn fields_json(&self) -> &str {
        self.fields.as_deref().map_or("{}", RawValue::get)
    }
}

/// An object of which only the metadata is asked for.
#[derive(Clone, Deserialize)]
pub struct Partial {
    pub metadata: Meta,
}

/// A whole object, kept as the server's JSON. No `Debug`: it may be a Secret.
#[derive(Clone)]
pub struct Live {
    pub metadata: Meta,
    json: Box<str>,
}

impl Live {
    pub fn json(&self) -> &str {
        &self.json
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(self.json()).unwrap_or_default()
    }

    /// Like `value`, but without the field sets of `managedFields`, which would take most of the time.
    pub fn value_without_field_sets(&self) -> Value {
        let mut kept = String::with_capacity(self.json.len());
        let mut rest = self.json();
        // Quotes inside a string are escaped, so this is found in none.
        const KEY: &str = r#""fieldsType":"FieldsV1","fieldsV1":"#;
        for managed in &self.metadata.managed_fields {
            let Some((before, after)) = rest.split_once(KEY) else { break };
            let Some(after) = after.strip_prefix(managed.fields_json()) else { break };
            kept.extend([before, KEY, "{}"]);
            rest = after;
        }
        serde_json::from_str(&(kept + rest)).unwrap_or_default()
    }
}

impl<'de> Deserialize<'de> for Live {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        let Partial { metadata } = serde_json::from_str(json.get()).map_err(D::Error::custom)?;
        Ok(Self { metadata, json: json.into() })
    }
}

/// How much of an object to ask the server for.
pub trait View: serde::de::DeserializeOwned + Send + 'static {
    const METADATA_ONLY: bool;

    fn meta(&self) -> &Meta;

    /// Reads an item of a list. Those of a built-in kind lack `apiVersion` and `kind`.
    fn of_item(json: &str, _: &ApiResource) -> serde_json::Result<Self> {
        serde_json::from_str(json)
    }
}

impl View for Partial {
    const METADATA_ONLY: bool = true;

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

impl View for Live {
    const METADATA_ONLY: bool = false;

    fn of_item(json: &str, resource: &ApiResource) -> serde_json::Result<Self> {
        let Partial { metadata } = serde_json::from_str(json)?;
        let fields = json.strip_prefix('{').ok_or_else(|| serde_json::Error::custom("an item is no object"))?;
        let [api_version, kind] = [&resource.api_version(), &resource.kind].map(|it| Value::from(&**it).to_string());
        // If the item has these keys already, its own come later and win.
        let json = [r#"{"apiVersion":"#, &api_version, r#","kind":"#, &kind, ",", fields].concat().into();
        Ok(Self { metadata, json })
    }

    fn meta(&self) -> &Meta {
        &self.metadata
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_field_sets_are_left_out() {
        let managed = |fields| format!(r#"{{"manager":"m","fieldsType":"FieldsV1","fieldsV1":{fields}}}"#);
        let object = |fields| {
            let own = managed(fields);
            let inner = managed(r#"{"f:a":{}}"#);
            let quoted = Value::from(inner.as_str());
            format!(r#"{{"metadata":{{"annotations":{{"a":{quoted}}},"managedFields":[{own},{own}]}},"spec":{inner}}}"#)
        };
        let live: Live = serde_json::from_str(&object(r#"{"f:a":{}}"#)).unwrap();
        assert_eq!(live.value_without_field_sets(), serde_json::from_str::<Value>(&object("{}")).unwrap());
    }
}
