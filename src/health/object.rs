//! Reading fields of an object of any shape. A field that is absent or of another type reads as empty.

use crate::model::id::split_api_version;
use crate::model::{GroupKind, Verdict};
use serde_json::Value;
use std::fmt;

/// An object, or a part of one. Paths are field names joined by dots.
#[derive(Clone, Copy)]
pub struct Object<'a>(pub &'a Value);

impl<'a> Object<'a> {
    pub fn get(self, path: &str) -> &'a Value {
        path.split('.').fold(self.0, |value, name| &value[name])
    }

    pub fn text(self, path: &str) -> &'a str {
        self.get(path).as_str().unwrap_or_default()
    }

    /// Some operators write numbers as strings.
    pub fn number(self, path: &str) -> Option<i64> {
        let value = self.get(path);
        value.as_i64().or_else(|| value.as_str()?.parse().ok())
    }

    /// Controllers leave out a count of zero.
    pub fn count(self, path: &str) -> i64 {
        self.number(path).unwrap_or(0)
    }

    /// A boolean, or one written as a string.
    pub fn flag(self, path: &str) -> Option<bool> {
        let value = self.get(path);
        value.as_bool().or_else(|| value.as_str()?.to_ascii_lowercase().parse().ok())
    }

    pub fn is_set(self, path: &str) -> bool {
        self.flag(path) == Some(true)
    }

    pub fn items(self, path: &str) -> impl DoubleEndedIterator<Item = Self> + use<'a> {
        self.get(path).as_array().into_iter().flatten().map(Object)
    }

    pub fn fields(self, path: &str) -> impl Iterator<Item = (&'a str, &'a Value)> + use<'a> {
        self.get(path).as_object().into_iter().flatten().map(|(name, value)| (name.as_str(), value))
    }

    pub fn annotation(self, name: &str) -> Option<&'a str> {
        self.get("metadata.annotations")[name].as_str()
    }

    pub fn group_kind(self) -> GroupKind {
        GroupKind::new(split_api_version(self.text("apiVersion")).0, self.text("kind"))
    }

    pub fn has_status(self) -> bool {
        self.fields("status").next().is_some() || !self.text("status").is_empty()
    }

    pub fn replicas(self) -> i64 {
        self.number("spec.replicas").unwrap_or(1)
    }

    pub fn conditions(self) -> impl DoubleEndedIterator<Item = Condition<'a>> {
        self.items("status.conditions").map(Condition::new)
    }

    pub fn condition(self, name: &str) -> Option<Condition<'a>> {
        self.conditions().rfind(|condition| condition.name == name)
    }

    /// The condition, if it has this status.
    pub fn condition_is(self, name: &str, status: bool) -> Option<Condition<'a>> {
        self.condition(name).filter(|condition| condition.status == Some(status))
    }

    /// Progressing, if the status says that it describes an earlier generation.
    pub fn stale(self) -> Option<Verdict> {
        self.behind(self.number("status.observedGeneration")?)
    }

    /// As `stale`, for controllers that always record the generation.
    pub fn unobserved(self) -> Option<Verdict> {
        match self.has_status() {
            true => self.behind(self.count("status.observedGeneration")),
            false => Some(Verdict::new(crate::model::Health::Progressing, NO_STATUS)),
        }
    }

    pub fn behind(self, observed: i64) -> Option<Verdict> {
        let generation = self.count("metadata.generation");
        (observed < generation).then(|| {
            Verdict::new(
                crate::model::Health::Progressing,
                format!("waiting for its controller to observe generation {generation}"),
            )
        })
    }
}

pub const NO_STATUS: &str = "waiting for its controller to write a status";

#[derive(Clone, Copy)]
pub struct Condition<'a> {
    pub name: &'a str,
    /// `None` for `Unknown`, and for any other word.
    pub status: Option<bool>,
    pub reason: &'a str,
    pub message: &'a str,
    pub fields: Object<'a>,
}

impl<'a> Condition<'a> {
    pub fn new(fields: Object<'a>) -> Self {
        let name = fields.text("type");
        let reason = fields.text("reason");
        let message = fields.text("message");
        Self { name, status: fields.flag("status"), reason, message, fields }
    }

    /// The condition's `observedGeneration`. Returns `None` if it is missing or zero, which means untracked.
    pub fn generation(self) -> Option<i64> {
        self.fields.number("observedGeneration").filter(|generation| *generation > 0)
    }

    /// When the condition was last written, as far as it says. Times in this format sort as text.
    pub fn time(self) -> &'a str {
        self.fields.text("lastUpdateTime").max(self.fields.text("lastTransitionTime"))
    }

    /// Progressing, if the condition describes an earlier generation of `object`.
    pub fn outdated(self, object: Object) -> Option<Verdict> {
        object.behind(self.generation()?)
    }
}

impl fmt::Display for Condition<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.name.is_empty() { "its condition" } else { self.name })?;
        match (self.status, self.fields.text("status")) {
            (Some(true), _) => f.write_str(" is True")?,
            (Some(false), _) => f.write_str(" is False")?,
            (None, "") => {}
            (None, word) => write!(f, " is {word}")?,
        }
        if !self.reason.is_empty() {
            write!(f, " ({})", self.reason)?;
        }
        f.write_str(&detail(self.message))
    }
}

/// A controller's message as the tail of a reason.
pub fn detail(message: &str) -> String {
    if message.is_empty() { String::new() } else { format!(": {message}") }
}
