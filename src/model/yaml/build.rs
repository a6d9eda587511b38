//! Turns one document's parser events into JSON text. No tree is built: it would take ten times the memory.

use super::scalar::{Scalar, write_string};
use super::{Document, Fault};
use crate::model::limits;
use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, StrInput};
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::ops::Range;

const COLLECTION_AS_KEY: &str =
    "a map or list is used as a key; if this is a {{ template }}, quote it or render it first";

/// The most missing spaces to insert before comments. Each repair parses the document again.
const MAX_REPAIRS: usize = 32;
/// More than YAML's own 1,024 characters, since JSON has no such limit.
const MAX_KEY: usize = 16 << 10;

/// The one document in `text`, which starts at `first_line` of its file.
pub fn document(text: &str, first_line: u32) -> Result<Option<Document>, Fault> {
    let mut text = Cow::Borrowed(text);
    // kubectl takes `"text"# comment`, and the parser wants a space there.
    for _ in 0..MAX_REPAIRS {
        match parse(&text, first_line) {
            Err(Fault { lacks_space_at: Some(at), .. }) if text.as_bytes().get(at) == Some(&b'#') => {
                text.to_mut().insert(at, ' ');
            }
            outcome => return outcome,
        }
    }
    parse(&text, first_line)
}

fn parse(text: &str, first_line: u32) -> Result<Option<Document>, Fault> {
    let options =
        granit_parser::options! { emit_comments: false, disallow_directives: true, simple_key_max_lookahead: MAX_KEY };
    // The JSON of a manifest is about as long as its YAML. A long text may be mostly comments.
    let room = text.len().min(16 << 10);
    let mut builder = Builder {
        parser: Parser::new_from_str_with_options(text, options),
        first_line,
        line: first_line,
        document: Document { json: String::with_capacity(room), ..Document::default() },
        entries: Vec::with_capacity(16),
        spare: String::with_capacity(room),
        anchors: HashMap::new(),
        values: 0,
        deepest: 0,
    };
    loop {
        match builder.next()? {
            Event::StreamEnd => break,
            event if !event.is_node() => {}
            _ if !builder.document.json.is_empty() => {
                return Err(builder.fault("a second document starts here, which kubectl would drop; put --- before it"));
            }
            event => {
                builder.document.line = builder.line;
                builder.node(event, 0, Place::Top)?;
            }
        }
    }
    Ok(Some(builder.document).filter(|document| !matches!(document.json.as_str(), "" | "null")))
}

#[derive(Clone, Copy, PartialEq)]
enum Place {
    Top,
    /// The value of the top-level key `items`.
    Items,
    Item,
    Below,
}

struct MapEntry<'a> {
    key: Cow<'a, str>,
    /// The range of the entry's value in the JSON written so far.
    value: Range<usize>,
    line: u32,
    merged: bool,
}

enum Anchored<'a> {
    Scalar(Scalar<'a>),
    Collection { json: String, height: usize, values: usize },
}

struct Builder<'a> {
    parser: Parser<'a, StrInput<'a>>,
    first_line: u32,
    /// The line of the latest event.
    line: u32,
    document: Document,
    /// The entries of every open map, innermost last.
    entries: Vec<MapEntry<'a>>,
    spare: String,
    anchors: HashMap<usize, Anchored<'a>>,
    /// The number of values in the current object: the document, or one of its items.
    values: usize,
    deepest: usize,
}

impl<'a> Builder<'a> {
    fn next(&mut self) -> Result<Event<'a>, Fault> {
        match self.parser.next_event() {
            Some(Ok((event, span))) => {
                self.line = self.line_in_file(span.start.line());
                Ok(event)
            }
            Some(Err(error)) => Err(self.syntax(&error)),
            None => Ok(Event::StreamEnd),
        }
    }

    fn line_in_file(&self, line: usize) -> u32 {
        self.first_line + line.saturating_sub(1) as u32
    }

    fn fault(&self, reason: &str) -> Fault {
        Fault::new(self.line, reason)
    }

    fn syntax(&self, error: &ScanError) -> Fault {
        let line = self.line_in_file(error.marker().line());
        let reason = match error.kind() {
            ErrorKind::RecursionLimitExceeded => return too_deep(line),
            // The parser's own message would quote the character, which may be part of a secret.
            ErrorKind::UnexpectedCharacter { .. } => "a value that starts with this character needs quotes".into(),
            _ => error.info(),
        };
        let fault =
            Fault::new(line, format!("this is not valid YAML at column {}: {reason}", error.marker().col() + 1));
        Fault {
            lacks_space_at: error.marker().byte_offset().filter(|_| *error.kind() == ErrorKind::CommentNotSeparated),
            ..fault
        }
    }

    /// Appends the node that starts with `event` and lies within `depth` collections.
    fn node(&mut self, event: Event<'a>, depth: usize, place: Place) -> Result<(), Fault> {
        let (anchor, is_map) = match event {
            Event::MappingStart(_, anchor, _) => (anchor, true),
            Event::SequenceStart(_, anchor, _) => (anchor, false),
            Event::Alias(anchor) => return self.alias(anchor, depth),
            event => {
                self.count(1, depth)?;
                return self.scalar(event)?.write_json(&mut self.document.json).map_err(|reason| self.fault(reason));
            }
        };
        let start = self.document.json.len();
        let values = self.values;
        let deepest = self.deepest;
        self.deepest = 0;
        self.count(1, depth + 1)?;
        if is_map { self.map(depth + 1, place) } else { self.list(depth + 1, place) }?;
        if anchor != 0 {
            self.charge(self.document.json.len() - start)?;
            let json = self.document.json[start..].to_owned();
            let height = self.deepest - depth;
            let values = self.values.saturating_sub(values);
            self.anchors.insert(anchor, Anchored::Collection { json, height, values });
        }
        self.deepest = self.deepest.max(deepest);
        Ok(())
    }

    fn scalar(&mut self, event: Event<'a>) -> Result<Scalar<'a>, Fault> {
        match event {
            Event::Scalar(text, style, anchor, tag) => {
                let scalar = Scalar::resolve(text, style, tag.as_deref()).map_err(|reason| self.fault(reason))?;
                if anchor != 0 {
                    self.charge(scalar.len() + size_of::<Anchored>())?;
                    self.anchors.insert(anchor, Anchored::Scalar(scalar.clone()));
                }
                Ok(scalar)
            }
            Event::Alias(anchor) => {
                let Some(Anchored::Scalar(scalar)) = self.anchors.get(&anchor) else {
                    return Err(self.fault(COLLECTION_AS_KEY));
                };
                let scalar = scalar.clone();
                self.charge(scalar.len())?;
                Ok(scalar)
            }
            _ => Err(self.fault(COLLECTION_AS_KEY)),
        }
    }

    fn alias(&mut self, anchor: usize, depth: usize) -> Result<(), Fault> {
        let start = self.document.json.len();
        let (values, height) = match self.anchors.get(&anchor) {
            None => return Err(self.fault("an alias refers to the value that contains it")),
            Some(Anchored::Scalar(scalar)) => {
                scalar.write_json(&mut self.document.json).map_err(|reason| self.fault(reason))?;
                (1, 0)
            }
            Some(Anchored::Collection { json, height, values }) => {
                self.document.json.push_str(json);
                (*values, *height)
            }
        };
        self.charge(self.document.json.len() - start)?;
        self.count(values, depth + height)
    }

    fn list(&mut self, depth: usize, place: Place) -> Result<(), Fault> {
        self.document.json.push('[');
        let start = self.document.json.len();
        loop {
            let event = self.next()?;
            if matches!(event, Event::SequenceEnd) {
                self.document.json.push(']');
                return Ok(());
            }
            if self.document.json.len() > start {
                self.document.json.push(',');
            }
            if place == Place::Items {
                if self.document.item_lines.len() >= limits::OBJECTS {
                    return Err(Fault::limit(self.line, "the list", format!("{} objects", limits::OBJECTS)));
                }
                self.values = 0;
                self.document.item_lines.push(self.line);
            }
            self.node(event, depth, if place == Place::Items { Place::Item } else { Place::Below })?;
        }
    }

    /// Writes the values as they arrive, then rewrites them with their keys, sorted by key.
    fn map(&mut self, depth: usize, place: Place) -> Result<(), Fault> {
        let start = self.document.json.len();
        let first = self.entries.len();
        loop {
            let event = self.next()?;
            if matches!(event, Event::MappingEnd) {
                break;
            }
            let line = self.line;
            if self.entries.len() == first {
                // A brace or an anchor may stand on an earlier line than the first key.
                match (place, self.document.item_lines.last_mut()) {
                    (Place::Top, _) => self.document.line = line,
                    (Place::Item, Some(item_line)) => *item_line = line,
                    _ => {}
                }
            }
            let merges = matches!(&event, Event::Scalar(text, style, _, tag) if text == "<<"
                && tag.as_ref().map_or(*style == ScalarStyle::Plain, |tag| tag.suffix() == "merge"));
            let key = self.scalar(event)?.into_key().map_err(|reason| self.fault(reason))?;
            let from = self.document.json.len();
            let event = self.next()?;
            self.node(event, depth, if place == Place::Top && key == "items" { Place::Items } else { Place::Below })?;
            if merges {
                self.merge(from, line)?;
            } else {
                self.entries.push(MapEntry { key, value: from..self.document.json.len(), line, merged: false });
            }
        }
        self.close_map(start, first, place);
        Ok(())
    }

    /// Replaces the value of a `<<`, written at `from`, with its entries. Of several maps, the first wins.
    fn merge(&mut self, from: usize, line: u32) -> Result<(), Fault> {
        let json = self.document.json.split_off(from);
        let json = if json.starts_with('[') { json } else { format!("[{json}]") };
        let maps: Vec<BTreeMap<String, &RawValue>> =
            serde_json::from_str(&json).map_err(|_| Fault::new(line, "<< takes a map or a list of maps"))?;
        for (key, value) in maps.into_iter().rev().flatten() {
            let from = self.document.json.len();
            self.document.json.push_str(value.get());
            self.entries.push(MapEntry { key: key.into(), value: from..self.document.json.len(), line, merged: true });
        }
        Ok(())
    }

    fn close_map(&mut self, start: usize, first: usize, place: Place) {
        let Self { document, entries, spare, .. } = self;
        entries[first..].sort_by(|a, b| a.key.cmp(&b.key));
        spare.clear();
        spare.push('{');
        for same in entries[first..].chunk_by(|a, b| a.key == b.key) {
            let Some((last, earlier)) = same.split_last() else { continue };
            if earlier.iter().any(|entry| !entry.merged) {
                let repeated = match place {
                    Place::Top => &mut document.repeated_at_top,
                    Place::Item => &mut document.repeated_in_item,
                    _ => &mut document.repeated_below,
                };
                let line = same.get(1).unwrap_or(last).line;
                *repeated = Some(repeated.map_or(line, |earliest| earliest.min(line)));
            }
            if spare.len() > 1 {
                spare.push(',');
            }
            write_string(spare, &last.key);
            spare.push(':');
            spare.push_str(&document.json[last.value.clone()]);
        }
        spare.push('}');
        entries.truncate(first);
        if place == Place::Top {
            std::mem::swap(&mut document.json, spare);
        } else {
            document.json.truncate(start);
            document.json.push_str(spare);
        }
    }

    fn count(&mut self, values: usize, depth: usize) -> Result<(), Fault> {
        self.values += values;
        self.deepest = self.deepest.max(depth);
        if depth > limits::NESTING {
            return Err(too_deep(self.line));
        }
        if self.values > limits::OBJECT_VALUES {
            let what = if self.document.copied > 0 { "with its aliases expanded, the object" } else { "the object" };
            return Err(Fault::limit(self.line, what, format!("{} values", limits::OBJECT_VALUES)));
        }
        Ok(())
    }

    fn charge(&mut self, bytes: usize) -> Result<(), Fault> {
        self.document.copied += bytes as u64;
        if self.document.copied > limits::DOCUMENT_ALIAS_BYTES {
            let limit = format!("{} in one document", limits::mebibytes(limits::DOCUMENT_ALIAS_BYTES));
            return Err(Fault::limit(self.line, "alias expansion", limit));
        }
        Ok(())
    }
}

fn too_deep(line: u32) -> Fault {
    Fault::limit(line, "nesting", format!("{} levels", limits::NESTING))
}
