//! The rendered output of one file, kustomization or chart.

use crate::model::chart::RenderedChart;
use crate::model::{Digest, Manifest, Position};
use std::time::Instant;

#[derive(Default)]
pub struct Part {
    pub(super) manifests: Vec<Manifest>,
    pub(super) skipped: Vec<Position>,
    pub(super) warnings: Vec<String>,
    /// The secret values that were used in rendering, for redaction.
    pub(super) secrets: Vec<String>,
    /// Bytes copied for YAML anchors and aliases.
    pub(super) copied: u64,
    /// Bytes added by variables.
    pub(super) substituted: u64,
    /// Set if the part depends on something remote, which can change without a commit.
    pub(super) expires: Option<Instant>,
    pub(super) chart: Option<RenderedChart>,
    /// The result of `basis` before variables were substituted.
    pub(super) unsubstituted: Option<Digest>,
}

impl Part {
    /// See `Rendered::basis`.
    pub(super) fn basis(&self) -> Digest {
        let known = self.unsubstituted.or(self.chart.as_ref().map(|chart| chart.basis));
        known.unwrap_or_else(|| Digest::of(self.manifests.iter().map(Manifest::json)))
    }
}
