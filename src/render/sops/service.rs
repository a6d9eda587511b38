//! Requests to key services and their logins. Every host is checked against the Sync's `Reach`.

use super::fault::Fault;
use super::values::from_utf16;
use crate::model::text::one_line;
use crate::model::{Digest, SecretData, yaml};
use crate::network::http::{self, Request};
use crate::network::tls::{self, Rejection, Trust};
use crate::network::{Deadline, Refused, Route};
use crate::render::{RenderContext, secrets};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use openssl::hash::MessageDigest;
use openssl::pkey::{Id, PKey, Private};
use openssl::sign::Signer;
use rustls::pki_types::CertificateDer;
use serde_json::Value;
use std::io::{self, Read as _};
use std::time::{Duration, Instant};
use url::{Url, form_urlencoded};

pub const AUTHORITIES: &str = "ca.crt";
/// A silent service must leave time for the file's other keys.
const MAX_WAIT: Duration = Duration::from_secs(20);
const MAX_ANSWER: u64 = 1 << 20;
pub const CHECK_LOGIN: &str = "check the login and its rights";
pub const FORM: (&str, &str) = ("content-type", "application/x-www-form-urlencoded");
pub const JSON: (&str, &str) = ("content-type", "application/json");

pub struct Client<'a> {
    ctx: &'a RenderContext<'a>,
    pub credentials: &'a SecretData,
    /// CAs that are trusted besides the system's.
    pub authorities: Vec<CertificateDer<'static>>,
    /// What a service's error message must not bring into a report.
    hidden: Vec<String>,
}

pub struct Answer {
    pub status: ::http::StatusCode,
    /// Where a redirect leads.
    pub location: Option<String>,
    body: String,
}

impl<'a> Client<'a> {
    pub fn new(ctx: &'a RenderContext<'a>, credentials: &'a SecretData) -> Result<Self, Fault> {
        let authorities = credentials.get(AUTHORITIES).map(|pem| tls::certificates(AUTHORITIES, pem)).transpose();
        let authorities =
            authorities.map_err(|_| Fault::in_credentials(AUTHORITIES, "is not a certificate in PEM form"))?;
        Ok(Self { ctx, credentials, authorities: authorities.unwrap_or_default(), hidden: Vec::new() })
    }

    pub fn has_cloud_identity(&self) -> bool {
        self.ctx.options.has_cloud_identity
    }

    /// Returns `value`, and masks it from now on.
    pub fn secret<'v>(&mut self, value: &'v str) -> &'v str {
        self.hidden.push(value.into());
        value
    }

    /// Posts `body`, and returns the body of a successful answer. `service` names it in messages.
    pub fn ask(&self, service: &str, url: &Url, headers: &[(&str, &str)], body: &str) -> Result<String, Fault> {
        self.accepted(service, self.post(service, url, headers, body)?, CHECK_LOGIN)
    }

    pub fn post(&self, service: &str, url: &Url, headers: &[(&str, &str)], body: &str) -> Result<Answer, Fault> {
        let silent = &self.ctx.cache.plaintexts;
        let exchange = || -> io::Result<Answer> {
            if silent.has_timed_out(url.origin(), self.ctx.deadline) {
                return Err(io::ErrorKind::TimedOut.into());
            }
            let route = Route::to(url, self.ctx.options.reach.clone())?;
            let tls = tls::config(Trust::SystemAnd(self.authorities.clone()), None)?;
            let deadline = Deadline::until(self.ctx.deadline.min(Instant::now() + MAX_WAIT));
            let response = Request { method: ::http::Method::POST, url, headers, body: Some(body.as_bytes()) }
                .send(&route, &tls, &deadline)?;
            let status = response.status();
            let location = http::header(&response, "location").filter(|_| status.is_redirection()).map(String::from);
            let mut body = Vec::new();
            response.into_body().into_reader().take(MAX_ANSWER).read_to_end(&mut body)?;
            Ok(Answer { status, location, body: String::from_utf8_lossy(&body).into() })
        };
        exchange().map_err(|error| match (Refused::within(&error), Rejection::within(&error)) {
            (Some(refused), _) => Fault::Refused(format!("{service} may not be asked: {refused}")),
            (_, Some(rejection @ (Rejection::UnknownAuthority | Rejection::SelfSigned))) => Fault::Refused(format!(
                "{service} cannot be trusted: {rejection}; add its CA to decryption.credentials as ca.crt"
            )),
            _ => {
                if error.kind() == io::ErrorKind::TimedOut {
                    silent.note_timeout(url.origin(), self.ctx.deadline);
                }
                let cause = tls::failure(&error).unwrap_or_else(|| error.to_string());
                Fault::Unavailable(format!("{service} cannot be reached: {}", self.masked(&cause)))
            }
        })
    }

    /// The body of a successful answer. `advice` follows a refusal.
    pub fn accepted(&self, service: &str, Answer { status, body, .. }: Answer, advice: &str) -> Result<String, Fault> {
        if status.is_success() {
            return Ok(body);
        }
        let said = complaint(&body).map(|it| format!(" ({})", self.masked(&it))).unwrap_or_default();
        let is_throttled = status.as_u16() == 429 || body.contains("Throttling");
        Err(match status.is_server_error() || is_throttled {
            true => Fault::Unavailable(format!("{service} answered {status}{said}")),
            false => Fault::Refused(format!("{service} answered {status}{said}; {advice}")),
        })
    }

    /// The result of `log_in`, which is reused for a few minutes for the same credentials and `purpose`.
    pub fn login(&self, purpose: &str, log_in: impl FnOnce() -> Result<String, Fault>) -> Result<String, Fault> {
        self.ctx.cache.plaintexts.login(Digest::of([self.credentials.digest().as_ref(), purpose.as_bytes()]), log_in)
    }

    /// An OAuth 2.0 access token.
    pub fn access_token(&self, service: &str, url: &Url, grant: &[(&str, &str)]) -> Result<String, Fault> {
        field(service, &self.ask(service, url, &[FORM], &form(grant))?, "/access_token")
    }

    fn masked(&self, text: &str) -> String {
        let masked = secrets::redactor(&self.hidden).mask(text);
        one_line(&masked.split_whitespace().collect::<Vec<_>>().join(" "), 200)
    }
}

/// The message in an error of Vault, OAuth or one of the clouds.
fn complaint(body: &str) -> Option<String> {
    let Ok(error) = serde_json::from_str::<Value>(body) else { return xml_text(body, "Message").map(String::from) };
    let places = ["/errors/0", "/__type", "/message", "/Message", "/error/message", "/error", "/error_description"];
    let parts: Vec<_> = places.iter().filter_map(|place| error.pointer(place)?.as_str()).collect();
    (!parts.is_empty()).then(|| parts.join(": "))
}

pub fn xml_text<'a>(xml: &'a str, tag: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{tag}>"))?.1.split_once('<')?.0)
}

/// The string at `pointer` in a JSON answer.
pub fn field(service: &str, body: &str, pointer: &str) -> Result<String, Fault> {
    let answer: Value = serde_json::from_str(body).unwrap_or_default();
    answer.pointer(pointer).and_then(Value::as_str).map(String::from).ok_or_else(|| unreadable(service))
}

pub fn unreadable(service: &str) -> Fault {
    Fault::Refused(format!("{service} gave an answer that cannot be read; check its address"))
}

pub fn form(pairs: &[(&str, &str)]) -> String {
    form_urlencoded::Serializer::new(String::new()).extend_pairs(pairs).finish()
}

/// Returns `None` unless `text` is an HTTP or HTTPS address with no login, query or fragment.
pub fn web_address(text: &str) -> Option<Url> {
    let url = Url::parse(text.trim()).ok()?;
    let is_bare = url.username().is_empty() && url.password().or(url.query()).or(url.fragment()).is_none();
    (matches!(url.scheme(), "http" | "https") && is_bare).then_some(url)
}

/// `base` with `path` added to its own.
pub fn below(base: &Url, path: &str) -> Url {
    let mut url = base.clone();
    url.set_path(&format!("{}/{path}", base.path().trim_end_matches('/')));
    url
}

/// The map in the YAML or JSON under `name`. PowerShell writes such files in UTF-16.
pub fn settings(credentials: &SecretData, name: &str) -> Result<Option<Value>, Fault> {
    let Some(content) = credentials.get(name) else { return Ok(None) };
    let content = from_utf16(content).map_or_else(|| content.to_vec(), String::into_bytes);
    let parsed = serde_json::from_slice(&content).ok().or_else(|| Some(yaml::values(&content).ok()?.pop()?.1));
    parsed.filter(Value::is_object).map(Some).ok_or_else(|| Fault::in_credentials(name, "is not a map in YAML or JSON"))
}

/// An explicit password, even an empty one, keeps OpenSSL from asking for one on the terminal.
pub fn rsa_key(pem: &str, password: &str) -> Option<PKey<Private>> {
    let password = Some(password).filter(|it| !it.contains('\0'))?;
    PKey::private_key_from_pem_passphrase(pem.as_bytes(), password.as_bytes()).ok().filter(|key| key.id() == Id::RSA)
}

/// A JWT that is signed with RS256.
pub fn jwt(key: &PKey<Private>, header: &Value, claims: &Value) -> Option<String> {
    let signed = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
    let signature = Signer::new(MessageDigest::sha256(), key).ok()?.sign_oneshot_to_vec(signed.as_bytes()).ok()?;
    Some(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
}
