//! Decrypts a chart's files and values, and notes the values that must not be shown.

use super::chart::Referred;
use super::inflation::Inflation;
use super::within_subcharts;
use super::workspace::{DEFAULTS, PARAMETERS, ROOT, parameter_place, values_place};
use crate::api::helm::{HelmParameter, ValuesFrom};
use crate::model::placeholder::{EncryptedFile, Unread};
use crate::model::yaml;
use crate::model::{Code, SyncError, limits};
use crate::plan::chart::assignment::{self, Assignment, Step};
use crate::render::copy::{Copy, File};
use crate::render::{RenderContext, ciphertext, failure, paths, secrets, sops};
use serde_json::{Value, json};

/// The index of the values file that wins over all others.
const LAST: usize = 999_999;

#[derive(Default)]
pub struct Opened {
    /// Values that were encrypted or came from a Secret.
    pub secret: Vec<String>,
    /// What placeholders stand for.
    pub unread: Vec<Unread>,
    pub encrypted: Vec<EncryptedFile>,
    /// The Sync's non-secret values, which are also kept out of Helm's messages.
    pub given: Vec<String>,
    /// All of the Sync's values, as Helm merges them.
    pub merged: Value,
    /// The whole numbers that a `targetPath` has set.
    integers: Vec<Assignment>,
    /// The text of each file that could not be decrypted, with the error.
    sealed: Vec<(String, SyncError)>,
}

pub fn open(
    ctx: &RenderContext,
    copy: &mut Copy,
    referred: &mut Referred,
    inflation: Option<&Inflation>,
) -> Result<Opened, SyncError> {
    let helm = ctx.options.helm.as_ref();
    let mut opened = Opened { merged: json!({}), ..Opened::default() };
    let mut defaults = json!({});
    let inline = helm.map(|helm| helm.values.clone()).unwrap_or_default().into();
    let mut targets = Targets { values: json!({}), inline, set: Vec::new(), budget: ItemBudget::default() };
    for (place, file) in &mut copy.files {
        opened.decrypt(ctx, place, file)?;
        if [ROOT, PARAMETERS].iter().any(|folder| paths::within(folder, place).is_some()) {
            continue;
        }
        let is_secret = referred.secret.contains(place);
        if let Some(from) = referred.targeted.get(place) {
            targets.set(file, from, if is_secret { &mut opened.secret } else { &mut opened.given })?;
            file.set_plaintext(Vec::new());
            continue;
        }
        let mut of_file = json!({});
        let inflation = inflation.filter(|_| *place == values_place(0));
        for (line, values) in yaml::values(file.content()).map_err(|fault| fault.in_file(&file.origin))? {
            // Checked here, because Helm's own error would quote the values.
            if !values.is_object() {
                return Err(failure(format!("{}:{line}: Helm values must be a map", file.origin)));
            }
            if is_secret {
                secrets::add_all(&mut opened.secret, &values);
            } else if !inflation.is_some_and(|it| it.has_default_file) {
                secrets::add_all(&mut opened.given, &values);
            }
            if referred.all.contains(place) {
                merge(&mut targets.values, values.clone());
            }
            match inflation {
                Some(_) => merge(&mut of_file, values),
                None if paths::within(DEFAULTS, place).is_some() => merge(&mut defaults, values),
                None => merge(&mut opened.merged, values),
            }
        }
        if let Some(inflation) = inflation.filter(|it| !it.inline.is_empty()) {
            inflation.inline.values().for_each(|value| secrets::add_all(&mut opened.given, value));
            of_file = inflation.combined(of_file);
            file.set_plaintext(yaml::to_yaml(&of_file).into());
        }
        merge(&mut opened.merged, of_file);
    }
    if helm.is_some_and(|helm| helm.values_files_replace_defaults && !helm.values_files.is_empty()) {
        copy.put(paths::join(ROOT, "values.yaml"), "helm.valuesFiles".into(), yaml::to_yaml(&defaults).into())?;
    }
    let Targets { mut values, inline, set, budget } = targets;
    if !set.is_empty() {
        merge(&mut values, inline);
        copy.put(values_place(LAST), "helm.valuesFrom".into(), yaml::to_yaml(&values).into())?;
        referred.all.push(values_place(LAST));
        merge(&mut opened.merged, values);
    }
    opened.set_parameters(helm.map_or(&[], |helm| &helm.parameters), copy, budget)?;
    opened.integers = set.into_iter().filter(|it| it.value.is_i64() && it.holds_in(&opened.merged)).collect();
    Ok(opened)
}

/// The values of `helm.valuesFrom` so far, for entries with a `targetPath`. Those reach Helm in a file, since its
/// arguments are no place for secrets.
struct Targets {
    values: Value,
    inline: Value,
    set: Vec<Assignment>,
    budget: ItemBudget,
}

/// Counts the items that all of a chart's assignments add to lists. One short index makes thousands.
#[derive(Default)]
struct ItemBudget(usize);

impl ItemBudget {
    fn charge(&mut self, items: usize, setting: &str) -> Result<(), SyncError> {
        self.0 += items;
        if self.0 > limits::ASSIGNED_ITEMS {
            let what = format!("with {setting}, the number of list items that indexes make");
            return Err(limits::exceeded(what, limits::ASSIGNED_ITEMS));
        }
        Ok(())
    }
}

impl Targets {
    fn set(&mut self, file: &File, from: &ValuesFrom, hidden: &mut Vec<String>) -> Result<(), SyncError> {
        let path = from.target_path.as_deref().unwrap_or_default();
        let refuse =
            |why| failure(format!("{} cannot be set at {path}: {why}; to take it as it is, set literal", file.origin));
        let content = String::from_utf8_lossy(file.content());
        secrets::add(hidden, &content);
        merge(&mut self.values, self.inline.clone());
        for assignment in assignment::of_target(path, &content, from.literal).map_err(refuse)? {
            secrets::add_all(hidden, &assignment.value);
            self.budget.charge(assignment.apply(&mut self.values).map_err(refuse)?, &file.origin)?;
            self.set.push(assignment);
        }
        // The inline values are merged once more at the end, and must not undo this.
        follow(&mut self.inline, &self.values);
        Ok(())
    }
}

/// Gives each value of `old` what `new` has in its place.
fn follow(old: &mut Value, new: &Value) {
    match old {
        Value::Object(fields) if new.is_object() => fields.iter_mut().for_each(|(key, old)| follow(old, &new[key])),
        old => old.clone_from(new),
    }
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
    fn decrypt(&mut self, ctx: &RenderContext, place: &str, file: &mut File) -> Result<(), SyncError> {
        let helm_reads_it = paths::within(ROOT, place).map(within_subcharts).is_none_or(|inner| {
            inner == "values.yaml" || inner.starts_with("templates/") || inner.starts_with("crds/")
        });
        let Self { secret, unread, encrypted, .. } = self;
        match sops::decrypt(ctx, &file.origin, file.content(), file.is_foreign, secret, unread, encrypted) {
            Ok(Some(plain)) => file.set_plaintext(plain),
            Ok(None) => {}
            // An outage must not make a template see ciphertext where it saw the plaintext.
            Err(problem) if helm_reads_it || matches!(problem.code, Code::Timeout | Code::Reference) => {
                return Err(problem);
            }
            // The file may be encrypted for another cluster, so it is an error only if a template prints it.
            Err(problem) => self.sealed.push((String::from_utf8_lossy(file.content()).into(), problem)),
        }
        Ok(())
    }

    /// Does to `merged` what Helm will do with its flags: typed values first, then texts, then files.
    fn set_parameters(
        &mut self,
        parameters: &[HelmParameter],
        copy: &Copy,
        mut budget: ItemBudget,
    ) -> Result<(), SyncError> {
        let mut parameters: Vec<_> = parameters.iter().enumerate().collect();
        parameters.sort_by_key(|(_, it)| (it.file.is_some(), it.force_string && it.file.is_none()));
        for (index, HelmParameter { name, value, force_string, .. }) in parameters {
            let setting = format!("helm.parameters[{index}]");
            let refuse = |why| failure(format!("{setting} cannot be set: {why}"));
            // A name that is more than a path could make `--set-file` read any file of this machine.
            let path = assignment::path(name).map_err(refuse)?;
            let assignments = match copy.files.get(&parameter_place(index)) {
                Some(file) => vec![Assignment { path, value: String::from_utf8_lossy(file.content()).into() }],
                None => assignment::parse(&format!("{name}={value}"), *force_string).map_err(refuse)?,
            };
            for assignment in assignments {
                secrets::add_all(&mut self.given, &assignment.value);
                budget.charge(assignment.apply(&mut self.merged).map_err(refuse)?, &setting)?;
            }
        }
        Ok(())
    }

    /// A template that gives `integers` their type back. Helm reads a file's numbers as floats, and prints a large one
    /// as 1.234567e+06. Each subchart has its own copy of the global values.
    pub fn integer_template(&self) -> String {
        let mut own = String::new();
        let mut global = String::new();
        for Assignment { path, value } in &self.integers {
            let Some((Step::Key(key), way)) = path.split_last() else { continue };
            let steps = way.iter().map(|step| match step {
                Step::Key(key) => format!(" {}", json!(key)),
                Step::Index(index) => format!(" {index}"),
            });
            let way = steps.collect::<String>();
            let key = json!(key);
            let text = if path[0] == Step::Key("global".into()) { &mut global } else { &mut own };
            *text += &format!(r#"{{{{ $_ := set (index .Values{way}) {key} (int64 "{value}") }}}}"#);
        }
        if !global.is_empty() {
            let call = r#"{{ include "espalier.globals" . }}"#;
            own += &[r#"{{ define "espalier.globals" }}"#, &global, "{{ range .Subcharts }}", call].concat();
            own += &["{{ end }}{{ end }}", call].concat();
        }
        own
    }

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
