//! Single passes over the monorepo, as a CI job makes them, beside a shell loop that has its own copy.

use super::agent::FROM_NOTHING;
use super::measure::{PATIENCE, REPEATS, afresh, empty_cache, median, timed};
use super::monorepo::Monorepo;
use super::results::Record;
use super::table::SHELL_LOOP;
use crate::{Run, World, namespace};

const LOOP_NAMESPACE: &str = "loop";
const LOOP: &str = r#"
for folder in apps/"$1"/*; do
  if [ -e "$folder/Chart.yaml" ]; then
    helm template "${folder##*/}" "$folder" --namespace "$1"
  else
    kustomize build "$folder"
  fi | kubectl apply --server-side --filename - || exit
done
"#;

/// Returns the last world that it used.
pub fn measure(w: World, repo: Monorepo, record: &mut Record) -> World {
    let (w, (), firsts) = afresh(w, |w| (from_nothing(w, repo), ()));
    let (ours, theirs): (Vec<_>, Vec<_>) = firsts.into_iter().unzip();
    record.beside(SHELL_LOOP, FROM_NOTHING, median(ours), median(theirs), "s");

    // The loop renders and sends every folder whatever has changed, so its repeats stand for both cases.
    let theirs = median((0..REPEATS).map(|_| shell_loop(&w, repo)));
    record.beside(SHELL_LOOP, "Nothing changed", median((0..REPEATS).map(|_| pass(&w, repo).0)), theirs, "s");
    let one_change = |round| {
        let change = repo.change(&w, round, REPEATS);
        let seconds = pass(&w, repo).0;
        assert_eq!(w.api.get(&change.config_path)["data"]["release"], change.release);
        seconds
    };
    record.beside(SHELL_LOOP, "One overlay changed", median((0..REPEATS).map(one_change)), theirs, "s");

    // Counted in passes of their own, so that the audit log slows no timed run.
    w.set_env("KUBECONFIG", w.kubeconfig());
    let requests = |_| {
        let mark = w.mark();
        pass(&w, repo);
        w.requests(mark).len() as f64
    };
    record.add("Nothing changed: requests", median((0..REPEATS).map(requests)), "");
    w
}

/// The seconds of espalier, and of the loop.
fn from_nothing(w: &World, repo: Monorepo) -> (f64, f64) {
    w.create("namespaces", namespace(LOOP_NAMESPACE));
    for (path, text) in repo.files(LOOP_NAMESPACE) {
        w.write(&path, text);
    }
    let theirs = shell_loop(w, repo);
    repo.commit(w);
    let (ours, run) = pass(w, repo);
    let report = run.json();
    let syncs = report["syncs"].as_array().into_iter().flatten();
    let objects = syncs.filter_map(|sync| sync["objects"].as_array()).flatten();
    assert_eq!(objects.filter(|object| object["action"] == "create").count(), repo.objects());
    (ours, theirs)
}

fn pass(w: &World, repo: Monorepo) -> (f64, Run) {
    let (config, cache) = (w.config(repo.syncs(w)), empty_cache(w));
    let sync = w.espalier(&["sync", "--once", "-o", "json", "--config", &config, "--cache-dir", &cache]);
    timed(|| sync.timeout(PATIENCE).run().ok())
}

fn shell_loop(w: &World, repo: Monorepo) -> f64 {
    let (seconds, run) = timed(|| w.tool("sh", &["-c", LOOP, "sh", LOOP_NAMESPACE]).timeout(PATIENCE).run());
    assert_eq!(run.ok().out.lines().count(), repo.objects());
    seconds
}
