//! Converts the objects that were found to Syncs, with notes on everything else.

use super::converted::{Choices, Converted};
use super::settings::{Found, Note};
use super::{argo, flux};
use crate::api::sync::{Mode, Sync};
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
    let mut sources = flux::Sources::new(all, choices);
    let mut taken = BTreeMap::new();
    let mut others = Vec::new();
    for found in all.iter().filter(|found| !found.is_overlay()) {
        let result = match (found.id.group.as_str(), found.id.kind.as_str()) {
            ("kustomize.toolkit.fluxcd.io", "Kustomization") => flux::kustomization(found, &mut sources),
            ("argoproj.io", "Application") => argo::application(found, all),
            _ => {
                others.push(found);
                continue;
            }
        };
        let key = (&found.id.namespace, &found.id.name);
        match (result.and_then(|sync| validate(sync, check)), taken.get(&key)) {
            (Err(why), _) => import.left_out.push(found.note(format!("not imported: {why}"))),
            (Ok(_), Some(first)) => import.left_out.push(found.note(format!(
                "not imported: the Sync of this name was made from {first}; import one cluster's files at a time"
            ))),
            (Ok(sync), None) => {
                taken.insert(key, found.position.as_ref().map_or_else(|| found.id.to_string(), ToString::to_string));
                import.syncs.push(sync);
            }
        }
    }
    let unused = others.into_iter().filter(|found| !sources.was_used(found));
    import.left_out.extend(unused.map(|found| found.note(format!("not imported: {}", advice(&found.id.kind)))));
    for sync in &mut import.syncs {
        let namespace = &sync.from.id.namespace;
        for other in &sync.spec.depends_on {
            if !taken.contains_key(&(other.namespace.as_ref().unwrap_or(namespace), &other.name)) {
                let note = sync.from.note(format!("{} is not among these Syncs, and is waited for", other.name));
                sync.notes.push(Note { setting: "spec.dependsOn".into(), ..note });
            }
        }
        sync.spec.adopt = choices.adopt && !sync.notes.iter().any(|note| note.blocking);
        sync.spec.mode = if sync.spec.adopt { Mode::Enforce } else { Mode::Observe };
    }
    import
}

fn validate(sync: Converted, check: Check) -> Result<Converted, String> {
    let id = &sync.from.id;
    let settled = Sync { namespace: id.namespace.clone(), name: id.name.clone(), spec: sync.spec.clone() };
    check(&settled).map_err(|problem| format!("in its Sync, {problem}"))?;
    Ok(sync)
}

fn advice(kind: &str) -> &'static str {
    match kind {
        "HelmRelease" => "keep helm-controller running for it, or write a Sync with helm.chart and the same values",
        "ApplicationSet" => "import the Applications that it generates, with --from-cluster",
        "AppProject" => "what it asks of an Application is listed with that one's Sync",
        "GitRepository" => "no Kustomization here uses it",
        "Alert" | "Provider" => "announce a Sync's failures with its notify",
        "Receiver" => "take push webhooks with --webhook-listen",
        _ => "espalier has no counterpart, so keep its controller running if it is still needed",
    }
}
