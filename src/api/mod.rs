//! The public documents: Sync and ManagedResource, with their status.

pub mod managed_resource;
pub mod status;
pub mod sync;
