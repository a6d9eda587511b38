//! SyncSet as a custom resource.

use super::*;
use crate::in_cluster::{Resources as _, await_condition, condition, with_crds};

fn served(w: &World, set: Value) -> Value {
    set.with(json!({"spec": {"class": w.ns}}))
}

#[test]
fn replicas_promote_across_kubeconfig_secrets_and_deleting_the_set_deletes_on_each_cluster() {
    let (w, far) = two_worlds();
    let w = with_crds(w);
    for (name, file) in [("near", w.kubeconfig()), ("far", far.kubeconfig())] {
        w.create("secrets", secret(name, json!({"kubeconfig": std::fs::read_to_string(file).unwrap()})));
    }
    release(&w, 1);
    let _server = w.repo.serve();
    let mut replicas = Vec::from(["one", "two"].map(|cache| w.controller(&["--cache-dir", cache])));
    replicas.iter().for_each(|agent| agent.await_log("one of 2 replicas"));
    let by_secret = json!({"template": {"spec": {"cluster": {"context": null, "secretRef": {"name": "${site}"}}}}});
    w.create("syncsets", served(&w, staged(&w, json!({}), json!({})).with(json!({"spec": by_secret}))));
    await_version(&w, 1);
    w.roll_out("web", true);
    await_version(&far, 1);
    far.roll_out("web", true);
    await_condition(&w, &w.path("syncsets", "fleet"), "Ready", "True ApplySucceeded");

    release(&w, 2);
    await_version(&w, 2);
    replicas.remove(replicas.iter().position(|agent| !agent.state("prod").is_null()).unwrap()).stop().ok();
    await_wait(&w, &replicas[0], "prod", "it is not healthy");
    assert_eq!(version(&far), 1);
    w.roll_out("web", true);
    await_version(&far, 2);

    w.delete("syncsets", "fleet");
    w.await_gone("syncsets", "fleet");
    assert!(!w.exists("deployments", "web") && !far.exists("deployments", "web"));
}

#[test]
fn a_set_is_ready_only_while_none_of_its_syncs_waits_is_unhealthy_or_is_held() {
    let w = with_crds(world());
    w.repo
        .write("apps/a/a.yaml", config_map("a", "1"))
        .write("apps/b/web.yaml", deployment("web", 1, "app:1"))
        .commit();
    let _agent = w.controller(&[]);
    let template = json!({"source": {"path": "${folder}"}, "promoteAfter": {"approve": true}});
    w.create("syncsets", served(&w, set(&w, json!([{"folders": "apps/*"}]), "${folderName}", template, json!({}))));
    let shows = |ready: &str, state: &str, words: &str| {
        await_condition(&w, &w.path("syncsets", "fleet"), "Ready", ready);
        until(&format!("{state}: {words}"), || {
            let status = &w.get("syncsets", "fleet")["status"];
            status["state"] == state && status["message"].as_str().is_some_and(|it| it.contains(words))
        });
    };
    shows("Unknown SyncWaiting", "succeeded, waiting", "`espalier promote` (1 of 2 such Syncs)");
    ["a", "b"].iter().for_each(|name| drop(command(&w, &["promote", name]).ok()));
    shows("Unknown SyncProgressing", "succeeded", "/b: Deployment");
    w.roll_out("web", false);
    shows("False SyncUnhealthy", "succeeded", "is degraded");
    w.repo.remove("apps/b").commit();
    shows("False DeletionsHeld", "held", "espalier approve fleet");
    command(&w, &["approve", "fleet"]).ok();
    shows("True ApplySucceeded", "succeeded", "Applied");
    w.delete("syncsets", "fleet");
    w.await_gone("syncsets", "fleet");
}

#[test]
fn a_tenants_set_yields_only_that_tenants_syncs() {
    let w = with_crds(world());
    let tenant = w.tenant_namespace();
    w.repo.write("own/a.yaml", config_map("own", "1")).write("abroad/a.yaml", config_map("abroad", "1").within(&w.ns));
    w.repo.write("other/a.yaml", config_map("other", "1")).commit();
    let (_server, agent) = (w.repo.serve(), w.controller(&[]));
    let other = json!({"source": {"path": "other"}});
    for (name, template, namespace) in [
        ("own", json!({"source": {"path": "own"}}), &tenant),
        ("abroad", json!({"source": {"path": "abroad"}}), &tenant),
        ("namespace", other.clone(), &w.ns),
        ("context", other.clone().with(json!({"cluster": {"context": "lab"}})), &tenant),
        ("files", json!({"source": {"dir": w.repo.path, "path": "other"}}), &tenant),
    ] {
        let spec = json!({"serviceAccountName": "deployer", "template": {"metadata": {"namespace": namespace}}});
        let set = set(&w, json!([{"list": [{"n": 1}]}]), &format!("{name}-sync"), template, spec);
        w.create("syncsets", served(&w, set).within(&tenant).with(json!({"metadata": {"name": name}})));
    }
    await_condition(&w, &resource_path("syncsets", &tenant, "own"), "Ready", "True ApplySucceeded");
    for name in ["abroad", "namespace", "context", "files"] {
        let ready = || condition(&w.get_in(&tenant, "syncsets", name), "Ready");
        until(&format!("{name} to be refused"), || ready()["status"] == "False");
    }
    assert_eq!(agent.state("own-sync")["namespace"], tenant);
    assert!(!w.get_in(&tenant, "configmaps", "own").is_null() && w.get_in(&tenant, "configmaps", "other").is_null());
    assert!(!w.exists("configmaps", "abroad") && !w.exists("configmaps", "other"));
    w.api.delete(&resource_path("syncsets", &tenant, ""));
    until("the finalizers", || w.get_in(&tenant, "syncsets", "")["items"] == json!([]));
}

#[test]
fn a_set_with_the_name_of_a_sync_is_refused_and_deleting_it_deletes_nothing() {
    let w = with_crds(world());
    w.commit("fleet/a.yaml", config_map("a", "1"));
    let _agent = w.controller(&[]);
    w.declare(&w.ns, "fleet", json!({}));
    w.sync_shows(&w.ns, "fleet", "True ApplySucceeded");
    w.create("syncsets", served(&w, set(&w, json!([{"list": []}]), "none", json!({}), json!({}))));
    await_condition(&w, &w.path("syncsets", "fleet"), "Ready", "False InvalidSpec");
    w.delete("syncsets", "fleet");
    w.await_gone("syncsets", "fleet");
    assert_eq!(w.value("a"), "1");
    w.commit("fleet/a.yaml", config_map("a", "2"));
    until("the next commit", || w.value("a") == "2");
    w.delete("syncs", "fleet");
    w.await_gone("syncs", "fleet");
}

#[test]
fn an_agent_without_the_new_kind_or_the_right_to_it_serves_syncs() {
    let w = with_crds(world());
    for status in [404, 403] {
        let name = format!("s{status}");
        let proxy =
            w.proxy(move |call| if call.path.contains("/syncsets") { Answer::Status(status) } else { Answer::Forward });
        w.set_env("KUBECONFIG", &proxy.kubeconfig);
        w.commit(&format!("{name}/a.yaml"), config_map(&name, "1"));
        let agent = w.controller(&[]);
        w.declare(&w.ns, &name, json!({}));
        w.sync_shows(&w.ns, &name, "True ApplySucceeded");
        w.delete("syncs", &name);
        w.await_gone("syncs", &name);
        agent.stop().ok();
    }
}
