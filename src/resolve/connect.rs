//! Reaches a Sync's clusters, and reads what it refers to, under the tenant rules.

use super::references::{absent, for_the_agent_only, id_of};
use super::resolver::{ScopedSync, SyncResolver};
use super::trust;
use crate::api::member::{Hop, Member};
use crate::api::sync::KeysRef;
use crate::cluster::{Cluster, Target, locked};
use crate::model::{ApiResource, Code, ObjectId, SecretData, SyncError};
use crate::source::Tenant;

/// Past this many, connections for kubeconfigs that have since been rotated are dropped.
const MAX_CLUSTERS: usize = 256;

impl SyncResolver {
    /// Returns the shared connection to `target`, connecting on first use.
    pub async fn cluster(&self, target: &Target) -> Result<Cluster, SyncError> {
        if !self.0.may_connect {
            return Err(SyncError::new(Code::Reference, "this command uses no cluster"));
        }
        let cell = {
            let mut clusters = locked(&self.0.clusters);
            if clusters.len() > MAX_CLUSTERS {
                clusters.retain(|target, _| !matches!(target, Target::Kubeconfig { .. }));
            }
            clusters.entry(target.clone()).or_default().clone()
        };
        cell.get_or_try_init(|| Cluster::connect(&self.0.access, target.clone())).await.cloned()
    }

    /// The cluster that `hops` lead to, from `start` or else from the agent's own.
    pub async fn cluster_at(
        &self,
        mut start: Option<Cluster>,
        hops: &[Hop],
        member: Option<&Member>,
        tenant: Option<&Tenant>,
    ) -> Result<Cluster, SyncError> {
        for hop in hops {
            let target = match hop {
                Hop::Context(_) if tenant.is_some() => return Err(for_the_agent_only("cluster.context")),
                Hop::Context(context) => Target::Context(context.clone()),
                Hop::Secret { namespace, name, key } => {
                    let id = ObjectId::new("", "Secret", namespace, name);
                    let is_at_home =
                        start.as_ref().is_none_or(|it| !it.is_by_kubeconfig_secret() && it.context().is_none());
                    let is_from_git = member.is_some_and(|member| member.provided.contains_key(&id));
                    let is_trusted = trust::is_operators(hop) && is_at_home && !is_from_git && tenant.is_none();
                    let keys = self.read(self.or_own(start), &id, member, tenant).await?.ok_or_else(|| absent(&id))?;
                    let keys = crate::compat::as_keys(keys);
                    let wanted = key.as_deref().map_or(vec!["kubeconfig", "value", "value.yaml"], |key| vec![key]);
                    let text = wanted.into_iter().find_map(|key| keys.line(key));
                    let key = key.as_deref().unwrap_or("kubeconfig, value or value.yaml");
                    let lacks = || format!("the Secret {name:?} has no key {key}");
                    let text = text.ok_or_else(|| SyncError::new(Code::Reference, lacks()))?;
                    Target::Kubeconfig { text, reach: Tenant::reach_of(tenant), is_trusted }
                }
            };
            start = Some(self.cluster(&target).await?);
        }
        self.or_own(start).await
    }

    async fn or_own(&self, cluster: Option<Cluster>) -> Result<Cluster, SyncError> {
        match cluster {
            Some(cluster) => Ok(cluster),
            None => self.cluster(&Target::Own).await,
        }
    }

    /// The cluster that has the Secrets and ConfigMaps that the Sync refers to.
    pub async fn host(&self, scoped: &ScopedSync) -> Result<Cluster, SyncError> {
        self.cluster_at(None, scoped.sync.host(), scoped.sync.spec.member.as_deref(), scoped.tenant.as_ref()).await
    }

    /// Reads a folder or Secret on the Sync's behalf.
    pub async fn keys(&self, scoped: &ScopedSync, reference: &KeysRef) -> Result<SecretData, SyncError> {
        match (&reference.dir, &reference.secret_ref) {
            (Some(_), _) if scoped.tenant.is_some() => Err(for_the_agent_only("a local folder")),
            (Some(dir), _) => crate::source::read_keys(dir),
            (_, Some(secret)) => {
                let id = id_of(&scoped.sync, "Secret", secret);
                self.optional(scoped, &id).await?.ok_or_else(|| absent(&id))
            }
            _ => Ok(SecretData::default()),
        }
    }

    pub(super) async fn optional(&self, scoped: &ScopedSync, id: &ObjectId) -> Result<Option<SecretData>, SyncError> {
        let member = scoped.sync.spec.member.as_deref();
        // What a child has from its root is where the root reads it.
        let is_roots = member.is_some_and(|member| member.of_root.contains(id));
        let host = async { if is_roots { self.or_own(None).await } else { self.host(scoped).await } };
        let keys = self.read(Box::pin(host), id, member, scoped.tenant.as_ref()).await?;
        Ok(keys
            .map(|keys| if member.is_some_and(|it| it.is_application) { crate::compat::as_keys(keys) } else { keys }))
    }

    /// Reads a Secret or ConfigMap. `cluster` is awaited only if the Sync's tree does not declare it.
    async fn read(
        &self,
        cluster: impl Future<Output = Result<Cluster, SyncError>>,
        id: &ObjectId,
        member: Option<&Member>,
        tenant: Option<&Tenant>,
    ) -> Result<Option<SecretData>, SyncError> {
        if tenant.is_some_and(|tenant| tenant.namespace != id.namespace) {
            return Err(SyncError::new(
                Code::Config,
                format!("a tenant's Sync may not read {id}, of another namespace"),
            ));
        }
        if let Some(provided) = member.and_then(|member| member.provided.get(id)) {
            return Ok(Some(provided.clone()));
        }
        let keys = cluster.await?.keys(&resource_of(id), &id.namespace, &id.name).await;
        keys.map_err(|refusal| SyncError::new(Code::Reference, format!("cannot read {id}: {refusal}")))
    }
}

pub fn resource_of(id: &ObjectId) -> ApiResource {
    if id.is_secret() { ApiResource::secrets() } else { ApiResource::config_maps() }
}
