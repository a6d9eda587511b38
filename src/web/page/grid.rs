//! The Syncs of each set, with a row for each app and a column for each stage.

use super::parts::{linked, revision, sync_link};
use super::view::View;
use crate::model::Owner;
use crate::model::placement::FOLDER;
use crate::model::report::Summary;
use crate::web::glance::Glance;
use crate::web::questions::Row;
use maud::{Markup, html};
use std::collections::{BTreeMap, BTreeSet};

pub fn has_a_place(summary: &Summary) -> bool {
    summary.placement.stage.is_some() || summary.parent.is_some() && summary.placement.labels.contains_key(FOLDER)
}

pub fn of(rows: &[&Row]) -> Markup {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for summary in rows.iter().map(|row| &row.summary).filter(|summary| has_a_place(summary)) {
        sets.entry(&summary.parent).or_default().push(summary);
    }
    html! {
        @for (set, syncs) in &sets {
            section data-key=(set.as_deref().unwrap_or_default()) {
                @if let Some(set) = set.as_deref().and_then(Owner::of_written) { h2.section { (sync_link(&set)) } }
                (of_set(syncs))
            }
        }
        @if sets.is_empty() {
            p.card.empty { "No Sync of a SyncSet matches." }
        } @else if sets.values().map(Vec::len).sum::<usize>() < rows.len() {
            p.remark { "Only the Syncs that a SyncSet generates have a place here. The tree has all." }
        }
    }
}

pub fn of_set(syncs: &[&Summary]) -> Markup {
    let mut apps = BTreeMap::<_, Vec<&Summary>>::new();
    syncs.iter().for_each(|it| apps.entry(it.placement.labels.get(FOLDER)).or_default().push(it));
    let stages: BTreeSet<_> = syncs.iter().map(|it| &it.placement.stage).collect();
    let stages: Vec<_> = stages.into_iter().map(|it| (it, it.as_ref().map_or("Syncs", |it| &it.name))).collect();
    html! {
        div.card.scrolls { table.grid {
            thead { tr { th scope="col" { "App" } @for (_, name) in &stages { th scope="col" { (name) } } } }
            tbody { @for (app, syncs) in &apps {
                @let app = app.map_or("All", String::as_str);
                tr data-key=(app) {
                    th scope="row" { (app) }
                    @for (stage, name) in &stages {
                        td data-label=(name) { (cell(syncs.iter().copied().filter(|it| it.placement.stage == **stage))) }
                    }
                }
            } }
        } }
    }
}

/// Each cluster numbers its releases by itself, so the Syncs are grouped by their commits and their states.
fn cell<'a>(syncs: impl Iterator<Item = &'a Summary>) -> Markup {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let mut waits = BTreeSet::new();
    for sync in syncs {
        let release = sync.applied.as_ref().map(|revision| &revision.id);
        let states: Vec<_> =
            Glance::states(sync).into_iter().filter(|it| *it < Glance::Syncing && *it != Glance::Behind).collect();
        groups.entry((Glance::of_sync(sync), release, states, Glance::health(sync))).or_default().push(sync);
        waits.extend(&sync.waiting);
    }
    html! {
        @for ((_, release, states, health), syncs) in &groups {
            div.group {
                p {
                    @match release { Some(id) => (revision(id)), None => span.faint { "not installed" } }
                    @for glance in health.iter().chain(states) { " " (glance) }
                }
                p.clusters { @for Summary { owner, placement, .. } in syncs {
                    a data-key=(owner.name) href=(View::of(owner).href()) title=(owner.name) {
                        (placement.cluster.as_ref().unwrap_or(&owner.name))
                    } " "
                } }
            }
        }
        @for wait in waits.into_iter().take(2) { p.remark { (linked(wait, 160)) } }
    }
}
