//! The rendered output of one file, kustomization or chart.

use crate::model::chart::RenderedChart;
use crate::model::placeholder::{EncryptedFile, Unread};
use crate::model::{ChartPart, Digest, Manifest, Position};
use std::time::Instant;

#[derive(Default)]
pub struct Part {
    pub(super) manifests: Vec<Manifest>,
    pub(super) skipped: Vec<Position>,
    pub(super) warnings: Vec<String>,
    /// The secret values that were used in rendering, for redaction.
    pub(super) secrets: Vec<String>,
    /// What placeholders stand for.
    pub(super) unread: Vec<Unread>,
    pub(super) encrypted: Vec<EncryptedFile>,
    /// Bytes copied for YAML anchors and aliases.
    pub(super) copied: u64,
    /// Bytes added by variables.
    pub(super) substituted: u64,
    /// Set if the part depends on something remote, which can change without a commit.
    pub(super) expires: Option<Instant>,
    /// Set if the same files and options may give another part, as when something is downloaded.
    pub(super) may_vary: bool,
    /// Whether kustomize has built it.
    pub(super) is_built: bool,
    /// The charts that `ChartPart::Templates` counts in `manifests`.
    pub(super) charts: Vec<RenderedChart>,
    /// The result of `basis` before variables were substituted.
    pub(super) unsubstituted: Option<Digest>,
}

impl Part {
    /// See `Rendered::basis`.
    pub(super) fn basis(&self) -> Digest {
        self.unsubstituted.unwrap_or_else(|| match &self.charts[..] {
            [] => Digest::of(self.manifests.iter().map(Manifest::json)),
            [only] => only.basis,
            several => Digest::of(several.iter().map(|chart| chart.basis)),
        })
    }

    /// See `ChartRelease::manifests`.
    pub(super) fn digest_of_chart(&self, index: usize) -> Digest {
        let name = |manifest: &Manifest| manifest.value()["metadata"]["name"].take();
        // An object of crds/ does not say whose it is, which matters only if there are several charts.
        let own_crds: Option<Vec<_>> = self.charts.get(index).filter(|_| self.charts.len() > 1).map(|chart| {
            chart.output.manifests.iter().filter(|it| it.chart == Some(ChartPart::Crds)).map(name).collect()
        });
        let is_own = |manifest: &&Manifest| match manifest.chart {
            Some(ChartPart::Templates(at)) => at as usize == index,
            Some(ChartPart::Crds) => own_crds.as_ref().is_none_or(|names| names.contains(&name(manifest))),
            None => false,
        };
        Digest::of(self.manifests.iter().filter(is_own).map(Manifest::json))
    }
}
