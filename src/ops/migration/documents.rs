//! The old tool's documents in a cluster: listing, stopping and resuming them.

use crate::cluster::{Cluster, Query, Write};
use crate::compat::migration::{KINDS, Phase, Record, is_busy, is_halted};
use crate::model::owner::FIELD_MANAGER;
use crate::model::{ApiErrorKind, ApiResource, Code, GroupKind, Live, ObjectId, Partial, SyncError};
use serde_json::{Value, json};
use std::cmp::Reverse;
use std::sync::Arc;
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(500);
/// Each retry follows another writer's change to the object.
pub(super) const MAX_CONFLICT_RETRIES: usize = 8;

/// A document, as it was when it was listed.
#[derive(Clone)]
pub struct Deployed {
    pub id: ObjectId,
    pub(super) live: Live,
    pub(super) cluster: Cluster,
    resource: Arc<ApiResource>,
}

/// The documents of both tools that have these labels, in every namespace.
pub(super) async fn list(cluster: &Cluster, labels: &str) -> Result<Vec<Deployed>, SyncError> {
    let discovery = cluster.discovery().await?;
    let mut found = Vec::new();
    for kind in KINDS.map(|(group, kind)| GroupKind::new(group, kind)) {
        if discovery.is_unavailable(&kind.group) {
            let message = format!("the cluster does not say what {} serves; try again", kind.group);
            return Err(SyncError::new(Code::Cluster, message));
        }
        let Some(resource) = discovery.versions(&kind).first() else { continue };
        let listed = cluster.list::<Live>(resource, &Query::labelled("", labels)).await;
        for live in listed.map_err(|refusal| refusal.problem(format_args!("cannot list {kind}")))? {
            let id = live.metadata.id(resource);
            let resource = resource.clone();
            found.push(Deployed { id, live, cluster: cluster.without_warnings(), resource });
        }
    }
    Ok(found)
}

/// Resumes the documents, children first, so that an interruption leaves the way to those on other clusters.
pub async fn resume_all(mut documents: Vec<(&Deployed, &Record)>) -> Result<(), SyncError> {
    documents.sort_by_key(|(_, record)| Reverse(record.depth));
    for (document, _) in documents {
        document.resume().await?;
    }
    Ok(())
}

fn record_on(id: &ObjectId, live: &Live) -> Result<Option<Record>, SyncError> {
    Record::of(id, &live.metadata).map_err(|message| SyncError::new(Code::Other, message))
}

impl Deployed {
    pub(super) fn record(&self) -> Result<Option<Record>, SyncError> {
        record_on(&self.id, &self.live)
    }

    pub(super) fn is_halted(&self) -> bool {
        is_halted(&self.id, &self.live.value())
    }

    /// Stops the document, and waits for a reconciliation that is under way.
    pub(super) async fn stop(&self, fresh: &Record, deadline: Instant) -> Result<(), SyncError> {
        let id = &self.id;
        // Argo CD would leave a sync half done, whereas Flux finishes what it has begun.
        if id.kind == "Application" {
            let advice = "let the sync end, or run `argocd app terminate-op`";
            self.await_idle(deadline, advice, |live| Ok(!is_halted(id, &live.value()))).await?;
        }
        self.edit("stop", |live| Ok(Some(record_on(id, live)?.unwrap_or(fresh.clone()).stop(id, live.value()))))
            .await?;
        let advice = "check that its controller runs, or raise --timeout";
        self.await_idle(deadline, advice, |live| may_still_run(id, live)).await
    }

    /// Whether nothing is left for `stop` to do.
    pub(super) fn is_stopped(&self) -> Result<bool, SyncError> {
        let is_running = may_still_run(&self.id, &self.live)? && is_busy(&self.id, &self.live.value());
        let document = self.live.value();
        Ok(self.record()?.is_some_and(|record| record.stop(&self.id, document.clone()) == document) && !is_running)
    }

    pub(super) async fn enter(&self, phase: &Phase) -> Result<(), SyncError> {
        let entered = |live: &Live| {
            Ok(record_on(&self.id, live)?.map(|it| Record { phase: phase.clone(), ..it }.put_on(live.value())))
        };
        self.edit("annotate", entered).await.map(drop)
    }

    async fn resume(&self) -> Result<(), SyncError> {
        let id = &self.id;
        let undone = self.edit("resume", |live| Ok(record_on(id, live)?.map(|it| it.undo(id, live.value())))).await?;
        // As long as espalier manages a restored field, that field would stay when it leaves Git.
        let Some(mut undone) = undone.map(|it| it.metadata) else { return Ok(()) };
        if undone.managed_fields.extract_if(.., |it| it.manager == FIELD_MANAGER).count() > 0 {
            let metadata = json!({"resourceVersion": undone.resource_version, "managedFields": undone.managed_fields});
            let patch = json!({"metadata": metadata});
            let patching =
                self.cluster.write::<Partial>(&self.resource, &id.namespace, &id.name, Write::MergePatch(&patch));
            // The document runs again either way, and its controller may be writing to it already.
            if let Err(refusal) = patching.await {
                tracing::debug!("espalier stays a manager of {id}: {refusal}");
            }
        }
        Ok(())
    }

    async fn await_idle(
        &self,
        deadline: Instant,
        advice: &str,
        counts: impl Fn(&Live) -> Result<bool, SyncError>,
    ) -> Result<(), SyncError> {
        let id = &self.id;
        let mut is_told = false;
        while let Some(live) = self.read().await?
            && counts(&live)?
            && is_busy(id, &live.value())
        {
            if Instant::now() >= deadline {
                return Err(SyncError::new(Code::Timeout, format!("{id} is still being reconciled; {advice}")));
            }
            if !std::mem::replace(&mut is_told, true) {
                tracing::warn!("waiting for {id}, which is being reconciled");
            }
            tokio::time::sleep(POLL).await;
        }
        Ok(())
    }

    async fn read(&self) -> Result<Option<Live>, SyncError> {
        let read = self.cluster.get(&self.resource, &self.id.namespace, &self.id.name).await;
        read.map_err(|refusal| refusal.problem(format_args!("cannot read {}", self.id)))
    }

    /// Replaces the document as it is now, so that an edit and its record are one write. Returns it if it has changed.
    async fn edit(
        &self,
        verb: &str,
        edited: impl Fn(&Live) -> Result<Option<Value>, SyncError>,
    ) -> Result<Option<Partial>, SyncError> {
        let id = &self.id;
        for _ in 0..MAX_CONFLICT_RETRIES {
            let Some(live) = self.read().await? else { return Ok(None) };
            let Some(edited) = edited(&live)?.filter(|it| *it != live.value()) else { return Ok(None) };
            match self.cluster.write(&self.resource, &id.namespace, &id.name, Write::Replace(&edited)).await {
                Ok(written) => return Ok(Some(written.object)),
                Err(refusal) if refusal.why == ApiErrorKind::Conflict => {}
                Err(refusal) => return Err(refusal.problem(format_args!("cannot {verb} {id}"))),
            }
        }
        Err(SyncError::new(Code::Conflict, format!("cannot {verb} {id}, as something keeps changing it; run again")))
    }
}

/// Whether a reconciliation may outlast the stop. The status of a document that was suspended before may be stale.
fn may_still_run(id: &ObjectId, live: &Live) -> Result<bool, SyncError> {
    Ok(id.kind != "Application" && record_on(id, live)?.is_some_and(|record| record.has_halted(id)))
}
