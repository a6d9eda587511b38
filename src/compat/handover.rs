//! Notes on taking a document's objects over while its controller still runs.

use super::appliers::Appliers;
use super::converted::Converted;
use super::settings::{Found, Note};

pub fn notes(sync: &Converted, all: &[Found], appliers: &Appliers) -> Vec<Note> {
    match sync.from {
        found if found.is_helm_release() => vec![of_release(found)],
        found if found.is_flux_kustomization() => of_kustomization(found, all, appliers),
        _ => Vec::new(),
    }
}

fn of_release(release: &Found) -> Note {
    if release.body["spec"]["suspend"] == true {
        let message = "the Sync is suspended too; remove its suspend if this one was set only for the move";
        release.note_on("suspend", message, false)
    } else {
        let danger = "helm-controller uninstalls the release if this is deleted or pruned";
        release.note(format!("{danger}; commit suspend: true to it before you adopt, and remove it only afterwards"))
    }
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
