//! Deleting a Sync resource, and deleting the CRDs.

use super::*;

fn child(w: &World, name: &str, spec: Value) -> Value {
    w.document(name, json!({"class": w.ns, "source": {"path": name}}).with(spec))
}

fn is_released(w: &World, name: &str) -> bool {
    w.exists("configmaps", name)
        && w.get("configmaps", name)["metadata"]["annotations"]["espalier.dev/origin"].is_null()
}

#[test]
fn a_child_that_never_prunes_leaves_its_objects_so_its_removal_is_not_held() {
    let w = world();
    let specs = [
        ("given", json!({"prune": false})),
        ("recorded", json!({"prune": false})),
        ("explicit", json!({"prune": false, "keepObjects": false})),
    ];
    for (name, spec) in &specs {
        w.repo.write(&format!("root/{name}.yaml"), child(&w, name, spec.clone()));
        w.repo.write(&format!("{name}/a.yaml"), config_map(name, "1"));
    }
    w.commit("root/anchor.yaml", config_map("anchor", "1"));
    let agent = w.controller(&[]);
    w.declare(&w.ns, "root", json!({}));
    specs.iter().for_each(|(name, _)| drop(w.sync_shows(&w.ns, name, READY)));
    w.commit("root/recorded.yaml", child(&w, "recorded", json!({})));
    until("the spec to change", || w.get("syncs", "recorded")["spec"]["prune"].is_null());

    specs.iter().for_each(|(name, _)| _ = w.repo.remove(&format!("root/{name}.yaml")));
    let head = w.repo.commit();
    until("two of them to go", || w.names("syncs") == ["explicit", "root"]);
    assert!(is_released(&w, "given") && is_released(&w, "recorded"));
    assert!(w.sync_shows(&w.ns, "root", "False DeletionsHeld").contains("/explicit"));
    w.run(&["approve", "root", "-n", &w.ns, "--revision", &head]).ok();
    w.await_gone("syncs", "explicit");
    assert!(!w.exists("configmaps", "explicit"));
    agent.await_log(&format!("deleted ConfigMap/{}/explicit", w.ns));
}

#[test]
fn deleting_a_suspended_sync_waits_and_says_why() {
    let w = world();
    let names = ["by-field", "by-command"];
    w.repo.write_all(names.map(|name| (format!("{name}/a.yaml"), config_map(name, "1")))).commit();
    let _agent = w.controller(&[]);
    for name in names {
        w.declare(&w.ns, name, json!({}));
        w.sync_shows(&w.ns, name, READY);
    }
    w.edit("syncs", "by-field", json!({"spec": {"suspend": true}}));
    w.run(&["suspend", "by-command", "-n", &w.ns, "--reason", "incident"]).ok();
    w.delete("syncs", "");
    assert!(w.sync_shows(&w.ns, "by-field", "False DeletionPending").contains("`suspend` field"));
    assert!(w.sync_shows(&w.ns, "by-command", "False DeletionPending").contains("incident"));
    assert_eq!(w.names("configmaps").len(), 2);

    w.edit("syncs", "by-field", json!({"spec": {"suspend": false}}));
    w.run(&["resume", "by-command", "-n", &w.ns]).ok();
    until("the deletions", || w.names("syncs").is_empty());
    assert!(w.names("configmaps").is_empty());
}

#[test]
fn deleting_a_sync_with_cascade_orphan_leaves_its_objects() {
    let w = world();
    let names = ["plain", "explicit", "suspended", "background", "foreground"];
    w.repo.write_all(names.map(|name| (format!("{name}/a.yaml"), config_map(name, "1"))));
    w.commit("held/a.yaml", claim("orders"));
    let agent = w.controller(&[]);
    for name in names.into_iter().chain(["held"]) {
        w.declare(&w.ns, name, if name == "explicit" { json!({"keepObjects": false}) } else { json!({}) });
        await_condition(&w, &w.path("syncs", name), APPLIED, READY);
    }
    let delete = |name, how| w.kubectl(&["delete", "syncs", name, "--wait=false", &format!("--cascade={how}")]);
    w.run(&["suspend", "suspended", "-n", &w.ns]).ok();
    delete("held", "background");
    w.sync_shows(&w.ns, "held", "False DeletionsHeld");
    ["plain", "explicit", "suspended", "held"].into_iter().for_each(|name| _ = delete(name, "orphan"));
    ["background", "foreground"].into_iter().for_each(|name| _ = delete(name, name));
    until("the deletions", || w.names("syncs") == ["suspended"]);

    // The next agent cannot see the finalizer any more.
    w.sync_shows(&w.ns, "suspended", "False DeletionPending");
    let finalizers = || w.get("syncs", "suspended")["metadata"]["finalizers"].clone();
    until("the garbage collector", || finalizers() == json!(["espalier.dev/finalizer"]));
    agent.stop();
    w.run(&["resume", "suspended", "-n", &w.ns]).ok();
    let _agent = w.controller(&[]);
    w.await_gone("syncs", "suspended");
    assert_eq!(w.names("configmaps"), ["explicit", "plain", "suspended"]);
    assert!(names[..3].iter().all(|name| is_released(&w, name)) && w.names("secrets").is_empty());
    assert!(w.get("persistentvolumeclaims", "orders")["metadata"]["deletionTimestamp"].is_null());
    assert!(w.exists("persistentvolumeclaims", "orders"));
}

#[test]
fn a_suspended_sync_that_never_ran_goes_at_once() {
    let w = world();
    w.commit("app/a.yaml", config_map("a", "1"));
    let _agent = w.controller(&[]);
    w.declare(&w.ns, "app", json!({"suspend": true}));
    until("its ledger", || w.run(&["status", "-n", &w.ns]).ok().out.contains("new, suspended"));
    w.delete("syncs", "app");
    w.await_gone("syncs", "app");
    assert!(w.names("secrets").is_empty());
}

#[test]
fn a_sync_that_delivers_itself_goes_without_a_trace() {
    let w = world();
    let _agent = w.controller(&[]);
    for (name, spec) in [("keeping", json!({"keepObjects": true})), ("deleting", json!({}))] {
        let itself = child(&w, name, spec);
        w.commit(&format!("{name}/all.yaml"), [itself.clone(), config_map(name, "1")]);
        w.create("syncs", itself);
        await_condition(&w, &w.path("syncs", name), APPLIED, READY);
        w.delete("syncs", name);
        w.await_gone("syncs", name);
    }
    assert_eq!((w.names("configmaps"), w.names("secrets")), (vec!["keeping".into()], vec![]));
    assert!(is_released(&w, "keeping"));
}

#[test]
fn two_syncs_that_deliver_each_other_do_not_wait_for_each_other() {
    let w = world();
    let [hen, egg] = ["hen", "egg"].map(|name| child(&w, name, json!({})));
    w.repo.write("hen/all.yaml", egg).write("egg/all.yaml", hen.clone()).commit();
    let _agent = w.controller(&[]);
    w.create("syncs", hen);
    await_condition(&w, &w.path("syncs", "egg"), APPLIED, READY);
    // Both are marked as deleted before either is finalized.
    for command in ["suspend", "resume"] {
        ["hen", "egg"].iter().for_each(|name| drop(w.run(&[command, name, "-n", &w.ns]).ok()));
        w.delete("syncs", "");
    }
    until("both to go", || w.names("syncs").is_empty());
    assert!(w.names("secrets").is_empty());
}

#[test]
fn the_configs_sync_is_served_whatever_happens_to_a_resource_of_its_name() {
    let w = world();
    w.repo.write("app/a.yaml", config_map("a", "1")).write("mine/a.yaml", config_map("a", "mine")).commit();
    let (app, other) = (child(&w, "app", json!({})), child(&w, "other", json!({"suspend": true})));
    let _agent = w.controller(&["--config", &w.config(other.clone())]);
    w.create("syncs", app.clone());
    w.sync_shows(&w.ns, "app", READY);
    let take_over = || {
        w.config([other.clone(), app.clone().with(json!({"spec": {"source": {"path": "mine"}}}))]);
        assert!(w.sync_shows(&w.ns, "app", "Unknown Skipped").contains("config"));
        until("the config's Sync to apply", || w.value("a") == "mine");
    };
    take_over();
    w.config(other.clone());
    until("the resource to be served again", || w.value("a") == "1");
    w.sync_shows(&w.ns, "app", READY);

    take_over();
    let uid = w.uid("configmaps", "a");
    w.edit("syncs", "app", json!({"metadata": {"labels": {"team": "blue"}}}));
    w.delete("syncs", "app");
    w.await_gone("syncs", "app");
    w.commit("mine/a.yaml", config_map("a", "2"));
    until("the config's Sync to apply a commit", || w.value("a") == "2");
    assert_eq!(w.uid("configmaps", "a"), uid);
}

#[test]
fn deleting_the_crds_deletes_no_object_even_for_an_agent_that_may_not_read_them() {
    let w = with_crds(crate::private_world());
    let narrow = w.tenant_namespace();
    w.grant(&w.tenant, &narrow, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]));
    let _agent = w.daemon(&["--from-cluster", "--managed-resources", &w.ns]);
    let flags = ["sync", "-n", &narrow, "--managed-resources", &narrow, "--kubeconfig", &w.tenant_kubeconfig()];
    let _narrow_agent = w.start_daemon(w.espalier(&flags));
    w.commit("a.yaml", config_map("of-sync", "1"));
    w.create("syncs", w.document("app", json!({})));
    w.manage("app", &[config_map("of-managed", "1")], json!({}));
    for name in ["stays", "goes"] {
        let objects = documents(&[config_map(name, "1").within(&narrow)]);
        w.create("secrets", secret(name, json!({"all": objects})).within(&narrow));
        w.create(MANAGED, w.managed_resource(name, json!({})).within(&narrow));
        await_condition(&w, &resource_path(MANAGED, &narrow, name), APPLIED, READY);
    }
    w.sync_shows(&w.ns, "app", READY);
    w.applied("app");
    w.api.delete(&resource_path(MANAGED, &narrow, "goes"));
    until("an ordinary deletion", || w.get_in(&narrow, "configmaps", "goes").is_null());

    let crds = ["syncs.espalier.dev", "managedresources.resources.gardener.cloud"];
    crds.iter().for_each(|crd| w.delete("customresourcedefinitions", crd));
    crds.iter().for_each(|crd| w.await_gone("customresourcedefinitions", crd));
    assert_eq!(w.names("configmaps"), ["of-managed", "of-sync"]);
    assert!(!w.get_in(&narrow, "configmaps", "stays").is_null());
}

#[test]
fn a_deletion_that_waits_stays_on_show_with_its_objects_and_holds() {
    let w = world();
    w.commit("app/all.yaml", [config_map("a", "1"), claim("orders")]);
    let agent = w.controller(&[]);
    w.declare(&w.ns, "app", json!({}));
    agent.settle("app", "succeeded");
    agent.stop();
    // No pass sees this suspension.
    w.edit("syncs", "app", json!({"spec": {"suspend": true}}));
    w.delete("syncs", "app");
    let agent = w.controller(&[]);
    agent.await_log("its deletion waits");
    let state = agent.state("app");
    assert_eq!((&state["outcome"], &state["objects"][0]["health"]), (&json!("skipped"), &json!("healthy")), "{state}");
    w.run(&["status", "app", "-n", &w.ns]).ok().says("deleting, suspended");
    w.run(&["delete", "app", "-n", &w.ns, "--yes"]).failed().says("`suspend` field");

    w.edit("syncs", "app", json!({"spec": {"suspend": false}}));
    agent.settle("app", "held");
    assert_eq!(agent.metric("espalier_held_deletions"), 1.0);
    assert!(agent.get("/").1.contains("1 deletion held"));
    w.run(&["status", "app", "-n", &w.ns]).ok().says("held, deleting").never_says("suspended");
    w.run(&["approve", "app", "-n", &w.ns]).ok();
    w.await_gone("syncs", "app");
    until("its row to go", || agent.state("app").is_null());
}
