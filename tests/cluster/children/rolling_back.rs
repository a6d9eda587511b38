use super::*;
use crate::world;

#[test]
fn a_commit_that_changes_only_children_is_a_release_of_the_root() {
    let w = world();
    w.repo.write("cluster/a.yaml", plain(&w, "a")).write("a/a.yaml", config_map("a", "1"));
    expand(&w, &[]).ok();
    let first = w.repo.head();
    w.repo.write("a/a.yaml", config_map("a", "2"));
    expand(&w, &[]).ok();
    w.repo.write("cluster/b.yaml", plain(&w, "b")).write("b/a.yaml", config_map("b", "1"));
    expand(&w, &[]).ok();
    w.repo.write("README.md", "words");
    expand(&w, &[]).ok();
    let again = || w.pass("home").args(["--path", "cluster", "--expand"]).run().ok();
    let mark = w.mark();
    again();
    assert!(w.writes(mark).is_empty());

    command(&w, &["rollback", "home"]).ok().says("pinned to release 2").says("children added since are retired");
    again();
    assert!(w.value("a") == "2" && !has_map(&w, "b"));
    command(&w, &["rollback", "home", "--to", &first]).ok().never_says("the present release");
    again();
    assert_eq!(w.value("a"), "1");
    command(&w, &["rollback", "home", "--clear"]).ok();
    again();
    assert_eq!([w.value("a"), w.value("b")], ["2", "1"]);
}

#[test]
fn a_parent_returns_to_its_earlier_documents() {
    let w = world();
    w.repo.write_all(CHART).write("cluster/a.yaml", plain(&w, "apps"));
    for value in ["1", "2"] {
        w.repo.write("apps/a.yaml", release(&w, "cache", json!({"values": {"value": value}})));
        expand(&w, &[]).ok();
    }
    command(&w, &["rollback", "apps"]).ok().says("the documents of its children go back too");
    expand(&w, &[]).ok();
    assert_eq!(w.value("cache-note"), "1");
}

#[test]
fn a_release_returns_with_its_generated_values_and_todays_generated_secret() {
    let w = world();
    let from = json!([{"kind": "ConfigMap", "name": "values"}, {"kind": "Secret", "name": "login"}]);
    let field = json!([{"kind": "HelmRelease", "path": "spec/valuesFrom/name"}]);
    let references = ["ConfigMap", "Secret"].map(|kind| json!({"kind": kind, "version": "v1", "fieldSpecs": field}));
    w.repo.write_all(CHART).write("chart/templates/login.yaml", secret("word", json!({"word": "{{ .Values.word }}"})));
    w.repo.write("cluster/release.yaml", release(&w, "cache", json!({"valuesFrom": from})));
    w.repo.write("cluster/names.yaml", json!({"nameReference": references}));
    let commit = |value: &str, word: &str| {
        let generated = |name, text| json!([{"name": name, "literals": [format!("values.yaml={text}")]}]);
        let kustomization = json!({
            "namespace": w.ns, "resources": ["release.yaml"], "configurations": ["names.yaml"],
            "configMapGenerator": generated("values", format!("value: {value}")),
            "secretGenerator": generated("login", format!("word: {word}")),
        });
        w.repo.write("cluster/kustomization.yaml", kustomization);
        expand(&w, &[]).ok();
    };
    commit("good", "first-word");
    commit("bad", "second-word");
    commit("bad", "third-word");
    let rotated = w.get("secrets", "word")["data"].take();
    assert_eq!(w.names("configmaps").iter().filter(|it| it.starts_with("values-")).count(), 1);
    command(&w, &["rollback", "cache"]).ok().says("pinned to release 1");
    expand(&w, &[]).ok();
    assert_eq!((w.value("cache-note"), w.get("secrets", "word")["data"].take()), ("good".into(), rotated));
}

#[test]
fn a_child_with_several_sources_returns_with_its_root() {
    let w = world();
    let sources = ["a", "b"].map(|path| json!({"repoURL": w.repo.url(), "targetRevision": "HEAD", "path": path}));
    w.repo.write("cluster/a.yaml", application(&w, "both", json!({"source": null, "sources": sources})));
    for value in ["1", "2"] {
        w.repo.write("a/a.yaml", config_map("a", value)).write("b/b.yaml", config_map("b", value));
        expand(&w, &[]).ok();
    }
    command(&w, &["rollback", "home"]).ok();
    expand(&w, &[]).ok();
    assert_eq!([w.value("a"), w.value("b")], ["1", "1"]);
}

#[test]
fn a_root_does_not_return_to_a_commit_that_broke_a_child() {
    let w = world();
    w.repo.write("cluster/all.yaml", [plain(&w, "a"), plain(&w, "b")]);
    w.repo.write("a/a.yaml", config_map("a", "1")).write("b/b.yaml", config_map("b", "1"));
    expand(&w, &[]).ok();
    w.repo.write("a/a.yaml", "data: [");
    expand(&w, &[]).failed();
    w.repo.write("a/a.yaml", config_map("a", "3")).write("b/b.yaml", "data: [");
    expand(&w, &[]).failed();
    command(&w, &["history", "home"]).ok().says("succeeded, broken child");
    command(&w, &["rollback", "home"]).ok().says("pinned to release 1");
    expand(&w, &[]).ok();
    assert_eq!(w.value("a"), "1");
}

#[test]
fn a_child_that_renders_later_at_the_same_commit_was_not_broken() {
    let w = world();
    let from = json!({"postBuild": {"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]}});
    w.repo.write("cluster/a.yaml", kustomization(&w, "a", from)).write("a/a.yaml", config_map("a", "1"));
    expand(&w, &[]).failed();
    command(&w, &["history", "home"]).ok().says("broken child");
    w.create("configmaps", config_map("vars", "1"));
    on_the_tree(&w, &["sync", "--once"]).ok();
    command(&w, &["history", "home"]).ok().never_says("broken child");
}

#[test]
fn a_child_that_is_broken_throughout_does_not_stop_a_rollback() {
    let w = world();
    w.repo.write("cluster/all.yaml", [plain(&w, "a"), plain(&w, "b")]).write("b/b.yaml", "data: [");
    for value in ["1", "2"] {
        w.repo.write("a/a.yaml", config_map("a", value));
        expand(&w, &[]).failed();
    }
    command(&w, &["rollback", "home"]).ok().says("pinned to release 1");
}

#[test]
fn a_pass_a_diff_and_a_check_warn_of_a_pinned_child() {
    let w = world();
    w.repo.write("cluster/a.yaml", plain(&w, "a"));
    for value in ["1", "2"] {
        w.repo.write("a/a.yaml", config_map("a", value));
        expand(&w, &[]).ok().never_says("pinned to");
    }
    command(&w, &["rollback", "ks/a"]).ok();
    expand(&w, &[]).ok();
    for verb in [&["sync", "--once"][..], &["diff"], &["diff", "-o", "markdown"], &["check"]] {
        on_the_tree(&w, verb).ok().says("it is pinned to release 1").says("--clear");
    }
}
