//! The table of one Sync's objects.

use super::glance::Glance;
use super::parts::{clipped, grouped, listing};
use super::view::View;
use crate::model::{Action, ObjectReport, SyncReport};
use maud::{Markup, html};

const DIFF_LINES: usize = 60;
const LINE_CHARACTERS: usize = 200;

pub fn of(report: &SyncReport, view: &View) -> Markup {
    let is_found =
        |object: &&ObjectReport| view.finds(&[&object.kind, &object.namespace, &object.name, &object.source.file]);
    let found = report.objects.iter().filter(is_found).map(|object| (Glance::of_object(object), object)).collect();
    html! {
        @if report.objects.is_empty() {
            p.card.empty { "No objects to show." }
        } @else {
            (listing(found, view, ("objects", &["Object", "Source"]), |object| cells(object)))
        }
    }
}

fn cells(object: &ObjectReport) -> Markup {
    let is_pending = !object.diff.is_empty();
    let health_reason = if Glance::of_object(object) == Glance::Healthy { "" } else { &object.health_reason };
    let action = match object.action {
        action if is_pending => Some(format!("would {action}")),
        action @ (Action::Create | Action::Update | Action::Recreate) => Some(format!("{action}d")),
        _ => None,
    };
    html! {
        td.wide {
            span.faint title=(object.api_version) { (object.kind) " " }
            @if !object.namespace.is_empty() { span.faint { (object.namespace) "/" } }
            span.name { (object.name) }
            @if let Some(action) = action { " " span.tag { (action) } }
            @for remark in [&object.message, health_reason].into_iter().filter(|remark| !remark.is_empty()) {
                p.remark { (clipped(remark, 500)) }
            }
            @if is_pending { (diff(&object.diff)) }
        }
        td.source { code { (object.source) } }
    }
}

/// Renders a diff. It is never collapsible, since each refresh would collapse it again.
fn diff(text: &str) -> Markup {
    let tone = |line: &str| match line.chars().next() {
        Some('+') => "good",
        Some('-') => "bad",
        Some('@') => "faint",
        _ => "same",
    };
    let more = text.lines().count().saturating_sub(DIFF_LINES);
    html! {
        pre.diff {
            @for line in text.lines().take(DIFF_LINES) { span.(tone(line)) { (clipped(line, LINE_CHARACTERS)) "\n" } }
            @if more > 0 { span.faint { (grouped(more)) " more lines; espalier diff shows them all" } }
        }
    }
}
