use super::*;
use crate::world;

#[test]
fn a_tree_converges_in_one_run_and_then_writes_nothing() {
    let w = world();
    let from = json!({"postBuild": {"substituteFrom": [{"kind": "Secret", "name": "vars"}]}});
    w.repo.write_all(CHART).write("cluster/all.yaml", [kustomization(&w, "apps", from), plain(&w, "infra")]);
    w.repo.write("infra/vars.yaml", secret("vars", json!({"word": "marker-word"})));
    w.repo.write(
        "apps/all.yaml",
        [config_map("web", "${word}"), release(&w, "cache", json!({"values": {"value": "${word}"}}))],
    );
    w.repo.commit();
    let flags = ["--path", "cluster", "--expand"];
    w.espalier(&["render"])
        .args(w.flags("home"))
        .args(flags)
        .run()
        .ok()
        .says("cache-note")
        .never_says("HelmRelease")
        .never_says("value: marker");
    w.espalier(&["diff"]).args(w.flags("home")).args(flags).run().exits(1).says("cache-note").never_says("marker-word");

    let run = expand(&w, &[]).ok();
    assert_eq!([w.value("web"), w.value("cache-note")], ["marker-word"; 2]);
    assert_eq!(entry(&run, "cache")["parent"], format!("{0}/kustomization.{0}.apps", w.ns));
    let mark = w.mark();
    w.sync_as("home", &flags).ok();
    assert!(w.writes(mark).is_empty());
    w.espalier(&["diff"]).args(w.flags("home")).args(flags).run().ok().says("3 other Syncs without changes");
    command(&w, &["status", "helmrelease/cache"]).ok().says("Parent");
    command(&w, &["status"]).ok().says(&format!("\n    helmrelease.{}.cache", w.ns));
    assert_eq!(command(&w, &["status", "apps", "-o", "json"]).ok().json()["syncs"].as_array().unwrap().len(), 2);
}

#[test]
fn a_short_name_must_be_unambiguous() {
    let w = world();
    w.repo.write_all(CHART).write("cluster/a.yaml", plain(&w, "db")).write("db/a.yaml", release(&w, "db", json!({})));
    expand(&w, &[]).ok();
    command(&w, &["suspend", "db"]).exits(2).says("kustomization.").says("helmrelease.");
    command(&w, &["suspend", "hr/db"]).ok().says("helmrelease.");
    command(&w, &["status", "application/db"]).failed().says("no child");
}

#[test]
fn the_document_that_describes_the_root_gives_it_its_settings() {
    let w = world();
    let from = json!({"path": "./cluster", "postBuild": {"substituteFrom": [{"kind": "ConfigMap", "name": "vars"}]}});
    let source = manifest("source.toolkit.fluxcd.io/v1", "GitRepository", "flux-system").within(&w.ns);
    let source = source.with(json!({"spec": {"url": "ssh://git@git.example/home", "ref": {"branch": "trunk"}, "secretRef": {"name": "absent"}}}));
    let child = kustomization(&w, "apps", json!({"dependsOn": [{"name": "flux-system"}], "nameSuffix": "-${value}"}));
    w.repo.write("cluster/all.yaml", [kustomization(&w, "flux-system", from), source, config_map("vars", "eu"), child]);
    w.repo.write("apps/a.yaml", config_map("web", "1"));
    let run = expand(&w, &["--ref", "HEAD"]).ok();
    assert!(has_map(&w, "web-eu") && entry(&run, "flux-system").is_null());
}

#[test]
fn a_branch_of_the_roots_repository_is_read_at_its_own_head() {
    let w = world();
    w.commit("other/a.yaml", config_map("a", "on the branch"));
    w.repo.git(&["branch", "next"]);
    let default = w.repo.git(&["symbolic-ref", "--short", "HEAD"]);
    let at = |name, revision: &str| application(&w, name, json!({"source": {"targetRevision": revision.trim()}}));
    w.repo.write("cluster/all.yaml", [at("other", "next"), at("own", &default)]);
    w.repo.write("other/a.yaml", config_map("a", "on main")).write("own/b.yaml", config_map("b", "1"));
    expand(&w, &[]).ok();
    assert_eq!(w.value("a"), "on the branch");

    w.repo.write("own/b.yaml", config_map("b", "2")).write("cluster/c.yaml", config_map("c", "1"));
    expand(&w, &[]).ok();
    command(&w, &["rollback", "home"]).ok();
    expand(&w, &[]).ok();
    assert_eq!(w.value("b"), "1", "the root's rollback covers the children that follow it");
}

#[test]
fn a_checkout_stands_for_its_repository() {
    let w = world();
    w.repo.git(&["remote", "add", "origin", "https://git.example/home.git"]);
    let app = application(&w, "web", json!({"source": {"repoURL": "git@git.example:home", "targetRevision": "main"}}));
    w.commit("cluster/a.yaml", app);
    w.repo.write("web/a.yaml", config_map("a", "not committed"));
    let dir = w.repo.path.join("cluster");
    command(&w, &["sync", "--once", "--name", "home", "--dir", dir.to_str().unwrap(), "--expand"]).ok();
    assert_eq!(w.value("a"), "not committed");
}

#[test]
fn an_object_that_two_children_declare_stays_with_the_first_and_outlives_it() {
    let w = world();
    w.repo.write("cluster/a.yaml", plain(&w, "a")).write("a/all.yaml", [config_map("both", "1"), config_map("a", "1")]);
    expand(&w, &[]).ok();
    let uid = w.uid("configmaps", "both");
    w.repo.write("cluster/b.yaml", plain(&w, "b")).write("b/all.yaml", config_map("both", "1"));
    expand(&w, &[]).ok().says("declares it too");
    w.repo.write("a/all.yaml", config_map("a", "1"));
    expand(&w, &[]).ok();
    let live = w.get("configmaps", "both");
    assert_eq!(live["metadata"]["uid"], uid);
    assert_eq!(live["metadata"]["annotations"]["espalier.dev/origin"], format!("{0}/kustomization.{0}.b", w.ns));
}

#[test]
fn an_object_of_a_controller_that_the_cluster_lacks_is_skipped() {
    let w = world();
    let policy = manifest("image.toolkit.fluxcd.io/v1", "ImagePolicy", "web");
    let instance = manifest("fluxcd.controlplane.io/v1", "FluxInstance", "flux");
    w.repo.write("cluster/all.yaml", [policy, instance, config_map("a", "1")]);
    expand(&w, &[]).ok().did("skip", "web").did("skip", "flux").says("does not serve its kind");
}

#[test]
fn a_cycle_a_duplicate_and_a_runaway_depth_are_named() {
    let w = world();
    let render = || {
        w.repo.commit();
        w.espalier(&["render", "--path", "cluster", "--expand"]).args(w.flags("home")).run().failed()
    };
    let after = |name, other| kustomization(&w, name, json!({"dependsOn": [{"name": other}]}));
    w.repo.write("a/a.yaml", config_map("a", "1")).write("b/b.yaml", config_map("b", "1"));
    w.repo.write("cluster/all.yaml", [after("a", "b"), after("b", "a")]);
    render().says("dependsOn forms a cycle");
    w.repo
        .write("cluster/all.yaml", plain(&w, "a"))
        .write("a/a.yaml", plain(&w, "b"))
        .write("b/b.yaml", kustomization(&w, "a", json!({"prune": false})));
    render().says("the children form a cycle").says("b/b.yaml");
    let other = kustomization(&w, "b", json!({"prune": false}));
    w.repo.write("cluster/all.yaml", [plain(&w, "a"), other]).write("b/b.yaml", config_map("b", "1"));
    render().says("declared twice").says("a/a.yaml").says("cluster/all.yaml");
    let deeper = kustomization(&w, "a${n}", json!({"path": "a", "postBuild": {"substitute": {"n": "${n}x"}}}));
    w.repo
        .write("cluster/all.yaml", kustomization(&w, "a", json!({"postBuild": {"substitute": {"n": "x"}}})))
        .write("a/a.yaml", deeper);
    render().says("16 levels");
}

#[test]
fn render_writes_a_file_for_each_sync_that_renders() {
    let w = world();
    let broken = kustomization(&w, "broken", json!({"future": true}));
    w.repo.write("cluster/all.yaml", [plain(&w, "web"), broken]).write("web/a.yaml", config_map("a", "1")).commit();
    let out = w.home.join("out");
    let render = |flags: &[&str]| {
        w.espalier(&["render", "--path", "cluster", "--expand", "--output-dir", out.to_str().unwrap()])
            .args(w.flags("home"))
            .args(flags)
            .run()
    };
    render(&[]).failed().says("future");
    assert!(!out.exists());
    assert_eq!(entry(&render(&["--continue-on-error", "-o", "json"]).failed(), "broken")["outcome"], "failed");
    let read = |name: &str| std::fs::read_to_string(out.join(format!("{name}.yaml"))).ok();
    assert_eq!(read("home").unwrap(), "");
    assert!(read(&format!("kustomization.{}.web", w.ns)).unwrap().contains("ConfigMap"));
    assert_eq!(read(&format!("kustomization.{}.broken", w.ns)), None);
}

#[test]
fn a_sync_document_is_a_child_under_its_own_name() {
    let w = world();
    let child = |name: &str, spec: Value| w.document(name, json!({"source": {"path": name}}).with(spec));
    w.repo.write("cluster/all.yaml", [child("web", json!({"dependsOn": [{"name": "db"}]})), child("db", json!({}))]);
    w.repo.write("web/a.yaml", config_map("web", "1")).write("db/a.yaml", config_map("db", "1"));
    assert_eq!(entry(&expand(&w, &[]).ok(), "web")["parent"], format!("{}/home", w.ns));
    assert!(has_map(&w, "web") && has_map(&w, "db"));
}
