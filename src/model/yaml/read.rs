//! Reads YAML and JSON files as kubectl does, straight into compact JSON.

use super::{Document, Fault, build};
use crate::model::{Position, SyncError, limits};
use serde_json::Value;
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::sync::Arc;

/// Every non-null document of a file with its position, without expanding lists or validating anything.
pub fn documents(file: &str, bytes: &[u8]) -> Result<Vec<(Position, Value)>, SyncError> {
    let documents = values(bytes).map_err(|fault| fault.in_file(file))?;
    let file: Arc<str> = file.into();
    Ok(documents.into_iter().map(|(line, value)| (Position { file: file.clone(), line }, value)).collect())
}

/// Hands each document of a file to `take`, so that only one is held at a time.
pub fn each_document<E: From<Fault>>(bytes: &[u8], mut take: impl FnMut(Document) -> Result<(), E>) -> Result<(), E> {
    let text = str::from_utf8(bytes).map_err(|error| {
        Fault::new(1 + line_breaks(&bytes[..error.valid_up_to()]), "the file is not UTF-8 text; save it as UTF-8")
    })?;
    let mut copied = 0;
    let mut read = |piece: &str, line: u32| {
        let Some(document) = build::document(piece, line).map_err(|fault| fault.with_likely_cause(piece))? else {
            return Ok(());
        };
        copied += document.copied;
        if copied > limits::ALIAS_BYTES {
            return Err(Fault::limit(line, "alias expansion", limits::mebibytes(limits::ALIAS_BYTES)).into());
        }
        take(document)
    };
    let (rest, line) = leading_json(text.trim_start_matches('\u{feff}'), &mut read)?;
    refuse_control_characters(rest, line)?;
    each_piece(rest, line, &mut read)
}

/// The documents of a file that is small enough to hold as trees.
pub fn values(bytes: &[u8]) -> Result<Vec<(u32, Value)>, Fault> {
    let mut all = Vec::new();
    each_document(bytes, |document| {
        if all.len() >= limits::OBJECTS {
            return Err(Fault::limit(document.line, "the file", format!("{} documents", limits::OBJECTS)));
        }
        all.push((document.line, document.value()));
        Ok(())
    })?;
    Ok(all)
}

/// Reads the JSON values that a file starts with, and returns the rest with its first line.
fn leading_json<'a, E: From<Fault>>(
    text: &'a str,
    read: &mut impl FnMut(&str, u32) -> Result<(), E>,
) -> Result<(&'a str, u32), E> {
    let mut done = 0;
    let mut line = 1;
    let mut count = 0;
    if !text.trim_start().starts_with('{') {
        return Ok((text, line));
    }
    let mut stream = serde_json::Deserializer::from_str(text).into_iter::<&RawValue>();
    while let Some(value) = stream.next() {
        match value {
            Ok(value) if value.get().starts_with(['{', '[']) => {
                let piece = &text[done..stream.byte_offset()];
                let blank = piece.len() - value.get().len();
                read(&as_yaml(value.get()), line + line_breaks(&piece.as_bytes()[..blank]))?;
                done = stream.byte_offset();
                line += line_breaks(piece.as_bytes());
                count += 1;
            }
            // Flow-style YAML starts like JSON, and `---` may follow one JSON value.
            _ if count < 2 => break,
            Ok(_) => return Err(Fault::new(line, "the JSON that follows this line is not an object").into()),
            Err(error) => return Err(Fault::new(error.line() as u32, "this is not valid JSON").into()),
        }
    }
    Ok((&text[done..], line))
}

/// Makes JSON valid as YAML, by escaping the few characters that YAML does not allow raw.
fn as_yaml(json: &str) -> Cow<'_, str> {
    let is_special = |c| matches!(c, '\u{7f}'..='\u{9f}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    if !json.contains(is_special) {
        return json.into();
    }
    json.chars().map(|c| if is_special(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() }).collect()
}

/// kubectl cuts a file at its `---` lines before it parses anything.
fn each_piece<E: From<Fault>>(
    text: &str,
    first_line: u32,
    read: &mut impl FnMut(&str, u32) -> Result<(), E>,
) -> Result<(), E> {
    let mut start = 0;
    let mut start_line = first_line;
    let mut end = 0;
    for (number, line) in (first_line..).zip(text.split_inclusive('\n')) {
        if let Some(after) = line.strip_prefix("---").map(str::trim) {
            if !after.is_empty() && !after.starts_with('#') {
                return Err(Fault::new(number, "only a comment may follow --- on its line").into());
            }
            read(&text[start..end], start_line)?;
            start = end + line.len();
            start_line = number + 1;
        }
        end += line.len();
    }
    read(&text[start..], start_line)
}

fn refuse_control_characters(text: &str, first_line: u32) -> Result<(), Fault> {
    let is_plain = |byte: u8| matches!(byte, b' '..=b'~' | b'\t' | b'\n' | b'\r');
    // With no early exit this loop is vectorised, and most files pass it.
    if text.bytes().fold(true, |plain, byte| plain & is_plain(byte)) {
        return Ok(());
    }
    let forbidden = |c: char| c.is_control() && !matches!(c, '\t' | '\n' | '\r' | '\u{85}');
    match text.find(forbidden) {
        None => Ok(()),
        Some(at) => Err(Fault::new(
            first_line + line_breaks(&text.as_bytes()[..at]),
            "YAML does not allow the control character on this line; remove it, or save the file as UTF-8",
        )),
    }
}

fn line_breaks(bytes: &[u8]) -> u32 {
    bytes.iter().filter(|byte| **byte == b'\n').count() as u32
}
