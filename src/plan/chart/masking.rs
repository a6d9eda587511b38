//! Two revisions of an object, with only the generated parts of their values masked, so that all else can be compared.

use super::generated::{MIN_TRACED, RenderedTwice, counterpart, decoded};
use super::pattern::{Hole, Pattern};
use crate::model::chart::GeneratedField;
use crate::plan::diff::GENERATED;
use base64::prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD, Engine as _};
use serde_json::Value;

/// The object, and what it would be with the values of the chart's second render.
pub fn rendered_twice(first: Value, fields: &[GeneratedField]) -> RenderedTwice {
    let mut second = first.clone();
    for GeneratedField { pointer, renders } in fields {
        match (second.pointer_mut(pointer), &**renders) {
            (Some(value), [own, other]) if value == own => value.clone_from(other),
            // A variable or a patch has since changed the field, or moved it within its list.
            (value, [Value::String(own), Value::String(other)]) => {
                let [own, other] = all_decoded([own, other]).unwrap_or_else(|| [own.clone(), other.clone()]);
                let pattern = Pattern::of(&own, &other);
                let (long, short): (Vec<_>, Vec<_>) =
                    pattern.holes().iter().partition(|it| it.first.len() >= MIN_TRACED);
                value.into_iter().for_each(|value| exchange(value, &short));
                exchange(&mut second, &long);
            }
            _ => {}
        }
    }
    RenderedTwice { first, second }
}

/// Puts the second render's text in the place of the first's.
fn exchange(value: &mut Value, holes: &[&Hole]) {
    match value {
        Value::String(text) => {
            let holes = || holes.iter().filter(|hole| !hole.first.is_empty());
            let exchanged = |text: &str| holes().fold(text.to_owned(), |text, it| text.replace(&it.first, &it.second));
            *text = match decoded(text).filter(|plain| exchanged(plain) != *plain) {
                Some(plain) => BASE64_STANDARD.encode(exchanged(&plain)),
                None => exchanged(text),
            };
        }
        Value::Array(items) => items.iter_mut().for_each(|item| exchange(item, holes)),
        Value::Object(fields) => fields.values_mut().for_each(|field| exchange(field, holes)),
        _ => {}
    }
}

/// Both objects, masked. They are equal if they differ only in what is generated.
pub fn side_by_side(was: &RenderedTwice, is: &RenderedTwice) -> [Value; 2] {
    let [was, is] = [was, is].map(|it| [&it.first, &it.second]);
    [masked(was, is, true), masked(is, was, false)]
}

/// `own` and `other` each have one value from two renders. Where the two are alike, the side that `yields` takes the
/// other's mask.
fn masked(own: [&Value; 2], other: [&Value; 2], yields: bool) -> Value {
    match own {
        [first, second] if first == second => first.clone(),
        [Value::Object(fields), Value::Object(_)] => {
            let below = |key: &String| masked(own.map(|it| &it[key]), other.map(|it| &it[key]), yields);
            Value::Object(fields.keys().map(|key| (key.clone(), below(key))).collect())
        }
        [Value::Array(items), Value::Array(again)] if items.len() == again.len() => {
            let below = |(at, item): (usize, &Value)| {
                let is_name_generated = item["name"] != again[at]["name"];
                let other = other.map(|list| if is_name_generated { &list[at] } else { counterpart(item, at, list) });
                masked([item, &again[at]], other, yields)
            };
            items.iter().enumerate().map(below).collect()
        }
        [Value::String(first), Value::String(second)] => {
            let own = Text::of(first, second);
            let other = other[0].as_str().zip(other[1].as_str()).filter(|(first, second)| yields && first != second);
            let other = other.map(|(first, second)| Text::of(first, second));
            other.filter(|other| other.is_like(&own)).unwrap_or(own).masked().into()
        }
        _ => GENERATED.into(),
    }
}

/// A text that two renders gave differently.
struct Text {
    first: String,
    pattern: Pattern,
    is_encoded: bool,
}

impl Text {
    fn of(first: &str, second: &str) -> Self {
        match all_decoded([first, second]) {
            Some([first, second]) => Self { is_encoded: true, ..Self::of(&first, &second) },
            None => Self { first: first.into(), pattern: Pattern::of(first, second), is_encoded: false },
        }
    }

    fn masked(&self) -> String {
        let holes = self.pattern.holes().iter();
        let text = self.pattern.filled(holes.map(|hole| with_fixed_words(hole).unwrap_or_else(|| GENERATED.into())));
        if self.is_encoded && text != GENERATED { format!("(base64) {text}") } else { text }
    }

    /// Two renders may share a few characters by chance, so that the masks of one template differ.
    fn is_like(&self, other: &Self) -> bool {
        let fixed_words = |text: &Self| text.pattern.holes().iter().filter_map(with_fixed_words).collect::<Vec<_>>();
        // A template that lists the keys of a map does so in any order.
        let [ours, others] = [self, other].map(|text| {
            let mut words: Vec<_> = text.first.split(is_mark).collect();
            words.sort_unstable();
            words
        });
        let is_reordered = ours == others && self.first.len() == other.first.len();
        let has_its_shape =
            || fixed_words(self) == fixed_words(other) && (self.could_give(other) || other.could_give(self));
        self.is_encoded == other.is_encoded && (is_reordered || has_its_shape())
    }

    /// A hole keeps its length unless its ends are marked, or else it would swallow a word that is added beside it.
    fn could_give(&self, other: &Self) -> bool {
        let is_pem = |text: &str| text.starts_with("-----") && text.ends_with("-----");
        let fits =
            |(hole, text): (&Hole, &str)| text.len() == hole.first.len() || [text, &hole.first].into_iter().all(is_pem);
        self.pattern.matches(&other.first).is_some_and(|found| self.pattern.holes().iter().zip(found).all(fits))
    }
}

/// The masked hole, if it has fixed words too: short ones beside a password, or any within base64.
fn with_fixed_words(hole: &Hole) -> Option<String> {
    let has_words = |text: &String| text.replace(GENERATED, "").contains(char::is_alphanumeric);
    let unpadded = |text: &str| String::from_utf8(BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()?).ok();
    if let Some((first, second)) = unpadded(&hole.first).zip(unpadded(&hole.second))
        && first.len() >= MIN_TRACED
    {
        return Some(Text::of(&first, &second).masked()).filter(has_words).map(|text| format!("(base64) {text}"));
    }
    if !hole.first.matches(is_mark).eq(hole.second.matches(is_mark)) {
        return None;
    }
    let pieces = hole.first.split_inclusive(is_mark).zip(hole.second.split_inclusive(is_mark));
    let masked = pieces.map(|(ours, other)| match ours.trim_end_matches(is_mark) {
        _ if ours == other => Some(ours.to_owned()),
        // The parts of a time or a UUID are shorter, and those that agree do so by chance.
        word => (word.len() >= MIN_TRACED).then(|| format!("{GENERATED}{}", &ours[word.len()..])),
    });
    masked.collect::<Option<String>>().filter(has_words)
}

fn is_mark(character: char) -> bool {
    !character.is_alphanumeric()
}

fn all_decoded([first, second]: [&str; 2]) -> Option<[String; 2]> {
    Some([decoded(first)?, decoded(second)?]).filter(|[first, second]| first != second)
}
