//! `spec.source`. The comments of these types are for users.

use super::helm::Helm;
use super::is_default;
use super::kustomize::Kustomize;
use super::reference::{KeysRef, Verify};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::path::PathBuf;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SourceSpec {
    /// The URL of a Git repository, or the `oci://` address of an artifact.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repo: Option<String>,
    /// A local folder, in place of repo.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dir: Option<PathBuf>,
    /// A branch, tag or commit; or an artifact's tag or digest. Default: the remote's HEAD, or `latest`.
    #[serde(default, rename = "ref", skip_serializing_if = "is_default")]
    pub reference: Option<String>,
    /// Follow the highest tag in this range, such as `>=1.2, <2`, in place of ref.
    #[serde(default, skip_serializing_if = "is_default")]
    pub semver: Option<String>,
    /// The folder to sync. Default: the root.
    #[serde(default, skip_serializing_if = "is_default")]
    pub path: Option<String>,
    /// Credentials for the repository, under Flux's key names.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credentials: Option<KeysRef>,
    /// Apply only revisions with a trusted signature.
    #[serde(default, skip_serializing_if = "is_default")]
    pub verify: Option<Verify>,
    /// Let kustomize bases and chart dependencies be downloaded. Default: true, but false for tenants and under verify.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_remote_bases: Option<bool>,
    /// Choose files and tags, and fill in variables, as `flux` or `argocd` does. `import` sets it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub read_as: Option<Deployer>,
    /// Read the subfolders of a plain folder. Default: true, but false when read as argocd.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recurse: Option<bool>,
    /// Read the submodules in a plain folder. Default: true, but false when read as flux.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recurse_submodules: Option<bool>,
    /// Patterns of files to leave out, as in a .sourceignore file at the root. They win over such files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore: Option<String>,
    /// When read as argocd: read only the files that fit this pattern, such as `{*.yaml,prod/*}`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub include: Option<String>,
    /// When read as argocd: leave out the files that fit this pattern.
    #[serde(default, skip_serializing_if = "is_default")]
    pub exclude: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Deployer {
    Flux,
    ArgoCd,
}

impl SourceSpec {
    /// Whether the Sync has only a chart.
    pub fn is_absent(&self) -> bool {
        *self == Self { read_as: self.read_as, ..Self::default() }
    }

    /// The ref or range of a repository, in one spelling; empty for its default branch. Absent for a folder.
    pub fn followed(&self) -> Option<String> {
        let reference = self.reference.as_deref().filter(|name| *name != "HEAD").unwrap_or_default();
        let reference =
            reference.strip_prefix("refs/heads/").or(reference.strip_prefix("refs/tags/")).unwrap_or(reference);
        self.repo.as_ref().map(|_| self.semver.as_ref().map_or(reference.into(), |range| format!("semver {range}")))
    }
}

/// A source beside the Sync's first.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct OtherSource {
    /// Lets any source's helm.valuesFiles name this one's files, as `$NAME/PATH`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// Where the files come from. Beside helm.chart, it may have only readAs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: SourceSpec,
    /// Render nothing of it: it only has values files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub files_only: bool,
    /// How to render its charts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub helm: Option<Helm>,
    /// Changes that kustomize makes to all that it renders.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kustomize: Option<Kustomize>,
}
