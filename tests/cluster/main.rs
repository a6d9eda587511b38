//! Runs the espalier binary against a real control plane, which all modules share.

mod applications;
mod artifacts;
mod charts;
mod children;
mod commands_ledger;
mod commands_passes;
mod commands_usage;
mod connecting;
mod console;
mod daemon;
mod demo;
mod fleets;
mod flux;
mod git;
mod git_https;
mod git_proxy;
mod git_signatures;
mod git_ssh;
mod import;
mod in_cluster;
mod lab;
mod metrics;
mod notify;
mod once;
mod overlays;
mod pipelines;
mod policies;
mod promises;
mod render;
mod rollouts;
mod shipping;
mod tutorial;
mod verdicts;

use espalier_lab::{Plane, World};

const ESPALIER: &str = env!("CARGO_BIN_EXE_espalier");

/// A namespace, repository and home folder of the test's own, on the shared plane.
fn world() -> World {
    World::new(ESPALIER)
}

/// The same on a plane of its own, for a test that would disturb the others. It costs five seconds of two cores.
fn private_world() -> World {
    World::on(Plane::start(), ESPALIER)
}
