//! What stands in for a value that needs a key or a cluster. A render that has any is only ever shown.

use super::{Digest, SecretData};
use std::collections::{BTreeMap, BTreeSet};

const WORD: &str = "placeholder";
/// With `WORD`, a multiple of four.
const DIGITS: usize = 9;

/// A file, Secret or ConfigMap that could not be read.
#[derive(Clone, Debug)]
pub struct Unread {
    pub name: String,
    /// The sentence that lists it.
    pub warning: String,
    /// A digest of each encrypted value, by its key.
    pub values: BTreeMap<String, Digest>,
}

/// A file that SOPS has encrypted, whether or not a key was at hand.
#[derive(Clone, Debug)]
pub struct EncryptedFile {
    pub name: String,
    /// The public name of each key that opens it.
    pub recipients: BTreeSet<String>,
}

/// A text that is the same for the same seed, and valid as a name, a label and base64.
pub fn text(seed: impl AsRef<[u8]>) -> String {
    format!("{WORD}{}", Digest::of([seed]).short(DIGITS))
}

/// A file that holds only the placeholder `text`, and is empty as YAML or as variables.
pub fn file(text: &[u8]) -> Vec<u8> {
    [b"# ", text, b"\n"].concat()
}

pub fn is_one(value: &[u8]) -> bool {
    let digits = value.strip_prefix(WORD.as_bytes());
    digits.is_some_and(|digits| digits.len() == DIGITS && digits.iter().all(u8::is_ascii_hexdigit))
}

pub fn is_among(values: &SecretData) -> bool {
    values.iter().any(|(_, value)| is_one(value))
}

pub fn is_in(content: &[u8]) -> bool {
    content.windows(WORD.len() + DIGITS).any(is_one)
}
