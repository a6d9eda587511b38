//! The daemon, with a Sync for each namespace of the fleet. Argo CD goes through the same trials.

use std::time::Duration;

use serde_json::{Value, json};

use super::measure::{self, FLEET, POLL, await_release, await_syncs, namespaces, sync_of, timed};
use super::results::Record;
use crate::{Daemon, World, fleet, free_port, http_send};

pub const FROM_NOTHING: &str = "From nothing";
pub const MEMORY: &str = "Memory";
pub const PEAK_MEMORY: &str = "Peak memory";
pub const REPAIR: &str = "Hand edit to repaired";

/// Times pushes and hand edits, with `rest` between them. `announce` is given a namespace and the commit to it.
pub fn reactions(w: &World, apps: usize, rest: Duration, record: &mut Record, announce: impl Fn(&str, &str)) {
    let push = measure::trials(apps, 1, rest, |app| {
        let commit = w.repo.write_all([fleet::app(app, FLEET, 1)]).commit();
        let deliver = || {
            announce(&fleet::namespace(app, FLEET), &commit);
            await_release(w, app, "1");
        };
        timed(deliver).0
    });
    record.add("Push to applied", push, "s");
    record.add(REPAIR, measure::repair(w, apps, rest), "s");
}

pub fn idle_label() -> String {
    format!("Requests in {} idle seconds, with one poll of Git", POLL.as_secs())
}

/// A daemon that takes push webhooks. It acts as the audited user.
pub struct Hooked {
    pub agent: Daemon,
    address: String,
}

impl Hooked {
    /// Starts it, and returns the seconds until all of `syncs` have succeeded.
    pub fn start(w: &World, syncs: &[Value]) -> (f64, Self) {
        let (config, secret) = (w.config(syncs), w.write("hook-secret", "bench"));
        let address = format!("127.0.0.1:{}", free_port());
        w.set_env("KUBECONFIG", w.kubeconfig());
        timed(|| {
            let agent =
                w.daemon(&["--config", &config, "--webhook-listen", &address, "--webhook-secret-file", &secret]);
            await_syncs(&[&agent], syncs.len());
            Self { agent, address }
        })
    }

    /// Tells it of `commit`, as GitLab would.
    pub fn push(&self, w: &World, commit: &str) {
        let push = json!({"ref": "refs/heads/main", "after": commit, "project": {"git_http_url": w.repo.url()}});
        let headers =
            [("x-gitlab-event", "Push Hook"), ("x-gitlab-token", "bench"), ("content-type", "application/json")];
        let url = format!("http://{}/hooks/git", self.address);
        let reply = http_send("POST", &url, &headers, push.to_string().as_bytes());
        assert!(reply.as_ref().is_some_and(|reply| reply.status < 300), "the push was refused: {reply:?}");
    }
}

pub fn daemon(w: &World, apps: usize, record: &mut Record) {
    w.repo.write_all(fleet::files(apps, FLEET)).commit();
    let syncs: Vec<_> = namespaces(apps).iter().map(|name| sync_of(w, name, &format!("apps/{name}"))).collect();
    let (seconds, hooked) = Hooked::start(w, &syncs);
    record.add(FROM_NOTHING, seconds, "s");
    record.add(&idle_label(), measure::idle_requests(w), "");
    reactions(w, apps, Duration::from_secs(1), record, |_, commit| hooked.push(w, commit));
    record.add(MEMORY, hooked.agent.memory_mib("VmRSS"), "MiB");
    record.add(PEAK_MEMORY, hooked.agent.memory_mib("VmHWM"), "MiB");
}
