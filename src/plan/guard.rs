//! The guard that every deletion passes. Only this module can create the `Permit` that a deletion requires.

use super::deployers::is_ours;
use super::directives::{self, Directive};
use super::hook;
use crate::model::ledger::{Entry, HoldKind, Outlasting};
use crate::model::owner::MOVING_TO;
use crate::model::profile::Annotations;
use crate::model::{Meta, ObjectId, Owner, Policy, mention};

const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-system", "kube-public", "kube-node-lease"];

/// Permission to delete exactly the version of the object that the guard checked.
#[derive(Clone, Debug, PartialEq)]
pub struct Permit {
    uid: String,
    resource_version: String,
}

impl Permit {
    fn for_read(live: &Meta) -> Self {
        Self { uid: live.uid.clone(), resource_version: live.resource_version.clone() }
    }

    pub fn uid(&self) -> &str {
        &self.uid
    }

    pub fn resource_version(&self) -> &str {
        &self.resource_version
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeleteReason {
    /// The object left the source.
    Prune,
    /// The object's Sync or ManagedResource is being deleted.
    Finalize,
}

impl DeleteReason {
    pub fn keep(self) -> Directive {
        if self == Self::Prune { Directive::KeepOnPrune } else { Directive::KeepOnDelete }
    }

    fn confirm(self) -> Directive {
        if self == Self::Prune { Directive::ConfirmPrune } else { Directive::ConfirmDelete }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub enum GuardDecision {
    /// The object may be deleted once the hold, if there is one, is released.
    Permit(Permit, Option<(HoldKind, String)>),
    /// The object is not ours to change, and is only removed from the ledger.
    Foreign(String),
    /// The object stays, loses its tracking metadata and leaves the ledger.
    Release(String),
    /// The object stays in the cluster and in the ledger.
    Keep(String),
    /// The object stays in the ledger until the new owner has taken it, so that it always has an owner.
    HandOver(Owner),
    Terminating,
}

pub fn rule(id: &ObjectId, entry: &Entry, live: &Meta, delete_reason: DeleteReason, policy: &Policy) -> GuardDecision {
    if !is_ours(live, policy) {
        return GuardDecision::Foreign(match super::deployers::other_owner(id, live) {
            Some(other_owner) => format!("it belongs to {} now", other_owner.name),
            None => "it does not carry this owner's origin".into(),
        });
    }
    if live.is_terminating() {
        return GuardDecision::Terminating;
    }
    match entry.chart {
        Some(Outlasting::Crd) => return GuardDecision::Release("a chart's crds/ are never deleted".into()),
        // Charts keep passwords in hooks because Helm does not delete a hook's object.
        Some(Outlasting::Hook) if delete_reason == DeleteReason::Prune || !hook::runs(id) => {
            return GuardDecision::Release("as under Helm, a hook's object outlasts its chart".into());
        }
        _ => {}
    }
    let kept_by =
        |directive| directives::annotation_for(live, directive).or(entry.keep.then_some("keep in its manifest"));
    if let Some(key) = kept_by(delete_reason.keep()) {
        let reason = format!("it is marked {key}");
        return match kept_by(Directive::KeepOnDelete) {
            Some(_) if !policy.profile.releases_kept_objects => GuardDecision::Foreign(reason),
            Some(_) => GuardDecision::Release(reason),
            None => GuardDecision::Keep(reason),
        };
    }
    if let Some(new_owner) = live.annotation(MOVING_TO).filter(|_| delete_reason == DeleteReason::Finalize) {
        return GuardDecision::Release(format!("it is moving to {}", mention::of(new_owner)));
    }
    if id.is_crd() && policy.is_application && delete_reason == DeleteReason::Finalize {
        return GuardDecision::Release("as under Argo CD, a CRD outlasts its Application".into());
    }
    if id.is_namespace() && SYSTEM_NAMESPACES.contains(&id.name.as_str()) {
        return GuardDecision::Release("Kubernetes needs it".into());
    }
    if let Some(gardener) = &policy.profile.gardener_marks {
        let label = live.label("resources.gardener.cloud/garbage-collectable-reference");
        let is_collected = label.is_some_and(directives::is_truthy) && (id.is_secret() || id.is("", "ConfigMap"));
        return match gardener.collector && is_collected {
            true => GuardDecision::Foreign("it is left to the garbage collector".into()),
            false => GuardDecision::Permit(Permit::for_read(live), None),
        };
    }
    let hold = if id.is_storage() && !policy.delete_persistent_volume_claims {
        Some((HoldKind::Data, "it may hold data".into()))
    } else if let Some(new_owner) = live.annotation(MOVING_TO).filter(|_| policy.is_gated) {
        Some((
            HoldKind::Confirm,
            format!(
                "it was moving to {}, and only an unproved commit may have dropped it there",
                mention::of(new_owner)
            ),
        ))
    } else {
        directives::annotation_for(live, delete_reason.confirm())
            .map(|key| (HoldKind::Confirm, format!("{key} asks for confirmation")))
    };
    GuardDecision::Permit(Permit::for_read(live), hold)
}

/// Permits deleting an object that is about to be created again, or a hook that has run.
pub fn permit_recreation(id: &ObjectId, live: &Meta, policy: &Policy) -> Result<Permit, String> {
    if id.is_storage() || id.is_namespace() || id.is_crd() || is_owner_kind(id) {
        return Err(format!("a {} is never recreated", id.kind));
    }
    // A ManagedResource takes over whatever has the name, which here can only mean replacing it.
    let is_unclaimed = policy.profile.takes_over_by_name && super::deployers::other_owner(id, live).is_none();
    if !is_ours(live, policy) && !is_unclaimed {
        return Err("it is not this owner's yet; delete it by hand".into());
    }
    let kept_by = directives::annotation_for(live, Directive::KeepOnPrune)
        .filter(|_| directives::annotation_for(live, Directive::KeepOnDelete).is_some());
    // A Job or Pod hook cannot run again in place, and Helm replaces it whatever its resource policy.
    let is_rerun = hook::runs(id) && live.annotation(hook::HELM_HOOK).is_some();
    match kept_by.filter(|key| {
        policy.profile.annotations == Annotations::Deployers && !(is_rerun && key.starts_with("helm.sh/"))
    }) {
        Some(key) => Err(format!("it is marked {key}")),
        None => Ok(Permit::for_read(live)),
    }
}

/// Permits deleting a StatefulSet's claim with it, if `deletePersistentVolumeClaims` is set. The name must match a
/// claim template, unless the profile finds claims by label, since a selector may match other claims too.
pub fn permit_claim(
    claim: &Meta,
    stateful_set: &serde_json::Value,
    delete_reason: DeleteReason,
    policy: &Policy,
) -> Option<Permit> {
    let prefixes = Some(claim_prefixes(stateful_set)).filter(|all| !all.is_empty())?;
    let labels = stateful_set["spec"]["selector"]["matchLabels"].as_object();
    let is_selected = labels.into_iter().flatten().all(|(key, value)| claim.label(key) == value.as_str());
    let has_its_labels = policy.profile.finds_claims_by_label && labels.is_some_and(|labels| !labels.is_empty());
    let is_declared = claim.label(crate::model::owner::SYNC_LABEL).is_some();
    let is_kept = directives::annotation_for(claim, delete_reason.keep()).is_some();
    let goes = is_selected && (has_its_labels || is_numbered(&claim.name, &prefixes)) && !is_declared && !is_kept;
    (policy.delete_persistent_volume_claims && goes).then(|| Permit::for_read(claim))
}

/// For each claim template of a StatefulSet, how the names of its claims start.
pub fn claim_prefixes(stateful_set: &serde_json::Value) -> Vec<String> {
    let name = |object: &serde_json::Value| object["metadata"]["name"].as_str().unwrap_or_default().to_owned();
    let templates = stateful_set["spec"]["volumeClaimTemplates"].as_array().into_iter().flatten();
    templates.map(|template| format!("{}-{}-", name(template), name(stateful_set))).collect()
}

/// Whether `name` is one of `prefixes` and an ordinal.
pub fn is_numbered(name: &str, prefixes: &[String]) -> bool {
    prefixes.iter().any(|prefix| name.strip_prefix(prefix).is_some_and(|ordinal| ordinal.parse::<u32>().is_ok()))
}

/// Permits deleting a ConfigMap or Secret that Gardener's garbage collector has found unused.
pub fn permit_collection(live: &Meta) -> Option<Permit> {
    let is_collectable = live.label("resources.gardener.cloud/garbage-collectable-reference") == Some("true");
    (is_collectable && directives::annotation_for(live, Directive::KeepOnDelete).is_none())
        .then(|| Permit::for_read(live))
}

/// A Sync, a SyncSet or a ManagedResource, whose deletion may take its own objects along.
pub fn is_owner_kind(id: &ObjectId) -> bool {
    id.is("espalier.dev", "Sync")
        || id.is("espalier.dev", "SyncSet")
        || id.is("resources.gardener.cloud", "ManagedResource")
}

/// The clause of a message that lists a terminating object's finalizers. Empty if there are none.
pub fn finalizers(live: &Meta) -> String {
    match live.finalizers.is_empty() {
        true => String::new(),
        false => format!(", waiting for the finalizers {}", live.finalizers.join(", ")),
    }
}

/// Whether an operator, not Kubernetes itself, must act before the object is gone.
pub fn awaits_an_operator(live: &Meta) -> bool {
    let is_built_in = |name: &str| {
        let domain = name.split('/').next().unwrap_or_default();
        matches!(
            domain,
            "foregroundDeletion" | "orphan" | "kubernetes.io" | "customresourcecleanup.apiextensions.k8s.io"
        ) || domain.ends_with(".kubernetes.io")
    };
    live.finalizers.iter().any(|name| !is_built_in(name))
}
