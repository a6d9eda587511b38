//! Why a download failed.

use super::Refused;
use crate::model::{Code, SyncError};
use http::StatusCode;
use std::io;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FailureKind {
    /// No answer, or one that says nothing of what was asked for, so the cache may stand in.
    Outage,
    Absent,
    /// The server wants a login, or another one.
    Denied,
    /// The request, or its answer, is not acceptable.
    Invalid,
    TooLarge,
    Untrusted,
}

/// The message follows what was asked for and a colon, and quotes no credential.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Failure {
    pub kind: FailureKind,
    pub message: String,
}

impl Failure {
    pub fn new(kind: FailureKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    pub fn invalid(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Invalid, message)
    }

    pub fn absent(message: impl Into<String>) -> Self {
        Self::new(FailureKind::Absent, message)
    }

    pub fn of_status(status: StatusCode) -> Self {
        let (kind, advice) = match status.as_u16() {
            404 => (FailureKind::Absent, ""),
            401 | 403 => (FailureKind::Denied, "; check the name and the credentials"),
            429 => (FailureKind::Outage, "; poll less often, log in, or use a mirror"),
            408 | 500.. => (FailureKind::Outage, ""),
            _ => (FailureKind::Invalid, ""),
        };
        Self::new(kind, format!("the server answered {status}{advice}"))
    }

    pub fn about(self, subject: &str) -> SyncError {
        let (code, verb) = match self.kind {
            FailureKind::Untrusted => (Code::Untrusted, "trust"),
            FailureKind::TooLarge => (Code::Limit, "fetch"),
            _ => (Code::Source, "fetch"),
        };
        SyncError::new(code, format!("cannot {verb} {subject}: {self}"))
    }

    /// Says what is absent, if that is the failure.
    pub fn naming(self, absence: impl FnOnce() -> String) -> Self {
        if self.kind == FailureKind::Absent { Self::absent(absence()) } else { self }
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            _ if Refused::within(&error).is_some() => Self::invalid(error.to_string()),
            io::ErrorKind::InvalidInput => Self::invalid(error.to_string()),
            io::ErrorKind::UnexpectedEof => Self::new(FailureKind::Outage, "the download was cut short"),
            _ => Self::new(FailureKind::Outage, error.to_string()),
        }
    }
}
