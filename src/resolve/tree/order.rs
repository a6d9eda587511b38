//! What each Sync of a tree waits for: its parent, its dependencies, and the children of earlier waves.

use super::node::{Expansion, Node};
use crate::api::sync::Apply;
use crate::model::{Code, Owner, Prerequisite, SyncError};
use crate::plan::dependency;
use std::collections::{BTreeSet, VecDeque};

/// Something that must hold before a child may change anything.
#[derive(Clone, Debug, PartialEq)]
pub enum Need {
    /// The parent has applied all that comes before this order.
    Parent(Owner, i64),
    /// The Sync's pass has succeeded.
    Ready(Owner),
}

impl Expansion {
    /// As in Argo CD, waves order only the applying of documents. A child that `is_running` with its present
    /// document takes new commits whatever the earlier waves do.
    pub fn needs(&self, node: &Node, is_running: bool) -> Vec<Need> {
        let parent = node.parent().map(|parent| Need::Parent(parent.clone(), node.declaration.order));
        parent
            .into_iter()
            .chain(self.readiness_of(self.awaited_by(node, is_running)).into_iter().map(Need::Ready))
            .collect()
    }

    /// The Syncs that a parent waits for before it writes the wave at `order`.
    pub fn needs_before(&self, parent: &Owner, order: i64) -> BTreeSet<Owner> {
        let earlier = self.children(parent).filter(|it| takes_a_turn(it) && it.declaration.order < order);
        self.readiness_of(earlier.map(Node::owner).collect())
    }

    /// Its dependencies, and its siblings of earlier waves and steps.
    fn awaited_by(&self, node: &Node, is_running: bool) -> Vec<Owner> {
        let own = &node.declaration;
        let is_earlier = |other: &&Node| {
            let steps = other.declaration.set.as_ref().zip(own.set.as_ref());
            let is_earlier_step = steps.is_some_and(|(theirs, ours)| theirs.0 == ours.0 && theirs.1 < ours.1);
            takes_a_turn(other) && (other.declaration.order < own.order && !is_running || is_earlier_step)
        };
        // A set's Syncs are in no waves, and may be many.
        let siblings =
            node.parent().filter(|_| !node.sync.spec.is_generated()).into_iter().flat_map(|it| self.children(it));
        siblings.filter(is_earlier).map(Node::owner).chain(node.depends_on.iter().cloned()).collect()
    }

    /// What it takes for a Sync to be ready beside its own pass. As in Flux, `wait` covers the documents too.
    fn parts_of(&self, node: &Node) -> Vec<Owner> {
        let owner = node.owner();
        let children = self.children(&owner).filter(|it| node.is_awaiting(it));
        children.map(Node::owner).chain(node.checks.iter().chain(&node.depends_on).cloned()).collect()
    }

    fn readiness_of(&self, mut open: Vec<Owner>) -> BTreeSet<Owner> {
        let mut all = BTreeSet::new();
        while let Some(owner) = open.pop() {
            if all.insert(owner.clone()) {
                open.extend(self.nodes.get(&owner).map(|node| self.parts_of(node)).unwrap_or_default());
            }
        }
        all
    }

    /// Makes references to the root's `own` document mean the root, and refuses the Syncs that wait for themselves.
    pub(super) fn link(&mut self, own: Option<&Owner>) {
        for node in self.nodes.values_mut() {
            let named = node.depends_on.iter_mut().chain(&mut node.checks);
            named.filter(|it| Some(&**it) == own).for_each(|it| *it = self.root.clone());
            // Every child comes after the root, and waiting for all that the root waits for would never end.
            node.depends_on.retain(|it| *it != self.root);
        }
        // A cycle needs a dependency: parents and waves alone are in order.
        let has_dependency = |node: &&Node| !node.depends_on.is_empty() || node.sync.prerequisites().next().is_some();
        let starts: Vec<_> = self.nodes.values().filter(has_dependency).map(Node::owner).collect();
        while let Some(cycle) = dependency::cycle(starts.clone(), |owner| self.links(owner), |_| true) {
            let ways = cycle.iter().zip(cycle.iter().skip(1)).flat_map(|(from, to)| self.way(from, to));
            let names: Vec<_> = cycle.iter().take(1).cloned().chain(ways).map(|it| it.to_string()).collect();
            let message = format!("dependsOn forms a cycle, {}; remove one link", names.join(" -> "));
            for owner in &cycle {
                let refusal = SyncError::new(Code::Manifest, &message);
                self.nodes.entry(owner.clone()).and_modify(|node| node.refusal = Some(refusal));
            }
        }
    }

    /// The Syncs through which `from` waits for `to`, and then `to`.
    fn way(&self, from: &Owner, to: &Owner) -> Vec<Owner> {
        let first = self.nodes.get(from).map(|node| self.awaited_by(node, false)).unwrap_or_default();
        let mut open: VecDeque<_> = first.into_iter().map(|next| (Vec::new(), next)).collect();
        let mut seen = BTreeSet::new();
        while let Some((mut way, next)) = open.pop_front() {
            way.push(next.clone());
            if next == *to {
                return way;
            }
            let parts = self.nodes.get(&next).filter(|_| seen.insert(next.clone())).map(|node| self.parts_of(node));
            open.extend(parts.into_iter().flatten().map(|part| (way.clone(), part)));
        }
        vec![to.clone()]
    }

    /// A Sync that is refused waits for nothing.
    fn links(&self, owner: &Owner) -> Option<Vec<Prerequisite>> {
        let node = self.nodes.get(owner).filter(|node| node.refusal.is_none())?;
        let needs = self.needs(node, false).into_iter().map(|(Need::Parent(owner, _) | Need::Ready(owner))| owner);
        Some(needs.map(|owner| Prerequisite { owner, needs_health: false }).chain(node.sync.prerequisites()).collect())
    }
}

/// Only Argo CD has waves of documents, and it does not wait for a person to sync one.
fn takes_a_turn(node: &Node) -> bool {
    node.is_application() && node.sync.spec.apply != Apply::OnRequest
}
