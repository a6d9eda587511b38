//! What size costs: more objects, more Syncs, more strangers and more replicas.

use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::agent::{FROM_NOTHING, MEMORY, PEAK_MEMORY, REPAIR, idle_label};
use super::measure::{self, FLEET, await_syncs, in_parallel, sync_of, timed};
use super::passes::{Change, pass};
use super::results::Record;
use crate::{Daemon, Edit, World, config_map, config_maps, fleet, resource_path, until};

pub const SMALL_SYNC: usize = 4;

/// A daemon for the fleet, which is already applied, once it has shown that it watches.
fn watching_daemon(w: &World) -> Daemon {
    let agent = w.daemon(&["--name", FLEET, "--repo", &w.repo.url()]);
    await_syncs(&[&agent], 1);
    measure::repair(w, 1, Duration::from_secs(2));
    agent
}

pub fn large(w: &World, apps: usize, record: &mut Record) {
    record.add(FROM_NOTHING, pass(w, apps, FLEET, Change::FromNothing).seconds, "s");
    record.add("Nothing changed", pass(w, apps, FLEET, Change::Nothing).seconds, "s");
    let agent = watching_daemon(w);
    record.add(REPAIR, measure::repair(w, apps, Duration::from_secs(1)), "s");
    record.add("The daemon's peak memory", agent.memory_mib("VmHWM"), "MiB");
    time_pages(w, &agent, FLEET, record);
}

/// How long the console takes to answer.
fn time_pages(w: &World, agent: &Daemon, sync: &str, record: &mut Record) {
    let of_sync = format!("/?namespace={}&name={sync}", w.ns);
    for (page, route) in [("the list", "/"), ("a search", "/?find=configmap/1"), ("a Sync", &of_sync)] {
        let times = (0..5).map(|_| timed(|| assert_eq!(agent.get(route).0, 200)).0);
        record.add(&format!("The console: {page}"), measure::median(times), "s");
    }
}

/// Commits a folder of ConfigMaps for each of `count` Syncs, and returns the Syncs.
fn small_syncs(w: &World, count: usize) -> Vec<Value> {
    let names: Vec<_> = (0..count).map(|number| format!("s{number}")).collect();
    let file = |name: &String| (format!("{name}/objects.yaml"), config_maps(&format!("{name}-"), 0..SMALL_SYNC));
    w.repo.write_all(names.iter().map(file)).commit();
    names.iter().map(|name| sync_of(w, name, name)).collect()
}

pub fn many(w: &World, count: usize, record: &mut Record) {
    let config = w.config(small_syncs(w, count));
    w.set_env("KUBECONFIG", w.kubeconfig());
    let (seconds, agent) = timed(|| {
        let agent = w.daemon(&["--config", &config]);
        await_syncs(&[&agent], count);
        agent
    });
    assert_eq!(w.list("configmaps").len(), count * SMALL_SYNC);
    record.add(FROM_NOTHING, seconds, "s");
    record.add(&idle_label(), measure::idle_requests(w), "");
    record.add(MEMORY, agent.memory_mib("VmRSS"), "MiB");
    record.add(PEAK_MEMORY, agent.memory_mib("VmHWM"), "MiB");
    time_pages(w, &agent, "s0", record);
}

pub fn unowned(w: &World, apps: usize, strangers: usize, record: &mut Record) {
    pass(w, apps, FLEET, Change::FromNothing);
    let mut take = |when: &str| {
        record.add(&format!("Nothing changed, {when}"), pass(w, apps, FLEET, Change::Nothing).seconds, "s");
        record.add(&format!("The daemon's peak memory, {when}"), watching_daemon(w).memory_mib("VmHWM"), "MiB");
    };
    take("without them");
    // In the fleet's own namespaces and of one of its kinds, where they are hardest to ignore.
    in_parallel(strangers, |number| {
        let collection = resource_path("configmaps", &fleet::namespace(number % apps, FLEET), "");
        w.api.create(&collection, &config_map(&format!("stranger-{number}"), "1"));
    });
    // The server is still collecting its garbage.
    sleep(Duration::from_secs(2));
    take("with them");
}

pub fn replicas(w: &World, count: usize, record: &mut Record) {
    w.kubectl_with(&["apply", "--server-side", "--filename", "-"], w.run(&["install", "--crds-only"]).ok().out);
    until("the definition of Sync", || !w.get("syncs", "").is_null());
    for (replicas, what) in [(1, "One replica"), (2, "Two replicas"), (4, "Four replicas")] {
        let seconds = share(&World::on(w.plane.clone(), &w.program), replicas, count);
        record.add(what, count as f64 / seconds, "Syncs/s");
    }
}

/// Seconds from creating the first of `count` Sync resources until all have succeeded.
fn share(w: &World, replicas: usize, count: usize) -> f64 {
    w.set_env("KUBECONFIG", w.plane.kubeconfig("admin"));
    let _server = w.repo.serve();
    let syncs = small_syncs(w, count);
    let start = |number| w.daemon(&["--from-cluster", "--class", &w.ns, "--cache-dir", &format!("cache-{number}")]);
    let agents: Vec<_> = (0..replicas).map(start).collect();
    if replicas > 1 {
        agents.iter().for_each(|agent| agent.await_log(&format!("one of {replicas} replicas")));
    }
    let work = || {
        in_parallel(count, |number| {
            w.create("syncs", syncs[number].clone().with(json!({"spec": {"class": w.ns}})));
        });
        await_syncs(&agents.iter().collect::<Vec<_>>(), count);
    };
    let seconds = timed(work).0;
    assert_eq!(w.list("configmaps").len(), count * SMALL_SYNC);
    seconds
}
