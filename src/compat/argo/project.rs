//! Holds an Application to its AppProject. An imported Sync has no project, so there a limit is a blocking note.

#[cfg(test)]
mod tests;
mod windows;

use super::registered::{self, Cluster, USUAL_NAMESPACE};
use crate::api::sync::SyncSpec;
use crate::compat::converted::Choices;
use crate::compat::settings::{Found, Settings};
use crate::model::ObjectId;
use crate::model::glob::{Glob, PatternError, alternatives, size_limit};
use crate::model::project::{Destination, Limits, fits, permits_repository};
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::sync::Arc;

const LIMIT: &str = "the project's limits no longer apply; set serviceAccountName to limit the Sync";

/// Returns the project's settings, which hold the notes on it.
pub fn check<'a>(
    argo: &mut Settings,
    all: &'a [Found],
    choices: &Choices,
    spec: &mut SyncSpec,
) -> Option<Settings<'a>> {
    let mut project = Settings::of(find(argo, all, choices)?);
    // These concern Argo CD's users and warnings.
    ["description", "roles", "orphanedResources"].iter().for_each(|field| project.discard(field));
    // A pattern that is too large fits nothing, and so would deny nothing.
    for field in ["sourceNamespaces", "sourceRepos", "destinations", "syncWindows"] {
        if has_large_pattern(project.peek(field)) {
            project.block(field, &format!("a pattern is past the limit of {}; split it into several", size_limit()));
        }
    }
    spec.windows = windows::of(argo, &mut project, choices);
    if choices.is_run {
        enforce(argo, &mut project, all, spec);
    } else {
        note_limits(&mut project);
    }
    Some(project)
}

fn has_large_pattern(value: &Value) -> bool {
    match value {
        Value::String(pattern) => alternatives(pattern, Glob::new).err() == Some(PatternError::TooLarge),
        Value::Array(items) => items.iter().any(has_large_pattern),
        Value::Object(fields) => fields.iter().any(|(key, value)| key != "description" && has_large_pattern(value)),
        _ => false,
    }
}

/// Argo CD reads projects only in its own namespace, which no document states. Where the usual one does not settle it,
/// a namesake is refused, since either might be a tenant's.
fn find<'a>(argo: &mut Settings, all: &'a [Found], choices: &Choices) -> Option<&'a Found> {
    let name = argo.text("project").unwrap_or("default");
    let named = registered::projects(all, name);
    let why = match named.first().copied() {
        None if name == "default" => return None,
        None if choices.is_run => format!("the AppProject {name} is not declared; add it to the repository"),
        None => "the AppProject was not found, and may set windows, signers or limits; pass its file".into(),
        Some(found) => match named.iter().find(|other| other.id.namespace != found.id.namespace) {
            Some(other) if choices.is_run && found.id.namespace != USUAL_NAMESPACE => {
                format!("{} and {} have the same name; keep the one in Argo CD's namespace", found.id, other.id)
            }
            _ => return Some(found),
        },
    };
    argo.block("project", &why);
    None
}

fn enforce(argo: &mut Settings, project: &mut Settings, all: &[Found], spec: &mut SyncSpec) {
    let id = &project.found.id;
    let unlisted = |list: &str| format!("is not among the {list} of {id}; add it there, or use another project");

    let namespaces: Vec<String> = list(project, "sourceNamespaces");
    let namespace = &argo.found.id.namespace;
    if *namespace != id.namespace && !namespaces.iter().any(|pattern| admits_namespace(pattern, namespace)) {
        argo.block("project", &format!("the namespace {namespace} {}", unlisted("sourceNamespaces")));
    }

    let repositories = [list(project, "sourceRepos"), registered::repositories_of(all, project.found)].concat();
    let sources = Some(argo.items("sources")).filter(|it| !it.is_empty()).unwrap_or(vec!["source".into()]);
    for path in sources.iter().map(|source| format!("{source}.repoURL")) {
        if argo.peek(&path).as_str().is_some_and(|url| !permits_repository(&repositories, url)) {
            argo.block(&path, &unlisted("sourceRepos"));
        }
    }

    let clusters = registered::homes(&id.namespace).map(|home| registered::clusters(all, home));
    let cluster = target(argo, &clusters.concat());
    let own = clusters[0].iter().filter(|it| it.project == id.name).flat_map(|it| {
        it.namespaces.split(',').map(|namespace| Destination {
            server: it.server.trim_end_matches('/').into(),
            name: String::new(),
            namespace: if it.namespaces.is_empty() { "*" } else { namespace.trim() }.into(),
        })
    });
    let limits = Limits {
        project: id.to_string(),
        namespace: id.namespace.clone(),
        destinations: list(project, "destinations").into_iter().chain(own).collect(),
        server: cluster.server.trim_end_matches('/').into(),
        cluster_name: cluster.name,
        cluster_allowed: list(project, "clusterResourceWhitelist"),
        cluster_denied: list(project, "clusterResourceBlacklist"),
        namespaced_allowed: Some("namespaceResourceWhitelist")
            .filter(|field| !project.peek(field).is_null())
            .map(|field| list(project, field)),
        namespaced_denied: list(project, "namespaceResourceBlacklist"),
    };
    let namespace = argo.peek("destination.namespace").as_str().unwrap_or_default();
    if !limits.permits_namespace(namespace) {
        argo.block("destination", &unlisted("destinations"));
    }
    if project.flag("permitOnlyProjectScopedClusters") == Some(true) && cluster.project != id.name {
        let why = format!("{id} sets permitOnlyProjectScopedClusters; name that project in the cluster's Secret");
        argo.block("destination", &why);
    }
    if let Some(why) = limits.refusal(&ObjectId::of_namespace(namespace)) {
        // Argo CD then syncs into the Namespace if it exists and needs no change, and fails if not.
        spec.create_namespace = false;
        if spec.namespace_metadata.is_some() {
            argo.block("syncPolicy.managedNamespaceMetadata", &format!("the Namespace may not be written: {why}"));
        }
    }
    spec.limits = Some(Arc::new(limits));

    project.refuse("destinationServiceAccounts", "is not supported; remove it, and give the root a serviceAccountName");
    for field in ["signatureKeys", "sourceIntegrity"] {
        project.refuse(field, "is not supported; remove it, and check signatures with the root's source.verify");
    }
}

/// A list that cannot be read is not crossed off, and so is refused.
fn list<T: DeserializeOwned>(project: &mut Settings, field: &str) -> Vec<T> {
    let read = |list: &Value| {
        let mut list = list.clone();
        let maps = list.as_array_mut()?.iter_mut().filter_map(Value::as_object_mut);
        maps.for_each(|fields| fields.retain(|_, value| !value.is_null()));
        serde_json::from_value(list).ok()
    };
    project.take(field, read).unwrap_or_default()
}

/// A pattern between slashes is a regular expression.
fn admits_namespace(pattern: &str, namespace: &str) -> bool {
    match pattern.strip_prefix('/').and_then(|rest| rest.strip_suffix('/')) {
        Some(expression) => regex::Regex::new(expression).is_ok_and(|it| it.is_match(namespace)),
        None => fits(pattern, namespace),
    }
}

/// The destination under both of its names, since a project may allow or deny it by either.
fn target<'a>(argo: &Settings, clusters: &[Cluster<'a>]) -> Cluster<'a> {
    let [server, name] =
        ["destination.server", "destination.name"].map(|it| argo.peek(it).as_str().unwrap_or_default());
    let is_meant = |it: &Cluster| match server {
        "" => it.name == name,
        _ => it.server.trim_end_matches('/') == server.trim_end_matches('/'),
    };
    let known = clusters.iter().cloned().chain([Cluster::own()]).find(is_meant);
    known.unwrap_or(Cluster { server: server.into(), name: name.into(), ..Cluster::own() })
}

fn note_limits(project: &mut Settings) {
    project.discard("sourceNamespaces");
    project.accept("permitOnlyProjectScopedClusters", false);
    // For the first three, an empty list allows nothing.
    for list in ["sourceRepos", "destinations", "clusterResourceWhitelist", "namespaceResourceWhitelist"] {
        let entries = project.peek(list).as_array().map(Vec::as_slice).unwrap_or_default();
        let is_open = entries.iter().any(allows_all) && !project.peek(list).to_string().contains("\"!");
        if !(is_open || entries.is_empty() && list == "namespaceResourceWhitelist") {
            project.block(list, LIMIT);
        }
        project.discard(list);
    }
    for list in ["clusterResourceBlacklist", "namespaceResourceBlacklist", "destinationServiceAccounts"] {
        project.refuse(list, LIMIT);
    }
    for field in ["signatureKeys", "sourceIntegrity"] {
        project.refuse(field, "put the public keys in a Secret, and name it in source.verify");
    }
}

fn allows_all(entry: &Value) -> bool {
    match entry {
        Value::Object(fields) => fields.len() > 1 && fields.values().all(|pattern| pattern == "*"),
        pattern => pattern == "*",
    }
}
