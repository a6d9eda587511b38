//! The adapter for one generation of a ManagedResource, and the task that turns its events into status.

use super::checks::{Checks, warnings_about};
use super::source::{Content, Fixed, Secrets};
use super::status::{Ending, Inventory, Situation};
use super::suspects::Suspects;
use super::{ManagedContext, show};
use crate::api::managed_resource::{ManagedResourceSpec, ManagedResourceStatus};
use crate::api::status::{ObjectReference, State};
use crate::cluster::ledger::Store;
use crate::cluster::locked;
use crate::controllers::resource::{Pause, ResourceHandle};
use crate::daemon::{Adapter, SyncEvent, Triggers};
use crate::engine::{ObjectCache, SyncContext};
use crate::model::error::first_few;
use crate::model::{Code, ObjectId, SyncError};
use futures::future::BoxFuture;
use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

/// Long enough for a repair to bring back a deleted object, and for a burst of events to end.
const SETTLING: Duration = Duration::from_millis(200);

pub struct ManagedAdapter {
    setting: Arc<ManagedContext>,
    handle: Arc<ResourceHandle>,
    spec: ManagedResourceSpec,
    generation: Option<i64>,
    /// The content of the newest context.
    content: Mutex<Option<Arc<Content>>>,
    ending: watch::Sender<Option<(Ending, Option<Arc<Content>>)>>,
    suspects: Arc<Suspects>,
    /// Held by whoever writes the status, so that an old pass's ending never follows a new pass's start.
    writing: tokio::sync::Mutex<()>,
}

impl Adapter for ManagedAdapter {
    fn triggers(&self) -> Triggers {
        let namespace = &self.handle.owner.namespace;
        let references =
            self.spec.secret_refs.iter().map(|secret| ObjectId::new("", "Secret", namespace, &secret.name));
        Triggers { references: references.collect(), ..Triggers::every(Duration::from_secs(3600)) }
    }

    fn context(&self, cache: Arc<ObjectCache>) -> BoxFuture<'_, Result<SyncContext, SyncError>> {
        Box::pin(self.new_context(cache))
    }

    fn on_event(&self, news: SyncEvent<'_>) {
        match news {
            SyncEvent::Passed(report) if report.errors.iter().any(|error| error.code == Code::Superseded) => {}
            SyncEvent::Passed(report) => {
                let content = locked(&self.content).clone();
                let ending = Ending::of(report, |id| content.as_ref().is_some_and(|it| it.bundle.releases(id)));
                self.ending.send_replace(Some((ending, content)));
            }
            SyncEvent::Health(_) | SyncEvent::Drifted(_) => {}
        }
    }

    fn on_object(&self, id: &ObjectId, is_gone: bool) {
        self.suspects.add(id, is_gone);
    }
}

impl ManagedAdapter {
    pub fn new(
        setting: &Arc<ManagedContext>,
        handle: &Arc<ResourceHandle>,
        spec: ManagedResourceSpec,
        generation: Option<i64>,
    ) -> Self {
        let setting = setting.clone();
        let handle = handle.clone();
        let (content, ending, suspects, writing) = Default::default();
        Self { setting, handle, spec, generation, content, ending, suspects, writing }
    }

    async fn new_context(&self, cache: Arc<ObjectCache>) -> Result<SyncContext, SyncError> {
        let secrets = Secrets::of(&self.handle, &self.spec);
        let read_at = Instant::now();
        let known = locked(&self.content).clone();
        let content = secrets.content(known.clone()).await?;
        // Only for new content, or every retry of a failing pass would write the status twice.
        if known.is_none_or(|known| !Arc::ptr_eq(&known, &content)) {
            let inventory = Inventory::new(self.references(&content).await?);
            let starting = async {
                let _turn = self.writing.lock().await;
                *locked(&self.content) = Some(content.clone());
                show(&self.handle, &Situation::Starting { inventory: &inventory, checksum: &content.bundle.checksum })
                    .await;
            };
            // A status that cannot be written must not keep the objects from being applied.
            if timeout(Duration::from_secs(5), starting).await.is_err() {
                *locked(&self.content) = Some(content.clone());
            }
        }
        let manager = self.setting.manager.clone();
        let owner = self.handle.owner.clone();
        let prunes = content.bundle.problems.is_empty();
        let manifests =
            Fixed { secrets, content, read_at, outdated: Box::new(move || manager.force_reconcile(&owner)) };
        Ok(self.setting.context(&self.handle, &self.spec, prunes, Arc::new(manifests), cache))
    }

    /// The objects that the ManagedResource has once `content` is applied.
    async fn references(&self, content: &Content) -> Result<Vec<ObjectReference>, SyncError> {
        let mut labels = self.spec.inject_labels.clone();
        labels.insert("resources.gardener.cloud/managed-by".into(), self.setting.gardener.managed_by.clone());
        let mut references = content.bundle.inventory(&labels, &*self.setting.target.discovery().await?);
        if !content.bundle.problems.is_empty() {
            let declared: BTreeSet<_> = references.iter().map(ObjectReference::id).collect();
            let earlier = self.handle.status::<ManagedResourceStatus>().resources.into_iter();
            references.extend(earlier.filter(|it| !declared.contains(&it.id()) && !content.bundle.releases(&it.id())));
        }
        Ok(references)
    }

    /// Keeps the status current for as long as it is polled.
    pub async fn report(&self) {
        let mut endings = self.ending.subscribe();
        endings.mark_changed();
        let mut checks = Checks::new(&self.setting.target, &self.setting.pods, &self.suspects);
        // The content that is applied in full, and so may be checked.
        let mut applied = None::<Arc<Content>>;
        let mut was_missing = false;
        let mut retry = None;
        let mut pause = Pause::default();
        loop {
            tokio::select! {
                _ = endings.changed() => {
                    let Some((ending, content)) = endings.borrow_and_update().clone() else { continue };
                    applied = self.show_ending(&ending, content, &mut checks).await;
                    retry = matches!(ending, Ending::Deleting(_)).then(|| pause.next(Duration::from_secs(5)));
                    if retry.is_none() {
                        pause = Pause::default();
                    }
                }
                () = self.suspects.added.notified(), if applied.is_some() => sleep(SETTLING).await,
                () = sleep(Duration::from_secs(30)), if checks.has_unwatched() => checks.suspect_unwatched(),
                () = sleep(retry.unwrap_or_default()), if retry.is_some() => {
                    retry = None;
                    self.setting.manager.force_reconcile(&self.handle.owner);
                }
            }
            let Some(content) = &applied else { continue };
            let findings = checks.run().await;
            self.show_if_current(Some(content), &Situation::Checked(&findings)).await;
            // A repair has not restored the missing object, so trigger a pass, which reports why if it fails too.
            let is_missing = findings.is_missing;
            if !std::mem::replace(&mut was_missing, is_missing) && is_missing {
                self.setting.manager.force_reconcile(&self.handle.owner);
            }
        }
    }

    /// Returns the content if it is now applied in full.
    async fn show_ending(
        &self,
        ending: &Ending,
        content: Option<Arc<Content>>,
        checks: &mut Checks,
    ) -> Option<Arc<Content>> {
        let (state, reason, message) = match ending {
            Ending::Applied => {
                let content = content?;
                let references = self.references(&content).await.ok()?;
                checks.restart(&references);
                let inventory = &Inventory::new(references);
                let bundle = &content.bundle;
                let checksum = &bundle.checksum;
                let generation = self.generation;
                let undecodable = &bundle.problems;
                self.show_if_current(
                    Some(&content),
                    &Situation::Applied { inventory, checksum, generation, undecodable },
                )
                .await;
                return bundle.problems.is_empty().then(|| content.clone());
            }
            Ending::Deleting(lingering) => {
                let message = pending(&self.setting, lingering).await;
                self.show_if_current(content.as_ref(), &Situation::deleting(&message)).await;
                return None;
            }
            Ending::Skipped(_) if self.call_off_finalization().await => return None,
            Ending::Skipped(message) => (State::Progressing, "Skipped", message),
            Ending::Failed { reason, message } => (State::False, *reason, message),
        };
        self.show_if_current(content.as_ref(), &Situation::Unapplied { state, reason, message }).await;
        None
    }

    async fn show_if_current(&self, content: Option<&Arc<Content>>, situation: &Situation<'_>) {
        let _turn = self.writing.lock().await;
        let is_current = locked(&self.content).as_ref().map(Arc::as_ptr) == content.map(Arc::as_ptr);
        if is_current {
            show(&self.handle, situation).await;
        }
    }

    /// Clears the ledger's `retiring` flag, left by an undone handover or a finalizer removed by hand.
    async fn call_off_finalization(&self) -> bool {
        let manager = &self.setting.manager;
        let ResourceHandle { cluster, owner, .. } = &*self.handle;
        let store = Store::new(cluster, owner);
        let is_called_off = store.edit(|root| Ok(std::mem::take(&mut root.controls.retiring))).await == Ok(true);
        if is_called_off {
            manager.force_reconcile(owner);
        }
        is_called_off
    }
}

/// Says which deletions have not finished, and why.
pub async fn pending(setting: &ManagedContext, lingering: &[(ObjectId, String)]) -> String {
    let named = first_few(lingering.iter().map(|(id, why)| format!("{id} ({why})")), 5);
    let warnings = match lingering.iter().find(|(id, _)| id.is("", "Service")) {
        Some((service, _)) => warnings_about(&setting.target, service).await,
        None => String::new(),
    };
    format!("Waiting for the deletion of {named}{warnings}")
}
