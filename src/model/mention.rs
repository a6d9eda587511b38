//! How a message names another Sync. The ledger stores messages as plain text, so the console finds the names in them
//! in order to link to each, or to hide it. All that this takes is here and in `Owner`'s `{:#}`.

use super::Owner;
use std::fmt::Display;
use std::ops::Range;

const KIND: &str = "Sync ";

/// As an `Owner` with `{:#}`, for a Sync that is known only as it is written, such as in an annotation.
pub fn of(written: impl Display) -> String {
    format!("{KIND}{written}")
}

pub struct Mention {
    pub owner: Owner,
    /// Where it starts, with its kind if it has that.
    pub start: usize,
    pub name: Range<usize>,
}

/// Finds each mention. A list has names without the kind, which count if `is_sync` knows them; a child's long name is
/// taken to be of `namespace`.
pub fn all_in(text: &str, namespace: &str, is_sync: &dyn Fn(&Owner) -> bool) -> Vec<Mention> {
    let mut found = Vec::new();
    for word in text.split(|c: char| !c.is_ascii_alphanumeric() && !"./-".contains(c)) {
        let at = word.as_ptr().addr() - text.as_ptr().addr();
        let word = word.trim_end_matches('.');
        let kind_at = text[..at].strip_suffix(KIND).map(str::len);
        let owner = match Owner::of_written(word.trim_start_matches("SyncSet/")) {
            Some(owner) => Some(owner).filter(|it| kind_at.is_some() || is_sync(it)),
            // A name without a dot could be any word.
            None => word.contains('.').then(|| Owner::sync(namespace, word)).filter(is_sync),
        };
        found.extend(owner.map(|owner| Mention { owner, start: kind_at.unwrap_or(at), name: at..at + word.len() }));
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mention_is_found_whatever_words_are_around_it() {
        let owner = Owner::sync("far", "db.main");
        assert_eq!(of(&owner), format!("{owner:#}"));
        for (before, after) in [("", ""), ("é waits for ", ": it is down"), ("(", ")"), ("far/away.yaml has ", ".")] {
            let text = format!("{before}{owner:#}{after}");
            let found: Vec<_> = all_in(&text, "", &|_| false).into_iter().map(|it| (it.owner, it.start)).collect();
            assert_eq!(found, [(owner.clone(), before.len())], "{text}");
        }
    }
}
