//! A kill on either side of any write orphans nothing and loses nothing.

use super::*;
use crate::world;

/// Calls `trial` with 0, 1, 2 and so on until its run is no longer killed, which must take `at_least` trials.
#[track_caller]
fn at_every_write(at_least: usize, trial: impl Fn(usize) -> bool) {
    let writes = (0..40).find(|&landing| {
        println!("killing after {landing} writes");
        !trial(landing)
    });
    assert!(writes.is_some_and(|writes| writes >= at_least), "the run ended after {writes:?} writes");
}

fn frozen(value: &str) -> Value {
    config_map("frozen", value).with(json!({"immutable": true})).annotated("espalier.dev/recreate", "true")
}

#[test]
fn a_kill_at_any_write_of_a_pass_is_made_good_by_the_next_commit() {
    let w = world();
    let before = [config_map("changed", "1"), frozen("1"), config_map("dropped", "1"), config_map("returns", "1")];
    anchor(&w).write("all.yaml", &before[..]).commit();
    w.sync(&[]).ok();
    let uids = || ["anchor", "changed"].map(|name| w.uid("configmaps", name));
    let first = uids();
    at_every_write(10, |landing| {
        w.commit("all.yaml", [config_map("changed", "2"), frozen("2"), config_map("new", "1")]);
        let was_killed = kill_after(&w, w.pass("app"), landing, is_step);

        w.commit("all.yaml", [config_map("changed", "1"), frozen("1"), config_map("returns", "1")]);
        w.sync(&[]).ok();
        assert_eq!(w.names("configmaps"), ["anchor", "changed", "frozen", "returns"]);
        assert_eq!([w.value("changed"), w.value("frozen")], ["1", "1"]);
        assert_eq!(uids(), first);

        w.commit("all.yaml", &before[..]);
        w.sync(&[]).ok();
        was_killed
    });
}

#[test]
fn a_kill_at_any_write_of_the_first_pass_orphans_nothing() {
    at_every_write(6, |landing| {
        let w = world();
        w.commit("all.yaml", config_maps("c", 0..2));
        let was_killed = kill_after(&w, w.pass("app"), landing, is_step);
        anchor(&w).remove("all.yaml").commit();
        w.sync(&[]).ok();
        assert_eq!(w.names("configmaps"), ["anchor"]);
        was_killed
    });
}

#[test]
fn a_killed_update_of_a_service_is_undone_when_its_commit_is_reverted() {
    let w = world();
    w.commit("web.yaml", service("web"));
    w.sync(&[]).ok();
    at_every_write(5, |landing| {
        // The same fields with another value: a Service has no generation to give the change away.
        w.commit("web.yaml", service("web").with(json!({"spec": {"selector": {"app": "other"}}})));
        let was_killed = kill_after(&w, w.pass("app"), landing, is_step);
        w.commit("web.yaml", service("web"));
        w.sync(&[]).ok();
        assert_eq!(w.get("services", "web")["spec"]["selector"]["app"], "web");
        was_killed
    });
}

#[test]
fn a_kill_at_any_write_of_a_ledger_in_pieces_leaves_no_orphan_and_no_stale_piece() {
    let w = world();
    w.commit("many.yaml", config_maps("c", 0..INLINE_ENTRIES));
    w.sync(&[]).ok();
    let trial = |landing| {
        w.commit("new.yaml", config_map("new", "1"));
        let was_killed = kill_after(&w, w.pass("app"), landing, |call| call.path.contains("/secrets"));
        w.repo.remove("new.yaml").commit();
        w.sync(&[]).ok();
        assert!(!w.exists("configmaps", "new"));
        assert_no_stale_piece(&w);
        was_killed
    };
    // First while it outgrows its root, until that has been committed; then while a piece is replaced.
    at_every_write(3, |landing| trial(landing) && parts(&w, "piece").is_empty());
    at_every_write(4, trial);
    assert_eq!(w.list("configmaps").len(), INLINE_ENTRIES);
}

#[test]
fn an_update_that_is_killed_at_any_write_of_a_ledger_in_pieces_can_be_reverted() {
    let w = world();
    w.repo.write("many.yaml", config_maps("c", 0..INLINE_ENTRIES)).write("a.yaml", config_map("a", "1")).commit();
    w.sync(&[]).ok();
    at_every_write(3, |landing| {
        w.commit("a.yaml", config_map("a", "2"));
        let was_killed = kill_after(&w, w.pass("app"), landing, |call| !call.path.contains("/leases"));
        w.commit("a.yaml", config_map("a", "1"));
        w.sync(&[]).ok();
        assert_eq!(w.value("a"), "1");
        was_killed
    });
}

#[test]
fn a_kill_at_any_write_of_a_hand_over_neither_deletes_nor_orphans_the_object() {
    let w = world();
    let teams = ["blue", "red"];
    let config = w.config(teams.map(|team| w.document(team, json!({"source": {"path": team}}))));
    let both = || w.espalier(&["sync", "--once", "--config", &config]);
    let give_to = |owner: &str| {
        for team in teams {
            let moving = (team == owner).then(|| config_map("moving", "1"));
            let objects: Vec<_> = moving.into_iter().chain([config_map(team, "1")]).collect();
            w.repo.write(&format!("{team}/all.yaml"), objects);
        }
        w.repo.commit();
    };
    at_every_write(7, |landing| {
        give_to("red");
        both().run().ok();
        let uid = w.uid("configmaps", "moving");
        give_to("blue");
        let was_killed = kill_after(&w, both(), landing, is_step);
        assert_eq!(w.uid("configmaps", "moving"), uid);

        // The next commit leaves it where it was going, moves it back, or drops it.
        let owner = ["nobody", "red", "nobody", "blue"][landing % 4];
        if owner != "nobody" {
            give_to(owner);
            both().run().ok();
            assert_eq!(w.uid("configmaps", "moving"), uid);
            assert_eq!(w.get("configmaps", "moving")["metadata"]["annotations"][ORIGIN], format!("{}/{owner}", w.ns));
        }
        give_to("nobody");
        both().run().ok();
        assert_eq!(w.names("configmaps"), teams);
        was_killed
    });
}

#[test]
fn a_delete_that_is_killed_at_any_write_is_finished_by_the_next() {
    let w = world();
    w.commit("all.yaml", [config_map("a", "1"), config_map("kept", "1").annotated("espalier.dev/keep", "true")]);
    w.create("configmaps", config_map("theirs", "1"));
    let delete = || w.espalier(&["delete", "app", "-n", &w.ns, "--yes"]);
    at_every_write(6, |landing| {
        w.sync(&[]).ok();
        let was_killed = kill_after(&w, delete(), landing, is_step);
        if !parts(&w, "root").is_empty() {
            delete().run().ok();
        }
        assert_eq!(w.names("configmaps"), ["kept", "theirs"]);
        assert!(w.get("configmaps", "kept")["metadata"]["annotations"][ORIGIN].is_null());
        assert!(w.names("secrets").is_empty());
        was_killed
    });
}
