//! The layout of the folder that Helm runs in, and Helm's environment.

use crate::model::SyncError;
use crate::render::program::Program;
use crate::render::scratch::Scratch;

pub const VALUES: &str = "values";

/// The values files that replace the chart's own.
pub const DEFAULTS: &str = "defaults";
/// The files that parameters take their values from.
pub const PARAMETERS: &str = "parameters";
/// The chart's archive, if the source has one in place of a folder.
pub const PACKAGE: &str = "package";

pub fn parameter_place(index: usize) -> String {
    format!("{PARAMETERS}/{index}")
}

/// The path of a values file. Helm is given them in the order of their names, and later ones win.
pub fn values_place(index: usize) -> String {
    format!("{VALUES}/{index:06}.yaml")
}

pub fn helm(scratch: &Scratch, subject: &str) -> Result<Program, SyncError> {
    let helm = Program::find("helm", scratch).ok_or_else(|| Program::missing("helm", subject))?;
    Ok(helm
        .env("HELM_NO_PLUGINS", "1")
        .env("HELM_REGISTRY_CONFIG", scratch.path().join("settings/registries.json"))
        .env("HELM_REPOSITORY_CONFIG", scratch.path().join("settings/repositories.yaml"))
        .env("KUBECONFIG", scratch.path().join("settings/no-cluster")))
}

/// Makes a path in a chart relative to the innermost subchart that contains it.
pub fn within_subcharts(mut path: &str) -> &str {
    while let Some((_, inner)) = path.strip_prefix("charts/").and_then(|rest| rest.split_once('/')) {
        path = inner;
    }
    path
}

/// How many subcharts deep a path is that starts with the chart's folder or name.
pub fn depth(path: &str) -> usize {
    let inner = path.split_once('/').map_or("", |(_, inner)| inner);
    inner[..inner.len() - within_subcharts(inner).len()].matches('/').count() / 2
}

/// The chart's folder in the copy.
pub const ROOT: &str = "chart";
