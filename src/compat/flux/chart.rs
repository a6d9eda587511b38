//! Where a HelmRelease gets its chart.

use super::sources::{Reference, Sources};
use super::{fetching, paths, registry};
use crate::api::helm::UpgradeOn;
use crate::api::sync::{Helm, RemoteChart, SyncSpec};
use crate::compat::converted::public_url;
use crate::compat::settings::Settings;

/// Fills in the source or `helm.chart`, and the values files.
pub fn read<'a>(flux: &mut Settings<'a>, sources: &mut Sources<'a, '_>, spec: &mut SyncSpec) -> Result<Helm, String> {
    if !flux.has("chartRef") {
        // These label the HelmChart that Flux makes, and no object of the chart.
        flux.discard("chart.metadata");
        return helm_chart(flux, "chart.spec.", sources, spec);
    }
    flux.refuse("chart", "Flux takes either this or chartRef; remove one");
    let reference = Reference::read(flux, "chartRef")?;
    match reference.kind {
        "HelmChart" => sources.with(reference, |sources, chart| {
            fetching::suspension(chart, spec);
            chart.discard("accessFrom");
            helm_chart(chart, "", sources, spec)
        }),
        "OCIRepository" => {
            let chart = sources.with(reference, |sources, oci| registry::chart(oci, sources.sync_namespace(), spec))?;
            Ok(Helm { chart: Some(chart), version_suffix: Some("digest".into()), ..Helm::default() })
        }
        kind => Err(format!("its chartRef.kind is {kind:?}; use an OCIRepository or a HelmChart")),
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
    let mut files: Vec<_> = listed.filter_map(|item| chart.text(&item)).map(|it| paths::relative("", it)).collect();
    if files == ["values.yaml"] {
        // Flux takes this for no list at all.
        files.clear();
    }
    fetching::shorten_interval(chart, &at("interval"), spec);

    let mut helm = Helm::default();
    let mut suffix = Vec::new();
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
            helm.chart = Some(remote);
            helm.values_files = files.iter().map(|file| format!("$chart/{file}")).collect();
        }
        "GitRepository" => {
            let path = paths::relative("", name);
            let is_packaged = path.ends_with(".tgz");
            let folder = if is_packaged { path.rsplit_once('/').unwrap_or_default().0 } else { &path };
            // Naming the file keeps a kustomization beside it from being built instead.
            let start = if chart.is_run && !is_packaged { format!("{path}/Chart.yaml") } else { path.clone() };
            sources.folder(chart, reference, paths::trim(&start), spec)?;
            // With readAs unset, submodules are read where the chart has any.
            spec.source.recurse_submodules = None;
            helm.values_files = files.iter().map(|file| paths::relative(folder, file)).collect();
            match follows_commits {
                true => suffix.push("commit".to_owned()),
                false => helm.upgrade_on = UpgradeOn::Version,
            }
        }
        kind => return Err(format!("its sourceRef.kind is {kind:?}; use a HelmRepository or a GitRepository")),
    }
    if !files.is_empty() {
        (helm.ignore_missing_values_files, helm.values_files_replace_defaults) = (may_be_missing, true);
        // The generation of the HelmChart, which is 1 in a new cluster.
        let generation = chart.found.body["metadata"]["generation"].as_u64().filter(|_| prefix.is_empty());
        suffix.push(generation.unwrap_or(1).to_string());
    }
    helm.version_suffix = Some(suffix.join(".")).filter(|suffix| !suffix.is_empty());
    chart.waive(&at("verify"), "Flux checks the signatures only of charts in a registry");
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
        repository.block("type", "does not fit the URL, so Flux cannot read this repository; correct one");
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
    let advice = "the login is sent only to the repository's own host; remove it if the archives are there";
    repository.about_access(|it| it.refuse_if_on("passCredentials", advice));
    Ok(RemoteChart { repo, name: name.into(), version: version.into(), credentials, verify: None })
}
