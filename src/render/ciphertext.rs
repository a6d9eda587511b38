//! Recognises what SOPS has encrypted, so that it is never applied.

use crate::model::{Code, SyncError};
use std::fmt::Display;

/// How every encrypted value starts.
pub const MARK: &str = "ENC[AES256_GCM,data:";
/// `MARK` within base64, at each of the three offsets that it can have.
const ENCODED_MARKS: [&str; 3] = ["RU5DW0FFUzI1Nl9HQ00sZGF0", "Q1tBRVMyNTZfR0NNLGRhdGE6", "TkNbQUVTMjU2X0dDTSxkYXRh"];

/// Whether a whole value is ciphertext or, in a Secret, any part of one. Other objects may merely mention SOPS.
pub fn is_in_object(json: &str, kind: &str) -> bool {
    if kind == "Secret" {
        return json.contains(MARK) || ENCODED_MARKS.iter().any(|mark| json.contains(mark));
    }
    json.contains(MARK)
        && json.match_indices(MARK).any(|(at, _)| {
            let value = json[at..].split('"').next().unwrap_or_default();
            json[..at].ends_with('"') && !json[..at].ends_with("\\\"") && value.contains(",iv:") && value.ends_with(']')
        })
}

pub fn needs_keys(what: impl Display) -> SyncError {
    let advice = "set decryption.credentials to a folder or Secret that holds its key";
    SyncError::new(Code::Render, format!("{what} is encrypted with SOPS; {advice}"))
}
