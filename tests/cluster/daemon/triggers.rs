//! What starts a pass, and what does not.

use super::*;
use crate::world;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::Instant;

#[test]
fn it_follows_commits_and_asks_the_cluster_nothing_between_them() {
    let w = world();
    w.repo.write_all(fleet::files(3, &w.ns)).write("a.yaml", config_map("a", "1")).commit();
    let agent = serving(&w, json!({"interval": "300ms"}));
    let mark = at_rest(&w);
    w.commit("a.yaml", config_map("a", "2"));
    await_value(&w, "a", "2");
    let idle = at_rest(&w);
    assert_eq!(w.object_writes(mark).len(), 1);
    let lists: Vec<_> = w.requests(mark).into_iter().filter(|r| r.verb == "list" && r.resource == "services").collect();
    assert!(lists.is_empty(), "the watches show what did not change: {lists:?}");
    holds_for(A_WHILE, "it is silent", || w.requests(idle).is_empty());
    agent.stop().ok();
}

#[test]
fn syncs_of_one_repository_share_each_listing_and_fetch_only_when_a_ref_moved() {
    let w = world();
    let names = ["s0", "s1", "s2", "s3", "s4", "s5"];
    w.repo.write_all(names.map(|name| (format!("{name}/a.yaml"), config_map(name, "1")))).commit();
    let server = forge(&w, |_| None);
    let count = |method: &str| server.requests().iter().filter(|request| request.method == method).count();
    let agent = w.daemon(&["--config", &w.config(names.map(|name| of_folder(&w, name, json!({"interval": "500ms"}))))]);
    names.iter().for_each(|name| drop(agent.settle(name, "succeeded")));
    let (listings, fetches, start) = (count("GET"), count("POST"), Instant::now());
    until("four more listings", || count("GET") >= listings + 4);
    assert!(start.elapsed() > Duration::from_millis(900) && count("POST") == fetches);

    w.commit("s3/a.yaml", config_map("s3", "2"));
    names.iter().for_each(|name| drop(agent.settle(name, "succeeded")));
    assert!(w.value("s3") == "2" && count("POST") <= fetches + 2, "{:?}", server.requests());
}

pub fn push(address: &str, url: &str) {
    let body = json!({"ref": "refs/heads/main", "project": {"git_http_url": url}}).to_string();
    let headers = [("x-gitlab-event", "Push Hook"), ("x-gitlab-token", "sesame"), ("content-type", "application/json")];
    let reply = http_send("POST", &format!("http://{address}/hooks/git"), &headers, body.as_bytes()).unwrap();
    assert!((200..300).contains(&reply.status), "{}", reply.text());
}

#[test]
fn a_push_cues_the_syncs_of_its_repository_or_all_if_none_has_that_url() {
    let w = world();
    let other = Repo::init(&w.home.join("other"));
    w.commit("a.yaml", config_map("a", "1"));
    other.write("b.yaml", config_map("b", "1")).commit();
    let syncs =
        [w.document("app", hourly()), w.document("other", hourly().with(json!({"source": {"repo": other.url()}})))];
    let (address, secret) = (format!("127.0.0.1:{}", free_port()), w.write("hook-secret", "sesame\n"));
    let _agent =
        w.daemon(&["--config", &w.config(syncs), "--webhook-listen", &address, "--webhook-secret-file", &secret]);
    until("the first passes", || w.names("configmaps") == ["a", "b"]);

    w.commit("a.yaml", config_map("a", "2"));
    other.write("b.yaml", config_map("b", "2")).commit();
    push(&address, &w.repo.url());
    await_value(&w, "a", "2");
    let mark = at_rest(&w);
    push(&address, &w.repo.url());
    holds_for(A_WHILE / 2, "a push that moved nothing starts no pass", || w.requests(mark).is_empty());
    assert_eq!(w.value("b"), "1");
    push(&address, "https://mirror.example/other.git");
    await_value(&w, "b", "2");
}

#[test]
fn a_folder_is_watched_down_to_new_subfolders() {
    let w = world();
    w.write("tree/a.yaml", config_map("a", "1"));
    let _agent = w.daemon(&["--name", "app", "--dir", "tree", "--interval", "1h"]);
    await_value(&w, "a", "1");
    w.write("tree/a.yaml", config_map("a", "2"));
    await_value(&w, "a", "2");
    for value in ["1", "2"] {
        w.write("tree/new/b.yaml", config_map("b", value));
        await_value(&w, "b", value);
    }
}

#[test]
fn a_change_to_a_referenced_config_map_is_applied() {
    let w = world();
    w.commit("a.yaml", config_map("a", "in-${region}"));
    let from = json!([{"configMapRef": {"name": "vars"}}]);
    let agent =
        w.daemon(&["--config", &w.config([w.document("app", hourly().with(json!({"substitute": {"from": from}})))])]);
    assert!(await_outcome(&agent, "app", "failed")["errors"].to_string().contains("vars"));
    w.create("configmaps", manifest("v1", "ConfigMap", "vars").with(json!({"data": {"region": "eu"}})));
    await_value(&w, "a", "in-eu");
    at_rest(&w);
    w.edit("configmaps", "vars", json!({"data": {"region": "us"}}));
    await_value(&w, "a", "in-us");
}

#[test]
fn a_remote_that_goes_down_is_a_failure_that_ends_by_itself() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let mut server = w.repo.serve();
    let agent = serving(&w, json!({}));
    server.stop();
    assert_eq!(await_outcome(&agent, "app", "failed")["errors"][0]["code"], "source");
    assert!(agent.get("/healthz").0 == 200 && agent.get("/readyz").0 == 200);
    server.start();
    agent.settle("app", "succeeded");
}

#[test]
fn a_failed_pass_is_retried_with_growing_pauses_until_it_succeeds() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let (tries, times) = std::sync::mpsc::channel();
    let is_refused = Arc::new(AtomicBool::new(true));
    let refuses = is_refused.clone();
    let proxy = w.proxy(move |call| match call.path.contains("/configmaps/a") && call.method == "PATCH" {
        true if refuses.load(SeqCst) => tries.send(Instant::now()).map_or(Answer::Cut, |()| Answer::Status(403)),
        _ => Answer::Forward,
    });
    let agent = w.daemon(&["--config", &w.config([w.document("app", hourly())]), "--kubeconfig", &proxy.kubeconfig]);
    until("three failures", || agent.metric("espalier_passes_total") >= 3.0);
    is_refused.store(false, SeqCst);
    let times: Vec<_> = times.try_iter().collect();
    assert!(times[times.len() - 1] - times[0] >= Duration::from_millis(750 + 1500));
    agent.settle("app", "succeeded");
}

#[test]
fn a_held_deletion_is_not_retried() {
    let w = world();
    w.repo.write("a.yaml", config_map("a", "1")).write("many.yaml", config_maps("x", 0..8)).commit();
    let agent = serving(&w, json!({}));
    w.repo.remove("many.yaml").commit();
    agent.settle("app", "held");
    let mark = at_rest(&w);
    holds_for(A_WHILE, "it is silent", || w.requests(mark).is_empty());
}

#[test]
fn on_a_schedule_no_other_pass_brings_a_new_commit_until_someone_asks() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let agent = serving_with(&w, json!({"interval": null, "schedule": "0 0 29 2 *"}), &["--full-interval", "1s"]);
    w.commit("a.yaml", config_map("a", "2"));
    let passes = agent.metric("espalier_passes_total");
    until("two full passes", || agent.metric("espalier_passes_total") >= passes + 2.0);
    assert_eq!(w.value("a"), "1");
    command(&w, "reconcile", &[]);
    await_value(&w, "a", "2");
}

#[test]
fn a_deny_window_holds_back_commits_and_repairs_until_it_ends() {
    let w = world();
    w.repo.write("a.yaml", config_map("a", "1")).write("b.yaml", config_map("b", "1")).commit();
    w.sync(&[]).ok();
    w.commit("a.yaml", config_map("a", "2"));
    // A window that began with this minute and has six seconds to go.
    let now = chrono::Utc::now();
    let (schedule, seconds) = (now.format("%-M %-H * * %w").to_string(), now.timestamp() % 60 + 6);
    let windows = json!([{"kind": "deny", "schedule": schedule, "duration": format!("{seconds}s")}]);
    let mark = w.mark();
    let agent = w.daemon(&["--config", &w.config([w.document("app", hourly().with(json!({"windows": windows})))])]);
    let state = await_outcome(&agent, "app", "skipped");
    assert!(state["message"].as_str().unwrap().contains("opens at"), "{state}");
    set_value(&w, "b", "hotfix");
    agent.await_log("not repaired");
    assert!(w.object_writes(mark).is_empty() && w.list("events").is_empty(), "{:?}", w.writes(mark));
    agent.settle("app", "succeeded");
    assert_eq!((w.value("a"), w.value("b")), ("2".into(), "1".into()));
}

#[test]
fn a_pass_follows_when_an_object_left_terminating_is_gone() {
    let w = world();
    w.repo.write("a.yaml", config_map("a", "1")).write("b.yaml", config_map("b", "1")).commit();
    let agent = serving(&w, json!({}));
    w.edit_as("operator", "configmaps", "b", json!({"metadata": {"finalizers": ["example.com/slow"]}}));
    w.repo.remove("b.yaml").commit();
    until("the deletion", || !w.exists("configmaps", "b") && agent.state("app")["revision"] == w.repo.head());
    w.edit_as("operator", "configmaps", "b", json!({"metadata": {"finalizers": null}}));
    until("the ledger to let go of it", || w.run(&["status", "app", "-n", &w.ns, "-o", "json"]).objects().len() == 1);
}

#[test]
fn syncs_that_hang_or_wait_delay_no_other() {
    let w = world();
    w.repo.write("app/a.yaml", config_map("a", "1"));
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let mut syncs = vec![of_folder(&w, "app", json!({}))];
    for number in 0..10 {
        let (name, url) = (format!("waits{number}"), format!("git://{}/r{number}", silent.local_addr().unwrap()));
        w.repo.write(&format!("{name}/web.yaml"), deployment(&name, 1, "app:1"));
        syncs.push(of_folder(&w, &name, hourly().with(json!({"wait": true, "timeout": "1h"}))));
        syncs.push(w.document(&format!("hangs{number}"), json!({"source": {"repo": url}, "timeout": "1h"})));
    }
    w.repo.commit();
    let agent = w.daemon(&["--config", &w.config(syncs)]);
    until_within(Duration::from_secs(20), "every pass to start", || w.names("deployments").len() == 10);
    w.commit("app/a.yaml", config_map("a", "2"));
    until_within(Duration::from_secs(20), "the commit", || w.value("a") == "2");
    agent.stop().ok();
}

#[test]
fn observing_reports_each_difference_once_and_writes_nothing() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let mark = w.mark();
    let agent = serving(&w, json!({"mode": "observe", "interval": "200ms"}));
    let shows = |action: &str| until(action, || agent.state("app")["objects"][0]["action"] == action);
    shows("create");
    w.create("configmaps", config_map("a", "theirs"));
    shows("update");
    let passes = agent.metric("espalier_passes_total");
    until("two more passes", || agent.metric("espalier_passes_total") >= passes + 2.0);
    assert_eq!(agent.log().matches("differs from the source").count(), 2, "{}", agent.log());
    assert!(w.writes(mark).is_empty() && w.value("a") == "theirs");
}
