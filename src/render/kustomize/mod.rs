//! Builds a kustomization with the real kustomize, on a copy of just the files that it names.

mod address;
mod bases;
mod charts;
mod feed;
mod fields;
mod helm_charts;
mod inputs;
mod origins;
mod overlay;
mod reference;
mod run;

pub use inputs::Listing;
pub use run::version;

use super::helm::{self, Chart, Company};
use super::{Part, RenderContext, RenderError, remote};
use crate::model::{Digest, SyncError};
use inputs::{Inputs, Root};
use run::Workspace;
use std::sync::Arc;
use std::time::Instant;

/// One run of kustomize, whose references have been followed and checked.
pub struct Build {
    root: Root,
    pub inputs: Inputs,
    /// The charts of the Sync itself, whose output `spec.kustomize` applies to.
    listed: Vec<Chart>,
}

impl Build {
    pub fn folder(&self) -> &str {
        &self.root.folder
    }

    /// The folders of its charts, apart from those in remote bases, which are not known yet.
    pub fn chart_folders(&self) -> Vec<String> {
        let inflated = self.inputs.inflated.iter().map(|(_, chart)| chart);
        self.listed.iter().chain(inflated).map(|chart| chart.folder.clone()).collect()
    }
}

/// Finds and checks what the kustomization in `folder` is made of, without running or fetching anything.
pub fn inspect(ctx: &RenderContext, folder: &str) -> Result<Build, SyncError> {
    let root = Root { folder: folder.into(), listing: None };
    Ok(Build { inputs: inputs::gather(ctx, &root, false)?, root, listed: Vec::new() })
}

/// The same for `spec.kustomize` over a path that is not a kustomization.
pub fn inspect_listing(ctx: &RenderContext, listing: Listing, mut listed: Vec<Chart>) -> Result<Build, SyncError> {
    listed.iter_mut().try_for_each(|chart| helm::add_values(ctx, chart))?;
    let root = Root { folder: ctx.folder.into(), listing: Some(Listing { charts: listed.len(), ..listing }) };
    Ok(Build { inputs: inputs::gather(ctx, &root, false)?, root, listed })
}

pub fn render(ctx: &RenderContext, mut build: Build, company: Company) -> Result<Arc<Part>, RenderError> {
    let options = ctx.options;
    let Build { root, inputs, listed } = &mut build;
    let mut key = vec![Digest::of(["kustomization", &root.folder]), inputs.copy.digest(ctx)?, outside_the_copy(ctx)];
    for chart in listed.iter_mut().chain(inputs.inflated.iter_mut().map(|(_, chart)| chart)) {
        key.push(helm::digest(ctx, chart)?);
    }
    let may_have_charts = build.inputs.has_remote || !build.chart_folders().is_empty();
    key.extend(helm::preview(options).filter(|_| may_have_charts));
    let part = ctx.part_if(Digest::of(key), |part| helm::stands(options, part), || run(ctx, build, company))?;
    if !part.charts.is_empty() && options.charts.is_none() {
        return Err(RenderError::NeedsCharts);
    }
    Ok(part)
}

/// A digest of what `spec.kustomize` does beside the kustomization in the copy.
fn outside_the_copy(ctx: &RenderContext) -> Digest {
    let common = ctx.options.common_metadata();
    let namespace = ctx.options.kustomize.as_ref().and_then(|overlay| overlay.namespace.as_ref());
    Digest::of([format!("{:?}", (common.map(|it| (&it.labels, &it.annotations)), namespace))])
}

fn run(ctx: &RenderContext, build: Build, company: Company) -> Result<Part, RenderError> {
    let Build { root, inputs, listed } = build;
    let mut inputs = if inputs.has_remote { inputs::gather(ctx, &root, true)? } else { inputs };
    let listed = std::mem::take(&mut inputs.listed).into_iter().zip(listed);
    let charts: Vec<_> = listed.chain(std::mem::take(&mut inputs.inflated)).collect();
    if !charts.is_empty() && ctx.options.charts.is_none() {
        return Err(RenderError::NeedsCharts);
    }
    let workspace = Workspace::new(ctx, inputs, !charts.is_empty())?;
    let mut part = if charts.is_empty() {
        let mut part = workspace.run(&[], &[])?;
        part.manifests.iter_mut().for_each(|manifest| workspace.place(manifest));
        part
    } else {
        charts::build(&workspace, charts, company, outside_the_copy(ctx))?
    };
    let Workspace { inputs, notes, .. } = workspace;
    part.secrets.extend(notes.secrets);
    part.unread.extend(notes.unread);
    part.encrypted.extend(notes.encrypted);
    part.skipped.extend(notes.skipped);
    part.warnings.extend(notes.warnings);
    part.expires = part.expires.or(inputs.has_remote.then(|| Instant::now() + remote::FRESH_FOR));
    part.may_vary |= inputs.has_remote;
    part.is_built = true;
    if ctx.options.variables.is_some() && ctx.options.common_metadata().is_some() {
        part.unsubstituted = Some(Digest::of([part.basis(), outside_the_copy(ctx)]));
    }
    Ok(part)
}
