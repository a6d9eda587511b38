//! Retires the children that have left the source, as their own tool would, under the usual holds.

use super::family::TreeSiblings;
use super::node::Expansion;
use crate::cluster::Cluster;
use crate::cluster::ledger::Store;
use crate::engine::operation::all;
use crate::engine::{self, Finalization, Options, SyncContext};
use crate::model::ledger::Ledger;
use crate::model::roster::{Enrolled, Roster};
use crate::model::{Action, ObjectId, Outcome, Owner, Policy, SyncError, SyncReport};
use crate::plan::prune::may_serve_a_child;
use crate::resolve::SyncResolver;
use crate::source::Tenant;
use std::collections::{BTreeMap, BTreeSet};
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
    /// For each child.
    pub timeout: std::time::Duration,
    pub cancel: CancellationToken,
}

/// A child that is to be retired, and still has its ledger.
struct Leaving {
    child: Enrolled,
    ctx: SyncContext,
    ledger: Arc<Ledger>,
}

impl Retirement {
    /// A report for each child that the tree lacks. Those whose `pruner` has applied this revision are retired.
    pub async fn run(
        &self,
        expansion: &Arc<Expansion>,
        has_applied: &(dyn Fn(&Owner) -> bool + Sync),
        how: Finalization,
    ) -> Result<Vec<SyncReport>, SyncError> {
        let mut roster = self.store.roster().await?;
        let broken = expansion.nodes.values().find(|node| node.has_failed()).map(super::Node::owner);
        let missing = expansion.missing(&roster).cloned().collect();
        let (mut departed, mut reports) = self.open(missing, &mut roster, how).await?;
        let roster = Arc::new(roster);
        let report = |child: &Enrolled, outcome, message| {
            child.placed(SyncReport { outcome, message, ..SyncReport::new(&child.owner) })
        };
        if let Some(broken) = broken {
            let message = format!("it is neither run nor retired while {broken:#} cannot be rendered");
            reports.extend(departed.iter().map(|it| report(&it.child, Outcome::Skipped, message.clone())));
            return Ok(reports);
        }
        for Leaving { child, .. } in departed.extract_if(.., |it| expansion.stays(&it.child, &roster)) {
            let name = &child.owner.name;
            let message = format!("its document has left, and is not pruned; `espalier delete {name}` retires it");
            reports.push(report(&child, Outcome::Succeeded, message));
        }
        let with_new_owner = async |leaving: Leaving| (gated_new_owner(&leaving, expansion).await, leaving);
        for (new_owner, leaving) in all(std::mem::take(&mut departed), with_new_owner).await {
            match new_owner.filter(|_| how == Finalization::Now) {
                Some(new_owner) => {
                    let message =
                        format!("it is retired once {new_owner:#} is promoted, and has taken its objects over");
                    reports.push(report(&leaving.child, Outcome::Skipped, message));
                }
                None => departed.push(leaving),
            }
        }
        for Leaving { ctx, .. } in &mut departed {
            let outside = self.resolver.siblings_of(&expansion.nodes[&expansion.root].sync, &self.tenant, ctx);
            ctx.siblings = Some(Arc::new(TreeSiblings::fixed(expansion, &roster, Some(outside))));
        }
        keep_with_ancestors(&mut departed, &roster, &|owner| !expansion.nodes.contains_key(owner));
        let is_due = |it: &Leaving| has_applied(expansion.pruner(&it.child, &roster)) && has_applied(&expansion.root);
        let (mut due, early): (Vec<_>, Vec<_>) = departed.into_iter().partition(is_due);
        if due.iter().any(|it| !it.child.is_leaving) {
            let going = count(due.iter().chain(&early).map(|it| it.ctx.clone()).collect()).await;
            for Leaving { child, .. } in due.iter_mut().filter(|it| !it.child.is_leaving) {
                child.hold = expansion.hold_of(child, &roster, going);
            }
        }
        for Leaving { child, .. } in early {
            let pruner = expansion.pruner(&child, &roster);
            let message = format!("it is retired once {pruner:#} and the root have applied this revision");
            reports.push(report(&child, Outcome::Skipped, message));
        }
        reports.extend(self.finalize(due, &roster, &reports, how).await?);
        Ok(reports)
    }

    /// Retires the descendants of `owner`, which is being deleted. `prepare` has the last word on each.
    pub(super) async fn run_below(
        &self,
        owner: &Owner,
        mut roster: Roster,
        prepare: &(dyn Fn(&mut Enrolled, &mut SyncContext) + Sync),
        how: Finalization,
    ) -> Result<Vec<SyncReport>, SyncError> {
        let descendants = roster.descendants(owner).cloned().collect();
        let (mut due, mut reports) = self.open(descendants, &mut roster, how).await?;
        due.iter_mut().for_each(|it| prepare(&mut it.child, &mut it.ctx));
        // Whoever deletes a child by name means it, whatever its document said.
        roster.children.iter_mut().filter(|it| it.owner == *owner).for_each(|it| {
            *it = Enrolled::new(it.owner.clone(), it.parent.clone());
        });
        let going: BTreeSet<_> = roster.descendants(owner).map(|it| &it.owner).chain([owner]).collect();
        keep_with_ancestors(&mut due, &roster, &|it| going.contains(it));
        reports.extend(self.finalize(due, &roster, &reports, how).await?);
        Ok(reports)
    }

    /// Opens each child's ledger, or reports why not. A child that has none, or is now another tree's, leaves the roster.
    async fn open(
        &self,
        children: Vec<Enrolled>,
        roster: &mut Roster,
        how: Finalization,
    ) -> Result<(Vec<Leaving>, Vec<SyncReport>), SyncError> {
        let open = |child: Enrolled| async move { (self.open_one(&child).await, child) };
        let mut opened = Vec::new();
        let mut failed = Vec::new();
        let mut gone = Vec::new();
        for (leaving, child) in all(children, open).await {
            match leaving {
                Ok(Some(leaving)) => opened.push(leaving),
                Ok(None) => gone.push(child.owner),
                Err(problem) => {
                    let mut report = child.placed(SyncReport::failed(&child.owner, problem));
                    if !child.cluster.is_empty() {
                        let root @ Owner { namespace, name, .. } = &self.root;
                        let forget = format!("espalier approve {name} -n {namespace} --forget {}", child.owner.name);
                        report.message =
                            format!("if its cluster is gone for good, have {root:#} forget it: run `{forget}`");
                    }
                    failed.push(report);
                }
            }
        }
        let forget = |roster: &mut Roster| gone.iter().for_each(|owner| roster.forget(owner));
        if !gone.is_empty() && how == Finalization::Now {
            self.store.edit_roster(forget).await?;
        }
        forget(roster);
        for Leaving { child, .. } in &mut opened {
            *child = roster.get(&child.owner).unwrap_or(child).clone();
        }
        Ok((opened, failed))
    }

    /// The cluster that has the child's ledger. `None` if the tree has no business with that.
    pub async fn cluster_of(&self, child: &Enrolled) -> Result<Option<Cluster>, SyncError> {
        let start = Some(self.cluster.clone());
        let cluster = self.resolver.cluster_at(start, &child.cluster, None, self.tenant.as_ref()).await?;
        // A tenant can write its own roster and ledgers, and must reach nothing by that which its account cannot.
        Ok(self.tenant.as_ref().is_none_or(|tenant| tenant.namespace == child.owner.namespace).then_some(cluster))
    }

    async fn open_one(&self, child: &Enrolled) -> Result<Option<Leaving>, SyncError> {
        let Some(cluster) = self.cluster_of(child).await? else { return Ok(None) };
        let stored = Store::new(&cluster, &child.owner).load(None).await?;
        let settings = &stored.ledger.root.settings;
        if !stored.exists() || settings.lineage.as_ref().is_none_or(|it| it.root != self.root) {
            return Ok(None);
        }
        let mut ctx = self.resolver.context_of_ledger(&cluster, &stored.ledger.root);
        if let Some((namespace, name)) = &child.account {
            ctx.target = cluster.as_service_account(namespace, name);
        }
        if let Some(tenant) = self.tenant.as_ref().filter(|_| !cluster.is_by_kubeconfig_secret()) {
            ctx.target = cluster
                .as_service_account(&tenant.namespace, settings.service_account_name.as_deref().unwrap_or("default"));
        }
        // No document is left that could end a suspension.
        ctx.policy = Arc::new(Policy { suspend: false, timeout: self.timeout, ..Policy::clone(&ctx.policy) });
        let ctx = SyncContext {
            options: self.options.clone(),
            cancel: self.cancel.clone(),
            is_tenant: self.tenant.is_some(),
            ..ctx
        };
        Ok(Some(Leaving { child: child.clone(), ctx, ledger: stored.ledger }))
    }

    /// Finalizes the deepest first, since a parent may have given its children their namespace and rights.
    async fn finalize(
        &self,
        mut due: Vec<Leaving>,
        roster: &Roster,
        others: &[SyncReport],
        how: Finalization,
    ) -> Result<Vec<SyncReport>, SyncError> {
        let unread = others.iter().filter(|it| it.outcome == Outcome::Failed);
        let suspended = due.iter().filter(|it| it.ctx.suspension(&it.ledger.root).is_some());
        // An ancestor that cannot be read may keep its objects, and whoever suspends one means all below it.
        let obstacles: BTreeMap<_, _> = (unread.map(|it| (Owner::sync(&it.namespace, &it.name), "cannot be read")))
            .chain(suspended.map(|it| (it.child.owner.clone(), "is suspended")))
            .collect();
        let mut reports = Vec::new();
        due.retain_mut(|Leaving { child, ctx, .. }| {
            ctx.options.hold.clone_from(&child.hold);
            let obstacle = roster.ancestors(child).find_map(|it| obstacles.get_key_value(it));
            reports.extend(obstacle.map(|(ancestor, why)| {
                child.placed(SyncReport::skipped(&child.owner, format!("it is not retired while {ancestor:#} {why}")))
            }));
            obstacle.is_none()
        });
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
                // `approve` finds a set's Syncs through its ledger.
                let is_needed = ledger.root.settings.is_set || ledger.entries.keys().any(may_serve_a_child);
                let report = match descendant.filter(|_| is_needed) {
                    Some(it) => SyncReport::skipped(
                        &child.owner,
                        format!("it is retired after {:#}, which may need its objects", it.owner),
                    ),
                    None => Box::pin(engine::finalize(&ctx, how)).await.into_inner(),
                };
                (child, report)
            };
            for (child, report) in all(level, finalize).await {
                let mut report = child.placed(report);
                if report.outcome != Outcome::Succeeded {
                    unfinished.push(child);
                } else if how == Finalization::Now {
                    self.store.edit_roster(|roster| roster.forget(&child.owner)).await?;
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

/// A gated Sync that is to get some of the child's objects, and may never be let through. Nobody would then own them.
async fn gated_new_owner(Leaving { ctx, ledger, .. }: &Leaving, expansion: &Expansion) -> Option<Owner> {
    let place = ctx.target.address();
    let gated = expansion.nodes.values().filter(|it| it.sync.spec.promote_after.is_some() && it.reading.place == place);
    for node in gated {
        let is_claimed = |id: &&ObjectId| node.content().is_some_and(|content| content.ids.contains(id));
        let Some(id) = ledger.entries.keys().find(is_claimed) else { continue };
        let theirs = Store::new(&ctx.state_cluster, &node.owner()).load(None).await;
        if !theirs.is_ok_and(|stored| stored.ledger.entries.contains_key(id)) {
            return Some(node.owner());
        }
    }
    None
}

/// The number of objects that the children would delete.
async fn count(children: Vec<SyncContext>) -> usize {
    let count = |ctx: SyncContext| async move {
        let plan = Box::pin(engine::finalize(&ctx, Finalization::Preview)).await;
        match plan.outcome {
            // With no plan, all that the child has may go.
            Outcome::Failed | Outcome::Skipped => ctx.cache.ledger().map_or(0, |stored| stored.ledger.entries.len()),
            _ => plan.count(Action::Prune) + plan.count(Action::Hold),
        }
    };
    all(children, count).await.into_iter().sum()
}

/// A child that keeps its objects keeps its descendants'. So does one whose document would have stayed.
fn keep_with_ancestors(due: &mut [Leaving], roster: &Roster, has_left: &(dyn Fn(&Owner) -> bool + Sync)) {
    let is_kept = |it: &Enrolled| it.is_kept || it.keeps_objects || it.outlives_parent && has_left(&it.parent);
    let by_ledger = due.iter().filter(|it| it.child.keeps_objects || it.ledger.root.settings.keeps_on_delete());
    let by_roster = roster.children.iter().filter(|it| has_left(&it.owner) && is_kept(it));
    let keeping: BTreeSet<_> = by_ledger.map(|it| &it.child).chain(by_roster).map(|it| it.owner.clone()).collect();
    for Leaving { child, ctx, .. } in due {
        child.keeps_objects = is_kept(child) || roster.ancestors(child).any(|it| keeping.contains(it));
        if child.keeps_objects {
            ctx.policy = Arc::new(Policy { keep_objects: Some(true), ..Policy::clone(&ctx.policy) });
        }
    }
}
