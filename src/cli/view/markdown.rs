//! A plan as a comment for a pull request.

use super::diff::{differs, gist, the_rest};
use super::{counted, short_id};
use crate::cli::terminal::{safe, safe_lines};
use crate::model::{Action, ObjectReport, Outcome, SyncReport};

/// GitHub takes 65,536 characters, and a CI job may add a few lines of its own.
const MAX_BYTES: usize = 60_000;
/// The limit for one diff, so that one large object does not crowd out the rest.
const MAX_DIFF_BYTES: usize = 8_000;
const MAX_TEXT_CHARS: usize = 1_000;
/// What a reviewer must not miss comes first, and so is the last to be left out.
const ORDER: [Action; 8] = [
    Action::Fail,
    Action::Prune,
    Action::Hold,
    Action::Recreate,
    Action::Update,
    Action::Create,
    Action::Keep,
    Action::Skip,
];

/// A piece of the comment that is shown whole or not at all.
struct Block {
    /// Lower ranks are given room first.
    rank: usize,
    brief: String,
    /// Takes the place of `brief` if there is room left.
    full: Option<String>,
}

/// `quiet` counts the Syncs that have nothing to show.
pub fn comment(shown: &[&SyncReport], quiet: usize) -> String {
    let blocks: Vec<_> = shown.iter().flat_map(|sync| blocks(sync)).collect();
    let mut by_rank: Vec<_> = blocks.iter().map(|block| (block, None)).enumerate().collect();
    by_rank.sort_by_key(|(_, (block, _))| block.rank);
    let mut room = MAX_BYTES;
    let mut left_out = 0;
    let mut cut = 0;
    for (_, (block, shown)) in &mut by_rank {
        match room.checked_sub(block.brief.len()).filter(|_| left_out == 0) {
            Some(rest) => (room, *shown) = (rest, Some(&block.brief)),
            None => left_out += 1,
        }
    }
    for (_, (block, shown)) in by_rank.iter_mut().filter(|(_, (_, shown))| shown.is_some()) {
        let Some(full) = &block.full else { continue };
        match (room + block.brief.len()).checked_sub(full.len()) {
            Some(rest) => (room, *shown) = (rest, Some(full)),
            None => cut += 1,
        }
    }
    by_rank.sort_by_key(|(index, _)| *index);
    let mut text: String = by_rank.into_iter().filter_map(|(_, (_, shown))| shown.map(String::as_str)).collect();
    if left_out + cut > 0 {
        let counts = [(cut, "diff"), (left_out, "line")].into_iter().filter(|(count, _)| *count > 0);
        let counts: Vec<_> = counts.map(|(count, noun)| counted(count, noun)).collect();
        text += &format!("*{} did not fit in a comment; `espalier diff` shows all.*\n", counts.join(" and "));
    }
    if quiet > 0 {
        text += &format!("{}.\n", the_rest(shown.len(), quiet));
    }
    text
}

fn blocks(sync: &SyncReport) -> Vec<Block> {
    let line = |rank, text: String| Block { rank, brief: text + "\n\n", full: None };
    let name = if sync.name.is_empty() { "espalier".into() } else { code(&sync.name) };
    let at = if sync.revision.is_empty() { String::new() } else { format!(" at {}", code(&short_id(&sync.revision))) };
    let is_quiet = sync.outcome != Outcome::Failed && !differs(sync);
    // That a Sync was not compared matters more than any one diff.
    let last = if is_quiet && sync.outcome != Outcome::Skipped { ORDER.len() + 2 } else { 0 };
    let mut blocks = vec![line(last, format!("### {name}{at}: {}", gist(sync)))];
    blocks.extend(sync.errors.iter().map(|problem| line(last + 1, format!("**Error:** {}", code(&problem.message)))));
    blocks.extend(sync.differences.iter().map(|it| line(last + 2, format!("**Changed:** {}", code(it)))));
    let warnings = super::warnings(sync);
    let remarks = warnings.iter().chain(Some(&sync.message).filter(|message| !message.is_empty()));
    blocks.extend(remarks.map(|remark| line(last + 6, format!("**Note:** {}", code(remark)))));
    for (rank, action) in (last + 2..).zip(ORDER) {
        blocks.extend(sync.objects.iter().filter(|object| object.action == action).map(|object| {
            let title = title(sync, object);
            let details = || format!("<details><summary>{title}</summary>\n\n{}\n</details>\n\n", fenced(&object.diff));
            Block { full: (!object.diff.is_empty()).then(details), ..line(rank, title.clone()) }
        }));
    }
    blocks
}

fn title(sync: &SyncReport, object: &ObjectReport) -> String {
    let mut title = format!("<b>{}</b> {}", object.action, code(&object.id().to_string()));
    if !object.source.file.is_empty() {
        title += &format!(" from {}", code(&object.source.to_string()));
    }
    if let Some(remark) = super::remark(sync, object) {
        title += &format!(": {}", code(remark));
    }
    title
}

/// Formats `text` as code that cannot start markup, a link or a mention, in Markdown or inside an HTML block.
fn code(text: &str) -> String {
    let mut escaped = String::new();
    for c in safe(text).chars().take(MAX_TEXT_CHARS) {
        if "&<>`*_[]|\\~@#$".contains(c) { escaped += &format!("&#{};", u32::from(c)) } else { escaped.push(c) }
    }
    format!("<code>{}</code>", escaped.replace("://", "&#58;//").replace("www.", "www&#46;"))
}

fn fenced(diff: &str) -> String {
    let diff = safe_lines(diff);
    let mut shown = &diff[..diff.floor_char_boundary(MAX_DIFF_BYTES)];
    let mut rest = String::new();
    if shown.len() < diff.len() {
        shown = shown.rsplit_once('\n').map_or(shown, |(whole_lines, _)| whole_lines);
        rest = format!("\n*{} more.*\n", counted(diff[shown.len()..].trim().lines().count(), "line"));
    }
    let longest_run = shown.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}diff\n{}\n{fence}\n{rest}", shown.trim_end_matches('\n'))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::{ObjectId, Owner, Position};

    fn change(action: Action, name: &str, diff: &str) -> ObjectReport {
        let id = ObjectId::new("", "ConfigMap", "shop", name);
        ObjectReport { diff: diff.into(), ..ObjectReport::new(&id, "v1", &Position::default(), action) }
    }

    fn comment_on(objects: Vec<ObjectReport>) -> String {
        comment(&[&SyncReport { objects, ..SyncReport::new(&Owner::sync("ops", "shop")) }], 0)
    }

    #[test]
    fn neither_a_name_nor_a_diff_can_start_markup() {
        let text = comment_on(vec![change(Action::Update, "<img>[a](b)@team\n# x", " ````\n+</details>\n")]);
        assert!(
            text.contains("<code>ConfigMap/shop/&#60;img&#62;&#91;a&#93;(b)&#64;team&#92;n&#35; x</code>"),
            "{text}"
        );
        assert!(text.contains("\n`````diff\n ````\n+</details>\n`````\n"), "{text}");
    }

    #[test]
    fn a_large_plan_fits_a_comment_and_keeps_its_deletions() {
        for (count, lines) in [(12, 500), (2000, 2)] {
            let diff = "+é line of a manifest\n".repeat(lines);
            let mut objects: Vec<_> = (0..count).map(|n| change(Action::Create, &format!("c{n}"), &diff)).collect();
            objects.push(change(Action::Prune, "precious", "-data\n"));
            let text = comment_on(objects);
            assert!(text.len() < 61_000 && text.contains("precious") && text.contains("did not fit"), "{count}");
            assert!(text.contains(&format!("{count} to create, 1 to prune")));
            assert_eq!(text.matches("<details>").count(), text.matches("</details>").count());
        }
    }
}
