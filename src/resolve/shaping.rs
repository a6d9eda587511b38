//! The manifests that a tree reads to find its children and their settings.

use crate::api::sync::Sync;
use crate::model::{Manifest, Policy};
use crate::plan::documents;

/// The label of Argo CD's repository and cluster Secrets.
pub const ARGO_SECRET: &str = "argocd.argoproj.io/secret-type";
/// The group of Flux's alerts and providers.
pub const FLUX_ALERTS: &str = "notification.toolkit.fluxcd.io";

/// Whether any of them may matter to a tree that refers to none by name. Only a render tells what those say.
pub fn shapes_a_tree(manifests: &[Manifest], sync: &Sync) -> bool {
    let policy = Policy::of_sync(sync);
    manifests.iter().any(|manifest| {
        [ARGO_SECRET, FLUX_ALERTS].iter().any(|word| manifest.json().contains(word))
            || documents::document(manifest, &policy).is_some()
            || crate::compat::allows_unset_variables(manifest)
    })
}
