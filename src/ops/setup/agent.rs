//! An agent that is installed in a cluster, as its Deployment and its replicas' Leases show it.

use crate::cluster::{Cluster, Query};
use crate::health::{HealthChecker, pod_cause, pod_selector};
use crate::model::owner::MEMBERS_LABEL;
use crate::model::{ApiError, ApiErrorKind, ApiResource, Health, Live, ObjectId, Partial, SyncError};
use crate::plan::deployers::{is_helms, other_owner};
use serde_json::Value;
use std::collections::BTreeMap;
use std::time::{Duration, Instant};

const SELECTOR: &str = "app.kubernetes.io/name=espalier";
/// Twice the time between two renewals of a replica's Lease.
const LISTENING_TIME: Duration = Duration::from_secs(5);

pub struct Agent {
    pub id: ObjectId,
    /// The Sync, Helm release or other deployer that has installed it.
    pub deployer: Option<String>,
    pub is_helms: bool,
    deployment: Value,
}

impl Agent {
    fn of(live: &Live) -> Self {
        let id = live.metadata.id(&ApiResource::deployments());
        let deployer = other_owner(&id, &live.metadata).map(|it| it.name);
        Self { id, deployer, is_helms: is_helms(&live.metadata), deployment: live.value() }
    }

    /// Those of the whole cluster, or of `namespace` for a user who may see no more.
    pub async fn all(cluster: &Cluster, namespace: &str) -> Result<Vec<Self>, SyncError> {
        match Self::within(cluster, "").await {
            Err(refusal) if refusal.why == ApiErrorKind::Forbidden => Self::within(cluster, namespace).await,
            found => found,
        }
        .map_err(cannot_look)
    }

    pub(super) async fn within(cluster: &Cluster, namespace: &str) -> Result<Vec<Self>, ApiError> {
        let found = cluster.list(&ApiResource::deployments(), &Query::labelled(namespace, SELECTOR)).await?;
        Ok(found.iter().map(Self::of).collect())
    }

    fn container(&self) -> &Value {
        &self.deployment["spec"]["template"]["spec"]["containers"][0]
    }

    pub fn image(&self) -> &str {
        self.container()["image"].as_str().unwrap_or_default()
    }

    /// The release that the image's tag names, if it names one.
    pub fn version(&self) -> Option<semver::Version> {
        self.image().split('@').next()?.rsplit_once(':')?.1.trim_start_matches('v').parse().ok()
    }

    pub fn account(&self) -> &str {
        self.deployment["spec"]["template"]["spec"]["serviceAccountName"].as_str().unwrap_or("default")
    }

    /// The class of the Sync resources that it serves, if it serves any.
    pub fn class(&self) -> Option<&str> {
        let items = |field| self.container()[field].as_array().into_iter().flatten();
        let words: Vec<_> = items("args").filter_map(Value::as_str).flat_map(|word| word.splitn(2, '=')).collect();
        let variable = |name: &str| items("env").find(|it| it["name"] == name).and_then(|it| it["value"].as_str());
        let class = words.windows(2).find(|pair| pair[0] == "--class").map(|pair| pair[1]);
        let serves = words.contains(&"--from-cluster") || variable("ESPALIER_FROM_CLUSTER") == Some("true");
        serves.then(|| class.or(variable("ESPALIER_CLASS")).unwrap_or_default())
    }

    pub fn serves(&self, class: &str) -> bool {
        self.class().is_some_and(|own| own == class || own == "*")
    }

    /// Why its rollout is not complete.
    pub async fn trouble(&self, cluster: &Cluster) -> Option<String> {
        if self.deployment["spec"]["replicas"] == 0 {
            return Some("it is scaled to 0 replicas".into());
        }
        let verdict = HealthChecker::default().verdict(&self.deployment, Some(true));
        if verdict.health == Health::Healthy {
            return None;
        }
        let query = Query::labelled(&self.id.namespace, pod_selector(&self.deployment)?);
        let pods = cluster.list_as(&ApiResource::pods(), &query, |pod: Live| Some(pod.value())).await;
        Some(pods.ok().and_then(|(pods, _)| pod_cause(&pods)).unwrap_or(verdict.reason))
    }
}

pub(super) fn cannot_look(refusal: ApiError) -> SyncError {
    refusal.problem("cannot look for the agent")
}

/// Tells that a replica runs by seeing its Lease change, since the cluster's clock need not agree with ours.
#[derive(Default)]
pub struct Heartbeat {
    first: Option<BTreeMap<String, String>>,
    pub is_heard: bool,
}

impl Heartbeat {
    /// Whether a replica runs in `namespace`, or anywhere if that is empty.
    pub async fn is_in(cluster: &Cluster, namespace: &str) -> Result<bool, ApiError> {
        let started = Instant::now();
        let mut heartbeat = Self::default();
        loop {
            heartbeat.listen(cluster, namespace).await?;
            if heartbeat.is_heard || heartbeat.first == Some(BTreeMap::new()) || started.elapsed() > LISTENING_TIME {
                return Ok(heartbeat.is_heard);
            }
            tokio::time::sleep(LISTENING_TIME / 20).await;
        }
    }

    /// Looks once more.
    pub async fn listen(&mut self, cluster: &Cluster, namespace: &str) -> Result<(), ApiError> {
        let leases = members(cluster, namespace).await?.into_iter().map(|lease| lease.metadata);
        let now: BTreeMap<_, _> = leases.map(|lease| (lease.name, lease.resource_version)).collect();
        let first = self.first.get_or_insert_with(|| now.clone());
        self.is_heard |= now.iter().any(|(name, version)| first.get(name) != Some(version));
        Ok(())
    }
}

pub(super) async fn members(cluster: &Cluster, namespace: &str) -> Result<Vec<Partial>, ApiError> {
    cluster.list(&ApiResource::leases(), &Query::labelled(namespace, MEMBERS_LABEL)).await
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn agent(container: Value) -> Agent {
        let deployment = json!({"spec": {"template": {"spec": {"containers": [container]}}}});
        Agent {
            id: ObjectId::new("apps", "Deployment", "espalier", "espalier"),
            deployer: None,
            is_helms: false,
            deployment,
        }
    }

    #[test]
    fn the_class_is_read_however_the_flag_is_written() {
        let class = json!([{"name": "ESPALIER_CLASS", "value": "c"}]);
        for (container, expected) in [
            (json!({"args": ["sync", "--from-cluster"]}), Some("")),
            (json!({"args": ["sync", "--from-cluster", "--class=a"]}), Some("a")),
            (json!({"args": ["sync", "--class", "b", "--from-cluster"], "env": class}), Some("b")),
            (json!({"args": ["sync", "--from-cluster"], "env": class}), Some("c")),
            (json!({"args": ["sync", "--config=/etc/espalier"]}), None),
        ] {
            assert_eq!(agent(container).class(), expected);
        }
    }

    #[test]
    fn only_a_tag_gives_a_version() {
        let version = |image| agent(json!({"image": image})).version().map(|it| it.to_string());
        assert_eq!(version("registry.example:5000/espalier:v1.2.3@sha256:ab").unwrap(), "1.2.3");
        assert_eq!([version("registry.example:5000/espalier"), version("espalier:main")], [None, None]);
    }
}
