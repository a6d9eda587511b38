//! Syncs of a tree that follow the same repository. An object may move between them, so they are read together.

use crate::model::Owner;
use crate::resolve::tree::{Expansion, Follows, Node};
use crate::source::repository_and_ref;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The Syncs that may follow a branch that one of `nodes` follows. Those that move with the root are left out.
pub fn of<'a>(expansion: &'a Expansion, nodes: impl IntoIterator<Item = &'a Node>) -> Vec<&'a Node> {
    let followed: BTreeSet<_> = nodes.into_iter().flat_map(branches).collect();
    // The default branch may be any that another names.
    let is_followed = |(repository, name): (String, String)| {
        followed.iter().any(|it| it.0 == repository && (it.1 == name || it.1.is_empty() || name.is_empty()))
    };
    let others = expansion.nodes.values().filter(|node| node.depth > 0 && node.follows != Follows::Root);
    others.filter(|node| branches(node).any(is_followed)).collect()
}

/// The Syncs that were not read again, though a peer has found a new revision since `before`.
pub fn left_behind(before: &Expansion, now: &Expansion) -> Vec<Owner> {
    let was = |node: &Node| before.nodes.get(&node.owner()).map(|it| it.reading.clone());
    let has_moved =
        |node: &&Node| !node.reading.head.is_empty() && was(node).is_none_or(|it| it.head != node.reading.head);
    let is_unread = |node: &&Node| was(node).is_some_and(|it| Arc::ptr_eq(&it, &node.reading));
    of(now, now.nodes.values().filter(has_moved)).into_iter().filter(is_unread).map(Node::owner).collect()
}

fn branches(node: &Node) -> impl Iterator<Item = (String, String)> {
    let spec = &node.sync.spec;
    let sources = spec.other_sources.iter().map(|other| &other.source).chain([&spec.source]);
    sources.filter_map(repository_and_ref)
}
