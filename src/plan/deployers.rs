//! Recognising an object that another deployer manages.

use super::directives;
use crate::model::owner::{GARDENER_ORIGIN, SYNC_ORIGIN};
use crate::model::{Meta, ObjectId, Policy, child_name, mention};

pub const ARGO_INSTANCE: &str = "app.kubernetes.io/instance";

pub struct OtherOwner {
    /// Such as "Flux Kustomization flux-system/apps".
    pub name: String,
    /// How to make that owner release the object without deleting it.
    pub release: &'static str,
}

/// The field managers whose fields are taken over along with an object.
pub const MANAGERS: [&str; 8] = [
    "kustomize-controller",
    "helm-controller",
    "helm",
    "argocd-controller",
    "argocd-application-controller",
    "kapp",
    "configsync.gke.io",
    "gardener-resource-manager",
];

/// The labels and annotations by which those deployers know their objects.
pub const MARKS: [&str; 22] = [
    "kustomize.toolkit.fluxcd.io/name",
    "kustomize.toolkit.fluxcd.io/namespace",
    "helm.toolkit.fluxcd.io/name",
    "helm.toolkit.fluxcd.io/namespace",
    "meta.helm.sh/release-name",
    "meta.helm.sh/release-namespace",
    "argocd.argoproj.io/tracking-id",
    "argocd.argoproj.io/installation-id",
    "kapp.k14s.io/app",
    "kapp.k14s.io/association",
    "kapp.k14s.io/identity",
    "kapp.k14s.io/original",
    "kapp.k14s.io/original-diff-md5",
    "configmanagement.gke.io/managed",
    "configsync.gke.io/manager",
    "configsync.gke.io/resource-id",
    "config.k8s.io/owning-inventory",
    "applyset.kubernetes.io/part-of",
    "resources.gardener.cloud/origin",
    "resources.gardener.cloud/description",
    "resources.gardener.cloud/managed-by",
    SYNC_ORIGIN,
];

pub fn other_owner(id: &ObjectId, live: &Meta) -> Option<OtherOwner> {
    let found = |name: String, release| Some(OtherOwner { name, release });
    let flux = |tool: &str| {
        let label = |part| live.label(&format!("{tool}.toolkit.fluxcd.io/{part}"));
        Some(format!("{}/{}", label("namespace").unwrap_or_default(), label("name")?))
    };
    if let Some(origin) = live.annotation(SYNC_ORIGIN) {
        found(mention::of(origin), "take it out of that Sync, with the annotation espalier.dev/mode: ignore")
    } else if let Some(origin) = live.annotation(GARDENER_ORIGIN) {
        found(format!("ManagedResource {origin}"), "set resources.gardener.cloud/mode: Ignore on its manifest there")
    } else if let Some(release) = flux("helm") {
        let steps = "commit suspend: true to the HelmRelease (remove it and its sh.helm.release.v1.* Secrets only after the adoption)";
        found(format!("Flux HelmRelease {release}"), steps)
    } else if let Some(kustomization) = flux("kustomize") {
        found(
            format!("Flux Kustomization {kustomization}"),
            "set prune: false and deletionPolicy: Orphan on it, then delete it",
        )
    } else if let Some(application) = argo_application(id, live) {
        let steps = "stop its automated sync, remove its resources-finalizer, then delete the Application";
        found(format!("Argo CD Application {application}"), steps)
    } else if let Some(release) = live.annotation("meta.helm.sh/release-name") {
        let steps = "stop upgrading it (never helm uninstall; delete its sh.helm.release.v1.* Secrets afterwards)";
        found(format!("Helm release {release}"), steps)
    } else if let Some(app) = live.label("kapp.k14s.io/app") {
        found(format!("kapp app {app}"), "stop deploying the app and delete its ConfigMap (never kapp delete)")
    } else if live.annotation("configmanagement.gke.io/managed") == Some("enabled") {
        let steps =
            "set configsync.gke.io/deletion-propagation-policy: Orphan on its RootSync or RepoSync, then delete that";
        found(format!("Config Sync {}", live.annotation("configsync.gke.io/manager").unwrap_or_default()), steps)
    } else {
        None
    }
}

/// Whether the object's marks name only the document or Helm release that the Sync is named after.
pub fn is_only_of_namesake(id: &ObjectId, live: &Meta, policy: &Policy) -> bool {
    let sync = &policy.owner;
    let name = sync.name.strip_prefix("helmrelease.").unwrap_or(&sync.name);
    let document = |kind: &str| child_name::document(&sync.name, kind);
    let is_child_for =
        |kind, other: &str, namespace: Option<&str>| namespace.is_some_and(|it| document(kind) == Some((it, other)));
    let is_namesake = |kind, other: &str, namespace: Option<&str>| {
        other == name && namespace.is_some_and(|it| it == sync.namespace || it == policy.default_namespace)
            || is_child_for(kind, other, namespace)
    };
    let release = match live.label("helm.toolkit.fluxcd.io/name") {
        Some(other) => Some(is_namesake("helmrelease", other, live.label("helm.toolkit.fluxcd.io/namespace"))),
        None => (live.annotation("meta.helm.sh/release-name"))
            .map(|other| is_namesake("helmrelease", other, live.annotation("meta.helm.sh/release-namespace"))),
    };
    // Argo CD writes NAMESPACE_NAME for an Application outside its own namespace.
    let application = argo_application(id, live).map(|other| match other.split_once('_') {
        Some((namespace, other)) => is_namesake("application", other, Some(namespace)),
        None => other == sync.name || document("application").is_some_and(|(_, name)| name == other),
    });
    let kustomization = (live.label("kustomize.toolkit.fluxcd.io/name"))
        .map(|other| is_child_for("kustomization", other, live.label("kustomize.toolkit.fluxcd.io/namespace")));
    // A tool that applies over an object leaves the earlier marks on it.
    let has_other_marks = [SYNC_ORIGIN, GARDENER_ORIGIN, "configmanagement.gke.io/managed"]
        .iter()
        .any(|key| live.annotation(key).is_some())
        || live.label("kapp.k14s.io/app").is_some();
    !has_other_marks && [release, application, kustomization].into_iter().flatten().eq([true])
}

/// Whether a Helm release made the object, and no Sync has taken it over.
pub fn is_helms(live: &Meta) -> bool {
    let is_released = live.annotation("meta.helm.sh/release-name").or(live.label("helm.toolkit.fluxcd.io/name"));
    is_released.is_some() && live.annotation(SYNC_ORIGIN).is_none()
}

/// A tracking id counts only on the object that it names, and the instance label only beside Argo CD's own fields.
pub fn argo_application<'a>(id: &ObjectId, live: &'a Meta) -> Option<&'a str> {
    let tracked = live.annotation("argocd.argoproj.io/tracking-id").and_then(|tracking| {
        let (application, rest) = tracking.split_once(':')?;
        let (namespace, name) = rest.strip_prefix(&format!("{}/{}:", id.group, id.kind))?.split_once('/')?;
        (name == id.name && (id.namespace.is_empty() || namespace == id.namespace)).then_some(application)
    });
    let has_its_fields = live.managed_fields.iter().any(|managed| managed.manager.starts_with("argocd-"));
    tracked.or(live.label(ARGO_INSTANCE).filter(|_| has_its_fields))
}

pub fn is_ours(live: &Meta, policy: &Policy) -> bool {
    match live.annotation(policy.origin_key()) {
        Some(origin) => origin == policy.origin(),
        // Gardener sets no origin on an object that it ignores, but still prunes it.
        None => directives::is_ignored_by_gardener(live, policy) && live.annotation(SYNC_ORIGIN).is_none(),
    }
}
