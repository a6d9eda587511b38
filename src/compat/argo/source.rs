//! An Application's sources: folders of Git repositories or of artifacts, charts, and repositories of values files.

use super::helm::Files;
use super::secrets::Registry;
use super::variables::Environment;
use super::{fields, renderer};
use crate::api::source::OtherSource;
use crate::api::sync::{Deployer, Helm, KeysRef, RemoteChart, SourceSpec, SyncSpec};
use crate::compat::converted::{Choices, chart_at, scheme_length, without_login};
use crate::compat::settings::Settings;
use crate::model::range::is_range;
use serde_json::Value;

pub fn read(argo: &mut Settings, spec: &mut SyncSpec, registry: &Registry, choices: &Choices) -> Result<(), String> {
    if argo.has("sourceHydrator") {
        return Err("it has spec.sourceHydrator, and nothing would write the hydrated branch; name the dry source \
                    as spec.source"
            .into());
    }
    let mut paths = argo.items("sources");
    let has_list = !paths.is_empty();
    if has_list {
        argo.waive("source", "Argo CD ignores it when there are sources");
    } else {
        paths.push("source".into());
    }
    let is_rendered =
        |path: &&String| !has_list || ["path", "chart"].iter().any(|it| argo.has(&format!("{path}.{it}")));
    let (rendered, idle): (Vec<_>, Vec<_>) = paths.iter().partition(is_rendered);
    let name_of = |path| Some((path, argo.peek(path)["ref"].as_str().filter(|name| has_list && !name.is_empty())?));
    let named: Vec<_> = paths.iter().map(String::as_str).filter_map(name_of).collect();
    // A chart with one repository of values is a Sync with one source. But that Sync's revision is not the chart's.
    let is_pair = matches!((&rendered[..], &named[..]), ([chart], [(values, _)]) if *chart != values
        && is_remote_chart(argo.peek(chart))
        && !argo.peek(chart).to_string().contains("ARGOCD_APP_REVISION"));
    let prefix_of = |name: &str| {
        let prefix = if is_pair { String::new() } else { format!("${}/", mounted_as(name)) };
        named.iter().any(|(_, known)| *known == name).then_some(prefix)
    };

    let mut reader = Reader { argo, registry, choices };
    let mut all = Vec::new();
    for path in rendered {
        all.push(reader.rendered(path, &prefix_of)?);
    }
    if all.is_empty() {
        return Err("none of spec.sources has a path or a chart; give one of them a path".into());
    }
    let first = all.remove(0);
    (spec.source, spec.helm, spec.kustomize) = (first.source, first.helm, first.kustomize);
    for (path, name) in &named {
        if is_remote_chart(reader.argo.peek(path)) {
            reader.argo.block(&format!("{path}.ref"), "a chart cannot give values files to another source; remove it");
            continue;
        }
        let source = SourceSpec { path: None, ..reader.folder(path)? };
        if is_pair {
            spec.source = source;
        } else {
            all.push(OtherSource {
                name: Some(mounted_as(name).into()),
                source,
                files_only: true,
                ..OtherSource::default()
            });
        }
    }
    spec.other_sources = all;
    idle.into_iter().for_each(|path| argo.discard(path));
    for path in &paths {
        argo.text(&format!("{path}.name"));
        argo.text(&format!("{path}.ref"));
    }
    Ok(())
}

/// A `repoURL` as Git writes it. To Argo CD, `user@host/path` is `user@host:path`; to Git, it is a local path.
pub fn repository_url(written: &str) -> String {
    let is_login =
        |start: &str| !start.contains(':') && start.split_once('@').is_some_and(|(_, host)| !host.is_empty());
    match written.split_once('/') {
        Some((start, path)) if is_login(start) && written.matches('@').count() == 1 => format!("{start}:{path}"),
        _ => written.into(),
    }
}

/// To a Sync, `$chart` is the chart itself.
fn mounted_as(name: &str) -> &str {
    if name == "chart" { "chart-ref" } else { name }
}

fn is_artifact(source: &Value) -> bool {
    source["repoURL"].as_str().is_some_and(|url| url.starts_with("oci://"))
}

/// Only the registry knows what an artifact is, but Helm settings for its root mean a chart.
fn is_remote_chart(source: &Value) -> bool {
    let names_chart = source["chart"].as_str().is_some_and(|name| !name.is_empty());
    let is_root = source["path"].as_str().is_none_or(|path| matches!(path, "" | "." | "./"));
    if is_artifact(source) { is_root && (names_chart || source["helm"].is_object()) } else { names_chart }
}

fn as_argo() -> SourceSpec {
    SourceSpec { read_as: Some(Deployer::ArgoCd), ..SourceSpec::default() }
}

struct Reader<'a, 'b> {
    argo: &'a mut Settings<'b>,
    registry: &'a Registry<'a>,
    choices: &'a Choices,
}

impl Reader<'_, '_> {
    fn rendered(&mut self, path: &str, prefix_of: &dyn Fn(&str) -> Option<String>) -> Result<OtherSource, String> {
        let found = self.argo.found;
        let written = self.argo.peek(path);
        let is_chart = is_remote_chart(written);
        let mut one = OtherSource { source: as_argo(), ..OtherSource::default() };
        if is_chart {
            one.helm = Some(Helm { chart: Some(self.chart(path)?), ..Helm::default() });
        } else {
            one.source = self.folder(path)?;
        }
        let kinds =
            renderer::KINDS.into_iter().filter(|kind| !fields::is_zero(&written[kind]) || is_chart && *kind == "helm");
        if let [first, second, ..] = kinds.collect::<Vec<_>>()[..] {
            self.argo.block(&format!("{path}.{second}"), &format!("Argo CD does not take it beside {first}; keep one"));
        }
        let files = Files { folder: (!is_chart).then(|| written["path"].as_str().unwrap_or_default()), prefix_of };
        let environment = Environment::of_application(&found.id.name, &found.body["spec"], written);
        renderer::read(self.argo, path, &environment, &files, &mut one);
        if is_chart {
            one.source = as_argo();
        }
        Ok(one)
    }

    fn chart(&mut self, source: &str) -> Result<RemoteChart, String> {
        let at = |field: &str| format!("{source}.{field}");
        let (repo, credentials) = self.address(source, true)?;
        let missing = || format!("its chart has no spec.{}; add one, in quotes", at("targetRevision"));
        let version = self.argo.text(&at("targetRevision")).ok_or_else(missing)?;
        let name = self.argo.text(&at("chart"));
        // Argo CD renders a chart's root, whatever the path.
        self.argo.discard(&at("path"));
        if is_artifact(self.argo.peek(source)) {
            let chart = chart_at(&repo, version)?;
            if name.is_some_and(|name| name != chart.name) {
                let message = "an oci:// repoURL is the chart's own address, yet it ends in another name; correct one";
                self.argo.block(&at("chart"), message);
            }
            return Ok(RemoteChart { credentials, ..chart });
        }
        Ok(RemoteChart {
            repo,
            name: name.unwrap_or_default().into(),
            version: version.into(),
            credentials,
            verify: None,
        })
    }

    fn folder(&mut self, source: &str) -> Result<SourceSpec, String> {
        let at = |field: &str| format!("{source}.{field}");
        let (repo, credentials) = self.address(source, false)?;
        let path = self.argo.text(&at("path")).filter(|path| *path != ".").map(String::from);
        let revision = self.argo.text(&at("targetRevision")).filter(|name| *name != "HEAD").map(String::from);
        let (semver, reference) =
            if revision.as_deref().is_some_and(is_range) { (revision, None) } else { (None, revision) };
        self.argo.refuse(&at("tagPrefix"), "a range takes no prefix; name the tag as targetRevision");
        Ok(SourceSpec { repo: Some(repo), path, reference, semver, credentials, ..as_argo() })
    }

    /// The source's URL, and the Secret that Argo CD would log in with.
    fn address(&mut self, source: &str, is_chart: bool) -> Result<(String, Option<KeysRef>), String> {
        let path = format!("{source}.repoURL");
        let written = self.argo.text(&path).ok_or_else(|| format!("{} has no spec.{path}", self.argo.found.id))?;
        let credentials = self.registry.credentials(written).unwrap_or_else(|why| {
            self.argo.block(&path, &why);
            None
        });
        // Argo CD takes a chart's address with no scheme for a registry's.
        let is_registry = is_chart && scheme_length(written) == 0;
        let url =
            if is_registry { format!("oci://{}", written.trim_end_matches('/')) } else { repository_url(written) };
        Ok((if self.choices.is_run { url } else { without_login(&url, self.argo, &path) }, credentials))
    }
}
