//! Which values of a decrypted file are to be masked.

use super::format::Format;
use crate::model::yaml;
use crate::render::secrets;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

/// Adds to `found` what `plain` shows and `sealed` hides.
pub fn note(format: Format, sealed: &str, plain: &[u8], found: &mut Vec<String>) {
    if let Format::Yaml | Format::Json = format
        && let (Ok(sealed), Ok(plain)) = (yaml::values(sealed.as_bytes()), yaml::values(plain))
    {
        for ((_, sealed), (_, plain)) in sealed.into_iter().zip(plain) {
            note_encrypted(&sealed, &without_identity(plain), found);
        }
        return;
    }
    if str::from_utf8(plain).is_err() {
        // The redactor finds the bytes behind this in any encoding.
        found.push(BASE64_STANDARD.encode(plain));
    }
    let text = String::from_utf8_lossy(plain);
    secrets::add(found, &text);
    match format {
        Format::Dotenv | Format::Ini => {
            text.lines().filter_map(|line| line.split_once('=')).for_each(|(_, value)| note_value(value, found));
        }
        _ => note_parts(&from_utf16(plain).map_or(text, Into::into), found),
    }
}

/// The text of a file that starts with UTF-16's byte order mark, as PowerShell writes it.
pub fn from_utf16(content: &[u8]) -> Option<String> {
    let (unit, rest): (fn([u8; 2]) -> u16, _) = match content {
        [0xff, 0xfe, rest @ ..] => (u16::from_le_bytes, rest),
        [0xfe, 0xff, rest @ ..] => (u16::from_be_bytes, rest),
        _ => return None,
    };
    Some(String::from_utf16_lossy(&rest.as_chunks().0.iter().copied().map(unit).collect::<Vec<_>>()))
}

/// Nothing says how kustomize or a template will parse a file that was encrypted whole, so each reading counts.
fn note_parts(text: &str, found: &mut Vec<String>) {
    let mut documents = yaml::values(text.as_bytes()).unwrap_or_default();
    documents.retain(|(_, document)| document.is_object() || document.is_array());
    let is_yaml = !documents.is_empty();
    documents.into_iter().for_each(|(_, document)| secrets::add_all(found, &without_identity(document)));
    for line in text.lines().map(str::trim) {
        // A file of variables may pass for YAML, but an equals sign inside a YAML value assigns nothing.
        let is_name = |name: &str| !is_yaml || !(name.contains(": ") || name.starts_with("- "));
        if let Some((_, value)) = line.split_once('=').filter(|(name, _)| is_name(name)) {
            note_value(value, found);
        }
        // A template is YAML only once it has been rendered.
        match line.split_once(": ") {
            _ if is_yaml => {}
            Some(("apiVersion" | "kind", _)) => {}
            Some((_, value)) => note_value(value, found),
            None => line.strip_prefix("- ").into_iter().for_each(|item| note_value(item, found)),
        }
    }
}

/// Some readers keep a value's quotes and the comment after it, and some do not.
fn note_value(value: &str, found: &mut Vec<String>) {
    let value = value.trim();
    let quoted = ['"', '\''].into_iter().find_map(|quote| value.strip_prefix(quote)?.rsplit_once(quote));
    secrets::add(found, value);
    if let Some((bare, _)) = quoted.or_else(|| value.split_once(" #")) {
        secrets::add(found, bare);
    }
}

/// Even if the whole file is encrypted, reports have to name its objects.
fn without_identity(mut document: Value) -> Value {
    if !document["kind"].is_string() || !document["apiVersion"].is_string() {
        return document;
    }
    if document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
        && let Some(Value::Array(items)) = document.get_mut("items")
    {
        items.iter_mut().for_each(|item| *item = without_identity(item.take()));
    }
    for identity in ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"] {
        document.pointer_mut(identity).map(Value::take);
    }
    document
}

fn note_encrypted(sealed: &Value, plain: &Value, found: &mut Vec<String>) {
    match (sealed, plain) {
        (Value::Object(sealed), Value::Object(plain)) => {
            plain.iter().for_each(|(key, plain)| note_encrypted(sealed.get(key).unwrap_or(&Value::Null), plain, found));
        }
        (Value::Array(sealed), Value::Array(plain)) if sealed.len() == plain.len() => {
            sealed.iter().zip(plain).for_each(|(sealed, plain)| note_encrypted(sealed, plain, found));
        }
        _ if sealed == plain => {}
        _ => secrets::add_all(found, plain),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn masked(plain: &[u8], text: &str) -> String {
        let mut found = Vec::new();
        note(Format::Binary, "", plain, &mut found);
        secrets::redactor(&found).mask(text)
    }

    #[test]
    fn a_value_of_a_file_that_was_encrypted_whole_is_masked_however_the_file_is_parsed() {
        for plain in [
            "A=hunter2\r\n",
            "A=hunter2\n# b: c\n",
            "export A=\"hunter2\" # old\n",
            "[db]\nword = 'hunter2'\n",
            "{\"a\": [\"hunter\\u0032\"]}",
            "a: {b: hunter2}\n",
            "kind: hunter2\n",
            "{{- if .Values.on }}\nword: hunter2 # old\n{{- end }}\n",
        ] {
            assert_eq!(masked(plain.as_bytes(), "<hunter2>"), "<***>", "{plain}");
        }
        let wide: Vec<u8> = "\u{feff}a: hunter2\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        assert_eq!(masked(&wide, "<hunter2>"), "<***>");
    }

    #[test]
    fn the_objects_of_a_list_keep_their_names() {
        let list =
            "{apiVersion: v1, kind: List, items: [{apiVersion: v1, kind: Secret, metadata: {name: login}, a: word}]}";
        assert_eq!(masked(list.as_bytes(), "Secret/login word"), "Secret/login ***");
    }
}
