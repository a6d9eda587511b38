//! Commands that are printed for a person to paste.

/// Quotes `text` as one shell argument.
pub fn word(text: &str) -> String {
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:=@,+".contains(c));
    if is_plain { text.into() } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

pub fn line<'a>(words: impl IntoIterator<Item = &'a str>) -> String {
    words.into_iter().map(word).collect::<Vec<_>>().join(" ")
}

/// The flags that select the namespace and context of a Sync's ledger in a command.
pub fn place(namespace: &str, context: Option<&str>) -> String {
    let context = context.map(|context| format!(" --context {}", word(context))).unwrap_or_default();
    format!("-n {namespace}{context}")
}
