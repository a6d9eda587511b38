//! A row is one set of parameters, as a JSON object. This is how rows are flattened, joined and selected.

use super::context::{Context, entries, items, refusal, text};
use crate::model::SyncError;
use serde_json::{Map, Value};

/// Nested names joined with dots, each with its value as Go prints it.
pub fn flatten(context: &Context, row: &Value) -> Result<Value, SyncError> {
    fn add(context: &Context, name: String, value: &Value, flat: &mut Map<String, Value>) -> Result<(), SyncError> {
        context.spend_bytes(name.len())?;
        let mut inner = |key: &str, value| add(context, format!("{name}.{key}"), value, flat);
        match value {
            Value::Object(fields) => fields.iter().try_for_each(|(key, value)| inner(key, value))?,
            Value::Array(items) => items.iter().enumerate().try_for_each(|(at, it)| inner(&at.to_string(), it))?,
            _ => _ = flat.insert(name, printed(value).into()),
        }
        Ok(())
    }
    let mut flat = Map::new();
    entries(row).try_for_each(|(name, value)| add(context, name.clone(), value, &mut flat))?;
    Ok(flat.into())
}

/// As Go's `%v` prints what it has read from JSON, where every number is a float.
pub fn printed(value: &Value) -> String {
    match value {
        Value::Null => "<nil>".into(),
        Value::Bool(flag) => flag.to_string(),
        Value::String(text) => text.clone(),
        Value::Number(number) => {
            let number = number.as_f64().unwrap_or_default();
            let scientific = format!("{number:e}");
            match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
                Some((digits, power)) if !(-4..6).contains(&power) => format!("{digits}e{power:+03}"),
                _ => number.to_string(),
            }
        }
        Value::Array(items) => format!("[{}]", items.iter().map(printed).collect::<Vec<_>>().join(" ")),
        Value::Object(fields) => {
            let pairs = fields.iter().map(|(name, value)| format!("{name}:{}", printed(value)));
            format!("map[{}]", pairs.collect::<Vec<_>>().join(" "))
        }
    }
}

/// Maps are merged, and anything else in `over` replaces what `row` has.
pub fn overlay(row: &mut Value, over: &Value) {
    match (row, over) {
        (Value::Object(row), Value::Object(over)) => {
            over.iter().for_each(|(name, over)| overlay(row.entry(name).or_insert(Value::Null), over));
        }
        (row, _) => *row = over.clone(),
    }
}

/// Argo CD's `normalize`.
pub fn normalized(name: &str) -> String {
    let lower = name.chars().filter_map(|c| c.to_lowercase().next());
    let name: String = lower.map(|c| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' }).take(253).collect();
    name.trim_matches(['-', '.']).into()
}

/// Whether a label selector asks nothing.
pub fn selects_all(selector: &Value) -> bool {
    entries(&selector["matchLabels"]).all(|(_, value)| value.is_null())
        && items(&selector["matchExpressions"]).is_empty()
}

pub fn check_selector(selector: &Value, field: &str) -> Result<(), SyncError> {
    for (index, rule) in items(&selector["matchExpressions"]).iter().enumerate() {
        let why = match (text(&rule["operator"]), items(&rule["values"]).is_empty()) {
            _ if text(&rule["key"]).is_empty() => "has no key; add one",
            ("In" | "NotIn", false) | ("Exists" | "DoesNotExist", true) => continue,
            _ => "must have In or NotIn with values, or Exists or DoesNotExist without",
        };
        return Err(refusal(&format!("{field}.matchExpressions.{index}"), why));
    }
    Ok(())
}

pub fn selects(selector: &Value, labels: &Value) -> bool {
    let holds = |rule: &Value| {
        let value = &labels[text(&rule["key"])];
        match text(&rule["operator"]) {
            "Exists" => !value.is_null(),
            "DoesNotExist" => value.is_null(),
            operator => (!value.is_null() && items(&rule["values"]).contains(value)) == (operator == "In"),
        }
    };
    entries(&selector["matchLabels"]).all(|(name, value)| value.is_null() || labels[name] == *value)
        && items(&selector["matchExpressions"]).iter().all(holds)
}
