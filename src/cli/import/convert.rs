//! From the objects that were found to Syncs, and to notes on everything else.

use super::settings::{Found, Note, Settings};
use super::{argo, flux};
use crate::api::sync::{API_VERSION, KeysRef, Mode, NameRef, Sync, SyncSpec};
use crate::resolve::config;
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Default)]
pub struct Choices {
    pub adopt: bool,
    /// For Kustomizations whose GitRepository was not found.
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

#[derive(Default)]
pub struct Import<'a> {
    pub syncs: Vec<Converted<'a>>,
    /// On the objects that gave no Sync.
    pub left_out: Vec<Note>,
}

pub fn convert<'a>(all: &'a [Found], choices: &Choices) -> Import<'a> {
    let mut import = Import::default();
    let mut sources = flux::Sources::new(all, choices);
    let mut taken = BTreeMap::new();
    let mut others = Vec::new();
    for found in all.iter().filter(|found| !found.is_overlay()) {
        let result = match (found.id.group.as_str(), found.id.kind.as_str()) {
            ("kustomize.toolkit.fluxcd.io", "Kustomization") => flux::kustomization(found, &mut sources),
            ("argoproj.io", "Application") => argo::application(found, all),
            _ => {
                others.push(found);
                continue;
            }
        };
        let key = (&found.id.namespace, &found.id.name);
        match (result.and_then(validate), taken.get(&key)) {
            (Err(why), _) => import.left_out.push(found.note(format!("not imported: {why}"))),
            (Ok(_), Some(first)) => import.left_out.push(found.note(format!(
                "not imported: the Sync of this name was made from {first}; import one cluster's files at a time"
            ))),
            (Ok(sync), None) => {
                taken.insert(key, found.position.as_ref().map_or_else(|| found.id.to_string(), ToString::to_string));
                import.syncs.push(sync);
            }
        }
    }
    let unused = others.into_iter().filter(|found| !sources.was_used(found));
    import.left_out.extend(unused.map(|found| found.note(format!("not imported: {}", advice(&found.id.kind)))));
    for sync in &mut import.syncs {
        let namespace = &sync.from.id.namespace;
        for other in &sync.spec.depends_on {
            if !taken.contains_key(&(other.namespace.as_ref().unwrap_or(namespace), &other.name)) {
                let note = sync.from.note(format!("{} is not among these Syncs, and is waited for", other.name));
                sync.notes.push(Note { setting: "spec.dependsOn".into(), ..note });
            }
        }
        sync.spec.adopt = choices.adopt && !sync.notes.iter().any(|note| note.blocking);
        sync.spec.mode = if sync.spec.adopt { Mode::Enforce } else { Mode::Observe };
    }
    import
}

/// What is printed must load as a config.
fn validate(sync: Converted) -> Result<Converted, String> {
    let id = &sync.from.id;
    let settled = Sync { namespace: id.namespace.clone(), name: id.name.clone(), spec: sync.spec.clone() };
    config::validate(&settled).map_err(|problem| format!("in its Sync, {problem}"))?;
    Ok(sync)
}

fn advice(kind: &str) -> &'static str {
    match kind {
        "HelmRelease" => "keep helm-controller running for it, or write a Sync with helm.chart and the same values",
        "ApplicationSet" => "import the Applications that it generates, with --from-cluster",
        "AppProject" => "what it asks of an Application is listed with that one's Sync",
        "GitRepository" => "no Kustomization here uses it",
        "Alert" | "Provider" => "announce a Sync's failures with its notify",
        "Receiver" => "take push webhooks with --webhook-listen",
        _ => "espalier has no counterpart, so keep its controller running if it is still needed",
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
