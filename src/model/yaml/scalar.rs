//! What a scalar means, given its quotes and its tag.

use crate::model::yaml::Plain;
use base64::prelude::{BASE64_STANDARD, Engine};
use granit_parser::{ScalarStyle, Tag};
use std::borrow::Cow;
use std::fmt::Write;

#[derive(Clone)]
pub struct Scalar<'a> {
    text: Cow<'a, str>,
    meaning: Plain,
}

impl<'a> Scalar<'a> {
    pub fn resolve(text: Cow<'a, str>, style: ScalarStyle, tag: Option<&Tag>) -> Result<Self, &'static str> {
        let Some(tag) = tag else {
            let meaning = if style == ScalarStyle::Plain { Plain::of(&text) } else { Plain::Text };
            return Ok(Self { text, meaning });
        };
        let meaning = match (tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref(), Plain::of(&text)) {
            (Some("binary"), _) => {
                let bytes = BASE64_STANDARD.decode(text.replace(['\r', '\n'], ""));
                let bytes = bytes.map_err(|_| "the !!binary value is not base64")?;
                return Ok(Self { text: String::from_utf8_lossy(&bytes).into_owned().into(), meaning: Plain::Text });
            }
            (Some("null"), meaning @ Plain::Null)
            | (Some("bool"), meaning @ Plain::Bool(_))
            | (Some("int" | "float"), meaning @ Plain::Int(_))
            | (Some("float"), meaning @ Plain::Float(_)) => meaning,
            (Some("null" | "bool" | "int" | "float"), _) => {
                return Err("the value is not of the type that its tag names");
            }
            _ => Plain::Text,
        };
        Ok(Self { text, meaning })
    }

    pub fn len(&self) -> usize {
        self.text.len()
    }

    pub fn write_json(&self, out: &mut String) -> Result<(), &'static str> {
        match self.meaning {
            Plain::Text => write_string(out, &self.text),
            meaning => {
                let value =
                    meaning.value().ok_or("an object cannot hold an infinite number or NaN; put it in quotes")?;
                _ = write!(out, "{value}");
            }
        }
        Ok(())
    }

    /// Keys are resolved like values and then printed, so `on:` is the key `true`.
    pub fn into_key(self) -> Result<Cow<'a, str>, &'static str> {
        Ok(match self.meaning {
            Plain::Text => self.text,
            Plain::Null => return Err("a key is empty or null; put it in quotes"),
            Plain::Bool(truth) => truth.to_string().into(),
            Plain::Int(whole) => whole.to_string().into(),
            Plain::Float(real) => float_key(real as f32).into(),
        })
    }
}

/// Formats a float as Go's `%g` does.
fn float_key(real: f32) -> String {
    let scientific = format!("{real:e}");
    match scientific.split_once('e').and_then(|(digits, power)| Some((digits, power.parse::<i32>().ok()?))) {
        Some((_, -4..=5)) => real.to_string(),
        Some((digits, power)) => format!("{digits}e{power:+03}"),
        None => scientific.to_lowercase().replace("inf", ".inf").replace("nan", ".nan"),
    }
}

/// Escapes as `serde_json` does, so that equal objects have equal text however they were made.
pub fn write_string(out: &mut String, text: &str) {
    if text.bytes().fold(false, |special, byte| special | (byte < b' ') | (byte == b'"') | (byte == b'\\')) {
        out.push_str(&serde_json::to_string(text).unwrap_or_default());
    } else {
        out.push('"');
        out.push_str(text);
        out.push('"');
    }
}
