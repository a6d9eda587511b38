//! A Sync's rendering options, with every reference already read.

use super::Layout;
use crate::api::kustomize::{CommonMetadata, Kustomize};
use crate::api::sync::{Helm, SourceSpec};
use crate::model::chart::{ChartHistory, ChartRelease, Output, OwnObjects};
use crate::model::mirror::Mirrors;
use crate::model::tree::Repositories;
use crate::model::{ApiResource, Digest, Redactor, Revision, SecretData, SyncError};
use crate::network::{Ambient, Downloads, Reach};
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;

#[derive(Clone, Default)]
pub struct Options {
    /// The namespace that charts see.
    pub namespace: String,
    /// The release name, unless `helm` gives one.
    pub release_name: String,
    pub layout: Layout,
    pub source: SourceOptions,
    pub helm: Option<Helm>,
    /// The content of `helm.valuesFrom`, in order.
    pub helm_values_from: Vec<Values>,
    /// The commit that is rendered. It is no input: only a release that is rendered anyway sees it.
    pub commit: Option<String>,
    pub chart_credentials: Option<SecretData>,
    pub chart_signers: Option<SecretData>,
    pub charts: Option<Charts>,
    /// `None` turns substitution off.
    pub variables: Option<BTreeMap<String, Variable>>,
    pub kustomize: Option<Kustomize>,
    /// Credentials that cannot be read are an error only for a file that is encrypted.
    pub decryption: Option<Result<SecretData, SyncError>>,
    /// Whether the process's own cloud identity and credential helpers may be used. Never for a tenant.
    pub has_cloud_identity: bool,
    /// Whether a file that cannot be decrypted is read with placeholders for its encrypted values.
    pub has_placeholders: bool,
    /// A chart repository's answers from this moment on will do. Default: it is asked again.
    pub asked_since: Option<std::time::Instant>,
    /// The secret values that the Sync's own settings hold, such as in a chart's address.
    pub secrets: Redactor,
    pub mirrors: Mirrors,
    /// Whether files in the source may name remote bases and chart dependencies.
    pub allow_remote: bool,
    /// The hosts that anything may be fetched from.
    pub reach: Reach,
    pub downloads: Downloads,
    pub ambient: Ambient,
    /// Where remote bases come from: `Sources::bases`.
    pub repositories: Option<Arc<dyn Repositories>>,
    /// Whether to fill in `Rendered::inputs`.
    pub records_inputs: bool,
    /// Whether the version of `helm.chart` is what its repository has just answered, with the chart's digest.
    pub is_chart_pinned: bool,
}

/// The source that is rendered.
#[derive(Clone, Default)]
pub struct SourceOptions {
    pub spec: SourceSpec,
    /// The namespace of the Sync's own document.
    pub home_namespace: String,
    /// The commit, or else the revision's id.
    pub revision: String,
    /// Its index among the Sync's sources, if there are several.
    pub place: Option<usize>,
}

impl SourceOptions {
    pub fn of(sync: &crate::api::sync::Sync, revision: &Revision, place: Option<usize>) -> Self {
        let revision = revision.commit.as_ref().unwrap_or(&revision.id).clone();
        Self { spec: sync.spec.source.clone(), home_namespace: sync.home_namespace().into(), revision, place }
    }
}

#[derive(Clone)]
pub struct Values {
    /// Where the values are from, for messages.
    pub origin: String,
    pub text: Vec<u8>,
    pub secret: bool,
    /// The entry of the Sync that names them.
    pub from: crate::api::sync::ValuesFrom,
}

#[derive(Clone)]
pub struct Variable {
    pub value: String,
    pub secret: bool,
}

impl Variable {
    /// If a variable has this name, any that is unset and has no default is a placeholder.
    pub const ANY: &str = "*";
    /// If a variable has this name, any that is unset and has no default is empty.
    pub const LENIENT: &str = "?";
}

/// The options that only charts need.
#[derive(Clone, Default)]
pub struct Charts {
    pub history: ChartHistory,
    /// If `None`, a chart is rendered as for an install, with Helm's default capabilities.
    pub cluster: Option<Arc<dyn ChartCluster>>,
}

/// The cluster that charts are rendered for.
pub trait ChartCluster: Send + Sync {
    fn gateway(&self, release_name: &str) -> Result<Box<dyn Gateway>, SyncError>;

    /// The output that the ledger stores for a release. Returns `None` if it is lost.
    fn output(&self, release: &ChartRelease) -> Result<Option<Output>, SyncError>;

    /// For each manifest, the live object if there is one.
    fn objects(&self, manifests: &[&Value]) -> Result<Vec<Option<Value>>, SyncError>;

    /// The newest revision of Helm's own release of this name, as Helm has stored it. Default namespace: the Sync's.
    fn helm_release(&self, name: &str, namespace: Option<&str>) -> Result<Option<Vec<u8>>, SyncError>;
}

/// An address at which Helm can read the cluster, until this is dropped.
pub trait Gateway {
    fn url(&self) -> &str;

    /// Advertises these kinds in discovery and lets `lookup` find these CRDs, replacing those announced before. Returns
    /// true if anything changed.
    fn announce(&self, kinds: Vec<ApiResource>, crds: Vec<Value>) -> bool;

    fn show(&self, own_objects: OwnObjects);

    /// The values of the Secrets that have been read.
    fn secrets(&self) -> Vec<String>;
}

impl Options {
    pub(super) fn release_name(&self) -> &str {
        self.helm.as_ref().and_then(|helm| helm.release_name.as_ref()).unwrap_or(&self.release_name)
    }

    pub(super) fn cluster(&self) -> Option<&dyn ChartCluster> {
        self.charts.as_ref()?.cluster.as_deref()
    }

    pub(super) fn history(&self) -> ChartHistory {
        self.charts.as_ref().map(|charts| charts.history.clone()).unwrap_or_default()
    }

    pub(super) fn variables_digest(&self) -> Digest {
        let variables = self.variables.as_ref().map(|variables| {
            let each = variables.iter().map(|(name, variable)| (name, &variable.value, variable.secret));
            each.collect::<Vec<_>>()
        });
        Digest::of([format!("{variables:?}")])
    }

    pub(super) fn common_metadata(&self) -> Option<&CommonMetadata> {
        self.kustomize.as_ref()?.common_metadata.as_ref()
    }

    /// A digest of every option that the manifests depend on, apart from the history of charts.
    pub(super) fn whole_digest(&self) -> Digest {
        // Every field is named, so that a new one cannot be forgotten.
        let Self {
            namespace,
            release_name,
            source: SourceOptions { spec, home_namespace, place, revision: _ },
            helm,
            helm_values_from,
            chart_credentials,
            chart_signers,
            kustomize,
            has_cloud_identity,
            is_chart_pinned,
            // `digest` has these.
            variables: _,
            decryption: _,
            has_placeholders: _,
            layout: _,
            allow_remote: _,
            reach: _,
            // A render that downloads anything but a pinned chart gives no inputs.
            mirrors: _,
            downloads: _,
            ambient: _,
            repositories: _,
            asked_since: _,
            // These change no manifest of a release that exists.
            commit: _,
            charts: _,
            secrets: _,
            records_inputs: _,
        } = self;
        let keys = [chart_credentials, chart_signers].map(|keys| keys.as_ref().map(SecretData::digest));
        let values = helm_values_from.iter().map(|it| (&it.origin, Digest::of([&it.text]), it.secret));
        let names = (namespace, release_name, home_namespace, place, has_cloud_identity, is_chart_pinned);
        let rest = format!("{:?}", (self.digest(), names, keys, values.collect::<Vec<_>>()));
        Digest::of([rest, serde_json::json!([spec, helm, kustomize]).to_string()])
    }

    /// A digest of the options that affect every kind of input.
    pub(super) fn digest(&self) -> Digest {
        let keys = self.decryption.as_ref().map(|keys| keys.as_ref().map(SecretData::digest).ok());
        Digest::of([format!(
            "{:?}",
            (self.variables_digest(), keys, self.has_placeholders, self.layout, self.allow_remote, &self.reach)
        )])
    }
}
