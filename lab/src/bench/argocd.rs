//! Argo CD's controller, repo server and Redis as plain processes, with automated sync and self-heal.
//!
//! The controller's metrics port cannot be kept to loopback, so all of this runs in a network namespace of its own.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread::sleep;
use std::time::Duration;

use serde_json::{Value, json};

use super::agent::{FROM_NOTHING, MEMORY, PEAK_MEMORY, reactions};
use super::measure::{FLEET, PATIENCE, namespaces, poll, timed};
use super::monorepo::Monorepo;
use super::results::Record;
use super::units::folder;
use super::{Options, Scenario, pushes};
use crate::{Edit, Process, World, fleet, free_port, is_listening, manifest, output_of, secret, tools, until};

const ISOLATED: &str = "LAB_OWN_NETWORK";
const VERSION: &str = "argoproj.io/v1alpha1";
const APPLICATIONS: &str = "argoproj.io/v1alpha1/applications";
const PROJECTS: &str = "argoproj.io/v1alpha1/appprojects";

fn programs() -> [PathBuf; 2] {
    [tools::require("argocd", "argocd-cli"), tools::require("redis-server", "redis-server")]
}

fn crds(options: &Options) -> PathBuf {
    let folder = options.argocd_crds.as_ref().expect("--argocd-crds");
    folder.canonicalize().unwrap_or_else(|error| panic!("cannot read {}: {error}", folder.display()))
}

pub fn is_isolated() -> bool {
    env::var_os(ISOLATED).is_some()
}

/// Downloads what the scenario needs, and runs it in a copy of this program that has only loopback.
pub fn run_isolated(scenario: Scenario, espalier: &Path, options: &Options) {
    programs();
    tools::search_path();
    let mut command = Command::new(tools::path("unshare"));
    command.args(["--map-root-user", "--net", "sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]);
    command.arg(env::current_exe().expect("this program's path")).env(ISOLATED, "1");
    command.args(["bench", &scenario.name(), "--apps", &options.apps.to_string()]).arg("--espalier").arg(espalier);
    command.arg("--out").arg(&options.out).arg("--argocd-crds").arg(crds(options));
    assert!(command.status().expect("unshare").success(), "the run in a network namespace failed");
}

pub fn fleet(w: &World, apps: usize, options: &Options, record: &mut Record) {
    w.repo.write_all(fleet::files(apps, FLEET)).commit();
    let mut processes = install(w, options, record);
    let of_folder = |name: &String| {
        application(w, name, &format!("apps/{name}"), "default")
            .with(json!({"spec": {"source": {"directory": {"recurse": true}}}}))
    };
    let applications: Vec<_> = namespaces(apps).iter().map(of_folder).collect();
    record.add(FROM_NOTHING, first_sync(w, &mut processes, &applications), "s");
    // The rest outlasts Argo CD's pause between two syncs.
    reactions(w, apps, Duration::from_secs(3), record, |name, _| refresh(w, name));
    for (what, field) in [(MEMORY, "VmRSS"), (PEAK_MEMORY, "VmHWM")] {
        record.add(what, processes.iter().map(|process| process.memory_mib(field)).sum(), "MiB");
    }
}

pub fn monorepo(w: &World, repo: Monorepo, options: &Options, record: &mut Record) {
    repo.commit(w);
    let mut processes = install(w, options, record);
    let names = repo.names();
    let applications: Vec<_> = names.iter().map(|name| application(w, name, &folder(FLEET, name), FLEET)).collect();
    record.add(pushes::FROM_NOTHING, first_sync(w, &mut processes, &applications), "s");
    // By default its webhook receiver refreshes every Application of the repository.
    pushes::measure(w, repo, &processes.each_ref(), record, |_| names.iter().for_each(|name| refresh(w, name)));
}

fn install(w: &World, options: &Options, record: &mut Record) -> [Process; 3] {
    let links = output_of(Command::new("ip").args(["-oneline", "link", "show", "up"]));
    assert!(links.lines().all(|link| link.contains("LOOPBACK")), "Argo CD may run only where all is loopback");
    prepare(w, &crds(options));
    let [argocd, redis] = programs();
    record.version("Argo CD", &output_of(w.command(&argocd).args(["version", "--client", "--short"])));
    start(w, &argocd, &redis)
}

/// Seconds from creating the first of `applications` until all are synced. Argo CD then gets time to come to rest.
fn first_sync(w: &World, processes: &mut [Process], applications: &[Value]) -> f64 {
    let (seconds, ()) = timed(|| {
        for application in applications {
            w.create(APPLICATIONS, application.clone());
        }
        poll("every Application to sync", Duration::from_millis(500), PATIENCE, || {
            for process in &mut *processes {
                assert!(process.is_running(), "a part of Argo CD has ended:\n{}", process.log());
            }
            let name = |application: &Value| application["metadata"]["name"].as_str().expect("a name").to_owned();
            applications.iter().all(|application| is_synced(&w.get(APPLICATIONS, &name(application))))
        });
    });
    sleep(Duration::from_secs(10));
    seconds
}

/// Sets the annotation that Argo CD's webhook receiver sets.
fn refresh(w: &World, name: &str) {
    w.edit(APPLICATIONS, name, json!({"metadata": {"annotations": {"argocd.argoproj.io/refresh": "normal"}}}));
}

fn prepare(w: &World, crds: &Path) {
    w.kubectl(&["apply", "--server-side", "--kustomize", &crds.display().to_string()]);
    let ours = |object: Value| object.labelled("app.kubernetes.io/part-of", "argocd");
    w.create("configmaps", ours(manifest("v1", "ConfigMap", "argocd-cm")));
    w.create("secrets", ours(secret("argocd-secret", json!({"server.secretkey": "bench"}))));
    until("Argo CD's definitions", || [APPLICATIONS, PROJECTS].iter().all(|kind| !w.get(kind, "").is_null()));
    let anything = json!({"spec": {
        "sourceRepos": ["*"],
        "destinations": [{"server": "*", "namespace": "*"}],
        "clusterResourceWhitelist": [{"group": "*", "kind": "*"}],
    }});
    w.create(PROJECTS, manifest(VERSION, "AppProject", "default").with(anything));
}

fn start(w: &World, argocd: &Path, redis: &Path) -> [Process; 3] {
    // With the first, `kubernetes.default.svc` stands for the kubeconfig's server.
    w.set_env("ARGOCD_FAKE_IN_CLUSTER", "true");
    w.set_env("ARGOCD_GPG_ENABLED", "false");
    let launch = |program: &Path, role: &str, flags: String, port: u16| {
        let mut command = w.command(program);
        command.env("ARGOCD_BINARY_NAME", role).args(flags.split_whitespace());
        let mut process = Process::start(&mut command, &w.home.join(format!("{role}.log")));
        until(role, || {
            assert!(process.is_running(), "{role} did not start:\n{}", process.log());
            is_listening(port)
        });
        process
    };
    let [cache, repos, repo_metrics, metrics] = [(); 4].map(|()| free_port());
    let repo_server = format!(
        "--redis 127.0.0.1:{cache} --address 127.0.0.1 --port {repos} --disable-tls \
         --metrics-address 127.0.0.1 --metrics-port {repo_metrics}"
    );
    let controller = format!(
        "--redis 127.0.0.1:{cache} --namespace {} --repo-server 127.0.0.1:{repos} --repo-server-plaintext \
         --metrics-port {metrics}",
        w.ns
    );
    [
        launch(redis, "redis", format!("--bind 127.0.0.1 --port {cache}"), cache),
        launch(argocd, "argocd-repo-server", repo_server, repos),
        launch(argocd, "argocd-application-controller", controller, metrics),
    ]
}

fn application(w: &World, name: &str, path: &str, namespace: &str) -> Value {
    manifest(VERSION, "Application", name).with(json!({"spec": {
        "project": "default",
        "source": {"repoURL": w.repo.url(), "targetRevision": "main", "path": path},
        "destination": {"server": "https://kubernetes.default.svc", "namespace": namespace},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}, "syncOptions": ["ApplyOutOfSyncOnly=true"]},
    }}))
}

fn is_synced(application: &Value) -> bool {
    let status = &application["status"];
    application["operation"].is_null()
        && status["sync"]["status"] == "Synced"
        && status["operationState"]["phase"] == "Succeeded"
}
