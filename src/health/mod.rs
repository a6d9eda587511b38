//! Whether an object is working, judged from the object alone.

mod builtin;
mod claims;
mod conventions;
mod flux;
pub mod gardener;
mod object;
mod operators;
mod pauses;
mod pods;
mod prose;
mod rules;
mod table;
mod verdicts;
mod workloads;

#[cfg(test)]
mod tests;

pub use claims::{StorageClass, StorageClasses};
pub use conventions::may_report;
pub use pods::{cannot_start, pod_cause, pod_selector};
pub use prose::with_messages;

use crate::api::sync::HealthRule;
use crate::model::verdict::Setback;
use crate::model::{Code, GroupKind, SyncError, Verdict};
use object::Object;
use rules::Rule;
use serde_json::Value;
use std::collections::BTreeMap;
use std::sync::Arc;
use verdicts::{degraded, failed, healthy, one_line, progressing, stalled, suspended, verdict};

/// Checks health by one Sync's `healthRules`, or else by the built-in rules.
#[derive(Clone, Default)]
pub struct HealthChecker {
    rules: Arc<BTreeMap<GroupKind, Rule>>,
    is_flux: bool,
}

impl HealthChecker {
    pub fn new(rules: &[HealthRule]) -> Result<Self, SyncError> {
        let mut compiled = BTreeMap::new();
        for rule in rules {
            let kind = GroupKind::new(&rule.group, &rule.kind);
            let refuse = |why| SyncError::new(Code::Config, format!("healthRules for {kind}: {why}"));
            if rule.kind.is_empty() || rule.group.contains('/') {
                return Err(refuse("name a kind, and its API group without a version".into()));
            }
            if compiled.insert(kind.clone(), Rule::compile(rule).map_err(refuse)?).is_some() {
                return Err(refuse("there are two rules for this kind; join them into one".into()));
            }
        }
        Ok(Self { rules: Arc::new(compiled), is_flux: false })
    }

    /// With `is_flux`, whatever Flux calls ready passes, unless a rule says otherwise.
    pub fn like_flux(self, is_flux: bool) -> Self {
        Self { is_flux, ..self }
    }

    /// False when any object of the kind is healthy just by existing and not terminating.
    pub fn needs_body(&self, kind: &GroupKind, has_status_subresource: bool) -> bool {
        self.rules.contains_key(kind)
            || if builtin::is_builtin(kind) {
                builtin::rule(kind).is_some()
            } else {
                has_status_subresource || operators::rule(kind).is_some() || table::entry(kind).is_some()
            }
    }

    /// True when the manifest alone shows that no status can matter.
    pub fn is_healthy_by_existing(&self, manifest: &Value) -> bool {
        let object = Object(manifest);
        let kind = object.group_kind();
        let is_plain_service = kind.is("", "Service") && !builtin::is_load_balancer(object);
        opt_out(object).is_some()
            || !self.needs_body(&kind, true)
            || is_plain_service && !self.rules.contains_key(&kind)
    }

    /// `has_status_subresource` is `None` when there is no cluster to ask.
    pub fn verdict(&self, object: &Value, has_status_subresource: Option<bool>) -> Verdict {
        self.verdict_with(object, has_status_subresource, &StorageClasses::Unread)
    }

    /// The failure that the status reports, even if it describes an earlier generation.
    pub fn earlier_setback(&self, mut object: Value) -> Option<Setback> {
        object.get_mut("metadata")?.as_object_mut()?.remove("generation")?;
        self.verdict(&object, Some(true)).setback
    }

    pub fn verdict_with(
        &self,
        object: &Value,
        has_status_subresource: Option<bool>,
        classes: &StorageClasses,
    ) -> Verdict {
        let object = Object(object);
        let kind = object.group_kind();
        if let Some(annotation) = opt_out(object) {
            return healthy(format!("not checked, as {annotation} asks"));
        }
        if let Some(verdict) = terminating(object) {
            return verdict;
        }
        if let Some(rule) = self.rules.get(&kind) {
            return rule.verdict(object);
        }
        if !self.needs_body(&kind, has_status_subresource.unwrap_or(true)) {
            return healthy("exists");
        }
        if let Some(verdict) = self.is_flux.then(|| flux::verdict(object, &kind)).flatten() {
            return verdict;
        }
        if kind.is("", "PersistentVolumeClaim") {
            return claims::claim(object, classes);
        }
        if let Some(rule) = builtin::rule(&kind).or_else(|| operators::rule(&kind)) {
            return rule(object);
        }
        match table::entry(&kind).map_or_else(|| conventions::verdict(object), |entry| entry.verdict(object)) {
            silent if silent.awaits_status && table::has_optional_status(&kind) => healthy("exists"),
            verdict => pauses::unless_part_way(object, verdict),
        }
    }
}

/// The annotation that exempts the object from checks, if it has one.
fn opt_out(object: Object) -> Option<&'static str> {
    const KAPP: &str = "kapp.k14s.io/disable-wait";
    const ARGO_CD: &str = "argocd.argoproj.io/ignore-healthcheck";
    (gardener::is_skipped(object).then_some(gardener::SKIP))
        .or(object.annotation(KAPP).map(|_| KAPP))
        .or((object.annotation(ARGO_CD) == Some("true")).then_some(ARGO_CD))
}

fn terminating(object: Object) -> Option<Verdict> {
    let is_namespace_going = object.text("kind") == "Namespace" && object.text("status.phase") == "Terminating";
    if object.get("metadata.deletionTimestamp").is_null() && !is_namespace_going {
        return None;
    }
    let finalizers: Vec<_> = object.items("metadata.finalizers").filter_map(|name| name.0.as_str()).collect();
    Some(match finalizers.is_empty() {
        true => progressing("being deleted"),
        false => progressing(format!("being deleted; waiting for the finalizers {}", finalizers.join(", "))),
    })
}
