//! Undoing edits and deletions.

use super::*;
use crate::world;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

#[test]
fn an_edit_is_undone_by_touching_that_object_alone_and_is_told_three_ways() {
    let w = world();
    w.commit("all.yaml", config_maps("c", 0..5));
    let agent = serving(&w, hourly());
    let mark = at_rest(&w);
    w.edit_as("night-shift-script", "configmaps", "c1", json!({"data": {"value": "edited"}}));
    await_value(&w, "c1", "1");
    let said = format!("ConfigMap/{}/c1 was changed by night-shift-script at /data/value", w.ns);
    agent.await_log(&said);
    until("the Event", || w.list("events").iter().any(|event| event["message"].to_string().contains(&said)));
    assert_eq!(w.list("events")[0]["involvedObject"]["uid"], w.uid("configmaps", "c1"));
    assert_eq!(agent.metric("espalier_drift_repairs_total"), 1.0);
    at_rest(&w);
    let touched: Vec<_> = w.requests(mark).into_iter().filter(|request| !request.is_bookkeeping()).collect();
    assert!(touched.iter().all(|request| request.name == "c1") && w.object_writes(mark).len() == 1, "{touched:#?}");
}

#[test]
fn a_deletion_and_tampering_with_the_marks_are_undone() {
    let w = world();
    w.commit("all.yaml", config_maps("c", 0..3));
    let agent = serving(&w, hourly());
    let mark = at_rest(&w);
    w.delete("configmaps", "c0");
    await_value(&w, "c0", "1");
    agent.await_log("c0 was deleted");
    let verbs: Vec<_> = w.requests(mark).into_iter().filter(|it| it.name == "c0").map(|it| it.verb).collect();
    assert_eq!(verbs, ["patch"; 2], "the dry run shows that it is gone, so it is not read");
    let unmarked = json!({"labels": null, "annotations": null});
    for (name, metadata) in [("c1", unmarked), ("c2", json!({"labels": {"espalier.dev/sync": "other"}}))] {
        w.edit("configmaps", name, json!({"metadata": metadata, "data": {"value": "hidden"}}));
        await_value(&w, name, "1");
        assert_repaired(&w, name, "1");
    }
}

#[test]
fn status_updates_cause_no_write_and_no_dry_run_but_keep_health_current() {
    let w = world();
    w.commit("web.yaml", deployment("web", 2, "app:1"));
    let agent = serving(&w, hourly());
    let shows = |health: &str| until(health, || agent.state("app")["objects"][0]["health"] == health);
    shows("progressing");
    let mark = at_rest(&w);
    w.roll_out("web", true);
    shows("healthy");
    w.roll_out("web", false);
    shows("degraded");
    let requests = w.requests(mark).into_iter().filter(|request| !request.is_bookkeeping()).collect::<Vec<_>>();
    assert!(requests.iter().all(|request| ["get", "list"].contains(&request.verb.as_str())), "{requests:#?}");
    assert_eq!(agent.state("app")["outcome"], "succeeded");
}

#[test]
fn a_kind_that_never_gets_a_status_turns_unknown_with_no_event() {
    let w = world();
    w.commit("all.yaml", [widget_crd(&w.group(), &["v1"]), widget(&w.group(), "lonely")]);
    let agent = serving(&w, hourly());
    until("the grace to end", || agent.state("app")["objects"].to_string().contains(r#""health":"unknown""#));
}

#[test]
fn in_a_fight_it_backs_off_names_the_rival_and_gives_the_entry_that_ends_it() {
    let w = world();
    w.commit("all.yaml", config_maps("c", 0..2));
    let agent = serving(&w, hourly());
    let mark = at_rest(&w);
    let attack = || w.edit_as("rival-operator", "configmaps", "c0", json!({"data": {"value": "mine"}}));
    until("a pause of two seconds", || {
        attack();
        agent.log().contains("backs off for 2s")
    });
    assert_eq!(w.object_writes(mark).len(), 7);
    attack();
    assert_repaired(&w, "c1", "1");
    await_value(&w, "c0", "1");

    let log = agent.log();
    assert!(log.contains("fighting rival-operator"), "{log}");
    let advice = log.split("add to the Sync ").nth(1).and_then(|rest| rest.split_inclusive("}]").next()).unwrap();
    w.config([w.document("app", hourly().with(serde_yaml::from_str(advice).unwrap()))]);
    agent.await_log("its config has changed");
    let mark = at_rest(&w);
    attack();
    assert_repaired(&w, "c1", "1");
    holds_for(A_WHILE, "the rival has its way", || w.value("c0") == "mine");
    assert_eq!(w.object_writes(mark).len(), 1);
}

#[test]
fn repair_goes_on_while_the_commit_is_broken_or_the_remote_is_gone_and_the_failure_stands() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let agent = serving(&w, json!({}));
    w.commit("a.yaml", "kind: [");
    agent.settle("app", "failed");
    assert_repaired(&w, "a", "1");
    std::fs::rename(&w.repo.path, w.home.join("away")).unwrap();
    until("the missing remote to show", || agent.state("app")["errors"][0]["code"] == "source");
    assert_repaired(&w, "a", "1");
    assert_eq!(agent.state("app")["outcome"], "failed");
}

#[test]
fn repair_goes_on_while_a_pass_hangs_on_the_remote() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let hangs = Arc::new(AtomicBool::new(false));
    let gate = hangs.clone();
    let server = forge(&w, move |_| {
        until("the remote to be let go", || !gate.load(SeqCst));
        None
    });
    let _agent = serving(&w, hourly());
    let asked = server.requests().len();
    hangs.store(true, SeqCst);
    command(&w, "reconcile", &[]);
    until("the pass to ask", || server.requests().len() > asked);
    set_value(&w, "a", "edited");
    until_within(Duration::from_secs(10), "the repair", || w.value("a") == "1");
    hangs.store(false, SeqCst);
}

#[test]
fn repair_goes_on_while_a_pass_waits_for_a_rollout() {
    let w = world();
    w.commit("all.yaml", [config_map("a", "1"), deployment("web", 1, "app:1")]);
    let _agent = w.daemon(&["--config", &w.config([w.document("app", json!({"wait": true, "timeout": "1h"}))])]);
    await_value(&w, "a", "1");
    assert_repaired(&w, "a", "1");
}

#[test]
fn an_agent_that_starts_on_a_broken_commit_restores_the_last_good_one() {
    let w = world();
    w.repo.write("first/a.yaml", config_map("a", "1")).write("late/b.yaml", config_map("b", "1")).commit();
    w.sync_as("first", &["--path", "first"]).ok();
    w.sync_as("late", &["--path", "late"]).ok();
    w.repo.write("first/a.yaml", "kind: [").write("late/b.yaml", "kind: [").commit();
    ["a", "b"].iter().for_each(|name| set_value(&w, name, "edited"));
    let _agent = w.daemon(&["--config", &w.config([of_folder(&w, "first", hourly())])]);
    await_value(&w, "a", "1");
    // This one joins a watch that has long had its list.
    w.config([of_folder(&w, "first", hourly()), of_folder(&w, "late", hourly())]);
    await_value(&w, "b", "1");
}

#[test]
fn a_repair_that_fails_is_tried_again_with_no_further_event() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let is_refused = Arc::new(AtomicBool::new(false));
    let refuses = is_refused.clone();
    let proxy =
        w.proxy(move |call| match call.is_write() && call.path.contains("/configmaps/") && refuses.load(SeqCst) {
            true => Answer::Status(403),
            false => Answer::Forward,
        });
    let agent = serving_with(&w, hourly(), &["--kubeconfig", &proxy.kubeconfig]);
    is_refused.store(true, SeqCst);
    set_value(&w, "a", "edited");
    agent.await_log("cannot repair it");
    await_outcome(&agent, "app", "failed");
    is_refused.store(false, SeqCst);
    await_value(&w, "a", "1");
    agent.settle("app", "succeeded");
}

#[test]
fn a_repaired_secret_is_never_quoted() {
    let w = world();
    w.commit("s.yaml", secret("db", json!({"password": "correct-horse"})));
    let agent = serving_with(&w, hourly(), &["--log-level", "trace"]);
    w.edit("secrets", "db", json!({"data": {"password": base64("battery-staple")}}));
    until("the Event", || !w.list("events").is_empty());
    assert_eq!(unbase64(&w.get("secrets", "db")["data"]["password"]), b"correct-horse");
    let said = [agent.log(), json!(w.list("events")).to_string(), agent.get("/").1, agent.get("/metrics").1].concat();
    for value in ["correct-horse", "battery-staple"] {
        assert!(!said.contains(value) && !said.contains(&base64(value)));
    }
}

#[test]
fn an_ignored_managers_edit_is_no_drift_and_a_label_that_it_gives_up_returns() {
    let w = world();
    let labelled = |object: Value, labels: Value| object.with(json!({"metadata": {"labels": labels}}));
    w.commit("web.yaml", labelled(deployment("web", 1, "app:1"), json!({"zone": "git"})));
    let agent = serving(&w, hourly().with(json!({"ignoreFields": [{"managers": ["mesh"]}]})));
    let mark = at_rest(&w);
    let bare = manifest("apps/v1", "Deployment", "web").with(json!({"spec": {"replicas": 4}}));
    w.api.apply(&w.path("deployments", "web"), "mesh", &labelled(bare.clone(), json!({"zone": "mesh"})));
    until("the check", || w.requests(mark).iter().any(Audited::is_dry_run));
    at_rest(&w);
    assert!(w.object_writes(mark).is_empty() && agent.metric("espalier_drift_repairs_total") == 0.0);
    w.api.apply(&w.path("deployments", "web"), "mesh", &bare);
    until("Git's label", || w.get("deployments", "web")["metadata"]["labels"]["zone"] == "git");
    assert_eq!(w.get("deployments", "web")["spec"]["replicas"], 4);
}

#[test]
fn a_deleted_namespace_of_create_namespace_comes_back_with_its_objects() {
    let w = world();
    let shop = format!("{}-shop", w.ns);
    w.commit("all.yaml", config_maps("c", 0..3));
    let _agent = serving(&w, hourly().with(json!({"defaultNamespace": shop, "createNamespace": true})));
    let first = w.uid("namespaces", &shop);
    w.delete("namespaces", &shop);
    until("the namespace", || w.get("namespaces", &shop)["metadata"]["uid"].as_str().is_some_and(|uid| uid != first));
    until("its objects", || ["c0", "c1", "c2"].iter().all(|name| !w.get_in(&shop, "configmaps", name).is_null()));
}

#[test]
fn an_object_that_stays_without_the_label_is_still_watched() {
    let w = world();
    let once = config_map("once", "1").annotated("espalier.dev/mode", "create-only");
    w.commit("a.yaml", [once, config_map("frozen", "1")]);
    let _agent = serving(&w, hourly());
    let freeze = json!({"kustomize.toolkit.fluxcd.io/reconcile": "disabled"});
    for (name, annotations) in [("once", json!({})), ("frozen", freeze)] {
        let metadata = json!({"labels": {"espalier.dev/sync": null}, "annotations": annotations});
        w.edit("configmaps", name, json!({"metadata": metadata}));
        at_rest(&w);
        assert!(w.get("configmaps", name)["metadata"]["labels"].is_null());
        w.delete("configmaps", name);
        await_value(&w, name, "1");
    }
}

#[test]
fn the_deletion_of_an_unlabelled_object_is_told_where_drift_is_left() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let agent = serving(&w, hourly().with(json!({"apply": "onChange"})));
    w.edit("configmaps", "a", json!({"metadata": {"labels": {"espalier.dev/sync": null}}}));
    agent.await_log("not repaired");
    at_rest(&w);
    w.delete("configmaps", "a");
    agent.await_log("a was deleted; not repaired");
}

#[test]
fn an_object_that_another_sync_takes_fails_the_sync_at_once() {
    let w = world();
    w.repo.write("ours/a.yaml", config_map("a", "ours")).write("theirs/a.yaml", config_map("a", "theirs")).commit();
    let agent = serving(&w, hourly().with(json!({"source": {"path": "ours"}})));
    w.espalier(&["sync", "--once", "--path", "theirs", "--adopt"]).args(w.flags("other")).run().ok();
    assert_eq!(agent.settle("app", "failed")["errors"][0]["code"], "conflict");
    assert_eq!(w.value("a"), "theirs");
}

#[test]
fn the_tries_while_an_object_terminates_are_no_fight() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let agent = serving(&w, hourly());
    w.edit_as("operator", "configmaps", "a", json!({"metadata": {"finalizers": ["example.com/slow"]}}));
    let uid = w.uid("configmaps", "a");
    let mark = at_rest(&w);
    w.delete("configmaps", "a");
    let is_try = |it: &Audited| it.verb == "create" && it.resource == "leases";
    until("five tries", || w.requests(mark).into_iter().filter(is_try).count() >= 5);
    w.edit_as("operator", "configmaps", "a", json!({"metadata": {"finalizers": null}}));
    until("the new object", || w.exists("configmaps", "a") && w.uid("configmaps", "a") != uid);
    w.edit("configmaps", "a", json!({"data": {"value": "edited"}}));
    agent.await_log("at /data/value; restored it");
}
