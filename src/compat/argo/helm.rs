//! An Application's `helm` settings.

use super::fields::{self, list, update};
use super::variables::Environment;
use crate::api::helm::{Crds, Helm, HelmParameter};
use crate::compat::settings::Settings;
use crate::model::yaml;
use serde::Deserialize;
use serde_json::{Map, Value};

/// What the names of values files are read against.
pub struct Files<'a> {
    /// The source's path, or `None` for a chart from a chart repository.
    pub folder: Option<&'a str>,
    /// For the `ref` of a source, what the Sync writes before a path in it.
    pub prefix_of: &'a dyn Fn(&str) -> Option<String>,
}

impl Files<'_> {
    fn name(&self, written: &str, environment: &Environment) -> Result<String, &'static str> {
        let in_other = written.strip_prefix('$').and_then(|rest| rest.split_once('/'));
        let in_other = in_other.and_then(|(name, path)| Some(((self.prefix_of)(name)?, path)));
        let path = environment.expand(in_other.as_ref().map_or(written, |(_, path)| path))?;
        if path.contains("://") {
            return Err("is an address, and values files are not downloaded; commit the file");
        } else if path.contains(['*', '?', '[']) {
            return Err("is a pattern; list the files that it stands for");
        }
        let from_root = path.trim_start_matches('/');
        Ok(match (in_other, self.folder) {
            (Some((prefix, _)), _) => prefix + from_root,
            (None, None) => format!("$chart/{}", from_root.trim_start_matches("./")),
            (None, Some(folder)) if path.starts_with('/') => "../".repeat(depth(folder)) + from_root,
            (None, Some(_)) if path.starts_with('$') => format!("./{path}"),
            (None, Some(_)) => path,
        })
    }
}

fn depth(folder: &str) -> usize {
    folder.split('/').fold(0, |depth, step| match step {
        "" | "." => depth,
        ".." => depth.saturating_sub(1),
        _ => depth + 1,
    })
}

pub fn read(argo: &mut Settings, path: &str, environment: &Environment, files: &Files, helm: &mut Helm) {
    let at = |field: &str| format!("{path}.{field}");
    for (field, name) in [("releaseName", &mut helm.release_name), ("namespace", &mut helm.namespace)] {
        update(argo, &at(field), name);
        // These become arguments of Helm, and nothing else checks those of an override file.
        let fits = |c: char| c.is_ascii_alphanumeric() || "-.".contains(c);
        if name.take_if(|name| name.starts_with('-') || !name.chars().all(fits)).is_some() {
            argo.block(&at(field), "is not a valid name; use lower-case letters, digits and -");
        }
    }
    update(argo, &at("kubeVersion"), &mut helm.kube_version);
    update(argo, &at("apiVersions"), &mut helm.api_versions);
    update(argo, &at("skipSchemaValidation"), &mut helm.skip_schema_validation);
    update(argo, &at("ignoreMissingValueFiles"), &mut helm.ignore_missing_values_files);
    if fields::is_written(argo, &at("skipCrds")) {
        helm.crds = if argo.flag(&at("skipCrds")) == Some(true) { Crds::Skip } else { Crds::Upgrade };
    }
    let name = |file: &Value| files.name(file.as_str().ok_or("is not a path")?, environment);
    if let Some(mut names) = list(argo, &at("valueFiles"), name) {
        // The chart's own defaults come first anyway.
        names.drain(..usize::from(names.first().is_some_and(|first| first == "$chart/values.yaml")));
        helm.values_files = names;
    }
    values(argo, path, helm);
    if let Some(parameters) = list(argo, &at("parameters"), |written| parameter(written, environment)) {
        helm.parameters.retain(|it| it.file.is_some());
        helm.parameters.extend(parameters);
    }
    if let Some(parameters) = list(argo, &at("fileParameters"), |written| from_file(written, environment, files)) {
        helm.parameters.retain(|it| it.file.is_none());
        helm.parameters.extend(parameters);
    }
    // Helm applies `--set`, then `--set-string`, then `--set-file`.
    helm.parameters.sort_by_key(|it| (it.file.is_some(), it.force_string));
    // Argo CD applies no test hook either way.
    argo.flag(&at("skipTests"));
    argo.waive_if_on(&at("passCredentials"), "credentials go only to the chart repository's own host");
    argo.accept(&at("version"), "v3");
    argo.refuse(&at("version"), "the agent's own Helm is used; remove it");
}

fn values(argo: &mut Settings, path: &str, helm: &mut Helm) {
    let [object, text] = ["valuesObject", "values"].map(|field| format!("{path}.{field}"));
    if argo.peek(&object).is_object() {
        helm.values = argo.map(&object).cloned().unwrap_or_default();
        argo.waive(&text, "Argo CD ignores it when there is a valuesObject");
    } else if argo.has(&text) {
        let parse = |text: &Value| match &yaml::documents("values", text.as_str()?.as_bytes()).ok()?[..] {
            [] => Some(Map::new()),
            [(_, values)] => values.as_object().cloned(),
            _ => None,
        };
        helm.values = argo.take(&text, parse).unwrap_or_default();
        argo.refuse(&text, "is not one YAML map; correct it");
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Parameter {
    name: String,
    value: Option<String>,
    force_string: Option<bool>,
}

fn parameter(written: &Value, environment: &Environment) -> Result<HelmParameter, &'static str> {
    let Parameter { name, value, force_string } =
        Parameter::deserialize(written).map_err(|_| "needs a name, and a value that is text; put it in quotes")?;
    let value = environment.expand(&value.unwrap_or_default())?;
    // Argo CD escapes the commas of any value but a list.
    let is_list = value.starts_with('{') && value.ends_with('}');
    let value = if is_list { value } else { value.replace("\\,", ",").replace(',', "\\,") };
    Ok(HelmParameter { name, value, force_string: force_string.unwrap_or_default(), file: None })
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct FileParameter {
    name: String,
    path: String,
}

fn from_file(written: &Value, environment: &Environment, files: &Files) -> Result<HelmParameter, &'static str> {
    let parameter = FileParameter::deserialize(written).ok().filter(|it| !it.name.contains('='));
    let FileParameter { name, path } = parameter.ok_or("needs a name with no = in it and a path, and nothing else")?;
    Ok(HelmParameter { name, file: Some(files.name(&path, environment)?), ..HelmParameter::default() })
}
