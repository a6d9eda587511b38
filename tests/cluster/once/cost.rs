//! Cost follows change, counted in the API server's audit log.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use espalier_lab::*;

use super::*;
use crate::world;

#[test]
fn two_thousand_objects_cost_twenty_requests_at_rest_and_one_write_for_one_change() {
    let w = world();
    w.repo.write_all(fleet::files(400, &w.ns)).commit();
    assert_eq!(w.sync(&[]).ok().tally(), "create 2020");

    let fresh_runner = scratch();
    w.set_env("HOME", fresh_runner.path());
    w.set_env("XDG_CACHE_HOME", fresh_runner.path());
    let mark = w.mark();
    assert_eq!(w.sync(&[]).ok().tally(), "unchanged 2020");
    assert!(w.requests(mark).len() <= 20 && w.writes(mark).is_empty(), "{:#?}", w.requests(mark));

    w.repo.write_all([fleet::app(7, &w.ns, 1)]).commit();
    let mark = w.mark();
    assert_eq!(w.sync(&[]).ok().tally(), "unchanged 2019, update 1");
    assert!(w.requests(mark).len() <= 35 && w.object_writes(mark).len() == 1, "{:#?}", w.requests(mark));
    assert_eq!(w.api.get(&fleet::config_path(7, &w.ns))["data"]["release"], "1");
}

#[test]
fn a_full_pass_lists_many_small_objects_and_reads_large_ones_singly() {
    let w = world();
    for (bytes, lists, reads) in [(10, 1, 0), (20 << 10, 0, 40)] {
        w.commit("maps.yaml", (0..40).map(|n| config_map(&format!("c{n}"), &"x".repeat(bytes))).collect::<Vec<_>>());
        w.sync(&[]).ok();
        let mark = w.mark();
        assert_eq!(w.sync(&["--full"]).ok().tally(), "unchanged 40");
        let requests = w.requests(mark);
        let count = |verb| requests.iter().filter(|it| it.verb == verb && it.resource == "configmaps").count();
        assert_eq!([count("list"), count("get")], [lists, reads]);
    }
}

#[test]
fn a_commit_that_changes_no_manifest_writes_no_object() {
    let w = world();
    w.commit("maps.yaml", config_maps("c", 0..5));
    w.sync(&[]).ok();
    let revision = w.repo.remove("maps.yaml").write("moved/maps.yaml", config_maps("c", 0..5)).commit();
    let mark = w.mark();
    assert_eq!(w.sync(&[]).ok().tally(), "unchanged 5");
    assert_no_object_written(&w, mark);
    let status = w.run(&["status", "app", "-n", &w.ns, "-o", "json"]).ok();
    assert_eq!(status.report()["revision"], revision);
    assert_eq!(status.object("c0")["source"]["file"], "moved/maps.yaml");
}

#[test]
fn a_controllers_status_update_costs_no_dry_run() {
    let w = world();
    w.commit("web.yaml", [deployment("web", 1, "app:1"), service("web")]);
    w.sync(&[]).ok();
    w.roll_out("web", true);
    let condition = json!({"type": "Seen", "status": "True", "reason": "Seen", "message": "", "lastTransitionTime": "2026-01-01T00:00:00Z"});
    w.edit_as("balancer", "services", "web/status", json!({"status": {"conditions": [condition]}}));
    let mark = w.mark();
    assert_eq!(w.sync(&[]).ok().tally(), "unchanged 2");
    assert!(
        w.requests(mark).iter().all(|request| !request.is_dry_run() && !request.is_write()),
        "{:#?}",
        w.requests(mark)
    );
}

#[test]
fn a_full_pass_asks_the_server_about_every_object() {
    let w = world();
    w.commit("maps.yaml", config_maps("c", 0..4));
    w.sync(&[]).ok();
    let mark = w.mark();
    assert_eq!(w.sync(&["--full"]).ok().tally(), "unchanged 4");
    assert_eq!(w.requests(mark).iter().filter(|request| request.is_dry_run()).count(), 4);
    assert!(w.writes(mark).is_empty(), "{:#?}", w.writes(mark));
}

#[test]
fn namespaces_that_go_together_are_searched_together() {
    let w = world();
    let names: Vec<_> = (0..6).map(|n| format!("{}-{n}", w.ns)).collect();
    anchor(&w).write("namespaces.yaml", names.iter().map(|name| namespace(name)).collect::<Vec<_>>()).commit();
    w.sync(&[]).ok();
    w.create("configmaps", config_map("theirs", "1").within(&names[2]));
    w.repo.remove("namespaces.yaml").commit();
    let mark = w.mark();
    let run = w.sync(&["--allow-prune"]);
    assert!(names.iter().all(|name| (run.action(name) == "prune") == (*name != names[2])), "{}", run.text());
    // Once for the plan, once for owner references, once more for those if that took long, and once before deleting.
    assert!(w.requests(mark).iter().filter(|it| it.resource == "limitranges").count() <= 4, "{:#?}", w.requests(mark));
}

#[test]
fn objects_are_applied_several_at_a_time() {
    let w = world();
    w.commit("maps.yaml", config_maps("c", 0..20));
    let (in_flight, most) = (AtomicUsize::new(0), Arc::new(AtomicUsize::new(0)));
    let seen = most.clone();
    let proxy = w.proxy(move |call| {
        if call.is_write() && call.path.contains("/configmaps/") {
            seen.fetch_max(in_flight.fetch_add(1, SeqCst) + 1, SeqCst);
            std::thread::sleep(Duration::from_millis(200));
            in_flight.fetch_sub(1, SeqCst);
        }
        Answer::Forward
    });
    w.sync(&["--kubeconfig", &proxy.kubeconfig]).ok();
    assert!(most.load(SeqCst) >= 4, "at most {most:?} at a time");
}
