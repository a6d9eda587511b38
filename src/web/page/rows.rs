//! A table of Syncs, with each child below its parent.

use super::parts::{ago, bar, clipped, grouped, linked, paged, revision, sync_link};
use super::view::View;
use crate::model::Owner;
use crate::model::owner::OwnerKind;
use crate::model::report::{Summary, as_tree};
use crate::web::glance::Glance;
use crate::web::questions::Row;
use maud::{Markup, html};
use std::collections::HashMap;

const PAGE_ROWS: usize = 100;
/// The style sheet indents no deeper.
const MAX_DEPTH: usize = 4;

/// The families that most need attention come first, and so do such children within each.
fn ordered(mut rows: Vec<&Row>) -> Vec<(usize, &Row)> {
    let parents: HashMap<_, _> = rows.iter().map(|row| row.summary.names()).collect();
    let mut worst = HashMap::<&String, Glance>::new();
    for Row { summary, .. } in &rows {
        let own = parents.get_key_value(&summary.owner.to_string()).map(|(name, _)| name);
        let glance = Glance::of_sync(summary);
        for name in std::iter::successors(own, |name| parents.get(*name)?.as_ref()).take(parents.len()) {
            worst.entry(name).and_modify(|known| *known = glance.min(*known)).or_insert(glance);
        }
    }
    rows.sort_by_cached_key(|row| (worst.get(&row.summary.owner.to_string()).copied(), row.summary.owner.clone()));
    as_tree(rows, |row| row.summary.names())
}

/// A row at the top names its parent, unless that is the Sync of the view.
pub fn table(rows: Vec<&Row>, view: &View) -> Markup {
    let rows = ordered(rows);
    let (shown, pager) = paged(rows.len(), PAGE_ROWS, view);
    html! {
        div.card { table.syncs {
            thead { tr { @for heading in ["Sync", "State", "Health", "Applied", "Objects", "Changed"] { th scope="col" { (heading) } } } }
            tbody { @for (depth, row) in &rows[shown] { (line(row, *depth, view)) } }
        } }
        (pager)
    }
}

fn line(Row { summary, objects, .. }: &Row, depth: usize, view: &View) -> Markup {
    let Summary { owner, placement, .. } = summary;
    let parent = summary.parent.as_deref().and_then(Owner::of_written);
    html! {
        tr data-key=(owner.label()) {
            td.wide.{ "depth-" (depth.min(MAX_DEPTH)) } {
                a.name href=(View::of(owner).href()) { (owner.name) }
                span.faint {
                    " " (owner.namespace)
                    @if let Some(cluster) = &placement.cluster { " · on " (cluster) }
                    @if owner.kind != OwnerKind::Sync { " · " (owner.kind_name()) }
                    @if summary.is_set { " · SyncSet" }
                    @if let Some(parent) = parent.filter(|it| view.owner.as_ref() != Some(it)) {
                        span.unseen[depth > 0] { " · child of " @if depth > 0 { (parent.name) } @else { (sync_link(&parent)) } }
                    }
                }
                @for remark in &summary.synopsis.remarks { p.remark { (linked(remark, 240)) } }
            }
            td.states { @for state in Glance::states(summary) { (state) " " } }
            td.health { @if let Some(health) = Glance::health(summary) { (health) } }
            td.commit { @match &summary.applied {
                Some(it) => { (revision(&it.id)) " " span.faint { (clipped(&it.subject, 80)) } },
                None => span.faint { "nothing" },
            } }
            td.tight.count { span.amount { (grouped(objects.values().sum())) } (bar(objects)) }
            td.tight.faint.when { @if let Some(at) = summary.changed_at { (ago(at)) } }
        }
    }
}
