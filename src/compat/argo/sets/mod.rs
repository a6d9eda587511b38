//! The Applications that an ApplicationSet generates.

mod application;
mod context;
mod dialect;
mod generators;
mod git;
mod parameters;
mod rollout;
mod shape;
#[cfg(test)]
mod tests;

pub use context::Surroundings;

use crate::compat::settings::Found;
use crate::model::SyncError;
use context::{Context, items, refusal};
use serde_json::Value;

/// The annotation with a generated Application's place in its set's rollout, counted from 1.
pub const STEP: &str = "espalier.dev/step";

pub struct Generated {
    /// Whole Application documents, in the set's namespace.
    pub applications: Vec<Value>,
    /// Whether an Application that is no longer generated stays.
    pub keeps_applications: bool,
}

/// `all` has Argo CD's cluster Secrets. An error names the field, and leaves naming the set to the caller.
pub fn generate(set: &Found, all: &[Found], around: &dyn Surroundings) -> Result<Generated, SyncError> {
    let context = &Context::new(set, all, around);
    let spec = context.spec();
    shape::check_set(spec)?;
    let keeps_applications = match spec["syncPolicy"]["applicationsSync"].as_str() {
        None | Some("" | "sync") => false,
        Some("create-update") => true,
        Some(_) => {
            let why = "must be sync or create-update, since a child always follows its template";
            return Err(refusal("spec.syncPolicy.applicationsSync", why));
        }
    };
    let mut drafts = Vec::new();
    for (index, entry) in items(&spec["generators"]).iter().enumerate() {
        for kind in shape::kinds_in(entry) {
            let template = application::template(&entry[kind]["template"], &spec["template"]);
            let rows = generators::rows(context, entry, kind, &format!("spec.generators.{index}"))?;
            context.count(drafts.len() + rows.len(), "spec.generators")?;
            for row in rows {
                context.spend(&template)?;
                drafts.push((template.clone(), row));
            }
        }
    }
    let mut applications = application::from_drafts(context, drafts)?;
    for (application, step) in rollout::plan(&spec["strategy"], &mut applications)? {
        applications[application]["metadata"]["annotations"][STEP] = step.to_string().into();
    }
    Ok(Generated { applications, keeps_applications })
}
