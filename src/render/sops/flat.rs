//! Metadata in dotenv and INI files, where a name is a path such as `key_groups__list_0__map_age__list_0__map_enc`.

use serde_json::{Map, Value};

const SEPARATOR: &str = "__";
/// Deeper than any path that sops writes.
const MAX_DEPTH: usize = 8;

/// Whether the line's name is a path, as that of every key is.
pub fn is_nested(line: &str) -> bool {
    line.split('=').next().unwrap_or_default().contains(SEPARATOR)
}

pub fn read<'a>(pairs: impl Iterator<Item = (&'a str, String)>) -> Value {
    let mut root = Value::Null;
    for (name, value) in pairs {
        let place = name.splitn(MAX_DEPTH, SEPARATOR).fold(&mut root, |place, part| {
            if !place.is_object() {
                *place = Map::new().into();
            }
            &mut place[part]
        });
        *place = value.replace("\\n", "\n").into();
    }
    with_lists(root)
}

fn with_lists(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    let index = |name: &str| name.strip_prefix("list_")?.parse::<usize>().ok();
    if fields.keys().all(|name| index(name).is_some()) {
        let mut items: Vec<_> = fields.into_iter().collect();
        items.sort_by_key(|(name, _)| index(name));
        return items.into_iter().map(|(_, item)| with_lists(item)).collect();
    }
    fields
        .into_iter()
        .map(|(name, it)| (name.strip_prefix("map_").unwrap_or(&name).to_owned(), with_lists(it)))
        .collect()
}

/// A name and a value for each string in `fields`.
pub fn write(fields: &Map<String, Value>) -> Vec<(String, String)> {
    fields.iter().flat_map(|(name, value)| pairs(name.clone(), value)).collect()
}

fn pairs(name: String, value: &Value) -> Vec<(String, String)> {
    match value {
        Value::Object(fields) => fields.iter().flat_map(|(key, it)| pairs(format!("{name}__map_{key}"), it)).collect(),
        Value::Array(items) => {
            items.iter().enumerate().flat_map(|(at, it)| pairs(format!("{name}__list_{at}"), it)).collect()
        }
        Value::String(text) => vec![(name, text.clone())],
        _ => Vec::new(),
    }
}

/// `value` in quotes. Returns `None` if it could be read as more than one value.
pub fn ini_value(value: &str) -> Option<String> {
    if !value.contains('\n') {
        return (!value.contains('`')).then(|| format!("`{value}`"));
    }
    // sops 3.13.1 reads no `\n` escape here. A line of armor cannot pass for a key, even if the quotes are undone.
    let is_armor = value.chars().all(|c| c.is_ascii_alphanumeric() || "+/=- \n".contains(c));
    is_armor.then(|| format!("\"\"\"{value}\"\"\""))
}

/// The names and values in the `[sops]` section of an INI file.
pub fn ini_section(text: &str) -> Vec<(&str, String)> {
    let mut lines = text.lines().skip_while(|line| *line != "[sops]").skip(1);
    let mut found = Vec::new();
    while let Some(line) = lines.next().filter(|line| !line.starts_with('[')) {
        let Some((name, value)) = line.split_once('=') else { continue };
        let mut value = value.trim().to_owned();
        if value.starts_with("\"\"\"") && value.matches("\"\"\"").count() == 1 {
            for more in lines.by_ref() {
                value.extend(["\n", more]);
                if more.contains("\"\"\"") {
                    break;
                }
            }
        }
        let unquoted = ["\"\"\"", "`", "\""].iter().find_map(|quote| value.strip_prefix(quote)?.strip_suffix(quote));
        found.push((name.trim(), unquoted.unwrap_or(&value).to_owned()));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn what_is_written_is_read_back_in_order() {
        let entries: Vec<_> = (0..12).map(|n| json!({"enc": format!("{n}\n"), "context": {"team": "a"}})).collect();
        let metadata = json!({"key_groups": [{"kms": entries}], "mac": "x"});
        let written = write(metadata.as_object().unwrap());
        assert!(written.contains(&("key_groups__list_0__map_kms__list_11__map_enc".into(), "11\n".into())));
        assert_eq!(read(written.iter().map(|(name, value)| (name.as_str(), value.clone()))), metadata);
    }

    #[test]
    fn an_ini_value_cannot_bring_a_key_of_its_own() {
        assert_eq!(ini_value("a#b").unwrap(), "`a#b`");
        assert_eq!(["a`", "a\nkms__list_0__map_arn = x"].map(ini_value), [None, None]);
    }

    #[test]
    fn names_that_contradict_each_other_or_never_end_are_harmless() {
        let deep = "a__".repeat(100_000);
        let names = ["age", "age__list_99999999999__map_enc", "age__map_x", &deep, ""];
        assert!(read(names.into_iter().map(|name| (name, String::new()))).is_object());
    }
}
