use super::*;
use crate::world;

fn wave(object: Value, wave: &str) -> Value {
    annotated(object, "argocd.argoproj.io/sync-wave", wave)
}

#[test]
fn suspending_a_failed_canary_does_not_release_what_waits_for_it() {
    let w = world();
    w.repo.write("cluster/a.yaml", kustomization(&w, "canary", json!({"wait": true})));
    w.repo.write("cluster/b.yaml", kustomization(&w, "rest", json!({"dependsOn": [{"name": "canary"}]})));
    let roll_out = |version: &str, succeeds: bool| {
        let image = format!("app:{version}");
        w.repo.write("canary/a.yaml", deployment("canary", 1, &image));
        w.commit("rest/a.yaml", config_map("rest", version));
        let mut running = w.pass("home").args(["--path", "cluster", "--expand"]).spawn();
        until("the canary", || w.get("deployments", "canary")["spec"].to_string().contains(&image));
        w.roll_out("canary", succeeds);
        running.finish()
    };
    roll_out("1", true).ok();
    command(&w, &["suspend", "canary"]).ok();
    w.repo.write("rest/a.yaml", config_map("rest", "ready"));
    expand(&w, &[]).exits(4);
    assert_eq!(w.value("rest"), "ready", "it was ready before it was suspended");
    command(&w, &["resume", "canary"]).ok();
    roll_out("2", false).failed();
    command(&w, &["suspend", "canary"]).ok();
    expand(&w, &[]).exits(4).says("its last pass failed");
    assert_eq!(w.value("rest"), "ready");
}

#[test]
fn suspending_a_canary_in_its_rollout_keeps_the_next_wave_waiting() {
    let w = world();
    let apps = [("canary", "1"), ("rest", "2")].map(|(name, at)| wave(application(&w, name, json!({})), at));
    w.repo.write("cluster/all.yaml", apps).write("canary/a.yaml", deployment("canary", 1, "app:1"));
    w.commit("rest/a.yaml", config_map("rest", "1"));
    let root = w.document("home", json!({"source": {"path": "cluster"}, "expand": true}));
    let daemon = w.daemon(&["--config", &w.config(root)]);
    until("the canary", || w.exists("deployments", "canary"));
    w.roll_out("canary", false);
    let canary = format!("application.{}.canary", w.ns);
    daemon.settle(&canary, "failed");
    command(&w, &["suspend", "canary"]).ok();
    daemon.settle(&canary, "skipped");
    holds_for(Duration::from_secs(2), "the next wave to wait", || !has_map(&w, "rest"));
    w.roll_out("canary", true);
    command(&w, &["resume", "canary"]).ok();
    until("the next wave", || has_map(&w, "rest"));
}

#[test]
fn a_child_that_cannot_be_read_fails_the_run_even_if_its_pass_does_not() {
    let w = world();
    w.repo.write("cluster/a.yaml", plain(&w, "apps")).write("apps/a.yaml", config_map("a", "1"));
    expand(&w, &[]).ok();
    command(&w, &["suspend", "apps"]).ok();
    w.repo.write("apps/b.yaml", "kind: [");
    let run = expand(&w, &[]).failed().says("b.yaml");
    assert_eq!(entry(&run, "apps")["outcome"], "failed");
}

#[test]
fn parents_that_wait_for_their_children_leave_them_room_to_run() {
    let w = world();
    // As many as `--once` runs at a time.
    let parents: Vec<_> = (0..32).map(|number| format!("p{number}")).collect();
    for parent in &parents {
        let child = format!("{parent}-child");
        w.repo.write(&format!("cluster/{parent}.yaml"), application(&w, parent, json!({})));
        let waves = [application(&w, &child, json!({})), wave(config_map(parent, "1"), "1")];
        w.repo.write(&format!("{parent}/a.yaml"), waves).write(&format!("{child}/a.yaml"), config_map(&child, "1"));
    }
    expand(&w, &[]).ok();
    assert!(parents.iter().all(|parent| has_map(&w, parent)));
}
