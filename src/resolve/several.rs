//! A Sync with `otherSources`: each source is fetched and rendered as if it were alone, and the results are combined.

use crate::api::source::OtherSource;
use crate::api::sync::{Sync, SyncSpec};
use crate::engine::{Artifact, Rendering};
use crate::model::chart::{AFTER_SOURCE, ChartHistory, ChartRecord, Purpose};
use crate::model::tree::{Checkout, Node, Tree};
use crate::model::{Code, Digest, Rendered, Revision, SyncError, revision};
use crate::render;
use crate::source::repository_key;
use futures::FutureExt as _;
use futures::future::{BoxFuture, join_all, try_join_all};
use serde_json::json;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

/// For each of its other sources, the Sync as it would be with that source alone.
pub fn others(sync: &Sync) -> impl Iterator<Item = Sync> + '_ {
    sync.spec.other_sources.iter().cloned().map(|OtherSource { source, helm, kustomize, .. }| {
        let spec = SyncSpec { source, helm, kustomize, other_sources: Vec::new(), ..sync.spec.clone() };
        Sync { namespace: sync.namespace.clone(), name: sync.name.clone(), spec }
    })
}

/// The first source of a Sync, without regard to any others.
pub trait Single: Clone + Send + std::marker::Sync {
    fn sync(&self) -> &Sync;

    fn newest(&self, since: Instant, deadline: Instant) -> impl Future<Output = Result<Checkout, SyncError>> + Send;

    fn earlier(&self, revision: &str, deadline: Instant) -> impl Future<Output = Result<Checkout, SyncError>> + Send;

    fn step_back(&self, offered: &Revision, applied: &Revision) -> impl Future<Output = Option<String>> + Send;

    /// `place` is the source's index among the Sync's.
    fn placed(&self, checkout: Checkout, place: usize) -> Arc<dyn Artifact>;
}

pub struct Several<S>(Vec<Member<S>>);

struct Member<S> {
    single: S,
    /// Names the source in messages.
    label: String,
    /// Names it in the records of its charts.
    key: String,
    is_foreign: bool,
    name: Option<String>,
    is_rendered: bool,
}

impl<S: Single> Several<S> {
    /// `others` are the sources of `others(first.sync())`. Returns `None` if there are none.
    pub fn of(first: &S, others: &[S]) -> Option<Self> {
        let listed = Some(&first.sync().spec.other_sources).filter(|listed| !listed.is_empty())?;
        let mut members: Vec<Member<S>> = Vec::new();
        for (single, other) in [(first, None)].into_iter().chain(others.iter().zip(listed.iter().map(Some))) {
            let name = other.and_then(|other| other.name.clone());
            let is_rendered = other.is_none_or(|other| !other.files_only);
            let stem = if is_rendered {
                stem(&single.sync().spec)
            } else {
                format!("${}", name.as_deref().unwrap_or_default())
            };
            let label = numbered(stem, members.iter().map(|it| &it.label));
            // Sources with one key declare the same objects, so only their order tells them apart.
            let rendered = members.iter().filter(|it| it.is_rendered);
            let key = numbered(record_key(&single.sync().spec), rendered.map(|it| &it.key));
            let is_foreign = repository(&single.sync().spec) != repository(&first.sync().spec);
            members.push(Member { single: single.clone(), label, key, is_foreign, name, is_rendered });
        }
        Some(Self(members))
    }

    pub async fn head(&self, since: Instant, deadline: Instant) -> Result<Arc<dyn Artifact>, SyncError> {
        self.artifact(vec![None; self.0.len()], since, deadline).await
    }

    /// Any revision but a combined one is that of the first source that has files, and of those that follow the same
    /// repository and ref. The rest are then at their heads.
    pub async fn at(&self, revision: &str, deadline: Instant) -> Result<Arc<dyn Artifact>, SyncError> {
        let mut ids: Vec<_> = revision::of_each_source(revision).map(Some).collect();
        if ids.len() == 1 {
            let followed = |member: &Member<S>| {
                let spec = &member.single.sync().spec;
                (!spec.source.is_absent()).then(|| (repository(spec), spec.source.followed()))
            };
            let meant = self.0.iter().find_map(followed);
            let is_meant = |(index, member)| if meant.is_some() { followed(member) == meant } else { index == 0 };
            ids = self.0.iter().enumerate().map(|it| is_meant(it).then_some(revision)).collect();
        } else if ids.len() != self.0.len() {
            let message =
                format!("{revision} is a revision of {} sources, but the Sync has {}", ids.len(), self.0.len());
            return Err(SyncError::new(Code::Source, message));
        }
        self.artifact(ids, Instant::now(), deadline).await
    }

    pub async fn why_older(&self, offered: &Revision, applied: &Revision) -> Option<String> {
        let (offered, mut applied): (Vec<_>, Vec<_>) = (offered.split().collect(), applied.split().collect());
        // If a source has come or gone since, only the first is known to be the same.
        applied.truncate(if applied.len() == offered.len() { applied.len() } else { 1 });
        for (member, (offered, applied)) in self.0.iter().zip(offered.iter().zip(&applied)) {
            if let Some(reason) = member.single.step_back(offered, applied).await {
                return Some(reason);
            }
        }
        None
    }

    async fn artifact(
        &self,
        ids: Vec<Option<&str>>,
        since: Instant,
        deadline: Instant,
    ) -> Result<Arc<dyn Artifact>, SyncError> {
        let fetches: Vec<_> = self.0.iter().zip(ids).map(|(member, id)| member.fetch(id, since, deadline)).collect();
        let checkouts = try_join_all(fetches).await?;
        let revision = Revision::combined(&checkouts.iter().map(|it| &it.revision).collect::<Vec<_>>());
        let mount = |(member, checkout): (&Member<S>, &Checkout)| Some((member.name.clone()?, member.files(checkout)));
        let named: Arc<[_]> = self.0.iter().zip(&checkouts).filter_map(mount).collect();
        let rendered = self.0.iter().zip(checkouts).enumerate().filter(|(_, (member, _))| member.is_rendered);
        let parts = rendered.map(|(place, (member, checkout))| {
            let tree = Arc::new(Mounted { own: member.files(&checkout), named: named.clone() });
            let artifact = member.single.placed(Checkout { tree, ..checkout }, place);
            Part { label: member.label.clone(), key: member.key.clone(), artifact }
        });
        let namespace = self.0[0].single.sync().default_namespace().into();
        Ok(Arc::new(Combined { revision, namespace, parts: parts.collect() }))
    }
}

impl<S: Single> Member<S> {
    fn files(&self, checkout: &Checkout) -> Files {
        Files { tree: checkout.tree.clone(), is_foreign: self.is_foreign }
    }

    async fn fetch(&self, id: Option<&str>, since: Instant, deadline: Instant) -> Result<Checkout, SyncError> {
        let spec = &self.single.sync().spec;
        let fetched = match id {
            _ if spec.only_chart().is_none() && spec.source.repo.is_none() && spec.source.dir.is_none() => {
                Err(SyncError::new(Code::Source, "it was a local path that the Sync no longer names; add it again"))
            }
            Some(id) => self.single.earlier(id, deadline).await,
            None => self.single.newest(since, deadline).await,
        };
        fetched.map_err(|problem| in_source(&self.label, problem))
    }
}

/// The source's chart or path, with any release name.
fn stem(spec: &SyncSpec) -> String {
    let helm = spec.helm.as_ref();
    let chart = helm.and_then(|helm| Some(helm.chart.as_ref()?.name.as_str()));
    let what = chart.or(spec.source.path.as_deref()).unwrap_or(".");
    helm.and_then(|helm| helm.release_name.as_ref()).map_or_else(|| what.into(), |name| format!("{what} as {name}"))
}

/// `name`, with a number if some of the `earlier` ones have it too.
fn numbered<'a>(name: String, earlier: impl Iterator<Item = &'a String>) -> String {
    match earlier.filter(|it| it.split(" +").next() == Some(&name)).count() {
        0 => name,
        count => format!("{name} +{count}"),
    }
}

fn repository(spec: &SyncSpec) -> (Option<String>, Option<PathBuf>) {
    (spec.source.repo.as_deref().map(repository_key), spec.source.dir.clone())
}

/// A digest of what may give two sources different objects. One chart may be listed twice, with other values.
fn record_key(spec: &SyncSpec) -> String {
    let source = &spec.source;
    let helm = spec.helm.clone().unwrap_or_default();
    let chart = helm.chart.as_ref().map(|chart| (repository_key(&chart.repo), &chart.name));
    let values = (&helm.values, &helm.values_files, &helm.values_from, &helm.parameters);
    let place = format!("{:?}", (repository(spec), source.followed(), &source.path, chart));
    let settings = json!([helm.release_name, helm.namespace, values, spec.kustomize]).to_string();
    hex::encode(&Digest::of([place, settings]).as_ref()[..8])
}

fn in_source(label: &str, mut problem: SyncError) -> SyncError {
    problem.message = format!("source {label}: {}", problem.message);
    // That code says that the whole Sync declares nothing.
    if problem.code == Code::PathNotFound {
        problem.code = Code::Render;
    }
    problem
}

struct Combined {
    revision: Revision,
    namespace: String,
    parts: Vec<Part>,
}

/// A source that is rendered.
struct Part {
    label: String,
    key: String,
    artifact: Arc<dyn Artifact>,
}

impl Combined {
    /// The key of the present source that the record belongs to, and the chart's folder there.
    fn owner<'a>(&self, record: &'a ChartRecord) -> Option<(&'a str, &'a str)> {
        record.folder.split_once(AFTER_SOURCE).filter(|(key, _)| self.parts.iter().any(|part| part.key == *key))
    }

    /// The records as the source `key` knows them. One that is of no present source looks like that of a chart which
    /// has moved, so that a chart keeps its passwords when its source changes or a Sync gains its second.
    fn history_of(&self, key: &str, history: &ChartHistory) -> ChartHistory {
        let seen = |record: &ChartRecord| {
            let folder = match self.owner(record) {
                Some((owner, folder)) => (owner == key).then(|| folder.into())?,
                None => format!("{AFTER_SOURCE}{}", record.folder),
            };
            Some(ChartRecord { folder, ..record.clone() })
        };
        ChartHistory { records: history.records.iter().filter_map(seen).collect(), ..history.clone() }
    }

    async fn render_each(&self, history: Option<&ChartHistory>, deadline: Instant) -> Vec<Option<Rendering>> {
        let mut renders = Vec::new();
        for Part { key, artifact, .. } in &self.parts {
            let rendering = artifact.try_render(history.map(|history| self.history_of(key, history)), deadline);
            renders.push(async move { Some(rendering.await?.map(|rendered| as_recorded(key, rendered))) });
        }
        join_all(renders).await
    }

    /// Drops each record that several charts would take over. They then keep the values of their live objects.
    async fn drop_contested(&self, history: &mut ChartHistory, deadline: Instant) {
        if history.purpose == Purpose::Identify || history.records.iter().all(|record| self.owner(record).is_some()) {
            return;
        }
        let survey = ChartHistory { purpose: Purpose::Identify, ..history.clone() };
        // The render that follows reports any problem.
        let surveyed = self.render_each(Some(&survey), deadline).await.into_iter().flatten().flatten();
        let claims: Vec<_> = surveyed.flat_map(|it| it.charts).map(|it| (it.recorded_as, it.release_id)).collect();
        history.records.retain(|record| {
            let claim = (Some(record.folder.clone()), record.release_id.clone());
            claims.iter().filter(|it| **it == claim).count() < 2
        });
    }
}

/// Undoes `history_of` for the charts of a render.
fn as_recorded(key: &str, mut rendered: Rendered) -> Rendered {
    let folders = rendered.charts.iter_mut().flat_map(|it| [&mut it.folder].into_iter().chain(&mut it.recorded_as));
    for folder in folders {
        *folder =
            folder.strip_prefix(AFTER_SOURCE).map_or_else(|| format!("{key}{AFTER_SOURCE}{folder}"), String::from);
    }
    rendered
}

impl Artifact for Combined {
    fn revision(&self) -> &Revision {
        &self.revision
    }

    fn try_render(&self, mut history: Option<ChartHistory>, deadline: Instant) -> BoxFuture<'_, Option<Rendering>> {
        async move {
            if let Some(history) = &mut history {
                self.drop_contested(history, deadline).await;
            }
            let outcomes = self.render_each(history.as_ref(), deadline).await;
            let mut each = Vec::new();
            let mut problems = Vec::new();
            for (Part { label, .. }, outcome) in self.parts.iter().zip(outcomes) {
                match outcome? {
                    Ok(rendered) => each.push(rendered),
                    Err(more) => problems.extend(more.into_iter().map(|problem| in_source(label, problem))),
                }
            }
            Some(if problems.is_empty() {
                render::combine(each, &self.namespace).map_err(Vec::from)
            } else {
                Err(problems)
            })
        }
        .boxed()
    }
}

/// A source's files, with each named source at `$NAME`. The root does not list those, so they are never rendered.
struct Mounted {
    own: Files,
    named: Arc<[(String, Files)]>,
}

struct Files {
    tree: Arc<dyn Tree>,
    is_foreign: bool,
}

impl Mounted {
    fn find<'a>(&self, path: &'a str) -> (&Files, &'a str) {
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        let named = self.named.iter().find(|(name, _)| first.strip_prefix('$') == Some(name));
        named.map_or((&self.own, path), |(_, files)| (files, rest))
    }
}

impl Tree for Mounted {
    fn node(&self, path: &str) -> Result<Option<Node>, SyncError> {
        let (Files { tree, .. }, path) = self.find(path);
        tree.node(path)
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, Node)>, SyncError> {
        let (Files { tree, .. }, folder) = self.find(folder);
        tree.list(folder)
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>, SyncError> {
        let (Files { tree, .. }, path) = self.find(path);
        tree.read(path, limit)
    }

    fn content_id(&self, path: &str) -> Option<Digest> {
        let (Files { tree, .. }, path) = self.find(path);
        tree.content_id(path)
    }

    fn is_foreign(&self, path: &str) -> bool {
        self.find(path).0.is_foreign
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::Access;
    use crate::engine::ManifestSource as _;
    use crate::network::Reach;
    use crate::resolve::source::SyncSource;
    use crate::resolve::{ScopedSync, SyncResolver, references};
    use crate::source::{FetchSettings, Tenant};
    use serde_json::{Value, json};
    use std::time::Duration;

    fn with_other(source: Value) -> Sync {
        let chart = json!({"repo": "http://127.0.0.1:1", "name": "web", "version": "1.0.0"});
        let spec = json!({"helm": {"chart": chart}, "otherSources": [{"source": source}]});
        Sync { namespace: "team".into(), name: "shop".into(), spec: serde_json::from_value(spec).unwrap() }
    }

    #[tokio::test]
    async fn a_tenants_other_source_may_not_be_a_local_folder() {
        let folder = tempfile::tempdir().unwrap();
        let access = Access { kubeconfig: Some(folder.path().join("absent")), context: None, concurrency: 1 };
        let fetching = FetchSettings { cache_dir: folder.path().join("cache"), ..FetchSettings::default() };
        let resolver = SyncResolver::new(access, fetching, None);
        let sync = Arc::new(with_other(json!({"dir": folder.path()})));
        let tenant = Some(Tenant { namespace: "team".into(), reach: Reach::Anywhere });
        let manifests = SyncSource::new(&resolver, &ScopedSync { sync, tenant, cache: Arc::default() }, None);
        let refusal = manifests.at("1.0.0,main", Instant::now() + Duration::from_secs(60)).await.err().unwrap();
        assert!(refusal.message.starts_with("source .: ") && refusal.message.contains("local"), "{refusal}");
    }

    #[test]
    fn the_secrets_of_other_sources_are_references() {
        let sync =
            with_other(json!({"repo": "https://git.example/a", "credentials": {"secretRef": {"name": "login"}}}));
        assert!(format!("{:?}", references(&sync)).contains("login"));
    }
}
