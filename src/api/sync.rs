//! The Sync document. These types yield the parser, the CRD and the JSON Schema, so their comments are for users.

pub use super::helm::{Helm, RemoteChart, ValuesFrom};
pub use super::reference::{ClusterRef, KeysRef, NameRef, Verify};
pub use super::source::{Deployer, SourceSpec};

use super::generation::Generation;
use super::is_default;
use super::kustomize::{CommonMetadata, Kustomize};
use super::member::{Hop, Member};
use super::promotion::{PromoteAfter, Upstream};
use super::source::OtherSource;
use crate::model::project::Limits;
use crate::model::units::{DurationSpec, MaxPrune};
use crate::model::{GroupKind, Owner, Prerequisite};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

pub const API_VERSION: &str = "espalier.dev/v1alpha1";
pub const FINALIZER: &str = "espalier.dev/finalizer";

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

    /// The Syncs that must prove a commit first.
    pub fn upstreams(&self) -> impl Iterator<Item = (Owner, &Upstream)> {
        let all = self.spec.promote_after.iter().flat_map(|gate| &gate.syncs);
        all.map(|it| (Owner::sync(it.namespace.as_deref().unwrap_or(&self.namespace), &it.name), it))
    }

    /// The Syncs that it waits for in either way, apart from namesakes that may be on another cluster.
    pub fn prerequisites(&self) -> impl Iterator<Item = Prerequisite> + '_ {
        let upstreams = self.upstreams().filter(|(_, it)| it.cluster.is_none());
        self.dependencies().chain(upstreams.map(|(owner, _)| Prerequisite { owner, needs_health: true }))
    }

    /// Where the Secrets and ConfigMaps that it refers to are.
    pub fn home_namespace(&self) -> &str {
        self.spec.member.as_ref().map_or(&self.namespace, |member| &member.namespace)
    }

    /// The way to the cluster that has the Secrets and ConfigMaps that it refers to.
    pub fn host(&self) -> &[Hop] {
        self.spec.member.as_ref().map_or(&[], |member| &member.host)
    }

    /// The way to the cluster that it writes to.
    pub fn hops(&self) -> Vec<Hop> {
        self.hops_to(self.spec.cluster.clone().unwrap_or_default())
    }

    /// The way to a cluster that it names.
    pub fn hops_to(&self, cluster: ClusterRef) -> Vec<Hop> {
        if let Some(context) = cluster.context {
            return vec![Hop::Context(context)];
        }
        let secret = cluster.secret_ref.map(|it| Hop::Secret {
            namespace: it.namespace.unwrap_or_else(|| self.home_namespace().into()),
            name: it.name,
            key: cluster.key,
        });
        self.host().iter().cloned().chain(secret).collect()
    }

    /// The namespace of the ServiceAccount that it acts as.
    pub fn account_namespace(&self) -> &str {
        self.spec.member.as_ref().map_or(&self.namespace, |member| &member.account_namespace)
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
    /// More sources, whose objects are applied with the first one's. Where two declare an object, the later wins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub other_sources: Vec<OtherSource>,
    /// Run the Syncs, Flux and Argo CD documents of the source as children, and do not apply them.
    #[serde(default, skip_serializing_if = "is_default")]
    pub expand: bool,
    /// The namespace of objects that name none. Default: the Sync's own.
    #[serde(default, skip_serializing_if = "is_default")]
    pub default_namespace: Option<String>,
    /// Create defaultNamespace if it is absent. It is never deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    pub create_namespace: bool,
    /// Labels and annotations for the namespace of createNamespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace_metadata: Option<CommonMetadata>,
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
    /// Delete an object and create it again if a field that cannot be updated changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recreate: bool,
    /// Apply the other objects when some are rejected. Nothing is pruned either way.
    #[serde(default, skip_serializing_if = "is_default")]
    pub continue_on_error: bool,
    /// Fields that keep their live value once the object exists.
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_fields: Vec<IgnoreFields>,
    /// `enforce` (the default) applies; `observe` reports differences and writes nothing.
    #[serde(default, skip_serializing_if = "is_default")]
    pub mode: Mode,
    /// When to write: `always` (the default); `onChange` of the manifests, which leaves drift; or `onRequest` by `espalier reconcile`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub apply: Apply,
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
    /// Take only commits that other Syncs have proved, or that a person has approved.
    #[serde(default, skip_serializing_if = "is_default")]
    pub promote_after: Option<PromoteAfter>,
    /// Fail the pass unless the objects become healthy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub wait: bool,
    /// Without wait: fail the pass unless these objects, the Sync's own or others, become healthy.
    #[serde(default, skip_serializing_if = "is_default")]
    pub health_checks: Vec<HealthCheck>,
    /// The longest a pass may take, fetching and waiting included. Default: 5m.
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<DurationSpec>,
    /// Return to the last healthy release, until the manifests change, when a rollout fails. Implies wait, unless there are healthChecks.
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
    /// Read a variable that is not set as empty, as Flux did before 2.9, and do not fail. Children inherit it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub allow_unset_variables: bool,
    /// How to decrypt SOPS files.
    #[serde(default, skip_serializing_if = "is_default")]
    pub decryption: Option<Decryption>,
    /// Where to announce failures, recoveries, holds and drift.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notify: Vec<Notify>,
    /// What an Application's project lets it deploy.
    #[serde(skip)]
    pub limits: Option<Arc<Limits>>,
    /// Those of its document, by which commands select it.
    #[serde(skip)]
    pub labels: BTreeMap<String, String>,
    /// Set for a SyncSet.
    #[serde(skip)]
    pub set: Option<Arc<Generation>>,
    /// Set for each Sync of a tree, its root included.
    #[serde(skip)]
    pub member: Option<Arc<Member>>,
}

impl SyncSpec {
    /// The chart of a Sync that has no source. Its version is the Sync's revision.
    pub fn only_chart(&self) -> Option<&RemoteChart> {
        self.helm.as_ref()?.chart.as_ref().filter(|_| self.source.is_absent())
    }

    /// Whether a SyncSet has generated the Sync.
    pub fn is_generated(&self) -> bool {
        self.member.as_ref().is_some_and(|member| member.is_generated)
    }

    pub fn interval(&self) -> Duration {
        self.interval.map_or(Duration::from_secs(30), |span| span.0)
    }

    pub fn timeout(&self) -> Duration {
        self.timeout.map_or(Duration::from_secs(300), |span| span.0)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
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
    /// JSON pointers, such as `/spec/replicas`. `*` stands for every item of a list, and `[name=proxy]` for those
    /// with that text in that field.
    #[serde(default, skip_serializing_if = "is_default")]
    pub paths: Vec<String>,
    /// Field managers, whose fields all keep their live values.
    #[serde(default, skip_serializing_if = "is_default")]
    pub managers: Vec<String>,
    /// Ignore only drift: the fields are written whenever the object's manifest changes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub only_drift: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub enum Apply {
    #[default]
    Always,
    OnChange,
    OnRequest,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct HealthCheck {
    /// The API group; empty for the core group.
    #[serde(default)]
    pub group: String,
    /// The object's kind.
    pub kind: String,
    /// Its namespace. Default: defaultNamespace.
    #[serde(default, skip_serializing_if = "is_default")]
    pub namespace: Option<String>,
    /// Its name.
    pub name: String,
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
    /// Post to a chat, to Alertmanager or to a program.
    #[serde(default, skip_serializing_if = "is_default")]
    pub webhook: Option<Webhook>,
    /// Set a status on the commit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub commit_status: Option<CommitStatus>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Webhook {
    /// The receiver's address, if it is no secret. One in urlFrom wins.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url: Option<String>,
    /// The receiver's address, under `url` or `address`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub url_from: KeysRef,
    /// `slack`, the default, which also suits Mattermost and programs; `teams`, `discord` or `alertmanager`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub format: WebhookFormat,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum WebhookFormat {
    #[default]
    Slack,
    Teams,
    Discord,
    Alertmanager,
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
