//! What the passes of a tree would do, with no write.

use super::expander::{Expander, Refresh};
use super::family::TreeSiblings;
use super::fixed::Fixed;
use super::node::{Expansion, Node};
use super::reading::Use;
use super::retirement::Retirement;
use crate::api::sync::Sync;
use crate::cluster::ledger::Store;
use crate::engine::{self, Finalization, Options, SyncContext};
use crate::model::roster::Roster;
use crate::model::{Owner, SyncError, SyncReport};
use crate::resolve::{ScopedSync, SyncResolver};
use futures::stream::{self, StreamExt as _};
use std::sync::Arc;
use std::time::Instant;
use tokio_util::sync::CancellationToken;

pub(super) const AT_ONCE: usize = 16;

/// A report for each Sync of the tree, and for each that has left it.
pub async fn preview(resolver: &SyncResolver, root: &Sync, options: &Options) -> (Arc<Expansion>, Vec<SyncReport>) {
    let mut expander = Expander::new(resolver, root, None, Use::Cluster);
    let expansion = Arc::new(expander.expand(Refresh::since(options.asked_since.unwrap_or_else(Instant::now))).await);
    let departures = async {
        let cluster = resolver.state_cluster(&expander.scoped(&expansion.nodes[&expansion.root].sync)).await?;
        let store = Store::new(&cluster, &expansion.root);
        let roster = Arc::new(store.roster().await?);
        let resolver = resolver.clone();
        let options = options.clone();
        let cancel = CancellationToken::new();
        let retirement = Retirement {
            resolver,
            tenant: None,
            cluster,
            store,
            root: root.owner(),
            options,
            timeout: root.spec.timeout(),
            cancel,
        };
        Ok::<_, SyncError>((roster, retirement.run(&expansion, &|_| true, Finalization::Preview).await?))
    };
    let (roster, departed) = match departures.await {
        Ok(found) => found,
        Err(problem) => return (expansion, vec![SyncReport::failed(&root.owner(), problem)]),
    };
    let plan_of = async |node: &Node| {
        let scoped = expander.scoped(&node.sync);
        let ctx = match in_tree(resolver, &scoped, &expansion, &roster).await {
            _ if node.has_failed() => return node.report(),
            Ok(ctx) => ctx,
            Err(problem) => {
                return SyncReport { parent: node.report().parent, ..SyncReport::failed(&node.owner(), problem) };
            }
        };
        let report = engine::preview(&SyncContext { options: options.clone(), ..ctx }).await.into_inner();
        scoped.cache.clear();
        report
    };
    let mut reports: Vec<_> = stream::iter(expansion.in_order()).map(plan_of).buffered(AT_ONCE).collect().await;
    reports.extend(departed);
    (expansion, reports)
}

/// A context in which to preview one Sync of the tree. `None` if the tree does not declare it.
pub async fn context_of(resolver: &SyncResolver, root: &Sync, owner: &Owner) -> Result<Option<SyncContext>, SyncError> {
    let mut expander = Expander::new(resolver, root, None, Use::Cluster);
    let expansion = Arc::new(expander.expand(Refresh::since(Instant::now())).await);
    let Some(node) = expansion.nodes.get(owner) else { return Ok(None) };
    let cluster = resolver.state_cluster(&expander.scoped(&expansion.nodes[&expansion.root].sync)).await?;
    let roster = Arc::new(Store::new(&cluster, &expansion.root).roster().await?);
    in_tree(resolver, &expander.scoped(&node.sync), &expansion, &roster).await.map(Some)
}

async fn in_tree(
    resolver: &SyncResolver,
    scoped: &ScopedSync,
    expansion: &Arc<Expansion>,
    roster: &Arc<Roster>,
) -> Result<SyncContext, SyncError> {
    let ctx = resolver.context(scoped).await?;
    let revision = expansion.nodes[&scoped.sync.owner()].offered().into();
    let siblings = Arc::new(TreeSiblings::fixed(expansion, roster, ctx.siblings.clone()));
    let manifests = Arc::new(Fixed { revision, inner: ctx.manifests.clone() });
    Ok(SyncContext { siblings: Some(siblings), manifests, ..ctx })
}
