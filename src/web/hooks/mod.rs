//! `POST /hooks/git`. A push only triggers a fetch: nothing else in its body is trusted.

mod event;
mod form;
mod signature;
#[cfg(test)]
mod tests;

use super::listen;
use crate::cluster::locked;
use crate::model::limits::{self, WEBHOOK_BODY_BYTES, WEBHOOK_RATE};
use crate::model::{Code, SyncError};
use axum::Router;
use axum::body::{Body, HttpBody};
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use http_body_util::BodyExt;
use signature::Claims;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Instant;
use tokio::net::TcpListener;

/// The longest body that is buffered. For a longer one the signature is still checked, but the repository is unknown.
/// With the cap on connections, this bounds the memory that unauthenticated clients can use.
const KEPT_BYTES: usize = 256 << 10;

struct Hooks {
    secret_file: PathBuf,
    secret_is_broken: AtomicBool,
    /// The rate limit. Only signed pushes count, so that unauthenticated clients cannot use it up.
    allowance: Mutex<Allowance>,
    on_push: Box<dyn Fn(Vec<String>) + Send + Sync>,
}

/// Checks the secret file, and returns a future that serves until dropped. `on_push` must not block. It gets the
/// pushed repository's keys, by `source::repository_key`; none means that any repository may have moved.
pub fn serve_hooks<F: Fn(Vec<String>) + Send + Sync + 'static>(
    listener: TcpListener,
    secret_file: PathBuf,
    on_push: F,
) -> Result<impl Future<Output = ()> + Send + 'static, SyncError> {
    read_secret(&secret_file)?;
    let allowance = Mutex::new(Allowance::full(Instant::now()));
    let hooks = Hooks { secret_file, secret_is_broken: false.into(), allowance, on_push: Box::new(on_push) };
    Ok(listen::serve(listener, Router::new().route("/hooks/git", post(receive)).with_state(Arc::new(hooks))))
}

async fn receive(State(hooks): State<Arc<Hooks>>, headers: HeaderMap, body: Body) -> Result<Response, Refusal> {
    if body.size_hint().lower() > WEBHOOK_BODY_BYTES as u64 {
        return Err(Refusal::TooLarge);
    }
    let secret = hooks.secret().ok_or(Refusal::Unsigned)?;
    let mut claims = Claims::of(&headers, &secret).ok_or(Refusal::Unsigned)?;
    let kept = read_body(body, &mut claims).await?;
    if !claims.hold() {
        return Err(Refusal::Unsigned);
    }
    if !event::is_push(&headers) {
        return Ok("the signature is good; only pushes are acted on\n".into_response());
    }
    if !locked(&hooks.allowance).spend(Instant::now()) {
        return Err(Refusal::TooOften);
    }
    let repositories = kept.as_deref().map(event::repositories).unwrap_or_default();
    // Only their number is logged, since an address may hold a value from a Secret.
    tracing::debug!(addresses = repositories.len(), "a push was announced");
    (hooks.on_push)(repositories);
    Ok((StatusCode::ACCEPTED, "accepted\n").into_response())
}

/// Feeds the whole body to `claims`. Returns the body, or `None` if it is longer than `KEPT_BYTES`.
async fn read_body(mut body: Body, claims: &mut Claims) -> Result<Option<Vec<u8>>, Refusal> {
    let mut kept = Vec::new();
    let mut length = 0;
    while let Some(frame) = body.frame().await {
        let Ok(data) = frame.map_err(|_| Refusal::Cut)?.into_data() else { continue };
        length += data.len();
        if length > WEBHOOK_BODY_BYTES {
            return Err(Refusal::TooLarge);
        }
        claims.take_in(&data);
        if length <= KEPT_BYTES {
            kept.extend_from_slice(&data);
        }
    }
    Ok((length <= KEPT_BYTES).then_some(kept))
}

impl Hooks {
    /// Reads the secret for each request, so that rotation needs no signal and an emptied file locks everyone out.
    fn secret(&self) -> Option<Vec<u8>> {
        let secret = read_secret(&self.secret_file);
        let was_broken = self.secret_is_broken.swap(secret.is_err(), Ordering::Relaxed);
        if let (Err(problem), false) = (&secret, was_broken) {
            tracing::warn!("every push webhook is refused: {problem}");
        }
        secret.ok()
    }
}

fn read_secret(file: &Path) -> Result<Vec<u8>, SyncError> {
    let refused =
        |why: String| SyncError::new(Code::Config, format!("the webhook secret file {} {why}", file.display()));
    let content = std::fs::read(file).map_err(|error| refused(format!("cannot be read: {error}")))?;
    match content.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&content).trim_ascii() {
        [] => Err(refused("is empty; put the secret that the forge signs with in it".into())),
        secret => Ok(secret.to_vec()),
    }
}

/// A token bucket with a burst of one second's requests.
struct Allowance {
    left: f64,
    at: Instant,
}

impl Allowance {
    fn full(now: Instant) -> Self {
        Self { left: WEBHOOK_RATE.into(), at: now }
    }

    fn spend(&mut self, now: Instant) -> bool {
        let rate = f64::from(WEBHOOK_RATE);
        let left = rate.min(self.left + rate * now.saturating_duration_since(self.at).as_secs_f64());
        *self = Self { left: if left >= 1.0 { left - 1.0 } else { left }, at: now };
        left >= 1.0
    }
}

enum Refusal {
    Unsigned,
    TooLarge,
    TooOften,
    Cut,
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        match self {
            Self::Unsigned => (StatusCode::UNAUTHORIZED, "the signature is missing or wrong\n").into_response(),
            Self::Cut => (StatusCode::BAD_REQUEST, "the body ended early\n").into_response(),
            Self::TooLarge => {
                let problem = limits::exceeded("the body", limits::mebibytes(WEBHOOK_BODY_BYTES as u64));
                (StatusCode::PAYLOAD_TOO_LARGE, format!("{problem}\n")).into_response()
            }
            Self::TooOften => {
                let problem = limits::exceeded("the rate of pushes", format!("{WEBHOOK_RATE} a second"));
                (StatusCode::TOO_MANY_REQUESTS, [(RETRY_AFTER, "1")], format!("{problem}\n")).into_response()
            }
        }
    }
}
