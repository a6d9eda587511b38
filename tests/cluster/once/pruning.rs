//! Pruning deletes exactly what left Git, and never on partial knowledge.

use std::sync::{Arc, OnceLock};

use espalier_lab::*;

use super::*;
use crate::{private_world, world};

/// A world in which the ConfigMap `stale` has been synced and has then left Git.
fn with_a_stale_object() -> World {
    let w = world();
    anchor(&w).write("stale.yaml", config_map("stale", "1")).commit();
    w.sync(&[]).ok();
    w.repo.remove("stale.yaml").commit();
    w
}

#[test]
fn a_source_that_cannot_be_read_deletes_nothing() {
    let w = world();
    w.repo.write("app/a.yaml", config_map("a", "1")).write("app/b.yaml", config_map("b", "1")).commit();
    let mut server = w.repo.serve();
    let sync = |flags: &[&str]| w.pass("app").args(["--allow-prune"]).args(flags).run();
    sync(&["--path", "app"]).ok();
    let mark = w.mark();
    sync(&["--path", "nowhere"]).failed().says("nowhere");
    sync(&["--path", "app", "--ref", "no-such-branch"]).failed().says("no-such-branch");
    for damaged in ["kind: [unclosed\n", "value: no longer a manifest\n", "kind: ConfigMap\nmetadata: {name: b}\n"] {
        w.commit("app/b.yaml", damaged);
        sync(&["--path", "app"]).failed().says("app/b.yaml");
    }
    server.stop();
    sync(&["--path", "app"]).failed();
    assert_no_object_written(&w, mark);
}

#[test]
fn a_folder_that_becomes_a_submodule_is_not_read_as_empty() {
    let w = world();
    let commit = anchor(&w).write("vendor/a.yaml", config_map("a", "1")).commit();
    w.sync(&[]).ok();
    w.repo.git(&["rm", "-r", "--quiet", "vendor"]);
    w.repo.git(&["update-index", "--add", "--cacheinfo", &format!("160000,{commit},vendor")]);
    w.repo.git(&["commit", "--message", "Make it a submodule"]);
    w.sync(&[]).failed().says("vendor");
    assert!(w.exists("configmaps", "a"));
}

#[test]
fn a_refused_delete_is_remembered_until_it_works() {
    let w = with_a_stale_object();
    let refuse = |code, only_deletes: bool| {
        w.proxy(move |call| {
            let is_refused = call.path.contains("/configmaps") && (call.method == "DELETE" || !only_deletes);
            if is_refused { Answer::Status(code) } else { Answer::Forward }
        })
    };
    w.sync(&["--kubeconfig", &refuse(403, true).kubeconfig]).failed().did("fail", "stale");
    w.sync(&["--kubeconfig", &refuse(403, false).kubeconfig]).failed();
    w.sync(&["--kubeconfig", &refuse(503, false).kubeconfig, "--timeout", "2s"]).failed();
    w.sync(&[]).ok().did("prune", "stale");
    assert!(!w.exists("configmaps", "stale"));
}

#[test]
fn what_is_already_gone_counts_as_pruned_even_with_its_crd() {
    let w = world();
    let crd = format!("widgets.{}", w.group());
    w.create("customresourcedefinitions", widget_crd(&w.group(), &["v1"]));
    until("the CRD", || !w.get(&widgets(&w), "").is_null());
    anchor(&w).write("gone.yaml", [config_map("a", "1"), widget(&w.group(), "w")]).commit();
    w.sync(&[]).ok();
    w.delete("configmaps", "a");
    w.delete("customresourcedefinitions", &crd);
    until("the CRD to leave discovery", || w.api.get(&format!("/apis/{}", w.group())).is_null());
    w.repo.remove("gone.yaml").commit();
    w.sync(&[]).ok();
    assert_eq!(w.sync(&[]).ok().tally(), "unchanged 1");
}

#[test]
fn an_object_that_changes_hands_or_is_marked_just_before_its_delete_survives() {
    for (key, value) in [(ORIGIN, "elsewhere/other"), (KEEP, "true")] {
        let w = with_a_stale_object();
        let (api, path) = (w.api.clone(), w.path("configmaps", "stale"));
        let proxy = w.proxy(move |call| {
            if call.method == "DELETE" && call.is_write() && call.path.starts_with(&path) {
                api.patch(&path, "someone", &json!({"metadata": {"annotations": {key: value}}}));
            }
            Answer::Forward
        });
        let run = w.sync(&["--kubeconfig", &proxy.kubeconfig]);
        assert_eq!(w.get("configmaps", "stale")["metadata"]["annotations"][key], value, "{run:?}");
        w.sync(&[]).ok();
        assert!(w.exists("configmaps", "stale"));
    }
}

#[test]
fn what_a_partly_failed_pass_created_is_pruned_later() {
    let w = world();
    anchor(&w).write("mixed.yaml", [config_map("a", "1"), deployment("web", -1, "app:1")]).commit();
    w.sync(&["--continue-on-error"]).failed().did("create", "a").did("fail", "web");
    w.repo.remove("mixed.yaml").commit();
    w.sync(&[]).ok().did("prune", "a");
    assert_eq!(w.names("configmaps"), ["anchor"]);
}

#[test]
fn what_a_killed_pass_created_is_pruned_later() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let pid = Arc::new(OnceLock::new());
    let victim = pid.clone();
    let proxy = w.proxy(move |call| {
        if call.is_write() && call.path.contains("/configmaps") {
            call.forward();
            send_signal(*victim.wait(), Signal::KILL);
            return Answer::Cut;
        }
        Answer::Forward
    });
    let mut doomed = w.pass("app").env("KUBECONFIG", &proxy.kubeconfig).spawn();
    pid.set(doomed.pid()).unwrap();
    doomed.finish().exits(-9);
    assert!(w.exists("configmaps", "a"));
    w.delete("leases", "");
    anchor(&w).remove("a.yaml").commit();
    w.sync(&[]).ok().did("prune", "a");
    assert_eq!(w.names("configmaps"), ["anchor"]);
}

#[test]
fn an_operator_outlasts_the_objects_that_it_must_finalize() {
    let w = world();
    let guarded = widget(&w.group(), "w").with(json!({"metadata": {"finalizers": ["example.com/cleanup"]}}));
    let crd = format!("widgets.{}", w.group());
    let all = [widget_crd(&w.group(), &["v1"]), deployment("operator", 1, "operator:1"), guarded];
    anchor(&w).write("all.yaml", all).commit();
    w.sync(&[]).ok();
    w.repo.remove("all.yaml").commit();
    w.sync(&["--timeout", "10s"]).failed().says("example.com/cleanup");
    assert_eq!(w.get(&widgets(&w), "w")["metadata"]["finalizers"], json!(["example.com/cleanup"]));
    assert!(w.exists("deployments", "operator") && w.exists("customresourcedefinitions", &crd));

    w.edit_as("operator", &widgets(&w), "w", json!({"metadata": {"finalizers": null}}));
    w.sync(&[]).ok();
    assert!(!w.exists("deployments", "operator") && !w.exists("customresourcedefinitions", &crd));
}

#[test]
fn names_that_differ_only_in_punctuation_are_told_apart() {
    let w = world();
    let names = ["ops read", "ops#read", "ops:read", "ops?read", "ops__read", "ops_read", "ops_ü"];
    let roles = |names: &[&str]| names.iter().map(|name| manifest(RBAC, "Role", name)).collect::<Vec<_>>();
    w.commit("roles.yaml", roles(&names));
    w.sync(&[]).ok();
    assert_eq!(w.names("roles"), names);
    assert_settled(&w);
    let staying = ["ops:read", "ops__read", "ops_ü"];
    w.commit("roles.yaml", roles(&staying));
    w.sync(&[]).ok();
    assert_eq!(w.names("roles"), staying);
}

#[test]
fn an_inventory_too_large_for_one_secret_still_prunes_exactly() {
    let w = world();
    // A Role's name may be this long, and random letters do not compress: 2 MB of inventory in few objects.
    let mut dice = 1_u64;
    let mut letter = || {
        dice = dice.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        char::from(b'a' + ((dice >> 33) % 26) as u8)
    };
    let names: Vec<String> = (0..500).map(|_| (0..6000).map(|_| letter()).collect()).collect();
    let roles: Vec<_> = names.iter().map(|name| manifest(RBAC, "Role", name)).collect();
    w.commit("roles.yaml", &roles);
    w.sync(&[]).ok();
    assert!(w.list("secrets").len() > 1);
    w.commit("roles.yaml", &roles[1..]);
    let mark = w.mark();
    assert_eq!(w.sync(&[]).ok().tally(), "prune 1, unchanged 499");
    assert!(w.object_writes(mark).len() == 1 && !w.exists("roles", &names[0]));
}

#[test]
fn a_dead_aggregated_api_fails_only_its_own_objects_and_none_is_forgotten() {
    let w = private_world();
    let group = w.group();
    let cluster_wide = widget_crd(&group, &["v1"]).with(json!({"spec": {"scope": "Cluster"}}));
    let live_widget = || w.get_in("", &widgets(&w), "w");
    w.repo.write("crd.yaml", cluster_wide).write("w.yaml", widget(&group, "w").within("orchard"));
    w.commit("a.yaml", config_map("a", "1"));
    w.sync(&[]).ok();
    let uid = live_widget()["metadata"]["uid"].take();

    // Points the group at a Service that does not exist.
    let name = format!("v1.{group}");
    let backend = json!({"service": {"namespace": w.ns, "name": "absent"}, "insecureSkipTLSVerify": true});
    w.edit("apiservices", &name, json!({"metadata": {"labels": null}, "spec": backend}));
    until("the group to fail", || w.api.call("GET", &format!("/apis/{group}/v1"), "json", &Value::Null).0 == 503);

    w.commit("other/b.yaml", config_map("b", "1"));
    w.sync_as("bystander", &["--path", "other"]).ok().did("create", "b");
    w.repo.remove("other").write("a.yaml", config_map("a", "2")).write("w.yaml", widget(&group, "w")).commit();
    w.sync(&[]).failed().did("fail", "w").did("update", "a");
    w.repo.remove("w.yaml").commit();
    w.sync(&[]).failed();

    w.delete("apiservices", &name);
    until("the group to return", || {
        w.api.call("GET", &format!("/apis/{group}/v1/widgets/w"), "json", &Value::Null).0 == 200
    });
    assert_eq!(live_widget()["metadata"]["uid"], uid);
    until("discovery to return", || w.diff(&[]).code == 1);
    w.sync(&[]).ok().did("prune", "w");
    assert!(live_widget().is_null());
}

#[test]
fn an_object_that_moves_while_both_owners_run_keeps_no_mark_of_it() {
    let w = world();
    let of_folder = |name: &str, spec: Value| w.document(name, json!({"source": {"path": name}}).with(spec));
    w.repo.write("root/children.yaml", ["a", "b"].map(|name| of_folder(name, json!({}))));
    w.repo.write("a/own.yaml", config_maps("a", 0..9)).write("b/own.yaml", config_maps("b", 0..9));
    let config = w.config(of_folder("root", json!({"expand": true})));
    let moving = config_maps("moving", 0..3);
    for (from, to) in [("b", "a"), ("a", "b"), ("b", "a"), ("a", "b")] {
        w.repo.write(&format!("{from}/moving.yaml"), "").write(&format!("{to}/moving.yaml"), moving.clone()).commit();
        w.run(&["sync", "--once", "--config", &config]).ok();
        for name in ["moving0", "moving1", "moving2"] {
            let marks = &w.get("configmaps", name)["metadata"]["annotations"];
            assert_eq!(*marks, json!({"espalier.dev/origin": format!("{}/{to}", w.ns)}));
        }
    }
}

#[test]
fn flags_that_keep_what_the_last_pass_would_prune_are_warned_of() {
    let w = world();
    anchor(&w).write("stale.yaml", config_map("stale", "1")).commit();
    w.sync(&["--keep-objects", "--prune"]).ok();
    w.diff(&[]).ok().never_says("--prune");
    w.repo.remove("stale.yaml").commit();
    w.diff(&[]).ok().says("the last pass had `prune: true`");
    w.diff(&["--prune"]).exits(1).never_says("the last pass");
    w.sync(&["--prune"]).ok().did("prune", "stale");
    w.sync(&[]).ok().says("the last pass had `prune: true`");
}
