//! Which objects are a Sync's own, and when two manifests mean the same object.

use espalier_lab::*;

use super::*;
use crate::world;

#[test]
fn copied_marks_and_a_reused_name_prove_no_ownership() {
    let w = world();
    anchor(&w).write("b.yaml", config_map("b", "1")).commit();
    w.sync(&[]).ok();
    let parent = &w.get("configmaps", "anchor")["metadata"];
    let marks = json!({"labels": parent["labels"], "annotations": parent["annotations"]});
    w.create("configmaps", config_map("child", "1").with(json!({"metadata": marks})));
    w.delete("configmaps", "b");
    w.create("configmaps", config_map("b", "someone else's"));
    w.repo.remove("b.yaml").commit();
    w.sync(&[]).ok();
    w.run(&["delete", "app", "-n", &w.ns, "--yes"]).ok();
    assert_eq!(w.names("configmaps"), ["b", "child"]);
}

#[test]
fn a_second_sync_names_the_first_and_takes_over_only_with_adopt() {
    let w = world();
    w.repo.write("red/a.yaml", config_map("a", "red")).write("blue/a.yaml", config_map("a", "blue")).commit();
    w.sync_as("team-red", &["--path", "red"]).ok();
    let uid = w.uid("configmaps", "a");
    w.sync_as("team-blue", &["--path", "blue"]).failed().did("fail", "a").says("team-red");
    assert_eq!(w.value("a"), "red");

    w.sync_as("team-blue", &["--path", "blue", "--adopt"]).ok();
    w.sync_as("team-red", &["--path", "red"]).failed().says("team-blue");
    w.run(&["delete", "team-red", "-n", &w.ns, "--yes"]).ok();
    assert_eq!([w.value("a"), w.uid("configmaps", "a")], ["blue", &uid]);
}

#[test]
fn a_failed_claim_on_another_syncs_object_gives_no_right_to_delete_it() {
    let w = world();
    let common = format!("{}-common", w.ns);
    for team in ["red", "blue"] {
        w.commit(&format!("{team}/space.yaml"), namespace(&common).labelled("team", team));
    }
    w.commit("blue/a.yaml", config_map("a", "1"));
    w.sync_as("red", &["--path", "red"]).ok();
    w.sync_as("blue", &["--path", "blue", "--continue-on-error"]).failed().did("create", "a");
    w.run(&["delete", "blue", "-n", &w.ns, "--yes"]).ok();
    assert!(w.exists("namespaces", &common));
    assert_eq!(w.get("namespaces", &common)["metadata"]["labels"]["team"], "red");
}

#[test]
fn a_namespace_on_a_cluster_scoped_object_is_no_part_of_its_identity() {
    let w = world();
    let name = format!("{}-reader", w.ns);
    w.commit("role.yaml", manifest(RBAC, "ClusterRole", &name).within("orchard"));
    assert_eq!(w.sync(&[]).ok().object(&name)["namespace"], "");
    let mark = w.mark();
    w.commit("role.yaml", manifest(RBAC, "ClusterRole", &name));
    assert_eq!(w.sync(&[]).ok().tally(), "unchanged 1");
    assert_no_object_written(&w, mark);
}

#[test]
fn an_object_that_two_groups_serve_is_not_pruned_under_its_old_name() {
    let w = world();
    let subject = json!({"kind": "ConfigMap", "namespace": w.ns, "name": "anchor"});
    let common = json!({
        "eventTime": "2026-01-01T00:00:00.000000Z", "reportingInstance": "one",
        "action": "Note", "reason": "Noted", "type": "Normal",
    });
    let old = json!({"involvedObject": subject, "reportingComponent": "example.com/notes"});
    let new = json!({"regarding": subject, "reportingController": "example.com/notes"});
    anchor(&w).write("event.yaml", manifest("v1", "Event", "note").with(common.clone()).with(old)).commit();
    w.sync(&[]).ok();
    let uid = w.uid("events", "note");
    w.commit("event.yaml", manifest("events.k8s.io/v1", "Event", "note").with(common).with(new));
    for _ in 0..2 {
        w.sync(&[]).ok();
        assert_eq!(w.uid("events", "note"), uid);
    }
}

#[test]
fn a_move_between_equivalent_kinds_prunes_nothing() {
    let w = world();
    let [old, new] = ["old", "new"].map(|age| format!("{age}.{}", w.group()));
    let spec = json!({"equivalences": [[{"group": old, "kind": "Widget"}, {"group": new, "kind": "Widget"}]]});
    w.repo.write("crds.yaml", [widget_crd(&old, &["v1"]), widget_crd(&new, &["v1"])]);
    w.commit("widgets.yaml", [widget(&old, "moved"), widget(&old, "dropped")]);
    w.sync_with(spec.clone()).ok();
    w.commit("widgets.yaml", widget(&new, "moved"));
    w.sync_with(spec).ok().did("prune", "dropped");
    for group in [old, new] {
        assert_eq!(w.names(&format!("{group}/v1/widgets")), ["moved"], "{group}");
    }
}

#[test]
fn runs_started_together_take_turns_and_write_each_object_once() {
    let w = world();
    w.commit("maps.yaml", config_maps("c", 0..30));
    let mark = w.mark();
    for mut run in [(); 3].map(|()| w.pass("app").spawn()) {
        run.finish().ok();
    }
    assert_eq!((w.object_writes(mark).len(), w.list("configmaps").len()), (30, 30));
}

#[test]
fn an_object_moves_between_two_commands_if_the_new_owner_adopts_it_first() {
    let w = world();
    w.repo.write("old/a.yaml", config_map("a", "1")).write("old/b.yaml", config_map("b", "1")).commit();
    w.sync_as("old", &["--path", "old"]).ok();
    let uid = w.uid("configmaps", "b");
    w.repo.remove("old/b.yaml").write("new/b.yaml", config_map("b", "1")).commit();
    w.sync_as("new", &["--path", "new", "--adopt"]).ok();
    w.sync_as("old", &["--path", "old"]).ok();
    assert_eq!(w.uid("configmaps", "b"), uid);
}
