//! A release: one rollout's manifests, and what made them. It is stored, so fields are only ever added.

use super::generated_values::GeneratedValues;
use super::{Digest, Outcome, Revision, Time};
use crate::api::kustomize::Kustomize;
use crate::api::source::OtherSource;
use crate::api::sync::{Deployer, Helm, RemoteChart, SourceSpec, Substitute, SyncSpec};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Release {
    /// Counted from 1.
    pub number: u64,
    /// The first revision that produced these manifests.
    pub revision: Revision,
    /// The newest that did, if that is another. It has settings only if they differ from the release's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub latest: Option<Box<Version>>,
    /// `Skipped` until a pass has seen its rollout to an end.
    pub outcome: Outcome,
    /// Whether every write and hook is done.
    pub applied: bool,
    /// The health that the release reached while it was the newest. `None` until it was seen healthy or failed.
    pub healthy: Option<bool>,
    /// Its last spell of health, unless a relapse or a rollback has ended that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<Soak>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promotion: Option<Promotion>,
    /// Whether a rollback, not a commit, created the release.
    pub rollback: bool,
    /// The number of the earlier release that this one returns to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub repeats: Option<u64>,
    /// The release was rolled back from, and has not been healthy since.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub bad: bool,
    /// A digest of its manifests, in any order.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub manifests: Option<Digest>,
    /// See `Rendered::identity`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub identity: Option<Digest>,
    /// Equal for releases that differ only in values from Secrets and ConfigMaps, which no rollback undoes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub basis: Option<Digest>,
    /// In a tree, a digest of its documents, and for the root of all that follows its revision. Zero with no documents.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tree: Option<Digest>,
    /// For a root, the first few Syncs that follow its revision and could not be rendered at it.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub broken: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub settings: Option<RenderSettings>,
    /// The name and version of each of its first few charts.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub charts: Vec<String>,
    /// The first few image changes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<ImageChange>,
    /// The first few objects that the release set out to write or delete.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub objects: Vec<String>,
    pub written: usize,
    pub pruned: usize,
    pub at: Time,
    /// Who asked for the release, or else who applied it.
    pub by: String,
}

/// What a release records of the Sync's children.
#[derive(Clone, Default)]
pub struct TreeState {
    /// See `Release::tree`.
    pub digest: Digest,
    /// See `Release::broken`.
    pub broken: Vec<String>,
}

/// A revision, and the settings to render it with. Default: the Sync's present ones.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Version {
    pub revision: Revision,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub settings: Option<RenderSettings>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Soak {
    pub since: Time,
    /// When the next release took over.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Time>,
}

/// Who let a release through its gate.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Promotion {
    pub by: String,
    pub at: Time,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub skips_gates: bool,
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub reason: String,
}

impl Release {
    /// The newest revision and settings that gave its manifests.
    pub fn version(&self) -> Version {
        let Version { revision, settings } =
            self.latest.as_deref().cloned().unwrap_or(Version { revision: self.revision.clone(), settings: None });
        Version { revision, settings: settings.or_else(|| self.settings.clone()) }
    }

    pub fn has_children(&self) -> bool {
        self.tree.is_some_and(|tree| tree != Digest::default())
    }

    pub fn is_empty(&self) -> bool {
        self.manifests == Some(Self::manifests_of([]))
    }

    /// One digest for those of its objects, in any order.
    pub fn manifests_of(objects: impl IntoIterator<Item = Digest>) -> Digest {
        Digest::of([objects.into_iter().fold(0u128, |sum, it| sum.wrapping_add(it.number())).to_le_bytes()])
    }

    /// The number of the release that first had its manifests.
    pub fn origin(&self) -> u64 {
        self.repeats.unwrap_or(self.number)
    }

    /// Whether the two are known to give the Sync's descendants different things to apply.
    pub fn has_another_tree_than(&self, other: &Self) -> bool {
        self.tree.zip(other.tree).is_some_and(|(own, other)| own != other)
    }

    pub fn health(&self) -> &'static str {
        self.healthy.map_or("-", |healthy| if healthy { "healthy" } else { "unhealthy" })
    }

    /// Such as `3 (1a2b3c4)`.
    pub fn label(&self) -> String {
        format!("{} ({})", self.number, super::revision::short(&self.revision.id))
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageChange {
    /// `None` for a new container.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    pub to: String,
}

impl std::fmt::Display for ImageChange {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.from.iter().try_for_each(|from| write!(f, "{from} -> "))?;
        f.write_str(&self.to)
    }
}

/// The part of a Sync's spec that decides its manifests. It names Secrets, and holds nothing of them.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RenderSettings {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub path: Option<String>,
    /// `None` stands for the present one.
    #[serde(skip_serializing_if = "Option::is_none")]
    files: Option<FileChoice>,
    /// Whether the Sync had only a chart.
    #[serde(rename = "chartOnly", skip_serializing_if = "std::ops::Not::not")]
    pub is_chart_only: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub helm: Option<Helm>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub substitute: Option<Substitute>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kustomize: Option<Kustomize>,
    #[serde(rename = "otherSources", skip_serializing_if = "Vec::is_empty")]
    pub other_sources: Vec<OtherSource>,
    /// The generated ConfigMaps that it read from its tree.
    #[serde(skip_serializing_if = "GeneratedValues::is_empty")]
    generated: GeneratedValues,
}

/// The fields of a source that say which of its files count.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct FileChoice {
    read_as: Option<Deployer>,
    recurse: Option<bool>,
    recurse_submodules: Option<bool>,
    ignore: Option<String>,
    include: Option<String>,
    exclude: Option<String>,
}

impl FileChoice {
    fn of(source: &SourceSpec) -> Self {
        let SourceSpec { read_as, recurse, recurse_submodules, ignore, include, exclude, .. } = source.clone();
        Self { read_as, recurse, recurse_submodules, ignore, include, exclude }
    }

    fn written_into(&self, source: SourceSpec) -> SourceSpec {
        let Self { read_as, recurse, recurse_submodules, ignore, include, exclude } = self.clone();
        SourceSpec { read_as, recurse, recurse_submodules, ignore, include, exclude, ..source }
    }
}

impl RenderSettings {
    pub fn of(spec: &SyncSpec) -> Self {
        let other = |other: &OtherSource| {
            let repo = other.source.repo.as_deref().map(without_login);
            let source = SourceSpec { repo, credentials: None, verify: None, ..other.source.clone() };
            OtherSource { source, helm: without_access(&other.helm), ..other.clone() }
        };
        Self {
            path: spec.source.path.clone(),
            files: Some(FileChoice::of(&spec.source)),
            is_chart_only: spec.only_chart().is_some(),
            helm: without_access(&spec.helm),
            substitute: spec.substitute.clone(),
            kustomize: spec.kustomize.clone(),
            other_sources: spec.other_sources.iter().map(other).collect(),
            generated: GeneratedValues::of(spec),
        }
    }

    /// Whether anything is read from the Sync's source.
    pub fn reads_files(&self) -> bool {
        self.helm.as_ref().is_none_or(|helm| helm.chart.is_none() || helm.files().any(|it| !it.starts_with("$chart/")))
            || self.kustomize.as_ref().is_some_and(|overlay| !overlay.components.is_empty())
    }

    /// A digest of the inline variables, and of the names of the Secrets and ConfigMaps that are read.
    pub fn references(&self) -> Digest {
        let mut spec = self.written_into(SyncSpec::default());
        self.generated.drop_other_hashes(&mut spec);
        let values_from = spec.helm.as_ref().map(|helm| &helm.values_from).filter(|from| !from.is_empty());
        let of_others = spec.other_sources.iter().flat_map(|other| &other.helm).flat_map(|helm| &helm.values_from);
        let first = serde_json::json!([spec.substitute, values_from]);
        Digest::of([first].into_iter().chain(of_others.map(|from| serde_json::json!(from))).map(|it| it.to_string()))
    }

    /// These settings with the chart's version range narrowed to the resolved `version`.
    pub fn at_chart_version(mut self, version: Option<&str>) -> Self {
        if let Some((chart, version)) = self.helm.as_mut().and_then(|helm| helm.chart.as_mut()).zip(version) {
            chart.version = version.into();
        }
        self
    }

    fn written_into(&self, mut spec: SyncSpec) -> SyncSpec {
        Self {
            path: spec.source.path,
            helm: spec.helm,
            substitute: spec.substitute,
            kustomize: spec.kustomize,
            other_sources: spec.other_sources,
            files: _,
            is_chart_only: _,
            generated: _,
        } = self.clone();
        SyncSpec { source: self.files.iter().fold(spec.source, |source, files| files.written_into(source)), ..spec }
    }

    /// `spec` with these settings. The current credentials are kept only where the repository is the same.
    pub fn applied_to(&self, spec: &SyncSpec) -> SyncSpec {
        let mut then = self.written_into(spec.clone());
        self.generated.restore(&mut then, spec);
        if self.is_chart_only || spec.source.is_absent() {
            then.source = SourceSpec { read_as: then.source.read_as, ..SourceSpec::default() };
        }
        let helms = spec.helm.iter().chain(spec.other_sources.iter().flat_map(|other| &other.helm));
        let charts: Vec<_> = helms.flat_map(|helm| &helm.chart).collect();
        let sources: Vec<_> = spec.other_sources.iter().map(|other| &other.source).chain([&spec.source]).collect();
        then.helm.iter_mut().flat_map(|helm| &mut helm.chart).for_each(|chart| restore_chart(chart, &charts));
        for OtherSource { source, helm, .. } in &mut then.other_sources {
            match helm.as_mut().and_then(|helm| helm.chart.as_mut()) {
                Some(chart) => restore_chart(chart, &charts),
                None => restore_source(source, &sources),
            }
        }
        then
    }
}

fn without_access(helm: &Option<Helm>) -> Option<Helm> {
    let mut helm = helm.clone()?;
    if let Some(chart) = &mut helm.chart {
        chart.repo = without_login(&chart.repo);
        chart.credentials = None;
        chart.verify = None;
    }
    Some(helm)
}

/// Gives a recorded chart today's way to its repository. A rollback must not be a way around today's signers.
fn restore_chart(chart: &mut RemoteChart, today: &[&RemoteChart]) {
    let of_repository = today.iter().filter(|it| without_login(&it.repo) == chart.repo);
    let same = of_repository.clone().find(|it| it.name == chart.name);
    let neighbour = same.or(of_repository.clone().next());
    chart.verify = same.map_or_else(|| today.iter().find_map(|it| it.verify.clone()), |same| same.verify.clone());
    chart.credentials = neighbour.and_then(|it| it.credentials.clone());
    chart.repo = neighbour.map_or(&chart.repo, |it| &it.repo).clone();
}

/// The same for a recorded source. It loses a local path that the Sync no longer names, since whoever can write the
/// ledger could otherwise have the agent read its own files.
fn restore_source(source: &mut SourceSpec, today: &[&SourceSpec]) {
    let is_same = |it: &&&SourceSpec| it.repo.as_deref().map(without_login) == source.repo && it.dir == source.dir;
    let same = today.iter().filter(is_same).max_by_key(|it| (it.verify.is_some(), it.credentials.is_some()));
    source.verify = same.map_or_else(|| today.iter().find_map(|it| it.verify.clone()), |same| same.verify.clone());
    source.credentials = same.and_then(|it| it.credentials.clone());
    source.allow_remote_bases = same.and_then(|it| it.allow_remote_bases);
    source.dir = same.and_then(|it| it.dir.clone());
    let is_remote = |repo: &String| {
        repo.split('/').next().is_some_and(|start| start.contains(':') && !start.eq_ignore_ascii_case("file:"))
    };
    source.repo = same.map_or_else(|| source.repo.clone().filter(is_remote), |it| it.repo.clone());
}

/// Shows only the path, because inline values may be private.
impl std::fmt::Debug for RenderSettings {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "RenderSettings({:?})", self.path)
    }
}

fn without_login(address: &str) -> String {
    let Ok(mut url) = url::Url::parse(address) else { return address.into() };
    // SSH needs its user's name, which is no secret.
    let user = if url.scheme() == "ssh" { url.username().to_owned() } else { String::new() };
    let has_login = url.username() != user || url.password().is_some();
    _ = (url.set_username(&user), url.set_password(None));
    if has_login { url.into() } else { address.into() }
}

/// Numbers the entries of an unnumbered history, which has one for each commit. An entry that changed nothing, or was a
/// rollback, repeats an earlier one. `rendered` is the digest of the manifests of `applied`.
pub fn number(history: &mut [Release], applied: Option<&Revision>, rendered: Option<Digest>) {
    for at in 0..history.len() {
        let (earlier, [release, later @ ..]) = history.split_at_mut(at) else { return };
        if release.number > 0 {
            continue;
        }
        let has_failed = release.outcome == Outcome::Failed;
        let repeated = match release.rollback {
            true => earlier.iter().rfind(|it| it.revision.id == release.revision.id),
            false => earlier
                .last()
                .filter(|_| release.written + release.pruned == 0 && release.outcome == Outcome::Succeeded),
        };
        release.number = earlier.last().map_or(1, |last| last.number.saturating_add(1));
        release.repeats = repeated.map(Release::origin);
        let is_applied = applied.is_some_and(|applied| applied.id == release.revision.id);
        release.applied = !has_failed || is_applied;
        release.identity = rendered.filter(|_| is_applied && later.is_empty());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::{Value, json};

    fn spec(others: Value) -> SyncSpec {
        serde_json::from_value(json!({"source": {"repo": "https://git.example/a"}, "otherSources": others})).unwrap()
    }

    #[test]
    fn other_sources_are_recorded_without_logins_and_return_with_todays() {
        let keys = json!({"secretRef": {"name": "marker"}});
        let chart =
            json!({"repo": "https://me:marker@charts.example/", "name": "a", "version": "1", "credentials": keys});
        let today = spec(json!([
            {"source": {"repo": "https://marker@git.example/b", "credentials": keys, "verify": {"allowedSigners": keys}}},
            {"source": {"dir": "/srv/c"}},
            {"helm": {"chart": chart}},
        ]));
        let recorded = RenderSettings::of(&today);
        assert!(!json!(recorded).to_string().contains("marker"));
        assert_eq!(json!(recorded.applied_to(&today)), json!(today));
    }

    #[test]
    fn a_dropped_source_returns_under_todays_signers_unless_it_is_local() {
        let sources =
            [("repo", "ssh://git@git.example/b"), ("repo", "/srv/c"), ("repo", "file:///srv/d"), ("dir", "/srv/e")];
        let recorded =
            RenderSettings::of(&spec(sources.iter().map(|(field, to)| json!({"source": {*field: to}})).collect()));
        let mut today = spec(json!([]));
        today.source.verify = serde_json::from_value(json!({"allowedSigners": {"dir": "/keys"}})).unwrap();
        let then = recorded.applied_to(&today).other_sources;
        let places: Vec<_> = then.iter().map(|it| (it.source.repo.as_deref(), it.source.dir.is_some())).collect();
        assert_eq!(places, [(Some(sources[0].1), false), (None, false), (None, false), (None, false)]);
        assert_eq!(then[0].source.verify, today.source.verify);
    }
}
