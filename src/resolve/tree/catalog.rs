//! The sources, projects, Secrets and ConfigMaps that a tree declares, and who may use them.

use super::node::Node;
use super::reading::{Content, Use};
use crate::api::member::Hop;
use crate::compat::Found;
use crate::model::document::{ARGO, Document, HELM, KUSTOMIZE};
use crate::model::project::Limits;
use crate::model::{Manifest, ObjectId, Owner, Redactor};
use serde_json::Value;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};

/// The way to a cluster, a Secret or ConfigMap there, and the secret values of the Sync that declares it.
type Declared<'a> = (Vec<Hop>, &'a Manifest, &'a Redactor);

#[derive(Default)]
pub struct Catalog<'a> {
    /// Each with the namespace that its Sync is confined to.
    objects: Vec<(Value, &'a Content, Option<String>)>,
    values: BTreeMap<&'a ObjectId, Vec<Declared<'a>>>,
    /// Those of Syncs that were not rendered.
    unread: BTreeMap<&'a ObjectId, Vec<Owner>>,
    /// The Syncs whose unread values have been asked for.
    pub wanted: RefCell<BTreeSet<Owner>>,
    /// Objects that no Sync declares: a stand-in for the root's own source, and the cluster's Argo CD Secrets.
    outside: Vec<Value>,
    /// Whether the tree's own Flux reads an unset variable as empty.
    pub allows_unset_variables: bool,
}

/// Whether the document describes a child, or generates some.
pub fn is_unit(document: &Document) -> bool {
    let ObjectId { group, kind, .. } = &document.id;
    matches!(group.as_str(), KUSTOMIZE | HELM | "espalier.dev") || group == ARGO && kind != "AppProject"
}

/// The namespace that the documents of `node` must be in.
pub fn confinement(node: &Node, is_tenant: bool, usage: Use) -> Option<String> {
    let sync = &node.sync;
    // With no cluster nothing acts as the account, and nothing can say what it may do.
    let confines = usage == Use::Cluster && node.reading.is_unconfined != Some(true);
    let has_account = sync.spec.service_account_name.is_some();
    node.confined_to.clone().or((is_tenant || has_account && confines).then(|| sync.account_namespace().into()))
}

/// The limits of the node's project, if it has any that a document could get around.
pub fn restriction(node: &Node) -> Option<&Limits> {
    node.sync.spec.limits.as_deref().filter(|limits| limits.restricts())
}

impl<'a> Catalog<'a> {
    pub fn new(outside: Vec<Value>) -> Self {
        Self { outside, ..Self::default() }
    }

    /// Adds what a Sync declares. Its account could not create an object outside `confined_to`, so none counts.
    pub fn add(&mut self, content: &'a Content, node: &Node, confined_to: Option<&String>) {
        let counts = |id: &ObjectId| confined_to.is_none_or(|namespace| *namespace == id.namespace);
        // Argo CD reads projects and its Secrets only in its own namespace, so no Application can widen its project.
        let home = restriction(node).map(|limits| &limits.namespace);
        let is_stray =
            |id: &ObjectId| (id.group == ARGO || id.is_secret()) && home.is_some_and(|it| *it != id.namespace);
        let serves = |id: &ObjectId| counts(id) && !is_stray(id);
        let documents = content.documents.iter().filter(|it| !is_unit(it) && serves(&it.id)).map(|it| it.body.clone());
        let companions = content.companions.iter().filter(|(id, _)| serves(id)).map(|(id, manifest)| {
            let mut object = manifest.value();
            object["metadata"]["namespace"] = id.namespace.as_str().into();
            object
        });
        self.allows_unset_variables |= content.allows_unset_variables && confined_to.is_none() && home.is_none();
        self.objects.extend(documents.chain(companions).map(|object| (object, content, confined_to.cloned())));
        for (id, manifest) in content.values.iter().filter(|(id, _)| counts(id)) {
            self.values.entry(id).or_default().push((node.sync.hops(), manifest, &content.redactor));
        }
        content
            .unread
            .iter()
            .filter(|id| counts(id))
            .for_each(|id| self.unread.entry(id).or_default().push(node.owner()));
    }

    /// Whether some confined Sync has declared anything in the namespace.
    pub fn is_private(&self, namespace: &str) -> bool {
        self.objects.iter().any(|(.., confined_to)| confined_to.as_deref() == Some(namespace))
    }

    /// What a document may use. What a confined Sync declares is only for its own `namespace`, or it could redirect
    /// the others to a repository or cluster of its choice.
    pub fn visible(&self, namespace: Option<&str>) -> Vec<Found> {
        let is_visible = |confined_to: &Option<String>| confined_to.is_none() || confined_to.as_deref() == namespace;
        let declared =
            self.objects.iter().filter(|(.., confined_to)| is_visible(confined_to)).map(|(object, ..)| object);
        let mut found = BTreeMap::new();
        for it in declared.chain(&self.outside).map(|object| Found::new(object.clone(), None, None)) {
            found.entry(it.id.clone()).or_insert(it);
        }
        found.into_values().collect()
    }

    /// The secret values of the Syncs whose documents hold any.
    pub fn secrets(&self) -> Redactor {
        let mut secrets = Redactor::default();
        for (_, content, _) in self
            .objects
            .iter()
            .filter(|(object, content, _)| object["kind"] != "Secret" && content.redactor.is_within(object))
        {
            secrets.merge(&content.redactor);
        }
        secrets
    }

    /// The Secret or ConfigMap, if a Sync declares it in the cluster of `host`.
    pub fn value(&self, id: &ObjectId, host: &[Hop]) -> Option<(&'a Manifest, &'a Redactor)> {
        self.wanted.borrow_mut().extend(self.unread.get(id).into_iter().flatten().cloned());
        self.values
            .get(id)?
            .iter()
            .find(|(hops, ..)| hops == host)
            .map(|(_, manifest, redactor)| (*manifest, *redactor))
    }
}
