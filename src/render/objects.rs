//! Finds the objects among a file's documents, and refuses what would make kubectl lose one.

use super::{Part, ciphertext};
use crate::model::yaml::{self, Document, Fault};
use crate::model::{Code, Manifest, Position, SyncError, limits};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;

/// The top-level fields that say what a document is.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Head<'a> {
    api_version: Option<Value>,
    kind: Option<Value>,
    #[serde(borrow)]
    metadata: Option<&'a RawValue>,
    #[serde(borrow)]
    items: Option<&'a RawValue>,
    #[serde(borrow)]
    sops: Option<&'a RawValue>,
}

impl<'a> Head<'a> {
    /// Returns an empty `Head` unless `json` is a map.
    fn of(json: &'a str) -> Self {
        if json.starts_with('{') { serde_json::from_str(json).unwrap_or_default() } else { Self::default() }
    }

    fn is_object(&self) -> bool {
        self.api_version.is_some() || self.kind.is_some() || self.metadata.is_some()
    }

    fn is_encrypted(&self) -> bool {
        self.sops.is_some_and(|sops| sops.get().contains("\"mac\":"))
    }
}

/// Why reading stopped.
pub enum Stop {
    Unreadable(Fault),
    Refused(SyncError),
    /// The document at this position has to be decrypted first.
    Encrypted(Position),
}

impl From<Fault> for Stop {
    fn from(fault: Fault) -> Self {
        Self::Unreadable(fault)
    }
}

impl Stop {
    pub fn into_problem(self, locate: impl Fn(u32) -> Position) -> SyncError {
        match self {
            Self::Unreadable(fault) => {
                let position = locate(fault.line);
                fault.at(&position)
            }
            Self::Refused(problem) => problem,
            Self::Encrypted(position) => ciphertext::needs_keys(position),
        }
    }
}

/// Reads the objects in `bytes`. `locate` maps a line number to its position in the source.
pub fn read(bytes: &[u8], locate: &dyn Fn(u32) -> Position) -> Result<Part, Stop> {
    read_with(bytes, Reader { part: Part::default(), locate, is_helms: false })
}

/// Like `read`, for Helm's output: allows repeated top-level keys, and rejects documents that are not objects.
pub fn read_as_helm(bytes: &[u8], locate: &dyn Fn(u32) -> Position) -> Result<Part, Stop> {
    read_with(bytes, Reader { part: Part::default(), locate, is_helms: true })
}

fn read_with(bytes: &[u8], mut reader: Reader<'_>) -> Result<Part, Stop> {
    yaml::each_document(bytes, |document| reader.document(&document))?;
    reader.part.manifests.shrink_to_fit();
    Ok(reader.part)
}

struct Reader<'a> {
    part: Part,
    locate: &'a dyn Fn(u32) -> Position,
    is_helms: bool,
}

impl Reader<'_> {
    fn document(&mut self, document: &Document) -> Result<(), Stop> {
        let Document { line, json, .. } = document;
        self.part.copied += document.copied;
        let head = Head::of(json);
        if !head.is_object() && self.is_helms {
            return Err(self.refuse(*line, "it renders a document that has no apiVersion and no kind; add them"));
        }
        if !head.is_object() {
            return self.pass_over(json, &head, *line);
        }
        if head.is_encrypted() {
            return Err(Stop::Encrypted((self.locate)(*line)));
        }
        if let Some(line) = document.repeated_at_top.filter(|_| !self.is_helms) {
            return Err(self.refuse(line, yaml::REPEATED_AT_TOP));
        }
        if let Some(line) = document.repeated_below.or(document.repeated_at_top) {
            let position = (self.locate)(line);
            self.part.warnings.push(format!("{position}: a key is given twice, and only its last value counts"));
        }
        let (api_version, kind) = self.type_of(&head, *line)?;
        match (kind.strip_suffix("List"), head.items) {
            (Some(item_kind), Some(items)) => self.items(document, items, api_version, item_kind),
            (Some(_), None) if kind == "List" || has_null_items(json) => Ok(()),
            (None, Some(_)) => Err(self.refuse(
                *line,
                "the object has top-level items, so kubectl would take it for a list and drop it; \
                 use kind: List, or move items under spec",
            )),
            (_, None) => self.keep(json, kind, *line),
        }
    }

    fn pass_over(&mut self, json: &str, head: &Head, line: u32) -> Result<(), Stop> {
        let holds_objects = |list: &str| {
            let items: Vec<&RawValue> = serde_json::from_str(list).unwrap_or_default();
            items.iter().map(|item| Head::of(item.get())).any(|head| head.api_version.is_some() && head.kind.is_some())
        };
        if !json.starts_with(['{', '[']) {
            return Err(self.refuse(
                line,
                "the document is a single value, not an object; fix it or list the file in .sourceignore",
            ));
        }
        if holds_objects(head.items.map_or(json, RawValue::get)) {
            return Err(self
                .refuse(line, "the objects are in a bare list; separate them with --- or wrap them in a kind: List"));
        }
        self.make_room(line)?;
        self.part.skipped.push((self.locate)(line));
        Ok(())
    }

    fn items(&mut self, list: &Document, items: &RawValue, api_version: &str, item_kind: &str) -> Result<(), Stop> {
        if let Some(line) = list.repeated_in_item {
            return Err(
                self.refuse(line, "a key of the item is repeated; if another item starts here, put - before it")
            );
        }
        let items: Vec<&RawValue> =
            serde_json::from_str(items.get()).map_err(|_| self.refuse(list.line, "items must be a list of objects"))?;
        for (index, item) in items.into_iter().map(RawValue::get).enumerate() {
            let line = list.item_lines.get(index).copied().unwrap_or(list.line);
            let head = Head::of(item);
            if head.items.is_some() {
                return Err(self.refuse(line, "a list is nested in a list; move its items up"));
            }
            if head.api_version.is_none() && head.kind.is_none() && head.is_object() && !item_kind.is_empty() {
                let mut object: serde_json::Map<String, Value> = serde_json::from_str(item).unwrap_or_default();
                object.extend([("apiVersion".into(), api_version.into()), ("kind".into(), item_kind.into())]);
                self.keep(&Value::Object(object).to_string(), item_kind, line)?;
            } else {
                self.keep(item, self.type_of(&head, line)?.1, line)?;
            }
        }
        Ok(())
    }

    fn type_of<'h>(&self, head: &'h Head, line: u32) -> Result<(&'h str, &'h str), Stop> {
        let text = |name: &str, field: &'h Option<Value>| match field {
            Some(Value::String(text)) if !text.is_empty() => Ok(text.as_str()),
            Some(Value::String(_)) | None => Err(self.refuse(
                line,
                &format!("the object has no {name}; add it, or list the file in .sourceignore if it is no manifest"),
            )),
            Some(_) => Err(self.refuse(line, &format!("{name} must be a string"))),
        };
        Ok((text("apiVersion", &head.api_version)?, text("kind", &head.kind)?))
    }

    fn keep(&mut self, json: &str, kind: &str, line: u32) -> Result<(), Stop> {
        if ciphertext::is_in_object(json, kind) {
            return Err(self.refuse(
                line,
                "the object holds SOPS ciphertext that cannot be decrypted here; \
                 encrypt the whole manifest, values file or generator input with sops instead",
            ));
        }
        self.make_room(line)?;
        self.part.manifests.push(Manifest::from_json(json, (self.locate)(line)));
        Ok(())
    }

    fn make_room(&self, line: u32) -> Result<(), Stop> {
        if self.part.manifests.len() + self.part.skipped.len() < limits::OBJECTS {
            return Ok(());
        }
        Err(Stop::Refused(limits::exceeded((self.locate)(line), format!("{} objects", limits::OBJECTS))))
    }

    fn refuse(&self, line: u32, reason: &str) -> Stop {
        Stop::Refused(SyncError::new(Code::Manifest, format!("{}: {reason}", (self.locate)(line))))
    }
}

fn has_null_items(json: &str) -> bool {
    serde_json::from_str::<Value>(json).is_ok_and(|object| object.get("items").is_some())
}
