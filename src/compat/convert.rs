//! Converts the objects that were found to Syncs, with notes on everything else.

use super::appliers::Appliers;
use super::converted::{Choices, Converted};
use super::flux::Sources;
use super::settings::{Found, Note};
use super::{alterations, argo, disclosure, flux, handover};
use crate::api::sync::{Mode, Sync, SyncSpec};
use crate::model::SyncError;
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Import<'a> {
    pub syncs: Vec<Converted<'a>>,
    /// Notes on the objects that gave no Sync.
    pub left_out: Vec<Note>,
}

/// Says whether a Sync would load as a config.
type Check = fn(&Sync) -> Result<(), SyncError>;

pub fn convert<'a>(all: &'a [Found], choices: &Choices, check: Check) -> Import<'a> {
    let mut import = Import::default();
    let mut taken = BTreeMap::new();
    let mut others = Vec::new();
    for found in all.iter().filter(|found| !found.is_overlay()) {
        let Some(result) = translate(found, all, choices) else {
            others.push(found);
            continue;
        };
        let key = (&found.id.namespace, sync_name(found, &found.id.name));
        let sources = result.as_ref().map(|sync| sync.uses.clone()).unwrap_or_default();
        match (result.map(named).and_then(|sync| validate(sync, check)), taken.get(&key)) {
            (Err(why), _) => {
                import.left_out.push(found.note(format!("not imported: {why}")));
                // A variable is no valid name or label, so it is the likely cause.
                import.left_out.extend([found].into_iter().chain(sources).flat_map(alterations::variables));
            }
            (Ok(_), Some(first)) => import.left_out.push(found.note(format!(
                "not imported: the Sync of this name was made from {first}; import one cluster's files at a time"
            ))),
            (Ok(sync), None) => {
                taken.insert(key, found.position.as_ref().map_or_else(|| found.id.to_string(), ToString::to_string));
                import.syncs.push(sync);
            }
        }
    }
    others.retain(|found| !is_made_by_a_release(found, all));
    others.retain(|found| !import.syncs.iter().flat_map(|sync| &sync.uses).any(|used| std::ptr::eq(*used, *found)));
    import.left_out.extend(others.iter().map(|found| found.note(format!("not imported: {}", advice(&found.id.kind)))));

    link(&mut import.syncs);
    let appliers = Appliers::among(all);
    for sync in &mut import.syncs {
        let documents = [sync.from].into_iter().chain(sync.uses.iter().copied());
        sync.notes.extend(documents.flat_map(|found| alterations::notes(found, all, &appliers)));
        sync.notes.extend(handover::notes(sync, all, &appliers));
        sync.notes.extend(disclosure::notes(sync.from, all));
        sync.spec.adopt = choices.adopt && !sync.notes.iter().any(|note| note.blocking);
        sync.spec.mode = if sync.spec.adopt { Mode::Enforce } else { Mode::Observe };
    }
    import
}

/// What a document means as a Sync, taken as it is written. `None` for a kind that describes no deployment.
pub fn translate<'a>(found: &'a Found, all: &'a [Found], choices: &Choices) -> Option<Result<Converted<'a>, String>> {
    let sources = Sources::new(found, all, choices);
    match (found.id.group.as_str(), found.id.kind.as_str()) {
        ("kustomize.toolkit.fluxcd.io", "Kustomization") => Some(flux::kustomization(found, sources)),
        ("helm.toolkit.fluxcd.io", "HelmRelease") => Some(flux::release(found, sources)),
        ("argoproj.io", "Application") => Some(argo::application(found, all, choices)),
        _ => None,
    }
}

/// The name of the Sync for the document `name`, which is of the same kind as `found`.
///
/// A HelmRelease often has its Kustomization's name. The prefix is there even when no such one is in the input, since
/// it may be imported in another run, and two Syncs of one name would prune each other's objects.
fn sync_name(found: &Found, name: &str) -> String {
    if found.is_helm_release() { format!("helmrelease.{name}") } else { name.into() }
}

fn named(mut sync: Converted) -> Converted {
    sync.name = sync_name(sync.from, &sync.name);
    sync.spec.depends_on.iter_mut().for_each(|other| other.name = sync_name(sync.from, &other.name));
    sync
}

fn validate(sync: Converted, check: Check) -> Result<Converted, String> {
    let settled = Sync { namespace: sync.from.id.namespace.clone(), name: sync.name.clone(), spec: sync.spec.clone() };
    check(&settled).map_err(|problem| format!("in its Sync, {problem}"))?;
    Ok(sync)
}

/// Matches each dependency with its Sync. In Flux, one that does not wait for health is ready once it is applied.
fn link(syncs: &mut [Converted]) {
    let waits: BTreeMap<_, _> =
        syncs.iter().map(|sync| ((&sync.from.id.namespace, sync.name.clone()), awaits_health(&sync.spec))).collect();
    for Converted { from, spec, notes, .. } in syncs {
        for other in &mut spec.depends_on {
            let namespace = other.namespace.as_ref().unwrap_or(&from.id.namespace);
            match waits.get(&(namespace, other.name.clone())) {
                Some(waits) => other.healthy = (!waits).then_some(false),
                None => {
                    let message = format!("{} is not among these Syncs, and is waited for", other.name);
                    notes.push(from.note_on("dependsOn", &message, false));
                }
            }
        }
    }
}

fn awaits_health(spec: &SyncSpec) -> bool {
    spec.wait || !spec.health_checks.is_empty()
}

/// helm-controller makes a HelmChart from each HelmRelease's template, which says nothing that the template does not.
fn is_made_by_a_release(found: &Found, all: &[Found]) -> bool {
    let name = format!("{}/{}", found.id.namespace, found.id.name);
    found.id.kind == "HelmChart" && all.iter().any(|release| release.body["status"]["helmChart"] == name)
}

fn advice(kind: &str) -> &'static str {
    match kind {
        "ApplicationSet" => "import the Applications that it generates, with --from-cluster",
        "AppProject" | "GitRepository" | "OCIRepository" | "HelmRepository" | "HelmChart" | "ArtifactGenerator" => {
            "nothing that was imported uses it"
        }
        "Alert" | "Provider" => "announce a Sync's failures with its notify",
        "Receiver" => "take push webhooks with --webhook-listen",
        _ => "espalier has no counterpart, so keep its controller running if it is still needed",
    }
}
