//! What happens to a Sync's objects when the Sync is deleted.

use super::status::{self, Finding};
use super::{FINALIZER, Syncs, parse, publish};
use crate::api::status::{HELD, ObjectReference, State, SyncStatus, reason_for};
use crate::api::sync::{Mode, Sync, SyncSpec};
use crate::cluster::Event;
use crate::cluster::ledger::Store;
use crate::controllers::removal;
use crate::controllers::resource::{Pause, ResourceHandle, spec_of};
use crate::engine::{self, Finalization, Options, SyncContext};
use crate::model::error::first_few;
use crate::model::ledger::{LedgerRoot, Settings, Wait};
use crate::model::report::{Mark, Synopsis};
use crate::model::{Code, ObjectId, Outcome, Owner, Policy, SyncError, SyncReport};
use crate::resolve::{ScopedSync, tree};
use chrono::Utc;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio_util::sync::CancellationToken;

/// Remembers `--cascade=orphan` for another replica, or for after a restart.
const ORPHANING: &str = "espalier.dev/orphaning";

/// How often to try to release kept objects before leaving our label and annotation on them.
const RELEASE_TRIES: u32 = 4;

/// How long an object may take to go before the status names it.
const FINALIZER_TIMEOUT: Duration = Duration::from_secs(3);

/// Nothing tells the finalizer of `espalier resume` or `espalier approve`, so it asks again at least this often.
const MAX_PAUSE: Duration = Duration::from_secs(5);

/// While the deletion waits, the objects' health is read about once a minute.
const TRIES_PER_HEALTH: u32 = 12;

enum Step {
    Done,
    /// Remove the finalizer without deleting or releasing anything, for this reason.
    Abandon(String),
    Blocked(Box<SyncReport>),
}

impl Syncs {
    pub(super) async fn finalize(&self, handle: &ResourceHandle, cancel: &CancellationToken) {
        // A namespace's deletion may take the ledger before it reaches the Sync.
        let remembered = self.manager.cache(&handle.owner).and_then(|cache| cache.ledger());
        self.manager.remove(&handle.owner).await;
        let generation = handle.live().metadata.generation;
        let sync = Arc::new(for_finalizing(handle));
        let mut scoped = ScopedSync { sync, tenant: self.tenancy.of(&handle.owner.namespace), cache: Arc::default() };
        let row = self.manager.status_store().register_deleting(&handle.owner, scoped.cache.clone());
        let mut pause = Pause::default();
        let mut logged = String::new();
        for tries in 1.. {
            let began = Instant::now();
            // A blocked deletion may be requested again, this time with `--cascade=orphan`.
            match cancel.run_until_cancelled(orphans_its_objects(handle)).await {
                Some(true) => Arc::make_mut(&mut scoped.sync).spec.keep_objects = Some(true),
                Some(false) => {}
                None => return,
            }
            let step = self.step(handle, &scoped, tries, cancel).await;
            let is_over = async {
                match step {
                    Step::Done => {}
                    Step::Abandon(why) => {
                        let known = remembered.iter().flat_map(|stored| stored.ledger.entries.keys().cloned());
                        self.name_what_is_left(handle, &why, known.collect()).await;
                    }
                    Step::Blocked(report) => {
                        let finding = obstacle(&report);
                        if let Ok(cluster) = self.manager.resolver().state_cluster(&scoped).await {
                            row.set_clusters([&cluster; 2]);
                        }
                        row.publish_deleting(*report, began.elapsed());
                        if std::mem::replace(&mut logged, finding.message.clone()) != logged {
                            tracing::warn!(sync = %handle.owner, "its deletion waits: {logged}");
                        }
                        // The finding says more than the remarks, such as how to go on.
                        let mut synopsis = self.synopsis(&handle.owner);
                        if let Some(Synopsis { marks, remarks, .. }) = &mut synopsis {
                            remarks.clear();
                            marks.extend((!marks.contains(&Mark::Deleting)).then_some(Mark::Deleting));
                        }
                        let write = |status: &mut SyncStatus| {
                            status.observed_generation = generation;
                            finding.write_unapplied(status, Utc::now());
                            synopsis.iter().for_each(|synopsis| status.set_synopsis(synopsis));
                        };
                        publish(handle, &finding, write).await;
                        pause.take(MAX_PAUSE).await;
                        return false;
                    }
                }
                handle.drop_finalizer(FINALIZER).await;
                true
            };
            if cancel.run_until_cancelled(is_over).await != Some(false) {
                return;
            }
        }
    }

    async fn step(&self, handle: &ResourceHandle, scoped: &ScopedSync, tries: u32, cancel: &CancellationToken) -> Step {
        let spec = &scoped.sync.spec;
        let failed = |problems: &[SyncError]| {
            if Policy::of_sync(&scoped.sync).keeps_on_delete(&Settings::default()) && tries >= RELEASE_TRIES {
                return Step::Abandon(format!("they could not be released: {}", first_few(problems, 3)));
            }
            Step::Blocked(Box::new(SyncReport::failed(&handle.owner, problems)))
        };
        if spec.mode == Mode::Observe {
            return Step::Done;
        }
        match cancel.run_until_cancelled(removal::namespace_or_crd(handle)).await {
            Some(Ok(None)) => {}
            Some(Ok(Some(cause))) => return Step::Abandon(format!("{cause} is being deleted")),
            Some(Err(problem)) => return failed(&[problem]),
            None => return failed(&[]),
        }
        let ctx = match self.manager.resolver().context(scoped).await {
            Ok(ctx) => SyncContext {
                cancel: cancel.clone(),
                options: Options { finalizer_timeout: Some(FINALIZER_TIMEOUT), ..ctx.options },
                ..ctx
            },
            // The Sync never ran, as when it names a kubeconfig that it may not use.
            Err(problem) if problem.code != Code::Cluster && handle.status::<SyncStatus>().revision.is_none() => {
                return Step::Done;
            }
            Err(problem) => return failed(&[problem]),
        };
        // The ledger of that name may be one that this resource was refused for.
        let root = Store::new(&ctx.state_cluster, &handle.owner).root().await;
        let is_anothers =
            |root: &LedgerRoot| !root.history.is_empty() && root.settings.is_set != (self.kind == "SyncSet");
        match root {
            Ok(root) if root.as_ref().is_some_and(is_anothers) => return Step::Done,
            Ok(_) => {}
            Err(problem) => return failed(&[problem]),
        }
        let report = tree::finalize(self.manager.resolver(), &ctx, scoped.tenant.clone(), Finalization::Now)
            .await
            .pop()
            .unwrap_or_default();
        match report.outcome {
            Outcome::Succeeded => Step::Done,
            Outcome::Failed if report.errors.iter().any(|error| error.code == Code::NotFound) => Step::Done,
            Outcome::Failed => failed(&report.errors),
            Outcome::Held => Step::Blocked(Box::new(report)),
            Outcome::Skipped => {
                cancel.run_until_cancelled(Box::pin(note_the_wait(&ctx, tries))).await;
                Step::Blocked(Box::new(report))
            }
        }
    }

    async fn name_what_is_left(&self, handle: &ResourceHandle, why: &str, mut left: BTreeSet<ObjectId>) {
        let owner = &handle.owner;
        if let Ok(stored) = Store::new(&handle.cluster, owner).load(None).await {
            left.extend(stored.ledger.entries.keys().cloned());
        }
        let SyncStatus { resources, resource_count, .. } = handle.status();
        left.extend(resources.iter().map(ObjectReference::id));
        let count = resource_count.and_then(|count| count.try_into().ok()).unwrap_or(0).max(left.len());
        // Name objects outside the Sync's namespace first, since they outlive it.
        let (near, far): (Vec<_>, Vec<_>) = left.iter().partition(|id| id.namespace == owner.namespace);
        let naming = |most| {
            let named = first_few(far.iter().chain(&near), most);
            format!("{owner:#} is gone and has deleted none of its {count} objects, since {why}: {named}")
        };
        tracing::warn!("{}", naming(1000));
        let event =
            Event { namespace: self.tenancy.namespace.clone(), ..handle.event(true, "ObjectsLeft", naming(12)) };
        handle.cluster.post(&event).await;
    }
}

async fn orphans_its_objects(handle: &ResourceHandle) -> bool {
    if handle.is_orphaning().await {
        handle.annotate(ORPHANING, "true").await;
    }
    handle.live().metadata.annotation(ORPHANING) == Some("true")
}

fn obstacle(report: &SyncReport) -> Finding {
    let (reason, message) = match report.outcome {
        Outcome::Held => (HELD, format!("{}, or set keepObjects: true", status::held(report))),
        Outcome::Skipped => ("DeletionPending", report.message.clone()),
        _ => {
            let why = first_few(&report.errors, 3);
            (reason_for(Code::Prune), format!("{why}. To leave the objects running instead, set keepObjects: true"))
        }
    };
    Finding::new(State::False, reason, message)
}

/// Records the wait and `suspend` in the ledger and refreshes health, since no pass runs any more to do so.
async fn note_the_wait(ctx: &SyncContext, tries: u32) {
    let waiting = Some(Wait::Deletion);
    let suspend = ctx.policy.suspend;
    let is_noted = |root: &LedgerRoot| (&root.waiting, root.settings.suspend) == (&waiting, suspend);
    let note = |root: &mut LedgerRoot| {
        root.waiting = waiting.clone();
        root.settings.suspend = suspend;
        Ok(())
    };
    let noting = async {
        if ctx.cache.ledger().is_some_and(|stored| !is_noted(&stored.ledger.root)) {
            Store::new(&ctx.state_cluster, &ctx.policy.owner).edit(note).await?;
        }
        if tries % TRIES_PER_HEALTH == 1 { engine::renew_health(ctx).await } else { Ok(()) }
    };
    if let Err(problem) = noting.await {
        tracing::debug!(sync = %ctx.policy.owner, "the wait is not shown in full: {problem}");
    }
}

/// The Sync; or, if it is invalid, those of its fields that decide a deletion.
fn for_finalizing(handle: &ResourceHandle) -> Sync {
    const FIELDS: [&str; 7] =
        ["cluster", "serviceAccountName", "keepObjects", "prune", "deletePersistentVolumeClaims", "mode", "suspend"];
    let live = handle.live();
    let Owner { namespace, name, .. } = handle.owner.clone();
    parse(&handle.resource.kind, &handle.owner, &live).unwrap_or_else(|_| {
        let spec = spec_of(&live);
        let fields = FIELDS.into_iter().filter_map(|field| Some((field, spec.get(field)?.clone())));
        let spec = serde_json::from_value(Value::from_iter(fields.chain([("source", json!({}))])));
        // If even these fields are unreadable, nothing may be touched.
        Sync { namespace, name, spec: spec.unwrap_or(SyncSpec { mode: Mode::Observe, ..SyncSpec::default() }) }
    })
}
