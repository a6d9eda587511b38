//! A watch that outlives expiry, silence and restarts of the server.

use super::objects::accept;
use super::request::Call;
use super::{Cluster, Query};
use crate::model::{ApiError, ApiErrorKind, ApiResource, View};
use futures::stream::{self, BoxStream, StreamExt as _};
use http_body_util::BodyExt as _;
use kube::client::Body;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::time::{Duration, Instant};
use tokio::time::timeout;

/// The server sends a bookmark every minute, so a longer silence is a dead connection.
const SILENCE: Duration = Duration::from_secs(75);
const MAX_PAUSE: Duration = Duration::from_secs(10);

pub enum WatchEvent<T, L = T> {
    /// All that matches now. Whatever was known and is not here is gone or no longer matches.
    Listed(Vec<L>),
    Put(T),
    /// Deleted, or no longer matching.
    Gone(T),
    /// Changes may be missed until the next `Listed` or `Resumed`. The watch keeps trying.
    Broken(ApiError),
    /// The watch has resumed where it broke, with nothing missed.
    Resumed,
}

#[derive(Deserialize)]
struct Line<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

struct Watch {
    cluster: Cluster,
    resource: ApiResource,
    query: Query,
    /// The resourceVersion to watch from, or `None` when a list is due.
    version: Option<String>,
    body: Option<(Body, Instant)>,
    buffer: Vec<u8>,
    /// The bytes of `buffer` known to hold no line break.
    searched: usize,
    failures: u32,
    is_broken: bool,
}

impl Cluster {
    /// Starts with `Listed`, and never ends. Dropping the stream closes the connection.
    pub fn watch<T: View>(&self, resource: &ApiResource, query: Query) -> BoxStream<'static, WatchEvent<T>> {
        self.watch_sifting(resource, query, |object| object)
    }

    /// `Listed` holds what `sift` leaves of each object, which it is given a page at a time.
    pub fn watch_sifting<T: View, L: Send + 'static>(
        &self,
        resource: &ApiResource,
        query: Query,
        sift: impl Fn(T) -> L + Send + Sync + 'static,
    ) -> BoxStream<'static, WatchEvent<T, L>> {
        let watch = Watch {
            cluster: Self { request_scope: None, ..self.clone() },
            resource: resource.clone(),
            query,
            version: None,
            body: None,
            buffer: Vec::new(),
            searched: 0,
            failures: 0,
            is_broken: false,
        };
        stream::unfold((watch, sift), |(mut watch, sift)| async { Some((watch.next(&sift).await, (watch, sift))) })
            .boxed()
    }
}

impl Watch {
    async fn next<T: View, L>(&mut self, sift: &impl Fn(T) -> L) -> WatchEvent<T, L> {
        loop {
            match self.step(sift).await {
                Ok(None) => {}
                Ok(Some(change)) => return change,
                Err(refusal) => {
                    self.body = None;
                    self.failures += 1;
                    self.is_broken = true;
                    if refusal.why != ApiErrorKind::Unreachable {
                        self.version = None;
                    }
                    if refusal.why != ApiErrorKind::Expired {
                        return WatchEvent::Broken(refusal);
                    }
                }
            }
        }
    }

    async fn step<T: View, L>(&mut self, sift: &impl Fn(T) -> L) -> Result<Option<WatchEvent<T, L>>, ApiError> {
        if self.body.is_some() {
            return self.read().await;
        }
        if self.failures > 1 {
            let pause = Duration::from_millis(100 << self.failures.min(8)).min(MAX_PAUSE);
            tokio::time::sleep(pause.mul_f64(0.5 + fastrand::f64() / 2.0)).await;
        }
        let Some(version) = self.version.clone() else {
            let (objects, version) = self.cluster.list_as(&self.resource, &self.query, |it| Some(sift(it))).await?;
            self.version = Some(version);
            self.is_broken = false;
            return Ok(Some(WatchEvent::Listed(objects)));
        };
        self.open::<T>(&version).await?;
        Ok(std::mem::take(&mut self.is_broken).then_some(WatchEvent::Resumed))
    }

    async fn open<T: View>(&mut self, version: &str) -> Result<(), ApiError> {
        let lifetime = fastrand::u32(1200..2400).to_string();
        let options = [
            ("watch", "true"),
            ("allowWatchBookmarks", "true"),
            ("resourceVersion", version),
            ("timeoutSeconds", &lifetime),
        ];
        let path = self.query.path(&self.resource, &options);
        let call = Call { verb: "watch", ..Call::get(path, accept::<T>(), &self.resource.plural) };
        let session = self.cluster.server.link.current();
        let response = timeout(Duration::from_secs(15), self.cluster.send(&session, &call)).await.map_err(cut)??;
        let (head, body) = response.into_parts();
        if !head.status.is_success() {
            let body = timeout(Duration::from_secs(15), body.collect_bytes()).await.map_err(cut)?.map_err(cut)?;
            return Err(ApiError::from_reply(head.status.as_u16(), &body, &self.resource.plural));
        }
        self.body = Some((body, Instant::now()));
        self.buffer = Vec::new();
        self.searched = 0;
        Ok(())
    }

    async fn read<T: View, L>(&mut self) -> Result<Option<WatchEvent<T, L>>, ApiError> {
        if let Some(end) = self.buffer[self.searched..].iter().position(|&byte| byte == b'\n') {
            let rest = self.buffer.split_off(self.searched + end + 1);
            let line = std::mem::replace(&mut self.buffer, rest);
            self.searched = 0;
            return self.interpret(&line);
        }
        self.searched = self.buffer.len();
        let Some((body, opened)) = &mut self.body else { return Ok(None) };
        let frame = timeout(SILENCE, body.frame()).await;
        if opened.elapsed() > Duration::from_secs(2) {
            self.failures = 0;
        }
        match frame {
            Ok(Some(frame)) => self.buffer.extend(frame.map_err(cut)?.into_data().unwrap_or_default()),
            // Counted, so that a server that ends every watch at once is not asked in a tight loop.
            Ok(None) | Err(_) => (self.body, self.failures) = (None, self.failures + 1),
        }
        Ok(None)
    }

    fn interpret<T: View, L>(&mut self, line: &[u8]) -> Result<Option<WatchEvent<T, L>>, ApiError> {
        // Busy, not Unreachable: only a new list gets past an event that cannot be read.
        let unreadable = |_| ApiError::new(ApiErrorKind::Busy, "the watch sent an unreadable event");
        let Line { r#type, object } = serde_json::from_slice(line).map_err(unreadable)?;
        if r#type == "ERROR" {
            let status: serde_json::Value = serde_json::from_str(object.get()).map_err(unreadable)?;
            let code = status["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500);
            return Err(ApiError::from_reply(code, object.get().as_bytes(), &self.resource.plural));
        }
        let object: T = serde_json::from_str(object.get()).map_err(unreadable)?;
        self.version = Some(object.meta().resource_version.clone());
        Ok(match r#type {
            "BOOKMARK" => None,
            "DELETED" => Some(WatchEvent::Gone(object)),
            _ => Some(WatchEvent::Put(object)),
        })
    }
}

fn cut<E>(_: E) -> ApiError {
    ApiError::new(ApiErrorKind::Unreachable, "the connection to the API server was cut")
}
