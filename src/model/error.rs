//! A failure as the user reads it.

use super::ObjectId;
use serde::{Deserialize, Serialize};
use std::fmt::Display;
use std::time::Duration;

/// The stable part of an error, for scripts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Code {
    /// Bad flags or a bad Sync document.
    Config,
    /// The repository or folder cannot be read.
    Source,
    /// The source has no such path.
    PathNotFound,
    /// The revision has no trusted signature.
    Untrusted,
    /// The checkout is older than the applied revision.
    Older,
    /// A file cannot be turned into manifests.
    Render,
    /// A manifest is incomplete, contradictory or declared twice.
    Manifest,
    /// Input is past one of the documented limits.
    Limit,
    /// A Secret, ConfigMap or folder that the Sync refers to cannot be read.
    Reference,
    /// The API server cannot be reached or refuses a read.
    Cluster,
    /// The API server rejected an object.
    Rejected,
    /// An object belongs to another Sync or deployer.
    Conflict,
    /// An object could not be deleted.
    Prune,
    Hook,
    Unhealthy,
    RolledBack,
    /// A Sync in `dependsOn` is not ready.
    Dependency,
    /// The ledger is damaged or of a newer format.
    Ledger,
    /// There is no such Sync or object.
    NotFound,
    /// The Lease could not be taken or kept.
    Lease,
    /// Another agent wrote the ledger first.
    Superseded,
    /// An action does not fit the Sync's present state.
    Refused,
    /// The console does not know who asks.
    Unauthenticated,
    /// The console's user lacks a right.
    Forbidden,
    Timeout,
    Cancelled,
    /// A code that only a later release knows.
    #[serde(other)]
    Other,
}

/// One sentence that names what failed and what to do. It never holds a secret value.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct SyncError {
    pub code: Code,
    pub message: String,
    /// The one object that failed. The message starts with its name.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub object: Option<Box<ObjectId>>,
}

impl SyncError {
    pub fn new(code: Code, message: impl Into<String>) -> Self {
        Self { code, message: message.into(), object: None }
    }

    /// An error whose message starts with the object and its position in the source.
    pub fn about(id: &ObjectId, place: impl Display, code: Code, what: impl Display) -> Self {
        Self { code, message: format!("{id} ({place}): {what}"), object: Some(Box::new(id.clone())) }
    }

    pub fn is_about(&self, id: &ObjectId) -> bool {
        self.object.as_deref() == Some(id)
    }

    /// Rewrites the message, apart from the object's name that [`Self::about`] has put first.
    pub fn rewrite_after_name(&mut self, rewrite: impl FnOnce(&str) -> String) {
        let name = self.object.as_ref().map(ToString::to_string).filter(|name| self.message.starts_with(name));
        let rest = self.message.split_off(name.map_or(0, |name| name.len()));
        self.message += &rewrite(&rest);
    }

    /// The error of a wait for another Sync that has run out of time. `wait` is what was shown meanwhile.
    pub fn overdue(timeout: Duration, wait: &str) -> Self {
        Self::new(Code::Dependency, format!("after {}, still {wait}", humantime::format_duration(timeout)))
    }
}

impl From<SyncError> for Vec<SyncError> {
    fn from(problem: SyncError) -> Self {
        vec![problem]
    }
}

/// The first few of `items`, and how many more there are.
pub fn first_few<T: Display>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}
