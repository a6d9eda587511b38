//! Renders a chart with the real `helm template`, on a private copy, and only if it has changed since its last release.

mod archive;
mod chart;
mod inputs;
mod lock;
mod metadata;
mod output;
mod pull;
mod reads;
mod release;
mod schema;
mod stored;
mod template;
mod values;
mod workspace;

pub use chart::{Chart, gather as inspect};

use super::layout::CHART_FILE;
use super::{Options, Part, RenderContext, failure, paths, remote, secrets};
use crate::api::sync::RemoteChart;
use crate::model::chart::{ChartHistory, Inputs, Purpose, RenderedChart};
use crate::model::yaml::to_yaml;
use crate::model::{Digest, SecretData, SyncError, limits};
use crate::plan::chart::releases::{self, Course};
use inputs::Survey;
use pull::Wanted;
use release::Releaser;
use std::sync::Arc;
use std::time::Instant;
use template::Renderer;
use workspace::{ROOT, VALUES, helm, within_subcharts};

/// The paths in the copy of the values files that come from Secrets and ConfigMaps.
#[derive(Debug, Default)]
struct Referred {
    all: Vec<String>,
    secret: Vec<String>,
}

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

/// The real paths of the Sync's values files.
pub fn values_files(ctx: &RenderContext) -> Result<Vec<String>, SyncError> {
    let find = |name: &String| {
        let refuse = |why: &str| failure(format!("the values file {} {why}", secrets::without_password(name)));
        let path = paths::follow(ctx.folder, name).filter(|_| !name.contains("://"));
        let path = path.ok_or_else(|| refuse("is outside the repository"))?;
        let file = paths::resolve(ctx.tree, &path)?.filter(|real| !real.is_folder);
        Ok(file.ok_or_else(|| refuse(&format!("is not in the source, at {path}")))?.path)
    };
    ctx.options.helm.iter().flat_map(|helm| &helm.values_files).map(find).collect()
}

/// Renders one chart. `folders` lists all the Sync's charts, and `beside` is the rest of its rendered source.
pub fn render(
    ctx: &RenderContext,
    mut chart: Chart,
    folders: &[String],
    beside: &[Arc<Part>],
) -> Result<Arc<Part>, SyncError> {
    let options = ctx.options;
    // Helm is given these in the order of their names, and later ones win.
    let mut places = (0..).map(|index| format!("{VALUES}/{index:06}.yaml"));
    let mut referred = Referred::default();
    for (file, place) in values_files(ctx)?.into_iter().zip(&mut places) {
        chart.copy.refer(place, file);
    }
    for (values, place) in options.helm_values_from.iter().zip(&mut places) {
        referred.all.push(place.clone());
        referred.secret.extend(values.secret.then(|| place.clone()));
        chart.copy.put(place, values.origin.clone(), values.text.clone())?;
    }
    for (helm, place) in options.helm.iter().filter(|helm| !helm.values.is_empty()).zip(places) {
        chart.copy.put(place, "helm.values".into(), to_yaml(&helm.values.clone().into()).into())?;
    }
    let credentials =
        [&options.chart_credentials, &options.chart_signers].map(|it| it.as_ref().map(SecretData::digest));
    let rest = (options.release_name(), &options.namespace, &chart.folder, &referred, &chart.to_pull, credentials);
    let history = options.charts.as_ref().map(|charts| charts.history.clone()).unwrap_or_default();
    // A preview's render is never applied, so the next preview may reuse it for a while.
    let is_unapplied = matches!(history.purpose, Purpose::Preview | Purpose::Identify);
    let preview = is_unapplied.then_some((history.purpose, &history.records, history.upgrades));
    let key = Digest::of([b"chart", chart.copy.digest(ctx)?.as_ref(), format!("{:?}", (rest, preview)).as_bytes()]);
    let stands = |part: &Part| preview.is_some() || part.chart.as_ref().is_some_and(|it| is_recorded(it, &history));
    ctx.part_if(key, stands, || load_and_release(ctx, chart, &referred, &history, folders, beside))
}

/// Whether the ledger records exactly this render. Any other cached render may hold stale `lookup` results.
fn is_recorded(chart: &RenderedChart, history: &ChartHistory) -> bool {
    let ours = &chart.release;
    let record = releases::record_of(&history.records, chart, &[]);
    let inputs = Inputs { upgrades: history.upgrades, ..ours.inputs };
    let is_same = |course| {
        matches!(course, Course::Reuse(it)
            if (it.inputs, it.operation, it.revision, it.output) == (ours.inputs, ours.operation, ours.revision, ours.output))
    };
    !chart.is_output_lost && record.is_some_and(|record| is_same(releases::course(record, inputs, history)))
}

fn load_and_release(
    ctx: &RenderContext,
    chart: Chart,
    referred: &Referred,
    history: &ChartHistory,
    folders: &[String],
    beside: &[Arc<Part>],
) -> Result<Part, SyncError> {
    let Chart { folder, mut copy, to_pull, .. } = chart;
    let options = ctx.options;
    copy.load(ctx)?;
    let mut left = limits::DECOMPRESSED_BYTES;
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
    let opened = values::open(ctx, &mut copy, &referred.secret)?;
    let (name, version) = output::Names::of(&copy).chart()?;

    let survey = Survey::of(&copy, &opened.merged);
    let subject = output::origin(&copy, &paths::join(ROOT, CHART_FILE));
    let renderer = Renderer::new(ctx, &survey, (&copy, &opened), subject, beside);
    let releaser = Releaser {
        renderer: &renderer,
        history,
        inputs: survey.inputs(options.release_name(), &options.namespace, history.upgrades),
        values: &opened.merged,
        one_of_several: (folders.len() > 1).then_some(&name),
    };
    let release_id = format!("{}/{}", options.namespace, options.release_name());
    let named = RenderedChart { folder, name: name.clone(), release_id, ..RenderedChart::default() };
    let record = releases::record_of(&history.records, &named, folders);
    let chart =
        if history.purpose == Purpose::Identify { RenderedChart::default() } else { releaser.release(record)? };
    let RenderedChart { folder, release_id, .. } = named;
    let inputs = releaser.inputs;
    let files = survey.readable_files();
    let identity = Digest::of([inputs.chart, files, options.variables_digest()]);
    let own_values =
        copy.files.iter().filter(|(at, _)| paths::within(VALUES, at).is_some() && !referred.all.contains(at));
    let bare = Survey::of(&copy, &serde_json::Value::Null).inputs(options.release_name(), &options.namespace, 0);
    let basis = Digest::of([bare.chart, files, Digest::of(own_values.map(|(_, file)| file.content()))]);
    let may_change = history.purpose == Purpose::Preview || to_pull.iter().any(|wanted| !wanted.is_exact());
    warnings.extend(renderer.warnings());
    Ok(Part {
        manifests: output::located(&chart.output.manifests, &copy),
        secrets: [&opened.secret[..], &chart.output.secrets].concat(),
        warnings,
        expires: may_change.then(|| Instant::now() + remote::FRESH_FOR),
        chart: Some(RenderedChart {
            folder,
            name,
            version,
            pin,
            identity,
            basis,
            release_id,
            recorded_as: record.map(|it| it.folder.clone()),
            ..chart
        }),
        ..Part::default()
    })
}
