//! From the readings so far to the Syncs of the tree: each document becomes a child, from the root down.

use super::catalog::{Catalog, confinement, is_unit};
use super::child::{self, Child, Setting, owner_of};
use super::follows::Follows;
use super::node::{Declaration, Expansion, Node};
use super::reading::{Content, Reading, Use};
use super::root::Root;
use super::sets::{Applications, Generator};
use crate::api::member::Member;
use crate::api::sync::Sync;
use crate::compat::Found;
use crate::model::document::{ARGO, Document};
use crate::model::mirror::Mirrors;
use crate::model::{Code, Digest, ObjectId, Owner, Redactor, SyncError, child_name, limits};
use crate::resolve::config;
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

/// The document that describes the root itself.
#[derive(Clone, PartialEq)]
pub struct OwnDocument {
    pub id: ObjectId,
    pub digest: Digest,
    pub sync: Sync,
}

/// All that a walk depends on.
#[derive(Clone)]
pub struct Known {
    pub root: Root,
    pub usage: Use,
    pub is_tenant: bool,
    pub mirrors: Mirrors,
    pub readings: BTreeMap<Owner, Arc<Reading>>,
    pub own: Option<OwnDocument>,
    /// Documents with the root's path that are children all the same: under their settings, the root lacks them.
    pub not_own: BTreeSet<ObjectId>,
    /// The result of the walk before, which says whose readings count.
    pub last: Option<Expansion>,
    /// What each set generated when it last could.
    pub generated: BTreeMap<ObjectId, Applications>,
    pub cluster_secrets: Vec<Value>,
    /// The Syncs that this agent serves outside the tree.
    pub taken: BTreeSet<Owner>,
}

pub struct Walked {
    pub expansion: Expansion,
    /// The document that describes the root, as the root's last reading has it.
    pub own: Option<OwnDocument>,
    pub generated: BTreeMap<ObjectId, Applications>,
    /// The Syncs that must be rendered after all, since another needs one of their values.
    pub wanted: BTreeSet<Owner>,
}

struct Walk<'a> {
    known: &'a Known,
    setting: Setting<'a>,
    generator: &'a Generator,
    /// What documents may use, by the namespace that has objects of its own.
    visible: BTreeMap<Option<String>, Arc<Vec<Found>>>,
    /// The secret values in the sources.
    secrets: Redactor,
    walked: Walked,
}

impl Known {
    /// Blocks while sets are generated.
    pub fn walk(&self, generator: &Generator) -> Walked {
        let mut root = self.root.clone();
        root.names.extend(self.own.as_ref().and_then(|own| crate::source::repository_and_ref(&own.sync.spec.source)));
        // What the root's own document says is for the root alone, and the ledger does not tell the two apart.
        if let Some(reading) = self.readings.get(&root.given.owner()).filter(|_| self.own.is_none()) {
            reading.recorded.protect(&mut root.given.spec);
        }
        let catalog = self.catalog();
        let setting = Setting { root: &root, catalog: &catalog, mirrors: &self.mirrors, usage: self.usage };
        let owner = root.given.owner();
        let nodes = [(owner.clone(), self.root_node(setting))].into();
        let expansion =
            Expansion { root: owner.clone(), nodes, ignored: Vec::new(), sets: Vec::new(), reads_elsewhere: false };
        let walked = Walked { expansion, own: None, generated: BTreeMap::new(), wanted: BTreeSet::new() };
        let mut walk =
            Walk { known: self, setting, generator, visible: BTreeMap::new(), secrets: catalog.secrets(), walked };
        let mut open = VecDeque::from([owner]);
        while let Some(parent) = open.pop_front() {
            open.extend(walk.descend(&parent));
        }
        let own = self.own.as_ref().map(|own| owner_of(&own.id, &root));
        walk.walked.expansion.link(own.as_ref());
        Walked { wanted: catalog.wanted.take(), ..walk.walked }
    }

    fn catalog(&self) -> Catalog<'_> {
        let nodes = || self.last.iter().flat_map(|last| last.nodes.values());
        let contents = || nodes().filter_map(|node| Some((node, self.readings.get(&node.owner())?)));
        let mut outside = self.cluster_secrets.clone();
        let namespaces = contents().flat_map(|(_, reading)| &reading.content).flat_map(|content| &content.documents);
        let mut namespaces: BTreeSet<_> = namespaces.filter_map(|it| own_source_namespace(&it.body)).collect();
        namespaces.extend(["flux-system", &self.root.given.namespace]);
        outside.extend(namespaces.into_iter().flat_map(Root::stand_ins));
        let mut catalog = Catalog::new(outside);
        for (node, reading) in contents() {
            let confined_to =
                confinement(&Node { reading: reading.clone(), ..node.clone() }, self.is_tenant, self.usage);
            reading.content.iter().for_each(|content| catalog.add(content, node, confined_to.as_ref()));
        }
        catalog
    }

    fn root_node(&self, setting: Setting) -> Node {
        let root = setting.root;
        let (mut spec, member) = root.spec(self.own.as_ref().map(|own| &own.sync));
        let checks = child::take_checks(&mut spec, &member.namespace, root);
        child::follow_the_trees_flux(&mut spec, setting.catalog);
        let mut sync = root.sync(spec, Member { own_document: self.own.as_ref().map(|own| own.digest), ..member });
        child::provide(&mut sync, setting.catalog, "");
        Node {
            reading: self.readings.get(&sync.owner()).cloned().unwrap_or_default(),
            sync: Arc::new(sync),
            declaration: Declaration::default(),
            refusal: None,
            is_translated: true,
            follows: Follows::Itself,
            depends_on: Vec::new(),
            checks,
            awaits_children: self.own.as_ref().is_some_and(|own| own.sync.spec.wait),
            confined_to: None,
            has_its_values: true,
            depth: 0,
        }
    }
}

/// The namespace in which the document looks for a source called `flux-system`.
fn own_source_namespace(document: &Value) -> Option<&str> {
    let spec = &document["spec"];
    let references = [&spec["sourceRef"], &spec["chart"]["spec"]["sourceRef"], &spec["sources"][0]];
    let reference = references.into_iter().find(|it| it["name"] == "flux-system")?;
    reference["namespace"].as_str().or(document["metadata"]["namespace"].as_str())
}

impl Walk<'_> {
    /// Adds the children of a Sync, and returns them.
    fn descend(&mut self, owner: &Owner) -> Vec<Owner> {
        let parent = self.walked.expansion.nodes[owner].clone();
        let Some(content) = parent.reading.content.as_deref() else { return Vec::new() };
        let confined_to = confinement(&parent, self.known.is_tenant, self.known.usage);
        self.walked.expansion.sets.extend(parent.set_id());
        if parent.sync.spec.promote_after.is_some() && content.documents.iter().any(is_unit) {
            let message =
                format!("{owner:#} has children, which its promoteAfter or stage would not hold back; put it on those");
            self.walked.expansion.nodes.entry(owner.clone()).and_modify(|it| it.refusal = Some(invalid(message)));
            return Vec::new();
        }
        let mut added = Vec::new();
        let mut units = Vec::new();
        let no_secrets = Redactor::default();
        for document in content.documents.iter().filter(|it| is_unit(it)) {
            let child = Child {
                document,
                parent: &parent,
                confined_to: confined_to.as_ref(),
                visible: &[],
                secrets: &no_secrets,
            };
            if document.is_ignored {
                // The name that a trespasser asks for may be another's.
                let owner = child.trespass().is_none().then(|| owner_of(&document.id, self.setting.root));
                self.walked.expansion.ignored.extend(owner);
            } else if document.id.is(ARGO, "ApplicationSet") && child.trespass().is_none() {
                let (applications, failed) = self.generate(document, &parent, content, confined_to.as_ref());
                added.extend(failed.and_then(|node| self.add(node, &parent)));
                units.extend(
                    applications.iter().map(|(it, step)| (it.clone(), Some((document.id.clone(), *step)), document)),
                );
            } else {
                units.push((document.clone(), parent.set_id().map(|set| (set, 0)), document));
            }
        }
        // The one that has the root's name is the likeliest to describe it.
        units.sort_by_key(|(document, ..)| document.id.name != parent.sync.name && document.id.name != "flux-system");
        let last_order = units.iter().map(|(it, ..)| it.order).chain(content.last_order).max().unwrap_or_default();
        for (document, set, written) in &units {
            let visible = self.visible_to(&document.id);
            let secrets = self.secrets_of(written, content);
            let child = Child {
                document,
                parent: &parent,
                confined_to: confined_to.as_ref(),
                visible: &visible,
                secrets: &secrets,
            };
            if parent.depth == 0 && parent.sync.spec.set.is_none() && self.describes_root(child)
                || self.repeats_own(child)
            {
                continue;
            }
            let is_later = |other: &Option<(ObjectId, u32)>| {
                other.as_ref().zip(set.as_ref()).is_some_and(|(it, own)| it.0 == own.0 && it.1 > own.1)
            };
            let is_awaited = document.order < last_order
                || document.id.group == ARGO && units.iter().any(|(_, other, _)| is_later(other))
                || parent.is_application() && parent.awaits_children;
            let Document { position, order, is_kept, .. } = document;
            let declaration = Declaration {
                position: position.clone(),
                digest: Digest::of([document.body.to_string()]),
                order: *order,
                is_kept: *is_kept,
                outlives_parent: document.outlives_parent,
                set: set.clone(),
                is_suspended: false,
            };
            let node = child.node(self.setting, declaration, is_awaited && document.id.group == ARGO);
            added.extend(self.add(node, &parent));
        }
        added
    }

    /// The set's Applications. If it fails they are the last that were known, and the set is a Sync that says why.
    fn generate(
        &mut self,
        set: &Document,
        parent: &Node,
        content: &Content,
        confined_to: Option<&String>,
    ) -> (Applications, Option<Node>) {
        let visible = self.visible_to(&set.id);
        let secrets = self.secrets_of(set, content);
        let child = Child { document: set, parent, confined_to, visible: &visible, secrets: &secrets };
        let root = &self.walked.expansion.nodes[&self.walked.expansion.root];
        let generated = self.generator.generate(child, self.setting, pinned_revision(root));
        let applications = generated.clone().ok().or(self.known.generated.get(&set.id).cloned()).unwrap_or_default();
        self.walked.generated.insert(set.id.clone(), applications.clone());
        self.walked.expansion.sets.push(set.id.clone());
        let digest = Digest::of([set.body.to_string()]);
        let declaration = Declaration { position: set.position.clone(), digest, ..Declaration::default() };
        let failed = |refusal| Node { refusal: Some(refusal), ..child.node(self.setting, declaration, false) };
        (applications, generated.err().map(failed))
    }

    /// Whether the document is the root's own. It has the root's path, and `flux bootstrap` may have given it another
    /// address for the repository.
    fn describes_root(&mut self, child: Child) -> bool {
        let id = &child.document.id;
        let root = self.setting.root;
        if self.walked.own.is_some() || self.known.not_own.contains(id) {
            return false;
        }
        let is_own = |sync: &Sync| {
            let spec = &sync.spec;
            let is_plain = spec.cluster.is_none()
                && spec.other_sources.is_empty()
                && spec.helm.iter().all(|it| it.chart.is_none());
            id.kind != "HelmRelease"
                && is_plain
                && root.has_path_of(&spec.source)
                && (is_bootstrapped(id) || root.has_repository_of(&spec.source))
        };
        let sync = child.as_written(self.setting).ok().filter(is_own);
        let sync = sync.filter(|sync| !crate::resolve::references::has_folder(&sync.spec));
        let Some(sync) = sync else { return false };
        if let Some(theirs) = self.known.root.other_ref_of(&sync.spec.source) {
            let field = match id.kind.as_str() {
                "Kustomization" => "the spec.ref of its source",
                "Application" => "spec.source.targetRevision",
                _ => "spec.source",
            };
            let refusal = child.refusal(format!(
                "it describes the root, and {field} names {theirs}, which the root does not follow; pass --ref, or set the root's source.ref"
            ));
            self.walked.expansion.nodes.entry(root.given.owner()).and_modify(|root| root.refusal = Some(refusal));
        }
        self.walked.own =
            Some(OwnDocument { id: id.clone(), digest: Digest::of([child.document.body.to_string()]), sync });
        true
    }

    /// Whether the document is a copy of the root's own, in the same cluster.
    fn repeats_own(&self, Child { document, parent, .. }: Child) -> bool {
        let root = &self.walked.expansion.nodes[&self.walked.expansion.root];
        self.walked.own.as_ref().is_some_and(|own| own.id == document.id)
            && parent.sync.hops() == root.sync.hops()
            && root.reading.content.iter().flat_map(|it| &it.documents).any(|it| it.body == document.body)
    }

    /// The path of `first`, a child of the root that declares itself, if it may be meant as the root's own document.
    fn moved_path<'a>(&self, first: &'a Node) -> Option<&'a str> {
        let source = &first.sync.spec.source;
        let may_be_own = first.depth == 1
            && first.is_translated
            && self.walked.own.is_none()
            && (first.follows == Follows::Root || is_bootstrapped_child(first))
            && !self.setting.root.has_path_of(source);
        may_be_own.then(|| source.path.as_deref().unwrap_or("."))
    }

    /// Returns the child's owner if it is new to the tree.
    fn add(&mut self, mut node: Node, parent: &Node) -> Option<Owner> {
        let owner = node.owner();
        let nodes = &self.walked.expansion.nodes;
        let at = &node.declaration.position;
        let lineage: Vec<_> =
            std::iter::successors(Some(parent), |it| nodes.get(it.parent()?)).map(Node::owner).collect();
        let start = lineage.iter().position(|ancestor| *ancestor == owner);
        let first = nodes.get(&owner);
        let moved = first.filter(|_| start.is_some()).and_then(|first| self.moved_path(first));
        let (blamed, problem) = if let Some(path) = moved.filter(|_| first.is_some_and(is_bootstrapped_child)) {
            let message =
                format!("{at}: flux-system describes the root, but its spec.path is {path}; change --path to that");
            (owner.clone(), invalid(message))
        } else if first.is_some_and(|first| is_copy(first, &node)) {
            if start.is_none() && first?.parent() != Some(&parent.owner()) && parent.is_awaiting(&node) {
                self.walked.expansion.nodes.get_mut(&parent.owner())?.checks.push(owner);
            }
            return None;
        } else if let Some(start) = start {
            let or_else = moved.map(|path| format!(", or change --path to {path} if it describes the root"));
            let names: Vec<_> = lineage[..=start].iter().rev().chain([&owner]).map(ToString::to_string).collect();
            (
                parent.owner(),
                invalid(format!(
                    "{at}: the children form a cycle, {}; remove one document{}",
                    names.join(" -> "),
                    or_else.unwrap_or_default()
                )),
            )
        } else if let Some(first) = first {
            let first = format!("{} by {:#}", first.declaration.position, first.parent().unwrap_or(&owner));
            (
                owner.clone(),
                invalid(format!(
                    "{owner:#} is declared twice, at {first} and at {at} by {:#}; remove one",
                    parent.owner()
                )),
            )
        } else if self.known.taken.contains(&owner) {
            (
                parent.owner(),
                invalid(format!(
                    "{at}: this agent already serves {owner:#}; rename one, or give each root its own namespace"
                )),
            )
        } else if let Err(problem) =
            config::validate_name(&owner.name).and(config::validate_namespace(&owner.namespace))
        {
            (parent.owner(), invalid(format!("{at}: {:?} cannot be a child's name; {problem}", owner.to_string())))
        } else if node.depth > limits::TREE_DEPTH {
            (
                parent.owner(),
                limits::exceeded(format!("{at}: with {owner:#}, the tree"), format!("{} levels", limits::TREE_DEPTH)),
            )
        } else if nodes.len() >= limits::TREE_SYNCS {
            (
                parent.owner(),
                limits::exceeded(format!("{at}: with {owner:#}, the tree"), format!("{} Syncs", limits::TREE_SYNCS)),
            )
        } else {
            node.reading = self.known.readings.get(&owner).cloned().unwrap_or_default();
            // A child that is refused goes on being recorded where it was, and keeps its children.
            if let Some(sync) = node.reading.sync.clone().filter(|_| !node.is_translated) {
                node.sync = sync;
            }
            self.walked.expansion.nodes.insert(owner.clone(), node);
            return Some(owner);
        };
        self.walked.expansion.nodes.get_mut(&blamed)?.refusal.get_or_insert(problem);
        None
    }

    fn visible_to(&mut self, document: &ObjectId) -> Arc<Vec<Found>> {
        let catalog = self.setting.catalog;
        let namespace = Some(document.namespace.clone()).filter(|it| catalog.is_private(it));
        self.visible.entry(namespace).or_insert_with_key(|it| Arc::new(catalog.visible(it.as_deref()))).clone()
    }

    fn secrets_of(&self, document: &Document, content: &Content) -> Redactor {
        let mut secrets = self.secrets.clone();
        if content.redactor.is_within(&document.body) {
            secrets.merge(&content.redactor);
        }
        secrets
    }
}

/// Whether `flux bootstrap` would have written it.
fn is_bootstrapped(id: &ObjectId) -> bool {
    id.kind == "Kustomization" && id.name == "flux-system"
}

fn is_bootstrapped_child(node: &Node) -> bool {
    child_name::document(&node.sync.name, "kustomization").is_some()
        && node.sync.spec.member.iter().any(|it| it.name == "flux-system")
}

/// Whether both are one document, run with the same rights. Its own tool would then have one object for them.
fn is_copy(first: &Node, other: &Node) -> bool {
    let rights = |Node { sync, confined_to, .. }: &Node| {
        let account = sync.spec.service_account_name.clone().map(|name| (sync.account_namespace().to_owned(), name));
        (confined_to.clone(), sync.hops(), account)
    };
    first.declaration.digest == other.declaration.digest && rights(first) == rights(other)
}

/// The revision at which a child reads the root's source. `None` for a folder as it is now, whose revision may differ
/// from path to path.
pub fn pinned_revision(root: &Node) -> Option<&str> {
    let Reading { head, revision, .. } = &*root.reading;
    Some(revision.as_str()).filter(|_| root.sync.spec.source.dir.is_none() || head != revision)
}

fn invalid(message: String) -> SyncError {
    SyncError::new(Code::Manifest, message)
}
