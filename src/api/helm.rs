//! `spec.helm`. The comments of these types are for users.

use super::is_default;
use super::reference::{KeysRef, NameRef, Verify};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Helm {
    /// The release name that templates see. Default: the Sync's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release_name: Option<String>,
    /// A chart from a chart repository, in place of one in the source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chart: Option<RemoteChart>,
    /// Values files, relative to the source's path, or `$chart/PATH` in helm.chart. Later ones win.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values_files: Vec<String>,
    /// Go on without those valuesFiles that do not exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_missing_values_files: bool,
    /// Use the valuesFiles in place of the chart's values.yaml, and not over it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values_files_replace_defaults: bool,
    /// Values from Secrets and ConfigMaps, which win over valuesFiles.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values_from: Vec<ValuesFrom>,
    /// Inline values, which win over valuesFrom.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Map<String, Value>,
    /// Single values, which win over all others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub parameters: Vec<HelmParameter>,
    /// What to do with the chart's crds/: `upgrade` (the default), `create` only those that are absent, or `skip`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crds: Crds,
    /// The same for an install. Default: as crds says.
    #[serde(default, skip_serializing_if = "is_default")]
    pub crds_on_install: Option<Crds>,
    /// Do not check the values against the chart's schema.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_schema_validation: bool,
    /// The Kubernetes version that templates see, in place of the cluster's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kube_version: Option<String>,
    /// The APIs that templates see, in place of the cluster's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_versions: Vec<String>,
    /// The namespace that templates see. Default: defaultNamespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// Run no hook of the chart at these: `install`, `upgrade`, `rollback` or `delete`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub skip_hooks: Vec<HelmAction>,
    /// Run the chart's tests as the last hooks of an install or upgrade.
    #[serde(default, skip_serializing_if = "is_default")]
    pub run_tests: bool,
    /// What spec.kustomize leaves as the chart renders it: `crds` or `hooks`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_from_overlay: Vec<ChartSection>,
    /// Which changes to the chart start an upgrade: any `change` (the default), or only a new `version`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub upgrade_on: UpgradeOn,
    /// Build metadata for the chart's version. Between dots, `digest` and `commit` stand for their first 12 digits.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version_suffix: Option<String>,
    /// Where Helm has stored the release that is to be adopted. Default: defaultNamespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage_namespace: Option<String>,
}

impl Helm {
    /// The files that valuesFiles and the parameters name.
    pub fn files(&self) -> impl Iterator<Item = &String> {
        self.values_files.iter().chain(self.parameters.iter().flat_map(|parameter| &parameter.file))
    }
}

/// The path within the chart, for a file that is named `$chart/PATH`.
pub fn in_chart(file: &str) -> Option<&str> {
    file.strip_prefix("$chart/")
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct RemoteChart {
    /// An `https://`, `http://` or `oci://` chart repository.
    pub repo: String,
    /// The chart's name.
    pub name: String,
    /// The chart's version, or a range. In a registry, also any tag or a digest.
    pub version: String,
    /// `username`, `password` and `ca.crt` for the repository, or `.dockerconfigjson` for a registry.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credentials: Option<KeysRef>,
    /// Use a chart from a registry only if it has a trusted cosign signature.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: Option<Verify>,
}

/// A Secret or ConfigMap in the Sync's namespace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ValuesFrom {
    /// Read this ConfigMap.
    #[serde(default, skip_serializing_if = "is_default")]
    pub config_map_ref: Option<NameRef>,
    /// Read this Secret.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<NameRef>,
    /// The key to read. Default: `values.yaml` for Helm values, and every key for variables.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    /// For Helm values: the key holds one value, which is set at this path, as by `helm --set`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target_path: Option<String>,
    /// With targetPath: take the value as text, whatever it holds.
    #[serde(default, skip_serializing_if = "is_default")]
    pub literal: bool,
    /// Go on without it if it does not exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct HelmParameter {
    /// The value's path, as for `helm --set`.
    pub name: String,
    /// The value, as for `helm --set`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub value: String,
    /// Take the value as text, as `helm --set-string` does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force_string: bool,
    /// Take the value from this file, named as in valuesFiles, as `helm --set-file` does.
    #[serde(default, skip_serializing_if = "is_default")]
    pub file: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Crds {
    #[default]
    Upgrade,
    Create,
    Skip,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum HelmAction {
    Install,
    Upgrade,
    Rollback,
    Delete,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum ChartSection {
    Crds,
    Hooks,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum UpgradeOn {
    #[default]
    Change,
    Version,
}
