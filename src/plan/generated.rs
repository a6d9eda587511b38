//! ConfigMaps and Secrets that are replaced, not edited: a workload's old Pods need the old one until they are gone.

use super::Item;
use crate::model::ObjectId;
use crate::model::id::without_hash;
use crate::model::ledger::Entries;
use serde_json::Value;
use std::collections::{HashMap, HashSet};

pub fn is_config(id: &ObjectId) -> bool {
    id.is_secret() || id.is("", "ConfigMap")
}

/// The identity without the hash suffix of its name. Returns `None` if there is no such suffix.
fn stem(id: &ObjectId) -> Option<ObjectId> {
    let name = without_hash(&id.name).filter(|_| is_config(id))?;
    Some(ObjectId { name: name.into(), ..id.clone() })
}

/// The entries replaced by a new object whose name differs only in its hash. Each new object replaces at most one.
pub fn replaced<'a>(entries: &'a Entries, declared: &HashMap<&ObjectId, bool>) -> HashSet<&'a ObjectId> {
    let mut successors = HashMap::<ObjectId, usize>::new();
    let is_new = |id: &&&ObjectId| entries.get(id).is_none_or(|entry| !entry.role.is_desired());
    declared.keys().filter(is_new).filter_map(|id| stem(id)).for_each(|stem| *successors.entry(stem).or_default() += 1);
    let mut has_successor = |id: &ObjectId| {
        let left = stem(id).and_then(|stem| successors.get_mut(&stem));
        left.is_some_and(|left| left.checked_sub(1).map(|fewer| *left = fewer).is_some())
    };
    let leaving = entries.iter().filter(|(id, entry)| entry.role.is_desired() && !declared.contains_key(id));
    leaving.map(|(id, _)| id).filter(|id| has_successor(id)).collect()
}

/// Whether a workload or a Pod names `config`: in a volume, an environment, or a custom resource's field for the like.
pub fn refers_to(object: &Value, config: &ObjectId) -> bool {
    fn search(value: &Value, is_reference: bool, word: &str, name: &str) -> bool {
        match value {
            Value::String(text) => is_reference && text == name,
            Value::Array(items) => items.iter().any(|item| search(item, is_reference, word, name)),
            Value::Object(fields) => fields.iter().any(|(key, field)| {
                search(field, is_reference && key == "name" || key.to_lowercase().contains(word), word, name)
            }),
            _ => false,
        }
    }
    search(&object["spec"], false, &config.kind.to_lowercase(), &config.name)
}

/// Whether `manifest` stops a workload that may be running from using `config`.
pub fn moves_off(live: &Value, manifest: &Value, config: &ObjectId) -> bool {
    let has_started = live["status"].as_object().is_some_and(|status| !status.is_empty());
    has_started && refers_to(live, config) && !refers_to(manifest, config)
}

/// The first of `users` that has not finished its rollout.
pub fn unfinished<'a>(users: &'a [ObjectId], items: &[Item]) -> Option<&'a ObjectId> {
    let is_done = |item: &Item| {
        let verdict = item.live.as_ref().and_then(|live| live.verdict.as_ref());
        item.step == super::Step::Skip || item.is_applied() && verdict.is_none_or(|verdict| verdict.is_settled())
    };
    users.iter().find(|user| items.iter().any(|item| item.desired.id == **user && !is_done(item)))
}

/// Whether a Pod or a Job has not ended and is not terminating.
pub fn is_running(object: &Value) -> bool {
    super::hooks::end(object).is_none() && object["metadata"]["deletionTimestamp"].is_null()
}
