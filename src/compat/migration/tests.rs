//! Stopping documents, and taking that back.

use super::*;
use crate::model::Owner;
use serde_json::json;

fn id(kind: &str) -> ObjectId {
    let (group, _) = KINDS.into_iter().find(|it| it.1 == kind).unwrap();
    ObjectId::new(group, kind, "ops", "shop")
}

fn fresh() -> Record {
    serde_json::from_value(json!({"root": Owner::sync("ops", "home"), "depth": 0})).unwrap()
}

fn record_on(id: &ObjectId, document: &Value) -> Record {
    Record::of(id, &serde_json::from_value(document["metadata"].clone()).unwrap()).unwrap().unwrap()
}

#[test]
fn a_document_that_is_stopped_twice_and_undone_is_as_it_was() {
    let automated = json!({"syncPolicy": {"automated": {}}});
    let finalizers = json!(["resources-finalizer.argocd.argoproj.io/background", "example.com/other"]);
    let template = json!({"metadata": {"finalizers": finalizers}, "spec": automated});
    for (kind, metadata, spec) in [
        ("Kustomization", json!({}), json!({})),
        ("Kustomization", json!({}), json!({"suspend": false})),
        ("HelmRelease", json!({}), json!({"suspend": true})),
        ("Application", json!({"finalizers": finalizers}), automated.clone()),
        ("Application", json!({"annotations": {"argocd.argoproj.io/skip-reconcile": "True"}}), json!({})),
        ("ApplicationSet", json!({}), json!({"template": {"metadata": {}}})),
        ("ApplicationSet", json!({}), json!({"templatePatch": "{{ .patch }}"})),
        ("ApplicationSet", json!({}), json!({"generators": [{"git": {"template": template}}]})),
        ("ApplicationSet", json!({}), json!({"template": template, "preservedFields": {"labels": ["a"]}})),
    ] {
        let id = id(kind);
        let mut document = json!({"metadata": metadata, "spec": spec});
        document["metadata"]["labels"]["own"] = "1".into();
        document["metadata"]["annotations"]["own"] = "1".into();
        let stopped = fresh().stop(&id, document.clone());
        let record = record_on(&id, &stopped);
        assert!(is_halted(&id, &stopped) && record.has_halted(&id) != is_halted(&id, &document), "{stopped}");
        assert_eq!(record.clone().stop(&id, stopped.clone()), stopped);
        assert_eq!(record.undo(&id, stopped), document);
    }
}

#[test]
fn a_set_generates_nothing_if_a_generators_template_would_undo_the_stop() {
    for (template, is_expected) in [
        (json!({"metadata": {"finalizers": ["resources-finalizer.argocd.argoproj.io"]}}), true),
        (json!({"metadata": {"annotations": {"argocd.argoproj.io/skip-reconcile": "false"}}}), true),
        (json!({"spec": {"syncPolicy": {"automated": {}}}}), true),
        (json!({"metadata": {}, "spec": {"project": "other"}}), false),
    ] {
        let set = json!({"spec": {"generators": [{"list": {}}, {"matrix": {"template": template}}]}});
        let stopped = fresh().stop(&id("ApplicationSet"), set);
        assert_eq!(stopped["spec"]["templatePatch"].is_string(), is_expected, "{stopped}");
    }
}

#[test]
fn what_a_parent_has_applied_since_the_stop_is_not_written_over() {
    let id = id("Application");
    let policy = "/spec/syncPolicy/automated";
    let mut document = fresh().stop(&id, json!({"spec": {"syncPolicy": {"automated": {"prune": true}}}}));
    document["spec"]["syncPolicy"]["automated"] = json!({"prune": false});
    assert_eq!(record_on(&id, &document).undo(&id, document.clone()).pointer(policy), document.pointer(policy));
}

#[test]
fn a_record_restores_no_field_that_a_stop_leaves_alone() {
    let mut forged = json!(fresh());
    forged["before"] = json!({"fields": {"spec.serviceAccountName": "admin"}});
    let forged: Record = serde_json::from_value(forged).unwrap();
    let document = json!({"metadata": {}, "spec": "no map"});
    assert_eq!(forged.undo(&id("Kustomization"), document.clone()), document);
}

#[test]
fn a_controller_is_busy_while_it_may_write_and_not_while_it_waits_to_try_again() {
    for (kind, reason, message, ready, is_expected) in [
        ("Kustomization", "Progressing", "Building manifests", "Unknown", true),
        ("Kustomization", "Progressing", "Running health checks for revision main", "Unknown", false),
        ("Kustomization", "ProgressingWithRetry", "Building manifests", "False", false),
        ("HelmRelease", "Progressing", "Running 'upgrade' action", "Unknown", true),
        ("HelmRelease", "Progressing", "Running 'rollback' action", "False", true),
        ("HelmRelease", "Progressing", "Fulfilling prerequisites", "False", false),
    ] {
        let reconciling = json!({"type": "Reconciling", "status": "True", "reason": reason, "message": message});
        let document = json!({"status": {"conditions": [reconciling, {"type": "Ready", "status": ready}]}});
        assert_eq!(is_busy(&id(kind), &document), is_expected, "{document}");
    }
}
