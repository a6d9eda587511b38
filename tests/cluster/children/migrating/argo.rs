//! `migrate --from argocd`.

use super::*;

const APPLICATIONS: &str = "argoproj.io/v1alpha1/applications";
const SETS: &str = "argoproj.io/v1alpha1/applicationsets";
const SKIP: &str = "argocd.argoproj.io/skip-reconcile";

fn apply_as_argo(w: &World, application: &str, objects: impl IntoIterator<Item = Value>, is_by_label: bool) {
    for object in objects {
        let [version, kind, name] = [&object["apiVersion"], &object["kind"], &object["metadata"]["name"]];
        let [version, kind, name] = [version, kind, name].map(|it| it.as_str().unwrap());
        let id = format!("{application}:{}/{kind}:{}/{name}", version.split_once('/').unwrap_or_default().0, w.ns);
        let object = match is_by_label {
            true => object.labelled("app.kubernetes.io/instance", application),
            false => object.annotated("argocd.argoproj.io/tracking-id", &id),
        };
        w.kubectl_with(&["apply", "--field-manager", "argocd-controller", "-f", "-"], object);
    }
}

#[test]
fn an_app_of_apps_moves_in_with_its_set_and_its_manual_application_and_back_out() {
    for is_by_label in [false, true] {
        let w = world();
        let manual = application(&w, "manual", json!({"syncPolicy": null}));
        let mut template = application(&w, "{{name}}", json!({})).with(json!({"apiVersion": null, "kind": null}));
        template["metadata"] = json!({"name": "{{name}}"});
        let spec = json!({"generators": [{"list": {"elements": [{"name": "made"}]}}], "template": template});
        let set = manifest("argoproj.io/v1alpha1", "ApplicationSet", "many").within(&w.ns).with(json!({"spec": spec}));
        let top = [manual, set, config_map("top", "one")];
        let waves =
            [deployment("web", 1, "web:1"), config_map("after", "one").annotated("argocd.argoproj.io/sync-wave", "1")];
        w.repo.write("cluster/all.yaml", top.clone()).write("made/all.yaml", waves.clone());
        w.repo.write("made/hook.yaml", job("step", "job:1").annotated("argocd.argoproj.io/hook", "PreSync"));
        w.commit("manual/all.yaml", config_map("held", "one"));
        w.create(APPLICATIONS, application(&w, "root", json!({"source": {"path": "cluster"}})));
        apply_as_argo(&w, "root", top, is_by_label);
        let owner = json!({"apiVersion": "argoproj.io/v1alpha1", "kind": "ApplicationSet", "name": "many", "uid": w.uid(SETS, "many")});
        w.create(
            APPLICATIONS,
            application(&w, "made", json!({})).with(json!({"metadata": {"ownerReferences": [owner]}})),
        );
        apply_as_argo(&w, "made", waves, is_by_label);
        apply_as_argo(&w, "manual", [config_map("held", "one")], is_by_label);
        let documents = [(APPLICATIONS, "root"), (APPLICATIONS, "manual"), (APPLICATIONS, "made"), (SETS, "many")];
        let objects = [("configmaps", "top"), ("configmaps", "held"), ("configmaps", "after"), ("deployments", "web")];
        let all = [documents, objects].concat();
        let before = state(&w, &all);

        w.edit(APPLICATIONS, "root", json!({"operation": {"sync": {}}}));
        let config = w.config([w.document("home", json!({"source": {"path": "cluster"}, "mode": "observe"}))]);
        let mut running = w.espalier(&["migrate", "--from", "argocd", "home", "--config", &config]).spawn();
        until("the wait", || running.log().contains("being reconciled"));
        assert!(w.get(APPLICATIONS, "root")["metadata"]["annotations"][SKIP].is_null());
        w.edit(APPLICATIONS, "root", json!({"operation": null}));
        running.finish().ok().says("4 documents stopped").says("expand: true");
        for document in state(&w, &documents[..3]) {
            let (metadata, policy) = (&document["metadata"], &document["spec"]["syncPolicy"]);
            assert!(metadata["annotations"][SKIP] == "true" && metadata["finalizers"].is_null(), "{document}");
            assert!(policy["automated"].is_null(), "{document}");
        }
        let set = w.get(SETS, "many")["spec"].take();
        assert_eq!(set["syncPolicy"], json!({"applicationsSync": "create-only", "preserveResourcesOnDeletion": true}));
        assert_eq!(set["template"]["metadata"]["annotations"][SKIP], "true");
        assert!(objects.iter().all(|it| is_adopted(&w, it)) && !w.exists("jobs", "step"));

        writes_nothing(&w, || w.pass("home").args(["--path", "cluster", "--expand"]).run())
            .ok()
            .never_says("awaitsRequest");
        w.repo.write("manual/all.yaml", config_map("held", "two"));
        assert_eq!(entry(&expand(&w, &[]).ok(), "manual")["awaitsRequest"], true);
        w.run(&["migrate", "--undo", "--config", &config]).ok();
        assert_eq!(state(&w, &all), before);
    }
}

fn set_of(w: &World, path: &str) -> Value {
    let mut template = application(w, "{{name}}", json!({"source": {"path": path}, "syncPolicy": null}));
    template = json!({"metadata": {"name": "{{name}}"}, "spec": template["spec"]});
    let spec = json!({
        "generators": [{"list": {"elements": [{"name": "made"}]}}], "template": template,
        "templatePatch": "spec: {syncPolicy: {automated: {prune: true, selfHeal: true}}}",
    });
    manifest("argoproj.io/v1alpha1", "ApplicationSet", "many").within(&w.ns).with(json!({"spec": spec}))
}

/// A root with a set, whose one Application has a Job with no labels.
fn set_world() -> World {
    let w = world();
    w.repo.write("cluster/all.yaml", set_of(&w, "made")).write("made/all.yaml", job("once", "job:1")).commit();
    w.create(APPLICATIONS, application(&w, "root", json!({"source": {"path": "cluster"}})));
    apply_as_argo(&w, "root", [set_of(&w, "made")], false);
    w.create(APPLICATIONS, application(&w, "made", json!({})));
    apply_as_argo(&w, "made", [job("once", "job:1")], false);
    w
}

fn is_skipped(w: &World, name: &str) -> bool {
    w.get(APPLICATIONS, name)["metadata"]["annotations"][SKIP] == "true"
}

#[test]
fn a_job_keeps_the_labels_that_the_server_gave_it() {
    let w = set_world();
    let before = state(&w, &[("jobs", "once")]);
    migrating(&w, "argocd").run().ok();
    assert!(is_adopted(&w, &("jobs", "once")) && w.get("jobs", "once")["metadata"]["labels"]["app"] == "once");
    writes_nothing(&w, || w.pass("home").args(["--path", "cluster", "--expand"]).run()).ok();
    command(&w, &["migrate", "--undo"]).ok();
    assert_eq!(state(&w, &[("jobs", "once")]), before);
}

#[test]
fn a_sets_patch_is_stopped_and_an_application_that_its_set_stops_first_is_resumed() {
    let w = set_world();
    let documents = [(SETS, "many"), (APPLICATIONS, "made")];
    let before = state(&w, &documents);
    let (api, path) = (w.api.clone(), w.path(APPLICATIONS, "made"));
    let proxy = w.proxy(move |call| {
        if call.is_write() && call.path.contains("/applicationsets/many") {
            api.patch(&path, "argocd", &json!({"metadata": {"annotations": {SKIP: "true"}}}));
        }
        Answer::Forward
    });
    migrating(&w, "argocd").args(["--kubeconfig", &proxy.kubeconfig]).run().ok();
    assert_eq!(w.get(SETS, "many")["spec"]["templatePatch"], "stopped by espalier migrate");
    writes_nothing(&w, || migrating(&w, "argocd").run()).ok().never_says("only in the cluster");
    command(&w, &["migrate", "--undo"]).ok().never_says("suspended before");
    assert_eq!(state(&w, &documents), before);
}

#[test]
fn a_set_whose_application_has_moved_stays_stopped_until_its_parent_has_applied_it() {
    let w = set_world();
    migrating(&w, "argocd").run().ok();
    w.repo.write("cluster/all.yaml", set_of(&w, "moved")).remove("made/all.yaml");
    w.repo.write("moved/all.yaml", job("once", "job:1"));
    expand(&w, &[]).ok();
    command(&w, &["migrate", "--undo"]).ok().says("/many stopped: it has changed").says("2 left stopped");
    assert!(!is_skipped(&w, "root") && is_skipped(&w, "made"));
    assert!(w.get(APPLICATIONS, "made")["metadata"]["finalizers"].is_null());

    apply_as_argo(&w, "root", [set_of(&w, "moved")], false);
    command(&w, &["migrate", "--undo"]).ok().says("1 left stopped");
    assert_eq!(w.get(SETS, "many")["spec"], set_of(&w, "moved")["spec"]);
    assert!(is_skipped(&w, "made"));
}
