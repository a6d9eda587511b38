//! OCI registries, for artifacts and charts alike.

pub mod cosign;
mod layout;
mod login;
mod remote;
mod repository;

pub use repository::{Repository, is_tag};
