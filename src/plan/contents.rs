//! What deleting a Namespace, a CRD, a Sync or a ManagedResource would take along.

use super::directives;
use super::guard::{self, DeleteReason};
use crate::model::error::first_few;
use crate::model::ledger::HoldKind;
use crate::model::{Meta, ObjectId, Policy};
use serde_json::Value;
use std::collections::{HashMap, HashSet};

#[derive(Clone, Default)]
pub struct Contents {
    pub objects: Vec<(ObjectId, Meta)>,
    /// The kinds and API groups that could not be listed.
    pub unlisted: Vec<String>,
    /// What a controller would delete with the object, worded for a message.
    pub takes_along: Option<&'static str>,
    /// The UIDs of dependants that an earlier listing accepted, and whose owners may have been deleted since.
    pub cleared: HashSet<String>,
}

impl Contents {
    /// What a Sync, ManagedResource or StatefulSet would delete with it. Returns `None` if its spec does not tell.
    pub fn declared_by(id: &ObjectId, object: &Value, policy: &Policy) -> Option<Self> {
        let takes_along = if guard::is_owner_kind(id) {
            (object["spec"]["keepObjects"] != true).then_some("its own objects")
        } else if takes_its_claims(id, object) && !policy.delete_persistent_volume_claims {
            Some("its claims")
        } else {
            return None;
        };
        Some(Self { takes_along, ..Self::default() })
    }

    pub fn remember_dependants(&mut self, earlier: Self) {
        let dependants = earlier.objects.into_iter().filter(|(_, meta)| !meta.owner_references.is_empty());
        self.cleared.extend(dependants.map(|(_, meta)| meta.uid).chain(earlier.cleared));
    }
}

/// Whether Kubernetes itself deletes a StatefulSet's claims with it.
pub fn takes_its_claims(id: &ObjectId, object: &Value) -> bool {
    id.is("apps", "StatefulSet") && object["spec"]["persistentVolumeClaimRetentionPolicy"]["whenDeleted"] == "Delete"
}

/// What this pass does with the other objects.
#[derive(Default)]
pub struct OtherCandidates<'a> {
    /// Our objects that remain: desired, kept or released.
    pub staying: HashSet<&'a ObjectId>,
    pub held: HashMap<&'a ObjectId, HoldKind>,
    /// The UIDs of what is being deleted.
    pub going: HashSet<&'a str>,
    pub going_ids: HashSet<&'a ObjectId>,
}

#[derive(Debug, PartialEq)]
pub enum Impact {
    Harmless,
    Hold(HoldKind, String),
    /// Blocked by another object's hold, which approving this object does not release.
    Waits(HoldKind, String),
    Never(String),
}

pub fn has_contents(id: &ObjectId) -> bool {
    id.is_namespace() || id.is_crd() || guard::is_owner_kind(id)
}

/// Why a Namespace must not be deleted, if that is known without listing its contents.
pub fn is_in_use<'a>(namespace: &ObjectId, staying: impl Iterator<Item = &'a ObjectId>) -> Option<String> {
    staying
        .filter(|id| namespace.is_namespace() && id.namespace == namespace.name)
        .min()
        .map(|id| format!("it holds {id}, which stays"))
}

pub fn impact(
    contents: &Contents,
    around: &OtherCandidates<'_>,
    delete_reason: DeleteReason,
    policy: &Policy,
) -> Impact {
    let objects: Vec<_> = contents.objects.iter().filter(|(_, meta)| !meta.is_terminating()).collect();
    for (id, meta) in &objects {
        if id.is_secret() && meta.labels.contains_key("espalier.dev/ledger") {
            return Impact::Never(format!("it holds the ledger {}", id.name));
        }
        // Controllers copy keep annotations to the objects that they create, so those copies do not count.
        let is_kept =
            meta.owner_references.is_empty() && directives::annotation_for(meta, delete_reason.keep()).is_some();
        if is_kept || around.staying.contains(id) {
            return Impact::Never(format!("it holds {id}, which stays"));
        }
    }
    if !policy.profile.holds_deletions {
        return Impact::Harmless;
    }
    if let Some(what) = contents.takes_along {
        return Impact::Hold(HoldKind::Data, format!("it would take {what} along"));
    }
    let ours = with_dependants(&objects, &contents.cleared, around);
    let would_be_lost = |(id, meta): &&&(ObjectId, Meta)| {
        let is_going = around.going.contains(meta.uid.as_str());
        let holds_data = id.is_storage() && !policy.delete_persistent_volume_claims || guard::is_owner_kind(id);
        !is_going && (holds_data || !ours.contains(meta.uid.as_str()) && !is_auto_created(id, meta, around))
    };
    let mut lost: Vec<_> = objects.iter().filter(would_be_lost).map(|(id, _)| id).collect();
    lost.sort();
    if !lost.is_empty() {
        return Impact::Hold(HoldKind::Data, format!("it would take along {}", first_few(lost, 3)));
    }
    if !contents.unlisted.is_empty() {
        return Impact::Hold(HoldKind::Data, format!("cannot list its {}", first_few(&contents.unlisted, 3)));
    }
    let held = objects.iter().find_map(|(id, _)| Some((id, around.held.get(id)?)));
    held.map_or(Impact::Harmless, |(id, kind)| Impact::Waits(*kind, format!("it holds {id}, whose deletion is held")))
}

/// The UIDs of our objects that are being deleted or held, and of all objects owned only by them.
fn with_dependants<'a>(
    objects: &[&'a (ObjectId, Meta)],
    cleared: &'a HashSet<String>,
    around: &OtherCandidates<'a>,
) -> HashSet<&'a str> {
    let held = objects.iter().filter(|(id, _)| around.held.contains_key(id)).map(|(_, meta)| meta.uid.as_str());
    let mut uids: HashSet<_> =
        around.going.iter().copied().chain(held).chain(cleared.iter().map(String::as_str)).collect();
    loop {
        let before = uids.len();
        for (_, meta) in objects {
            let owners = &meta.owner_references;
            if !owners.is_empty() && owners.iter().all(|owner| uids.contains(owner.uid.as_str())) {
                uids.insert(&meta.uid);
            }
        }
        if uids.len() == before {
            return uids;
        }
    }
}

/// Whether Kubernetes created the object by itself, so that deleting it loses nothing.
fn is_auto_created(id: &ObjectId, meta: &Meta, around: &OtherCandidates<'_>) -> bool {
    let leaves = |kind: &str, name: &str| {
        let id = ObjectId::new("", kind, &id.namespace, name);
        around.going_ids.contains(&id) || around.held.contains_key(&id)
    };
    match (id.group.as_str(), id.kind.as_str()) {
        ("" | "events.k8s.io", "Event") => true,
        ("", "ServiceAccount") => id.name == "default",
        ("", "ConfigMap") => id.name == "kube-root-ca.crt",
        ("", "Endpoints") => leaves("Service", &id.name),
        ("", "Secret") => {
            meta.annotation("kubernetes.io/service-account.name").is_some_and(|it| leaves("ServiceAccount", it))
        }
        _ => false,
    }
}
