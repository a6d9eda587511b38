//! The Sync document. These types yield the parser, the CRD and the JSON Schema, so their comments are for users.

use super::is_default;
use super::kustomize::Kustomize;
use crate::model::units::{DurationSpec, MaxPrune};
use crate::model::{GroupKind, Owner, Prerequisite};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;

pub const API_VERSION: &str = "espalier.dev/v1alpha1";

/// A Sync whose namespace is settled.
#[derive(Clone, PartialEq)]
pub struct Sync {
    pub namespace: String,
    pub name: String,
    pub spec: SyncSpec,
}

impl Sync {
    pub fn owner(&self) -> Owner {
        Owner::sync(&self.namespace, &self.name)
    }

    /// The Syncs that it waits for.
    pub fn dependencies(&self) -> impl Iterator<Item = Prerequisite> + '_ {
        self.spec.depends_on.iter().map(|other| Prerequisite {
            owner: Owner::sync(other.namespace.as_deref().unwrap_or(&self.namespace), &other.name),
            needs_health: other.healthy != Some(false),
        })
    }

    pub fn default_namespace(&self) -> &str {
        self.spec.default_namespace.as_deref().unwrap_or(&self.namespace)
    }
}

/// What to sync, from where, and how.
// No `Debug`: a URL, Helm values and variables may hold secrets.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SyncSpec {
    /// Where the manifests come from. May be left out beside helm.chart.
    #[serde(default, skip_serializing_if = "is_default")]
    pub source: SourceSpec,
    /// The namespace of objects that name none. Default: the Sync's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_namespace: Option<String>,
    /// Create defaultNamespace if it is absent. It is never deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub create_namespace: bool,
    /// The cluster to sync to. Default: the agent's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cluster: Option<ClusterRef>,
    /// Act as this ServiceAccount of the Sync's namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub service_account_name: Option<String>,
    /// Leave the objects running when the Sync is deleted. Default: true if prune is false. Once true, only an explicit false undoes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep_objects: Option<bool>,
    /// Which agent serves this Sync. Changing it deletes nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub class: String,
    /// Labels added to every object, pod template and claim template.
    #[serde(default, skip_serializing_if = "is_default")]
    pub inject_labels: BTreeMap<String, String>,
    /// Remove labels that are not in the source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force_overwrite_labels: bool,
    /// Remove annotations that are not in the source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub force_overwrite_annotations: bool,
    /// Lists of kinds that count as one, so that moving an object between them prunes nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub equivalences: Vec<Vec<GroupKind>>,
    /// Delete a StatefulSet's claims along with it, and do not hold the deletion of claims.
    #[serde(default, skip_serializing_if = "is_default")]
    pub delete_persistent_volume_claims: bool,
    /// Delete objects that leave the source. Default: the opposite of keepObjects. Once false, only an explicit true undoes it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub prune: Option<bool>,
    /// Hold the deletions of a pass that would make more than this count or percentage. Default: 50%.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_prune: Option<MaxPrune>,
    /// Take objects over from another deployer or Sync.
    #[serde(default, skip_serializing_if = "is_default")]
    pub adopt: bool,
    /// Apply the other objects when some are rejected. Nothing is pruned either way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub continue_on_error: bool,
    /// Fields that keep their live value once the object exists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_fields: Vec<IgnoreFields>,
    /// `enforce` (the default) applies; `observe` reports differences and writes nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Mode,
    /// Write nothing until this is false again. Deleting the Sync waits too.
    #[serde(default, skip_serializing_if = "is_default")]
    pub suspend: bool,
    /// How often to look for a new revision. Default: 30s.
    #[serde(default, skip_serializing_if = "is_default")]
    pub interval: Option<DurationSpec>,
    /// When to look for a new revision, as a crontab line in UTC, in place of interval.
    #[serde(default, skip_serializing_if = "is_default")]
    pub schedule: Option<String>,
    /// Times at which writes are allowed or denied.
    #[serde(default, skip_serializing_if = "is_default")]
    pub windows: Vec<Window>,
    /// Syncs that must be applied and healthy first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub depends_on: Vec<Dependency>,
    /// Fail the pass unless the objects become healthy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait: bool,
    /// The longest a pass may take, fetching and waiting included. Default: 5m.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<DurationSpec>,
    /// Return to the last healthy release, until the manifests change, when a rollout fails. Implies wait.
    #[serde(default, skip_serializing_if = "is_default")]
    pub rollback_on_failure: bool,
    /// CEL expressions that override the built-in health rules.
    #[serde(default, skip_serializing_if = "is_default")]
    pub health_rules: Vec<HealthRule>,
    /// How to render Helm charts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub helm: Option<Helm>,
    /// Changes that kustomize makes to all that the source renders, as in a Flux Kustomization.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kustomize: Option<Kustomize>,
    /// Variables for `${name}` in manifests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub substitute: Option<Substitute>,
    /// How to decrypt SOPS files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub decryption: Option<Decryption>,
    /// Where to announce failures, recoveries, holds and drift.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notify: Vec<Notify>,
}

impl SyncSpec {
    /// The chart of a Sync that has no source. Its version is the Sync's revision.
    pub fn only_chart(&self) -> Option<&RemoteChart> {
        self.helm.as_ref()?.chart.as_ref().filter(|_| self.source.is_absent())
    }

    pub fn interval(&self) -> Duration {
        self.interval.map_or(Duration::from_secs(30), |span| span.0)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(300), |span| span.0)
    }
}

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
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Deployer {
    Flux,
    ArgoCd,
}

/// Named values, from a folder of files or from a Secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KeysRef {
    /// A local folder with a file for each key.
    #[serde(default, skip_serializing_if = "is_default")]
    pub dir: Option<PathBuf>,
    /// A Secret in the Sync's namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<NameRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct NameRef {
    /// The name of the object.
    pub name: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Verify {
    /// SSH keys under `allowed_signers`, and OpenPGP keys under `*.asc`. For a registry, cosign keys under `*.pub`.
    pub allowed_signers: KeysRef,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct ClusterRef {
    /// A context of the agent's kubeconfig.
    #[serde(default, skip_serializing_if = "is_default")]
    pub context: Option<String>,
    /// A Secret in the Sync's namespace with a kubeconfig under `kubeconfig`, `value` or `value.yaml`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub secret_ref: Option<NameRef>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IgnoreFields {
    /// Only objects of this API group.
    #[serde(default, skip_serializing_if = "is_default")]
    pub group: Option<String>,
    /// Only objects of this kind.
    #[serde(default, skip_serializing_if = "is_default")]
    pub kind: Option<String>,
    /// Only objects in this namespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// Only objects of this name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    /// JSON pointers, such as `/spec/replicas`. `*` stands for every item of a list.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Vec<String>,
    /// Field managers, whose fields all keep their live values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub managers: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    #[default]
    Enforce,
    Observe,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Window {
    /// `deny` stops writes while it lasts. If there is any `allow`, writes happen only inside one.
    pub kind: WindowKind,
    /// When the window starts, as a crontab line.
    pub schedule: String,
    /// How long it lasts.
    pub duration: DurationSpec,
    /// An IANA time zone, such as `Europe/Berlin`. Default: UTC.
    #[serde(default, skip_serializing_if = "is_default")]
    pub time_zone: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WindowKind {
    Allow,
    Deny,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Dependency {
    /// The name of the other Sync.
    pub name: String,
    /// Its namespace. Default: this Sync's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// With false, wait only until it is applied. Default: true.
    #[serde(default, skip_serializing_if = "is_default")]
    pub healthy: Option<bool>,
}

impl SourceSpec {
    /// Whether the Sync has only a chart.
    pub fn is_absent(&self) -> bool {
        *self == Self::default()
    }

    /// The ref or range of a repository, in one spelling; empty for its default branch. Absent for a folder.
    pub fn followed(&self) -> Option<String> {
        let reference = self.reference.as_deref().filter(|name| *name != "HEAD").unwrap_or_default();
        let reference =
            reference.strip_prefix("refs/heads/").or(reference.strip_prefix("refs/tags/")).unwrap_or(reference);
        self.repo.as_ref().map(|_| self.semver.as_ref().map_or(reference.into(), |range| format!("semver {range}")))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HealthRule {
    /// The API group; empty for the core group.
    #[serde(default)]
    pub group: String,
    /// The kind that the rule judges.
    pub kind: String,
    /// True when the object is healthy.
    pub healthy: String,
    /// True when it has failed. Tested first.
    #[serde(default, skip_serializing_if = "is_default")]
    pub degraded: Option<String>,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Helm {
    /// The release name that templates see. Default: the Sync's name.
    #[serde(default, skip_serializing_if = "is_default")]
    pub release_name: Option<String>,
    /// A chart from a chart repository, in place of one in the source.
    #[serde(default, skip_serializing_if = "is_default")]
    pub chart: Option<RemoteChart>,
    /// Values files, relative to the source's path. Later ones win.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values_files: Vec<String>,
    /// Go on without those valuesFiles that do not exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_missing_values_files: bool,
    /// Values from Secrets and ConfigMaps, which win over valuesFiles.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values_from: Vec<ValuesFrom>,
    /// Inline values, which win over all others.
    #[serde(default, skip_serializing_if = "is_default")]
    pub values: Map<String, Value>,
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
    /// Go on without it if it does not exist.
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
}

#[derive(Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Substitute {
    /// Variables, which win over those in `from`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub vars: BTreeMap<String, String>,
    /// Variables from Secrets and ConfigMaps. Later ones win.
    #[serde(default, skip_serializing_if = "is_default")]
    pub from: Vec<ValuesFrom>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Decryption {
    /// age identities under `*.agekey`, PGP keys under `*.asc`, and logins for Vault and KMS under Flux's key names.
    /// May be left out where the agent's own cloud identity decrypts.
    #[serde(default, skip_serializing_if = "is_default")]
    pub credentials: Option<KeysRef>,
}

/// One receiver: a webhook or a commit status.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Notify {
    /// Post JSON that Slack and Mattermost accept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub webhook: Option<Webhook>,
    /// Set a status on the commit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit_status: Option<CommitStatus>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Webhook {
    /// The receiver's address, under `url`.
    pub url_from: KeysRef,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct CommitStatus {
    /// `github`, `gitlab` or `gitea` (which also serves Forgejo).
    pub provider: Forge,
    /// The API token, under `token`.
    pub token_from: KeysRef,
    /// The root of the forge's API. Default: derived from source.repo.
    #[serde(default, skip_serializing_if = "is_default")]
    pub api_url: Option<String>,
    /// The repository, as `owner/name`. Default: derived from source.repo.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repository: Option<String>,
    /// The name of the status. Default: one that names the cluster and the Sync.
    #[serde(default, skip_serializing_if = "is_default")]
    pub context: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Forge {
    Github,
    Gitlab,
    Gitea,
}
