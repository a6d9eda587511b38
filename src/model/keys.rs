//! Credentials and other values read from a Secret, a ConfigMap or a folder.

use super::Digest;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fmt;

/// Named values that may be secret. `Debug` shows the names alone.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct SecretData(BTreeMap<String, Vec<u8>>);

impl SecretData {
    /// The values of a Secret or ConfigMap, as the API server would store them.
    pub fn of(object: &Value, is_secret: bool) -> Self {
        let under = |field: &str, is_encoded: bool| {
            let values = object[field].as_object().into_iter().flatten();
            values.filter_map(move |(key, value)| {
                let text = value.as_str().or(value.is_null().then_some(""))?;
                let decoded = || BASE64_STANDARD.decode(text.replace(['\r', '\n'], "")).ok();
                Some((key.clone(), if is_encoded { decoded()? } else { text.into() }))
            })
        };
        under("data", is_secret).chain(under("binaryData", true)).chain(under("stringData", false)).collect()
    }

    pub fn get(&self, name: &str) -> Option<&[u8]> {
        self.0.get(name).map(Vec::as_slice)
    }

    /// A one-line value, without the line break that editors add.
    pub fn line(&self, name: &str) -> Option<String> {
        self.get(name).map(|value| String::from_utf8_lossy(value).trim_end_matches(['\r', '\n']).to_owned())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &[u8])> {
        self.0.iter().map(|(name, value)| (name.as_str(), value.as_slice()))
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.iter().flat_map(|(name, value)| [name.as_bytes(), value]))
    }
}

impl FromIterator<(String, Vec<u8>)> for SecretData {
    fn from_iter<T: IntoIterator<Item = (String, Vec<u8>)>>(pairs: T) -> Self {
        Self(pairs.into_iter().collect())
    }
}

impl fmt::Debug for SecretData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.0.keys()).finish()
    }
}
