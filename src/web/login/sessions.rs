//! Who is logged in. In a cluster each session is a Secret, so that every replica knows it and sees it end.
//!
//! A session is sealed with its id, which only the browser has. So reading the Secrets gives nobody a login or a token.

use crate::cluster::{Cluster, Precondition, Query, User, Write, locked};
use crate::model::{ApiError, ApiResource, Digest, Meta, Partial, SyncError, Time};
use crate::web::seal;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use chrono::Utc;
use serde::{Deserialize, Serialize};
use serde_json::json;
use std::collections::HashMap;
use std::sync::Mutex;

/// Its value is a digest of the user's name.
const LABEL: &str = "espalier.dev/session-of";
const EXPIRES: &str = "espalier.dev/expires";
const KEY: &str = "session";
/// A further login ends the user's oldest session, so that nobody can fill the cluster.
const MAX_PER_USER: usize = 10;

#[derive(Serialize, Deserialize)]
pub struct Session {
    pub user: User,
    /// For a login by token. It is reviewed again and again, so the session ends when the token does.
    pub token: Option<String>,
    pub expires: Time,
}

pub struct Sessions {
    /// `None` keeps them in memory: outside a cluster, no namespace is known to be the agent's alone.
    namespace: Option<String>,
    /// Stands for the login's settings. A session ends when those change.
    purpose: String,
    in_memory: Mutex<HashMap<String, (Listed, Vec<u8>)>>,
}

/// What can be seen of a session without its id.
#[derive(Clone)]
struct Listed {
    name: String,
    user: String,
    expires: Time,
}

impl Sessions {
    pub fn new(namespace: Option<String>, purpose: String) -> Self {
        Self { namespace, purpose, in_memory: Mutex::default() }
    }

    /// Returns its id.
    pub async fn begin(&self, cluster: &Cluster, session: &Session) -> Result<String, SyncError> {
        let id = seal::new_secret()?;
        let new = Listed {
            name: name_of(&id),
            user: Digest::of([&session.user.username]).short(20),
            expires: session.expires,
        };
        let sealed = seal::seal(&id, &self.purpose, session)?;
        let Some(namespace) = &self.namespace else {
            let mut all = locked(&self.in_memory);
            let spent = spent(all.values().map(|(listed, _)| listed.clone()).collect(), &new.user, Utc::now());
            all.retain(|name, _| !spent.contains(name));
            all.insert(new.name.clone(), (new, sealed));
            return Ok(id);
        };
        let secrets = ApiResource::secrets();
        let stored = cluster.list::<Partial>(&secrets, &Query::labelled(namespace, LABEL)).await.map_err(unusable)?;
        let spent = spent(stored.iter().filter_map(|it| listed(&it.metadata)).collect(), &new.user, Utc::now());
        for secret in stored.iter().filter(|it| spent.contains(&it.metadata.name)) {
            delete(cluster, &secret.metadata).await?;
        }
        let secret = json!({
            "apiVersion": "v1", "kind": "Secret", "type": "espalier.dev/session", "immutable": true,
            "metadata": {"name": new.name, "labels": {LABEL: new.user}, "annotations": {EXPIRES: new.expires}},
            "data": {KEY: BASE64_STANDARD.encode(sealed)},
        });
        cluster.write::<Partial>(&secrets, namespace, &new.name, Write::Create(&secret)).await.map_err(unusable)?;
        Ok(id)
    }

    pub async fn find(&self, cluster: &Cluster, id: &str) -> Result<Option<Session>, SyncError> {
        let sealed = match &self.namespace {
            None => locked(&self.in_memory).get(&name_of(id)).map(|(_, sealed)| sealed.clone()),
            Some(namespace) => {
                let keys = cluster.keys(&ApiResource::secrets(), namespace, &name_of(id)).await.map_err(unusable)?;
                keys.and_then(|keys| Some(keys.get(KEY)?.to_vec()))
            }
        };
        let session = sealed.and_then(|sealed| seal::open::<Session>(id, &self.purpose, sealed));
        Ok(session.filter(|session| Utc::now() < session.expires))
    }

    pub async fn end(&self, cluster: &Cluster, id: &str) -> Result<(), SyncError> {
        locked(&self.in_memory).remove(&name_of(id));
        let Some(namespace) = &self.namespace else { return Ok(()) };
        match cluster.get::<Partial>(&ApiResource::secrets(), namespace, &name_of(id)).await.map_err(unusable)? {
            Some(secret) => delete(cluster, &secret.metadata).await,
            None => Ok(()),
        }
    }
}

fn name_of(id: &str) -> String {
    format!("espalier-session-{}", Digest::of([id]).short(32))
}

fn listed(secret: &Meta) -> Option<Listed> {
    let expires = secret.annotation(EXPIRES)?.parse().ok()?;
    Some(Listed { name: secret.name.clone(), user: secret.label(LABEL)?.into(), expires })
}

/// The names of the sessions that have expired, or must make room for another of `user`.
fn spent(mut all: Vec<Listed>, user: &str, now: Time) -> Vec<String> {
    all.sort_by_key(|it| std::cmp::Reverse(it.expires));
    let surplus = all.iter().filter(|it| it.user == user && now < it.expires).skip(MAX_PER_USER - 1);
    surplus.chain(all.iter().filter(|it| it.expires <= now)).map(|it| it.name.clone()).collect()
}

async fn delete(cluster: &Cluster, secret: &Meta) -> Result<(), SyncError> {
    let read = Precondition { uid: &secret.uid, resource_version: &secret.resource_version };
    cluster
        .delete(&ApiResource::secrets(), &secret.namespace, &secret.name, read, "Background")
        .await
        .map(drop)
        .map_err(unusable)
}

fn unusable(refusal: ApiError) -> SyncError {
    refusal.problem("cannot use the Secrets that hold the sessions")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_login_ends_what_has_expired_and_only_its_own_users_oldest() {
        let at = |second| Time::from_timestamp(second, 0).unwrap();
        let of =
            |user: &str, second| Listed { name: format!("{user}{second}"), user: user.into(), expires: at(second) };
        let all = (10..20).flat_map(|second| [of("a", second), of("b", second)]).chain([of("c", 5)]).collect();
        assert_eq!(spent(all, "a", at(5)), ["a10", "c5"]);
    }
}
