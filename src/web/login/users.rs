//! Users who log in, by a token of the cluster or at a provider, and what RBAC allows them.

use super::oidc::{Issuer, Provider};
use super::sessions::{Session, Sessions};
use crate::cluster::{Cluster, Permission, Target, User};
use crate::model::{ApiError, ApiErrorKind, Code, Digest, SyncError};
use crate::resolve::SyncResolver;
use crate::web::expiring::Expiring;
use chrono::Utc;
use serde::{Deserialize, Serialize};
use std::sync::Arc;
use std::time::Duration;

/// For how long the review of a token or of a right to read holds. An action is always reviewed anew.
pub const REVIEW_LIFE: Duration = Duration::from_secs(5);

/// No `Debug`: it is a secret.
#[derive(Clone, Serialize, Deserialize)]
pub enum Credential {
    None,
    Bearer(String),
    Session(String),
}

pub struct Users {
    resolver: SyncResolver,
    pub(in crate::web) takes_tokens: bool,
    pub(in crate::web) provider: Option<Provider>,
    pub(in crate::web) session_length: Duration,
    sessions: Sessions,
    tokens: Expiring<Digest, Option<Arc<User>>>,
    /// By the cluster's connection.
    rights: Expiring<(usize, Arc<User>, Permission), bool>,
}

impl Users {
    /// Sessions are kept in `namespace`, or else in memory.
    pub fn new(
        resolver: SyncResolver,
        namespace: Option<String>,
        takes_tokens: bool,
        issuer: Option<Issuer>,
        session_length: Duration,
    ) -> Self {
        let sessions = Sessions::new(namespace, format!("session {takes_tokens} {issuer:?}"));
        let provider = issuer.map(Provider::new);
        let (tokens, rights) = Default::default();
        Self { resolver, takes_tokens, provider, session_length, sessions, tokens, rights }
    }

    /// The agent's own, which decides who may see and steer a Sync.
    pub(super) async fn cluster(&self) -> Result<Cluster, SyncError> {
        Ok(self.resolver.cluster(&Target::Own).await?.failing_fast())
    }

    pub(super) async fn identify(&self, credential: &Credential) -> Result<Option<Arc<User>>, SyncError> {
        match credential {
            Credential::None => Ok(None),
            Credential::Bearer(token) => self.owner_of(token).await,
            Credential::Session(id) => match self.sessions.find(&self.cluster().await?, id).await? {
                Some(Session { token: Some(token), .. }) => self.owner_of(&token).await,
                session => Ok(session.map(|session| Arc::new(session.user))),
            },
        }
    }

    pub(in crate::web) async fn owner_of(&self, token: &str) -> Result<Option<Arc<User>>, SyncError> {
        let review = async {
            let of_provider = match &self.provider {
                Some(provider) => provider.owner_of_token(token).await,
                None => None,
            };
            let user = match of_provider {
                Some(Ok(user)) => Some(user),
                // The cluster may take the same provider's tokens for another client.
                _ if self.takes_tokens && !token.is_empty() => {
                    self.cluster().await?.owner_of_token(token).await.map_err(unreviewed)?
                }
                Some(Err(problem)) => return Err(problem),
                None => None,
            };
            Ok((user.map(Arc::new), REVIEW_LIFE))
        };
        self.tokens.get(Digest::of([token]), review).await
    }

    /// Returns the session's id.
    pub(in crate::web) async fn log_in(&self, user: User, token: Option<String>) -> Result<String, SyncError> {
        let session = Session { user, token, expires: Utc::now() + self.session_length };
        let id = self.sessions.begin(&self.cluster().await?, &session).await?;
        tracing::info!(user = session.user.username, "logged in to the console");
        Ok(id)
    }

    pub(in crate::web) async fn log_out(&self, id: &str) -> Result<(), SyncError> {
        self.sessions.end(&self.cluster().await?, id).await
    }

    /// Asks about all namespaces and then the whole namespace first, since one answer there settles many Syncs. A
    /// refusal by name holds for `refusal_life`.
    pub(super) async fn allows_lately(
        &self,
        cluster: &Cluster,
        user: &Arc<User>,
        permission: Permission,
        refusal_life: Duration,
    ) -> Result<bool, SyncError> {
        let in_namespace = Permission { name: String::new(), ..permission.clone() };
        let everywhere = Permission { namespace: String::new(), ..in_namespace.clone() };
        for (permission, refusal_life) in
            [(everywhere, REVIEW_LIFE), (in_namespace, refusal_life), (permission, refusal_life)]
        {
            let review = async {
                let is_allowed = allows(cluster, user, &permission).await?;
                Ok::<_, SyncError>((is_allowed, if is_allowed { REVIEW_LIFE } else { refusal_life }))
            };
            if self.rights.get((cluster.connection(), user.clone(), permission.clone()), review).await? {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

pub async fn allows(cluster: &Cluster, user: &User, permission: &Permission) -> Result<bool, SyncError> {
    cluster.allows(user, permission).await.map_err(unreviewed)
}

fn unreviewed(refusal: ApiError) -> SyncError {
    let advice = "; bind the agent to the ClusterRole system:auth-delegator";
    let advice = if refusal.why == ApiErrorKind::Forbidden { advice } else { "" };
    SyncError::new(Code::Cluster, format!("the agent cannot ask the cluster about a user: {refusal}{advice}"))
}
