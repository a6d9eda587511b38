//! What the Syncs of a tree declare, for one that is about to delete or take over an object.

use super::node::Expansion;
use crate::engine::context::{Asker, Siblings};
use crate::engine::family::{Family, Member, SpecState};
use crate::engine::{Artifact, SyncContext};
use crate::model::ledger::LedgerRoot;
use crate::model::roster::Roster;
use crate::model::{Discovery, ObjectId, Owner, Placement, Revision, SyncError};
use futures::FutureExt as _;
use futures::future::BoxFuture;
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Instant;

/// The newest expansion of a tree, and its roster. It may have to wait for one that is under way.
pub type Newest = dyn Fn() -> BoxFuture<'static, (Arc<Expansion>, Arc<Roster>)> + Send + Sync;

pub struct TreeSiblings {
    pub newest: Box<Newest>,
    /// Finds the Syncs outside the tree.
    pub outside: Option<Arc<dyn Siblings>>,
}

impl TreeSiblings {
    /// For an operation that goes by this one expansion.
    pub fn fixed(expansion: &Arc<Expansion>, roster: &Arc<Roster>, outside: Option<Arc<dyn Siblings>>) -> Self {
        let newest = (expansion.clone(), roster.clone());
        let newest = Box::new(move || std::future::ready(newest.clone()).boxed());
        Self { newest, outside }
    }
}

impl Expansion {
    /// The Syncs that write to the same cluster as `asker`.
    pub fn members(&self, asker: &SyncContext, discovery: &Discovery) -> Vec<Member> {
        let place = asker.target.address();
        // An object's kind may not have been served yet when its Sync was read.
        let settled = |id: &ObjectId| match discovery.versions(&id.group_kind()).first() {
            Some(resource) if !resource.namespaced => ObjectId { namespace: String::new(), ..id.clone() },
            _ => id.clone(),
        };
        let is_there = |node: &&super::Node| {
            // One that cannot be read may have children on any cluster.
            let may_be_anywhere = node.content().is_none() && (node.sync.spec.expand || !node.is_translated);
            // A cluster that has not answered is known only by its name.
            let has_its_name = || Placement::of(&node.sync).cluster == asker.policy.placement.cluster;
            may_be_anywhere || node.reading.place == place || !node.reading.has_connected && has_its_name()
        };
        let nodes = self.nodes.values().filter(is_there);
        let member = |node: &super::Node| {
            let desires = node.content().map(|content| content.ids.iter().map(settled).collect());
            Member { owner: node.owner(), state: SpecState::Current, desires }
        };
        nodes.map(member).collect()
    }
}

impl Siblings for TreeSiblings {
    fn family<'a>(&'a self, op: Asker<'a>, deadline: Instant) -> BoxFuture<'a, Family> {
        async move {
            let own = &op.ctx.policy.owner;
            let discovery = op.discovery;
            let root = op.ctx.policy.lineage.as_ref().map_or(own, |it| &it.root).clone();
            let ctx = op.ctx;
            let desired = op.desired.map(|objects| objects.iter().map(|it| it.id.clone()).collect::<BTreeSet<_>>());
            let mut family = match &self.outside {
                Some(outside) => outside.family(op, deadline).await,
                None => Family::default(),
            };
            let Ok((expansion, roster)) = tokio::time::timeout_at(deadline.into(), (self.newest)()).await else {
                family.members.push(Member { owner: root, state: SpecState::Current, desires: None });
                return family;
            };
            family.members.retain(|member| !expansion.nodes.contains_key(&member.owner));
            family.members.extend(expansion.members(ctx, discovery).into_iter().filter(|it| it.owner != *own));
            family.members.extend(desired.map(|ids| Member {
                owner: own.clone(),
                state: SpecState::Current,
                desires: Some(ids),
            }));
            family.tree = expansion.nodes.keys().cloned().collect();
            for child in expansion.departed(&roster).filter(|child| child.owner != *own) {
                family.members.push(Member {
                    owner: child.owner.clone(),
                    state: SpecState::Outdated,
                    desires: Some(BTreeSet::new()),
                });
                // One that is held may be so for long, and then only its ancestors wait, for its rights and its target.
                let needs_us = (child.account.is_some() || !child.cluster.is_empty())
                    && roster.ancestors(child).any(|it| it == own);
                if !expansion.stays(child, &roster) && (!child.is_leaving || needs_us) {
                    family.retiring.get_or_insert_with(|| child.owner.clone());
                }
            }
            family
        }
        .boxed()
    }

    fn in_other_cluster<'a>(&'a self, owner: &'a Owner) -> BoxFuture<'a, Result<Option<SyncContext>, SyncError>> {
        async move {
            let Some(outside) = &self.outside else { return Ok(None) };
            outside.in_other_cluster(owner).await
        }
        .boxed()
    }

    fn in_step<'a>(
        &'a self,
        root: &'a LedgerRoot,
        revision: &'a Revision,
        deadline: Instant,
    ) -> BoxFuture<'a, Option<Result<Arc<dyn Artifact>, SyncError>>> {
        async move { self.outside.as_ref()?.in_step(root, revision, deadline).await }.boxed()
    }
}
