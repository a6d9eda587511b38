//! An Application's source: a folder of a Git repository or of an artifact, or a chart and its values.

use super::kustomize;
use crate::api::sync::{Deployer, Helm, RemoteChart, SourceSpec, SyncSpec};
use crate::compat::converted::{as_source, chart_at, public_url, scheme_length, without_login};
use crate::compat::settings::Settings;
use crate::model::range::is_range;
use crate::model::yaml;
use serde_json::{Map, Value};

pub fn read(argo: &mut Settings, spec: &mut SyncSpec) -> Result<(), String> {
    let mut sources = argo.items("sources");
    if sources.is_empty() {
        sources.push("source".into());
    } else {
        argo.waive("source", "Argo CD ignores it when there are sources");
    }
    let has = |source: &String, field| argo.peek(source)[field].as_str().is_some_and(|text| !text.is_empty());
    let (for_values, main): (Vec<_>, Vec<_>) = sources.iter().partition(|source| {
        has(source, "ref") && !has(source, "path") && !has(source, "chart") && !is_artifact(argo.peek(source))
    });
    let (main, for_values) = match (&main[..], &for_values[..]) {
        ([main], []) => (*main, None),
        ([main], [values]) if is_remote_chart(argo.peek(main)) => (*main, Some(*values)),
        _ => return Err("it has several sources; write a Sync for each".into()),
    };
    let at = |field: &str| format!("{main}.{field}");
    argo.text(&at("name"));

    let mut helm = Helm::default();
    let mut values_root = None;
    if is_remote_chart(argo.peek(main)) {
        let chart = chart(argo, main)?;
        // These are the chart's own defaults, which come first anyway.
        let starts_with_defaults = argo.choice(&at("helm.valueFiles.0"), &["values.yaml"]).is_some();
        let names_other_files = argo.items(&at("helm.valueFiles")).len() > usize::from(starts_with_defaults);
        if let Some(source) = for_values {
            spec.source = folder(argo, source)?;
            argo.text(&format!("{source}.name"));
            values_root = argo.text(&format!("{source}.ref")).map(|name| format!("${name}/"));
        }
        if for_values.is_none() && names_other_files && chart.repo.starts_with("oci://") {
            spec.source = SourceSpec { read_as: Some(Deployer::ArgoCd), ..as_source(chart) };
        } else {
            helm.chart = Some(chart);
        }
        if spec.source.is_absent() {
            let effect = "so Helm's hook annotation wins over Argo CD's; check whether the chart uses both";
            argo.remark(main, &format!("a Sync with only a chart has no readAs, {effect}"));
        }
    } else {
        spec.source = folder(argo, main)?;
    }
    for item in argo.items(&at("helm.valueFiles")) {
        let file = argo.take(&item, |file| {
            let file = match (&helm.chart, &values_root) {
                (None, _) => file.as_str()?,
                (Some(_), root) => file.as_str()?.strip_prefix(root.as_deref()?)?,
            };
            Some(file)
                .filter(|file| !file.contains("://") && !file.starts_with('/') && !file.contains(['$', '*', '?', '[']))
        });
        helm.values_files.extend(file.map(String::from));
        argo.refuse(
            &item,
            "a values file must be in the Sync's repository, named from its path with no pattern or variable",
        );
    }
    values(argo, &at("helm"), &mut helm);
    spec.kustomize = kustomize::read(argo, &at("kustomize"));

    spec.source.recurse = argo.flag(&at("directory.recurse")).filter(|recurses| *recurses);
    argo.accept(&at("directory.disableExtensionFilter"), false);
    for filter in ["directory.include", "directory.exclude"] {
        argo.refuse(&at(filter), "list the files in a kustomization.yaml, or move the others out of the folder");
    }
    // Even an empty `plugin` blocks, since it makes Argo CD discover a matching plugin.
    if !argo.peek(&at("plugin")).is_null() {
        argo.discard(&at("plugin"));
        argo.block(&at("plugin"), "no plugins are run; commit the rendered manifests instead");
    }
    spec.helm = Some(helm).filter(|helm| *helm != Helm::default());
    Ok(())
}

fn is_artifact(source: &Value) -> bool {
    source["repoURL"].as_str().is_some_and(|url| url.starts_with("oci://"))
}

fn is_root(source: &Value) -> bool {
    source["path"].as_str().is_none_or(|path| matches!(path, "" | "." | "./"))
}

/// Only the registry knows what an artifact is, but Helm settings for its root mean a chart.
fn is_remote_chart(source: &Value) -> bool {
    let names_chart = source["chart"].as_str().is_some_and(|name| !name.is_empty());
    if is_artifact(source) { is_root(source) && (names_chart || source["helm"].is_object()) } else { names_chart }
}

fn chart(argo: &mut Settings, source: &str) -> Result<RemoteChart, String> {
    let at = |field: &str| format!("{source}.{field}");
    let repo = public_url(argo, &at("repoURL"))?;
    let version = argo.text(&at("targetRevision")).ok_or("its chart has no targetRevision")?;
    let name = argo.text(&at("chart"));
    if is_root(argo.peek(source)) {
        argo.discard(&at("path"));
    }
    if is_artifact(argo.peek(source)) {
        let chart = chart_at(&repo, version)?;
        if name.is_some_and(|name| name != chart.name) {
            argo.block(&at("chart"), "an oci:// repoURL is the chart's own address, yet it ends in another name");
        }
        return Ok(chart);
    }
    // Argo CD takes an address with no scheme for a registry's, where a user's name alone may be a token.
    let repo = match scheme_length(&repo) {
        0 => without_login(&format!("oci://{}", repo.trim_end_matches('/')), argo, &at("repoURL")),
        _ => repo,
    };
    let name = name.unwrap_or_default().into();
    Ok(RemoteChart { repo, name, version: version.into(), credentials: None, verify: None })
}

fn folder(argo: &mut Settings, source: &str) -> Result<SourceSpec, String> {
    let repo = Some(public_url(argo, &format!("{source}.repoURL"))?);
    let path = argo.text(&format!("{source}.path")).filter(|path| *path != ".").map(String::from);
    let revision = argo.text(&format!("{source}.targetRevision")).filter(|name| *name != "HEAD").map(String::from);
    let (semver, reference) =
        if revision.as_deref().is_some_and(is_range) { (revision, None) } else { (None, revision) };
    Ok(SourceSpec { repo, path, reference, semver, read_as: Some(Deployer::ArgoCd), ..SourceSpec::default() })
}

fn values(argo: &mut Settings, path: &str, helm: &mut Helm) {
    let at = |field: &str| format!("{path}.{field}");
    helm.release_name = argo.text(&at("releaseName")).map(String::from);
    if let Some(values) = argo.map(&at("valuesObject")) {
        helm.values = values.clone();
        argo.waive(&at("values"), "Argo CD ignores it when there is a valuesObject");
    } else {
        let parse = |text: &Value| match &yaml::documents("values", text.as_str()?.as_bytes()).ok()?[..] {
            [] => Some(Map::new()),
            [(_, values)] => values.as_object().cloned(),
            _ => None,
        };
        helm.values = argo.take(&at("values"), parse).unwrap_or_default();
        argo.refuse(&at("values"), "is not a YAML map");
    }
    let mut parameters = argo.items(&at("parameters"));
    // Helm applies `--set-string` after `--set`.
    parameters.sort_by_key(|item| argo.peek(item)["forceString"] == true);
    for item in parameters {
        argo.take(&item, |parameter| set(&mut helm.values, parameter));
        argo.refuse(&item, "uses a list, an escape, a variable or a number of seven digits; write it in helm.values, such a number in quotes");
    }
    for setting in ["skipCrds", "skipSchemaValidation", "passCredentials"] {
        argo.accept(&at(setting), false);
    }
    argo.flag(&at("skipTests"));
    let may_be_missing = argo.flag(&at("ignoreMissingValueFiles")).unwrap_or(false);
    helm.ignore_missing_values_files = may_be_missing && !helm.values_files.is_empty();
    argo.accept(&at("version"), "v3");
}

/// Does what `helm --set` would, for a plain dotted name.
fn set(values: &mut Map<String, Value>, parameter: &Value) -> Option<()> {
    let name = parameter["name"].as_str().filter(|name| !name.contains(['[', '\\', ',', '=']))?;
    let text = if parameter["value"].is_null() { "" } else { parameter["value"].as_str()? };
    if text.contains(['$', '\\']) || text.starts_with('{') || name.split('.').count() > 30 {
        return None;
    }
    let value = match (text.to_ascii_lowercase().as_str(), text.parse::<i64>()) {
        _ if parameter["forceString"] == true => text.into(),
        ("true", _) => true.into(),
        ("false", _) => false.into(),
        ("null", _) => Value::Null,
        // In a values file, a large number would be a float, which a template prints as 1e+06.
        (_, Ok(number)) if text == "0" || !text.starts_with('0') => {
            (number.unsigned_abs() < 1_000_000).then_some(number)?.into()
        }
        _ => text.into(),
    };
    let mut keys = name.split('.');
    let last = keys.next_back()?;
    let parent =
        keys.try_fold(values, |map, key| map.entry(key).or_insert_with(|| Map::new().into()).as_object_mut())?;
    parent.insert(last.into(), value);
    Some(())
}
