//! What Argo CD's Applications need of a Sync: several sources, and its ways with kustomize and Helm.

mod options;
mod sources;

use crate::world;
use espalier_lab::*;

/// Writes a chart of the ConfigMap `name`, which holds the value `value` and a generated password.
fn write_chart(repo: &Repo, name: &str) {
    let data = "data: {value: {{ .Values.value | quote }}, word: {{ randAlphaNum 24 | quote }}}";
    repo.write(&format!("{name}/Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: 1.0.0\n"));
    repo.write(&format!("{name}/values.yaml"), "value: default\n");
    let template = format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\n{data}\n");
    repo.write(&format!("{name}/templates/map.yaml"), template);
}

/// Imports the Application `shop` with `spec`, and returns the config's path.
fn imported(w: &World, spec: Value) -> String {
    let spec = spec.with(json!({
        "destination": {"name": "in-cluster", "namespace": w.ns},
        "syncPolicy": {"automated": {"selfHeal": true, "prune": true}},
    }));
    let application = manifest("argoproj.io/v1alpha1", "Application", "shop").with(json!({"spec": spec}));
    w.config(w.espalier(&["import", "--adopt", "-n", &w.ns]).stdin(application).run().ok().says("adopt: true").out)
}

fn rendered(w: &World, config: &str) -> Vec<Value> {
    w.run(&["render", "--config", config, "-o", "json"]).ok().json()["items"].as_array().unwrap().clone()
}
