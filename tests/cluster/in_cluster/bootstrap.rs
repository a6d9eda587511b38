//! `bootstrap` and `uninstall`. They act on a whole cluster, so each test has a plane of its own.

use super::install::run_as_pod;
use super::*;
use crate::git::keys;
use crate::git_https::Forge;
use crate::git_ssh::Host;
use std::fs;

const HOME: &str = "espalier";

fn bootstrap(w: &World, url: &str, flags: &[&str]) -> Invocation {
    let namespace = ["--default-namespace", &w.ns];
    w.espalier(&["bootstrap", "--repo", url]).args(namespace).args(flags).env("KUBECONFIG", w.kubeconfig())
}

fn command(w: &World, words: &[&str]) -> Run {
    w.espalier(words).env("KUBECONFIG", w.kubeconfig()).run()
}

/// No Pod runs on the plane, so this starts the Deployment's command once the root Sync is there.
fn start_agent(w: &World) -> Daemon {
    until("the root Sync", || w.get_in(HOME, "syncs", "root").is_object());
    w.set_env("KUBECONFIG", w.kubeconfig());
    run_as_pod(w, HOME, "")
}

fn roll_out(w: &World) {
    let path = resource_path("deployments", HOME, HOME);
    let generation = w.api.get(&path)["metadata"]["generation"].take();
    let counts = json!({"replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    let status = counts.with(json!({"observedGeneration": generation}));
    w.api.patch(&format!("{path}/status"), "controller", &json!({"status": status}));
}

fn stored(w: &World, name: &str) -> Value {
    w.get_in(HOME, "secrets", name)["data"].take()
}

#[test]
fn a_token_is_stored_a_second_run_undoes_nothing_and_uninstall_leaves_the_workloads() {
    let w = crate::private_world();
    w.repo.write("prod/a.yaml", config_map("a", "1")).write("other/b.yaml", config_map("b", "1")).commit();
    let forge = Forge::start(&w, "Bearer marker");
    let first = keys(&w, "first", &[("ca.crt", &forge.authority), ("bearerToken", "marker")])["dir"].take();
    let age = |name, value| keys(&w, name, &[("a.agekey", value)])["dir"].as_str().unwrap().to_owned();
    let run = |flags: &[&str]| bootstrap(&w, &forge.url, flags);

    let mark = w.mark();
    run(&[]).env("KUBECONFIG", w.tenant_kubeconfig()).run().failed().says("may not create namespaces");
    run(&["--credentials-secret", "absent"]).run().failed().says("no Secret");
    run(&["--decryption-dir", &age("public", "age1recipient")]).run().exits(2).says("has no key to decrypt with");
    assert!(w.get("namespaces", HOME).is_null() && w.writes(mark).is_empty());

    let folders = ["--credentials-dir", first.as_str().unwrap(), "--decryption-dir", &age("age", "AGE-SECRET-KEY-1")];
    let mut running = run(&["--path", "prod", "--image", "registry.example/espalier:0.0.1"]).args(folders).spawn();
    let agent = start_agent(&w);
    running.finish().ok().says("create     Deployment/espalier/espalier").says("is ready").never_says("marker");
    assert_eq!(w.value("a"), "1");
    let spec = w.get_in(HOME, "syncs", "root")["spec"].take();
    assert_eq!((&spec["keepObjects"], &spec["prune"]), (&json!(true), &json!(true)));
    assert!(w.get("customresourcedefinitions", "managedresources.resources.gardener.cloud").is_null());

    // What a second run leaves out stays, and so does what someone has changed by hand.
    let deployment = resource_path("deployments", HOME, HOME);
    let mut containers = w.api.get(&deployment)["spec"]["template"]["spec"]["containers"].take();
    containers[0]["resources"]["limits"]["memory"] = "3Gi".into();
    w.api.patch(&deployment, "person", &json!({"spec": {"template": {"spec": {"containers": containers}}}}));
    let again = run(&["-o", "json"]).run().ok().json();
    let actions: Vec<_> =
        again["objects"].as_array().unwrap().iter().map(|it| it["action"].as_str().unwrap()).collect();
    assert!(actions.iter().all(|it| ["unchanged", "keep"].contains(it)) && actions.contains(&"keep"), "{again}");
    assert_eq!(w.get_in(HOME, "syncs", "root")["spec"], spec);
    run(&["--path", "other"]).run().failed().says("would prune");
    run(&["--decryption-dir", &age("newer", "AGE-SECRET-KEY-2")]).run().failed().says("only copy");
    run(&["-n", "second"]).run().failed().says("already serves");
    assert_eq!(stored(&w, "root-decryption"), json!({"a.agekey": base64("AGE-SECRET-KEY-1")}));
    run(&[]).env("ESPALIER_GIT_TOKEN", "mistyped").run().failed().says("is left as it is").never_says("mistyped");
    run(&[]).env("ESPALIER_GIT_TOKEN", "marker").run().ok().says("update     Secret/espalier/root-git");
    assert_eq!(stored(&w, "root-git"), json!({"ca.crt": base64(&forge.authority), "password": base64("marker")}));

    // An earlier schema gives way, though another manager has written it.
    let helms = json!({"metadata": {"annotations": {"meta.helm.sh/release-name": "gone"}}});
    w.edit("customresourcedefinitions", "syncs.espalier.dev", helms);
    let earlier =
        json!([{"op": "remove", "path": "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/wait"}]);
    w.kubectl(&[
        "patch",
        "crd",
        "syncs.espalier.dev",
        "--kubeconfig",
        &w.kubeconfig(),
        "--type=json",
        "-p",
        &earlier.to_string(),
    ]);
    run(&[]).run().ok().says("update     CustomResourceDefinition/syncs.espalier.dev");

    let upgrade = ["--image", "registry.example/espalier:99.0.0", "--timeout", "1s"];
    run(&upgrade).run().failed().says("timed out waiting for the agent");
    let container = w.api.get(&deployment)["spec"]["template"]["spec"]["containers"][0].take();
    assert_eq!((&container["image"], &container["resources"]["limits"]["memory"]), (&json!(upgrade[1]), &json!("3Gi")));
    run(&[]).run().failed().says("runs version 99.0.0");

    let uid = w.uid("configmaps", "a");
    let of_bastion = w.document("far", json!({"class": "bastion"}));
    w.create("syncs", of_bastion.with(json!({"metadata": {"finalizers": ["espalier.dev/finalizer"]}})));
    command(&w, &["uninstall", "-n", "elsewhere"]).failed().says("pass -n espalier");
    command(&w, &["uninstall"]).ok().says("delete     Deployment/espalier/espalier");
    drop(agent);
    assert_eq!(w.get("syncs", "far")["metadata"]["finalizers"], json!(["espalier.dev/finalizer"]));
    w.edit("syncs", "far", json!({"metadata": {"finalizers": null}}));
    for resource in ["clusterroles", "clusterrolebindings"] {
        assert!(!w.names(resource).iter().any(|name| name.starts_with(HOME)), "{resource}");
    }
    assert!(w.api.get(&deployment).is_null() && w.get_in(HOME, "serviceaccounts", HOME).is_null());
    w.api.patch(
        &resource_path("syncs", HOME, "root"),
        "gone",
        &json!({"metadata": {"finalizers": ["espalier.dev/finalizer"]}}),
    );
    command(&w, &["uninstall"]).ok().says("no agent").says("Sync/espalier/root: without its finalizer");
    command(&w, &["check"]).ok().says("served only if");
    command(&w, &["status", "root", "-n", HOME]).ok().says("1 healthy");

    // The status of the agent that is gone does not pass for the next one's.
    run(&["--timeout", "1s"]).run().failed().says("timed out waiting for the agent").says("pass --image");
    let _agent = start_agent(&w);
    w.commit("prod/a.yaml", config_map("a", "2"));
    command(&w, &["reconcile", "root", "-n", HOME]).ok();
    until("the new agent's pass", || w.value("a") == "2");
    w.delete("clusterrolebindings", "espalier-deployer");
    run(&[]).run().ok().says("stays so");
    command(&w, &["suspend", "root", "-n", HOME]).ok();
    w.sync_shows(HOME, "root", "True Skipped");
    run(&[]).run().exits(4).says("suspended");
    command(&w, &["uninstall"]).ok();
    w.delete("customresourcedefinitions", "syncs.espalier.dev");
    w.await_gone("customresourcedefinitions", "syncs.espalier.dev");
    assert_eq!((w.uid("configmaps", "a"), w.value("a")), (uid, "2".into()));
}

#[test]
fn a_deploy_key_is_made_once_and_an_agent_that_delivers_itself_can_be_removed() {
    let w = crate::private_world();
    let host = Host::start(&w, &[]);
    let exported = bootstrap(&w, &host.url, &["--path", "prod", "--export"]).run().ok().says("root-git is left out");
    assert!(!exported.out.contains("kind: Secret") && w.get("namespaces", HOME).is_null());
    let agents_own = exported.out.rsplit_once("---\n").unwrap().0;
    w.repo.write("prod/a.yaml", config_map("a", "1")).write("prod/agent.yaml", agents_own).commit();

    let run = |flags: &[&str]| bootstrap(&w, &host.url, flags);
    let early = run(&["--path", "typo", "--timeout", "1s"]).run().failed().says("SHA256:").never_says("PRIVATE");
    let key = early.out.lines().find(|line| line.starts_with("ssh-ed25519 ")).unwrap().to_owned();
    assert_eq!(stored(&w, "root-git")["known_hosts"].as_str().map(str::is_empty), Some(false));
    let elsewhere = bootstrap(&w, "https://bot:marker@git.example/shop.git", &[]).run();
    elsewhere.failed().says("holds the login for ssh://").never_says("marker");

    let mut running = run(&["--path", "prdo"]).spawn();
    until("the second path", || w.get_in(HOME, "syncs", "root")["spec"]["source"]["path"] == "prdo");
    let _agent = start_agent(&w);
    w.sync_shows(HOME, "root", "False SourceFailed");
    fs::write(w.home.join("authorized_keys"), format!("{key}\n")).unwrap();
    running.finish().failed().says("not ready: the source has no path prdo");
    let mut running = run(&["--path", "prod"]).spawn();
    until("the agent's own objects", || w.exists("configmaps", "a"));
    until("the rollout", || {
        roll_out(&w);
        brief(&w.get_in(HOME, "syncs", "root"), "Ready") == READY
    });
    running.finish().ok().says(&key).never_says("SHA256:");
    let spec = |document: &str| serde_yaml::from_str::<Value>(document).unwrap()["spec"].take();
    assert_eq!(w.get_in(HOME, "syncs", "root")["spec"], spec(exported.out.rsplit("---\n").next().unwrap()));

    run(&[]).run().ok().says("the agent comes from Sync espalier/root");
    run(&["--image", "other"]).run().failed().says("change its image there");
    command(&w, &["check"]).ok().says("runs espalier:").says("has all that an agent needs").says("this version's");
    command(&w, &["uninstall"]).ok();
    assert!(w.get_in(HOME, "deployments", HOME).is_null() && w.exists("configmaps", "a"));
    assert!(w.get_in(HOME, "syncs", "root")["metadata"]["finalizers"].is_null());
}

#[test]
fn a_source_that_the_agent_could_not_read_is_refused_before_any_request() {
    let w = crate::world();
    let mark = w.mark();
    w.run(&["bootstrap", "--repo", &w.repo.url()]).exits(2).says("this machine's files");
    w.run(&["bootstrap", "--dir", "."]).exits(2).says("--repo");
    let export = |url| w.run(&["bootstrap", "--export", "--repo", url]);
    export("https://marker@git.example/shop.git").exits(2).says("no password").never_says("marker");
    export("https://bot:marker@git.example/shop.git").ok().says("name: root-git").never_says("marker");
    export("oci://bot:marker@registry.example/shop").ok().says("name: root-git").never_says("marker");
    w.run(&["bootstrap", "--export", "--repo", "https://git.example/a", "--class", "a"]).failed().says("not serve");
    let tree = w.run(&["bootstrap", "--export", "--repo", "https://git.example/a", "--expand"]).ok();
    assert!(!tree.out.rsplit("---\n").next().unwrap().contains("keepObjects"), "its children would keep theirs");
    assert!(w.requests(mark).is_empty());
}
