//! What to mask in messages about an object when the source is gone, and with it the list of secret values.

use super::{Desired, DesiredSet};
use crate::model::ledger::Ledger;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;
use std::collections::BTreeSet;
use std::sync::Arc;

/// The maps whose keys are the user's own text, and not the names of fields.
const FREE_MAPS: [&str; 6] = ["labels", "annotations", "matchLabels", "nodeSelector", "data", "stringData"];
/// Annotations that the agent has parsed and repeats in its own messages.
const DIRECTIVES: [&str; 3] = ["espalier.dev/", "argocd.argoproj.io/", "helm.sh/hook"];

/// Whether there are delete hooks, and none of them holds a secret value.
pub fn are_plain(set: &DesiredSet) -> bool {
    let runs_on_delete = |desired: &&Arc<Desired>| desired.hook.as_ref().is_some_and(|hook| hook.runs_on_delete());
    let mut hooks = set.hooks.iter().filter(runs_on_delete).peekable();
    hooks.peek().is_some() && hooks.all(|desired| !desired.conceals && !desired.id.is_secret())
}

/// Whether an object could have this name. If so, whoever may list objects can see it.
pub fn is_object_name(name: &str) -> bool {
    name.bytes().all(|byte| byte.is_ascii_lowercase() || byte.is_ascii_digit() || b"-.:".contains(&byte))
}

/// Every value of `objects`, and each part of one that a message might quote alone. Omits the words that a message
/// needs to name an object and its file.
pub fn of(objects: &[Value], ledger: &Ledger) -> BTreeSet<String> {
    let mut words = BTreeSet::new();
    let mut public = format!("espalier {}", ledger.root.owner);
    for object in objects {
        let metadata = &object["metadata"];
        let [kind, rest @ ..] = [&object["kind"], &metadata["name"], &metadata["generateName"], &metadata["namespace"]]
            .map(|field| field.as_str().unwrap_or_default());
        public.extend(rest.into_iter().filter(|name| is_object_name(name)).chain([kind]).flat_map(|it| [" ", it]));
        rest.into_iter().for_each(|name| add(name, &mut words));
        ["labels", "annotations"].into_iter().for_each(|field| collect(field, &metadata[field], &mut words));
        let is_content = |field: &str| !["apiVersion", "kind", "metadata", "status"].contains(&field);
        for (field, value) in object.as_object().into_iter().flatten().filter(|(field, _)| is_content(field)) {
            collect(field, value, &mut words);
        }
        let encoded = object["data"].as_object().filter(|_| kind == "Secret").into_iter().flatten();
        for bytes in encoded.filter_map(|(_, value)| BASE64_STANDARD.decode(value.as_str()?).ok()) {
            add(&String::from_utf8_lossy(&bytes), &mut words);
        }
    }
    public.extend(ledger.root.delete_hooks.iter().flat_map(|hook| [" ", &*hook.position.file]));
    words.retain(|word| !public.contains(word.as_str()));
    words
}

fn collect(field: &str, value: &Value, words: &mut BTreeSet<String>) {
    match value {
        Value::String(text) => add(text, words),
        Value::Number(number) => add(&number.to_string(), words),
        Value::Array(items) => items.iter().for_each(|item| collect("", item, words)),
        Value::Object(map) => {
            for (key, item) in map.iter().filter(|(key, _)| !DIRECTIVES.iter().any(|known| key.starts_with(known))) {
                if FREE_MAPS.contains(&field) {
                    add(key, words);
                }
                collect(key, item, words);
            }
        }
        Value::Null | Value::Bool(_) => {}
    }
}

/// Adds `text` escaped and in parts too, since the server escapes values and the kubelet splits images and URLs.
fn add(text: &str, words: &mut BTreeSet<String>) {
    let quoted = Value::from(text).to_string();
    let escaped = quoted.strip_prefix('"').and_then(|rest| rest.strip_suffix('"'));
    let parts = text.split(|c: char| c.is_whitespace() || "/:@=,;&?\"'".contains(c));
    let runs = text.split(|c: char| !c.is_alphanumeric());
    words.extend(text.lines().chain(escaped).chain(parts).chain(runs).map(String::from));
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{Owner, Redactor};
    use serde_json::json;

    fn masked(object: Value, message: &str) -> String {
        let mut redactor = Redactor::default();
        redactor.extend(of(&[object], &Ledger::empty(&Owner::sync("shop", "till"))).iter().map(String::as_str));
        redactor.mask(message)
    }

    #[test]
    fn a_value_is_masked_whole_escaped_or_in_part_and_the_object_is_still_named() {
        let job = json!({
            "kind": "Job",
            "metadata": {"name": "goodbye", "annotations": {"argocd.argoproj.io/hook": "PreDelete"}},
            "spec": {"name": "goodbye", "image": "vendor.example/a-b-c-d/app:1", "port": 8675309, "word": "a\"b\\c"},
        });
        let message = r#"Job/shop/goodbye: PreDelete: spec.image: /v2/a-b-c-d/app, port 8675309, "a\"b\\c""#;
        assert_eq!(masked(job, message), r#"Job/shop/goodbye: PreDelete: spec.image: /v2/***/app, port ***, "***""#);
    }

    #[test]
    fn label_keys_impossible_names_and_a_secrets_decoded_data_are_masked() {
        let metadata = json!({"name": "Swordfish!", "labels": {"letmein": ""}});
        let secret = json!({"kind": "Secret", "metadata": metadata, "data": {"key": "aHVudGVyMg=="}});
        assert_eq!(masked(secret, "Secret/Swordfish! letmein hunter2"), "Secret/*** *** ***");
    }
}
