//! `apply: onChange`.

use super::*;

fn spec() -> Value {
    json!({"apply": "onChange"})
}

#[test]
fn drift_stays_until_the_manifests_change_or_a_person_asks() {
    let w = world();
    w.commit("all.yaml", [config_map("a", "1"), config_map("b", "1"), secret("login", json!({"word": "hunter2-old"}))]);
    w.sync_with(spec()).ok().did("create", "a");
    let mark = w.mark();
    w.sync_with(spec()).ok();
    assert!(w.requests(mark).iter().all(|it| !it.is_write() && !it.is_dry_run()), "{:#?}", w.requests(mark));

    set_value(&w, "a", "edited");
    w.delete("configmaps", "b");
    w.edit("secrets", "login", json!({"stringData": {"word": "hunter2-new"}}));
    let head = w.commit("README.md", "words");
    let run =
        quiet_pass(&w, &spec()).ok().did("skip", "a").did("skip", "b").says("it has drifted").says("it is missing");
    assert!(run.object("a")["diff"].as_str().unwrap().contains("-  value: edited"));
    run.never_says(&base64("hunter2-new")).never_says(&base64("hunter2-old"));
    assert_eq!(status(&w).report()["appliedRevision"], head);
    command(&w, "status", &[]).says("differs").says("it has drifted");
    diff_with(&w, &spec()).exits(1).did("update", "a");
    let mark = w.mark();
    w.sync_with(spec()).ok();
    assert_eq!(w.writes(mark).len(), 0);

    command(&w, "reconcile", &[]).ok();
    w.sync_with(spec()).ok().did("update", "a").did("create", "b");
    command(&w, "status", &[]).never_says("differs");
    set_value(&w, "a", "edited");
    quiet_pass(&w, &spec()).ok();
    w.commit("c.yaml", config_map("c", "1"));
    w.sync_with(spec()).ok().did("update", "a").did("create", "c");
}

#[test]
fn a_failed_rollout_is_tried_again_and_approved_deletions_are_made() {
    let w = world();
    let spec = spec().with(json!({"wait": true, "timeout": "3s", "maxPrune": 0}));
    w.repo.write("b.yaml", config_map("b", "1"));
    w.commit("all.yaml", [config_map("a", "1"), deployment("web", 1, "web:1")]);
    w.sync_with(spec.clone()).failed().says("timed out");
    set_value(&w, "a", "edited");
    w.roll_out("web", true);
    let spec = spec.with(json!({"timeout": "1m"}));
    w.sync_with(spec.clone()).ok().did("update", "a");

    w.repo.remove("b.yaml").commit();
    w.sync_with(spec.clone()).held();
    set_value(&w, "a", "edited");
    quiet_pass(&w, &spec).held();
    command(&w, "approve", &["--yes"]).ok();
    w.sync_with(spec).ok().did("prune", "b");
}

#[test]
fn the_daemon_shows_drift_while_it_lasts_and_leaves_it() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let agent = serving(&w, spec());
    set_value(&w, "a", "edited");
    agent.await_log("not repaired: it has apply: onChange");
    until("status to show the drift", || status(&w).action("a") == "skip");
    w.commit("README.md", "words");
    agent.settle("app", "succeeded");
    assert_eq!(w.value("a"), "edited");
    set_value(&w, "a", "1");
    until("status to show its end", || status(&w).action("a") == "unchanged");
    set_value(&w, "a", "again");
    command(&w, "reconcile", &["--wait"]).ok();
    assert_eq!(w.value("a"), "1");
}

#[test]
fn a_chart_is_left_alone_until_its_values_change() {
    let w = world();
    w.repo.write("Chart.yaml", "apiVersion: v2\nname: small\nversion: 1.0.0\n").write("values.yaml", "value: one\n");
    w.repo.write("templates/login.yaml", secret("login", json!({"word": "{{ randAlphaNum 20 }}"})));
    w.commit("templates/a.yaml", config_map("a", "{{ .Values.value }}"));
    for spec in [json!({"apply": "onRequest"}), spec()] {
        w.sync_with(json!({})).ok();
        set_value(&w, "a", "edited");
        w.commit("README.md", spec.to_string());
        assert_ne!(quiet_pass(&w, &spec).ok().action("a"), "unchanged");
    }
    w.sync_with(spec().with(json!({"helm": {"values": {"value": "two"}}}))).ok();
    assert_eq!(w.value("a"), "two");
}
