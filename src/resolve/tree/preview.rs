//! What the passes of a tree would do, with no write.

use super::expander::{Expander, Refresh};
use super::family::TreeSiblings;
use super::node::{Expansion, Node};
use super::reading::Use;
use super::retirement::Retirement;
use crate::api::sync::Sync;
use crate::cluster::ledger::Store;
use crate::engine::{self, Finalization, Options, SyncContext};
use crate::model::{SyncError, SyncReport};
use crate::resolve::SyncResolver;
use futures::FutureExt as _;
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
        let (resolver, options, cancel) = (resolver.clone(), options.clone(), CancellationToken::new());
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
        let ctx = match resolver.context(&scoped).await {
            _ if node.has_failed() => return node.report(),
            Ok(ctx) => ctx,
            Err(problem) => {
                return SyncReport { parent: node.report().parent, ..SyncReport::failed(&node.owner(), problem) };
            }
        };
        let newest = (expansion.clone(), roster.clone());
        let newest = Box::new(move || std::future::ready(newest.clone()).boxed());
        let siblings = Arc::new(TreeSiblings { newest, outside: ctx.siblings.clone() });
        let manifests = Arc::new(super::fixed::Fixed { revision: node.offered().into(), inner: ctx.manifests.clone() });
        let ctx = SyncContext { options: options.clone(), siblings: Some(siblings), manifests, ..ctx };
        let report = engine::preview(&ctx).await.into_inner();
        scoped.cache.clear();
        report
    };
    let mut reports: Vec<_> = stream::iter(expansion.in_order()).map(plan_of).buffered(AT_ONCE).collect().await;
    reports.extend(departed);
    (expansion, reports)
}
