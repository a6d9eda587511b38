//! Every Sync of every replica, and what a search finds.

use super::frame::Content;
use super::parts::{counted, filters, grouped, object_link, sentence, sync_link};
use super::view::View;
use super::{grid, rows};
use crate::model::SyncError;
use crate::web::console::Console;
use crate::web::glance::{Glance, count};
use crate::web::login::Viewer;
use crate::web::questions::{Listing, Row, Search, everywhere};
use crate::web::response::built;
use maud::{Markup, html};
use std::collections::BTreeMap;
use std::sync::Arc;

const MAX_HITS: usize = 100;

pub async fn list(view: &View, console: &Arc<Console>, viewer: &Viewer<'_>) -> Result<Content, SyncError> {
    let (answers, warnings) = everywhere(&Listing { find: view.find.clone() }, console, viewer).await?;
    let config_error = answers.iter().find_map(|listed| listed.config_error.clone());
    // Every replica serves the Syncs of the config, and the first to answer stands for all.
    let rows = answers.into_iter().rev().flat_map(|listed| listed.rows).map(|row| (row.summary.owner.clone(), row));
    let rows: Vec<_> = rows.collect::<BTreeMap<_, _>>().into_values().collect();
    let view = view.clone();
    let is_reviewed = viewer.is_reviewed();
    let draw = move || {
        html! {
            @if let Some(error) = config_error {
                section.notice.bad #config { h2 { "The newest config was refused, and the one before it still runs" } p { (error) } }
            }
            @for warning in &warnings { p.notice.warn role="status" { (sentence(warning)) } }
            @if !rows.is_empty() {
                (heading(&rows, &view)) (results(&rows, &view))
            } @else {
                div.heading { h1 { "Syncs" } }
                p.card.empty { @if is_reviewed { "There is no Sync that you may see." } @else { "There are no Syncs yet." } }
            }
        }
    };
    Ok(Content::live("Syncs", built(draw).await?))
}

fn heading(rows: &[Row], view: &View) -> Markup {
    let worst = count(rows.iter().map(|row| Glance::of_sync(&row.summary)));
    let troubled: usize = worst.range(..=Glance::Differs).map(|(_, count)| count).sum();
    let unsettled: usize = worst.range(Glance::Deleting..=Glance::Behind).map(|(_, count)| count).sum();
    let objects = rows.iter().flat_map(|row| row.objects.values()).sum();
    let tab = |tab: &str, label: &str| {
        let target = View { tab: tab.into(), page: 0, ..view.clone() };
        html! { a href=(target.href()) aria-current=[(view.tab == tab).then_some("page")] { (label) } }
    };
    html! {
        div.heading #heading {
            div {
                h1 { "Syncs" }
                p.faint {
                    (counted(rows.len(), "Sync")) " with " (counted(objects, "object")) ". "
                    @match troubled {
                        0 if unsettled > 0 => {},
                        0 => "Nothing needs attention.",
                        1 => strong { "1 needs attention." },
                        many => strong { (grouped(many)) " need attention." },
                    }
                    @if unsettled > 0 { " " (grouped(unsettled)) @if unsettled == 1 { " is" } @else { " are" } " waiting, progressing or pinned." }
                }
            }
            @if rows.iter().any(|row| grid::has_a_place(&row.summary)) {
                nav.tabs aria-label="Layout" { (tab("", "Tree")) (tab("grid", "Apps by stage")) }
            }
        }
    }
}

fn results(rows: &[Row], view: &View) -> Markup {
    let search = Search::new(&view.find);
    let found: Vec<_> = rows.iter().filter(|row| search.finds_sync(&row.summary)).collect();
    let states = count(found.iter().flat_map(|row| Glance::states(&row.summary)));
    let healths = count(found.iter().filter_map(|row| Glance::health(&row.summary)));
    let has_state = |row: &&Row| {
        let mut all = Glance::states(&row.summary).into_iter().chain(Glance::health(&row.summary));
        view.show.is_empty() || all.any(|it| it.word() == view.show)
    };
    let shown: Vec<_> = found.iter().copied().filter(has_state).collect();
    let has_hits = rows.iter().any(|row| row.hits.1 > 0);
    html! {
        section #syncs {
            @if !found.is_empty() {
                div.toolbar { (filters("States", &states, Some(found.len()), view)) (filters("Health", &healths, None, view)) }
            }
            @if shown.is_empty() && !has_hits {
                p.card.empty { "Nothing matches. " a href="./" { "Show all Syncs" } }
            } @else if view.tab == "grid" {
                (grid::of(&shown))
            } @else if !shown.is_empty() {
                (rows::table(shown, view))
            }
        }
        @if has_hits { (hits(rows, view)) }
    }
}

fn hits(rows: &[Row], view: &View) -> Markup {
    let mut hits: Vec<_> = rows.iter().flat_map(|row| &row.hits.0).collect();
    hits.sort_by_key(|hit| hit.glance);
    hits.truncate(MAX_HITS);
    let total = rows.iter().map(|row| row.hits.1).sum();
    let with_hits = rows.iter().filter(|row| row.hits.1 > 0);
    html! {
        section #hits {
            h2.section { (counted(total, "object")) }
            div.card { table.objects {
                thead { tr { @for heading in ["State", "Object", "Sync", "Source"] { th scope="col" { (heading) } } } }
                tbody { @for hit in &hits {
                    tr data-key={ (hit.owner) "/" (hit.id) } {
                        td.tight { (hit.glance) }
                        td.wide { (object_link(&hit.owner, &hit.id)) @for image in &hit.images { p.remark { code { (image) } } } }
                        td.owner { (sync_link(&hit.owner)) }
                        td.source { code { (hit.source) } }
                    }
                } }
            } }
            @if total > hits.len() {
                p.pager { span {
                    "The first " (hits.len()) " are shown. Add a word, or search within "
                    @for (at, Row { summary, hits, .. }) in with_hits.take(10).enumerate() {
                        @if at > 0 { ", " }
                        a href=(View { find: view.find.clone(), ..View::of(&summary.owner) }.href()) { (summary.owner.name) }
                        " (" (grouped(hits.1)) ")"
                    }
                } }
            }
        }
    }
}
