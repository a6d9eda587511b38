//! Shell patterns as Go reads them, and so as Flux and Helm do.

use super::limits;
use std::ops::RangeInclusive;
use std::str::Chars;

pub struct Glob(Vec<Piece>);

enum Piece {
    Anything,
    /// Any text without a `/`.
    Name,
    /// One character that is in the ranges or, if `negated`, is not.
    One {
        ranges: Vec<RangeInclusive<char>>,
        negated: bool,
    },
}

impl Glob {
    /// Returns `None` if the pattern is malformed.
    pub fn new(pattern: &str) -> Option<Self> {
        Self::read(pattern, false)
    }

    /// A pattern in which only `**` stands for text with a `/` in it.
    pub fn for_addresses(pattern: &str) -> Option<Self> {
        Self::read(pattern, true)
    }

    fn read(pattern: &str, minds_slashes: bool) -> Option<Self> {
        let only = |c| Piece::One { ranges: vec![c..=c], negated: false };
        let mut pieces = Vec::new();
        let mut characters = pattern.chars();
        while let Some(c) = characters.next() {
            pieces.push(match c {
                '*' if minds_slashes && !characters.as_str().starts_with('*') => Piece::Name,
                '?' if minds_slashes => Piece::One { ranges: vec!['/'..='/'], negated: true },
                '*' => Piece::Anything,
                '?' => Piece::One { ranges: Vec::new(), negated: true },
                '\\' => only(characters.next()?),
                '[' => class(&mut characters)?,
                _ => only(c),
            });
        }
        Some(Self(pieces))
    }

    pub fn matches(&self, text: &str) -> bool {
        self.matching_prefixes(text).last() == Some(&true)
    }

    /// `text` without the shortest or longest match at its start. As in Flux, an empty match does not count.
    pub fn trim_start(&self, text: &str, longest: bool) -> String {
        let matches = self.matching_prefixes(text);
        let mut lengths = (1..matches.len()).filter(|n| matches[*n]);
        text.chars().skip(if longest { lengths.next_back() } else { lengths.next() }.unwrap_or(0)).collect()
    }

    /// For each n, whether the first n characters match.
    fn matching_prefixes(&self, text: &str) -> Vec<bool> {
        let text: Vec<char> = text.chars().collect();
        let mut matches = vec![false; text.len() + 1];
        matches[0] = true;
        for piece in &self.0 {
            match piece {
                Piece::Anything => (1..matches.len()).for_each(|n| matches[n] |= matches[n - 1]),
                Piece::Name => (1..matches.len()).for_each(|n| matches[n] |= matches[n - 1] && text[n - 1] != '/'),
                Piece::One { ranges, negated } => {
                    for (n, c) in text.iter().enumerate().rev() {
                        matches[n + 1] = matches[n] && ranges.iter().any(|range| range.contains(c)) != *negated;
                    }
                    matches[0] = false;
                    if !matches.contains(&true) {
                        break;
                    }
                }
            }
        }
        matches
    }
}

/// Reads what follows a `[`. Only `^` negates: a `!` is an ordinary character.
fn class(characters: &mut Chars) -> Option<Piece> {
    let eat = |characters: &mut Chars, c: char| characters.as_str().starts_with(c) && characters.next().is_some();
    let member = |characters: &mut Chars| match characters.next()? {
        '-' | ']' => None,
        '\\' => characters.next(),
        c => Some(c),
    };
    let negated = eat(characters, '^');
    let mut ranges = Vec::new();
    while ranges.is_empty() || !eat(characters, ']') {
        let first = member(characters)?;
        ranges.push(first..=if eat(characters, '-') { member(characters)? } else { first });
    }
    Some(Piece::One { ranges, negated })
}

#[derive(Debug, PartialEq)]
pub enum PatternError {
    Malformed,
    TooLarge,
}

/// What `PatternError::TooLarge` is past, for messages.
pub fn size_limit() -> String {
    let kibibytes = limits::PATTERN_CHOICES_BYTES >> 10;
    format!("{} bytes, or {} choices of {kibibytes} KiB in all", limits::PATTERN_BYTES, limits::PATTERN_CHOICES)
}

/// One of Argo CD's patterns, as a pattern for each choice among its `{a,b}`. In these, `[!a]` negates.
pub fn alternatives(pattern: &str, read: fn(&str) -> Option<Glob>) -> Result<Vec<Glob>, PatternError> {
    if pattern.len() > limits::PATTERN_BYTES {
        return Err(PatternError::TooLarge);
    }
    let bytes = |texts: &[String]| texts.iter().map(String::len).sum::<usize>();
    // For each open brace, the texts before it and its finished choices.
    let mut open: Vec<(Vec<String>, Vec<String>)> = Vec::new();
    let mut texts = vec![String::new()];
    let mut is_in_class = false;
    let mut characters = pattern.chars().peekable();
    while let Some(c) = characters.next() {
        let mut add = |piece: &str| texts.iter_mut().for_each(|text| text.push_str(piece));
        match c {
            '\\' => add(&format!("\\{}", characters.next().ok_or(PatternError::Malformed)?)),
            '^' => add("\\^"),
            '[' if !is_in_class => {
                is_in_class = true;
                add(if characters.next_if_eq(&'!').is_some() { "[^" } else { "[" });
            }
            '{' if !is_in_class => open.push((std::mem::replace(&mut texts, vec![String::new()]), Vec::new())),
            ',' | '}' if !is_in_class && let Some((before, mut choices)) = open.pop() => {
                choices.extend(std::mem::replace(&mut texts, vec![String::new()]));
                let size = bytes(&before) * choices.len() + bytes(&choices) * before.len();
                if before.len() * choices.len() > limits::PATTERN_CHOICES || size > limits::PATTERN_CHOICES_BYTES {
                    return Err(PatternError::TooLarge);
                } else if c == ',' {
                    open.push((before, choices));
                } else {
                    texts = before
                        .iter()
                        .flat_map(|start| choices.iter().map(move |end| format!("{start}{end}")))
                        .collect();
                }
            }
            _ => {
                is_in_class &= c != ']';
                add(c.encode_utf8(&mut [0; 4]));
            }
        }
        if bytes(&texts) > limits::PATTERN_CHOICES_BYTES {
            return Err(PatternError::TooLarge);
        }
    }
    let globs: Option<_> = texts.iter().map(|text| read(text)).collect();
    globs.filter(|_| open.is_empty()).ok_or(PatternError::Malformed)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_that_is_long_or_multiplies_is_too_large() {
        let count = |pattern: String| alternatives(&pattern, Glob::new).map(|globs| globs.len());
        let braces = "{a,b}".repeat(10);
        let text = "x".repeat(100);
        assert_eq!(count(braces.clone()), Ok(1024));
        assert_eq!(count("{a".into()), Err(PatternError::Malformed));
        for pattern in [text.repeat(50), format!("{braces}{text}"), format!("{text}{braces}"), braces.repeat(2)] {
            assert_eq!(count(pattern), Err(PatternError::TooLarge));
        }
    }
}
