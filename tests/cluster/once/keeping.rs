//! What outlives its manifest or its Sync: keepObjects, prune, and the marks on single objects.

use espalier_lab::*;

use super::*;
use crate::world;

fn delete(w: &World, name: &str, flags: &[&str]) -> Run {
    w.espalier(&["delete", name, "-n", &w.ns, "--yes", "-o", "json"]).args(flags).run()
}

fn with_two_maps() -> World {
    let w = world();
    w.repo.write("a.yaml", config_map("a", "1")).write("b.yaml", config_map("b", "1")).commit();
    w
}

#[test]
fn keep_objects_decides_what_outlives_the_sync() {
    let w = world();
    w.repo.write("kept/a.yaml", config_map("a", "1")).write("gone/b.yaml", config_map("b", "1")).commit();
    w.sync_as("kept", &["--path", "kept", "--keep-objects"]).ok();
    w.sync_as("gone", &["--path", "gone"]).ok();
    delete(&w, "kept", &[]).ok().did("keep", "a");
    delete(&w, "gone", &[]).ok().did("prune", "b");
    assert_eq!(w.names("configmaps"), ["a"]);
    let released = w.get("configmaps", "a");
    assert!(released["metadata"]["annotations"][ORIGIN].is_null() && released["data"]["value"] == "1", "{released}");
    assert!(w.list("secrets").is_empty(), "a ledger is left");
}

#[test]
fn a_flag_of_delete_overrides_the_recorded_keep_objects() {
    let w = with_two_maps();
    w.sync(&[]).ok();
    delete(&w, "app", &["--keep-objects"]).ok();
    assert_eq!(w.names("configmaps"), ["a", "b"]);
    w.sync(&["--keep-objects"]).ok();
    delete(&w, "app", &["--keep-objects=false"]).ok();
    assert!(w.list("configmaps").is_empty());
}

#[test]
fn delete_without_yes_deletes_nothing() {
    let w = with_two_maps();
    w.sync(&[]).ok();
    let mark = w.mark();
    w.run(&["delete", "app", "-n", &w.ns]).exits(2).says("--yes");
    assert!(w.writes(mark).is_empty());
}

#[test]
fn keep_objects_alone_never_prunes_and_with_prune_it_does() {
    let w = with_two_maps();
    w.sync_with(json!({"keepObjects": true})).ok();
    w.repo.remove("b.yaml").commit();
    w.sync_with(json!({"keepObjects": true})).ok().did("keep", "b");
    assert!(w.exists("configmaps", "b"));
    w.sync_with(json!({"keepObjects": true, "prune": true})).ok().did("prune", "b");
    assert!(!w.exists("configmaps", "b"));
}

#[test]
fn a_recorded_protection_is_not_undone_by_leaving_it_out() {
    for (protect, undo) in [("--keep-objects", "--keep-objects=false"), ("--prune=false", "--prune")] {
        let w = with_two_maps();
        w.sync(&[protect]).ok();
        w.repo.remove("b.yaml").commit();
        for _ in 0..2 {
            w.sync(&[]).ok().did("keep", "b");
        }
        assert!(w.exists("configmaps", "b"));
        w.sync(&[undo]).ok().did("prune", "b");
    }
}

#[test]
fn turning_keep_objects_on_is_recorded_even_when_nothing_else_changes() {
    let w = with_two_maps();
    w.sync(&[]).ok();
    w.sync(&["--keep-objects"]).ok();
    delete(&w, "app", &[]).ok();
    assert_eq!(w.names("configmaps"), ["a", "b"]);
}

const KEEP_ALWAYS: [(&str, &str); 7] = [
    (KEEP, "true"),
    ("resources.gardener.cloud/keep-object", "true"),
    ("helm.sh/resource-policy", "keep"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
    ("kapp.k14s.io/delete-strategy", "orphan"),
    ("client.lifecycle.config.k8s.io/deletion", "detach"),
    ("cli-utils.sigs.k8s.io/on-remove", "keep"),
];
const ARGO_OPTIONS: &str = "argocd.argoproj.io/sync-options";

/// A ConfigMap for each mark, named `marked-<position>`.
fn marked(marks: &[(&str, &str)], value: &str) -> Vec<Value> {
    let object = |(index, (key, mark)): (usize, &(&str, &str))| {
        config_map(&format!("marked-{index}"), value).annotated(key, mark)
    };
    marks.iter().enumerate().map(object).collect()
}

#[test]
fn every_deployers_keep_mark_stops_a_prune() {
    let w = world();
    let marks = [&KEEP_ALWAYS[..], &[(ARGO_OPTIONS, "Validate=true,Prune=false")]].concat();
    let others = [config_map("late", "1"), config_map("unmarked", "1"), config_map("no", "1").annotated(KEEP, "false")];
    anchor(&w).write("marked.yaml", marked(&marks, "1")).write("others.yaml", others).commit();
    w.sync(&[]).ok();
    w.edit("configmaps", "late", json!({"metadata": {"annotations": {KEEP: "true"}}}));
    w.repo.remove("marked.yaml").remove("others.yaml").commit();
    let run = w.sync(&[]).ok().did("keep", "late").did("prune", "unmarked").did("prune", "no");
    assert_eq!(run.tally(), "keep 9, prune 2, unchanged 1");
    assert_eq!(w.list("configmaps").len(), 10);
}

#[test]
fn every_deployers_keep_mark_outlives_the_sync_but_argos_prune_option_does_not() {
    let w = world();
    let marks = [&KEEP_ALWAYS[..], &[(ARGO_OPTIONS, "Delete=false")]].concat();
    let only_on_prune = config_map("only-on-prune", "1").annotated(ARGO_OPTIONS, "Prune=false");
    w.repo.write("marked.yaml", marked(&marks, "1")).write("other.yaml", only_on_prune).commit();
    w.sync(&[]).ok();
    assert_eq!(delete(&w, "app", &[]).ok().did("prune", "only-on-prune").tally(), "keep 8, prune 1");
    assert_eq!(w.list("configmaps").len(), 8);
}

#[test]
fn a_kept_namespace_that_was_only_labelled_survives_its_manifest() {
    let w = world();
    let system = format!("{}-system", w.ns);
    w.create("namespaces", namespace(&system));
    anchor(&w).write("label.yaml", namespace(&system).labelled("team", "blue").annotated(KEEP, "true")).commit();
    w.sync(&[]).ok();
    w.repo.remove("label.yaml").commit();
    w.sync(&["--allow-prune=data"]).ok().did("keep", &system);
    delete(&w, "app", &[]).ok();
    assert!(w.exists("namespaces", &system));
}

#[test]
fn every_deployers_ignore_mark_stops_an_object_being_applied() {
    let w = world();
    let marks = [
        ("espalier.dev/mode", "ignore"),
        ("resources.gardener.cloud/mode", "Ignore"),
        ("kustomize.toolkit.fluxcd.io/reconcile", "disabled"),
        ("kustomize.toolkit.fluxcd.io/ssa", "Ignore"),
        ("argocd.argoproj.io/hook", "Skip"),
        ("kapp.k14s.io/noop", ""),
        ("configmanagement.gke.io/managed", "disabled"),
        ("config.kubernetes.io/local-config", "true"),
    ];
    anchor(&w).write("marked.yaml", marked(&marks, "1")).commit();
    w.sync(&[]).ok().did("skip", "marked-0");
    assert_eq!(w.names("configmaps"), ["anchor"]);
}

#[test]
fn an_object_that_becomes_ignored_is_neither_updated_nor_pruned() {
    let w = world();
    anchor(&w).write("a.yaml", config_map("a", "1")).commit();
    w.sync(&[]).ok();
    w.commit("a.yaml", config_map("a", "2").annotated("espalier.dev/mode", "ignore"));
    w.sync(&[]).ok().did("skip", "a");
    assert_eq!(w.value("a"), "1");
}

#[test]
fn every_deployers_create_only_mark_creates_and_never_updates() {
    let w = world();
    let marks = [
        ("espalier.dev/mode", "create-only"),
        ("resources.gardener.cloud/ignore", "true"),
        ("kustomize.toolkit.fluxcd.io/ssa", "IfNotPresent"),
        ("kapp.k14s.io/update-strategy", "skip"),
        ("client.lifecycle.config.k8s.io/mutation", "ignore"),
    ];
    w.commit("marked.yaml", marked(&marks, "first"));
    assert_eq!(w.sync(&[]).ok().tally(), "create 5");
    w.edit("configmaps", "marked-1", json!({"data": {"value": "edited"}}));
    w.commit("marked.yaml", marked(&marks, "second"));
    let mark = w.mark();
    w.sync(&[]).ok();
    assert_no_object_written(&w, mark);
    assert_eq!([w.value("marked-0"), w.value("marked-1")], ["first", "edited"]);
}

#[test]
fn changing_the_class_deletes_nothing() {
    let w = with_two_maps();
    w.sync_with(json!({})).ok();
    let mark = w.mark();
    w.sync_with(json!({"class": "blue"})).exits(4).says("--class blue");
    let config = w.config([w.document("app", json!({"class": "blue"}))]);
    w.run(&["sync", "--once", "--class", "blue", "--config", &config]).ok();
    assert_no_object_written(&w, mark);
    assert_eq!(w.names("configmaps"), ["a", "b"]);
}

#[test]
fn a_keep_mark_counts_even_if_the_pass_that_brought_it_was_rejected() {
    let w = world();
    anchor(&w).write("a.yaml", config_map("a", "1")).commit();
    w.sync(&[]).ok();
    w.commit("a.yaml", [config_map("a", "1").annotated(KEEP, "true"), deployment("web", -1, "app:1")]);
    w.sync(&[]).failed();
    w.repo.remove("a.yaml").commit();
    w.sync(&[]).ok().did("keep", "a");
    assert!(w.exists("configmaps", "a"));
}

#[test]
fn deleting_a_sync_that_never_prunes_keeps_its_objects_unless_told_otherwise() {
    let w = with_two_maps();
    w.sync(&["--prune=false"]).ok();
    w.repo.remove("b.yaml").commit();
    w.sync(&[]).ok();
    w.run(&["status", "app", "-n", &w.ns]).says("deleting the Sync leaves its objects");
    delete(&w, "app", &[]).ok().did("keep", "a").did("keep", "b").says("prune is false");
    for (on_sync, on_delete) in [(&["--keep-objects=false"][..], &[][..]), (&[], &["--keep-objects=false"])] {
        w.sync(&[&["--prune=false"], on_sync].concat()).ok();
        delete(&w, "app", on_delete).ok().did("prune", "a");
    }
    assert_eq!(w.names("configmaps"), ["b"]);
}

#[test]
fn delete_refuses_a_suspended_sync_and_says_why() {
    let w = with_two_maps();
    w.sync(&[]).ok();
    w.run(&["suspend", "app", "-n", &w.ns, "--reason", "incident"]).ok();
    let mark = w.mark();
    delete(&w, "app", &[]).failed().says("incident").says("espalier resume app");
    assert!(w.writes(mark).is_empty());
    w.run(&["resume", "app", "-n", &w.ns]).ok();
    w.sync_with(json!({"suspend": true})).exits(4);
    delete(&w, "app", &[]).failed().says("`suspend` field");
    assert_eq!(w.names("configmaps"), ["a", "b"]);
    delete(&w, "app", &["--ignore-suspension"]).ok().did("prune", "a");
}

#[test]
fn a_command_logs_every_deletion_by_name() {
    let w = world();
    let hook = config_map("hook", "1").annotated("helm.sh/hook", "pre-install");
    let hook = hook.annotated("helm.sh/hook-delete-policy", "hook-succeeded");
    let frozen =
        |value| config_map("frozen", value).with(json!({"immutable": true})).annotated("espalier.dev/recreate", "true");
    let assert_logs = |run: Run, kind: &str, names: &[String]| {
        let is_logged = |name: &String| run.err.contains(&format!("deleted {kind}/{}/{name}", w.ns));
        assert!(names.iter().all(is_logged), "{run:?}");
        run
    };
    let numbered = |prefix| config_maps(prefix, 10..40);
    let names =
        |prefix| numbered(prefix).iter().map(|it| it["metadata"]["name"].as_str().unwrap().into()).collect::<Vec<_>>();
    w.repo.write("pruned.yaml", numbered("p")).write("rest.yaml", numbered("r"));
    w.repo.write("db.yaml", stateful_set("db", "db:1")).write("other.yaml", [hook, frozen("1")]).commit();
    w.create("persistentvolumeclaims", claim("data-db-0").labelled("app", "db"));
    let spec = json!({"deletePersistentVolumeClaims": true});
    assert_logs(w.sync_with(spec.clone()).ok(), "ConfigMap", &["hook".into()]);

    w.repo.remove("pruned.yaml").write("other.yaml", frozen("2")).commit();
    assert_logs(w.sync_with(spec).ok(), "ConfigMap", &[names("p"), vec!["frozen".into()]].concat());
    let deleted = delete(&w, "app", &["--log-format", "json", "--timeout", "8s"]);
    assert_logs(assert_logs(deleted, "ConfigMap", &names("r")), "PersistentVolumeClaim", &["data-db-0".into()]);
}

const SECRET: &str = "Marker_Secret!";

/// Syncs these objects, with `${word}` standing for [`SECRET`].
fn with_a_secret_variable(objects: &[Value]) -> World {
    let w = world();
    w.create("secrets", secret("vars", json!({"word": SECRET})));
    w.commit("all.yaml", documents(objects));
    w.sync_with(json!({"substitute": {"from": [{"secretRef": {"name": "vars"}}]}})).ok();
    w
}

fn delete_hook(name: &str, container: &str, image: &str) -> Value {
    let containers = json!({"spec": {"template": {"spec": {"containers": [{"name": container, "image": image}]}}}});
    job(name, "").with(containers).annotated("argocd.argoproj.io/hook", "PreDelete")
}

#[test]
fn a_rejected_delete_hook_is_named_and_shows_no_secret() {
    for hook in [delete_hook("goodbye", "${word}", "app:1"), delete_hook("goodbye-${word}", "app", "app:1")] {
        let w = with_a_secret_variable(&[config_map("a", "1"), hook]);
        delete(&w, "app", &[]).failed().says("all.yaml").says("Invalid value").never_says("Marker");
        w.run(&["status", "app", "-n", &w.ns]).says("Invalid value").never_says("Marker");
    }
    let w = with_a_secret_variable(&[config_map("a", "${word}"), delete_hook("goodbye", "Not_Secret!", "app:1")]);
    delete(&w, "app", &[]).failed().says("/goodbye").says("Not_Secret!");
}

#[test]
fn a_delete_hook_that_waits_or_fails_shows_no_secret() {
    let w = with_a_secret_variable(&[delete_hook("goodbye", "app", "vendor.example/${word}/app:1")]);
    let mut deletion = w.espalier(&["delete", "app", "-n", &w.ns, "--yes"]).spawn();
    until("the hook", || w.exists("jobs", "goodbye"));
    let failure = |kind| json!({"type": kind, "status": "True", "reason": "BackoffLimitExceeded", "message": format!("no /v2/{SECRET}/app")});
    let started = &w.get("jobs", "goodbye")["metadata"]["creationTimestamp"];
    let status =
        json!({"startTime": started, "failed": 1, "conditions": [failure("FailureTarget"), failure("Failed")]});
    w.edit_as("kube-controller-manager", "jobs", "goodbye/status", json!({"status": status}));
    deletion.finish().failed().says("the PreDelete hook failed").says("/v2/***/app").never_says("Marker");
}

#[test]
fn a_refused_deletion_shows_no_secret_of_the_object() {
    let w = with_a_secret_variable(&[config_map("a", "${word}")]);
    let proxy = w.proxy(|call| match call.is_write() && call.path.contains("/configmaps/") {
        true => Answer::Reply(Reply::of_json(403, &json!({"message": format!("a policy protects {SECRET}")}))),
        false => Answer::Forward,
    });
    delete(&w, "app", &["--kubeconfig", &proxy.kubeconfig]).failed().says("a policy protects ***").never_says("Marker");
}
