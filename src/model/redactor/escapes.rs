//! Undoes the escapes of URLs, JSON, YAML, Go and HTML, and remembers where each byte came from.

use std::ops::Range;

pub struct Unescaped {
    pub bytes: Vec<u8>,
    /// After each escape: the length of `bytes` so far, and of the text that was read for them.
    marks: Vec<(usize, usize)>,
}

impl Unescaped {
    /// The part of the original text that gave `place`.
    pub fn origin(&self, place: Range<usize>) -> Range<usize> {
        let original = |offset: usize| {
            let last = self.marks[..self.marks.partition_point(|mark| mark.0 <= offset)].last();
            last.map_or(offset, |(written, read)| read + offset - written)
        };
        original(place.start)..original(place.end)
    }
}

enum Meaning {
    Byte(u8),
    Char(char),
    Nothing,
}

/// Removes one layer of escapes. Returns `None` if `text` has none.
pub fn undo(text: &[u8]) -> Option<Unescaped> {
    let mut bytes = Vec::new();
    let mut marks = Vec::new();
    let mut copied = 0;
    let mut index = 0;
    while index < text.len() {
        let found = match text[index] {
            b'\\' => backslash(&text[index + 1..]),
            b'%' => number(&text[index + 1..], 2, 16).map(|byte| (Meaning::Byte(byte as u8), 2)),
            b'&' => entity(&text[index + 1..]),
            b'\'' if text.get(index + 1) == Some(&b'\'') => Some((Meaning::Byte(b'\''), 1)),
            // YAML folds a long line at a space.
            b'\n' if text.get(index + 1) == Some(&b' ') => Some((Meaning::Byte(b' '), indentation(&text[index + 1..]))),
            _ => None,
        };
        index += 1;
        let Some((meaning, length)) = found else { continue };
        bytes.extend_from_slice(&text[copied..index - 1]);
        match meaning {
            Meaning::Byte(byte) => bytes.push(byte),
            Meaning::Char(c) => bytes.extend_from_slice(c.encode_utf8(&mut [0; 4]).as_bytes()),
            Meaning::Nothing => {}
        }
        index += length;
        copied = index;
        marks.push((bytes.len(), index));
    }
    (!marks.is_empty()).then(|| {
        bytes.extend_from_slice(&text[copied..]);
        Unescaped { bytes, marks }
    })
}

fn indentation(text: &[u8]) -> usize {
    text.iter().take_while(|byte| **byte == b' ').count()
}

fn number(text: &[u8], digits: usize, radix: u32) -> Option<u32> {
    let append = |number: u32, digit: &u8| number.checked_mul(radix)?.checked_add(char::from(*digit).to_digit(radix)?);
    text.get(..digits)?.iter().try_fold(0, append)
}

/// The meaning and the length of what follows a backslash.
fn backslash(text: &[u8]) -> Option<(Meaning, usize)> {
    let (letter, rest) = text.split_first()?;
    let (code, length) = match letter {
        b'\n' => return Some((Meaning::Nothing, 1 + indentation(rest))),
        b'0'..=b'3' if number(text, 3, 8).is_some() => return Some((Meaning::Byte(number(text, 3, 8)? as u8), 3)),
        b'x' => return hexadecimal(text),
        b'u' => match (number(rest, 4, 16)?, rest[4..].strip_prefix(b"\\u").and_then(|low| number(low, 4, 16))) {
            (high @ 0xd800..0xdc00, Some(low @ 0xdc00..0xe000)) => (0x10000 + ((high & 0x3ff) << 10 | low & 0x3ff), 11),
            (code, _) => (code, 5),
        },
        b'U' => (number(rest, 8, 16)?, 9),
        b'0' => (0, 1),
        b'a' => (7, 1),
        b'b' => (8, 1),
        b't' => (9, 1),
        b'n' => (10, 1),
        b'v' => (11, 1),
        b'f' => (12, 1),
        b'r' => (13, 1),
        b'e' => (27, 1),
        b'N' => (0x85, 1),
        b'_' => (0xa0, 1),
        b'L' => (0x2028, 1),
        b'P' => (0x2029, 1),
        _ if letter.is_ascii_punctuation() || *letter == b' ' => (u32::from(*letter), 1),
        _ => return None,
    };
    Some((Meaning::Char(char::from_u32(code)?), length))
}

/// `\xc3` is a byte of UTF-8 in Go, and a whole character in YAML. Only the escapes that follow can tell.
fn hexadecimal(text: &[u8]) -> Option<(Meaning, usize)> {
    let first = number(&text[1..], 2, 16)? as u8;
    let following = text[3..].chunks(4).take(3).map_while(|it| Some(number(it.strip_prefix(b"\\x")?, 2, 16)? as u8));
    let bytes: Vec<_> = std::iter::once(first).chain(following).collect();
    Some(match bytes.utf8_chunks().next().and_then(|chunk| chunk.valid().chars().next()) {
        Some(c) => (Meaning::Char(c), 4 * c.len_utf8() - 1),
        None => (Meaning::Char(first.into()), 3),
    })
}

/// The meaning and the length of what follows an ampersand.
fn entity(text: &[u8]) -> Option<(Meaning, usize)> {
    let name = &text[..text.iter().take(10).position(|byte| *byte == b';')?];
    let c = match name {
        b"amp" => '&',
        b"lt" => '<',
        b"gt" => '>',
        b"quot" => '"',
        b"apos" => '\'',
        [b'#', b'x' | b'X', digits @ ..] => char::from_u32(number(digits, digits.len(), 16)?)?,
        [b'#', digits @ ..] => char::from_u32(number(digits, digits.len(), 10)?)?,
        _ => return None,
    };
    Some((Meaning::Char(c), name.len() + 1))
}
