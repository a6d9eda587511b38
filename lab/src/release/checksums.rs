//! SHA-256 digests, and the file that lists a release's.

use sha2::{Digest, Sha256};

pub const FILE: &str = "SHA256SUMS";

pub fn sha256(bytes: &[u8]) -> String {
    hex::encode(Sha256::digest(bytes))
}

/// What `sha256sum` would print for these files, in the order of their names.
pub fn list(files: &[(String, Vec<u8>)]) -> String {
    let mut files: Vec<_> = files.iter().collect();
    files.sort_by_key(|(name, _)| name);
    files.into_iter().map(|(name, bytes)| format!("{}  {name}\n", sha256(bytes))).collect()
}
