//! Undeclared fields, the local merge, and placeholders.

use super::*;
use crate::model::Live;
use crate::plan::fields::Field;
use crate::plan::leftovers::{Leftovers, Owners};
use crate::plan::takeover::Rules;
use crate::plan::{generated, overlay};

fn live(spec: Value, ours: Value, theirs: Value) -> Live {
    let entry = |manager, fields| json!({"manager": manager, "operation": "Apply", "apiVersion": "v1", "fieldsV1": {"f:spec": fields}});
    let object =
        json!({"metadata": {"managedFields": [entry("espalier", ours), entry("other", theirs)]}, "spec": spec});
    serde_json::from_str(&object.to_string()).unwrap()
}

fn service(spec: Value) -> Value {
    let mut service = object("v1", "Service", "s");
    service["spec"] = spec;
    service
}

#[test]
fn undeclared_fields_are_told_apart_by_who_manages_them() {
    let tcp = r#"k:{"port":53,"protocol":"TCP"}"#;
    let udp = r#"k:{"port":53,"protocol":"UDP"}"#;
    let ports = json!([{"port": 53, "protocol": "TCP", "targetPort": 53}, {"port": 53, "protocol": "UDP"}]);
    let item = json!({".": {}, "f:port": {}});
    let object = live(
        json!({"ports": ports, "config": {"ours": 1}, "extra": 1}),
        json!({"f:ports": {tcp: item, udp: item}, "f:config": {"f:ours": {}}}),
        json!({"f:config": {".": {}}, "f:extra": {}}),
    );
    let policy = policy();
    let current = object.value();
    let desired = prepare(&[service(json!({"ports": [{"port": 53}]}))], &policy).objects.remove(0);
    let body = desired.value();
    let owners = Owners::of(&object.metadata, "v1");
    let found = Leftovers::find(
        &owners,
        &current,
        &Rules { desired: &desired, body: &body, policy: &policy, is_new_to_us: false },
    );
    let paths = |fields: &[Field]| fields.iter().map(|field| field.path(&current)[1..].join(".")).collect::<Vec<_>>();
    assert_eq!(paths(&found.dropped), ["config", "ports.1"]);
    assert_eq!(paths(&found.unowned), ["ports.0.protocol", "ports.0.targetPort"]);
    assert_eq!(paths(&found.foreign), ["extra"]);
    assert_eq!(paths(&found.stubborn(&[], &owners, &current, &body)), ["config"]);
}

#[test]
fn the_local_merge_keeps_repeats_and_the_place_of_others_items() {
    let key = |name: &str| format!(r#"k:{{"name":"{name}"}}"#);
    let env = json!([{"name": "MESH"}, {"name": "A", "value": "1", "filled": "in"}, {"name": "B", "value": "1"}]);
    let object = live(
        json!({"env": env}),
        json!({"f:env": {key("A"): {"f:value": {}}, key("B"): {"f:value": {}}}}),
        json!({"f:env": {key("MESH"): {}}}),
    );
    let body = json!({"spec": {"env": [{"name": "B", "value": "2"}, {"name": "A", "value": "2"}, {"name": "B"}]}});
    let merged = overlay::overlay(&object.value(), &body, Some(&Owners::of(&object.metadata, "v1").all));
    let expected = json!([{"name": "MESH"}, {"name": "B", "value": "2"}, {"name": "A", "value": "2", "filled": "in"}, {"name": "B"}]);
    assert_eq!(merged["spec"]["env"], expected);
}

#[test]
fn placeholders_and_nulls_are_not_sent_and_real_values_are() {
    let spec =
        json!({"clusterIP": "", "type": null, "ports": [{"port": 1, "nodePort": 0}, {"port": 2, "nodePort": 30002}]});
    let sent = prepare(&[service(spec)], &policy()).objects[0].value();
    assert_eq!(sent["spec"], json!({"ports": [{"port": 1}, {"port": 2, "nodePort": 30002}]}));
}

#[test]
fn a_reference_to_configuration_is_told_from_a_like_name() {
    let [map, secret] = ["ConfigMap", "Secret"].map(|kind| crate::model::ObjectId::new("", kind, "shop", "web"));
    let refers = |spec: Value| [&map, &secret].map(|id| generated::refers_to(&json!({"spec": spec}), id));
    assert_eq!(refers(json!({"containers": [{"name": "web"}]})), [false, false]);
    assert_eq!(refers(json!({"envFrom": [{"configMapRef": {"name": "web"}}]})), [true, false]);
    assert_eq!(refers(json!({"volumes": [{"secret": {"secretName": "web"}}]})), [false, true]);
    assert_eq!(
        refers(json!({"configMapKeyRef": {"name": "other", "key": "web"}, "imagePullSecrets": [{"name": "web"}]})),
        [false, true]
    );
}
