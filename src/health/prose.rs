//! The free text in a status, which may quote any value of the spec.

use serde_json::Value;

/// A copy of `object` with `edit` applied to each message in its status. Returns `None` if nothing changes.
pub fn with_messages(object: &Value, edit: &dyn Fn(&str) -> String) -> Option<Value> {
    let mut status = object.get("status")?.clone();
    edit_messages(&mut status, false, edit);
    (status != object["status"]).then(|| {
        let mut edited = object.clone();
        edited["status"] = status;
        edited
    })
}

fn edit_messages(value: &mut Value, is_message: bool, edit: &dyn Fn(&str) -> String) {
    match value {
        Value::String(text) if is_message && !text.is_empty() => *text = edit(text),
        Value::Array(items) => items.iter_mut().for_each(|item| edit_messages(item, is_message, edit)),
        Value::Object(fields) => {
            for (name, field) in fields {
                let name = name.to_ascii_lowercase();
                // A reason is usually one word from a fixed set.
                let is_sentence = name.ends_with("reason")
                    && field.as_str().is_some_and(|text| !text.chars().all(char::is_alphanumeric));
                let is_message = is_sentence || ["message", "error", "msg"].iter().any(|word| name.contains(word));
                edit_messages(field, is_message, edit);
            }
        }
        _ => {}
    }
}
