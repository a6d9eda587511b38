//! The pieces that the pages share.

use super::view::View;
use crate::model::ledger::LedgerRoot;
use crate::model::mention::{self, Mention};
use crate::model::revision::short;
use crate::model::{ObjectId, Owner, Revision, Time};
use crate::ops::reading::Reading;
use crate::web::console::Console;
use crate::web::glance::Counts;
use crate::web::login::Viewer;
use maud::{Markup, html};
use std::ops::Range;
use std::sync::Arc;
use url::Url;

/// Someone's look at one Sync.
pub struct Visit<'a> {
    pub console: &'a Arc<Console>,
    pub viewer: &'a Viewer<'a>,
    pub view: &'a View,
    pub sync: &'a Reading,
}

impl Visit<'_> {
    pub fn owner(&self) -> &Owner {
        &self.sync.status.root.owner
    }

    /// The way to a page of the Sync, which may be below `object`.
    pub fn breadcrumbs(&self, object: Option<&ObjectId>) -> Markup {
        let owner = self.owner();
        html! {
            nav.breadcrumbs aria-label="Breadcrumbs" {
                (way_to(owner)) " / " a href=(View::of(owner).href()) { (owner.name) }
                @if let Some(id) = object {
                    " / " a href=(View::of_object(owner, id.clone()).href()) { (id.kind) " " (id.name) }
                }
            }
        }
    }
}

/// The breadcrumbs that lead to a Sync.
pub fn way_to(owner: &Owner) -> Markup {
    let namespace = View { find: format!("/{}/", owner.namespace), ..View::default() };
    html! { a href="./" { "Syncs" } " / " a href=(namespace.href()) { (owner.namespace) } }
}

/// A user's name, with a ServiceAccount's cut to its namespace and name.
pub fn user(name: &str) -> Markup {
    html! { span.user title=(name) { (name.trim_start_matches("system:serviceaccount:")) } }
}

/// Which of `count` rows are on the view's page, and the links to the other pages.
pub fn paged(count: usize, rows: usize, view: &View) -> (Range<usize>, Markup) {
    let last_page = count.saturating_sub(1) / rows;
    let page = view.page.min(last_page);
    let shown = page * rows..count.min((page + 1) * rows);
    let href = |page| View { page, ..view.clone() }.href();
    let pager = html! {
        @if last_page > 0 {
            nav.pager aria-label="Pages" {
                span { (grouped(shown.start + 1)) " to " (grouped(shown.end)) " of " (grouped(count)) }
                @if page > 0 { a.button href=(href(0)) { "First" } a.button rel="prev" href=(href(page - 1)) { "Previous" } }
                @if page < last_page { a.button rel="next" href=(href(page + 1)) { "Next" } a.button href=(href(last_page)) { "Last" } }
            }
        }
    };
    (shown, pager)
}

/// A link for each state. With a `total`, they begin with one for all.
pub fn filters(label: &str, counts: &Counts, total: Option<usize>, view: &View) -> Markup {
    let link = |show: String, tone: &str, count: usize| {
        let target = View { show: show.clone(), page: 0, done: String::new(), ..view.clone() };
        html! {
            a.(tone) data-key=(show) href=(target.href()) aria-current=[(view.show == show).then_some("true")] {
                @if show.is_empty() { "all" } @else { (show) } " " b { (grouped(count)) }
            }
        }
    };
    html! {
        nav.filters aria-label=(label) {
            @if let Some(total) = total { (link(String::new(), "all", total)) }
            @for (glance, count) in counts { (link(glance.word(), glance.tone(), *count)) }
        }
    }
}

/// A bar of the objects by state. Even one object in thousands gets a stripe that can be seen.
pub fn bar(counts: &Counts) -> Markup {
    let total: usize = counts.values().sum();
    let mut stripes = Vec::new();
    let mut end = 0;
    for (glance, count) in counts.iter().rev() {
        let width = (100 * count / total).max(4);
        stripes.push((glance.tone(), end, width));
        end += width;
    }
    let label: Vec<_> = counts.iter().map(|(glance, count)| format!("{} {}", grouped(*count), glance.word())).collect();
    html! {
        @if end > 0 {
            svg.bar viewBox={ "0 0 " (end) " 1" } preserveAspectRatio="none" role="img" {
                title { (label.join(", ")) }
                @for (tone, x, width) in stripes { rect.(tone) x=(x) width=(width) height="1" {} }
            }
        }
    }
}

pub fn revision(id: &str) -> Markup {
    html! { @if id.is_empty() { span.faint { "none" } } @else { code title=(id) { (short(id)) } } }
}

/// A revision, as a link to its commit if it has a page.
pub fn commit(of: &Revision, root: &LedgerRoot) -> Markup {
    html! {
        @match of.commit.as_ref().and_then(|commit| commit_page(commit, root)) {
            Some(page) => a href=(page) rel="noreferrer" { (revision(&of.id)) },
            None => (revision(&of.id)),
        }
    }
}

/// A checkout knows only its repository's host and path. A tenant can write any address into its ledger.
fn commit_page(commit: &str, root: &LedgerRoot) -> Option<Url> {
    let named =
        root.settings.location.as_ref().map(|it| &it.repository).filter(|it| !it.starts_with('/') && !it.contains('*'));
    let website = root.settings.website.clone().or(named.map(|repository| format!("https://{repository}")))?;
    let mut page = Url::parse(&website).ok().filter(|url| matches!(url.scheme(), "http" | "https"))?;
    let folder = if page.host_str() == Some("bitbucket.org") { "commits" } else { "commit" };
    page.path_segments_mut().ok()?.pop_if_empty().extend([folder, commit]);
    Some(page)
}

pub fn sync_link(owner: &Owner) -> Markup {
    html! { a href=(View::of(owner).href()) { (owner.name) } }
}

pub fn object_link(owner: &Owner, id: &ObjectId) -> Markup {
    html! { a.object href=(View::of_object(owner, id.clone()).href()) { (object_name(id)) } }
}

pub fn object_name(id: &ObjectId) -> Markup {
    html! { span.faint { (id.kind) " " @if !id.namespace.is_empty() { (id.namespace) "/" } } span.name { (id.name) } }
}

/// At most `most` characters of a message, with a link for each Sync that it names.
pub fn linked(text: &str, most: usize) -> Markup {
    let shown = start_of(text, most);
    let mut from = 0;
    let links =
        mention::all_in(shown, "", &|_| false).into_iter().filter(|it| it.name.end < shown.len() || shown == text);
    html! {
        @for Mention { owner, name, .. } in links {
            (quoted(&shown[std::mem::replace(&mut from, name.end)..name.start]))
            a href=(View::of(&owner).href()) { (owner) }
        }
        (quoted(&shown[from..])) @if shown != text { "…" }
    }
}

/// Shows what stands between backticks as code.
fn quoted(text: &str) -> Markup {
    if text.matches('`').count() % 2 == 1 {
        return html! { (text) };
    }
    html! { @for (index, part) in text.split('`').enumerate() { @if index % 2 == 1 { code { (part) } } @else { (part) } } }
}

/// An error's message, as a sentence of its own.
pub fn sentence(message: &str) -> String {
    let first_word = message.split(' ').next().unwrap_or_default();
    // A name keeps its case.
    let start = usize::from(!first_word.is_empty() && first_word.chars().all(|c| c.is_ascii_lowercase()));
    format!("{}{}.", message[..start].to_ascii_uppercase(), message[start..].trim_end_matches('.'))
}

pub fn ago(at: Time) -> Markup {
    let words = match (chrono::Utc::now() - at).num_seconds() {
        ..5 => "just now".into(),
        seconds @ 5..60 => format!("{seconds} s ago"),
        seconds @ 60..3600 => format!("{} min ago", seconds / 60),
        seconds @ 3600..172_800 => format!("{} h ago", seconds / 3600),
        seconds => format!("{} days ago", seconds / 86_400),
    };
    html! { time datetime=(at.format("%FT%TZ")) title=(moment(at)) { (words) } }
}

pub fn moment(at: Time) -> String {
    at.format("%F %T UTC").to_string()
}

/// Formats a number with commas between thousands.
pub fn grouped(number: usize) -> String {
    match number / 1000 {
        0 => number.to_string(),
        thousands => format!("{},{:03}", grouped(thousands), number % 1000),
    }
}

pub fn counted(number: usize, noun: &str) -> String {
    format!("{} {noun}{}", grouped(number), if number == 1 { "" } else { "s" })
}

/// Truncates `text` to `most` characters, so that no single message makes a page huge.
pub fn clipped(text: &str, most: usize) -> Markup {
    let shown = start_of(text, most);
    html! { (shown) @if shown != text { "…" } }
}

fn start_of(text: &str, characters: usize) -> &str {
    &text[..text.char_indices().nth(characters).map_or(text.len(), |(at, _)| at)]
}
