//! The fields that Kubernetes requires to be strings, where a value such as `3.10` or `no` must stay a string.

use crate::model::id::split_api_version;
use serde_json::Value;

/// With one exception, a built-in field whose name ends in one of these, in any case, holds text or a list of texts.
const TEXT_ENDINGS: &str = "name names namespace namespaces key keys path prefix host hosts image subdomain expr \
    serviceaccount workingdir version handle volumeid server share pool zone role level type audience options searches \
    schedule command args message expression description reference repository directory finalizers";

pub struct Fields {
    is_built_in: bool,
    has_text_data: bool,
}

impl Fields {
    pub fn of(object: &Value) -> Self {
        let (group, _) = split_api_version(object["apiVersion"].as_str().unwrap_or_default());
        Self {
            // A CRD's schema has defaults and examples of any type, under any name.
            is_built_in: !group.contains('.') || group.ends_with(".k8s.io") && group != "apiextensions.k8s.io",
            has_text_data: matches!(object["kind"].as_str(), Some("ConfigMap" | "Secret")),
        }
    }

    /// Whether the field can hold a value of the type of `meaning`. `keys` is its path, without list indexes.
    pub fn admits(&self, keys: &[String], is_list_item: bool, meaning: &Value) -> bool {
        let keys: Vec<_> = keys.iter().map(String::as_str).collect();
        match meaning {
            Value::String(_) => true,
            // One variable may give a whole list.
            Value::Array(_) if !is_list_item && matches!(keys[..], [.., "containers" | "initContainers", _]) => true,
            _ if self.is_free_text(&keys) => false,
            Value::Number(_) | Value::Bool(_) => !self.is_word(&keys),
            _ => true,
        }
    }

    /// Whether the field is always a string, even if its value is empty or looks like a list.
    fn is_free_text(&self, keys: &[&str]) -> bool {
        match keys {
            ["data" | "stringData" | "binaryData", _] => self.has_text_data,
            ["metadata", "name" | "namespace"] | [.., "metadata", "labels" | "annotations", _] => true,
            [.., "matchLabels", _] => true,
            [.., "containers" | "initContainers", "env", "value"] => true,
            [.., "containers" | "initContainers", "args" | "command"] => true,
            _ => false,
        }
    }

    fn is_word(&self, keys: &[&str]) -> bool {
        match keys {
            // Custom resources use these fields in the same way as built-in kinds.
            [.., "nodeSelector", _]
            | [.., "matchExpressions" | "matchFields" | "tolerations", "key" | "value" | "values"] => true,
            _ if !self.is_built_in || keys.contains(&"opaque") => false,
            [.., "shareProcessNamespace"] => false,
            [.., "selector" | "parameters" | "volumeAttributes" | "options", _] => true,
            [.., "env" | "httpHeaders" | "headers" | "sysctls" | "taints" | "matchLabelExpressions", _] => true,
            [.., name] => {
                let name = name.to_ascii_lowercase();
                TEXT_ENDINGS.split(' ').any(|ending| name.ends_with(ending))
            }
            [] => false,
        }
    }
}
