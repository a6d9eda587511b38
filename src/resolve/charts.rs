//! What a chart's render may ask of the cluster. Renders block, so each answer is waited for on their thread.

use crate::cluster::ledger::Store;
use crate::cluster::{Cluster, Gateway, Query, Show};
use crate::engine::operation::all;
use crate::model::chart::{ChartRelease, Output, OwnObjects};
use crate::model::{ApiError, ApiErrorKind, ApiResource, Code, Live, ObjectId, Partial, Policy, SyncError, project};
use crate::plan::chart::{adoption, id_as_written, version_of};
use crate::render;
use serde_json::Value;
use std::time::Instant;
use tokio::runtime::Handle;

/// A Sync's way to its cluster.
#[derive(Clone)]
pub struct Reader {
    /// As the Sync's account.
    pub cluster: Cluster,
    /// `None` for a Sync that is not in force, whose charts see discovery but no objects.
    pub ledger: Option<Store>,
}

pub struct BlockingReader {
    pub reader: Reader,
    pub policy: Policy,
    pub runtime: Handle,
    /// When the render was asked for. The renders that queue together share their discovery.
    pub since: Instant,
    pub deadline: Instant,
}

impl BlockingReader {
    fn wait<T>(&self, answer: impl Future<Output = Result<T, SyncError>>) -> Result<T, SyncError> {
        let late = |_| SyncError::new(Code::Timeout, "timed out while reading the cluster for a chart");
        self.runtime.block_on(async { tokio::time::timeout_at(self.deadline.into(), answer).await.map_err(late)? })
    }

    fn cluster(&self) -> Option<Cluster> {
        self.reader.ledger.as_ref().map(|_| self.reader.cluster.request_scope())
    }

    fn hides(&self, id: &ObjectId) -> bool {
        project::hides(self.policy.limits.as_deref(), id)
    }
}

impl render::ChartCluster for BlockingReader {
    fn gateway(&self, release_name: &str) -> Result<Box<dyn render::Gateway>, SyncError> {
        let policy = self.policy.clone();
        let name = release_name.to_owned();
        let show: Show =
            Box::new(move |live, own| adoption::as_looked_up(live, &policy, &name, own == OwnObjects::Hidden));
        let show = self.reader.ledger.is_some().then_some(show);
        Ok(Box::new(self.wait(self.reader.cluster.gateway(show, self.policy.limits.clone(), self.since))?))
    }

    fn output(&self, release: &ChartRelease) -> Result<Option<Output>, SyncError> {
        self.reader.ledger.as_ref().map_or(Ok(None), |ledger| self.wait(ledger.read_output(release)))
    }

    fn objects(&self, manifests: &[&Value]) -> Result<Vec<Option<Value>>, SyncError> {
        let mut objects = vec![None; manifests.len()];
        let Some(cluster) = &self.cluster() else { return Ok(objects) };
        self.wait(async {
            let discovery = &cluster.discovery_since(self.since).await?;
            let read = |at: usize| async move {
                let id = id_as_written(manifests[at]);
                let version = version_of(manifests[at]);
                let Some(resource) = discovery.nearest(&id.group_kind(), version) else { return Ok((at, None)) };
                let namespace = if id.namespace.is_empty() { &self.policy.default_namespace } else { &id.namespace };
                match cluster.get::<Live>(resource, namespace, &id.name).await {
                    // The pass reports these errors later, if they matter.
                    Err(refusal)
                        if matches!(
                            refusal.why,
                            ApiErrorKind::Forbidden | ApiErrorKind::Invalid | ApiErrorKind::NotServed
                        ) =>
                    {
                        Ok((at, None))
                    }
                    Err(refusal) => Err(refusal.problem(format_args!("cannot read {id}"))),
                    Ok(Some(live)) if self.hides(&live.metadata.id(resource)) => Ok((at, None)),
                    Ok(live) => Ok((at, live.map(|live| live.value()))),
                }
            };
            for read in all((0..manifests.len()).collect(), read).await {
                let (at, object) = read?;
                objects[at] = object;
            }
            Ok(())
        })?;
        Ok(objects)
    }

    fn helm_release(&self, name: &str, namespace: Option<&str>) -> Result<Option<Vec<u8>>, SyncError> {
        let Some(cluster) = self.cluster() else { return Ok(None) };
        let secrets = ApiResource::secrets();
        let namespace = namespace.unwrap_or(&self.policy.default_namespace);
        let query = Query::labelled(namespace, format!("owner=helm,name={name}"));
        let newest = async {
            let revision = |secret: &Partial| secret.metadata.label("version")?.parse::<u64>().ok();
            let mut found = cluster.list::<Partial>(&secrets, &query).await?;
            found.retain(|secret| !self.hides(&secret.metadata.id(&secrets)));
            let Some(newest) = found.into_iter().max_by_key(revision) else { return Ok(None) };
            let keys = cluster.keys(&secrets, namespace, &newest.metadata.name).await?;
            Ok::<_, ApiError>(keys.and_then(|keys| keys.get("release").map(Vec::from)))
        };
        self.wait(async {
            match newest.await {
                Err(refusal) if matches!(refusal.why, ApiErrorKind::Forbidden | ApiErrorKind::Invalid) => Ok(None),
                found => found.map_err(|refusal| refusal.problem("cannot look for a Helm release")),
            }
        })
    }
}

impl render::Gateway for Gateway {
    fn url(&self) -> &str {
        &self.url
    }

    fn announce(&self, kinds: Vec<ApiResource>, crds: Vec<Value>) -> bool {
        self.announce(kinds, crds)
    }

    fn show(&self, own_objects: OwnObjects) {
        self.show(own_objects);
    }

    fn secrets(&self) -> Vec<String> {
        self.secrets()
    }
}
