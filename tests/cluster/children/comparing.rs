//! `diff --against`: one diff for a pull request, run in its checkout.

mod charts;
mod placeholders;

use super::*;
use crate::world;

/// Nothing listens there.
const ORIGIN: &str = "https://127.0.0.1:1/team/home.git";
const TREE: [&str; 7] = ["--name", "home", "--dir", ".", "--path", "cluster", "--expand"];

/// A checkout of `ORIGIN`.
fn checkout() -> World {
    let w = world();
    w.repo.git(&["remote", "add", "origin", ORIGIN]);
    w
}

fn against(w: &World, revision: &str, flags: &[&str]) -> Run {
    w.espalier(&["diff", "--against", revision, "-n", &w.ns]).args(flags).current_dir(&w.repo.path).run()
}

/// Commits, and compares the tree with the commit before.
fn propose(w: &World) -> Run {
    w.repo.commit();
    again(w, "json")
}

fn again(w: &World, format: &str) -> Run {
    against(w, "HEAD~1", &[&TREE[..], &["-o", format]].concat())
}

fn propose_config(w: &World, config: &str, flags: &[&str]) -> Run {
    w.repo.commit();
    against(w, "HEAD~1", &[&["--config", config, "-o", "json"], flags].concat())
}

/// `ACTION NAME` for each object that is not unchanged, sorted.
fn changes(run: &Run) -> Vec<String> {
    let report = run.json();
    let objects = report["syncs"].as_array().unwrap().iter().flat_map(|sync| sync["objects"].as_array().unwrap());
    let line = |it: &Value| format!("{} {}", it["action"].as_str().unwrap(), it["name"].as_str().unwrap());
    let mut lines: Vec<_> = objects.filter(|it| it["action"] != "unchanged").map(line).collect();
    lines.sort();
    lines
}

/// A Sync of `ORIGIN` for the folder of its name.
fn of_origin(w: &World, name: &str, spec: Value) -> Value {
    w.document(name, json!({"source": {"repo": ORIGIN, "path": name}}).with(spec))
}

#[test]
fn a_change_deep_in_the_tree_is_shown_and_the_other_syncs_are_counted() {
    let w = checkout();
    let cache = |value: &str| release(&w, "cache", json!({"values": {"value": value}}));
    w.repo.write_all(CHART).write("cluster/all.yaml", [plain(&w, "apps"), plain(&w, "calm")]);
    w.repo.write("apps/cache.yaml", cache("small")).write("calm/a.yaml", config_map("calm-map", "1")).commit();
    w.repo.write("apps/cache.yaml", cache("large"));
    let mark = w.mark();
    let run = propose(&w).exits(1);
    assert_eq!(changes(&run), ["update cache-note"]);
    assert_eq!(entry(&run, "cache")["parent"], format!("{0}/kustomization.{0}.apps", w.ns));
    assert_eq!(entry(&run, "calm")["objects"][0]["action"], "unchanged");
    for format in ["text", "markdown"] {
        let run = again(&w, format).exits(1).says("-  value: small").says("3 other Syncs without changes");
        run.never_says("calm");
    }
    w.repo.write("README.md", "Words.\n").commit();
    assert_eq!(again(&w, "markdown").ok().out, "4 Syncs without changes.\n");
    assert_eq!(w.requests(mark).len(), 0);
}

#[test]
fn the_config_is_read_at_both_revisions_be_it_a_file_or_a_folder() {
    for (config, file) in [("espalier.yaml", "espalier.yaml"), ("syncs", "syncs/all.yaml")] {
        let w = checkout();
        let chart = |name, value: &str| {
            of_origin(&w, name, json!({"source": {"path": "chart"}, "helm": {"values": {"value": value}}}))
        };
        w.repo.write_all(CHART).commit();
        w.repo.write(file, [chart("shop", "small"), chart("gone", "small")]);
        assert_eq!(changes(&propose_config(&w, config, &[]).exits(1)), ["create gone-note", "create shop-note"]);
        w.repo.write(file, [chart("shop", "large"), chart("new", "large")]);
        let run = propose_config(&w, config, &[]).exits(1).says("espalier delete");
        assert_eq!(changes(&run), ["create new-note", "prune gone-note", "update shop-note"]);
        let only = against(&w, "HEAD~1", &["--config", config, "--name", "gone", "-o", "json"]).exits(1);
        assert_eq!(changes(&only), ["prune gone-note"]);
    }
}

#[test]
fn a_config_that_was_broken_makes_every_sync_new_and_a_removed_folder_is_read_from_the_commit() {
    let w = checkout();
    let of_folder = |name: &str| w.document(name, json!({"source": {"repo": null, "dir": format!("../{name}")}}));
    w.repo
        .write("ops/c.yaml", "kind: [")
        .write_all(["one", "two"].map(|it| (format!("{it}/a.yaml"), config_map(it, "1"))))
        .commit();
    w.repo.write("ops/c.yaml", [of_folder("one"), of_folder("two")]);
    let run = propose_config(&w, "ops/c.yaml", &[]).exits(1).says("the config cannot be read at HEAD~1");
    assert_eq!(changes(&run), ["create one", "create two"]);
    w.repo.write("ops/c.yaml", [of_folder("one")]).remove("two");
    assert_eq!(changes(&propose_config(&w, "ops/c.yaml", &[]).exits(1)), ["prune two"]);
}

#[test]
fn the_checkout_stands_for_its_origin_in_any_spelling_and_for_the_branch_it_is_compared_with() {
    let w = checkout();
    let syncs = [
        of_origin(&w, "https", json!({})),
        of_origin(&w, "ssh", json!({"source": {"repo": "ssh://git@127.0.0.1:1/team/home", "ref": "main"}})),
        of_origin(&w, "base", json!({"source": {"ref": "release", "credentials": {"secretRef": {"name": "login"}}}})),
    ];
    let maps = |value| ["https", "ssh", "base"].map(|name| (format!("{name}/a.yaml"), config_map(name, value)));
    let base = w.repo.write("espalier.yaml", syncs).write_all(maps("1")).commit();
    w.repo.git(&["update-ref", "refs/remotes/origin/release", &base]);
    w.repo.git(&["checkout", "-q", "--detach"]);
    w.repo.write_all(maps("2"));
    let run = against(&w, "origin/release", &["--config", "espalier.yaml", "-o", "json"]).exits(1).never_says("login");
    assert_eq!(changes(&run), ["update base", "update https", "update ssh"]);
    let flags = against(&w, &base, &["--repo", ORIGIN, "--path", "ssh", "-o", "json"]).exits(1);
    assert_eq!(changes(&flags), ["update ssh"]);
    against(&w, "nowhere", &["--config", "espalier.yaml"]).exits(2).says("nowhere");
}

#[test]
fn another_repository_is_read_at_the_ref_that_each_side_names() {
    let w = checkout();
    let other = Repo::init(&w.home.join("other"));
    for tag in ["v1", "v2"] {
        other.write("lib/a.yaml", config_map("lib", tag)).commit();
        other.git(&["tag", tag]);
    }
    let at = |tag: &str| [of_origin(&w, "lib", json!({"source": {"repo": other.url(), "ref": tag}}))];
    w.repo.write("espalier.yaml", at("v1")).commit();
    w.repo.write("espalier.yaml", at("v2"));
    let run = propose_config(&w, "espalier.yaml", &[]).exits(1).did("update", "lib");
    assert_eq!(run.report()["differences"], json!([r#"source.ref changes from "v1" to "v2""#]));
    w.repo.write("README.md", "Words.\n");
    propose_config(&w, "espalier.yaml", &[]).ok();
}

#[test]
fn with_no_checkout_a_remotes_tree_is_compared_with_its_earlier_revision() {
    let w = world();
    w.repo.write("cluster/all.yaml", [plain(&w, "flux"), application(&w, "argo", json!({}))]);
    let maps = |value| ["flux", "argo"].map(|name| (format!("{name}/a.yaml"), config_map(name, value)));
    let base = w.repo.write_all(maps("1")).commit();
    w.repo.write_all(maps("2")).commit();
    let run = w.diff(&["--path", "cluster", "--expand", "--against", &base, "-o", "json"]).exits(1);
    assert_eq!(changes(&run), ["update argo", "update flux"]);
}

#[test]
fn an_object_that_moves_is_no_deletion() {
    let w = checkout();
    w.repo
        .write("cluster/all.yaml", plain(&w, "shop"))
        .write("shop/all.yaml", [config_map("a", "1"), claim("data")])
        .commit();
    w.repo.git(&["mv", "shop", "store"]);
    w.repo.write("cluster/all.yaml", plain(&w, "store"));
    assert_eq!(changes(&propose(&w).exits(1).says("moving from")), ["keep a", "keep data", "update a", "update data"]);

    w.repo.write("espalier.yaml", ["store", "till"].map(|name| of_origin(&w, name, json!({}))));
    w.repo.write("till/b.yaml", config_map("b", "1")).commit();
    w.repo.write("store/all.yaml", claim("data")).write("till/a.yaml", config_map("a", "1"));
    assert_eq!(changes(&propose_config(&w, "espalier.yaml", &["--name", "store"]).ok()), ["keep a"]);
}

#[test]
fn a_removed_child_shows_what_its_retirement_would_prune_hold_or_keep() {
    let w = checkout();
    let pinned = annotated(plain(&w, "pinned"), "kustomize.toolkit.fluxcd.io/prune", "disabled");
    let going = [plain(&w, "db"), kustomization(&w, "unpruned", json!({"prune": false})), pinned];
    w.repo.write("cluster/web.yaml", plain(&w, "web")).write("web/all.yaml", config_maps("web", 0..6));
    w.repo.write("cluster/going.yaml", going).write("db/all.yaml", [config_map("db", "1"), claim("data")]);
    w.repo.write("unpruned/inner.yaml", plain(&w, "inner")).write("inner/a.yaml", config_map("inner", "1"));
    w.repo.write("pinned/a.yaml", config_map("pinned", "1")).commit();
    w.repo.remove("cluster/going.yaml");
    let run = propose(&w).exits(1);
    assert_eq!(changes(&run), ["hold data", "keep inner", "keep pinned", "prune db"]);
    assert_eq!(entry(&run, "unpruned")["differences"], json!(["it is removed"]));
    w.repo.write("cluster/web.yaml", config_map("last", "1"));
    propose(&w).exits(1).says("more than maxPrune").never_says("\"prune\"");
}

#[test]
fn a_set_is_generated_from_each_sides_folders_and_what_it_drops_is_held() {
    let w = checkout();
    let spec = application(&w, "{{path}}", json!({"source": {"repoURL": ORIGIN}}))["spec"].take();
    let finalizers = ["resources-finalizer.argocd.argoproj.io"];
    let set = manifest("argoproj.io/v1alpha1", "ApplicationSet", "apps").within(&w.ns).with(json!({"spec": {
        "generators": [{"git": {"repoURL": ORIGIN, "revision": "HEAD", "directories": [{"path": "apps/*"}]}}],
        "template": {"metadata": {"name": "{{path.basename}}", "finalizers": finalizers}, "spec": spec},
    }}));
    let add = |name: &str| w.repo.write(&format!("apps/{name}/a.yaml"), config_map(name, "1"));
    w.repo.write("cluster/set.yaml", &set);
    add("cart");
    add("search").commit();
    add("till").remove("apps/search");
    assert_eq!(changes(&propose(&w).exits(1).says("no longer generates it")), ["create till", "hold search"]);
    w.repo.write("cluster/set.yaml", set.with(json!({"spec": {"generators": [{"plugin": {}}]}})));
    assert_eq!(changes(&propose(&w).exits(2).says("not compared")), [""; 0]);
}

#[test]
fn only_a_failure_that_the_change_has_a_part_in_fails_the_diff() {
    let w = checkout();
    let refused =
        |name: &str| application(&w, "exotic", json!({"source": {"repoURL": ORIGIN, "plugin": {"name": name}}}));
    w.repo.write("cluster/all.yaml", [plain(&w, "base"), refused("cdk8s")]).write("base/bad.yaml", "kind: [");
    w.repo.write("base/inner.yaml", plain(&w, "inner")).write("inner/a.yaml", config_map("inner", "1")).commit();
    w.repo.write("cluster/all.yaml", [config_map("first", "1"), plain(&w, "base"), refused("cdk8s")]);
    let run = propose(&w).exits(1);
    assert!(["base", "exotic"].iter().all(|name| entry(&run, name)["outcome"] == "skipped"), "{run:?}");
    again(&w, "markdown").exits(1).says("not compared").says("bad.yaml").says("plugin");

    w.repo.write("base/more.yaml", config_map("more", "1"));
    propose(&w).exits(2);
    w.repo.remove("base/bad.yaml");
    assert_eq!(changes(&propose(&w).exits(1).says("bad.yaml")), ["create inner", "create more"]);
    w.repo.write("base/bad.yaml", "kind: [");
    let run = propose(&w).exits(2);
    assert!(changes(&run).is_empty() && entry(&run, "inner")["outcome"] == "skipped", "{run:?}");
    w.repo.write("cluster/all.yaml", [config_map("first", "1"), plain(&w, "base"), refused("tanka")]);
    assert_eq!(entry(&propose(&w).exits(2), "exotic")["outcome"], "failed");
    against(&w, "HEAD~1", &["--dir", ".", "--path", "no-such-folder"]).exits(2).says("no-such-folder");
}

#[test]
fn a_setting_that_alters_no_object_is_named_and_a_value_is_not_quoted() {
    let w = checkout();
    let child = |spec: Value| [plain(&w, "first"), kustomization(&w, "app", spec)];
    w.repo.write("cluster/all.yaml", child(json!({"postBuild": {"substitute": {"unused": "marker-one"}}})));
    w.repo.write("first/a.yaml", config_map("first", "1")).write("app/a.yaml", config_map("app", "1")).commit();
    w.repo.write("cluster/all.yaml", child(json!({
        "postBuild": {"substitute": {"unused": "marker-two"}}, "prune": false, "suspend": true, "serviceAccountName": "deployer",
        "kubeConfig": {"secretRef": {"name": "edge"}}, "dependsOn": [{"name": "first"}],
    })));
    assert_eq!(changes(&propose(&w).exits(1).never_says("marker")), [""; 0]);
    for format in ["text", "markdown"] {
        let run = again(&w, format).exits(1).never_says("marker").never_says("no changes");
        let said = [
            "prune changes from true to false",
            "suspend changes",
            "deployer",
            "cluster changes",
            "dependsOn changes",
            "substitute.vars changes",
        ];
        assert!(said.iter().all(|words| run.out.contains(words)), "{run:?}");
    }
}

#[test]
fn the_branch_that_is_checked_out_does_not_stand_in_for_the_remotes() {
    let w = checkout();
    w.repo.write("cluster/a.yaml", config_map("a", "1")).commit();
    w.repo.git(&["checkout", "-qb", "feature"]);
    w.repo.write("cluster/a.yaml", config_map("a", "2"));
    against(&w, "origin/main", &TREE).exits(1);
    w.repo.commit();
    against(&w, "origin/feature", &TREE).exits(2).says("refs/remotes/origin/feature");
    w.repo.git(&["update-ref", "refs/remotes/origin/feature", "HEAD"]);
    against(&w, "origin/feature", &TREE).ok();
}

#[test]
fn a_change_to_a_chart_that_waits_for_a_new_version_says_so() {
    let w = checkout();
    let by_version = release(&w, "cache", json!({"chart": {"spec": {"reconcileStrategy": "ChartVersion"}}}));
    w.repo.write_all(CHART).write("cluster/all.yaml", by_version.clone()).commit();
    w.repo.write("chart/values.yaml", "value: two\n");
    propose(&w).exits(1).says("wait for the next upgrade");
    w.repo.write("chart/values.yaml", "value: three\n").write("chart/Chart.yaml", CHART[0].1.replace("1.0.0", "1.1.0"));
    propose(&w).exits(1).never_says("wait for the next upgrade");

    w.repo.write("chart/templates/login.yaml", secret("login", json!({"word": "{{ randAlphaNum 16 }}"}))).commit();
    let labelled = json!({"spec": {"commonMetadata": {"labels": {"team": "web"}}}});
    w.repo.write("cluster/all.yaml", by_version.with(labelled));
    propose(&w).exits(1).never_says("wait for the next upgrade");
}
