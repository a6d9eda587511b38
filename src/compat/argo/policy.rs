//! An Application's `syncPolicy`, and its finalizer.

use crate::api::kustomize::CommonMetadata;
use crate::api::sync::{Apply, SyncSpec};
use crate::compat::converted::{Choices, RETRIED};
use crate::compat::settings::Settings;

/// Sync options that change how Argo CD writes and not what it leaves in the cluster, or that are read elsewhere.
///
/// `Replace` leaves the manifest as it is written, which every apply of espalier does. Without `Validate`, Argo CD
/// gets past a field that the cluster does not know, while a pass fails and names it.
const PROCEDURAL: &[&str] = &[
    "ApplyOutOfSyncOnly",
    "ClientSideApplyMigration",
    "CreateNamespace",
    "Delete",
    "FailOnSharedResource",
    "Prune",
    "PruneLast",
    "PrunePropagationPolicy",
    "Replace",
    "RespectIgnoreDifferences",
    "ServerSideApply",
    "SkipDryRunOnMissingResource",
    "Validate",
];

pub fn read(argo: &mut Settings, spec: &mut SyncSpec, choices: &Choices) {
    let finalizers = argo.found.body["metadata"]["finalizers"].as_array().into_iter().flatten();
    let cascades = finalizers.filter_map(|it| it.as_str()).any(|it| it.starts_with("resources-finalizer.argocd."));
    spec.keep_objects = Some(!cascades);

    let [is_enabled, prunes, heals] =
        ["enabled", "prune", "selfHeal"].map(|field| argo.flag(&format!("syncPolicy.automated.{field}")));
    let is_automated = argo.peek("syncPolicy.automated").is_object() && is_enabled != Some(false);
    spec.prune = Some(is_automated && prunes == Some(true));
    spec.apply = match heals {
        _ if !is_automated => Apply::OnRequest,
        Some(true) => Apply::Always,
        _ => Apply::OnChange,
    };
    argo.waive_if_on(
        "syncPolicy.automated.allowEmpty",
        "the deletions that an empty source asks for wait for approval",
    );
    argo.waive("syncPolicy.retry", RETRIED);
    // These are often misplaced, and the API server then drops them.
    for path in ["retry", "syncPolicy.automated.retry", "syncPolicy.preserveResourcesOnDeletion"] {
        argo.waive(path, "Argo CD does not read it there");
    }

    for item in argo.items("syncPolicy.syncOptions") {
        match argo.text(&item) {
            Some("Prune=false") => spec.prune = Some(false),
            Some("Prune=confirm") => spec.max_prune = "0".parse().ok(),
            Some("Delete=false") => spec.keep_objects = Some(true),
            Some("Delete=confirm") if cascades && choices.is_run => {
                argo.block(&item, "Delete=confirm works only as an annotation of each object; move it there");
            }
            Some("Delete=confirm") => {
                spec.keep_objects = Some(true);
                argo.remark(&item, "Delete=confirm became keepObjects");
            }
            // With no destination namespace, Argo CD creates none.
            Some("CreateNamespace=true") => spec.create_namespace = argo.has("destination.namespace"),
            Some("PrunePropagationPolicy=orphan") => {
                argo.block(&item, "a pruned object always takes its dependents along; remove this option");
            }
            Some(option) if option.split_once('=').is_some_and(|(name, _)| PROCEDURAL.contains(&name)) => {}
            // So is `Force`, which Argo CD reads only from an object's annotation.
            Some(_) => argo.remark(&item, "is no option of an Application, so Argo CD ignores it too"),
            None => {}
        }
    }

    let path = "syncPolicy.managedNamespaceMetadata";
    if spec.create_namespace {
        let [labels, annotations] =
            ["labels", "annotations"].map(|field| argo.parse(&format!("{path}.{field}")).unwrap_or_default());
        spec.namespace_metadata =
            Some(CommonMetadata { labels, annotations }).filter(|it| *it != CommonMetadata::default());
    } else {
        argo.waive(path, "Argo CD ignores it without CreateNamespace=true");
    }
}
