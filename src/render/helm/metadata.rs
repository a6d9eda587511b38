//! Reads a chart's `Chart.yaml`.

use serde_json::Value;

/// Reads a field that Helm treats as text even if it is written as a number.
pub fn text(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Number(number) => number.to_string(),
        _ => String::new(),
    }
}

pub fn dependencies(document: &Value) -> impl Iterator<Item = &Value> {
    document["dependencies"].as_array().into_iter().flatten()
}
