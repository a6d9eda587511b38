//! A chart that has been fetched, unpacked and decrypted, and its release as a part of the source.

use super::inflation::{Flags, Inflation};
use super::inputs::Survey;
use super::output;
use super::overlaid::Overlay;
use super::release::Releaser;
use super::template::Renderer;
use super::values::Opened;
use super::workspace::{ROOT, VALUES};
use crate::model::chart::{ChartRelease, Inputs, OwnObjects, Purpose, RenderedChart};
use crate::model::{Digest, Manifest, SyncError};
use crate::plan::chart::releases;
use crate::render::copy::Copy;
use crate::render::layout::CHART_FILE;
use crate::render::{Options, Part, RenderContext, paths, remote};
use std::sync::Arc;
use std::time::Instant;

pub struct Loaded {
    /// See `ChartRecord::folder`.
    pub(super) folder: String,
    pub(super) copy: Copy,
    pub(super) opened: Opened,
    /// The paths in the copy of the values files that come from Secrets and ConfigMaps.
    pub(super) referred: Vec<String>,
    pub(super) inflation: Option<Inflation>,
    pub(super) options: Options,
    pub(super) warnings: Vec<String>,
    /// See `RenderedChart::pin`.
    pub(super) pin: Option<String>,
    /// Whether a version range chose the chart or one of its dependencies.
    pub(super) has_range: bool,
}

/// The rest of the Sync, as one chart sees it.
#[derive(Clone, Copy)]
pub struct Company<'a> {
    /// The folders of all the Sync's charts.
    pub folders: &'a [String],
    /// What has been rendered before the chart.
    pub beside: &'a [Arc<Part>],
}

impl Loaded {
    pub fn namespace(&self) -> &str {
        &self.options.namespace
    }

    /// The values that were encrypted or came from a Secret.
    pub fn secrets(&self) -> &[String] {
        &self.opened.secret
    }

    /// What an install would render. It stands in for the release where only the shape of the objects matters.
    pub fn draft(&self, ctx: &RenderContext, company: Company) -> Result<Vec<Manifest>, SyncError> {
        let ctx = RenderContext { options: &self.options, ..*ctx };
        let survey = Survey::of(&self.copy, &self.opened.merged);
        let install = ChartRelease { revision: 1, ..ChartRelease::default() };
        let manifests = self.renderer(&ctx, &survey, company).once(&install, OwnObjects::Shown)?;
        Ok(output::located(&manifests, &self.copy))
    }

    /// The chart's release, with no overlay or variable applied.
    pub fn release(
        &self,
        ctx: &RenderContext,
        company: Company,
        overlay: Option<&dyn Overlay>,
    ) -> Result<Part, SyncError> {
        let Self { copy, opened, options, .. } = self;
        let ctx = RenderContext { options, ..*ctx };
        let history = &options.history();
        let (name, version) = output::Names::of(copy).chart()?;
        let survey = Survey::of(copy, &opened.merged);
        let renderer = self.renderer(&ctx, &survey, company);
        let inputs = self.inputs(&survey, history.upgrades);
        let one_of_several = (company.folders.len() > 1).then_some(name.as_str());
        let releaser =
            Releaser { renderer: &renderer, history, inputs, values: &opened.merged, one_of_several, overlay };
        let release_id = format!("{}/{}", options.namespace, options.release_name());
        let named =
            RenderedChart { folder: self.folder.clone(), name: name.clone(), release_id, ..RenderedChart::default() };
        let record = releases::record_of(&history.records, &named, company.folders);
        let chart = match history.purpose {
            Purpose::Identify => RenderedChart::default(),
            _ => releaser.release(record)?,
        };
        let manifests = match history.purpose {
            // The objects that are built along with the chart count for the identity, and a patch needs its target.
            Purpose::Identify if overlay.is_some() => self.draft(&ctx, company)?,
            _ => output::located(&chart.output.manifests, copy),
        };
        let files = survey.readable_files();
        let own_values =
            copy.files.iter().filter(|(at, _)| paths::within(VALUES, at).is_some() && !self.referred.contains(at));
        let bare = self.inputs(&Survey::of(copy, &serde_json::Value::Null), 0);
        let may_change = history.purpose == Purpose::Preview || self.has_range;
        Ok(Part {
            manifests,
            secrets: [&opened.secret[..], &chart.output.secrets].concat(),
            warnings: [self.warnings.clone(), renderer.warnings()].concat(),
            expires: may_change.then(|| Instant::now() + remote::FRESH_FOR),
            charts: vec![RenderedChart {
                folder: named.folder,
                name,
                version,
                // Only the version of `helm.chart` is a setting that a rollback can restore.
                pin: self.pin.clone().filter(|_| self.inflation.is_none()),
                identity: Digest::of([inputs.chart, files, options.variables_digest()]),
                basis: Digest::of([bare.chart, files, Digest::of(own_values.map(|(_, file)| file.content()))]),
                release_id: named.release_id,
                is_overlaid: overlay.is_some(),
                recorded_as: record.map(|it| it.folder.clone()),
                ..chart
            }],
            ..Part::default()
        })
    }

    fn flags(&self) -> Flags {
        self.inflation.as_ref().map(|it| it.flags.clone()).unwrap_or_default()
    }

    fn inputs(&self, survey: &Survey, upgrades: u64) -> Inputs {
        let mut inputs = survey.inputs(self.options.release_name(), &self.options.namespace, upgrades);
        let flags = self.flags();
        if flags != Flags::default() {
            inputs.chart = Digest::of([inputs.chart, Digest::of(flags.args())]);
        }
        inputs
    }

    fn renderer<'a>(&'a self, ctx: &'a RenderContext, survey: &'a Survey, company: Company<'a>) -> Renderer<'a> {
        let subject = output::origin(&self.copy, &paths::join(ROOT, CHART_FILE));
        Renderer::new(ctx, survey, (&self.copy, &self.opened), subject, company.beside, self.flags())
    }
}
