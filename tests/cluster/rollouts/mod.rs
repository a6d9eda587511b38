//! Waiting, order, hooks, rollback, and taking objects over from other deployers.

mod adopting;
mod expiring;
mod generated;
mod hooks;
mod making_room;
mod ordering;
mod releases;
mod waiting;

use espalier_lab::*;
use std::time::Duration;

/// Long enough for a pass that wrongly does not wait to have gone on.
const MOMENT: Duration = Duration::from_millis(700);

fn start(w: &World, flags: &[&str]) -> Running {
    w.pass("app").args(flags).spawn()
}

fn image(w: &World) -> Value {
    w.get("deployments", "web")["spec"]["template"]["spec"]["containers"][0]["image"].clone()
}

#[track_caller]
fn await_object(w: &World, resource: &str, name: &str) {
    until(&format!("{resource}/{name}"), || w.exists(resource, name));
}
