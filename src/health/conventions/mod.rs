//! Verdicts on custom resources that no rule names, from what operators commonly write. The worst sign wins.

mod conditions;
mod counts;
mod fields;
mod runs;
mod words;
mod worst;

pub use counts::outdated_replicas;
pub use fields::pending_version;

use super::object::{Condition, NO_STATUS, Object};
use super::{progressing, suspended};
use crate::model::{Health, Verdict};
use serde_json::Value;
use words::has;
use worst::worst;

/// How many levels of a status are searched for signs.
const MAX_DEPTH: usize = 4;

pub fn verdict(object: Object) -> Verdict {
    if let Some(verdict) = paused(object) {
        return verdict;
    }
    let status = Object(object.get("status"));
    let from_conditions = conditions::verdict(object, status);
    let is_current = |it: Condition| it.generation().is_some() && it.outdated(object).is_none();
    let has_never_succeeded = status.number("observedGeneration") == Some(0);
    match (stale(object), &from_conditions) {
        // Many controllers advance `status.observedGeneration` only on success, but set it on a failed condition.
        (Some(_), Some(it)) if it.health == Health::Degraded && object.conditions().any(is_current) => {}
        (Some(_), Some(it)) if it.health == Health::Degraded && !it.is_final && has_never_succeeded => {}
        (Some(stale), _) => return stale,
        (None, _) => {}
    }
    if let Some(outdated) = conditions::outdated(object, status) {
        return outdated;
    }
    let own = worst(from_conditions.into_iter().chain(fields::signs(object, status)));
    // A run may succeed though some of its steps failed, and then has no replicas left.
    if let Some(success) = own.as_ref().filter(|it| it.health == Health::Healthy && has_run_to_its_end(object)) {
        return success.clone();
    }
    let details = counts::verdict(object, status, true).into_iter().chain(parts(object, status, MAX_DEPTH));
    // A healthy step or part does not make the object healthy if its phase is not recognised.
    let is_unread =
        fields::has_unreadable_phase(object, status) && !conditions::is_summed_up(status) && !status.is_set("ready");
    worst(own.into_iter().chain(details).chain(conditions::at_rest(object, status)))
        .or_else(|| fields::last_resort(status).filter(|_| conditions::are_absent(status) && !runs::is_one_off(object)))
        .filter(|it| !is_unread || it.health != Health::Healthy)
        .unwrap_or_else(|| {
            let reason = if object.has_status() { "its status does not say whether it is ready" } else { NO_STATUS };
            Verdict { awaits_status: true, ..progressing(reason) }
        })
}

fn has_run_to_its_end(object: Object) -> bool {
    let is_end = |it: Condition| it.status == Some(true) && runs::is_end(it.name);
    runs::is_one_off(object) && (fields::has_ended(Object(object.get("status"))) || object.conditions().any(is_end))
}

/// Fields that pause a rollout, while the controller goes on reporting.
pub const ROLLOUT_SWITCHES: &[&str] =
    &["spec.paused", "spec.updateStrategy.paused", "spec.updateStrategy.rollingUpdate.paused", "spec.strategy.paused"];

pub fn paused(object: Object) -> Option<Verdict> {
    let mut switches = ["spec.suspend", "spec.suspended", "spec.pause"].iter().chain(ROLLOUT_SWITCHES).copied();
    let annotated = || {
        let mut annotations = object.fields("metadata.annotations");
        annotations
            .find(|(name, value)| name.ends_with("/paused") && (*value == "true" || *value == ""))
            .map(|(name, _)| name)
    };
    let switch = switches.find(|path| object.is_set(path)).or_else(annotated)?;
    Some(suspended(format!("{switch} is set")))
}

/// What shows that a rollout, or a run that is meant to end, has begun and not ended.
pub fn work_in_hand(object: Object) -> Option<String> {
    const ROLLING: &[&str] = &["progressing", "updating", "upgrading", "rolling", "canary", "step"];
    let phase = ["status.phase", "status.state"]
        .map(|path| object.text(path))
        .into_iter()
        .find(|word| has(word, ROLLING) || runs::is_one_off(object) && has(word, &["running", "progress", "active"]));
    let condition = object.conditions().find(|it| {
        let is_rolling = has(it.name, ROLLING) && matches!(words::tone(it.reason), None | Some(words::Tone::Busy));
        let is_at_step = words::tone(it.name) == Some(words::Tone::Paused) && has(it.reason, ROLLING);
        it.status == Some(true) && (is_rolling || is_at_step)
    });
    phase.map(|word| format!("it is {word}")).or(condition.map(|it| it.to_string()))
}

/// False if this version of the CRD has no field in its status that the conventions could read.
pub fn may_report(crd: &Value, version: &str) -> bool {
    fn has_room(schema: &Value) -> bool {
        let is_open =
            schema["x-kubernetes-preserve-unknown-fields"] == true || !schema["additionalProperties"].is_null();
        let mut fields = Object(schema).fields("properties");
        is_open
            || schema.get("items").is_some_and(has_room)
            || fields.any(|(name, field)| fields::is_telling(name) || has_room(field))
    }
    let Some(version) = Object(crd).items("spec.versions").find(|it| it.text("name") == version) else { return true };
    let root = version.get("schema.openAPIV3Schema");
    match root["properties"].get("status") {
        Some(status) => status["type"] == "string" || has_room(status),
        None => root["x-kubernetes-preserve-unknown-fields"] == true,
    }
}

pub fn stale(object: Object) -> Option<Verdict> {
    const QUALIFIERS: &[&str] = &["last", "observed", "reconciled", "evaluated", "applied", "synced", "processed"];
    let status = Object(object.get("status"));
    // `workloadObservedGeneration` is another object's.
    let is_own = |name: &str| match words::split(name).split_last() {
        Some((last, rest)) => {
            last == "generation" && !rest.is_empty() && rest.iter().all(|it| QUALIFIERS.contains(&&**it))
        }
        None => false,
    };
    let others =
        || object.fields("status").filter(|(name, _)| is_own(name)).filter_map(|(name, _)| status.number(name));
    let grouped = || {
        let records =
            object.fields("status").filter(|(name, _)| has(name, &["reconcile", "reconciled", "reconciliation"]));
        let paths = QUALIFIERS.iter().map(|name| format!("generations.{name}"));
        paths.chain(records.map(|(name, _)| format!("{name}.generation"))).filter_map(|path| status.number(&path))
    };
    object.behind(status.number("observedGeneration").or_else(|| others().chain(grouped()).max())?)
}

/// What the parts of a status say, such as a route's parents or a cluster's components, down to `depth` levels.
fn parts(object: Object, status: Object, depth: usize) -> Option<Verdict> {
    let is_part = |name: &str| {
        let is_input = words::ends_in(name, &["spec", "template", "config", "configuration", "parameters", "params"]);
        let is_list = conditions::is_list(name) && fields::own_phases(Object(&status.0[name])).next().is_none();
        !is_input && !is_list && !fields::is_past(name)
    };
    let is_nested = |value: &Value| value.is_object() || value.is_array();
    let fields = status.0.as_object()?.iter().filter(|(name, value)| depth > 0 && is_nested(value) && is_part(name));
    let found = fields.flat_map(|(name, value)| {
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        // A part that stands for another object counts that object's generations.
        let owner = move |item: &Value| {
            let is_other = !item["name"].is_null() && !item["kind"].is_null() || depth < MAX_DEPTH;
            if is_other { Object(&Value::Null) } else { object }
        };
        // An entry that its controller has abandoned stays in the list beside the current ones.
        let outdated = move |item: &Value| {
            // An entry without a name is one controller's report on this very object.
            let dated =
                Object(item).number("observedGeneration").filter(|_| value.is_array() && item["name"].is_null());
            conditions::outdated(owner(item), Object(item)).or_else(|| owner(item).behind(dated?))
        };
        let is_outdated = move |item: &Value| outdated(item).is_some();
        let has_current = !items.iter().all(is_outdated);
        // Crossplane copies all of a cloud resource's settings there.
        let depth_left = if name == "atProvider" { 0 } else { depth - 1 };
        let counts_ready = items.iter().any(|item| Object(item).count("readyReplicas") > 0);
        let live = items.iter().filter(move |item| item.is_object() && !(has_current && is_outdated(item)));
        live.filter_map(move |item| {
            let part = Object(item);
            let owner = owner(item);
            let verdict = outdated(item).or_else(|| {
                let own = conditions::verdict(owner, part).into_iter().chain(fields::part_signs(object, part));
                // `scale` mirrors the scale subresource, which is about the whole.
                let counts = counts::verdict(object, part, name == "scale");
                worst(
                    own.chain(counts)
                        .chain(counts::none_ready(part).filter(|_| counts_ready))
                        .chain(parts(object, part, depth_left)),
                )
            })?;
            // A suspended part does not suspend the whole, and a failed part is not final, since it may be replaced.
            (verdict.health != Health::Suspended)
                .then(|| super::verdict(verdict.health, format!("{name}: {}", verdict.reason)))
        })
    });
    worst(found)
}
