//! Asking whether the API server answers at all, and which version it is.

use super::objects::JSON;
use super::request::Call;
use super::{Cluster, locked};
use crate::model::{ApiError, Code, SyncError};
use serde_json::Value;
use std::time::Duration;

impl Cluster {
    /// How long ago any request was last answered.
    pub fn silent_for(&self) -> Duration {
        locked(&self.server.answered_at).elapsed()
    }

    /// Such as `v1.34.3-gke.1`.
    pub async fn version(&self) -> Result<String, ApiError> {
        Ok(self.version_info().await?["gitVersion"].as_str().unwrap_or_default().into())
    }

    pub(super) async fn version_info(&self) -> Result<Value, ApiError> {
        self.fetch("/version".into(), JSON).await?.parse()
    }

    /// The second try tells a dead connection from a dead server.
    pub async fn probe_twice(&self, max_wait: Duration) -> Result<(), SyncError> {
        if self.probe(max_wait).await.is_ok() { Ok(()) } else { self.probe(max_wait).await }
    }

    /// Sends one request, with no retry. Fails only on silence or a server error; a 4xx counts as an answer.
    pub async fn probe(&self, max_wait: Duration) -> Result<(), SyncError> {
        let session = self.server.link.current();
        let call = Call::get("/livez".into(), "*/*", "livez");
        let symptom = match tokio::time::timeout(max_wait, self.send(&session, &call)).await {
            Ok(Ok(response)) if !response.status().is_server_error() => return Ok(()),
            Ok(Ok(response)) => format!("answers {}", response.status()),
            Ok(Err(refusal)) => return Err(SyncError::new(Code::Cluster, refusal.message)),
            Err(_) => format!("gave no answer in {} s", max_wait.as_secs()),
        };
        let message =
            format!("the API server at {} {symptom}; check it with `kubectl get --raw /livez`", session.address);
        Err(SyncError::new(Code::Cluster, message))
    }
}
