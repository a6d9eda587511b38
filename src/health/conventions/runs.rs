//! Tells a run, which is meant to end, from a service. `Running` is good news only of a service.

use super::words::{ends_in, has, split};
use crate::health::object::Object;
use serde_json::Value;

/// The last word of a kind that is a run.
const NOUNS: &str = "job run workflow task backup restore migration experiment build operation execution snapshot test \
    scan upgrade upload download trial rebalance promotion batch rollback switchover repair benchmark ops action \
    clone dump recovery restart transfer compaction cleanup eviction evaluation analysis";
/// Settings that only make sense for something that ends.
const SETTINGS: &[&str] = &["ttlSecondsAfterFinished", "backoffLimit", "activeDeadlineSeconds", "completions"];
const TIMES: &[&str] =
    &["startTime", "startTimestamp", "startedAt", "completionTime", "completionTimestamp", "finishedAt"];
/// Good words that a run reports before its end.
pub const UNDER_WAY: &[&str] =
    &["running", "active", "created", "initialized", "accepted", "admitted", "allocated", "assigned", "validated"];

pub fn is_one_off(object: Object) -> bool {
    let kind = object.text("kind");
    let noun = ["Session", "Request"].iter().find_map(|suffix| kind.strip_suffix(suffix)).unwrap_or(kind);
    let is_named_so = split(noun).last().is_some_and(|last| NOUNS.split_whitespace().any(|it| it == last));
    (is_named_so || is_shaped_like_a_job(object)) && !is_recurring(object)
}

/// Whether the object has a Job's fields. A service may have a start time too, but also has replicas or readiness.
fn is_shaped_like_a_job(object: Object) -> bool {
    let has_any = |part: &str, names: &[&str]| names.iter().any(|name| !object.get(part)[name].is_null());
    let is_service = || {
        has_any("spec", &["replicas"])
            || has_any("status", &["replicas", "readyReplicas", "ready", "url", "endpoint"])
            || object.conditions().any(|it| matches!(it.name, "Ready" | "Available"))
    };
    (has_any("spec", SETTINGS) || has_any("status", TIMES)) && !is_service()
}

pub fn is_recurring(object: Object) -> bool {
    has(object.text("kind"), &["cron", "schedule", "scheduled", "scaled"]) || !object.get("spec.schedule").is_null()
}

/// Whether a run's phase tells of the end of one step: `UploadCompleted` on a Backup, unlike `BackupCompleted`.
pub fn is_end_of_step(object: Object, phase: &str) -> bool {
    let [subject, end] = &split(phase)[..] else { return false };
    let is_whole = has(object.text("kind"), &[subject]) || ["job", "run", "all", "successfully"].contains(&&**subject);
    is_end(end) && !is_whole && is_one_off(object)
}

/// Whether a field gives a share of some work that is short of the whole: `progress: 40%`, or `2/5`.
pub fn is_part_way(name: &str, value: &Value) -> bool {
    let number = |text: &str| text.trim().trim_end_matches('%').parse::<f64>().ok();
    let percent = || match value.as_str()?.split_once('/') {
        Some((done, all)) => Some(100.0 * number(done)? / number(all)?),
        None => number(value.as_str()?),
    };
    // A bare 1 may stand for the whole, and 0 for no work at all.
    let is_short = value.as_f64().or_else(percent).is_some_and(|it| it > 1.0 && it < 100.0);
    is_short && ends_in(name, &["progress"]) && !has(name, &["in"])
}

pub const ENDS: &[&str] = &["succeeded", "successful", "complete", "completed", "finished", "done"];

pub fn is_end(word: &str) -> bool {
    ENDS.iter().any(|end| word.eq_ignore_ascii_case(end))
}
