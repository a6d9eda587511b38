//! Turns the files of a revision into manifests.

mod argocd;
mod cache;
mod ciphertext;
mod combination;
mod common_metadata;
mod context;
mod copy;
mod errors;
mod go_templates;
mod helm;
mod ignored;
mod kustomize;
mod layout;
mod objects;
mod options;
mod part;
mod plain;
mod plaintexts;
mod program;
mod recorder;
mod remote;
pub mod renderers;
mod scratch;
mod secrets;
pub mod set;
mod sops;
mod substitute;
#[cfg(test)]
mod tests;
mod units;
mod walk;

pub use cache::Cache;
pub use combination::combine;
pub use errors::RenderError;
pub use go_templates::go_templates;
#[cfg(test)]
pub use go_templates::tests::go_templates_with;
pub use helm::pin_chart;
pub use layout::Layout;
pub use options::{ChartCluster, Charts, Gateway, Options, SourceOptions, Values, Variable};
pub use sops::can_decrypt_with;
pub use substitute::is_variable_name;

use crate::model::render_record::RenderInputs;
use crate::model::tree::Tree;
use crate::model::{Code, Digest, Rendered, SyncError, glob, paths};
use context::RenderContext;
use errors::{MAX_PROBLEMS, at_most, failure, lines_of};
use part::Part;
use paths::Real;
use recorder::Recorder;
use std::borrow::Cow;
use std::sync::Arc;
use std::time::Instant;

/// The objects in one file.
pub fn read_objects(file: &str, bytes: &[u8]) -> Result<Rendered, SyncError> {
    let locate = lines_of(file);
    let part = objects::read(bytes, &locate).map_err(|stop| stop.into_problem(&locate))?;
    Ok(assemble(&[Arc::new(part)]))
}

/// Renders the folder or file at `path`. Blocks, until `deadline` at the latest.
pub fn render(
    tree: &dyn Tree,
    path: &str,
    options: &Options,
    cache: &Cache,
    deadline: Instant,
) -> Result<Rendered, RenderError> {
    let recorder = Recorder::new(tree);
    let tree = if options.records_inputs { &recorder } else { tree };
    let (path, start, options) = begin(tree, path, options)?;
    let options = &*options;
    let folder = if start.is_folder { &start.path } else { paths::split(&start.path).0 };
    let own_cache = options.source.place.filter(|place| *place > 0).map(|place| cache.of_other(place));
    let cache = own_cache.as_deref().unwrap_or(cache);
    let ctx = RenderContext { tree, folder, options, settings: options.digest(), cache, deadline };
    let parts = units::render(&ctx, &path, &start);
    if !matches!(parts, Err(RenderError::NeedsCharts)) {
        cache.sweep();
    }
    let parts = parts?;
    let mut rendered = assemble(&parts);
    if options.layout.is_argo() {
        combination::keep_the_last(&mut rendered, &options.namespace, |_, _| true);
    }
    if options.variables.is_some() || !options.helm_values_from.is_empty() {
        rendered.basis = Some(Digest::of(parts.iter().map(|part| part.basis())));
    }
    let mut hidden = Vec::new();
    for variable in options.variables.iter().flat_map(|all| all.values()).filter(|variable| variable.secret) {
        secrets::add(&mut hidden, &variable.value);
    }
    rendered.redactor.extend(hidden.iter().map(String::as_str));
    if options.records_inputs && parts.iter().all(|part| !part.may_vary) {
        let runs_kustomize = parts.iter().any(|part| part.is_built);
        rendered.inputs = recorder.finish().and_then(|(paths, files)| {
            let digest = digest_of_inputs(&path, files, options, runs_kustomize, deadline)?;
            Some(RenderInputs { paths, runs_kustomize, digest })
        });
    }
    Ok(rendered)
}

/// Whether rendering `path` would read just what the render that gave `inputs` did. Blocks.
pub fn has_inputs(tree: &dyn Tree, path: &str, options: &Options, inputs: &RenderInputs, deadline: Instant) -> bool {
    compare_inputs(tree, path, options, inputs, deadline) == Some(true)
}

/// Like `has_inputs`, but reads no Git object and runs no program. Returns `None` if it would have to.
pub fn has_inputs_in_memory(tree: &dyn Tree, path: &str, options: &Options, inputs: &RenderInputs) -> Option<bool> {
    compare_inputs(&*tree.in_memory()?, path, options, inputs, Instant::now())
}

fn compare_inputs(
    tree: &dyn Tree,
    path: &str,
    options: &Options,
    inputs: &RenderInputs,
    deadline: Instant,
) -> Option<bool> {
    let (path, _, options) = begin(tree, path, options).ok()?;
    let files = recorder::digest(tree, &inputs.paths)?;
    Some(digest_of_inputs(&path, files, &options, inputs.runs_kustomize, deadline)? == inputs.digest)
}

/// Helm's version is no input, since a chart's output is stored until the chart changes.
fn digest_of_inputs(path: &str, files: Digest, options: &Options, builds: bool, deadline: Instant) -> Option<Digest> {
    let version = if builds { kustomize::version(deadline)? } else { Vec::new() };
    Some(Digest::of([path.as_bytes(), files.as_ref(), options.whole_digest().as_ref(), &version]))
}

/// The path normalised and resolved, and the options as the files there change them.
fn begin<'a>(tree: &dyn Tree, path: &str, options: &'a Options) -> Result<(String, Real, Cow<'a, Options>), SyncError> {
    let path = paths::follow("", path.trim_start_matches('/'))
        .ok_or_else(|| failure(format!("the path {path} leaves the repository")))?;
    let start = paths::resolve(tree, &path)?.ok_or_else(|| {
        SyncError::new(Code::PathNotFound, format!("the source has no path {path}; check path and ref"))
    })?;
    let as_argo = options.layout.is_argo().then(|| argocd::options(tree, &start, options)).transpose()?;
    Ok((path, start, as_argo.map_or(Cow::Borrowed(options), Cow::Owned)))
}

/// The content of the values files that a chart from a repository would be given. Fetches no chart.
pub fn values_files(tree: &dyn Tree, path: &str, options: &Options, deadline: Instant) -> Option<Vec<Vec<u8>>> {
    let start = paths::resolve(tree, path).ok()??;
    let folder = if start.is_folder { &start.path } else { paths::split(&start.path).0 };
    let ctx = RenderContext { tree, folder, options, settings: Digest::default(), cache: &Cache::default(), deadline };
    helm::values_files(&ctx).ok()?.iter().map(|file| paths::read(tree, file).ok()).collect()
}

fn assemble(parts: &[Arc<Part>]) -> Rendered {
    let mut all = Rendered::default();
    all.manifests.reserve_exact(parts.iter().map(|part| part.manifests.len()).sum());
    for part in parts {
        let start = all.manifests.len();
        all.manifests.extend_from_slice(&part.manifests);
        combination::renumber(&mut all.manifests[start..], all.charts.len());
        for (index, mut chart) in part.charts.iter().cloned().enumerate() {
            chart.release.manifests = part.digest_of_chart(index);
            all.charts.push(chart);
        }
        all.skipped.extend_from_slice(&part.skipped);
        all.unread.extend_from_slice(&part.unread);
        all.encrypted.extend_from_slice(&part.encrypted);
    }
    all.redactor.extend(parts.iter().flat_map(|part| &part.secrets).map(String::as_str));
    let skipped = all.skipped.iter().map(|at| format!("{at}: skipped a document with no apiVersion, kind or metadata"));
    all.warnings = at_most(skipped, "documents were skipped");
    all.warnings.extend(at_most(parts.iter().flat_map(|part| part.warnings.iter().cloned()), "warnings are not shown"));
    all
}
