//! Which ManagedResources an agent serves: classes, handover, and the annotations that hold it off.

use super::*;
use std::time::Duration;

#[test]
fn another_class_is_left_alone_and_taken_over_only_once_its_finalizer_is_gone() {
    let w = world();
    let _agent = w.manager(&[]);
    let finalizers = json!({"metadata": {"finalizers": [format!("{FINALIZER}-test")]}});
    w.bundle("app", &[config_map("a", "1")]);
    w.create(MANAGED, w.managed_resource("app", json!({"class": "test"})).with(finalizers));
    w.manage("witness", &[], json!({"class": "resources"}));
    w.applied("witness");
    let is_untouched = || w.get(MANAGED, "app")["status"].is_null() && !w.exists("configmaps", "a");
    assert!(is_untouched());

    w.edit(MANAGED, "app", json!({"spec": {"class": null}}));
    holds_for(Duration::from_secs(1), "it waits for the other class", is_untouched);
    w.edit(MANAGED, "app", json!({"metadata": {"finalizers": null}}));
    w.shows("app", HEALTHY, "True ResourcesHealthy");
    assert_eq!(w.get(MANAGED, "app")["metadata"]["finalizers"], json!([FINALIZER]));
}

#[test]
fn a_class_change_deletes_and_creates_again_unless_objects_are_kept() {
    let w = world();
    let _agents = [w.manager(&[]), w.manager(&["--class", "edge"])];
    for (name, keep) in [("kept", true), ("moved", false)] {
        w.manage(name, &[config_map(name, "1")], json!({"keepObjects": keep}));
        w.applied(name);
        let uid = w.uid("configmaps", name);
        w.edit(MANAGED, name, json!({"spec": {"class": "edge"}}));
        until("the handover", || w.get(MANAGED, name)["status"]["observedGeneration"] == 2);
        w.shows(name, HEALTHY, "True ResourcesHealthy");
        assert_eq!(w.get(MANAGED, name)["metadata"]["finalizers"], json!([format!("{FINALIZER}-edge")]));
        assert_eq!(w.uid("configmaps", name) == uid, keep);
    }
}

#[test]
fn a_handover_that_is_undone_halfway_applies_again() {
    let w = world();
    let _agent = w.manager(&[]);
    w.manage("app", &[config_map("a", "1"), held_by_finalizer(config_map("held", "1"))], json!({}));
    w.applied("app");
    w.edit(MANAGED, "app", json!({"spec": {"class": "edge"}}));
    w.await_gone("configmaps", "a");
    w.edit(MANAGED, "app", json!({"spec": {"class": null}}));
    w.edit("configmaps", "held", json!({"metadata": {"finalizers": null}}));
    until("both objects", || w.exists("configmaps", "a") && w.exists("configmaps", "held"));
    w.applied("app");
}

#[test]
fn an_ignored_managed_resource_is_neither_applied_nor_checked_but_can_be_deleted() {
    let w = world();
    let _agent = w.manager(&[]);
    let ignore = |value| w.edit(MANAGED, "app", json!({}).annotated(&gardener("ignore"), value));
    w.manage("app", &[config_map("a", "1"), deployment("web", 1, "app:1")], json!({}));
    w.shows("app", HEALTHY, "False DeploymentUnhealthy");

    ignore("true");
    w.shows("app", APPLIED, "True ManagedResourceIgnored");
    w.edit("configmaps", "a", json!({"data": {"value": "edited"}}));
    holds_for(Duration::from_secs(1), "the edit stays", || w.value("a") == "edited");
    let shown = [HEALTHY, PROGRESSING].map(|kind| brief(&w.get(MANAGED, "app"), kind));
    assert_eq!(shown, ["True ManagedResourceIgnored", "False ManagedResourceIgnored"]);

    ignore("false");
    w.shows("app", HEALTHY, "False DeploymentUnhealthy");
    assert_eq!(w.value("a"), "1");
    ignore("1");
    w.delete(MANAGED, "app");
    w.await_gone("configmaps", "a");
}

#[test]
fn waiting_for_state_suspends_it_and_restore_stays() {
    let w = world();
    let _agent = w.manager(&[]);
    let operation = "gardener.cloud/operation";
    w.bundle("app", &[config_map("a", "1")]);
    w.create(MANAGED, w.managed_resource("app", json!({})).annotated(operation, "wait-for-state"));
    w.manage("witness", &[], json!({}));
    w.applied("witness");
    assert!(!w.exists("configmaps", "a"));
    w.edit(MANAGED, "app", json!({}).annotated(operation, "restore"));
    w.applied("app");
    assert_eq!(w.get(MANAGED, "app")["metadata"]["annotations"][operation], "restore");
}

#[test]
fn objects_go_to_the_target_cluster_and_the_ledger_stays_in_the_source() {
    let w = world();
    let target = w.twin(Plane::start());
    let _agent = w.manager(&["--target-kubeconfig", &target.kubeconfig()]);
    w.manage("app", &[config_map("far", "1").within(&target.ns)], json!({}));
    w.shows("app", HEALTHY, "True ResourcesHealthy");
    assert!(target.value("far") == "1" && target.names("secrets").is_empty() && w.names("secrets").len() == 2);
    w.run(&["status", "-n", &w.ns]).ok().says("unknown").says("not in this cluster");
    w.create("configmaps", config_map("far", "a namesake"));
    w.run(&["status", "-n", &w.ns]).ok().says("not in this cluster");
    target.edit("configmaps", "far", json!({"data": {"value": "edited"}}));
    until("the repair", || target.value("far") == "1");
    w.delete(MANAGED, "app");
    target.await_gone("configmaps", "far");
}

#[test]
fn a_cluster_id_from_a_missing_config_map_fails_the_start_unless_it_is_optional() {
    let w = world();
    w.run(&["sync", "-n", &w.ns, "--managed-resources", &w.ns, "--cluster-id", "<cluster>"])
        .failed()
        .says("cluster-identity");
    let _agent = w.manager(&["--cluster-id", "<default>"]);
    w.manage("app", &[config_map("a", "1")], json!({}));
    w.applied("app");
    assert_eq!(w.get("configmaps", "a")["metadata"]["annotations"][gardener("origin")], format!("{}/app", w.ns));
}
