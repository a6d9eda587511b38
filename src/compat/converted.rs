//! A converted object, and what the conversions from Flux and Argo CD share.

use super::settings::{Found, Note, Settings};
use crate::api::sync::{API_VERSION, KeysRef, NameRef, SyncSpec};
use crate::model::units::DurationSpec;
use serde_json::{Value, json};

#[derive(Default)]
pub struct Choices {
    pub adopt: bool,
    /// The repository for Kustomizations whose GitRepository was not found.
    pub repo: Option<String>,
    pub reference: Option<String>,
}

pub struct Converted<'a> {
    pub from: &'a Found,
    pub spec: SyncSpec,
    pub notes: Vec<Note>,
}

impl Converted<'_> {
    pub fn document(&self) -> Value {
        let metadata = json!({"name": self.from.id.name, "namespace": self.from.id.namespace});
        json!({"apiVersion": API_VERSION, "kind": "Sync", "metadata": metadata, "spec": self.spec})
    }
}

/// The URL at `path`, without a password or token that was written into it.
pub fn public_url(settings: &mut Settings, path: &str) -> Result<String, String> {
    let url = settings.text(path).ok_or_else(|| format!("{} has no spec.{path}", settings.found.id))?;
    Ok(without_login(url, settings, path))
}

pub fn without_login(url: &str, settings: &mut Settings, path: &str) -> String {
    match url.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?))) {
        Some((scheme, (login, rest))) if scheme != "file" && (scheme != "ssh" || login.contains(':')) => {
            settings.remark(path, "the user and password in the URL are left out; supply them as credentials");
            format!("{scheme}://{rest}")
        }
        _ => url.into(),
    }
}

pub fn name_ref(name: &str) -> NameRef {
    NameRef { name: name.into() }
}

pub fn in_secret(name: &str) -> KeysRef {
    KeysRef { dir: None, secret_ref: Some(name_ref(name)) }
}

pub fn span(value: &Value) -> Option<DurationSpec> {
    value.as_str()?.parse().ok()
}
