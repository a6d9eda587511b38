//! Sharing the work among replicas.

use super::*;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

/// So many that two replicas are all but sure to get some each.
const SYNCS: usize = 16;

fn commit_all(w: &World, value: &str) {
    w.repo.write_all((0..SYNCS).map(|n| (format!("s{n}/a.yaml"), config_map(&format!("s{n}"), value)))).commit();
}

fn await_all(w: &World, value: &str) -> Duration {
    until("every Sync's object", || {
        w.list("configmaps").iter().filter(|it| it["data"]["value"] == value).count() == SYNCS
    })
}

fn served(agent: &Daemon) -> usize {
    serde_json::from_str::<Value>(&agent.get("/api/v1/syncs?replica=own").1).unwrap()["syncs"].as_array().unwrap().len()
}

fn members(w: &World) -> usize {
    w.names("leases").iter().filter(|name| name.starts_with("espalier-member-")).count()
}

fn replica(w: &World, cache: &str) -> Daemon {
    w.controller(&["--cache-dir", &w.home.join(cache).display().to_string()])
}

#[test]
fn replicas_share_the_work_and_take_over_from_one_that_stops_or_is_killed() {
    let w = world();
    commit_all(&w, "1");
    let (mut first, second) = (replica(&w, "first"), replica(&w, "second"));
    // Were it counted as a replica, some Syncs would be served by nobody.
    let _stranger = w.manager(&["--class", &w.ns]);
    [&first, &second].iter().for_each(|agent| agent.await_log("one of 2 replicas"));
    let mark = w.mark();
    (0..SYNCS).for_each(|n| w.declare(&w.ns, &format!("s{n}"), json!({})));
    await_all(&w, "1");
    assert!(served(&first) > 0 && served(&second) > 0 && served(&first) + served(&second) == SYNCS);
    assert_eq!(w.object_writes(mark).iter().filter(|write| write.resource == "configmaps").count(), SYNCS);

    second.stop().ok();
    assert_eq!(members(&w), 2);
    until("the handover", || served(&first) == SYNCS);

    let third = replica(&w, "third");
    until("the work to spread", || served(&third) > 0 && served(&first) + served(&third) == SYNCS);
    first.signal(Signal::KILL);
    commit_all(&w, "2");
    await_all(&w, "2");
    until("the dead replica's Lease to go", || members(&w) == 2);
}

#[test]
fn a_lone_agent_that_was_killed_works_again_before_its_old_lease_expires() {
    let w = world();
    w.commit("app/a.yaml", config_map("a", "1"));
    let agent = w.controller(&[]);
    w.declare(&w.ns, "app", json!({}));
    w.sync_shows(&w.ns, "app", "True ApplySucceeded");
    drop(agent);
    let agent = w.controller(&[]);
    until("it to serve again", || served(&agent) == 1);
    assert_eq!(members(&w), 2);
}

#[test]
fn a_replica_that_cannot_renew_stops_writing_until_it_can() {
    let (w, is_cut_off) = (world(), Arc::new(AtomicBool::new(false)));
    let cut_off = is_cut_off.clone();
    let proxy = w.proxy(move |call| match cut_off.load(Ordering::Relaxed) && call.path.contains("/espalier-member-") {
        true => Answer::Status(500),
        false => Answer::Forward,
    });
    w.commit("app/a.yaml", config_map("a", "1"));
    let agent = w.controller(&["--kubeconfig", &proxy.kubeconfig]);
    w.declare(&w.ns, "app", json!({}));
    w.sync_shows(&w.ns, "app", "True ApplySucceeded");

    is_cut_off.store(true, Ordering::Relaxed);
    until("it to stand down", || served(&agent) == 0);
    w.commit("app/a.yaml", config_map("a", "2"));
    w.edit("configmaps", "a", json!({"data": {"value": "edited"}}));
    holds_for(Duration::from_secs(2), "it neither applies nor repairs", || w.value("a") == "edited");
    is_cut_off.store(false, Ordering::Relaxed);
    until("it to serve again", || w.value("a") == "2");
}

#[test]
fn a_push_to_one_replica_cues_the_syncs_of_all() {
    let w = world();
    commit_all(&w, "1");
    let (address, secret) = (format!("127.0.0.1:{}", free_port()), w.write("hook-secret", "sesame"));
    let receiver = w.controller(&["--webhook-listen", &address, "--webhook-secret-file", &secret]);
    let other = replica(&w, "other");
    [&receiver, &other].iter().for_each(|agent| agent.await_log("one of 2 replicas"));
    (0..SYNCS).for_each(|n| w.declare(&w.ns, &format!("s{n}"), json!({"interval": "1h"})));
    await_all(&w, "1");
    assert!(served(&other) > 0);
    commit_all(&w, "2");
    crate::daemon::push(&address, &w.repo.url());
    await_all(&w, "2");
}
