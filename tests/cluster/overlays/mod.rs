//! `spec.kustomize`, kustomize's `helmCharts`, and private remote bases.

mod bases;
mod charts;
mod folders;
mod inflating;
mod like_flux;

use crate::world;
use espalier_lab::*;

/// One password that `lookup` keeps, and one that nothing does.
const LOGIN: &str = r#"{{- $old := (lookup "v1" "Secret" .Release.Namespace "login").data | default dict }}
apiVersion: v1
kind: Secret
metadata: {name: login}
data:
  kept: {{ $old.kept | default (randAlphaNum 24 | b64enc) }}
stringData:
  random: {{ randAlphaNum 24 | quote }}
"#;

/// Writes a chart of the ConfigMap `app`, which holds the value `value`. `at` is empty or ends with a slash.
fn write_chart(repo: &Repo, at: &str) {
    let app = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: app}\ndata: {value: {{ .Values.value | quote }}}\n";
    let files = [
        ("Chart.yaml", "apiVersion: v2\nname: small\nversion: 1.0.0\n"),
        ("values.yaml", "value: one\n"),
        ("templates/app.yaml", app),
    ];
    repo.write_all(files.map(|(name, content)| (format!("{at}{name}"), content)));
}

/// Commits the repository, and prepares `render` for a Sync of it with `spec`.
fn rendering(w: &World, spec: Value) -> Invocation {
    w.repo.commit();
    w.espalier(&["render", "--config", &w.config(w.document("app", spec)), "-o", "json", "--show-secrets"])
}

fn items(run: Run) -> Vec<Value> {
    run.ok().json()["items"].as_array().unwrap().clone()
}

fn names(run: Run) -> Vec<String> {
    items(run).iter().map(|item| item["metadata"]["name"].as_str().unwrap().into()).collect()
}

/// A YAML stream as kubectl reads it.
fn by_kubectl(w: &World, stream: &str) -> Vec<Value> {
    let read = w.kubectl_with(&["patch", "--local", "-f", "-", "--type=merge", "-p", "{}", "-o", "json"], stream);
    serde_json::Deserializer::from_str(&read).into_iter().map(Result::unwrap).collect()
}

/// A JSON patch that adds `value` at `path` in each object that fits `target`.
fn adding(target: Value, path: &str, value: impl Into<Value>) -> Value {
    json!({"target": target, "patch": json!([{"op": "add", "path": path, "value": value.into()}]).to_string()})
}

fn passwords(w: &World, name: &str) -> Value {
    let data = w.get("secrets", name)["data"].take();
    assert!(data["kept"].is_string() && data["random"].is_string());
    data
}

/// Syncs in a new process, which must write no object.
#[track_caller]
fn assert_at_rest(w: &World, spec: &Value) {
    let mark = w.mark();
    w.sync_with(spec.clone()).ok();
    assert_eq!(w.object_writes(mark).into_iter().map(|write| write.uri).collect::<Vec<_>>(), [""; 0]);
}
