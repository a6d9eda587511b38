//! Which replicas are alive, and which of them serves what. Each keeps a Lease and watches the others'.
//!
//! No clock but this process's own is read: a member lives for as long as its Lease is seen to change. Two replicas
//! may briefly disagree, which costs only repeated work, since each owner's own Lease is the write lock.

use super::pushes::Pushes;
use crate::cluster::{Cluster, Precondition, Query, WatchEvent, Write};
use crate::model::owner::MEMBERS_LABEL;
use crate::model::{ApiError, ApiErrorKind, ApiResource, Digest, Meta, Owner, Partial};
use chrono::{SecondsFormat, Utc};
use futures::StreamExt as _;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};
use std::net::SocketAddr;
use std::time::{Duration, Instant};
use tokio::sync::{Notify, watch};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

/// On a Lease: where its replica serves the console.
const CONSOLE: &str = "espalier.dev/console";
/// On a Lease: the pushes that its replica has received.
const PUSHES: &str = "espalier.dev/pushes";
const RENEWAL: Duration = Duration::from_millis(2500);
/// How long after a renewal was sent this replica may write.
const WRITING_TIME: Duration = Duration::from_secs(9);
/// With the 15 s of an owner's Lease on top, a dead replica's work moves within 30 s.
const EXPIRY: Duration = Duration::from_secs(11);
/// Members answer a newcomer by renewing at once. It waits this long for that, so a dead one's Lease delays it no more.
const GREETING: Duration = Duration::from_millis(1500);
const TICK: Duration = Duration::from_millis(250);

/// This replica's part of the work.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Shard {
    own: String,
    /// Empty while this replica must not write.
    members: BTreeSet<String>,
    /// Where each other replica serves its console, if it does.
    pub consoles: Vec<Option<SocketAddr>>,
}

impl Shard {
    pub fn includes(&self, owner: &Owner) -> bool {
        self.includes_key(&owner.label())
    }

    /// Rendezvous hashing: when a member comes or goes, only its own part moves.
    pub fn includes_key(&self, key: &str) -> bool {
        self.members.iter().max_by_key(|member| Digest::of([member.as_str(), key])) == Some(&self.own)
    }
}

/// What the watch has shown of the Leases.
struct Peers {
    own: String,
    leases: BTreeMap<String, PeerLease>,
    /// When this replica's own Lease was first and last seen to change, in an unbroken run.
    heard: Option<(Instant, Instant)>,
    /// Whether the others have had their time to answer.
    has_joined: bool,
    /// The repositories of the pushes that the others have told of, until they are acted on.
    pushed: Vec<Vec<Digest>>,
}

struct PeerLease {
    uid: String,
    version: String,
    at: Instant,
    /// False for a Lease that was only listed, which may be a dead replica's.
    has_changed: bool,
    console: Option<SocketAddr>,
    pushes: Pushes,
}

impl Peers {
    fn new(own: &str) -> Self {
        Self { own: own.into(), leases: BTreeMap::new(), heard: None, has_joined: false, pushed: Vec::new() }
    }

    fn listed(&mut self, leases: &[Partial], now: Instant) {
        self.leases.retain(|name, _| leases.iter().any(|lease| lease.metadata.name == *name));
        for Partial { metadata } in leases {
            self.saw(metadata, self.leases.contains_key(&metadata.name) || metadata.name == self.own, now);
        }
    }

    /// True for a newcomer.
    fn saw(&mut self, lease: &Meta, has_changed: bool, now: Instant) -> bool {
        if self.leases.get(&lease.name).is_some_and(|known| known.version == lease.resource_version) {
            return false;
        }
        if lease.name == self.own {
            let since = self.heard.filter(|_| self.hears(now)).map_or(now, |(since, _)| since);
            self.heard = Some((since, now));
        }
        let uid = lease.uid.clone();
        let version = lease.resource_version.clone();
        let console = lease.annotation(CONSOLE).and_then(|address| address.parse().ok());
        let pushes: Pushes = lease.annotation(PUSHES).and_then(|it| serde_json::from_str(it).ok()).unwrap_or_default();
        let peer = PeerLease { uid, version, at: now, has_changed, console, pushes: pushes.clone() };
        let known = self.leases.insert(lease.name.clone(), peer);
        if has_changed && lease.name != self.own {
            let earlier = known.as_ref().map(|known| known.pushes.clone()).unwrap_or_default();
            self.pushed.extend(pushes.since(&earlier).map(Vec::from));
        }
        known.is_none() && lease.name != self.own
    }

    /// Silence from the others means something only while this replica's own renewals come back.
    fn hears(&self, now: Instant) -> bool {
        self.heard.is_some_and(|(_, last)| now - last < RENEWAL * 3)
    }

    /// Takes the dead off the roll.
    fn expire(&mut self, now: Instant) -> Vec<(String, PeerLease)> {
        let Some((since, _)) = self.heard.filter(|_| self.hears(now)) else { return Vec::new() };
        self.has_joined |= now - since >= GREETING || self.leases.values().all(|lease| lease.has_changed);
        self.leases.extract_if(.., |_, lease| now - lease.at.max(since) > EXPIRY).collect()
    }

    fn shard(&self, may_write: bool) -> Shard {
        let others = self.leases.iter().filter(|(name, lease)| lease.has_changed && **name != self.own);
        let names = others.clone().map(|(name, _)| name).chain([&self.own]);
        let members = names.filter(|_| may_write && self.has_joined).cloned().collect();
        Shard { own: self.own.clone(), members, consoles: others.map(|(_, lease)| lease.console).collect() }
    }
}

pub struct Member {
    cluster: Cluster,
    namespace: String,
    group: String,
    name: String,
    agent: String,
    console: Option<SocketAddr>,
}

impl Member {
    /// Agents of one namespace are each other's replicas if they agree on `serves`.
    pub fn new(cluster: &Cluster, namespace: &str, serves: Digest, agent: &str, console: Option<SocketAddr>) -> Self {
        let group = serves.short(12);
        let name = format!("espalier-member-{group}-{:012x}", fastrand::u64(..1 << 48));
        Self { cluster: cluster.clone(), namespace: namespace.into(), group, name, agent: agent.into(), console }
    }

    /// Keeps `shard` current until `stop`, and then hands the work over. The others are told of `pushes`, and `poll`
    /// is called with theirs.
    pub async fn run(
        self,
        shard: watch::Sender<Shard>,
        pushes: watch::Receiver<Pushes>,
        poll: impl Fn(&[Digest]),
        stop: CancellationToken,
    ) {
        let newcomer = Notify::new();
        let (renewals, writes_until) = watch::channel(None);
        let following = stop.run_until_cancelled(self.follow(&shard, writes_until, &newcomer, poll));
        let (held, _) = tokio::join!(self.keep(&renewals, &newcomer, pushes, &stop), following);
        shard.send_replace(Shard::default());
        if let Some(Meta { uid, resource_version, .. }) = held {
            let _ = timeout(RENEWAL, remove(&self.cluster, &self.namespace, &self.name, &uid, &resource_version)).await;
        }
    }

    /// Returns the Lease as it was last written. A renewal is never cut short by `stop`, so that this is known.
    async fn keep(
        &self,
        writes_until: &watch::Sender<Option<Instant>>,
        newcomer: &Notify,
        mut pushes: watch::Receiver<Pushes>,
        stop: &CancellationToken,
    ) -> Option<Meta> {
        let mut held = None;
        let mut is_failing = false;
        // The first write waits for the first list, or the others' answer to it could go unseen.
        stop.run_until_cancelled(newcomer.notified()).await;
        while !stop.is_cancelled() {
            let sent = Instant::now();
            let silence = || Err(ApiError::new(ApiErrorKind::Unreachable, "the API server does not answer"));
            let told = json!(*pushes.borrow_and_update()).to_string();
            match timeout(RENEWAL * 2, self.renew(told)).await.unwrap_or_else(|_| silence()) {
                Ok(lease) => {
                    held = lease;
                    is_failing = false;
                    writes_until.send_replace(Some(sent + WRITING_TIME));
                }
                Err(refusal) if !std::mem::replace(&mut is_failing, true) => {
                    let lease = format!("{}/{}", self.namespace, self.name);
                    tracing::warn!(
                        "cannot renew the Lease {lease}, without which this replica stops writing: {refusal}"
                    );
                }
                Err(_) => {}
            }
            tokio::select! {
                () = stop.cancelled() => {}
                () = tokio::time::sleep(RENEWAL.saturating_sub(sent.elapsed())) => {}
                () = newcomer.notified() => {}
                _ = pushes.changed() => {}
            }
        }
        held
    }

    async fn renew(&self, pushes: String) -> Result<Option<Meta>, ApiError> {
        let console = self.console.map(|address| (CONSOLE, address.to_string()));
        let annotations = BTreeMap::from_iter(console.into_iter().chain([(PUSHES, pushes)]));
        let lease = json!({
            "apiVersion": "coordination.k8s.io/v1", "kind": "Lease",
            "metadata": {"name": self.name, "labels": {MEMBERS_LABEL: self.group}, "annotations": annotations},
            "spec": {
                "holderIdentity": self.agent,
                "leaseDurationSeconds": EXPIRY.as_secs(),
                "renewTime": Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true),
            },
        })
        .to_string();
        let leases = ApiResource::leases();
        let name = &self.namespace;
        let apply = || self.cluster.write::<Partial>(&leases, name, &self.name, Write::Apply(&lease));
        let written = match apply().await {
            Err(refusal) if refusal.why == ApiErrorKind::MissingNamespace => {
                let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
                self.cluster.write::<Partial>(&ApiResource::namespaces(), "", name, Write::Create(&namespace)).await?;
                apply().await?
            }
            // No replica can have a Lease now, and the namespace waits for them to drop their finalizers.
            Err(refusal) if refusal.why == ApiErrorKind::NamespaceTerminating => return Ok(None),
            written => written?,
        };
        Ok(Some(written.object.metadata))
    }

    async fn follow(
        &self,
        shard: &watch::Sender<Shard>,
        mut until: watch::Receiver<Option<Instant>>,
        newcomer: &Notify,
        poll: impl Fn(&[Digest]),
    ) {
        let query = Query::labelled(&self.namespace, format!("{MEMBERS_LABEL}={}", self.group));
        let open = || (self.cluster.watch::<Partial>(&ApiResource::leases(), query.clone()), Instant::now());
        let (mut changes, mut opened) = open();
        let mut roll = Peers::new(&self.name);
        let mut is_broken = false;
        loop {
            let change = tokio::select! {
                change = changes.next() => change,
                _ = until.changed() => None,
                () = tokio::time::sleep(if roll.has_joined { TICK * 2 } else { TICK }) => None,
            };
            let now = Instant::now();
            match change {
                Some(WatchEvent::Listed(leases)) => {
                    roll.listed(&leases, now);
                    newcomer.notify_one();
                }
                Some(WatchEvent::Put(lease)) if roll.saw(&lease.metadata, true, now) => newcomer.notify_one(),
                Some(WatchEvent::Gone(lease)) => drop(roll.leases.remove(&lease.metadata.name)),
                Some(WatchEvent::Broken(refusal)) if !std::mem::replace(&mut is_broken, true) => {
                    tracing::warn!("cannot watch the Leases of the replicas in {}: {refusal}", self.namespace);
                }
                _ => {}
            }
            roll.pushed.drain(..).for_each(|names| poll(&names));
            let may_write = until.borrow().is_some_and(|until| now < until);
            if may_write && !roll.hears(now) && now - opened > RENEWAL * 3 {
                (changes, opened) = open();
            }
            for (name, PeerLease { uid, version, .. }) in roll.expire(now) {
                let cluster = self.cluster.clone();
                let namespace = self.namespace.clone();
                tokio::spawn(async move { remove(&cluster, &namespace, &name, &uid, &version).await });
            }
            let next = roll.shard(may_write);
            if *shard.borrow() != next {
                match next.members.len() {
                    _ if shard.borrow().members == next.members => {}
                    0 if roll.has_joined => tracing::warn!("this replica's Lease has lapsed, so it serves nothing"),
                    0 => {}
                    count => tracing::info!("serving as one of {count} replicas"),
                }
                shard.send_replace(next);
            }
        }
    }
}

async fn remove(cluster: &Cluster, namespace: &str, name: &str, uid: &str, resource_version: &str) {
    let read = Precondition { uid, resource_version };
    if let Err(refusal) = cluster.delete(&ApiResource::leases(), namespace, name, read, "Background").await {
        tracing::debug!("cannot remove the Lease {namespace}/{name}: {refusal}");
    }
}

#[cfg(test)]
mod tests;
