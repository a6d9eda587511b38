//! The SyncSet document. The comments of these types are for users.

use super::generation::{Generation, Generator, Stage, Template};
use super::source::SourceSpec;
use super::sync::{Mode, Notify, SyncSpec};
use crate::model::units::DurationSpec;
use schemars::JsonSchema;
use serde::Deserialize;
use std::sync::Arc;

/// Which Syncs to generate, and in which order they take a commit.
#[derive(Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct SyncSetSpec {
    /// Where forEach reads, and the default source of each Sync.
    pub source: SourceSpec,
    /// Sources of variables. There is one Sync for each combination, and later variables win.
    pub for_each: Vec<Generator>,
    /// The Sync, with `${name}` for a variable.
    pub template: Template,
    /// The order of promotion. A Sync is in the first stage that matches it.
    #[serde(default)]
    pub stages: Vec<Stage>,
    /// Which agent serves the set and its Syncs.
    #[serde(default)]
    pub class: String,
    /// How often to look for a new revision, and the default for each Sync. Default: 30s.
    #[serde(default)]
    pub interval: Option<DurationSpec>,
    /// With `observe`, no Sync of the set writes.
    #[serde(default)]
    pub mode: Mode,
    /// Suspend every Sync of the set.
    #[serde(default)]
    pub suspend: bool,
    /// Leave all objects running when the set is deleted, or no longer generates a Sync. Nothing is pruned either.
    #[serde(default)]
    pub keep_objects: Option<bool>,
    /// Act as this ServiceAccount of the set's namespace, and confine the Syncs to that namespace.
    #[serde(default)]
    pub service_account_name: Option<String>,
    /// Where to announce the set's failures. Each Sync also uses its webhooks.
    #[serde(default)]
    pub notify: Vec<Notify>,
}

impl From<SyncSetSpec> for SyncSpec {
    fn from(set: SyncSetSpec) -> Self {
        let generation =
            Generation { for_each: set.for_each, template: set.template, stages: set.stages, folder: None };
        Self {
            set: Some(Arc::new(generation)),
            expand: true,
            source: set.source,
            class: set.class,
            interval: set.interval,
            mode: set.mode,
            suspend: set.suspend,
            keep_objects: set.keep_objects,
            service_account_name: set.service_account_name,
            notify: set.notify,
            ..Self::default()
        }
    }
}
