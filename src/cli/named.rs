//! An owner's name as it is typed.

use super::errors::usage;
use crate::model::owner::OwnerKind;
use crate::model::{Owner, SyncError};
use crate::resolve::config;
use std::str::FromStr;

/// `NAME`, or `mr/NAME` for a ManagedResource.
#[derive(Clone)]
pub struct Named {
    pub(super) kind: OwnerKind,
    pub name: String,
}

impl Named {
    /// Formats an owner's name as it would be typed.
    pub fn shown(owner: &Owner) -> String {
        match owner.kind {
            OwnerKind::Sync => owner.name.clone(),
            OwnerKind::ManagedResource => format!("mr/{}", owner.name),
        }
    }
}

impl FromStr for Named {
    type Err = SyncError;

    fn from_str(text: &str) -> Result<Self, SyncError> {
        let (kind, name) = text.split_once('/').unwrap_or(("sync", text));
        let kind = match kind.to_ascii_lowercase().as_str() {
            "sync" | "syncs" => OwnerKind::Sync,
            "mr" | "managedresource" | "managedresources" => OwnerKind::ManagedResource,
            _ => return Err(usage("give the name alone, and its namespace with -n")),
        };
        Ok(Self { kind, name: config::validate_name(name)? })
    }
}
