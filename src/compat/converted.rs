//! A converted object, and what the conversions from Flux and Argo CD share.

use super::settings::{Found, Note, Settings};
use crate::api::sync::{API_VERSION, KeysRef, NameRef, RemoteChart, SyncSpec};
use crate::model::range::Range;
use crate::model::units::DurationSpec;
use serde_json::{Value, json};

/// The note on any setting for retries.
pub const RETRIED: &str = "a failed pass is retried with a growing delay";

#[derive(Default)]
pub struct Choices {
    pub adopt: bool,
    /// Whether the documents are run as children, and not imported. A blocking note then refuses the child, and the
    /// other notes are not shown.
    pub is_run: bool,
    /// The repository for Kustomizations whose source was not found.
    pub repo: Option<String>,
    pub reference: Option<String>,
}

/// What a document means as a Sync. Its `dependsOn` names documents of its own kind, until the Syncs are named.
pub struct Converted<'a> {
    pub from: &'a Found,
    /// The other documents that went into it, such as its source.
    pub uses: Vec<&'a Found>,
    pub name: String,
    pub spec: SyncSpec,
    pub notes: Vec<Note>,
}

impl<'a> Converted<'a> {
    pub fn new(own: Settings<'a>, others: Vec<Settings<'a>>, spec: SyncSpec) -> Self {
        let from = own.found;
        let uses = others.iter().map(|other| other.found).collect();
        let notes = [own].into_iter().chain(others).flat_map(Settings::finish).collect();
        Self { from, uses, name: from.id.name.clone(), spec, notes }
    }

    pub fn document(&self) -> Value {
        let metadata = json!({"name": self.name, "namespace": self.from.id.namespace});
        json!({"apiVersion": API_VERSION, "kind": "Sync", "metadata": metadata, "spec": self.spec})
    }
}

/// The URL at `path`, without a password or token that was written into it. A child is never printed, and keeps it.
pub fn public_url(settings: &mut Settings, path: &str) -> Result<String, String> {
    let url = settings.text(path).ok_or_else(|| format!("{} has no spec.{path}", settings.found.id))?;
    Ok(without_login(url, settings, path))
}

pub fn without_login(url: &str, settings: &mut Settings, path: &str) -> String {
    let (scheme, rest) = url.split_at(scheme_length(url));
    let digest_at = rest.rfind("@sha256:").filter(|_| scheme == "oci://");
    let (address, digest) = rest.split_at(digest_at.unwrap_or(rest.len()));
    let Some((login, place)) = address.rsplit_once('@') else { return url.into() };
    // SSH needs its user's name, also in the form git@host:path.
    let is_ssh_user = matches!(scheme, "ssh://" | "") && !login.contains(':');
    if is_ssh_user || scheme == "file://" || settings.is_run {
        return url.into();
    }
    settings.remark(path, "the user and password in the URL are left out; supply them as credentials");
    format!("{scheme}{place}{digest}")
}

/// The length of a URL's scheme with its `://`, or 0 if it has none.
pub fn scheme_length(url: &str) -> usize {
    let is_scheme = |end: &usize| url[..*end].chars().all(|c| c.is_ascii_alphanumeric() || c == '+');
    url.find("://").filter(is_scheme).map_or(0, |end| end + "://".len())
}

/// The chart whose own address in a registry is `url`.
pub fn chart_at(url: &str, version: &str) -> Result<RemoteChart, String> {
    let parts = url.trim_end_matches('/').strip_prefix("oci://").and_then(|rest| rest.rsplit_once('/'));
    let (repo, name) = parts.ok_or("its chart's address is not of the form oci://HOST/NAME")?;
    let repo = format!("oci://{repo}");
    Ok(RemoteChart { repo, name: name.into(), version: version.into(), credentials: None, verify: None })
}

/// Whether a text such as `2` or `^2.1.0` reads as a range, and not as one whole version.
pub fn is_open_range(text: &str) -> bool {
    Range::parse(text, None).is_some_and(|range| range.admit(text).is_none())
}

pub fn name_ref(name: &str) -> NameRef {
    NameRef::new(name)
}

pub fn in_secret(name: &str) -> KeysRef {
    KeysRef { dir: None, secret_ref: Some(name_ref(name)) }
}

pub fn span(value: &Value) -> Option<DurationSpec> {
    value.as_str()?.parse().ok()
}
