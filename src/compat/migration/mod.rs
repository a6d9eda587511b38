//! What `migrate` knows of Flux and Argo CD: what stops their documents, and how they mark their objects.

mod marks;
mod phase;
mod stop;
#[cfg(test)]
mod tests;

pub use marks::{Marks, is_applied_by};
pub use phase::{Phase, Reason};
pub use stop::{Record, STOPPED, is_busy, is_halted};

use crate::api::sync::Deployer;
use crate::model::ObjectId;
use crate::model::document::{ARGO, HELM, KUSTOMIZE};
use serde_json::Value;

/// The kinds of the documents that write objects, or other documents.
pub const KINDS: [(&str, &str); 4] =
    [(KUSTOMIZE, "Kustomization"), (HELM, "HelmRelease"), (ARGO, "Application"), (ARGO, "ApplicationSet")];

pub fn tool_of(document: &ObjectId) -> Deployer {
    if document.group == ARGO { Deployer::ArgoCd } else { Deployer::Flux }
}

/// The folder that a Kustomization or an Application applies to its own cluster, and the repository if it names one.
pub fn folder_of<'a>(id: &ObjectId, document: &'a Value) -> Option<(&'a str, Option<String>)> {
    let spec = &document["spec"];
    match id.kind.as_str() {
        "Kustomization" if spec["kubeConfig"].is_null() => Some((spec["path"].as_str().unwrap_or_default(), None)),
        "Application" => {
            let destination = &spec["destination"];
            let server = destination["server"].as_str().unwrap_or_default();
            let is_local = destination["name"] == "in-cluster" || server.starts_with("https://kubernetes.default.svc");
            let source = match spec["sources"].as_array().map(Vec::as_slice) {
                None | Some([]) => &spec["source"],
                Some([only]) => only,
                Some(_) => return None,
            };
            let repository = source["repoURL"].as_str().map(super::argo::repository_url);
            is_local.then(|| (source["path"].as_str().unwrap_or_default(), repository))
        }
        _ => None,
    }
}
