//! `migrate`, on a plane that has Flux's CRDs and stand-ins for Argo CD's. The tests apply as those tools do.

mod argo;
mod outdated;

use super::*;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, Weak};

const KUSTOMIZATIONS: &str = "kustomize.toolkit.fluxcd.io/v1/kustomizations";
const RELEASES: &str = "helm.toolkit.fluxcd.io/v2/helmreleases";
const FLUX_DOCUMENTS: [(&str, &str); 4] =
    [(KUSTOMIZATIONS, "flux-system"), (KUSTOMIZATIONS, "apps"), (KUSTOMIZATIONS, "late"), (RELEASES, "shop")];
const FLUX_OBJECTS: [(&str, &str); 6] = [
    ("configmaps", "top"),
    ("deployments", "web"),
    ("configmaps", "last"),
    ("deployments", "shop"),
    ("secrets", "login"),
    ("configmaps", "shop-note"),
];

fn flux(w: &World, arguments: &[&str]) -> String {
    w.tool(tools::require("flux", "flux=2.8.8"), arguments).run().ok().out
}

fn world() -> World {
    static PLANE: Mutex<Weak<Plane>> = Mutex::new(Weak::new());
    let mut shared = PLANE.lock().unwrap_or_else(|poisoned| poisoned.into_inner());
    if let Some(plane) = shared.upgrade() {
        return World::on(plane, crate::ESPALIER);
    }
    let w = crate::private_world();
    let install = flux(&w, &["install", "--export"]);
    let crds: Vec<_> = install.split("\n---\n").filter(|it| it.contains("\nkind: CustomResourceDefinition")).collect();
    w.kubectl_with(&["create", "-f", "-"], crds.join("\n---\n"));
    for kind in ["Application", "ApplicationSet"] {
        let plural = format!("{}s", kind.to_lowercase());
        let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
        let spec = json!({
            "group": "argoproj.io", "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": "v1alpha1", "served": true, "storage": true, "schema": schema}],
        });
        let crd = manifest("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.argoproj.io"));
        w.create("customresourcedefinitions", crd.with(json!({"spec": spec})));
    }
    w.kubectl_with(&["apply", "--server-side", "-f", "-"], w.run(&["install", "--crds-only"]).ok().out);
    w.kubectl(&["wait", "--for=condition=established", "crd", "--all"]);
    *shared = Arc::downgrade(&w.plane);
    w
}

fn apply_as_flux(w: &World, document: &Value) {
    let [name, path] = [&document["metadata"]["name"], &document["spec"]["path"]].map(|it| it.as_str().unwrap());
    let (file, path) = (w.write("document.yaml", document.clone()), format!("repo/{path}"));
    let built = flux(
        w,
        &["build", "kustomization", name, "-n", &w.ns, "--dry-run", "--path", &path, "--kustomization-file", &file],
    );
    w.kubectl_with(
        &["apply", "--server-side", "--force-conflicts", "--field-manager", "kustomize-controller", "-f", "-"],
        built,
    );
}

fn helm(w: &World, verb: &str, flags: &[&str]) {
    w.tool(tools::path("helm"), &[verb, "shop", "repo/chart", "-n", &w.ns]).args(flags).run().ok();
}

/// A bootstrapped tree whose Deployments never become ready, and a chart with a hook and generated values.
fn flux_world() -> World {
    let w = world();
    let here = |object: Value| object.within(&w.ns);
    let own = kustomization(&w, "flux-system", json!({"path": "./cluster"}));
    let apps = kustomization(&w, "apps", json!({"wait": true, "postBuild": {"substitute": {"tag": "1"}}}));
    let late = kustomization(&w, "late", json!({"dependsOn": [{"name": "apps"}], "suspend": false}));
    let shared = here(config_map("shared", "one"));
    w.repo.write("cluster/all.yaml", [own.clone(), apps.clone(), late.clone(), here(config_map("top", "one"))]);
    let shop = release(&w, "shop", json!({"install": {"disableWait": true}, "upgrade": {"disableWait": true}}));
    w.repo.write("apps/all.yaml", [here(deployment("web", 1, "web:${tag}")), shop, shared.clone()]);
    w.repo.write("late/all.yaml", [here(config_map("last", "one")), shared]).write_all(CHART);
    let mut rolling = deployment("shop", 1, "shop:1");
    rolling["spec"]["template"]["metadata"]["annotations"] = json!({"roll": "r{{ randAlphaNum 12 }}"});
    let hook = config_map("step", "one").annotated("helm.sh/hook", "pre-install,pre-upgrade,pre-delete");
    w.repo
        .write("chart/templates/all.yaml", [rolling, secret("login", json!({"word": "w{{ randAlphaNum 20 }}"})), hook]);
    w.repo.commit();
    [own, apps, late].iter().for_each(|document| apply_as_flux(&w, document));
    helm(&w, "install", &[]);
    let labels = json!({"helm.toolkit.fluxcd.io/name": "shop", "helm.toolkit.fluxcd.io/namespace": w.ns});
    for (resource, name) in &FLUX_OBJECTS[3..] {
        w.edit_as("helm", resource, name, json!({"metadata": {"labels": labels}}));
    }
    w
}

fn migrating(w: &World, tool: &str) -> Invocation {
    w.espalier(&["migrate", "--from", tool, "home", "--path", "cluster"]).args(w.flags("home"))
}

fn migrate(w: &World, flags: &[&str]) -> Run {
    migrating(w, "flux").args(flags).run()
}

/// What a person would compare of each object.
fn state(w: &World, objects: &[(&str, &str)]) -> Vec<Value> {
    let noise =
        json!({"metadata": {"resourceVersion": null, "generation": null, "managedFields": null}, "status": null});
    let applied = json!({"metadata": {"annotations": {"kubectl.kubernetes.io/last-applied-configuration": null}}});
    objects.iter().map(|(resource, name)| w.get(resource, name).with(noise.clone()).with(applied.clone())).collect()
}

fn contents(w: &World, objects: &[(&str, &str)]) -> Vec<Value> {
    state(w, objects).iter().map(|it| json!([it["metadata"]["uid"], it["spec"], it["data"]])).collect()
}

fn is_adopted(w: &World, (resource, name): &(&str, &str)) -> bool {
    w.get(resource, name)["metadata"]["annotations"]["espalier.dev/origin"].is_string()
}

fn suspended(w: &World) -> [bool; 4] {
    FLUX_DOCUMENTS.map(|(resource, name)| w.get(resource, name)["spec"]["suspend"] == true)
}

#[track_caller]
fn writes_nothing(w: &World, run: impl FnOnce() -> Run) -> Run {
    let mark = w.mark();
    let run = run();
    assert!(w.writes(mark).is_empty(), "{:#?} {run:?}", w.writes(mark));
    run
}

#[test]
fn a_flux_tree_moves_in_with_nothing_restarted_and_back_out_as_it_was() {
    let w = flux_world();
    w.edit_as("flux", KUSTOMIZATIONS, "apps", json!({"spec": {"suspend": true}}));
    let all = [&FLUX_DOCUMENTS[..], &FLUX_OBJECTS].concat();
    let (before, running, hook) = (state(&w, &all), contents(&w, &FLUX_OBJECTS), w.uid("configmaps", "step"));
    writes_nothing(&w, || migrate(&w, &["--dry-run"])).ok().says(&format!("stop     HelmRelease/{}/shop", w.ns));

    let mark = w.mark();
    migrate(&w, &[]).ok().says("4 documents stopped").says("suspended only in the cluster").says("mode: enforce");
    let written: Vec<_> = w.object_writes(mark).into_iter().map(|write| write.name).collect();
    assert_eq!((&*written[0], &*written[3]), ("flux-system", "shop"), "{written:?}");
    assert!(suspended(&w) == [true; 4] && FLUX_OBJECTS.iter().all(|it| is_adopted(&w, it)));
    assert_eq!((contents(&w, &FLUX_OBJECTS), w.uid("configmaps", "step")), (running.clone(), hook.clone()));
    writes_nothing(&w, || migrate(&w, &["--yes", "-o", "json"])).ok().json();

    w.roll_out("web", true);
    w.roll_out("shop", true);
    let mark = w.mark();
    w.pass("home").args(["--path", "cluster", "--expand"]).run().ok();
    assert!(w.object_writes(mark).is_empty(), "{:#?}", w.object_writes(mark));

    writes_nothing(&w, || command(&w, &["migrate", "--undo", "home", "--dry-run"])).ok();
    command(&w, &["migrate", "--undo"]).ok().says("suspended before").says("a daemon").never_says("chart");
    assert_eq!((state(&w, &all), w.uid("configmaps", "step")), (before, hook));
    assert!(w.names("secrets").iter().all(|name| !name.starts_with("espalier.")), "{:?}", w.names("secrets"));
    command(&w, &["migrate", "--undo", "home"]).failed().says("nothing is undone");

    // Both tools change and remove fields again, unforced.
    helm(&w, "upgrade", &["--set", "value=two"]);
    w.repo.write("late/all.yaml", manifest("v1", "ConfigMap", "last").within(&w.ns));
    apply_as_flux(&w, &plain(&w, "late"));
    assert_eq!([w.value("shop-note"), w.value("last")], ["two", ""]);
}

#[test]
fn a_difference_or_a_child_that_does_not_render_stops_it_before_any_write() {
    let w = flux_world();
    w.edit("configmaps", "shop-note", json!({"data": {"value": "edited"}}));
    writes_nothing(&w, || migrate(&w, &["--yes"])).failed().says("-  value: edited").says("nothing was changed");
    w.edit_as("helm", "configmaps", "shop-note", json!({"data": {"value": "one"}}));
    w.commit("late/new.yaml", config_map("new", "one"));
    let run = writes_nothing(&w, || migrate(&w, &["-o", "json"])).failed();
    assert!(entry(&run, "late")["objects"].as_array().unwrap().iter().any(|it| it["action"] == "create"), "{run:?}");
    w.commit("late/new.yaml", "kind: [");
    writes_nothing(&w, || migrate(&w, &[])).failed().says("new.yaml");
    w.repo.remove("late/new.yaml").commit();

    writes_nothing(&w, || migrating(&w, "argocd").run()).failed().says("add --from flux");
    w.run(&["migrate", "--from", "flux", "home", "--name", "other"]).exits(2).says("both home and other");
    command(&w, &["migrate", "--from", "flux", "home"]).exits(2).says("--config");
    let line = format!("{} migrate --from flux --path cluster {}", w.program.display(), w.flags("home").join(" "));
    let answer = |typed: &str| w.tool("script", &["-qec", &line, "/dev/null"]).stdin(typed).run();
    writes_nothing(&w, || answer("\n")).failed().says("Stop 4 documents");
    answer("y\n").ok();
}

#[test]
fn a_document_outside_the_tree_is_named_and_refused_if_it_would_undo_the_stop() {
    let w = flux_world();
    w.create(KUSTOMIZATIONS, plain(&w, "outer"));
    migrate(&w, &["--dry-run"]).ok().says("/outer is no part of the tree");
    for (resource, name) in [(KUSTOMIZATIONS, "flux-system"), ("configmaps", "last")] {
        let labels = json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "outer"}}});
        w.edit_as("kustomize-controller", resource, name, labels);
        writes_nothing(&w, || migrate(&w, &[])).failed().says("would undo the move");
    }
    w.edit(KUSTOMIZATIONS, "outer", json!({"spec": {"suspend": true}}));
    migrate(&w, &[]).ok();
    assert!(w.get(KUSTOMIZATIONS, "outer")["metadata"]["annotations"].is_null());
}

#[test]
fn it_waits_for_a_reconciliation_and_resumes_the_old_tool_if_that_changes_something() {
    let w = flux_world();
    let report = |reason: &str| {
        let at = "2026-01-01T00:00:00Z";
        let condition =
            json!({"type": "Reconciling", "status": "True", "reason": reason, "message": "", "lastTransitionTime": at});
        w.edit_as(
            "kustomize-controller",
            KUSTOMIZATIONS,
            "apps/status",
            json!({"status": {"conditions": [condition]}}),
        );
    };
    report("Progressing");
    let before = state(&w, &FLUX_DOCUMENTS);
    let mut running = migrating(&w, "flux").spawn();
    until("the wait", || running.log().contains("being reconciled") && suspended(&w)[..3] == [true; 3]);
    assert!(!suspended(&w)[3]);
    w.edit_as("kustomize-controller", "configmaps", "last", json!({"data": {"value": "older"}}));
    report("ProgressingWithRetry");
    running.finish().failed().says("-  value: older").says("is resumed");
    assert_eq!(state(&w, &FLUX_DOCUMENTS), before);
    assert!(!FLUX_OBJECTS.iter().any(|it| is_adopted(&w, it)));
}

#[test]
fn a_change_after_the_last_comparison_is_not_written_over() {
    let w = flux_world();
    let (api, path) = (w.api.clone(), w.path("configmaps", "last"));
    let proxy = w.proxy(move |call| {
        if call.is_write() && call.path.contains("/configmaps/top") {
            api.patch(&path, "kubectl-edit", &json!({"data": {"value": "edited"}}));
        }
        Answer::Forward
    });
    migrate(&w, &["--kubeconfig", &proxy.kubeconfig]).failed().says("more than marks").says("--undo");
    assert_eq!(w.value("last"), "edited");
}

/// Runs the command until it succeeds, each time with only so many writes getting through.
fn in_pieces(w: &World, writes: usize, command: impl Fn() -> Invocation) {
    for attempt in 0..60 {
        let count = AtomicUsize::new(0);
        let proxy = w.proxy(move |call| {
            let counts = call.is_write() && !call.path.contains("/leases") && !call.path.contains("/events");
            // Each run begins with some writes that the one before has made too.
            let is_cut = counts && count.fetch_add(1, Ordering::Relaxed) >= writes + attempt;
            if is_cut { Answer::Status(403) } else { Answer::Forward }
        });
        let run = command().args(["--kubeconfig", &proxy.kubeconfig]).run();
        if run.code == 0 {
            return assert!(attempt > 1, "{run:?}");
        }
        run.failed().never_says("more than marks");
    }
    panic!("it never finished");
}

#[test]
fn both_directions_go_on_from_wherever_they_were_cut_short() {
    let w = flux_world();
    let all = [&FLUX_DOCUMENTS[..], &FLUX_OBJECTS].concat();
    let (before, running, hook) = (state(&w, &all), contents(&w, &FLUX_OBJECTS), w.uid("configmaps", "step"));
    in_pieces(&w, 1, || migrating(&w, "flux"));
    assert!(suspended(&w) == [true; 4] && FLUX_OBJECTS.iter().all(|it| is_adopted(&w, it)));
    assert_eq!((contents(&w, &FLUX_OBJECTS), w.uid("configmaps", "step")), (running, hook));
    in_pieces(&w, 3, || w.espalier(&["migrate", "--undo", "home", "-n", &w.ns]));
    assert_eq!(state(&w, &all), before);
}

#[test]
fn a_suspended_child_keeps_its_marks_and_the_undo_warns_of_an_agent_and_an_upgraded_chart() {
    let w = flux_world();
    let file = std::fs::read_to_string(w.repo.path.join("cluster/all.yaml")).unwrap();
    w.repo.write("cluster/all.yaml", file.replace(r#""suspend":false"#, r#""suspend":true"#));
    w.commit("late/all.yaml", config_map("last", "newer").within(&w.ns));
    let spec = json!({"source": {"path": "cluster"}, "expand": true, "mode": "observe"});
    w.create("syncs", w.document("home", spec));
    command(&w, &["migrate", "--from", "flux", "home"])
        .ok()
        .says(".late is suspended, so its objects are not compared");
    assert!(!is_adopted(&w, &FLUX_OBJECTS[2]) && is_adopted(&w, &FLUX_OBJECTS[1]) && w.value("last") == "one");

    w.roll_out("web", true);
    let hook = w.uid("configmaps", "step");
    w.repo.write("chart/values.yaml", "value: two\n");
    expand(&w, &[]).exits(4);
    assert!(w.value("shop-note") == "two" && w.uid("configmaps", "step") != hook);

    w.edit(
        "syncs",
        "home",
        json!({"metadata": {"finalizers": ["espalier.dev/finalizer"]}, "spec": {"mode": "enforce"}}),
    );
    writes_nothing(&w, || command(&w, &["migrate", "--undo", "home"])).failed().says("set its mode to observe");
    w.edit("syncs", "home", json!({"spec": {"mode": "observe"}}));
    command(&w, &["migrate", "--undo", "home"]).ok().says("has been upgraded since");
    assert_eq!(suspended(&w), [false; 4]);
}

#[test]
fn a_child_on_another_cluster_moves_too_and_so_does_a_root_document_that_git_lacks() {
    let (w, edge) = (world(), crate::private_world());
    w.create("secrets", secret("edge", json!({"value": edge.kubectl(&["config", "view", "--raw", "--flatten"])})));
    let own = kustomization(&w, "operated", json!({"path": "./cluster"}));
    let far = kustomization(&w, "far", json!({"kubeConfig": {"secretRef": {"name": "edge"}}}));
    let object = config_map("there", "one").within(&edge.ns);
    w.repo.write("cluster/far.yaml", far).write("far/all.yaml", object.clone()).commit();
    w.create(KUSTOMIZATIONS, own.clone());
    apply_as_flux(&w, &own);
    let marked = object
        .labelled("kustomize.toolkit.fluxcd.io/name", "far")
        .labelled("kustomize.toolkit.fluxcd.io/namespace", &w.ns);
    edge.api.apply(&edge.path("configmaps", "there"), "kustomize-controller", &marked);
    let both = || {
        [state(&w, &[(KUSTOMIZATIONS, "operated"), (KUSTOMIZATIONS, "far")]), state(&edge, &[("configmaps", "there")])]
    };
    let before = both();

    migrate(&w, &[]).ok().says("1 object adopted, and 2 documents stopped");
    assert!(is_adopted(&edge, &("configmaps", "there")) && both()[0].iter().all(|it| it["spec"]["suspend"] == true));
    command(&w, &["migrate", "--undo", "home"]).ok().says("2 Syncs released");
    assert_eq!(both(), before);
}

#[test]
fn the_readmes_commands_render_and_run_the_flux_example() {
    let w = crate::world();
    let root = std::path::Path::new(env!("CARGO_MANIFEST_DIR"));
    w.repo.copy_in(root.join("examples/flux"), "examples/flux").commit();
    let readme = std::fs::read_to_string(root.join("README.md")).unwrap();
    let block = readme.split("```").find(|block| block.contains("examples/flux/clusters")).unwrap();
    let script = block.trim_start_matches("sh").replace("-n espalier", &format!("-n {}", w.ns));
    let folders = [w.program.parent().unwrap().as_os_str().to_owned(), tools::search_path()];
    let run = w.tool("bash", &["-ec", &script]).env("PATH", folders.join(":".as_ref())).current_dir(&w.repo.path).run();
    run.ok().says("greeting: Hello from Lisbon").says("helmrelease.greetings.greeter");
    assert_eq!(w.get_in("greetings", "configmaps", "banner")["data"]["text"], "This is prod");
    assert_eq!(w.get_in("greetings", "configmaps", "greeter")["data"]["greeting"], "Hello from Lisbon");
}
