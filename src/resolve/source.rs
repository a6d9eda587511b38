//! A Sync's manifests: its source, rendered with its values.

use super::candidate::key_of;
use super::charts::{BlockingReader, Reader};
use super::references::{self, named_by};
use super::several::{self, Several, Single};
use super::{ScopedSync, SyncResolver};
use crate::api::sync::{KeysRef, RemoteChart, Sync, ValuesFrom};
use crate::cluster::locked;
use crate::engine::{Artifact, ArtifactFuture, ManifestSource, Rendering};
use crate::model::chart::ChartHistory;
use crate::model::release::RenderSettings;
use crate::model::tree::{Checkout, NoFiles};
use crate::model::{Code, Location, ObjectId, Policy, Revision, SecretData, SyncError};
use crate::network::FetchPolicy;
use crate::plan::redaction::Redacted;
use crate::render::{self, Charts, Layout, Options, RenderError, SourceOptions, Values, Variable};
use crate::source::{Request, Source};
use futures::FutureExt as _;
use futures::future::BoxFuture;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;
use tokio::sync::Semaphore;

/// Renders run programs and hold whole files, so only a few run at once.
static RENDERS: Semaphore = Semaphore::const_new(8);

#[derive(Clone)]
pub struct SyncSource(Arc<Inputs>);

struct Inputs {
    resolver: SyncResolver,
    scoped: ScopedSync,
    /// `None` when rendering with no cluster.
    reader: Option<Reader>,
    others: OnceLock<Vec<SyncSource>>,
    /// Each Secret and ConfigMap as first read.
    read: Mutex<HashMap<ObjectId, Option<SecretData>>>,
    location: Mutex<Option<Location>>,
    /// Whether the spec has a release's settings, which name the chart that it had.
    is_recorded: bool,
    /// Whether what needs a key or a cluster becomes a placeholder.
    has_placeholders: bool,
}

struct SyncArtifact {
    inputs: Arc<Inputs>,
    checkout: Checkout,
    /// Its index among the Sync's sources, if there are several.
    place: Option<usize>,
}

impl SyncSource {
    pub fn new(resolver: &SyncResolver, scoped: &ScopedSync, reader: Option<Reader>) -> Self {
        Self(Arc::new(Inputs::new(resolver, scoped.clone(), reader)))
    }

    /// Renders with no cluster.
    pub fn offline(resolver: &SyncResolver, scoped: &ScopedSync, has_placeholders: bool) -> Self {
        Self(Arc::new(Inputs { has_placeholders, ..Inputs::new(resolver, scoped.clone(), None) }))
    }

    /// Where the source is, and each ref that means its revision. Call after `head`.
    pub async fn names(&self) -> Option<(Location, Vec<String>)> {
        let source = self.0.source().await.ok()?;
        Some((source.location(), source.refs(self.0.scoped.sync.spec.source.followed())))
    }

    pub async fn newest_checkout(&self, since: Instant, deadline: Instant) -> Result<Checkout, SyncError> {
        self.0.source().await?.head(since, deadline).await
    }

    /// The files of a revision, unrendered.
    pub async fn checkout(&self, revision: &str, deadline: Instant) -> Result<Checkout, SyncError> {
        match self.0.only_chart() {
            Some(_) => Ok(without_files(revision.into())),
            None => self.0.source().await?.at(revision, deadline).await,
        }
    }

    fn artifact(&self, checkout: Checkout) -> Arc<dyn Artifact> {
        Arc::new(SyncArtifact { inputs: self.0.clone(), checkout, place: None })
    }

    fn several(&self) -> Option<Several<Self>> {
        let alone = |sync| Self(Arc::new(self.0.of_other_source(sync)));
        Several::of(self, self.0.others.get_or_init(|| several::others(self.sync()).map(alone).collect()))
    }
}

impl Single for SyncSource {
    fn sync(&self) -> &Sync {
        &self.0.scoped.sync
    }

    async fn newest(&self, since: Instant, deadline: Instant) -> Result<Checkout, SyncError> {
        match self.0.only_chart() {
            Some(chart) => Ok(without_files(self.0.pin_chart(chart.clone(), since, deadline).await?)),
            None => self.0.source().await?.head(since, deadline).await,
        }
    }

    async fn earlier(&self, revision: &str, deadline: Instant) -> Result<Checkout, SyncError> {
        self.checkout(revision, deadline).await
    }

    async fn step_back(&self, offered: &Revision, applied: &Revision) -> Option<String> {
        self.0.source().await.ok()?.why_older(offered, applied).await
    }

    fn placed(&self, checkout: Checkout, place: usize) -> Arc<dyn Artifact> {
        Arc::new(SyncArtifact { inputs: self.0.clone(), checkout, place: Some(place) })
    }
}

impl ManifestSource for SyncSource {
    fn location(&self) -> Option<Location> {
        let repository = self.0.only_chart().and_then(|_| key_of(&self.0.scoped.sync.spec));
        let of_chart = repository.map(|repository| Location { repository, path: String::new() });
        of_chart.or_else(|| locked(&self.0.location).clone())
    }

    fn settings(&self) -> Option<RenderSettings> {
        Some(RenderSettings::of(&self.0.scoped.sync.spec))
    }

    fn under(&self, settings: &RenderSettings) -> Option<Arc<dyn ManifestSource>> {
        let Inputs { resolver, scoped, reader, .. } = &*self.0;
        let spec = Some(settings.applied_to(&scoped.sync.spec))
            .filter(|spec| *spec != scoped.sync.spec || spec.only_chart().is_some())?;
        let sync = Arc::new(Sync { spec, ..Sync::clone(&scoped.sync) });
        let inputs = Inputs::new(resolver, ScopedSync { sync, ..scoped.clone() }, reader.clone());
        Some(Arc::new(Self(Arc::new(Inputs { is_recorded: true, ..inputs }))))
    }

    fn head(&self, asked_since: Instant, deadline: Instant) -> ArtifactFuture<'_> {
        async move {
            match self.several() {
                Some(several) => several.head(asked_since, deadline).await,
                None => Ok(self.artifact(self.newest(asked_since, deadline).await?)),
            }
        }
        .boxed()
    }

    fn at<'a>(&'a self, revision: &'a str, deadline: Instant) -> ArtifactFuture<'a> {
        async move {
            match self.several() {
                Some(several) => several.at(revision, deadline).await,
                None => Ok(self.artifact(self.checkout(revision, deadline).await?)),
            }
        }
        .boxed()
    }

    fn why_older<'a>(&'a self, offered: &'a Revision, applied: &'a Revision) -> BoxFuture<'a, Option<String>> {
        async move {
            match self.several() {
                Some(several) => several.why_older(offered, applied).await,
                None => self.step_back(offered, applied).await,
            }
        }
        .boxed()
    }
}

impl Artifact for SyncArtifact {
    fn revision(&self) -> &Revision {
        &self.checkout.revision
    }

    fn try_render(&self, history: Option<ChartHistory>, deadline: Instant) -> BoxFuture<'_, Option<Rendering>> {
        async move {
            let mut options = match self.inputs.options().await {
                Ok(options) => options,
                Err(problem) => return Some(Err(problem.into())),
            };
            options.source = SourceOptions::of(&self.inputs.scoped.sync, &self.checkout.revision, self.place);
            let chart = options.helm.as_mut().and_then(|helm| helm.chart.as_mut());
            if let Some(chart) = chart.filter(|_| self.inputs.only_chart().is_some() && !self.inputs.is_recorded) {
                chart.version.clone_from(&self.checkout.revision.id);
            }
            let cluster = self.inputs.reader.clone().map(|reader| -> Arc<dyn render::ChartCluster> {
                let policy = Policy::of_sync(&self.inputs.scoped.sync);
                let runtime = tokio::runtime::Handle::current();
                Arc::new(BlockingReader { reader, policy, runtime, deadline })
            });
            options.commit.clone_from(&self.checkout.revision.commit);
            options.charts = history.map(|history| Charts { history, cluster });
            let checkout = self.checkout.clone();
            let cache = self.inputs.scoped.cache.rendered.clone();
            let turn = RENDERS.acquire().await;
            let rendering = tokio::task::spawn_blocking(move || {
                let _turn = turn;
                render::render(&*checkout.tree, &checkout.path, &options, &cache, deadline)
            });
            let inherited =
                self.inputs.scoped.sync.spec.member.as_ref().map(|it| it.secrets.0.clone()).unwrap_or_default();
            match rendering.await {
                Ok(Ok(mut rendered)) => {
                    rendered.redactor.merge(&inherited);
                    Some(Ok(rendered))
                }
                Ok(Err(RenderError::Problems(problems))) => Some(Err(Redacted::new(problems, &inherited).into_inner())),
                Ok(Err(RenderError::NeedsCharts)) => None,
                Err(_) => Some(Err(SyncError::new(Code::Render, "rendering crashed; please report this").into())),
            }
        }
        .boxed()
    }
}

fn without_files(id: String) -> Checkout {
    Checkout { revision: Revision { id, ..Revision::default() }, tree: Arc::new(NoFiles), path: String::new() }
}

impl Inputs {
    fn new(resolver: &SyncResolver, scoped: ScopedSync, reader: Option<Reader>) -> Self {
        let resolver = resolver.clone();
        Self {
            resolver,
            scoped,
            reader,
            others: OnceLock::new(),
            read: Mutex::default(),
            location: Mutex::default(),
            is_recorded: false,
            has_placeholders: false,
        }
    }

    fn of_other_source(&self, sync: Sync) -> Self {
        Self {
            resolver: self.resolver.clone(),
            scoped: ScopedSync { sync: Arc::new(sync), ..self.scoped.clone() },
            reader: self.reader.clone(),
            others: OnceLock::new(),
            read: Mutex::default(),
            location: Mutex::default(),
            // A release has the version of such a chart in its revision alone.
            is_recorded: false,
            has_placeholders: self.has_placeholders,
        }
    }

    fn only_chart(&self) -> Option<&RemoteChart> {
        self.scoped.sync.spec.only_chart()
    }

    async fn pin_chart(&self, chart: RemoteChart, since: Instant, deadline: Instant) -> Result<String, SyncError> {
        let options = self.chart_options().await?;
        let pinning = tokio::task::spawn_blocking(move || render::pin_chart(&options, &chart, since, deadline));
        pinning
            .await
            .unwrap_or_else(|_| Err(SyncError::new(Code::Source, "reading the chart crashed; please report this")))
    }

    /// The options that fetching a chart needs.
    async fn chart_options(&self) -> Result<Options, SyncError> {
        let helm = &self.scoped.sync.spec.helm;
        let chart = helm.as_ref().and_then(|helm| helm.chart.as_ref());
        let FetchPolicy { reach, mirrors, downloads, ambient } =
            self.resolver.0.sources.settings.policy(self.scoped.downloader().as_ref());
        let address = chart.map(|chart| format!("{}/{}", chart.repo.trim_end_matches('/'), chart.name));
        Ok(Options {
            helm: helm.clone(),
            chart_credentials: self
                .credentials(address.as_deref(), chart.and_then(|it| it.credentials.as_ref()))
                .await?,
            chart_signers: self.keys(chart.and_then(|chart| Some(&chart.verify.as_ref()?.allowed_signers))).await?,
            reach,
            mirrors,
            downloads,
            ambient,
            ..Options::default()
        })
    }

    /// The credentials of an address that has a mirror need not exist.
    async fn credentials(
        &self,
        address: Option<&str>,
        keys: Option<&KeysRef>,
    ) -> Result<Option<SecretData>, SyncError> {
        let has_mirror = address.is_some_and(|address| self.resolver.0.sources.settings.mirrors.of(address).is_some());
        self.keys(keys).await.or_else(|problem| if has_mirror { Ok(None) } else { Err(problem) })
    }

    async fn source(&self) -> Result<Source, SyncError> {
        let spec = &self.scoped.sync.spec.source;
        let source = self.resolver.0.sources.open(Request {
            spec: spec.clone(),
            credentials: self.credentials(spec.repo.as_deref(), spec.credentials.as_ref()).await?,
            signers: self.keys(spec.verify.as_ref().map(|verify| &verify.allowed_signers)).await?,
            tenant: self.scoped.fetcher(),
        })?;
        *locked(&self.location) = Some(source.location());
        Ok(source)
    }

    async fn options(&self) -> Result<Options, SyncError> {
        let ScopedSync { sync, tenant, .. } = &self.scoped;
        let spec = &sync.spec;
        let mut helm_values_from = Vec::new();
        for from in spec.helm.iter().flat_map(|helm| &helm.values_from) {
            let key = from.key.as_deref().unwrap_or("values.yaml");
            helm_values_from.extend(self.values(from, Some(key)).await?.into_iter().map(|(_, values)| values));
        }
        let mut variables = spec.substitute.as_ref().map(|_| BTreeMap::new());
        if let Some((substitute, variables)) = spec.substitute.as_ref().zip(variables.as_mut()) {
            for from in &substitute.from {
                for (name, Values { text, secret, .. }) in self.values(from, from.key.as_deref()).await? {
                    variables.insert(name, Variable { value: String::from_utf8_lossy(&text).into(), secret });
                }
            }
            variables.extend(
                substitute
                    .vars
                    .iter()
                    .map(|(name, value)| (name.clone(), Variable { value: value.clone(), secret: false })),
            );
        }
        // Where its sources give it no variable, Flux leaves every expression as it is written.
        let has_sources = spec.substitute.as_ref().is_some_and(|substitute| !substitute.from.is_empty());
        variables.take_if(|found| found.is_empty() && has_sources && Layout::of(&spec.source).is_flux());
        let credentials = self.credentials(spec.source.repo.as_deref(), spec.source.credentials.as_ref()).await?;
        Ok(Options {
            namespace: sync.default_namespace().into(),
            release_name: spec.member.as_ref().map_or(&sync.name, |member| &member.name).clone(),
            has_placeholders: self.has_placeholders,
            layout: Layout::of(&spec.source),
            helm_values_from,
            variables,
            kustomize: spec.kustomize.clone(),
            decryption: match &spec.decryption {
                Some(decryption) => match self.decryption_keys(decryption.credentials.as_ref()).await {
                    Err(broken_rule) if broken_rule.code == Code::Config => return Err(broken_rule),
                    keys => Some(keys.map(Option::unwrap_or_default)),
                },
                None => None,
            },
            has_cloud_identity: self.resolver.0.sources.settings.cloud_identity && self.scoped.downloader().is_none(),
            allow_remote: spec.source.allow_remote_bases.unwrap_or(tenant.is_none() && spec.source.verify.is_none()),
            repositories: Some(self.resolver.0.sources.bases(&spec.source, credentials, self.scoped.downloader())),
            ..self.chart_options().await?
        })
    }

    /// A child whose document names no keys, or keys that cannot be read, has those of its root.
    async fn decryption_keys(&self, own: Option<&KeysRef>) -> Result<Option<SecretData>, SyncError> {
        let spare = self.scoped.sync.spec.member.as_ref().and_then(|member| member.spare_keys.as_ref());
        match self.keys(own).await {
            Ok(None) | Err(_) if spare.is_some() => self.keys(spare).await,
            keys => keys,
        }
    }

    /// The value under `key`, or every value.
    async fn values(&self, from: &ValuesFrom, key: Option<&str>) -> Result<Vec<(String, Values)>, SyncError> {
        let Some(id) = named_by(&self.scoped.sync, from) else { return Ok(Vec::new()) };
        let ObjectId { kind, name, .. } = &id;
        let keys = match self.object(&id).await {
            Ok(Some(keys)) => keys,
            Ok(None) if from.optional => return Ok(Vec::new()),
            Err(_) if from.optional && self.has_no_cluster().await => return Ok(Vec::new()),
            Ok(None) => return Err(references::absent(&id)),
            Err(problem) => return Err(problem),
        };
        if let Some(key) = key.filter(|key| keys.get(key).is_none() && !from.optional) {
            return Err(SyncError::new(
                Code::Reference,
                format!("the {kind} {name:?} has no key {key:?}; add it, or set `key`"),
            ));
        }
        let values = |(key, text): (&str, &[u8])| {
            let origin = format!("{kind}/{name} key {key}");
            (key.to_owned(), Values { origin, text: text.into(), secret: id.is_secret(), from: from.clone() })
        };
        Ok(keys.iter().filter(|(name, _)| key.is_none_or(|key| key == *name)).map(values).collect())
    }

    async fn keys(&self, reference: Option<&KeysRef>) -> Result<Option<SecretData>, SyncError> {
        match reference {
            None => Ok(None),
            Some(KeysRef { dir: None, secret_ref: Some(secret) }) => {
                let id = references::id_of(&self.scoped.sync, "Secret", secret);
                self.object(&id).await?.ok_or_else(|| references::absent(&id)).map(Some)
            }
            Some(reference) => self.resolver.keys(&self.scoped, reference).await.map(Some),
        }
    }

    /// Whether a tree is rendered where there is no kubeconfig.
    async fn has_no_cluster(&self) -> bool {
        self.reader.is_none() && self.scoped.sync.spec.expand && self.resolver.host(&self.scoped).await.is_err()
    }

    async fn object(&self, id: &ObjectId) -> Result<Option<SecretData>, SyncError> {
        if let Some(known) = locked(&self.read).get(id) {
            return Ok(known.clone());
        }
        let keys = match self.resolver.optional(&self.scoped, id).await {
            Err(problem) if self.has_no_cluster().await => {
                let advice = "--placeholders renders without it";
                return Err(SyncError::new(
                    Code::Reference,
                    format!("the tree does not declare {id}, and {problem}; {advice}"),
                ));
            }
            keys => keys?,
        };
        locked(&self.read).insert(id.clone(), keys.clone());
        Ok(keys)
    }
}
