//! The shipped pipelines and the GitHub Action: their scripts are run as a CI runner would run them.

use crate::artifacts::Registry;
use crate::shipping::{shipped, text_of};
use crate::{ESPALIER, world};
use espalier_lab::*;
use sha2::{Digest, Sha256};
use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::{Arc, Mutex};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const EXAMPLE: &str = "examples/ci/github.yml";
const RELEASE: &str = ".github/workflows/release.yml";
/// How the example names the Action.
const USES: &str = concat!("OWNER/REPOSITORY@v", env!("CARGO_PKG_VERSION"));

fn yaml(name: &str) -> Value {
    serde_yaml::from_str(&text_of(name)).unwrap()
}

fn files_in(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// Gives later runs the lab's programs and `jq`, and the folders of `programs` before those.
fn set_path(w: &World, programs: &[&Path]) {
    let folder = |program: &Path| program.parent().unwrap().as_os_str().to_owned();
    let rest = [tools::search_path(), folder(&tools::require("jq", "jq"))];
    let folders: Vec<_> = programs.iter().copied().map(folder).chain(rest).collect();
    w.set_env("PATH", folders.join(":".as_ref()));
}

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
    set_path(&w, &[ESPALIER.as_ref()]);
    w.unset_env("KUBECONFIG");
    (w, base)
}

fn step(w: &World, script: &Value) -> Run {
    w.tool("bash", &["-e", "-c", script.as_str().unwrap()]).current_dir(&w.repo.path).run()
}

/// The step of a workflow's job whose `field` has this value.
fn step_of(workflow: &str, job: &str, field: &str, value: &str) -> Value {
    let steps = yaml(workflow)["jobs"][job]["steps"].take();
    steps.as_array().unwrap().iter().find(|step| step[field] == value).unwrap().clone()
}

/// A [`runner`] with the example's variables, and those that GitHub sets for pull request 12. `server` is GitHub.
fn github_runner(server: &Server) -> World {
    let (w, _) = runner(&yaml(EXAMPLE)["env"]);
    let event = w.write("event.json", r#"{"pull_request": {"number": 12}}"#);
    for (name, value) in [
        ("GITHUB_ACTION_PATH", env!("CARGO_MANIFEST_DIR")),
        ("GITHUB_API_URL", &server.url),
        ("GITHUB_SERVER_URL", &server.url),
        ("GITHUB_BASE_REF", "main"),
        ("GITHUB_EVENT_PATH", &event),
        ("GITHUB_JOB", "diff"),
        ("GITHUB_REPOSITORY", "OWNER/shop"),
        ("GITHUB_WORKFLOW", "deploy"),
        ("RUNNER_ARCH", "X64"),
        ("RUNNER_OS", "Linux"),
    ] {
        w.set_env(name, value);
    }
    w.set_env("RUNNER_TEMP", w.home.join("tmp"));
    w
}

/// What a use of the Action leaves for the runner.
struct Used {
    run: Run,
    outputs: BTreeMap<String, String>,
    summary: String,
    path: String,
}

impl Used {
    #[track_caller]
    fn ends(self, code: i32, outcome: &str, exit_status: &str) -> Self {
        let run = self.run.clone().exits(code);
        assert_eq!([&self.outputs["outcome"], &self.outputs["exit-status"]], [outcome, exit_status], "{run:?}");
        self
    }
}

/// Runs action.yml's step with the inputs `with`, resolving its expressions as the runner does.
fn action(w: &World, with: Value) -> Used {
    let action = yaml("action.yml");
    let mut context = json!({"${{ github.token }}": "t0ken", "${{ github.action_repository }}": "OWNER/REPOSITORY"});
    let inputs = action["inputs"].as_object().unwrap();
    assert!(with.as_object().unwrap().keys().all(|name| inputs.contains_key(name)), "an unknown input: {with}");
    for (name, input) in inputs {
        let value = with[name].as_str().or(input["default"].as_str()).unwrap_or_default();
        context[format!("${{{{ inputs.{name} }}}}")] = context[value].as_str().unwrap_or(value).into();
    }
    let step = &action["runs"]["steps"][0];
    let mut bash = w.tool("bash", &["-eo", "pipefail", "-c", step["run"].as_str().unwrap()]);
    for (name, expression) in step["env"].as_object().unwrap() {
        bash = bash.env(name, context[expression.as_str().unwrap()].as_str().unwrap());
    }
    let files = ["GITHUB_OUTPUT", "GITHUB_STEP_SUMMARY", "GITHUB_PATH"];
    let run = files.iter().fold(bash, |bash, name| bash.env(name, w.write(name, ""))).current_dir(&w.repo.path).run();
    let [written, summary, path] = files.map(|name| fs::read_to_string(w.home.join(name)).unwrap());
    let output = |line: &str| {
        let (name, value) = line.split_once('=').unwrap();
        let expression = format!("${{{{ steps.{}.outputs.{name} }}}}", step["id"].as_str().unwrap());
        assert_eq!(action["outputs"][name]["value"], expression);
        (name.to_owned(), value.to_owned())
    };
    Used { run, outputs: written.lines().map(output).collect(), summary, path }
}

/// Uses the Action as the example's `job` does, with the espalier on `PATH` and any further inputs.
fn example_job(w: &World, job: &str, more: Value) -> Used {
    let with = step_of(EXAMPLE, job, "uses", USES)["with"].take();
    action(w, with.with(json!({"binary": "path", "renderers": ""})).with(more))
}

fn comment_by(login: &str, id: usize, body: &Value) -> Value {
    let kind = if login.ends_with("[bot]") { "Bot" } else { "User" };
    json!({"id": id, "body": body, "user": {"login": login, "type": kind}})
}

/// Stands in for the API of pull request 12's comments. `t0ken` is a job's token, `personal` a user's, and `fork` only reads.
fn comments_api() -> (Server, Arc<Mutex<Vec<Value>>>) {
    let comments = Arc::new(Mutex::new(Vec::<Value>::new()));
    let stored = comments.clone();
    let server = Server::http(move |request| {
        let token = request.header("authorization").unwrap_or_default().trim_start_matches("Bearer ");
        let (mut comments, path) =
            (stored.lock().unwrap(), request.path.trim_start_matches("/repos/OWNER/shop/issues"));
        let number = |prefix| path.strip_prefix(prefix).unwrap().parse::<usize>().unwrap();
        let reply = match (&*request.method, path, token) {
            _ if !["t0ken", "personal", "fork"].contains(&token) => return Reply::new(401, "{}"),
            ("GET", "/user", "personal") => json!({"login": "deployer"}),
            ("GET", "/user", _) | ("POST" | "PATCH", _, "fork") => return Reply::new(403, "{}"),
            ("GET", ..) => {
                comments.chunks(100).nth(number("/12/comments?per_page=100&page=") - 1).unwrap_or_default().into()
            }
            ("POST", "/12/comments", _) => {
                let login = if token == "personal" { "deployer" } else { "github-actions[bot]" };
                let comment = comment_by(login, comments.len(), &request.json()["body"]);
                comments.push(comment.clone());
                comment
            }
            ("PATCH", ..) => {
                comments[number("/comments/")]["body"] = request.json()["body"].take();
                json!({})
            }
            _ => return Reply::new(404, "{}"),
        };
        Reply::of_json(200, &reply)
    });
    (server, comments)
}

#[test]
fn the_workflows_and_the_example_pass_actionlint_and_the_scripts_shellcheck() {
    let shellcheck = tools::path("shellcheck");
    Invocation::new(Command::new(&shellcheck)).args(files_in(shipped(".github/scripts"))).run().ok();

    // actionlint knows an Action's inputs only if it is in the same repository.
    let folder = scratch();
    let repo = Repo::init(folder.path());
    repo.copy_in(shipped(".github"), ".github").write("action.yml", text_of("action.yml"));
    let lint = |example: String| {
        repo.write(".github/workflows/deploy.yml", example.replace(USES, "./"));
        let mut actionlint = Command::new(tools::require("actionlint", "actionlint=1.7"));
        actionlint.arg("-shellcheck").arg(&shellcheck).current_dir(&repo.path);
        Invocation::new(actionlint).run()
    };
    lint(text_of(EXAMPLE)).ok();
    lint(text_of(EXAMPLE).replace("kubeconfig:", "cubeconfig:")).failed().says("cubeconfig");

    let rust = format!("rust:{}-bookworm", env!("CARGO_PKG_RUST_VERSION"));
    assert_eq!(yaml(".github/workflows/ci.yml")["jobs"]["test"]["container"]["image"], rust);
    assert_eq!(yaml(RELEASE)["jobs"]["build"]["container"]["image"], rust);
}

#[test]
fn the_action_installs_a_release_or_a_url_only_with_the_right_checksum() {
    // Each download notes its name and arguments.
    let binary = |name: &str| format!("#!/bin/sh\necho \"{name} $*\" >>\"$HOME/calls\"\n");
    let sums =
        format!("{}  espalier-linux-amd64\n{}  espalier-linux-arm64\n", sha256(binary("amd64")), sha256("other"));
    let github = Server::http(move |request| {
        match request.path.strip_prefix(&format!("/OWNER/REPOSITORY/releases/download/v{VERSION}/")) {
            Some("SHA256SUMS") => Reply::new(200, &*sums),
            Some(file) => Reply::new(302, "").with_header("location", &file.replace("espalier-linux-", "/store/")),
            None => request.path.strip_prefix("/store/").map_or(Reply::new(404, ""), |it| Reply::new(200, binary(it))),
        }
    });
    let w = github_runner(&github);
    let install = |with: Value| {
        let calls = w.write("calls", "");
        let used = action(&w, json!({"command": "install"}).with(with));
        (used, fs::read_to_string(calls).unwrap())
    };
    let refuses = |with: Value, why: &str| {
        let (used, calls) = install(with);
        used.run.failed().says("::error").says(why);
        assert_eq!((&*calls, &*used.path), ("", ""));
    };

    let (used, calls) = install(json!({}));
    used.run.ok();
    assert_eq!(calls, "amd64 --version\namd64 install-renderers kustomize helm sops\n");
    assert_eq!(install(json!({"renderers": ""})).1, "amd64 --version\n");
    w.tool(Path::new(used.path.trim()).join("espalier"), &["--version"]).run().ok();
    refuses(json!({"sha256": sha256("other")}), "has the checksum");

    let url = format!("{}/store/own", github.url);
    let (used, calls) = install(json!({"binary": url, "sha256": sha256(binary("own")).to_uppercase()}));
    used.run.ok();
    assert!(calls.starts_with("own --version\n"), "{calls}");
    refuses(json!({"binary": url, "sha256": sha256("other")}), "has the checksum");
    refuses(json!({"binary": url}), "needs its sha256");
    refuses(json!({"binary": format!("{}/missing", github.url), "sha256": sha256("")}), "cannot download");
    refuses(json!({"binary": "latest"}), "release, path or a URL");
    refuses(json!({"command": "deploy"}), "diff, sync or install");
    refuses(json!({"kubeconfig": "{}"}), "only sync");

    w.set_env("RUNNER_ARCH", "ARM64");
    refuses(json!({}), &format!("espalier-linux-arm64 of release v{VERSION} has the checksum"));
    w.set_env("RUNNER_OS", "macOS");
    refuses(json!({}), "use a Linux runner");
}

#[test]
fn the_action_puts_the_diff_in_the_summary_and_keeps_one_comment_up_to_date() {
    let (github, comments) = comments_api();
    let w = github_runner(&github);
    let diff = |more: Value| example_job(&w, "diff", more);
    let bodies = || -> Vec<String> {
        comments.lock().unwrap().iter().map(|comment| comment["body"].as_str().unwrap().to_owned()).collect()
    };
    diff(json!({"against": "HEAD"})).ends(0, "unchanged", "0");
    diff(json!({"comment": "false"})).ends(0, "changed", "1");
    assert!(bodies().is_empty());

    let used = diff(json!({})).ends(0, "changed", "1");
    assert!(used.summary.contains("from-the-branch") && bodies()[0].ends_with(&used.summary), "{:?}", used.run);
    assert_eq!(fs::read_to_string(&used.outputs["report"]).unwrap(), used.summary);

    // A full page of copies by someone else comes before our comment.
    let first = json!(bodies()[0]);
    let ours = comment_by("github-actions[bot]", 100, &first);
    *comments.lock().unwrap() = (0..100).map(|id| comment_by("visitor", id, &first)).chain([ours]).collect();
    w.commit("apps/b.yaml", config_map("b", "second-push"));
    diff(json!({})).ends(0, "changed", "1");
    assert!(bodies().len() == 101 && bodies()[100].contains("second-push") && bodies()[0] == first);

    for other in [json!({"comment-key": "staging"}), json!({"token": "personal"})] {
        let before = bodies().len();
        (0..2).for_each(|_| _ = diff(other.clone()).ends(0, "changed", "1"));
        assert_eq!(bodies().len(), before + 1);
    }
    diff(json!({"token": "fork"})).ends(0, "changed", "1").run.says("::warning").says("may not comment");
    diff(json!({"token": "expired"})).ends(1, "changed", "1").run.says("answered 401").never_says("expired");

    w.commit("apps/b.yaml", "kind: [");
    diff(json!({})).ends(1, "failed", "2");
    assert!(bodies()[100].contains("b.yaml") && !bodies()[100].contains("second-push"));
    w.repo.remove("apps/b.yaml").commit();
    let used = diff(json!({})).ends(0, "unchanged", "0");
    assert!(bodies().len() == 103 && bodies()[100].ends_with(&used.summary) && !used.summary.contains("b.yaml"));

    // The words reach espalier as they are typed.
    diff(json!({"args": "--dir .\n$(pwd)"})).ends(1, "failed", "2").run.says("'$(pwd)'");
    w.set_env("GITHUB_BASE_REF", "");
    diff(json!({})).run.failed().says("set against");
}

#[test]
fn the_action_syncs_and_tells_a_hold_from_a_wait_and_a_failure() {
    let github = Server::http(|_| Reply::new(404, ""));
    let w = github_runner(&github);
    // This notes what espalier is given.
    let note = r#"[ "$1" != sync ] || { stat -c '%a %n' "$ESPALIER_KUBECONFIG"; env; } >"$HOME/given""#;
    let spy = w.write("spy/espalier", format!("#!/bin/sh\n{note}\nexec '{ESPALIER}' \"$@\"\n"));
    output_of(Command::new("chmod").args(["+x", &spy]));
    set_path(&w, &[spy.as_ref()]);
    let kubeconfig = fs::read_to_string(w.kubeconfig()).unwrap();
    let sync = |more: Value| {
        let used = example_job(&w, "sync", json!({"kubeconfig": kubeconfig}).with(more));
        let given = fs::read_to_string(w.home.join("given")).unwrap();
        let (mode, file) = given.lines().next().unwrap().split_once(' ').unwrap();
        assert!(mode == "600" && !Path::new(file).exists(), "{given}");
        assert!(!given.contains("t0ken") && !given.contains(&format!("{}-token", w.user)), "{given}");
        used
    };
    let used = sync(json!({})).ends(0, "succeeded", "0");
    assert!(w.value("b") == "from-the-branch" && used.summary.contains("shop: succeeded"), "{}", used.summary);

    w.commit("apps/b.yaml", config_map("b", "later"));
    sync(json!({"args": "--dir . --suspend"})).ends(0, "waiting", "4").run.says("::warning");
    assert_eq!(w.value("b"), "from-the-branch");

    w.repo.remove("apps").write("apps/README.md", "Nothing is left.").commit();
    let used = sync(json!({})).ends(1, "held", "3");
    assert!(used.run.out.contains("::error") && used.summary.contains("espalier approve"), "{}", used.summary);
    sync(json!({"fail-on-hold": "false"})).ends(0, "held", "3").run.says("::warning").never_says("::error");
    assert!(w.exists("configmaps", "b"));

    w.commit("apps/b.yaml", "kind: [");
    assert!(sync(json!({})).ends(1, "failed", "1").summary.contains("b.yaml"));
    assert!(github.requests().is_empty());
}

#[test]
fn a_release_needs_the_tag_of_its_version() {
    let (w, script) = (world(), step_of(RELEASE, "version", "id", "name")["run"].take());
    w.repo.write("Cargo.toml", text_of("Cargo.toml"));
    w.set_env("GITHUB_REPOSITORY", "OWNER/REPOSITORY");
    w.set_env("GITHUB_OUTPUT", w.home.join("output"));
    w.set_env("GITHUB_EVENT_NAME", "push");
    w.set_env("GITHUB_REF_NAME", format!("v{VERSION}0"));
    step(&w, &script).failed().says("Cargo.toml has the version");
    w.set_env("GITHUB_REF_NAME", format!("v{VERSION}"));
    step(&w, &script).ok();
    assert!(fs::read_to_string(w.home.join("output")).unwrap().ends_with(&format!("/owner/repository:{VERSION}\n")));
}

/// Writes `built/ARCH` with three of a release's files, the image having no layers. Returns the image's digest.
fn built(w: &World, arch: &str, install: &str) -> String {
    let store = |kind: &str, content: Value| {
        let (text, kind) = (content.to_string(), format!("application/vnd.oci.image.{kind}.v1+json"));
        w.write(&format!("{arch}/blobs/sha256/{}", sha256(&text)), &text);
        json!({"mediaType": kind, "digest": format!("sha256:{}", sha256(&text)), "size": text.len()})
    };
    let platform = json!({"os": "linux", "architecture": arch});
    let config = store("config", platform.clone().with(json!({"rootfs": {"type": "layers", "diff_ids": []}})));
    let manifest = store("manifest", json!({"schemaVersion": 2, "config": config, "layers": []}));
    let index = json!({"schemaVersion": 2, "manifests": [manifest.clone().with(json!({"platform": platform}))]});
    w.write(&format!("{arch}/index.json"), index.to_string());
    w.write(&format!("{arch}/oci-layout"), r#"{"imageLayoutVersion": "1.0.0"}"#);
    w.repo.write(&format!("built/{arch}/install.yaml"), install);
    w.repo.write(&format!("built/{arch}/espalier-linux-{arch}"), arch);
    let pack =
        format!("tar -cf espalier-image-{arch}.tar -C ~/{arch} . && sha256sum espalier-* install.yaml >SHA256SUMS");
    step(w, &json!(format!("cd built/{arch} && {pack}"))).ok();
    manifest["digest"].as_str().unwrap().into()
}

#[test]
fn a_release_merges_both_architectures_files_and_pushes_one_image() {
    let (w, skopeo) = (world(), tools::require("skopeo", "skopeo=1.22.0"));
    let registry = Registry::start(&w);
    let image = format!("{}/owner/repository:{VERSION}", registry.host);
    set_path(&w, &[&skopeo]);
    w.set_env("IMAGE", &image);
    let plain_http = format!("[[registry]]\nlocation = \"{}\"\ninsecure = true\n", registry.host);
    w.write(".config/containers/registries.conf", plain_http);
    w.write(".config/containers/policy.json", r#"{"default": [{"type": "insecureAcceptAnything"}]}"#);
    std::os::unix::fs::symlink(shipped(".github"), w.repo.path.join(".github")).unwrap();
    let publish = |name| step(&w, &step_of(RELEASE, "publish", "name", name)["run"]);

    let amd64 = built(&w, "amd64", "the same");
    built(&w, "arm64", "another");
    publish("Merge the files").failed().says("install.yaml differ");
    let arm64 = built(&w, "arm64", "the same");
    w.repo.remove("dist").write("built/arm64/espalier-linux-arm64", "damaged");
    publish("Merge the files").failed().says("espalier-linux-arm64: FAILED");
    w.repo.remove("dist").write("built/arm64/espalier-linux-arm64", "arm64");
    publish("Merge the files").ok();
    let checked = step(&w, &json!("cd dist && sha256sum --check SHA256SUMS")).ok().out;
    assert_eq!((checked.lines().count(), files_in(w.repo.path.join("dist")).len()), (5, 6));

    publish("Push the image").ok();
    let inspect = |flags: &[&str]| w.tool(&skopeo, flags).args([format!("docker://{image}")]).run().ok().json();
    let index = inspect(&["inspect", "--raw"]);
    assert_eq!([&index["manifests"][0]["digest"], &index["manifests"][1]["digest"]], [&amd64, &arm64]);
    for arch in ["amd64", "arm64"] {
        assert_eq!(inspect(&["--override-arch", arch, "inspect", "--config"])["architecture"], arch);
    }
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
