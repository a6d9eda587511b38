//! The `${…}` expressions of Flux's envsubst.

use crate::model::{limits, placeholder};
use crate::render::glob::Glob;
use crate::render::{Layout, Variable, secrets};
use std::collections::BTreeMap;

#[derive(Debug, PartialEq)]
pub enum Mistake {
    Unset(String),
    Malformed,
    /// Flux and a shell read the expression differently, and the Sync does not say which is meant.
    Ambiguous,
    TooMuch,
}

/// Longest first, where one starts with another.
const OPERATORS: [&str; 20] =
    [":=", ":-", ":+", ":?", "=", ":", "^^", "^,", "^", ",,", ",^", ",", "##", "#", "%%", "%", "//", "/#", "/%", "/"];

pub struct Expander<'a> {
    variables: &'a BTreeMap<String, Variable>,
    layout: Layout,
    /// Bytes read from variables, written or compared so far.
    spent: u64,
    /// The values derived from secret variables, for redaction.
    pub secrets: Vec<String>,
}

impl<'a> Expander<'a> {
    pub fn new(variables: &'a BTreeMap<String, Variable>, layout: Layout) -> Self {
        Self { variables, layout, spent: 0, secrets: Vec::new() }
    }

    pub fn expand(&mut self, mut text: &str) -> Result<String, Mistake> {
        let mut out = String::new();
        while let Some((before, after)) = text.split_once('$') {
            out.push_str(before);
            text = after;
            if eat(&mut text, "{") {
                out.push_str(&self.expression(&mut text, 0, true)?);
            } else {
                eat(&mut text, "$");
                out.push('$');
            }
        }
        Ok(out + text)
    }

    /// What is wrong with the expression that `text` starts with.
    pub fn first_mistake(&mut self, text: &str) -> Option<Mistake> {
        self.expression(&mut text.strip_prefix("${")?, 0, true).err()
    }

    /// Marks `read` as secret if YAML parsing unquoted or shortened a secret value, so that it is still redacted.
    pub fn note_rewording(&mut self, filled: &str, read: &str) {
        let mut values = self.variables.values().filter(|it| it.secret).map(|it| it.value.trim());
        if values.any(|value| filled.contains(value) && !read.contains(value)) {
            secrets::add(&mut self.secrets, read);
        }
    }

    /// Reads what follows a `${`, up to and with its `}`. Unless the result is `needed`, its variables may be unset.
    fn expression(&mut self, text: &mut &str, depth: usize, needed: bool) -> Result<String, Mistake> {
        if depth > limits::NESTING {
            return Err(Mistake::Malformed);
        }
        let counts = eat(text, "#");
        let (name, rest) = text.split_at(text.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(text.len()));
        *text = rest;
        if name.is_empty() {
            return Err(Mistake::Malformed);
        }
        let operator = if counts { "" } else { OPERATORS.into_iter().find(|it| eat(text, it)).unwrap_or("") };
        let has_default = matches!(operator, ":=" | ":-" | ":+" | ":?" | "=");
        let is_open = !has_default && self.variables.contains_key(Variable::ANY);
        let stand_in = is_open.then(|| Variable { value: placeholder::text(name), secret: false });
        let variable = self.variables.get(name).or(stand_in.as_ref());
        self.spend(variable.map_or(0, |variable| variable.value.len()))?;
        let value = variable.map(|variable| variable.value.replace('\n', "")).unwrap_or_default();
        let mut is_ambiguous = false;
        let result = match operator {
            _ if has_default => {
                let default = self.argument(text, depth, needed && value.is_empty(), '}', false)?;
                if value.is_empty() { default } else { value }
            }
            "" if counts => value.len().to_string(),
            "" | "^," | ",^" => value,
            "^^" | "^" | ",," | "," => recase(&value, operator.starts_with('^'), operator.len() == 2),
            ":" => {
                let start = self.argument(text, depth, needed, ':', false)?;
                let has_length = eat_all(text, ':');
                let length = has_length.then(|| self.argument(text, depth, needed, '}', false)).transpose()?;
                match (start.parse(), length.map_or(Ok(i64::MAX), |length| length.parse())) {
                    (Ok(start), Ok(length)) => slice(&value, start, length).ok_or(Mistake::Malformed)?,
                    _ => {
                        is_ambiguous = true;
                        value
                    }
                }
            }
            "#" | "##" | "%" | "%%" => {
                let pattern = self.argument(text, depth, needed, '}', false)?;
                self.spend(value.len().saturating_mul(pattern.len()))?;
                // To trim a suffix, Flux reverses the pattern's text, which breaks any brackets in it.
                let at_end = operator.starts_with('%');
                let turn = |text: &str| if at_end { text.chars().rev().collect() } else { text.to_owned() };
                let glob = Glob::new(&turn(&pattern));
                is_ambiguous = glob.is_none() || pattern.contains("[!") || at_end && pattern.contains(['[', '\\']);
                glob.map(|glob| turn(&glob.trim_start(&turn(&value), operator.len() == 2))).unwrap_or(value)
            }
            _ if text.starts_with('/') => return Err(Mistake::Malformed),
            _ => {
                let old = self.argument(text, depth, needed, '/', true)?;
                let has_two_slashes = text.starts_with("//");
                let has_new = eat_all(text, '/') && !text.starts_with('}');
                // Flux replaces a prefix or suffix only if a replacement is given.
                let does_nothing = matches!(operator, "/#" | "/%") && !has_new;
                is_ambiguous = has_two_slashes || does_nothing;
                let new = if has_new { self.argument(text, depth, needed, '}', true)? } else { String::new() };
                self.spend(value.matches(&old).count().saturating_mul(new.len()))?;
                match operator {
                    _ if does_nothing => value,
                    "//" => value.replace(&old, &new),
                    "/#" => value.strip_prefix(&old).map_or(value.clone(), |rest| format!("{new}{rest}")),
                    "/%" => value.strip_suffix(&old).map_or(value.clone(), |rest| format!("{rest}{new}")),
                    _ => value.replacen(&old, &new, 1),
                }
            }
        };
        if !eat(text, "}") {
            return Err(Mistake::Malformed);
        }
        match variable {
            _ if is_ambiguous && !self.layout.is_flux() => return Err(Mistake::Ambiguous),
            None if needed && !has_default && !self.variables.contains_key(Variable::LENIENT) => {
                return Err(Mistake::Unset(name.into()));
            }
            Some(variable) if variable.secret && result != variable.value => secrets::add(&mut self.secrets, &result),
            _ => {}
        }
        Ok(result)
    }

    /// Reads up to `end` or the closing brace.
    fn argument(
        &mut self,
        text: &mut &str,
        depth: usize,
        needed: bool,
        end: char,
        escapes: bool,
    ) -> Result<String, Mistake> {
        let mut out = String::new();
        loop {
            if eat(text, "${") {
                out.push_str(&self.expression(text, depth + 1, needed)?);
                continue;
            }
            let escaped = escapes && ["\\/", "\\\\", "$$"].iter().any(|escape| text.starts_with(escape));
            let mut characters = text[usize::from(escaped)..].chars();
            match characters.next().ok_or(Mistake::Malformed)? {
                c if !escaped && (c == end || c == '}') => return Ok(out),
                c => out.push(c),
            }
            *text = characters.as_str();
        }
    }

    fn spend(&mut self, bytes: usize) -> Result<(), Mistake> {
        self.spent = self.spent.saturating_add(bytes as u64);
        if self.spent > limits::SUBSTITUTED_BYTES { Err(Mistake::TooMuch) } else { Ok(()) }
    }
}

fn eat(text: &mut &str, start: &str) -> bool {
    text.strip_prefix(start).map(|rest| *text = rest).is_some()
}

fn eat_all(text: &mut &str, c: char) -> bool {
    let before = text.len();
    *text = text.trim_start_matches(c);
    text.len() < before
}

/// Changes case as Go does, one letter for one: `ß` has no upper case.
fn recase(value: &str, upper: bool, all: bool) -> String {
    let change = |(at, c): (usize, char)| match c.to_uppercase() {
        _ if at > 0 && !all => c,
        mut capital if upper => capital.next().filter(|_| capital.len() == 0).unwrap_or(c),
        _ => c.to_lowercase().next().unwrap_or(c),
    };
    value.char_indices().map(change).collect()
}

/// Slices by bytes, counting from the end if `start` is negative.
/// Returns `None` where Flux fails: for a negative length, or a cut inside a character.
fn slice(value: &str, start: i64, length: i64) -> Option<String> {
    let size = value.len() as i64;
    let start = if start < 0 { (size + start).max(0) } else { start };
    let end = usize::try_from(start.saturating_add(length).min(size)).ok()?;
    value.get(start.min(size) as usize..end).map(String::from)
}
