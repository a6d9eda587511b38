//! The pieces that the overview and a Sync's page share.

use super::glance::Glance;
use super::view::View;
use crate::model::revision::short;
use crate::model::{SyncReport, Time};
use maud::{Markup, html};
use std::collections::BTreeMap;

const PAGE_ROWS: usize = 100;

type Counts = BTreeMap<Glance, usize>;

fn count(glances: impl Iterator<Item = Glance>) -> Counts {
    let mut counts = Counts::new();
    glances.for_each(|glance| *counts.entry(glance).or_default() += 1);
    counts
}

/// A table of one page of `items`, worst first, under its filters. `items` are those that the search found.
pub fn listing<T>(
    mut items: Vec<(Glance, T)>,
    view: &View,
    (noun, headings): (&str, &[&str]),
    cells: impl Fn(&T) -> Markup,
) -> Markup {
    let counts = count(items.iter().map(|(glance, _)| *glance));
    items.retain(|(glance, _)| view.show.is_empty() || glance.word() == view.show);
    items.sort_by_key(|(glance, _)| *glance);
    let last_page = items.len().saturating_sub(1) / PAGE_ROWS;
    let page = view.page.min(last_page);
    let from = page * PAGE_ROWS;
    let to = items.len().min((page + 1) * PAGE_ROWS);
    let href = |page| View { page, ..view.clone() }.href();
    html! {
        div.toolbar { (filters(&counts, view)) (search(view, noun)) }
        @if items.is_empty() {
            p.card.empty { "No " (noun) " match. " a href=(View { owner: view.owner.clone(), ..View::default() }.href()) { "Show all" } }
        } @else {
            div.card.scrolls { table {
                thead { tr { th { "State" } @for heading in headings { th { (heading) } } } }
                tbody { @for (glance, item) in items.iter().skip(from).take(PAGE_ROWS) { tr { td.state { (glance) } (cells(item)) } } }
            } }
        }
        @if last_page > 0 {
            nav.pager aria-label="Pages" {
                span { (grouped(from + 1)) " to " (grouped(to)) " of " (grouped(items.len())) }
                @if page > 0 { a href=(href(0)) { "First" } a rel="prev" href=(href(page - 1)) { "Previous" } }
                @if page < last_page { a rel="next" href=(href(page + 1)) { "Next" } a href=(href(last_page)) { "Last" } }
            }
        }
    }
}

fn filters(counts: &Counts, view: &View) -> Markup {
    let link = |show: String, tone: &str, count: usize| {
        let target = View { show: show.clone(), page: 0, ..view.clone() };
        html! {
            a.(tone) href=(target.href()) aria-current=[(view.show == show).then_some("true")] {
                @if show.is_empty() { "all" } @else { (show) } b { (grouped(count)) }
            }
        }
    };
    html! {
        nav.filters aria-label="States" {
            (link(String::new(), "all", counts.values().sum()))
            @for (glance, count) in counts { (link(glance.word(), glance.tone(), *count)) }
        }
    }
}

/// A refresh would wipe what is being typed, so on a live page the box is a link that pauses it.
fn search(view: &View, noun: &str) -> Markup {
    let prompt = format!("Find {noun}");
    let kept = View { find: String::new(), page: 0, paused: false, ..view.clone() };
    html! {
        @if view.paused {
            form role="search" {
                @for (name, value) in kept.pairs() { input type="hidden" name=(name) value=(value); }
                input.search type="search" name="find" value=(view.find) placeholder=(prompt) aria-label=(prompt) autofocus;
            }
        } @else {
            a.search href=(View { paused: true, ..view.clone() }.href()) {
                @if view.find.is_empty() { (prompt) } @else { b { (view.find) } }
            }
        }
    }
}

/// A bar of the objects by state. Even one object in thousands gets a stripe that can be seen.
pub fn bar(report: &SyncReport) -> Markup {
    let counts = count(report.objects.iter().map(Glance::of_object));
    let mut stripes = Vec::new();
    let mut end = 0;
    for (glance, count) in counts.iter().rev() {
        let width = (100 * count / report.objects.len()).max(4);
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
    let (shown, rest) = text.split_at(text.char_indices().nth(most).map_or(text.len(), |(at, _)| at));
    html! { (shown) @if !rest.is_empty() { "…" } }
}
