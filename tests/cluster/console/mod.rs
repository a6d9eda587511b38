//! The console: its pages in a real browser, its API, its logins and `espalier ui`.

mod acting;
mod commands;
mod inspecting;
mod logins;
mod pages;
mod rights;
mod ui;

use crate::world;
use espalier_lab::*;

const EVERY_VERB: &str = "get reconcile suspend rollback promote approve";

/// The world's tenant is the console's user.
fn token(w: &World) -> String {
    format!("{}-token", w.tenant)
}

/// Gives the user these verbs on the named Syncs, or on all if none is named.
fn allow(w: &World, verbs: &str, names: &[&str]) {
    let verbs: Vec<_> = verbs.split(' ').collect();
    w.grant(
        &w.tenant,
        &w.ns,
        json!([{"apiGroups": ["espalier.dev"], "resources": ["syncs"], "verbs": verbs, "resourceNames": names}]),
    );
}

fn allow_reading(w: &World, resources: &[&str]) {
    w.grant(&w.tenant, &w.ns, json!([{"apiGroups": ["", "apps"], "resources": resources, "verbs": ["get", "list"]}]));
}

/// A Sync of the folder of its name.
fn sync(w: &World, name: &str, spec: Value) -> Value {
    w.document(name, json!({"source": {"path": name}}).with(spec))
}

fn serving(w: &World, syncs: impl Content) -> Daemon {
    w.daemon(&["--config", &w.config(syncs), "--token-login"])
}

/// The route of a Sync's page.
fn page_of(w: &World, name: &str, more: &str) -> String {
    format!("/?namespace={}&name={name}{more}", w.ns)
}

/// A GET as the user.
fn get(w: &World, agent: &Daemon, route: &str) -> Reply {
    http_send("GET", &format!("{}{route}", agent.url), &[("authorization", &format!("Bearer {}", token(w)))], b"")
        .unwrap()
}

/// Waits until a route has these words, and returns its text.
#[track_caller]
fn await_words(w: &World, agent: &Daemon, route: &str, words: &str) -> String {
    let (mut text, started) = (String::new(), std::time::Instant::now());
    until(words, || {
        text = get(w, agent, route).text();
        assert!(text.contains(words) || started.elapsed().as_secs() < 45, "no {words:?} in {}", content(&text));
        text.contains(words)
    });
    content(&text).into()
}

/// A page without its style and script.
fn content(page: &str) -> &str {
    page.split_once("<main").and_then(|(_, rest)| rest.split("</main>").next()).unwrap_or(page)
}

fn signed_in(w: &World, url: &str) -> Browser {
    let browser = Browser::start(w);
    browser.open(url).fill("token", &token(w)).click("Sign in with the token").shows("Sign out");
    browser
}

/// A command of the administrator, straight to the ledger.
#[track_caller]
fn command(w: &World, words: &[&str]) -> Run {
    w.espalier(words).args(["-n", &w.ns]).run().ok()
}

/// Each recorded action with its user, oldest first.
fn actions(w: &World, name: &str) -> Vec<String> {
    let history = command(w, &["history", name, "-o", "json"]).json();
    let line = |it: &Value| format!("{} {}", it["action"].as_str().unwrap(), it["by"].as_str().unwrap());
    history["actions"].as_array().unwrap().iter().rev().map(line).collect()
}

#[track_caller]
fn await_value(w: &World, name: &str, value: &str) {
    until(&format!("{name} to be {value}"), || w.value(name) == value);
}

/// The `name=value` of the first cookie that a reply sets.
fn cookie_of(reply: &Reply) -> String {
    reply.header("set-cookie").unwrap().split(';').next().unwrap().into()
}

/// The value of a form's hidden field.
fn hidden(page: &str, field: &str) -> String {
    page.split(&format!("name=\"{field}\" value=\""))
        .nth(1)
        .unwrap_or_else(|| panic!("{}", content(page)))
        .split('"')
        .next()
        .unwrap()
        .into()
}
