//! A generated ConfigMap outlives the Pods that use it.

use super::*;
use crate::world;

fn release(w: &World, hash: &str) -> String {
    let name = format!("prices-{hash}");
    let volumes = json!([{"name": "prices", "configMap": {"name": name}}]);
    let web = deployment("web", 1, "app:1").with(json!({"spec": {"template": {"spec": {"volumes": volumes}}}}));
    w.commit("all.yaml", [web, config_map(&name, hash)]);
    name
}

#[test]
fn the_old_one_goes_when_the_rollout_is_done_and_its_last_pod_is_gone() {
    let w = world();
    let old = release(&w, "0000000001");
    w.sync(&[]).ok();
    w.roll_out("web", true);
    let template = w.get("deployments", "web")["spec"]["template"].take();
    let volumes = template["spec"]["volumes"].clone();
    w.create("serviceaccounts", manifest("v1", "ServiceAccount", "default"));
    w.create("pods", manifest("v1", "Pod", "straggler").with(template));
    release(&w, "0000000002");
    w.sync(&[]).ok().did("keep", &old).says("until the rollout is done");
    w.sync(&[]).ok().did("keep", &old);
    w.roll_out("web", true);
    w.sync(&[]).ok().did("keep", &old).says("straggler");
    w.delete("pods", "straggler");
    w.create("jobs", job("nightly", "job:1").with(json!({"spec": {"template": {"spec": {"volumes": volumes}}}})));
    w.sync(&[]).ok().did("keep", &old).says("nightly");
    w.finish_job("nightly", true);
    w.sync(&[]).ok().did("prune", &old);
}

#[test]
fn a_pass_that_waits_prunes_it_itself_and_the_daemon_does_without_a_commit() {
    let w = world();
    let first = release(&w, "0000000001");
    w.sync(&[]).ok();
    w.roll_out("web", true);
    let second = release(&w, "0000000002");
    let mut pass = start(&w, &["--wait"]);
    until("the wait", || pass.log().contains("waiting for"));
    assert!(w.exists("configmaps", &first));
    w.roll_out("web", true);
    pass.finish().ok().did("prune", &first);

    release(&w, "0000000003");
    let agent = w.daemon(&["--config", &w.config([w.document("app", json!({}))])]);
    agent.settle("app", "succeeded");
    assert!(w.exists("configmaps", &second));
    w.roll_out("web", true);
    until("the prune", || !w.exists("configmaps", &second));
}

#[test]
fn replacing_many_is_no_mass_deletion_and_removing_many_is() {
    let w = world();
    let generated = |hash: &str| (0..8).map(|n| config_map(&format!("g{n}-{hash}"), "1")).collect::<Vec<_>>();
    w.repo.write("anchor.yaml", config_map("anchor", "1"));
    w.commit("all.yaml", generated("bcdfghkmt2"));
    w.sync(&[]).ok();
    w.commit("all.yaml", generated("bcdfghkmt4"));
    assert_eq!(w.sync(&["--max-prune", "1"]).ok().tally(), "create 8, prune 8, unchanged 1");
    w.repo.remove("all.yaml").commit();
    w.sync(&[]).exits(3);
}

#[test]
fn it_stays_for_a_pod_that_leaves_git_and_is_kept() {
    for mark in ["in Git", "by hand", "nowhere"] {
        let w = world();
        let (old, keep) = ("prices-0000000001", json!({}).annotated("espalier.dev/keep", "true"));
        let volumes = json!({"spec": {"volumes": [{"name": "prices", "configMap": {"name": old}}]}});
        let pod = manifest("v1", "Pod", "tool").with(pod_template("tool", "app:1")).with(volumes);
        w.create("serviceaccounts", manifest("v1", "ServiceAccount", "default"));
        w.commit("all.yaml", [config_map(old, "1"), if mark == "in Git" { pod.with(keep.clone()) } else { pod }]);
        w.sync(&[]).ok();
        if mark == "by hand" {
            w.edit("pods", "tool", keep);
        }
        w.commit("all.yaml", config_map("prices-0000000002", "2"));
        w.sync(&[]).ok().did(if mark == "nowhere" { "prune" } else { "keep" }, old);
        assert_eq!(w.exists("pods", "tool"), w.exists("configmaps", old), "marked {mark}");
    }
}
