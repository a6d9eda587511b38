//! Fills in templates of either dialect, a whole batch at a time, since each batch of Go templates starts a program.

use super::context::{Context, entries, items, text, within};
use crate::model::{Code, SyncError};
use serde_json::{Map, Value};

/// A template, and the rows that it takes its parameters from. The first row that has them is used.
pub type Job<'a> = (&'a str, Vec<&'a Value>);

pub fn render(context: &Context, jobs: &[Job], field: &str) -> Result<Vec<String>, SyncError> {
    let results = if context.is_go {
        go(context, jobs)
    } else {
        jobs.iter().map(|(template, rows)| substitute(context, template, rows)).collect()
    };
    results.map_err(within(field))
}

fn go(context: &Context, jobs: &[Job]) -> Result<Vec<String>, SyncError> {
    let wanted = jobs.iter().filter(|(template, _)| is_template(template));
    let wanted: Vec<_> = wanted.map(|(template, rows)| (*template, row_for(template, rows))).collect();
    let options: Vec<_> = items(&context.spec()["goTemplateOptions"]).iter().map(|it| text(it).to_owned()).collect();
    let results = if wanted.is_empty() { Vec::new() } else { context.around.go_templates(&wanted, &options)? };
    let mut results = results.into_iter();
    let result = |(template, _): &Job| {
        let result = if is_template(template) { results.next().unwrap_or_default() } else { (*template).into() };
        context.spend_bytes(result.len()).map(|()| result)
    };
    jobs.iter().map(result).collect()
}

/// Argo CD tries each row until no key is missing. That would take a run for each, so the fields are read off the text.
fn row_for<'a>(template: &str, rows: &[&'a Value]) -> &'a Value {
    let Some((own, outer)) = rows.split_last() else { return &Value::Null };
    let actions = || template.split("{{").skip(1).filter_map(|rest| rest.split("}}").next());
    let words = || actions().flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && !"_.".contains(c)));
    let fields = || words().filter(|word| word.starts_with('.')).map(|word| word.replace('.', "/"));
    let suffices = |row: &&&Value| {
        fields().all(|field| row.pointer(&field).is_some() || rows.iter().all(|it| it.pointer(&field).is_none()))
    };
    outer.iter().find(suffices).unwrap_or(own)
}

/// The dialect without `goTemplate`. A name that has no text among the parameters stays as it is written.
fn substitute(context: &Context, template: &str, rows: &[&Value]) -> Result<String, SyncError> {
    if !template.split('\n').any(|line| line.split_once("{{").is_some_and(|(_, rest)| rest.contains("}}"))) {
        return Ok(template.into());
    }
    let mut out = String::new();
    let mut rest = template;
    while let Some((before, after)) = rest.split_once("{{") {
        let (name, after) =
            after.split_once("}}").ok_or_else(|| SyncError::new(Code::Manifest, "a {{ is not closed; add its }}"))?;
        out.push_str(before);
        match rows.iter().find_map(|row| row[name.trim()].as_str()).filter(|_| !name.trim().is_empty()) {
            Some(value) => context.spend_bytes(value.len()).map(|()| out.push_str(value))?,
            None => out.extend(["{{", name, "}}"]),
        }
        rest = after;
    }
    Ok(out + rest)
}

fn is_template(text: &str) -> bool {
    text.contains("{{")
}

/// Fills in each string and key of each value with its row. As in Argo CD, a map loses its nulls, and an empty row
/// changes nothing.
pub fn fill(context: &Context, drafts: &[(&Value, &Value)], field: &str) -> Result<Vec<Value>, SyncError> {
    let is_filled = |row: &Value| entries(row).next().is_some();
    let mut jobs = Vec::new();
    for (value, row) in drafts.iter().filter(|(_, row)| is_filled(row)) {
        map_texts(value, &mut |text| {
            jobs.extend(is_template(text).then(|| (text, vec![*row])));
            String::new()
        });
    }
    let mut results = render(context, &jobs, field)?.into_iter();
    let mut next = |text: &str| if is_template(text) { results.next().unwrap_or_default() } else { text.into() };
    let filled = |(value, row): &(&Value, &Value)| match is_filled(row) {
        true => map_texts(value, &mut next),
        false => (*value).clone(),
    };
    Ok(drafts.iter().map(filled).collect())
}

/// `value` with each string and key changed, and without the nulls in its maps.
fn map_texts<'a>(value: &'a Value, change: &mut impl FnMut(&'a str) -> String) -> Value {
    match value {
        Value::String(text) => change(text).into(),
        Value::Array(items) => items.iter().map(|item| map_texts(item, change)).collect(),
        Value::Object(fields) => {
            let fields = fields.iter().filter(|(_, value)| !value.is_null());
            fields.map(|(name, value)| (change(name), map_texts(value, change))).collect::<Map<_, _>>().into()
        }
        _ => value.clone(),
    }
}

/// Replaces `from` in every string and key.
pub fn replace(value: &mut Value, from: &str, to: &str) {
    match value {
        Value::String(text) if text.contains(from) => *text = text.replace(from, to),
        Value::Array(items) => items.iter_mut().for_each(|item| replace(item, from, to)),
        Value::Object(fields) => {
            fields.values_mut().for_each(|value| replace(value, from, to));
            if fields.keys().any(|name| name.contains(from)) {
                *fields = std::mem::take(fields).into_iter().map(|(name, it)| (name.replace(from, to), it)).collect();
            }
        }
        _ => {}
    }
}
