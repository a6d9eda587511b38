//! A Sync that expands, beside a running Flux, Helm or Argo CD.

use super::*;

const INSTANCE: &str = "app.kubernetes.io/instance";

fn objects(value: &str) -> [Value; 5] {
    let login = secret("login", json!({"word": "hunter2"}));
    [deployment("web", 1, "web:1"), stateful_set("db", "db:1"), service("web"), login, config_map("a", value)]
}

fn in_use(w: &World) -> Value {
    let specs = [("deployments", "web"), ("statefulsets", "db"), ("services", "web")];
    json!([specs.map(|(kind, name)| w.get(kind, name)["spec"].take()), w.get("secrets", "login")["data"]])
}

/// Previews find nothing, a `change` shows alone, and adopting leaves all but the marks as it is.
#[track_caller]
fn assert_only_marks_differ(w: &World, spec: Value, change: impl Fn(&str)) {
    let spec = spec.with(json!({"expand": true}));
    let observed = quiet_pass(w, &spec.clone().with(json!({"mode": "observe"}))).ok();
    for run in [observed, diff_with(w, &spec).ok()] {
        let is_same = |it: &Value| it["action"] == "unchanged" && it["diff"].is_null() && it["message"].is_null();
        assert!(run.objects().len() >= 5 && run.objects().iter().all(is_same), "{run:?}");
    }
    diff_with(w, &spec.clone().with(json!({"expand": false}))).exits(1).did("update", "a");

    change("two");
    let run = diff_with(w, &spec).exits(1).did("unchanged", "db");
    let diff = run.object("a")["diff"].take();
    let changed = diff.as_str().unwrap().lines().filter(|line| line.starts_with(['+', '-']));
    assert_eq!(changed.collect::<Vec<_>>(), ["-  value: one", "+  value: two"]);
    change("one");

    let before = in_use(w);
    w.sync_with(spec.clone()).failed().says("it is managed by");
    w.sync_with(spec.clone().with(json!({"adopt": true}))).ok().did("update", "a").never_says("hook");
    assert_eq!(in_use(w), before);
    assert!(w.get("configmaps", "a")["metadata"]["annotations"]["espalier.dev/origin"].is_string());
    quiet_pass(w, &spec).ok();
    diff_with(w, &spec).ok();
}

/// Writes the objects as Argo CD's client-side apply does, with its label over any other of that key.
fn apply_as_argo(w: &World, objects: impl IntoIterator<Item = Value>, has_tracking_id: bool) {
    for object in objects {
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|it| it.as_str().unwrap());
        let group = if object["apiVersion"] == "v1" { "" } else { "apps" };
        let id = format!("shop:{group}/{kind}:{}/{name}", w.ns);
        let object = object.with(json!({"metadata": {"labels": {INSTANCE: "shop"}}}));
        let object = if has_tracking_id { object.annotated("argocd.argoproj.io/tracking-id", &id) } else { object };
        w.kubectl_with(&["apply", "--field-manager", "argocd-controller", "-f", "-"], object);
    }
}

fn write_chart(w: &World) {
    let mut objects = objects("{{ .Values.value }}");
    objects[0]["spec"]["template"]["metadata"]["annotations"] = json!({"roll": "r{{ randAlphaNum 12 }}"});
    objects[3]["stringData"]["word"] = "w{{ randAlphaNum 20 }}".into();
    let objects = objects.map(|it| it.with(json!({"metadata": {"labels": {INSTANCE: "{{ .Release.Name }}"}}})));
    let hook = config_map("step", "1").annotated("helm.sh/hook", "pre-install,pre-upgrade");
    w.repo.write("Chart.yaml", "apiVersion: v2\nname: small\nversion: 1.0.0\n").write("values.yaml", "value: one\n");
    w.repo.write("templates/all.yaml", objects).write("templates/hook.yaml", hook).commit();
}

fn set_chart_value(w: &World, value: &str) {
    w.commit("values.yaml", format!("value: {value}\n"));
}

#[test]
fn what_kustomize_controller_has_applied_is_unchanged() {
    let w = world();
    w.commit("all.yaml", objects("one"));
    let source = json!({"kind": "GitRepository", "name": "app"});
    let spec = json!({"spec": {"interval": "1m", "prune": true, "sourceRef": source, "targetNamespace": w.ns}});
    let file = w.write("flux.yaml", manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", "app").with(spec));
    let build = ["build", "kustomization", "app", "--dry-run", "--path", "repo", "--kustomization-file", &file];
    let built =
        w.tool(tools::require("flux", "flux=2.8.8"), &build).run().ok().says("kustomize.toolkit.fluxcd.io/name").out;
    w.kubectl_with(&["apply", "--server-side", "--field-manager", "kustomize-controller", "-f", "-"], built);
    assert_only_marks_differ(&w, json!({"source": {"readAs": "flux"}}), |value| {
        _ = w.commit("all.yaml", objects(value))
    });
}

#[test]
fn what_argo_cd_has_applied_is_unchanged_and_runs_no_hook() {
    for has_tracking_id in [true, false] {
        let w = world();
        w.repo.write("hook.yaml", config_map("step", "1").annotated("argocd.argoproj.io/hook", "PreSync"));
        w.commit("all.yaml", objects("one"));
        apply_as_argo(&w, objects("one"), has_tracking_id);
        assert_only_marks_differ(&w, json!({}), |value| _ = w.commit("all.yaml", objects(value)));
    }
}

#[test]
fn a_chart_that_argo_cd_has_applied_under_another_name_keeps_its_password() {
    let w = world();
    write_chart(&w);
    let rendered = w.tool(tools::path("helm"), &["template", "app", "repo", "--no-hooks"]).run().ok().out;
    let json = w.kubectl_with(&["patch", "--local", "-f", "-", "--type=merge", "-p", "{}", "-o", "json"], rendered);
    apply_as_argo(&w, serde_json::Deserializer::from_str(&json).into_iter().map(Result::unwrap), false);
    assert_only_marks_differ(&w, json!({}), |value| set_chart_value(&w, value));
}

#[test]
fn a_release_of_helm_or_helm_controller_is_unchanged_and_keeps_its_password() {
    for (helm, is_of_flux) in [(tools::helm_3(), false), (tools::path("helm"), false), (tools::path("helm"), true)] {
        let w = world();
        write_chart(&w);
        w.repo.write("crds/widget.yaml", widget_crd(&w.group(), &["v1"])).commit();
        w.tool(&helm, &["install", "app", "repo", "-n", &w.ns]).run().ok();
        if is_of_flux {
            let labels = json!({"helm.toolkit.fluxcd.io/name": "app", "helm.toolkit.fluxcd.io/namespace": w.ns});
            let crd = format!("widgets.{}", w.group());
            let all = [
                ("deployments", "web"),
                ("configmaps", "a"),
                ("secrets", "login"),
                ("customresourcedefinitions", &crd),
            ];
            for (resource, name) in all {
                w.edit_as("helm-controller", resource, name, json!({"metadata": {"labels": labels}}));
            }
        }
        assert_only_marks_differ(&w, json!({}), |value| set_chart_value(&w, value));
    }
}
