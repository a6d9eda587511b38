//! Renders a chart with the real `helm template`, on a private copy, and only if it has changed since its last release.

mod archive;
mod chart;
mod files;
mod inflation;
mod inputs;
mod loaded;
mod lock;
mod metadata;
mod output;
mod overlaid;
mod pull;
mod reads;
mod release;
mod schema;
mod stored;
mod template;
mod values;
mod version;
mod workspace;

pub use chart::{Chart, gather as inspect};
pub use files::{add_values, values_files};
pub use inflation::{Flags, Inflation, Merge};
pub use loaded::{Company, Loaded};
pub use overlaid::{Applied, Overlay};
pub use workspace::{helm as program, values_place};

use super::{Options, Part, RenderContext, failure, remote};
use crate::api::sync::RemoteChart;
use crate::model::chart::{ChartHistory, Inputs, Purpose, RenderedChart};
use crate::model::{Digest, SecretData, SyncError, limits};
use crate::plan::chart::releases::{self, Course};
use pull::Wanted;
use std::sync::Arc;
use std::time::Instant;
use workspace::{PACKAGE, ROOT, within_subcharts};

/// The chart that the Sync itself names.
pub fn from_repository(ctx: &RenderContext, chart: &RemoteChart) -> Result<Chart, SyncError> {
    let wanted = Wanted::of(chart, ROOT)?;
    remote::permit_host(ctx.options, "helm.chart", &wanted.repository)?;
    Ok(Chart { to_pull: vec![wanted], ..Chart::default() })
}

/// What to put in place of the chart's version, to get the chart that it means now. Blocks.
pub fn pin_chart(
    options: &Options,
    chart: &RemoteChart,
    since: Instant,
    deadline: Instant,
) -> Result<String, SyncError> {
    pull::pin(options, &Wanted::of(chart, ROOT)?, since, deadline)
}

/// A chart in a repository that the source file `file` names.
pub fn named_by(ctx: &RenderContext, file: &str, repo: &str, name: &str, version: &str) -> Result<Chart, SyncError> {
    let repository = pull::address(repo).ok_or_else(|| {
        failure(format!("{file}: the repo of the chart {name} must start with https://, http:// or oci://"))
    })?;
    remote::permit(ctx.options, file, &repository)?;
    let wanted = Wanted { place: ROOT.into(), repository, name: name.into(), version: version.into() };
    Ok(Chart { to_pull: vec![wanted], ..Chart::default() })
}

/// Renders one chart that does not go through kustomize.
pub fn render(ctx: &RenderContext, mut chart: Chart, company: Company) -> Result<Arc<Part>, SyncError> {
    add_values(ctx, &mut chart)?;
    let key = Digest::of([digest(ctx, &mut chart)?, preview(ctx.options).unwrap_or_default()]);
    ctx.part_if(key, |part| stands(ctx.options, part), || load(ctx, chart)?.release(ctx, company, None))
}

/// A digest of all that `load` reads.
pub fn digest(ctx: &RenderContext, chart: &mut Chart) -> Result<Digest, SyncError> {
    let options = ctx.options;
    let credentials =
        [&options.chart_credentials, &options.chart_signers].map(|it| it.as_ref().map(SecretData::digest));
    let rest =
        (options.release_name(), &options.namespace, &chart.folder, &chart.referred, &chart.to_pull, credentials);
    let rest = format!("{rest:?} {:?} {}", chart.inflation, serde_json::json!(options.helm));
    Ok(Digest::of([b"chart", chart.copy.digest(ctx)?.as_ref(), rest.as_bytes()]))
}

/// For a render that is never applied, a digest of what it knows of earlier releases. The next one may reuse it.
pub fn preview(options: &Options) -> Option<Digest> {
    let ChartHistory { records, upgrades, purpose } = &options.charts.as_ref()?.history;
    let is_unapplied = matches!(purpose, Purpose::Preview | Purpose::Identify);
    is_unapplied.then(|| Digest::of([format!("{:?}", (purpose, records, upgrades))]))
}

/// Whether the charts of a cached part may be used again.
pub fn stands(options: &Options, part: &Part) -> bool {
    let Some(charts) = options.charts.as_ref().filter(|_| preview(options).is_none()) else { return true };
    part.charts.iter().all(|chart| is_recorded(chart, &charts.history))
}

/// Whether the ledger records exactly this render. Any other cached render may hold stale `lookup` results.
fn is_recorded(chart: &RenderedChart, history: &ChartHistory) -> bool {
    let ours = &chart.release;
    // The plan finds the record by one of these two folders.
    let is_found = |folder: &String| *folder == chart.folder || chart.recorded_as.as_ref() == Some(folder);
    let record = releases::record_of(&history.records, chart, &[]).filter(|record| is_found(&record.folder));
    let inputs = Inputs { upgrades: history.upgrades, ..ours.inputs };
    let is_same = |course| {
        matches!(course, Course::Reuse(it)
            if (it.inputs, it.operation, it.revision, it.output) == (ours.inputs, ours.operation, ours.revision, ours.output))
    };
    !chart.is_output_lost && record.is_some_and(|record| is_same(releases::course(record, inputs, history)))
}

/// Reads, fetches, checks and decrypts all that Helm will see.
pub fn load(ctx: &RenderContext, chart: Chart) -> Result<Loaded, SyncError> {
    let Chart { folder, mut copy, to_pull, mut referred, inflation, own_files, .. } = chart;
    let mut own_options = inflation.as_ref().map_or_else(|| ctx.options.clone(), |it| it.options(ctx.options));
    if let Some(namespace) = own_options.helm.as_ref().and_then(|helm| helm.namespace.clone()) {
        own_options.namespace = namespace;
    }
    let ctx = &RenderContext { options: &own_options, ..*ctx };
    let options = ctx.options;
    copy.load(ctx)?;
    let mut left = limits::DECOMPRESSED_BYTES;
    if let Some(package) = copy.files.remove(PACKAGE) {
        archive::unpack(&mut copy, ROOT, &package.origin, package.content(), &mut left)?;
    }
    let mut pin = None;
    for wanted in &to_pull {
        // The credentials are for the Sync's own chart, never for a repository that a file names.
        let credentials = options.chart_credentials.as_ref().filter(|_| wanted.place == ROOT);
        let pulled = pull::pull(ctx, wanted, credentials)?;
        archive::unpack(&mut copy, &wanted.place, &wanted.shown(), &pulled.archive, &mut left)?;
        pin = pin.or((wanted.place == ROOT).then_some(pulled.pin));
    }
    archive::unpack_all(&mut copy, ROOT)?;
    let mut warnings = Vec::new();
    schema::check(&mut copy, options, &mut warnings)?;
    inflation.iter().try_for_each(|inflation| inflation.add_own_files(&mut copy))?;
    files::add_own(&mut copy, &own_files)?;
    let opened = values::open(ctx, &mut copy, &mut referred, inflation.as_ref())?;
    // Checked before any render, a draft included.
    output::Names::of(&copy).chart()?;
    let has_range = to_pull.iter().any(|wanted| !wanted.is_exact());
    let is_pinned = |wanted: &Wanted| wanted.place == ROOT && inflation.is_none() && options.is_chart_pinned;
    Ok(Loaded {
        may_vary: !to_pull.iter().all(is_pinned),
        folder,
        copy,
        opened,
        referred: referred.all,
        inflation,
        options: own_options,
        warnings,
        pin,
        has_range,
    })
}
