//! Builders for the objects that tests commit.

use base64::Engine;
use serde_json::{Value, json};

/// Changes an object in passing: `config_map("a", "1").within("shop").annotated("espalier.dev/keep", "true")`.
pub trait Edit: Sized {
    /// With `change` laid over it as a merge patch: maps merge, null removes, and the rest replaces.
    fn with(self, change: Value) -> Self;

    fn within(self, namespace: &str) -> Self {
        self.with(json!({"metadata": {"namespace": namespace}}))
    }

    fn annotated(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    fn labelled(self, key: &str, value: &str) -> Self {
        self.with(json!({"metadata": {"labels": {key: value}}}))
    }
}

impl Edit for Value {
    fn with(self, change: Value) -> Self {
        let Value::Object(change) = change else { return change };
        let mut map = if let Value::Object(map) = self { map } else { serde_json::Map::new() };
        for (key, value) in change {
            let old = map.remove(&key).unwrap_or_default();
            if !value.is_null() {
                map.insert(key, old.with(value));
            }
        }
        map.into()
    }
}

/// Objects as a YAML stream. Each takes two lines, `---` and its JSON, so the first is on line 2.
pub fn documents(objects: &[Value]) -> String {
    objects.iter().map(|object| format!("---\n{object}\n")).collect()
}

pub fn base64(bytes: impl AsRef<[u8]>) -> String {
    base64::engine::general_purpose::STANDARD.encode(bytes)
}

/// The bytes of a Secret's value.
#[track_caller]
pub fn unbase64(value: &Value) -> Vec<u8> {
    base64::engine::general_purpose::STANDARD.decode(value.as_str().expect("a string")).expect("base64")
}

/// An object with only a name; add the rest by [`Edit::with`].
pub fn manifest(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn namespace(name: &str) -> Value {
    manifest("v1", "Namespace", name)
}

/// A ConfigMap with the one key `value`.
pub fn config_map(name: &str, value: &str) -> Value {
    manifest("v1", "ConfigMap", name).with(json!({"data": {"value": value}}))
}

/// ConfigMaps named `<prefix><number>`, each with the value `1`.
pub fn config_maps(prefix: &str, numbers: std::ops::Range<usize>) -> Vec<Value> {
    numbers.map(|number| config_map(&format!("{prefix}{number}"), "1")).collect()
}

/// A Secret with these keys and plain values as its `stringData`.
pub fn secret(name: &str, values: Value) -> Value {
    manifest("v1", "Secret", name).with(json!({"stringData": values}))
}

/// A template labelled `app: <name>`, with one container named `app`.
pub fn pod_template(name: &str, image: &str) -> Value {
    json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": image}]}})
}

pub fn deployment(name: &str, replicas: i32, image: &str) -> Value {
    manifest("apps/v1", "Deployment", name).with(json!({"spec": {
        "replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod_template(name, image),
    }}))
}

/// A StatefulSet of one replica, with a claim template named `data`.
pub fn stateful_set(name: &str, image: &str) -> Value {
    let template = json!({"metadata": {"name": "data"}, "spec": claim("data")["spec"]});
    let spec = json!({"serviceName": name, "volumeClaimTemplates": [template]});
    deployment(name, 1, image).with(json!({"kind": "StatefulSet", "spec": spec}))
}

pub fn job(name: &str, image: &str) -> Value {
    let template = pod_template(name, image).with(json!({"spec": {"restartPolicy": "Never"}}));
    manifest("batch/v1", "Job", name).with(json!({"spec": {"template": template}}))
}

/// A Service on port 80 for the Pods labelled `app: <name>`.
pub fn service(name: &str) -> Value {
    manifest("v1", "Service", name).with(json!({"spec": {"selector": {"app": name}, "ports": [{"port": 80}]}}))
}

/// A HorizontalPodAutoscaler for the Deployment of its name.
pub fn autoscaler(name: &str) -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": name});
    let spec = json!({"spec": {"maxReplicas": 9, "scaleTargetRef": target}});
    manifest("autoscaling/v2", "HorizontalPodAutoscaler", name).with(spec)
}

/// A PersistentVolumeClaim for 1 GiB.
pub fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    manifest("v1", "PersistentVolumeClaim", name).with(json!({"spec": spec}))
}

/// The CRD `widgets.<group>`: namespaced, with a status and any fields. The last version is the stored one.
pub fn widget_crd(group: &str, versions: &[&str]) -> Value {
    let version = |name| {
        json!({
            "name": name, "served": true, "storage": Some(name) == versions.last(), "subresources": {"status": {}},
            "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}},
        })
    };
    manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("widgets.{group}")).with(json!({"spec": {
        "group": group, "scope": "Namespaced", "names": {"plural": "widgets", "kind": "Widget"},
        "versions": versions.iter().map(version).collect::<Vec<_>>(),
    }}))
}

/// A Widget of `<group>/v1`.
pub fn widget(group: &str, name: &str) -> Value {
    manifest(&format!("{group}/v1"), "Widget", name)
}
