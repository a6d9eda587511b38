//! `forEach`: the variables of each Sync.

use crate::api::generation::{Generator, text_of};
use crate::model::glob::Glob;
use crate::model::placement::FOLDER;
use crate::model::tree::Tree;
use crate::model::{Code, Position, SyncError, limits, paths, yaml};
use crate::render::Variable;
use crate::render::substitute::{self, is_variable_name};
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::fmt;

/// Each variable becomes a label, which is stored and exported.
const MAX_VARIABLES_BYTES: usize = 16 << 10;

#[derive(Clone, Default)]
pub struct Combination {
    /// As they were written: a text, a whole number or a switch.
    pub values: Map<String, Value>,
    /// The same as text.
    pub variables: BTreeMap<String, Variable>,
    /// The file, folder or list item that each generator has given.
    origins: Vec<String>,
}

impl Combination {
    pub fn text(&self, name: &str) -> Option<&str> {
        self.variables.get(name).map(|it| it.value.as_str())
    }

    /// `field` is where the text is.
    pub fn fill(&self, text: &str, field: &str) -> Result<String, SyncError> {
        substitute::text(text, &self.variables).map_err(|why| mistake(format!("{field}, for {self}: {why}")))
    }

    pub fn position(&self) -> Position {
        Position { file: self.origins.join(" + ").into(), line: 0 }
    }

    fn with(&self, origin: String, values: &Map<String, Value>) -> Result<Self, SyncError> {
        let mut all = self.clone();
        for (name, value) in values {
            let unfit = |why: &str| mistake(format!("{origin}: {why}"));
            if !is_variable_name(name) {
                return Err(unfit("a key is no variable's name; use letters, digits and _, with no digit first"));
            }
            let text = text_of(value).filter(|text| !text.contains(char::is_control)).ok_or_else(|| {
                unfit(&format!(
                    "{name} must be one line of text, a whole number, true or false; put a version in quotes"
                ))
            })?;
            all.values.insert(name.clone(), value.clone());
            all.variables.insert(name.clone(), Variable { value: text, secret: false });
        }
        if all.variables.iter().map(|(name, it)| name.len() + it.value.len()).sum::<usize>() > MAX_VARIABLES_BYTES {
            return Err(limits::exceeded(format!("with {origin}, the size of a Sync's variables"), "16 KiB"));
        }
        all.origins.push(origin);
        Ok(all)
    }
}

impl fmt::Display for Combination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.position().fmt(f)
    }
}

pub fn mistake(message: String) -> SyncError {
    SyncError::new(Code::Manifest, message)
}

type Rows = Vec<(String, Map<String, Value>)>;

pub fn all(
    generators: &[Generator],
    tree: &dyn Tree,
    path: &str,
    warnings: &mut Vec<String>,
) -> Result<Vec<Combination>, SyncError> {
    let mut combinations = vec![Combination::default()];
    for (at, generator) in generators.iter().enumerate() {
        let field = format!("forEach[{at}]");
        // A pattern may hold an earlier variable, and is otherwise the same for all.
        let mut by_pattern = BTreeMap::<String, Rows>::new();
        for earlier in std::mem::take(&mut combinations) {
            let pattern = generator.files.iter().chain(&generator.folders).next();
            let pattern = earlier.fill(pattern.map_or("", String::as_str), &field)?;
            if !by_pattern.contains_key(&pattern) {
                by_pattern.insert(pattern.clone(), rows(generator, &field, &pattern, tree, path)?);
            }
            for (origin, values) in &by_pattern[&pattern] {
                combinations.push(earlier.with(origin.clone(), values)?);
                if combinations.len() >= limits::TREE_SYNCS {
                    return Err(limits::exceeded(
                        format!("with {field}, the set"),
                        format!("{} Syncs", limits::TREE_SYNCS),
                    ));
                }
            }
        }
        if let Some(pattern) = by_pattern.keys().next().filter(|_| combinations.is_empty()) {
            let why = if generator.list.is_some() { "is empty".into() } else { format!("finds nothing at {pattern}") };
            warnings.push(format!("{field} {why}, so the set has no Sync"));
        }
    }
    Ok(combinations)
}

fn rows(generator: &Generator, field: &str, pattern: &str, tree: &dyn Tree, path: &str) -> Result<Rows, SyncError> {
    if let Some(list) = &generator.list {
        return Ok(list.iter().enumerate().map(|(at, row)| (format!("{field}.list[{at}]"), row.clone())).collect());
    }
    let of_folders = generator.folders.is_some();
    let malformed = || mistake(format!("{field}: {pattern} is no pattern for paths in the source, such as apps/*"));
    let pattern = paths::follow("", pattern).filter(|it| !it.is_empty() && !it.contains("**")).ok_or_else(malformed)?;
    let globs: Option<Vec<_>> = pattern.split('/').map(|part| Some((part, Glob::new(&one_spelling(part))?))).collect();
    let found = matching(tree, path, &globs.ok_or_else(malformed)?, of_folders)?;
    let row = |(written, real): (String, String)| {
        let folder = [(FOLDER, &*written), ("folderName", paths::split(&written).1)];
        let values = match of_folders {
            true => folder.into_iter().map(|(name, value)| (name.into(), value.into())).collect(),
            false => variables_in(&written, &paths::read(tree, &real)?)?,
        };
        Ok((written, values))
    };
    found.into_iter().map(row).collect()
}

/// Each path that fits, as it is written and with its links resolved. As in a shell, `*` leaves out hidden names.
fn matching(
    tree: &dyn Tree,
    start: &str,
    globs: &[(&str, Glob)],
    of_folders: bool,
) -> Result<Vec<(String, String)>, SyncError> {
    let absent = || SyncError::new(Code::PathNotFound, format!("the source has no folder {start}"));
    let real = paths::resolve(tree, start)?.filter(|it| it.is_folder).ok_or_else(absent)?;
    let mut found = vec![(start.to_owned(), real.path)];
    let mut listed = 0;
    for (at, (part, glob)) in globs.iter().enumerate() {
        for (written, real) in std::mem::take(&mut found) {
            let names = tree.list(&real)?;
            listed += names.len();
            if listed > limits::FILES {
                return Err(limits::exceeded("what forEach looks at", format!("{} files", limits::FILES)));
            }
            let fits =
                |name: &str| (part.starts_with('.') || !name.starts_with('.')) && glob.matches(&one_spelling(name));
            for (name, node) in names.into_iter().filter(|(name, _)| fits(name)) {
                let entry = paths::resolve_entry(tree, paths::join(&real, &name), &node)?;
                if entry.is_folder == (of_folders || at + 1 < globs.len()) {
                    found.push((paths::join(&written, &name), entry.path));
                }
            }
        }
    }
    Ok(found)
}

/// A cluster must not drop out of the fleet because its file was saved as `.yml`.
fn one_spelling(name: &str) -> String {
    match name.rsplit_once('.').map(|(stem, ending)| (stem, ending.to_ascii_lowercase())) {
        Some((stem, ending)) if ending == "yml" || ending == "yaml" => format!("{stem}.yaml"),
        Some((stem, ending)) if ending == "json" => format!("{stem}.json"),
        _ => name.into(),
    }
}

fn variables_in(file: &str, bytes: &[u8]) -> Result<Map<String, Value>, SyncError> {
    match &yaml::documents(file, bytes)?[..] {
        [(_, Value::Object(values))] => Ok(values.clone()),
        [] => Err(mistake(format!("{file} is empty; give it variables, such as `env: prod`, or remove it"))),
        [_, (second, _), ..] => {
            Err(mistake(format!("{second}: a file of variables has one document; move this to its own")))
        }
        [(start, _)] => Err(mistake(format!("{start}: this must be a flat map of variables, such as `env: prod`"))),
    }
}
