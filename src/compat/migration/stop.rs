//! The edits that stop a document from writing and deleting, and the record by which they are taken back.

use super::marks::Marks;
use super::phase::Phase;
use crate::api::member::Hop;
use crate::model::roster::Description;
use crate::model::{Digest, Meta, ObjectId, Owner};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};

/// The annotation that holds a [`Record`], and the label that selects the documents which have one.
pub const STOPPED: &str = "espalier.dev/stopped";
const SKIP: &str = "argocd.argoproj.io/skip-reconcile";
/// With these, Argo CD deletes objects or runs hooks when an Application is deleted.
const FINALIZERS: [&str; 3] =
    ["resources-finalizer.argocd.", "pre-delete-finalizer.argocd.", "post-delete-finalizer.argocd."];

/// This is no valid `templatePatch`, and a set whose patch fails creates, changes and deletes nothing. It is
/// stored in the set, where `migrate --undo` looks for it, so it can never change.
const NO_PATCH: &str = "stopped by espalier migrate";

type Path = &'static [&'static str];

enum Edit {
    Flag,
    Text(&'static str),
    Remove,
    /// Adds [`STOPPED`] to a list.
    List,
    /// Sets [`NO_PATCH`] in a set whose template does not have the last word.
    Jam,
}

impl Edit {
    /// The value that a field which `was` so has in the stopped document.
    fn applied_to(&self, was: &Value, document: &Value) -> Value {
        match self {
            Self::Flag => true.into(),
            Self::Text(text) => (*text).into(),
            Self::Remove => Value::Null,
            Self::List => {
                let others = was.as_array().into_iter().flatten().filter(|it| *it != STOPPED);
                others.cloned().chain([STOPPED.into()]).collect()
            }
            Self::Jam if overrides_template(&document["spec"]) => NO_PATCH.into(),
            Self::Jam => was.clone(),
        }
    }
}

/// Whether the set has a patch, which may render to anything, or a generator's template has a field of the stop.
fn overrides_template(spec: &Value) -> bool {
    let generators = spec["generators"].as_array().into_iter().flatten().filter_map(Value::as_object);
    let fields: [Path; 3] =
        [&["metadata", "annotations", SKIP], &["metadata", "finalizers"], &["spec", "syncPolicy", "automated"]];
    let overrides = |generator: &Value| fields.iter().any(|path| !get(&generator["template"], path).is_null());
    spec["templatePatch"].as_str().is_some_and(|it| !it.is_empty())
        || generators.flat_map(|it| it.values()).any(overrides)
}

/// The first edit of a kind is the one that halts it.
fn edits(id: &ObjectId) -> &'static [(Path, Edit)] {
    match id.kind.as_str() {
        // The annotation keeps an Application out of the controller's queue, and does not take it out.
        "Application" => &[
            (&["metadata", "annotations", SKIP], Edit::Text("true")),
            (&["spec", "syncPolicy", "automated"], Edit::Remove),
        ],
        // A set cannot be suspended, and its controller may ignore the policy. So what it generates is stopped too.
        "ApplicationSet" => &[
            (&["spec", "template", "metadata", "annotations", SKIP], Edit::Text("true")),
            (&["spec", "template", "metadata", "finalizers"], Edit::Remove),
            (&["spec", "template", "spec", "syncPolicy", "automated"], Edit::Remove),
            (&["spec", "syncPolicy", "applicationsSync"], Edit::Text("create-only")),
            (&["spec", "syncPolicy", "preserveResourcesOnDeletion"], Edit::Flag),
            (&["spec", "preservedFields", "annotations"], Edit::List),
            (&["spec", "preservedFields", "labels"], Edit::List),
            (&["spec", "templatePatch"], Edit::Jam),
        ],
        _ => &[(&["spec", "suspend"], Edit::Flag)],
    }
}

/// What was done to a document, and for whom. It is stored, so fields are only ever added.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub root: Owner,
    /// Less than that of every document which this one applies or generates.
    pub depth: usize,
    /// The Sync that stands for the document. An ApplicationSet has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync: Option<Owner>,
    /// The way to that Sync's cluster, if the document is in another.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub cluster: Vec<Hop>,
    #[serde(default)]
    pub marks: Marks,
    #[serde(default)]
    pub before: Before,
    /// The set that generates the document.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub set: Option<ObjectId>,
    /// What the tree said of the Sync when the document was stopped.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub description: Option<Description>,
    /// For the root's document, the `Location::digests` of the root's source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub location: Option<[Digest; 2]>,
    /// If the document reads the root's source: a digest of its repository, and its ref unless it was a checkout.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub roots_source: Option<(Digest, Option<String>)>,
    /// The [`Self::key_of`] each object of a Helm release.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub objects: BTreeSet<String>,
    #[serde(default, skip_serializing_if = "Phase::is_first")]
    pub phase: Phase,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Before {
    /// The values of the fields that were changed. Null stands for none.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    fields: BTreeMap<String, Value>,
    /// The maps that were made to hold them.
    #[serde(skip_serializing_if = "BTreeSet::is_empty")]
    absent: BTreeSet<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    finalizers: Vec<String>,
}

impl Record {
    pub fn of(id: &ObjectId, live: &Meta) -> Result<Option<Self>, String> {
        let damaged =
            |_| format!("the annotation {STOPPED} of {id} is damaged; remove it, and resume the document by hand");
        live.annotation(STOPPED).map(serde_json::from_str).transpose().map_err(damaged)
    }

    /// Whether the document ran until it got this record.
    pub fn has_halted(&self, id: &ObjectId) -> bool {
        self.before.fields.contains_key(&edits(id)[0].0.join("."))
    }

    /// It is short, since an annotation must hold those of a whole chart.
    pub fn key_of(object: &ObjectId) -> String {
        Digest::of([&object.group, &object.kind, &object.namespace, &object.name]).short(12)
    }

    /// Records a generated Application as it is now, since its set's controller may be the first to stop it. With
    /// `is_set_stopped` that may have happened already.
    pub fn anticipate(&mut self, id: &ObjectId, mut document: Value, is_set_stopped: bool) {
        if is_set_stopped {
            set(&mut document, edits(id)[0].0, Value::Null);
        }
        self.halt(id, document);
    }

    /// The document, stopped and with this record. What an earlier stop has recorded stands.
    pub fn stop(mut self, id: &ObjectId, document: Value) -> Value {
        let document = self.halt(id, document);
        self.put_on(document)
    }

    pub fn put_on(&self, mut document: Value) -> Value {
        set(&mut document, &["metadata", "labels", STOPPED], self.root.label().into());
        set(&mut document, &["metadata", "annotations", STOPPED], json!(self).to_string().into());
        document
    }

    fn halt(&mut self, id: &ObjectId, mut document: Value) -> Value {
        let skipped = usize::from(is_halted(id, &document));
        for (path, edit) in &edits(id)[skipped..] {
            let was = get(&document, path).clone();
            let wanted = edit.applied_to(&was, &document);
            if was != wanted {
                let absent = (1..path.len()).map(|end| &path[..end]).filter(|it| get(&document, it).is_null());
                self.before.absent.extend(absent.map(|it| it.join(".")));
                self.before.fields.entry(path.join(".")).or_insert(was);
                set(&mut document, path, wanted);
            }
        }
        if id.kind == "Application" {
            let mut finalizers = finalizers_of(&document);
            let deleting = finalizers.extract_if(.., |it| FINALIZERS.iter().any(|start| it.starts_with(start)));
            let new: Vec<_> = deleting.filter(|it| !self.before.finalizers.contains(it)).collect();
            self.before.finalizers.extend(new);
            set_finalizers(&mut document, finalizers);
        }
        document
    }

    /// The document as it was. Whoever can edit it can write a record, so only the fields of a stop are restored.
    pub fn undo(&self, id: &ObjectId, mut document: Value) -> Value {
        for field in ["labels", "annotations"] {
            set(&mut document, &["metadata", field, STOPPED], Value::Null);
        }
        for (path, edit) in edits(id) {
            // What a parent has applied since is newer than the record.
            let is_as_stopped = |_: &&Value| edit.applied_to(get(&document, path), &document) == *get(&document, path);
            let Some(was) = self.before.fields.get(&path.join(".")).filter(is_as_stopped) else { continue };
            set(&mut document, path, was.clone());
            for parent in (1..path.len()).rev().map(|end| &path[..end]) {
                if self.before.absent.contains(&parent.join(".")) && *get(&document, parent) == json!({}) {
                    set(&mut document, parent, Value::Null);
                }
            }
        }
        let mut finalizers = finalizers_of(&document);
        finalizers.retain(|it| !self.before.finalizers.contains(it));
        set_finalizers(&mut document, [self.before.finalizers.clone(), finalizers].concat());
        document
    }
}

/// Whether its controller starts nothing more for the document.
pub fn is_halted(id: &ObjectId, document: &Value) -> bool {
    let switch = get(document, edits(id)[0].0);
    *switch == true || switch.as_str().is_some_and(|it| ["1", "t", "T", "true", "True", "TRUE"].contains(&it))
}

/// Whether the document's status says that its controller may be writing.
pub fn is_busy(id: &ObjectId, document: &Value) -> bool {
    let status = &document["status"];
    let condition = |name: &str| {
        status["conditions"].as_array().into_iter().flatten().find(|it| it["type"] == name).unwrap_or(&Value::Null)
    };
    let reconciling = condition("Reconciling");
    let has_failed = condition("Ready")["status"] == "False";
    let is_under_way = reconciling["status"] == "True" && reconciling["reason"] == "Progressing";
    let message = reconciling["message"].as_str().unwrap_or_default();
    match id.kind.as_str() {
        "Kustomization" => is_under_way && !has_failed && !message.starts_with("Running health checks"),
        // A rollback or an uninstall runs while the release is not ready.
        "HelmRelease" => is_under_way && (!has_failed || message.starts_with("Running")),
        "Application" => {
            let phase = &status["operationState"]["phase"];
            !document["operation"].is_null() || *phase == "Running" || *phase == "Terminating"
        }
        _ => false,
    }
}

fn finalizers_of(document: &Value) -> Vec<String> {
    serde_json::from_value(document["metadata"]["finalizers"].clone()).unwrap_or_default()
}

fn set_finalizers(document: &mut Value, finalizers: Vec<String>) {
    set(document, &["metadata", "finalizers"], json!((!finalizers.is_empty()).then_some(finalizers)));
}

fn get<'a>(value: &'a Value, path: &[&str]) -> &'a Value {
    path.iter().fold(value, |value, key| &value[key])
}

/// Null removes the field.
fn set(parent: &mut Value, path: &[&str], value: Value) {
    let Some((key, rest)) = path.split_first() else { return *parent = value };
    if !parent.is_object() && !value.is_null() {
        *parent = json!({});
    }
    let Some(fields) = parent.as_object_mut() else { return };
    match fields.get_mut(*key) {
        Some(_) if rest.is_empty() && value.is_null() => _ = fields.remove(*key),
        None if value.is_null() => {}
        _ => set(fields.entry(*key).or_insert(Value::Null), rest, value),
    }
}
