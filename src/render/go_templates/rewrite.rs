//! Rewrites a template so that Helm runs it as Argo CD would. Helm takes no further functions, and its `missingkey` is
//! always `zero`.

use super::tokens::{self, Token};
use crate::model::limits;

const KEYWORDS: &[&str] = &["if", "else", "with", "range", "end", "break", "continue"];
/// Helm's own functions, and those of Sprig that Argo CD removes.
const ABSENT: &[&str] = &[
    "env",
    "expandenv",
    "fromJsonArray",
    "fromToml",
    "getHostByName",
    "include",
    "lookup",
    "mustToToml",
    "mustToYaml",
    "required",
    "toToml",
    "toYamlPretty",
    "tpl",
];
/// A function, and what goes before and after its arguments in its place. `functions.tpl` defines the templates.
const REPLACED: &[(&str, &str, &str)] = &[
    ("fail", r#"include "espalier/stop/fail""#, ""),
    ("fromJson", r#"include "espalier/jsonMap""#, r#" | fromJson | pluck "value" | first"#),
    ("fromYaml", r#"include "espalier/yamlMap""#, " | fromYaml"),
    ("fromYamlArray", r#"include "espalier/yamlList""#, " | fromYamlArray"),
    ("normalize", r#"include "espalier/normalize""#, ""),
    ("slugify", "list", r#" | include "espalier/slugify""#),
];

#[derive(Clone, Copy, PartialEq)]
pub enum MissingKey {
    Invalid,
    Zero,
    Error,
}

impl MissingKey {
    pub fn of(options: &[String]) -> Result<Self, String> {
        options.iter().try_fold(Self::Invalid, |_, option| match option.as_str() {
            "missingkey=default" | "missingkey=invalid" => Ok(Self::Invalid),
            "missingkey=zero" => Ok(Self::Zero),
            "missingkey=error" => Ok(Self::Error),
            _ => Err(format!("goTemplateOptions has {option:?}; write missingkey=error, zero or default")),
        })
    }
}

pub struct Rewritten<'a> {
    pub text: String,
    /// Each action as it was written, by the line of `text` that it starts on. No two share one.
    actions: Vec<(usize, &'a str)>,
}

impl Rewritten<'_> {
    pub fn action_at(&self, line: usize) -> Option<&str> {
        self.actions.iter().rfind(|(first, _)| *first <= line).or(self.actions.first()).map(|(_, action)| *action)
    }
}

/// `number` keeps the names that this template defines apart from those of the others in its batch.
pub fn rewrite(template: &str, number: usize, missing_key: MissingKey) -> Result<Rewritten<'_>, String> {
    let writer = Writer { number, missing_key };
    // Helm would drop a byte order mark at the start of a file.
    let mut out = Rewritten { text: r#"{{""}}"#.into(), actions: Vec::new() };
    let mut rest = template;
    let mut line = 1;
    while let Some(start) = rest.find("{{") {
        let (text, from_action) = rest.split_at(start);
        let action = tokens::action(from_action).map_err(|why| {
            fault(from_action.split_inclusive("}}").next().and_then(|it| it.lines().next()).unwrap_or_default(), why)
        })?;
        line += text.matches('\n').count();
        let code = match &action.tokens {
            Some(tokens) => {
                let code = writer.action(tokens).map_err(|why| fault(action.written, &why))?;
                out.actions.push((line + 1, action.written));
                let [before, after] = [action.trims_before, action.trims_after].map(|it| if it { "-" } else { "" });
                format!("{{{{{before}\n{code} {after}}}}}")
            }
            None => action.written.into(),
        };
        line += code.matches('\n').count();
        out.text.extend([text, &code]);
        rest = &from_action[action.written.len()..];
    }
    out.text.push_str(rest);
    Ok(out)
}

pub fn fault(action: &str, reason: &str) -> String {
    let shown: String = action.split_whitespace().collect::<Vec<_>>().join(" ").chars().take(160).collect();
    format!("the Go template fails at {shown}: {reason}")
}

pub fn no_function(name: &str) -> String {
    format!("there is no function {name}; a parameter is written .{name}")
}

struct Writer {
    number: usize,
    missing_key: MissingKey,
}

impl Writer {
    fn action(&self, tokens: &[Token]) -> Result<String, String> {
        if let [Token::Word(keyword @ ("define" | "template" | "block")), Token::Quoted(name), rest @ ..] = tokens {
            let (quote, name) = name.split_at(1);
            return Ok(format!("{keyword} {quote}user{}/{name} {}", self.number, self.pipeline(rest)?));
        }
        let keywords = tokens.iter().map_while(|token| word(token).filter(|word| KEYWORDS.contains(word)));
        let keywords: Vec<_> = keywords.collect();
        Ok(format!("{} {}", keywords.join(" "), self.pipeline(&tokens[keywords.len()..])?))
    }

    fn pipeline(&self, tokens: &[Token]) -> Result<String, String> {
        let assignment = tokens.iter().position(|token| matches!(token, Token::Word(":=" | "=")));
        let (variables, rest) = tokens.split_at(assignment.map_or(0, |at| at + 1));
        let variables = variables.iter().map(|token| self.operand(token, true)).collect::<Result<Vec<_>, _>>()?;
        let commands = rest.split(|token| word(token) == Some("|")).enumerate();
        let commands = commands.map(|(index, it)| self.command(it, index > 0)).collect::<Result<Vec<_>, _>>()?;
        Ok(format!("{} {}", variables.join(" "), commands.join(" | ")))
    }

    fn command(&self, tokens: &[Token], is_piped: bool) -> Result<String, String> {
        let Some((head, arguments)) = tokens.split_first() else { return Ok(String::new()) };
        let written = arguments.iter().map(|token| self.operand(token, false)).collect::<Result<Vec<_>, _>>()?;
        if let ([Token::Word("index"), Token::Word(map), _], [checked, key]) = (tokens, &written[..])
            && is_map_of_texts(map)
            && !is_piped
        {
            return Ok(format!(r#"dig {key} "" {checked}"#));
        }
        let written = written.join(" ");
        Ok(match REPLACED.iter().find(|(name, ..)| word(head) == Some(name)) {
            Some((_, before, after)) => format!("{before} {written}{after}"),
            // A field that is given arguments is a method.
            None => format!("{} {written}", self.operand(head, is_piped || !arguments.is_empty())?),
        })
    }

    fn operand(&self, token: &Token, keeps_fields: bool) -> Result<String, String> {
        let (receiver, fields) = match token {
            Token::Quoted(text) => return Ok((*text).into()),
            Token::Group(inner, fields) => (format!("({})", self.pipeline(inner)?), *fields),
            Token::Word(word) => {
                let (receiver, fields) = word.split_at(word.find('.').unwrap_or(word.len()));
                if ABSENT.contains(&receiver) {
                    return Err(no_function(receiver));
                }
                (receiver.into(), fields)
            }
        };
        let keys: Vec<_> = fields.split('.').skip(1).collect();
        if keys.len() > limits::NESTING {
            return Err(format!("its chain of fields is past the limit of {}", limits::NESTING));
        }
        let is_name = |key: &&str| key.starts_with(|c: char| c.is_alphabetic() || c == '_');
        let is_number = receiver.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '+');
        if keeps_fields || is_number || keys.is_empty() || !keys.iter().all(is_name) {
            return Ok(receiver + fields);
        }
        Ok(match self.missing_key {
            // In parentheses, a missing value has fields, which are missing too.
            MissingKey::Invalid => format!("{}{receiver}.{})", "(".repeat(keys.len()), keys.join(").")),
            MissingKey::Zero => match format!("{receiver}{fields}").rsplit_once('.') {
                Some((map, key)) if is_map_of_texts(map) => format!(r#"(dig "{key}" "" {map})"#),
                _ => receiver + fields,
            },
            MissingKey::Error => {
                let value = if receiver.is_empty() { "." } else { &receiver };
                let keys = keys.join(r#"" ""#);
                format!(r#"(or (include "espalier/require" (list ($espalier := {value}) "{keys}")) $espalier{fields})"#)
            }
        })
    }
}

fn word<'a>(token: &Token<'a>) -> Option<&'a str> {
    if let Token::Word(word) = token { Some(word) } else { None }
}

/// Whether Argo CD types the map as one of strings, in which a missing key gives an empty string.
fn is_map_of_texts(fields: &str) -> bool {
    matches!(fields, ".values" | "$.values")
        || [".metadata.labels", ".metadata.annotations"].iter().any(|it| fields.ends_with(it))
}
