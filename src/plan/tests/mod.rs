//! Tests of the planner, fed with manifests.

mod cascade;
mod fields;
mod leftovers;
mod manifests;
mod model;
mod namesakes;
mod projects;
mod pruning;
mod releases;

use super::prepare::{self, Context};
use super::{DesiredSet, body};
use crate::health::HealthChecker;
use crate::model::ledger::Entries;
use crate::model::{Discovery, Manifest, Meta, Owner, Policy, Position, Rendered, SyncError};
use serde_json::{Value, json};

fn policy() -> Policy {
    Policy::new(Owner::sync("shop", "app"))
}

fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

fn config_map(name: &str) -> Value {
    object("v1", "ConfigMap", name)
}

fn annotated(mut object: Value, key: &str, value: &str) -> Value {
    object["metadata"]["annotations"][key] = value.into();
    object
}

fn try_prepare(objects: &[Value], policy: &Policy) -> Result<DesiredSet, Vec<SyncError>> {
    let manifest = |(at, object)| Manifest::new(object, Position { file: "all.yaml".into(), line: at as u32 + 1 });
    let rendered = Rendered { manifests: objects.iter().enumerate().map(manifest).collect(), ..Rendered::default() };
    let context = Context {
        policy,
        discovery: &Discovery::default(),
        entries: &Entries::new(),
        health_checker: &HealthChecker::default(),
    };
    prepare::prepare(&rendered, &context)
}

fn prepare(objects: &[Value], policy: &Policy) -> DesiredSet {
    try_prepare(objects, policy).unwrap()
}

/// The metadata that applying this body would leave.
fn applied(body: &Value, uid: &str) -> Meta {
    Meta { uid: uid.into(), resource_version: "1".into(), ..body::metadata(body).unwrap() }
}
