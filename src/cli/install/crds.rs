//! The CustomResourceDefinitions, generated from the types that the agent reads.

use crate::api::managed_resource::{self, ManagedResourceSpec, ManagedResourceStatus};
use crate::api::set::SyncSetSpec;
use crate::api::status::{APPLIED, HEALTHY, PROGRESSING, READY, SyncStatus};
use crate::api::sync::{self, SyncSpec};
use schemars::JsonSchema;
use serde_json::{Map, Value, json};

/// Pairs of fields of which exactly one must be set, in any schema that has both.
const ONE_OF: [[&str; 2]; 4] =
    [["repo", "dir"], ["dir", "secretRef"], ["configMapRef", "secretRef"], ["webhook", "commitStatus"]];
/// Pairs of fields of which at most one may be set, in any schema that has both.
const NOT_BOTH: [[&str; 2]; 3] = [["ref", "semver"], ["interval", "schedule"], ["context", "secretRef"]];

pub fn all() -> [Value; 3] {
    [sync(), sync_set(), managed_resource()]
}

fn sync() -> Value {
    let columns = json!([
        condition_column("Ready", READY),
        {"name": "State", "type": "string", "jsonPath": ".status.state"},
        {"name": "Health", "type": "string", "jsonPath": ".status.health"},
        {"name": "Revision", "type": "string", "jsonPath": ".status.revision"},
        age_column(),
        {"name": "Message", "type": "string", "jsonPath": ".status.message"},
        {"name": "Objects", "type": "integer", "jsonPath": ".status.resourceCount", "priority": 1},
        {"name": "Class", "type": "string", "jsonPath": ".spec.class", "priority": 1},
    ]);
    let (group, version) = crate::model::id::split_api_version(sync::API_VERSION);
    let schema = schema::<SyncSpec, SyncStatus>("A Sync keeps objects of a cluster equal to a Git repository.");
    definition(group, version, json!({"kind": "Sync", "singular": "sync", "plural": "syncs"}), schema, columns)
}

fn sync_set() -> Value {
    let columns = json!([
        condition_column("Ready", READY),
        {"name": "State", "type": "string", "jsonPath": ".status.state"},
        {"name": "Revision", "type": "string", "jsonPath": ".status.revision"},
        age_column(),
        {"name": "Message", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Ready\")].message"},
        {"name": "Class", "type": "string", "jsonPath": ".spec.class", "priority": 1},
    ]);
    let (group, version) = crate::model::id::split_api_version(sync::API_VERSION);
    let schema = schema::<SyncSetSpec, SyncStatus>("A SyncSet runs a Sync for each combination of variables.");
    definition(group, version, json!({"kind": "SyncSet", "singular": "syncset", "plural": "syncsets"}), schema, columns)
}

fn managed_resource() -> Value {
    let names = json!({
        "kind": "ManagedResource", "singular": "managedresource", "plural": "managedresources", "shortNames": ["mr"],
    });
    let columns = json!([
        {"name": "Class", "type": "string", "jsonPath": ".spec.class"},
        condition_column("Applied", APPLIED),
        condition_column("Healthy", HEALTHY),
        condition_column("Progressing", PROGRESSING),
        age_column(),
    ]);
    let about = "A ManagedResource keeps objects of a cluster equal to the manifests in Secrets.";
    let schema = schema::<ManagedResourceSpec, ManagedResourceStatus>(about);
    definition(managed_resource::GROUP, managed_resource::VERSION, names, schema, columns)
}

fn condition_column(name: &str, condition: &str) -> Value {
    json!({"name": name, "type": "string", "jsonPath": format!(".status.conditions[?(@.type==\"{condition}\")].status")})
}

fn age_column() -> Value {
    json!({"name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp"})
}

fn definition(group: &str, version: &str, names: Value, schema: Value, columns: Value) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{}.{group}", names["plural"].as_str().unwrap_or_default())},
        "spec": {"group": group, "scope": "Namespaced", "names": names, "versions": [{
            "name": version, "served": true, "storage": true, "subresources": {"status": {}},
            "additionalPrinterColumns": columns, "schema": {"openAPIV3Schema": schema},
        }]},
    })
}

fn schema<Spec: JsonSchema, Status: JsonSchema>(description: &str) -> Value {
    json!({
        "type": "object", "description": description, "required": ["spec"],
        "properties": {
            "apiVersion": {"type": "string", "description": "The API group and version."},
            "kind": {"type": "string", "description": "The kind."},
            "metadata": {"type": "object"},
            "spec": structural_schema::<Spec>(),
            "status": structural_schema::<Status>(),
        },
    })
}

fn structural_schema<T: JsonSchema>() -> Value {
    let mut schema = crate::cli::schema::of::<T>();
    make_structural(&mut schema);
    schema
}

/// Rewrites a JSON Schema into the subset that Kubernetes accepts. Defaults are removed, because leaving out
/// `keepObjects` or `prune` has a meaning of its own.
fn make_structural(schema: &mut Value) {
    let Value::Object(schema) = schema else { return };
    drop_null(schema);
    for key in ["$schema", "title", "default"] {
        schema.remove(key);
    }
    // The server prunes unknown fields itself, and refuses them when the client asks for strictness.
    if let Some(&Value::Bool(allows_any)) = schema.get("additionalProperties") {
        schema.remove("additionalProperties");
        if allows_any {
            schema.insert("x-kubernetes-preserve-unknown-fields".into(), true.into());
        }
    }
    for key in ["items", "additionalProperties"] {
        schema.get_mut(key).into_iter().for_each(make_structural);
    }
    if let Some(Value::Object(properties)) = schema.get_mut("properties") {
        properties.values_mut().for_each(make_structural);
        let rules = exclusions(properties);
        if !rules.is_empty() {
            schema.insert("x-kubernetes-validations".into(), rules.into());
        }
    }
}

/// Removes `null` from an `Option`'s schema. The field may be left out, and the server drops a null.
fn drop_null(schema: &mut Map<String, Value>) {
    if let Some(Value::Array(choices)) = schema.get("anyOf")
        && let [Value::Object(some), none] = choices.as_slice()
        && none["type"] == "null"
    {
        let some = some.clone();
        schema.remove("anyOf");
        for (key, value) in some {
            schema.entry(key).or_insert(value);
        }
    }
    if let Some(Value::Array(types)) = schema.get("type") {
        let kind = types.iter().find(|kind| *kind != "null").cloned().unwrap_or_default();
        schema.insert("type".into(), kind);
    }
}

fn exclusions(properties: &Map<String, Value>) -> Vec<Value> {
    let applies = |pair: &[&str; 2]| pair.iter().all(|field| properties.contains_key(*field));
    let one_of = ONE_OF.into_iter().filter(applies).map(|[a, b]| {
        json!({"rule": format!("has(self.{a}) != has(self.{b})"), "message": format!("set exactly one of {a} and {b}")})
    });
    let not_both = NOT_BOTH.into_iter().filter(applies).map(|[a, b]| {
        json!({"rule": format!("!(has(self.{a}) && has(self.{b}))"), "message": format!("set {a} or {b}, not both")})
    });
    one_of.chain(not_both).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn visit(path: &str, schema: &Value, check: &impl Fn(&str, &Value)) {
        for (name, field) in schema["properties"].as_object().into_iter().flatten() {
            let path = format!("{path}.{name}");
            check(&path, field);
            [field, &field["items"], &field["items"]["items"]].into_iter().for_each(|inner| visit(&path, inner, check));
        }
    }

    #[test]
    fn every_field_is_described_and_none_has_a_default() {
        for crd in all() {
            visit("", &crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"], &|path, field| {
                assert!(path == ".metadata" || field["description"].is_string(), "{path} has no description");
                assert!(field.get("default").is_none(), "{path} has a default");
            });
        }
    }
}
