//! The kinds that a cluster serves.

use super::GroupKind;
use super::id::{join_api_version, split_api_version};
use super::ordering::ordered_by;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

/// One kind at one version.
#[derive(Clone, Debug)]
pub struct ApiResource {
    pub group: String,
    pub version: String,
    pub kind: String,
    pub plural: String,
    pub namespaced: bool,
    pub has_status: bool,
    /// Whether the server persists objects of this kind, unlike reviews and metrics.
    pub stored: bool,
    pub short_names: Vec<String>,
}

ordered_by!(ApiResource: group, version, kind, plural; namespaced, has_status, stored, short_names);

impl ApiResource {
    /// A namespaced resource that is known without discovery.
    pub fn known(group: &str, version: &str, kind: &str, plural: &str) -> Self {
        Self {
            group: group.into(),
            version: version.into(),
            kind: kind.into(),
            plural: plural.into(),
            namespaced: true,
            has_status: false,
            stored: true,
            short_names: Vec::new(),
        }
    }

    pub fn secrets() -> Self {
        Self::known("", "v1", "Secret", "secrets")
    }

    pub fn config_maps() -> Self {
        Self::known("", "v1", "ConfigMap", "configmaps")
    }

    pub fn pods() -> Self {
        Self::known("", "v1", "Pod", "pods")
    }

    pub fn claims() -> Self {
        Self::known("", "v1", "PersistentVolumeClaim", "persistentvolumeclaims")
    }

    pub fn autoscalers() -> Self {
        Self::known("autoscaling", "v2", "HorizontalPodAutoscaler", "horizontalpodautoscalers")
    }

    pub fn events() -> Self {
        Self::known("", "v1", "Event", "events")
    }

    pub fn leases() -> Self {
        Self::known("coordination.k8s.io", "v1", "Lease", "leases")
    }

    pub fn namespaces() -> Self {
        Self { namespaced: false, ..Self::known("", "v1", "Namespace", "namespaces") }
    }

    pub fn deployments() -> Self {
        Self::known("apps", "v1", "Deployment", "deployments")
    }

    pub fn syncs() -> Self {
        Self::known("espalier.dev", "v1alpha1", "Sync", "syncs")
    }

    pub fn sync_sets() -> Self {
        Self::known("espalier.dev", "v1alpha1", "SyncSet", "syncsets")
    }

    pub fn crds() -> Self {
        let crds = Self::known("apiextensions.k8s.io", "v1", "CustomResourceDefinition", "customresourcedefinitions");
        Self { namespaced: false, ..crds }
    }

    pub fn api_version(&self) -> String {
        join_api_version(&self.group, &self.version)
    }

    pub fn group_kind(&self) -> GroupKind {
        GroupKind::new(&self.group, &self.kind)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Discovery {
    /// The preferred version comes first.
    kinds: HashMap<GroupKind, Vec<Arc<ApiResource>>>,
    /// The API versions for which discovery failed.
    unavailable: BTreeSet<String>,
}

impl Discovery {
    pub fn add(&mut self, resource: ApiResource) {
        self.kinds.entry(resource.group_kind()).or_default().push(Arc::new(resource));
    }

    pub fn mark_unavailable(&mut self, group: &str, version: &str) {
        self.unavailable.insert(join_api_version(group, version));
    }

    pub fn is_unavailable(&self, group: &str) -> bool {
        self.unavailable_versions().any(|version| split_api_version(version).0 == group)
    }

    pub fn unavailable_versions(&self) -> impl Iterator<Item = &str> {
        self.unavailable.iter().map(String::as_str)
    }

    pub fn versions(&self, kind: &GroupKind) -> &[Arc<ApiResource>] {
        self.kinds.get(kind).map_or(&[], Vec::as_slice)
    }

    pub fn exact(&self, kind: &GroupKind, version: &str) -> Option<&Arc<ApiResource>> {
        self.versions(kind).iter().find(|resource| resource.version == version)
    }

    /// The kind at `version` if that is still served, else at its preferred version.
    pub fn nearest(&self, kind: &GroupKind, version: &str) -> Option<&Arc<ApiResource>> {
        self.exact(kind, version).or(self.versions(kind).first())
    }

    /// Every kind at its preferred version, in no order.
    pub fn preferred(&self) -> impl Iterator<Item = &Arc<ApiResource>> {
        self.kinds.values().filter_map(|versions| versions.first())
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<ApiResource>> {
        self.kinds.values().flatten()
    }
}
