//! `maxParallel`.

use super::*;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

const SITES: [&str; 3] = ["a", "b", "c"];

/// One stage of three Syncs, each with a Deployment of its name, that roll out one at a time.
fn one_at_a_time(w: &World) -> String {
    let for_each = json!([{"list": SITES.map(|site| json!({"site": site}))}]);
    let template = json!({"source": {"path": "app"}, "substitute": {"vars": {"site": "${site}"}}});
    w.config(set(w, for_each, "${site}", template, json!({"stages": [{"match": {}, "maxParallel": 1}]})))
}

fn commit(w: &World, version: u32) {
    w.commit("app/web.yaml", deployment("${site}", 1, &format!("app:{version}")));
}

fn at(w: &World, version: u32) -> Vec<&'static str> {
    SITES.into_iter().filter(|site| version_of(w, site) == version).collect()
}

/// Makes each healthy as it gets the version, and sees that no other has it early.
fn roll_all_out(w: &World, version: u32, mut step: impl FnMut()) {
    for count in 1..=SITES.len() {
        until("the next rollout", || {
            step();
            at(w, version).len() >= count
        });
        step();
        let started = at(w, version);
        assert_eq!(started.len(), count);
        started.iter().for_each(|site| w.roll_out(site, true));
    }
}

#[test]
fn the_daemon_stops_a_stage_at_its_first_failure_and_remembers_that() {
    let w = world();
    commit(&w, 1);
    let config = one_at_a_time(&w);
    let agent = w.daemon(&["--config", &config]);
    roll_all_out(&w, 1, || std::thread::sleep(Duration::from_millis(300)));

    commit(&w, 2);
    until("the first rollout", || !at(&w, 2).is_empty());
    let (first, other) = (at(&w, 2)[0], at(&w, 1)[0]);
    w.roll_out(first, false);
    await_wait(&w, &agent, other, "has failed, which stops its stage");
    agent.stop().ok();
    let agent = w.daemon(&["--config", &config]);
    commit(&w, 3);
    await_wait(&w, &agent, other, "waits");
    holds_for(A_WHILE, "the others to stay", || at(&w, 1).len() == 2);
    roll_all_out(&w, 3, || std::thread::sleep(Duration::from_millis(300)));
}

#[test]
fn single_runs_keep_to_the_limit_and_a_suspended_failure_lets_the_rest_go_on() {
    let w = world();
    commit(&w, 1);
    let config = one_at_a_time(&w);
    roll_all_out(&w, 1, || drop(once(&w, &config)));

    commit(&w, 2);
    once(&w, &config).exits(WAITING);
    let first = at(&w, 2)[0];
    w.roll_out(first, false);
    once(&w, &config).says("has failed, which stops its stage");
    assert_eq!(at(&w, 2), [first]);
    command(&w, &["suspend", first]).ok();
    once(&w, &config).exits(WAITING);
    assert_eq!(at(&w, 2).len(), 2);
}

/// The same stage with a folder for each Sync, all of them applied.
fn applied_in_folders(w: &World) -> String {
    let for_each = json!([{"list": SITES.map(|site| json!({"site": site}))}]);
    let stages = json!({"stages": [{"match": {}, "maxParallel": 1}]});
    let config = w.config(set(w, for_each, "${site}", json!({"source": {"path": "${site}"}}), stages));
    w.repo.write_all(SITES.map(|site| (format!("{site}/map.yaml"), config_map(site, "1")))).commit();
    once(w, &config).ok();
    config
}

#[test]
fn a_commit_that_cannot_be_rendered_does_not_end_a_failure() {
    let w = world();
    let config = applied_in_folders(&w);
    w.commit("a/web.yaml", deployment("a", -1, "app:1"));
    once(&w, &config).failed();
    w.repo.write("a/web.yaml", "a: [").write("b/map.yaml", config_map("b", "2")).commit();
    for _ in 0..2 {
        once(&w, &config).failed().says("has failed, which stops its stage");
    }
    assert_eq!(w.value("b"), "1");
    w.repo.remove("a/web.yaml").commit();
    once(&w, &config).ok();
    assert_eq!(w.value("b"), "2");
}

#[test]
fn a_closed_window_does_not_end_a_failure() {
    let w = world();
    let config = applied_in_folders(&w);
    w.commit("a/web.yaml", deployment("a", 1, "app:1"));
    once(&w, &config);
    w.roll_out("a", true);
    once(&w, &config).ok();
    w.roll_out("a", false);
    once(&w, &config);
    let sites = SITES.map(|site| json!({"site": site, "closed": if site == "a" { "* * * * *" } else { "0 0 29 2 *" }}));
    let windows = json!([{"kind": "deny", "schedule": "${closed}", "duration": "2m"}]);
    let (template, stages) =
        (json!({"source": {"path": "${site}"}, "windows": windows}), json!([{"match": {}, "maxParallel": 1}]));
    let config = w.config(set(&w, json!([{"list": sites}]), "${site}", template, json!({"stages": stages})));
    w.commit("b/map.yaml", config_map("b", "2"));
    once(&w, &config).says("has failed, which stops its stage");
    assert_eq!(w.value("b"), "1");
}

#[test]
fn a_release_that_degrades_after_it_was_healthy_stops_its_stage_until_it_recovers() {
    let w = world();
    let agent = w.daemon(&["--config", &applied_in_folders(&w)]);
    let is_shown = |words: &str| agent.get(&format!("/api/v1/syncs/{}/a", w.ns)).1.contains(words);
    w.commit("a/web.yaml", deployment("a", 1, "app:1"));
    until("the rollout", || version_of(&w, "a") == 1);
    w.roll_out("a", true);
    w.commit("c/map.yaml", config_map("c", "2"));
    until("the next turn", || w.value("c") == "2");
    w.roll_out("a", false);
    until("the relapse", || is_shown("degraded"));
    w.commit("b/map.yaml", config_map("b", "2"));
    await_wait(&w, &agent, "b", "has failed, which stops its stage");
    w.roll_out("a", true);
    until("the stage to go on", || w.value("b") == "2");
}

#[test]
fn a_fallback_keeps_its_stage_stopped_while_a_newer_commit_waits() {
    let w = world();
    let for_each = json!([{"list": SITES.map(|site| json!({"site": site}))}]);
    let template = json!({"source": {"path": "${site}"}, "rollbackOnFailure": true, "timeout": "3s"});
    let stages = json!({"stages": [{"match": {"site": "a"}}, {"match": {}, "maxParallel": 1}]});
    let config = w.config(set(&w, for_each, "${site}", template, stages));
    w.repo.write_all(SITES.map(|site| (format!("{site}/map.yaml"), config_map(site, "1")))).commit();
    once(&w, &config).ok();
    w.repo.write_all(["b", "c"].map(|site| (format!("{site}/web.yaml"), deployment(site, 1, "app:2")))).commit();
    once(&w, &config).failed();
    let untouched = entry(&once(&w, &config).failed(), "b")["outcome"] == "failed";
    let untouched = if untouched { "c" } else { "b" };

    command(&w, &["suspend", "a"]).ok();
    w.repo.write_all(SITES.map(|site| (format!("{site}/map.yaml"), config_map(site, "3")))).commit();
    once(&w, &config).failed();
    command(&w, &["resume", "a"]).ok();
    w.commit("a/web.yaml", deployment("a", -1, "app:4"));
    once(&w, &config).failed().says("stops its stage");
    assert_eq!(version_of(&w, untouched), 0);
}

#[test]
fn a_failure_on_a_slow_cluster_still_stops_its_stage() {
    let (w, far) = two_worlds();
    let for_each = json!([{"list": [{"site": "far"}, {"site": "near"}]}]);
    let template = json!({"source": {"path": "${site}"}, "cluster": {"context": "${site}"}});
    let config = w.config(set(&w, for_each, "${site}", template, json!({"stages": [{"match": {}, "maxParallel": 1}]})));
    w.repo.write_all(["far", "near"].map(|site| (format!("{site}/a.yaml"), config_map("a", "1")))).commit();
    once(&w, &config).ok();
    w.commit("far/web.yaml", deployment("web", 1, "app:1"));
    once(&w, &config).ok();
    far.roll_out("web", false);

    let answers_from = std::time::Instant::now() + Duration::from_secs(4);
    let proxy = far.proxy(move |_| {
        std::thread::sleep(answers_from.saturating_duration_since(std::time::Instant::now()));
        Answer::Forward
    });
    w.set_contexts([("near", w.kubeconfig()), ("far", proxy.kubeconfig.clone())]);
    w.commit("near/a.yaml", config_map("a", "2"));
    once(&w, &config).says("stops its stage");
    assert_eq!(w.value("a"), "1");
}

/// One stage of a Sync on each cluster, one at a time. The switch cuts the way to the far one.
fn behind_a_switch(w: &World, far: &World) -> (String, Proxy, Arc<AtomicBool>) {
    let is_cut = Arc::new(AtomicBool::new(false));
    let switch = is_cut.clone();
    let proxy = far.proxy(move |_| if is_cut.load(SeqCst) { Answer::Cut } else { Answer::Forward });
    w.set_contexts([("near", w.kubeconfig()), ("far", proxy.kubeconfig.clone())]);
    w.repo.write_all(["far", "near"].map(|site| (format!("{site}/a.yaml"), config_map("a", "1")))).commit();
    let for_each = json!([{"list": [{"site": "far"}, {"site": "near"}]}]);
    let template = json!({"source": {"path": "${site}"}, "cluster": {"context": "${site}"}});
    let stages = json!({"stages": [{"match": {}, "maxParallel": 1}]});
    (w.config(set(w, for_each, "${site}", template, stages)), proxy, switch)
}

#[test]
fn a_rollout_gives_up_its_place_while_its_cluster_is_lost_and_a_failure_does_not() {
    let (w, far) = two_worlds();
    let (config, proxy, is_cut) = behind_a_switch(&w, &far);
    once(&w, &config).ok();
    let agent = w.daemon(&["--config", &config]);
    w.commit("far/web.yaml", deployment("web", 1, "app:1"));
    await_version(&far, 1);
    w.commit("near/a.yaml", config_map("a", "2"));
    await_wait(&w, &agent, "near", "/far is rolling out");
    is_cut.store(true, SeqCst);
    proxy.cut_watches();
    until("the near cluster", || w.value("a") == "2");
    agent.stop().ok();

    is_cut.store(false, SeqCst);
    far.roll_out("web", false);
    once(&w, &config);
    is_cut.store(true, SeqCst);
    w.commit("near/a.yaml", config_map("a", "3"));
    let agent = w.daemon(&["--config", &config]);
    await_wait(&w, &agent, "near", "/far has failed");
    assert_eq!(w.value("a"), "2");
}

#[test]
fn no_stage_waits_for_a_silent_cluster_that_was_at_rest() {
    let (w, far) = two_worlds();
    let (config, _first, _) = behind_a_switch(&w, &far);
    once(&w, &config).ok();
    let proxy = far.proxy(|_| Answer::Stall);
    w.set_contexts([("near", w.kubeconfig()), ("far", proxy.kubeconfig.clone())]);
    w.commit("near/a.yaml", config_map("a", "2"));
    let agent = w.daemon(&["--config", &config]);
    until("the near cluster", || {
        assert_eq!(agent.state("near")["waiting"], Value::Null);
        w.value("a") == "2"
    });
}
