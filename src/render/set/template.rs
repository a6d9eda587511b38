//! Fills a set's template in.

use super::combinations::{Combination, mistake};
use crate::api::generation::Template;
use crate::api::sync::SyncSpec;
use crate::model::SyncError;
use serde_json::{Map, Value, json};
use serde_path_to_error::Segment;

/// The metadata and the spec of one Sync. Its variables are its labels too.
pub fn fill(template: &Template, combination: &Combination) -> Result<(Value, Value), SyncError> {
    let mut filler = Filler { combination, path: vec!["metadata".into()], typed: Vec::new() };
    let mut metadata = filler.filled(&json!(template.metadata))?;
    for (name, variable) in &combination.variables {
        if metadata["labels"][name].is_null() {
            metadata["labels"][name] = variable.value.as_str().into();
        }
    }
    let mut filler = Filler { combination, path: vec!["spec".into()], typed: Vec::new() };
    let mut spec = filler.filled(&Value::Object(template.spec.clone()))?;
    restore_types(&mut spec, filler.typed);
    Ok((metadata, spec))
}

struct Filler<'a> {
    combination: &'a Combination,
    path: Vec<String>,
    /// The pointers at which a number or a switch is the whole value, each with that value.
    typed: Vec<(String, Value)>,
}

impl Filler<'_> {
    fn filled(&mut self, value: &Value) -> Result<Value, SyncError> {
        Ok(match value {
            Value::String(text) => {
                let name = text.strip_prefix("${").and_then(|rest| rest.strip_suffix('}'));
                let whole = name.and_then(|name| self.combination.values.get(name)).filter(|it| !it.is_string());
                self.typed.extend(whole.map(|value| (pointer(&self.path[1..]), value.clone())));
                self.text(text)?.into()
            }
            Value::Array(items) => {
                let each = items.iter().enumerate().map(|(at, item)| self.inside(at.to_string(), item));
                each.collect::<Result<_, _>>()?
            }
            Value::Object(fields) => {
                let mut filled = Map::new();
                for (key, value) in fields {
                    let key = self.text(key)?;
                    filled.insert(key.clone(), self.inside(key, value)?);
                }
                filled.into()
            }
            other => other.clone(),
        })
    }

    fn inside(&mut self, step: String, value: &Value) -> Result<Value, SyncError> {
        self.path.push(step);
        let filled = self.filled(value);
        self.path.pop();
        filled
    }

    fn text(&self, text: &str) -> Result<String, SyncError> {
        if !text.contains('$') {
            return Ok(text.into());
        }
        let field = format!("template.{}", self.path.join("."));
        let filled = self.combination.fill(text, &field)?;
        // Whoever can commit sets the variables, and must not choose which of the agent's keys are read.
        let is_local = self.path.last().is_some_and(|it| it == "dir") && !self.path.iter().any(|it| it == "values");
        if is_local && (filled.matches("..").count() > text.matches("..").count() || text.starts_with('$')) {
            let advice = "start it with a fixed folder, and keep .. out of its variables";
            return Err(mistake(format!(
                "{field}, for {}: a variable may not choose any folder; {advice}",
                self.combination
            )));
        }
        Ok(filled)
    }
}

/// Makes numbers and switches what they were, apart from those in fields that take only text.
fn restore_types(spec: &mut Value, mut typed: Vec<(String, Value)>) {
    for (pointer, value) in &mut typed {
        spec.pointer_mut(pointer).into_iter().for_each(|text| std::mem::swap(text, value));
    }
    while !typed.is_empty()
        && let Err(error) = serde_path_to_error::deserialize::<_, SyncSpec>(&*spec)
    {
        let step = |it: &Segment| if let Segment::Seq { index } = it { index.to_string() } else { it.to_string() };
        let at = pointer(&error.path().iter().map(step).collect::<Vec<_>>());
        // A mistake elsewhere hides which fields take text, and text is right for nearly all.
        let is_elsewhere = typed.iter().all(|(pointer, _)| *pointer != at);
        for (pointer, text) in typed.extract_if(.., |(pointer, _)| is_elsewhere || *pointer == at) {
            spec.pointer_mut(&pointer).into_iter().for_each(|value| *value = text.clone());
        }
    }
}

fn pointer(path: &[String]) -> String {
    path.iter().map(|step| format!("/{}", step.replace('~', "~0").replace('/', "~1"))).collect()
}
