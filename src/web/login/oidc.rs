//! OpenID Connect: the authorization-code flow with PKCE, and ID tokens as bearer tokens.

use crate::cluster::User;
use crate::model::text::one_line;
use crate::model::{Code, SyncError};
use crate::network::confidential_url;
use crate::network::http::Request;
use crate::web::expiring::Expiring;
use crate::web::response::blocking;
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use openidconnect::core::{
    CoreAuthenticationFlow, CoreClient, CoreClientAuthMethod, CoreIdToken, CoreIdTokenVerifier, CoreProviderMetadata,
};
use openidconnect::{
    AuthType, AuthorizationCode, ClientId, ClientSecret, CsrfToken, HttpRequest, HttpResponse, IssuerUrl, Nonce,
    PkceCodeChallenge, PkceCodeVerifier, RedirectUrl, Scope, TokenResponse as _,
};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

const TIMEOUT: Duration = Duration::from_secs(10);
const MAX_ANSWER: u64 = 1 << 20;
/// How soon a key that the provider has added or withdrawn counts.
const METADATA_LIFE: Duration = Duration::from_secs(30);

#[derive(Clone, Debug)]
pub struct Issuer {
    pub url: String,
    pub client_id: String,
    pub client_secret_file: Option<PathBuf>,
    pub redirect: String,
    pub scopes: Option<Vec<String>>,
    pub username_claim: String,
    pub groups_claim: String,
    pub username_prefix: String,
    pub groups_prefix: String,
}

/// A login that has begun. The browser keeps it, so any replica can finish it.
#[derive(Serialize, Deserialize)]
pub struct Attempt {
    pub state: String,
    nonce: String,
    verifier: String,
    /// The query of the page to return to.
    pub back: String,
}

pub struct Provider {
    pub issuer: Issuer,
    metadata: Expiring<(), Arc<CoreProviderMetadata>>,
}

impl Provider {
    pub fn new(issuer: Issuer) -> Self {
        Self { issuer, metadata: Expiring::default() }
    }

    /// Returns where to send the browser.
    pub async fn begin(&self, back: String) -> Result<(String, Attempt), SyncError> {
        let metadata = self.metadata().await?;
        // Some providers refuse a scope that they do not know.
        let has = |scope: &&str| {
            metadata.scopes_supported().map_or(*scope != "groups", |all| all.iter().any(|it| **it == **scope))
        };
        let usual = || ["email", "profile", "groups"].into_iter().filter(has).map(String::from).collect();
        let scopes = self.issuer.scopes.clone().unwrap_or_else(usual).into_iter().filter(|it| it != "openid");
        let (challenge, verifier) = PkceCodeChallenge::new_random_sha256();
        let client = CoreClient::from_provider_metadata((*metadata).clone(), self.issuer.client_id(), None);
        let (url, state, nonce) = client
            .set_redirect_uri(self.issuer.redirect()?)
            .authorize_url(CoreAuthenticationFlow::AuthorizationCode, CsrfToken::new_random, Nonce::new_random)
            .add_scopes(scopes.map(Scope::new))
            .set_pkce_challenge(challenge)
            .url();
        let [state, nonce, verifier] = [state.secret(), nonce.secret(), verifier.secret()].map(String::clone);
        Ok((url.into(), Attempt { state, nonce, verifier, back }))
    }

    pub async fn finish(&self, attempt: &Attempt, code: &str) -> Result<User, SyncError> {
        let metadata = self.metadata().await?;
        let methods = metadata.token_endpoint_auth_methods_supported();
        let takes_basic = methods.is_none_or(|all| all.contains(&CoreClientAuthMethod::ClientSecretBasic));
        let client = CoreClient::from_provider_metadata(
            (*metadata).clone(),
            self.issuer.client_id(),
            self.issuer.client_secret()?,
        )
        .set_auth_type(if takes_basic { AuthType::BasicAuth } else { AuthType::RequestBody })
        .set_redirect_uri(self.issuer.redirect()?);
        let code = AuthorizationCode::new(code.into());
        let verifier = PkceCodeVerifier::new(attempt.verifier.clone());
        let exchange = move || {
            let request = client.exchange_code(code).map_err(|error| unusable(&error))?.set_pkce_verifier(verifier);
            request.request(&send).map_err(|error| unusable(&error))
        };
        let answer = blocking(exchange).await??;
        let token = answer.id_token().ok_or_else(|| denied("the provider has sent no ID token"))?;
        self.verify(token, Some(&attempt.nonce)).await
    }

    /// Returns `None` if the token does not even claim to be this provider's.
    pub async fn owner_of_token(&self, token: &str) -> Option<Result<User, SyncError>> {
        let token: CoreIdToken = token.parse().ok().filter(|_| claims_of(token)["iss"] == *self.issuer.url)?;
        Some(self.verify(&token, None).await)
    }

    async fn verify(&self, token: &CoreIdToken, nonce: Option<&str>) -> Result<User, SyncError> {
        let metadata = self.metadata().await?;
        // A public client's verifier refuses a token that is signed with the client secret, which users may know.
        let verifier = CoreIdTokenVerifier::new_public_client(
            self.issuer.client_id(),
            metadata.issuer().clone(),
            metadata.jwks().clone(),
        )
        .set_allowed_algs(metadata.id_token_signing_alg_values_supported().clone())
        .set_other_audience_verifier_fn(|_| true);
        let has_nonce = |sent: Option<&Nonce>| match nonce {
            Some(nonce) if sent.is_none_or(|sent| sent.secret() != nonce) => Err("it is for another login".to_owned()),
            _ => Ok(()),
        };
        token
            .claims(&verifier, has_nonce)
            .map_err(|error| denied(format!("the ID token is not valid: {}", chain(&error))))?;
        self.issuer.user(&claims_of(&token.to_string())).map_err(denied)
    }

    async fn metadata(&self) -> Result<Arc<CoreProviderMetadata>, SyncError> {
        let url = IssuerUrl::new(self.issuer.url.clone()).map_err(|error| unusable(&error))?;
        let discover = move || CoreProviderMetadata::discover(&url, &send).map_err(|error| unusable(&error));
        self.metadata.get((), async { Ok((Arc::new(blocking(discover).await??), METADATA_LIFE)) }).await
    }
}

impl Issuer {
    fn client_id(&self) -> ClientId {
        ClientId::new(self.client_id.clone())
    }

    fn redirect(&self) -> Result<RedirectUrl, SyncError> {
        RedirectUrl::new(self.redirect.clone()).map_err(|error| unusable(&error))
    }

    /// Read for each login, so that it can be rotated.
    pub fn client_secret(&self) -> Result<Option<ClientSecret>, SyncError> {
        let Some(file) = &self.client_secret_file else { return Ok(None) };
        let unreadable = |error| SyncError::new(Code::Reference, format!("cannot read {}: {error}", file.display()));
        let text = std::fs::read_to_string(file).map_err(unreadable)?;
        Ok(Some(ClientSecret::new(text.trim_start_matches('\u{feff}').trim().into())))
    }

    /// Names that start with `system:` are Kubernetes' own, and no provider may give them.
    fn user(&self, claims: &Value) -> Result<User, String> {
        let claim = &self.username_claim;
        let name = claims[claim].as_str().filter(|name| !name.is_empty());
        let name = name
            .ok_or_else(|| format!("the ID token has no claim {claim}; see --oidc-username-claim and --oidc-scopes"))?;
        let verified = &claims["email_verified"];
        if claim == "email" && !verified.is_null() && *verified != true && *verified != "true" {
            return Err("the provider has not verified this email address".into());
        }
        let is_free = |name: &String| !name.starts_with("system:");
        let username = Some(format!("{}{name}", self.username_prefix)).filter(is_free);
        let groups = &claims[&self.groups_claim];
        let groups =
            groups.as_array().map_or(std::slice::from_ref(groups), Vec::as_slice).iter().filter_map(Value::as_str);
        let groups = groups.map(|group| format!("{}{group}", self.groups_prefix)).filter(is_free).collect();
        Ok(User { username: username.ok_or("a user's name may not start with system:")?, groups, ..User::default() })
    }
}

/// Reads a token's claims without verifying it.
fn claims_of(token: &str) -> Value {
    let payload = token.split('.').nth(1).and_then(|part| BASE64_URL_SAFE_NO_PAD.decode(part).ok());
    serde_json::from_slice(&payload.unwrap_or_default()).unwrap_or_default()
}

fn send(request: HttpRequest) -> io::Result<HttpResponse> {
    let url = confidential_url(&request.uri().to_string()).map_err(io::Error::other)?;
    let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
    let body = Some(&request.body()[..]).filter(|body| !body.is_empty());
    Request { method: request.method().clone(), url: &url, headers: &headers.collect::<Vec<_>>(), body }
        .exchange(TIMEOUT, MAX_ANSWER)
}

fn chain(error: &dyn std::error::Error) -> String {
    let causes: Vec<_> = std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string).collect();
    one_line(&causes.join(": "), 300)
}

fn unusable(error: &dyn std::error::Error) -> SyncError {
    SyncError::new(Code::Reference, format!("cannot use the OpenID Connect provider: {}", chain(error)))
}

fn denied(why: impl Into<String>) -> SyncError {
    SyncError::new(Code::Unauthenticated, why)
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    fn user(prefix: &str, claims: Value) -> Result<(String, Vec<String>), String> {
        let issuer = Issuer {
            url: String::new(),
            client_id: String::new(),
            client_secret_file: None,
            redirect: String::new(),
            scopes: None,
            username_claim: "email".into(),
            groups_claim: "groups".into(),
            username_prefix: prefix.into(),
            groups_prefix: prefix.into(),
        };
        issuer.user(&claims).map(|user| (user.username, user.groups))
    }

    #[test]
    fn claims_give_no_name_that_is_unverified_or_kubernetes_own() {
        let claims = json!({"email": "dev@example.com", "groups": ["system:masters", "shop", 7]});
        assert_eq!(user("", claims.clone()), Ok(("dev@example.com".into(), vec!["shop".into()])));
        assert_eq!(user("oidc:", claims).unwrap().1, ["oidc:system:masters", "oidc:shop"]);
        assert_eq!(user("", json!({"email": "a", "email_verified": "true", "groups": "one"})).unwrap().1, ["one"]);
        for claims in
            [json!({"email": "a", "email_verified": false}), json!({"email": "system:admin"}), json!({"sub": "a"})]
        {
            assert!(user("", claims.clone()).is_err(), "{claims}");
        }
    }
}
