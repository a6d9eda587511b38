//! The settings that Flux's and Argo CD's documents translate to.

mod beside;
mod fields;
mod health_checks;
mod on_change;
mod on_request;

use crate::world;
use espalier_lab::*;

fn command(w: &World, verb: &str, flags: &[&str]) -> Run {
    w.run(&[&[verb, "app", "-n", &w.ns], flags].concat())
}

fn status(w: &World) -> Run {
    command(w, "status", &["-o", "json"])
}

fn diff_with(w: &World, spec: &Value) -> Run {
    w.run(&["diff", "-o", "json", "--config", &w.config([w.document("app", spec.clone())])])
}

fn serving(w: &World, spec: Value) -> Daemon {
    let agent = w.daemon(&["--config", &w.config([w.document("app", spec)])]);
    agent.settle("app", "succeeded");
    agent
}

fn set_value(w: &World, name: &str, value: &str) {
    w.edit("configmaps", name, json!({"data": {"value": value}}));
}

/// A pass that must write no object.
#[track_caller]
fn quiet_pass(w: &World, spec: &Value) -> Run {
    let mark = w.mark();
    let run = w.sync_with(spec.clone());
    let written = w.object_writes(mark);
    assert!(written.is_empty(), "{written:#?} {run:?}");
    run
}
