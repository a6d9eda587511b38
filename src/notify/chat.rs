//! The JSON of a message for Slack, Teams or Discord. Text from a repository or a cluster stays text in each. Pure.

use super::message::Message;
use crate::model::text::one_line;
use serde_json::{Value, json};

/// Five such lines stay below the 4,000 characters at which a chat splits or refuses, unless heavily escaped.
const LINE_CHARACTERS: usize = 500;
const OPEN: &str = "Open in the console";

/// `text` is for Slack and Mattermost, and the other fields are for programs.
pub fn slack(message: &Message) -> Value {
    let link = message
        .link
        .as_ref()
        .map(|link| format!("\n<{}|{OPEN}>", link.as_str().replace('&', "&amp;").replace('|', "%7C")));
    let mut body = json!(message.placement);
    body["text"] = (markdown(message, for_slack) + &link.unwrap_or_default()).into();
    let Message { event, owner, .. } = message;
    let link = message.link.as_ref().map(url::Url::as_str);
    let fields = [("event", Some(*event)), ("name", Some(&*owner.name)), ("namespace", Some(&*owner.namespace))];
    for (field, value) in fields.into_iter().chain([("revision", message.revision.as_deref()), ("url", link)]) {
        value.into_iter().for_each(|value| body[field] = value.into());
    }
    body
}

pub fn discord(message: &Message) -> Value {
    let color = match message.event {
        "failed" | "degraded" => 0xbd2a26,
        "recovered" => 0x18743f,
        _ => 0xe9b64f,
    };
    let mut embed = json!({"description": markdown(message, |text| text.replace('`', "'")), "color": color});
    if let Some(link) = &message.link {
        (embed["title"], embed["url"]) = (OPEN.into(), link.as_str().into());
    }
    json!({"embeds": [embed], "allowed_mentions": {"parse": []}})
}

/// An Adaptive Card, for a workflow's webhook. A `TextRun` is not read as Markdown, as a `TextBlock` would be.
pub fn teams(message: &Message) -> Value {
    let block = |text: String, field: &str, value: &str| json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, field: value}]});
    let lines = message.lines(LINE_CHARACTERS).into_iter().map(|line| block(line, "fontType", "Monospace"));
    let body: Vec<_> = [block(message.plain_headline(), "weight", "Bolder")].into_iter().chain(lines).collect();
    let open = message.link.iter().map(|link| json!({"type": "Action.OpenUrl", "title": OPEN, "url": link.as_str()}));
    let card = json!({"type": "AdaptiveCard", "version": "1.4", "body": body, "actions": open.collect::<Vec<_>>()});
    json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}]})
}

fn markdown(message: &Message, inert: fn(&str) -> String) -> String {
    let headline = message.headline(&|text| format!("`{}`", inert(&one_line(text, LINE_CHARACTERS))));
    let lines: Vec<_> = message.lines(LINE_CHARACTERS).iter().map(|line| inert(line)).collect();
    if lines.is_empty() { headline } else { format!("{headline}\n```\n{}\n```", lines.join("\n")) }
}

/// Escapes text for a code span, where Slack and Mattermost still act on `<!channel>` and `<url|label>`.
fn for_slack(text: &str) -> String {
    let escaped = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;").replace('`', "'");
    // A zero-width space defuses `@here` for a receiver that does not know code from prose.
    escaped.replace('@', "@\u{200b}")
}
