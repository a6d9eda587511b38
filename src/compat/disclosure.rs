//! Notes on settings that may hold secrets, because a Flux Kustomization decrypted them or filled them in.

use super::appliers::items;
use super::settings::{Found, Note, Settings};

/// The settings of free form that are copied into a Sync.
const COPIED: [&str; 7] = [
    "values",
    "postRenderers",
    "patches",
    "postBuild.substitute",
    "source.helm",
    "source.kustomize.patches",
    "sources",
];

pub fn notes(found: &Found, all: &[Found]) -> Vec<Note> {
    let Some(what) = secret_origin(found, all) else { return Vec::new() };
    let settings = Settings::of(found);
    let message = format!("may hold {what}; look before you commit the Sync");
    COPIED.iter().filter(|path| settings.has(path)).map(|path| found.note_on(path, &message, false)).collect()
}

/// How a secret may have got into `found`. Only an applied object has the labels, also when `kubectl get` printed it.
fn secret_origin<'a>(mut found: &'a Found, all: &'a [Found]) -> Option<String> {
    // The bound ends the walk where Kustomizations apply each other.
    for _ in all {
        let label = |part| found.body["metadata"]["labels"][format!("kustomize.toolkit.fluxcd.io/{part}")].as_str();
        let namespace = label("namespace")?;
        let name = label("name")?;
        let is_named = |it: &&Found| it.is_flux_kustomization() && it.id.name == name && it.id.namespace == namespace;
        let Some(parent) = all.iter().find(is_named) else {
            return Some(format!("secrets from Kustomization/{namespace}/{name}, which was not read"));
        };
        let settings = Settings::of(parent);
        if settings.has("decryption") {
            return Some(format!("what {} decrypted", parent.id));
        }
        if items(settings.peek("postBuild.substituteFrom")).iter().any(|from| from["kind"] == "Secret") {
            return Some(format!("what {} filled in from a Secret", parent.id));
        }
        // A parent passes on what its own parent put into these.
        if !settings.has("postBuild.substitute") && !settings.has("patches") {
            return None;
        }
        found = parent;
    }
    None
}
