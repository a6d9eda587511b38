//! An owner's name as it is typed.

use super::errors::usage;
use crate::model::owner::OwnerKind;
use crate::model::{Code, Owner, SyncError, child_name};
use crate::resolve::config;
use std::str::FromStr;

/// `NAME`; `mr/NAME` for a ManagedResource; or the end of a child's name, also after its kind, as in `helmrelease/NAME`.
#[derive(Clone)]
pub struct Named {
    pub(super) kind: OwnerKind,
    /// The kind of a child's document, as its name starts.
    document: Option<&'static str>,
    pub name: String,
}

impl Named {
    /// The owner with this very name, unless the name can only be short for a child's.
    pub fn exact(&self, namespace: &str) -> Option<Owner> {
        self.document.is_none().then(|| Owner { kind: self.kind, namespace: namespace.into(), name: self.name.clone() })
    }

    /// Whether `owner` is a child whose name ends in this one.
    pub fn is_short_for(&self, owner: &Owner) -> bool {
        let Some((document, rest)) = child_name::split_kind(&owner.name) else { return false };
        self.kind == OwnerKind::Sync
            && self.document.is_none_or(|it| it == document)
            && format!(".{rest}").ends_with(&format!(".{}", self.name))
    }

    pub fn no_such_child(&self, namespace: &str) -> SyncError {
        let advice = "`espalier status -A` lists the Syncs";
        SyncError::new(
            Code::NotFound,
            format!("namespace {namespace} has no child of that kind called {}; {advice}", self.name),
        )
    }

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
        let kind = kind.to_ascii_lowercase();
        let document =
            child_name::KINDS.into_iter().find(|(long, short)| kind == *long || kind == *short).map(|(long, _)| long);
        let kind = match kind.as_str() {
            "sync" | "syncs" | "syncset" | "syncsets" => OwnerKind::Sync,
            "mr" | "managedresource" | "managedresources" => OwnerKind::ManagedResource,
            other if document.is_none() => {
                return Err(usage(format!(
                    "{other} is no kind of Sync; give the name alone, and its namespace with -n"
                )));
            }
            _ => OwnerKind::Sync,
        };
        Ok(Self { kind, document, name: config::validate_name(name)? })
    }
}
