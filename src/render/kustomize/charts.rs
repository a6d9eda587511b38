//! A build that has charts in it. Each is released like any other chart, and kustomize then works on the stored output,
//! so no change to a kustomization or an overlay renders a chart again.

use super::feed::{self, Built, Slot, Trace};
use super::fields::Role;
use super::run::Workspace;
use crate::model::chart::RenderedChart;
use crate::model::{Digest, Manifest, SyncError, yaml};
use crate::plan::chart::id_as_written;
use crate::plan::chart::selection::is_kept_from_overlay;
use crate::render::helm::{self, Applied, Chart, Company, Loaded, Overlay};
use crate::render::{Part, common_metadata, lines_of, objects};
use std::cell::OnceCell;
use std::sync::Arc;

/// Builds with `charts`, each given with its path in the copy. `settings` is a digest of what follows the build.
pub fn build(
    workspace: &Workspace,
    charts: Vec<(String, Chart)>,
    company: Company,
    settings: Digest,
) -> Result<Part, SyncError> {
    let ctx = workspace.ctx;
    let mut folders = company.folders.to_vec();
    let mut slots = Vec::new();
    let mut loaded = Vec::new();
    for (place, chart) in charts {
        folders.extend((!folders.contains(&chart.folder)).then(|| chart.folder.clone()));
        let is_inflated = chart.inflation.is_some();
        let chart = helm::load(ctx, chart)?;
        slots.push(Slot { place, namespace: chart.namespace().into(), is_inflated });
        loaded.push((chart, OnceCell::new()));
    }
    let beside = [company.beside, &definitions(workspace)].concat();
    let company = Company { folders: &folders, beside: &beside };
    let mut released: Vec<Part> = Vec::new();
    for (chart, _) in &loaded {
        let overlay = Rehearsal { workspace, slots: &slots, loaded: &loaded, released: &released, company };
        let part = chart.release(ctx, company, Some(&overlay))?;
        released.push(part);
    }

    let outputs: Vec<_> = released.iter().map(|part| &part.manifests[..]).collect();
    let secrets: Vec<_> = released.iter().flat_map(|part| part.secrets.clone()).collect();
    let Built { notes: mut all, mut objects } = feed::build(workspace, &slots, &outputs, &secrets)?;
    // The Sync's own charts keep Helm's order, so that an overlay which changes nothing starts no release.
    objects.sort_by_key(|(trace, _)| trace.filter(|it| !slots[it.chart].is_inflated));
    let files = Digest::of([meaning(workspace), settings]);
    for (index, part) in released.into_iter().enumerate() {
        for mut chart in part.charts {
            chart.identity = Digest::of([chart.identity, files]);
            chart.basis = Digest::of([chart.basis, files]);
            follow_generated(&mut chart, index, &part.manifests, &objects);
            all.charts.push(chart);
        }
        all.warnings.extend(part.warnings);
        all.unread.extend(part.unread);
        all.encrypted.extend(part.encrypted);
        all.expires = all.expires.or(part.expires);
        all.may_vary |= part.may_vary;
    }
    Ok(Part { manifests: objects.into_iter().map(|(_, manifest)| manifest).collect(), secrets, ..all })
}

/// The build as the next chart to be released sees it.
struct Rehearsal<'a> {
    workspace: &'a Workspace<'a>,
    slots: &'a [Slot],
    /// Each chart, and its draft once that was needed.
    loaded: &'a [(Loaded, OnceCell<Vec<Manifest>>)],
    released: &'a [Part],
    company: Company<'a>,
}

impl Overlay for Rehearsal<'_> {
    fn apply(&self, manifests: &[Manifest], secrets: &[String]) -> Result<Applied, SyncError> {
        let ctx = self.workspace.ctx;
        let own = self.released.len();
        let mut outputs: Vec<&[Manifest]> = self.released.iter().map(|part| &part.manifests[..]).collect();
        outputs.push(manifests);
        let mut secrets = secrets.to_vec();
        secrets.extend(self.released.iter().flat_map(|part| part.secrets.clone()));
        // A patch fails if its target is missing, so drafts stand in for the charts that come later.
        for (chart, draft) in self.loaded.iter().skip(own + 1) {
            outputs.push(match draft.get() {
                Some(draft) => draft,
                None => chart.draft(ctx, self.company).map(|made| draft.get_or_init(|| made))?,
            });
            secrets.extend_from_slice(chart.secrets());
        }
        let mut applied = vec![None; manifests.len()];
        for (trace, manifest) in feed::build(self.workspace, self.slots, &outputs, &secrets)?.objects {
            if let Some(trace) = trace.filter(|trace| trace.chart == own) {
                let mut object = manifest.value();
                let is_kept = is_kept_from_overlay(ctx.options.helm.as_ref(), &manifest);
                let common = ctx.options.common_metadata().filter(|_| !is_kept);
                common.iter().for_each(|common| common_metadata::add(&mut object, common));
                applied[trace.manifest] = Some(object);
            }
        }
        Ok(applied)
    }

    fn default_namespace(&self) -> &str {
        &self.workspace.ctx.options.namespace
    }
}

/// The resources of the build that may define kinds, which its charts see as capabilities.
fn definitions(workspace: &Workspace) -> Vec<Arc<Part>> {
    let inputs = &workspace.inputs;
    let resources = inputs.roles.iter().filter(|(_, role)| **role == Role::Resource);
    let contents = resources.filter_map(|(place, _)| Some(inputs.copy.files.get(place)?.content()));
    let likely = contents.filter(|content| String::from_utf8_lossy(content).contains("CustomResourceDefinition"));
    likely.filter_map(|content| objects::read(content, &lines_of("")).ok()).map(Arc::new).collect()
}

/// A digest of the files of the build, which ignores the comments and layout of those that kustomize parses.
fn meaning(workspace: &Workspace) -> Digest {
    let inputs = &workspace.inputs;
    Digest::of(inputs.copy.files.iter().map(|(place, file)| {
        let is_parsed = !matches!(inputs.roles.get(place), Some(Role::Keyed | Role::Data));
        match is_parsed.then(|| yaml::values(file.content())) {
            Some(Ok(documents)) => Digest::of(documents.iter().map(|(_, document)| document.to_string())),
            _ => Digest::of([file.content()]),
        }
    }))
}

/// Gives the generated values of the chart at `index` the names that their objects have after the build.
fn follow_generated(chart: &mut RenderedChart, index: usize, fed: &[Manifest], built: &[(Option<Trace>, Manifest)]) {
    if chart.generated.is_empty() {
        return;
    }
    let own = built.iter().filter_map(|(trace, built)| Some((trace.filter(|it| it.chart == index)?, built)));
    let ids = |(trace, built): (Trace, &Manifest)| [&fed[trace.manifest], built].map(|it| id_as_written(&it.value()));
    let renamed: Vec<_> = own.map(ids).collect();
    for generated in &mut chart.generated {
        if let Some([_, id]) = renamed.iter().find(|[before, _]| *before == generated.id) {
            generated.id = id.clone();
        }
    }
}
