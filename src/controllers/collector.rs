//! Gardener's garbage collector: deletes labelled ConfigMaps and Secrets that nothing refers to any more.

use crate::cluster::{Cluster, Precondition, Query};
use crate::daemon::sharding::Shard;
use crate::model::{ApiErrorKind, ApiResource, GroupKind, Meta, ObjectId, Partial, SyncError, Time};
use crate::plan::guard;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};
use tokio::sync::watch;

const CANDIDATES: &str = "resources.gardener.cloud/garbage-collectable-reference=true";
const REFERENCE: &str = "reference.resources.gardener.cloud/";
const USERS: [(&str, &str); 8] = [
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("apps", "DaemonSet"),
    ("batch", "Job"),
    ("batch", "CronJob"),
    ("", "Pod"),
    ("resources.gardener.cloud", "ManagedResource"),
    ("monitoring.coreos.com", "Prometheus"),
];

#[derive(Clone, Copy)]
pub struct Collector {
    pub period: Duration,
    /// Younger objects are spared, since an object is created before whatever uses it.
    pub minimum_age: Duration,
}

impl Collector {
    /// Collects at once and then every period, on one replica only.
    pub async fn run(self, target: Cluster, mut shard: watch::Receiver<Shard>) {
        while shard.wait_for(|shard| shard.includes_key("collector")).await.is_ok() {
            let pause = match self.collect(&target, &shard).await {
                Ok(()) => self.period,
                Err(problem) => {
                    tracing::warn!("the garbage collector stopped early: {problem}");
                    self.period.min(Duration::from_secs(60))
                }
            };
            tokio::time::sleep(pause).await;
        }
    }

    async fn collect(&self, target: &Cluster, shard: &watch::Receiver<Shard>) -> Result<(), SyncError> {
        let mut candidates = Vec::new();
        let now = chrono::Utc::now();
        for resource in [ApiResource::config_maps(), ApiResource::secrets()] {
            let listed = target.list::<Partial>(&resource, &Query::labelled("", CANDIDATES)).await;
            let listed = listed.map_err(|refusal| refusal.problem(format!("cannot list {}", resource.plural)))?;
            let old = listed.into_iter().map(|object| object.metadata).filter(|object| self.is_old(object, now));
            candidates.extend(old.map(|object| (resource.clone(), object)));
        }
        if candidates.is_empty() {
            return Ok(());
        }
        // Read after the candidates, so that a user that was made in between is seen.
        let used = used(target).await?;
        for (resource, object) in candidates {
            let id = object.id(&resource);
            let is_due = !used.contains(&id) && shard.borrow().includes_key("collector");
            let Some(permit) = guard::permit_collection(&object).filter(|_| is_due) else { continue };
            let read = Precondition { uid: permit.uid(), resource_version: permit.resource_version() };
            match target.delete(&resource, &id.namespace, &id.name, read, "Background").await {
                Ok(_) => tracing::info!("deleted {id}, since it is collectable and nothing refers to it"),
                Err(refusal) if refusal.why == ApiErrorKind::Conflict => {}
                Err(refusal) => tracing::warn!("cannot collect {id}: {refusal}"),
            }
        }
        Ok(())
    }

    fn is_old(&self, object: &Meta, now: Time) -> bool {
        let age = object.creation_timestamp.and_then(|created| (now - created).to_std().ok());
        !object.is_terminating() && age.is_some_and(|age| age >= self.minimum_age)
    }
}

async fn used(target: &Cluster) -> Result<BTreeSet<ObjectId>, SyncError> {
    let discovery = target.discovery_since(Instant::now()).await?;
    let mut used = BTreeSet::new();
    for kind in USERS.map(|(group, kind)| GroupKind::new(group, kind)) {
        let cannot = |refusal: crate::model::ApiError| refusal.problem(format!("cannot list the kind {kind}"));
        match discovery.versions(&kind).first() {
            Some(resource) => {
                let found = |user: Partial| Some(references(&user.metadata)).filter(|found| !found.is_empty());
                let (found, _) = target.list_as(resource, &Query::default(), found).await.map_err(cannot)?;
                used.extend(found.into_iter().flatten());
            }
            None if discovery.is_unavailable(&kind.group) => {
                let message = format!("the API group {} does not answer", kind.group);
                return Err(SyncError::new(crate::model::Code::Cluster, message));
            }
            None => {}
        }
    }
    Ok(used)
}

fn references(user: &Meta) -> Vec<ObjectId> {
    let reference = |(key, name): (&String, &String)| {
        let kind = match key.strip_prefix(REFERENCE)?.split('-').collect::<Vec<_>>()[..] {
            ["configmap", _] => "ConfigMap",
            ["secret", _] => "Secret",
            _ => return None,
        };
        Some(ObjectId::new("", kind, &user.namespace, name))
    };
    user.annotations.iter().filter_map(reference).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_reference_names_a_kind_and_has_exactly_one_dash() {
        let keys = ["secret-1a", "configmap-2b", "secret-3-c", "secret", "service-4d"];
        let annotations = keys.map(|key| (format!("{REFERENCE}{key}"), key.to_owned())).into();
        let found = references(&Meta { namespace: "x".into(), annotations, ..Meta::default() });
        let found: Vec<_> = found.iter().map(ObjectId::to_string).collect();
        assert_eq!(found, ["ConfigMap/x/configmap-2b", "Secret/x/secret-1a"]);
    }

    #[test]
    fn a_young_object_is_spared() {
        let collector = Collector { period: Duration::MAX, minimum_age: Duration::from_secs(600) };
        let object = Meta { creation_timestamp: Time::from_timestamp(1000, 0), ..Meta::default() };
        let is_old_at = |second| collector.is_old(&object, Time::from_timestamp(second, 0).unwrap());
        assert_eq!([0, 1599, 1600].map(is_old_at), [false, false, true]);
    }
}
