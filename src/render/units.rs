//! Renders the files, kustomizations and charts under a path in parallel, within limits on their total size.

use super::paths::{self, Real};
use super::walk::{self, Unit};
use super::{MAX_PROBLEMS, Part, RenderContext, RenderError, failure, helm, kustomize, plain};
use crate::model::parallel::side_by_side;
use crate::model::{Code, SyncError, limits};
use std::collections::HashSet;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Arc, Mutex, PoisonError};

/// A unit whose references have been followed.
enum Task {
    File(String),
    Kustomization(Box<kustomize::Build>),
    Chart(Box<helm::Chart>),
}

impl Task {
    fn chart_folders(&self) -> Vec<String> {
        match self {
            Self::File(_) => Vec::new(),
            Self::Kustomization(build) => build.chart_folders(),
            Self::Chart(chart) => vec![chart.folder.clone()],
        }
    }
}

pub fn render(ctx: &RenderContext, path: &str, start: &Real) -> Result<Vec<Arc<Part>>, RenderError> {
    let mut problems = Vec::new();
    let mut notes = Part::default();
    let mut tasks = match ctx.options.helm.as_ref().and_then(|helm| helm.chart.as_ref()) {
        Some(chart) => vec![Task::Chart(Box::new(helm::from_repository(ctx, chart)?))],
        None => tasks(ctx, path, start, &mut problems, &mut notes.warnings),
    };
    if ctx.options.kustomize.is_some() {
        // A patch would fail for want of the objects that could not be read.
        tasks = if problems.is_empty() { vec![overlaid(ctx, tasks)?] } else { Vec::new() };
    }
    let mut folders: Vec<_> = tasks.iter().flat_map(Task::chart_folders).collect();
    if !folders.is_empty() && ctx.options.charts.is_none() {
        return Err(RenderError::NeedsCharts);
    }
    // The other sources may have charts too, so none may take a Helm release for its own by the release's name alone.
    folders.extend(ctx.options.source.place.map(|_| "/".into()));
    let (others, charts): (Vec<_>, Vec<_>) = tasks.into_iter().partition(|task| task.chart_folders().is_empty());
    let mut parts = vec![Arc::new(notes)];
    let totals = Totals::default();
    // Charts come last, since they see the kinds that the rest defines.
    for tasks in [others, charts] {
        let company = helm::Company { folders: &folders, beside: &parts };
        let outcomes = run_all(tasks, &totals, |task| match task {
            Task::File(file) => Ok(plain::render(ctx, &file)?),
            Task::Kustomization(build) => kustomize::render(ctx, *build, company),
            Task::Chart(chart) => Ok(helm::render(ctx, *chart, company)?),
        });
        for outcome in outcomes {
            match outcome {
                Ok(part) => parts.push(part),
                Err(RenderError::Problems(more)) => problems.extend(more),
                Err(RenderError::NeedsCharts) => return Err(RenderError::NeedsCharts),
            }
        }
    }
    if problems.is_empty() {
        return Ok(parts);
    }
    // A broken base fails every overlay with the same message, so remove duplicates.
    let mut said = HashSet::new();
    problems.retain(|problem| said.insert(problem.message.clone()));
    if problems.len() > MAX_PROBLEMS {
        problems.truncate(MAX_PROBLEMS);
        problems.push(failure(format!("stopped after {MAX_PROBLEMS} problems; there are more")));
    }
    Err(RenderError::Problems(problems))
}

/// One build of all `tasks` under `spec.kustomize`. Like Flux, it edits the path's own kustomization if there is one.
fn overlaid(ctx: &RenderContext, tasks: Vec<Task>) -> Result<Task, SyncError> {
    let mut listing = kustomize::Listing::default();
    let mut charts = Vec::new();
    for task in tasks {
        match task {
            Task::File(file) => listing.files.push(file),
            Task::Kustomization(build) if build.folder() == ctx.folder => return Ok(Task::Kustomization(build)),
            Task::Kustomization(build) => listing.folders.push(build.folder().into()),
            Task::Chart(chart) => charts.push(*chart),
        }
    }
    Ok(Task::Kustomization(Box::new(kustomize::inspect_listing(ctx, listing, charts)?)))
}

/// The units under `path`, except those that a kustomization or chart under it already includes.
fn tasks(
    ctx: &RenderContext,
    path: &str,
    start: &Real,
    problems: &mut Vec<SyncError>,
    warnings: &mut Vec<String>,
) -> Vec<Task> {
    let (units, unreadable) = walk::units(ctx, path, start);
    problems.extend(unreadable);
    let mut inspected = Vec::new();
    let mut included = HashSet::new();
    let is_kustomization = matches!(&units[..], [Unit::Kustomization(folder)] if folder == ctx.folder);
    if ctx.options.kustomize.is_some() && !is_kustomization {
        // The overlay's components may lie under the path.
        match kustomize::inspect_listing(ctx, kustomize::Listing::default(), Vec::new()) {
            Ok(build) => included = build.inputs.includes,
            Err(problem) => problems.push(problem),
        }
    }
    for unit in units {
        let task = match &unit {
            Unit::File(file) => Ok(Task::File(file.clone())),
            Unit::Kustomization(folder) => kustomize::inspect(ctx, folder).map(|mut build| {
                included.extend(build.inputs.includes.drain());
                Task::Kustomization(Box::new(build))
            }),
            Unit::Chart(folder) => helm::inspect(ctx, folder).and_then(|mut chart| {
                included.extend(chart.includes.drain(..).map(Unit::Chart));
                included.extend(helm::values_files(ctx)?.into_iter().map(Unit::File));
                Ok(Task::Chart(Box::new(chart)))
            }),
        };
        match task {
            Ok(task) => inspected.push((unit, task)),
            Err(problem) => problems.push(problem),
        }
    }
    if ctx.options.helm.is_some() && !inspected.iter().any(|(unit, _)| matches!(unit, Unit::Chart(_))) {
        warnings.push(format!("the helm settings have no effect, since there is no chart in {}", paths::shown(path)));
    }
    inspected.retain(|(unit, task)| match (unit, task) {
        // Flux applies a base beside its overlay, if both are in the folder.
        _ if included.contains(unit) && !ctx.options.layout.is_flux() => false,
        (Unit::Kustomization(folder), Task::Kustomization(build))
            if build.inputs.is_component && folder != ctx.folder =>
        {
            let warning = format!("{}: skipped a component that no kustomization includes", build.inputs.file);
            warnings.extend((!included.contains(unit)).then_some(warning));
            false
        }
        (Unit::Chart(folder), Task::Chart(chart)) => !chart.is_library || folder == ctx.folder,
        _ => true,
    });
    inspected.into_iter().map(|(_, task)| task).collect()
}

type Outcome = Result<Arc<Part>, RenderError>;

/// Runs `tasks` on two threads and returns the outcomes in order. Tasks are skipped only after a failure.
fn run_all(tasks: Vec<Task>, totals: &Totals, render: impl Fn(Task) -> Outcome + Sync) -> Vec<Outcome> {
    let wants_help = tasks.len() > 1;
    let queue = Mutex::new(tasks.into_iter().enumerate());
    let next = || queue.lock().unwrap_or_else(PoisonError::into_inner).next();
    let stop = AtomicBool::new(false);
    let work = || {
        let mut done = Vec::new();
        let mut failures = 0;
        while !stop.load(Relaxed)
            && let Some((index, task)) = next()
        {
            let outcome = render(task).and_then(|part| {
                totals.add(&part).inspect_err(|_| stop.store(true, Relaxed))?;
                Ok(part)
            });
            failures += usize::from(outcome.is_err());
            if failures > MAX_PROBLEMS || outcome.as_ref().is_err_and(ends_all) {
                stop.store(true, Relaxed);
            }
            done.push((index, outcome));
        }
        done
    };
    let mut outcomes =
        if wants_help { side_by_side("render", work, work).into_iter().flatten().collect() } else { work() };
    outcomes.sort_by_key(|(index, _)| *index);
    outcomes.into_iter().map(|(_, outcome)| outcome).collect()
}

fn ends_all(error: &RenderError) -> bool {
    match error {
        RenderError::Problems(problems) => problems.iter().any(|problem| problem.code == Code::Timeout),
        RenderError::NeedsCharts => true,
    }
}

#[derive(Default)]
struct Totals {
    objects: AtomicU64,
    bytes: AtomicU64,
    copied: AtomicU64,
}

impl Totals {
    fn add(&self, part: &Part) -> Result<(), SyncError> {
        let past = |total: &AtomicU64, more: u64, limit: u64| total.fetch_add(more, Relaxed) + more > limit;
        let bytes = part.manifests.iter().map(|manifest| manifest.json().len() as u64).sum();
        let limit = if past(&self.objects, (part.manifests.len() + part.skipped.len()) as u64, limits::OBJECTS as u64) {
            format!("{} objects", limits::OBJECTS)
        } else if past(&self.bytes, bytes, limits::RENDERED_BYTES) {
            format!("{} of manifests", limits::mebibytes(limits::RENDERED_BYTES))
        } else if past(&self.copied, part.copied, limits::ALIAS_BYTES) {
            format!("{} of alias expansion", limits::mebibytes(limits::ALIAS_BYTES))
        } else {
            return Ok(());
        };
        let last = part.manifests.first().map(|manifest| &manifest.position).or(part.skipped.first());
        Err(limits::exceeded(format!("with {}, the source", last.map_or("its last file", |at| &at.file)), limit))
    }
}
