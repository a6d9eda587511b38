//! The JSON of a webhook notification: `text` for Slack and Mattermost, and a few plain fields for programs. Pure.

use super::news::{Announcement, Details, Drifts, Event};
use crate::model::revision::short;
use crate::model::{Owner, Placement};
use serde_json::{Value, json};

/// Five such lines stay below the 4,000 characters at which Slack and Mattermost split, unless heavily escaped.
const LINE_CHARACTERS: usize = 500;

pub fn of_change(owner: &Owner, placement: &Placement, change: &Announcement) -> Value {
    let (sync, count) = (named(owner, placement), change.details.count);
    let at = match change.revision.as_str() {
        "" => String::new(),
        revision => format!(" at {}", code(short(revision))),
    };
    let (event, headline) = match change.event {
        Event::Failed => ("failed", format!("Sync {sync} failed{at}.")),
        Event::Recovered => ("recovered", format!("Sync {sync} recovered{at}.")),
        Event::Degraded => ("degraded", format!("Sync {sync} has {}{at}.", counted(count, "degraded object"))),
        Event::Held => {
            let advice = change.approval.as_ref().map(|it| format!(" To go ahead, run {}.", code(&it.command())));
            ("held", format!("Sync {sync} holds {}{at}.{}", counted(count, "deletion"), advice.unwrap_or_default()))
        }
    };
    let mut message = message(owner, placement, event, &headline, &change.details);
    message["revision"] = change.revision.as_str().into();
    message
}

pub fn of_drifts(owner: &Owner, placement: &Placement, drifts: &Drifts) -> Value {
    let (sync, objects) = (named(owner, placement), counted(drifts.details.count, "object"));
    let headline = match drifts.repaired {
        0 => format!("Sync {sync} found drift in {objects}."),
        all if all == drifts.details.count => format!("Sync {sync} repaired drift in {objects}."),
        some => format!("Sync {sync} found drift in {objects}, and repaired {some}."),
    };
    message(owner, placement, "drift", &headline, &drifts.details)
}

fn named(owner: &Owner, placement: &Placement) -> String {
    let cluster = placement.cluster.as_ref().map(|cluster| format!(" on {}", code(cluster)));
    code(&owner.to_string()) + &cluster.unwrap_or_default()
}

fn message(owner: &Owner, placement: &Placement, event: &str, headline: &str, details: &Details) -> Value {
    let mut lines: Vec<_> = details.lines.iter().map(|line| inert(&one_line(line, LINE_CHARACTERS))).collect();
    if details.count > lines.len() {
        lines.push(format!("and {} more", details.count - lines.len()));
    }
    let text = if lines.is_empty() { headline.into() } else { format!("{headline}\n```\n{}\n```", lines.join("\n")) };
    let mut message = json!(placement);
    for (field, value) in [("text", &*text), ("event", event), ("name", &owner.name), ("namespace", &owner.namespace)] {
        message[field] = value.into();
    }
    message
}

fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

fn code(text: &str) -> String {
    format!("`{}`", inert(&one_line(text, 2 * LINE_CHARACTERS)))
}

/// Escapes text for a code span, where Slack and Mattermost still act on `<!channel>` and `<url|label>`.
fn inert(text: &str) -> String {
    let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "'");
    // A zero-width space defuses `@here` for a receiver that does not know code from prose.
    escaped.replace('@', "@\u{200b}")
}

/// At most `most` characters, with no line break or other control character.
pub fn one_line(text: &str, most: usize) -> String {
    let mut line: Vec<char> = text.chars().take(most + 1).map(|c| if c.is_control() { ' ' } else { c }).collect();
    if line.len() > most {
        line.truncate(most - 1);
        line.push('…');
    }
    line.into_iter().collect()
}
