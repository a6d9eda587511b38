//! The public documents: Sync, SyncSet and ManagedResource, with their status.

pub mod generation;
pub mod helm;
pub mod kustomize;
pub mod managed_resource;
pub mod member;
pub mod promotion;
mod reference;
pub mod set;
pub mod source;
pub mod status;
pub mod sync;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
