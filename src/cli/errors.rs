//! Errors of the command line itself.

use crate::model::{Code, SyncError};

/// An error that ends the command with status 2.
pub fn usage(message: impl Into<String>) -> SyncError {
    SyncError::new(Code::Config, message)
}

/// A general error, which ends the command with status 1.
pub fn failed(message: impl Into<String>) -> SyncError {
    SyncError::new(Code::Other, message)
}
