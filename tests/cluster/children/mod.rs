//! `expand`: Flux's and Argo CD's documents run as the Syncs of one tree, on a cluster that has none of their CRDs.

mod comparing;
mod declaring;
mod escaping;
mod holding;
mod ignoring;
mod leaving;
mod masking;
mod migrating;
mod ordering;
mod projects;
mod retiring;
mod rights;
mod rolling_back;
mod running;
mod serving;
mod sharing;
mod stalling;

use espalier_lab::*;
use std::time::Duration;

const CHART: [(&str, &str); 3] = [
    ("chart/Chart.yaml", "apiVersion: v2\nname: small\nversion: 1.0.0\n"),
    ("chart/values.yaml", "value: one\n"),
    (
        "chart/templates/note.yaml",
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: {{ .Release.Name }}-note}\ndata: {value: {{ .Values.value | quote }}}\n",
    ),
];

fn own_source(w: &World) -> Value {
    json!({"kind": "GitRepository", "name": "flux-system", "namespace": w.ns})
}

/// A Flux Kustomization for the folder of its name.
fn kustomization(w: &World, name: &str, spec: Value) -> Value {
    let spec = json!({"interval": "10m", "path": name, "prune": true, "sourceRef": own_source(w)}).with(spec);
    manifest("kustomize.toolkit.fluxcd.io/v1", "Kustomization", name).within(&w.ns).with(json!({"spec": spec}))
}

fn plain(w: &World, name: &str) -> Value {
    kustomization(w, name, json!({}))
}

/// A HelmRelease of `CHART`.
fn release(w: &World, name: &str, spec: Value) -> Value {
    let chart = json!({"spec": {"chart": "chart", "reconcileStrategy": "Revision", "sourceRef": own_source(w)}});
    let spec = json!({"interval": "10m", "chart": chart}).with(spec);
    manifest("helm.toolkit.fluxcd.io/v2", "HelmRelease", name).within(&w.ns).with(json!({"spec": spec}))
}

/// An Application for the folder of its name, which syncs by itself and whose objects go with it.
fn application(w: &World, name: &str, spec: Value) -> Value {
    let spec = json!({
        "project": "default",
        "source": {"repoURL": w.repo.url(), "targetRevision": "HEAD", "path": name},
        "destination": {"server": "https://kubernetes.default.svc", "namespace": w.ns},
        "syncPolicy": {"automated": {"prune": true, "selfHeal": true}},
    })
    .with(spec);
    let metadata = json!({"finalizers": ["resources-finalizer.argocd.argoproj.io"]});
    manifest("argoproj.io/v1alpha1", "Application", name)
        .within(&w.ns)
        .with(json!({"metadata": metadata, "spec": spec}))
}

/// An ApplicationSet with an Application for each of these folders.
fn set_of(w: &World, name: &str, folders: &[&str]) -> Value {
    let template = json!({"metadata": {"name": "{{name}}"}, "spec": application(w, "{{name}}", json!({}))["spec"]});
    let elements: Vec<_> = folders.iter().map(|name| json!({"name": name})).collect();
    let spec = json!({"generators": [{"list": {"elements": elements}}], "template": template});
    manifest("argoproj.io/v1alpha1", "ApplicationSet", name).with(json!({"spec": spec}))
}

fn annotated(object: Value, key: &str, value: &str) -> Value {
    object.with(json!({"metadata": {"annotations": {key: value}}}))
}

/// Commits, and makes one run of the tree `home`, whose root is the folder `cluster`.
fn expand(w: &World, flags: &[&str]) -> Run {
    w.repo.commit();
    w.pass("home").args(["--path", "cluster", "--expand"]).args(flags).run()
}

/// The entry of the Sync whose name ends in `name`, or null.
fn entry(run: &Run, name: &str) -> Value {
    let is_named = |sync: &&Value| format!(".{}", sync["name"].as_str().unwrap()).ends_with(&format!(".{name}"));
    run.json()["syncs"].as_array().unwrap().iter().find(is_named).cloned().unwrap_or_default()
}

fn command(w: &World, words: &[&str]) -> Run {
    w.espalier(words).args(["-n", &w.ns]).run()
}

/// A command that reads the tree `home`.
fn on_the_tree(w: &World, verb: &[&str]) -> Run {
    command(w, &[verb, &["--name", "home", "--repo", &w.repo.url(), "--path", "cluster", "--expand"]].concat())
}

/// A deleted claim lingers, since nothing takes its finalizer off.
fn stands(w: &World, claim: &str) -> bool {
    let live = w.get("persistentvolumeclaims", claim);
    live.is_object() && live["metadata"]["deletionTimestamp"].is_null()
}

fn has_map(w: &World, name: &str) -> bool {
    w.exists("configmaps", name)
}
