//! Asking which kinds the server serves, in a way that survives a dead aggregated API.

use super::apis::{AGGREGATED, Apis, Capabilities, Groups};
use super::objects::{JSON, group_path};
use super::{Cluster, Query};
use crate::model::{ApiError, ApiErrorKind, ApiResource, Discovery, GroupKind, Live, Partial, SyncError};
use std::sync::Arc;
use std::time::Instant;

impl Cluster {
    /// Returns cached discovery, however old, and fetches it only if there is none.
    pub async fn discovery(&self) -> Result<Arc<Discovery>, SyncError> {
        self.discover(None).await
    }

    /// Returns discovery that was requested at or after `since`. Concurrent callers share one request.
    pub async fn discovery_since(&self, since: Instant) -> Result<Arc<Discovery>, SyncError> {
        self.discover(Some(since)).await
    }

    async fn discover(&self, since: Option<Instant>) -> Result<Arc<Discovery>, SyncError> {
        let mut cached = self.server.discovery.lock().await;
        if let Some((discovery, _)) = cached.as_ref().filter(|(_, asked)| Some(*asked) >= since) {
            return Ok(discovery.clone());
        }
        let asked = Instant::now();
        let apis = Box::pin(self.apis()).await.map_err(|refusal| match refusal.why {
            ApiErrorKind::Unreachable => SyncError::new(crate::model::Code::Cluster, refusal.message),
            _ => refusal.problem("cannot learn which kinds the cluster serves (Kubernetes 1.30 or later is needed)"),
        })?;
        let discovery = Arc::new(apis.discovery());
        *cached = Some((discovery.clone(), asked));
        Ok(discovery)
    }

    /// The server's version and APIs, requested at or after `since`. Concurrent callers share one request.
    pub(super) async fn capabilities_since(&self, since: Instant) -> Result<Arc<Capabilities>, ApiError> {
        let mut cached = self.server.capabilities.lock().await;
        if let Some((known, _)) = cached.as_ref().filter(|(_, asked)| *asked >= since) {
            return Ok(known.clone());
        }
        let asked = Instant::now();
        let own = self.as_agent();
        let (version, apis) = tokio::try_join!(own.version_info(), self.apis())?;
        Ok(cached.insert((Arc::new(Capabilities { version, apis }), asked)).0.clone())
    }

    async fn apis(&self) -> Result<Apis, ApiError> {
        // Discovery is the same for every account, and is shared by them.
        let own = Self { acting_as: None, request_scope: None, ..self.clone() };
        let groups = async |path: &str| own.fetch(path.into(), AGGREGATED).await?.parse::<Groups>();
        let (core, named) = tokio::try_join!(groups("/api"), groups("/apis"))?;
        Ok(Apis::of(core, named))
    }

    /// Whether a kind that discovery lacks is really gone, and its objects with it. Discovery can lag, so
    /// the kind's own group and the CRDs are asked too.
    pub async fn is_kind_gone(&self, kind: &GroupKind, version: &str) -> Result<bool, ApiError> {
        match self.fetch(group_path(&kind.group, version), JSON).await {
            Err(refusal) if refusal.why == ApiErrorKind::NotServed => {}
            reply => {
                let list: serde_json::Value = reply?.parse()?;
                if list["resources"].as_array().is_none_or(|all| all.iter().any(|one| one["kind"] == *kind.kind)) {
                    return Ok(false);
                }
            }
        }
        let crds = ApiResource::crds();
        let defined = match self.list::<Partial>(&crds, &Query::default()).await {
            Err(refusal) if refusal.why == ApiErrorKind::Forbidden => return Ok(true),
            listed => listed?,
        };
        for Partial { metadata } in defined {
            if metadata.name.split_once('.').is_some_and(|(_, group)| group == kind.group)
                && let Some(crd) = self.get::<Live>(&crds, "", &metadata.name).await?
                && crd.value()["spec"]["names"]["kind"] == *kind.kind
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether the server offers `create` for the kind, which it stops doing once the kind's CRD is being deleted.
    pub async fn offers_create(&self, resource: &ApiResource) -> Result<bool, ApiError> {
        let list: serde_json::Value =
            self.fetch(group_path(&resource.group, &resource.version), JSON).await?.parse()?;
        let served = list["resources"].as_array().into_iter().flatten().find(|one| one["name"] == *resource.plural);
        Ok(served.and_then(|one| one["verbs"].as_array()).is_some_and(|verbs| verbs.contains(&"create".into())))
    }
}
