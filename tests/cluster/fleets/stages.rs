//! `maxParallel`.

use super::*;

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
