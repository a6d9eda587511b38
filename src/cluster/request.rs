//! One call to the API server, with its deadline and retries.

use super::{Cluster, connect, locked};
use crate::model::{ApiError, ApiErrorKind};
use bytes::Bytes;
use http::{Method, Response, header};
use http_body_util::BodyExt as _;
use kube::client::Body;
use serde::Deserialize;
use std::collections::BTreeMap;
use std::sync::Mutex;
use std::time::{Duration, Instant};

const RETRIES: u32 = 7;
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);
/// The timeout of the probe that tells a stuck request from a stuck server.
const PROBE_TIME: Duration = Duration::from_secs(4);
const MAX_WARNINGS: usize = 100;

static COUNTS: Mutex<BTreeMap<(&'static str, u16), u64>> = Mutex::new(BTreeMap::new());

/// Requests made by this process, by verb and status; the status is 0 for no answer.
pub fn request_counts() -> Vec<(&'static str, u16, u64)> {
    locked(&COUNTS).iter().map(|(&(verb, status), &count)| (verb, status, count)).collect()
}

pub struct Call<'a> {
    pub method: Method,
    /// The Kubernetes API verb, or `apply` or `dry-run`, for metrics and logs.
    pub verb: &'static str,
    pub path: String,
    pub accept: &'static str,
    /// The content type, and the content.
    pub body: Option<(&'static str, Bytes)>,
    pub plural: &'a str,
    /// What a warning is about.
    pub subject: String,
    pub dry_run: bool,
}

pub struct Reply {
    pub status: u16,
    pub body: Bytes,
}

impl<'a> Call<'a> {
    pub fn get(path: String, accept: &'static str, plural: &'a str) -> Self {
        let subject = plural.to_owned();
        Self { method: Method::GET, verb: "get", path, accept, body: None, plural, subject, dry_run: false }
    }
}

impl Reply {
    pub fn parse<'a, T: Deserialize<'a>>(&'a self) -> Result<T, ApiError> {
        serde_json::from_slice(&self.body).map_err(unreadable)
    }
}

/// serde's own message would quote the reply, which may hold a Secret.
pub fn unreadable(error: serde_json::Error) -> ApiError {
    ApiError::new(ApiErrorKind::Unreachable, format!("the server's reply is unreadable at column {}", error.column()))
}

impl Cluster {
    /// Retries transient errors. After a lost reply, a conflict may be with this call's own first try.
    pub(super) async fn call(&self, call: &Call<'_>) -> Result<Reply, ApiError> {
        let mut retries = 0;
        let mut timeouts = 0;
        loop {
            let session = self.server.link.current();
            // A first try is given up early, since a stalled connection is likelier than so slow a server.
            let max_wait = Duration::from_secs(15 << timeouts.min(2));
            let started = Instant::now();
            // Boxed, or every future that may make a request would keep room for one.
            let (refusal, retry_after) = match Box::pin(self.attempt(&session, call, max_wait)).await {
                Ok(reply) => return Ok(reply),
                Err(refused) => refused,
            };
            let has_timed_out = started.elapsed() >= max_wait;
            if has_timed_out && !self.retries_timeouts {
                Box::pin(self.probe(PROBE_TIME))
                    .await
                    .map_err(|outage| ApiError::new(ApiErrorKind::Unreachable, outage.message))?;
            }
            timeouts += u32::from(has_timed_out);
            let allowed = match refusal.why {
                ApiErrorKind::Unauthorized => 3,
                // The pass repeats the dry run later, just before it writes the object.
                ApiErrorKind::WebhookDown if call.dry_run => 0,
                _ if refusal.is_transient() => RETRIES,
                _ => 0,
            };
            if retries >= allowed {
                return Err(refusal);
            }
            tracing::debug!("{} {} will be tried again: {:?}", call.verb, call.subject, refusal.why);
            let backoff = Duration::from_millis((50 << retries).min(1500)).mul_f64(0.75 + fastrand::f64() / 2.0);
            tokio::time::sleep(retry_after.map_or(backoff, |asked| asked.clamp(backoff, MAX_RETRY_AFTER))).await;
            // An expired client certificate shows as a failed handshake, not as a 401.
            if refusal.why == ApiErrorKind::Unauthorized || (refusal.why == ApiErrorKind::Unreachable && retries == 4) {
                Box::pin(self.server.link.reload(&session)).await;
            }
            retries += 1;
        }
    }

    async fn attempt(
        &self,
        session: &connect::Session,
        call: &Call<'_>,
        max_wait: Duration,
    ) -> Result<Reply, (ApiError, Option<Duration>)> {
        let slots = match &self.request_scope {
            Some(request_scope) => Some((request_scope.pace.enter().await, self.server.in_flight.acquire().await)),
            None => None,
        };
        let writes = call.method != Method::GET && !call.dry_run;
        if writes && self.fence.as_ref().is_some_and(|fence| fence.is_closed()) {
            return Err((
                ApiError::new(ApiErrorKind::Fenced, "the Lease was lost, so another agent may be writing"),
                None,
            ));
        }
        let started = Instant::now();
        let exchange = async {
            let (head, mut frames) = self.send(session, call).await?.into_parts();
            // Collecting the frames first would hold a large list twice.
            let mut body = Vec::new();
            while let Some(frame) = frames.frame().await {
                let frame = frame.map_err(|error| unreachable(session, &connect::describe(&error)))?;
                body.extend_from_slice(&frame.into_data().unwrap_or_default());
            }
            Ok((head, Bytes::from(body)))
        };
        let silence = || unreachable(session, &format!("no answer in {} s", max_wait.as_secs()));
        let answer = tokio::time::timeout(max_wait, exchange).await.unwrap_or_else(|_| Err(silence()));
        if let Some((slot, _)) = slots {
            slot.leave(started.elapsed(), answer.as_ref().is_ok_and(|(head, _)| head.status == 429));
        }
        let (head, body) = answer.map_err(|refusal| (refusal, None))?;
        self.note_warnings(call, &head.headers);
        if head.status.is_success() {
            return Ok(Reply { status: head.status.as_u16(), body });
        }
        let seconds = head.headers.get(header::RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
        Err((ApiError::from_reply(head.status.as_u16(), &body, call.plural), seconds.map(Duration::from_secs)))
    }

    pub(super) async fn send(&self, session: &connect::Session, call: &Call<'_>) -> Result<Response<Body>, ApiError> {
        let mut request = http::Request::builder().method(&call.method).uri(&call.path);
        request = request.header(header::ACCEPT, call.accept);
        if let Some(user) = &self.acting_as {
            request = request.header("Impersonate-User", user);
        }
        if let Some(token) = session.authorization() {
            request = request.header(header::AUTHORIZATION, token);
        }
        let request = match &call.body {
            Some((media, body)) => request.header(header::CONTENT_TYPE, *media).body(Body::from(body.clone())),
            None => request.body(Body::empty()),
        };
        let request =
            request.map_err(|error| ApiError::new(ApiErrorKind::Invalid, format!("cannot be requested: {error}")))?;
        let response = session.client.send(request).await;
        let status = response.as_ref().map_or(0, |response| response.status().as_u16());
        *locked(&COUNTS).entry((call.verb, status)).or_default() += 1;
        if (1..500).contains(&status) {
            *locked(&self.server.answered_at) = Instant::now();
        }
        tracing::trace!("{} {} {status}", call.method, call.path);
        response.map_err(|error| unreachable(session, &connect::describe(&error)))
    }

    fn note_warnings(&self, call: &Call<'_>, headers: &http::HeaderMap) {
        let Some(request_scope) = self.request_scope.as_ref().filter(|_| self.keeps_warnings) else { return };
        for warning in headers.get_all(header::WARNING) {
            let warning = String::from_utf8_lossy(warning.as_bytes());
            let text = match warning.split_once('"') {
                _ if call.plural == "secrets" => {
                    "the server has a warning about it, which is hidden because it may contain Secret data".into()
                }
                Some((_, quoted)) => quoted.strip_suffix('"').unwrap_or(quoted).replace("\\\"", "\""),
                None => warning.to_string(),
            };
            let mut warnings = locked(&request_scope.warnings);
            if warnings.len() < MAX_WARNINGS || warnings.contains_key(&text) {
                warnings.entry(text).or_default().insert(call.subject.clone());
            }
        }
    }
}

fn unreachable(session: &connect::Session, cause: &str) -> ApiError {
    let message = format!("cannot reach the API server at {} ({cause}); check the kubeconfig", session.address);
    ApiError::new(ApiErrorKind::Unreachable, message)
}
