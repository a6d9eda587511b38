//! Jobs with `ttlSecondsAfterFinished`. A missing one has ended, but may have succeeded or failed.

use crate::model::ledger::JobRun;
use crate::model::{Health, Verdict};
use serde_json::Value;

/// The reasons of the Events with which the Job controller ends a Job.
const FAILURES: [&str; 5] =
    ["BackoffLimitExceeded", "DeadlineExceeded", "FailedIndexes", "MaxFailedIndexesExceeded", "PodFailurePolicy"];

/// Whether the Job has succeeded. Returns `None` until it has ended.
pub fn end_by_verdict(verdict: &Verdict) -> Option<bool> {
    match verdict.health {
        Health::Healthy => Some(true),
        Health::Degraded if verdict.is_final => Some(false),
        _ => None,
    }
}

pub fn end_by_event(event: &Value) -> Option<bool> {
    let reason = event["reason"].as_str()?;
    (reason == "Completed").then_some(true).or(FAILURES.contains(&reason).then_some(false))
}

/// The verdict on a Job that is gone. `again` is the command that runs it once more.
pub fn verdict(succeeded: Option<bool>, again: &str) -> Verdict {
    let (health, what, when) = match succeeded {
        Some(true) => return Verdict::new(Health::Healthy, "it has run and removed itself"),
        Some(false) => (Health::Degraded, "it failed, and has removed itself", ""),
        // It may have succeeded, so a reconcile for another reason leaves it.
        None => (Health::Unknown, "it went away before its end was seen", " once a pass has failed for it"),
    };
    let reason = format!("{what}; a change to its manifest runs it again, and so does `{again}`{when}");
    Verdict { is_final: true, ..Verdict::new(health, reason) }
}

/// What to record of the Job, given what was recorded and what is seen now. `uid` is empty if it is gone.
pub fn record(known: Option<&JobRun>, uid: &str, verdict: Option<&Verdict>) -> Option<JobRun> {
    let known = known.filter(|known| uid.is_empty() || known.uid == uid);
    let uid = known.map_or(uid, |known| &known.uid);
    let succeeded = verdict.and_then(end_by_verdict).or(known.and_then(|known| known.succeeded));
    (!uid.is_empty() || succeeded.is_some()).then(|| JobRun { uid: uid.into(), succeeded })
}
