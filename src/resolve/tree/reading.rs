//! Renders one Sync of a tree, to learn what it declares.

use super::follows::{Follows, with_roots};
use super::silence::{self, Silent};
use crate::api::sync::Sync;
use crate::cluster::Cluster;
use crate::cluster::ledger::{Store, Stored};
use crate::engine::{Artifact, ManifestSource, Recalled};
use crate::health::HealthChecker;
use crate::model::chart::{ChartHistory, Purpose};
use crate::model::document::Document;
use crate::model::ledger::{Controls, Entries, LedgerRoot};
use crate::model::{Code, Digest, Discovery, Manifest, ObjectId, Owner, Policy, Redactor, Rendered, SyncError};
use crate::plan::directives::Directive;
use crate::plan::documents::AFTER_THE_WAVES;
use crate::plan::hook::Phase;
use crate::plan::prepare::{self, Context};
use crate::plan::{Desired, DesiredSet, chart, history, stage};
use crate::resolve::charts::Reader;
use crate::resolve::shaping::{ARGO_SECRET, FLUX_ALERTS};
use crate::resolve::source::SyncSource;
use crate::resolve::{ScopedSync, SyncResolver};
use futures::future::OptionFuture;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

/// What an expansion is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Use {
    /// Passes. Charts see the cluster, and a rollback counts.
    Cluster,
    /// Showing the manifests, which are kept. The cluster is asked only for references that the tree lacks.
    Offline,
    /// Like `Offline`, but what needs a key or a cluster becomes a placeholder.
    Placeholders,
}

#[derive(Clone, Default)]
pub struct Reading {
    /// The spec that was read, or `None` if none has been.
    pub sync: Option<Arc<Sync>>,
    /// The state of the root that it was read beside.
    pub root_stamp: String,
    /// `head` is the source's answer from this moment or later.
    pub since: Option<Instant>,
    pub head: String,
    /// The revision that was rendered. It differs from `head` under a rollback of the Sync or its root.
    pub revision: String,
    pub problems: Vec<SyncError>,
    /// If there are problems, this is from an earlier reading.
    pub content: Option<Arc<Content>>,
    /// The address of its cluster.
    pub place: String,
    /// False if its cluster was not reached, so that `place` is no address and `recorded` says nothing.
    pub has_connected: bool,
    /// Where its source is, as its ledger would say.
    pub location: Option<crate::model::Location>,
    pub recorded: Recorded,
    /// Set if its account was asked whether it may do anything.
    pub is_unconfined: Option<bool>,
}

#[derive(Default)]
pub struct Content {
    /// See `Rendered::identity`.
    pub identity: Digest,
    /// See `Rendered::basis`.
    pub basis: Digest,
    pub ids: BTreeSet<ObjectId>,
    pub documents: Vec<Document>,
    /// The Secrets and ConfigMaps whose values are what the cluster will have.
    pub values: BTreeMap<ObjectId, Manifest>,
    /// The Secrets and ConfigMaps whose values are not known, because the Sync was recalled from its ledger.
    pub unread: Vec<ObjectId>,
    /// Objects that are applied, and that documents depend on too: alerts, and Argo CD's Secrets.
    pub companions: Vec<(ObjectId, Manifest)>,
    /// The order of its last wave or hook, among that of its children.
    pub last_order: Option<i64>,
    /// Whether it installs a Flux that reads an unset variable as empty.
    pub allows_unset_variables: bool,
    pub redactor: Redactor,
    /// The manifests, unless the expansion is for passes.
    pub rendered: Option<Rendered>,
}

/// What a tree needs to know of a ledger.
#[derive(Clone, Default, PartialEq)]
pub struct Recorded {
    /// The identity of the manifests that are applied.
    pub applied: Option<Digest>,
    /// Whether any ever were.
    pub is_installed: bool,
    pub definition: Option<Digest>,
    pub root: Option<Owner>,
    pub steering: Steering,
    pub never_prunes: bool,
    pub keeps_objects: bool,
    /// Whether its last rollout may not have come right.
    pub is_rolling: bool,
}

/// What people have asked for, as far as it changes what descends from a Sync.
#[derive(Clone, Default, PartialEq)]
pub struct Steering {
    pub is_paused: bool,
    pub pin: Option<(String, Option<u64>)>,
    pub is_retiring: bool,
}

impl Steering {
    pub fn of(controls: &Controls) -> Self {
        Self {
            is_paused: controls.pause_at(chrono::Utc::now()).is_some(),
            pin: controls.pin.as_ref().map(|pin| (pin.revision.clone(), pin.release)),
            is_retiring: controls.retiring,
        }
    }
}

impl Recorded {
    pub fn of(root: &LedgerRoot) -> Self {
        Self {
            applied: root.history.last().filter(|last| last.applied).and_then(|last| last.identity),
            is_installed: root.applied.is_some(),
            definition: root.settings.definition,
            root: root.settings.lineage.as_ref().map(|it| it.root.clone()),
            steering: Steering::of(&root.controls),
            never_prunes: root.settings.prune == Some(false),
            keeps_objects: root.settings.keep_objects,
            is_rolling: stage::standing(root, None, false, chrono::Utc::now()).is_some(),
        }
    }

    /// Gives the spec the recorded protections that it does not turn off.
    pub fn protect(&self, spec: &mut crate::api::sync::SyncSpec) {
        spec.prune = spec.prune.or(self.never_prunes.then_some(false));
        spec.keep_objects = spec.keep_objects.or(self.keeps_objects.then_some(true));
    }
}

/// One reading that is to be made.
pub struct Task<'a> {
    pub resolver: &'a SyncResolver,
    pub scoped: ScopedSync,
    pub usage: Use,
    /// The head and the revision to take, in place of asking the source.
    pub at: Option<(String, String)>,
    pub follows: Follows,
    pub since: Instant,
    /// Whether the ledger may have changed since a pass last read it.
    pub is_outdated: bool,
    /// Whether the ledger may stand in for a render.
    pub may_recall: bool,
    /// Counted from when the reading begins.
    pub timeout: Duration,
    pub silent: &'a Silent,
}

impl Task<'_> {
    /// The reading has no content if it has problems.
    pub async fn run(self) -> Reading {
        let sync = self.scoped.sync.clone();
        let place = format!("{:?}", sync.hops());
        let mut reading = Reading { sync: Some(sync.clone()), since: Some(self.since), place, ..Reading::default() };
        let late = |_| Err(SyncError::new(Code::Timeout, "timed out while it was read; raise its timeout").into());
        // The source enforces the deadline itself, and gives a better message.
        let deadline = Instant::now() + self.timeout;
        let overdue = deadline + Duration::from_secs(1);
        let read = tokio::time::timeout_at(overdue.into(), Box::pin(self.read(&mut reading, &deadline))).await;
        match read.unwrap_or_else(late) {
            Ok(content) => reading.content = Some(Arc::new(content)),
            Err(problems) => reading.problems = problems,
        }
        reading
    }

    async fn read(&self, reading: &mut Reading, deadline: &Instant) -> Result<Content, Vec<SyncError>> {
        let Self { resolver, scoped, .. } = self;
        if self.usage != Use::Cluster {
            return self.read_offline(reading, *deadline).await;
        }
        let ((state_cluster, cluster), root) = if silence::may_be_passed_over(&scoped.sync) {
            let contact = async {
                let (state_cluster, cluster) = resolver.connect(scoped).await?;
                let read = async { tokio::try_join!(self.ledger(&state_cluster), cluster.discovery()) };
                let (root, _) = tokio::select! {
                    biased;
                    read = read => read?,
                    () = silence::refusal(&cluster) => return Ok(None),
                };
                Ok(Some(((state_cluster, cluster), Some(root))))
            };
            let Some(contact) = self.silent.ask(&scoped.sync, contact).await else {
                return self.read_offline(reading, *deadline).await;
            };
            contact
        } else {
            (resolver.connect(scoped).await?, None)
        };
        (reading.place, reading.has_connected) = (cluster.address(), true);
        let store = Store::new(&state_cluster, &scoped.sync.owner());
        let manifests =
            SyncSource::new(resolver, scoped, Some(Reader { cluster: cluster.clone(), ledger: Some(store) }));
        let ledger = async { if let Some(root) = root { Ok(root) } else { self.ledger(&state_cluster).await } };
        let (root, artifact) = tokio::join!(ledger, self.artifact(&manifests, reading, *deadline));
        let root = root?;
        reading.location = manifests.location();
        reading.recorded = root.as_ref().map(Recorded::of).unwrap_or_default();
        let artifact = match (&reading.recorded.steering.pin, &root) {
            (Some((revision, release)), Some(root)) => {
                let settings = release.and_then(|number| history::numbered(root, number)?.settings.as_ref());
                let then = settings.and_then(|settings| manifests.under(settings));
                reading.revision.clone_from(revision);
                then.as_deref().unwrap_or(&manifests).at(revision, *deadline).await?
            }
            _ => artifact?,
        };
        let has_record = root.as_ref().is_some_and(|root| root.render.is_some() && root.controls.pin.is_none());
        let recalled = (self.may_recall && has_record).then(|| Box::pin(self.recall(&*artifact, *deadline)));
        let content = match OptionFuture::from(recalled).await.flatten() {
            Some(content) => content,
            None => {
                let history = root.map(|root| root.chart_history(Purpose::Apply)).unwrap_or_default();
                self.content(artifact.render(history, *deadline).await?, &*cluster.discovery().await?)?
            }
        };
        // A value in the account's own namespace counts whatever the answer is.
        let matters = !content.documents.is_empty()
            || !content.companions.is_empty()
            || content.values.keys().chain(&content.unread).any(|id| id.namespace != scoped.sync.account_namespace());
        if scoped.tenant.is_none() && scoped.account().is_some() && matters {
            reading.is_unconfined = Some(cluster.may_do_anything().await.unwrap_or(false));
        }
        Ok(content)
    }

    /// What the ledger says that the Sync declares. A Sync whose manifests shape the tree has no record of them.
    async fn recall(&self, artifact: &dyn Artifact, deadline: Instant) -> Option<Content> {
        let ctx = self.resolver.unregistered(&self.scoped).await.ok()?;
        let store = Store::new(&ctx.state_cluster.request_scope(), &ctx.policy.owner);
        let ledger = store.load_with_others(None).await.ok()?.ledger;
        let Recalled { record, objects } = Recalled::of(&ctx, &*ctx.target.discovery().await.ok()?, &ledger)?;
        let identity = ledger.root.history.last()?.identity?;
        let ids = objects.iter().map(|it| it.id.clone());
        let content = Content {
            identity,
            basis: record.basis.unwrap_or(identity),
            unread: ids.clone().filter(|id| id.is_secret() || id.is("", "ConfigMap")).collect(),
            ids: ids.chain(record.hooks.iter().cloned()).collect(),
            ..Content::default()
        };
        artifact.has_inputs(record, deadline).await.then_some(content)
    }

    async fn read_offline(&self, reading: &mut Reading, deadline: Instant) -> Result<Content, Vec<SyncError>> {
        let manifests = SyncSource::offline(self.resolver, &self.scoped, self.usage == Use::Placeholders);
        let history = ChartHistory { purpose: Purpose::Preview, ..ChartHistory::default() };
        let rendered = self.artifact(&manifests, reading, deadline).await?.render(history, deadline).await?;
        self.content(rendered, &Discovery::default())
    }

    async fn ledger(&self, cluster: &Cluster) -> Result<Option<LedgerRoot>, SyncError> {
        match self.scoped.cache.ledger().filter(|_| !self.is_outdated) {
            Some(stored) => Ok(Some(stored).filter(Stored::exists).map(|stored| stored.ledger.root.clone())),
            None => Store::new(&cluster.request_scope(), &self.scoped.sync.owner()).root_with_others().await,
        }
    }

    async fn artifact(
        &self,
        manifests: &SyncSource,
        reading: &mut Reading,
        deadline: Instant,
    ) -> Result<Arc<dyn Artifact>, SyncError> {
        let artifact = match (&self.at, self.follows) {
            (Some((head, revision)), Follows::Root | Follows::Itself) => {
                reading.head.clone_from(head);
                manifests.at(revision, deadline).await?
            }
            (at, follows) => {
                let newest = manifests.head(self.since, deadline).await?;
                reading.head.clone_from(&newest.revision().id);
                let wanted = match (at, follows) {
                    (Some((_, revision)), Follows::RootInPart(bits)) => with_roots(&reading.head, bits, revision),
                    _ => reading.head.clone(),
                };
                if wanted == reading.head { newest } else { manifests.at(&wanted, deadline).await? }
            }
        };
        reading.revision.clone_from(&artifact.revision().id);
        Ok(artifact)
    }

    fn content(&self, rendered: Rendered, discovery: &Discovery) -> Result<Content, Vec<SyncError>> {
        let policy = &Policy::of_sync(&self.scoped.sync);
        let context =
            Context { policy, discovery, entries: &Entries::new(), health_checker: &HealthChecker::default() };
        let masked =
            |problems: Vec<SyncError>| crate::plan::redaction::Redacted::new(problems, &rendered.redactor).into_inner();
        let set = prepare::prepare(&rendered, &context).map_err(masked)?;
        let applied = || set.objects.iter().filter(|it| !it.directives.has(Directive::Skip));
        let desired: BTreeMap<_, _> = applied().map(|it| (&it.id, it)).collect();
        let mut values = BTreeMap::new();
        let mut companions = Vec::new();
        let may_matter = |it: &&Manifest| {
            [r#""kind":"Secret""#, r#""kind":"ConfigMap""#, FLUX_ALERTS].iter().any(|text| it.json().contains(text))
        };
        for manifest in rendered.manifests.iter().filter(may_matter) {
            let object = manifest.value();
            let mut id = chart::id_as_written(&object);
            if id.namespace.is_empty() {
                id.namespace.clone_from(&policy.default_namespace);
            }
            if id.group == FLUX_ALERTS || id.is_secret() && object["metadata"]["labels"][ARGO_SECRET].is_string() {
                companions.push((id.clone(), manifest.clone()));
            }
            // An empty one is there for a controller to fill.
            let has_values = ["data", "stringData", "binaryData"]
                .iter()
                .any(|it| object[it].as_object().is_some_and(|it| !it.is_empty()));
            if (id.is_secret() || id.is("", "ConfigMap"))
                && has_values
                && desired.get(&id).is_some_and(|it| self.is_exact(it))
            {
                values.insert(id, manifest.clone());
            }
        }
        Ok(Content {
            identity: rendered.identity(),
            basis: rendered.basis.unwrap_or_else(|| rendered.identity()),
            ids: applied().chain(&set.hooks).map(|it| it.id.clone()).collect(),
            last_order: last_order(&set),
            documents: set.documents,
            values,
            unread: Vec::new(),
            companions,
            allows_unset_variables: rendered.manifests.iter().any(crate::compat::allows_unset_variables),
            redactor: rendered.redactor.clone(),
            rendered: (self.usage != Use::Cluster).then_some(rendered),
        })
    }

    /// Whether the cluster will have just these values. A chart generates others in the render that is applied.
    fn is_exact(&self, desired: &Desired) -> bool {
        let may_differ = desired.directives.has(Directive::CreateOnly)
            || desired.chart.is_some() && desired.id.is_secret()
            || !desired.ignored.is_empty();
        self.usage != Use::Cluster || !may_differ
    }
}

fn last_order(set: &DesiredSet) -> Option<i64> {
    let has_late_hook = set.hooks.iter().flat_map(|it| &it.hook).any(|hook| hook.may_run_in(Phase::PostSync));
    let waves = set.objects.iter().chain(&set.hooks).map(|it| i64::from(it.wave));
    waves.chain(has_late_hook.then_some(AFTER_THE_WAVES)).max()
}
