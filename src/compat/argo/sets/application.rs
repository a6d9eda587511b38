//! Makes Applications of a template and rows.

use super::context::{Context, entries, items, refusal, text};
use super::{dialect, shape};
use crate::model::{SyncError, yaml};
use serde_json::{Value, json};
use std::collections::HashSet;

const FINALIZER: &str = "resources-finalizer.argocd.argoproj.io";
const PATCH: &str = "spec.templatePatch";

/// A generator's own template, with all that it leaves empty taken from the set's.
pub fn template(own: &Value, of_set: &Value) -> Value {
    match own {
        Value::Object(fields) if !fields.is_empty() && of_set.is_object() => {
            let mut merged = of_set.clone();
            for (name, value) in fields {
                // To Argo CD a chart's values are one opaque field.
                let is_whole = name == "valuesObject" && value.is_object();
                merged[name] = if is_whole { value.clone() } else { template(value, &of_set[name]) };
            }
            merged
        }
        _ if of_set.is_null() => own.clone(),
        _ if [json!(null), json!(""), json!(false), json!(0), json!([]), json!({})].contains(own) => of_set.clone(),
        _ => own.clone(),
    }
}

/// Each draft is a template and its row.
pub fn from_drafts(context: &Context, mut drafts: Vec<(Value, Value)>) -> Result<Vec<Value>, SyncError> {
    let spec = context.spec();
    // The set's namespace wins, so whatever this is need not render.
    for (template, _) in &mut drafts {
        template["metadata"]["namespace"] = Value::Null;
    }
    let pairs: Vec<_> = drafts.iter().map(|(template, row)| (template, row)).collect();
    let mut applications = dialect::fill(context, &pairs, "spec.template")?;
    let patch = text(&spec["templatePatch"]);
    context.spend_bytes(patch.len().saturating_mul(drafts.len()))?;
    let patches =
        dialect::render(context, &drafts.iter().map(|(_, row)| (patch, vec![row])).collect::<Vec<_>>(), PATCH)?;

    let mut names = HashSet::new();
    for (index, (application, patch)) in applications.iter_mut().zip(patches).enumerate() {
        // Argo CD adds it while filling in the template, which it skips for an empty row.
        let deletes = spec["syncPolicy"]["preserveResourcesOnDeletion"] != true && drafts[index].1 != json!({});
        if deletes && items(&application["metadata"]["finalizers"]).is_empty() {
            application["metadata"]["finalizers"] = json!([FINALIZER]);
        }
        apply_patch(application, &patch)?;
        application["apiVersion"] = "argoproj.io/v1alpha1".into();
        application["kind"] = "Application".into();
        application["metadata"]["namespace"] = context.set.id.namespace.as_str().into();

        let field = "spec.template.metadata.name";
        let name = text(&application["metadata"]["name"]);
        if let Some(why) = fault_in(name) {
            return Err(refusal(field, &format!("gives no valid name for Application number {}: {why}", index + 1)));
        }
        if !names.insert(name.to_owned()) {
            return Err(refusal(field, &format!("gives the name {name} twice; add a parameter that differs")));
        }
    }
    Ok(applications)
}

/// It does not quote the name, which may be any parameter.
fn fault_in(name: &str) -> Option<&'static str> {
    let is_word = |word: &str| {
        let is_plain = word.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
        is_plain && !word.is_empty() && !word.starts_with('-') && !word.ends_with('-')
    };
    match name {
        "" => Some("it is empty"),
        _ if name.contains("{{.") || name.contains("{{ .") => {
            Some("a parameter with a leading dot needs goTemplate: true")
        }
        _ if name.contains("{{") || name.contains("<no value>") => Some("it has a parameter that the generator lacks"),
        _ if name.len() > 253 => Some("it is longer than 253 characters"),
        _ if !name.split('.').all(is_word) => Some("use lower-case letters and digits, with - or . between them"),
        _ => None,
    }
}

/// A strategic merge patch, in which only the finalizers are a list that is merged. It cannot change the project.
fn apply_patch(application: &mut Value, patch: &str) -> Result<(), SyncError> {
    let documents = yaml::values(patch.as_bytes()).map_err(|fault| fault.in_file(PATCH))?;
    let Some((_, mut patch)) = documents.into_iter().next() else { return Ok(()) };
    shape::check_patch(&patch)?;
    if let Some(Value::Array(added)) = patch.pointer_mut("/metadata/finalizers") {
        let had = items(&application["metadata"]["finalizers"]).iter().filter(|it| !added.contains(it));
        added.extend(had.cloned().collect::<Vec<_>>());
    }
    let project = application["spec"]["project"].clone();
    merge(application, &patch)?;
    application["spec"]["project"] = project;
    Ok(())
}

fn merge(target: &mut Value, patch: &Value) -> Result<(), SyncError> {
    if !patch.is_object() {
        *target = patch.clone();
        return Ok(());
    }
    if !target.is_object() {
        *target = json!({});
    }
    for (name, value) in entries(patch) {
        if ["$patch", "$retainKeys", "$setElementOrder/", "$deleteFromPrimitiveList/"]
            .iter()
            .any(|it| name.starts_with(it))
        {
            return Err(refusal(PATCH, &format!("has the directive {name}; write null to remove a field")));
        }
        match target.as_object_mut().filter(|_| value.is_null()) {
            Some(fields) => _ = fields.remove(name),
            None => merge(&mut target[name], value)?,
        }
    }
    Ok(())
}
