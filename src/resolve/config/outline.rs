//! Where each field of a config file is written. Values come from the manifest reader, which keeps no such places.

use granit_parser::{Event, Parser};
use std::collections::{HashMap, HashSet};

#[derive(Default)]
pub struct Outline {
    /// The lines of a field such as `spec.windows[0].kind`, in all the documents, rising.
    lines: HashMap<String, Vec<u32>>,
    /// The first line of each document.
    starts: Vec<u32>,
    repeated: Option<(u32, String)>,
}

/// A map or list that has not ended yet.
struct Open {
    field: String,
    is_map: bool,
    /// Items, or keys and values, so far.
    seen: usize,
    key: String,
    keys: HashSet<String>,
}

impl Outline {
    /// Covers as much of `text` as is YAML.
    pub fn of(text: &str) -> Self {
        let mut outline = Self::default();
        let mut open = Vec::<Open>::new();
        let options = granit_parser::options! { emit_comments: false };
        let mut parser = Parser::new_from_str_with_options(text.trim_start_matches('\u{feff}'), options);
        while let Some(Ok((event, span))) = parser.next_event() {
            let line = span.start.line() as u32;
            match &event {
                Event::Scalar(text, ..) => drop(outline.enter(open.last_mut(), text, line)),
                Event::Alias(_) => drop(outline.enter(open.last_mut(), "", line)),
                Event::MappingStart(..) | Event::SequenceStart(..) => {
                    let field = outline.enter(open.last_mut(), "", line);
                    let is_map = matches!(event, Event::MappingStart(..));
                    open.push(Open { field, is_map, seen: 0, key: String::new(), keys: HashSet::new() });
                }
                Event::MappingEnd | Event::SequenceEnd => drop(open.pop()),
                Event::StreamEnd => break,
                _ => {}
            }
        }
        outline
    }

    /// Takes in the next node of `parent`, and gives the field that it belongs to.
    fn enter(&mut self, parent: Option<&mut Open>, text: &str, line: u32) -> String {
        let Some(parent) = parent else {
            self.starts.push(line);
            return String::new();
        };
        let is_key = parent.is_map && parent.seen % 2 == 0;
        if is_key {
            parent.key = text.into();
            // Helm values may repeat a key, since Helm lets the later one win.
            let may_repeat = text == "<<" || text.is_empty() || parent.field.contains("helm.values");
            if !parent.keys.insert(text.into()) && !may_repeat {
                self.repeated.get_or_insert((line, text.into()));
            }
        }
        let field = match (parent.is_map, parent.field.as_str()) {
            (true, "") => parent.key.clone(),
            (true, field) => format!("{field}.{}", parent.key),
            (false, field) => format!("{field}[{}]", parent.seen),
        };
        if is_key || !parent.is_map {
            self.lines.entry(field.clone()).or_default().push(line);
        }
        parent.seen += 1;
        field
    }

    /// The first key that is given twice in one map. A forgotten `---` would otherwise drop a Sync in silence.
    pub fn repeated(&self) -> Option<(u32, &str)> {
        self.repeated.as_ref().map(|(line, key)| (*line, key.as_str()))
    }

    /// The line of `field`, or else of what should hold it, in the document whose first key is at `start`.
    pub fn line(&self, start: u32, mut field: &str) -> Option<u32> {
        let end = self.starts.iter().copied().find(|line| *line > start).unwrap_or(u32::MAX);
        loop {
            if let Some(line) = self.lines.get(field).into_iter().flatten().find(|line| (start..end).contains(line)) {
                return Some(*line);
            }
            field = field.rsplit_once(['.', '['])?.0;
        }
    }
}
