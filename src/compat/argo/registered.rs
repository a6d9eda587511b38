//! The clusters and repositories that Argo CD's Secrets register, without their credentials.

use crate::compat::settings::Found;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

pub const USUAL_NAMESPACE: &str = "argocd";
pub const OWN_SERVER: &str = "https://kubernetes.default.svc";

#[derive(Clone)]
pub struct Cluster<'a> {
    pub name: String,
    pub server: String,
    pub project: String,
    /// Separated by commas. Empty for all.
    pub namespaces: String,
    /// The Secret's.
    pub metadata: &'a Value,
}

impl Cluster<'_> {
    /// The cluster that Argo CD runs in, which needs no Secret.
    pub fn own() -> Self {
        let (name, server) = ("in-cluster".into(), OWN_SERVER.into());
        Self { name, server, project: String::new(), namespaces: String::new(), metadata: &Value::Null }
    }
}

pub fn clusters<'a>(all: &'a [Found], namespace: &str) -> Vec<Cluster<'a>> {
    let cluster = |secret: &'a Found| {
        let [name, server, project, namespaces] = ["name", "server", "project", "namespaces"].map(|it| key(secret, it));
        Cluster { name, server, project, namespaces, metadata: &secret.body["metadata"] }
    };
    secrets(all, namespace, "cluster").map(cluster).collect()
}

/// The URLs of the repositories that belong to a project.
pub fn repositories_of(all: &[Found], project: &Found) -> Vec<String> {
    let own = secrets(all, &project.id.namespace, "repository").filter(|it| key(it, "project") == project.id.name);
    own.map(|secret| key(secret, "url")).collect()
}

fn secrets<'a>(all: &'a [Found], namespace: &str, kind: &str) -> impl Iterator<Item = &'a Found> {
    all.iter().filter(move |it| {
        it.id.is_secret()
            && it.id.namespace == namespace
            && it.body["metadata"]["labels"]["argocd.argoproj.io/secret-type"] == kind
    })
}

fn key(secret: &Found, name: &str) -> String {
    let decoded = || String::from_utf8(BASE64_STANDARD.decode(secret.body["data"][name].as_str()?.trim()).ok()?).ok();
    secret.body["stringData"][name].as_str().map(String::from).or_else(decoded).unwrap_or_default()
}
