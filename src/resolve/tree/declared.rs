//! What a rollback of a Sync returns to beside its own objects.

use super::follows::Follows;
use super::node::{Expansion, Node};
use crate::model::Digest;
use crate::model::release::TreeState;
use std::num::NonZeroUsize;

/// Values from Secrets and ConfigMaps do not count, since no rollback undoes them.
pub fn state(expansion: &Expansion, node: &Node) -> Option<TreeState> {
    let own = node.content()?;
    if own.documents.is_empty() {
        return Some(TreeState::default());
    }
    let followers = expansion.nodes.values().filter(|it| node.depth == 0 && it.follows != Follows::Itself);
    let broken = NonZeroUsize::new(followers.clone().filter(|it| it.has_failed()).count());
    // A commit that breaks a child is a release too, so that a rollback undoes just that commit.
    let declared = followers.map(|it| it.content().map(|content| content.basis).unwrap_or_default());
    Some(TreeState { digest: Digest::of(declared.chain([own.basis])), broken })
}
