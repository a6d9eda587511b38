//! What all ManagedResources of an agent share, and the writing of their status.

use super::bundle;
use super::pods::PodWatches;
use super::status::Situation;
use crate::api::managed_resource::{ManagedResourceSpec, ManagedResourceStatus};
use crate::cluster::Cluster;
use crate::controllers::resource::ResourceHandle;
use crate::daemon::Manager;
use crate::engine::{ManifestSource, ObjectCache, SyncContext};
use crate::model::Policy;
use crate::model::profile::{Gardener, Profile};
use std::sync::Arc;

pub struct ManagedContext {
    pub(super) manager: Manager,
    pub(super) target: Cluster,
    pub(super) gardener: Gardener,
    pub(super) pods: PodWatches,
    /// `None` if the target is another cluster.
    pub(super) agent_namespace: Option<String>,
}

impl ManagedContext {
    pub(super) fn context(
        &self,
        handle: &ResourceHandle,
        spec: &ManagedResourceSpec,
        prunes: bool,
        manifests: Arc<dyn ManifestSource>,
        cache: Arc<ObjectCache>,
    ) -> SyncContext {
        let policy = Policy {
            profile: Profile::gardener(self.gardener.clone()),
            default_namespace: bundle::DEFAULT_NAMESPACE.into(),
            keep_objects: Some(spec.keep_objects),
            prune: Some(prunes),
            inject_labels: spec.inject_labels.clone(),
            force_overwrite_labels: spec.force_overwrite_labels,
            force_overwrite_annotations: spec.force_overwrite_annotations,
            equivalences: spec.equivalences.clone(),
            delete_persistent_volume_claims: spec.delete_persistent_volume_claims,
            adopt: true,
            ..Policy::new(handle.owner.clone())
        };
        let listed = handle.status::<ManagedResourceStatus>().resources;
        let inherited = listed.iter().map(|entry| (entry.id(), entry.version().to_owned())).collect();
        let agent = self.manager.resolver().agent();
        SyncContext {
            inherited,
            agent_namespace: self.agent_namespace.clone(),
            ..SyncContext::new(policy, self.target.clone(), handle.cluster.clone(), manifests, cache, agent)
        }
    }
}

pub async fn show(handle: &ResourceHandle, situation: &Situation<'_>) {
    handle.edit_status(|status| situation.write(status, chrono::Utc::now())).await;
}
