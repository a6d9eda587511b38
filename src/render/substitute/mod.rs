//! Substitutes the Sync's variables into objects, as Flux does after its build.

mod expand;
mod fields;

use super::{Layout, Part, Variable, failure, objects, secrets};
use crate::model::tree::Tree;
use crate::model::yaml;
use crate::model::yaml::{Plain, needs_no_quotes};
use crate::model::{Position, SyncError, limits, paths};
use expand::{Expander, Mistake};
use fields::Fields;
use serde_json::{Map, Value};
use std::collections::BTreeMap;

/// A label or annotation with one of these keys and the value `disabled` turns substitution off for an object.
const OPT_OUTS: [&str; 2] = ["espalier.dev/substitute", "kustomize.toolkit.fluxcd.io/substitute"];
/// How many expressions of one line are tried, which bounds the time to find a mistake.
const MAX_TRIED: usize = 100;

pub fn apply(
    part: &mut Part,
    variables: &BTreeMap<String, Variable>,
    layout: Layout,
    tree: &dyn Tree,
) -> Result<(), SyncError> {
    let mut manifests = Vec::with_capacity(part.manifests.len());
    for manifest in std::mem::take(&mut part.manifests) {
        let mut object = if manifest.json().contains('$') { manifest.value() } else { Value::Null };
        if object.is_null() || opts_out(&object) {
            manifests.push(manifest);
            continue;
        }
        let fields = Fields::of(&object);
        let mut filler = Filler { expander: Expander::new(variables, layout), keys: Vec::new(), fields, layout };
        if let Err((mistake, text)) = filler.fill(&mut object, false) {
            let is_secret = secrets::redactor(&part.secrets).is_in(&text);
            let fails = |rest: &str| Expander::new(variables, layout).first_mistake(rest).as_ref() == Some(&mistake);
            let line = line_of_mistake(tree, &manifest.position, &text, fails).unwrap_or(manifest.position.line);
            return Err(explain(&Position { line, ..manifest.position }, &mistake, is_secret));
        }
        part.secrets.append(&mut filler.expander.secrets);
        // A variable may have changed the kind or the depth, so the object is checked afresh.
        let locate = |_| manifest.position.clone();
        let mut filled =
            objects::read(object.to_string().as_bytes(), &locate).map_err(|stop| stop.into_problem(locate))?;
        let size = filled.manifests.iter().map(|filled| filled.json().len()).sum::<usize>();
        part.substituted += size.saturating_sub(manifest.json().len()) as u64;
        if part.substituted > limits::RENDERER_OUTPUT_BYTES {
            let what = format!("{}: what variables add to the file", manifest.position);
            return Err(limits::exceeded(what, limits::mebibytes(limits::RENDERER_OUTPUT_BYTES)));
        }
        filled.manifests.iter_mut().for_each(|filled| filled.chart = manifest.chart);
        manifests.extend(filled.manifests);
        part.skipped.extend(filled.skipped);
    }
    part.manifests = manifests;
    Ok(())
}

/// One text with its variables filled in. The error continues a sentence.
pub fn text(text: &str, variables: &BTreeMap<String, Variable>) -> Result<String, String> {
    Expander::new(variables, Layout::default()).expand(text).map_err(|mistake| match mistake {
        Mistake::Unset(name) => format!("the variable {name} is not set; set it, or write $${{{name}}} to pass it on"),
        Mistake::Malformed | Mistake::Ambiguous => "a ${…} is not valid; write $${…} for a literal one".into(),
        Mistake::TooMuch => limits::exceeded("it", limits::mebibytes(limits::SUBSTITUTED_BYTES)).message,
    })
}

pub fn is_variable_name(name: &str) -> bool {
    name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
}

fn opts_out(object: &Value) -> bool {
    let places = ["labels", "annotations"].map(|place| &object["metadata"][place]);
    places.iter().any(|place| OPT_OUTS.iter().any(|name| place[name] == "disabled"))
}

/// The first line of the object's document with an expression that `fails` as one in the value `text` has.
/// There is none if a patch or a chart's values have brought the expression, or if it is encrypted.
fn line_of_mistake(tree: &dyn Tree, object: &Position, text: &str, fails: impl Fn(&str) -> bool) -> Option<u32> {
    let content = String::from_utf8(paths::read(tree, &object.file).ok()?).ok()?;
    let lines = (1..).zip(content.lines()).skip_while(|(number, _)| *number < object.line);
    // An object with no line may be anywhere in its file.
    let is_own = |(number, line): &(u32, &str)| object.line == 0 || *number == object.line || !line.starts_with("---");
    let has_mistake = |(_, line): &(u32, &str)| {
        line.match_indices("${").take(MAX_TRIED).any(|(at, _)| {
            let (before, rest) = line.split_at(at);
            let is_escaped = (before.len() - before.trim_end_matches('$').len()) % 2 == 1;
            let is_comment = (before.starts_with('#') || before.contains(" #")) && !text.contains(line.trim());
            !is_escaped && !is_comment && fails(rest)
        })
    };
    lines.take_while(is_own).find(has_mistake).map(|(number, _)| number)
}

fn explain(at: &Position, mistake: &Mistake, in_secret_text: bool) -> SyncError {
    let escape = "write $${…} for a literal ${…}";
    match mistake {
        // What looks like a variable's name may be part of a password.
        Mistake::Unset(_) if in_secret_text => {
            failure(format!("{at}: a decrypted or secret value uses a variable that is not set; set it, or {escape}"))
        }
        Mistake::Unset(name) => failure(format!(
            "{at}: the variable {name} is not set; add it to substitute, give a default as in ${{{name}:=text}}, {escape}, or set allowUnsetVariables"
        )),
        Mistake::Malformed => {
            failure(format!("{at}: the object has a ${{…}} that is not a valid substitution; {escape}"))
        }
        Mistake::Ambiguous => failure(format!(
            "{at}: the object has a ${{…}} that Flux reads otherwise than a shell; trim with a plain pattern such as \
             ${{v%a}}, give positions as plain numbers, and write \\/ for a slash, or set source.readAs to flux"
        )),
        Mistake::TooMuch => {
            limits::exceeded(format!("{at}: substitution in the object"), limits::mebibytes(limits::SUBSTITUTED_BYTES))
        }
    }
}

struct Filler<'a> {
    expander: Expander<'a>,
    /// The key path of the current value, without list indexes.
    keys: Vec<String>,
    fields: Fields,
    layout: Layout,
}

impl Filler<'_> {
    /// Substitutes throughout `value`. An error includes the text that caused it.
    fn fill(&mut self, value: &mut Value, is_list_item: bool) -> Result<(), (Mistake, String)> {
        match value {
            // Flux prints such a text in single quotes, between which a variable's `''` reads as one.
            Value::String(text) if self.layout.is_flux() && text.contains('$') && is_single_quoted(text) => {
                *text = self.expand(&text.replace('\'', "''"))?.replace("''", "'");
            }
            // Flux prints multi-line text as a block, which drops empty lines that variables leave at its end.
            Value::String(text) if self.layout.is_flux() && text.contains('$') && is_trimmed_block(text) => {
                let end = if text.ends_with('\n') { "\n" } else { "" };
                *text = self.expand(text)?.trim_end_matches('\n').to_owned() + end;
            }
            Value::String(text) if text.contains('$') => {
                let filled = self.expand(text)?;
                // Flux substitutes in printed YAML, where only what needs quotes has them, and parses that again.
                let meaning = needs_no_quotes(text).then(|| reread(&filled, self.layout)).flatten();
                if let Some(Value::String(read)) = &meaning
                    && *read != filled
                {
                    self.expander.note_rewording(&filled, read);
                }
                *value = meaning
                    .filter(|meaning| self.fields.admits(&self.keys, is_list_item, meaning))
                    .unwrap_or(filled.into());
            }
            Value::Array(items) => items.iter_mut().try_for_each(|item| self.fill(item, true))?,
            Value::Object(map) => {
                let mut filled = Map::new();
                for (key, mut item) in std::mem::take(map) {
                    self.keys.push(key);
                    self.fill(&mut item, false)?;
                    let key = self.keys.pop().unwrap_or_default();
                    filled.insert(if key.contains('$') { self.expand(&key)? } else { key }, item);
                }
                *map = filled;
            }
            _ => {}
        }
        Ok(())
    }

    fn expand(&mut self, text: &str) -> Result<String, (Mistake, String)> {
        self.expander.expand(text).map_err(|mistake| (mistake, text.to_owned()))
    }
}

fn is_trimmed_block(text: &str) -> bool {
    text.contains('\n') && !text.ends_with("\n\n") && !text.ends_with(' ') && !text.contains(" \n")
}

fn is_single_quoted(text: &str) -> bool {
    !needs_no_quotes(text) && !text.contains(char::is_control)
}

/// Parses `text` as one unquoted YAML value, which cannot add sibling fields. `None` means that it stays text.
fn reread(text: &str, layout: Layout) -> Option<Value> {
    let text = text.trim_matches(' ');
    // Flux reads ` #` as the start of a comment. Copy that only for Flux's layout, as it could truncate a password.
    if !layout.is_flux() && !text.starts_with(['"', '\'', '[', '{']) {
        return Plain::of(text).value();
    }
    let (_, mut list) = yaml::values(format!("- {text}").as_bytes()).ok()?.pop()?;
    list.as_array_mut()
        .filter(|items| items.len() == 1)?
        .pop()
        .filter(|item| !item.is_object() || text.starts_with('{'))
}
