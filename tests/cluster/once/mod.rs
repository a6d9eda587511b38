//! One pass from Git to the cluster: `sync --once`, `diff`, `status` and `delete`.

mod admission;
mod applying;
mod cost;
mod custom_resources;
mod dependants;
mod diff;
mod fields;
mod holds;
mod keeping;
mod leftovers;
mod like_kubectl;
mod managers;
mod namespaces;
mod ownership;
mod pass;
mod pruning;
mod recalling;
mod recreating;
mod rejections;
mod secrets;
mod services;
mod settling;

use espalier_lab::*;

const KEEP: &str = "espalier.dev/keep";
const ORIGIN: &str = "espalier.dev/origin";
const RBAC: &str = "rbac.authorization.k8s.io/v1";

/// Commits an object that stays, so that removing the others does not leave the source empty.
fn anchor(w: &World) -> &Repo {
    w.repo.write("anchor.yaml", config_map("anchor", "1"))
}

fn widgets(w: &World) -> String {
    format!("{}/v1/widgets", w.group())
}

/// The first container of a live Deployment.
fn container(w: &World, name: &str) -> Value {
    w.get("deployments", name)["spec"]["template"]["spec"]["containers"][0].take()
}

/// A Deployment whose one container also has these fields.
fn deployment_with(name: &str, fields: Value) -> Value {
    let container = json!({"name": "app", "image": "app:1"}).with(fields);
    deployment(name, 1, "").with(json!({"spec": {"template": {"spec": {"containers": [container]}}}}))
}

#[track_caller]
fn assert_no_object_written(w: &World, since: Mark) {
    let writes = w.object_writes(since);
    assert!(writes.is_empty(), "expected no write to an object: {writes:#?}");
}

/// Another pass changes nothing, whether it trusts the fingerprints or asks the server; and `diff` agrees.
#[track_caller]
fn assert_settled(w: &World) {
    let mark = w.mark();
    for flags in [&[][..], &["--full"]] {
        let run = w.sync(flags).ok();
        assert!(run.objects().iter().all(|object| object["action"] == "unchanged"), "{run:?}");
    }
    w.diff(&[]).ok();
    assert_no_object_written(w, mark);
}
