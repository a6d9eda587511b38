//! A chart's releases. Like Helm, espalier renders a chart once for each release, and keeps what came out.

use super::{Digest, Manifest, ObjectId};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// In a Sync with several sources, the folder in a chart's record follows the key of its source and this.
pub const AFTER_SOURCE: char = '|';

/// The ledger's record of one chart.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ChartRecord {
    /// Relative to the Sync's path. Empty if that path is the chart, or if the chart is from a chart repository.
    /// For an entry of `helmCharts`, the kustomizations that lead to it and its name.
    pub folder: String,
    pub name: String,
    /// The release's namespace and name. If either changes, the chart renders other objects and is installed anew.
    pub release_id: String,
    /// The newest release that was rolled out in full.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<ChartRelease>,
    /// A release that has been started and not finished.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending: Option<ChartRelease>,
    /// Whether any object has been written since `applied`.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub has_written: bool,
    /// Whether its output has gone through kustomize, which may have renamed the objects.
    #[serde(rename = "overlaid", skip_serializing_if = "std::ops::Not::not")]
    pub is_overlaid: bool,
}

impl ChartRecord {
    /// Newest first.
    pub fn releases(&self) -> impl Iterator<Item = &ChartRelease> {
        self.pending.iter().chain(&self.applied)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct ChartRelease {
    pub inputs: Inputs,
    pub operation: Operation,
    /// `.Release.Revision`.
    pub revision: u64,
    /// A digest of its `Output`.
    pub output: Digest,
    /// A digest of its manifests with the variables filled in.
    pub manifests: Digest,
    /// The Secrets that hold its `Output`, in order.
    pub pieces: Vec<String>,
}

impl ChartRelease {
    /// `.Release.IsInstall`.
    pub fn is_install(&self) -> bool {
        self.operation == Operation::Install || self.operation == Operation::Adoption && self.revision == 1
    }
}

/// Digests of what a release is rendered from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Inputs {
    /// The templates, the CRDs, the values, and the release's name and namespace.
    pub chart: Digest,
    /// The chart's other files, if it reads any.
    pub files: Digest,
    /// How often `reconcile --upgrade` had been run.
    pub upgrades: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Operation {
    #[default]
    Install,
    /// Follows an install that wrote objects and then failed. Templates see an upgrade, as under Helm, and the install
    /// hooks are still owed.
    Retry,
    Upgrade,
    /// The objects were there already, as the chart renders them.
    Adoption,
}

/// What Helm rendered.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Output {
    /// Each manifest's file is the template's path within the chart, which survives a move of the chart's folder.
    pub manifests: Vec<Manifest>,
    /// The values of the chart's Secrets that its other objects also contain.
    pub secrets: Vec<String>,
    /// The files that only `.Files` reads, in base64, by path. `None` if they are too large to keep.
    #[serde(default)]
    pub files: Option<BTreeMap<String, String>>,
}

impl Output {
    pub fn digest(&self) -> Digest {
        let manifests = self.manifests.iter().flat_map(|manifest| [&manifest.position.file, manifest.json()]);
        let files = self.files.iter().flatten().flat_map(|(path, content)| [path.as_str(), content]);
        Digest::of(manifests.chain(files))
    }
}

/// Shows only a count, because the output holds secret values.
impl std::fmt::Debug for Output {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Output({} manifests)", self.manifests.len())
    }
}

/// Whether `lookup` finds the release's own objects. An install did not find those that it then made.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum OwnObjects {
    #[default]
    Shown,
    Hidden,
}

/// What a render knows of the releases before it.
#[derive(Clone, Default)]
pub struct ChartHistory {
    pub records: Vec<ChartRecord>,
    /// `controls.upgrades`.
    pub upgrades: u64,
    pub purpose: Purpose,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Purpose {
    #[default]
    Apply,
    /// A diff, which marks the values that are generated.
    Preview,
    /// A repair, which needs the output that an earlier commit rendered.
    Recall,
    /// Only the identity is wanted, so no chart is rendered.
    Identify,
}

/// One chart of a render.
#[derive(Clone, Debug, Default)]
pub struct RenderedChart {
    pub folder: String,
    pub name: String,
    pub version: String,
    /// For a chart from a repository: its version, with the digest if it has one.
    pub pin: Option<String>,
    /// A digest of its inputs and the variables.
    pub identity: Digest,
    /// A digest of its inputs, without the values that come from Secrets and ConfigMaps.
    pub basis: Digest,
    /// See `ChartRecord::release_id`.
    pub release_id: String,
    /// The folder in the chart's ledger record, if it has a record.
    pub recorded_as: Option<String>,
    /// The release, with `pieces` left empty.
    pub release: ChartRelease,
    pub output: Arc<Output>,
    pub is_overlaid: bool,
    /// The names of those objects of `crds/` that are created and never updated.
    pub create_only_crds: Vec<String>,
    /// The templates that yield a Secret with a value that may be generated.
    pub generating_files: Vec<Arc<str>>,
    /// Set if the Secrets that stored the output are gone.
    pub is_output_lost: bool,
    /// In a preview of a new release, the values that differ from one render to the next.
    pub generated: Vec<Generated>,
    /// The objects of the Helm release that is being adopted, each with its API version.
    pub helm_objects: Vec<(ObjectId, String)>,
}

/// The generated values of one manifest.
#[derive(Clone, Debug)]
pub struct Generated {
    /// The namespace is empty if the manifest names none.
    pub id: ObjectId,
    pub fields: Vec<GeneratedField>,
}

#[derive(Clone)]
pub struct GeneratedField {
    /// A JSON pointer into the body that is sent.
    pub pointer: String,
    /// Its value in the render that is used, and in a second one.
    pub renders: Arc<[serde_json::Value; 2]>,
}

/// Omits the values, which may be a Secret's.
impl std::fmt::Debug for GeneratedField {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "GeneratedField({})", self.pointer)
    }
}
