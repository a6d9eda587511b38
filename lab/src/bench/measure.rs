//! Clocks and probes that the scenarios share.

use std::path::Path;
use std::thread::{scope, sleep};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::process::read_text;
use crate::{Daemon, Plane, PlaneOptions, World, fleet};

/// The prefix of the namespaces that the measured program syncs.
pub const FLEET: &str = "fleet";
/// The daemon's polling interval, and so how long it is watched for every Sync to have one idle turn.
pub const POLL: Duration = Duration::from_secs(15);
/// Between looks at one object, and between looks at a whole report, which takes CPU from what is measured.
const QUICK_STEP: Duration = Duration::from_millis(3);
pub const SLOW_STEP: Duration = Duration::from_millis(150);
pub const PATIENCE: Duration = Duration::from_secs(900);
const TRIALS: usize = 7;
/// How many runs make a median, for quick work and for work that takes many seconds.
pub const REPEATS: usize = 5;
pub const SLOW_REPEATS: usize = 3;

/// A world on a control plane of its own.
pub fn new_world(program: &Path) -> World {
    let plane = Plane::start_with(PlaneOptions { controllers: "", durable: true, ..PlaneOptions::default() });
    let w = World::on(plane, program);
    // The administrator stays out of the audit log, which only runs that count requests should pay for.
    w.set_env("KUBECONFIG", w.plane.kubeconfig("admin"));
    w
}

/// Ends `w` first, so that its servers take no CPU from the next world.
pub fn renewed(w: World) -> World {
    let program = w.program.clone();
    drop(w);
    new_world(&program)
}

/// Repeats work that needs an empty cluster, in `w` and then in new worlds. `work` returns a sample and whatever it
/// leaves running. The last world and what runs in it are returned with the samples, to go on with.
pub fn afresh<S, R>(mut w: World, work: impl Fn(&World) -> (S, R)) -> (World, R, Vec<S>) {
    let mut samples = Vec::new();
    for _ in 1..SLOW_REPEATS {
        samples.push(work(&w).0);
        w = renewed(w);
    }
    let (sample, running) = work(&w);
    samples.push(sample);
    (w, running, samples)
}

/// A `--cache-dir` that no run has had, as on a CI runner.
pub fn empty_cache(w: &World) -> String {
    w.home.join(format!("cache-{:08x}", fastrand::u32(..))).display().to_string()
}

pub fn timed<T>(work: impl FnOnce() -> T) -> (f64, T) {
    let start = Instant::now();
    let result = work();
    (start.elapsed().as_secs_f64(), result)
}

pub fn median(samples: impl IntoIterator<Item = f64>) -> f64 {
    let mut samples: Vec<_> = samples.into_iter().collect();
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

/// The CPU seconds of all children that have ended so far.
pub fn children_cpu() -> f64 {
    cpu_times(std::process::id())[2..].iter().sum()
}

/// The CPU seconds of a running process, with those of its children that have ended.
pub fn cpu_of(pid: u32) -> f64 {
    cpu_times(pid).iter().sum()
}

/// utime, stime, cutime and cstime of proc_pid_stat(5), in seconds.
fn cpu_times(pid: u32) -> Vec<f64> {
    const TICKS_A_SECOND: f64 = 100.0;
    let stat = read_text(Path::new(&format!("/proc/{pid}/stat")));
    let after_name = stat.rsplit(')').next().unwrap_or_default().split_whitespace();
    after_name.skip(11).take(4).map(|ticks| ticks.parse::<f64>().expect("a number") / TICKS_A_SECOND).collect()
}

#[track_caller]
pub fn poll(what: &str, step: Duration, limit: Duration, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < limit, "after {limit:?}, still waiting for {what}");
        sleep(step);
    }
}

pub fn await_release(w: &World, app: usize, release: &str) {
    await_release_at(w, &fleet::config_path(app, FLEET), release);
}

/// Like [`await_release`], for the ConfigMap at this URL path.
pub fn await_release_at(w: &World, path: &str, release: &str) {
    let what = format!("release {release} in {path}");
    poll(&what, QUICK_STEP, Duration::from_secs(300), || w.api.get(path)["data"]["release"] == release);
}

/// The median of `trial` over apps spread through the fleet, with `rest` before each. Even apps are for `parity` 0.
pub fn trials(apps: usize, parity: usize, rest: Duration, trial: impl Fn(usize) -> f64) -> f64 {
    let chosen = (parity..apps).step_by(2 * (apps / 2 / TRIALS).max(1)).take(TRIALS);
    median(chosen.map(|app| {
        sleep(rest);
        trial(app)
    }))
}

/// Seconds from a hand edit until it is undone.
pub fn repair(w: &World, apps: usize, rest: Duration) -> f64 {
    trials(apps, 0, rest, |app| {
        w.api.patch(&fleet::config_path(app, FLEET), "kubectl-edit", &json!({"data": {"release": "edited"}}));
        timed(|| await_release(w, app, "0")).0
    })
}

/// Waits until these agents together report `count` Syncs as succeeded.
pub fn await_syncs(agents: &[&Daemon], count: usize) {
    let succeeded = |agent: &&Daemon| {
        let (status, text) = agent.get("/api/v1/syncs?replica=own");
        assert_eq!(status, 200, "the agent does not answer");
        let report: Value = serde_json::from_str(&text).expect("a report");
        report["syncs"].as_array().into_iter().flatten().filter(|sync| sync["outcome"] == "succeeded").count()
    };
    poll("every Sync to succeed", SLOW_STEP, PATIENCE, || agents.iter().map(succeeded).sum::<usize>() >= count);
}

/// How many requests the world's audited user makes during one polling interval.
pub fn idle_requests(w: &World) -> f64 {
    // Events and watches trail the last pass.
    sleep(Duration::from_secs(3));
    let mark = w.mark();
    sleep(POLL);
    w.requests(mark).len() as f64
}

/// A Sync of one folder of the world's repository.
pub fn sync_of(w: &World, name: &str, path: &str) -> Value {
    w.document(name, json!({"source": {"path": path}, "interval": format!("{}s", POLL.as_secs())}))
}

/// Calls `work` with each number below `count`, from many threads.
pub fn in_parallel(count: usize, work: impl Fn(usize) + Sync) {
    const THREADS: usize = 48;
    let work = &work;
    scope(|scope| {
        for first in 0..THREADS.min(count) {
            scope.spawn(move || (first..count).step_by(THREADS).for_each(work));
        }
    });
}

/// The fleet's namespaces, each of which is a folder under `apps`.
pub fn namespaces(apps: usize) -> Vec<String> {
    let mut names: Vec<_> = (0..apps).map(|app| fleet::namespace(app, FLEET)).collect();
    names.dedup();
    names
}

pub fn objects(apps: usize) -> usize {
    apps * 5 + namespaces(apps).len()
}
