//! What a rollback of a Sync returns to beside its own objects.

use super::follows::Follows;
use super::node::{Expansion, Node};
use crate::model::release::TreeState;
use crate::model::{Code, Digest, SyncError};
use crate::plan::history::LISTED;

/// Values from Secrets and ConfigMaps do not count, since no rollback undoes them.
pub fn state(expansion: &Expansion, node: &Node) -> Option<TreeState> {
    let own = node.content()?;
    if own.documents.is_empty() {
        return Some(TreeState::default());
    }
    let followers = expansion.nodes.values().filter(|it| node.depth == 0 && it.follows != Follows::Itself);
    let is_outage = |it: &SyncError| matches!(it.code, Code::Cluster | Code::Source | Code::Timeout | Code::Cancelled);
    let broken = followers.clone().filter(|it| !it.problems().iter().all(is_outage));
    let broken = broken.take(LISTED).map(|it| it.owner().to_string()).collect();
    // A commit that breaks a child is a release too, so that a rollback undoes just that commit.
    let declared = followers.map(|it| it.content().map(|content| content.basis).unwrap_or_default());
    Some(TreeState { digest: Digest::of(declared.chain([own.basis])), broken })
}
