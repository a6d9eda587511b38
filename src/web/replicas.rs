//! Asks the other replicas, each of which knows only its own Syncs.
//!
//! A question and its answer are sealed with a key that the replicas share through a Secret. So neither the network
//! between the Pods nor whoever can write a Lease learns a user's credential, or can answer for a replica.

use super::expiring::Expiring;
use super::response::blocking;
use super::seal;
use crate::cluster::{Target, Write};
use crate::daemon::StatusStore;
use crate::model::{ApiErrorKind, ApiResource, Code, Partial, SyncError, Time};
use crate::network::http::Request;
use crate::resolve::SyncResolver;
use chrono::{TimeDelta, Utc};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::net::SocketAddr;
use std::time::Duration;

const SECRET: &str = "espalier-replicas";
const KEY_LIFE: Duration = Duration::from_secs(10);
const MAX_ANSWER: u64 = 256 << 20;
/// How old a question may be, which allows for the difference between two nodes' clocks.
const MAX_AGE: TimeDelta = TimeDelta::minutes(2);

pub struct Replicas {
    status_store: StatusStore,
    resolver: SyncResolver,
    namespace: String,
    key: Expiring<(), String>,
    /// The questions that have been answered, so that none can be replayed.
    answered: Expiring<String, ()>,
}

#[derive(Serialize, Deserialize)]
struct Envelope<Q> {
    /// The secret that the answer is sealed with.
    reply_to: String,
    sent: Time,
    question: Q,
}

impl Replicas {
    pub fn new(status_store: StatusStore, resolver: SyncResolver, namespace: String) -> Self {
        Self { status_store, resolver, namespace, key: Expiring::default(), answered: Expiring::default() }
    }

    /// `None` for one that serves no console.
    pub(super) fn addresses(&self) -> Vec<Option<SocketAddr>> {
        self.status_store.replicas()
    }

    pub(super) async fn ask<A: DeserializeOwned>(
        &self,
        address: Option<SocketAddr>,
        name: &str,
        question: &impl Serialize,
        timeout: Duration,
    ) -> Result<A, SyncError> {
        let silent =
            |why: &dyn std::fmt::Display| SyncError::new(Code::Cluster, format!("a replica does not answer: {why}"));
        let address = address.ok_or_else(|| silent(&"it has no --listen"))?;
        let url = format!("http://{address}/replica/{name}").parse().map_err(|error| silent(&error))?;
        let envelope = Envelope { reply_to: seal::new_secret()?, sent: Utc::now(), question };
        let sealed = seal::seal(&self.key().await?, name, &envelope)?;
        let send = move || {
            Request { method: http::Method::POST, url: &url, headers: &[], body: Some(&sealed) }
                .exchange(timeout, MAX_ANSWER)
        };
        let (head, body) = blocking(send).await?.map_err(|error| silent(&error))?.into_parts();
        seal::open(&envelope.reply_to, name, body).ok_or_else(|| silent(&head.status))
    }

    /// Returns the sealed answer, or `None` unless a replica has just asked this.
    pub(super) async fn answer<Q: DeserializeOwned, F: Future<Output: Serialize>>(
        &self,
        name: &str,
        sealed: Vec<u8>,
        answer: impl FnOnce(Q) -> F,
    ) -> Option<Vec<u8>> {
        let Envelope { reply_to, sent, question } = seal::open(&self.key().await.ok()?, name, sealed)?;
        let mut is_first = false;
        let note = async {
            is_first = true;
            (MAX_AGE * 2).to_std().map(|life| ((), life))
        };
        self.answered.get(reply_to.clone(), note).await.ok()?;
        if !is_first || (Utc::now() - sent).abs() > MAX_AGE {
            return None;
        }
        seal::seal(&reply_to, name, &answer(question).await).ok()
    }

    /// The first replica to need it makes it. Deleting the Secret rotates it.
    async fn key(&self) -> Result<String, SyncError> {
        let secrets = &ApiResource::secrets();
        let namespace = &self.namespace;
        let unusable = format!("cannot use the Secret {namespace}/{SECRET}");
        let read = async {
            let cluster = self.resolver.cluster(&Target::Own).await?.failing_fast();
            for _ in 0..2 {
                let keys = cluster.keys(secrets, namespace, SECRET).await.map_err(|it| it.problem(&unusable))?;
                if let Some(key) = keys.and_then(|keys| keys.line("key")).filter(|key| !key.is_empty()) {
                    return Ok((key, KEY_LIFE));
                }
                let secret = json!({
                    "apiVersion": "v1", "kind": "Secret", "metadata": {"name": SECRET}, "stringData": {"key": seal::new_secret()?},
                });
                match cluster.write::<Partial>(secrets, namespace, SECRET, Write::Create(&secret)).await {
                    Err(refusal) if refusal.why != ApiErrorKind::AlreadyExists => {
                        return Err(refusal.problem(&unusable));
                    }
                    _ => {}
                }
            }
            Err(SyncError::new(Code::Reference, format!("{unusable}: it has no key; delete it")))
        };
        self.key.get((), read).await
    }
}
