//! Retires the children that have left the source, as their own tool would, under the usual holds.

use super::family::TreeSiblings;
use super::node::Expansion;
use crate::cluster::Cluster;
use crate::cluster::ledger::Store;
use crate::engine::operation::all;
use crate::engine::{self, Finalization, Options, SyncContext};
use crate::model::error::first_few;
use crate::model::ledger::{HoldKind, Ledger};
use crate::model::roster::{Enrolled, Roster};
use crate::model::{Action, Outcome, Owner, Policy, SyncError, SyncReport};
use crate::plan::prune::may_serve_a_child;
use crate::resolve::SyncResolver;
use crate::source::Tenant;
use futures::FutureExt as _;
use std::collections::BTreeMap;
use std::sync::Arc;
use tokio_util::sync::CancellationToken;

/// The retirements of one tree.
#[derive(Clone)]
pub struct Retirement {
    pub resolver: SyncResolver,
    pub tenant: Option<Tenant>,
    /// The root's cluster, from which the roster's ways start.
    pub cluster: Cluster,
    /// The root's ledger, beside which the roster is.
    pub store: Store,
    pub root: Owner,
    pub options: Options,
    pub cancel: CancellationToken,
}

/// A child that is to be retired, and still has its ledger.
struct Leaving {
    child: Enrolled,
    ctx: SyncContext,
    ledger: Arc<Ledger>,
}

impl Expansion {
    /// Enters the tree's children in the roster.
    pub fn enrol(&self, roster: &mut Roster) {
        for node in self.nodes.values() {
            let known = roster.get(&node.owner());
            // A refused document says nothing reliable about where its objects are.
            if let Some(child) = self.enrolled(node).filter(|_| node.is_translated || known.is_none()) {
                // One that is leaving stays so until its own pass has called that off.
                roster.put(known.filter(|it| it.is_leaving).cloned().unwrap_or(child));
            }
        }
    }

    /// The children of the roster that the tree lacks, whether they have left or their parent cannot be read.
    pub fn missing<'a>(&'a self, roster: &'a Roster) -> impl Iterator<Item = &'a Enrolled> {
        roster.children.iter().filter(|child| !self.nodes.contains_key(&child.owner))
    }

    /// The children that are known to have left.
    pub fn departed<'a>(&'a self, roster: &'a Roster) -> impl Iterator<Item = &'a Enrolled> {
        let is_sure = !self.nodes.values().any(super::Node::has_failed);
        self.missing(roster).filter(move |_| is_sure)
    }

    /// The nearest ancestor that is still in the tree. Its pass is what would prune the child's document.
    pub fn pruner<'a>(&'a self, child: &'a Enrolled, roster: &'a Roster) -> &'a Owner {
        roster.ancestors(child).find(|it| self.nodes.contains_key(it)).unwrap_or(&self.root)
    }

    /// Whether its own tool would leave the child's document in the cluster, or that of an ancestor.
    pub fn stays(&self, child: &Enrolled, roster: &Roster) -> bool {
        let gone =
            roster.ancestors(child).take_while(|it| !self.nodes.contains_key(it)).filter_map(|it| roster.get(it));
        let top = gone.last().unwrap_or(child);
        let is_unpruned = match self.nodes.get(&top.parent) {
            _ if top.set.as_ref().is_some_and(|set| self.sets.contains(set)) => false,
            Some(parent) => !parent.sync.spec.prune.unwrap_or(parent.sync.spec.keep_objects != Some(true)),
            None => false,
        };
        !top.is_leaving && !child.is_leaving && (top.is_kept || is_unpruned || self.ignored.contains(&top.owner))
    }

    /// Why all retirements are held, if `going` objects are too much of the tree.
    pub fn mass_hold(&self, going: usize) -> Option<(HoldKind, String)> {
        let staying: usize = self.nodes.values().filter_map(|node| Some(node.content()?.ids.len())).sum();
        let limit = self.nodes[&self.root].sync.spec.max_prune.unwrap_or_default();
        let owned = going + staying;
        match () {
            () if staying == 0 && self.nodes.len() == 1 => Some((HoldKind::EmptySource, "the tree is empty".into())),
            () if limit.is_exceeded(going, owned) => Some((
                HoldKind::TooMany,
                format!("{going} of the tree's {owned} objects would go, which is more than maxPrune ({limit})"),
            )),
            () => None,
        }
    }

    /// The hold of a child that a set no longer generates, or that descends from one.
    pub fn dropped(&self, child: &Enrolled, roster: &Roster) -> Option<(HoldKind, String)> {
        let gone =
            roster.ancestors(child).take_while(|it| !self.nodes.contains_key(it)).filter_map(|it| roster.get(it));
        let set = gone.chain([child]).find_map(|it| it.set.as_ref().filter(|set| self.sets.contains(set)))?;
        Some((HoldKind::Confirm, format!("{set} no longer generates it")))
    }
}

impl Retirement {
    /// A report for each child that the tree lacks. Those whose `pruner` has applied this revision are retired.
    pub async fn run(
        &self,
        expansion: &Arc<Expansion>,
        has_applied: &(dyn Fn(&Owner) -> bool + Sync),
        how: Finalization,
    ) -> Result<Vec<SyncReport>, SyncError> {
        let roster = Arc::new(self.store.roster().await?);
        let broken = expansion.nodes.values().find(|node| node.has_failed()).map(super::Node::owner);
        let missing = expansion.missing(&roster).cloned().collect();
        let (mut reports, mut due) = (Vec::new(), Vec::new());
        for (child, opened) in self.open(missing, how).await? {
            let pruner = expansion.pruner(&child, &roster);
            let report = match (opened, &broken) {
                (Err(problem), _) => SyncReport::failed(&child.owner, problem),
                (_, Some(broken)) => {
                    let message = format!("it is neither run nor retired while Sync {broken} cannot be rendered");
                    SyncReport::skipped(&child.owner, message)
                }
                _ if expansion.stays(&child, &roster) => {
                    let message = format!(
                        "its document has left, and is not pruned; `espalier delete {}` retires it",
                        child.owner.name
                    );
                    SyncReport { message, ..SyncReport::new(&child.owner) }
                }
                _ if !has_applied(pruner) || !has_applied(&expansion.root) => SyncReport::skipped(
                    &child.owner,
                    format!("it is retired once Sync {pruner} and the root have applied this revision"),
                ),
                (Ok(mut leaving), None) => {
                    let newest = (expansion.clone(), roster.clone());
                    let newest = Box::new(move || std::future::ready(newest.clone()).boxed());
                    let outside =
                        self.resolver.siblings_of(&expansion.nodes[&expansion.root].sync, &self.tenant, &leaving.ctx);
                    leaving.ctx.siblings = Some(Arc::new(TreeSiblings { newest, outside: Some(outside) }));
                    due.push(leaving);
                    continue;
                }
            };
            reports.push(SyncReport { parent: Some(child.parent.to_string()), ..report });
        }
        keep_with_ancestors(&mut due, &roster);
        self.hold(&mut due, expansion, &roster).await;
        reports.extend(self.finalize(due, &roster, how).await?);
        Ok(reports)
    }

    /// Opens each child's ledger. A child that has none, or is now another tree's, leaves the roster.
    async fn open(
        &self,
        children: Vec<Enrolled>,
        how: Finalization,
    ) -> Result<Vec<(Enrolled, Result<Leaving, SyncError>)>, SyncError> {
        let open = |child: Enrolled| async move { (self.open_one(&child).await.transpose(), child) };
        let (mut opened, mut gone) = (Vec::new(), Vec::new());
        for (leaving, child) in all(children, open).await {
            match leaving {
                Some(leaving) => opened.push((child, leaving)),
                None => gone.push(child.owner),
            }
        }
        if !gone.is_empty() && how == Finalization::Now {
            self.store.edit_roster(|roster| gone.iter().for_each(|owner| forget(roster, owner))).await?;
        }
        Ok(opened)
    }

    async fn open_one(&self, child: &Enrolled) -> Result<Option<Leaving>, SyncError> {
        let start = Some(self.cluster.clone());
        let cluster = self.resolver.cluster_at(start, &child.cluster, None, self.tenant.as_ref()).await?;
        // A tenant can write its own roster and ledgers, and must reach nothing by that which its account cannot.
        if self.tenant.as_ref().is_some_and(|tenant| tenant.namespace != child.owner.namespace) {
            return Ok(None);
        }
        let stored = Store::new(&cluster, &child.owner).load(None).await?;
        let settings = &stored.ledger.root.settings;
        if !stored.exists() || settings.lineage.as_ref().is_none_or(|it| it.root != self.root) {
            return Ok(None);
        }
        let mut ctx = self.resolver.context_of_ledger(&cluster, &stored.ledger.root);
        if let Some(tenant) = self.tenant.as_ref().filter(|_| child.cluster.is_empty()) {
            ctx.target = cluster
                .as_service_account(&tenant.namespace, settings.service_account_name.as_deref().unwrap_or("default"));
        }
        // No document is left that could end a suspension.
        ctx.policy = Arc::new(Policy { suspend: false, ..Policy::clone(&ctx.policy) });
        let ctx = SyncContext {
            options: self.options.clone(),
            cancel: self.cancel.clone(),
            is_tenant: self.tenant.is_some(),
            ..ctx
        };
        Ok(Some(Leaving { child: child.clone(), ctx, ledger: stored.ledger }))
    }

    /// Holds the deletions of what a generator no longer yields, and of all if too much of the tree would go.
    async fn hold(&self, due: &mut [Leaving], expansion: &Expansion, roster: &Roster) {
        let new: Vec<_> = due.iter().filter(|it| !it.child.is_leaving).map(|it| it.ctx.clone()).collect();
        let count = |ctx: SyncContext| async move {
            let plan = Box::pin(engine::finalize(&ctx, Finalization::Preview)).await;
            // If the plan cannot be made, all that the child has may go.
            let known = ctx.cache.ledger().map_or(0, |stored| stored.ledger.entries.len());
            if plan.outcome == Outcome::Failed { known } else { plan.count(Action::Prune) + plan.count(Action::Hold) }
        };
        let going: usize = all(new, count).await.into_iter().sum();
        let mass = expansion.mass_hold(going);
        for Leaving { child, ctx, .. } in due {
            if !child.is_leaving {
                child.hold = expansion.dropped(child, roster).or(mass.clone());
            }
            ctx.options.hold.clone_from(&child.hold);
        }
    }

    /// Finalizes the deepest first, since a parent may have given its children their namespace and rights.
    async fn finalize(
        &self,
        mut due: Vec<Leaving>,
        roster: &Roster,
        how: Finalization,
    ) -> Result<Vec<SyncReport>, SyncError> {
        let mut reports = Vec::new();
        if how == Finalization::Now && !due.is_empty() {
            let begin = |roster: &mut Roster| {
                due.iter().for_each(|it| roster.put(Enrolled { is_leaving: true, ..it.child.clone() }));
            };
            self.store.edit_roster(begin).await?;
        }
        let mut unfinished: Vec<Enrolled> = Vec::new();
        while let Some(deepest) = due.iter().map(|it| roster.ancestors(&it.child).count()).max() {
            let level: Vec<_> = due.extract_if(.., |it| roster.ancestors(&it.child).count() == deepest).collect();
            let waiting = &unfinished;
            let finalize = |Leaving { child, ctx, ledger }: Leaving| async move {
                let descendant = waiting.iter().find(|it| roster.ancestors(it).any(|it| *it == child.owner));
                let report = match descendant.filter(|_| ledger.entries.keys().any(may_serve_a_child)) {
                    Some(it) => SyncReport::skipped(
                        &child.owner,
                        format!("it is retired after Sync {}, which may need its objects", it.owner),
                    ),
                    None => Box::pin(engine::finalize(&ctx, how)).await.into_inner(),
                };
                (child, report)
            };
            for (child, mut report) in all(level, finalize).await {
                report.parent = Some(child.parent.to_string());
                if report.outcome != Outcome::Succeeded {
                    unfinished.push(child);
                } else if how == Finalization::Now {
                    self.store.edit_roster(|roster| forget(roster, &child.owner)).await?;
                    report.message = "it has left the source, and is retired".into();
                }
                reports.push(report);
            }
        }
        Ok(reports)
    }

    /// The controls of each child that is leaving. A retirement that waits for a person need not be tried until they change.
    pub async fn controls(&self, roster: &Roster) -> Vec<Option<crate::model::ledger::Controls>> {
        let read = |child: Enrolled| async move { (child.owner.clone(), self.open_one(&child).await.ok().flatten()) };
        let opened = all(roster.children.iter().filter(|it| it.is_leaving).cloned().collect(), read).await;
        let opened: BTreeMap<_, _> = opened.into_iter().collect();
        opened.into_values().map(|it| Some(it?.ledger.root.controls.clone())).collect()
    }
}

/// Removes a child, and gives its children to its parent.
fn forget(roster: &mut Roster, owner: &Owner) {
    let Some(gone) = roster.get(owner).cloned() else { return };
    roster.remove(owner);
    for child in roster.children.iter_mut().filter(|child| child.parent == *owner) {
        child.parent = gone.parent.clone();
        // It must not be deleted for having lost the ancestor that kept it.
        child.is_kept |= !gone.is_leaving;
    }
}

/// A child that keeps its objects keeps its descendants'. So does one that would have left their documents.
fn keep_with_ancestors(due: &mut [Leaving], roster: &Roster) {
    let keeping: BTreeMap<_, _> = (due.iter())
        .map(|it| {
            (
                it.child.owner.clone(),
                it.child.is_kept || it.child.keeps_objects || it.ledger.root.settings.keeps_on_delete(),
            )
        })
        .collect();
    for Leaving { child, ctx, .. } in due {
        let is_kept = child.is_kept || roster.ancestors(child).any(|ancestor| keeping.get(ancestor) == Some(&true));
        child.keeps_objects |= is_kept;
        if child.keeps_objects {
            ctx.policy = Arc::new(Policy { keep_objects: Some(true), ..Policy::clone(&ctx.policy) });
        }
    }
}

/// Finalizes the Sync of `ctx`, after its descendants if it is a tree's root. Its own report comes last.
pub async fn finalize(
    resolver: &SyncResolver,
    ctx: &SyncContext,
    tenant: Option<Tenant>,
    how: Finalization,
) -> Vec<SyncReport> {
    let root = &ctx.policy.owner;
    let mut reports = match Box::pin(retire_descendants(resolver, ctx, tenant, how)).await {
        Ok(reports) => reports,
        Err(problem) => return vec![SyncReport::failed(root, problem)],
    };
    let rank =
        |it: &&SyncReport| [Outcome::Failed, Outcome::Held, Outcome::Skipped].iter().position(|o| *o == it.outcome);
    let unfinished = reports.iter().filter(|it| rank(it).is_some() && how == Finalization::Now).min_by_key(rank);
    let own = match unfinished {
        Some(child) => {
            let how = if child.errors.is_empty() { child.outcome.to_string() } else { first_few(&child.errors, 3) };
            let message = format!(
                "it is deleted after its child {}: {how}; `espalier status {} {}` says more",
                child.name,
                child.name,
                child.place()
            );
            SyncReport::skipped(root, message)
        }
        None => engine::finalize(ctx, how).await.into_inner(),
    };
    reports.push(own);
    reports
}

async fn retire_descendants(
    resolver: &SyncResolver,
    ctx: &SyncContext,
    tenant: Option<Tenant>,
    how: Finalization,
) -> Result<Vec<SyncReport>, SyncError> {
    let root = ctx.policy.owner.clone();
    let store = Store::new(&ctx.state_cluster, &root);
    let roster = store.roster().await?;
    if roster.children.is_empty() {
        return Ok(Vec::new());
    }
    let Some(own) = store.root().await? else { return Ok(Vec::new()) };
    // The root's own finalization says why it waits.
    if ctx.obstacle_to_deletion(&own).is_some() {
        return Ok(Vec::new());
    }
    if how == Finalization::Now {
        // This stops a daemon from running the children, and from making them again.
        store.edit(|root| Ok(root.controls.retiring = true)).await?;
    }
    let options = ctx.options.clone();
    let retirement = Retirement {
        resolver: resolver.clone(),
        tenant,
        cluster: ctx.state_cluster.clone(),
        store,
        root,
        options,
        cancel: ctx.cancel.clone(),
    };
    let (mut reports, mut due) = (Vec::new(), Vec::new());
    for (child, opened) in retirement.open(roster.children.clone(), how).await? {
        match opened {
            Ok(mut leaving) => {
                leaving.child.keeps_objects |= ctx.policy.keeps_on_delete(&own.settings);
                due.push(leaving);
            }
            Err(problem) => reports.push(SyncReport::failed(&child.owner, problem)),
        }
    }
    keep_with_ancestors(&mut due, &roster);
    reports.extend(retirement.finalize(due, &roster, how).await?);
    Ok(reports)
}
