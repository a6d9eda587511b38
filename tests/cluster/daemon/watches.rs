//! The watches: shared, within the agent's rights, and through every fault.

use super::*;
use crate::{private_world, world};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Mutex};

#[test]
fn all_syncs_share_one_metadata_watch_for_each_kind() {
    let w = world();
    let names = ["one", "two", "three"];
    w.repo.write_all(names.map(|name| (format!("{name}/a.yaml"), [config_map(name, "1"), service(name)]))).commit();
    let opened = Arc::new(Mutex::new(Vec::new()));
    let seen = opened.clone();
    let proxy = w.proxy(move |call| {
        if call.is_watch() {
            let is_lean = call.header("accept").unwrap().contains("PartialObjectMetadata");
            let plural = call.path.split('?').next().unwrap().rsplit('/').next().unwrap().to_owned();
            seen.lock().unwrap().push((plural, is_lean && call.path.contains("labelSelector=espalier")));
        }
        Answer::Forward
    });
    let config = w.config(names.map(|name| of_folder(&w, name, hourly())));
    let agent = w.daemon(&["--config", &config, "--kubeconfig", &proxy.kubeconfig]);
    names.iter().for_each(|name| drop(agent.settle(name, "succeeded")));
    names.iter().for_each(|name| assert_repaired(&w, name, "1"));
    at_rest(&w);
    opened.lock().unwrap().sort();
    assert_eq!(*opened.lock().unwrap(), ["configmaps", "secrets", "services"].map(|plural| (plural.into(), true)));
}

fn confined(w: &World, verbs: &[&str]) -> [String; 2] {
    let bookkeeping =
        json!({"apiGroups": ["", "coordination.k8s.io"], "resources": ["secrets", "leases", "events"], "verbs": ["*"]});
    w.grant(&w.tenant, &w.ns, json!([bookkeeping, {"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs}]));
    ["--kubeconfig".into(), w.tenant_kubeconfig()]
}

#[test]
fn with_rights_in_one_namespace_it_watches_there_and_is_silent() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let [flag, kubeconfig] = confined(&w, &["*"]);
    let _agent = serving_with(&w, json!({"interval": "300ms"}), &[&flag, &kubeconfig]);
    assert_repaired(&w, "a", "1");
    let mark = at_rest(&w);
    holds_for(A_WHILE, "it is silent", || w.requests(mark).is_empty());
}

#[test]
fn with_no_right_to_watch_it_says_so_and_passes_on_the_interval() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let [flag, kubeconfig] = confined(&w, &["get", "list", "create", "patch", "update", "delete"]);
    let agent = serving_with(&w, json!({}), &[&flag, &kubeconfig]);
    agent.await_log("cannot watch configmaps");
    assert_repaired(&w, "a", "1");
}

#[test]
fn what_changed_while_a_watch_had_expired_is_found_by_a_new_list() {
    let w = world();
    w.commit("all.yaml", config_maps("c", 0..2));
    let is_down = Arc::new(AtomicBool::new(false));
    let (down, is_behind) = (is_down.clone(), AtomicBool::new(false));
    let proxy = w.proxy(move |call| match call.is_watch() && call.path.contains("configmaps") {
        true if down.load(SeqCst) => {
            is_behind.store(true, SeqCst);
            Answer::Cut
        }
        true if is_behind.swap(false, SeqCst) => Answer::Status(410),
        _ => Answer::Forward,
    });
    let agent = serving_with(&w, hourly(), &["--kubeconfig", &proxy.kubeconfig]);
    at_rest(&w);
    is_down.store(true, SeqCst);
    let mark = w.mark();
    assert!(proxy.cut_watches() > 0);
    agent.await_log("the watch of configmaps broke");
    set_value(&w, "c0", "edited");
    w.delete("configmaps", "c1");
    holds_for(A_WHILE / 2, "no event gets through", || w.value("c0") == "edited");
    is_down.store(false, SeqCst);
    until("both repairs", || w.value("c0") == "1" && w.value("c1") == "1");
    assert!(w.requests(mark).iter().any(|request| request.verb == "list" && request.namespace.is_empty()));
    assert_repaired(&w, "c1", "1");
}

#[test]
fn what_a_silent_watch_misses_is_found_by_the_full_pass() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let proxy = w.proxy(|call| if call.is_watch() { Answer::Silence } else { Answer::Forward });
    let _agent = serving_with(&w, hourly(), &["--kubeconfig", &proxy.kubeconfig, "--full-interval", "2s"]);
    set_value(&w, "a", "edited");
    until_within(Duration::from_secs(30), "the repair", || w.value("a") == "1");
}

#[test]
fn a_request_that_is_never_answered_ends_at_the_timeout_and_the_next_pass_recovers() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let is_stalled = Arc::new(AtomicBool::new(true));
    let stalls = is_stalled.clone();
    let proxy = w.proxy(move |_| if stalls.load(SeqCst) { Answer::Stall } else { Answer::Forward });
    let config = w.config([w.document("app", hourly().with(json!({"timeout": "2s"})))]);
    let agent = w.daemon(&["--config", &config, "--kubeconfig", &proxy.kubeconfig]);
    assert_eq!(await_outcome(&agent, "app", "failed")["errors"][0]["code"], "timeout");
    assert_eq!(agent.get("/healthz").0, 200);
    is_stalled.store(false, SeqCst);
    agent.settle("app", "succeeded");
}

/// The agent logs in as `user` says, with a token that is kept in the file `token` and replaced while it runs.
fn outlives_a_rotation(w: &World, user: Value) {
    w.repo.write("a.yaml", config_map("a", "1")).write("b.yaml", config_map("b", "1")).commit();
    w.grant(&w.tenant, "", json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]));
    let valid = Arc::new(Mutex::new(format!("{}-token", w.user)));
    w.write("token", format!("{}\n", valid.lock().unwrap()));
    let accepted = valid.clone();
    let proxy = w.proxy(move |call| match call.header("authorization") {
        Some(login) if login.ends_with(&*accepted.lock().unwrap()) => Answer::Forward,
        _ => Answer::Status(401),
    });
    let mut kubeconfig: Value = serde_json::from_str(&std::fs::read_to_string(&proxy.kubeconfig).unwrap()).unwrap();
    kubeconfig["users"][0]["user"] = user;
    let agent = serving_with(w, json!({}), &["--kubeconfig", &w.write("kubeconfig", kubeconfig.to_string())]);
    at_rest(w);

    let mark = w.mark();
    *valid.lock().unwrap() = format!("{}-token", w.tenant);
    proxy.cut_watches();
    w.commit("a.yaml", config_map("a", "2"));
    await_outcome(&agent, "app", "failed");
    w.write("token", format!("{}\n", valid.lock().unwrap()));
    await_value(w, "a", "2");
    assert_eq!(w.object_writes(mark).len(), 1, "a 401 is not an absence");
    agent.await_log("the watch of configmaps is back");
    assert_repaired(w, "b", "1");
}

#[test]
fn a_rotated_token_file_is_picked_up() {
    let w = world();
    outlives_a_rotation(&w, json!({"tokenFile": w.home.join("token")}));
}

#[test]
fn rotated_credentials_of_a_plugin_are_picked_up() {
    let w = world();
    let version = "client.authentication.k8s.io/v1";
    let credential = json!({"apiVersion": version, "kind": "ExecCredential", "status": {"token": "%s"}});
    let script = format!("printf '{credential}' $(cat {})", w.home.join("token").display());
    let exec = json!({"apiVersion": version, "command": "sh", "args": ["-c", script], "interactiveMode": "Never"});
    outlives_a_rotation(&w, json!({"exec": exec}));
}

#[test]
fn one_agent_serves_two_clusters_and_outlives_a_restart_of_one() {
    let (near, far) = (world(), private_world());
    let w = &near;
    w.repo.write("near/a.yaml", config_map("a", "near")).write("far/all.yaml", config_maps("c", 0..2)).commit();
    let read = |path: String| serde_json::from_str::<Value>(&std::fs::read_to_string(path).unwrap()).unwrap();
    let (mut both, other) = (read(near.kubeconfig()), read(far.kubeconfig()));
    for list in ["clusters", "users"] {
        both[list].as_array_mut().unwrap().push(other[list][0].clone().with(json!({"name": "far"})));
    }
    both["contexts"].as_array_mut().unwrap().push(json!({"name": "far", "context": {"cluster": "far", "user": "far"}}));
    let syncs =
        [of_folder(w, "near", json!({})), of_folder(w, "far", json!({"cluster": {"context": "far"}})).within(&far.ns)];
    let agent = w.daemon(&["--config", &w.config(syncs), "--kubeconfig", &w.write("both", both.to_string())]);
    agent.settle("far", "succeeded");
    assert!(far.value("c0") == "1" && !near.exists("configmaps", "c0"));

    far.plane.stop_server();
    w.repo.write("near/a.yaml", config_map("a", "2")).write("far/new.yaml", config_map("new", "1")).commit();
    await_value(&near, "a", "2");
    assert_eq!(agent.get("/healthz").0, 200);
    far.plane.start_server();
    await_value(&far, "new", "1");
    assert_repaired(&far, "c1", "1");
}

#[test]
fn a_commit_that_changes_nothing_costs_each_sync_one_request() {
    let w = world();
    let names = ["one", "two", "three"];
    w.repo.write_all(["one", "two"].map(|name| (format!("{name}/a.yaml"), config_map(name, "1"))));
    w.repo.write("three/Chart.yaml", "{apiVersion: v2, name: three, version: 1.0.0}");
    w.commit("three/templates/a.yaml", config_map("three", "1"));
    let agent = w.daemon(&["--config", &w.config(names.map(|name| of_folder(&w, name, json!({}))))]);
    names.iter().for_each(|name| drop(agent.settle(name, "succeeded")));
    let mark = at_rest(&w);
    w.commit("README.md", "Nothing to deploy.");
    names.iter().for_each(|name| assert_eq!(agent.settle(name, "succeeded")["objects"][0]["action"], "unchanged"));
    at_rest(&w);
    assert_eq!(w.requests(mark).iter().map(|it| &it.verb).collect::<Vec<_>>(), ["update"; 3]);
    let roots =
        w.list("secrets").into_iter().filter(|it| it["metadata"]["labels"]["espalier.dev/ledger-part"] == "root");
    let managers: Vec<_> = roots.map(|root| root["metadata"]["managedFields"].clone()).collect();
    assert_eq!(managers, [Value::Null, Value::Null, Value::Null], "the server tracks no field of a ledger");
    assert_repaired(&w, "two", "1");
}

#[test]
fn many_references_share_a_watch_unless_that_is_refused() {
    for is_confined in [false, true] {
        let w = world();
        let names: Vec<_> = (0..24).map(|n| format!("words-{n}")).collect();
        let words = |name: &str, n| manifest("v1", "ConfigMap", name).with(json!({"data": {format!("W{n}"): "old"}}));
        names.iter().enumerate().for_each(|(n, name)| drop(w.create("configmaps", words(name, n))));
        w.commit("a.yaml", config_map("a", "${W0} ${W23}"));
        let from: Vec<_> = names.iter().map(|name| json!({"configMapRef": {"name": name}})).collect();
        let flags = is_confined.then(|| confined(&w, &["*"]));
        let flags: Vec<_> = flags.iter().flatten().map(String::as_str).collect();
        let mark = w.mark();
        let _agent = serving_with(&w, hourly().with(json!({"substitute": {"from": from}})), &flags);
        w.edit("configmaps", "words-23", json!({"data": {"W23": "new"}}));
        await_value(&w, "a", "old new");
        w.edit("configmaps", "words-0", json!({"data": {"W0": "new"}}));
        await_value(&w, "a", "new new");
        if !is_confined {
            let by_name = w.requests(mark).into_iter().filter(|it| it.verb == "list" && it.uri.contains("words-"));
            assert_eq!(by_name.count(), 16);
        }
    }
}

#[test]
fn many_ledgers_are_each_watched_if_one_watch_on_all_is_refused() {
    let w = world();
    let spaces: Vec<_> = (0..19).map(|n| format!("{}-{n}", w.ns)).collect();
    for space in &spaces {
        w.create("namespaces", namespace(space));
        w.grant(&w.tenant, space, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]));
    }
    w.commit("a.yaml", config_map("a", "1"));
    let sync = |space: &String| w.document("app", hourly().with(json!({"defaultNamespace": space}))).within(space);
    let config = w.config(spaces.iter().map(sync).collect::<Vec<_>>());
    let [flag, kubeconfig] = confined(&w, &["*"]);
    let _agent = w.daemon(&["--config", &config, &flag, &kubeconfig]);
    let holds =
        |space: &str, value: &str| w.api.get(&resource_path("configmaps", space, "a"))["data"]["value"] == value;
    until("the first passes", || spaces.iter().all(|space| holds(space, "1")));
    w.commit("a.yaml", config_map("a", "2"));
    for space in &spaces {
        w.run(&["reconcile", "app", "-n", space]).ok();
    }
    until("every request to be heard", || spaces.iter().all(|space| holds(space, "2")));
}
