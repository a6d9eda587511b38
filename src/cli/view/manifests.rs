//! Manifests as `render` shows them, and what it says of the secret values in them.

use super::counted;
use crate::cli::globals::Format;
use crate::cli::terminal::safe_json;
use crate::model::yaml::to_yaml;
use crate::model::{Rendered, placeholder, secret};
use crate::plan::diff;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

const VALUES: [&str; 2] = ["data", "stringData"];

#[derive(Clone, Copy, PartialEq)]
pub enum Masking {
    Nothing,
    /// What was decrypted or read from a Secret. The rest may be applied, where `***` would replace a password.
    KnownValues,
    /// Also every value of a Secret, in output that is only ever read.
    AllSecrets,
}

#[derive(Clone, Copy, Default)]
pub struct Tally {
    /// The objects in which something is masked.
    masked: usize,
    /// The Secrets that show a value which nobody has asked to see.
    pub exposed: usize,
}

impl Masking {
    /// Each manifest as text.
    pub fn texts(self, rendered: &Rendered, format: Format) -> impl Iterator<Item = (String, Tally)> {
        rendered.manifests.iter().map(move |manifest| {
            let plain = manifest.value();
            let mut shown = if self == Self::AllSecrets { with_only_placeholders(&plain) } else { plain.clone() };
            if self != Self::Nothing {
                rendered.redactor.mask_within(&mut shown);
            }
            let text = match format {
                Format::Json if shown == plain => safe_json(manifest.json().into()),
                Format::Json => safe_json(shown.to_string()),
                _ => to_yaml(&shown),
            };
            let is_shown = |(field, key, value): (&str, &String, &Value)| value != "" && shown[field][key] == *value;
            let is_exposed = self == Self::KnownValues && secret::is_meant(&plain) && values(&plain).any(is_shown);
            (text, Tally { masked: usize::from(shown != plain), exposed: usize::from(is_exposed) })
        })
    }
}

impl Tally {
    pub fn add(&mut self, other: Self) {
        self.masked += other.masked;
        self.exposed += other.exposed;
    }

    pub fn warnings(self) -> impl Iterator<Item = String> {
        let objects = counted(self.masked, "object");
        let secrets = counted(self.exposed, "Secret");
        let masked = format!("secret values are masked in {objects}; --show-secrets prints them");
        let exposed =
            format!("values are not masked in {secrets}, as they are not encrypted; --placeholders masks them");
        [(self.masked, masked), (self.exposed, exposed)].into_iter().filter(|(count, _)| *count > 0).map(|(_, it)| it)
    }
}

fn with_only_placeholders(object: &Value) -> Value {
    let Some(mut masked) = diff::without_values(object) else { return object.clone() };
    for (field, key, value) in values(object) {
        let text = value.as_str().unwrap_or_default();
        let is_placeholder = placeholder::is_one(text.as_bytes())
            || BASE64_STANDARD.decode(text).is_ok_and(|bytes| placeholder::is_one(&bytes));
        if let Some(shown) = masked[field].get_mut(key).filter(|_| is_placeholder) {
            shown.clone_from(value);
        }
    }
    masked
}

fn values(secret: &Value) -> impl Iterator<Item = (&'static str, &String, &Value)> {
    let below = move |field| secret[field].as_object().into_iter().flatten().map(move |(key, it)| (field, key, it));
    VALUES.into_iter().flat_map(below)
}
