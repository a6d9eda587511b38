//! Prints results on standard output, and escapes untrusted text for the terminal.

use super::errors::failed;
use crate::model::SyncError;
use serde::Serialize;
use std::fmt::Display;
use std::io::{ErrorKind, IsTerminal as _, Write as _};

/// Writes `text` unescaped. A closed pipe, as from `head`, is not an error; a full disk is.
pub fn print(text: &str) -> Result<(), SyncError> {
    let mut out = std::io::stdout().lock();
    match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(failed(format!("cannot write the result: {error}"))),
        _ => Ok(()),
    }
}

pub fn print_json(value: &impl Serialize) -> Result<(), SyncError> {
    let json = serde_json::to_string_pretty(value).map_err(|error| failed(format!("cannot write JSON: {error}")))?;
    print(&(safe_json(json) + "\n"))
}

/// Whether a person is there to read a question and answer it.
pub fn can_ask() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// Asks `question`, and returns true if the answer is yes.
pub fn ask(question: &str) -> Result<bool, SyncError> {
    let mut answer = String::new();
    let asked = std::io::stderr().write_all(question.as_bytes()).and_then(|()| std::io::stdin().read_line(&mut answer));
    asked.map_err(|error| failed(format!("cannot ask: {error}; pass --yes to go ahead")))?;
    Ok(["y", "yes"].contains(&answer.trim().to_ascii_lowercase().as_str()))
}

/// The same JSON value, with the control characters that JSON lets through escaped too.
pub fn safe_json(json: String) -> String {
    escape(json, |c| c != '\n' && is_unsafe(c), |c| format!("\\u{:04x}", u32::from(c)))
}

/// Escapes `text` to one line that cannot move the cursor, change colours or reorder the text around it.
pub fn safe(text: impl Display) -> String {
    escape(text.to_string(), is_unsafe, |c| c.escape_default().to_string())
}

/// Like [`safe`], but line breaks and tabs stay.
pub fn safe_lines(text: impl Display) -> String {
    escape(text.to_string(), |c| is_unsafe(c) && !matches!(c, '\n' | '\t'), |c| c.escape_default().to_string())
}

/// `text` as one argument of a command that someone may paste.
pub fn shell_word(text: &str) -> String {
    crate::model::shell::word(&safe(text))
}

fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn escape(text: String, is_escaped: impl Fn(char) -> bool, escaped: impl Fn(char) -> String) -> String {
    if !text.contains(&is_escaped) {
        return text;
    }
    text.chars().fold(String::new(), |mut safe, c| {
        if is_escaped(c) {
            safe.push_str(&escaped(c))
        } else {
            safe.push(c)
        }
        safe
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pasted_name_stays_one_word() {
        assert_eq!(shell_word("role/system:web"), "role/system:web");
        assert_eq!(shell_word("a $(b)'c"), r"'a $(b)'\''c'");
    }

    #[test]
    fn control_characters_are_shown_and_not_obeyed() {
        assert_eq!(safe("a\x1b[2J\r\n\u{9b}\u{202e}é"), r"a\u{1b}[2J\r\n\u{9b}\u{202e}é");
        assert_eq!(safe_lines("a\tb\n\x07"), "a\tb\n\\u{7}");
    }

    #[test]
    fn escaped_json_has_the_same_value() {
        let text = "\x7f\u{9b}\u{2028}\n🌳";
        let json = safe_json(serde_json::to_string(text).unwrap());
        assert_eq!(json, r#""\u007f\u009b\u2028\n🌳""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
