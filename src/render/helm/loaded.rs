//! A chart that has been fetched, unpacked and decrypted, and its release as a part of the source.

use super::inflation::{Flags, Inflation};
use super::inputs::Survey;
use super::overlaid::Overlay;
use super::release::Releaser;
use super::template::Renderer;
use super::values::Opened;
use super::workspace::{PARAMETERS, ROOT, VALUES};
use super::{output, version};
use crate::api::helm::{Crds, Helm, UpgradeOn};
use crate::model::chart::{ChartRelease, Inputs, OwnObjects, Purpose, RenderedChart};
use crate::model::{ChartPart, Digest, Manifest, SyncError};
use crate::plan::chart::{id_as_written, releases, selection};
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
    /// Whether a repository could give other content for the chart or a dependency, under the same revision.
    pub(super) may_vary: bool,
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
        renderer.version.replace(version::suffixed(options, &version, self.pin.as_deref()));
        let about = [name.as_str(), &version];
        let inputs = self.inputs(&survey, about, history.upgrades);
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
        let helm = &options.helm.clone().unwrap_or_default();
        let crds = selection::crds(helm, &chart.release);
        let manifests = selection::select(manifests, helm, crds, options.cluster().is_some());
        let create_only = manifests.iter().filter(|it| crds == Crds::Create && it.chart == Some(ChartPart::Crds));
        let create_only_crds = create_only.map(|it| id_as_written(&it.value()).name).collect();
        let generating_files = survey.generating_files(&manifests);
        let files = if helm.upgrade_on == UpgradeOn::Version { Digest::default() } else { survey.readable_files() };
        let files = with_selection(files, helm);
        let is_values = |at: &str| [VALUES, PARAMETERS].iter().any(|folder| paths::within(folder, at).is_some());
        let own_values = copy.files.iter().filter(|(at, _)| is_values(at) && !self.referred.contains(at));
        let bare = self.inputs(&Survey::of(copy, &serde_json::Value::Null), about, 0);
        let may_change = history.purpose == Purpose::Preview || self.has_range;
        let of_helm = renderer.warnings();
        Ok(Part {
            manifests,
            // Helm's warnings are not stored with its output.
            may_vary: self.may_vary || !of_helm.is_empty(),
            secrets: [&opened.secret[..], &chart.output.secrets].concat(),
            unread: opened.unread.clone(),
            encrypted: opened.encrypted.clone(),
            warnings: [self.warnings.clone(), of_helm].concat(),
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
                create_only_crds,
                generating_files,
                is_overlaid: overlay.is_some(),
                recorded_as: record.map(|it| it.folder.clone()),
                ..chart
            }],
            ..Part::default()
        })
    }

    fn flags(&self) -> Flags {
        let inflated = self.inflation.as_ref().map(|it| it.flags.clone());
        inflated.or(self.options.helm.as_ref().map(Flags::of)).unwrap_or_default()
    }

    /// `about` is the chart's name and version. A setting counts only if it is set, so that a new one starts no release.
    fn inputs(&self, survey: &Survey, about: [&str; 2], upgrades: u64) -> Inputs {
        let Options { helm, namespace, .. } = &self.options;
        let mut inputs = match helm.as_ref().map(|helm| helm.upgrade_on).unwrap_or_default() {
            UpgradeOn::Change => survey.inputs(self.options.release_name(), namespace, upgrades),
            UpgradeOn::Version => {
                let files = helm.iter().flat_map(|helm| &helm.values_files).collect::<Vec<_>>();
                let rest = [&format!("{} {files:?}", survey.values), self.options.release_name(), namespace];
                Inputs { chart: Digest::of(about.into_iter().chain(rest)), files: Digest::default(), upgrades }
            }
        };
        // The commit that the suffix stands for does not count, or every commit would generate passwords anew.
        if let Some(suffix) = helm.as_ref().and_then(|helm| helm.version_suffix.as_ref()) {
            inputs.chart = Digest::of([inputs.chart, Digest::of([suffix])]);
        }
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

/// `digest` with those settings that do not change what Helm renders, if any is set.
fn with_selection(digest: Digest, helm: &Helm) -> Digest {
    let of = |it: &Helm| {
        format!("{:?}", (it.crds, it.crds_on_install, &it.skip_hooks, &it.keep_from_overlay, it.skip_schema_validation))
    };
    if of(helm) == of(&Helm::default()) { digest } else { Digest::of([digest, Digest::of([of(helm)])]) }
}
