//! A Sync that has only a chart, and the cache of charts.

use super::*;
use std::sync::atomic::{AtomicU16, Ordering::SeqCst};

/// Serves `www/` with an ETag, or answers with the status in the cell if that is not 0.
fn chart_server(w: &World) -> (Server, Arc<AtomicU16>) {
    let (folder, status) = (w.home.join("www"), Arc::new(AtomicU16::new(0)));
    let shared = status.clone();
    let server =
        Server::http(move |request| match (shared.load(SeqCst), std::fs::read(folder.join(&request.path[1..]))) {
            (0, Ok(content)) if request.header("if-none-match") == Some(&content.len().to_string()) => {
                Reply::new(304, "")
            }
            (0, Ok(content)) => Reply::new(200, content.clone()).with_header("ETag", &content.len().to_string()),
            (0, Err(_)) => Reply::new(404, ""),
            (status, _) => Reply::new(status, ""),
        });
    (server, status)
}

fn publish(w: &World, version: &str) {
    package(w, version, version);
    w.tool("helm", &["repo", "index", "www"]).run().ok();
}

#[test]
fn a_daemon_follows_a_range_and_rolls_back_by_version() {
    let w = world();
    let (server, _) = chart_server(&w);
    publish(&w, "1.0.1");
    let agent =
        w.daemon(&["--config", &w.config([w.document("app", of_chart(&server.url, json!({"version": "1.x"})))])]);
    await_outcome(&agent, "app", "succeeded");
    assert_eq!(agent.state("app")["revision"], "1.0.1");
    until("a poll that the server need not answer in full", || {
        server.requests().iter().any(|it| it.header("if-none-match").is_some())
    });
    for version in ["2.0.0", "1.0.10"] {
        publish(&w, version);
    }
    until("the new version", || agent.state("app")["revision"] == "1.0.10" && w.value("db") == "1.0.10");
    command(&w, &["rollback", "app", "--to", "1.0.1"]).ok();
    until("the old version", || w.value("db") == "1.0.1");
}

#[test]
fn a_chart_in_a_registry_is_recorded_and_returned_to_by_digest() {
    for has_source in [false, true] {
        let w = world();
        let registry = Registry::start(&w);
        w.commit("README.md", "Nothing but a chart.");
        let sync = |version: &str| {
            let mut spec = of_chart(&format!("oci://{}/charts", registry.host), json!({"version": version}));
            spec.as_object_mut().unwrap().retain(|field, _| field != "source" || !has_source);
            w.sync_with(spec).ok()
        };
        let first = registry.push_chart(&w, "1.0.0+build.1", "first");
        let revision = sync("1.0.0+build.1").report()["revision"].take();
        assert!(has_source || revision == format!("1.0.0+build.1@{first}"), "{revision}");
        registry.push_chart(&w, "1.0.0+build.1", "second");
        sync("1.0.0").did("update", "db");
        command(&w, &["rollback", "app"]).ok();
        sync("^1");
        assert_eq!(w.value("db"), "first");
        command(&w, &["rollback", "app", "--clear"]).ok();
        sync(&first).did("unchanged", "db");
        tool(&w, "oras", &["tag", "--plain-http", &format!("{}/charts/db@{first}", registry.host), "4815162"])
            .run()
            .ok();
        sync(">=1.0.0").did("update", "db");
        sync("4815162").did("update", "db");
    }
}

#[test]
fn only_an_exact_version_is_served_from_the_cache_in_an_outage() {
    let w = world();
    let registry = Registry::start(&w);
    registry.push_chart(&w, "1.0.0", "1.0.0");
    publish(&w, "1.0.0");
    let (front, (server, status)) = (registry.front(), chart_server(&w));
    let shared = status.clone();
    front.meddle(move |_, reply| Some(shared.load(SeqCst)).filter(|it| *it > 0).map_or(reply, |it| Reply::new(it, "")));
    for repo in [server.url.clone(), format!("oci://{}/charts", front.host)] {
        let sync = |answer: u16, version: &str| {
            status.store(answer, SeqCst);
            w.sync_with(of_chart(&repo, json!({"version": version})))
        };
        sync(0, "1.0.0").ok();
        sync(0, "1.x").ok();
        w.delete("configmaps", "db");
        sync(503, "1.0.0").ok().did("create", "db");
        sync(429, "1.0.0").ok();
        sync(503, "1.x").failed().says("503");
        sync(401, "1.0.0").failed().says("401");
        assert!(w.exists("configmaps", "db"));
    }
    assert_eq!(front.count("/blobs/"), 1);
    assert_eq!(server.requests().iter().filter(|it| it.path.ends_with(".tgz")).count(), 1);
}

#[test]
fn a_rollback_crosses_the_dropping_and_the_adding_of_a_source() {
    let w = world();
    let (server, _) = chart_server(&w);
    w.commit("unused/README.md", "Nothing but a chart.");
    let with_source = |version| json!({"source": {"path": "unused"}, "helm": of_chart(&server.url, json!({"version": version}))["helm"]});
    let specs = [with_source("1.0.0"), of_chart(&server.url, json!({"version": "2.0.0"})), with_source("3.0.0")];
    for (spec, version) in specs.iter().zip(["1.0.0", "2.0.0", "3.0.0"]) {
        publish(&w, version);
        w.sync_with(spec.clone()).ok();
    }
    for (spec, release) in [(&specs[2], "2"), (&specs[1], "1")] {
        command(&w, &["rollback", "app", "--to", release]).ok();
        w.sync_with(spec.clone()).ok();
        assert_eq!(w.value("db"), format!("{release}.0.0"));
    }
}

#[test]
fn a_release_that_read_the_source_is_not_returned_to_without_one() {
    let w = world();
    let (server, _) = chart_server(&w);
    publish(&w, "1.0.0");
    w.commit("db.yaml", config_map("db", "git"));
    w.sync_with(json!({})).ok();
    w.sync_with(of_chart(&server.url, json!({"version": "1.0.0"}))).ok();
    command(&w, &["rollback", "app", "--to", "1"]).failed().says("another kind of source");
}

#[test]
fn a_rollback_gets_the_archive_that_a_version_had_or_fails() {
    let w = world();
    let (server, _) = chart_server(&w);
    let sync = || w.sync_with(of_chart(&server.url, json!({"version": "1.0.0"})));
    for value in ["first", "second"] {
        package(&w, "1.0.0", value);
        w.tool("helm", &["repo", "index", "www"]).run().ok();
        sync().ok();
    }
    command(&w, &["rollback", "app"]).ok();
    w.set_env("ESPALIER_CACHE_DIR", w.home.join("empty"));
    sync().failed().says("published again");
    w.unset_env("ESPALIER_CACHE_DIR");
    sync().ok();
    assert_eq!(w.value("db"), "first");
}

#[test]
fn a_broken_chart_holds_no_deletion_of_another_charts_sync() {
    let w = world();
    let (server, _) = chart_server(&w);
    w.write("db/templates/old.yaml", config_map("old", "1"));
    publish(&w, "1.0.0");
    std::fs::remove_file(w.home.join("db/templates/old.yaml")).unwrap();
    publish(&w, "2.0.0");
    for version in ["1.0.0", "2.0.0"] {
        let broken = w.document("broken", of_chart(&server.url, json!({"name": "absent", "version": "1.0.0"})));
        let config = w.config([w.document("app", of_chart(&server.url, json!({"version": version}))), broken]);
        w.run(&["sync", "--once", "--config", &config, "--name", "app"]).ok();
    }
    assert_eq!(w.names("configmaps"), ["db"]);
}

#[test]
fn an_archive_that_its_index_lists_with_another_digest_is_taken_as_by_helm() {
    let w = world();
    let (server, _) = chart_server(&w);
    publish(&w, "1.0.0");
    package(&w, "1.0.0", "replaced");
    w.sync_with(of_chart(&server.url, json!({"version": "1.0.0"}))).ok().says("digest that its index lists");
    assert_eq!(w.value("db"), "replaced");
}
