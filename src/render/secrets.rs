//! Keeps secret values, and source text that might be one, out of messages.

use super::scratch::Scratch;
use crate::model::Redactor;
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::Value;

const MAX_MESSAGE: usize = 1200;

/// Adds `value`, and the text that it encodes if it is base64, since a template may decode it.
pub fn add(secrets: &mut Vec<String>, value: &str) {
    let decoded = BASE64_STANDARD.decode(value.trim()).ok().and_then(|bytes| String::from_utf8(bytes).ok());
    secrets.extend(decoded);
    secrets.push(value.to_owned());
}

/// Adds every string and number in `value`.
pub fn add_all(secrets: &mut Vec<String>, value: &Value) {
    match value {
        Value::String(text) => add(secrets, text),
        Value::Number(number) => {
            secrets.push(number.to_string());
            // Helm reads every number as a float, and prints a large one as 1.234567e+06.
            let scientific =
                number.as_f64().filter(|it| it.abs() >= 1e6).map(|it| format!("{it:e}")).unwrap_or_default();
            secrets.extend(scientific.split_once('e').map(|(digits, exponent)| format!("{digits}e+{exponent:0>2}")));
        }
        Value::Array(items) => items.iter().for_each(|item| add_all(secrets, item)),
        Value::Object(map) => map.values().for_each(|item| add_all(secrets, item)),
        Value::Null | Value::Bool(_) => {}
    }
}

pub fn redactor(secrets: &[String]) -> Redactor {
    let mut redactor = Redactor::default();
    redactor.extend(secrets.iter().map(String::as_str));
    redactor
}

/// Reduces a program's error output to one line, with `secrets` masked and dumped objects removed.
pub fn retell(said: &str, scratch: &Scratch, secrets: &[String]) -> String {
    let folder = scratch.path().to_string_lossy();
    let said = said.replace(&format!("{folder}/source/"), "").replace(&format!("{folder}/source"), ".");
    let said = redactor(secrets).mask(&said.replace(&format!("{folder}/"), ""));
    let words = without_dumps(&said);
    let words = words.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let text = words.map(without_password).collect::<Vec<_>>().join(" ");
    let text = text.trim_start_matches("Error: ").trim_start_matches("error: ");
    match text.char_indices().nth(MAX_MESSAGE) {
        Some((end, _)) => format!("{}…", &text[..end]),
        None => text.to_owned(),
    }
}

/// Leaves out Go's prints of maps and structs, and quotations of YAML.
fn without_dumps(text: &str) -> String {
    let mut out = String::new();
    let mut rest = text;
    while let Some(next) = rest.chars().next() {
        // A value may hold brackets of its own, so a dump is taken to run to the last one.
        let to_last = |close: char| Some(rest.rfind(close).filter(|at| *at > 0).map_or(rest.len(), |at| at + 1));
        let dump = match next {
            'm' if rest.starts_with("map[") => to_last(']'),
            '{' if !rest.starts_with("{}") => to_last('}'),
            '`' => to_last('`'),
            '"' => {
                let length = quotation(rest);
                if !["\\n", "{", ": "].iter().any(|sign| rest[..length].contains(sign)) {
                    out.push_str(&rest[..length]);
                    rest = &rest[length..];
                    continue;
                }
                Some(length)
            }
            _ => None,
        };
        out.push(if dump.is_some() { '…' } else { next });
        rest = &rest[dump.unwrap_or(next.len_utf8())..];
    }
    out
}

/// The length of the Go string that `text` starts with.
fn quotation(text: &str) -> usize {
    let mut characters = text.char_indices().skip(1);
    while let Some((at, c)) = characters.next() {
        match c {
            '\\' => _ = characters.next(),
            '"' => return at + 1,
            _ => {}
        }
    }
    text.len()
}

/// A URL without its user and password; any other word as it is.
pub fn without_password(word: &str) -> String {
    match word.split_once("://").and_then(|(scheme, rest)| Some((scheme, rest.rsplit_once('@')?))) {
        Some((scheme, (user, host))) if user.contains(':') || !user.contains('/') => format!("{scheme}://{host}"),
        _ => word.to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_programs_message_loses_secrets_dumps_passwords_and_the_scratch_path() {
        let scratch = Scratch::new(false).unwrap();
        let mut secrets = Vec::new();
        add(&mut secrets, "marker");
        let said = format!(
            "Error: {}/source/a.yaml: marker bWFya2Vy in \"web\"\n\x1b patch \"a: 1\\nb: 2\" of map[pin:12] https://u:p@host/x",
            scratch.path().display()
        );
        assert_eq!(retell(&said, &scratch, &secrets), "a.yaml: *** *** in \"web\" patch … of … https://host/x");
    }
}
