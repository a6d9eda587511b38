//! Comparing an object that Flux, Helm or Argo CD still manages, apart from the marks by which each tool tracks it.

use super::body::LAST_APPLIED;
use super::deployers::{self, ARGO_INSTANCE};
use crate::model::live::Managed;
use crate::model::owner::{GARDENER_ORIGIN, SYNC_LABEL, SYNC_ORIGIN};
use crate::model::{Meta, ObjectId, Policy};
use serde_json::Value;

pub const MANAGERS: [&str; 5] =
    ["kustomize-controller", "helm-controller", "helm", "argocd-controller", "argocd-application-controller"];
pub const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const LABELS: [&str; 6] = [
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
    "argocd.argoproj.io/instance",
    SYNC_LABEL,
];
const ANNOTATIONS: [&str; 6] = [
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/installation-id",
    LAST_APPLIED,
    SYNC_ORIGIN,
];

/// Whether one of those tools manages the object. They leave some CRDs without a mark, so their fields count too.
pub fn is_of_predecessor(id: &ObjectId, live: &Meta) -> bool {
    let is_marked = deployers::is_helms(live)
        || live.label("kustomize.toolkit.fluxcd.io/name").is_some()
        || deployers::argo_application(id, live).is_some();
    let has_their_fields = live.managed_fields.iter().any(|managed| MANAGERS.contains(&managed.manager.as_str()));
    (is_marked || has_their_fields) && [SYNC_ORIGIN, GARDENER_ORIGIN].iter().all(|key| live.annotation(key).is_none())
}

/// Whether no owner but the policy's claims the object.
pub fn is_unclaimed(id: &ObjectId, live: &Meta, policy: &Policy) -> bool {
    deployers::is_ours(live, policy) || deployers::other_owner(id, live).is_none()
}

/// Removes their marks and ours from `object`, which is the live object or what it would become.
pub fn without(mut object: Value, id: &ObjectId, live: &Meta) -> Value {
    // Manifests have these two labels too. Each is a mark only with the value that its tool forces on it.
    // An adoption that was cut short between its two writes has left them, and nothing that says whose they were.
    let is_half_adopted =
        deployers::other_owner(id, live).is_none() && live.managed_fields.iter().any(Managed::is_ours);
    let by_helm = (deployers::is_helms(live) || is_half_adopted) && live.label(MANAGED_BY) == Some("Helm");
    let by_argo = is_half_adopted
        || deployers::argo_application(id, live).is_some_and(|name| live.label(ARGO_INSTANCE) == Some(name));
    let labels = LABELS.into_iter().chain(by_helm.then_some(MANAGED_BY)).chain(by_argo.then_some(ARGO_INSTANCE));
    let Some(Value::Object(metadata)) = object.get_mut("metadata") else { return object };
    for (field, keys) in [("labels", labels.collect()), ("annotations", ANNOTATIONS.to_vec())] {
        let Some(Value::Object(texts)) = metadata.get_mut(field) else { continue };
        texts.retain(|key, _| !keys.contains(&key.as_str()));
        if texts.is_empty() {
            metadata.remove(field);
        }
    }
    object
}
