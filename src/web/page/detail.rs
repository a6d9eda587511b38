//! One Sync: what is live, what is wrong, what has happened, and what can be done.

use super::frame::Content;
use super::notices::{self, Offers};
use super::parts::{Visit, ago, bar, commit, grouped, revision, sync_link, way_to};
use super::view::View;
use super::{grid, objects, rows, timelines};
use crate::model::report::Status;
use crate::model::{Owner, Revision, SyncError, placement};
use crate::plan::history;
use crate::web::glance::{Glance, count_objects};
use crate::web::questions::{self, Row, Search};
use maud::{Markup, html};
use std::collections::HashSet;

pub async fn of(visit: &Visit<'_>) -> Result<Content, SyncError> {
    let Visit { sync, view, .. } = visit;
    let status = &sync.status;
    let owner = visit.owner();
    let (offers, children) = tokio::try_join!(Offers::of(visit), descendants(visit))?;
    let summary = status.summary();
    let placed: Vec<_> = children.iter().map(|row| &row.summary).filter(|it| grid::has_a_place(it)).collect();
    let markup = html! {
        div.heading #heading {
            div {
                nav.breadcrumbs aria-label="Breadcrumbs" { (way_to(owner)) }
                div.title {
                    h1 { (owner.name) }
                    @for glance in Glance::states(&summary).into_iter().chain(Glance::health(&summary)) { (glance) }
                }
            }
            (buttons(visit, &offers))
        }
        (facts(status))
        div #notices { (notices::of(visit, &offers)) }
        div.columns #columns {
            div {
                @if status.root.settings.is_set && !placed.is_empty() {
                    section #grid { h2.section { "Apps by stage" } (grid::of_set(&placed)) }
                }
                @if !children.is_empty() {
                    section.children #children { h2.section { "Children" } (rows::table(children.iter().collect(), view)) }
                }
                @if children.is_empty() || !status.report.objects.is_empty() {
                    section #objects { h2.section { "Objects" } (objects::of(visit)) }
                }
            }
            aside { (timelines::of(visit, &offers)) }
        }
    };
    Ok(Content::live(owner, markup))
}

/// A tree is served by one replica, so no other need be asked.
async fn descendants(Visit { console, viewer, sync, .. }: &Visit<'_>) -> Result<Vec<Row>, SyncError> {
    let root = sync.ledger.as_ref().map(|ledger| &ledger.root);
    // Only the Syncs of a tree record a definition.
    if root.is_some_and(|root| root.applied.is_some() && root.settings.definition.is_none()) {
        return Ok(Vec::new());
    }
    let mut others = console.backend.owners().await?;
    let mut found = Vec::<Owner>::new();
    let mut parents = HashSet::from([sync.status.root.owner.to_string()]);
    while !parents.is_empty() {
        let is_child = |(_, parent): &mut (_, Option<String>)| parent.as_ref().is_some_and(|it| parents.contains(it));
        let children: Vec<_> = others.extract_if(.., is_child).map(|(owner, _)| owner).collect();
        parents = children.iter().map(Owner::to_string).collect();
        found.extend(children);
    }
    if found.is_empty() { Ok(Vec::new()) } else { questions::rows(found, Search::new(""), console, viewer).await }
}

fn buttons(visit: &Visit<'_>, offers: &Offers) -> Markup {
    let status = &visit.sync.status;
    let owner = visit.owner();
    let previous = visit.sync.ledger.as_ref().and_then(|ledger| history::previous(&ledger.root));
    html! {
        nav.buttons aria-label="Actions" {
            a.button data-key="diff" href=(View::of_diff(owner).href()) { "Diff" }
            (offers.button("reconcile", "Reconcile"))
            @if status.report.suspended.is_none() { (offers.button("suspend", "Suspend")) }
            @if let Some(release) = previous { (offers.rollback(release, "Roll back")) }
        }
    }
}

fn facts(status: &Status) -> Markup {
    let Status { report, root, .. } = status;
    let settings = &root.settings;
    let place = &report.placement;
    let described = |it: &Revision| {
        html! {
            (commit(it, root)) " " (it.subject)
            p.faint { (it.author) @if let Some(at) = it.committed_at { @if !it.author.is_empty() { ", " } (ago(at)) } }
        }
    };
    let tried = root.attempt.as_ref().map(|attempt| &attempt.revision);
    let counts = count_objects(&report.objects);
    html! {
        dl.card.facts #facts {
            @if let Some(location) = &settings.location {
                div data-key="source" { dt { "Source" } dd { (location.repository) p.faint { (location.path) } } }
            }
            @if let Some(follows) = &settings.follows {
                div data-key="branch" { dt { "Branch or tag" } dd { @if follows.is_empty() { "the default" } @else { (follows) } } }
            }
            div data-key="applied" {
                dt { "Applied" }
                dd { @match &root.applied { Some(applied) => (described(applied)), None => span.faint { "nothing yet" } } }
            }
            @if let Some(newest) = status.behind() {
                div data-key="newest" {
                    dt { "Newest in the source" }
                    dd { @match tried.filter(|tried| tried.id == newest) {
                        Some(tried) => (described(tried)),
                        None => @for it in (Revision { id: newest.into(), ..Revision::default() }).split() { (commit(&it, root)) " " },
                    } }
                }
            }
            div data-key="cluster" {
                dt { "Cluster" }
                dd {
                    (place.cluster.as_deref().unwrap_or("this one"))
                    @if let Some(stage) = &place.stage { p.faint { "stage " (stage.number) } }
                }
            }
            @if !place.labels.is_empty() {
                div data-key="labels" { dt { "Labels" } dd { (placement::listed(place.labels.iter())) } }
            }
            @if let Some(at) = report.finished_at {
                div data-key="pass" {
                    dt { "Last pass" }
                    dd { (report.outcome) @if !report.revision.is_empty() { " at " (revision(&report.revision)) } p.faint { (ago(at)) } }
                }
            }
            @if let Some(parent) = report.parent.as_deref().and_then(Owner::of_written) {
                div data-key="parent" { dt { "Child of" } dd { (sync_link(&parent)) } }
            }
            @if !settings.depends_on.is_empty() {
                div data-key="needs" { dt { "Depends on" } dd { @for it in &settings.depends_on { p { (sync_link(&it.owner)) } } } }
            }
            @if !settings.is_set {
                div data-key="objects" { dt { "Objects" } dd { (grouped(counts.values().sum())) p { (bar(&counts)) } } }
            }
        }
    }
}
