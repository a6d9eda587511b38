//! Starting, reloading and stopping.

use super::*;
use crate::world;
use std::os::unix::net::UnixDatagram;
use std::sync::mpsc;

#[test]
fn the_config_is_reloaded_as_a_mounted_config_map_changes_and_a_bad_one_changes_nothing() {
    let w = world();
    w.repo.write("one/a.yaml", config_map("a", "1")).write("two/b.yaml", config_map("b", "1")).commit();
    let mount = w.home.join("mount");
    let publish = |version: &str, sync: Value| {
        w.write(&format!("mount/{version}/espalier.yaml"), sync);
        std::os::unix::fs::symlink(version, mount.join("..next")).unwrap();
        std::fs::rename(mount.join("..next"), mount.join("..data")).unwrap();
    };
    // Sooner than the poll that stands behind the watch.
    let soon = |what, holds: &dyn Fn() -> bool| until_within(Duration::from_secs(10), what, holds);
    publish("..1", of_folder(&w, "one", json!({})));
    std::os::unix::fs::symlink("..data/espalier.yaml", mount.join("espalier.yaml")).unwrap();
    let agent = w.daemon(&["--config", "mount/espalier.yaml"]);
    agent.settle("one", "succeeded");

    publish("..2", of_folder(&w, "one", json!({"keepObjetcs": true})));
    soon("a complaint", &|| agent.log().contains("keepObjetcs"));
    w.commit("one/a.yaml", config_map("a", "2"));
    await_value(&w, "a", "2");

    publish("..3", of_folder(&w, "two", json!({})));
    soon("the added Sync", &|| w.exists("configmaps", "b"));
    assert!(agent.state("one").is_null());
    set_value(&w, "a", "unmanaged");
    assert_repaired(&w, "b", "1");
    holds_for(A_WHILE / 2, "the Sync that left is left alone", || w.value("a") == "unmanaged");
}

#[test]
fn a_reload_disturbs_only_the_syncs_that_changed() {
    let w = world();
    w.repo.write("one/a.yaml", config_map("a", "1")).write("two/b.yaml", config_map("b", "1")).commit();
    w.write("syncs/one.yaml", of_folder(&w, "one", hourly()));
    w.write("syncs/two.yaml", of_folder(&w, "two", hourly()));
    let agent = w.daemon(&["--config", "syncs"]);
    agent.settle("one", "succeeded");
    agent.settle("two", "succeeded");
    let finished = agent.state("one")["finishedAt"].clone();
    w.write("syncs/two.yaml", of_folder(&w, "two", hourly().with(json!({"injectLabels": {"team": "blue"}}))));
    until("the new label", || w.get("configmaps", "b")["metadata"]["labels"]["team"] == "blue");
    assert_eq!(agent.state("one")["finishedAt"], finished);
}

#[test]
fn only_syncs_of_its_class_are_served_and_a_change_of_class_deletes_nothing() {
    let w = world();
    w.repo.write("edge/a.yaml", config_map("a", "1")).write("plain/b.yaml", config_map("b", "1")).commit();
    let config = |edge: &str, plain: &str| {
        w.config([of_folder(&w, "edge", json!({"class": edge})), of_folder(&w, "plain", json!({"class": plain}))])
    };
    let agent = w.daemon(&["--config", &config("edge", ""), "--class", "edge"]);
    agent.settle("edge", "succeeded");
    assert!(agent.state("plain").is_null() && w.names("configmaps") == ["a"]);
    config("other", "edge");
    agent.settle("plain", "succeeded");
    assert!(agent.state("edge").is_null() && w.names("configmaps") == ["a", "b"]);
}

#[test]
fn systemd_hears_of_readiness_life_a_reload_and_the_stop() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let manager = UnixDatagram::bind(w.home.join("notify")).unwrap();
    manager.set_read_timeout(Some(Duration::from_secs(30))).unwrap();
    let hear = |state: &str| {
        let (mut buffer, mut message) = ([0; 512], String::new());
        until(state, || {
            let length = manager.recv(&mut buffer).unwrap();
            message = String::from_utf8_lossy(&buffer[..length]).into();
            message.contains(state)
        });
        message
    };
    w.set_env("NOTIFY_SOCKET", w.home.join("notify"));
    w.set_env("WATCHDOG_USEC", "1500000");
    let mut agent = serving(&w, hourly());
    hear("READY=1");
    hear("WATCHDOG=1");
    hear("WATCHDOG=1");

    w.commit("a.yaml", config_map("a", "2"));
    agent.signal(Signal::HUP);
    assert!(hear("RELOADING=1").contains("MONOTONIC_USEC="));
    hear("READY=1");
    await_value(&w, "a", "2");
    agent.signal(Signal::TERM);
    hear("STOPPING=1");
    agent.finish().ok();
}

#[test]
fn sigterm_finishes_the_write_in_hand_releases_the_lease_and_exits_0() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    let ((arrived, arrival), (release, released)) = (mpsc::channel(), mpsc::channel::<()>());
    let released = std::sync::Mutex::new(released);
    let proxy = w.proxy(move |call| {
        if call.is_write() && call.path.contains("/configmaps") {
            let _ = (arrived.send(()), released.lock().unwrap().recv());
        }
        Answer::Forward
    });
    let mut agent =
        w.daemon(&["--config", &w.config([w.document("app", hourly())]), "--kubeconfig", &proxy.kubeconfig]);
    arrival.recv_timeout(Duration::from_secs(60)).unwrap();
    agent.signal(Signal::TERM);
    until("it to be unready", || agent.get("/readyz").0 != 200);
    holds_for(A_WHILE / 3, "it waits for the reply", || agent.is_running());
    drop(release);
    agent.finish().ok();
    assert_eq!(w.value("a"), "1");
    assert!(w.list("leases").iter().all(|lease| lease["spec"]["holderIdentity"].as_str().is_none_or(str::is_empty)));
    w.sync(&[]).ok().did("unchanged", "a");
}

#[test]
fn bad_flags_and_a_bad_config_stop_it_from_starting() {
    let w = world();
    let start = |flags: &[&str]| w.run(&[&["sync", "-n", &w.ns], flags].concat());
    let config = w.config([w.document("app", json!({}))]);
    start(&[]).exits(2).says("--config");
    start(&["--config", &w.write("bad.yaml", w.document("app", json!({"intervall": "1s"})))])
        .exits(2)
        .says("intervall");
    start(&["--config", &config, "--listen", "localhost"]).exits(2).says("127.0.0.1:8080");
    start(&["--config", &config, "--webhook-listen", "127.0.0.1:0"]).exits(2).says("--webhook-secret-file");
    start(&["--config", &config, "--once", "--listen", "127.0.0.1:0"]).exits(2).says("--once");
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    start(&["--config", &config, "--listen", &taken.local_addr().unwrap().to_string()]).failed().says("cannot listen");
    assert!(w.names("secrets").is_empty());
}

#[test]
fn a_restart_writes_nothing_and_reads_no_object_by_itself() {
    let w = world();
    w.repo.write_all(fleet::files(4, &w.ns)).commit();
    serving(&w, hourly()).stop().ok();
    let mark = w.mark();
    let agent = serving(&w, hourly());
    at_rest(&w);
    let by_name = |request: &&Audited| !request.name.is_empty() && !request.is_bookkeeping();
    assert!(w.writes(mark).is_empty() && !w.requests(mark).iter().any(|it| by_name(&it)), "{:#?}", w.requests(mark));
    assert!(agent.state("app")["objects"].to_string().contains(r#""health":"progressing""#));
}

#[test]
fn deletions_are_held_when_a_link_comes_to_name_another_repository() {
    let w = world();
    w.repo.write("stays.yaml", config_maps("stays", 0..3)).write("a.yaml", config_map("a", "1")).commit();
    let other = Repo::init(&w.home.join("other"));
    other.write("stays.yaml", config_maps("stays", 0..3)).commit();
    let link = w.home.join("current");
    std::os::unix::fs::symlink(&w.repo.path, &link).unwrap();
    let agent = serving(&w, json!({"source": {"repo": link}}));
    std::os::unix::fs::symlink(&other.path, w.home.join("next")).unwrap();
    std::fs::rename(w.home.join("next"), &link).unwrap();
    until("the other repository", || agent.state("app")["revision"] == other.head());
    assert_eq!((&agent.state("app")["outcome"], w.value("a")), (&json!("held"), "1".into()));
}
