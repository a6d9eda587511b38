//! A bad commit is refused whole, and each fault is named with its file and line.

use espalier_lab::*;

use super::*;
use crate::world;

/// A pass as a person reads it, which must fail and write no object.
#[track_caller]
fn refusal(w: &World) -> Run {
    let mark = w.mark();
    let run = w.espalier(&["sync", "--once"]).args(w.flags("app")).run().failed();
    assert_no_object_written(w, mark);
    run
}

#[test]
fn a_rejected_commit_changes_nothing_and_names_every_error() {
    let w = world();
    w.repo.write("a.yaml", config_map("a", "1")).write("b.yaml", config_map("b", "1")).commit();
    w.sync(&[]).ok();
    w.repo
        .write("a.yaml", config_map("a", "2"))
        .remove("b.yaml")
        .write("negative.yaml", deployment("web", -1, "app:1"));
    let revision = w.commit("typo.yaml", config_map("c", "1").with(json!({"metadata": {"lables": {"x": "y"}}})));
    refusal(&w).says("negative.yaml:2").says("spec.replicas").says("typo.yaml:2").says("lables");
    let report = w.sync(&[]).failed().did("fail", "web").did("fail", "c").report();
    assert_eq!([&report["outcome"], &report["revision"]], ["failed", &revision]);
    assert_eq!(w.value("a"), "1");

    w.sync(&["--continue-on-error"]).failed().did("update", "a");
    assert!(w.value("a") == "2" && w.exists("configmaps", "b"), "a failed pass applies the rest but never prunes");
}

#[test]
fn a_misspelt_field_is_not_retried() {
    let w = world();
    w.commit("a.yaml", config_map("a", "1").with(json!({"dta": {}})));
    let mark = w.mark();
    refusal(&w).says("dta");
    assert_eq!(w.requests(mark).iter().filter(|request| request.is_dry_run()).count(), 1);
}

#[test]
fn a_misspelt_field_is_refused_where_no_dry_run_is_possible() {
    let w = world();
    let home = format!("{}-new", w.ns);
    let mut crd = widget_crd(&w.group(), &["v1"]);
    let spec = json!({"type": "object", "properties": {"size": {"type": "integer"}}});
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] = json!({"type": "object", "properties": {"spec": spec}});
    let widget = |name: &str| widget(&w.group(), name).within(&home);
    let misspelt = [
        config_map("a", "1").within(&home).with(json!({"dta": {"a": "b"}})),
        widget("b").with(json!({"spec": {"sise": 1}})),
        widget("c").with(json!({"metadata": {"lables": {"a": "b"}}})),
    ];
    w.repo.write("first.yaml", [namespace(&home), crd]).write("misspelt.yaml", misspelt).commit();
    let run = w.sync(&["--continue-on-error"]).failed().says("dta").says("sise").says("lables");
    run.did("create", &home).did("fail", "a").did("fail", "b").did("fail", "c");
}

#[test]
fn a_document_of_flux_on_a_cluster_without_it_points_to_expand() {
    let w = crate::private_world();
    w.commit("a.yaml", manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "apps"));
    refusal(&w).says("--expand");
    w.commit("a.yaml", widget(&w.group(), "a"));
    refusal(&w).says("add its CRD").never_says("--expand");
}

#[test]
fn an_object_declared_twice_names_both_places() {
    let w = world();
    w.repo.write("one.yaml", config_map("pears", "1"));
    w.commit("two.yaml", [config_map("apples", "1"), config_map("pears", "1").within(&w.ns)]);
    refusal(&w).says("pears").says("one.yaml:2").says("two.yaml:4");
}

#[test]
fn a_label_that_is_no_string_is_named() {
    let w = world();
    w.commit("a.yaml", "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\n  labels: {team: blue, tier: 7}\n");
    refusal(&w).says("a.yaml:").says("tier");
}

#[test]
fn a_namespace_that_neither_exists_nor_is_declared_is_named() {
    let w = world();
    let absent = format!("{}-absent", w.ns);
    w.commit("maps.yaml", [config_map("a", "1"), config_map("b", "1").within(&absent)]);
    refusal(&w).says("maps.yaml:4").says(&absent);
}

#[test]
fn a_values_file_is_skipped_with_a_warning() {
    let w = world();
    anchor(&w).write("values.yaml", "replicas: 3\n").write(".hidden/b.yaml", config_map("b", "1")).commit();
    assert_eq!(w.sync(&[]).ok().says("values.yaml").tally(), "create 1");
}
