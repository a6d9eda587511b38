//! Takes a tree's objects over from another deployer, at the revisions that were compared.

use super::declared;
use super::family::TreeSiblings;
use super::fixed::Fixed;
use super::node::{Expansion, Node};
use crate::api::sync::Apply;
use crate::cluster::ledger::Store;
use crate::engine::context::Children;
use crate::engine::operation::all;
use crate::engine::{self, Options, SyncContext};
use crate::model::release::TreeState;
use crate::model::report::as_tree;
use crate::model::roster::Roster;
use crate::model::{Code, Outcome, Policy, SyncError, SyncReport};
use crate::resolve::{ScopedSync, SyncResolver};
use futures::future::BoxFuture;
use std::collections::BTreeSet;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// Makes one pass of each Sync, which may change nothing but marks. So none waits for another, or for a request.
pub async fn adopt(
    resolver: &SyncResolver,
    expansion: &Arc<Expansion>,
    options: &Options,
    cancel: &CancellationToken,
) -> Vec<SyncReport> {
    let pass = async |node: &Node, roster: &Arc<Roster>| {
        let scoped = ScopedSync { sync: node.sync.clone(), tenant: None, cache: Arc::default() };
        let ctx = match resolver.context(&scoped).await {
            Ok(ctx) => ctx,
            Err(problem) => {
                return SyncReport { parent: node.report().parent, ..SyncReport::failed(&node.owner(), problem) };
            }
        };
        // The root may observe by a document of its own tree.
        let observe = ctx.policy.observe && node.depth > 0;
        let ctx = SyncContext {
            policy: Arc::new(Policy { apply: Apply::Always, observe, ..Policy::clone(&ctx.policy) }),
            options: Options { only_adopts: true, ..options.clone() },
            siblings: Some(Arc::new(TreeSiblings::fixed(expansion, roster, ctx.siblings.clone()))),
            manifests: Arc::new(Fixed { revision: node.offered().into(), inner: ctx.manifests.clone() }),
            children: Some(Arc::new(Unawaited(declared::state(expansion, node)))),
            cancel: cancel.clone(),
            ..ctx
        };
        Box::pin(engine::sync(&ctx)).await.into_inner()
    };
    // The root comes first, and then the roster, so that every child's ledger can be found from the root's.
    let root = &expansion.nodes[&expansion.root];
    let mut reports = vec![pass(root, &Arc::default()).await];
    if reports[0].outcome == Outcome::Failed {
        return reports;
    }
    let roster = match enrol(resolver, expansion).await {
        Ok(roster) => Arc::new(roster),
        Err(problem) => return vec![SyncReport::failed(&expansion.root, problem)],
    };
    // An object that two Syncs declare goes to the first, and the second must find it there.
    let mut declared = BTreeSet::new();
    let (apart, sharing): (Vec<_>, Vec<_>) = expansion.in_order().into_iter().skip(1).partition(|node| {
        let ids = node.content().into_iter().flat_map(|content| &content.ids);
        ids.filter(|id| !declared.insert((&node.reading.place, *id))).count() == 0
    });
    for some in apart.chunks(super::preview::AT_ONCE) {
        reports.extend(all(some.to_vec(), |node| pass(node, &roster)).await);
    }
    for node in sharing {
        reports.push(pass(node, &roster).await);
    }
    reports.sort_by_key(SyncReport::names);
    as_tree(reports, SyncReport::names).into_iter().map(|(_, report)| report).collect()
}

/// Children that no wave waits for. The release records them all the same, so that a rollback can return to it.
struct Unawaited(Option<TreeState>);

impl Children for Unawaited {
    fn declared(&self) -> Option<TreeState> {
        self.0.clone()
    }

    fn before(&self, _: i64) -> Option<BoxFuture<'_, Result<(), SyncError>>> {
        None
    }
}

async fn enrol(resolver: &SyncResolver, expansion: &Expansion) -> Result<Roster, SyncError> {
    let root = &expansion.root;
    let cluster = resolver.cluster_at(None, &expansion.nodes[root].sync.hops(), None, None).await?;
    let store = Store::new(&cluster, root);
    // A suspended Sync creates no namespace for its ledger.
    if store.root().await?.is_none() {
        let message = format!("{root:#} has recorded no ledger; create the namespace {}", root.namespace);
        return Err(SyncError::new(Code::Ledger, message));
    }
    store.edit_roster(|roster| expansion.enrol(roster)).await
}
