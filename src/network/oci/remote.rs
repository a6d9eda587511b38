//! Requests to a registry, by the distribution specification, with its login.
//!
//! The client crates make their own connections and follow any redirect, so they cannot keep a tenant from private
//! addresses. The documents and challenges are parsed by crates, and the requests go through [`Downloader`].

use super::login::{self, Login};
use crate::network::failure::{Failure, FailureKind};
use crate::network::http::{self, Downloader, Request, Response, header};
use crate::network::upstream::{Upstream, basic};
use crate::network::{Deadline, Refused, is_loopback, locked};
use ::http::Method;
use serde::Deserialize;
use std::sync::Mutex;
use url::Url;

pub const JSON_BYTES: u64 = 4 << 20;
const MAX_PAGES: usize = 1000;
const MAX_LIST_BYTES: usize = 64 << 20;
const ACCEPTED: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
    application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json, \
    application/json, */*";

pub struct Remote {
    upstream: Upstream,
    host: String,
    name: String,
    /// What the last request has learned, which saves the next one from asking again.
    session: Mutex<Session>,
}

#[derive(Clone, Default)]
struct Session {
    is_secure: bool,
    authorization: Option<String>,
}

#[derive(Deserialize)]
struct Token {
    token: Option<String>,
    access_token: Option<String>,
}

impl Remote {
    pub fn new(upstream: Upstream) -> Self {
        let mut host = upstream.url.authority().to_owned();
        let mut name = upstream.url.path().trim_matches('/').to_owned();
        if matches!(&*host, "docker.io" | "index.docker.io") {
            host = "registry-1.docker.io".into();
            name = if name.contains('/') { name } else { format!("library/{name}") };
        }
        // As with Docker, a registry on this machine needs no TLS.
        let is_secure = !is_loopback(&upstream.url) || upstream.authority().is_some();
        Self { upstream, host, name, session: Mutex::new(Session { is_secure, authorization: None }) }
    }

    /// Returns a successful response for `path` in the repository, such as `manifests/v1`.
    pub fn request(&self, method: Method, path: &str, deadline: &Deadline) -> Result<Response, Failure> {
        self.send(method, &format!("/v2/{}/{path}", self.name), deadline)
    }

    /// The body of each page of a list.
    pub fn pages(&self, path: &str, deadline: &Deadline) -> Result<Vec<Vec<u8>>, Failure> {
        let mut response = self.request(Method::GET, path, deadline)?;
        let mut pages = Vec::new();
        while pages.len() < MAX_PAGES && pages.iter().map(Vec::len).sum::<usize>() < MAX_LIST_BYTES {
            let links = response.headers().get_all("link").into_iter().flat_map(|value| value.to_str());
            let next = links.flat_map(|links| links.split('<')).filter_map(|link| link.split_once('>'));
            let next = next
                .filter(|(_, about)| about.contains("next"))
                .find_map(|(link, _)| http::url_of(&response)?.join(link).ok());
            pages.push(http::body(response, MAX_LIST_BYTES as u64)?);
            let Some(next) = next else { return Ok(pages) };
            // Only the path counts, since a registry behind a proxy may not know its own address.
            response = self.send(Method::GET, &next[url::Position::BeforePath..], deadline)?;
        }
        Err(Failure::invalid("the registry's list has no end; name a tag in place of a range"))
    }

    fn send(&self, method: Method, path: &str, deadline: &Deadline) -> Result<Response, Failure> {
        let downloader = self.upstream.downloader(deadline)?;
        let mut session = locked(&self.session).clone();
        let url = |session: &Session| {
            let scheme = if session.is_secure { "https" } else { "http" };
            Url::parse(&format!("{scheme}://{}{path}", self.host)).map_err(std::io::Error::other)
        };
        let send = |session: &Session| {
            let request =
                Request { method: method.clone(), url: &url(session)?, headers: &[("accept", ACCEPTED)], body: None };
            downloader.send(request, session.authorization.as_deref())
        };
        let may_be_secure = !session.is_secure && session.authorization.is_none();
        let mut response = match send(&session) {
            Err(error) if Refused::within(&error).is_some() || error.kind() == std::io::ErrorKind::TimedOut => {
                return Err(error.into());
            }
            // Go's servers answer plain HTTP on a TLS port with a 400, and others hang up.
            plain if may_be_secure && plain.as_ref().ok().is_none_or(|response| response.status() == 400) => {
                session.is_secure = true;
                send(&session)?
            }
            response => response?,
        };
        let url = url(&session)?;
        // Amazon's registries answer an expired token with one of these, and no challenge.
        if matches!(response.status().as_u16(), 400 | 403) && session.authorization.take().is_some() {
            response = send(&session)?;
        }
        // A host that the registry has redirected to must not choose where the login goes.
        let is_from_registry = http::url_of(&response).is_some_and(|last| last.origin() == url.origin());
        if response.status() == 401 && is_from_registry {
            let login = login::find(&self.upstream, deadline)?;
            let explain = |failure: Failure| match login {
                Login::Anonymous(advice) if failure.kind == FailureKind::Denied => {
                    Failure::new(failure.kind, format!("the registry answered 401 Unauthorized; {advice}"))
                }
                _ => failure,
            };
            session.authorization = self.answer(&response, &url, &login, &downloader).map_err(explain)?;
            response = send(&session)?;
            if response.status() == 401 {
                return Err(explain(Failure::of_status(response.status())));
            }
        }
        *locked(&self.session) = session;
        if response.status().is_success() { Ok(response) } else { Err(Failure::of_status(response.status())) }
    }

    /// The `Authorization` that meets the response's challenge.
    fn answer(
        &self,
        response: &Response,
        url: &Url,
        login: &Login,
        downloader: &Downloader,
    ) -> Result<Option<String>, Failure> {
        let password = if let Login::Password(pair) = login { Some(basic(pair)) } else { None };
        if let Login::Token(token) = login {
            return Ok(Some(format!("Bearer {token}")));
        }
        let challenges = http_auth::parse_challenges(header(response, "www-authenticate").unwrap_or_default());
        let mut challenges = challenges.unwrap_or_default().into_iter();
        let Some(challenge) = challenges.find(|it| it.scheme.eq_ignore_ascii_case("bearer")) else {
            return Ok(password);
        };
        let parameter = |name: &str| {
            challenge
                .params
                .iter()
                .find(|(key, _)| key.eq_ignore_ascii_case(name))
                .map(|(_, value)| value.to_unescaped())
        };
        let realm = parameter("realm").and_then(|realm| Url::parse(&realm).ok());
        let is_safe = |realm: &Url| realm.scheme() == "https" || realm.scheme() == url.scheme() && is_loopback(realm);
        let no_realm = || Failure::new(FailureKind::Outage, "the registry names no secure address to log in at");
        let mut realm = realm.filter(is_safe).ok_or_else(no_realm)?;
        let service = parameter("service").map(|service| ("service", service));
        let fields = service.into_iter().chain([("scope", format!("repository:{}:pull", self.name))]);
        let response = if let Login::RefreshToken(token) = login {
            let mut form = url::form_urlencoded::Serializer::new(String::new());
            form.extend_pairs([("grant_type", "refresh_token"), ("client_id", "espalier"), ("refresh_token", token)]);
            let form = form.extend_pairs(fields).finish();
            let headers = &[("content-type", "application/x-www-form-urlencoded")];
            downloader
                .send(Request { method: Method::POST, url: &realm, headers, body: Some(form.as_bytes()) }, None)?
        } else {
            realm.query_pairs_mut().extend_pairs(fields);
            downloader.get(&realm, "application/json", password.as_deref())?
        };
        if !response.status().is_success() {
            let failure = Failure::of_status(response.status());
            // A missing login service does not say that the artifact is missing.
            return Err(if failure.kind == FailureKind::Absent { no_realm() } else { failure });
        }
        let answer: Token = json(&http::body(response, JSON_BYTES)?)?;
        let token = answer.token.filter(|token| !token.is_empty()).or(answer.access_token);
        Ok(Some(format!("Bearer {}", token.ok_or_else(|| Failure::invalid("the registry gave no token"))?)))
    }
}

/// serde's error is dropped, since it would quote the body, which may hold a token.
pub fn json<T: serde::de::DeserializeOwned>(content: &[u8]) -> Result<T, Failure> {
    serde_json::from_slice(content).map_err(|_| Failure::invalid("the registry's answer is not the expected JSON"))
}
