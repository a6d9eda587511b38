//! Digests of a tree's documents, for `migrate --undo`, which has no source to read.

use super::follows::Follows;
use super::node::{Expansion, Node};
use crate::model::document::HELM;
use crate::model::roster::{Description, Roster};
use crate::model::{Digest, ObjectId, child_name};
use crate::source::{is_artifact, repository_key};
use serde_json::json;

impl Expansion {
    pub(super) fn describe(&self, roster: &mut Roster) {
        // A child may be missing only because its parent cannot be rendered.
        let is_unsure = self.nodes.values().any(Node::has_failed);
        for child in &mut roster.children {
            let declared = self.nodes.get(&child.owner).map(|node| self.description(node));
            child.description = declared.or(child.description.filter(|_| is_unsure));
        }
    }

    /// It does not depend on the root's flags, or on whether the root is read from a checkout.
    pub fn description(&self, node: &Node) -> Description {
        if node.depth == 0 {
            let own = node.sync.spec.member.as_ref().and_then(|member| member.own_document);
            return Description { document: own.unwrap_or_default(), release: None };
        }
        let source = &node.sync.spec.source;
        // A registry keeps what it has published, whereas a branch that is given up may be emptied.
        let repo = source.repo.as_deref().filter(|repo| node.follows == Follows::Itself && !is_artifact(repo));
        let branch = repo.map(|repo| (repository_key(repo), source.followed()));
        let set = node.declaration.set.as_ref().map(|(set, _)| set);
        let document = json!([node.declaration.digest, node.parent(), set, branch]);
        Description { document: Digest::of([document.to_string()]), release: self.release_digest(node) }
    }

    fn release_digest(&self, node: &Node) -> Option<Digest> {
        let spec = &node.sync.spec;
        let (member, helm) = spec.member.as_ref().zip(spec.helm.as_ref()).filter(|_| node.is_translated)?;
        let id = ObjectId::new(HELM, "HelmRelease", &member.namespace, &member.name);
        let documents = &self.nodes.get(node.parent()?)?.reading.content.as_ref()?.documents;
        let document = documents.iter().find(|it| it.id == id && child_name::of(&id) == node.sync.name)?;
        let storage = document.body["spec"]["storageNamespace"].as_str().unwrap_or(&id.namespace);
        let chart = helm.chart.as_ref().map(|it| it.name.as_str()).or(spec.source.path.as_deref());
        let chart = chart.and_then(|path| path.trim_end_matches('/').rsplit('/').next());
        Some(Digest::of([json!([helm.release_name, node.sync.default_namespace(), storage, chart]).to_string()]))
    }
}
