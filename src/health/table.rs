//! Rules for popular operators whose status departs from the conventions. They are data, in `table.yaml`.

use super::object::{Condition, Object, detail};
use super::{conventions, verdict};
use crate::model::{GroupKind, Health, Verdict};
use serde::Deserialize;
use serde_json::Value;
use std::sync::LazyLock;

static TABLE: LazyLock<Table> =
    LazyLock::new(|| serde_yaml::from_str(include_str!("table.yaml")).expect("the tests read the same table"));

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
struct Table {
    optional_status: Vec<KindRules>,
    operators: Vec<KindRules>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KindRules {
    group: String,
    kinds: Vec<String>,
    #[serde(default)]
    rules: Vec<Row>,
    /// The controller does not report on every object of these kinds.
    #[serde(default)]
    may_stay_silent: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Row {
    #[serde(default)]
    field: String,
    #[serde(default)]
    label: String,
    #[serde(default)]
    annotation: String,
    #[serde(default)]
    condition: String,
    #[serde(default)]
    is: Vec<Value>,
    #[serde(default)]
    reason: Vec<String>,
    then: Health,
    #[serde(default, rename = "final")]
    is_final: bool,
    /// The row holds even if the object is paused or its status is stale.
    #[serde(default)]
    always: bool,
}

pub fn entry(kind: &GroupKind) -> Option<&'static KindRules> {
    TABLE.operators.iter().find(|entry| entry.covers(kind))
}

/// Whether objects of the kind usually never get a status, so that there is nothing to wait for.
pub fn has_optional_status(kind: &GroupKind) -> bool {
    TABLE.optional_status.iter().any(|entry| entry.covers(kind))
}

impl KindRules {
    fn covers(&self, kind: &GroupKind) -> bool {
        self.group == kind.group && self.kinds.contains(&kind.kind)
    }

    /// The first row that matches decides, and the conventions do if none does.
    pub fn verdict(&self, object: Object) -> Verdict {
        let is_current = conventions::paused(object).is_none() && conventions::stale(object).is_none();
        let ruled = self.rules.iter().filter(|row| is_current || row.always).find_map(|row| row.verdict(object));
        let verdict = ruled.unwrap_or_else(|| conventions::verdict(object));
        // For a kind that always reports, a missing status is no reason to stop waiting.
        Verdict { awaits_status: verdict.awaits_status && self.may_stay_silent, ..verdict }
    }
}

impl Row {
    fn verdict(&self, object: Object) -> Option<Verdict> {
        let reason = if self.condition.is_empty() {
            let (name, values) = self.values(object);
            let shown = match values.into_iter().find(|value| self.accepts(value))? {
                Value::Null => "not set".into(),
                Value::String(text) => text.clone(),
                Value::Array(_) | Value::Object(_) => "set".into(),
                value => value.to_string(),
            };
            format!("{name} is {shown}{}", detail(object.text("status.message")))
        } else {
            let condition = object.condition(&self.condition).filter(|it| self.matches(*it))?;
            if let Some(stale) = condition.outdated(object) {
                return Some(stale);
            }
            condition.to_string()
        };
        Some(Verdict { is_final: self.is_final, ..verdict(self.then, reason) })
    }

    /// The name of the label, annotation or field that the row tests, and what the object has there.
    fn values<'a>(&self, object: Object<'a>) -> (&str, Vec<&'a Value>) {
        if !self.label.is_empty() {
            (&self.label, vec![&object.get("metadata.labels")[&self.label]])
        } else if !self.annotation.is_empty() {
            (&self.annotation, vec![&object.get("metadata.annotations")[&self.annotation]])
        } else if let Some((map, rest)) = self.field.split_once(".*.") {
            (&self.field, object.fields(map).map(|(_, value)| Object(value).get(rest)).collect())
        } else {
            (&self.field, vec![object.get(&self.field)])
        }
    }

    fn matches(&self, condition: Condition) -> bool {
        self.accepts(&condition.status.map_or("Unknown".into(), Value::Bool))
            && (self.reason.is_empty() || self.reason.iter().any(|reason| reason == condition.reason))
    }

    fn accepts(&self, value: &Value) -> bool {
        if self.is.is_empty() { !value.is_null() && value != "" } else { self.is.contains(value) }
    }
}
