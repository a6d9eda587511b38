//! `healthChecks`, and readiness as Flux judges it.

use super::*;

fn check(group: &str, kind: &str, name: &str) -> Value {
    json!({"group": group, "kind": kind, "name": name})
}

#[test]
fn only_the_named_objects_hold_back_the_pass_and_its_dependants() {
    let w = world();
    w.repo.write("after/a.yaml", config_map("a", "1"));
    w.commit("app/all.yaml", [deployment("web", 1, "web:1"), deployment("never", 1, "never:1")]);
    let checks = [check("apps", "Deployment", "web"), check("", "Namespace", "default")];
    let spec = json!({"source": {"path": "app"}, "healthChecks": checks});
    let run = w.sync_with(spec.clone().with(json!({"timeout": "3s"}))).failed().says("healthChecks");
    let error = run.report()["errors"][0]["message"].to_string();
    assert!(error.contains("web is progressing") && !error.contains("never"), "{error}");
    w.roll_out("web", true);
    let after = json!({"source": {"path": "after"}, "dependsOn": [{"name": "app"}]});
    let config = w.config([w.document("app", spec), w.document("after", after)]);
    w.run(&["sync", "--once", "--config", &config]).ok();
    w.commit("after/a.yaml", config_map("a", "2"));
    w.daemon(&["--config", &config]).settle("after", "succeeded");
    assert_eq!(w.value("a"), "2");
}

#[test]
fn a_later_sync_may_make_the_object_and_its_kind_even_if_this_one_writes_nothing() {
    let w = world();
    w.repo.write("app/a.yaml", config_map("a", "1"));
    w.commit("maker/all.yaml", [widget_crd(&w.group(), &["v1"]), widget(&w.group(), "made"), config_map("made", "1")]);
    let checks = [check(&w.group(), "Widget", "made"), check("", "ConfigMap", "made")];
    let app = w.document("app", json!({"source": {"path": "app", "readAs": "flux"}, "healthChecks": checks}));
    let maker = json!({"source": {"path": "maker"}, "dependsOn": [{"name": "app", "healthy": false}]});
    let config = w.config([app, w.document("maker", maker)]);
    let run = || w.run(&["sync", "--once", "--config", &config]).ok();
    run();
    w.delete("configmaps", "made");
    run();
    w.delete("configmaps", "made");
    w.commit("README.md", "words");
    run();
    assert_eq!(w.value("made"), "1");
}

#[test]
fn the_daemon_recovers_once_an_object_of_another_is_there() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let spec = json!({"timeout": "3s", "healthChecks": [check("", "ConfigMap", "theirs")]});
    let agent = w.daemon(&["--config", &w.config([w.document("app", spec)])]);
    assert!(agent.settle("app", "failed")["errors"].to_string().contains("it does not exist"));
    w.create("configmaps", config_map("theirs", "1"));
    agent.settle("app", "succeeded");
    w.sync_with(json!({"healthChecks": [check("apps/v1", "Deployment", "web")]}))
        .exits(2)
        .says("healthChecks[0].group");
}

#[test]
fn what_is_read_as_flux_needs_no_address_in_a_pass_or_in_status() {
    let w = world();
    let backend = json!({"spec": {"defaultBackend": {"service": {"name": "web", "port": {"number": 80}}}}});
    let ingress = manifest("networking.k8s.io/v1", "Ingress", "web").with(backend);
    w.commit("all.yaml", [service("web").with(json!({"spec": {"type": "LoadBalancer"}})), ingress]);
    w.sync_with(json!({"wait": true, "timeout": "3s"})).failed().says("an address");
    w.sync_with(json!({"wait": true, "source": {"readAs": "flux"}})).ok();
    assert!(status(&w).objects().iter().all(|object| object["health"] == "healthy"));
}
