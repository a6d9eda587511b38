//! The long-running agent.

mod drift;
mod lifecycle;
mod order;
mod repairs;
mod states;
mod status;
mod triggers;
mod watches;
mod writers;

pub use triggers::push;

use espalier_lab::*;
use std::time::Duration;

/// Long enough for an agent to have done what it should not.
const A_WHILE: Duration = Duration::from_millis(1200);

/// An agent with the one Sync `app`, after its first pass has succeeded.
#[track_caller]
fn serving(w: &World, spec: Value) -> Daemon {
    serving_with(w, spec, &[])
}

#[track_caller]
fn serving_with(w: &World, spec: Value, flags: &[&str]) -> Daemon {
    let agent = w.daemon(&[&["--config", &w.config([w.document("app", spec)])], flags].concat());
    agent.settle("app", "succeeded");
    agent
}

/// A Sync of the folder that has its name.
fn of_folder(w: &World, name: &str, spec: Value) -> Value {
    w.document(name, json!({"source": {"path": name}}).with(spec))
}

/// For a Sync whose polls cannot be what wakes it.
fn hourly() -> Value {
    json!({"interval": "1h"})
}

/// Waits until the agent has stopped asking the server anything, and returns that moment.
#[track_caller]
fn at_rest(w: &World) -> Mark {
    until("the agent to come to rest", || {
        let mark = w.mark();
        stays_true(Duration::from_millis(500), || w.requests(mark).is_empty())
    });
    w.mark()
}

fn set_value(w: &World, name: &str, value: &str) {
    w.edit("configmaps", name, json!({"data": {"value": value}}));
}

#[track_caller]
fn await_value(w: &World, name: &str, value: &str) {
    until(&format!("ConfigMap {name} to hold {value:?}"), || w.value(name) == value);
}

/// Edits the ConfigMap, and waits until it holds `value` again.
#[track_caller]
fn assert_repaired(w: &World, name: &str, value: &str) {
    set_value(w, name, "edited");
    await_value(w, name, value);
}

#[track_caller]
fn await_outcome(agent: &Daemon, name: &str, outcome: &str) -> Value {
    let mut state = Value::Null;
    until(&format!("Sync {name} to show as {outcome}"), || {
        state = agent.state(name);
        state["outcome"] == outcome && !state["finishedAt"].is_null()
    });
    state
}

/// A command about the Sync `app`.
#[track_caller]
fn command(w: &World, name: &str, flags: &[&str]) {
    w.run(&[&[name, "app", "-n", &w.ns], flags].concat()).ok();
}

/// Serves the repository over HTTP. `gate` sees each request first, and may block it or answer in Git's place.
fn forge(w: &World, gate: impl Fn(&Request) -> Option<Reply> + Send + Sync + 'static) -> Server {
    let home = w.home.clone();
    let server = Server::http(move |request| gate(request).unwrap_or_else(|| git_backend(&home, request)));
    w.repo.set_url(&format!("{}/repo", server.url));
    server
}
