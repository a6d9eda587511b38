//! SyncSets and promotion, on two control planes.

mod clusters;
mod generating;
mod promoting;
mod resources;
mod stages;

use crate::world;
use espalier_lab::*;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

/// The exit status of a run in which something waits.
const WAITING: i32 = 4;
/// Long enough for an idle daemon to do what it must not.
const A_WHILE: Duration = Duration::from_secs(2);

/// A world on each plane. The first runs espalier, with the contexts `near` and `far`.
fn two_worlds() -> (World, World) {
    static FAR: LazyLock<Arc<Plane>> =
        LazyLock::new(|| Plane::start_with(PlaneOptions { controllers: "", ..PlaneOptions::default() }));
    let w = world();
    let far = w.twin(FAR.clone());
    w.set_contexts([("near", w.kubeconfig()), ("far", far.kubeconfig())]);
    (w, far)
}

/// The SyncSet `fleet`, with `spec` merged over it.
fn set(w: &World, for_each: Value, name: &str, template: Value, spec: Value) -> Value {
    let template = json!({"metadata": {"name": name}, "spec": template});
    let own = json!({"source": {"repo": w.repo.url()}, "interval": "1s", "forEach": for_each, "template": template});
    manifest("espalier.dev/v1alpha1", "SyncSet", "fleet").within(&w.ns).with(json!({"spec": own.with(spec)}))
}

/// The Sync `staging` on the near cluster and `prod` on the far one, each for the folder of its name.
fn staged(w: &World, staging: Value, prod: Value) -> Value {
    let sites = json!([{"list": [{"env": "prod", "site": "far"}, {"env": "staging", "site": "near"}]}]);
    let template = json!({"source": {"path": "${env}"}, "cluster": {"context": "${site}"}});
    let stages = [json!({"match": {"env": "staging"}}).with(staging), json!({"match": {"env": "prod"}}).with(prod)];
    set(w, sites, "${env}", template, json!({"stages": stages}))
}

/// Commits a version of the Deployment `web` for both stages.
fn release(w: &World, version: u32) -> String {
    let web = |env| (format!("{env}/web.yaml"), deployment("web", 1, &format!("app:{version}")));
    w.repo.write_all(["staging", "prod"].map(web)).commit()
}

/// The version of a Deployment, or 0.
fn version_of(w: &World, name: &str) -> u32 {
    let image = &w.get("deployments", name)["spec"]["template"]["spec"]["containers"][0]["image"];
    image.as_str().map_or(0, |image| image.trim_start_matches("app:").parse().unwrap())
}

fn version(w: &World) -> u32 {
    version_of(w, "web")
}

#[track_caller]
fn await_version(w: &World, wanted: u32) {
    until(&format!("version {wanted}"), || version(w) == wanted);
}

#[track_caller]
fn once(w: &World, config: &str) -> Run {
    w.run(&["sync", "--once", "-o", "json", "--config", config])
}

#[track_caller]
fn command(w: &World, words: &[&str]) -> Run {
    w.espalier(words).args(["-n", &w.ns]).run()
}

/// The entry of the Sync `name`, or null.
fn entry(run: &Run, name: &str) -> Value {
    run.json()["syncs"].as_array().unwrap().iter().find(|sync| sync["name"] == name).cloned().unwrap_or_default()
}

/// Waits until the Sync's gate gives this reason for the newest commit.
#[track_caller]
fn await_wait(w: &World, agent: &Daemon, name: &str, words: &str) {
    let head = w.repo.head();
    until(&format!("{name} to wait with {words:?}"), || {
        let waiting = &agent.state(name)["waiting"];
        waiting["revision"] == head && waiting["message"].as_str().is_some_and(|it| it.contains(words))
    });
}
