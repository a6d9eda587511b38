//! One POST to a receiver. No error repeats the URL or the answer: either may hold a secret.

use crate::network::http::{Request, Response};
use crate::network::tls::{self, Trust};
use crate::network::{Deadline, Reach, Refused, Route};
use serde_json::Value;
use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Post {
    pub url: Url,
    pub headers: Vec<(&'static str, String)>,
    pub body: Value,
}

pub struct Undelivered {
    pub reason: String,
    pub may_pass: bool,
    pub retry_after: Option<Duration>,
}

impl From<String> for Undelivered {
    fn from(reason: String) -> Self {
        Self { reason, may_pass: false, retry_after: None }
    }
}

impl Undelivered {
    pub fn for_now(reason: impl Into<String>) -> Self {
        Self { reason: reason.into(), may_pass: true, retry_after: None }
    }
}

impl Post {
    pub async fn send(self, reach: Reach) -> Result<(), Undelivered> {
        let (done, result) = tokio::sync::oneshot::channel();
        // Not `spawn_blocking`, for which the runtime would wait at exit.
        let thread =
            std::thread::Builder::new().name("notify".into()).spawn(move || done.send(self.send_blocking(reach)));
        thread.map_err(|error| Undelivered::for_now(error.to_string()))?;
        result.await.unwrap_or_else(|_| Err("the request was abandoned".to_owned().into()))
    }

    /// Sends the request. Follows no redirect, which could take a token to a host that nobody named.
    fn exchange(&self, reach: Reach) -> io::Result<Response> {
        let headers = self.headers.iter().map(|(name, value)| (*name, value.as_str()));
        let headers: Vec<_> = headers.chain([("content-type", "application/json")]).collect();
        let body = self.body.to_string();
        let tls = tls::config(Trust::SystemAnd(Vec::new()), None)?;
        let request =
            Request { method: http::Method::POST, url: &self.url, headers: &headers, body: Some(body.as_bytes()) };
        request.send(&Route::to(&self.url, reach)?, &tls, &Deadline::until(Instant::now() + TIMEOUT))
    }

    fn send_blocking(self, reach: Reach) -> Result<(), Undelivered> {
        let response = self.exchange(reach).map_err(|error| explain(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(());
        }
        let advice = match status.as_u16() {
            300..=399 => "; redirects are not followed, so give the final address",
            401 | 403 | 404 => "; check its address and the token's rights",
            _ => "",
        };
        let seconds = response.headers().get("retry-after").and_then(|value| value.to_str().ok()?.parse().ok());
        Err(Undelivered {
            reason: format!("it answered {status}{advice}"),
            may_pass: status.is_server_error() || [408, 409, 429].contains(&status.as_u16()) || seconds.is_some(),
            retry_after: seconds.map(Duration::from_secs),
        })
    }
}

fn explain(error: &io::Error) -> Undelivered {
    let refused = Refused::within(error).map(|refused| refused.without_host().to_string());
    if let Some(reason) = refused.or_else(|| tls::failure(error)) {
        return reason.into();
    }
    match error.kind() {
        ErrorKind::InvalidInput => error.to_string().into(),
        ErrorKind::TimedOut => Undelivered::for_now(format!("it did not answer in {} seconds", TIMEOUT.as_secs())),
        ErrorKind::NotFound => Undelivered::for_now("its host name is unknown"),
        ErrorKind::Other => Undelivered::for_now("the connection failed"),
        kind => Undelivered::for_now(format!("the connection failed: {kind}")),
    }
}
