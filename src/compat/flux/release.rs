//! A Flux HelmRelease as a Sync.

use super::sources::Sources;
use super::{actions, chart, common, fetching, overlay};
use crate::api::sync::{SyncSpec, ValuesFrom};
use crate::compat::converted::Converted;
use crate::compat::settings::{Found, Settings};
use sha2::{Digest as _, Sha256};

pub fn release<'a>(found: &'a Found, mut sources: Sources<'a, '_>) -> Result<Converted<'a>, String> {
    let mut flux = Settings::of(found);
    let mut spec = SyncSpec { prune: Some(true), keep_objects: Some(false), ..SyncSpec::default() };
    common::read(&mut flux, &mut spec);
    let mut helm = chart::read(&mut flux, &mut sources, &mut spec)?;
    fetching::shorten_interval(&mut flux, "interval", &mut spec);

    let target = flux.text("targetNamespace");
    let implied = target.map_or_else(|| found.id.name.clone(), |target| format!("{target}-{}", found.id.name));
    helm.release_name = Some(shortened(flux.text("releaseName").unwrap_or(&implied)));
    // Unlike a Kustomization's, this namespace does not move objects that name another.
    // It is always written, so that moving the Sync does not install the chart a second time.
    let namespace = target.unwrap_or(&found.id.namespace);
    spec.default_namespace = Some(namespace.into());
    let storage = flux.text("storageNamespace").unwrap_or(&found.id.namespace);
    if storage != namespace {
        let effect = "so adoption goes by the live objects, and .Release.Revision starts again";
        flux.remark("storageNamespace", &format!("Helm's record is looked for only in the target namespace, {effect}"));
    }

    helm.values = flux.map("values").cloned().unwrap_or_default();
    helm.values_from = flux.items("valuesFrom").iter().filter_map(|item| values_from(&mut flux, item)).collect();
    spec.helm = Some(helm);
    spec.kustomize = overlay::of_release(&mut flux);
    drift(&mut flux, &mut spec);
    actions::read(&mut flux, &mut spec);
    Ok(Converted::new(flux, sources.read, spec))
}

/// Fits a name into Helm's 53 characters as Flux does, with a part of its hash.
fn shortened(name: &str) -> String {
    if name.len() <= 53 {
        return name.into();
    }
    let start: String = name.chars().take(40).collect();
    format!("{start}-{}", hex::encode(&Sha256::digest(name)[..6]))
}

fn values_from(flux: &mut Settings, item: &str) -> Option<ValuesFrom> {
    let target = format!("{item}.targetPath");
    if flux.has(&target) {
        flux.discard(item);
        flux.block(&target, "helm.valuesFrom reads whole files of values; store the value in one, at this path");
        return None;
    }
    let from = common::values_from(flux, item)?;
    // It says only how a value for a targetPath is read.
    flux.flag(&format!("{item}.literal"));
    Some(ValuesFrom { key: flux.text(&format!("{item}.valuesKey")).map(String::from), ..from })
}

fn drift(flux: &mut Settings, spec: &mut SyncSpec) {
    const MODE: &str = "driftDetection.mode";
    if !flux.has(MODE) {
        flux.remark(MODE, "Flux leaves drift alone by default, but a Sync repairs it, except in ignoreFields");
    }
    flux.accept(MODE, "enabled");
    flux.refuse(MODE, "a Sync always repairs drift, except in ignoreFields");
    spec.ignore_fields = common::ignore_rules(flux, "driftDetection.ignore");
    if !spec.ignore_fields.is_empty() {
        let message = "became ignoreFields, but an upgrade by Flux writes these fields, and one by a Sync does not";
        flux.block("driftDetection.ignore", message);
    }
}
