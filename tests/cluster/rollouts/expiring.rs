//! A Job that has removed itself counts as it ended.

use super::*;
use crate::world;

/// A migration in the first wave, which a pass has started and then given up waiting for.
fn migrating() -> World {
    let w = world();
    let migration = job("migrate", "job:1").with(json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    w.commit("all.yaml", [migration, config_map("app", "1").annotated("espalier.dev/wave", "1")]);
    let mut pass = start(&w, &[]);
    until("the wait", || pass.log().contains("waiting for"));
    pass.signal(Signal::TERM);
    pass.finish().failed();
    w
}

#[test]
fn a_failure_holds_the_next_wave_until_the_job_is_run_again() {
    let w = migrating();
    w.finish_job("migrate", false);
    w.sync(&[]).failed();
    w.delete("jobs", "migrate");
    w.sync(&[]).failed().says("it failed, and has removed itself").says("espalier reconcile app");
    assert!(w.names("jobs").is_empty() && !w.exists("configmaps", "app"));
    w.run(&["reconcile", "app", "-n", &w.ns]).ok();
    let mut pass = start(&w, &[]);
    await_object(&w, "jobs", "migrate");
    w.finish_job("migrate", true);
    pass.finish().ok().did("create", "app");
    w.delete("jobs", "migrate");
    w.run(&["reconcile", "app", "-n", &w.ns]).ok();
    w.sync(&["--wait"]).ok().did("unchanged", "migrate");
}

#[test]
fn an_end_that_nobody_saw_is_no_success_unless_an_event_tells_of_one() {
    let w = migrating();
    let job = json!({"kind": "Job", "namespace": w.ns, "name": "migrate", "uid": w.uid("jobs", "migrate")});
    w.delete("jobs", "migrate");
    w.sync(&[]).failed().says("before its end was seen");
    assert!(!w.exists("configmaps", "app"));
    w.create("events", manifest("v1", "Event", "end").with(json!({"involvedObject": job, "reason": "Completed"})));
    w.sync(&[]).ok().did("create", "app");
}

#[test]
fn the_daemon_records_the_end_that_it_sees() {
    let w = world();
    w.commit("job.yaml", job("migrate", "job:1").with(json!({"spec": {"ttlSecondsAfterFinished": 0}})));
    let agent = w.daemon(&["--config", &w.config([w.document("app", json!({}))])]);
    agent.settle("app", "succeeded");
    let mark = w.mark();
    w.finish_job("migrate", false);
    until("the record", || w.writes(mark).iter().any(|write| write.resource == "secrets"));
    w.delete("jobs", "migrate");
    drop(agent);
    w.sync(&["--wait"]).failed().says("it failed");
}

#[test]
fn an_unseen_end_holds_up_a_dependant_sync() {
    let w = world();
    w.repo.write("db/job.yaml", job("migrate", "job:1").with(json!({"spec": {"ttlSecondsAfterFinished": 0}})));
    w.commit("app/a.yaml", config_map("app", "1"));
    w.sync_as("db", &["--path", "db"]).ok();
    w.delete("jobs", "migrate");
    w.sync_with(json!({"source": {"path": "app"}, "dependsOn": [{"name": "db"}], "timeout": "3s"}))
        .failed()
        .says("migrate");
    assert!(!w.exists("configmaps", "app"));
}

#[test]
fn status_does_not_take_a_deleted_ordinary_job_for_one_that_removed_itself() {
    let w = world();
    let expiring = job("expiring", "job:1").with(json!({"spec": {"ttlSecondsAfterFinished": 0}}));
    w.commit("jobs.yaml", [job("ordinary", "job:1"), expiring]);
    w.sync(&[]).ok();
    ["ordinary", "expiring"].into_iter().for_each(|name| w.finish_job(name, true));
    w.sync(&[]).ok();
    for name in ["ordinary", "expiring"] {
        w.delete("jobs", name);
        until("the Job to go", || w.get("jobs", name).is_null());
    }
    let status = w.run(&["status", "app", "-n", &w.ns, "-o", "json"]);
    assert_eq!(status.object("expiring")["health"], "healthy");
    assert_ne!(status.object("ordinary")["health"], "healthy");
}
