//! Who a request is from, and what they may see and do.

mod cookies;
mod link;
mod oidc;
mod origin;
mod sessions;
mod users;
mod viewer;

pub use cookies::{Cookies, SESSION};
pub use link::OneTimeLink;
pub use oidc::{Attempt, Issuer};
pub use origin::refuse_cross_site;
pub use users::{Credential, Users};
pub use viewer::{Reader, Viewer};

use crate::model::{Code, SyncError};
use http::header::AUTHORIZATION;
use http::request::Parts;
use std::net::SocketAddr;
use viewer::Role;

pub enum Login {
    /// The console only reads. Unless it `is_open`, it answers only loopback.
    Nobody {
        is_open: bool,
    },
    /// The user is the kubeconfig's.
    Link(OneTimeLink),
    Users(Box<Users>),
}

impl Login {
    /// Refuses a request that may not even log in, and else returns what it offers as proof.
    pub fn admit(&self, request: &Parts, cookies: &Cookies<'_>) -> Result<Credential, SyncError> {
        let is_local = || origin::is_local(&request.headers, request.extensions.get::<SocketAddr>());
        let session = || cookies.get(SESSION).map_or(Credential::None, Credential::Session);
        let refused = |why| Err(SyncError::new(Code::Forbidden, why));
        match self {
            Self::Nobody { is_open } if *is_open || is_local() => Ok(Credential::None),
            Self::Nobody { .. } => refused(
                "this console has no login, so it answers only at a loopback address, and not through a proxy; \
                 start the agent with --oidc-issuer, --token-login or --open-page",
            ),
            Self::Link(_) if is_local() => Ok(session()),
            Self::Link(_) => refused("`espalier ui` answers only at a loopback address, and not through a proxy"),
            Self::Users(_) => {
                let header = request.headers.get(AUTHORIZATION).and_then(|it| it.to_str().ok()?.split_once(' '));
                let token = header.filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"));
                Ok(token.map_or_else(session, |(_, token)| Credential::Bearer(token.trim().into())))
            }
        }
    }

    pub async fn viewer(&self, credential: Credential) -> Result<Viewer<'_>, SyncError> {
        let role = match (self, &credential) {
            // A replica that has a login must not be given all Syncs by one that has none.
            (Self::Nobody { .. }, Credential::None) => Some(Role::Nobody),
            (Self::Link(link), Credential::Session(id)) if link.is_session(id) => Some(Role::Owner(link)),
            (Self::Users(users), credential) => users.identify(credential).await?.map(|user| Role::User(users, user)),
            _ => None,
        };
        let why = match (self, &credential) {
            (Self::Link(_), _) => "open the link that `espalier ui` has printed; if that is used up, start it again",
            (_, Credential::None) => "log in, or send a bearer token",
            (_, Credential::Bearer(_)) => "the token is not accepted; it may have expired",
            (_, Credential::Session(_)) => "the session has ended; log in again",
        };
        Ok(Viewer { role: role.ok_or_else(|| SyncError::new(Code::Unauthenticated, why))?, credential })
    }
}
