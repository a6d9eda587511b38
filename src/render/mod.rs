//! Turns the files of a revision into manifests.

mod cache;
mod ciphertext;
mod copy;
mod glob;
mod helm;
mod ignored;
mod kustomize;
mod layout;
mod objects;
mod options;
mod paths;
mod plain;
mod program;
mod remote;
mod scratch;
mod secrets;
mod sops;
mod substitute;
#[cfg(test)]
mod tests;
mod units;
mod walk;
mod yaml;

pub use cache::Cache;
pub use layout::Layout;
pub use options::{ChartCluster, Charts, Gateway, Options, Values, Variable};

use crate::model::chart::RenderedChart;
use crate::model::tree::Tree;
use crate::model::{ChartPart, Code, Digest, Manifest, Position, Rendered, SyncError};
use serde_json::Value;
use std::sync::Arc;
use std::time::Instant;

/// Problems, and warnings of one kind, that are reported in full.
const MAX_PROBLEMS: usize = 20;

#[derive(Debug)]
pub enum RenderError {
    Problems(Vec<SyncError>),
    /// There is a chart, so the call must be repeated with `Options::charts`.
    NeedsCharts,
}

impl From<SyncError> for RenderError {
    fn from(problem: SyncError) -> Self {
        Self::Problems(vec![problem])
    }
}

/// Every document that is not null, with lists left whole and nothing required of it.
pub fn read_documents(file: &str, bytes: &[u8]) -> Result<Vec<(Position, Value)>, SyncError> {
    let locate = lines_of(file);
    let documents = yaml::values(bytes).map_err(|fault| fault.in_file(file))?;
    Ok(documents.into_iter().map(|(line, value)| (locate(line), value)).collect())
}

/// The objects in one file.
pub fn read_objects(file: &str, bytes: &[u8]) -> Result<Rendered, SyncError> {
    let locate = lines_of(file);
    let part = objects::read(bytes, &locate).map_err(|stop| stop.into_problem(&locate))?;
    Ok(assemble(&[Arc::new(part)]))
}

/// All that the folder or file at `path` declares. It blocks, until `deadline` at the latest.
pub fn render(
    tree: &dyn Tree,
    path: &str,
    options: &Options,
    cache: &Cache,
    deadline: Instant,
) -> Result<Rendered, RenderError> {
    let path = paths::follow("", path.trim_start_matches('/'))
        .ok_or_else(|| failure(format!("the path {path} leaves the repository")))?;
    let start = paths::resolve(tree, &path)?
        .ok_or_else(|| SyncError::new(Code::PathNotFound, format!("the source has no path {path}")))?;
    let folder = if start.is_folder { &start.path } else { paths::split(&start.path).0 };
    let ctx = RenderContext { tree, folder, options, settings: options.digest(), cache, deadline };
    let parts = units::render(&ctx, &path, &start);
    if !matches!(parts, Err(RenderError::NeedsCharts)) {
        cache.sweep();
    }
    let parts = parts?;
    let mut rendered = assemble(&parts);
    if options.variables.is_some() || !options.helm_values_from.is_empty() {
        rendered.basis = Some(Digest::of(parts.iter().map(|part| part.basis())));
    }
    let mut hidden = Vec::new();
    for variable in options.variables.iter().flat_map(|all| all.values()).filter(|variable| variable.secret) {
        secrets::add(&mut hidden, &variable.value);
    }
    rendered.redactor.extend(hidden.iter().map(String::as_str));
    Ok(rendered)
}

/// One call of `render`.
struct RenderContext<'a> {
    tree: &'a dyn Tree,
    /// The real folder that the Sync's path names.
    folder: &'a str,
    options: &'a Options,
    /// The digest of `options`.
    settings: Digest,
    cache: &'a Cache,
    deadline: Instant,
}

impl RenderContext<'_> {
    /// The part for the input whose digest is `input`, with variables filled in. It is rendered only if it is new.
    fn part(&self, input: Digest, render: impl FnOnce() -> Result<Part, SyncError>) -> Result<Arc<Part>, SyncError> {
        self.part_if(input, |_| true, render)
    }

    /// Like `part`, but what is remembered serves only if it `stands`.
    fn part_if(
        &self,
        input: Digest,
        stands: impl FnOnce(&Part) -> bool,
        render: impl FnOnce() -> Result<Part, SyncError>,
    ) -> Result<Arc<Part>, SyncError> {
        self.cache.get_or_render(Digest::of([input, self.settings]), stands, || {
            let mut part = render()?;
            if let Some(variables) = &self.options.variables {
                part.unsubstituted = Some(part.basis());
                substitute::apply(&mut part, variables, self.options.layout)?;
            }
            Ok(part)
        })
    }

    fn check_deadline(&self, path: &str) -> Result<(), SyncError> {
        if Instant::now() < self.deadline {
            return Ok(());
        }
        Err(SyncError::new(Code::Timeout, format!("timed out while reading {}", paths::shown(path))))
    }
}

/// What one file, kustomization or chart declares.
#[derive(Default)]
struct Part {
    manifests: Vec<Manifest>,
    skipped: Vec<Position>,
    warnings: Vec<String>,
    /// Secret values that went into it.
    secrets: Vec<String>,
    /// Bytes copied for YAML anchors and aliases.
    copied: u64,
    /// Bytes added by variables.
    substituted: u64,
    /// Set if it depends on something remote, which can change without a commit.
    expires: Option<Instant>,
    chart: Option<RenderedChart>,
    /// Its `basis`, taken before the variables were filled in.
    unsubstituted: Option<Digest>,
}

impl Part {
    /// See `Rendered::basis`.
    fn basis(&self) -> Digest {
        let known = self.unsubstituted.or(self.chart.as_ref().map(|chart| chart.basis));
        known.unwrap_or_else(|| Digest::of(self.manifests.iter().map(Manifest::json)))
    }
}

fn assemble(parts: &[Arc<Part>]) -> Rendered {
    let mut all = Rendered::default();
    all.manifests.reserve_exact(parts.iter().map(|part| part.manifests.len()).sum());
    for part in parts {
        let start = all.manifests.len();
        all.manifests.extend_from_slice(&part.manifests);
        if let Some(mut chart) = part.chart.clone() {
            let templated = all.manifests[start..].iter_mut().filter(|it| it.chart != Some(ChartPart::Crds));
            templated.for_each(|manifest| manifest.chart = Some(ChartPart::Templates(all.charts.len() as u32)));
            chart.release.manifests = Digest::of(part.manifests.iter().map(Manifest::json));
            all.charts.push(chart);
        }
        all.skipped.extend_from_slice(&part.skipped);
    }
    all.redactor.extend(parts.iter().flat_map(|part| &part.secrets).map(String::as_str));
    let skipped = all.skipped.iter().map(|at| format!("{at}: skipped a document with no apiVersion, kind or metadata"));
    all.warnings = at_most(skipped, "documents were skipped");
    all.warnings.extend(at_most(parts.iter().flat_map(|part| part.warnings.iter().cloned()), "warnings are not shown"));
    all
}

fn at_most(mut warnings: impl Iterator<Item = String>, rest: &str) -> Vec<String> {
    let mut shown: Vec<_> = warnings.by_ref().take(5 * MAX_PROBLEMS).collect();
    shown.extend(Some(warnings.count()).filter(|more| *more > 0).map(|more| format!("{more} more {rest}")));
    shown
}

fn lines_of(file: &str) -> impl Fn(u32) -> Position + use<> {
    let file: Arc<str> = file.into();
    move |line| Position { file: file.clone(), line }
}

fn failure(message: impl Into<String>) -> SyncError {
    SyncError::new(Code::Render, message)
}
