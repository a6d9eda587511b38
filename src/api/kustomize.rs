//! `spec.kustomize`. Its fields are those of a Flux Kustomization and an Argo CD Application, and their comments are for users.

use super::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Kustomize {
    /// Move every namespaced object to this namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// Strategic merge or JSON patches, applied in order.
    #[serde(default, skip_serializing_if = "is_default")]
    pub patches: Vec<Patch>,
    /// Folders of kustomize components, relative to the source's path.
    #[serde(default, skip_serializing_if = "is_default")]
    pub components: Vec<String>,
    /// Go on without those components that do not exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_missing_components: bool,
    /// New names, tags or digests for container images.
    #[serde(default, skip_serializing_if = "is_default")]
    pub images: Vec<Image>,
    /// Put before every object's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name_prefix: Option<String>,
    /// Put after every object's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name_suffix: Option<String>,
    /// Labels and annotations for every object. Selectors and pod templates do not get them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub common_metadata: Option<CommonMetadata>,
    /// Labels for every object, selector and pod template.
    #[serde(default, skip_serializing_if = "is_default")]
    pub common_labels: BTreeMap<String, String>,
    /// Keep commonLabels out of selectors and pod templates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label_without_selector: bool,
    /// Under labelWithoutSelector, still put commonLabels in pod templates.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label_include_templates: bool,
    /// Annotations for every object and pod template.
    #[serde(default, skip_serializing_if = "is_default")]
    pub common_annotations: BTreeMap<String, String>,
    /// Replica counts for workloads.
    #[serde(default, skip_serializing_if = "is_default")]
    pub replicas: Vec<Replicas>,
    /// The Kubernetes version that the charts of helmCharts see.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kube_version: Option<String>,
    /// The APIs that the charts of helmCharts see.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_versions: Vec<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Replicas {
    /// The workload's name.
    pub name: String,
    /// How many replicas it gets.
    pub count: u32,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Patch {
    /// The patch, as YAML or JSON.
    #[serde(default, skip_serializing_if = "is_default")]
    pub patch: String,
    /// A file that holds the patch, relative to the source's path, in place of patch.
    #[serde(default, skip_serializing_if = "is_default")]
    pub file: Option<String>,
    /// The objects to patch. Default: the one that a strategic merge patch names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Option<PatchTarget>,
    /// Let a strategic merge patch change the name of its target.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_name_change: bool,
    /// Let a strategic merge patch change the kind of its target.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_kind_change: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct PatchTarget {
    /// Only objects of this API group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// Only objects of this API version.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: Option<String>,
    /// Only objects of this kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: Option<String>,
    /// Only objects in a namespace that matches this regular expression.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// Only objects whose name matches this regular expression.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Only objects whose labels match this selector.
    #[serde(default, skip_serializing_if = "is_default")]
    pub label_selector: Option<String>,
    /// Only objects whose annotations match this selector.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotation_selector: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Image {
    /// The image to change, without its tag.
    pub name: String,
    /// The name to use instead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub new_name: Option<String>,
    /// The tag to use instead.
    #[serde(default, skip_serializing_if = "is_default")]
    pub new_tag: Option<String>,
    /// The digest to use in place of a tag.
    #[serde(default, skip_serializing_if = "is_default")]
    pub digest: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CommonMetadata {
    /// Labels to set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labels: BTreeMap<String, String>,
    /// Annotations to set.
    #[serde(default, skip_serializing_if = "is_default")]
    pub annotations: BTreeMap<String, String>,
}
