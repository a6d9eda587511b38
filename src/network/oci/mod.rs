//! OCI registries, for artifacts and charts alike.

pub mod cosign;
mod layout;
mod login;
mod remote;
mod repository;

pub use repository::{Repository, is_tag};

/// The media type of a Helm chart's archive.
pub const CHART_LAYER: &str = "application/vnd.cncf.helm.chart.content.v1.tar+gzip";
