//! The daemon on the monorepo, where a push concerns every Sync and changes one. Argo CD goes through the same trials.

use std::thread::sleep;
use std::time::Duration;

use super::agent::Hooked;
use super::measure::{PATIENCE, POLL, REPEATS, afresh, await_release_at, cpu_of, median, poll, timed};
use super::monorepo::Monorepo;
use super::results::Record;
use super::table::CPU_SECONDS;
use crate::{Process, World};

pub const FROM_NOTHING: &str = "Daemon: from nothing";

pub fn daemon(w: World, repo: Monorepo, record: &mut Record) {
    let (w, hooked, firsts) = afresh(w, |w| {
        repo.commit(w);
        Hooked::start(w, &repo.syncs(w))
    });
    record.add(FROM_NOTHING, median(firsts), "s");
    measure(&w, repo, &[&hooked.agent], record, |commit| hooked.push(&w, commit));

    let mark = w.mark();
    hooked.push(&w, &w.commit("README.md", "This file belongs to no Sync.\n"));
    sleep(POLL);
    let requests = w.requests(mark).iter().filter(|request| request.verb != "watch").count();
    // A low count means nothing if the commit went unseen.
    for name in repo.names() {
        hooked.agent.settle(&name, "succeeded");
    }
    record.add("Daemon: requests for a commit to a README", requests as f64, "");
}

/// Pushes changes to a tool that consists of `processes`. `announce` is given each commit.
pub fn measure(w: &World, repo: Monorepo, processes: &[&Process], record: &mut Record, announce: impl Fn(&str)) {
    let mut spent = cpu_at_rest(processes);
    let trial = |round| {
        let change = repo.change(w, round, REPEATS);
        let (seconds, ()) = timed(|| {
            announce(&change.commit);
            await_release_at(w, &change.config_path, &change.release);
        });
        // The work on the other folders goes on after the change has arrived.
        let before = std::mem::replace(&mut spent, cpu_at_rest(processes));
        (seconds, spent - before)
    };
    let (seconds, cpu): (Vec<_>, Vec<_>) = (0..REPEATS).map(trial).unzip();
    record.add("Daemon: push to applied", median(seconds), "s");
    record.add("Daemon: CPU a commit", median(cpu), CPU_SECONDS);
    record.add("Daemon: memory", processes.iter().map(|process| process.memory_mib("VmRSS")).sum(), "MiB");
}

/// The CPU seconds that `processes` have taken so far, once that number has all but stopped growing.
fn cpu_at_rest(processes: &[&Process]) -> f64 {
    const SPAN: Duration = Duration::from_secs(3);
    const IDLE_CPU_SECONDS: f64 = 0.15;
    let mut spent = f64::NEG_INFINITY;
    poll("the tool to come to rest", SPAN, PATIENCE, || {
        let before = std::mem::replace(&mut spent, processes.iter().map(|process| cpu_of(process.pid())).sum());
        spent - before < IDLE_CPU_SECONDS
    });
    spent
}
