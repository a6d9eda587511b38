//! What a pass would write: the diff of whatever waits, has failed or is held.

use super::frame::Content;
use super::notices::messages;
use super::parts::{Visit, counted, linked, object_link, object_name, paged, revision, sentence};
use super::view::View;
use crate::model::{Action, ObjectReport, Owner, SyncError, SyncReport};
use crate::ops::preview::Target;
use crate::web::disclosure::{self, Mentions};
use crate::web::questions::Search;
use maud::{Markup, html};
use std::time::Duration;

const MAX_WAIT: Duration = Duration::from_secs(20);
const PAGE_OBJECTS: usize = 25;

pub async fn of(visit: &Visit<'_>) -> Content {
    let markup = html! {
        div.heading #heading { div { (visit.breadcrumbs(None)) h1 { "What the newest revision would change" } } }
        @if !visit.view.find.is_empty() {
            p.lead { "Only objects that match " code { (visit.view.find) } ". " a href=(View::of_diff(visit.owner()).href()) { "Show all" } }
        }
        (section(visit, Target::Source, MAX_WAIT).await)
    };
    Content::live(format!("Diff of {}", visit.owner()), markup)
}

/// Without the source, it lists what the last pass has left.
pub async fn section(visit: &Visit<'_>, target: Target, max_wait: Duration) -> Markup {
    let Visit { console, viewer, view, sync } = visit;
    let owner = visit.owner();
    let shown = async {
        let whole = console.preview(sync, target, max_wait).await?;
        // A confirmation shows all that would change.
        let search = Search::new(if view.action.is_empty() { &view.find } else { "" });
        let mut found: Vec<_> = whole.objects.iter().filter(|it| search.finds_object(it, &[])).collect();
        found.sort_by_key(|it| (it.action != Action::Fail, it.action != Action::Hold));
        let (page, pager) = paged(found.len(), PAGE_OBJECTS, view);
        let objects = found[page].iter().copied().cloned().collect();
        let SyncReport { revision, errors, message, .. } = &*whole;
        let revision = revision.clone();
        let errors = errors.clone();
        let message = message.clone();
        let mut report = SyncReport { objects, revision, errors, message, ..SyncReport::new(owner) };
        disclosure::hide_syncs(vec![Mentions::of_report(&mut report)], viewer, &console.backend).await?;
        disclosure::hide_live_sides(&mut report, owner, viewer, &console.backend).await;
        Ok::<_, SyncError>((report, found.len(), pager))
    };
    let is_left = |it: &&ObjectReport| it.differs() || matches!(it.action, Action::Hold | Action::Fail | Action::Skip);
    match shown.await {
        Ok((report, count, pager)) => html! { section #diff { (changes(&report, count, owner)) (pager) } },
        Err(problem) => html! {
            section #diff {
                section.notice.idle { h2 { "There is no diff to show" } p { (sentence(&problem.message)) } }
                @for object in sync.status.report.objects.iter().filter(is_left).take(PAGE_OBJECTS) { (change(object, owner)) }
            }
        },
    }
}

fn changes(report: &SyncReport, count: usize, owner: &Owner) -> Markup {
    // An object's own error stands beside it.
    let errors: Vec<_> =
        report.errors.iter().filter(|error| report.objects.iter().all(|it| it.message != error.message)).collect();
    html! {
        @if !errors.is_empty() {
            section.notice.bad { h2 { "A pass would fail" } (messages(errors.iter().map(|error| &*error.message))) }
        }
        @if count > 0 {
            p.lead { (counted(count, "object")) " would change at " (revision(&report.revision)) "." }
        } @else if errors.is_empty() {
            p.card.empty { "No object would change at " (revision(&report.revision)) "." }
        }
        @for object in &report.objects { (change(object, owner)) }
    }
}

fn change(object: &ObjectReport, owner: &Owner) -> Markup {
    let (tone, what) = match object.action {
        Action::Fail => ("bad", "rejected".into()),
        Action::Hold => ("warn", "deletion held".into()),
        Action::Prune => ("bad", "delete".into()),
        Action::Create => ("good", "create".into()),
        action => ("busy", action.to_string()),
    };
    let id = object.id();
    html! {
        article.card.change data-key={ (id.group) "/" (id) } {
            h2 {
                span.badge.(tone) { (what) } " "
                @if object.action == Action::Create { (object_name(&id)) } @else { (object_link(owner, &id)) }
                " " code.faint { (object.source) }
            }
            @if !object.message.is_empty() { p.remark { (linked(&object.message, 2000)) } }
            @if !object.diff.is_empty() { (lines(object.diff.lines())) }
        }
    }
}

/// Long lines wrap, and are never cut.
pub fn lines<'a>(lines: impl Iterator<Item = &'a str>) -> Markup {
    let tone = |line: &str| match line.chars().next() {
        Some('+') => "good",
        Some('-') => "bad",
        Some('@') => "faint",
        _ => "same",
    };
    html! { pre.diff { @for line in lines { span.(tone(line)) { (line) "\n" } } } }
}
