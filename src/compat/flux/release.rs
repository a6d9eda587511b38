//! A Flux HelmRelease as a Sync.

use super::sources::Sources;
use super::{actions, chart, common, drift, fetching, overlay};
use crate::api::sync::{SyncSpec, ValuesFrom};
use crate::compat::converted::Converted;
use crate::compat::settings::{Found, Settings};
use sha2::{Digest as _, Sha256};

pub fn release<'a>(found: &'a Found, mut sources: Sources<'a, '_>) -> Result<Converted<'a>, String> {
    let mut flux = sources.settings(found);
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
    helm.storage_namespace = (storage != namespace).then(|| storage.into());

    helm.values = flux.map("values").cloned().unwrap_or_default();
    helm.values_from = flux.items("valuesFrom").iter().filter_map(|item| values_from(&mut flux, item)).collect();
    spec.kustomize = overlay::of_release(&mut flux, &mut helm);
    drift::of_release(&mut flux, &mut spec);
    actions::read(&mut flux, &mut spec, &mut helm);
    spec.helm = Some(helm);
    Ok(sources.finish(flux, spec))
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
    let from = common::values_from(flux, item)?;
    let [key, target_path] = ["valuesKey", "targetPath"].map(|it| flux.text(&format!("{item}.{it}")).map(String::from));
    let literal = flux.flag(&format!("{item}.literal")).unwrap_or(false) && target_path.is_some();
    Some(ValuesFrom { key, target_path, literal, ..from })
}
