//! What the plain fields of a status say: phases, flags, errors and versions.

use super::runs::{self, is_end, is_one_off};
use super::words::{
    Tone, ends_in, has, is_complaint, is_due, is_optional, is_step, objection, plain_state, split, tone,
};
use crate::health::object::{Object, detail};
use crate::health::{degraded, healthy, progressing, suspended};
use crate::model::{Health, Time, Verdict};
use serde_json::Value;

/// A field whose name ends in one of these holds a state.
const PHASES: &[&str] =
    &["phase", "state", "status", "health", "result", "outcome", "verdict", "condition", "compliant"];
/// Boolean fields that give the state of the whole object.
const FLAGS: &[&str] = &[
    "ready",
    "readyToUse",
    "healthy",
    "available",
    "applied",
    "synced",
    "reconciled",
    "valid",
    "registered",
    "accepted",
];
/// Flags that are a good sign when set, and may be unset for no worse reason than that there is nothing to do.
const ACHIEVEMENTS: &[&str] = &[
    "active",
    "created",
    "enforced",
    "connected",
    "provisioned",
    "installed",
    "deployed",
    "running",
    "synchronized",
    "bound",
];
/// A field whose name has one of these holds a name or a setting, which may happen to read like a state.
const LABELS: &[&str] = &[
    "name",
    "namespace",
    "id",
    "type",
    "kind",
    "mode",
    "policy",
    "strategy",
    "level",
    "severity",
    "action",
    "on",
    "key",
    "value",
    "reason",
    "message",
];
/// A field whose name ends in one of these holds free text.
const REMARKS: &[&str] = &["reason", "message", "msg", "details", "info", "value"];
/// A field whose name has one of these does not tell how the object stands now.
const ASIDES: &[&str] = &["backup", "previous", "desired", "target", "expected", "admin"];
/// Phases of work that never ends. As a condition, each may well be False: a primary is not `Replicating`.
const STEADY: &[&str] = &["managing", "streaming", "replicating", "enforcing", "idling", "monitoring"];
/// Phases that name the part which a working object plays.
const ROLES: &[&str] = &["primary", "secondary", "leader", "follower", "standby", "idle", "managed"];

pub fn is_steady(word: &str) -> bool {
    STEADY.iter().any(|it| word.eq_ignore_ascii_case(it))
}

/// The values of the status's `phase`, `state` and `stage`.
pub fn own_phases<'a>(status: Object<'a>) -> impl Iterator<Item = &'a str> {
    ["phase", "state", "stage"].into_iter().map(move |name| status.text(name)).filter(|word| !word.is_empty())
}

/// Whether the status has a phase, but none that the conventions recognise.
pub fn has_unreadable_phase(object: Object, status: Object) -> bool {
    own_phases(status).next().is_some() && own_phases(status).all(|word| phase(object, status, "", word).is_none())
}

pub fn has_ended(status: Object) -> bool {
    own_phases(status).any(is_end)
}

/// Whether a field describes the past, as `lastBackup` and `history` do, and `lastOperation` does not.
pub fn is_past(name: &str) -> bool {
    const OWN_WORK: &[&str] = &["operation", "update", "reconcile", "reconciliation", "sync", "apply", "error"];
    has(name, &["history", "previous", "recent", "events", "transitions", "timestamps"])
        || has(name, &["last"]) && !has(name, OWN_WORK)
}

fn is_phase(name: &str) -> bool {
    name == "stage" || ends_in(name, PHASES) && !has(name, ASIDES)
}

fn is_error(name: &str) -> bool {
    const ERRORS: &[&str] = &["error", "errors", "err", "failure", "problems"];
    let is_text = ends_in(name, ERRORS)
        || has(name, ERRORS) && ends_in(name, &["message", "messages", "msg", "reason", "text", "details"]);
    is_text && !is_past(name) && !has(name, &["backup", "on"])
}

fn dates_success(name: &str) -> bool {
    has(name, &["sync", "synced", "resync", "success", "successful", "applied"])
        && !has(name, &["next", "start", "attempt", "attempted", "failed"])
}

/// Whether a field of this name may say something about health.
pub fn is_telling(name: &str) -> bool {
    const WORDS: &[&str] =
        &["conditions", "replicas", "ready", "available", "healthy", "generation", "message", "reason"];
    is_phase(name)
        || FLAGS.contains(&name)
        || ACHIEVEMENTS.contains(&name)
        || is_error(name)
        || has(name, WORDS)
        || is_end(name)
        || ends_in(name, REMARKS)
        || dates_success(name)
}

/// The verdicts from the top-level fields of the status.
pub fn signs(object: Object, status: Object) -> Vec<Verdict> {
    let Some(fields) = status.0.as_object() else {
        return status.0.as_str().and_then(|word| phase(object, status, "status", word)).into_iter().collect();
    };
    let signs = fields.iter().filter_map(|(name, value)| sign(object, status, name, value));
    let is_remark = |name: &&String| ends_in(name, REMARKS) && !is_past(name) && !has(name, ASIDES);
    let remarks = fields.keys().filter(is_remark).filter_map(|name| remark(status, name));
    signs.chain(remarks).chain(pending_version(object).map(progressing)).collect()
}

fn remark(status: Object, name: &str) -> Option<Verdict> {
    let text = status.text(name);
    let is_bad = if text.contains(' ') { is_complaint(text) } else { objection(text) == Some(Tone::Bad) };
    is_bad.then(|| degraded(format!("{name}: {text}")))
}

/// A faint sign of success, for a status that has no other: `message: OK`, or the time of the last sync.
pub fn last_resort(status: Object) -> Option<Verdict> {
    let texts = status.0.as_object()?.iter().filter_map(|(name, value)| Some((name, value.as_str()?)));
    let mut texts = texts.filter(|(name, _)| !has(name, ASIDES));
    let (name, text) = texts.find(|(name, text)| {
        let is_plain = split(text).len() == 1 || ends_in(text, &["successfully"]);
        ends_in(name, REMARKS) && is_plain && tone(text) == Some(Tone::Good)
            || dates_success(name) && text.parse::<Time>().is_ok()
    })?;
    Some(healthy(format!("{name} is {text}")))
}

/// The signs in a part of the status. A part that is merely unknown or idle says nothing about the whole.
pub fn part_signs(object: Object, part: Object) -> Vec<Verdict> {
    let fields = part.0.as_object().into_iter().flatten().filter(|(_, value)| !value.as_str().is_some_and(is_idle));
    let signs = fields.filter_map(|(name, value)| sign(object, part, name, value));
    // A list of findings has reasons too, so a reason counts only beside a flag that is false.
    let is_down = ["ready", "healthy", "available", "connected"].iter().any(|name| part.flag(name) == Some(false));
    let cause = remark(part, "reason").filter(|_| is_down);
    if part.flag("enabled") == Some(false) { Vec::new() } else { signs.chain(cause).collect() }
}

fn is_idle(word: &str) -> bool {
    has(word, &["unknown", "inactive"]) || is_optional(word) && tone(word) != Some(Tone::Bad)
}

/// A map such as `serviceHealth: {shop: Healthy}`. A singular `status` or `state` is a part with fields of its own.
fn is_phase_of_each(name: &str, value: &Value) -> bool {
    let is_state = |it: &Value| it.as_str().is_some_and(|word| word.chars().all(char::is_alphabetic));
    let is_map = value.as_object().is_some_and(|map| map.iter().all(|(key, it)| is_state(it) && !has(key, LABELS)));
    is_map && ends_in(name, &["health", "states", "statuses", "phases"]) && !is_past(name) && !has(name, ASIDES)
}

fn sign(object: Object, status: Object, name: &str, value: &Value) -> Option<Verdict> {
    match value.as_bool().or_else(|| value.as_str()?.to_ascii_lowercase().parse().ok()) {
        // A condition's `status` means nothing without its type.
        Some(_) if name == "status" && !status.text("type").is_empty() => None,
        Some(true) if ACHIEVEMENTS.contains(&name) => (!is_one_off(object)).then(|| healthy(format!("{name} is true"))),
        Some(true) if is_end(name) || name == "success" => Some(healthy(format!("{name} is true"))),
        Some(is_set) => flag(name, is_set),
        None if runs::is_part_way(name, value) && !is_past(name) && !has(name, ASIDES) && !has_ended(status) => {
            Some(progressing(format!("{name} is {}", value.as_str().map_or_else(|| value.to_string(), String::from))))
        }
        None if is_phase_of_each(name, value) => {
            let each = value.as_object()?.iter().filter_map(|(key, word)| Some((key, word.as_str()?)));
            let signs =
                each.filter(|(_, word)| !is_idle(word)).filter_map(|(key, word)| phase(object, status, key, word));
            super::worst(signs.filter(|it| it.health != Health::Suspended))
        }
        None if is_error(name) => error_text(value).map(|text| degraded(format!("{name}: {text}"))),
        None => {
            let is_state =
                |word| plain_state(word).is_some() && !has(name, LABELS) && !has(name, ASIDES) && !is_past(name);
            phase(object, status, name, value.as_str().filter(|word| is_phase(name) || is_state(word))?)
        }
    }
}

fn flag(name: &str, is_set: bool) -> Option<Verdict> {
    let said = format!("{name} is {is_set}");
    let bare = name.strip_prefix("is").filter(|rest| rest.starts_with(char::is_uppercase)).map(str::to_ascii_lowercase);
    let is_overall = FLAGS.contains(&bare.as_deref().unwrap_or(name)) || PHASES.contains(&name);
    if is_past(name) || has(name, &["on", "for", "allow", "ignore", "skip", "enable", "enabled", "backup"]) {
        return None;
    }
    // A flag that states something ends in its predicate, unlike a setting such as `rollingRestart`.
    let words = split(name);
    let is_denial = words.first().is_some_and(|word| word == "no" || word == "not");
    let predicate = words.last().filter(|_| !is_denial && bare.is_none()).map_or(name, String::as_str);
    match (is_set, objection(predicate)) {
        (true, _) if is_overall => Some(healthy(said)),
        (true, Some(Tone::Bad)) => Some(degraded(said)),
        (true, Some(Tone::Paused)) => Some(suspended(said)),
        (true, Some(_)) => Some(progressing(said)),
        (false, None) if ends_in(name, &["healthy", "valid"]) || ["applied", "accepted"].contains(&name) => {
            Some(degraded(said))
        }
        (false, None) if is_overall || ends_in(name, &["ready", "synced", "uptodate"]) => Some(progressing(said)),
        _ => None,
    }
}

fn error_text(value: &Value) -> Option<&str> {
    let first = value.get(0).unwrap_or(value);
    let text =
        first.as_str().or(["message", "description", "error", "reason"].iter().find_map(|it| first[it].as_str()))?;
    (!matches!(&*text.to_ascii_lowercase(), "" | "none" | "nil" | "<nil>" | "null" | "0")).then_some(text)
}

fn phase(object: Object, status: Object, name: &str, word: &str) -> Option<Verdict> {
    let message = ["message", "reason"].map(|field| status.text(field)).into_iter().find(|text| !text.is_empty());
    let said = format!("{name} is {word}{}", detail(message.unwrap_or_default()));
    Some(match tone(word) {
        Some(Tone::Bad) => degraded(said),
        _ if has(word, &["warn", "warning"]) => degraded(said),
        _ if is_steady(word) => healthy(said),
        _ if ROLES.iter().any(|it| word.eq_ignore_ascii_case(it)) && !is_one_off(object) => healthy(said),
        // Something that is starting says so, so these words mean an outage.
        Some(Tone::Lacking)
            if ends_in(word, &["unavailable", "offline", "disconnected"]) || word.eq_ignore_ascii_case("down") =>
        {
            degraded(said)
        }
        Some(Tone::Good) if is_one_off(object) && has(word, runs::UNDER_WAY) => progressing(said),
        Some(Tone::Good) if matches!(name, "" | "phase" | "state") && runs::is_end_of_step(object, word) => {
            return None;
        }
        Some(Tone::Good) if split(word).len() > 1 && ends_in(word, &["initialized"]) => return None,
        // That Pods were created does not say that they run.
        Some(Tone::Good)
            if ends_in(word, &["created"]) && has(word, &["resources", "pod", "pods", "job", "pvc", "deployment"]) =>
        {
            return None;
        }
        Some(Tone::Good) => healthy(said),
        Some(Tone::Lacking | Tone::Busy) => progressing(said),
        Some(Tone::Paused) => suspended(said),
        None if is_due(word) || is_step(word) => progressing(said),
        None if split(word).len() == 1 && has(word, &["exists", "enabled", "open", "current"]) => healthy(said),
        None if has(word, &["latest"]) => healthy(said),
        None => return None,
    })
}

/// A partition holds some replicas back on purpose, and `OnDelete` all of them.
pub fn is_partitioned(object: Object) -> bool {
    let is_set = |path: &&str| !object.get(path).is_null() && object.number(path) != Some(0);
    ["spec.updateStrategy.partition", "spec.updateStrategy.rollingUpdate.partition"].iter().any(is_set)
        || object.text("spec.updateStrategy.type") == "OnDelete"
}

/// Names the revision or version that the status aims at, if another one is current.
pub fn pending_version(object: Object) -> Option<String> {
    let status = Object(object.get("status"));
    let pending = |noun: &str| {
        let first = |prefixes: &[&str]| {
            prefixes.iter().map(|prefix| status.text(&format!("{prefix}{noun}"))).find(|text| !text.is_empty())
        };
        let (current, wanted) = first(&["current"]).zip(first(&["update", "desired", "target"]))?;
        (!current.contains(wanted) && wanted != "latest" || noun == "Revision" && current != wanted)
            .then(|| format!("{} {wanted} is not rolled out", noun.to_lowercase()))
    };
    // With no generation to go by, only this shows that the status is from before an upgrade.
    let asked_for = || {
        let current = ["currentVersion", "version"].into_iter().find_map(|name| release(status.text(name)))?;
        let wanted = release(object.text("spec.version")).filter(|_| status.number("observedGeneration").is_none())?;
        (current != wanted).then(|| format!("version {wanted} is not rolled out"))
    };
    let pending = ["Revision", "Version", "Image"].into_iter().find_map(pending);
    pending.or_else(asked_for).filter(|_| !is_partitioned(object))
}

/// The `1.2.3` of `v1.2.3-alpine`. A channel or a range, such as `1.2`, cannot be compared with what runs.
fn release(version: &str) -> Option<&str> {
    let numbers = version.trim_start_matches('v').split(['-', '+']).next()?;
    (numbers.split('.').count() == 3 && numbers.split('.').all(|it| it.parse::<u32>().is_ok())).then_some(numbers)
}
