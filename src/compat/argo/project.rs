//! Checks an Application's AppProject. A Sync has no project, so any restriction becomes a blocking note.

use crate::api::sync::SyncSpec;
use crate::compat::converted::Choices;
use crate::compat::settings::{Found, Settings};
use serde_json::Value;

const LIMIT: &str = "the project's limits no longer apply; set serviceAccountName to limit the Sync";

/// Returns the project's settings, which hold the notes on it.
pub fn check<'a>(
    argo: &mut Settings,
    all: &'a [Found],
    _choices: &Choices,
    _spec: &mut SyncSpec,
) -> Option<Settings<'a>> {
    let name = argo.text("project").unwrap_or("default");
    let Some(found) = all.iter().find(|it| it.id.is("argoproj.io", "AppProject") && it.id.name == name) else {
        if name != "default" {
            argo.block(
                "project",
                "the AppProject was not found, and may set windows, signers or limits; pass its file",
            );
        }
        return None;
    };
    let mut project = Settings::of(found);
    ["description", "roles", "orphanedResources", "sourceNamespaces"].iter().for_each(|field| project.discard(field));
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
    project.refuse("syncWindows", "copy those that concern this Application to the Sync's windows");
    for field in ["signatureKeys", "sourceIntegrity"] {
        project.refuse(field, "put the public keys in a Secret, and name it in source.verify");
    }
    Some(project)
}

fn allows_all(entry: &Value) -> bool {
    match entry {
        Value::Object(fields) => fields.len() > 1 && fields.values().all(|pattern| pattern == "*"),
        pattern => pattern == "*",
    }
}
