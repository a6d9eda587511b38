//! The projects, clusters and repositories that Argo CD knows of, without their credentials.

use crate::compat::settings::Found;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

pub const USUAL_NAMESPACE: &str = "argocd";
pub const OWN_NAME: &str = "in-cluster";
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
        let name = OWN_NAME.into();
        let server = OWN_SERVER.into();
        Self { name, server, project: String::new(), namespaces: String::new(), metadata: &Value::Null }
    }
}

/// The AppProjects of one name, with the one in the usual namespace first.
pub fn projects<'a>(all: &'a [Found], name: &str) -> Vec<&'a Found> {
    let mut named: Vec<_> =
        all.iter().filter(|it| it.id.is("argoproj.io", "AppProject") && it.id.name == name).collect();
    named.sort_by_key(|it| it.id.namespace != USUAL_NAMESPACE);
    named
}

/// Where Secrets are looked for, in order, if `likely` is taken for Argo CD's namespace.
pub fn homes(likely: &str) -> [&str; 2] {
    [likely, USUAL_NAMESPACE]
}

pub fn clusters<'a>(all: &'a [Found], namespace: &str) -> Vec<Cluster<'a>> {
    let cluster = |secret: &'a Found| {
        let [name, server, project, namespaces] =
            ["name", "server", "project", "namespaces"].map(|it| key(secret, it).unwrap_or_default());
        Cluster { name, server, project, namespaces, metadata: &secret.body["metadata"] }
    };
    secrets(all, namespace, "cluster").map(cluster).collect()
}

/// The URLs of the repositories that belong to a project.
pub fn repositories_of(all: &[Found], project: &Found) -> Vec<String> {
    let own = secrets(all, &project.id.namespace, "repository")
        .filter(|it| key(it, "project").as_ref() == Some(&project.id.name));
    own.filter_map(|secret| key(secret, "url")).collect()
}

fn secrets<'a>(all: &'a [Found], namespace: &str, kind: &str) -> impl Iterator<Item = &'a Found> {
    all.iter().filter(move |it| it.id.is_secret() && it.id.namespace == namespace && is_of_type(it, kind))
}

pub fn is_of_type(secret: &Found, kind: &str) -> bool {
    secret.body["metadata"]["labels"]["argocd.argoproj.io/secret-type"] == kind
}

pub fn key(secret: &Found, name: &str) -> Option<String> {
    let decoded = || {
        let encoded = secret.body["data"][name].as_str()?.replace(['\r', '\n'], "");
        String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok()
    };
    let text = secret.body["stringData"][name].as_str().map(String::from).or_else(decoded)?;
    Some(text.trim().to_owned()).filter(|text| !text.is_empty())
}
