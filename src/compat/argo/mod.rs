//! An Argo CD Application as a Sync.

mod kustomize;
mod project;
pub mod secrets;
pub mod sets;
mod source;

use super::converted::{Choices, Converted, RETRIED};
use super::settings::{Found, Settings};
use crate::api::sync::{ClusterRef, IgnoreFields, SyncSpec};
use serde_json::Value;

/// Sync options that ask for what espalier always does.
const USUAL: &[&str] = &[
    "CreateNamespace=false",
    "Delete=true",
    "Force=false",
    "Prune=true",
    "PrunePropagationPolicy=background",
    "PrunePropagationPolicy=foreground",
    "Replace=false",
    "Validate=true",
];
/// Sync options that change how Argo CD works, and not what it leaves in the cluster.
const PROCEDURAL: &[&str] = &[
    "ApplyOutOfSyncOnly",
    "ClientSideApplyMigration",
    "FailOnSharedResource",
    "PruneLast",
    "RespectIgnoreDifferences",
    "ServerSideApply",
    "SkipDryRunOnMissingResource",
];

pub fn application<'a>(found: &'a Found, all: &'a [Found], _choices: &Choices) -> Result<Converted<'a>, String> {
    let mut argo = Settings::of(found);
    let mut spec = SyncSpec::default();
    source::read(&mut argo, &mut spec)?;
    destination(&mut argo, &mut spec);
    policy(&mut argo, &mut spec);
    spec.ignore_fields = argo.items("ignoreDifferences").iter().filter_map(|item| ignored(&mut argo, item)).collect();
    let options = argo.peek("syncPolicy.syncOptions").as_array();
    if !spec.ignore_fields.is_empty() && !options.is_some_and(|it| it.contains(&"RespectIgnoreDifferences=true".into()))
    {
        let message = "without RespectIgnoreDifferences=true, each sync writes these fields, but a Sync never does";
        argo.block("ignoreDifferences", message);
    }
    spec.suspend = found.body["metadata"]["annotations"]["argocd.argoproj.io/skip-reconcile"]
        .as_str()
        .is_some_and(|it| ["true", "t", "1"].contains(&it.to_ascii_lowercase().as_str()));
    let project = project::check(&mut argo, all, _choices, &mut spec);
    argo.waive("info", "has no counterpart");
    argo.waive("revisionHistoryLimit", "the length of the history is fixed");
    Ok(Converted::new(argo, project.into_iter().collect(), spec))
}

fn destination(argo: &mut Settings, spec: &mut SyncSpec) {
    spec.default_namespace = argo.text("destination.namespace").map(String::from);
    if spec.helm.is_some() && spec.default_namespace.is_none() {
        argo.block(
            "destination.namespace",
            "is not set, so the chart would see the Sync's namespace; set defaultNamespace",
        );
    }
    let paths = ["destination.name", "destination.server"];
    if paths.iter().all(|path| argo.peek(path).as_str().is_none_or(str::is_empty)) {
        argo.block("destination", "names no cluster, so the Sync aims at the agent's own");
    }
    for path in paths {
        let Some(cluster) = argo.text(path) else { continue };
        if !matches!(cluster.trim_end_matches('/'), "in-cluster" | "https://kubernetes.default.svc") {
            // With no cluster set, the Sync would target the agent's own.
            spec.cluster = Some(ClusterRef { context: Some(cluster.into()), secret_ref: None });
            argo.block(path, "set cluster.context to a context of the agent's kubeconfig for that cluster");
        }
    }
}

fn policy(argo: &mut Settings, spec: &mut SyncSpec) {
    let finalizers = argo.found.body["metadata"]["finalizers"].as_array().into_iter().flatten();
    let cascades = finalizers.filter_map(|it| it.as_str()).any(|it| it.starts_with("resources-finalizer.argocd."));
    spec.keep_objects = Some(!cascades);
    spec.prune = Some(argo.flag("syncPolicy.automated.prune").unwrap_or(false));

    let is_enabled = argo.flag("syncPolicy.automated.enabled").unwrap_or(true);
    let heals = argo.flag("syncPolicy.automated.selfHeal").unwrap_or(false);
    if !is_enabled || !argo.peek("syncPolicy.automated").is_object() {
        argo.block(
            "syncPolicy",
            "it is synced by hand, but a Sync applies every commit; pin source.ref to choose when",
        );
    } else if !heals {
        argo.block("syncPolicy.automated.selfHeal", "is off, but a Sync always repairs drift, except in ignoreFields");
    }
    argo.accept("syncPolicy.automated.allowEmpty", false);
    argo.waive("syncPolicy.automated.allowEmpty", "the deletions that an empty source asks for wait for approval");
    argo.waive("syncPolicy.retry", RETRIED);
    argo.refuse("syncPolicy.managedNamespaceMetadata", "declare the Namespace in the repository");

    for item in argo.items("syncPolicy.syncOptions") {
        match argo.text(&item) {
            Some("Prune=false") => spec.prune = Some(false),
            Some("Delete=false") => spec.keep_objects = Some(true),
            Some("Prune=confirm") => spec.max_prune = "0".parse().ok(),
            Some("Delete=confirm") => {
                spec.keep_objects = Some(true);
                argo.remark(&item, "Delete=confirm became keepObjects");
            }
            // With no destination namespace, Argo CD creates none.
            Some("CreateNamespace=true") => spec.create_namespace = spec.default_namespace.is_some(),
            Some(option) if option.split_once('=').is_some_and(|(name, _)| PROCEDURAL.contains(&name)) => {}
            Some(option) if !USUAL.contains(&option) => argo.block(&item, &format!("{option} has no counterpart")),
            _ => {}
        }
    }
}

fn ignored(argo: &mut Settings, item: &str) -> Option<IgnoreFields> {
    let [group, kind, namespace, name] =
        ["group", "kind", "namespace", "name"].map(|it| argo.text(&format!("{item}.{it}")));
    argo.refuse(&format!("{item}.jqPathExpressions"), "list the fields as JSON pointers in ignoreFields");
    let [paths, managers]: [Vec<String>; 2] =
        ["jsonPointers", "managedFieldsManagers"].map(|list| argo.parse(&format!("{item}.{list}")).unwrap_or_default());
    if paths.is_empty() && managers.is_empty() {
        return None;
    }
    // No group means the core group.
    let [group, kind, namespace, name] =
        [group.or(Some("")), kind, namespace, name].map(|value| value.filter(|value| *value != "*").map(String::from));
    // Argo CD accepts patterns only for the group and kind, and a rule with no kind matches nothing.
    let text = |field: &str| argo.peek(item).get(field).and_then(Value::as_str).unwrap_or_default();
    let is_pattern = [&group, &kind].into_iter().flatten().any(|value| value.contains(['*', '?', '[', '{']));
    if is_pattern || text("kind").is_empty() || text("name") == "*" || text("namespace") == "*" {
        argo.block(item, "would fit other objects as ignoreFields, which takes no patterns; name each group and kind");
    }
    Some(IgnoreFields { group, kind, namespace, name, paths, managers, only_drift: false })
}
