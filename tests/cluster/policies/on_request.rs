//! `apply: onRequest`.

use super::*;

fn spec() -> Value {
    json!({"apply": "onRequest"})
}

#[track_caller]
fn requested(w: &World, spec: &Value) -> Run {
    command(w, "reconcile", &[]).ok();
    w.sync_with(spec.clone())
}

#[test]
fn each_request_makes_one_pass_write() {
    let w = world();
    w.repo.write("b.yaml", config_map("b", "1"));
    let first = w.commit("a.yaml", config_map("a", "1"));
    let run = quiet_pass(&w, &spec()).ok().did("create", "a").says("espalier reconcile");
    assert_eq!((&run.report()["awaitsRequest"], &run.report()["appliedRevision"]), (&json!(true), &Value::Null));
    assert_eq!(status(&w).did("create", "b").report()["awaitsRequest"], true);
    command(&w, "status", &[]).says("differs").says("for a request").says("ConfigMap/");
    command(&w, "history", &[]).never_says(&first[..7]);
    let mark = w.mark();
    w.sync_with(spec()).ok();
    assert_eq!(w.writes(mark).len(), 0);

    requested(&w, &spec()).ok().never_says("awaitsRequest");
    assert_eq!(w.value("a"), "1");
    quiet_pass(&w, &spec()).ok().did("unchanged", "a").never_says("awaitsRequest");
    w.repo.remove("b.yaml");
    w.commit("a.yaml", config_map("a", "2"));
    quiet_pass(&w, &spec()).ok().did("update", "a").did("prune", "b");
    assert_eq!(status(&w).did("update", "a").did("prune", "b").report()["appliedRevision"], first);
    requested(&w, &spec()).ok();
    assert_eq!((w.value("a"), w.exists("configmaps", "b")), ("2".into(), false));

    set_value(&w, "a", "edited");
    quiet_pass(&w, &spec()).ok().did("update", "a").says("awaitsRequest");
    command(&w, "rollback", &[]).ok();
    w.sync_with(spec()).ok();
    assert_eq!(w.value("a"), "1");
    command(&w, "rollback", &["--clear"]).ok();
    quiet_pass(&w, &spec()).ok().did("update", "a");
}

#[test]
fn a_request_outlasts_a_crash_and_its_failure_stands() {
    let w = world();
    let hook = job("migrate", "job:1").annotated("argocd.argoproj.io/hook", "PreSync");
    w.commit("all.yaml", [hook, config_map("a", "1")]);
    quiet_pass(&w, &spec()).ok().did("create", "migrate");
    command(&w, "reconcile", &[]).ok();
    let once = || w.espalier(&["sync", "--once", "--config", &w.config([w.document("app", spec())])]).spawn();
    let mut stopped = once();
    until("the hook", || w.exists("jobs", "migrate"));
    stopped.signal(Signal::TERM);
    stopped.finish();
    w.finish_job("migrate", false);
    once().finish().failed().says("hook failed");
    quiet_pass(&w, &spec()).failed().says("hook failed");
    w.commit("all.yaml", config_map("a", "2"));
    quiet_pass(&w, &spec()).ok().did("create", "a");
}

#[test]
fn the_daemon_answers_a_request_and_holds_its_dependants_back_until_then() {
    let w = world();
    w.repo.write("after/b.yaml", config_map("b", "1"));
    w.commit("app/a.yaml", config_map("a", "1"));
    let app = w.document("app", spec().with(json!({"source": {"path": "app"}})));
    let after = w.document("after", json!({"source": {"path": "after"}, "dependsOn": [{"name": "app"}]}));
    let agent = w.daemon(&["--config", &w.config([app, after])]);
    assert_eq!(agent.settle("app", "succeeded")["awaitsRequest"], true);
    agent.await_log("it waits for `espalier reconcile`");
    assert!(!w.exists("configmaps", "a") && !w.exists("configmaps", "b"));
    command(&w, "reconcile", &["--wait"]).ok();
    assert_eq!(w.value("a"), "1");
    agent.settle("after", "succeeded");

    w.commit("app/a.yaml", config_map("a", "2"));
    assert_eq!(agent.settle("app", "succeeded")["objects"][0]["action"], "update");
    assert!(w.value("a") == "1" && !agent.log().contains("update ConfigMap"), "{}", agent.log());
    command(&w, "reconcile", &["--wait"]).ok();
    set_value(&w, "a", "edited");
    until("status to show the drift", || status(&w).action("a") == "update");
    assert_eq!(w.value("a"), "edited");
}

#[test]
fn a_failed_request_is_rolled_back_without_a_second_one() {
    let w = world();
    let spec = spec()
        .with(json!({"rollbackOnFailure": true, "healthChecks": [{"group": "batch", "kind": "Job", "name": "check"}]}));
    w.create("jobs", job("check", "job:1"));
    w.finish_job("check", true);
    w.commit("a.yaml", config_map("a", "1"));
    quiet_pass(&w, &spec).ok();
    requested(&w, &spec).ok();
    w.kubectl(&["delete", "job", "check"]);
    w.create("jobs", job("check", "job:1"));
    w.finish_job("check", false);
    w.commit("a.yaml", config_map("a", "2"));
    requested(&w, &spec).failed().says("release 1");
    assert_eq!(w.value("a"), "1");
    set_value(&w, "a", "edited");
    quiet_pass(&w, &spec).failed();
}
