//! Every Sync at a glance.

use super::glance::Glance;
use super::parts::{ago, bar, clipped, counted, grouped, listing, revision};
use super::view::View;
use crate::daemon::status_store::SyncState;
use crate::model::owner::OwnerKind;
use crate::model::{Owner, SyncReport};
use maud::{Markup, html};

pub fn of(rows: &[SyncState], view: &View) -> Markup {
    let mut found = Vec::new();
    let mut objects = 0;
    let mut troubled = 0;
    let mut unsettled = 0;
    for row in rows {
        let report = row.report();
        let synopsis = row.synopsis(&report);
        let (glance, others) = Glance::of_synopsis(&synopsis);
        objects += report.objects.len();
        troubled += usize::from(glance <= Glance::Differs);
        unsettled += usize::from(glance > Glance::Differs && glance <= Glance::Pinned);
        if view.finds(&[&report.namespace, &report.name, &report.revision]) {
            found.push((glance, (row, report, others, synopsis.remarks)));
        }
    }
    html! {
        div.heading {
            h1 { "Syncs" }
            p {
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
        @if rows.is_empty() {
            p.card.empty { "This agent has no Syncs yet." }
        } @else {
            (listing(found, view, ("Syncs", &["Sync", "Revision", "Objects", "Last pass"]), |(row, report, others, remarks)| cells(row, report, others, remarks)))
        }
    }
}

fn cells(row: &SyncState, report: &SyncReport, others: &[Glance], remarks: &[String]) -> Markup {
    let ledger = row.ledger();
    let tried = ledger.as_ref().and_then(|ledger| ledger.root.attempt.as_ref()).map(|attempt| &attempt.revision);
    let subject = tried.filter(|tried| tried.id == report.revision).map_or("", |tried| &tried.subject);
    html! {
        td.wide {
            a.name href=(View::of(&row.owner).href()) { (row.owner.name) }
            span.faint { " " (row.owner.namespace) @if row.owner.kind != OwnerKind::Sync { " · " (row.owner.kind_name()) } }
            @if let Some(parent) = report.parent.as_ref().and_then(|it| it.split_once('/')) {
                span.faint { " · child of " a href=(View::of(&Owner::sync(parent.0, parent.1)).href()) { (parent.1) } }
            }
            @for glance in others { " " (glance) }
            @for remark in remarks { p.remark { (clipped(remark, 240)) } }
        }
        td.commit { (revision(&report.revision)) " " span.faint { (clipped(subject, 80)) } }
        td.tight { span.amount { (grouped(report.objects.len())) } (bar(report)) }
        td.tight.faint { @if let Some(at) = report.finished_at { (ago(at)) } }
    }
}
