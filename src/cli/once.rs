//! `sync --once`: one pass of each Sync, side by side, as far as `dependsOn` lets them.

use super::context::interruption;
use super::loader::{Loaded, Loader};
use super::progress::Meter;
use super::{Context, Exit, Failure, view};
use crate::api::sync::Sync;
use crate::cluster::ledger::Store;
use crate::daemon::StatusStore;
use crate::engine::{self, Announcer, Options, Progress, Proof, SyncContext, Wanted};
use crate::model::schedule::Windows;
use crate::model::{Code, Outcome, Owner, Prerequisite, Report, SyncError, SyncReport};
use crate::notify::Notifier;
use crate::plan::dependency;
use crate::resolve::{ScopedSync, SyncResolver};
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;
use tokio::sync::{Semaphore, watch};
use tokio_util::sync::CancellationToken;

/// Each pass holds its manifests in memory.
pub const SYNCS_AT_ONCE: usize = 32;

struct Run {
    resolver: SyncResolver,
    notifier: Notifier,
    roster: Vec<Arc<Sync>>,
    options: Options,
    cancel: CancellationToken,
    turns: Semaphore,
    /// How far each Sync of this run has come.
    stages: HashMap<Owner, watch::Sender<Stage>>,
}

#[derive(Clone, Copy, Default)]
struct Stage {
    is_applied: bool,
    outcome: Option<Outcome>,
}

pub async fn run(loader: &Loader, options: Options, context: &Context) -> Result<Exit, Failure> {
    let Loaded { chosen, roster } = loader.load_some()?;
    let resolver = context.resolver();
    resolver.set_roster(roster.clone());
    loader.share_config(&resolver);
    let is_served = |sync: &Sync| sync.spec.class == loader.class();
    let served = chosen.iter().filter(|sync| is_served(sync));
    let run = Arc::new(Run {
        notifier: Notifier::new(resolver.clone(), StatusStore::default()),
        resolver,
        roster,
        // Syncs that share a repository share one answer from it, and so one commit.
        options: Options { asked_since: Some(Instant::now()), ..options },
        cancel: interruption()?,
        turns: Semaphore::new(SYNCS_AT_ONCE),
        stages: served.map(|sync| (sync.owner(), watch::Sender::default())).collect(),
    });
    let passes = chosen.iter().map(async |sync| match is_served(sync) {
        true => run.clone().spawn(sync.clone()).await,
        false => of_another_class(sync),
    });
    let report = Report { syncs: futures::future::join_all(passes).await };
    let printed = view::print_passes(&report, context.output, &|held| {
        let approve = context.approve_command(held);
        format!("run `{approve}` and sync again; or pass --allow-prune, or --allow-prune=data where data would go")
    });
    run.notifier.flush().await;
    printed?;
    let mut own = chosen.iter().zip(&report.syncs).filter(|(sync, _)| is_served(sync)).peekable();
    Ok(if own.peek().is_none() { Exit::Skipped } else { Exit::of(own.map(|(_, report)| report)) })
}

pub fn of_another_class(sync: &Sync) -> SyncReport {
    let message = match sync.spec.class.as_str() {
        "" => "it has no class; leave out --class to serve it".into(),
        class => format!("its class is {class}; pass --class {class} to serve it"),
    };
    SyncReport { outcome: Outcome::Skipped, message, ..SyncReport::new(&sync.owner()) }
}

/// Connects, and reads what the Sync refers to.
pub async fn job_for(resolver: &SyncResolver, sync: &Arc<Sync>) -> Result<SyncContext, SyncError> {
    tokio::time::timeout(sync.spec.timeout(), resolver.context(&standing_of(sync))).await.unwrap_or_else(|_| {
        Err(SyncError::new(Code::Timeout, "timed out while connecting to the cluster; check it with `kubectl version`"))
    })
}

fn standing_of(sync: &Arc<Sync>) -> ScopedSync {
    ScopedSync { sync: sync.clone(), tenant: None, cache: Arc::default() }
}

impl Run {
    async fn spawn(self: Arc<Self>, sync: Arc<Sync>) -> SyncReport {
        let (owner, scoped, run) = (sync.owner(), standing_of(&sync), self.clone());
        let crashed = |_| Err(SyncError::new(Code::Other, "the pass crashed; please report this, and run it again"));
        let passed = tokio::spawn(async move { run.pass(&sync).await }).await.unwrap_or_else(crashed);
        let mut report = passed.unwrap_or_else(|problem| SyncReport::failed(&owner, problem));
        report.context = scoped.sync.spec.cluster.as_ref().and_then(|cluster| cluster.context.clone());
        self.notifier.passed(&scoped, &report);
        if let Some(stage) = self.stages.get(&owner) {
            stage.send_modify(|stage| stage.outcome = Some(report.outcome));
        }
        report
    }

    async fn pass(&self, sync: &Arc<Sync>) -> Result<SyncReport, SyncError> {
        let (meter, mut options) = (Arc::new(Meter::new(&sync.name)), self.options.clone());
        let (shown, stage) = (meter.clone().listener(), self.stages.get(&sync.owner()).cloned());
        let listener = Arc::new(move |progress: Progress<'_>| match progress {
            Progress::Applied => stage.iter().for_each(|stage| stage.send_modify(|stage| stage.is_applied = true)),
            progress if let Some(shown) = &shown => shown(progress),
            _ => {}
        });
        loop {
            let ready = self.cancel.run_until_cancelled(async {
                let ctx = job_for(&self.resolver, sync).await?;
                self.notifier.recall(&standing_of(sync), &ctx).await;
                if !sync.spec.depends_on.is_empty() && self.must_wait(&ctx).await? {
                    let since = options.asked_since.unwrap_or_else(Instant::now);
                    match Box::pin(self.await_dependencies(sync, &ctx, since, &meter)).await {
                        Ok(proved) => options.proved = Some(proved),
                        Err(problem) => options.obstacle = Some(problem),
                    }
                }
                Ok::<_, SyncError>((ctx, self.turns.acquire().await))
            });
            let interrupted = || Err(SyncError::new(Code::Cancelled, "interrupted before the pass began"));
            let (ctx, _turn) = ready.await.unwrap_or_else(interrupted)?;
            let (cancel, began) = (self.cancel.clone(), Instant::now());
            let report = engine::sync(&SyncContext {
                options: options.clone(),
                cancel,
                progress: Some(listener.clone()),
                ..ctx
            })
            .await;
            if !options.proved.take().is_some_and(|proved| report.is_past(&proved)) {
                return Ok(report);
            }
            options.asked_since = Some(began);
        }
    }

    /// A closed window ends the run of this Sync, so there is nothing to wait for then either.
    async fn must_wait(&self, ctx: &SyncContext) -> Result<bool, SyncError> {
        let policy = &ctx.policy;
        if !self.options.ignore_windows && Windows::new(&policy.windows)?.closed(chrono::Utc::now()).is_some() {
            return Ok(false);
        }
        let root = Store::new(&ctx.home, &policy.owner).root().await?;
        Ok(engine::awaits_dependencies(policy, root.as_ref().map(|root| &root.controls)))
    }

    /// The revision that they are ready for.
    async fn await_dependencies(
        &self,
        sync: &Sync,
        ctx: &SyncContext,
        since: Instant,
        meter: &Meter,
    ) -> Result<String, SyncError> {
        for Prerequisite { owner: other, needs_health } in sync.dependencies() {
            meter.say(&format!("waiting for Sync {other}"));
            let Some(stage) = self.stages.get(&other) else { continue };
            // That pass has a deadline of its own.
            let is_enough = |stage: &Stage| stage.is_applied && !needs_health;
            let has_failed = async {
                let mut stages = stage.subscribe();
                let reached = stages.wait_for(|stage| stage.outcome.is_some() || is_enough(stage)).await;
                reached.is_ok_and(|stage| stage.outcome == Some(Outcome::Failed) && needs_health)
            };
            if Announcer::of_dependency(ctx, &other).during(has_failed).await {
                return Err(SyncError::new(Code::Dependency, format!("it depends on Sync {other}, which failed")));
            }
        }
        let deadline = Instant::now() + sync.spec.timeout();
        let proof = &Proof::new(ctx, Some(ctx.manifests.head(since, deadline).await?), deadline);
        for Prerequisite { owner, needs_health } in sync.dependencies() {
            let theirs = match self.roster.iter().find(|known| known.owner() == owner) {
                Some(known) if known.spec.cluster != sync.spec.cluster => job_for(&self.resolver, known).await?,
                _ => ctx.clone(),
            };
            // No later pass of this run will change what one that has ended lacks.
            let is_over = self.stages.get(&owner).is_some_and(|stage| stage.borrow().outcome.is_some());
            if is_over && let Some(root) = Store::new(&theirs.home, &owner).root().await? {
                let unapplied = dependency::lacks_apply(&root).filter(|_| !needs_health);
                if let Some(lack) = proof.lack(&root).await.or(unapplied) {
                    return Err(SyncError::new(Code::Dependency, format!("it depends on Sync {owner}, but {lack}")));
                }
            }
            let ready = engine::await_ready(&theirs, Wanted { owner: &owner, needs_health, proof }, deadline);
            Announcer::of_dependency(ctx, &owner).during(ready).await?;
        }
        Ok(proof.revision())
    }
}
