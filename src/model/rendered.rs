//! The result of rendering one revision's files.

use super::chart::RenderedChart;
use super::manifest::{Manifest, Position};
use super::{Digest, Redactor};

#[derive(Clone, Debug, Default)]
pub struct Rendered {
    pub manifests: Vec<Manifest>,
    /// Documents passed over for having none of `apiVersion`, `kind` and `metadata`.
    pub skipped: Vec<Position>,
    pub warnings: Vec<String>,
    /// Decrypted or substituted values that must be masked wherever these objects are shown.
    pub redactor: Redactor,
    pub charts: Vec<RenderedChart>,
    /// Like `identity`, but without the variables and `helm.valuesFrom`. `None` if there are neither.
    pub basis: Option<Digest>,
    /// What placeholders stand for.
    pub unread: Vec<super::placeholder::Unread>,
    /// Listed only where placeholders are allowed.
    pub encrypted: Vec<super::placeholder::EncryptedFile>,
    /// Whether a chart is left out, because a comparison has not asked for it.
    pub lacks_a_chart: bool,
    /// Set if they were asked for, and the same inputs are sure to give the same manifests.
    pub inputs: Option<super::render_record::RenderInputs>,
}

impl Rendered {
    /// Adds secret values that the Sync's own settings hold. A file's name has them if its address or path does.
    pub fn conceal(&mut self, secrets: &Redactor) {
        if secrets.is_empty() {
            return;
        }
        self.redactor.merge(secrets);
        let positions = self.manifests.iter_mut().map(|it| &mut it.position).chain(&mut self.skipped);
        let of_charts = self.charts.iter_mut().flat_map(|chart| &mut chart.generating_files);
        for file in positions.map(|it| &mut it.file).chain(of_charts).filter(|file| secrets.is_in(file)) {
            *file = secrets.mask(file).into();
        }
        self.warnings.iter_mut().for_each(|warning| *warning = secrets.mask(warning));
    }

    pub fn digest(&self) -> Digest {
        Digest::of(self.manifests.iter().map(Manifest::json))
    }

    /// A digest that is equal for equivalent renders. A chart counts by its inputs, since its output may vary.
    pub fn identity(&self) -> Digest {
        let plain = self.manifests.iter().filter(|it| it.chart.is_none()).map(|it| it.json().as_bytes());
        Digest::of(plain.chain(self.charts.iter().map(|chart| chart.identity.as_ref())))
    }
}
