//! Reads an encrypted file without its key. A placeholder changes exactly when its ciphertext does.

use super::format::Format;
use crate::model::error::first_few;
use crate::model::placeholder::{self, Unread};
use crate::model::{Digest, yaml};
use crate::render::ciphertext::MARK;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;
use std::collections::BTreeMap;

/// The annotations under these domains are parsed, and a placeholder would be refused in them.
const DEPLOYERS: [&str; 5] = ["espalier.dev/", "argoproj.io/", "fluxcd.io/", "helm.sh/", "config.kubernetes.io/"];

/// The file with a placeholder for each encrypted value.
pub fn stand_in(file: &str, format: Format, sealed: &str) -> (Vec<u8>, Unread) {
    let mut reader = Reader { file, values: BTreeMap::new(), objects: Vec::new() };
    let documents = || yaml::values(sealed.as_bytes()).unwrap_or_default().into_iter().map(|(_, document)| document);
    let plain = match format {
        Format::Yaml => {
            documents().map(|it| yaml::to_yaml(&reader.document(it))).collect::<Vec<_>>().join("---\n").into()
        }
        Format::Json => documents().map(|it| reader.document(it).to_string()).collect::<String>().into(),
        Format::Dotenv | Format::Ini => reader.lines(format, sealed).into(),
        Format::Binary => {
            let whole: String = documents().map(|document| document["data"].to_string()).collect();
            reader.values.insert("the whole file".into(), Digest::of([&whole]));
            placeholder::file(placeholder::text(whole).as_bytes())
        }
    };
    let what = match first_few(&reader.objects, 10) {
        objects if objects.is_empty() => "its values".into(),
        objects => format!("the values of {objects}"),
    };
    let warning = format!("{file} is encrypted, so placeholders stand for {what}");
    (plain, Unread { name: file.into(), warning, values: reader.values })
}

struct Reader<'a> {
    file: &'a str,
    values: BTreeMap<String, Digest>,
    /// The kind and name of each object so far.
    objects: Vec<String>,
}

impl Reader<'_> {
    fn document(&mut self, mut document: Value) -> Value {
        document.as_object_mut().map(|fields| fields.remove("sops"));
        let is_object = ["apiVersion", "kind"].iter().all(|field| document[field].is_string());
        if is_object && document["metadata"].is_object() && !document["items"].is_array() {
            self.object(&mut document);
        } else if is_object && let Value::Array(items) = &mut document["items"] {
            items.retain(|item| !is_comment(item));
            items.iter_mut().for_each(|item| *item = self.document(item.take()));
            if is_sealed(&document["kind"]) {
                (document["apiVersion"], document["kind"]) = ("v1".into(), "List".into());
            }
        }
        self.replace(&mut document, "", false);
        document
    }

    /// An object whose identity is encrypted gets one that lasts when the file is encrypted again.
    fn object(&mut self, object: &mut Value) {
        let sealed = object.clone();
        if is_sealed(&sealed["kind"]) || is_sealed(&sealed["apiVersion"]) {
            let (api_version, kind) = match (length(&sealed["apiVersion"]), length(&sealed["kind"])) {
                (2, 6) => ("v1", "Secret"),
                (2, 9) if sealed["spec"].is_null() && !sealed["data"].is_null() => ("v1", "ConfigMap"),
                _ => ("placeholder.invalid/v1", "Encrypted"),
            };
            (object["apiVersion"], object["kind"]) = (api_version.into(), kind.into());
        }
        if let Value::Object(metadata) = &mut object["metadata"] {
            if is_sealed(&sealed["metadata"]["name"]) {
                metadata
                    .insert("name".into(), placeholder::text(format!("{} {}", self.file, self.objects.len())).into());
            }
            metadata.retain(|field, value| field != "namespace" || !is_sealed(value));
            if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
                annotations.retain(|key, value| !is_sealed(value) || !DEPLOYERS.iter().any(|it| key.contains(it)));
            }
        }
        let [kind, name] = [&object["kind"], &object["metadata"]["name"]].map(|it| it.as_str().unwrap_or_default());
        let name = format!("{kind}/{name}");
        let is_secret = kind == "Secret";
        // This notes the values that were dropped, too.
        for (field, mut value) in sealed.as_object().cloned().unwrap_or_default() {
            let key = format!("{name} {field}");
            let is_encoded = field == "binaryData" || field == "data" && is_secret;
            self.replace(&mut value, &key, is_encoded);
            self.replace(&mut object[&field], &key, is_encoded);
        }
        self.objects.push(name);
    }

    fn replace(&mut self, value: &mut Value, key: &str, is_encoded: bool) {
        match value {
            Value::String(text) if text.starts_with(MARK) => {
                self.values.insert(key.into(), Digest::of([&text]));
                *value = typed(text, is_encoded);
            }
            Value::Array(items) => {
                items.retain(|item| !is_comment(item));
                for (index, item) in items.iter_mut().enumerate() {
                    self.replace(item, &format!("{key}[{index}]"), is_encoded);
                }
            }
            Value::Object(fields) => {
                for (name, field) in fields {
                    self.replace(field, format!("{key}.{name}").trim_start_matches('.'), is_encoded);
                }
            }
            _ => {}
        }
    }

    fn lines(&mut self, format: Format, sealed: &str) -> String {
        let mut plain = String::new();
        let mut section = "";
        for line in sealed.lines() {
            if format == Format::Ini && line.starts_with('[') {
                section = line;
            }
            let is_metadata = section == "[sops]" || format == Format::Dotenv && line.starts_with("sops_");
            match line.find(MARK).map(|at| line.split_at(at)) {
                _ if is_metadata => {}
                Some((start, _)) if start.trim_start().starts_with(['#', ';']) => {}
                Some((start, value)) => {
                    let key = format!("{section} {}", start.trim_end_matches([' ', '=']));
                    self.values.insert(key.trim().into(), Digest::of([value]));
                    plain += &format!("{start}{}\n", placeholder::text(value));
                }
                None => plain += &format!("{line}\n"),
            }
        }
        plain
    }
}

/// A placeholder of the type that sops has recorded. A boolean or a time has no room to show a change.
fn typed(sealed: &str, is_encoded: bool) -> Value {
    // Valid as a port.
    let number = 10_000 + (Digest::of([sealed]).number() % 50_000) as u32;
    match sealed.rsplit_once(",type:").map(|(_, kind)| kind) {
        _ if is_encoded => BASE64_STANDARD.encode(placeholder::text(sealed)).into(),
        Some("int]") => number.into(),
        Some("float]") => (f64::from(number) + 0.5).into(),
        Some("bool]") => false.into(),
        Some("time]") => "2000-01-01T00:00:00Z".into(),
        _ => placeholder::text(sealed).into(),
    }
}

fn is_sealed(value: &Value) -> bool {
    value.as_str().is_some_and(|text| text.starts_with(MARK))
}

/// sops stores a comment in a list as one of its items.
fn is_comment(item: &Value) -> bool {
    is_sealed(item) && item.as_str().is_some_and(|text| text.ends_with(",type:comment]"))
}

/// The length of a text, which encryption does not hide.
fn length(value: &Value) -> usize {
    let text = value.as_str().unwrap_or_default();
    let Some(data) = text.strip_prefix(MARK).and_then(|rest| rest.split(',').next()) else { return text.len() };
    BASE64_STANDARD.decode(data).map_or(0, |bytes| bytes.len())
}
