//! Serves Gardener's ManagedResources.

mod adapter;
mod bundle;
mod checks;
mod context;
mod pods;
mod source;
mod status;
mod suspects;

use super::dispatch::Controller;
use super::removal;
use super::resource::{Pause, ResourceHandle, spec_of};
use crate::api::managed_resource::{Class, ClassAction, ManagedResourceSpec, OPERATION};
use crate::api::status::State;
use crate::cluster::Cluster;
use crate::cluster::ledger::Stored;
use crate::daemon::Manager;
use crate::engine::{self, Finalization, SyncContext};
use crate::model::owner::OwnerKind;
use crate::model::profile::Gardener;
use crate::model::{Code, Digest, Live, Outcome, SyncReport};
use adapter::ManagedAdapter;
use context::{ManagedContext, show};
use pods::PodWatches;
use source::{Fixed, Secrets};
use status::{Ending, Situation};
use std::sync::Arc;
use std::time::{Duration, Instant};
use tokio_util::sync::CancellationToken;

pub struct ManagedResources {
    class: Class,
    setting: Arc<ManagedContext>,
}

#[derive(Clone, Copy, PartialEq)]
pub struct ReconcileKey {
    action: ClassAction,
    has_finalizer: bool,
    /// Any change of the operation annotation starts a pass.
    operation: Option<Digest>,
}

impl Controller for ManagedResources {
    const KIND: OwnerKind = OwnerKind::ManagedResource;
    type ReconcileKey = ReconcileKey;

    fn reconcile_key(&self, live: &Live) -> Option<ReconcileKey> {
        let action = self.class.action(&live.metadata, spec_of(live)["class"].as_str().unwrap_or_default());
        let has_finalizer = live.metadata.finalizers.contains(&self.class.finalizer());
        let operation = live.metadata.annotation(OPERATION).map(|operation| Digest::of([operation]));
        (action != ClassAction::Leave).then_some(ReconcileKey { action, has_finalizer, operation })
    }

    async fn act(&self, handle: &Arc<ResourceHandle>, reconcile_key: ReconcileKey, cancel: &CancellationToken) {
        let live = handle.live();
        // Each of these two writes changes the reconcile key, so this is called again.
        if reconcile_key.operation == Some(Digest::of(["reconcile"])) {
            cancel.run_until_cancelled(handle.drop_annotation(OPERATION, "reconcile")).await;
            return;
        }
        if reconcile_key.action == ClassAction::Apply && !reconcile_key.has_finalizer {
            cancel.run_until_cancelled(handle.add_finalizer(&self.class.finalizer())).await;
            return;
        }
        let spec = serde_path_to_error::deserialize::<_, ManagedResourceSpec>(spec_of(&live));
        let remembered = self.setting.manager.cache(&handle.owner).and_then(|cache| cache.ledger());
        if reconcile_key.action != ClassAction::Apply || spec.is_err() {
            self.setting.manager.remove(&handle.owner).await;
        }
        match (reconcile_key.action, spec) {
            (ClassAction::Apply, Ok(spec)) => {
                let adapter = Arc::new(ManagedAdapter::new(&self.setting, handle, spec, live.metadata.generation));
                self.setting.manager.put(handle.owner.clone(), adapter.clone());
                cancel.run_until_cancelled(adapter.report()).await;
            }
            (ClassAction::Retire, Ok(spec)) => self.retire(handle, &spec, remembered, cancel).await,
            (ClassAction::Apply | ClassAction::Retire, Err(error)) => {
                let message = &format!("the spec cannot be read at {error}");
                let invalid = Situation::Unapplied { state: State::False, reason: "InvalidSpec", message };
                cancel.run_until_cancelled(show(handle, &invalid)).await;
            }
            (ClassAction::Ignore, _) => _ = cancel.run_until_cancelled(show(handle, &Situation::Ignored)).await,
            (ClassAction::Leave, _) => {}
        }
    }
}

impl ManagedResources {
    pub fn new(
        manager: &Manager,
        class: Class,
        target: Cluster,
        gardener: Gardener,
        agent_namespace: Option<String>,
    ) -> Self {
        let pods = PodWatches::new(&target);
        Self {
            class,
            setting: Arc::new(ManagedContext { manager: manager.clone(), target, gardener, pods, agent_namespace }),
        }
    }

    async fn retire(
        &self,
        handle: &ResourceHandle,
        spec: &ManagedResourceSpec,
        remembered: Option<Stored>,
        cancel: &CancellationToken,
    ) {
        let retiring = Situation::Retiring { keeps_objects: spec.keep_objects };
        cancel.run_until_cancelled(show(handle, &retiring)).await;
        let ctx =
            self.setting.context(handle, spec, true, Arc::new(Fixed::empty(Secrets::of(handle, spec))), Arc::default());
        // A namespace's deletion may take the ledger first, and the status lacks what a failed pass created.
        let entries = remembered.iter().flat_map(|stored| &stored.ledger.entries);
        let inherited =
            ctx.inherited.iter().cloned().chain(entries.map(|(id, it)| (id.clone(), it.version.clone()))).collect();
        let ctx = SyncContext { cancel: cancel.clone(), inherited, ..ctx };
        let mut pause = Pause::default();
        let row = self.setting.manager.status_store().register_deleting(&handle.owner, ctx.cache.clone());
        row.set_clusters([&ctx.state_cluster, &ctx.target]);
        while !cancel.is_cancelled() {
            let began = Instant::now();
            let report = match cancel.run_until_cancelled(removal::crd(handle)).await {
                None => return,
                Some(Ok(None)) => engine::finalize(&ctx, Finalization::Now).await.into_inner(),
                Some(Ok(Some(crd))) => {
                    let owner = &handle.owner;
                    tracing::warn!(
                        "ManagedResource {owner} is gone and has deleted nothing, since {crd} is being deleted"
                    );
                    cancel.run_until_cancelled(handle.drop_finalizer(&self.class.finalizer())).await;
                    return;
                }
                Some(Err(problem)) => SyncReport::failed(&handle.owner, problem),
            };
            let had_nothing = report.errors.iter().any(|error| error.code == Code::NotFound);
            if report.outcome == Outcome::Succeeded || had_nothing {
                cancel.run_until_cancelled(handle.drop_finalizer(&self.class.finalizer())).await;
                return;
            }
            row.publish_deleting(report.clone(), began.elapsed());
            let waiting = async {
                let message = match Ending::of(&report, |_| false) {
                    Ending::Deleting(lingering) => adapter::pending(&self.setting, &lingering).await,
                    Ending::Skipped(message) | Ending::Failed { message, .. } => message,
                    Ending::Applied => report.message.clone(),
                };
                show(handle, &Situation::deleting(&message)).await;
                pause.take(Duration::from_secs(5)).await;
            };
            cancel.run_until_cancelled(waiting).await;
        }
    }
}
