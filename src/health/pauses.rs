//! Tells an object that is at rest on purpose from one that has stopped part-way through its work.

use super::object::Object;
use super::{conventions, progressing};
use crate::model::{Health, Verdict};

/// Turns `Suspended` into `Progressing` if a rollout is unfinished, because `Suspended` would end a wait.
pub fn unless_part_way(object: Object, verdict: Verdict) -> Verdict {
    match (verdict.health == Health::Suspended).then(|| work_left(object)).flatten() {
        Some(left) => part_way(&verdict.reason, &left),
        None => verdict,
    }
}

pub fn part_way(pause: &str, work_left: &str) -> Verdict {
    progressing(format!("paused part-way ({pause}): {work_left}"))
}

fn work_left(object: Object) -> Option<String> {
    let status = Object(object.get("status"));
    // A controller that only pauses its rollout still observes new generations. One that is suspended does not.
    let unobserved = || {
        let pauses_rollout = conventions::ROLLOUT_SWITCHES.iter().any(|path| object.is_set(path));
        let has_pods = object.get("spec.template").is_object() || status.number("updatedReplicas").is_some();
        let stale = if object.has_status() { conventions::stale(object) } else { object.unobserved() };
        stale.filter(|_| pauses_rollout && has_pods).map(|verdict| verdict.reason)
    };
    (conventions::outdated_replicas(object))
        .or_else(|| conventions::pending_version(object))
        .or_else(|| conventions::work_in_hand(object))
        .or_else(unobserved)
}
