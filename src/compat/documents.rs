//! Which documents are Flux's and Argo CD's.

use super::settings::Found;
use crate::model::{GroupKind, SyncError, yaml};
use serde_json::Value;

pub fn is_of_interest(GroupKind { group, kind }: &GroupKind) -> bool {
    group.ends_with(".fluxcd.io")
        || group == "fluxcd.controlplane.io"
        || group == "argoproj.io" && matches!(kind.as_str(), "Application" | "ApplicationSet" | "AppProject")
}

/// Reads the relevant objects in a file. Unlike a sync, ignores other documents, even encrypted or partial ones.
pub fn objects(file: &str, bytes: &[u8], namespace: Option<&str>) -> Result<Vec<Found>, SyncError> {
    let documents = yaml::documents(file, bytes)?.into_iter().flat_map(|(position, mut document)| {
        let items = match document.get_mut("items") {
            Some(Value::Array(items)) => std::mem::take(items),
            _ => vec![document],
        };
        items.into_iter().map(move |item| Found::new(item, Some(position.clone()), namespace))
    });
    Ok(documents.filter(|found| found.is_overlay() || is_of_interest(&found.id.group_kind())).collect())
}
