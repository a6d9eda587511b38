//! Giving a tree back to the old tool, by the ledgers and the documents' records alone.

use super::documents::{self, Deployed, MAX_CONFLICT_RETRIES, resume_all};
use super::outdated::{self, Stopped, Tree};
use crate::cluster::ledger::Store;
use crate::cluster::{Cluster, Query, Write};
use crate::compat::migration::{Phase, Reason, Record, STOPPED};
use crate::engine::operation::all;
use crate::engine::{self, Finalization, Options, SyncContext};
use crate::model::document::HELM;
use crate::model::ledger::{Entry, Ledger};
use crate::model::owner::SYNC_ORIGIN;
use crate::model::roster::Roster;
use crate::model::{ApiErrorKind, ApiResource, Code, ObjectId, Outcome, Owner, Partial, Policy, SyncError, SyncReport};
use crate::resolve::{SyncResolver, tree};
use std::collections::BTreeSet;
use std::sync::Arc;

pub struct Undo {
    resolver: SyncResolver,
    cluster: Cluster,
    root: Owner,
    /// Each record has the phase that this undo gives it.
    pub documents: Vec<(Deployed, Record)>,
    /// Why nothing may be given back.
    pub obstacles: Vec<SyncError>,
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
        let own = store.load(None).await?;
        let roster = store.roster().await?;
        let resolver = resolver.clone();
        let documents = Vec::new();
        let obstacles = Vec::new();
        let syncs = Vec::new();
        let mut undo = Self { resolver, cluster, root, documents, obstacles, syncs };
        undo.find_documents().await?;
        let settings = &own.ledger.root.settings;
        let root = &undo.root;
        let is_plain = settings.definition.is_none() && roster.children.is_empty() && undo.documents.is_empty();
        if own.exists() && (is_plain || settings.lineage.is_some()) {
            let message = format!("{root:#} is not the root of a tree; `espalier delete --keep-objects` releases it");
            return Err(SyncError::new(Code::Config, message));
        }
        undo.syncs.extend(own.exists().then(|| (undo.cluster.clone(), own.ledger.clone())));
        for child in &roster.children {
            let cluster = undo.resolver.cluster_at(Some(undo.cluster.clone()), &child.cluster, None, None).await?;
            let stored = Store::new(&cluster, &child.owner).load(None).await?;
            if stored.ledger.root.settings.lineage.as_ref().is_some_and(|it| it.root == *root) {
                undo.syncs.push((cluster, stored.ledger));
            }
        }
        undo.decide_what_stays_stopped(&roster).await;
        Ok(undo)
    }

    /// Decides which documents stay stopped. Once the release has begun, that is only known from their records.
    async fn decide_what_stays_stopped(&mut self, roster: &Roster) {
        let ledgers: Vec<_> = self.syncs.iter().map(|(_, ledger)| &**ledger).collect();
        let root = ledgers.first().map(|it| &it.root).filter(|it| it.owner == self.root && !it.controls.retiring);
        let tree = root.map(|root| Tree { root, roster, ledgers, now: chrono::Utc::now() });
        // Leaving these stopped would not do, since a parent that applies `suspend: false` resumes them.
        for (document, record) in self.documents.iter().filter(|(document, _)| document.id.group == HELM) {
            let Some(loss) = tree.as_ref().and_then(|tree| tree.loss_by_helm(record)) else { continue };
            let cluster = match record.cluster.is_empty() {
                true => Ok(document.cluster.clone()),
                false => self.resolver.cluster_at(None, &record.cluster, None, None).await,
            };
            if let Ok(cluster) = cluster
                && lacks_helms_record(&cluster, document, record).await
            {
                continue;
            }
            let id = &document.id;
            let (namespace, labels) = helms_record(document, record);
            let message = format!(
                "by Helm's record of {id}, Flux would {loss}; revert that and let the tree apply it, or have Flux \
                 install the chart afresh: pin its passwords, and run `kubectl delete secrets -n {namespace} -l {labels}`"
            );
            self.obstacles.push(SyncError::new(Code::Conflict, message));
        }
        let stopped =
            self.documents.iter().map(|(it, record)| Stopped { id: &it.id, record, document: it.live.value() });
        let phases = outdated::phases(tree.as_ref(), &stopped.collect::<Vec<_>>());
        self.documents.iter_mut().zip(phases).for_each(|((_, record), phase)| record.phase = phase);
    }

    /// Resumes the document whatever speaks against that. Returns false if none is called `name`.
    pub fn insist_on(&mut self, name: &str) -> bool {
        let named = self.documents.iter_mut().filter(|(it, _)| it.id.to_string().eq_ignore_ascii_case(name));
        named.map(|(_, record)| record.phase = Phase::Resuming).count() > 0
    }

    /// Why the document of one of these records stays stopped.
    pub fn reasons(&self, record: &Record) -> BTreeSet<Reason> {
        let set = self.documents.iter().find(|(it, _)| record.set.as_ref() == Some(&it.id));
        let with_set = set.filter(|(_, set)| set.phase != Phase::Resuming).map(|_| Reason::WithSet);
        record.phase.reasons().into_iter().chain(with_set).collect()
    }

    /// Each record leads to the cluster that has the documents of its Sync.
    async fn find_documents(&mut self) -> Result<(), SyncError> {
        let selector = format!("{STOPPED}={}", self.root.label());
        let mut open = vec![self.cluster.clone()];
        let mut seen = BTreeSet::new();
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
            let sync = &ledger.root.owner.name;
            let has_chart = !ledger.root.charts.is_empty();
            let is_upgraded = has_chart && ledger.root.history.len() > 1;
            warnings.extend(match self.document_of(&ledger.root.owner) {
                None if has_chart => Some(format!("{sync} has no stopped document, so the old tool installs its chart, {AFRESH}")),
                None => Some(format!("{sync} has no stopped document, so its objects get no marks back")),
                Some((document, record)) if document.id.group == HELM && lacks_helms_record(cluster, document, record).await => {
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

    /// Releases the objects. Unless a report has another outcome than `succeeded`, the documents that may run are resumed.
    pub async fn run(&self) -> Result<Vec<SyncReport>, SyncError> {
        // The ledgers that these phases follow from are about to go.
        let entered = all(self.documents.iter().collect(), |(document, record)| document.enter(&record.phase)).await;
        entered.into_iter().collect::<Result<(), _>>()?;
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
            let due = self.documents.iter().filter(|(_, record)| self.reasons(record).is_empty());
            resume_all(due.map(|(document, record)| (document, record)).collect()).await?;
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

/// The namespace and the labels of Helm's Secrets.
fn helms_record(release: &Deployed, record: &Record) -> (String, String) {
    let document = release.live.value();
    let storage = document["spec"]["storageNamespace"].as_str().unwrap_or(&release.id.namespace);
    (storage.into(), format!("owner=helm,name={}", record.marks.release_name()))
}

async fn lacks_helms_record(cluster: &Cluster, release: &Deployed, record: &Record) -> bool {
    let (namespace, labels) = helms_record(release, record);
    let query = Query::labelled(&namespace, labels);
    cluster.list::<Partial>(&ApiResource::secrets(), &query).await.is_ok_and(|found| found.is_empty())
}

async fn give_marks(
    cluster: &Cluster,
    id: &ObjectId,
    entry: &Entry,
    document: &ObjectId,
    record: &Record,
) -> Result<(), SyncError> {
    let discovery = cluster.discovery().await?;
    let cluster = cluster.without_warnings();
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
