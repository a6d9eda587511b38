//! A ledger that is restored, damaged, lost or large.

use super::*;
use crate::world;

/// Deletes the object and creates it again as a restore does: with a new UID and no record of its managers.
fn restore(w: &World, resource: &str, object: &Value) {
    if w.exists(resource, name_of(object)) {
        w.delete(resource, name_of(object));
    }
    let server_set = json!({"uid": null, "resourceVersion": null, "creationTimestamp": null, "managedFields": null});
    let made = w.create(resource, object.clone().with(json!({"metadata": server_set})));
    assert_ne!(made["metadata"]["uid"], object["metadata"]["uid"]);
}

fn two_synced_and_one_dropped() -> World {
    let w = world();
    anchor(&w).write("b.yaml", config_map("b", "1")).commit();
    w.sync(&[]).ok();
    w.repo.remove("b.yaml").commit();
    w
}

#[track_caller]
fn assert_stops(w: &World, advice: &str) -> Run {
    let mark = w.mark();
    w.run(&["delete", "app", "-n", &w.ns, "--yes"]).failed().says(advice);
    let run = w.sync(&[]).failed().says(advice);
    assert!(w.writes(mark).iter().all(|write| write.resource == "events"), "{:#?}", w.writes(mark));
    run
}

#[test]
fn a_restore_that_changes_every_uid_keeps_ownership() {
    let w = two_synced_and_one_dropped();
    for resource in ["secrets", "configmaps"] {
        w.list(resource).iter().for_each(|object| restore(&w, resource, object));
    }
    let uid = w.uid("configmaps", "anchor");
    w.sync(&[]).ok().did("prune", "b");
    assert_eq!((w.names("configmaps"), w.uid("configmaps", "anchor")), (vec!["anchor".to_owned()], uid));
    assert_eq!(w.sync(&[]).ok().tally(), "unchanged 1");
}

#[test]
fn a_ledger_of_a_newer_format_stops_the_pass_and_is_left_as_it_is() {
    let w = two_synced_and_one_dropped();
    let root = &parts(&w, "root")[0];
    let newer = unpack(root).with(json!({"format": 2}));
    w.edit("secrets", name_of(root), json!({"data": {LEDGER_KEY: pack(&newer)}}));
    assert_stops(&w, "upgrade espalier").says("format 2");
}

#[test]
fn a_damaged_ledger_stops_the_pass_and_its_advice_rebuilds_it_with_strays_left_alone() {
    let w = two_synced_and_one_dropped();
    let (root, uid) = (&parts(&w, "root")[0], w.uid("configmaps", "anchor"));
    let whole = unbase64(&root["data"][LEDGER_KEY]);
    let mut advice = String::new();
    for damaged in [base64(&whole[..whole.len() - 9]), pack(&unpack(root).with(json!({"entries": null})))] {
        w.edit("secrets", name_of(root), json!({"data": {LEDGER_KEY: damaged}}));
        advice = text(&assert_stops(&w, "from a backup").report()["errors"][0]["message"]).to_owned();
    }
    let command: Vec<_> = advice.split('`').nth(1).unwrap().split(' ').skip(1).collect();
    w.kubectl(&command);

    w.sync(&[]).ok().did("keep", "b").says("delete it by hand");
    assert_eq!(w.uid("configmaps", "anchor"), uid);
    w.sync(&["--allow-prune=data"]).ok();
    w.run(&["delete", "app", "-n", &w.ns, "--yes"]).ok();
    assert_eq!(w.names("configmaps"), ["b"]);
}

#[test]
fn one_new_object_rewrites_one_piece_and_a_missing_piece_stops_the_pass() {
    let w = world();
    w.repo.write("many.yaml", config_maps("c", 0..INLINE_ENTRIES)).write("b.yaml", config_map("b", "1")).commit();
    w.sync(&[]).ok();
    let before = parts(&w, "piece");
    w.commit("a.yaml", config_map("a", "2"));
    w.sync(&[]).ok();
    let pieces = parts(&w, "piece");
    assert_eq!((pieces.len(), pieces.iter().filter(|piece| before.contains(piece)).count()), (2, 1));

    w.repo.remove("a.yaml").commit();
    w.delete("secrets", name_of(&pieces[0]));
    w.sync(&[]).failed().says("is damaged").says("from a backup");
    assert!(w.exists("configmaps", "a"));
    restore(&w, "secrets", &pieces[0]);
    assert_eq!(w.sync(&[]).ok().tally(), format!("prune 1, unchanged {}", INLINE_ENTRIES + 1));
    assert_no_stale_piece(&w);
}

#[test]
fn updates_are_kept_in_the_root_until_another_record_moves_them_into_the_pieces() {
    let w = world();
    let update = |names: std::ops::Range<usize>, value: &str| {
        for name in names.map(|n| format!("u{n}")) {
            w.repo.write(&format!("{name}.yaml"), config_map(&name, value));
        }
        w.repo.commit();
        w.sync(&[]).ok();
        // An entry that had lost its update would cost a dry run.
        let mark = w.mark();
        w.sync(&[]).ok();
        assert!(!w.requests(mark).iter().any(|it| it.is_dry_run()), "{:#?}", w.requests(mark));
        assert_no_stale_piece(&w);
        unpack(&parts(&w, "root")[0])["entries"].as_array().unwrap().len()
    };
    w.repo.write("many.yaml", config_maps("c", 0..INLINE_ENTRIES));
    assert_eq!(update(0..40, "1"), 0);
    let pieces = parts(&w, "piece");
    assert_eq!([update(0..1, "2"), update(0..20, "3"), update(20..32, "3")], [1, 20, 32]);
    assert_eq!(parts(&w, "piece"), pieces);
    // The first record of such a pass writes the pieces, and its last amends the one object again.
    assert_eq!([update(32..33, "3"), update(0..20, "4"), update(40..41, "1")], [1, 21, 1]);
}

#[test]
fn an_account_that_may_not_list_secrets_leaves_no_piece_behind() {
    let w = world();
    let proxy = w.proxy(|call| {
        let is_list = call.method == "GET" && call.path.contains("/secrets?");
        if is_list { Answer::Status(403) } else { Answer::Forward }
    });
    let flags = ["--kubeconfig", &proxy.kubeconfig];
    w.commit("many.yaml", config_maps("c", 0..INLINE_ENTRIES + 1));
    w.sync(&flags).ok();
    w.commit("a.yaml", config_map("a", "1"));
    w.sync(&flags).ok();
    assert_no_stale_piece(&w);
    w.espalier(&["delete", "app", "-n", &w.ns, "--yes", "--allow-prune"]).args(flags).run().ok();
    assert!(w.names("secrets").is_empty() && w.names("configmaps").is_empty());
}

#[test]
fn no_piece_is_looked_for_once_the_root_is_deleted() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    w.sync(&[]).ok();
    let mark = w.mark();
    w.run(&["delete", "app", "-n", &w.ns, "--yes", "--allow-prune"]).ok();
    // Any piece from then on would be a new ledger's.
    let last = w.requests(mark).into_iter().rfind(|it| it.resource == "secrets" && it.verb != "get").unwrap();
    assert_eq!(last.verb, "delete", "{last:?}");
}

#[test]
fn a_new_ledger_without_pieces_looks_for_strays_only_at_its_next_write() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1"));
    w.sync(&[]).ok();
    let root = parts(&w, "root").remove(0);
    w.run(&["delete", "app", "-n", &w.ns, "--yes", "--allow-prune"]).ok();
    // What a chart's first pass leaves if it is killed before it records.
    let name = format!("{}.1.0123456789abcdef.chart-0", name_of(&root));
    let piece = json!({"metadata": {"name": name, "labels": {"espalier.dev/ledger-part": "piece"}}});
    restore(&w, "secrets", &root.with(piece));
    w.sync(&[]).ok().did("create", "a");
    assert_eq!(parts(&w, "piece").len(), 1);
    w.commit("a.yaml", config_map("a", "2"));
    w.sync(&[]).ok();
    assert_no_stale_piece(&w);
}
