//! Shorthands for verdicts.

use super::object::Condition;
use crate::model::verdict::Setback;
use crate::model::{Digest, Health, Verdict};

/// A controller's words as one short line, safe to print.
pub fn one_line(text: &str) -> String {
    const LONGEST: usize = 300;
    let words = text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty());
    let mut letters = words.flat_map(|word| " ".chars().chain(word.chars())).skip(1);
    let mut line: String = letters.by_ref().take(LONGEST).collect();
    line.extend(letters.next().map(|_| '…'));
    line
}

pub fn verdict(health: Health, reason: impl AsRef<str>) -> Verdict {
    Verdict::new(health, one_line(reason.as_ref()))
}

pub fn healthy(reason: impl AsRef<str>) -> Verdict {
    verdict(Health::Healthy, reason)
}

pub fn progressing(reason: impl AsRef<str>) -> Verdict {
    verdict(Health::Progressing, reason)
}

pub fn suspended(reason: impl AsRef<str>) -> Verdict {
    verdict(Health::Suspended, reason)
}

pub fn degraded(reason: impl AsRef<str>) -> Verdict {
    verdict(Health::Degraded, reason)
}

/// Degraded, and waiting cannot help.
pub fn failed(reason: impl AsRef<str>) -> Verdict {
    Verdict { is_final: true, ..degraded(reason) }
}

/// Degraded, and the controller has given up until something changes. `condition` is the one that says so.
pub fn stalled(reason: impl AsRef<str>, condition: Option<Condition>) -> Verdict {
    let report = condition.map_or_else(|| reason.as_ref().to_owned(), |it| it.fields.0.to_string());
    let reported = condition.and_then(|it| it.time().parse().ok());
    Verdict { setback: Some(Setback { digest: Digest::of([report]), reported }), ..failed(reason) }
}
