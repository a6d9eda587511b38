//! What the garbage collector would delete with an object, through any chain of owner references.

use super::contents::{self, Impact, OtherCandidates};
use super::deployers::is_ours;
use super::directives::{self, Directive};
use super::guard::DeleteReason;
use crate::model::error::first_few;
use crate::model::ledger::HoldKind;
use crate::model::{Meta, ObjectId, Policy};
use std::collections::{BTreeSet, HashMap, HashSet};

/// An object with owner references that a cascading deletion must not remove unnoticed.
#[derive(Clone, Debug, PartialEq)]
pub struct Dependant {
    pub id: ObjectId,
    pub uid: String,
    pub importance: Importance,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Importance {
    /// The object has a keep annotation, or another owner declares it.
    Kept,
    /// The object may hold data, or other objects.
    Data,
    /// The object is in our ledger or source, so it matters unless it is being deleted too.
    Ours,
}

impl Dependant {
    /// Returns `None` for an object that is safe to lose. `is_known` means that our ledger or source names it.
    pub fn of(
        id: &ObjectId,
        meta: &Meta,
        is_known: bool,
        delete_reason: DeleteReason,
        policy: &Policy,
    ) -> Option<Self> {
        let is_marked = |directive| directives::annotation_for(meta, directive).is_some();
        // Controllers copy labels and annotations to what they make, so only the field manager proves a declaration.
        let is_declared = meta.managed_fields.iter().any(|managed| managed.is_ours());
        let is_anothers = is_declared && !is_ours(meta, policy) && super::deployers::other_owner(id, meta).is_some();
        let is_scratch_volume = meta.owner_references.iter().all(|owner| owner.kind == "Pod");
        let holds_data = id.is_storage() && !is_scratch_volume && !policy.delete_persistent_volume_claims;
        let importance = match () {
            () if meta.owner_references.is_empty() || meta.is_terminating() => return None,
            () if is_anothers || is_marked(Directive::KeepOnPrune) && is_marked(Directive::KeepOnDelete) => {
                Importance::Kept
            }
            // Argo CD users put only one of the two keep options on an operator's objects, to hide them from Argo CD.
            () if holds_data || contents::has_contents(id) || is_marked(delete_reason.keep()) => Importance::Data,
            () if is_known => Importance::Ours,
            () => return None,
        };
        Some(Self { id: id.clone(), uid: meta.uid.clone(), importance })
    }
}

/// The dependants worth protecting, and their chains of owners.
#[derive(Default)]
pub struct Lineage {
    pub dependants: Vec<Dependant>,
    /// The owners' UIDs of each object that was seen. Any other object is gone or cannot be read.
    pub owners: HashMap<String, Vec<String>>,
}

impl Lineage {
    /// The UIDs in `going` whose deletion garbage-collects the object `uid`. Empty if one of its owners stays.
    pub fn doomed_by<'a>(&'a self, uid: &'a str, going: &HashSet<&str>) -> BTreeSet<&'a str> {
        let mut causes = BTreeSet::new();
        let mut seen = HashSet::from([uid]);
        let mut next = vec![uid];
        while let Some(uid) = next.pop() {
            for owner in self.owners.get(uid).into_iter().flatten().map(String::as_str) {
                if going.contains(owner) {
                    causes.insert(owner);
                } else if self.owners.get(owner).is_some_and(Vec::is_empty) {
                    return BTreeSet::new();
                } else if seen.insert(owner) {
                    next.push(owner);
                }
            }
        }
        causes
    }

    /// The dependants that would be deleted with `owner`, except those reached only through another dependant.
    pub fn nearest(&self, owner: &str) -> Vec<&Dependant> {
        let taken: Vec<_> = self.taken_along(&[owner].into()).into_values().flatten().collect();
        let going = taken.iter().map(|it| it.uid.as_str()).chain([owner]).collect();
        taken.into_iter().filter(|it| self.doomed_by(&it.uid, &going).contains(owner)).collect()
    }

    /// For each UID in `going`, the dependants that would be deleted with it, also through another UID in `going`.
    pub fn taken_along<'a>(&'a self, going: &HashSet<&str>) -> HashMap<&'a str, Vec<&'a Dependant>> {
        let mut taken = HashMap::<_, Vec<_>>::new();
        for dependant in &self.dependants {
            let mut causes = BTreeSet::new();
            let mut next = vec![dependant.uid.as_str()];
            while let Some(uid) = next.pop() {
                next.extend(self.doomed_by(uid, going).into_iter().filter(|cause| causes.insert(*cause)));
            }
            causes.into_iter().for_each(|cause| taken.entry(cause).or_default().push(dependant));
        }
        taken
    }
}

/// The reasons to hold or refuse the deletion of an object that has these dependants.
pub fn impacts(dependants: &[Dependant], around: &OtherCandidates<'_>, policy: &Policy) -> Vec<Impact> {
    let mut impacts = Vec::new();
    let mut data = Vec::new();
    for Dependant { id, importance, .. } in dependants.iter().filter(|it| !around.going.contains(it.uid.as_str())) {
        if *importance == Importance::Kept || around.staying.contains(id) {
            impacts.push(Impact::Never(format!("it owns {id}, which stays")));
        } else if let Some(reason) = contents::is_in_use(id, around.staying.iter().copied()) {
            impacts.push(Impact::Never(format!("it owns {id}, and {reason}")));
        } else if let Some(kind) = around.held.get(id) {
            impacts.push(Impact::Waits(*kind, format!("it owns {id}, whose deletion is held")));
        } else if *importance == Importance::Data && policy.profile.holds_deletions {
            data.push(id);
        }
    }
    if !data.is_empty() {
        impacts.push(Impact::Hold(HoldKind::Data, format!("it would take along {}", first_few(data, 3))));
    }
    impacts
}
