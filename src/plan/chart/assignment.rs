//! The syntax of `helm --set`: paths such as `a.b[0]`, each with a value or a `{list}`. No error quotes a value.

use serde_json::{Value, json};
use std::iter::Peekable;
use std::str::Chars;

const MAX_STEPS: usize = 30;
/// An index makes a list of that length, so the indexes of one line may add up to no more than this.
const MAX_ITEMS: usize = 4096;
const NO_PATH: &str = "it is not a path such as image.tag or hosts[0], or a comma in its value lacks a backslash";

#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    Key(String),
    Index(usize),
}

/// No `Debug`: the value may be secret.
#[derive(Clone)]
pub struct Assignment {
    pub path: Vec<Step>,
    pub value: Value,
}

type Text<'a> = Peekable<Chars<'a>>;

/// Reads `PATH=VALUE,PATH=VALUE`. With `as_text`, no value is a number, a boolean or null.
pub fn parse(line: &str, as_text: bool) -> Result<Vec<Assignment>, &'static str> {
    let mut text = line.chars().peekable();
    let mut room = MAX_ITEMS;
    let mut all = Vec::new();
    while text.peek().is_some() {
        all.push(Assignment { path: steps(&mut text, &mut room)?, value: value(&mut text, as_text)? });
    }
    Ok(all)
}

/// Reads a text that must be one path and nothing else.
pub fn path(name: &str) -> Result<Vec<Step>, &'static str> {
    let line = format!("{name}=");
    let mut room = MAX_ITEMS;
    let mut text = line.chars().peekable();
    let path = steps(&mut text, &mut room)?;
    if text.next().is_none() { Ok(path) } else { Err(NO_PATH) }
}

/// What Flux makes of the content of a key that has a `targetPath`. Quotes around it make it a text.
pub fn of_target(name: &str, content: &str, is_literal: bool) -> Result<Vec<Assignment>, &'static str> {
    const QUOTES: [char; 2] = ['\'', '"'];
    if is_literal {
        return Ok(vec![Assignment { path: path(name)?, value: content.into() }]);
    }
    let is_quoted = QUOTES.iter().any(|quote| content.starts_with(*quote) && content.ends_with(*quote));
    parse(&format!("{name}={}", if is_quoted { content.trim_matches(QUOTES) } else { content }), is_quoted)
}

/// Reads a path and the `=` after it.
fn steps(text: &mut Text, room: &mut usize) -> Result<Vec<Step>, &'static str> {
    let mut steps = Vec::new();
    let mut mark = Some('.');
    while steps.len() <= MAX_STEPS {
        match mark {
            Some('=') => return Ok(steps),
            Some('.') => {
                let (key, next) = until(text, "=[,.");
                steps.push(Step::Key(Some(key).filter(|key| !key.is_empty()).ok_or(NO_PATH)?));
                mark = next;
            }
            Some('[') => {
                let index: usize = until(text, "]").0.parse().map_err(|_| NO_PATH)?;
                *room = room.checked_sub(index).ok_or("its index is too high")?;
                steps.push(Step::Index(index));
                mark = text.next();
            }
            _ => return Err(NO_PATH),
        }
    }
    Err("its path is too deep")
}

fn value(text: &mut Text, as_text: bool) -> Result<Value, &'static str> {
    let read = |word: String| if as_text { word.into() } else { typed(word) };
    if text.next_if_eq(&'{').is_none() {
        return Ok(read(until(text, ",").0));
    }
    let mut items = Vec::new();
    loop {
        let (item, mark) = until(text, ",}");
        items.push(read(item));
        if mark.ok_or("its value starts a list with { and does not end it")? == '}' {
            text.next_if_eq(&',');
            return Ok(items.into());
        }
    }
}

fn typed(word: String) -> Value {
    match word.to_ascii_lowercase().as_str() {
        "true" => true.into(),
        "false" => false.into(),
        "null" => Value::Null,
        digits if digits.starts_with('0') && digits != "0" => word.into(),
        other => other.parse::<i64>().map_or(word.into(), Value::from),
    }
}

/// The text up to the first of `marks` that has no backslash before it, and that mark.
fn until(text: &mut Text, marks: &str) -> (String, Option<char>) {
    let mut word = String::new();
    while let Some(next) = text.next() {
        match next {
            '\\' => word.extend(text.next()),
            mark if marks.contains(mark) => return (word, Some(mark)),
            other => word.push(other),
        }
    }
    (word, None)
}

impl Assignment {
    /// Returns how many items its indexes have added to lists.
    pub fn apply(&self, values: &mut Value) -> Result<usize, &'static str> {
        const IN_THE_WAY: &str = "its path leads through a value of another type";
        let mut place = values;
        let mut is_item = false;
        let mut added = 0;
        for step in &self.path {
            place = match step {
                Step::Key(key) => {
                    // As in Helm, a map replaces any item of a list, but no value of a map.
                    if place.is_null() || is_item && !place.is_object() {
                        *place = json!({});
                    }
                    place.as_object_mut().ok_or(IN_THE_WAY)?.entry(key).or_insert(Value::Null)
                }
                Step::Index(index) => {
                    if place.is_null() {
                        *place = json!([]);
                    }
                    let items = place.as_array_mut().ok_or(IN_THE_WAY)?;
                    added += (index + 1).saturating_sub(items.len());
                    items.resize(items.len().max(index + 1), Value::Null);
                    &mut items[*index]
                }
            };
            is_item = matches!(step, Step::Index(_));
        }
        place.clone_from(&self.value);
        Ok(added)
    }

    /// Whether `values` still have this value at this path.
    pub fn holds_in(&self, values: &Value) -> bool {
        let found = self.path.iter().fold(values, |at, step| match step {
            Step::Key(key) => &at[key],
            Step::Index(index) => &at[index],
        });
        *found == self.value
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn set(mut values: Value, all: Result<Vec<Assignment>, &'static str>) -> Result<Value, &'static str> {
        all?.iter().try_for_each(|it| it.apply(&mut values).map(drop))?;
        Ok(values)
    }

    #[test]
    fn a_line_sets_typed_values_in_maps_and_lists() {
        let line = r"a.b=1,a.c\.d=TRUE,e[1].f=007,g={x,2},h=1\,2,i=null,j=,k=1.5";
        let expected = json!({
            "a": {"b": 1, "c.d": true, "old": 0}, "e": ["first", {"f": "007"}], "g": ["x", 2], "h": "1,2",
            "i": null, "j": "", "k": "1.5",
        });
        assert_eq!(set(json!({"a": {"old": 0}, "e": ["first"]}), parse(line, false)), Ok(expected));
        assert_eq!(set(json!({}), parse("a=1,b={true}", true)), Ok(json!({"a": "1", "b": ["true"]})));
    }

    #[test]
    fn quotes_make_a_target_a_text_and_a_literal_is_taken_whole() {
        let target = |content, is_literal| set(json!({}), of_target("a", content, is_literal));
        assert_eq!(target("12", false), Ok(json!({"a": 12})));
        assert_eq!(target("'12'", false), Ok(json!({"a": "12"})));
        assert_eq!(target(r#""{a,b\""#, true), Ok(json!({"a": r#""{a,b\""#})));
        assert_eq!(target("x,y", false), Err(NO_PATH));
    }

    #[test]
    fn what_is_no_assignment_is_refused() {
        for line in ["a", "=1", "a..b=1", "a[x]=1", "a[-1]=1", "a[0]b=1", "a[99999]=1", "a={1", "a=1,a.b=2", "a[0"] {
            assert!(set(json!({}), parse(line, false)).is_err(), "{line}");
        }
        assert!(["a=/etc/hosts,b", "a,b", "a\\", "", &"a.".repeat(40)].iter().all(|name| path(name).is_err()));
    }
}
