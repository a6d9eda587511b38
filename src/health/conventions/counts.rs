//! What the counts in a status say: how many members are ready or updated, of how many, and how many are in trouble.

use super::fields::is_partitioned;
use super::runs::is_recurring;
use super::words::{Tone, has, objection, split};
use super::worst;
use crate::health::object::Object;
use crate::health::{degraded, healthy, progressing};
use crate::model::Verdict;
use serde_json::Value;

/// Names for the members of a workload, any of which `spec.replicas` may count.
const REPLICAS: &[&str] = &["replica", "pod", "node", "instance", "member", "machine"];
/// Other things of which all should be well, unlike free addresses or queued work.
const MEMBERS: &[&str] = &["cluster", "resource", "shard", "component", "service", "deployment", "broker", "host"];
const FILLERS: &[&str] = &["number", "num", "count", "of", "scheduled", "current", "status"];

fn is_replica(word: &str) -> bool {
    REPLICAS.contains(&word.strip_suffix('s').unwrap_or(word))
}

fn is_member(word: &str) -> bool {
    is_replica(word) || MEMBERS.contains(&word.strip_suffix('s').unwrap_or(word))
}

/// `failedRunners` beside `runningRunners` counts members, whatever they are called.
fn has_peers(status: Object, name: &str, prefixes: &[&str]) -> bool {
    let mut nouns = prefixes.iter().filter_map(|it| name.strip_prefix(it)).filter(|noun| !noun.is_empty());
    nouns.any(|noun| ["ready", "running", "healthy"].iter().any(|it| !status.get(&format!("{it}{noun}")).is_null()))
}

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Wanted,
    Total,
    Ready,
    Updated,
}

/// `readyWorkerReplicas: 2` counts 2 of `worker replicas` in the role `Ready`.
struct Count {
    role: Role,
    noun: String,
    value: i64,
}

impl Count {
    fn new(status: Object, name: &str, value: i64) -> Self {
        let mut role = Role::Total;
        let mut noun = Vec::new();
        let words = split(name);
        let is_of_members = words.iter().any(|word| is_member(word) || word == "number")
            || has_peers(status, name, &["updated", "available"]);
        for word in words.iter().map(String::as_str) {
            match (word, role) {
                ("desired" | "expected", _) => role = Role::Wanted,
                ("updated" | "upgraded" | "uptodate", Role::Total | Role::Ready)
                    if is_of_members || words.len() == 1 =>
                {
                    role = Role::Updated
                }
                ("ready" | "healthy", Role::Total) => role = Role::Ready,
                ("reconciled", Role::Total) if words.len() > 1 => role = Role::Ready,
                ("available" | "synced", Role::Total) if is_of_members => role = Role::Ready,
                ("ready" | "healthy" | "available" | "total" | "size", _)
                    if role != Role::Total || word != "available" => {}
                _ if FILLERS.contains(&word) => {}
                _ => noun.push(word),
            }
        }
        Self { role, noun: noun.join(" "), value }
    }

    fn is_of_replicas(&self) -> bool {
        self.noun.is_empty() || is_replica(&self.noun)
    }
}

/// The counts of one status, or of one part of it.
struct Counts<'a> {
    all: Vec<Count>,
    /// `None` for a part of the status, which the spec's counts do not describe.
    spec: Option<Object<'a>>,
}

impl<'a> Counts<'a> {
    fn new(status: Object, spec: Option<Object<'a>>) -> Self {
        let mut all = Vec::new();
        // Beside `replicas`, `currentReplicas` counts only those of the old revision.
        let is_of_old = |name: &str| name == "currentReplicas" && status.number("replicas").is_some();
        for (name, value) in status.0.as_object().into_iter().flatten().filter(|(name, _)| !is_of_old(name)) {
            if let Some(value) = value.as_i64().or_else(|| value.as_str()?.parse().ok()) {
                let count = Count::new(status, name, value);
                let is_also_ready = count.role == Role::Updated && has(name, &["ready", "available"]);
                all.extend(is_also_ready.then(|| Count { role: Role::Ready, noun: count.noun.clone(), value }));
                all.push(count);
            } else if let Some((ready, total)) = fraction(name, value) {
                let noun = Count::new(status, name, 0).noun;
                all.push(Count { role: Role::Ready, noun: noun.clone(), value: ready });
                all.push(Count { role: Role::Wanted, noun, value: total });
            }
        }
        Self { all, spec }
    }

    fn find(&self, role: Role, fits: impl Fn(&Count) -> bool) -> Option<i64> {
        self.all.iter().filter(|it| it.role == role && fits(it)).map(|it| it.value).next()
    }

    /// How many there should be of what `count` counts.
    fn wanted(&self, count: &Count) -> Option<i64> {
        let in_spec = |names: &[&str]| names.iter().find_map(|name| self.spec?.number(name));
        let of = |fits: &dyn Fn(&Count) -> bool, names: &[&str]| {
            // A controller that has made nothing yet may say that it wants nothing.
            let stated = self.find(Role::Wanted, fits);
            stated.filter(|it| *it > 0).or_else(|| in_spec(names)).or(stated).or_else(|| self.find(Role::Total, fits))
        };
        let exact = || of(&|it| it.noun == count.noun, &[&count.noun]).filter(|_| !count.noun.is_empty());
        let loose =
            || of(&Count::is_of_replicas, &["replicas", "instances", "size"]).filter(|_| count.is_of_replicas());
        exact().or_else(loose)
    }

    fn outdated(&self) -> Option<String> {
        self.all.iter().filter(|it| it.role == Role::Updated).find_map(|updated| {
            let total = self.find(Role::Total, |it| it.noun == updated.noun);
            // Old replicas count until they are gone. An object that was stopped by scaling to zero has none.
            let wanted = self.wanted(updated).max(total).filter(|_| total != Some(0))?;
            (updated.value < wanted).then(|| describe(updated, wanted, "are updated"))
        })
    }

    /// Whether only the desired count exists, as zeros are omitted. `desiredReplicas` alone may be an autoscaler's.
    fn is_all_left_out(&self, wanted: &Count) -> bool {
        let is_answered = |it: &Count| it.role == Role::Ready || it.role != Role::Wanted && it.noun == wanted.noun;
        wanted.noun.ends_with(" replicas") && !self.all.iter().any(is_answered)
    }

    fn signs(&self) -> impl Iterator<Item = Verdict> {
        self.all.iter().filter_map(|count| match count.role {
            Role::Ready => {
                let wanted = self.wanted(count)?;
                let said = describe(count, wanted, "are ready");
                Some(if count.value < wanted { progressing(said) } else { healthy(said) })
            }
            // A controller that counts updated replicas counts ready ones too, so a missing count is zero.
            Role::Updated
                if self.find(Role::Ready, |_| true).is_none() && count.value > 0 && count.noun == "replicas" =>
            {
                Some(progressing(format!("0 of {} replicas are ready", count.value)))
            }
            Role::Wanted if count.value > 0 && self.is_all_left_out(count) => {
                Some(progressing(format!("0 of {} {} are ready", count.value, count.noun)))
            }
            Role::Total if is_replica(&count.noun) => {
                let wanted = self.wanted(count).filter(|wanted| count.value < *wanted)?;
                Some(progressing(describe(count, wanted, "exist")))
            }
            _ => None,
        })
    }
}

fn describe(count: &Count, wanted: i64, predicate: &str) -> String {
    let noun = if count.noun.is_empty() { "replicas" } else { &count.noun };
    format!("{} of {wanted} {noun} {predicate}", count.value)
}

/// A count such as `ready: 2/3`.
fn fraction(name: &str, value: &Value) -> Option<(i64, i64)> {
    let (ready, total) = value.as_str()?.split_once('/')?;
    let numbers = ready.trim().parse().ok().zip(total.trim().parse().ok())?;
    (has(name, &["ready", "healthy"]) || split(name).iter().any(|word| is_member(word))).then_some(numbers)
}

/// A count or a list of members in trouble. A bare `failed` is often a tally of past runs, so it needs a total beside it.
fn trouble(status: Object, name: &str, value: &Value) -> Option<Verdict> {
    let count = value.as_i64().or_else(|| value.as_array()?.len().try_into().ok()).filter(|count| *count > 0)?;
    let words: Vec<_> = split(name).into_iter().filter(|word| !FILLERS.contains(&word.as_str())).collect();
    // Any other word makes it a setting or a tally, such as `unhealthyThreshold` or `totalFailedPods`.
    let state = words.iter().map(String::as_str).filter(|word| !is_member(word)).collect::<Vec<_>>().join(" ");
    let is_of_members = words.iter().any(|word| is_member(word));
    let is_state =
        ["unavailable", "unready", "not ready", "unhealthy", "degraded", "outdated"].contains(&state.as_str());
    let is_share = ["total", "desired", "ready"].iter().any(|it| status.number(it).is_some());
    let said = format!("{name} counts {count}");
    if has_peers(status, name, &["failed", "unhealthy"]) {
        return Some(degraded(said));
    }
    let is_plain = !state.contains("timeout") && !state.strip_prefix("not ").unwrap_or(&state).contains(' ');
    match objection(&state).filter(|_| is_plain)? {
        Tone::Bad if is_of_members || is_state || is_share && state == "failed" => Some(degraded(said)),
        Tone::Lacking | Tone::Busy if is_of_members || is_state => Some(progressing(said)),
        _ => None,
    }
}

/// Progressing, if the entry omits `readyReplicas`. Its siblings report that count, so the omission means zero.
pub fn none_ready(entry: Object) -> Option<Verdict> {
    let replicas = entry.count("replicas");
    (replicas > 0 && entry.get("readyReplicas").is_null())
        .then(|| progressing(format!("0 of {replicas} replicas are ready")))
}

fn counts_of<'a>(object: Object<'a>, status: Object, is_whole: bool) -> Counts<'a> {
    Counts::new(status, is_whole.then(|| Object(object.get("spec"))))
}

/// Says how many replicas are updated, if some are not.
pub fn outdated_replicas(object: Object) -> Option<String> {
    counts_of(object, Object(object.get("status")), true).outdated().filter(|_| !is_partitioned(object))
}

/// `is_whole` is false for a part of the status.
pub fn verdict(object: Object, status: Object, is_whole: bool) -> Option<Verdict> {
    let counts = counts_of(object, status, is_whole);
    let outdated = counts.outdated().filter(|_| !is_partitioned(object)).map(progressing);
    let troubles = status.0.as_object()?.iter().filter_map(|(name, value)| trouble(status, name, value));
    // These are the counts of a Job, whatever the kind is called.
    let is_run = status.number("succeeded").is_some() && !is_recurring(object);
    let active = status.number("active").filter(|count| is_run && *count > 0);
    let unfinished = active.map(|count| progressing(format!("active counts {count}")));
    worst(outdated.into_iter().chain(counts.signs()).chain(troubles).chain(unfinished))
}
