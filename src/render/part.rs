//! What one file, kustomization or chart gives.

use crate::model::chart::RenderedChart;
use crate::model::{Digest, Manifest, Position};
use std::time::Instant;

/// What one file, kustomization or chart declares.
#[derive(Default)]
pub struct Part {
    pub(super) manifests: Vec<Manifest>,
    pub(super) skipped: Vec<Position>,
    pub(super) warnings: Vec<String>,
    /// Secret values that went into it.
    pub(super) secrets: Vec<String>,
    /// Bytes copied for YAML anchors and aliases.
    pub(super) copied: u64,
    /// Bytes added by variables.
    pub(super) substituted: u64,
    /// Set if it depends on something remote, which can change without a commit.
    pub(super) expires: Option<Instant>,
    pub(super) chart: Option<RenderedChart>,
    /// Its `basis`, taken before the variables were filled in.
    pub(super) unsubstituted: Option<Digest>,
}

impl Part {
    /// See `Rendered::basis`.
    pub(super) fn basis(&self) -> Digest {
        let known = self.unsubstituted.or(self.chart.as_ref().map(|chart| chart.basis));
        known.unwrap_or_else(|| Digest::of(self.manifests.iter().map(Manifest::json)))
    }
}
