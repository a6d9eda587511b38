//! What Flux's own install in a tree says about how that Flux reads its documents.

use crate::model::Manifest;
use regex::Regex;
use std::sync::LazyLock;

/// The gate may stand in a Deployment's arguments, a FluxInstance's patch or a HelmRelease's values.
static GATE: LazyLock<Regex> = LazyLock::new(|| pattern(r"--feature-gates=[\w=,]*StrictPostBuildSubstitutions=(\w+)"));
/// The gate is on by default from kustomize-controller 1.9, which is part of Flux 2.9.
static LENIENT_IMAGE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r#""image":"[^"]*/kustomize-controller:v(0|1\.[0-8])\."#));
static LENIENT_RELEASE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^v?2\.[0-8](\.|$)"));

fn pattern(text: &str) -> Regex {
    Regex::new(text).expect("a valid pattern")
}

/// Whether the manifest installs a Flux that reads an unset variable as empty.
pub fn allows_unset_variables(manifest: &Manifest) -> bool {
    let text = manifest.json();
    if !text.contains("kustomize-controller") && !text.contains("FluxInstance") {
        return false;
    }
    if let Some(gate) = GATE.captures(text) {
        return &gate[1] == "false";
    }
    let object = manifest.value();
    match object["kind"].as_str() {
        Some("Deployment") => LENIENT_IMAGE.is_match(text),
        Some("FluxInstance") => {
            object["spec"]["distribution"]["version"].as_str().is_some_and(|it| LENIENT_RELEASE.is_match(it))
        }
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    #[test]
    fn the_version_decides_unless_the_gate_is_set() {
        let allows = |object: Value| allows_unset_variables(&Manifest::new(&object, Default::default()));
        let controller = |tag: &str, gates: &str| {
            let image = format!("registry.example/fluxcd/kustomize-controller:{tag}");
            let container = json!({"image": image, "args": [format!("--feature-gates={gates}")]});
            allows(json!({"kind": "Deployment", "spec": {"template": {"spec": {"containers": [container]}}}}))
        };
        let versions = ["v0.35.1", "v1.8.5", "v1.9.0", "v1.10.2", "v2.0.0"];
        assert_eq!(versions.map(|it| controller(it, "")), [true, true, false, false, false]);
        assert!(!controller("v1.8.5", "Other=false,StrictPostBuildSubstitutions=true"));
        assert!(controller("v1.9.0", "StrictPostBuildSubstitutions=false"));
        let instance = |it| allows(json!({"kind": "FluxInstance", "spec": {"distribution": {"version": it}}}));
        assert_eq!(["2.8.x", "v2.4.0", "2.x", "2.9.1", "2.10.0"].map(instance), [true, true, false, false, false]);
    }
}
