//! Rendering and comparing a whole Flux repository with no cluster, beside flux-local.

use std::collections::BTreeMap;
use std::env;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde_json::{Deserializer, Value, json};

use super::measure::{PATIENCE, SLOW_REPEATS, children_cpu, empty_cache, median, timed};
use super::results::Record;
use super::table::{CPU_SECONDS, FLUX_LOCAL};
use super::tree::{ROOT, Tree};
use crate::process::read_text;
use crate::{Edit, Invocation, World, tools};

const VERSION: &str = "8.4.0";
const NEW_RELEASE: &str = "second-release";

pub fn measure(w: &World, tree: Tree, record: &mut Record) {
    // An idle API server would take CPU from both tools, and neither needs it.
    w.plane.stop_server();
    w.unset_env("KUBECONFIG");
    let (program, flux) = (tools::from_pypi("flux-local", VERSION), tools::require("flux", "flux=2.8.8"));
    w.set_env("PATH", search_path_with(w, flux.parent().expect("a folder")));
    record.version(FLUX_LOCAL, VERSION);
    let _charts = tree.commit(w);

    let in_checkout = |invocation: Invocation| invocation.current_dir(&w.repo.path).timeout(PATIENCE);
    let espalier = |arguments: &[&str]| {
        let flags = ["--name", "prod", "--dir", ".", "--path", ROOT, "--expand", "--cache-dir", &empty_cache(w)];
        in_checkout(w.espalier(arguments).args(flags))
    };
    let flux_local = |arguments: &[&str]| in_checkout(w.tool(&program, arguments).args(["--no-skip-secrets"]));

    let render = || espalier(&["render"]).run().ok().out;
    let build = || flux_local(&["build", "all", ROOT, "--enable-helm"]).run().ok().out;
    let [ours, theirs] = compare("Render", record, &render, &build).map(|text| objects(w, &text));
    assert_eq!([ours.len(), theirs.len()], [tree.objects(); 2]);
    for (id, object) in &ours {
        assert_eq!(Some(object), theirs.get(id), "the tools disagree on {id}");
    }
    count_runs(w, "Render", record, render);

    tree.change(w, NEW_RELEASE);
    let our_diff = || espalier(&["diff", "--against", "HEAD~1"]).run().exits(1).out;
    // It has one command for what Kustomizations render, and another for what HelmReleases do.
    let their_diff = || {
        let flags = ["--all-namespaces", "--path", ROOT, "--branch-orig", "HEAD~1"];
        ["kustomizations", "helmreleases"].map(|kind| flux_local(&["diff", kind]).args(flags).run().ok().out).concat()
    };
    for diff in compare("Diff of one overlay", record, &our_diff, &their_diff) {
        assert_eq!(diff.matches(NEW_RELEASE).count(), 1, "{diff}");
    }
    count_runs(w, "Diff of one overlay", record, our_diff);
}

/// Records the time and CPU of both, which take turns, and returns what they printed.
fn compare(what: &str, record: &mut Record, ours: &dyn Fn() -> String, theirs: &dyn Fn() -> String) -> [String; 2] {
    let sample = |work: &dyn Fn() -> String| {
        let cpu = children_cpu();
        let (seconds, out) = timed(work);
        (seconds, children_cpu() - cpu, out)
    };
    let rounds: Vec<_> = (0..SLOW_REPEATS).map(|_| [ours, theirs].map(sample)).collect();
    let seconds = |tool: usize| median(rounds.iter().map(|round| round[tool].0));
    let cpu = |tool: usize| median(rounds.iter().map(|round| round[tool].1));
    record.beside(FLUX_LOCAL, what, seconds(0), seconds(1), "s");
    record.beside(FLUX_LOCAL, &format!("{what}: CPU"), cpu(0), cpu(1), CPU_SECONDS);
    rounds[0].clone().map(|(.., out)| out)
}

/// The objects of a YAML stream by kind and name, without Flux's documents and what the tools add or mask.
fn objects(w: &World, yaml: &str) -> BTreeMap<String, Value> {
    let convert = ["patch", "--local", "--filename=-", "--type=merge", "--patch={}", "--output=json"];
    let text = w.tool(tools::path("kubectl"), &convert).stdin(yaml).run().ok().out;
    let all = Deserializer::from_str(&text).into_iter::<Value>().map(|object| object.expect("kubectl's JSON"));
    let entry = |object: Value| {
        let id = format!("{} {} in {}", object["kind"], object["metadata"]["name"], object["metadata"]["namespace"]);
        let object = if object["kind"] == "Secret" { object.with(json!({"data": null})) } else { object };
        (id, object.with(json!({"metadata": null})))
    };
    all.filter(|object| !object["apiVersion"].to_string().contains("fluxcd.io")).map(entry).collect()
}

/// Runs `work` once more, with scripts in front of the renderers that note each call.
fn count_runs(w: &World, what: &str, record: &mut Record, work: impl Fn() -> String) {
    const RENDERS: [(&str, &str); 2] = [("kustomize", "build"), ("helm", "template")];
    let log = PathBuf::from(w.write("calls", ""));
    for (program, _) in RENDERS {
        let (log, real) = (log.display(), tools::path(program));
        let script = format!("#!/bin/sh\necho {program} \"$1\" >>'{log}'\nexec '{}' \"$@\"\n", real.display());
        let file = w.write(&format!("counting/{program}"), script);
        fs::set_permissions(file, Permissions::from_mode(0o755)).expect("a scratch file");
    }
    work();
    let calls = read_text(&log);
    for (program, verb) in RENDERS {
        let call = format!("{program} {verb}");
        record.add(&format!("{what}: runs of `{call}`"), calls.lines().filter(|line| *line == call).count() as f64, "");
    }
    fs::remove_dir_all(w.home.join("counting")).expect("a scratch folder");
}

/// The lab's `PATH`, with the counting scripts' folder before it and `folder` after it.
fn search_path_with(w: &World, folder: &Path) -> OsString {
    let usual = tools::search_path();
    let folders = [w.home.join("counting")].into_iter().chain(env::split_paths(&usual)).chain([folder.to_owned()]);
    env::join_paths(folders).expect("folders without a colon in their names")
}
