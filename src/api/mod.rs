//! The public documents: Sync and ManagedResource, with their status.

pub mod helm;
pub mod kustomize;
pub mod managed_resource;
pub mod member;
mod reference;
pub mod source;
pub mod status;
pub mod sync;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
