//! A Sync's manifests: its source, rendered with its values.

use super::candidate::key_of;
use super::charts::{BlockingReader, Reader};
use super::inputs::Inputs;
use super::several::{self, Several, Single};
use super::shaping::shapes_a_tree;
use super::{ScopedSync, SyncResolver};
use crate::api::generation::Generation;
use crate::api::sync::Sync;
use crate::engine::{Artifact, ArtifactFuture, ManifestSource, Rendering};
use crate::model::chart::ChartHistory;
use crate::model::release::RenderSettings;
use crate::model::render_record::RenderRecord;
use crate::model::tree::{Checkout, NoFiles};
use crate::model::{Code, Location, Policy, Rendered, Revision, SyncError};
use crate::render::{self, Charts, RenderError, SourceOptions};
use futures::FutureExt as _;
use futures::future::BoxFuture;
use std::collections::BTreeSet;
use std::sync::{Arc, OnceLock};
use std::time::Instant;
use tokio::sync::Semaphore;

/// Renders run programs and hold whole files, so only a few run at once.
static RENDERS: Semaphore = Semaphore::const_new(8);

/// The inputs of the first source, and the other sources.
#[derive(Clone)]
pub struct SyncSource(Arc<Inputs>, Arc<OnceLock<Vec<SyncSource>>>);

struct SyncArtifact {
    inputs: Arc<Inputs>,
    checkout: Checkout,
    /// Its index among the Sync's sources, if there are several.
    place: Option<usize>,
}

impl SyncSource {
    pub fn new(resolver: &SyncResolver, scoped: &ScopedSync, reader: Option<Reader>) -> Self {
        Self::of(Inputs::new(resolver, scoped.clone(), reader, false))
    }

    /// Renders with no cluster.
    pub fn offline(resolver: &SyncResolver, scoped: &ScopedSync, has_placeholders: bool) -> Self {
        Self::of(Inputs::new(resolver, scoped.clone(), None, has_placeholders))
    }

    fn of(inputs: Inputs) -> Self {
        Self(Arc::new(inputs), Arc::default())
    }

    /// Where the source is, and each ref that means its revision. Call after `head`.
    pub async fn names(&self) -> Option<(Location, Vec<String>)> {
        let spec = &self.sync().spec.source;
        if let Some(names) = self.0.side().and_then(|side| side.names(spec)) {
            return Some(names);
        }
        let source = self.0.source().await.ok()?;
        Some((source.location(), source.refs(spec.followed())))
    }

    pub async fn newest_checkout(&self, since: Instant, deadline: Instant) -> Result<Checkout, SyncError> {
        let checkout = match self.0.side() {
            Some(side) => side.checkout(self.sync(), Box::pin(self.0.source()), deadline).boxed().await,
            None => self.0.source().await?.head(since, deadline).await,
        };
        checkout.map_err(|problem| self.0.explained(problem))
    }

    /// The files of a revision, unrendered. A side of a comparison has only one.
    pub async fn checkout(&self, revision: &str, deadline: Instant) -> Result<Checkout, SyncError> {
        match self.0.only_chart() {
            Some(_) => Ok(without_files(revision.into())),
            None if self.0.side().is_some() => self.newest_checkout(Instant::now(), deadline).await,
            None => self.0.source().await?.at(revision, deadline).await.map_err(|problem| self.0.masked(problem)),
        }
    }

    /// Whether a force push is known to have removed `earlier` from the history of `head`.
    pub async fn is_missing_from_history(&self, head: &Revision, earlier: &Revision, deadline: Instant) -> bool {
        let Ok(source) = self.0.source().await else { return false };
        source.is_missing_from_history(head, earlier, deadline).await == Some(true)
    }

    fn artifact(&self, checkout: Checkout) -> Arc<dyn Artifact> {
        Arc::new(SyncArtifact { inputs: self.0.clone(), checkout, place: None })
    }

    fn several(&self) -> Option<Several<Self>> {
        // A release has the version of another source's chart in its revision alone.
        let alone = |sync| Self::of(self.0.of(sync, false));
        Several::of(self, self.1.get_or_init(|| several::others(self.sync()).map(alone).collect()))
    }
}

impl Single for SyncSource {
    fn sync(&self) -> &Sync {
        &self.0.scoped.sync
    }

    async fn newest(&self, since: Instant, deadline: Instant) -> Result<Checkout, SyncError> {
        match self.0.only_chart() {
            Some(chart) if self.0.side().is_some_and(|side| !side.wants_charts_of(self.sync())) => {
                Ok(without_files(if chart.version.is_empty() { "*".into() } else { chart.version.clone() }))
            }
            Some(chart) => match self.0.pin_chart(chart.clone(), since, deadline).await {
                Ok(pin) => Ok(without_files(pin)),
                Err(problem) => Err(self.0.explained(problem)),
            },
            None => self.newest_checkout(since, deadline).await,
        }
    }

    async fn earlier(&self, revision: &str, deadline: Instant) -> Result<Checkout, SyncError> {
        self.checkout(revision, deadline).await
    }

    async fn step_back(&self, offered: &Revision, applied: &Revision) -> Option<String> {
        let why = self.0.opened()?.why_older(offered, applied).await?;
        Some(self.0.secrets().mask(&why))
    }

    fn placed(&self, checkout: Checkout, place: usize) -> Arc<dyn Artifact> {
        Arc::new(SyncArtifact { inputs: self.0.clone(), checkout, place: Some(place) })
    }
}

impl ManifestSource for SyncSource {
    fn location(&self) -> Option<Location> {
        let repository = self.0.only_chart().and_then(|_| key_of(&self.0.scoped.sync.spec));
        let of_chart = repository.map(|repository| Location { repository, path: String::new() });
        of_chart.or_else(|| self.0.location())
    }

    fn settings(&self) -> Option<RenderSettings> {
        Some(RenderSettings::of(&self.0.scoped.sync.spec))
    }

    fn under(&self, settings: &RenderSettings) -> Option<Arc<dyn ManifestSource>> {
        let scoped = &self.0.scoped;
        let spec = Some(settings.applied_to(&scoped.sync.spec))
            .filter(|spec| *spec != scoped.sync.spec || spec.only_chart().is_some())?;
        Some(Arc::new(Self::of(self.0.of(Sync { spec, ..Sync::clone(&scoped.sync) }, true))))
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
            if let Some(set) = self.inputs.scoped.sync.spec.set.clone() {
                return Some(self.generate(set).await);
            }
            let mut options = match self.options().await {
                Ok(options) => options,
                Err(problem) => return Some(Err(self.inputs.masked(problem).into())),
            };
            let cluster = self.inputs.reader.clone().map(|reader| -> Arc<dyn render::ChartCluster> {
                let policy = Policy::of_sync(&self.inputs.scoped.sync);
                let runtime = tokio::runtime::Handle::current();
                Arc::new(BlockingReader { reader, policy, runtime, since: Instant::now(), deadline })
            });
            options.charts = history.map(|history| Charts { history, cluster });
            let checkout = self.checkout.clone();
            let cache = self.inputs.cache();
            let sparing = self.inputs.side().filter(|side| !side.wants_charts_of(&self.inputs.scoped.sync)).cloned();
            let turn = RENDERS.acquire().await;
            let rendering = tokio::task::spawn_blocking(move || {
                let _turn = turn;
                if sparing.is_some_and(|side| side.may_leave_out(&checkout, &options, deadline)) {
                    return Ok(Rendered { lacks_a_chart: true, ..Rendered::default() });
                }
                render::render(&*checkout.tree, &checkout.path, &options, &cache, deadline)
            });
            let inherited = self.inputs.secrets();
            match rendering.await {
                Ok(Ok(mut rendered)) => {
                    rendered.conceal(&inherited);
                    let sync = &self.inputs.scoped.sync;
                    rendered.inputs.take_if(|_| sync.spec.expand && shapes_a_tree(&rendered.manifests, sync));
                    rendered.unread.extend(self.inputs.unread());
                    let listed: BTreeSet<_> = rendered.unread.iter().map(|it| inherited.mask(&it.warning)).collect();
                    rendered.warnings.extend(listed);
                    Some(Ok(rendered))
                }
                Ok(Err(RenderError::Problems(problems))) => {
                    Some(Err(problems.into_iter().map(|it| self.inputs.explained(it)).collect()))
                }
                Ok(Err(RenderError::NeedsCharts)) => None,
                Err(_) => Some(Err(crashed().into())),
            }
        }
        .boxed()
    }

    fn has_inputs(&self, record: Arc<RenderRecord>, deadline: Instant) -> BoxFuture<'_, bool> {
        async move {
            let Some(options) = self.options().await.ok().filter(|it| it.records_inputs) else { return false };
            let Checkout { tree, path, .. } = self.checkout.clone();
            // One push asks this of every Sync, and the way to another thread costs more than the answer.
            if let Some(answer) = render::has_inputs_in_memory(&*tree, &path, &options, &record.inputs) {
                return answer;
            }
            let _turn = RENDERS.acquire().await;
            let compare = move || render::has_inputs(&*tree, &path, &options, &record.inputs, deadline);
            tokio::task::spawn_blocking(compare).await.unwrap_or(false)
        }
        .boxed()
    }
}

impl SyncArtifact {
    async fn options(&self) -> Result<render::Options, SyncError> {
        let Inputs { scoped, reader, is_recorded, .. } = &*self.inputs;
        let revision = &self.checkout.revision;
        let mut options = self.inputs.options().await?;
        options.source = SourceOptions::of(&scoped.sync, revision, self.place);
        options.commit.clone_from(&revision.commit);
        let chart = options.helm.as_mut().and_then(|helm| helm.chart.as_mut());
        if let Some(chart) = chart.filter(|_| self.inputs.only_chart().is_some() && !is_recorded) {
            chart.version.clone_from(&revision.id);
            options.is_chart_pinned = revision.id.contains("sha256:");
        }
        options.records_inputs = reader.is_some() && self.place.is_none();
        Ok(options)
    }

    async fn generate(&self, set: Arc<Generation>) -> Rendering {
        let Checkout { tree, path, .. } = self.checkout.clone();
        let namespace = self.inputs.scoped.sync.namespace.clone();
        let generated = tokio::task::spawn_blocking(move || render::set::render(&set, &*tree, &path, &namespace)).await;
        let mut rendered = generated.unwrap_or_else(|_| Err(crashed())).map_err(|it| self.inputs.masked(it))?;
        rendered.conceal(&self.inputs.secrets());
        Ok(rendered)
    }
}

fn crashed() -> SyncError {
    SyncError::new(Code::Render, "rendering crashed; please report this")
}

fn without_files(id: String) -> Checkout {
    Checkout { revision: Revision { id, ..Revision::default() }, tree: Arc::new(NoFiles), path: String::new() }
}
