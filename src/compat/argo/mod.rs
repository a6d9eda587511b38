//! An Argo CD Application as a Sync.

mod destination;
mod fields;
mod helm;
mod ignored;
mod kustomize;
pub mod overrides;
mod policy;
mod project;
mod registered;
mod renderer;
pub mod secrets;
pub mod sets;
mod source;
mod variables;

use super::converted::{Choices, Converted};
use super::settings::{Found, Settings};
use crate::api::sync::SyncSpec;
use secrets::Registry;
pub use source::repository_url;

pub fn application<'a>(found: &'a Found, all: &'a [Found], choices: &Choices) -> Result<Converted<'a>, String> {
    let mut argo = Settings::of(found);
    let mut spec = SyncSpec::default();
    let registry = Registry::of(found, all);
    source::read(&mut argo, &mut spec, &registry, choices)?;
    destination::read(&mut argo, &mut spec, &registry, choices);
    policy::read(&mut argo, &mut spec, choices);
    spec.ignore_fields = ignored::read(&mut argo);
    spec.suspend = found.body["metadata"]["annotations"]["argocd.argoproj.io/skip-reconcile"]
        .as_str()
        .is_some_and(|it| ["true", "t", "1"].contains(&it.to_ascii_lowercase().as_str()));
    let project = project::check(&mut argo, all, choices, &mut spec);
    argo.waive("info", "has no counterpart");
    argo.waive("revisionHistoryLimit", "the length of the history is fixed");
    fields::discard_empty(&mut argo);
    Ok(Converted::new(argo, project.into_iter().collect(), spec))
}
