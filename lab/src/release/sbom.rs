//! The bill of materials, in CycloneDX. It has no time and no serial number, so that it is reproducible.

use serde_json::{Value, json};

use super::components::Component;

/// `linked` is in the binary, and begins with espalier. `bundled` is only in the image, and so is marked optional.
pub fn cyclonedx(linked: &[Component], bundled: &[Component]) -> Value {
    let mut espalier = describe(&linked[0], "required");
    espalier["type"] = "application".into();
    let required = linked[1..].iter().map(|component| describe(component, "required"));
    let components: Vec<_> = required.chain(bundled.iter().map(|component| describe(component, "optional"))).collect();

    let mut graph: Vec<_> = linked.iter().chain(bundled).map(|it| (&it.purl, Vec::from_iter(&it.uses))).collect();
    let packages = bundled.iter().map(|it| &it.purl).filter(|purl| purl.starts_with("pkg:conda/"));
    graph[0].1.extend(packages);
    let dependencies: Vec<_> = graph.iter().map(|(purl, uses)| json!({"ref": purl, "dependsOn": uses})).collect();
    json!({
        "bomFormat": "CycloneDX",
        "specVersion": "1.6",
        "version": 1,
        "metadata": {"component": espalier},
        "components": components,
        "dependencies": dependencies,
    })
}

fn describe(component: &Component, scope: &str) -> Value {
    let Component { name, version, purl, license, sha256, .. } = component;
    let mut entry =
        json!({"type": "library", "bom-ref": purl, "name": name, "version": version, "purl": purl, "scope": scope});
    if !license.is_empty() {
        entry["licenses"] = json!([{"expression": license}]);
    }
    if let Some(digest) = sha256 {
        entry["hashes"] = json!([{"alg": "SHA-256", "content": digest}]);
    }
    entry
}
