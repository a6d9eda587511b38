//! The settings of one object, crossed off as they are carried over, so that none can be dropped in silence.

use crate::model::id::split_api_version;
use crate::model::{ObjectId, Position};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::fmt;

/// An object of Flux or Argo CD.
pub struct Found {
    pub id: ObjectId,
    /// `None` for an object that was read from the cluster.
    pub position: Option<Position>,
    pub body: Value,
    /// Whether nothing says what its namespace is, so that `id` has its tool's usual one.
    pub is_namespace_guessed: bool,
}

impl Found {
    /// `namespace` is the default for an object that names none.
    pub fn new(body: Value, position: Option<Position>, namespace: Option<&str>) -> Self {
        let text = |pointer| body.pointer(pointer).and_then(Value::as_str).filter(|text| !text.is_empty());
        let (group, _) = split_api_version(text("/apiVersion").unwrap_or_default());
        let usual = if group == "argoproj.io" { "argocd" } else { "flux-system" };
        let namespace = text("/metadata/namespace").or(namespace);
        let id = ObjectId::new(
            group,
            text("/kind").unwrap_or_default(),
            namespace.unwrap_or(usual),
            text("/metadata/name").unwrap_or_default(),
        );
        Self { id, position, is_namespace_guessed: namespace.is_none(), body }
    }

    pub fn is_flux_kustomization(&self) -> bool {
        self.id.is("kustomize.toolkit.fluxcd.io", "Kustomization")
    }

    pub fn is_helm_release(&self) -> bool {
        self.id.is("helm.toolkit.fluxcd.io", "HelmRelease")
    }

    pub fn names_its_namespace(&self) -> bool {
        !is_empty(&self.body["metadata"]["namespace"])
    }

    /// Whether this is kustomize's own file, which gives no Sync but may change the objects that do.
    pub fn is_overlay(&self) -> bool {
        let name = self.position.as_ref().and_then(|position| position.file.rsplit('/').next());
        matches!(name, Some("kustomization.yaml" | "kustomization.yml" | "Kustomization"))
            && matches!(self.id.group.as_str(), "" | "kustomize.config.k8s.io")
    }

    /// A remark on the object as a whole.
    pub fn note(&self, message: impl Into<String>) -> Note {
        Note { object: self.id.to_string(), source: self.position.clone(), message: message.into(), ..Note::default() }
    }

    /// A remark on the setting at `path` of the spec, or on the whole object if that is empty.
    pub fn note_on(&self, path: &str, message: &str, blocking: bool) -> Note {
        let setting = if path.is_empty() { String::new() } else { format!("spec.{path}") };
        Note { setting, blocking, ..self.note(message) }
    }
}

/// Something that was not carried over. It names settings and never quotes their values, which may be secret.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Note {
    pub object: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<Position>,
    #[serde(skip_serializing_if = "String::is_empty")]
    pub setting: String,
    pub message: String,
    /// Whether losing the setting may change what the Sync writes or where, so that the Sync must only observe.
    pub blocking: bool,
    /// Whether it is only about how a source is reached or trusted, so that a render from a mirror may go on.
    #[serde(skip)]
    pub is_access: bool,
}

impl fmt::Display for Note {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some(position) = &self.source {
            write!(f, "{position}: ")?;
        }
        let setting = if self.setting.is_empty() { String::new() } else { format!(" {}", self.setting) };
        write!(f, "{}{setting}{}: {}", self.object, if self.blocking { " (blocking)" } else { "" }, self.message)
    }
}

/// Tracks which settings have been read. Paths are relative to `spec`, with dots between names and list indexes.
pub struct Settings<'a> {
    pub found: &'a Found,
    /// See `Choices::is_run`.
    pub is_run: bool,
    rest: Value,
    notes: Vec<Note>,
}

fn pointer(path: &str) -> String {
    format!("/{}", path.replace('.', "/"))
}

fn is_empty(value: &Value) -> bool {
    match value {
        Value::Object(fields) => fields.is_empty(),
        Value::Array(items) => items.is_empty(),
        value => value.is_null() || value == "",
    }
}

impl<'a> Settings<'a> {
    pub fn of(found: &'a Found) -> Self {
        Self::new(found, false)
    }

    pub fn new(found: &'a Found, is_run: bool) -> Self {
        Self { found, is_run, rest: found.body["spec"].clone(), notes: Vec::new() }
    }

    pub fn peek(&self, path: &str) -> &'a Value {
        self.found.body["spec"].pointer(&pointer(path)).unwrap_or(&Value::Null)
    }

    /// Reads a setting and crosses it off, unless `read` returns `None`.
    pub fn take<T>(&mut self, path: &str, read: impl FnOnce(&'a Value) -> Option<T>) -> Option<T> {
        let taken = read(Some(self.peek(path)).filter(|value| !is_empty(value))?)?;
        self.rest.pointer_mut(&pointer(path)).map(Value::take);
        Some(taken)
    }

    pub fn text(&mut self, path: &str) -> Option<&'a str> {
        self.take(path, Value::as_str)
    }

    pub fn flag(&mut self, path: &str) -> Option<bool> {
        self.take(path, Value::as_bool)
    }

    pub fn map(&mut self, path: &str) -> Option<&'a Map<String, Value>> {
        self.take(path, Value::as_object)
    }

    /// Reads a setting that has the same shape in a Sync. One with a field that the Sync lacks is not crossed off.
    pub fn parse<T: DeserializeOwned>(&mut self, path: &str) -> Option<T> {
        self.take(path, |value| T::deserialize(value).ok())
    }

    /// Reads a setting if it is one of `known`.
    pub fn choice(&mut self, path: &str, known: &[&str]) -> Option<&'a str> {
        self.take(path, |value| value.as_str().filter(|text| known.contains(text)))
    }

    pub fn has(&self, path: &str) -> bool {
        !is_empty(self.peek(path))
    }

    /// The paths of a list's items.
    pub fn items(&self, path: &str) -> Vec<String> {
        (0..self.peek(path).as_array().map_or(0, Vec::len)).map(|index| format!("{path}.{index}")).collect()
    }

    /// Crosses off a setting whose value asks for what espalier does anyway.
    pub fn accept(&mut self, path: &str, value: impl Into<Value>) {
        self.take(path, |found| (*found == value.into()).then_some(()));
    }

    /// Adds a non-blocking note if the setting has not been crossed off. For settings whose loss changes no object.
    pub fn waive(&mut self, path: &str, message: &str) {
        let is_there = self.remove(path);
        self.notes.extend(is_there.then(|| self.found.note_on(path, message, false)));
    }

    /// Adds a blocking note if the setting has not been crossed off. For settings that the Sync cannot do without.
    pub fn refuse(&mut self, path: &str, message: &str) {
        let is_there = self.remove(path);
        self.notes.extend(is_there.then(|| self.found.note_on(path, message, true)));
    }

    /// Like `waive`, for a switch that is harmless when it is off.
    pub fn waive_if_on(&mut self, path: &str, message: &str) {
        self.accept(path, false);
        self.waive(path, message);
    }

    /// Like `refuse`, for a switch that is harmless when it is off.
    pub fn refuse_if_on(&mut self, path: &str, message: &str) {
        self.accept(path, false);
        self.refuse(path, message);
    }

    pub fn remark(&mut self, path: &str, message: &str) {
        self.notes.push(self.found.note_on(path, message, false));
    }

    pub fn block(&mut self, path: &str, message: &str) {
        self.notes.push(self.found.note_on(path, message, true));
    }

    /// For a difference that shows only after a failure or at a takeover. A person should weigh it before adopting.
    pub fn block_import(&mut self, path: &str, message: &str) {
        self.notes.push(self.found.note_on(path, message, !self.is_run));
    }

    /// Marks the notes that `read` adds as being about access only.
    pub fn about_access<T>(&mut self, read: impl FnOnce(&mut Self) -> T) -> T {
        let start = self.notes.len();
        let result = read(self);
        self.notes[start..].iter_mut().for_each(|note| note.is_access = true);
        result
    }

    /// Crosses off a setting that has no effect in its own tool either.
    pub fn discard(&mut self, path: &str) {
        self.remove(path);
    }

    fn remove(&mut self, path: &str) -> bool {
        self.rest.pointer_mut(&pointer(path)).map(Value::take).is_some_and(|value| !is_empty(&value))
    }

    /// The notes so far, and one for each setting that nothing has read.
    pub fn finish(mut self) -> Vec<Note> {
        let mut left = Vec::new();
        for (name, rest) in self.rest.as_object().into_iter().flatten() {
            leftovers(name.clone(), rest, &self.found.body["spec"][name], &mut left);
        }
        let unknown = match self.is_run {
            true => "espalier does not know this field or its value; correct it or remove it",
            false => "has no counterpart",
        };
        left.iter().for_each(|path| self.block(path, unknown));
        let annotations = self.found.body["metadata"]["annotations"].as_object().into_iter().flatten();
        let is_setting = |name: &&String| {
            let is_a_record =
                ["/tracking-id", "/requestedAt", "/refresh", "/skip-reconcile"].iter().any(|end| name.ends_with(end));
            (name.contains("argoproj.io") || name.contains("fluxcd.io")) && !is_a_record
        };
        for name in annotations.map(|(name, _)| name).filter(is_setting) {
            self.notes.push(Note { setting: format!("annotation {name}"), ..self.found.note("has no counterpart") });
        }
        self.notes
    }
}

/// Collects the shortest paths under which nothing has been crossed off.
fn leftovers(path: String, rest: &Value, original: &Value, left: &mut Vec<String>) {
    match rest {
        _ if is_empty(rest) => {}
        Value::Object(fields) if fields.values().all(is_empty) => {}
        _ if rest == original => left.push(path),
        Value::Object(fields) => {
            fields.iter().for_each(|(name, rest)| leftovers(format!("{path}.{name}"), rest, &original[name], left));
        }
        Value::Array(items) => (items.iter().enumerate())
            .for_each(|(index, rest)| leftovers(format!("{path}.{index}"), rest, &original[index], left)),
        _ => {}
    }
}
