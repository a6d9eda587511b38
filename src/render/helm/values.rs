//! Decrypts a chart's files and values, and notes the values that must not be shown.

use super::inflation::Inflation;
use super::within_subcharts;
use super::workspace::{ROOT, values_place};
use crate::model::yaml;
use crate::model::{Code, SyncError};
use crate::render::copy::Copy;
use crate::render::{RenderContext, ciphertext, failure, paths, secrets, sops};
use serde_json::{Value, json};

#[derive(Default)]
pub struct Opened {
    /// Values that were encrypted or came from a Secret.
    pub secret: Vec<String>,
    /// The Sync's non-secret values, which are also kept out of Helm's messages.
    pub given: Vec<String>,
    /// All of the Sync's values, as Helm merges them.
    pub merged: Value,
    /// The text of each file that could not be decrypted, with the error.
    sealed: Vec<(String, SyncError)>,
}

pub fn open(
    ctx: &RenderContext,
    copy: &mut Copy,
    secret_places: &[String],
    inflation: Option<&Inflation>,
) -> Result<Opened, SyncError> {
    let mut opened = Opened { merged: json!({}), ..Opened::default() };
    for (place, file) in &mut copy.files {
        let inner = paths::within(ROOT, place).map(within_subcharts);
        let helm_reads_it = inner.is_none_or(|inner| {
            inner == "values.yaml" || inner.starts_with("templates/") || inner.starts_with("crds/")
        });
        match sops::decrypt(ctx, &file.origin, file.content(), file.is_foreign, &mut opened.secret) {
            Ok(Some(plain)) => file.set_plaintext(plain),
            Ok(None) => {}
            // An outage must not make a template see ciphertext where it saw the plaintext.
            Err(problem) if helm_reads_it || matches!(problem.code, Code::Timeout | Code::Reference) => {
                return Err(problem);
            }
            // The file may be encrypted for another cluster, so it is an error only if a template prints it.
            Err(problem) => opened.sealed.push((String::from_utf8_lossy(file.content()).into(), problem)),
        }
        if inner.is_some() {
            continue;
        }
        let mut of_file = json!({});
        let inflation = inflation.filter(|_| *place == values_place(0));
        for (line, values) in yaml::values(file.content()).map_err(|fault| fault.in_file(&file.origin))? {
            // Checked here, because Helm's own error would quote the values.
            if !values.is_object() {
                return Err(failure(format!("{}:{line}: Helm values must be a map", file.origin)));
            }
            if secret_places.contains(place) {
                secrets::add_all(&mut opened.secret, &values);
            } else if !inflation.is_some_and(|it| it.has_default_file) {
                secrets::add_all(&mut opened.given, &values);
            }
            merge(if inflation.is_some() { &mut of_file } else { &mut opened.merged }, values);
        }
        if let Some(inflation) = inflation.filter(|it| !it.inline.is_empty()) {
            inflation.inline.values().for_each(|value| secrets::add_all(&mut opened.given, value));
            of_file = inflation.combined(of_file);
            file.set_plaintext(yaml::to_yaml(&of_file).into());
        }
        merge(&mut opened.merged, of_file);
    }
    Ok(opened)
}

fn merge(base: &mut Value, over: Value) {
    match (base, over) {
        (Value::Object(base), Value::Object(over)) => {
            over.into_iter().for_each(|(key, value)| merge(base.entry(key).or_insert(Value::Null), value));
        }
        (base, over) => *base = over,
    }
}

impl Opened {
    pub fn refuse_ciphertext(&self, output: &[u8]) -> Result<(), SyncError> {
        let output = String::from_utf8_lossy(output);
        for printed in output.split(ciphertext::MARK).skip(1).filter_map(|rest| rest.split(']').next()) {
            if let Some((_, problem)) = self.sealed.iter().find(|(text, _)| text.contains(printed)) {
                return Err(problem.clone());
            }
        }
        Ok(())
    }
}
