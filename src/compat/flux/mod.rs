//! Flux's Kustomizations and HelmReleases as Syncs.

mod actions;
mod alerts;
mod artifact;
mod chart;
mod common;
mod drift;
mod fetching;
mod git;
mod install;
mod kustomization;
mod overlay;
mod paths;
mod registry;
mod release;
mod sources;

pub use install::allows_unset_variables;
pub use kustomization::kustomization;
pub use release::release;
pub use sources::Sources;
