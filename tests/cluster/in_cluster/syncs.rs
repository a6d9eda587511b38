//! Sync resources: status, Events and the finalizer.

use super::*;
use std::time::Duration;

#[test]
fn status_follows_commits_and_health_and_kubectl_can_wait_for_it() {
    let w = world();
    let head = w.commit("app/all.yaml", [config_map("a", "1"), deployment("web", 1, "app:1")]);
    let _agent = w.controller(&[]);
    w.declare(&w.ns, "app", json!({}));
    w.sync_shows(&w.ns, "app", "Unknown DeploymentProgressing");
    w.roll_out("web", true);
    w.kubectl(&["wait", "--for=condition=Ready", "--timeout=50s", "syncs.espalier.dev/app"]);
    let (table, sync) = (w.kubectl(&["get", "syncs.espalier.dev"]), w.get("syncs", "app"));
    assert!(["READY", "REVISION", "AGE", "MESSAGE", "True", &head].iter().all(|word| table.contains(word)), "{table}");
    assert_eq!(
        [APPLIED, HEALTHY, PROGRESSING].map(|kind| brief(&sync, kind)),
        [READY, "True ResourcesHealthy", "False ResourcesRolledOut"]
    );
    assert_eq!((listed(&sync), &sync["status"]["observedGeneration"]), (vec!["a", "web"], &json!(1)));
    assert!(matches!(&events(&w, &w.ns, "Applied")[..], [only] if only.contains("create ConfigMap/")));

    let broken = w.commit("app/bad.yaml", "kind: [");
    assert!(w.sync_shows(&w.ns, "app", "False RenderFailed").contains("app/bad.yaml"));
    let sync = w.get("syncs", "app");
    assert_eq!((&sync["status"]["revision"], &sync["status"]["appliedRevision"]), (&json!(broken), &json!(head)));
    holds_for(Duration::from_secs(2), "retries write no status", || w.get("syncs", "app") == sync);
    assert_eq!(events(&w, &w.ns, "NotApplied").len(), 1);
}

#[test]
fn an_idle_agent_only_renews_its_lease() {
    let w = world();
    w.commit("app/a.yaml", config_map("a", "1"));
    let _agent = w.controller(&[]);
    w.declare(&w.ns, "app", json!({}));
    w.sync_shows(&w.ns, "app", READY);
    until("three quiet seconds", || {
        let mark = w.mark();
        std::thread::sleep(Duration::from_secs(3));
        w.requests(mark).iter().all(|request| request.name.starts_with("espalier-member-"))
    });
}

#[test]
fn an_invalid_or_circular_sync_says_why_and_stops_no_other() {
    let w = world();
    w.commit("good/a.yaml", config_map("a", "1"));
    let _agent = w.controller(&[]);
    w.declare(&w.ns, "invalid", json!({"interval": null, "schedule": "at noon"}));
    w.declare(&w.ns, "hen", json!({"dependsOn": [{"name": "egg"}]}));
    w.declare(&w.ns, "egg", json!({"dependsOn": [{"name": "hen"}]}));
    w.declare(&w.ns, "good", json!({}));
    assert!(w.sync_shows(&w.ns, "invalid", "False InvalidSpec").contains("schedule"));
    let names_the_cycle = |name| condition(&w.get("syncs", name), "Ready")["message"].to_string().contains("cycle");
    until("the cycle to be named", || names_the_cycle("hen") || names_the_cycle("egg"));
    w.sync_shows(&w.ns, "good", READY);
    for name in ["invalid", "hen"] {
        w.delete("syncs", name);
        w.await_gone("syncs", name);
    }
}

#[test]
fn deleting_a_sync_follows_keep_objects_even_with_its_source_and_credentials_gone() {
    let w = world();
    w.repo.write("kept/a.yaml", config_map("kept", "1")).write("gone/a.yaml", config_map("gone", "1")).commit();
    let mut server = w.repo.serve();
    w.create("secrets", secret("git", json!({"username": "user", "password": "word"})));
    let _agent = w.controller(&[]);
    for (name, keep) in [("kept", json!(true)), ("gone", Value::Null)] {
        w.declare(&w.ns, name, json!({"keepObjects": keep, "source": {"credentials": {"secretRef": {"name": "git"}}}}));
        w.sync_shows(&w.ns, name, READY);
    }
    // Leaving it out does not undo it.
    w.edit("syncs", "kept", json!({"spec": {"keepObjects": null}}));
    server.stop();
    w.delete("secrets", "git");
    w.delete("syncs", "");
    until("the finalizers", || w.names("syncs").is_empty());
    assert_eq!((w.names("configmaps"), w.names("secrets")), (vec!["kept".into()], vec![]));
    assert!(w.get("configmaps", "kept")["metadata"]["annotations"]["espalier.dev/origin"].is_null());
}

#[test]
fn a_held_deletion_says_what_blocks_it_and_how_to_go_on() {
    let w = world();
    w.commit("app/a.yaml", claim("data"));
    let _agent = w.controller(&[]);
    w.declare(&w.ns, "app", json!({}));
    await_condition(&w, &w.path("syncs", "app"), APPLIED, READY);
    w.delete("syncs", "app");
    let message = w.sync_shows(&w.ns, "app", "False DeletionsHeld");
    assert!(message.contains("PersistentVolumeClaim/") && message.contains("espalier approve"), "{message}");
    w.edit("syncs", "app", json!({"spec": {"keepObjects": true}}));
    w.await_gone("syncs", "app");
    assert!(w.exists("persistentvolumeclaims", "data"));
}

#[test]
fn a_class_change_or_deleting_an_observer_deletes_nothing() {
    let w = world();
    w.repo.write("app/a.yaml", config_map("a", "1")).write("observer/a.yaml", config_map("b", "1")).commit();
    let _agent = w.controller(&[]);
    for name in ["app", "observer"] {
        w.declare(&w.ns, name, json!({}));
        w.sync_shows(&w.ns, name, READY);
    }
    let (uid, class) = (w.uid("configmaps", "a"), format!("{}-next", w.ns));
    w.edit("syncs", "app", json!({"spec": {"class": class}}));
    w.edit("syncs", "observer", json!({"spec": {"mode": "observe"}}));
    w.sync_shows(&w.ns, "observer", "True NoDifferences");
    w.repo.write("app/a.yaml", config_map("a", "2")).write("observer/a.yaml", config_map("b", "2")).commit();
    assert!(w.sync_shows(&w.ns, "observer", "False Differs").contains("update ConfigMap/"));
    w.delete("syncs", "observer");
    w.await_gone("syncs", "observer");
    assert_eq!([w.value("a"), w.value("b")], ["1", "1"]);

    let _next = w.daemon(&["--from-cluster", "--class", &class]);
    until("the new class", || w.value("a") == "2");
    assert_eq!(w.uid("configmaps", "a"), uid);
}

#[test]
fn a_sync_delivers_syncs_and_an_object_moves_between_them() {
    let w = world();
    let child = |name| w.document(name, json!({"class": w.ns, "source": {"path": name}}));
    w.repo
        .write("root/syncs.yaml", [child("left"), child("right")])
        .write("left/moving.yaml", config_map("moving", "1"));
    w.repo.write("left/a.yaml", config_map("a", "1")).write("right/b.yaml", config_map("b", "1")).commit();
    let _agent = w.controller(&[]);
    w.declare(&w.ns, "root", json!({}));
    for name in ["root", "left", "right"] {
        w.sync_shows(&w.ns, name, READY);
    }
    let uid = w.uid("configmaps", "moving");
    w.repo.remove("left/moving.yaml").write("right/moving.yaml", config_map("moving", "1")).commit();
    until("the move", || {
        w.get("configmaps", "moving")["metadata"]["annotations"]["espalier.dev/origin"] == format!("{}/right", w.ns)
    });
    assert_eq!(w.uid("configmaps", "moving"), uid);
}

#[test]
fn deleting_its_namespace_deletes_nothing_and_names_what_is_left() {
    let w = world();
    let tenant = w.tenant_namespace();
    let rules = json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]);
    w.grant(&format!("system:serviceaccount:{tenant}:deployer"), &w.ns, rules);
    w.commit("app/a.yaml", config_map("outside", "1").within(&w.ns));
    let (_server, _agent) = (w.repo.serve(), w.controller(&[]));
    w.declare(&tenant, "app", json!({"serviceAccountName": "deployer"}));
    w.sync_shows(&tenant, "app", READY);
    w.delete("namespaces", &tenant);
    until("the finalizer", || w.get_in(&tenant, "syncs", "app").is_null());
    assert!(w.exists("configmaps", "outside"));
    assert!(matches!(&events(&w, &w.ns, "ObjectsLeft")[..], [only] if only.contains("/outside")));
}

#[test]
fn a_change_of_health_does_not_pass_the_old_outcome_off_as_the_new_specs() {
    let w = world();
    w.commit("app/web.yaml", deployment("web", 1, "app:1"));
    let _agent = w.controller(&[]);
    w.declare(&w.ns, "app", json!({}));
    await_condition(&w, &w.path("syncs", "app"), APPLIED, READY);
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    w.edit(
        "syncs",
        "app",
        json!({"spec": {"source": {"repo": format!("http://{}/repo", silent.local_addr().unwrap())}}}),
    );
    await_condition(&w, &w.path("syncs", "app"), APPLIED, "Progressing ApplyProgressing");
    w.roll_out("web", true);
    holds_for(Duration::from_secs(2), "the new spec is not ready", || {
        condition(&w.get("syncs", "app"), "Ready")["status"] != "True"
    });
}

#[test]
fn a_diff_by_flags_shows_what_the_agent_will_prune_beside_keep_objects() {
    for expands in [false, true] {
        let w = world();
        let child = w.document("child", json!({"class": w.ns, "source": {"path": "child"}, "prune": true}));
        let folder = if expands { "child" } else { "app" };
        w.repo.write("app/first.yaml", if expands { child } else { config_map("first", "1") });
        w.repo.write(&format!("{folder}/stays.yaml"), config_maps("stays", 0..3));
        w.commit(&format!("{folder}/stale.yaml"), config_map("stale", "1"));
        let agent = w.controller(&[]);
        w.declare(&w.ns, "app", json!({"keepObjects": true, "prune": true, "expand": expands}));
        agent.settle(folder, "succeeded");
        agent.stop();
        w.repo.remove(&format!("{folder}/stale.yaml")).commit();
        let flags = [&["--path", "app", "--class", &w.ns][..], if expands { &["--expand"] } else { &[] }].concat();
        w.diff(&flags).exits(1).says("-  name: stale").says("shown as with --prune");
        w.diff(&[&flags[..], &["--prune=false"]].concat()).ok().never_says("shown as with");
        let _agent = w.controller(&[]);
        w.await_gone("configmaps", "stale");
    }
}
