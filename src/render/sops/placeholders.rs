//! Reads an encrypted file without its key.

use super::format::Format;
use crate::model::yaml;
use crate::render::ciphertext::MARK;
use serde_json::Value;

/// Valid as base64, as a name and as a label.
const PLACEHOLDER: &str = "placeholder0";

/// The file with a placeholder for each encrypted value.
pub fn stand_in(format: Format, sealed: &str) -> Vec<u8> {
    if !matches!(format, Format::Yaml | Format::Json) {
        return Vec::new();
    }
    let documents = yaml::values(sealed.as_bytes()).unwrap_or_default().into_iter().map(|(_, mut document)| {
        document.as_object_mut().map(|fields| fields.remove("sops"));
        replace(&mut document);
        yaml::to_yaml(&document)
    });
    documents.collect::<Vec<_>>().join("---\n").into()
}

fn replace(value: &mut Value) {
    match value {
        Value::String(text) if text.starts_with(MARK) => *text = PLACEHOLDER.into(),
        Value::Array(items) => items.iter_mut().for_each(replace),
        Value::Object(fields) => fields.values_mut().for_each(replace),
        _ => {}
    }
}
