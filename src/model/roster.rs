//! The children that a tree has run. It is stored, so fields are only ever added.

use super::ledger::HoldKind;
use super::{Digest, Location, ObjectId, Owner, Placement, SyncReport};
use crate::api::member::Hop;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Roster {
    /// Sorted by owner.
    pub children: Vec<Enrolled>,
}

/// What the tree says of a Sync, by which to tell that a copy of its document in the cluster is outdated.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Description {
    /// A digest of the document, of what declares it, and of the repository that it reads.
    pub document: Digest,
    /// For a HelmRelease, a digest of the names that Flux cannot change without an uninstall.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub release: Option<Digest>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Enrolled {
    pub owner: Owner,
    pub parent: Owner,
    /// The way from the root's cluster to the one that has its ledger and its objects.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster: Vec<Hop>,
    #[serde(default, skip_serializing_if = "Placement::is_empty")]
    pub placement: Placement,
    /// The set that has generated it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set: Option<ObjectId>,
    /// Where its parent's source was when that last declared it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub origin: Option<Location>,
    /// The namespace and name of the ServiceAccount that it acts as. That account may be able to edit the child's ledger.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub account: Option<(String, String)>,
    /// Its document asked not to be pruned.
    #[serde(default, rename = "kept", skip_serializing_if = "std::ops::Not::not")]
    pub is_kept: bool,
    /// Its document asked not to be deleted with its parent.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub outlives_parent: bool,
    /// Its objects outlive it, since it was suspended, or those of an ancestor that has left with it do.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keeps_objects: bool,
    /// Its retirement has begun.
    #[serde(default, rename = "leaving", skip_serializing_if = "std::ops::Not::not")]
    pub is_leaving: bool,
    /// Why its deletions wait for approval. It is remembered, so that a later commit cannot lift it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hold: Option<(HoldKind, String)>,
    /// Set while the tree declares it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<Description>,
    /// In a stage with `maxParallel`: how its rollout stood when its cluster last answered, unless that was over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<Rollout>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Rollout {
    Failed,
    #[serde(other)]
    Open,
}

impl Enrolled {
    /// The set that generates it, unless that is a SyncSet.
    pub fn application_set(&self) -> Option<&ObjectId> {
        self.set.as_ref().filter(|set| set.kind == "ApplicationSet")
    }

    pub fn new(owner: Owner, parent: Owner) -> Self {
        Self {
            owner,
            parent,
            cluster: Vec::new(),
            placement: Placement::default(),
            set: None,
            origin: None,
            account: None,
            is_kept: false,
            outlives_parent: false,
            keeps_objects: false,
            is_leaving: false,
            hold: None,
            description: None,
            rollout: None,
        }
    }

    /// The report, saying where the child is.
    pub fn placed(&self, report: SyncReport) -> SyncReport {
        SyncReport { parent: Some(self.parent.to_string()), placement: self.placement.clone(), ..report }
    }
}

impl Roster {
    pub fn get(&self, owner: &Owner) -> Option<&Enrolled> {
        self.children.binary_search_by(|it| it.owner.cmp(owner)).ok().map(|at| &self.children[at])
    }

    pub fn put(&mut self, child: Enrolled) {
        match self.children.binary_search_by(|it| it.owner.cmp(&child.owner)) {
            Ok(at) => self.children[at] = child,
            Err(at) => self.children.insert(at, child),
        }
    }

    pub fn remove(&mut self, owner: &Owner) {
        self.children.retain(|it| it.owner != *owner);
    }

    /// Removes a child, and gives its children to its parent.
    pub fn forget(&mut self, owner: &Owner) {
        let Some(gone) = self.get(owner).cloned() else { return };
        self.remove(owner);
        for child in self.children.iter_mut().filter(|child| child.parent == *owner) {
            child.parent = gone.parent.clone();
            child.origin.clone_from(&gone.origin);
            // It must not be deleted for having lost the ancestor that kept it.
            child.is_kept |= !gone.is_leaving;
        }
    }

    pub fn descendants<'a>(&'a self, owner: &'a Owner) -> impl Iterator<Item = &'a Enrolled> {
        self.children.iter().filter(move |child| self.ancestors(child).any(|it| it == owner))
    }

    /// The child's parent, that one's parent, and so on up to the root.
    pub fn ancestors<'a>(&'a self, child: &'a Enrolled) -> impl Iterator<Item = &'a Owner> {
        let all = std::iter::successors(Some(&child.parent), |owner| Some(&self.get(owner)?.parent));
        // The bound ends the walk in a roster that has been edited into a circle.
        all.take(self.children.len() + 1)
    }
}
