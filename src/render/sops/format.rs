//! The formats of a SOPS file, and how to read and replace the keys in its metadata.
//!
//! sops tries whatever a file lists. A KMS key would have it use the machine's cloud identity, which no clean
//! environment hides, and a Vault key would have it call any address. The MAC does not cover the list of keys.

use super::flat;
use crate::model::yaml;
use crate::model::yaml::to_yaml;
use crate::render::ciphertext;
use serde::de::{Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;
use serde_json::{Map, Value, json};
use std::fmt;

type Fields = Map<String, Value>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Format {
    Yaml,
    Json,
    /// Any other content, wrapped in JSON.
    Binary,
    Dotenv,
    Ini,
}

impl Format {
    /// Returns `None` unless `text` is a file that SOPS has encrypted.
    pub fn of(file: &str, text: &str) -> Option<Self> {
        if !text.contains(ciphertext::MARK) {
            return None;
        }
        if text.lines().any(|line| line.starts_with("sops_mac=")) {
            return Some(Self::Dotenv);
        }
        if text.lines().any(|line| line == "[sops]") {
            return Some(Self::Ini);
        }
        let documents = yaml::values(text.as_bytes()).ok()?;
        let (_, sealed) = documents.iter().find(|(_, document)| document.pointer("/sops/mac").is_some())?;
        let only_data = sealed["data"].is_string() && sealed.as_object().is_some_and(|fields| fields.len() == 2);
        Some(match text.trim_start().starts_with('{') {
            false => Self::Yaml,
            true if only_data && !file.to_lowercase().ends_with(".json") => Self::Binary,
            true => Self::Json,
        })
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Yaml => "yaml",
            Self::Json => "json",
            Self::Binary => "binary",
            Self::Dotenv => "dotenv",
            Self::Ini => "ini",
        }
    }

    /// The position and the line of the first document that sops has not encrypted.
    pub fn plain_document(self, text: &str) -> Option<(usize, u32)> {
        let documents = matches!(self, Self::Yaml | Self::Json).then(|| yaml::values(text.as_bytes()).ok())??;
        let at = documents.iter().position(|(_, document)| document.get("sops").is_none())?;
        Some((at, documents[at].0))
    }

    /// Null if the metadata cannot be read.
    pub fn metadata(self, text: &str) -> Value {
        match self {
            Self::Yaml => {
                let documents = yaml::values(text.as_bytes()).unwrap_or_default();
                documents.first().map(|(_, first)| first["sops"].clone()).unwrap_or_default()
            }
            Self::Json | Self::Binary => serde_json::from_str::<Value>(text).unwrap_or_default()["sops"].clone(),
            Self::Dotenv => {
                let pairs = text.lines().filter_map(|line| line.strip_prefix("sops_")?.split_once('='));
                flat::read(pairs.map(|(name, value)| (name, value.to_owned())))
            }
            Self::Ini => flat::read(flat::ini_section(text).into_iter()),
        }
    }

    /// Puts `keys` in the place of all keys. Returns `None` if sops might parse the metadata differently.
    pub fn with_keys(self, text: &str, keys: &Fields) -> Option<String> {
        match self {
            Self::Yaml => yaml_with(text, &replace_keys(&self.metadata(text), keys)),
            Self::Json | Self::Binary => json_with(text, &replace_keys(&self.metadata(text), keys)),
            Self::Dotenv => {
                let stays = |line: &&str| !(line.trim_start().starts_with("sops_") && flat::is_nested(line));
                let added = flat::write(keys)
                    .into_iter()
                    .map(|(name, value)| format!("sops_{name}={}\n", value.replace('\n', "\\n")));
                Some(text.lines().filter(stays).map(|line| format!("{line}\n")).chain(added).collect())
            }
            Self::Ini => ini_with(text, keys),
        }
    }
}

fn replace_keys(metadata: &Value, keys: &Fields) -> Value {
    let stays = |name: &str| {
        matches!(name, "shamir_threshold" | "lastmodified" | "mac" | "mac_only_encrypted" | "version")
            || name.starts_with("encrypted_")
            || name.starts_with("unencrypted_")
    };
    let mut fields = metadata.as_object().cloned().unwrap_or_default();
    fields.retain(|name, _| stays(name));
    fields.extend(keys.clone());
    Value::Object(fields)
}

fn ini_with(text: &str, keys: &Fields) -> Option<String> {
    let mut in_metadata = false;
    let mut in_dropped_value = false;
    let stays = |line: &&str| {
        in_metadata |= line.trim_start().starts_with('[') && line.to_lowercase().contains("sops");
        let drops = in_dropped_value || (in_metadata && flat::is_nested(line));
        in_dropped_value ^= drops && line.matches("\"\"\"").count() == 1;
        !drops
    };
    let left: String = text.split_inclusive('\n').filter(stays).collect();
    let line = |(name, value): (String, String)| Some(format!("{name} = {}\n", flat::ini_value(&value)?));
    let added: String = flat::write(keys).into_iter().map(line).collect::<Option<_>>()?;
    Some(format!("\n{left}").replacen("\n[sops]\n", &format!("\n[sops]\n{added}"), 1))
}

/// Rewrites only the `sops:` block, since the MAC depends on the order of the other values.
fn yaml_with(text: &str, metadata: &Value) -> Option<String> {
    let mut out = String::new();
    let mut in_metadata = false;
    for line in text.split_inclusive('\n') {
        in_metadata &= line.starts_with([' ', '\n']);
        if line.trim_end() == "sops:" {
            in_metadata = true;
            out.push_str(&to_yaml(&json!({"sops": metadata})));
        } else if !in_metadata {
            out.push_str(line);
        }
    }
    // Line breaks that only sops would see, a repeated key or a merge could each hide other metadata.
    let mut certain = !out.contains(['\r', '\u{85}', '\u{2028}', '\u{2029}']);
    yaml::each_document::<yaml::Fault>(out.as_bytes(), |document| {
        certain &= document.repeated_at_top.is_none() && document.repeated_below.is_none();
        let fields = document.value();
        let mut named_sops = fields.as_object().into_iter().flatten().filter(|(name, _)| is_sops(name));
        certain &= named_sops.all(|(_, found)| found == metadata);
        Ok(())
    })
    .ok()?;
    certain.then_some(out)
}

/// Go matches field names without regard to case.
fn is_sops(name: &str) -> bool {
    name.to_uppercase() == "SOPS"
}

fn json_with(text: &str, metadata: &Value) -> Option<String> {
    let mut fields = Vec::new();
    for (name, value) in serde_json::Deserializer::from_str(text).deserialize_map(InOrder).ok()? {
        let value = if is_sops(&name) { metadata.to_string() } else { value.to_string() };
        fields.push(format!("{}: {value}", Value::from(name)));
    }
    Some(format!("{{{}}}", fields.join(", ")))
}

struct InOrder;

impl<'de> Visitor<'de> for InOrder {
    type Value = Vec<(String, &'de RawValue)>;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        std::iter::from_fn(|| map.next_entry().transpose()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_offered_keys_stay_in_any_format() {
        let files = [
            (Format::Yaml, "z: 1\nsops:\n  kms:\n  - arn: cloud\n  age: [{enc: mine}]\n  mac: MAC\n"),
            (Format::Yaml, "z: 1\nsops:\n  key_groups: [{hc_vault: [cloud], age: [mine]}]\n  mac: MAC\n"),
            (
                Format::Json,
                r#"{"z": 1, "sops": {"KMS": ["cloud"], "age": ["mine"], "mac": "MAC"}, "Sops": {"kms": "cloud"}}"#,
            ),
            (Format::Binary, r#"{"data": "z", "sops": {"gcp_kms": ["cloud"], "age": ["mine"], "mac": "MAC"}}"#),
            (Format::Dotenv, "z=1\nsops_kms__list_0__map_arn=cloud\nsops_age__list_0__map_enc=mine\nsops_mac=MAC\n"),
            (
                Format::Ini,
                "z=1\n[sops]\npgp__list_0__map_enc = \"\"\"a\ncloud\n\"\"\"\nage__list_0__map_enc = mine\nmac = MAC\n",
            ),
        ];
        for (format, text) in files {
            let text = text.replace("MAC", "ENC[AES256_GCM,data:x]");
            assert_eq!(Format::of("file", &text), Some(format));
            assert!(format.metadata(&text).to_string().contains("cloud"), "{text}");
            let offered = json!({"age": [{"enc": "new\nkey"}]});
            let left = format.with_keys(&text, offered.as_object().unwrap()).unwrap();
            assert!(left.contains('z') && !left.contains("mine") && !left.contains("cloud"), "{left}");
            assert_eq!(format.metadata(&left)["age"], offered["age"], "{left}");
        }
    }

    #[test]
    fn metadata_that_cannot_be_rewritten_for_certain_is_refused() {
        for text in ["\"sops\": {kms: [cloud], mac: x}\n", "sops: {kms: [cloud]}\n<<: {sops: {mac: x}}\n"] {
            assert_eq!(Format::Yaml.with_keys(text, &Fields::new()), None, "{text}");
        }
    }
}
