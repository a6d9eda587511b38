//! A Sync with `otherSources`: each source is fetched and rendered as if it were alone, and the results are combined.

use crate::api::source::OtherSource;
use crate::api::sync::{Sync, SyncSpec};
use crate::engine::{Artifact, Rendering};
use crate::model::chart::{ChartHistory, ChartRecord};
use crate::model::tree::{Checkout, Node, Tree};
use crate::model::{Code, Digest, Rendered, Revision, SyncError, revision};
use crate::render;
use crate::source::repository_key;
use futures::FutureExt as _;
use futures::future::{BoxFuture, join_all, try_join_all};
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
    /// Names the source in messages and in the records of its charts. It survives a change of order or of address.
    label: String,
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
            let label = match members.iter().filter(|it| it.label.split(" +").next() == Some(&stem)).count() {
                0 => stem,
                earlier => format!("{stem} +{earlier}"),
            };
            members.push(Member { single: single.clone(), label, name, is_rendered });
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
                let source = &member.single.sync().spec.source;
                let repository = source.repo.as_deref().map(repository_key);
                (!source.is_absent()).then(|| (repository, source.dir.clone(), source.followed()))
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
        let mount = |(member, checkout): (&Member<S>, &Checkout)| Some((member.name.clone()?, checkout.tree.clone()));
        let named: Arc<[_]> = self.0.iter().zip(&checkouts).filter_map(mount).collect();
        let rendered = self.0.iter().zip(checkouts).enumerate().filter(|(_, (member, _))| member.is_rendered);
        let parts = rendered.map(|(place, (member, checkout))| {
            let tree = Arc::new(Mounted { own: checkout.tree, named: named.clone() });
            (member.label.clone(), member.single.placed(Checkout { tree, ..checkout }, place))
        });
        let namespace = self.0[0].single.sync().default_namespace().into();
        Ok(Arc::new(Combined { revision, namespace, parts: parts.collect() }))
    }
}

impl<S: Single> Member<S> {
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
    let what = chart.or(spec.source.path.as_deref()).unwrap_or(".").replace(AFTER_LABEL, "");
    helm.and_then(|helm| helm.release_name.as_ref()).map_or_else(|| what.clone(), |name| format!("{what} as {name}"))
}

fn in_source(label: &str, mut problem: SyncError) -> SyncError {
    problem.message = format!("source {label}: {}", problem.message);
    // That code says that the whole Sync declares nothing.
    if problem.code == Code::PathNotFound {
        problem.code = Code::Render;
    }
    problem
}

/// In the ledger, a chart's folder follows its source's label and this.
const AFTER_LABEL: char = '|';

struct Combined {
    revision: Revision,
    namespace: String,
    /// Each source that is rendered, with its label.
    parts: Vec<(String, Arc<dyn Artifact>)>,
}

impl Combined {
    /// The records as the source `label` knows them. One that is of no present source looks like that of a chart
    /// which has moved, so that a chart keeps its passwords when a Sync gains its second source.
    fn history_of(&self, label: &str, history: &ChartHistory) -> ChartHistory {
        let seen = |record: &ChartRecord| {
            let folder = match record.folder.split_once(AFTER_LABEL) {
                Some((source, folder)) if source == label => folder.into(),
                Some((source, _)) if self.parts.iter().any(|(other, _)| other == source) => return None,
                _ => format!("{AFTER_LABEL}{}", record.folder),
            };
            Some(ChartRecord { folder, ..record.clone() })
        };
        ChartHistory { records: history.records.iter().filter_map(seen).collect(), ..history.clone() }
    }
}

/// Undoes `history_of` for the charts of a render.
fn as_recorded(label: &str, mut rendered: Rendered) -> Rendered {
    let folders = rendered.charts.iter_mut().flat_map(|it| [&mut it.folder].into_iter().chain(&mut it.recorded_as));
    for folder in folders {
        *folder =
            folder.strip_prefix(AFTER_LABEL).map_or_else(|| format!("{label}{AFTER_LABEL}{folder}"), String::from);
    }
    rendered
}

impl Artifact for Combined {
    fn revision(&self) -> &Revision {
        &self.revision
    }

    fn try_render(&self, history: Option<ChartHistory>, deadline: Instant) -> BoxFuture<'_, Option<Rendering>> {
        let mut renders = Vec::new();
        for (label, part) in &self.parts {
            renders.push(part.try_render(history.as_ref().map(|history| self.history_of(label, history)), deadline));
        }
        async move {
            let outcomes = join_all(renders).await;
            let (mut each, mut problems) = (Vec::new(), Vec::new());
            for ((label, _), outcome) in self.parts.iter().zip(outcomes) {
                match outcome? {
                    Ok(rendered) => each.push(as_recorded(label, rendered)),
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
    own: Arc<dyn Tree>,
    named: Arc<[(String, Arc<dyn Tree>)]>,
}

impl Mounted {
    fn find<'a>(&self, path: &'a str) -> (&dyn Tree, &'a str) {
        let (first, rest) = path.split_once('/').unwrap_or((path, ""));
        let named = self.named.iter().find(|(name, _)| first.strip_prefix('$') == Some(name));
        named.map_or((&*self.own, path), |(_, tree)| (&**tree, rest))
    }
}

impl Tree for Mounted {
    fn node(&self, path: &str) -> Result<Option<Node>, SyncError> {
        let (tree, path) = self.find(path);
        tree.node(path)
    }

    fn list(&self, folder: &str) -> Result<Vec<(String, Node)>, SyncError> {
        let (tree, folder) = self.find(folder);
        tree.list(folder)
    }

    fn read(&self, path: &str, limit: u64) -> Result<Vec<u8>, SyncError> {
        let (tree, path) = self.find(path);
        tree.read(path, limit)
    }

    fn content_id(&self, path: &str) -> Option<Digest> {
        let (tree, path) = self.find(path);
        tree.content_id(path)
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
