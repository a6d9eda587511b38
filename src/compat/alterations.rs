//! Detects objects that are changed between their file and the cluster, so that importing the file would mislead.

use super::settings::{Found, Note, Settings};
use serde_json::Value;
use std::collections::BTreeSet;
use std::path::{Component, Path, PathBuf};

/// Adds a blocking note to `settings` for each way in which its object may be changed, as by another in `all`.
fn check(settings: &mut Settings, all: &[Found]) {
    let found = settings.found;
    if !found.body["metadata"]["deletionTimestamp"].is_null() {
        settings.block("", "it is being deleted");
    }
    let Some(position) = &found.position else { return };
    let file = normal(Path::new(&*position.file));
    for other in all.iter().filter(|other| !std::ptr::eq(*other, found)) {
        let Some(place) = &other.position else { continue };
        if other.id == found.id && other.body["spec"] != found.body["spec"] {
            let advice = "import one cluster's files at a time, after any overlay is built";
            settings.block("", &format!("{place} gives it other settings; {advice}"));
        } else if other.is_overlay() {
            if let Some(field) = altering_field(&other.body, found).filter(|_| includes(other, &file, all)) {
                let advice = "import what `kustomize build` prints";
                settings.block("", &format!("the {field} of {} may change it; {advice}", place.file));
            }
        } else if other.is_flux_kustomization() && is_altered_by_parent(&other.body["spec"], found, &file) {
            settings.block("", &format!("{} may change it when it applies it; use --from-cluster", other.id));
        }
    }
    let fields = found.body["spec"].as_object().filter(|_| found.id.group.ends_with(".fluxcd.io"));
    for (field, _) in fields.into_iter().flatten().filter(|(_, value)| value.to_string().contains("${")) {
        settings.block(field, "has a variable that its parent fills in; use --from-cluster");
    }
}

/// The first field of `overlay` that could change `found`, assuming that the overlay includes it.
fn altering_field(overlay: &Value, found: &Found) -> Option<&'static str> {
    let moves = overlay["namespace"].as_str().is_some_and(|namespace| namespace != found.id.namespace);
    let is_set = |field: &&str| overlay[field].is_string() || !items(&overlay[field]).is_empty();
    let blind = ["namePrefix", "nameSuffix", "components", "transformers", "replacements"].into_iter().find(is_set);
    moves.then_some("namespace").or(blind).or_else(|| patching_field(overlay, found))
}

/// The first field with a patch that may match `found`. An untargeted patch file is caught as a duplicate object.
fn patching_field(overlay: &Value, found: &Found) -> Option<&'static str> {
    let is_aimed = |patch: &Value| match &patch["target"] {
        Value::Null => patch.to_string().contains(&found.id.kind),
        target => [("kind", &found.id.kind), ("name", &found.id.name)].iter().all(|(field, own)| {
            target[field]
                .as_str()
                .is_none_or(|wanted| wanted == *own || wanted.contains(['*', '+', '?', '|', '[', '(']))
        }),
    };
    let fields = ["patches", "patchesStrategicMerge", "patchesJson6902"];
    fields.into_iter().find(|field| items(&overlay[field]).iter().any(is_aimed))
}

fn is_altered_by_parent(parent: &Value, found: &Found, file: &Path) -> bool {
    let path = normal(Path::new(parent["path"].as_str().unwrap_or_default().trim_start_matches('/')));
    // A parent whose path is the root does not count, since that could be any repository's root.
    let is_below = path.file_name().is_some() && file.ancestors().any(|folder| folder.ends_with(&path));
    let moves = parent["targetNamespace"].as_str().is_some_and(|namespace| namespace != found.id.namespace);
    // What a parent applies may lie anywhere, so a patch that names the kind counts wherever the file is.
    let names_kind = parent["patches"].to_string().contains(&found.id.kind);
    patching_field(parent, found).is_some() && (is_below || names_kind)
        || is_below && (moves || altering_field(parent, found).is_some())
}

/// Whether `overlay` leads to `file`, directly or through other kustomizations of the input.
fn includes(overlay: &Found, file: &Path, all: &[Found]) -> bool {
    let folder = |overlay: &Found| Some(normal(Path::new(&*overlay.position.as_ref()?.file).parent()?));
    let mut ahead = vec![overlay];
    let mut seen = BTreeSet::new();
    while let Some(overlay) = ahead.pop() {
        let entries = ["resources", "bases", "components"].into_iter().flat_map(|field| items(&overlay.body[field]));
        for path in entries.filter_map(|entry| Some(normal(&folder(overlay)?.join(entry.as_str()?)))) {
            let inner = all.iter().find(|it| it.is_overlay() && folder(it).as_ref() == Some(&path));
            match inner {
                Some(inner) => ahead.extend(seen.insert(path).then_some(inner)),
                None if file.starts_with(&path) => return true,
                None => {}
            }
        }
    }
    false
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

/// Normalises a path lexically, removing `.` and, where possible, `..`.
fn normal(path: &Path) -> PathBuf {
    let mut normal = PathBuf::new();
    for part in path.components() {
        match part {
            Component::CurDir => {}
            Component::ParentDir if normal.file_name().is_some() => _ = normal.pop(),
            _ => normal.push(part),
        }
    }
    normal
}

/// Returns the notes of `settings`, plus notes on how the other objects in `all` may change its object.
pub fn finish(mut settings: Settings<'_>, all: &[Found]) -> Vec<Note> {
    check(&mut settings, all);
    settings.finish()
}
