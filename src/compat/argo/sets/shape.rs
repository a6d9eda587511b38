//! Every field that a set may have. All are checked first, so that a generator is refused even if it would never run.

use super::context::{entries, items, refusal, text};
use crate::model::SyncError;
use serde_json::Value;

const KINDS: [&str; 5] = ["list", "clusters", "git", "matrix", "merge"];

enum Shape {
    Text,
    Flag,
    /// Checked by whatever reads it, or without effect.
    Any,
    OneOf(&'static [&'static str]),
    List(&'static Shape),
    Map(&'static Shape),
    Fields(&'static [(&'static str, Shape)]),
    Refused(&'static str),
}

use Shape::{Any, Fields, Flag, List, Map, OneOf, Refused, Text};

const TEXTS: Shape = List(&Text);
const LABELS: Shape = Map(&Text);
const METADATA: Shape =
    Fields(&[("name", Text), ("namespace", Text), ("labels", LABELS), ("annotations", LABELS), ("finalizers", TEXTS)]);
const TEMPLATE: Shape = Fields(&[("metadata", METADATA), ("spec", Map(&Any))]);
const PATCH: Shape = Fields(&[("apiVersion", Text), ("kind", Text), ("metadata", METADATA), ("spec", Map(&Any))]);
const SELECTOR: Shape = Fields(&[
    ("matchLabels", LABELS),
    (
        "matchExpressions",
        List(&Fields(&[
            ("key", Text),
            ("operator", OneOf(&["In", "NotIn", "Exists", "DoesNotExist"])),
            ("values", TEXTS),
        ])),
    ),
]);
const PATHS: Shape = List(&Fields(&[("path", Text), ("exclude", Flag)]));
const GIT: Shape = Fields(&[
    ("repoURL", Text),
    ("revision", Text),
    ("directories", PATHS),
    ("files", PATHS),
    ("pathParamPrefix", Text),
    ("values", LABELS),
    ("template", TEMPLATE),
    // The set is generated again with each pass of its parent.
    ("requeueAfterSeconds", Any),
]);
const NOT_RUN: Shape = Refused("is a generator that espalier does not run; use list, clusters, git, matrix or merge");
const GENERATOR: Shape = Fields(&[
    ("list", Fields(&[("elements", List(&Map(&Any))), ("elementsYaml", Text), ("template", TEMPLATE)])),
    ("clusters", Fields(&[("selector", SELECTOR), ("values", LABELS), ("flatList", Flag), ("template", TEMPLATE)])),
    ("git", GIT),
    ("matrix", Fields(&[("generators", List(&Any)), ("template", TEMPLATE)])),
    ("merge", Fields(&[("generators", List(&Any)), ("mergeKeys", TEXTS), ("template", TEMPLATE)])),
    ("selector", SELECTOR),
    ("scmProvider", NOT_RUN),
    ("pullRequest", NOT_RUN),
    ("clusterDecisionResource", NOT_RUN),
    ("plugin", NOT_RUN),
]);
const STEP: Shape = Fields(&[
    ("matchExpressions", List(&Fields(&[("key", Text), ("operator", OneOf(&["In", "NotIn"])), ("values", TEXTS)]))),
    ("maxUpdate", Any),
]);
const STRATEGY: Shape = Fields(&[
    ("type", OneOf(&["AllAtOnce", "RollingSync", ""])),
    ("rollingSync", Fields(&[("steps", List(&STEP))])),
    // What is no longer generated is held, so people choose the order.
    ("deletionOrder", OneOf(&["AllAtOnce", "Reverse", ""])),
]);
const SPEC: Shape = Fields(&[
    ("generators", List(&Any)),
    ("template", TEMPLATE),
    ("templatePatch", Text),
    ("goTemplate", Flag),
    ("goTemplateOptions", TEXTS),
    ("syncPolicy", Fields(&[("preserveResourcesOnDeletion", Flag), ("applicationsSync", Text)])),
    ("strategy", STRATEGY),
    // Argo CD applies nested selectors whatever this says.
    ("applyNestedSelectors", Flag),
    // These two spare edits to a live Application, and there is none.
    ("preservedFields", Fields(&[("annotations", TEXTS), ("labels", TEXTS)])),
    (
        "ignoreApplicationDifferences",
        List(&Fields(&[("name", Text), ("jsonPointers", TEXTS), ("jqPathExpressions", TEXTS)])),
    ),
]);

pub fn check_set(spec: &Value) -> Result<(), SyncError> {
    check(spec, &SPEC, "spec")?;
    if let Some(field) = ["generators", "template"].into_iter().find(|field| spec[field].is_null()) {
        return Err(refusal(&format!("spec.{field}"), "is missing; add it"));
    }
    check_generators(spec, "spec", 0)
}

/// `patch` is what `templatePatch` gave.
pub fn check_patch(patch: &Value) -> Result<(), SyncError> {
    check(patch, &PATCH, "spec.templatePatch")
}

/// The generators in one entry of a list of generators.
pub fn kinds_in(entry: &Value) -> impl Iterator<Item = &'static str> {
    KINDS.into_iter().filter(|kind| !entry[kind].is_null())
}

fn check_generators(parent: &Value, field: &str, depth: usize) -> Result<(), SyncError> {
    for (index, entry) in items(&parent["generators"]).iter().enumerate() {
        let field = format!("{field}.generators.{index}");
        check(entry, &GENERATOR, &field)?;
        match kinds_in(entry).count() {
            0 => return Err(refusal(&field, "has no generator; write one such as clusters: {}")),
            2.. if depth > 0 => return Err(refusal(&field, "has several generators; give each an item of its own")),
            _ => {}
        }
        for kind in kinds_in(entry) {
            let generator = &entry[kind];
            let field = format!("{field}.{kind}");
            let length = |list: &str| items(&generator[list]).len();
            let why = match kind {
                "git" if text(&generator["repoURL"]).is_empty() => "has no repoURL; add one",
                "git" if length("directories") + length("files") == 0 => "has no directories or files; add one",
                "matrix" | "merge" if depth == 2 => "is nested too deeply; matrix and merge nest only once",
                "matrix" if length("generators") != 2 => "must have exactly two generators",
                "merge" if length("generators") < 2 => "must have two generators or more",
                "merge" if length("mergeKeys") == 0 => "has no mergeKeys; add one",
                _ => {
                    check_generators(generator, &field, depth + 1)?;
                    continue;
                }
            };
            return Err(refusal(&field, why));
        }
    }
    Ok(())
}

fn check(value: &Value, shape: &Shape, field: &str) -> Result<(), SyncError> {
    let why = match (shape, value) {
        // The API server drops a null.
        (Any, _) | (_, Value::Null) | (Text, Value::String(_)) | (Flag, Value::Bool(_)) => return Ok(()),
        (OneOf(words), Value::String(word)) if words.contains(&word.as_str()) => return Ok(()),
        (List(item), Value::Array(items)) => {
            return items.iter().enumerate().try_for_each(|(index, it)| check(it, item, &format!("{field}.{index}")));
        }
        (Map(item), Value::Object(_)) => {
            return entries(value).try_for_each(|(name, it)| check(it, item, &format!("{field}.{name}")));
        }
        (Fields(known), Value::Object(_)) => {
            const UNKNOWN: &Shape = &Refused("is not a field that espalier knows; check its spelling, or remove it");
            return entries(value).try_for_each(|(name, it)| {
                let shape = known.iter().find(|(known, _)| known == name).map_or(UNKNOWN, |(_, shape)| shape);
                check(it, shape, &format!("{field}.{name}"))
            });
        }
        (Text, _) => "must be a string; put it in quotes",
        (Flag, _) => "must be true or false",
        (OneOf(words), _) => &format!("must be one of {}", words.join(", ").trim_end_matches(", ")),
        (List(_), _) => "must be a list",
        (Map(_) | Fields(_), _) => "must be a map",
        (Refused(why), _) => why,
    };
    Err(refusal(field, why))
}
