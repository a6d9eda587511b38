//! Dependencies between Syncs, and what ends a pass that waits.

use super::*;
use crate::world;

fn after_db() -> Value {
    json!({"dependsOn": [{"name": "db"}]})
}

fn image(w: &World, name: &str) -> Value {
    w.get("deployments", name)["spec"]["template"]["spec"]["containers"][0]["image"].clone()
}

fn await_message(agent: &Daemon, name: &str, words: &str) {
    until(words, || agent.state(name).to_string().contains(words));
}

/// Waits until the API and `status` both name the object of `db` that `app` waits for.
fn await_notice(w: &World, agent: &Daemon) {
    await_message(agent, "app", &format!("Deployment/{}/db", w.ns));
    until("the wait to be recorded", || {
        let status = w.run(&["status", "app", "-n", &w.ns, "-o", "json"]);
        status.code == 0 && status.report()["message"] == agent.state("app")["message"]
    });
}

fn install_crds(w: &World) {
    for crd in w.run(&["install", "--crds-only", "-o", "json"]).ok().json()["items"].as_array().unwrap() {
        w.api.apply(&w.path("customresourcedefinitions", crd["metadata"]["name"].as_str().unwrap()), "install", crd);
    }
    until("the CRD", || !w.get("syncs", "").is_null());
}

fn await_ready(w: &World, name: &str, wanted: &str) {
    until(&format!("Ready of {name} to be {wanted}"), || {
        let conditions = w.get("syncs", name)["status"]["conditions"].as_array().cloned().unwrap_or_default();
        conditions.iter().any(|condition| condition["type"] == "Ready" && condition["status"] == wanted)
    });
}

#[test]
fn a_dependant_waits_for_health_and_again_when_one_commit_changes_both() {
    let w = world();
    w.repo.write("db/db.yaml", deployment("db", 1, "db:1")).write("app/a.yaml", config_map("a", "1")).commit();
    let agent = w.daemon(&["--config", &w.config([of_folder(&w, "app", after_db()), of_folder(&w, "db", hourly())])]);
    for (value, before) in [("1", ""), ("2", "1")] {
        until("the dependency", || image(&w, "db") == format!("db:{value}"));
        await_message(&agent, "app", &format!("Deployment/{}/db is progressing", w.ns));
        await_notice(&w, &agent);
        let mark = at_rest(&w);
        holds_for(A_WHILE / 2, "it waits in silence", || w.value("a") == before && w.requests(mark).is_empty());
        w.roll_out("db", true);
        await_value(&w, "a", value);
        w.repo.write("db/db.yaml", deployment("db", 1, "db:2")).write("app/a.yaml", config_map("a", "2")).commit();
    }
}

#[test]
fn a_dependency_that_is_served_elsewhere_is_followed_through_its_ledger() {
    let w = world();
    w.repo.write("db/db.yaml", deployment("db", 1, "db:1")).write("app/a.yaml", config_map("a", "1")).commit();
    let agent = w.daemon(&["--config", &w.config([of_folder(&w, "app", after_db().with(hourly()))])]);
    await_message(&agent, "app", "waiting for the Sync");
    w.sync_as("db", &["--path", "db"]).ok();
    await_notice(&w, &agent);
    // It reads once more when the grace of an object without a status ends. A poll would leave no gap this long.
    until("it to wait in silence", || {
        let mark = w.mark();
        stays_true(A_WHILE * 2, || w.requests(mark).is_empty())
    });
    assert!(!w.exists("configmaps", "a"));
    w.roll_out("db", true);
    await_value(&w, "a", "1");
}

#[test]
fn a_wait_for_a_dependency_fails_at_the_timeout_and_goes_on_and_so_does_repair() {
    let w = world();
    w.repo.write("db/db.yaml", deployment("db", 1, "db:1")).write("app/a.yaml", config_map("a", "1")).commit();
    w.sync_as("app", &["--path", "app"]).ok();
    w.commit("app/a.yaml", config_map("a", "2"));
    let syncs = |timeout| {
        w.config([of_folder(&w, "app", after_db().with(json!({"timeout": timeout}))), of_folder(&w, "db", hourly())])
    };
    let agent = w.daemon(&["--config", &syncs("1h")]);
    await_message(&agent, "app", "waiting for the Sync");
    assert_repaired(&w, "a", "1");
    syncs("2s");
    let error = await_outcome(&agent, "app", "failed")["errors"][0].clone();
    assert!(error["code"] == "dependency" && error["message"].to_string().contains("db is progressing"), "{error}");
    w.roll_out("db", true);
    await_value(&w, "a", "2");
}

#[test]
fn a_new_commit_pre_empts_a_pass_that_waits_and_no_failure_is_shown() {
    let w = world();
    w.commit("web.yaml", deployment("web", 1, "app:broken"));
    let agent = w.daemon(&["--config", &w.config([w.document("app", json!({"wait": true, "timeout": "1h"}))])]);
    await_message(&agent, "app", &format!("waiting for Deployment/{}/web", w.ns));
    w.commit("web.yaml", deployment("web", 1, "app:fixed"));
    until("the fix", || image(&w, "web") == "app:fixed");
    w.roll_out("web", true);
    agent.settle("app", "succeeded");
    assert!(!agent.log().contains("ERROR") && agent.metric("espalier_passes_total") == 1.0, "{}", agent.log());
}

#[test]
fn a_failed_rollout_is_rolled_back_until_the_next_commit() {
    let w = world();
    let runs = |wanted: &str| until(wanted, || image(&w, "web") == wanted);
    w.commit("web.yaml", deployment("web", 1, "app:good"));
    let agent = w.daemon(&["--config", &w.config([w.document("app", json!({"rollbackOnFailure": true}))])]);
    runs("app:good");
    w.roll_out("web", true);
    agent.settle("app", "succeeded");
    w.commit("web.yaml", deployment("web", 1, "app:bad"));
    runs("app:bad");
    w.roll_out("web", false);
    runs("app:good");
    w.roll_out("web", true);
    await_outcome(&agent, "app", "failed");
    let mark = at_rest(&w);
    holds_for(A_WHILE, "the rollback stands", || w.requests(mark).is_empty());
    w.commit("web.yaml", deployment("web", 1, "app:next"));
    runs("app:next");
}

#[test]
fn a_tenant_learns_only_whether_a_sync_of_another_namespace_is_ready() {
    let w = world();
    install_crds(&w);
    let tenant = format!("{}-tenant", w.ns);
    w.create("namespaces", namespace(&tenant));
    let everything = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]);
    w.grant(&format!("system:serviceaccount:{tenant}:default"), &tenant, everything);
    w.repo.write("db/db.yaml", deployment("vault", 1, "db:1")).write("app/a.yaml", config_map("a", "1")).commit();
    let _server = w.repo.serve();
    w.sync_as("db", &["--path", "db"]).ok();

    let _agent = w.daemon(&["--from-cluster", "--class", &w.ns, "--tenant-hosts", "127.0.0.1"]);
    let spec = json!({"class": w.ns, "timeout": "2s", "dependsOn": [{"name": "db", "namespace": w.ns}]});
    w.create("syncs", of_folder(&w, "app", spec).within(&tenant));
    until("the wait to be overdue", || {
        let seen = ["syncs", "events"].map(|resource| w.get_in(&tenant, resource, "").to_string()).concat();
        assert!(!seen.contains("vault"), "{seen}");
        seen.contains("still waiting for the Sync")
    });
    w.roll_out("vault", true);
    until("the dependant", || !w.get_in(&tenant, "configmaps", "a").is_null());
}

#[test]
fn a_sync_that_delivers_itself_and_a_dependant_becomes_ready_and_recovers() {
    let w = world();
    install_crds(&w);
    let _server = w.repo.serve();
    let root = of_folder(&w, "root", json!({"class": w.ns, "wait": true}));
    let app = of_folder(&w, "app", json!({"class": w.ns, "dependsOn": [{"name": "root"}]}));
    w.repo.write("root/syncs.yaml", [root.clone(), app]).write("app/a.yaml", config_map("a", "1")).commit();
    let _agent = w.daemon(&["--from-cluster", "--class", &w.ns]);
    w.create("syncs", root);
    await_ready(&w, "root", "True");
    await_value(&w, "a", "1");
    w.commit("root/b.yaml", "kind: [");
    await_ready(&w, "root", "False");
    w.commit("root/b.yaml", config_map("b", "1"));
    await_ready(&w, "root", "True");
}

#[test]
fn a_sync_that_waits_does_not_announce_its_last_changes_again() {
    let w = world();
    install_crds(&w);
    let _server = w.repo.serve();
    w.repo.write("db/db.yaml", config_map("db", "1")).write("app/a.yaml", config_map("a", "1")).commit();
    let _agent = w.daemon(&["--from-cluster", "--class", &w.ns]);
    w.create("syncs", of_folder(&w, "db", json!({"class": w.ns})));
    w.create("syncs", of_folder(&w, "app", after_db().with(json!({"class": w.ns}))));
    await_ready(&w, "app", "True");
    w.repo.write("db/server.yaml", deployment("db", 1, "db:1")).write("app/a.yaml", config_map("a", "2")).commit();
    // Events are posted before the status that tells of the wait.
    until("the wait to show", || w.get("syncs", "app")["status"].to_string().contains("db is progressing"));
    let is_announcement = |event: &Value| event["involvedObject"]["name"] == "app" && event["reason"] == "Applied";
    let events: Vec<_> = w.list("events").into_iter().filter(is_announcement).collect();
    assert!(events.len() == 1 && events[0]["count"].as_i64().unwrap_or(1) == 1, "{events:#?}");
}
