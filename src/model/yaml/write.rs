//! YAML 1.1 as kubectl understands it: what an unquoted word means, and printing that reads back the same.

use serde_json::{Map, Number, Value};
use std::fmt::Write;

/// A longer key must be introduced with `?`: parsers look only 1,024 characters ahead for the colon.
const MAX_PLAIN_KEY: usize = 1000;

/// The meaning of a scalar that has neither quotes nor a tag.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Plain {
    Null,
    Bool(bool),
    Int(i64),
    /// Infinite or NaN for `.inf` and `.nan`, which JSON cannot hold.
    Float(f64),
    Text,
}

impl Plain {
    pub fn of(text: &str) -> Self {
        match text {
            "" | "~" | "null" | "Null" | "NULL" => Self::Null,
            "y" | "Y" | "yes" | "Yes" | "YES" | "on" | "On" | "ON" | "true" | "True" | "TRUE" => Self::Bool(true),
            "n" | "N" | "no" | "No" | "NO" | "off" | "Off" | "OFF" | "false" | "False" | "FALSE" => Self::Bool(false),
            ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Self::Float(f64::INFINITY),
            "-.inf" | "-.Inf" | "-.INF" => Self::Float(f64::NEG_INFINITY),
            ".nan" | ".NaN" | ".NAN" => Self::Float(f64::NAN),
            _ => match text.as_bytes().first() {
                Some(b'.') if underscores_part_digits(text) => float(&text.replace('_', "")),
                Some(b'0'..=b'9' | b'+' | b'-') if text.contains('_') => number(&text.replace('_', "")),
                Some(b'0'..=b'9' | b'+' | b'-') => number(text),
                _ => Self::Text,
            },
        }
    }

    /// Returns `None` for text, and for numbers that JSON cannot hold. A whole float is an integer, as in kubectl.
    pub fn value(self) -> Option<Value> {
        match self {
            Self::Null => Some(Value::Null),
            Self::Bool(truth) => Some(truth.into()),
            Self::Int(whole) => Some(whole.into()),
            Self::Float(real) => {
                let whole = real.to_string().parse::<i64>().ok();
                whole.map(Number::from).or_else(|| Number::from_f64(real)).map(Value::Number)
            }
            Self::Text => None,
        }
    }
}

fn underscores_part_digits(text: &str) -> bool {
    let digit = |c: char| c.is_ascii_digit();
    text.match_indices('_').all(|(at, _)| text[..at].ends_with(digit) && text[at + 1..].starts_with(digit))
}

fn number(text: &str) -> Plain {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    // kubectl takes a sign after the prefix of a binary number, and nowhere else.
    if digits.starts_with(['+', '-']) && !text.starts_with("0b") {
        return Plain::Text;
    }
    let Ok(size) = i128::from_str_radix(digits, radix) else { return float(text) };
    match i64::try_from(if text.starts_with('-') { -size } else { size }) {
        Ok(whole) => Plain::Int(whole),
        Err(_) if unsigned == text && u64::try_from(size).is_ok() => Plain::Float(size as f64),
        Err(_) => float(text),
    }
}

fn float(text: &str) -> Plain {
    text.parse().ok().filter(|real: &f64| real.is_finite()).map_or(Plain::Text, Plain::Float)
}

/// One block-style document, ending in a line break.
pub fn to_yaml(value: &Value) -> String {
    let mut out = String::new();
    match value {
        // At the margin, a block's lines could be taken for document separators.
        Value::String(text) => {
            write_quoted(&mut out, text);
            out.push('\n');
        }
        _ => write_node(&mut out, value, 0),
    }
    out
}

/// Writes `value` where the cursor is; its further lines start at column `indent`.
fn write_node(out: &mut String, value: &Value, indent: usize) {
    match value {
        Value::Object(map) if !map.is_empty() => write_map(out, map, indent),
        Value::Array(items) if !items.is_empty() => {
            for (index, item) in items.iter().enumerate() {
                pad(out, if index == 0 { 0 } else { indent });
                out.push_str("- ");
                write_node(out, item, indent + 2);
            }
        }
        Value::String(text) if fits_a_block(text) => write_block(out, text, indent),
        Value::String(text) => {
            write_string(out, text);
            out.push('\n');
        }
        _ => _ = writeln!(out, "{value}"),
    }
}

fn write_map(out: &mut String, map: &Map<String, Value>, indent: usize) {
    for (index, (key, value)) in map.iter().enumerate() {
        pad(out, if index == 0 { 0 } else { indent });
        let start = out.len();
        write_string(out, key);
        if out.len() - start > MAX_PLAIN_KEY {
            out.insert_str(start, "? ");
            out.push('\n');
            pad(out, indent);
            out.push_str(": ");
            write_node(out, value, indent + 2);
            continue;
        }
        let below = match value {
            Value::Object(map) if !map.is_empty() => Some(indent + 2),
            Value::Array(items) if !items.is_empty() => Some(indent),
            _ => None,
        };
        out.push_str(if below.is_some() { ":\n" } else { ": " });
        pad(out, below.unwrap_or(0));
        write_node(out, value, below.unwrap_or(indent + 2));
    }
}

fn pad(out: &mut String, columns: usize) {
    out.extend(std::iter::repeat_n(' ', columns));
}

/// Characters that YAML forbids or takes for a line break, or that would reorder a terminal's text.
fn needs_escape(c: char) -> bool {
    c.is_control()
        || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}')
}

fn fits_a_block(text: &str) -> bool {
    // The first line with any text on it sets the block's indentation.
    let starts_with_text = text.trim_start_matches('\n').starts_with(|c| c != ' ' && c != '\t');
    text.contains('\n') && starts_with_text && !text.contains(|c| needs_escape(c) && c != '\n' && c != '\t')
}

fn write_block(out: &mut String, text: &str, indent: usize) {
    let body = text.strip_suffix('\n');
    out.push_str(match body {
        None => "|-\n",
        Some(body) if body.ends_with('\n') => "|+\n",
        Some(_) => "|\n",
    });
    for line in body.unwrap_or(text).split('\n') {
        pad(out, if line.is_empty() { 0 } else { indent });
        out.push_str(line);
        out.push('\n');
    }
}

/// Whether `text`, written without quotes, is read back as that same string.
pub fn needs_no_quotes(text: &str) -> bool {
    let marks = |c| " ?:,[]{}#&*!|>'\"%@`".contains(c);
    // Other YAML readers take these for dates and times.
    let like_a_time =
        text.starts_with(|c: char| c.is_ascii_digit()) && (text.contains(':') || text.as_bytes().get(4) == Some(&b'-'));
    Plain::of(text) == Plain::Text
        && !like_a_time
        && !matches!(text, "-" | "=" | "<<")
        && !text.starts_with(marks)
        && !["- ", "---", "..."].iter().any(|start| text.starts_with(start))
        && !text.ends_with([' ', ':'])
        && !text.contains(": ")
        && !text.contains(" #")
        && !text.contains(needs_escape)
}

fn write_string(out: &mut String, text: &str) {
    if needs_no_quotes(text) { out.push_str(text) } else { write_quoted(out, text) }
}

fn write_quoted(out: &mut String, text: &str) {
    out.push('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => out.extend(['\\', c]),
            '\n' => out.push_str("\\n"),
            '\r' => out.push_str("\\r"),
            '\t' => out.push_str("\\t"),
            _ if needs_escape(c) => _ = write!(out, "\\u{:04x}", u32::from(c)),
            _ => out.push(c),
        }
    }
    out.push('"');
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn words_mean_what_they_mean_to_kubectl() {
        let numbers = [("0644", 420), ("-0o17", -15), ("0x1_F", 31), ("0b101", 5), ("08", 8), ("1e3", 1000), ("1.", 1)];
        for (text, number) in numbers {
            assert_eq!(Plain::of(text).value(), Some(json!(number)), "{text}");
        }
        for text in ["0xZZ", "0x-1", "--1", "_1", "123e4567", "-inf", "1:30", "2024-01-02", ".", "+", "yEs", "1.2.3"] {
            assert_eq!(Plain::of(text), Plain::Text, "{text}");
        }
        assert_eq!(Plain::of("Off"), Plain::Bool(false));
        assert_eq!(Plain::of(".inf").value(), None);
    }

    #[test]
    fn only_what_would_be_misread_is_quoted() {
        let value = json!({"args": ["--port=80", "yes", "0644", "64Mi", "a\u{2028}b"], "on": {}, "run": "a\n\n  b\n"});
        let expected =
            "args:\n- --port=80\n- \"yes\"\n- \"0644\"\n- 64Mi\n- \"a\\u2028b\"\n\"on\": {}\nrun: |\n  a\n\n    b\n";
        assert_eq!(to_yaml(&value), expected);
    }
}
