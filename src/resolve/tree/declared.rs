//! What a rollback of a Sync returns to beside its own objects.

use super::follows::Follows;
use super::node::{Expansion, Node};
use crate::model::Digest;

/// See `Release::tree`. Values from Secrets and ConfigMaps do not count, since no rollback undoes them.
pub fn digest(expansion: &Expansion, node: &Node) -> Option<Digest> {
    let own = node.content()?;
    if own.documents.is_empty() {
        return Some(Digest::default());
    }
    let followers = expansion.nodes.values().filter(|it| node.depth == 0 && it.follows != Follows::Itself);
    // A commit that breaks a child is a release too, so that a rollback undoes just that commit.
    let declared = followers.map(|it| it.content().map(|content| content.basis).unwrap_or_default());
    Some(Digest::of(declared.chain([own.basis])))
}
