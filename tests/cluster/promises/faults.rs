//! An API server that fails, stalls or knows too little, and agents that get in each other's way.

use super::*;
use crate::world;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};

fn sync_through(w: &World, proxy: &Proxy) -> Run {
    w.sync(&["--kubeconfig", &proxy.kubeconfig])
}

#[test]
fn one_run_converges_while_one_request_in_ten_fails() {
    let w = world();
    let (dice, faults) = (Mutex::new(fastrand::Rng::with_seed(7)), Arc::new(AtomicUsize::new(0)));
    let count = faults.clone();
    let proxy = w.proxy(move |_| {
        if dice.lock().unwrap().usize(..10) > 0 {
            return Answer::Forward;
        }
        [Answer::Status(429), Answer::Status(500), Answer::Status(503), Answer::Lose][count.fetch_add(1, SeqCst) % 4]
            .clone()
    });
    for numbers in [10..50, 25..65] {
        w.commit("all.yaml", config_maps("c", numbers.clone()));
        sync_through(&w, &proxy).ok();
        assert_eq!(w.names("configmaps"), numbers.map(|number| format!("c{number}")).collect::<Vec<_>>());
    }
    assert!(faults.load(SeqCst) >= 12);
}

#[test]
fn a_pass_converges_when_the_first_reply_to_every_write_is_lost() {
    let w = world();
    w.commit("all.yaml", config_maps("c", 0..2));
    w.sync(&[]).ok();
    let seen = Mutex::new(std::collections::HashSet::new());
    let proxy = w.proxy(move |call| {
        let is_first = call.is_write() && seen.lock().unwrap().insert((call.method.clone(), call.path.clone()));
        if is_first { Answer::Lose } else { Answer::Forward }
    });
    w.commit("all.yaml", [config_map("c1", "2"), config_map("c2", "1")]);
    sync_through(&w, &proxy).ok();
    assert_eq!(w.names("configmaps"), ["c1", "c2"]);
    assert_eq!(w.sync(&[]).ok().tally(), "unchanged 2");
}

#[test]
fn a_stalled_delete_is_sent_again_and_the_lease_is_kept_meanwhile() {
    let w = world();
    anchor(&w).write("a.yaml", config_map("a", "1")).commit();
    w.sync(&[]).ok();
    w.repo.remove("a.yaml").commit();
    let stalled = AtomicBool::new(false);
    let proxy = w.proxy(move |call| {
        if call.method == "DELETE" && call.is_write() && !stalled.swap(true, SeqCst) {
            return Answer::Stall;
        }
        Answer::Forward
    });
    sync_through(&w, &proxy).ok().did("prune", "a");
    assert_eq!(w.names("configmaps"), ["anchor"]);
}

#[test]
fn a_forbidden_kind_is_not_taken_for_gone() {
    let w = world();
    anchor(&w).write("web.yaml", service("web")).commit();
    w.sync(&[]).ok();
    w.repo.remove("web.yaml").commit();
    let proxy = w.proxy(|call| if call.path.contains("/services") { Answer::Status(403) } else { Answer::Forward });
    sync_through(&w, &proxy).failed().says("Service");
    assert!(w.exists("services", "web"));
    w.sync(&[]).ok().did("prune", "web");
    assert!(!w.exists("services", "web"));
}

#[test]
fn a_list_that_expires_between_its_pages_is_read_again_from_the_start() {
    let w = world();
    w.commit("all.yaml", config_maps("c", 0..8));
    w.sync(&[]).ok();
    let later_pages = Arc::new(AtomicUsize::new(0));
    let (count, api) = (later_pages.clone(), w.api.clone());
    let proxy = w.proxy(move |call| {
        if !call.path.contains("/configmaps?") || !call.path.contains("limit=500") {
            return Answer::Forward;
        }
        if call.path.contains("continue=") && count.fetch_add(1, SeqCst) == 0 {
            return Answer::Status(410);
        }
        // A server may send shorter pages than were asked for.
        let path = call.path.replace("limit=500", "limit=3").replace("resourceVersion=0", "");
        Answer::Reply(Reply::of_json(200, &api.get(&path)))
    });
    w.commit("all.yaml", config_maps("c", 0..7));
    let mark = w.mark();
    assert_eq!(sync_through(&w, &proxy).ok().tally(), "prune 1, unchanged 7");
    assert_eq!(w.object_writes(mark).len(), 1);
    assert!(later_pages.load(SeqCst) >= 2, "the list was not paged");
}

#[test]
fn stale_or_incomplete_discovery_deletes_nothing_and_forgets_nothing() {
    let w = world();
    w.commit("all.yaml", [config_map("anchor", "1"), deployment("stays", 1, "app:1"), deployment("goes", 1, "app:1")]);
    w.sync(&[]).ok();
    let flaws: [fn(&mut Value); 3] = [
        |group| group["versions"][0] = json!({"version": "v1", "freshness": "Stale"}),
        |group| group["versions"][0]["resources"] = json!([]),
        |group| group["metadata"]["name"] = "elsewhere.example.com".into(),
    ];
    let proxies = flaws.map(|flaw| {
        w.proxy(move |call| match call.path.split('?').next() {
            Some("/apis") => Answer::Reply(call.forward().edit(|list| {
                let groups = list["items"].as_array_mut().unwrap();
                groups.iter_mut().filter(|group| name_of(group) == "apps").for_each(flaw);
            })),
            _ => Answer::Forward,
        })
    });
    let (mark, anchor) = (w.mark(), config_map("anchor", "1"));
    for objects in [vec![anchor.clone(), deployment("stays", 1, "app:1")], vec![anchor]] {
        w.commit("all.yaml", objects);
        for proxy in &proxies {
            let run = sync_through(&w, proxy);
            assert!(w.object_writes(mark).is_empty(), "{run:?}");
        }
    }
    assert_eq!(w.sync(&[]).ok().tally(), "prune 2, unchanged 1");
    assert!(w.names("deployments").is_empty());
}

#[test]
fn a_process_paused_past_its_lease_cannot_overwrite_its_successors_ledger() {
    let w = world();
    anchor(&w).commit();
    w.sync(&[]).ok();
    w.commit("a.yaml", config_map("old", "1"));
    let (pid, is_paused) = (Arc::new(OnceLock::new()), Arc::new(AtomicBool::new(false)));
    let (sleeper, paused) = (pid.clone(), is_paused.clone());
    let proxy = w.proxy(move |call| {
        if !call.is_write() || !call.path.contains("/configmaps/old") || paused.load(SeqCst) {
            return Answer::Forward;
        }
        // Its last record is all that it has left to write.
        let reply = call.forward();
        send_signal(*sleeper.wait(), Signal::STOP);
        paused.store(true, SeqCst);
        Answer::Reply(reply)
    });
    let mut first = w.pass("app").args(["--kubeconfig", &proxy.kubeconfig]).spawn();
    pid.set(first.pid()).unwrap();
    until("the first run to be paused", || is_paused.load(SeqCst));

    // The Lease is not deleted here: the successor must see it expire.
    let newer = w.commit("a.yaml", config_map("new", "1"));
    w.sync(&[]).ok().did("prune", "old");
    let record = || {
        let root = unpack(&parts(&w, "root")[0]);
        (root["entries"].clone(), root["applied"]["id"].clone(), root["attempt"]["outcome"].clone())
    };
    let successors = record();
    assert_eq!(successors.1, newer);
    first.signal(Signal::CONT);
    let woken = first.finish();
    assert_eq!(record(), successors, "{woken:?}");
    assert_eq!(w.names("configmaps"), ["anchor", "new"]);
}

#[test]
fn four_runs_started_together_create_and_prune_each_object_once() {
    let w = world();
    w.commit("all.yaml", config_maps("c", 0..10));
    w.sync(&[]).ok();
    w.commit("all.yaml", config_maps("c", 4..20));
    let mark = w.mark();
    for mut run in [(); 4].map(|()| w.pass("app").spawn()) {
        run.finish().ok();
    }
    assert_eq!((w.object_writes(mark).len(), w.list("configmaps").len()), (14, 16));
}

#[test]
fn an_object_that_can_be_neither_dry_run_nor_read_is_not_overwritten() {
    let w = world();
    w.create("configmaps", config_map("a", "theirs"));
    w.commit("a.yaml", config_map("a", "ours"));
    let proxy = w.proxy(|call| match call.method.as_str() {
        _ if !call.path.contains("/configmaps/a") => Answer::Forward,
        "GET" => Answer::Status(403),
        _ if call.is_write() => Answer::Forward,
        _ => {
            let message = r#"admission webhook "old.example.com" does not support dry run"#;
            Answer::Reply(Reply::of_json(400, &json!({"kind": "Status", "code": 400, "message": message})))
        }
    });
    sync_through(&w, &proxy).failed().did("fail", "a");
    assert_eq!(w.value("a"), "theirs");
}
