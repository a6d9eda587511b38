//! The shipped pipelines: their scripts are run as a CI runner would run them.

use crate::shipping::{shipped, text_of};
use crate::{ESPALIER, world};
use espalier_lab::*;
use std::path::Path;
use std::process::Command;

/// A repository whose head adds the ConfigMap `b` to a child's folder in `origin/main`, and a runner with no kubeconfig.
fn runner(variables: &Value) -> (World, String) {
    let w = world();
    let source = json!({"kind": "GitRepository", "name": "flux-system"});
    let child = json!({"spec": {"interval": "10m", "path": "apps", "prune": true, "sourceRef": source}});
    w.repo.write(
        "deploy/prod/apps.yaml",
        manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "apps").with(child),
    );
    let base = w.commit("apps/a.yaml", config_map("a", "1"));
    w.repo.git(&["update-ref", "refs/remotes/origin/main", &base]);
    w.repo.git(&["checkout", "-q", "--detach"]);
    w.commit("apps/b.yaml", config_map("b", "from-the-branch"));
    for (name, value) in variables.as_object().unwrap() {
        w.set_env(name, if name.ends_with("NAMESPACE") { &w.ns } else { value.as_str().unwrap() });
    }
    let folders = [Path::new(ESPALIER).parent().unwrap().as_os_str().to_owned(), tools::search_path()];
    w.set_env("PATH", folders.join(":".as_ref()));
    w.unset_env("KUBECONFIG");
    (w, base)
}

fn step(w: &World, script: &Value) -> Run {
    w.tool("bash", &["-e", "-c", script.as_str().unwrap()]).current_dir(&w.repo.path).run()
}

#[test]
fn the_github_workflow_passes_actionlint_and_its_steps_compare_and_sync() {
    output_of(Command::new(tools::require("actionlint", "actionlint")).arg(shipped("examples/ci/github.yml")));
    let workflow: Value = serde_yaml::from_str(&text_of("examples/ci/github.yml")).unwrap();
    let script = |job: &str, name: &str| {
        &workflow["jobs"][job]["steps"].as_array().unwrap().iter().find(|step| step["name"] == name).unwrap()["run"]
    };
    let (w, _) = runner(&workflow["env"]);
    w.set_env("RUNNER_TEMP", &w.home);
    w.set_env("GITHUB_BASE_REF", "main");
    w.set_env("GITHUB_STEP_SUMMARY", w.home.join("summary"));
    step(&w, script("diff", "Compare")).ok();
    assert!(std::fs::read_to_string(w.home.join("summary")).unwrap().contains("from-the-branch"));

    w.set_env("KUBECONFIG_YAML", std::fs::read_to_string(w.kubeconfig()).unwrap());
    step(&w, script("sync", "Sync")).ok();
    assert_eq!(w.value("b"), "from-the-branch");
    w.commit("apps/b.yaml", "kind: [");
    step(&w, script("diff", "Compare")).failed().says("b.yaml");
}

#[test]
fn the_gitlab_pipelines_jobs_compare_comment_and_sync() {
    let pipeline: Value = serde_yaml::from_str(&text_of("examples/ci/gitlab.yml")).unwrap();
    let ((w, base), gitlab) = (runner(&pipeline["variables"]), Server::http(|_| Reply::new(201, "{}")));
    w.set_env("CI_MERGE_REQUEST_DIFF_BASE_SHA", base);
    w.set_env("CI_API_V4_URL", &gitlab.url);
    w.set_env("CI_MERGE_REQUEST_PROJECT_ID", "7");
    w.set_env("CI_MERGE_REQUEST_IID", "12");
    w.set_env("COMMENT_TOKEN", "t0ken");
    w.set_env("CI_MERGE_REQUEST_TARGET_BRANCH_NAME", "release");
    pipeline["diff"]["script"].as_array().unwrap().iter().for_each(|line| _ = step(&w, line).ok());
    step(&w, &pipeline["comment"]["script"][0]).ok();
    let note = gitlab.requests().remove(0);
    assert_eq!((&*note.path, note.header("private-token")), ("/projects/7/merge_requests/12/notes", Some("t0ken")));
    assert!(String::from_utf8(note.body).unwrap().contains("from-the-branch"));

    w.set_env("KUBECONFIG", w.kubeconfig());
    step(&w, &pipeline["sync"]["script"][0]).ok();
    assert_eq!(w.value("b"), "from-the-branch");
}
