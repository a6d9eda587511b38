//! Where a HelmRelease gets its chart.

use super::sources::{Reference, Sources};
use super::{fetching, paths, registry};
use crate::api::sync::{Helm, RemoteChart, SyncSpec};
use crate::compat::converted::{as_source, public_url};
use crate::compat::settings::Settings;

/// Fills in the source or `helm.chart`, and the values files.
pub fn read<'a>(flux: &mut Settings<'a>, sources: &mut Sources<'a, '_>, spec: &mut SyncSpec) -> Result<Helm, String> {
    if !flux.has("chartRef") {
        // These label the HelmChart that Flux makes, and no object of the chart.
        flux.discard("chart.metadata");
        return helm_chart(flux, "chart.spec.", sources, spec);
    }
    flux.refuse("chart", "Flux takes either this or chartRef");
    let reference = Reference::read(flux, "chartRef")?;
    match reference.kind {
        "HelmChart" => sources.with(reference, |sources, chart| {
            fetching::suspension(chart, spec);
            helm_chart(chart, "", sources, spec)
        }),
        "OCIRepository" => {
            let chart = sources.with(reference, |sources, oci| registry::chart(oci, sources.sync_namespace(), spec))?;
            note_version(flux, "chartRef", "the artifact's digest");
            Ok(Helm { chart: Some(chart), ..Helm::default() })
        }
        kind => Err(format!("its chartRef is of the kind {kind:?}; use an OCIRepository or a HelmChart")),
    }
}

/// Reads a HelmChart's spec, or a HelmRelease's template for one, whose fields start with `prefix`.
fn helm_chart<'a>(
    chart: &mut Settings<'a>,
    prefix: &str,
    sources: &mut Sources<'a, '_>,
    spec: &mut SyncSpec,
) -> Result<Helm, String> {
    let at = |field: &str| format!("{prefix}{field}");
    let reference = Reference::read(chart, &at("sourceRef"))?;
    let name = chart.text(&at("chart")).ok_or("it names no chart, so it may be only a patch")?;
    let version = chart.text(&at("version")).unwrap_or("*");
    let follows_commits = chart.choice(&at("reconcileStrategy"), &["ChartVersion", "Revision"]) == Some("Revision");
    let may_be_missing = chart.flag(&at("ignoreMissingValuesFiles")).unwrap_or(false);
    // The beta versions of the API also have a single file, which comes first.
    let listed = [at("valuesFile")].into_iter().chain(chart.items(&at("valuesFiles")));
    let files: Vec<_> = listed.filter_map(|item| chart.text(&item)).collect();
    fetching::shorten_interval(chart, &at("interval"), spec);

    let mut helm = Helm::default();
    match reference.kind {
        "HelmRepository" => {
            let mut remote = sources.with(reference, |sources, repository| {
                in_repository(repository, name, version, sources.sync_namespace(), spec)
            })?;
            let is_in_registry = remote.repo.starts_with("oci://");
            if is_in_registry {
                // Flux makes the HelmChart, and so reads the keys, in the namespace of the source.
                remote.verify = registry::signers(chart, &at("verify"), reference.namespace, sources.sync_namespace());
            }
            let own_files: Vec<_> = files.iter().map(|file| paths::relative("", file)).collect();
            if own_files.iter().all(|file| file == "values.yaml") {
                helm.chart = Some(remote);
            } else if is_in_registry {
                (spec.source, helm.values_files) = (as_source(remote), own_files);
            } else {
                helm.chart = Some(remote);
                chart.block(&at("valuesFiles"), "files inside this chart cannot be named; copy them to helm.values");
            }
        }
        "GitRepository" => {
            sources.folder(chart, reference, paths::trim(name), spec)?;
            // With readAs unset, submodules are read where the chart has any.
            spec.source.recurse_submodules = None;
            helm.values_files = files.iter().map(|file| paths::relative(name, file)).collect();
            if name.ends_with(".tgz") {
                chart.block(&at("chart"), "a packaged chart in Git is not read; commit its folder");
            }
            note_strategy(chart, &at("reconcileStrategy"), follows_commits, spec);
        }
        kind => {
            return Err(format!("its source is of the kind {kind:?}, and espalier reads Git and chart repositories"));
        }
    }
    if !helm.values_files.is_empty() {
        helm.ignore_missing_values_files = may_be_missing;
        if !helm.values_files.iter().any(|file| file == "values.yaml") {
            let message = "in Flux they replace the chart's values.yaml, but a Sync lays them over it";
            chart.block(&at("valuesFiles"), message);
        }
    }
    chart.waive(&at("verify"), "Flux checks the signatures only of charts in a registry");
    // Flux takes a lone values.yaml for no list at all.
    let is_only_defaults = matches!(files[..], [file] if paths::relative("", file) == "values.yaml");
    if !files.is_empty() && !is_only_defaults {
        note_version(chart, &at("valuesFiles"), "a counter");
    }
    Ok(helm)
}

fn in_repository(
    repository: &mut Settings,
    name: &str,
    version: &str,
    sync_namespace: &str,
    spec: &mut SyncSpec,
) -> Result<RemoteChart, String> {
    let repo = public_url(repository, "url")?.trim_end_matches('/').to_owned();
    let credentials = fetching::credentials(repository, sync_namespace);
    let is_registry = repository.choice("type", &["default", "oci"]) == Some("oci");
    if is_registry != repo.starts_with("oci://") {
        repository.block("type", "does not fit the URL, so Flux cannot read this repository");
    }
    // Flux never polls a registry as a whole, and has no use for these two on an index.
    let unused = if is_registry { ["interval", "suspend"] } else { ["provider", "insecure"] };
    unused.iter().chain(&["accessFrom"]).for_each(|field| repository.discard(field));
    if is_registry {
        registry::access(repository, &repo);
        repository.discard("timeout");
    } else {
        fetching::polling(repository, spec);
    }
    if credentials.is_none() || is_registry {
        repository.flag("passCredentials");
    }
    repository.refuse_if_on("passCredentials", "the login is sent only to the repository's own host");
    Ok(RemoteChart { repo, name: name.into(), version: version.into(), credentials, verify: None })
}

fn note_strategy(chart: &mut Settings, path: &str, follows_commits: bool, spec: &SyncSpec) {
    if follows_commits {
        return note_version(chart, path, "the commit");
    }
    let is_commit = |name: &str| name.len() == 40 && name.chars().all(|c| c.is_ascii_hexdigit());
    let is_fixed = spec.source.reference.as_ref().is_some_and(|name| name.starts_with("refs/tags/") || is_commit(name));
    let note = if is_fixed { Settings::remark } else { Settings::block };
    note(chart, path, "Flux waits for a new version in Chart.yaml, but a Sync rolls out every change to the chart");
}

fn note_version(settings: &mut Settings, path: &str, addition: &str) {
    let effect = "so labels such as helm.sh/chart change once, and Pods that carry one restart";
    settings.remark(path, &format!("Flux adds {addition} to the chart's version and a Sync does not, {effect}"));
}
