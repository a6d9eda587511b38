//! What a list of conditions says, whichever way round each is phrased.

use super::runs::{self, is_one_off};
use super::words::{
    Tone, ends_in, has, is_complaint, is_due, is_optional, is_retry, objection, split, tells_of_failure, tone,
};
use super::{fields, worst};
use crate::health::object::{Condition, Object};
use crate::health::{degraded, healthy, progressing, stalled, suspended};
use crate::model::Verdict;
use serde_json::Value;
use std::collections::BTreeSet;

/// Condition types that summarise the others, in order of preference.
const SUMMARIES: &[&str] = &["Ready", "Available", "Healthy", "Succeeded", "Successful", "Complete", "Completed"];
/// A condition whose type ends in one of these must be True, whatever the summary condition says.
const ESSENTIALS: &[&str] = &[
    "ready",
    "healthy",
    "synced",
    "synchronized",
    "reconciled",
    "applied",
    "uptodate",
    "deployed",
    "installed",
    "valid",
    "accepted",
    "programmed",
];
/// What a run that is meant to end reports long before its end.
const EARLY_STEPS: &[&str] = &["created", "initialized", "accepted", "admitted", "valid", "validated", "approved"];

pub fn is_list(name: &str) -> bool {
    ends_in(name, &["conditions", "condition"])
}

/// The current conditions, which may be a list, a map by type, or a single condition.
fn latest<'a>(status: Object<'a>) -> Vec<Condition<'a>> {
    let mut all = Vec::new();
    let fields = status.0.as_object().into_iter().flatten();
    for (_, value) in fields.filter(|(name, _)| is_list(name) && !fields::is_past(name)) {
        match value {
            Value::Array(items) => all.extend(items.iter().map(Object).map(Condition::new)),
            Value::Object(one) if one.contains_key("type") => all.push(Condition::new(Object(value))),
            Value::Object(map) => {
                all.extend(map.iter().map(|(name, it)| Condition { name, ..Condition::new(Object(it)) }))
            }
            _ => {}
        }
    }
    // Some controllers list a fault only while it applies, and give it no status.
    for fault in all.iter_mut().filter(|it| it.fields.get("status").is_null() && tone(it.name) == Some(Tone::Bad)) {
        fault.status = Some(true);
    }
    // Some write a word such as `Succeeded` in place of True.
    for goal in all.iter_mut().filter(|it| it.status.is_none() && tone(it.name) == Some(Tone::Good)) {
        goal.status = (tone(goal.fields.text("status")) == Some(Tone::Good)).then_some(true);
    }
    // Some controllers append and never replace. The last of a type counts, and a final success ends all before it.
    let mut seen = BTreeSet::new();
    let mut latest: Vec<_> = all.iter().rev().filter(|it| seen.insert(it.name)).copied().collect();
    let is_log = |last: &Condition| all.iter().filter(|it| it.name == last.name).count() > 1;
    if summary(&latest[..latest.len().min(1)]).is_some_and(|last| last.status == Some(true) && is_log(&last)) {
        latest.truncate(1);
    }
    latest.reverse();
    latest
}

fn summary<'a>(conditions: &[Condition<'a>]) -> Option<Condition<'a>> {
    SUMMARIES.iter().find_map(|name| conditions.iter().find(|it| it.name.eq_ignore_ascii_case(name))).copied()
}

/// Healthy, if the controller reports only problems, has observed this generation and reports none.
pub fn at_rest(object: Object, status: Object) -> Option<Verdict> {
    let conditions = latest(status);
    let observed = status.number("observedGeneration").or_else(|| conditions.first()?.generation());
    let is_current = observed == Some(object.number("metadata.generation")?);
    let is_clear = conditions.iter().all(|it| it.status == Some(false) && tone(it.name) >= Some(Tone::Busy));
    let idle = conditions.iter().find(|it| it.name == "Reconciling" || tone(it.name) == Some(Tone::Bad))?;
    (is_current && is_clear && !is_one_off(object)).then(|| healthy(idle.to_string()))
}

pub fn are_absent(status: Object) -> bool {
    latest(status).is_empty()
}

/// Whether a condition speaks for the whole, and not for one step.
pub fn is_summed_up(status: Object) -> bool {
    summary(&latest(status)).is_some()
}

/// Progressing, if the conditions were written for an earlier generation.
pub fn outdated(object: Object, status: Object) -> Option<Verdict> {
    let conditions = latest(status);
    let newest = || conditions.iter().filter_map(|it| it.generation()).max();
    let dated = summary(&conditions).filter(|it| it.status == Some(true)).and_then(Condition::generation);
    object.behind(dated.or_else(newest)?)
}

/// What the rest of a status says, which decides how one condition is read.
#[derive(Clone, Copy)]
struct Context {
    is_summed_up_well: bool,
    is_phase_ready: bool,
    is_one_off: bool,
    /// The phase says that the work is over, so an activity that is still True was merely never cleared.
    has_ended: bool,
    /// A phase or another condition reports work in progress.
    is_busy: bool,
}

pub fn verdict(object: Object, status: Object) -> Option<Verdict> {
    let conditions = latest(status);
    if conditions.is_empty() {
        return None;
    }
    let summary = summary(&conditions);
    let is_at_work = |it: &Condition| {
        it.status == Some(true) && tone(it.name) == Some(Tone::Busy) && tone(it.reason) != Some(Tone::Good)
    };
    let context = Context {
        is_summed_up_well: summary.is_some_and(|it| it.status == Some(true)),
        is_phase_ready: fields::own_phases(status).any(|word| word.eq_ignore_ascii_case("ready")),
        is_one_off: is_one_off(object),
        has_ended: fields::has_ended(status) && (is_one_off(object) || summary.is_some_and(|it| runs::is_end(it.name))),
        is_busy: conditions.iter().any(is_at_work)
            || conditions.iter().any(|it| it.name == "Initialized" && it.status == Some(false))
            || fields::own_phases(status).any(|word| tone(word) == Some(Tone::Busy)),
    };
    let others = conditions.iter().filter(|it| summary.is_none_or(|summary| summary.name != it.name));
    let others = others.filter_map(|it| match context.sign(*it)? {
        // An outdated success still counts, but an outdated failure does not.
        verdict if it.outdated(object).is_some() && !verdict.health.is_settled() => {
            (!context.is_summed_up_well).then(|| progressing(verdict.reason))
        }
        verdict => Some(verdict),
    });
    let overall = summary.map(|it| it.outdated(object).unwrap_or_else(|| context.goal(it)));
    // Crossplane's providers report `Synced` as soon as the cloud has taken the request.
    let is_early = summary.is_none() && object.get("spec.forProvider").is_object();
    worst(overall.into_iter().chain(others).chain(is_early.then(|| progressing("waiting for the condition Ready"))))
}

impl Context {
    /// What a condition other than the summary says.
    fn sign(self, condition: Condition) -> Option<Verdict> {
        let Condition { name, reason, status, .. } = condition;
        let said = condition.to_string();
        let cause = tone(reason);
        let meaning = tone(name);
        if (meaning, status) == (Some(Tone::Paused), Some(true)) {
            return Some(if cause == Some(Tone::Bad) { degraded(said) } else { suspended(said) });
        }
        if self.is_advice(condition) {
            return None;
        }
        let is_up = (self.is_summed_up_well || self.is_phase_ready) && !self.is_one_off;
        match (meaning, status) {
            (_, Some(true)) if name == "Stalled" => Some(stalled(said, Some(condition))),
            (Some(Tone::Bad), Some(true)) => Some(degraded(said)),
            (_, Some(true)) if is_due(name) => Some(progressing(said)),
            (Some(Tone::Lacking), Some(true)) if is_optional(name) => None,
            (_, Some(true)) if ends_in(name, &["started"]) && is_up => None,
            (_, Some(true)) if fields::is_steady(name) && !self.is_one_off && objection(reason).is_none() => None,
            (None, None) if tone(condition.fields.text("status")) == Some(Tone::Bad) => Some(degraded(said)),
            (Some(Tone::Lacking), Some(true)) => Some(self.shortfall(condition)),
            (Some(Tone::Busy), Some(true)) => self.activity(condition).filter(|_| !self.has_ended),
            (_, Some(true)) if self.is_one_off && ends_in(name, &["running"]) => {
                (!self.is_summed_up_well && !self.has_ended).then(|| progressing(said))
            }
            (_, Some(false)) if ends_in(name, &["running"]) && (self.has_ended || has(reason, runs::ENDS)) => None,
            (None, Some(false))
                if ends_in(name, &["found"]) && !self.is_summed_up_well && cause == Some(Tone::Lacking) =>
            {
                Some(degraded(said))
            }
            (Some(Tone::Bad), None) if tells_of_failure(condition.message) => Some(degraded(said)),
            // Operators built on Ansible give this reason while they reconcile, and change it when they are done.
            (_, Some(true)) if name == "Running" && reason == "Running" => {
                (!self.is_summed_up_well).then(|| progressing(said))
            }
            (_, Some(true))
                if matches!(name, "Initialized" | "Registered") || self.is_one_off && ends_in(name, EARLY_STEPS) =>
            {
                None
            }
            (Some(Tone::Good), Some(true)) => Some(self.goal(condition)),
            (None, Some(true)) if cause == Some(Tone::Good) => Some(healthy(said)),
            (None, Some(true)) if objection(reason) == Some(Tone::Busy) => Some(progressing(said)),
            (None, Some(true)) => {
                (objection(reason) == Some(Tone::Bad) || is_complaint(condition.message)).then(|| degraded(said))
            }
            (Some(Tone::Good), _) if !self.is_summed_up_well => Some(self.goal(condition)),
            // A check that has had nothing to look at stays Unknown for good.
            (_, None) if has(reason, &["awaiting", "waiting", "pending"]) => None,
            (Some(Tone::Good), _) if is_essential(name) && cause != Some(Tone::Good) => Some(self.goal(condition)),
            (Some(Tone::Good | Tone::Busy) | None, Some(false)) if cause == Some(Tone::Bad) => Some(degraded(said)),
            (Some(Tone::Good), Some(false)) if tells_of_failure(condition.message) => Some(degraded(said)),
            (Some(Tone::Good) | None, _) if objection(reason) == Some(Tone::Busy) => Some(progressing(said)),
            (Some(Tone::Good), Some(false)) if cause == Some(Tone::Busy) => Some(progressing(said)),
            _ => None,
        }
    }

    /// Whether the condition is only advisory, and so does not affect health.
    fn is_advice(self, condition: Condition) -> bool {
        let is_offer =
            has(condition.name, &["update", "upgrade", "updates"]) && ends_in(condition.name, &["available"]);
        let is_minor = matches!(condition.fields.text("severity"), "Info" | "Warning")
            || has(condition.name, &["warning", "warnings", "deprecated"]);
        is_offer
            || self.is_summed_up_well && is_minor
            || self.is_summed_up_well && condition.status != Some(true) && is_optional(condition.reason)
    }

    /// A True condition that names an activity. Many stay True for good, as a Deployment's `Progressing` does, and only
    /// the reason tells.
    fn activity(self, condition: Condition) -> Option<Verdict> {
        match tone(condition.reason) {
            Some(Tone::Good) if !ends_in(condition.reason, &["created", "updated"]) => {
                Some(healthy(condition.to_string()))
            }
            Some(Tone::Bad) if ends_in(condition.reason, &["failed", "error", "failure"]) => {
                Some(degraded(condition.to_string()))
            }
            _ if is_complaint(condition.message) => Some(degraded(condition.to_string())),
            None if self.is_summed_up_well
                && split(condition.name).len() > 1
                && objection(condition.name).is_none() =>
            {
                None
            }
            _ => Some(progressing(condition.to_string())),
        }
    }

    /// The verdict for a condition that should be True, with a reason that does not contradict it.
    fn goal(self, condition: Condition) -> Verdict {
        let said = condition.to_string();
        match condition.status {
            Some(true) => match objection(condition.reason) {
                Some(Tone::Bad) => degraded(said),
                Some(Tone::Paused) => suspended(said),
                Some(_) => progressing(said),
                None => healthy(said),
            },
            Some(false) => self.shortfall(condition),
            None if tone(condition.fields.text("status")) == Some(Tone::Bad) => degraded(said),
            None if has(condition.reason, &["failed", "error"]) => degraded(said),
            None => progressing(said),
        }
    }

    /// Decides whether an unmet condition is progressing or degraded. An unrecognised reason usually means degraded.
    fn shortfall(self, condition: Condition) -> Verdict {
        let said = condition.to_string();
        // These types report a result, whereas `Ready` may be False while work is in progress.
        let is_ruling = ends_in(condition.name, &["healthy", "valid", "accepted", "admitted", "succeeded"]);
        let names_obstacle = || match condition.reason {
            "" => !condition.message.is_empty() && !matches!(tone(condition.message), Some(Tone::Busy | Tone::Lacking)),
            _ => !has(condition.message, &["waiting", "progress"]),
        };
        match (condition.fields.text("severity"), tone(condition.reason)) {
            ("", Some(Tone::Bad)) if is_retry(condition.reason, condition.message) => progressing(said),
            ("Error", _) | (_, Some(Tone::Bad)) => degraded(said),
            (_, Some(Tone::Paused)) => suspended(said),
            ("Info", _) => progressing(said),
            _ if tells_of_failure(condition.message) => degraded(said),
            (_, Some(Tone::Busy)) => progressing(said),
            _ if self.is_busy => progressing(said),
            _ if is_ruling => degraded(said),
            (_, None) if matches!(condition.name, "Complete" | "Completed") => progressing(said),
            (_, None) if names_obstacle() => degraded(said),
            _ => progressing(said),
        }
    }
}

/// `BackupAvailable` may name a feature that is not in use, but `Available` alone is about the object.
fn is_essential(name: &str) -> bool {
    name == "Available" || ends_in(name, ESSENTIALS)
}
