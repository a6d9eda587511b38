//! What is shipped beside the binary: the sample config, the units, the Debian package and the CI examples.

use crate::{ESPALIER, world};
use espalier_lab::*;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

const UNITS: [&str; 3] = ["espalier.service", "espalier-once.service", "espalier-once.timer"];

fn shipped(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(name)
}

fn text_of(name: &str) -> String {
    std::fs::read_to_string(shipped(name)).unwrap()
}

#[test]
fn the_sample_config_syncs_and_each_setting_that_it_suggests_is_accepted() {
    let w = world();
    w.commit("deploy/prod/a.yaml", config_map("a", "1"));
    let sample = text_of("config/espalier.yaml").replace("https://git.example/shop.git", &w.repo.url());
    let ours = sample
        .replace("amespace: espalier", "amespace: shop")
        .replace("amespace: shop", &format!("amespace: {}", w.ns));
    w.run(&["sync", "--once", "-o", "json", "--config", &w.config(ours.clone())]).ok().did("create", "a");

    let uncomment = |line: &str| match line.trim_start().strip_prefix('#') {
        Some(rest) if rest.starts_with(char::is_alphabetic) || rest.starts_with("  - ") => line.replacen('#', "", 1),
        _ => line.to_owned(),
    };
    let all = ours.lines().map(uncomment).collect::<Vec<_>>().join("\n");
    assert!(all.contains("\n  notify:\n    - webhook"));
    // It is read and checked, and then left to an agent of its own class.
    w.run(&["sync", "--once", "--class", "other", "--config", &w.config(all)]).exits(4);
}

#[test]
fn the_units_are_valid_and_hardened() {
    let folder = scratch();
    let copies = UNITS.map(|unit| folder.path().join(unit));
    for (unit, copy) in UNITS.iter().zip(&copies) {
        std::fs::write(copy, text_of(&format!("systemd/{unit}")).replace("/usr/bin/espalier", ESPALIER)).unwrap();
    }
    let mut verify = Command::new(tools::path("systemd-analyze"));
    verify.args(["verify", "--man=no"]).args(&copies);
    // A misspelt setting is only a warning, which names its unit.
    Invocation::new(verify).run().ok().never_says("espalier");
    for service in &copies[..2] {
        let mut security = Command::new(tools::path("systemd-analyze"));
        output_of(security.args(["security", "--offline=true", "--threshold=20"]).arg(service));
    }
}

#[test]
fn the_units_commands_run_with_what_systemd_gives_them() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    w.config([w.document("app", json!({}))]);
    w.write("config/kubeconfig", std::fs::read_to_string(w.kubeconfig()).unwrap());
    ["KUBECONFIG", "HOME", "XDG_CACHE_HOME"].into_iter().for_each(|name| w.unset_env(name));
    w.set_env("CACHE_DIRECTORY", w.home.join("unit-cache"));
    let start = |unit: &str| {
        let (unit, folder) = (text_of(&format!("systemd/{unit}")), w.home.join("config").display().to_string());
        let line = unit.lines().find_map(|line| line.strip_prefix("ExecStart=/usr/bin/espalier ")).unwrap();
        let line = line.replace("/etc/espalier", &folder).replace("${CREDENTIALS_DIRECTORY}", &folder);
        w.espalier(&line.split(' ').collect::<Vec<_>>())
    };
    start("espalier-once.service").run().ok();
    assert_eq!(w.value("a"), "1");
    w.commit("a.yaml", config_map("a", "2"));
    w.start_daemon(start("espalier.service")).settle("app", "succeeded");
    assert_eq!(w.value("a"), "2");
}

#[test]
fn the_debian_package_holds_the_binary_units_man_pages_and_completions() {
    let folder = scratch();
    let scripts =
        ["deb.sh", "debian/postinst", "debian/prerm", "debian/postrm"].map(|it| shipped("packaging").join(it));
    output_of(Command::new(tools::path("shellcheck")).args(&scripts));
    let mut pack = Command::new(&scripts[0]);
    let package = output_of(pack.env("DPKG_DEB_COMPRESSOR_TYPE", "none").arg(ESPALIER).arg(folder.path()));
    let dpkg = |action| {
        let mut command = Command::new(tools::path("dpkg-deb"));
        command.args([action, package.trim()]);
        command
    };
    let fields = output_of(&mut dpkg("--field"));
    assert!(fields.contains(concat!("Version: ", env!("CARGO_PKG_VERSION"))) && fields.contains("libc6"), "{fields}");

    let usr = folder.path().join("usr");
    output_of(dpkg("--extract").arg(folder.path()));
    assert!(output_of(Command::new(usr.join("bin/espalier")).arg("--version")).starts_with("espalier "));
    let others =
        ["man/man1/espalier-sync.1.gz", "bash-completion/completions/espalier", "zsh/vendor-completions/_espalier"];
    let units = UNITS.map(|unit| usr.join("lib/systemd/system").join(unit));
    for file in others.map(|file| usr.join("share").join(file)).iter().chain(&units) {
        assert!(file.metadata().is_ok_and(|it| it.len() > 100 && it.permissions().mode() & 0o777 == 0o644), "{file:?}");
    }
}

#[test]
fn the_image_has_the_renderers_that_the_tests_run() {
    let (image, lab) = (text_of("Containerfile"), text_of("lab/src/tools.rs"));
    for package in ["kustomize=", "kubernetes-helm=", "go-sops="] {
        let pinned = image.split_whitespace().find(|word| word.starts_with(package)).unwrap();
        assert!(lab.contains(&format!("\"{pinned}\"")), "{pinned}");
    }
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
