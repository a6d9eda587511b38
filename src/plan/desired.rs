//! The objects that a revision asks for, each with its identity and the body to send.

use super::directives::Directives;
use super::hook::{self, Hook};
use crate::model::chart::GeneratedField;
use crate::model::release::Release;
use crate::model::splice::Splice;
use crate::model::{ApiResource, ChartPart, Code, Digest, GroupKind, Manifest, ObjectId, Policy, Position, SyncError};
use serde_json::Value;
use std::collections::HashMap;
use std::sync::Arc;

/// No `Debug`: the body may be a Secret's.
#[derive(Clone)]
pub struct Desired {
    pub id: ObjectId,
    /// If the kind is not served and no CRD of the revision defines it, a guess with no plural.
    pub resource: Arc<ApiResource>,
    pub source: Position,
    /// JSON, including the tracking label and annotation. Empty if the object is recalled from the ledger.
    pub body: Splice,
    /// Covers the body and the settings that change how it is applied.
    pub digest: Digest,
    pub directives: Directives,
    pub wave: i32,
    pub depends_on: Vec<ObjectId>,
    pub hook: Option<Box<Hook>>,
    pub chart: Option<ChartPart>,
    /// In a preview, the fields in which its chart generates something anew.
    pub generated: Box<[GeneratedField]>,
    /// JSON pointers to the fields that keep their live value.
    pub ignored: Vec<String>,
    /// The field managers whose fields keep their live values.
    pub ignored_managers: Box<[String]>,
    /// The rules with `onlyDrift`, which `with_drift_rules` adds to the two lists above.
    pub drift_rules: Option<Box<DriftRules>>,
    /// JSON pointers to the nulls and placeholders that were taken out of the body.
    pub blanked: Vec<String>,
    /// Whether the object's health depends on its status.
    pub has_health_check: bool,
    /// Whether the object is a Job with `ttlSecondsAfterFinished`.
    pub expires: bool,
    /// Whether the object holds a secret value without being a Secret.
    pub conceals: bool,
    /// See `Entry::data_of`.
    pub data_of: Option<String>,
    /// The images that it names, apart from those with a secret value in them.
    pub images: Box<[String]>,
}

#[derive(Clone, Default)]
pub struct DriftRules {
    paths: Vec<String>,
    managers: Vec<String>,
    are_added: bool,
}

impl DriftRules {
    pub fn of(id: &ObjectId, policy: &Policy) -> Option<Box<Self>> {
        policy.ignore_fields_of(id).filter(|rule| rule.only_drift).fold(None, |all, rule| {
            let mut all: Box<Self> = all.unwrap_or_default();
            all.paths.extend_from_slice(&rule.paths);
            all.managers.extend_from_slice(&rule.managers);
            Some(all)
        })
    }
}

impl Desired {
    /// The same object, with or without the fields of its `onlyDrift` rules among the ignored ones.
    pub fn with_drift_rules(self: Arc<Self>, are_added: bool) -> Arc<Self> {
        let Some(rules) = self.drift_rules.as_ref().filter(|rules| rules.are_added != are_added) else { return self };
        let switched = |all: &[String], own: &[String]| match are_added {
            true => [all, own].concat(),
            false => all[..all.len() - own.len()].to_vec(),
        };
        Arc::new(Self {
            ignored: switched(&self.ignored, &rules.paths),
            ignored_managers: switched(&self.ignored_managers, &rules.managers).into(),
            drift_rules: Some(Box::new(DriftRules { are_added, ..DriftRules::clone(rules) })),
            ..Self::clone(&self)
        })
    }

    pub fn value(&self) -> Value {
        serde_json::from_str(&self.body.text()).unwrap_or_default()
    }

    /// Whether the object is a Helm hook in a chart.
    pub fn is_chart_hook(&self) -> bool {
        self.hook.as_ref().is_some_and(|hook| hook.chart.is_some())
    }

    /// Whether this hook runs to completion, so that the pass waits for it.
    pub fn is_awaited_hook(&self) -> bool {
        hook::runs(&self.id) && (!self.is_chart_hook() || self.id.kind != "Workflow")
    }

    /// An error that names the object and its position in the source.
    pub fn problem(&self, code: Code, what: impl std::fmt::Display) -> SyncError {
        SyncError::about(&self.id, &self.source, code, what)
    }
}

#[derive(Default)]
pub struct DesiredSet {
    /// What `expand` runs.
    pub documents: Vec<crate::model::document::Document>,
    /// All but the hooks, in source order.
    pub objects: Vec<Arc<Desired>>,
    pub hooks: Vec<Arc<Desired>>,
    /// The manifests of the hooks that run when the Sync is deleted.
    pub delete_hooks: Vec<Manifest>,
    /// Each kind that a CRD of the revision defines, and that CRD.
    pub defined: HashMap<GroupKind, ObjectId>,
    /// A digest of the manifests as read.
    pub rendered: Digest,
}

impl DesiredSet {
    /// The claims that charts declare, each with its release.
    pub fn chart_claims(&self) -> Vec<(&ObjectId, &String)> {
        self.objects
            .iter()
            .filter(|it| it.id.is_storage())
            .filter_map(|it| Some((&it.id, it.data_of.as_ref()?)))
            .collect()
    }

    /// A digest of all that would be applied, in whichever order it is declared.
    pub fn manifests(&self) -> Digest {
        Release::manifests_of(self.objects.iter().chain(&self.hooks).map(|desired| desired.digest))
    }
}
