//! Generated values: what differs between two renders of the same chart. Finding them, and keeping those in use.

use super::id_as_written;
use super::pattern::Pattern;
use crate::model::Manifest;
use crate::model::chart::{Generated, GeneratedField};
use crate::plan::diff::changed_fields;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

/// A shorter generated value could turn up in other text by chance.
pub(super) const MIN_TRACED: usize = 8;

/// One manifest as two renders gave it.
pub struct RenderedTwice {
    pub first: Value,
    pub second: Value,
}

/// Pairs the manifests of two renders by template and position, since even a name may be generated.
pub fn pair(first: &[Manifest], second: &[Manifest]) -> Vec<RenderedTwice> {
    let pair = |(at, manifest): (usize, &Manifest)| {
        let is_sibling = |other: &&Manifest| other.position == manifest.position;
        let place = first[..at].iter().rev().take_while(is_sibling).count();
        let other = second.iter().filter(is_sibling).nth(place).unwrap_or(manifest);
        RenderedTwice { first: manifest.value(), second: other.value() }
    };
    first.iter().enumerate().map(pair).collect()
}

pub fn find(pairs: &[RenderedTwice]) -> Vec<Generated> {
    let generated = |RenderedTwice { first, second }: &RenderedTwice| {
        let as_sent = |pointer: String| {
            let renders = [first, second].map(|it| it.pointer(&pointer).cloned().unwrap_or_default());
            // The body that is sent has a Secret's stringData in its data.
            let Some(key) = pointer.strip_prefix("/stringData/") else {
                return GeneratedField { pointer, renders: renders.into() };
            };
            let encoded = renders.map(|it| BASE64_STANDARD.encode(it.as_str().unwrap_or_default()).into());
            GeneratedField { pointer: format!("/data/{key}"), renders: encoded.into() }
        };
        let fields: Vec<_> = changed_fields(first, second).into_iter().map(as_sent).collect();
        (!fields.is_empty()).then(|| Generated { id: id_as_written(first), fields })
    };
    pairs.iter().filter_map(generated).collect()
}

/// The manifests of the first render, with the generated values that their counterparts `in_use` have.
pub fn keep(pairs: &[RenderedTwice], in_use: &[Option<Value>]) -> Vec<Value> {
    let mut keeper = Keeper::default();
    let mut keep_all = || {
        let keep = |(pair, in_use): (&RenderedTwice, &Option<Value>)| keeper.object(pair, in_use.as_ref());
        pairs.iter().zip(in_use).map(keep).collect::<Vec<_>>()
    };
    // The first round only learns what replaces what: a hook may quote a value before its Secret is reached.
    keep_all();
    keep_all()
}

/// Whether the render `other` differs from `first` only in generated values. `pairs` belong to `first`.
pub fn is_alike(first: &[Manifest], pairs: &[RenderedTwice], other: &[Manifest]) -> bool {
    let is_alike = |((ours, pair), other): ((&Manifest, &RenderedTwice), &Manifest)| {
        ours.position == other.position && could_be(&pair.first, &pair.second, &other.value())
    };
    first.len() == other.len() && first.iter().zip(pairs).zip(other).all(is_alike)
}

/// Whether the template that rendered `first` and `second` could also render `other`.
pub fn could_be(first: &Value, second: &Value, other: &Value) -> bool {
    match (first, second, other) {
        _ if first == second => first == other,
        (Value::Object(fields), Value::Object(again), Value::Object(others)) => {
            let is_alike = |(key, field)| again.get(key).is_none_or(|again| could_be(field, again, &other[key]));
            fields.len() == others.len() && fields.iter().all(is_alike)
        }
        (Value::Array(items), Value::Array(again), Value::Array(others)) if items.len() == again.len() => {
            let is_alike = |((item, again), other)| could_be(item, again, other);
            items.len() == others.len() && items.iter().zip(again).zip(others).all(is_alike)
        }
        (Value::String(first), Value::String(second), Value::String(other)) => {
            match [first, second, other].map(|text| decoded(text)) {
                [Some(first), Some(second), Some(other)] => could_be(&first.into(), &second.into(), &other.into()),
                _ => Pattern::of(first, second).matches(other).is_some(),
            }
        }
        _ => true,
    }
}

/// The values of a Secret, as text. Empty for any other kind.
pub fn secret_values(object: &Value) -> Vec<String> {
    let texts = |field: &str| {
        let values = object[field].as_object().filter(|_| id_as_written(object).is_secret());
        values.into_iter().flat_map(|values| values.values().filter_map(Value::as_str))
    };
    texts("stringData").map(String::from).chain(texts("data").filter_map(decoded)).collect()
}

/// Guesses from one render whether a value is generated. Nearly all such values match; names and addresses do not.
pub fn looks_generated(value: &str) -> bool {
    let has = |test: fn(char) -> bool| value.contains(test);
    value.len() >= MIN_TRACED && has(char::is_uppercase) && has(char::is_lowercase) && !has(char::is_whitespace)
}

/// `live` as a template would spell it: a Secret's keys are under the field that `manifest` has them in, and with
/// `has_variables`, each `$` is escaped.
pub fn as_written(mut live: Value, manifest: &Value, has_variables: bool) -> Value {
    if id_as_written(manifest).is_secret() && live.is_object() {
        for key in manifest["stringData"].as_object().into_iter().flat_map(|keys| keys.keys()) {
            if let Some(text) = live["data"][key].as_str().and_then(decoded) {
                live["stringData"][key] = text.into();
            }
        }
    }
    if has_variables { serde_json::from_str(&live.to_string().replace('$', "$$")).unwrap_or(live) } else { live }
}

/// The item of `others` that corresponds to `item`: by name if it has one, or else by index.
pub fn counterpart<'a>(item: &Value, at: usize, others: &'a Value) -> &'a Value {
    let in_place = &others[at];
    match item.get("name").filter(|name| in_place["name"] != **name) {
        Some(name) => others.as_array().into_iter().flatten().find(|it| it["name"] == *name).unwrap_or(&Value::Null),
        None => in_place,
    }
}

pub(super) fn decoded(text: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()
}

#[derive(Default)]
struct Keeper {
    /// Each generated text, and the one in use that has replaced it.
    replaced: Vec<(String, String)>,
}

impl Keeper {
    fn object(&mut self, pair: &RenderedTwice, in_use: Option<&Value>) -> Value {
        self.value(&pair.first, &pair.second, in_use.unwrap_or(&Value::Null))
    }

    fn value(&mut self, first: &Value, second: &Value, in_use: &Value) -> Value {
        match (first, second) {
            _ if first == second => first.clone(),
            (Value::Object(fields), Value::Object(others)) if fields.keys().eq(others.keys()) => {
                let keep =
                    |(key, field): (&String, &Value)| (key.clone(), self.value(field, &second[key], &in_use[key]));
                Value::Object(fields.iter().map(keep).collect())
            }
            (Value::Array(items), Value::Array(others)) if items.len() == others.len() => {
                let keep = |(at, item): (usize, &Value)| {
                    let is_name_generated = item["name"] != second[at]["name"];
                    self.value(
                        item,
                        &second[at],
                        if is_name_generated { &in_use[at] } else { counterpart(item, at, in_use) },
                    )
                };
                items.iter().enumerate().map(keep).collect()
            }
            (Value::String(first), Value::String(second)) if in_use.is_string() || in_use.is_null() => {
                self.text(first, second, in_use.as_str().filter(|text| !text.is_empty())).into()
            }
            _ if in_use.is_null() => first.clone(),
            _ => in_use.clone(),
        }
    }

    fn text(&mut self, first: &str, second: &str, in_use: Option<&str>) -> String {
        let kept = match (decoded(first).zip(decoded(second)), in_use) {
            (Some((first, second)), _) if in_use.is_none_or(|text| decoded(text).is_some()) => {
                BASE64_STANDARD.encode(self.text(&first, &second, in_use.and_then(decoded).as_deref()))
            }
            (_, None) => self.traced(first),
            (_, Some(in_use)) => self.merged(&Pattern::of(first, second), in_use),
        };
        self.learn(first, &kept);
        kept
    }

    fn learn(&mut self, generated: &str, kept: &str) {
        let is_known = self.replaced.iter().any(|(known, _)| known == generated);
        if kept != generated && generated.len() >= MIN_TRACED && !is_known {
            self.replaced.push((generated.into(), kept.into()));
        }
    }

    /// Substitutes the values in use into a new text, such as a new URL that quotes an existing password.
    fn traced(&self, text: &str) -> String {
        self.replaced.iter().fold(text.into(), |text, (generated, kept)| text.replace(generated, kept))
    }

    /// Takes only the holes from `in_use`, so that a change to a URL's host or to another line still applies.
    fn merged(&mut self, pattern: &Pattern, in_use: &str) -> String {
        let found = match pattern.matches(in_use) {
            Some(found) => found.into_iter().map(Some).collect(),
            None => pattern.search(in_use),
        };
        let holes = || pattern.holes().iter().map(|hole| &hole.first).zip(&found);
        holes().filter_map(|(hole, used)| Some((hole, (*used)?))).for_each(|(hole, used)| self.learn(hole, used));
        // A single line with no recognisable part may be a password that someone has set, and is not given up.
        if in_use.lines().count() == 1 && holes().all(|(hole, used)| used.is_none() && self.traced(hole) == *hole) {
            return in_use.into();
        }
        match pattern.is_all_generated() {
            true => in_use.into(),
            false => pattern.filled(holes().map(|(hole, used)| used.map_or_else(|| self.traced(hole), String::from))),
        }
    }
}
