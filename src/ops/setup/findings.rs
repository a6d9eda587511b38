//! What is right and wrong with a set-up, part by part. Nothing here writes.

use super::agent::{Agent, Heartbeat};
use super::keys::{CANNOT_DECRYPT, keys_in};
use super::requirements::{self, rights};
use super::root::readiness;
use super::step;
use crate::api::status::State;
use crate::api::sync::Sync;
use crate::cluster::{Cluster, Permission, Query, User};
use crate::model::error::first_few;
use crate::model::units::counted;
use crate::model::{ApiErrorKind, ApiResource, Live, SecretData, SyncError};
use crate::plan::chart::id_as_written;
use crate::render::can_decrypt_with;
use crate::render::renderers::{self, Renderer};
use crate::resolve::{absent, keys_of, place_of};
use crate::source::read_keys;
use futures::future::try_join_all;
use serde::Serialize;
use serde_json::Value;
use std::fmt::Display;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Grade {
    Ok,
    /// It matters only to some uses.
    Warning,
    Failed,
}

#[derive(Serialize)]
pub struct Finding {
    pub subject: String,
    pub result: Grade,
    pub message: String,
}

impl Finding {
    pub fn new(subject: impl Display, result: Grade, message: impl Display) -> Self {
        Self { subject: subject.to_string(), result, message: message.to_string() }
    }

    fn of(subject: impl Display, outcome: Result<String, SyncError>, otherwise: Grade) -> Self {
        match outcome {
            Ok(message) => Self::new(subject, Grade::Ok, message),
            Err(problem) => Self::new(subject, otherwise, problem),
        }
    }
}

/// Returns the cluster too, if it can be used.
pub async fn of_cluster(connected: Result<Cluster, SyncError>) -> (Finding, Option<Cluster>) {
    let describe = async |cluster: &Cluster| {
        let version = requirements::kubernetes(cluster).await?;
        let user = cluster.user().await.map_err(|refusal| refusal.problem("cannot log in to the cluster"))?;
        Ok(format!("Kubernetes {version} at {}, as {user}", cluster.address()))
    };
    let outcome = async { describe(connected.as_ref().map_err(Clone::clone)?).await }.await;
    let cluster = connected.ok().filter(|_| outcome.is_ok());
    (Finding::of("cluster", outcome, Grade::Failed), cluster)
}

/// Whether the user may run a Sync of this namespace. The rights to its objects show in its dry run.
pub async fn of_rights(cluster: &Cluster, namespace: &str, if_lacking: Grade) -> Finding {
    let mut needed = rights(&["get", "list", "create", "update", "delete"], &ApiResource::secrets(), namespace);
    needed.extend(rights(&["get", "create", "update", "delete"], &ApiResource::leases(), namespace));
    let user = requirements::demand(cluster, &needed, "to keep a ledger there; grant that, or pass another -n").await;
    Finding::of("rights", user.map(|user| format!("{user} may keep ledgers in {namespace}")), if_lacking)
}

/// Blocks.
pub fn of_renderers() -> Vec<Finding> {
    let of = |renderer: Renderer| {
        let Renderer { name, purpose, version: pinned, .. } = renderer;
        let install = format!("`espalier install-renderers {name}`");
        let (result, message) = match (renderer.file(), renderer.stand_in()) {
            (Some(file), _) => match renderer.present_version() {
                Some(version) => (Grade::Ok, format!("{version} at {}", file.display())),
                None => (Grade::Failed, format!("{} does not run; remove it, and run {install}", file.display())),
            },
            (None, Some(file)) => (Grade::Ok, format!("{} stands in for it", file.display())),
            (None, None) => (Grade::Warning, format!("not found, and {purpose} need it; {install} downloads {pinned}")),
        };
        Finding::new(name, result, message)
    };
    renderers::ALL.map(of).into()
}

/// Whether each folder and Secret of keys that the Sync names is there. Only the keys' names are shown.
pub async fn of_keys(sync: &Sync, cluster: Option<&Cluster>) -> Vec<Finding> {
    let mut findings = Vec::new();
    let decryption = sync.spec.decryption.as_ref().and_then(|it| Some(place_of(sync, it.credentials.as_ref()?)));
    for place in keys_of(sync) {
        let decrypts = decryption.as_ref() == Some(&place);
        let listed = |place: &dyn Display, keys: SecretData| match first_few(keys.iter().map(|(name, _)| name), 8) {
            names if names.is_empty() => Err(requirements::unmet(format!("{place} has no key; put one there"))),
            _ if decrypts && !can_decrypt_with(&keys) => Err(requirements::unmet(format!("{place} {CANNOT_DECRYPT}"))),
            names => Ok(format!("{place} has {names}")),
        };
        let (folder, secret) = place;
        let outcome = match (folder, secret.zip(cluster)) {
            (Some(folder), _) => read_keys(&folder).and_then(|keys| listed(&folder.display(), keys)),
            (_, Some((id, cluster))) => step::read(cluster, &ApiResource::secrets(), &id)
                .await
                .and_then(|live| listed(&id, keys_in(&live.ok_or_else(|| absent(&id))?))),
            _ => continue,
        };
        findings.push(Finding::of(format_args!("keys of {}", sync.name), outcome, Grade::Failed));
    }
    findings
}

/// The agents in the cluster, and the Sync resources that they are to serve. `manifests` are this version's.
pub async fn of_agents(cluster: &Cluster, namespace: &str, manifests: &[Value]) -> Vec<Finding> {
    let agents = match Agent::all(cluster, namespace).await {
        Ok(agents) => agents,
        Err(problem) => return vec![Finding::new("agent", Grade::Warning, problem)],
    };
    let mut findings = Vec::new();
    for agent in &agents {
        findings.push(Finding::of("agent", state_of(agent, cluster).await, Grade::Failed));
        if agent.class().is_some() {
            let rights = rights_of(agent, cluster, manifests).await;
            findings.push(Finding::of("agent's rights", rights, Grade::Warning));
        }
    }
    let resources = resources(cluster, namespace).await;
    if agents.is_empty() {
        let (result, state) = match resources.is_empty() {
            true => (Grade::Ok, "and none is needed in CI or on a bastion host"),
            false => (Grade::Warning, "so the Sync resources are served only if one runs outside the cluster"),
        };
        findings.push(Finding::new(
            "agent",
            result,
            format!("none is installed, {state}; `espalier bootstrap` installs one"),
        ));
    }
    if agents.iter().any(|agent| agent.class().is_some()) {
        findings.push(definitions(cluster, manifests).await);
    }
    findings.extend(resources);
    findings
}

async fn state_of(agent: &Agent, cluster: &Cluster) -> Result<String, SyncError> {
    let id = &agent.id;
    let image = agent.image();
    if let Some(trouble) = agent.trouble(cluster).await {
        return Err(requirements::unmet(format!("{id} with {image} is not ready: {trouble}")));
    }
    // Only an agent that serves resources keeps a Lease, and not every user may see those.
    if agent.class().is_some() && Heartbeat::is_in(cluster, &id.namespace).await == Ok(false) {
        let log = format!("kubectl -n {} logs deployment/{}", id.namespace, id.name);
        return Err(requirements::unmet(format!("no replica of {id} renews its Lease; see `{log}`")));
    }
    Ok(format!("{id} runs {image}"))
}

/// Whether its account has what this version's ClusterRole grants.
async fn rights_of(agent: &Agent, cluster: &Cluster, manifests: &[Value]) -> Result<String, SyncError> {
    let namespace = &agent.id.namespace;
    let groups = ["system:authenticated", "system:serviceaccounts", &format!("system:serviceaccounts:{namespace}")];
    let username = format!("system:serviceaccount:{namespace}:{}", agent.account());
    let account = User { username, groups: groups.map(String::from).into(), ..User::default() };
    let role = manifests.iter().find(|it| it["kind"] == "ClusterRole" && it["metadata"]["name"] == "espalier");
    let needed: Vec<_> =
        role.and_then(|role| role["rules"].as_array()).into_iter().flatten().flat_map(granted).collect();
    let allowed = try_join_all(needed.iter().map(|right| cluster.allows(&account, right))).await;
    let allowed = allowed.map_err(|refusal| refusal.problem("cannot ask what the agent may do"))?;
    let lacking = needed.iter().zip(allowed).filter(|(_, may)| !may).map(|(right, _)| requirements::in_words(right));
    match first_few(lacking, 6) {
        lacking if lacking.is_empty() => Ok(format!("{} has all that an agent needs", account.username)),
        lacking => Err(requirements::unmet(format!(
            "{} may not {lacking} throughout the cluster; `espalier install` prints the roles",
            account.username
        ))),
    }
}

fn granted(rule: &Value) -> Vec<Permission> {
    const VERBS: [&str; 8] = ["get", "list", "watch", "create", "update", "patch", "delete", "impersonate"];
    let words = |field: &str| rule[field].as_array().into_iter().flatten().filter_map(Value::as_str);
    let verbs: Vec<_> = VERBS.into_iter().filter(|verb| words("verbs").any(|word| word == *verb)).collect();
    let of = |group: &str, written: &str| {
        let (plural, below) = written.split_once('/').unwrap_or((written, ""));
        let subresource = ["status", "log"].into_iter().find(|known| *known == below).unwrap_or_default();
        let all = rights(&verbs, &ApiResource::known(group, "", "", plural), "");
        all.into_iter().map(move |right| Permission { subresource, ..right }).collect::<Vec<_>>()
    };
    words("apiGroups").flat_map(|group| words("resources").flat_map(move |written| of(group, written))).collect()
}

/// An outdated definition drops the fields that it does not know.
async fn definitions(cluster: &Cluster, manifests: &[Value]) -> Finding {
    const SUBJECT: &str = "definitions";
    let advice = "`espalier install --crds-only` prints it";
    for own in manifests.iter().filter(|it| it["kind"] == "CustomResourceDefinition") {
        let id = id_as_written(own);
        let schema = |crd: &Value| crd["spec"]["versions"][0]["schema"].clone();
        match step::read(cluster, &ApiResource::crds(), &id).await {
            Ok(Some(live)) if schema(&live.value()) == schema(own) => {}
            Ok(Some(_)) => {
                return Finding::new(SUBJECT, Grade::Warning, format!("{id} is not this version's; {advice}"));
            }
            Ok(None) => return Finding::new(SUBJECT, Grade::Failed, format!("{id} is missing; {advice}")),
            Err(problem) => return Finding::new(SUBJECT, Grade::Warning, problem),
        }
    }
    Finding::new(SUBJECT, Grade::Ok, "those of Sync and SyncSet are this version's")
}

/// Judges Sync resources by their status, since only the agent need reach their sources and keys.
async fn resources(cluster: &Cluster, namespace: &str) -> Vec<Finding> {
    let mut findings = Vec::new();
    let mut ready = 0;
    for resource in [ApiResource::syncs(), ApiResource::sync_sets()] {
        let listed = match cluster.list::<Live>(&resource, &Query::default()).await {
            Err(refusal) if refusal.why == ApiErrorKind::Forbidden => {
                cluster.list(&resource, &Query::within(namespace)).await
            }
            listed => listed,
        };
        let syncs = listed.unwrap_or_else(|refusal| {
            if !matches!(refusal.why, ApiErrorKind::NotServed | ApiErrorKind::Forbidden) {
                findings.push(Finding::new("Sync resources", Grade::Warning, refusal));
            }
            Vec::new()
        });
        for sync in syncs {
            let id = sync.metadata.id(&resource);
            match readiness(&sync).map(|it| (it.status, it.message)) {
                Some((State::True, _)) => ready += 1,
                Some((State::False, message)) => findings.push(Finding::new(id, Grade::Failed, message)),
                Some((_, message)) => findings.push(Finding::new(id, Grade::Warning, message)),
                None => findings.push(Finding::new(
                    id,
                    Grade::Warning,
                    "no agent has taken it up; one must run, and serve its class",
                )),
            }
        }
    }
    let summary = Finding::new("Sync resources", Grade::Ok, format!("{} last seen ready", counted(ready, "resource")));
    findings.extend((ready > 0).then_some(summary));
    findings
}
