//! The main path: sources, configuration, and what a pass reports.

use std::time::{Duration, Instant};

use espalier_lab::*;

use super::*;
use crate::world;

#[test]
fn a_pass_creates_updates_and_prunes() {
    let w = world();
    w.repo.write("a.yaml", config_map("a", "1")).write("deep/b.yml", config_map("b", "1"));
    let first = w.repo.write("c.json", config_map("c", "1").to_string()).write("README.md", "# Shop\n").commit();
    let run = w.sync(&[]).ok();
    assert_eq!(run.tally(), "create 3");
    let report = run.report();
    assert_eq!([&report["name"], &report["namespace"], &report["revision"]], ["app", &w.ns, &first]);
    assert_eq!((&report["outcome"], &report["errors"]), (&json!("succeeded"), &json!([])));

    let second = w.repo.write("a.yaml", config_map("a", "2")).remove("deep").commit();
    w.sync(&[]).ok().did("update", "a").did("prune", "b").did("unchanged", "c");
    assert_eq!(w.value("a"), "2");
    assert_eq!(w.names("configmaps"), ["a", "c"]);
    assert_eq!(w.run(&["status", "app", "-n", &w.ns, "-o", "json"]).ok().report()["revision"], second);
    w.run(&["status", "-n", &w.ns]).ok().says("app").says(&second[..7]);
    w.run(&["status", "absent", "-n", &w.ns]).failed().says("absent");
}

#[test]
fn objects_are_marked_but_their_pod_templates_and_selectors_are_not() {
    let w = world();
    let revision = w.commit("web.yaml", deployment("web", 1, "app:1"));
    w.sync(&[]).ok();
    let live = w.get("deployments", "web");
    assert_eq!(live["metadata"]["annotations"][ORIGIN], format!("{}/app", w.ns));
    assert!(live["metadata"]["labels"]["espalier.dev/sync"].is_string());
    let managers = live["metadata"]["managedFields"].as_array().unwrap();
    let managers: Vec<_> = managers.iter().map(|entry| [&entry["manager"], &entry["operation"]]).collect();
    assert_eq!(managers, [["espalier", "Apply"]]);
    assert!(!live["spec"].to_string().contains("espalier") && !live.to_string().contains(&revision), "{live}");
}

#[test]
fn each_object_is_reported_with_its_file_and_the_line_of_its_first_key() {
    let w = world();
    let text = "# Two of them\n\napiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n---\n# The second\n\
                kind: ConfigMap\napiVersion: v1\nmetadata: {name: b}\n";
    w.commit("deploy/prod/maps.yaml", text);
    let run = w.sync(&["--path", "deploy/prod"]).ok();
    assert_eq!(run.object("a")["source"], json!({"file": "deploy/prod/maps.yaml", "line": 3}));
    let b = run.object("b");
    assert_eq!([&b["apiVersion"], &b["kind"], &b["namespace"]], ["v1", "ConfigMap", &w.ns]);
    assert_eq!(b["source"]["line"], 8);
}

#[test]
fn branches_tags_and_commits_are_followed_even_after_a_force_push() {
    let w = world();
    let tagged = w.commit("a.yaml", config_map("a", "tagged"));
    w.repo.git(&["tag", "--annotate", "--message", "Release", "v1"]);
    let head = w.commit("a.yaml", config_map("a", "head"));
    let _server = w.repo.serve();
    for (name, revision, value) in
        [("main", &head, "head"), ("v1", &tagged, "tagged"), ("main", &head, "head"), (&tagged, &tagged, "tagged")]
    {
        assert_eq!(w.sync(&["--ref", name]).ok().report()["revision"], *revision, "{name}");
        assert_eq!(w.value("a"), value, "{name}");
    }
    w.repo.git(&["reset", "--hard", &tagged]);
    w.commit("a.yaml", config_map("a", "rewritten"));
    w.sync(&["--ref", "main"]).ok();
    assert_eq!(w.value("a"), "rewritten");
}

#[test]
fn a_repository_is_read_from_its_commit_and_a_folder_as_it_is() {
    let w = world();
    w.commit("a.yaml", config_map("a", "committed"));
    w.repo.write("a.yaml", config_map("a", "not committed"));
    w.sync(&[]).ok();
    w.write("plain/b.yaml", config_map("b", "1"));
    w.run(&["sync", "--once", "--name", "plain", "-n", &w.ns, "--dir", "plain"]).ok();
    assert_eq!([w.value("a"), w.value("b")], ["committed", "1"]);
}

#[test]
fn one_failing_sync_of_a_config_does_not_stop_the_others() {
    let w = world();
    w.repo.write("one/a.yaml", config_map("a", "1")).write("three/c.yaml", config_map("c", "1")).commit();
    let config = w.config(["one", "two", "three"].map(|name| w.document(name, json!({"source": {"path": name}}))));
    let report = w.run(&["sync", "--once", "--config", &config, "-o", "json"]).failed().json();
    let outcome =
        |name| &report["syncs"].as_array().unwrap().iter().find(|sync| sync["name"] == name).unwrap()["outcome"];
    assert_eq!(["one", "two", "three"].map(outcome), ["succeeded", "failed", "succeeded"]);
    assert_eq!(w.names("configmaps"), ["a", "c"]);
}

#[test]
fn a_misspelt_setting_is_bad_usage_and_reaches_no_cluster() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let mark = w.mark();
    w.sync_with(json!({"keepObject": true})).exits(2).says("keepObject");
    assert!(w.writes(mark).is_empty());
}

#[test]
fn the_ledgers_namespace_is_created_and_objects_go_to_the_default_one() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let home = format!("{}-ledger", w.ns);
    let config = w.config([w.document("app", json!({"defaultNamespace": w.ns})).within(&home)]);
    w.run(&["sync", "--once", "--config", &config]).ok();
    assert_eq!(w.get("configmaps", "a")["metadata"]["annotations"][ORIGIN], format!("{home}/app"));
    let ledger = &w.get_in(&home, "secrets", "")["items"][0]["metadata"]["name"];
    assert!(ledger.as_str().unwrap().starts_with("espalier."));
}

#[test]
fn rights_in_one_namespace_are_enough() {
    let w = world();
    w.grant(&w.tenant, &w.ns, json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["*"]}]));
    w.set_env("KUBECONFIG", w.tenant_kubeconfig());
    w.repo.write("a.yaml", config_map("a", "1")).write("web.yaml", deployment("web", 1, "app:1")).commit();
    w.sync(&[]).ok();
    w.repo.remove("a.yaml").commit();
    w.sync(&[]).ok().did("prune", "a").did("unchanged", "web");
    w.run(&["delete", "app", "-n", &w.ns, "--yes"]).ok();
    assert!(!w.exists("deployments", "web"));
}

#[test]
fn off_a_terminal_the_output_is_plain_lines_that_end_in_a_summary() {
    let w = world();
    w.commit("maps.yaml", config_maps("c", 0..3));
    let run = w.espalier(&["sync", "--once"]).args(w.flags("app")).run().ok().never_says("\x1b").never_says("\r");
    let summary = run.out.lines().last().unwrap();
    assert!(summary.contains("app") && summary.contains("3 created"), "{run:?}");
}

#[cfg(target_os = "linux")]
#[test]
fn on_a_terminal_there_is_a_progress_bar_and_a_diff_is_coloured() {
    let w = world();
    w.commit("maps.yaml", config_maps("c", 0..3));
    let relay = w.relay(Duration::from_millis(60));
    let on_terminal = |command: &str| {
        let line = format!("stty cols 100 rows 30; \"$PROGRAM\" {command} {}", w.flags("app").join(" "));
        let script = w.tool("script", &["--quiet", "--return", "--command", &line, "/dev/null"]);
        script.env("PROGRAM", &w.program).env("TERM", "xterm").env("KUBECONFIG", &relay.kubeconfig).run()
    };
    let (green, erase_line) = ("\x1b[32m", "\x1b[2K");
    on_terminal("diff").exits(1).says(green);
    on_terminal("sync --once").ok().says(erase_line).says("3 created");
}

#[test]
fn the_servers_warnings_are_shown() {
    let w = world();
    let mut crd = widget_crd(&w.group(), &["v1"]);
    crd["spec"]["versions"][0]["deprecated"] = true.into();
    crd["spec"]["versions"][0]["deprecationWarning"] = "Widgets give way to Gadgets".into();
    w.commit("all.yaml", [crd, widget(&w.group(), "w")]);
    w.espalier(&["sync", "--once"]).args(w.flags("app")).run().ok().says("Widgets give way to Gadgets");
}

#[test]
fn a_warning_names_each_object_that_it_is_about_also_for_an_update() {
    let w = world();
    let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/warn": "restricted"}}});
    w.api.patch(&resource_path("namespaces", "", &w.ns), "person", &labels);
    let warned = |names: &[&str]| {
        let ids: Vec<_> = names.iter().map(|name| format!("Deployment/{}/{name}", w.ns)).collect();
        format!("{}: would violate", ids.join(", "))
    };
    let app = |name, replicas| {
        let pod =
            json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "app", "image": "app"}]}});
        let spec = json!({"replicas": replicas, "selector": {"matchLabels": {"app": name}}, "template": pod});
        manifest("apps/v1", "Deployment", name).with(json!({"spec": spec}))
    };
    w.commit("all.yaml", [app("api", 1), app("web", 1)]);
    w.sync(&[]).ok().says(&warned(&["api", "web"]));
    w.commit("all.yaml", [app("api", 1), app("web", 2)]);
    w.sync(&[]).ok().says(&warned(&["web"]));
}

#[test]
fn a_server_that_never_answers_ends_the_pass_at_its_timeout() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let proxy = w.proxy(|_| Answer::Stall);
    let start = Instant::now();
    let run = w.sync(&["--kubeconfig", &proxy.kubeconfig, "--timeout", "1s"]).failed();
    assert!(start.elapsed() < Duration::from_secs(20));
    assert_eq!(run.report()["errors"][0]["code"], "timeout", "{run:?}");
}

#[test]
fn a_request_that_is_never_answered_is_given_up_and_sent_again() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let stalled = std::sync::atomic::AtomicBool::new(false);
    let proxy = w.proxy(move |call| {
        let is_first = call.path.contains("/configmaps") && !stalled.swap(true, std::sync::atomic::Ordering::SeqCst);
        if is_first { Answer::Stall } else { Answer::Forward }
    });
    w.sync(&["--kubeconfig", &proxy.kubeconfig]).ok().did("create", "a");
}
