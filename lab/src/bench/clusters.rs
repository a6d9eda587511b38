//! What a fleet costs: one SyncSet for many apps on several control planes.

use std::thread::sleep;
use std::time::Duration;

use serde_json::json;

use super::agent::{FROM_NOTHING, MEMORY, PEAK_MEMORY, idle_label};
use super::measure::{POLL, await_syncs, timed};
use super::results::Record;
use super::scale::SMALL_SYNC;
use crate::{Daemon, Edit, Plane, PlaneOptions, World, config_maps, manifest};

/// Each takes about 300 MiB, and together they keep one of two cores busy while idle.
pub const PLANES: usize = 10;

pub fn fleet(w: &World, count: usize, record: &mut Record) {
    let start = |_| w.twin(Plane::start_with(PlaneOptions { controllers: "", ..PlaneOptions::default() }));
    let others: Vec<_> = (1..PLANES).map(start).collect();
    let clusters: Vec<_> = [w].into_iter().chain(&others).collect();
    w.set_contexts(clusters.iter().enumerate().map(|(at, it)| (format!("c{at}"), it.kubeconfig())));
    let apps = count / PLANES;
    let app = |app| (format!("apps/a{app}/objects.yaml"), config_maps(&format!("a{app}-"), 0..SMALL_SYNC));
    w.repo.write_all((0..apps).map(app)).commit();

    let (seconds, agent) = timed(|| serve(w, "apps/*", apps, PLANES));
    assert!(clusters.iter().all(|it| it.list("configmaps").len() == apps * SMALL_SYNC));
    record.add(FROM_NOTHING, seconds, "s");
    // Events and watches trail the last pass, and its connections stay open for a minute.
    sleep(Duration::from_secs(65));
    let marks: Vec<_> = clusters.iter().map(|it| (it, it.mark())).collect();
    sleep(POLL);
    let requests: Vec<_> = marks.into_iter().flat_map(|(it, mark)| it.requests(mark)).collect();
    requests.iter().for_each(|request| println!("  while idle: {request:?}"));
    record.add(&idle_label(), requests.len() as f64, "");
    record.add(MEMORY, agent.memory_mib("VmRSS"), "MiB");
    record.add(PEAK_MEMORY, agent.memory_mib("VmHWM"), "MiB");
    agent.stop();

    // With one app, what grows is the cost of the clusters alone.
    w.repo.write("single/one/objects.yaml", config_maps("one-", 0..SMALL_SYNC)).commit();
    let [few, all] = [2, PLANES].map(|clusters| serve(w, "single/*", 1, clusters).memory_mib("VmRSS"));
    record.add("Memory for each further cluster", (all - few) / (PLANES - 2) as f64, "MiB");
}

/// A daemon, once all its Syncs have succeeded. The first cluster is the first stage, and the others are the second.
fn serve(w: &World, folders: &str, apps: usize, clusters: usize) -> Daemon {
    let clusters: Vec<_> = (0..clusters).map(|at| json!({"cluster": format!("c{at}")})).collect();
    let spec = json!({
        "source": {"repo": w.repo.url()},
        "interval": format!("{}s", POLL.as_secs()),
        "forEach": [{"list": clusters}, {"folders": folders}],
        "template": {
            "metadata": {"name": "${folderName}-${cluster}"},
            "spec": {"source": {"path": "${folder}"}, "cluster": {"context": "${cluster}"}},
        },
        "stages": [{"match": {"cluster": "c0"}}, {"match": {}}],
    });
    let set = manifest("espalier.dev/v1alpha1", "SyncSet", folders.trim_end_matches("/*")).within(&w.ns);
    let agent = w.daemon(&["--config", &w.config(set.with(json!({"spec": spec})))]);
    await_syncs(&[&agent], apps * clusters.len() + 1);
    agent
}
