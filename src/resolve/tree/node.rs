//! The Syncs of a tree, as of one revision of its root.

use super::follows::Follows;
use super::reading::{Content, Reading};
use crate::api::sync::{Apply, Sync};
use crate::model::ledger::Settings;
use crate::model::roster::Enrolled;
use crate::model::{Digest, Location, ObjectId, Owner, Placement, Policy, Position, SyncError, SyncReport};
use crate::resolve::candidate::key_of;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone)]
pub struct Expansion {
    pub root: Owner,
    pub nodes: BTreeMap<Owner, Node>,
    /// The documents that an annotation asks to leave alone. They are neither run nor retired.
    pub ignored: Vec<Owner>,
    /// The ApplicationSets and SyncSets.
    pub sets: Vec<ObjectId>,
    /// Whether a generator reads something that no Sync of the tree follows.
    pub reads_elsewhere: bool,
}

#[derive(Clone)]
pub struct Node {
    pub sync: Arc<Sync>,
    pub declaration: Declaration,
    /// Why the Sync may not run.
    pub refusal: Option<SyncError>,
    /// False if its document gave no Sync, so that `sync` only says where to record that.
    pub is_translated: bool,
    pub follows: Follows,
    /// Flux's `dependsOn`.
    pub depends_on: Vec<Owner>,
    /// The Syncs that its health checks name, and those that it awaits but that another parent runs.
    pub checks: Vec<Owner>,
    /// Whether it is ready only once its children are. The `wait` that the root hands down does not say so.
    pub awaits_children: bool,
    /// The namespace that an ancestor's account confines its documents to.
    pub confined_to: Option<String>,
    /// Whether the tree declares all the values that it refers to.
    pub has_its_values: bool,
    pub depth: usize,
    pub reading: Arc<Reading>,
}

/// Where and how a child is declared.
#[derive(Clone, Default)]
pub struct Declaration {
    pub position: Position,
    /// A digest of its document.
    pub digest: Digest,
    /// See `Document::order`.
    pub order: i64,
    /// Whether it stays when it leaves the source.
    pub is_kept: bool,
    /// Whether it stays when its parent is deleted.
    pub outlives_parent: bool,
    /// Whether its document suspends it. Flux then leaves its objects when the document goes.
    pub is_suspended: bool,
    /// The set that generates it, and its step among that set's Applications.
    pub set: Option<(ObjectId, u32)>,
}

impl Node {
    pub fn owner(&self) -> Owner {
        self.sync.owner()
    }

    pub fn parent(&self) -> Option<&Owner> {
        Some(&self.sync.spec.member.as_ref()?.lineage.as_ref()?.parent)
    }

    /// The revision that its passes are offered. One that is rolled back finds its release by itself.
    pub fn offered(&self) -> &str {
        let is_pinned = self.reading.recorded.steering.pin.is_some();
        if is_pinned { &self.reading.head } else { &self.reading.revision }
    }

    /// Where its source is. With no cluster, the spec has to do.
    pub fn location(&self) -> Option<Location> {
        let spec = &self.sync.spec;
        self.reading.location.clone().or_else(|| {
            let dir = || Some(spec.source.dir.as_ref()?.display().to_string());
            Some(Location { repository: key_of(spec).or_else(dir)?, path: crate::source::path(&spec.source).ok()? })
        })
    }

    /// A substituted secret may be part of the address.
    pub(super) fn masked_location(&self) -> Option<Location> {
        let Location { repository, path } = self.location()?;
        let secrets = &self.sync.spec.member.as_ref()?.secrets.0;
        Some(Location { repository: secrets.mask(&repository).to_string(), path: secrets.mask(&path).to_string() })
    }

    /// Whether it prunes, by its spec or else by its ledger.
    pub fn prunes(&self) -> bool {
        let mut spec = self.sync.spec.clone();
        self.reading.recorded.protect(&mut spec);
        Policy::of_sync(&Sync { spec, ..Sync::clone(&self.sync) }).settings(&Settings::default(), None).prunes()
    }

    /// Whether it is ready only once `child` is. Nothing waits for a person to sync one.
    pub fn is_awaiting(&self, child: &Self) -> bool {
        self.awaits_children && child.sync.spec.apply != Apply::OnRequest
    }

    pub fn is_application(&self) -> bool {
        self.sync.spec.member.as_ref().is_some_and(|member| member.is_application)
    }

    /// Why the Sync cannot be rendered, if it cannot.
    pub fn problems(&self) -> Vec<SyncError> {
        self.refusal.clone().map_or_else(|| self.reading.problems.clone(), Vec::from)
    }

    pub fn has_failed(&self) -> bool {
        self.refusal.is_some() || !self.reading.problems.is_empty()
    }

    /// What it declares at this revision, if that is known.
    pub fn content(&self) -> Option<&Content> {
        self.reading.content.as_deref().filter(|_| self.is_translated && self.reading.problems.is_empty())
    }

    /// A report with no objects, which has failed if the Sync cannot be rendered.
    pub fn report(&self) -> SyncReport {
        let owner = self.owner();
        let report =
            if self.has_failed() { SyncReport::failed(&owner, self.problems()) } else { SyncReport::new(&owner) };
        SyncReport {
            parent: self.parent().map(Owner::to_string),
            placement: Placement::of(&self.sync),
            revision: self.reading.revision.clone(),
            ..report
        }
    }
}

impl Expansion {
    pub fn children<'a>(&'a self, parent: &'a Owner) -> impl Iterator<Item = &'a Node> {
        self.nodes.values().filter(move |node| node.parent() == Some(parent))
    }

    /// The Syncs, each before its descendants.
    pub fn in_order(&self) -> Vec<&Node> {
        let mut ordered = Vec::new();
        let mut open: Vec<_> = self.nodes.get(&self.root).into_iter().collect();
        let mut children = BTreeMap::<_, Vec<_>>::new();
        self.nodes.values().rev().for_each(|node| children.entry(node.parent()).or_default().push(node));
        while let Some(node) = open.pop() {
            open.extend(children.get(&Some(&node.owner())).into_iter().flatten());
            ordered.push(node);
        }
        ordered
    }

    /// What the roster is to remember of a child.
    pub(super) fn enrolled(&self, node: &Node) -> Option<Enrolled> {
        let hops = node.sync.hops();
        let to_root = self.nodes[&self.root].sync.hops();
        let parent = self.nodes.get(node.parent()?)?;
        let account = node.sync.spec.service_account_name.clone();
        Some(Enrolled {
            cluster: hops.strip_prefix(&*to_root).unwrap_or(&hops).into(),
            placement: Placement::of(&node.sync),
            set: node.declaration.set.as_ref().map(|(set, _)| set.clone()),
            origin: parent.content().and_then(|_| parent.masked_location()),
            account: account.map(|name| (node.sync.account_namespace().into(), name)),
            outlives_parent: node.declaration.outlives_parent,
            is_kept: node.declaration.is_kept,
            keeps_objects: node.declaration.is_suspended,
            ..Enrolled::new(node.owner(), parent.owner())
        })
    }
}
