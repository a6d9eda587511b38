//! The Applications that an ApplicationSet generates.

use crate::compat::settings::Found;
use crate::model::SyncError;
use crate::model::tree::Tree;
use serde_json::Value;
use std::sync::Arc;

/// What generators and templates need from outside. Every call may block.
pub trait Surroundings {
    /// The files of a Git repository at a revision as Argo CD writes it.
    fn repository(&self, url: &str, revision: &str) -> Result<Arc<dyn Tree>, SyncError>;

    /// Renders each Go template with its parameters.
    fn go_templates(&self, templates: &[(&str, &Value)], options: &[String]) -> Result<Vec<String>, SyncError>;
}

pub struct Generated {
    /// Whole Application documents, in the set's namespace.
    pub applications: Vec<Value>,
    /// Whether an Application that is no longer generated stays.
    pub keeps_applications: bool,
}

/// `all` has Argo CD's cluster Secrets.
pub fn generate(_set: &Found, _all: &[Found], _around: &dyn Surroundings) -> Result<Generated, SyncError> {
    Err(SyncError::new(crate::model::Code::Manifest, "ApplicationSets are not run"))
}
