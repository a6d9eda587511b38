//! The Lease that lets one agent at a time write for an owner. It exists only while it is held.

use super::fence::{Fence, WRITING_TIME};
use super::{Cluster, Precondition, Write};
use crate::model::{ApiError, ApiErrorKind, ApiResource, Code, Live, Meta, Owner, Partial, SyncError, Time};
use chrono::{SecondsFormat, TimeDelta, Utc};
use serde_json::{Value, json};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

/// How long a Lease must stand unchanged before another may take it.
const DURATION: Duration = Duration::from_secs(15);
const RENEWAL: Duration = Duration::from_secs(2);

/// A held Lease. Dropping it releases the Lease in the background.
pub struct Lease {
    pub fence: Fence,
    stop: DropGuard,
    keeper: tokio::task::JoinHandle<()>,
}

struct Claim {
    cluster: Cluster,
    owner: Owner,
    /// Unique to this claim, so that it knows its own write after a lost reply.
    holder: String,
}

impl Lease {
    /// Waits for the Lease until `deadline` or `cancel`. The owner's namespace is created if it is missing.
    pub async fn acquire(
        cluster: &Cluster,
        owner: &Owner,
        agent: &str,
        deadline: Instant,
        cancel: &CancellationToken,
    ) -> Result<Self, SyncError> {
        let holder = format!("{agent} {:08x}", fastrand::u32(..));
        let claim = Claim { cluster: Cluster { request_scope: None, ..cluster.clone() }, owner: owner.clone(), holder };
        let (held, sent) = claim.take(deadline, cancel).await?;
        let fence = Fence(Arc::new(Mutex::new(Some(sent + WRITING_TIME))));
        let stop = CancellationToken::new();
        let keeper = tokio::spawn(claim.keep(held, fence.clone(), stop.clone()));
        Ok(Self { fence, stop: stop.drop_guard(), keeper })
    }

    /// Whether an agent has renewed the Lease lately; unknown without the right to read it.
    pub async fn is_held(cluster: &Cluster, owner: &Owner) -> Option<bool> {
        let lease = cluster.get::<Live>(&ApiResource::leases(), &owner.namespace, &owner.record_name()).await.ok()?;
        let Some(lease) = lease else { return Some(false) };
        let spec = &lease.value()["spec"];
        let renewed: Time = spec["renewTime"].as_str()?.parse().ok()?;
        let length = TimeDelta::try_seconds(spec["leaseDurationSeconds"].as_i64()?)?;
        Some(spec["holderIdentity"].as_str().is_some_and(|holder| !holder.is_empty()) && Utc::now() - renewed < length)
    }

    pub async fn release(self) {
        drop(self.stop);
        let _ = self.keeper.await;
    }
}

impl Claim {
    async fn take(&self, deadline: Instant, cancel: &CancellationToken) -> Result<(Meta, Instant), SyncError> {
        let cannot = |refusal: ApiError| {
            let step = format!("cannot take the Lease {}/{}", self.owner.namespace, self.owner.record_name());
            SyncError::new(Code::Lease, format!("{step}: {refusal}"))
        };
        // The holder's clock is never read: expiry is timed from when this process saw the record change.
        let mut standing: Option<(String, Instant)> = None;
        let mut current = None::<Live>;
        let mut pause = Duration::from_millis(10);
        loop {
            let spec = current.as_ref().map(|lease| lease.value()["spec"].take()).unwrap_or_default();
            let holder = spec["holderIdentity"].as_str().unwrap_or_default();
            let version = current.as_ref().map(|lease| lease.metadata.resource_version.as_str());
            if standing.as_ref().map(|(seen, _)| seen.as_str()) != version {
                standing = version.map(|version| (version.to_owned(), Instant::now()));
            }
            let has_expired = standing.as_ref().is_some_and(|(_, since)| since.elapsed() > DURATION);
            if holder.is_empty() || holder == self.holder || has_expired {
                let sent = Instant::now();
                match self.put(version).await {
                    Ok(held) => return Ok((held, sent)),
                    Err(refusal) => match refusal.why {
                        ApiErrorKind::MissingNamespace => {
                            create_namespace(&self.cluster, &self.owner).await.map_err(cannot)?
                        }
                        ApiErrorKind::AlreadyExists | ApiErrorKind::Conflict | ApiErrorKind::NotFound => {}
                        _ => return Err(cannot(refusal)),
                    },
                }
            } else {
                cancel.run_until_cancelled(sleep(pause)).await;
                pause = (pause * 2).min(Duration::from_millis(400));
            }
            if cancel.is_cancelled() {
                return Err(SyncError::new(Code::Cancelled, "stopped while waiting for the Lease"));
            }
            if Instant::now() >= deadline {
                let message = format!("timed out waiting for the Lease of {}, which {holder:?} holds", self.owner);
                return Err(SyncError::new(Code::Lease, message));
            }
            current = self.read().await.map_err(cannot)?;
        }
    }

    async fn keep(self, mut held: Meta, fence: Fence, stop: CancellationToken) {
        while stop.run_until_cancelled(sleep(RENEWAL)).await.is_some() {
            let sent = Instant::now();
            match timeout(RENEWAL, self.renew(&held)).await {
                Ok(Ok(Some(renewed))) => {
                    held = renewed;
                    fence.renewed(sent);
                }
                Ok(Ok(None)) => return fence.close(),
                Ok(Err(_)) | Err(_) => tracing::debug!("the Lease of {} was not renewed this time", self.owner),
            }
        }
        fence.close();
        if !matches!(timeout(Duration::from_secs(5), self.give_up(held)).await, Ok(Ok(()))) {
            tracing::warn!("cannot release the Lease of {}; it expires in {} s", self.owner, DURATION.as_secs());
        }
    }

    /// Returns `None` if the Lease is no longer this claim's.
    async fn renew(&self, held: &Meta) -> Result<Option<Meta>, ApiError> {
        match self.put(Some(&held.resource_version)).await {
            Err(refusal) if refusal.why == ApiErrorKind::Conflict => match self.still_held().await? {
                Some(held) => self.put(Some(&held.resource_version)).await.map(Some),
                None => Ok(None),
            },
            Err(refusal) if refusal.why == ApiErrorKind::NotFound => Ok(None),
            // An update recreates a Lease that was deleted, and others may have held it in between.
            renewed => Ok(Some(renewed?).filter(|renewed| renewed.uid == held.uid)),
        }
    }

    async fn give_up(&self, mut held: Meta) -> Result<(), ApiError> {
        loop {
            let read = Precondition { uid: &held.uid, resource_version: &held.resource_version };
            let leases = ApiResource::leases();
            match self.cluster.delete(&leases, &self.owner.namespace, &held.name, read, "Background").await {
                Err(refusal) if refusal.why == ApiErrorKind::Conflict => match self.still_held().await? {
                    Some(newer) => held = newer,
                    None => return Ok(()),
                },
                Err(refusal) if refusal.why == ApiErrorKind::Forbidden => return self.vacate(&held).await,
                deleted => return deleted.map(drop),
            }
        }
    }

    /// Releases the Lease by clearing its holder, for an account that may not delete Leases.
    async fn vacate(&self, held: &Meta) -> Result<(), ApiError> {
        let vacant = Self { cluster: self.cluster.clone(), owner: self.owner.clone(), holder: String::new() };
        vacant.put(Some(&held.resource_version)).await.map(drop)
    }

    async fn read(&self) -> Result<Option<Live>, ApiError> {
        self.cluster.get(&ApiResource::leases(), &self.owner.namespace, &self.owner.record_name()).await
    }

    async fn still_held(&self) -> Result<Option<Meta>, ApiError> {
        let is_ours = |lease: &Live| lease.value()["spec"]["holderIdentity"] == *self.holder;
        Ok(self.read().await?.filter(is_ours).map(|lease| lease.metadata))
    }

    /// Creates the Lease, or replaces the given version of it.
    async fn put(&self, version: Option<&str>) -> Result<Meta, ApiError> {
        let name = self.owner.record_name();
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": name, "resourceVersion": version},
            "spec": {
                "holderIdentity": self.holder,
                "leaseDurationSeconds": DURATION.as_secs(),
                "renewTime": Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true),
            },
        });
        let write = if version.is_some() { Write::Replace(&lease) } else { Write::Create(&lease) };
        let written =
            self.cluster.write::<Partial>(&ApiResource::leases(), &self.owner.namespace, &name, write).await?;
        Ok(written.object.metadata)
    }
}

/// Creates the namespace of the owner's Lease and ledger, unless it exists.
pub(super) async fn create_namespace(cluster: &Cluster, owner: &Owner) -> Result<(), ApiError> {
    let name = &owner.namespace;
    let namespace: Value = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
    match cluster.write::<Partial>(&ApiResource::namespaces(), "", name, Write::Create(&namespace)).await {
        Err(refusal) if refusal.why != ApiErrorKind::AlreadyExists => Err(refusal),
        _ => Ok(()),
    }
}
