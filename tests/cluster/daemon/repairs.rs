//! When a repair must not restore the old object, must not write, and must not wait.

use super::*;
use crate::world;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

fn image(w: &World, name: &str) -> Value {
    w.get("jobs", name)["spec"]["template"]["spec"]["containers"][0]["image"].clone()
}

/// A Deployment whose selector, which is immutable, names this tier.
fn web(tier: &str) -> Value {
    let labels = json!({"tier": tier});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}}});
    deployment("web", 1, "app:1").with(json!({"spec": spec}))
}

/// The agent's dry runs of the ConfigMap `slow` hang while the first flag is set, and then set the second.
fn hanging_on_slow(w: &World) -> (Proxy, Arc<[AtomicBool; 2]>) {
    let flags = Arc::<[AtomicBool; 2]>::default();
    let shared = flags.clone();
    let proxy = w.proxy(move |call| {
        let [hangs, has_hung] = &*shared;
        if call.path.contains("/configmaps/slow") && call.path.contains("dryRun") && hangs.load(SeqCst) {
            has_hung.store(true, SeqCst);
            while hangs.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(20));
            }
        }
        Answer::Forward
    });
    (proxy, flags)
}

#[test]
fn objects_deleted_one_by_one_to_make_way_come_back_in_their_new_form() {
    let w = world();
    w.commit("all.yaml", [web("old"), job("migrate", "app:1")]);
    let agent = serving(&w, json!({}));
    w.commit("all.yaml", [web("new"), job("migrate", "app:2")]);
    agent.settle("app", "failed");
    w.delete("deployments", "web");
    agent.await_log("creates it from its newer manifest");
    until("only the Job to be refused", || agent.state("app")["errors"].as_array().is_some_and(|it| it.len() == 1));
    w.delete("jobs", "migrate");
    agent.settle("app", "succeeded");
    assert_eq!(w.get("deployments", "web")["spec"]["selector"]["matchLabels"]["tier"], "new");
    assert_eq!(image(&w, "migrate"), "app:2");
}

#[test]
fn a_job_deleted_before_the_agent_has_seen_the_commit_does_not_run_its_old_manifest() {
    let w = world();
    w.commit("job.yaml", job("migrate", "app:1"));
    let _agent = serving(&w, hourly());
    w.commit("job.yaml", job("migrate", "app:2"));
    w.delete("jobs", "migrate");
    until("the Job", || w.exists("jobs", "migrate"));
    assert_eq!(image(&w, "migrate"), "app:2");
}

#[test]
fn objects_deleted_one_by_one_before_the_agent_has_seen_the_commit_never_return_in_their_old_form() {
    let w = world();
    w.commit("all.yaml", [web("old"), service("web")]);
    let agent = serving(&w, hourly());
    w.commit("all.yaml", [web("new"), service("web").with(json!({"spec": {"clusterIP": "None"}}))]);
    w.delete("deployments", "web");
    agent.await_log("creates it from its newer manifest");
    w.delete("services", "web");
    agent.settle("app", "succeeded");
    assert_eq!(w.get("deployments", "web")["spec"]["selector"]["matchLabels"]["tier"], "new");
    assert_eq!(w.get("services", "web")["spec"]["clusterIP"], "None");

    w.commit("all.yaml", [web("new"), service("web")]);
    w.delete("services", "web");
    until("the Service", || w.exists("services", "web"));
    assert_ne!(w.get("services", "web")["spec"]["clusterIP"], "None");
}

#[test]
fn a_deleted_custom_resource_waits_for_its_newer_manifest_only_if_an_update_could_be_refused() {
    let w = world();
    let kind = &format!("{}/v1/widgets", w.group());
    let mut crd = widget_crd(&w.group(), &["v1"]);
    let fixed = json!({"type": "string", "x-kubernetes-validations": [{"rule": "self == oldSelf"}]});
    let spec = json!({"type": "object", "properties": {"zone": fixed, "size": {"type": "string"}}});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"] = json!({"spec": spec});
    w.repo.write("crd.yaml", crd);
    let widgets =
        |value: &str| ["zone", "size"].map(|field| widget(&w.group(), field).with(json!({"spec": {field: value}})));
    w.commit("all.yaml", widgets("old"));
    let agent = serving(&w, hourly());
    w.repo.write("wrong.yaml", deployment("wrong", -1, "app:1"));
    w.commit("all.yaml", widgets("new"));
    w.delete(kind, "zone");
    agent.await_log("creates it from its newer manifest");
    w.delete(kind, "size");
    until("the repair", || w.exists(kind, "size"));
    assert!(w.get(kind, "size")["spec"]["size"] == "old" && !w.exists(kind, "zone"));
    w.repo.remove("wrong.yaml").commit();
    w.run(&["reconcile", "app", "-n", &w.ns]).ok();
    agent.settle("app", "succeeded");
    assert_eq!(w.get(kind, "zone")["spec"]["zone"], "new");
}

#[test]
fn only_a_deletion_that_may_make_way_asks_the_remote_and_one_that_hangs_does_not_stop_the_repair() {
    let w = world();
    w.commit("all.yaml", [web("old"), config_map("a", "1")]);
    let hangs = Arc::new(AtomicBool::new(false));
    let gate = hangs.clone();
    let server = forge(&w, move |_| {
        until("the remote to be let go", || !gate.load(SeqCst));
        None
    });
    let _agent = serving(&w, hourly());
    at_rest(&w);
    let asked = server.requests().len();
    hangs.store(true, SeqCst);
    w.edit("deployments", "web", json!({"spec": {"replicas": 5}}));
    w.delete("configmaps", "a");
    until("both repairs", || w.value("a") == "1" && w.get("deployments", "web")["spec"]["replicas"] == 1);
    assert_eq!(server.requests().len(), asked);
    w.delete("deployments", "web");
    until("the Deployment", || w.exists("deployments", "web"));
    assert!(server.requests().len() > asked);
    hangs.store(false, SeqCst);
}

#[test]
fn an_autoscaler_gets_twenty_seconds_to_come_back_whatever_passes_run_meanwhile() {
    let w = world();
    let names = ["replaced", "ended"];
    let replicas = |name| w.get("deployments", name)["spec"]["replicas"].take();
    w.commit("all.yaml", names.map(|name| deployment(name, 2, "app:1")));
    w.sync(&[]).ok();
    for name in names {
        w.create("horizontalpodautoscalers", autoscaler(name));
        w.edit_as("kube-controller-manager", "deployments", &format!("{name}/scale"), json!({"spec": {"replicas": 7}}));
    }
    let agent = serving(&w, json!({}));
    at_rest(&w);
    let deleted = std::time::Instant::now();
    names.iter().for_each(|name| w.delete("horizontalpodautoscalers", name));
    w.create("horizontalpodautoscalers", autoscaler("replaced"));
    w.commit("all.yaml", names.map(|name| deployment(name, 2, "app:2")));
    agent.settle("app", "succeeded");
    until("the replicas of the manifest", || replicas("ended") == 2);
    assert!(deleted.elapsed() >= Duration::from_secs(20));
    assert_eq!(replicas("replaced"), 7);
}

#[test]
fn a_stateful_set_deleted_along_with_a_push_comes_back_in_its_new_form_and_else_as_it_was() {
    let w = world();
    let db = |service: &str| stateful_set("db", "db:1").with(json!({"spec": {"serviceName": service}}));
    let service_after_deletion = || {
        w.delete("statefulsets", "db");
        until("the StatefulSet", || w.exists("statefulsets", "db"));
        w.get("statefulsets", "db")["spec"]["serviceName"].clone()
    };
    w.commit("db.yaml", db("old"));
    let _agent = serving(&w, hourly());
    assert_eq!(service_after_deletion(), "old");
    w.commit("db.yaml", db("new"));
    assert_eq!(service_after_deletion(), "new");
}

#[test]
fn a_deleted_object_comes_back_as_it_was_if_its_newer_manifest_is_wrong_or_would_have_applied() {
    let w = world();
    w.commit("all.yaml", [deployment("web", 1, "app:1"), config_map("a", "1")]);
    let agent = serving(&w, json!({}));
    w.commit("all.yaml", [deployment("web", -1, "app:2"), config_map("a", "2")]);
    agent.settle("app", "failed");
    w.delete("deployments", "web");
    w.delete("configmaps", "a");
    await_value(&w, "a", "1");
    until("the Deployment", || w.get("deployments", "web")["spec"]["replicas"] == 1);
}

#[test]
fn create_only_objects_that_were_there_first_are_left_as_they_are_and_come_back_when_deleted() {
    let w = world();
    let create_only = |object: Value| object.annotated("espalier.dev/mode", "create-only");
    // One Secret is watched by name, and this many ConfigMaps by their namespace.
    let objects: Vec<_> = config_maps("c", 0..9).into_iter().chain([secret("s", json!({"word": "git"}))]).collect();
    (0..9).for_each(|number| _ = w.create("configmaps", config_map(&format!("c{number}"), "first")));
    w.create("secrets", secret("s", json!({"word": "first"})));
    w.commit("all.yaml", objects.into_iter().map(create_only).collect::<Vec<_>>());
    let _agent = serving(&w, hourly());
    w.delete("configmaps", "c3");
    w.delete("secrets", "s");
    await_value(&w, "c3", "1");
    until("the Secret", || w.get("secrets", "s")["data"]["word"] == base64("git"));
    assert_eq!(w.value("c4"), "first");
}

#[test]
fn a_job_that_its_ttl_removes_is_no_drift_and_fails_no_pass() {
    let w = world();
    let expiring = job("once", "app:1").with(json!({"spec": {"ttlSecondsAfterFinished": 3600}}));
    w.commit("all.yaml", [expiring, config_map("a", "1")]);
    let agent = serving(&w, json!({}));
    w.finish_job("once", true);
    // It lingers, as when the TTL controller waits for its Pods.
    w.edit_as("controller", "jobs", "once", json!({"metadata": {"finalizers": ["example.com/pods"]}}));
    w.delete("jobs", "once");
    w.commit("b.yaml", config_map("b", "1"));
    agent.settle("app", "succeeded");
    w.edit_as("controller", "jobs", "once", json!({"metadata": {"finalizers": null}}));
    at_rest(&w);
    assert!(!w.exists("jobs", "once") && !agent.log().contains("drift"), "{}", agent.log());
}

#[test]
fn a_repair_that_hangs_holds_up_neither_another_repair_nor_a_commit() {
    let w = world();
    w.commit("all.yaml", [config_map("slow", "1"), config_map("a", "1")]);
    let (proxy, flags) = hanging_on_slow(&w);
    let agent = serving_with(&w, json!({}), &["--kubeconfig", &proxy.kubeconfig]);
    flags[0].store(true, SeqCst);
    set_value(&w, "slow", "edited");
    until("the repair to hang", || flags[1].load(SeqCst));
    assert_repaired(&w, "a", "1");
    w.commit("all.yaml", [config_map("slow", "1").annotated("espalier.dev/mode", "ignore"), config_map("a", "2")]);
    agent.settle("app", "succeeded");
    assert_eq!([w.value("a"), w.value("slow")], ["2", "edited"]);
    flags[0].store(false, SeqCst);
}

#[test]
fn a_repair_that_is_under_way_writes_nothing_once_the_sync_is_suspended_or_only_observes() {
    for stop in [json!({"suspend": true}), json!({"mode": "observe"})] {
        let w = world();
        w.commit("all.yaml", config_map("slow", "1"));
        let (proxy, flags) = hanging_on_slow(&w);
        let agent = serving_with(&w, hourly(), &["--kubeconfig", &proxy.kubeconfig]);
        flags[0].store(true, SeqCst);
        set_value(&w, "slow", "hotfix");
        until("the repair to hang", || flags[1].load(SeqCst));
        w.config([w.document("app", hourly().with(stop))]);
        agent.await_log("its config has changed");
        flags[0].store(false, SeqCst);
        agent.await_log("not repaired");
        assert_eq!(w.value("slow"), "hotfix");
    }
}

#[test]
fn a_setting_that_is_taken_back_without_a_commit_no_longer_counts_for_repairs() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let agent = serving(&w, hourly());
    let ignoring = json!({"ignoreFields": [{"kind": "ConfigMap", "paths": ["/data/value"], "onlyDrift": true}]});
    let mut last = agent.state("app")["finishedAt"].clone();
    for spec in [hourly().with(ignoring), hourly()] {
        w.config([w.document("app", spec)]);
        until("a pass with the new settings", || agent.state("app")["finishedAt"] != last);
        at_rest(&w);
        last = agent.state("app")["finishedAt"].clone();
    }
    assert_repaired(&w, "a", "1");
}
