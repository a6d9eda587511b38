//! The objects that a Sync with `expand` does not simply apply.

use super::{GroupKind, ObjectId, Position};
use serde_json::Value;

pub const KUSTOMIZE: &str = "kustomize.toolkit.fluxcd.io";
pub const HELM: &str = "helm.toolkit.fluxcd.io";
pub const ARGO: &str = "argoproj.io";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Treatment {
    Apply,
    /// It describes a child, or a child's source, limits or target.
    Run,
    /// It is for a controller of Flux or Argo CD, which the cluster need not have.
    ApplyIfServed,
    /// It would make documents for the old tool to run.
    Skip,
}

impl Treatment {
    pub fn of(GroupKind { group, kind }: &GroupKind) -> Self {
        match (group.as_str(), kind.as_str()) {
            ("espalier.dev", "Sync" | "SyncSet")
            | (KUSTOMIZE, "Kustomization")
            | (HELM, "HelmRelease")
            | ("source.toolkit.fluxcd.io", "GitRepository" | "OCIRepository" | "HelmRepository" | "HelmChart")
            | ("source.extensions.fluxcd.io", "ArtifactGenerator")
            | (ARGO, "Application" | "ApplicationSet" | "AppProject") => Self::Run,
            ("fluxcd.controlplane.io", "FluxInstance") => Self::Skip,
            ("fluxcd.controlplane.io" | "argocd-image-updater.argoproj.io", _) => Self::ApplyIfServed,
            _ if group.ends_with(".fluxcd.io") => Self::ApplyIfServed,
            _ => Self::Apply,
        }
    }
}

/// An object that is run.
#[derive(Clone, PartialEq)]
pub struct Document {
    pub id: ObjectId,
    pub position: Position,
    /// As it was rendered, with its namespace filled in.
    pub body: Value,
    /// Its place among the parent's waves. One that is a hook comes before or after all of them.
    pub order: i64,
    /// Whether an annotation asks to leave it alone.
    pub is_ignored: bool,
    /// Whether an annotation asks that it stays when it leaves the source.
    pub is_kept: bool,
    /// Whether an annotation asks that it stays when its parent is deleted.
    pub outlives_parent: bool,
}
