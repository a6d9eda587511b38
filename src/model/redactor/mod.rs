//! Masking secret values in text and objects, however they are encoded.
//!
//! A value has too many spellings to list, so the text is decoded instead, and each reading of it is searched.

mod escapes;
mod index;
mod radix;
#[cfg(test)]
mod tests;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use index::Index;
use serde_json::{Map, Value};
use std::fmt;
use std::ops::Range;
use std::sync::Arc;

const MASK: &str = "***";
/// How many times over a text may be escaped, and how many times over it may be encoded.
const MAX_LAYERS: usize = 3;
/// A shorter match in a key is far more likely to be an ordinary word of a field's name.
const MIN_KEY_MATCH: usize = 8;
/// Many a short word is valid base64 by chance.
const MIN_DECODED: usize = 16;

/// Secret values that may have been written into objects of any kind. Clones share their memory.
#[derive(Clone, Default)]
pub struct Redactor(Arc<Index>);

impl Redactor {
    pub fn extend<'a>(&mut self, values: impl IntoIterator<Item = &'a str>) {
        for value in values.into_iter().map(str::trim) {
            // A template may indent each line. The whole counts too, since its lines may be too short to count.
            let whole = Some(value).filter(|value| value.contains('\n') && value.len() <= index::MAX_LENGTH);
            for line in value.lines().map(str::trim).chain(whole) {
                // Unescaping a text also unescapes what only looks like an escape inside the value.
                let unescaped = |form: &Vec<u8>| Some(escapes::undo(form)?.bytes);
                for form in std::iter::successors(Some(Vec::from(line)), unescaped).take(MAX_LAYERS + 1) {
                    self.insert(&form);
                    // The query of a URL has a plus for a space.
                    self.insert(&form.iter().map(|byte| if *byte == b' ' { b'+' } else { *byte }).collect::<Vec<_>>());
                }
            }
        }
    }

    fn insert(&mut self, value: &[u8]) {
        for piece in index::pieces(value) {
            if !self.0.contains(piece) {
                let index = Arc::make_mut(&mut self.0);
                index.insert(piece);
                // Binary content is given in base64, and may be shown wrapped, at an offset or in another encoding.
                if let Some(bytes) = BASE64_STANDARD.decode(piece).ok().filter(|bytes| bytes.len() >= MIN_DECODED) {
                    index.insert(&bytes);
                }
            }
        }
    }

    /// Also masks what `other` does.
    pub fn merge(&mut self, other: &Self) {
        for piece in other.0.values() {
            if !self.0.contains(piece) {
                Arc::make_mut(&mut self.0).insert(piece);
            }
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn mask(&self, text: &str) -> String {
        masked(text, self.find(text.as_bytes(), MAX_LAYERS))
    }

    pub fn is_in(&self, text: &str) -> bool {
        !self.find(text.as_bytes(), MAX_LAYERS).is_empty()
    }

    /// The stretches of `text` that hold a value.
    pub fn found_in<'t>(&self, text: &'t str) -> Vec<&'t str> {
        self.find(text.as_bytes(), MAX_LAYERS).into_iter().filter_map(|place| text.get(place)).collect()
    }

    pub fn is_within(&self, object: &Value) -> bool {
        match object {
            _ if self.0.is_empty() => false,
            Value::String(text) => self.is_in(text),
            Value::Array(items) => items.iter().any(|item| self.is_within(item)),
            Value::Object(map) => map.iter().any(|(key, item)| self.masked_key(key).is_some() || self.is_within(item)),
            other => self.0.contains(other.to_string()),
        }
    }

    /// Masks every string in `object`.
    pub fn mask_within(&self, object: &mut Value) {
        match object {
            _ if self.0.is_empty() => {}
            Value::String(text) => *text = self.mask(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.mask_within(item)),
            Value::Object(map) => {
                map.values_mut().for_each(|item| self.mask_within(item));
                rename_keys(map, |key, _| self.masked_key(key));
            }
            Value::Number(number) if self.0.contains(number.to_string()) => *object = MASK.into(),
            _ => {}
        }
    }

    fn masked_key(&self, key: &str) -> Option<String> {
        let found = Some(key).filter(|key| key.len() >= MIN_KEY_MATCH).map(|key| self.find(key.as_bytes(), MAX_LAYERS));
        found.filter(|found| found.iter().any(|place| place.len() >= MIN_KEY_MATCH)).map(|found| masked(key, found))
    }

    /// Where `text` holds a value, under as many as `layers` encodings. The places may overlap.
    fn find(&self, text: &[u8], layers: usize) -> Vec<Range<usize>> {
        if self.0.is_empty() || text.len() < index::MIN_LENGTH {
            return Vec::new();
        }
        let mut found = self.0.find(text);
        found.extend(self.find_encoded(text, layers));
        found.extend(self.find_escaped(text, MAX_LAYERS, layers).into_iter().flatten());
        found
    }

    /// Searches `text` after unescaping it. Returns `None` if there is nothing more to unescape.
    fn find_escaped(&self, text: &[u8], rounds: usize, layers: usize) -> Option<Vec<Range<usize>>> {
        let rounds = rounds.checked_sub(1)?;
        let plain = escapes::undo(text)?;
        let mut found = self.0.find(&plain.bytes);
        let deeper = self.find_escaped(&plain.bytes, rounds, layers);
        found.extend(deeper.unwrap_or_else(|| self.find_encoded(&plain.bytes, layers)));
        Some(found.into_iter().map(|place| plain.origin(place)).collect())
    }

    fn find_encoded(&self, text: &[u8], layers: usize) -> Vec<Range<usize>> {
        layers.checked_sub(1).map_or_else(Vec::new, |layers| radix::find(text, &|decoded| self.find(decoded, layers)))
    }
}

fn masked(text: &str, mut places: Vec<Range<usize>>) -> String {
    places.sort_by_key(|place| place.start);
    let mut out = String::new();
    let mut end = 0;
    for place in places {
        let start = text.floor_char_boundary(place.start);
        if start > end || out.is_empty() {
            out.push_str(&text[end..start]);
            out.push_str(MASK);
        }
        end = end.max(text.ceil_char_boundary(place.end));
    }
    out + &text[end..]
}

/// Gives keys the names that `masked` has for them. Names that would clash are numbered, so that no entry is lost.
pub fn rename_keys(map: &mut Map<String, Value>, masked: impl Fn(&str, &Value) -> Option<String>) {
    let renamed: Vec<_> = map.iter().filter_map(|(key, value)| Some((key.clone(), masked(key, value)?))).collect();
    for (number, (key, name)) in (1..).zip(renamed) {
        let value = map.remove(&key).unwrap_or_default();
        map.insert(if map.contains_key(&name) { format!("{name} ({number})") } else { name }, value);
    }
}

impl fmt::Debug for Redactor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Redactor({} values)", self.0.values().count())
    }
}
