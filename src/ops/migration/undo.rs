//! Giving a tree back to the old tool, by the ledgers and the documents' records alone.

use super::documents::{self, Deployed, MAX_CONFLICT_RETRIES, resume_all};
use crate::cluster::ledger::Store;
use crate::cluster::{Cluster, Query, Write};
use crate::compat::migration::{Record, STOPPED};
use crate::engine::operation::all;
use crate::engine::{self, Finalization, Options, SyncContext};
use crate::model::document::HELM;
use crate::model::ledger::{Entry, Ledger};
use crate::model::owner::SYNC_ORIGIN;
use crate::model::{ApiErrorKind, ApiResource, Code, ObjectId, Outcome, Owner, Partial, Policy, SyncError, SyncReport};
use crate::resolve::{SyncResolver, tree};
use std::collections::BTreeSet;
use std::sync::Arc;

pub struct Undo {
    resolver: SyncResolver,
    cluster: Cluster,
    root: Owner,
    pub documents: Vec<(Deployed, Record)>,
    /// The Syncs that still have a ledger, the root first.
    syncs: Vec<(Cluster, Arc<Ledger>)>,
}

/// The roots for which documents of the cluster are stopped.
pub async fn stopped_roots(cluster: &Cluster) -> Result<BTreeSet<Owner>, SyncError> {
    let stopped = documents::list(cluster, STOPPED).await?;
    Ok(stopped.iter().filter_map(|document| Some(document.record().ok()??.root)).collect())
}

impl Undo {
    /// `cluster` is the root's.
    pub async fn read(resolver: &SyncResolver, cluster: Cluster, root: Owner) -> Result<Self, SyncError> {
        let store = Store::new(&cluster, &root);
        let (own, roster) = (store.load(None).await?, store.roster().await?);
        let mut undo = Self { resolver: resolver.clone(), cluster, root, documents: Vec::new(), syncs: Vec::new() };
        undo.find_documents().await?;
        let (settings, root) = (&own.ledger.root.settings, &undo.root);
        let is_plain = settings.definition.is_none() && roster.children.is_empty() && undo.documents.is_empty();
        if own.exists() && (is_plain || settings.lineage.is_some()) {
            let message =
                format!("Sync {root} is not the root of a tree; `espalier delete --keep-objects` releases it");
            return Err(SyncError::new(Code::Config, message));
        }
        undo.syncs.extend(own.exists().then(|| (undo.cluster.clone(), own.ledger.clone())));
        for child in &roster.children {
            let cluster = resolver.cluster_at(Some(undo.cluster.clone()), &child.cluster, None, None).await?;
            let stored = Store::new(&cluster, &child.owner).load(None).await?;
            if stored.ledger.root.settings.lineage.as_ref().is_some_and(|it| it.root == *root) {
                undo.syncs.push((cluster, stored.ledger));
            }
        }
        Ok(undo)
    }

    /// Each record leads to the cluster that has the documents of its Sync.
    async fn find_documents(&mut self) -> Result<(), SyncError> {
        let selector = format!("{STOPPED}={}", self.root.label());
        let (mut open, mut seen) = (vec![self.cluster.clone()], BTreeSet::new());
        while let Some(cluster) = open.pop() {
            if !seen.insert(cluster.address()) {
                continue;
            }
            for document in documents::list(&cluster, &selector).await? {
                let Some(record) = document.record()?.filter(|it| it.root == self.root) else { continue };
                if !record.cluster.is_empty() {
                    open.push(self.resolver.cluster_at(None, &record.cluster, None, None).await?);
                }
                self.documents.push((document, record));
            }
        }
        self.documents.sort_by_key(|(_, record)| record.depth);
        Ok(())
    }

    pub fn owners(&self) -> impl Iterator<Item = &Owner> {
        self.syncs.iter().map(|(_, ledger)| &ledger.root.owner)
    }

    fn document_of(&self, sync: &Owner) -> Option<&(Deployed, Record)> {
        self.documents.iter().find(|(_, record)| record.sync.as_ref() == Some(sync))
    }

    /// Where the old tool will do more than carry on.
    pub async fn warnings(&self) -> Vec<String> {
        const AFRESH: &str = "which runs its hooks, and generates anew each password that the chart does not look up";
        let mut warnings = Vec::new();
        for (cluster, ledger) in self.syncs.iter().filter(|(_, ledger)| !ledger.entries.is_empty()) {
            let (sync, has_chart) = (&ledger.root.owner.name, !ledger.root.charts.is_empty());
            let is_upgraded = has_chart && ledger.root.history.len() > 1;
            warnings.extend(match self.document_of(&ledger.root.owner) {
                None if has_chart => Some(format!("{sync} has no stopped document, so the old tool installs its chart, {AFRESH}")),
                None => Some(format!("{sync} has no stopped document, so its objects get no marks back")),
                Some((document, _)) if document.id.group == HELM && lacks_helms_record(cluster, document).await => {
                    Some(format!("Helm's record of {} is gone, so Flux installs its chart, {AFRESH}", document.id))
                }
                Some(_) if is_upgraded => Some(format!(
                    "the chart of {sync} has been upgraded since the migration, so the old tool upgrades it again, {AFRESH}"
                )),
                Some(_) => None,
            });
        }
        warnings
    }

    /// Releases the objects. Unless a report has another outcome than `succeeded`, the documents are resumed too.
    pub async fn run(&self) -> Result<Vec<SyncReport>, SyncError> {
        // This stops a daemon from repairing the objects, and makes every way of finishing the job keep them.
        for (cluster, ledger) in &self.syncs {
            let store = Store::new(cluster, &ledger.root.owner);
            store.edit(|root| Ok((root.controls.retiring, root.settings.keep_objects) = (true, true))).await?;
        }
        // Marks come first, since the ledger that lists the objects goes with their release.
        for (cluster, ledger) in &self.syncs {
            let Some((document, record)) = self.document_of(&ledger.root.owner) else { continue };
            let ledger = Store::new(cluster, &ledger.root.owner).load(None).await?.ledger;
            let desired = ledger.entries.iter().filter(|(_, entry)| entry.role.is_desired());
            let marked =
                all(desired.collect(), |(id, entry)| give_marks(cluster, id, entry, &document.id, record)).await;
            marked.into_iter().collect::<Result<(), _>>()?;
        }
        let reports = if self.owners().any(|it| *it == self.root) { self.release().await? } else { Vec::new() };
        if reports.iter().all(|report| report.outcome == Outcome::Succeeded) {
            resume_all(self.documents.iter().map(|(document, record)| (document, record)).collect()).await?;
        }
        Ok(reports)
    }

    async fn release(&self) -> Result<Vec<SyncReport>, SyncError> {
        let ctx = self.resolver.recorded_context(&self.cluster, &self.root).await?;
        let ctx = SyncContext {
            policy: Arc::new(Policy { keep_objects: Some(true), ..Policy::clone(&ctx.policy) }),
            // Suspensions and windows protect what runs, and that stays as it is.
            options: Options { ignore_suspension: true, ignore_windows: true, ..Options::default() },
            agent: engine::user_name(&self.cluster, &ctx.agent).await.into(),
            ..ctx
        };
        Ok(Box::pin(tree::finalize(&self.resolver, &ctx, None, Finalization::Now)).await)
    }
}

async fn lacks_helms_record(cluster: &Cluster, release: &Deployed) -> bool {
    let Ok(Some(record)) = release.record() else { return false };
    let document = release.live.value();
    let storage = document["spec"]["storageNamespace"].as_str().unwrap_or(&release.id.namespace);
    let query = Query::labelled(storage, format!("owner=helm,name={}", record.marks.release_name()));
    cluster.list::<Partial>(&ApiResource::secrets(), &query).await.is_ok_and(|found| found.is_empty())
}

async fn give_marks(
    cluster: &Cluster,
    id: &ObjectId,
    entry: &Entry,
    document: &ObjectId,
    record: &Record,
) -> Result<(), SyncError> {
    let (cluster, discovery) = (cluster.without_warnings(), cluster.discovery().await?);
    let Some(resource) = discovery.nearest(&id.group_kind(), &entry.version) else { return Ok(()) };
    let origin = record.sync.as_ref().map(Owner::to_string);
    for _ in 0..MAX_CONFLICT_RETRIES {
        let marking = async {
            let live = cluster.get::<Partial>(resource, &id.namespace, &id.name).await?.map(|it| it.metadata);
            let Some(live) = live.filter(|live| live.annotation(SYNC_ORIGIN) == origin.as_deref()) else {
                return Ok(());
            };
            let patch = record.marks.patch(document, id, entry, &live);
            cluster.write::<Partial>(resource, &id.namespace, &id.name, Write::MergePatch(&patch)).await.map(drop)
        };
        match marking.await {
            Err(refusal) if refusal.why == ApiErrorKind::Conflict => {}
            marked => return marked.map_err(|it| it.problem(format_args!("cannot give {id} back to {document}"))),
        }
    }
    Err(SyncError::new(Code::Conflict, format!("cannot give {id} back, as something keeps changing it; run again")))
}
