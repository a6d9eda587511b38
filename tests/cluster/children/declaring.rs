//! Documents that repeat, wait for each other, or describe the root.

use super::*;
use crate::world;

fn render(w: &World, flags: &[&str]) -> Run {
    w.repo.commit();
    w.espalier(&["render", "--path", "cluster", "--expand"]).args(w.flags("home")).args(flags).run()
}

fn after(w: &World, name: &str, other: &str) -> Value {
    kustomization(w, name, json!({"dependsOn": [{"name": other}]}))
}

#[test]
fn a_document_that_two_parents_reach_is_one_child() {
    let w = world();
    let apps = kustomization(&w, "apps", json!({"path": "cluster/apps"}));
    w.repo.write("cluster/apps.yaml", apps).write("cluster/apps/leaf.yaml", plain(&w, "leaf"));
    w.repo.write("leaf/a.yaml", config_map("a", "1"));
    assert_eq!(entry(&expand(&w, &[]).ok(), "leaf")["parent"], format!("{}/home", w.ns));
    let uid = w.uid("configmaps", "a");
    w.repo.write("cluster/kustomization.yaml", "resources: [apps.yaml]\n");
    assert_eq!(entry(&expand(&w, &[]).ok(), "leaf")["parent"], format!("{0}/kustomization.{0}.apps", w.ns));
    assert_eq!(w.uid("configmaps", "a"), uid);
}

#[test]
fn an_application_may_manage_itself_below_the_root() {
    let w = world();
    let apps = application(&w, "apps", json!({}));
    w.repo.write("cluster/a.yaml", apps.clone()).write("apps/all.yaml", [apps, config_map("a", "1")]);
    expand(&w, &[]).ok();
    assert_eq!(w.value("a"), "1");
    w.repo.write("cluster/a.yaml", annotated(application(&w, "apps", json!({})), "other", "1"));
    render(&w, &[]).failed().says("the children form a cycle").says("change --path to apps");
}

#[test]
fn an_application_may_have_the_roots_folder_as_its_base() {
    let w = world();
    let own = application(&w, "cluster", json!({}));
    w.repo.write("cluster/all.yaml", [own, application(&w, "again", json!({})), application(&w, "web", json!({}))]);
    w.repo.write("cluster/kustomization.yaml", "resources: [all.yaml]\n").write("web/a.yaml", config_map("a", "1"));
    w.repo.write("again/kustomization.yaml", "resources: [../cluster]\n");
    assert_eq!(expand(&w, &[]).ok().json()["syncs"].as_array().unwrap().len(), 3);
    assert_eq!(w.value("a"), "1");
}

#[test]
fn a_child_may_depend_on_its_parent_unless_that_document_waits() {
    let w = world();
    w.repo.write("cluster/a.yaml", plain(&w, "apps")).write("apps/a.yaml", after(&w, "web", "apps"));
    w.repo.write("web/a.yaml", config_map("a", "1"));
    expand(&w, &["--wait"]).ok();
    assert_eq!(w.value("a"), "1");
    w.repo.write("cluster/a.yaml", kustomization(&w, "apps", json!({"wait": true})));
    let cycle = ["web", "apps", "web"].map(|it| format!("{0}/kustomization.{0}.{it}", w.ns));
    render(&w, &[]).failed().says(&format!("cycle, {};", cycle.join(" -> ")));
}

#[test]
fn a_cycle_of_dependencies_names_its_members() {
    let w = world();
    w.repo.write("cluster/all.yaml", [after(&w, "x", "y"), after(&w, "y", "x")]);
    w.repo.write("x/a.yaml", config_map("x", "1")).write("y/a.yaml", config_map("y", "1"));
    let cycle = |names: [&str; 3]| names.map(|it| format!("{0}/kustomization.{0}.{it}", w.ns)).join(" -> ");
    render(&w, &[]).failed().says(&cycle(["x", "y", "x"])).says(&cycle(["y", "x", "y"]));
}

#[test]
fn the_roots_document_cannot_name_a_ref_that_the_root_does_not_follow() {
    let w = world();
    w.commit("cluster/a.yaml", config_map("a", "1"));
    let default = w.repo.git(&["symbolic-ref", "--short", "HEAD"]);
    let follow = |name: &str| {
        w.repo.write("cluster/own.yaml", application(&w, "cluster", json!({"source": {"targetRevision": name}})));
    };
    follow("next");
    expand(&w, &[]).failed().says("targetRevision names next").says("pass --ref");
    assert!(!has_map(&w, "a"));
    render(&w, &["--ref", default.trim()]).ok();
    for name in ["HEAD", default.trim()] {
        follow(name);
        render(&w, &[]).ok();
    }
}

#[test]
fn a_bootstrapped_document_with_another_path_says_to_change_the_roots() {
    let w = world();
    let moved = kustomization(&w, "flux-system", json!({"path": "./moved"}));
    w.repo.write("cluster/own.yaml", moved.clone()).write("moved/own.yaml", moved);
    render(&w, &[]).failed().says("moved; change --path").never_says("cycle");
}

#[test]
fn the_roots_ban_on_remote_bases_covers_every_source() {
    let w = world();
    let source = |path| json!({"repoURL": w.repo.url(), "path": path});
    let mut both = application(&w, "both", json!({"sources": [source("first"), source("second")]}));
    both["spec"].as_object_mut().unwrap().remove("source");
    w.repo.write("cluster/a.yaml", both).write("first/a.yaml", config_map("a", "1"));
    w.repo.write("second/kustomization.yaml", "resources: ['https://127.0.0.1:1/base.git//a?ref=main']\n").commit();
    let root = w.document("home", json!({"expand": true, "source": {"path": "cluster", "allowRemoteBases": false}}));
    w.espalier(&["render", "--config", &w.config(root)]).run().failed().says("allowRemoteBases");
}

#[test]
fn an_unset_variable_is_empty_if_the_trees_flux_or_the_root_allows_that() {
    let w = world();
    w.repo.write("cluster/a.yaml", kustomization(&w, "web", json!({"postBuild": {"substitute": {"set": "1"}}})));
    w.repo.write("web/a.yaml", config_map("web", "<${set}${unset}>"));
    let flux = |tag| deployment("flux", 0, &format!("registry.example/fluxcd/kustomize-controller:{tag}"));
    w.repo.write("cluster/flux.yaml", flux("v1.9.0"));
    expand(&w, &[]).failed().says("the variable unset is not set").says("allowUnsetVariables");
    expand(&w, &["--allow-unset-variables"]).ok();
    assert_eq!(w.value("web"), "<1>");
    w.repo.write("cluster/flux.yaml", flux("v1.8.5")).write("web/a.yaml", config_map("web", "[${set}${unset}]."));
    expand(&w, &[]).ok();
    assert_eq!(w.value("web"), "[1].");
}
