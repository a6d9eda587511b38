//! Renders Go templates with Helm's engine, which has Sprig's functions.

use crate::model::SyncError;
use serde_json::Value;
use std::time::Instant;

/// Renders each template with its parameters. Blocks, until `deadline` at the latest.
pub fn go_templates(
    _templates: &[(&str, &Value)],
    _options: &[String],
    _deadline: Instant,
) -> Result<Vec<String>, SyncError> {
    Err(super::failure("Go templates are not run"))
}
