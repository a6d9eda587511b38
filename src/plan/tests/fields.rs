//! Fingerprints, ignored fields and takeovers.

use super::*;
use crate::api::sync::IgnoreFields;
use crate::model::{ApiResource, Live};
use crate::plan::managers::IgnoredFields;
use crate::plan::takeover::{Rules, Takeover};
use crate::plan::{adjust, fingerprint};

fn live(mut object: Value, managers: &[(&str, &str, Value)]) -> Live {
    let entry = |(manager, subresource, fields): &(&str, &str, Value)| {
        let operation = if *manager == "espalier" { "Apply" } else { "Update" };
        json!({"manager": manager, "operation": operation, "subresource": subresource, "apiVersion": "v1", "fieldsV1": fields})
    };
    object["metadata"]["managedFields"] = managers.iter().map(entry).collect();
    serde_json::from_str(&object.to_string()).unwrap()
}

fn ignoring(paths: &[&str]) -> Policy {
    let paths = paths.iter().map(|path| path.to_string()).collect();
    Policy { ignore_fields: vec![IgnoreFields { paths, ..IgnoreFields::default() }], ..policy() }
}

/// What is left of `object` after a takeover for `manifest`; absent if none is needed.
fn after_takeover(manifest: Value, object: &Live, policy: &Policy) -> Option<Value> {
    let desired = prepare(&[manifest], policy).objects.remove(0);
    let mut value = object.value();
    let rules = Rules { desired: &desired, body: &desired.value(), policy, is_new_to_us: false };
    Some(Takeover::of(&object.metadata, &value, &rules, &[]))
        .filter(Takeover::is_needed)?
        .predict(&mut value, rules.body);
    value["metadata"].as_object_mut().unwrap().remove("managedFields");
    Some(value)
}

#[test]
fn a_status_update_leaves_the_fingerprint_and_an_edit_does_not() {
    let services = ApiResource { has_status: true, ..ApiResource::known("", "v1", "Service", "services") };
    let ours = ("espalier", "", json!({"f:spec": {"f:type": {}}}));
    let print = |version: &str, managers: &[_]| {
        fingerprint::of(
            &live(json!({"metadata": {"resourceVersion": version}}), managers).metadata,
            &services,
            &policy(),
        )
    };
    let original = print("1", std::slice::from_ref(&ours));
    assert_eq!(original, print("2", &[("balancer", "status", json!({"f:status": {}})), ours.clone()]));
    assert_ne!(original, print("2", &[ours, ("operator", "", json!({"f:spec": {"f:externalIPs": {}}}))]));
    assert_ne!(original, print("2", &[("espalier", "", json!({}))]));
}

#[test]
fn only_what_was_added_by_hand_is_removed() {
    let object = json!({
        "metadata": {"labels": {"mine": "x"}},
        "data": {"typed": "1", "injected": "2", "shared": "3", "ignored": "4"},
    });
    let by_hand = json!({"f:metadata": {"f:labels": {".": {}, "f:mine": {}}}, "f:data": {"f:typed": {}, "f:shared": {}, "f:ignored": {}}});
    let object = live(
        object,
        &[("kubectl-edit", "", by_hand), ("injector", "", json!({"f:data": {"f:injected": {}, "f:shared": {}}}))],
    );
    let mut manifest = config_map("a");
    manifest["data"] = json!({"declared": "0"});
    let left = after_takeover(manifest, &object, &ignoring(&["/data/ignored"]));
    let expected =
        json!({"metadata": {"labels": {"mine": "x"}}, "data": {"injected": "2", "shared": "3", "ignored": "4"}});
    assert_eq!(left, Some(expected));
}

#[test]
fn a_key_added_to_a_secret_and_a_restart_need_no_takeover() {
    let secret = live(
        json!({"metadata": {}, "data": {"token": "eA=="}}),
        &[("kubectl-patch", "", json!({"f:data": {".": {}, "f:token": {}}}))],
    );
    assert_eq!(after_takeover(object("v1", "Secret", "s"), &secret, &policy()), None);
    let restart = json!({"f:spec": {"f:template": {"f:metadata": {"f:annotations": {"f:kubectl.kubernetes.io/restartedAt": {}}}}}});
    let web = live(json!({"metadata": {}}), &[("kubectl-patch", "", restart)]);
    assert_eq!(after_takeover(object("apps/v1", "Deployment", "web"), &web, &policy()), None);
}

#[test]
fn overwriting_annotations_spares_keep_marks_and_what_kubernetes_needs() {
    let annotations = json!({"note": "x", "espalier.dev/keep": "true", "deployment.kubernetes.io/revision": "3"});
    let object = live(json!({"metadata": {"annotations": annotations}}), &[]);
    let left =
        after_takeover(config_map("a"), &object, &Policy { force_overwrite_annotations: true, ..policy() }).unwrap();
    assert_eq!(
        left["metadata"]["annotations"],
        json!({"espalier.dev/keep": "true", "deployment.kubernetes.io/revision": "3"})
    );
}

#[test]
fn an_ignored_field_keeps_its_live_value_or_its_absence() {
    let mut web = object("apps/v1", "Deployment", "web");
    web["spec"] = json!({"replicas": 1, "paused": true, "containers": [{"name": "app", "image": "a:1"}]});
    let policy = ignoring(&["/spec/replicas", "/spec/paused", "/spec/containers/*/image", "/spec/not/there"]);
    let current = json!({"spec": {"replicas": 7, "containers": [{"name": "sidecar", "image": "s:1"}, {"name": "app", "image": "a:2"}]}});
    let body =
        adjust::fit(&prepare(&[web], &policy).objects[0], &Meta::default(), &current, adjust::Scaling::Manual, &[])
            .body;
    assert_eq!(body["spec"], json!({"replicas": 7, "containers": [{"name": "app", "image": "a:2"}]}));
}

#[test]
fn ignoring_all_annotations_does_not_lose_the_origin() {
    let desired = prepare(&[config_map("a")], &ignoring(&["/metadata/annotations"])).objects.remove(0);
    let body = adjust::fit(
        &desired,
        &Meta::default(),
        &json!({"metadata": {"annotations": {"note": "x"}}}),
        adjust::Scaling::Manual,
        &[],
    )
    .body;
    assert_eq!(body["metadata"]["annotations"], json!({"note": "x", "espalier.dev/origin": "shop/app"}));
}

#[test]
fn only_the_differing_values_that_a_manager_owns_are_left_out_of_the_body() {
    let spec = |port: Value, limits: Value| json!({"spec": {"ports": [port], "limits": limits, "same": 1, "hollow": {"a": 1}, "status": 1}});
    let body = spec(json!({"port": 80, "name": "git"}), json!({"cpu": "1"}));
    let mut object = spec(json!({"port": 80, "protocol": "TCP", "name": "mesh"}), json!({"cpu": "2"}));
    (object["spec"]["hollow"], object["spec"]["status"]) = (json!({}), json!(2));
    let port = json!({r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}, "f:protocol": {}, "f:name": {}}});
    let owned = json!({"f:spec": {"f:ports": port, "f:limits": {"f:cpu": {}}, "f:same": {}, "f:hollow": {}}});
    let object = live(object, &[("mesh", "", owned), ("mesh", "status", json!({"f:spec": {"f:status": {}}}))]);
    let left =
        |manager: &str| IgnoredFields::of(&object.metadata, &[manager.into()]).left_out_of(&body, &object.value());
    assert_eq!(
        left("mesh"),
        Some(json!({"spec": {"ports": [{"port": 80}], "same": 1, "hollow": {"a": 1}, "status": 1}}))
    );
    assert_eq!(left("other"), None);
}
