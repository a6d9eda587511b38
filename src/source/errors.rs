//! Constructors for the errors of reading a source.

use crate::model::{Code, SyncError};

pub fn invalid(message: impl Into<String>) -> SyncError {
    SyncError::new(Code::Config, message)
}

pub fn failure(message: impl Into<String>) -> SyncError {
    SyncError::new(Code::Source, message)
}

pub fn too_large(path: &str, size: u64, limit: u64) -> SyncError {
    let [size, limit] = [size, limit].map(indicatif::HumanBytes);
    SyncError::new(Code::Limit, format!("{path} is {size}, past the file size limit of {limit}"))
}

pub const SHA_256: &str = "it is a SHA-256 repository, and espalier reads only those with SHA-1 ids";
