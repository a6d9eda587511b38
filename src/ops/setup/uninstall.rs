//! Takes the agent out of a cluster. What it has applied stays, and so does all that it needs to carry on later.

use super::agent::{Agent, Heartbeat, members};
use super::requirements::{self, rights, unmet};
use super::step::{Part, Step, Tell};
use crate::api::sync::FINALIZER;
use crate::cluster::{Cluster, Precondition, Query, Write};
use crate::model::{ApiError, ApiErrorKind, ApiResource, Code, Live, Meta, ObjectId, Partial, SyncError};
use crate::plan::chart::id_as_written;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(500);

pub struct Uninstall<'a> {
    cluster: &'a Cluster,
    namespace: &'a str,
    /// Those that exist, in the order in which they go.
    parts: Vec<Part<'a>>,
    /// Absent if an earlier run has deleted the Deployment.
    agent: Option<Agent>,
    others: Vec<Agent>,
    /// Whether its Syncs may be in any namespace.
    is_cluster_wide: bool,
}

/// Its rights go first, since an agent that a Sync delivers would put itself back. The account goes last: it shows a
/// run that was interrupted that there is more to do.
fn rank(kind: &str) -> Option<u8> {
    match kind {
        "ClusterRoleBinding" | "RoleBinding" => Some(0),
        "Deployment" => Some(1),
        "NetworkPolicy" | "Role" | "ClusterRole" => Some(2),
        "ServiceAccount" => Some(3),
        _ => None,
    }
}

impl<'a> Uninstall<'a> {
    /// Writes nothing. `manifests` are those of every variant of the agent. Returns `None` if there is nothing to do.
    pub async fn prepare(
        cluster: &'a Cluster,
        namespace: &'a str,
        manifests: &'a [Value],
    ) -> Result<Option<Self>, SyncError> {
        let (here, others): (Vec<_>, Vec<_>) = Agent::all(cluster, namespace)
            .await?
            .into_iter()
            .partition(|agent| manifests.iter().any(|it| id_as_written(it) == agent.id));
        if let Some(release) = here.iter().filter(|agent| agent.is_helms).find_map(|agent| agent.deployer.as_ref()) {
            return Err(unmet(format!(
                "the agent comes from {release}; remove it there, and then this command frees its Syncs"
            )));
        }
        let mut parts: Vec<Part> = Vec::new();
        for part in Part::all(cluster, manifests).await?.into_iter().filter(|part| rank(&part.id.kind).is_some()) {
            let live = match cluster.get::<Partial>(&part.resource, &part.id.namespace, &part.id.name).await {
                // An administrator of one namespace can have installed nothing beyond it.
                Err(refusal) if refusal.why == ApiErrorKind::Forbidden && !part.resource.namespaced => None,
                live => live.map_err(|refusal| refusal.problem(format_args!("cannot read {}", part.id)))?,
            };
            if live.is_some() && parts.iter().all(|known| known.id != part.id) {
                parts.push(part);
            }
        }
        if !parts.iter().any(|part| part.resource.namespaced) {
            if let Some(Agent { id, .. }) = others.first() {
                return Err(unmet(format!(
                    "there is no agent in {namespace}; pass -n {} to remove {id}",
                    id.namespace
                )));
            }
            // An agent that Helm or kubectl has removed leaves finalizers, which one outside the cluster may still need.
            let is_deserted = Heartbeat::is_in(cluster, "").await == Ok(false);
            let tidying = Self { cluster, namespace, parts: Vec::new(), agent: None, others, is_cluster_wide: true };
            return Ok(is_deserted.then_some(tidying));
        }
        let is_cluster_wide = !parts.iter().any(|part| part.id.kind == "Role");
        let shares_roles = !is_cluster_wide || others.iter().any(|agent| agent.class().is_some());
        parts.retain(|part| part.id.kind != "ClusterRole" || !shares_roles);
        // The binding that deploys comes last in the manifests, and could bring the other one back.
        parts.reverse();
        parts.sort_by_key(|part| rank(&part.id.kind));
        let needed: Vec<_> = parts.iter().flat_map(|it| rights(&["delete"], &it.resource, &it.id.namespace)).collect();
        requirements::demand(cluster, &needed, "to remove the agent").await?;
        Ok(Some(Self { cluster, namespace, parts, agent: here.into_iter().next(), others, is_cluster_wide }))
    }

    /// False if only the finalizers of an agent that is gone are left to remove.
    pub fn has_agent(&self) -> bool {
        !self.parts.is_empty()
    }

    pub async fn run(&self, max_wait: Duration, tell: Tell<'_>) -> Result<(), SyncError> {
        let (stopping, rest): (Vec<_>, Vec<_>) = self.parts.iter().partition(|part| rank(&part.id.kind) <= Some(1));
        self.stop(&stopping, max_wait, tell).await?;
        for resource in [ApiResource::syncs(), ApiResource::sync_sets()] {
            self.release(&resource, tell).await?;
        }
        // It had no right left to remove these. An agent elsewhere that has one here writes it again.
        for lease in members(self.cluster, self.namespace).await.unwrap_or_default() {
            _ = self.delete(&ApiResource::leases(), &lease.metadata).await;
        }
        for part in rest {
            let Some(live) = part.live(self.cluster).await? else { continue };
            match self.user_of(&part.id).await? {
                Some(binding) => tell(Step::keep(&part.id, format!("{binding} grants it"))),
                None => {
                    self.delete(&part.resource, &live.metadata).await.map_err(|it| undeleted(&part.id, &it))?;
                    tell(Step::new("delete", &part.id));
                }
            }
        }
        Ok(())
    }

    /// Deletes until a whole round finds nothing, which also waits for the Pods.
    async fn stop(&self, parts: &[&Part<'_>], max_wait: Duration, tell: Tell<'_>) -> Result<(), SyncError> {
        let started = Instant::now();
        let mut told = Vec::new();
        loop {
            let mut left = None;
            for part in parts {
                let Some(Live { metadata, .. }) = part.live(self.cluster).await? else { continue };
                left = Some(&part.id);
                match self.delete(&part.resource, &metadata).await {
                    Ok(()) if told.contains(&&part.id) => {}
                    Ok(()) => {
                        told.push(&part.id);
                        tell(Step::new("delete", &part.id));
                    }
                    Err(refusal) if refusal.why == ApiErrorKind::Conflict => {}
                    Err(refusal) => return Err(undeleted(&part.id, &refusal)),
                }
            }
            let Some(id) = left else { return Ok(()) };
            if started.elapsed() >= max_wait {
                let advice = "see whether a Pod is stuck or another deployer puts it back, and run this again";
                return Err(SyncError::new(Code::Timeout, format!("{id} is still there; {advice}")));
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn delete(&self, resource: &ApiResource, live: &Meta) -> Result<(), ApiError> {
        let read = Precondition { uid: &live.uid, resource_version: &live.resource_version };
        let propagation = if resource.kind == "Deployment" { "Foreground" } else { "Background" };
        self.cluster.delete(resource, &live.namespace, &live.name, read, propagation).await.map(drop)
    }

    /// Drops the finalizer of each Sync that no agent is left to serve, or its namespace could never be deleted.
    async fn release(&self, resource: &ApiResource, tell: Tell<'_>) -> Result<(), SyncError> {
        let query = Query::within(if self.is_cluster_wide { "" } else { self.namespace });
        let syncs = match self.cluster.list::<Live>(resource, &query).await {
            Err(refusal) if refusal.why == ApiErrorKind::NotServed => return Ok(()),
            Err(refusal) if refusal.why == ApiErrorKind::Forbidden && !self.is_cluster_wide => return Ok(()),
            syncs => syncs.map_err(|refusal| refusal.problem(format_args!("cannot list the {}s", resource.kind)))?,
        };
        for sync in syncs {
            let id = sync.metadata.id(resource);
            let object = sync.value();
            let class = object["spec"]["class"].as_str().unwrap_or_default();
            let place = sync.metadata.finalizers.iter().position(|finalizer| finalizer == FINALIZER);
            let was_served = self.agent.as_ref().map_or(class.is_empty(), |agent| agent.serves(class));
            let is_left = was_served && !self.others.iter().any(|agent| agent.serves(class));
            let Some(place) = place.filter(|_| is_left) else { continue };
            let path = format!("/metadata/finalizers/{place}");
            let patch = json!([{"op": "test", "path": path, "value": FINALIZER}, {"op": "remove", "path": path}]);
            let released = self.cluster.write::<Partial>(resource, &id.namespace, &id.name, Write::JsonPatch(&patch));
            released.await.map_err(|refusal| refusal.problem(format_args!("cannot remove the finalizer of {id}")))?;
            tell(match sync.metadata.is_terminating() {
                true => {
                    Step { reason: "its deletion was under way; its objects stay".into(), ..Step::new("delete", &id) }
                }
                false => Step::keep(&id, "without its finalizer"),
            });
        }
        Ok(())
    }

    /// A binding that still grants `role`, if that is a ClusterRole.
    async fn user_of(&self, role: &ObjectId) -> Result<Option<ObjectId>, SyncError> {
        for kind in ["ClusterRoleBinding", "RoleBinding"].into_iter().filter(|_| role.kind == "ClusterRole") {
            let resource = ApiResource::known(&role.group, "v1", kind, &format!("{}s", kind.to_lowercase()));
            let grants = |binding: Live| {
                let granted = &binding.value()["roleRef"];
                (granted["kind"] == "ClusterRole" && granted["name"] == role.name)
                    .then(|| binding.metadata.id(&resource))
            };
            let found = self.cluster.list_as(&resource, &Query::default(), grants).await;
            if let Some(binding) = found.map_err(|it| it.problem(format_args!("cannot list the {kind}s")))?.0.pop() {
                return Ok(Some(binding));
            }
        }
        Ok(None)
    }
}

fn undeleted(id: &ObjectId, refusal: &ApiError) -> SyncError {
    refusal.problem(format_args!("cannot delete {id}"))
}
