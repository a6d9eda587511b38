//! `--wait`, and going back when a rollout fails.

use super::*;
use crate::world;

#[test]
fn a_wait_ends_with_the_rollout_and_at_once_when_that_fails() {
    let w = world();
    for (tag, succeeds) in [("app:1", true), ("app:2", false)] {
        w.commit("web.yaml", deployment("web", 1, tag));
        let mut pass = start(&w, &["--wait"]);
        until("the apply", || image(&w) == tag);
        holds_for(MOMENT, "the wait", || pass.is_running());
        w.roll_out("web", succeeds);
        let run = pass.finish().exits(if succeeds { 0 } else { 1 });
        assert_eq!(run.object("web")["health"], if succeeds { "healthy" } else { "degraded" });
    }
    assert_eq!(w.sync(&[]).ok().object("web")["health"], "degraded");
}

#[test]
fn a_timeout_names_what_is_pending_and_the_cause_from_its_pods() {
    let w = world();
    w.commit("web.yaml", [deployment("web", 1, "app:typo"), config_map("a", "1")]);
    w.create("serviceaccounts", manifest("v1", "ServiceAccount", "default"));
    w.create("pods", manifest("v1", "Pod", "web-1").with(pod_template("web", "app:typo")));
    let state = json!({"waiting": {"reason": "ImagePullBackOff"}});
    let container =
        json!({"name": "app", "image": "app:typo", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    w.edit("pods", "web-1/status", json!({"status": {"containerStatuses": [container]}}));
    let run = w.sync(&["--wait", "--timeout", "4s"]).failed();
    let error = &run.report()["errors"][0];
    let message = error["message"].as_str().unwrap();
    assert!(error["code"] == "timeout" && message.contains("/web") && message.contains("ImagePullBackOff"), "{error}");
}

#[test]
fn a_kind_that_never_gets_a_status_does_not_hang_a_wait_and_a_rule_overrides_that() {
    let w = world();
    w.commit("all.yaml", [widget_crd(&w.group(), &["v1"]), widget(&w.group(), "w")]);
    assert_eq!(w.sync(&["--wait"]).ok().object("w")["health"], "unknown");
    let rule = json!({"group": w.group(), "kind": "Widget", "healthy": "status.up", "degraded": "status.lost"});
    let status = |status| w.edit(&format!("{}/v1/widgets", w.group()), "w/status", json!({"status": status}));
    status(json!({"lost": true}));
    assert_eq!(w.sync_with(json!({"wait": true, "healthRules": [rule]})).failed().object("w")["health"], "degraded");
    status(json!({"lost": false, "up": true}));
    assert_eq!(w.sync_with(json!({"wait": true, "healthRules": [rule]})).ok().object("w")["health"], "healthy");
}

#[test]
fn a_failed_rollout_returns_to_the_last_healthy_revision_and_deletes_nothing() {
    let w = world();
    let roll = |tag: &str, succeeds| {
        let mut pass = start(&w, &["--rollback-on-failure"]);
        until("the apply", || image(&w) == tag);
        w.roll_out("web", succeeds);
        pass.finish()
    };
    w.commit("web.yaml", deployment("web", 1, "app:good"));
    roll("app:good", true).ok();
    let bad = w.commit("web.yaml", [deployment("web", 1, "app:bad"), config_map("new", "1")]);
    let run = roll("app:bad", false).failed().says("rolled-back").did("hold", "new");
    assert!(image(&w) == "app:good" && run.report()["revision"] == bad && w.exists("configmaps", "new"));

    let mark = w.mark();
    w.sync(&["--rollback-on-failure"]).failed().says("until the manifests change");
    assert!(w.writes(mark).is_empty(), "{:#?}", w.writes(mark));
    w.commit("web.yaml", deployment("web", 1, "app:next"));
    roll("app:next", true).ok().did("prune", "new");
}

fn in_wave(object: Value, wave: &str) -> Value {
    object.with(json!({"metadata": {"annotations": {"argocd.argoproj.io/sync-wave": wave}}}))
}

#[test]
fn a_failure_from_before_a_repair_does_not_fail_the_wait_of_a_later_run() {
    let w = world();
    w.commit("web.yaml", deployment("web", 1, "app:good"));
    w.sync(&[]).ok();
    let condition = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded", "lastUpdateTime": "2020-01-01T00:00:00Z"});
    let status = json!({"status": {"observedGeneration": 1, "conditions": [condition]}});
    w.edit_as("kube-controller-manager", "deployments", "web/status", status);
    let mut pass = start(&w, &["--wait"]);
    until("the wait", || pass.log().contains("waiting for"));
    holds_for(MOMENT, "the wait", || pass.is_running());
    w.roll_out("web", true);
    pass.finish().ok();
}

#[test]
fn a_paused_deployment_holds_the_next_wave_until_it_is_rolled_out() {
    let w = world();
    let paused = deployment("web", 1, "app:1").with(json!({"spec": {"paused": true}}));
    w.commit("all.yaml", [paused, in_wave(config_map("after", "1"), "1")]);
    let run = w.sync(&["--timeout", "4s"]).failed().says("paused part-way");
    assert!(run.object("web")["health"] == "progressing" && !w.exists("configmaps", "after"));
    w.roll_out("web", true);
    assert_eq!(w.sync(&["--wait"]).ok().did("create", "after").object("web")["health"], "suspended");
}

#[test]
fn a_canary_at_its_first_pause_does_not_pass_a_wait_until_it_is_promoted() {
    let w = world();
    let mut crd = widget_crd("argoproj.io", &["v1alpha1"]);
    crd["metadata"]["name"] = "rollouts.argoproj.io".into();
    crd["spec"]["names"] = json!({"kind": "Rollout", "plural": "rollouts"});
    let canary = json!({"steps": [{"setWeight": 25}, {"pause": {}}]});
    let rollout = manifest("argoproj.io/v1alpha1", "Rollout", "web")
        .with(json!({"spec": {"replicas": 4, "strategy": {"canary": canary}}}));
    w.commit("all.yaml", [crd, rollout]);
    w.sync(&[]).ok();
    let report = |status| w.edit("argoproj.io/v1alpha1/rollouts", "web/status", json!({"status": status}));

    // Every replica is available, so only the pause shows that the rollout is not over.
    report(json!({
        "observedGeneration": "1", "phase": "Paused", "controllerPause": true, "currentStepIndex": 1,
        "pauseConditions": [{"reason": "CanaryPauseStep"}], "stableRS": "old", "currentPodHash": "new",
        "replicas": 4, "availableReplicas": 4, "updatedReplicas": 1,
    }));
    let run = w.sync(&["--wait", "--timeout", "4s"]).failed().says("CanaryPauseStep");
    assert!(run.report()["errors"][0]["code"] == "timeout" && run.object("web")["health"] == "progressing");

    let mut pass = start(&w, &["--wait"]);
    holds_for(MOMENT, "the wait", || pass.is_running());
    report(json!({
        "phase": "Healthy", "controllerPause": null, "pauseConditions": null, "currentStepIndex": 2,
        "stableRS": "new", "updatedReplicas": 4,
    }));
    assert_eq!(pass.finish().ok().object("web")["health"], "healthy");
}

#[test]
fn a_failure_from_before_the_commit_does_not_fail_it_and_a_new_one_does() {
    let w = world();
    let miss_deadline = |time: &str| {
        let condition = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded", "lastUpdateTime": time});
        let generation = w.get("deployments", "web")["metadata"]["generation"].clone();
        let status = json!({"observedGeneration": generation, "readyReplicas": 0, "availableReplicas": 0, "conditions": [condition]});
        w.edit_as("kube-controller-manager", "deployments", "web/status", json!({"status": status}));
    };
    w.commit("web.yaml", deployment("web", 1, "app:bad"));
    w.sync(&[]).ok();
    // The first repair changes the Deployment, and the second only something that its Pods need.
    for (value, is_repaired) in [("1", true), ("2", true), ("3", false)] {
        miss_deadline("2026-01-01T00:00:00Z");
        w.commit("web.yaml", [deployment("web", 1, "app:good"), config_map("settings", value)]);
        let mut pass = start(&w, &["--wait"]);
        until("the apply", || image(&w) == "app:good" && w.value("settings") == value);
        miss_deadline("2026-01-01T00:00:00Z");
        holds_for(MOMENT, "the wait", || pass.is_running());
        if is_repaired {
            w.roll_out("web", true);
            pass.finish().ok();
        } else {
            miss_deadline("2026-01-01T00:10:00Z");
            assert_eq!(pass.finish().failed().report()["errors"][0]["code"], "unhealthy");
        }
    }
    assert_eq!(w.sync(&["--wait"]).failed().report()["errors"][0]["code"], "unhealthy", "nothing was written");
}

#[test]
fn a_claim_holds_the_next_wave_unless_it_waits_for_a_consumer() {
    for (mode, is_tenant) in [("Immediate", false), ("WaitForFirstConsumer", false), ("WaitForFirstConsumer", true)] {
        let w = world();
        let class = manifest("storage.k8s.io/v1", "StorageClass", &w.ns)
            .with(json!({"provisioner": "example.com/disk", "volumeBindingMode": mode}));
        w.api.create("/apis/storage.k8s.io/v1/storageclasses", &class);
        let disk = claim("disk").with(json!({"spec": {"storageClassName": w.ns}}));
        w.commit("all.yaml", [disk, in_wave(deployment("web", 1, "app:1"), "1")]);
        if mode == "Immediate" {
            w.sync(&["--timeout", "4s"]).failed().says("not bound");
        } else if is_tenant {
            w.grant(&w.tenant, &w.ns, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]));
            assert_eq!(w.sync(&["--kubeconfig", &w.tenant_kubeconfig()]).ok().object("disk")["health"], "unknown");
        } else {
            assert_eq!(w.sync(&[]).ok().object("disk")["health"], "healthy");
            assert_eq!(w.run(&["status", "app", "-n", &w.ns, "-o", "json"]).object("disk")["health"], "healthy");
        }
        assert_eq!(w.exists("deployments", "web"), mode != "Immediate");
    }
}

#[test]
fn a_kind_that_cannot_report_or_never_did_gets_no_grace() {
    let w = world();
    let mut crd = widget_crd(&w.group(), &["v1"]);
    let schema = json!({"type": "object", "properties": {"status": {"type": "object"}}});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = schema;
    w.commit("crd.yaml", crd);
    w.sync(&["--wait"]).ok();
    // The timeout is shorter than the grace.
    w.commit("first.yaml", widget(&w.group(), "first"));
    assert_eq!(w.sync(&["--wait", "--timeout", "5s"]).ok().object("first")["health"], "unknown");
    w.commit("crd.yaml", widget_crd(&w.group(), &["v1"]));
    until("the grace to end", || w.sync(&[]).ok().object("first")["health"] == "unknown");
    w.commit("second.yaml", widget(&w.group(), "second"));
    assert_eq!(w.sync(&["--wait", "--timeout", "5s"]).ok().object("second")["health"], "unknown");
}

#[test]
fn a_pods_message_shows_no_secret_value_even_where_it_is_cut_short() {
    let w = world();
    w.create("secrets", secret("vars", json!({"licence": "hunter2-long-licence-key"})));
    w.create("serviceaccounts", manifest("v1", "ServiceAccount", "default"));
    w.create("pods", manifest("v1", "Pod", "web-1").with(pod_template("web", "app")));
    let state = json!({"waiting": {"reason": "ErrImagePull", "message": "hunter2-long-licence-key ".repeat(20)}});
    let container =
        json!({"name": "app", "image": "app", "imageID": "", "ready": false, "restartCount": 0, "state": state});
    w.edit("pods", "web-1/status", json!({"status": {"containerStatuses": [container]}}));
    w.commit("web.yaml", deployment("web", 1, "vendor.example/${licence}/app:1"));
    let spec = json!({"wait": true, "timeout": "4s", "substitute": {"from": [{"secretRef": {"name": "vars"}}]}});
    w.sync_with(spec).failed().says("ErrImagePull: ***").never_says("hunt");
    w.run(&["status", "app", "-n", &w.ns]).says("ErrImagePull: (message hidden").never_says("hunt");
}

#[test]
fn no_wait_rests_on_a_list_from_the_servers_cache() {
    let w = world();
    w.repo.write("db/db.yaml", deployment("db", 1, "db:1")).write("app/a.yaml", config_map("a", "1")).commit();
    w.sync_as("db", &["--path", "db"]).ok();
    w.roll_out("db", true);
    let lagging = std::sync::Arc::new(std::sync::Mutex::new(Vec::new()));
    let noted = lagging.clone();
    let proxy = w.proxy(move |call| {
        if call.path.contains("/deployments?") && call.path.split(['?', '&']).any(|it| it == "resourceVersion=0") {
            noted.lock().unwrap().push(call.path.clone());
        }
        Answer::Forward
    });
    w.set_env("KUBECONFIG", &proxy.kubeconfig);
    w.sync_as("db", &["--path", "db", "--wait"]).ok();
    w.sync_with(json!({"source": {"path": "app"}, "dependsOn": [{"name": "db"}]})).ok();
    assert_eq!(*lagging.lock().unwrap(), Vec::<String>::new());
}

#[test]
fn an_unhealthy_dependency_does_not_block_a_rollback() {
    let w = world();
    w.commit("db/db.yaml", deployment("db", 1, "db:1"));
    w.sync_as("db", &["--path", "db"]).ok();
    for value in ["1", "2"] {
        w.commit("app/a.yaml", config_map("a", value));
        w.sync(&["--path", "app"]).ok();
    }
    let spec = json!({"source": {"path": "app"}, "dependsOn": [{"name": "db"}], "timeout": "4s"});
    w.sync_with(spec.clone()).failed().says("waiting for Sync");
    w.run(&["rollback", "app", "-n", &w.ns]).ok();
    w.sync_with(spec).ok();
    assert_eq!(w.value("a"), "1");
}
