//! Notes on taking a document's objects over while its controller still runs.

use super::appliers::Appliers;
use super::converted::Converted;
use super::settings::{Found, Note};
use serde_json::Value;

pub fn notes(sync: &Converted, all: &[Found], appliers: &Appliers) -> Vec<Note> {
    match sync.from {
        found if found.is_helm_release() => of_release(found, appliers),
        found if found.is_flux_kustomization() => of_kustomization(found, all, appliers),
        _ => Vec::new(),
    }
}

fn of_release(release: &Found, appliers: &Appliers) -> Vec<Note> {
    let mut notes = vec![if release.body["spec"]["suspend"] == true {
        let message = "the Sync is suspended too; remove its suspend if this one was set only for the move";
        release.note_on("suspend", message, false)
    } else {
        let danger = "helm-controller uninstalls the release if this is deleted or pruned";
        release.note(format!("{danger}; commit suspend: true to it before you adopt, and remove it only afterwards"))
    }];
    let reads_secret = |parent: &&Found| {
        let sources = parent.body["spec"]["postBuild"]["substituteFrom"].as_array();
        sources.is_some_and(|sources| sources.iter().any(|from| from["kind"] == "Secret"))
    };
    // In the cluster, its variables are filled in already.
    let is_filled = release.position.is_none() && release.body["spec"]["values"] != Value::Null;
    if let Some(parent) = appliers.of(release).into_iter().find(reads_secret).filter(|_| is_filled) {
        let message = format!("may hold what {} filled in from a Secret; look before you commit them", parent.id);
        notes.push(release.note_on("values", &message, false));
    }
    notes
}

fn of_kustomization(kustomization: &Found, all: &[Found], appliers: &Appliers) -> Vec<Note> {
    let mut notes = Vec::new();
    if kustomization.id.name == "flux-system" {
        let message = "this one installs Flux and the other Kustomizations, so adopting it keeps Flux running";
        notes.push(kustomization.note_on("", message, true));
    }
    let is_own = |found: &&Found| appliers.of(found).iter().any(|applier| std::ptr::eq(*applier, kustomization));
    let mut releases = all.iter().filter(|found| found.is_helm_release()).filter(is_own);
    if let Some(first) = releases.next() {
        let more = Some(releases.count()).filter(|more| *more > 0).map(|more| format!(" and {more} more"));
        let applies = format!("its Sync goes on applying {}{}", first.id, more.unwrap_or_default());
        let danger = "pruning a HelmRelease that is not suspended uninstalls its release";
        notes.push(kustomization.note(format!("{applies}, and {danger}")));
    }
    notes
}
