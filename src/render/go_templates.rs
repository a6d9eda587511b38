//! Renders the Go templates of ApplicationSets with Helm's engine, which has Sprig's functions.
//!
//! Each distinct template becomes a file of a small chart, and is run with `include`: unlike `tpl`, that parses it once
//! and leaves `<no value>` in. The parameters travel as JSON, so they are only ever data.

mod rewrite;
#[cfg(test)]
pub mod tests;
mod tokens;

use super::program::Program;
use super::scratch::Scratch;
use super::{failure, helm};
use crate::model::SyncError;
use base64::prelude::{BASE64_STANDARD, Engine};
use rewrite::{MissingKey, Rewritten};
use serde_json::{Value, json};
use std::collections::HashMap;
use std::time::Instant;

const SUBJECT: &str = "goTemplate";
const CHART: &[(&str, &str)] = &[
    ("chart/Chart.yaml", "{apiVersion: v2, name: set, version: 1.0.0}"),
    ("chart/templates/_functions.tpl", include_str!("go_templates/functions.tpl")),
    ("chart/templates/batch.yaml", include_str!("go_templates/batch.tpl")),
];
/// What Go says, and what is shown in its place. Go's own message goes on to quote values.
const REASONS: &[(&str, &str)] = &[
    ("espalier/stop/fail", "it calls fail"),
    ("espalier/stop/yaml", "the text is not YAML of that shape"),
    ("wrong number of args", "a function has the wrong number of arguments"),
    ("wrong type for value", "a value is missing or has the wrong type"),
    ("invalid value; expected", "a value is missing"),
    ("nil pointer evaluating", "it reads a field of a value that is missing"),
    ("can't evaluate field", "it reads a field of a value that is no map"),
    ("range can't iterate over", "the value is no list or map"),
    ("index of untyped nil", "the map or list is missing"),
    ("out of range", "the index is out of range"),
    ("for comparison", "the values cannot be compared"),
    ("\" not defined", "the template that it names is not defined"),
    ("error calling", "a function refused its arguments"),
];

/// Renders each template with its parameters, in one run of Helm. Blocks, until `deadline` at the latest.
pub fn go_templates(
    templates: &[(&str, &Value)],
    options: &[String],
    deadline: Instant,
) -> Result<Vec<String>, SyncError> {
    run(templates, options, deadline, |scratch| helm::program(scratch, SUBJECT))
}

fn run(
    templates: &[(&str, &Value)],
    options: &[String],
    deadline: Instant,
    helm: impl FnOnce(&Scratch) -> Result<Program, SyncError>,
) -> Result<Vec<String>, SyncError> {
    let missing_key = MissingKey::of(options).map_err(failure)?;
    if templates.is_empty() {
        return Ok(Vec::new());
    }
    let mut files = Vec::new();
    let mut parameters = Vec::new();
    let mut jobs = Vec::new();
    let mut file_of = HashMap::new();
    let mut place_of = HashMap::new();
    for &(text, given) in templates {
        let file = *file_of.entry(text).or_insert(files.len());
        if file == files.len() {
            files.push(rewrite::rewrite(text, file, missing_key).map_err(failure)?);
        }
        let place = *place_of.entry(std::ptr::from_ref(given)).or_insert(parameters.len());
        if place == parameters.len() {
            parameters.push(given);
        }
        jobs.push([file, place]);
    }

    let scratch = Scratch::new(true)?;
    for (place, content) in CHART {
        scratch.write(place, content.as_bytes())?;
    }
    for (number, file) in files.iter().enumerate() {
        scratch.write(&format!("chart/templates/_user{number}.tpl"), file.text.as_bytes())?;
    }
    scratch.write("batch.json", json!({"parameters": parameters, "jobs": jobs}).to_string().as_bytes())?;
    let outcome =
        helm(&scratch)?.args(["template", "--set-file=batch=batch.json", "./chart"]).run(SUBJECT, deadline)?;
    let output = outcome.map_err(|said| failure(explain(&said, &files)))?;
    results(&output)
        .filter(|results| results.len() == templates.len())
        .ok_or_else(|| failure("Helm's output for goTemplate cannot be read; install Helm 3 or 4"))
}

fn results(output: &[u8]) -> Option<Vec<String>> {
    let line = str::from_utf8(output).ok()?.lines().find_map(|line| line.strip_prefix("results: x"))?;
    line.split_terminator(';').map(|item| String::from_utf8(BASE64_STANDARD.decode(item).ok()?).ok()).collect()
}

/// Names the action that failed. Of Helm's message, only words that the action has too are passed on.
fn explain(said: &str, files: &[Rewritten]) -> String {
    let mut places = said.split("/_user").skip(1).filter_map(|rest| {
        let (file, rest) = rest.split_once(".tpl:")?;
        let line = rest.split(|c: char| !c.is_ascii_digit()).next()?;
        files.get(file.parse::<usize>().ok()?)?.action_at(line.parse().ok()?)
    });
    let Some(action) = places.next() else {
        return "Helm cannot run the Go templates; install Helm 3 or 4".into();
    };
    let word_after = |lead: &str| {
        let mut words = said.split(lead).skip(1).filter_map(|rest| rest.split('"').next());
        words.find(|word| !word.is_empty() && action.contains(word))
    };
    let reason = if let Some(key) = word_after("espalier/stop/missing/") {
        format!("there is no parameter {key}, and missingkey=error is set")
    } else if !said.contains("parse error") {
        let known = REASONS.iter().find(|(words, _)| said.contains(words));
        known.map_or("it cannot be run with these parameters", |(_, reason)| reason).into()
    } else if let Some(name) = word_after("function \"") {
        rewrite::no_function(name)
    } else if said.contains("unexpected EOF") {
        "an {{ end }} is missing".into()
    } else {
        "its syntax is wrong".into()
    };
    rewrite::fault(action, &reason)
}
