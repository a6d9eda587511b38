//! Generated values: what differs between two renders of the same chart. Finding them, and keeping those in use.

use super::id_as_written;
use crate::model::Manifest;
use crate::model::chart::Generated;
use crate::plan::diff::changed_fields;
use base64::prelude::{BASE64_STANDARD, Engine as _};
use serde_json::Value;

/// A shorter generated value could turn up in other text by chance.
const SHORTEST_TRACED: usize = 8;

/// One manifest as two renders gave it.
pub struct Twice {
    pub first: Value,
    pub second: Value,
}

/// Pairs by template and place in it, since even a name may be generated.
pub fn pair(first: &[Manifest], second: &[Manifest]) -> Vec<Twice> {
    let pair = |(at, manifest): (usize, &Manifest)| {
        let is_sibling = |other: &&Manifest| other.position == manifest.position;
        let place = first[..at].iter().rev().take_while(is_sibling).count();
        let other = second.iter().filter(is_sibling).nth(place).unwrap_or(manifest);
        Twice { first: manifest.value(), second: other.value() }
    };
    first.iter().enumerate().map(pair).collect()
}

pub fn find(pairs: &[Twice]) -> Vec<Generated> {
    let generated = |Twice { first, second }: &Twice| {
        // The body that is sent has a Secret's stringData in its data.
        let as_sent =
            |field: String| field.strip_prefix("/stringData/").map_or(field.clone(), |it| format!("/data/{it}"));
        let fields: Vec<_> = changed_fields(first, second).into_iter().map(as_sent).collect();
        (!fields.is_empty()).then(|| Generated { id: id_as_written(first), fields })
    };
    pairs.iter().filter_map(generated).collect()
}

/// The manifests of the first render, with the generated values that their counterparts `in_use` have.
pub fn keep(pairs: &[Twice], in_use: &[Option<Value>]) -> Vec<Value> {
    let mut keeper = Keeper::default();
    let mut keep_all = || {
        let keep = |(pair, in_use): (&Twice, &Option<Value>)| keeper.object(pair, in_use.as_ref());
        pairs.iter().zip(in_use).map(keep).collect::<Vec<_>>()
    };
    // The first round only learns what replaces what: a hook may quote a value before its Secret is reached.
    keep_all();
    keep_all()
}

/// The values of a Secret, as text. None for any other kind.
pub fn secret_values(object: &Value) -> Vec<String> {
    let texts = |field: &str| {
        let values = object[field].as_object().filter(|_| id_as_written(object).is_secret());
        values.into_iter().flat_map(|values| values.values().filter_map(Value::as_str))
    };
    texts("stringData").map(String::from).chain(texts("data").filter_map(decoded)).collect()
}

/// One render cannot tell which values are generated. This holds of nearly all, and not of names and addresses.
pub fn looks_generated(value: &str) -> bool {
    let has = |test: fn(char) -> bool| value.contains(test);
    value.len() >= SHORTEST_TRACED && has(char::is_uppercase) && has(char::is_lowercase) && !has(char::is_whitespace)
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

/// The item of the list `others` that stands for `item`: that of its name, or else the one in its place.
pub fn counterpart<'a>(item: &Value, at: usize, others: &'a Value) -> &'a Value {
    let in_place = &others[at];
    match item.get("name").filter(|name| in_place["name"] != **name) {
        Some(name) => others.as_array().into_iter().flatten().find(|it| it["name"] == *name).unwrap_or(&Value::Null),
        None => in_place,
    }
}

fn decoded(text: &str) -> Option<String> {
    String::from_utf8(BASE64_STANDARD.decode(text).ok()?).ok()
}

#[derive(Default)]
struct Keeper {
    /// Each generated text, and the one in use that has replaced it.
    replaced: Vec<(String, String)>,
}

impl Keeper {
    fn object(&mut self, pair: &Twice, in_use: Option<&Value>) -> Value {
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
            (_, Some(in_use)) => self.lines(first, second, in_use),
        };
        if kept != first && first.len() >= SHORTEST_TRACED && !self.replaced.iter().any(|(it, _)| it == first) {
            self.replaced.push((first.into(), kept.clone()));
        }
        kept
    }

    /// A text that is nowhere in use yet may quote one that is, as a new URL does a password.
    fn traced(&self, text: &str) -> String {
        self.replaced.iter().fold(text.into(), |text, (generated, kept)| text.replace(generated, kept))
    }

    /// In a file, only the lines that are generated are kept, so that a change to any other one counts.
    fn lines(&self, first: &str, second: &str, in_use: &str) -> String {
        let [first, second, used] = [first, second, in_use].map(paragraphs);
        if first.len() != second.len() || first.len() == 1 && used.len() > 1 {
            return in_use.into();
        }
        let key = |line: &str| line.split_once([':', '=']).map(|(key, _)| key.to_owned());
        let keep = |(at, line): (usize, &&str)| {
            if *line == second[at] {
                return (*line).to_owned();
            }
            let is_alike = |other: &&&str| first.len() == 1 || key(other) == key(line) || key(second[at]) != key(line);
            let place = first[..at].iter().filter(is_alike).count();
            used.iter()
                .filter(is_alike)
                .nth(place)
                .map_or_else(|| self.traced(line), |used| within_line(line, second[at], used))
        };
        first.iter().enumerate().map(keep).collect()
    }
}

/// In a line such as a URL, only the generated words are kept, so that a change to the host counts.
fn within_line(first: &str, second: &str, in_use: &str) -> String {
    let without_digits = |text: &str| text.replace(|c: char| c.is_ascii_digit(), "");
    // Two times agree in most of their words, and yet all of a time is generated.
    if first.contains("-----BEGIN ") || without_digits(first) == without_digits(second) {
        return in_use.into();
    }
    let is_gap = |c: char| "@:/=,;?&\"' \r\n".contains(c);
    let [ours, others, used] = [first, second, in_use].map(|text| text.split_inclusive(is_gap).collect::<Vec<_>>());
    if [second, in_use].iter().all(|text| text.matches(is_gap).eq(first.matches(is_gap)))
        && ours.len() == others.len()
        && ours.len() == used.len()
    {
        // Generated text that holds marks has them in other places each time, so here a shared word is fixed.
        let is_fixed = |at: usize| ours[at] == others[at];
        return (0..ours.len()).map(|at| if is_fixed(at) { ours[at] } else { used[at] }).collect();
    }
    // The line has another shape now, or the generated part holds such marks itself.
    let alike = |(a, b): &(&&str, &&str)| a == b;
    let head: String = ours.iter().zip(&others).take_while(alike).map(|(word, _)| *word).collect();
    let tail = ours[ours.len() - ours.iter().rev().zip(others.iter().rev()).take_while(alike).count()..].concat();
    let gap = first[..first.len() - tail.len()].chars().next_back().filter(|gap| is_gap(*gap));
    let word = in_use.strip_prefix(&head).zip(gap).and_then(|(rest, gap)| rest.split_inclusive(gap).next());
    match word.filter(|_| is_literal(&head) && is_literal(&tail) && !in_use.ends_with(&tail)) {
        Some(word) if gap.is_some_and(|gap| word.ends_with(gap)) => [&head, word, &tail].concat(),
        _ => in_use.into(),
    }
}

/// Whether text that two renders share is too long for that to be chance.
fn is_literal(text: &str) -> bool {
    text.chars().filter(|c| c.is_alphanumeric()).count() >= 3
}

/// Lines with their ends. A PEM block counts as one, since its lines match only by chance.
fn paragraphs(text: &str) -> Vec<&str> {
    let (mut found, mut start, mut end, mut is_in_block) = (Vec::new(), 0, 0, false);
    for line in text.split_inclusive('\n') {
        end += line.len();
        is_in_block = (is_in_block || line.contains("-----BEGIN ")) && !line.contains("-----END ");
        if !is_in_block || end == text.len() {
            found.push(&text[std::mem::replace(&mut start, end)..end]);
        }
    }
    found
}
