//! Detects objects that are changed between their file and the cluster, so that importing the file would mislead.

use super::appliers::{Appliers, items, target_namespace};
use super::settings::{Found, Note};
use serde_json::Value;

/// A blocking note for each way in which `found` may be changed, as by another object in `all`.
pub fn notes(found: &Found, all: &[Found], appliers: &Appliers) -> Vec<Note> {
    let mut notes = Vec::new();
    let mut block = |path: &str, message: &str| notes.push(found.note_on(path, message, true));
    if !found.body["metadata"]["deletionTimestamp"].is_null() {
        block("", "it is being deleted");
    }
    if found.position.is_none() {
        return notes;
    }
    if found.body["sops"].is_object() {
        block("", "it is encrypted; use --from-cluster");
    }
    if found.is_helm_release() && found.is_namespace_guessed {
        let danger = "so the Sync could use another one's Secrets and account, or install the chart a second time";
        block("", &format!("it names no namespace, {danger}; use -n or --from-cluster"));
    }
    for place in all.iter().filter(|other| redefines(other, found, appliers)).flat_map(|other| &other.position) {
        let advice = "import one cluster's files at a time, after any overlay is built";
        block("", &format!("{place} gives it other settings; {advice}"));
    }
    let own = appliers.of(found);
    for overlay in own.iter().filter(|applier| applier.is_overlay()) {
        if let Some((field, place)) = altering_field(overlay, found).zip(overlay.position.as_ref()) {
            block("", &format!("the {field} of {} may change it; import what `kustomize build` prints", place.file));
        }
    }
    for parent in all.iter().filter(|other| other.is_flux_kustomization() && !std::ptr::eq(*other, found)) {
        let applies = own.iter().any(|applier| std::ptr::eq(*applier, parent));
        let is_patched = || appliers.of(parent).iter().any(|above| patching_field(changes(above), parent).is_some());
        let changes_own_object = applies && (altering_field(parent, found).is_some() || is_patched());
        if changes_own_object || patches_kind(parent, found) {
            block("", &format!("{} may change it when it applies it; use --from-cluster", parent.id));
        }
    }
    notes.extend(variables(found));
    notes
}

/// A blocking note for each field of a file's object that has a Flux variable.
pub fn variables(found: &Found) -> Vec<Note> {
    let note =
        |field: &String| found.note_on(field, "has a variable that its parent fills in; use --from-cluster", true);
    fields_with_variables(found).filter(|_| found.position.is_some()).map(note).collect()
}

fn redefines(other: &Found, found: &Found, appliers: &Appliers) -> bool {
    // A patch need not name the namespace, and nothing lists it as a resource.
    let may_be_patch = || !other.names_its_namespace() && appliers.of(other).is_empty();
    let is_namesake =
        other.id.kind == found.id.kind && other.id.name == found.id.name && other.id.group == found.id.group;
    let is_same_object = is_namesake && (other.id.namespace == found.id.namespace || may_be_patch());
    is_same_object && other.body["spec"] != found.body["spec"]
}

fn fields_with_variables(found: &Found) -> impl Iterator<Item = &String> {
    let metadata = &found.body["metadata"];
    let opts_out = |marks: &str| metadata[marks]["kustomize.toolkit.fluxcd.io/substitute"] == "disabled";
    let is_filled = found.id.group.ends_with(".fluxcd.io") && !opts_out("labels") && !opts_out("annotations");
    let fields = found.body["spec"].as_object().filter(|_| is_filled).into_iter().flatten();
    fields.filter(|(_, value)| value.to_string().contains("${")).map(|(field, _)| field)
}

/// Where a kustomization or Flux Kustomization has its patches and the like.
fn changes(applier: &Found) -> &Value {
    if applier.is_overlay() { &applier.body } else { &applier.body["spec"] }
}

/// The first field of `applier` that could change `found`, assuming that it leads to it.
fn altering_field(applier: &Found, found: &Found) -> Option<&'static str> {
    let changes = changes(applier);
    let moves = target_namespace(applier).is_some_and(|namespace| namespace != found.id.namespace);
    let is_set = |field: &&str| changes[field].is_string() || !items(&changes[field]).is_empty();
    // `configurations` is how the name of a generated ConfigMap gets into `valuesFrom`.
    let blind = ["namePrefix", "nameSuffix", "components", "transformers", "replacements", "configurations"];
    // kustomize changes the images of any list of containers, also among a chart's values.
    let has_containers = || found.body["spec"]["values"].to_string().contains("ontainers\":[");
    let changes_images = || is_set(&"images") && has_containers();
    let changes_any_object = moves.then_some("namespace").or(blind.into_iter().find(is_set));
    changes_any_object.or_else(|| changes_images().then_some("images")).or_else(|| patching_field(changes, found))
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

/// What a parent applies may lie anywhere, so a patch that names the kind counts wherever the file is. So does one
/// that gives other Kustomizations a patch for that kind.
fn patches_kind(parent: &Found, found: &Found) -> bool {
    let spec = &parent.body["spec"];
    let hands_down = |patch: &Value| {
        let text = patch["patch"].as_str().unwrap_or_default();
        text.contains("patches") && text.contains(&found.id.kind) && !found.is_flux_kustomization()
    };
    let names_kind = patching_field(spec, found).is_some() && spec["patches"].to_string().contains(&found.id.kind);
    names_kind || items(&spec["patches"]).iter().any(hands_down)
}
