//! Two revisions of an object, with only the generated parts of their values masked, so that all else can be compared.

use super::agreement::{Renders, is_mark};
use super::generated::{MIN_TRACED, RenderedTwice, counterpart, decoded};
use super::pattern::{Hole, PEM_BEGIN, Pattern};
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
            let other = other[0].as_str().zip(other[1].as_str()).filter(|(first, second)| first != second);
            match other.map(|(first, second)| Text::of(first, second)) {
                Some(other) if other.is_like(&own) => if yields { other } else { own }.masked(None).into(),
                other => own.masked(other.as_ref()).into(),
            }
        }
        _ => GENERATED.into(),
    }
}

/// A text that two renders gave differently.
struct Text {
    first: String,
    second: String,
    pattern: Pattern,
    is_encoded: bool,
}

impl Text {
    fn of(first: &str, second: &str) -> Self {
        match all_decoded([first, second]) {
            Some([first, second]) => Self { is_encoded: true, ..Self::of(&first, &second) },
            None => Self {
                first: first.into(),
                second: second.into(),
                pattern: Pattern::of(first, second),
                is_encoded: false,
            },
        }
    }

    /// A hole shows more of its fixed text if that is where the `other` revision differs.
    fn masked(&self, other: Option<&Self>) -> String {
        let mut edits = other.map(|other| self.edits(other)).unwrap_or_default().into_iter();
        let masked =
            |hole| edits.next().flatten().or_else(|| with_fixed_words(hole)).unwrap_or_else(|| GENERATED.into());
        let text = self.pattern.filled(self.pattern.holes().iter().map(masked));
        if self.is_encoded && text != GENERATED { format!("(base64) {text}") } else { text }
    }

    /// For each hole, its mask if `other` has different fixed text in it. Empty if `other` has no such holes.
    fn edits(&self, other: &Self) -> Vec<Option<String>> {
        let found = self.pattern.between(&other.first).zip(self.pattern.between(&other.second));
        let Some((first, second)) = found.filter(|_| self.is_encoded == other.is_encoded) else { return Vec::new() };
        let holes = self.pattern.holes().iter().zip(first.into_iter().zip(second));
        holes.map(|(hole, other)| edited([&hole.first, &hole.second], other.into())).collect()
    }

    /// Two renders may share a few characters by chance, so that the masks of one template differ.
    fn is_like(&self, other: &Self) -> bool {
        // A template that lists the keys of a map does so in any order.
        let [ours, others] = [self, other].map(|text| {
            let mut words: Vec<_> = text.first.split(is_mark).collect();
            words.sort_unstable();
            words
        });
        let is_reordered = ours == others && self.first.len() == other.first.len();
        let is_edited = || self.edits(other).into_iter().chain(other.edits(self)).any(|edit| edit.is_some());
        let has_its_shape = || (self.could_give(other) || other.could_give(self)) && !is_edited();
        self.is_encoded == other.is_encoded && (is_reordered || has_its_shape())
    }

    /// A hole keeps its length unless it is a PEM block or a number, or else it would swallow a word that is added
    /// beside it.
    fn could_give(&self, other: &Self) -> bool {
        let is_pem = |text: &str| text.starts_with("-----") && text.ends_with("-----");
        let fits = |(hole, text): (&Hole, &str)| {
            let both = [text, &hole.first];
            let is_number = both.iter().all(|it| it.chars().all(|it| it.is_ascii_digit()));
            text.len() == hole.first.len() || is_number || both.into_iter().all(is_pem)
        };
        self.pattern.matches(&other.first).is_some_and(|found| self.pattern.holes().iter().zip(found).all(fits))
    }
}

/// The mask of a hole with the renders `own`, if the renders `other` have different fixed text in it.
fn edited(own: [&str; 2], other: [&str; 2]) -> Option<String> {
    if let Some((own, other)) = within_base64(own).zip(within_base64(other)) {
        let text = own.masked(Some(&other));
        return (!own.is_like(&other) && text != other.masked(Some(&own))).then(|| format!("(base64) {text}"));
    }
    // Two keys or certificates share long stretches by chance, so only the kind of block counts.
    if let Some((own, other)) = pem_label(own[0]).zip(pem_label(other[0])) {
        return (own != other).then(|| format!("{PEM_BEGIN}{own}-----{GENERATED}"));
    }
    let own = Renders::of(own);
    own.differ_from(&Renders::of(other)).then(|| own.masked(GENERATED))
}

fn pem_label(text: &str) -> Option<&str> {
    text.split_once(PEM_BEGIN)?.1.split("-----").next()
}

fn within_base64([first, second]: [&str; 2]) -> Option<Text> {
    let unpadded = |text: &str| String::from_utf8(BASE64_STANDARD_NO_PAD.decode(text.trim_end_matches('=')).ok()?).ok();
    let (first, second) = unpadded(first).zip(unpadded(second))?;
    (first.len() >= MIN_TRACED).then(|| Text::of(&first, &second))
}

/// The masked hole, if it has fixed words too: short ones beside a password, or any within base64.
fn with_fixed_words(hole: &Hole) -> Option<String> {
    let has_words = |text: &String| text.replace(GENERATED, "").contains(char::is_alphanumeric);
    if let Some(text) = within_base64([&hole.first, &hole.second]) {
        return Some(text.masked(None)).filter(has_words).map(|text| format!("(base64) {text}"));
    }
    if hole.first.contains(PEM_BEGIN) || !hole.first.matches(is_mark).eq(hole.second.matches(is_mark)) {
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

fn all_decoded([first, second]: [&str; 2]) -> Option<[String; 2]> {
    Some([decoded(first)?, decoded(second)?]).filter(|[first, second]| first != second)
}
