//! Splits a Go template into text and actions, and an action into its tokens.

use crate::model::limits;

pub enum Token<'a> {
    /// A keyword, function, variable, field, number or operator.
    Word(&'a str),
    /// With its quotes.
    Quoted(&'a str),
    /// A pipeline in parentheses, and the fields that follow it, such as `.a.b`.
    Group(Vec<Token<'a>>, &'a str),
}

pub struct Action<'a> {
    /// With its braces.
    pub written: &'a str,
    pub trims_before: bool,
    pub trims_after: bool,
    /// `None` for a comment.
    pub tokens: Option<Vec<Token<'a>>>,
}

const SPACE: [char; 4] = [' ', '\t', '\r', '\n'];
const UNCLOSED: &str = "a brace, parenthesis, quote or comment is not closed";

/// Reads the action that `text` starts with.
pub fn action(text: &str) -> Result<Action<'_>, &'static str> {
    let inner = text.strip_prefix("{{").ok_or(UNCLOSED)?;
    let trimmed = inner.strip_prefix('-').and_then(|rest| rest.strip_prefix(SPACE));
    let mut rest = trimmed.unwrap_or(inner);
    let tokens = match rest.strip_prefix("/*") {
        Some(comment) => {
            rest = comment.split_once("*/").ok_or(UNCLOSED)?.1;
            None
        }
        None => Some(tokens(&mut rest, 0)?),
    };
    let (trims_after, after) = end(rest).ok_or(UNCLOSED)?;
    Ok(Action { written: &text[..text.len() - after.len()], trims_before: trimmed.is_some(), trims_after, tokens })
}

/// If the action ends here: whether it trims, and what follows it.
fn end(text: &str) -> Option<(bool, &str)> {
    let trimming = text.strip_prefix(SPACE).and_then(|rest| rest.strip_prefix("-}}"));
    Some((trimming.is_some(), trimming.or(text.strip_prefix("}}"))?))
}

/// Reads up to the end of the action or to a closing parenthesis.
fn tokens<'a>(rest: &mut &'a str, depth: usize) -> Result<Vec<Token<'a>>, &'static str> {
    let mut all = Vec::new();
    while end(rest).is_none() && !rest.starts_with(')') {
        match rest.chars().next().ok_or(UNCLOSED)? {
            c if SPACE.contains(&c) => _ = take(rest, 1),
            '(' if depth == limits::NESTING => return Err("its parentheses are nested too deeply"),
            '(' => {
                take(rest, 1);
                let inner = tokens(rest, depth + 1)?;
                *rest = rest.strip_prefix(')').ok_or(UNCLOSED)?;
                let length = if rest.starts_with('.') { word_length(rest) } else { 0 };
                all.push(Token::Group(inner, take(rest, length)));
            }
            quote @ ('"' | '\'' | '`') => all.push(Token::Quoted(take(rest, quotation(rest, quote).ok_or(UNCLOSED)?))),
            ':' if rest.starts_with(":=") => all.push(Token::Word(take(rest, 2))),
            '|' | ',' | '=' => all.push(Token::Word(take(rest, 1))),
            _ if word_length(rest) == 0 => return Err("its syntax is wrong"),
            _ => all.push(Token::Word(take(rest, word_length(rest)))),
        }
    }
    Ok(all)
}

fn take<'a>(rest: &mut &'a str, length: usize) -> &'a str {
    let taken;
    (taken, *rest) = rest.split_at(length);
    taken
}

fn word_length(text: &str) -> usize {
    text.find(|c: char| !c.is_alphanumeric() && !"_.$+-".contains(c)).unwrap_or(text.len())
}

fn quotation(text: &str, quote: char) -> Option<usize> {
    let mut characters = text.char_indices().skip(1);
    loop {
        match characters.next()? {
            (_, '\\') if quote != '`' => _ = characters.next(),
            (at, c) if c == quote => return Some(at + 1),
            _ => {}
        }
    }
}
