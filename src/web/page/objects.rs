//! The table of one Sync's objects, under its filters.

use super::diff;
use super::parts::{Visit, filters, grouped, linked, object_link, object_name, paged};
use super::view::View;
use crate::model::{Action, ObjectReport, Owner};
use crate::web::glance::{Glance, count};
use crate::web::questions::Search;
use maud::{Markup, html};
use std::collections::BTreeMap;

const PAGE_ROWS: usize = 100;
const DIFF_LINES: usize = 40;

pub fn of(Visit { sync, view, .. }: &Visit<'_>) -> Markup {
    let all = &sync.status.report.objects;
    let owner = &sync.status.root.owner;
    let fits = |wanted: &str, actual: &str| wanted.is_empty() || wanted == actual;
    let search = Search::new(&view.find);
    let found =
        search.objects(sync).filter(|(it, _)| fits(&view.kind, &it.kind) && fits(&view.namespace, &it.namespace));
    let mut found: Vec<_> = found.map(|(object, _)| (Glance::of_object(object), object)).collect();
    let counts = count(found.iter().map(|(glance, _)| *glance));
    let total = found.len();
    found.retain(|(glance, _)| view.show.is_empty() || glance.word() == view.show);
    found.sort_by_key(|(glance, _)| *glance);
    let (shown, pager) = paged(found.len(), PAGE_ROWS, view);
    html! {
        @if all.is_empty() {
            p.card.empty { "No objects to show." }
        } @else {
            div.toolbar {
                (filters("States", &counts, Some(total), view))
                form.choices role="search" aria-label="Objects" {
                    @for (name, value) in (View { show: view.show.clone(), ..View::of(owner) }).pairs() {
                        input type="hidden" name=(name) value=(value);
                    }
                    (choice("of", "kinds", &view.kind, all.iter().map(|it| &*it.kind)))
                    (choice("in", "namespaces", &view.namespace, all.iter().map(|it| &*it.namespace)))
                    input #find type="search" name="find" value=(view.find) placeholder="Name, image or file" aria-label="Find objects";
                    button { "Filter" }
                }
            }
            @if found.is_empty() {
                p.card.empty { "No objects match. " a href=(View::of(owner).href()) { "Show all" } }
            } @else {
                div.card { table.objects {
                    thead { tr { @for heading in ["State", "Object", "Source"] { th scope="col" { (heading) } } } }
                    tbody { @for (glance, object) in &found[shown] { (row(*glance, object, owner)) } }
                } }
            }
            (pager)
        }
    }
}

fn choice<'a>(name: &str, plural: &str, chosen: &str, values: impl Iterator<Item = &'a str>) -> Markup {
    let mut counts = BTreeMap::<_, usize>::new();
    values.filter(|value| !value.is_empty()).for_each(|value| *counts.entry(value).or_default() += 1);
    html! {
        select id=(name) name=(name) aria-label={ "Filter by " (plural) } {
            option value="" { "All " (plural) }
            @for (value, count) in counts {
                option data-key=(value) value=(value) selected[value == chosen] { (value) " (" (grouped(count)) ")" }
            }
        }
    }
}

fn row(glance: Glance, object: &ObjectReport, owner: &Owner) -> Markup {
    let id = object.id();
    let is_pending = !object.diff.is_empty();
    let health_reason = if glance == Glance::Healthy { "" } else { &object.health_reason };
    let action = match object.action {
        action if is_pending => Some(format!("would {action}")),
        action @ (Action::Create | Action::Update | Action::Recreate) => Some(format!("{action}d")),
        _ => None,
    };
    let more = object.diff.lines().count().saturating_sub(DIFF_LINES);
    html! {
        tr data-key={ (id.group) "/" (id) } {
            td.tight { (glance) }
            td.wide {
                @if glance == Glance::Pruned { (object_name(&id)) } @else { (object_link(owner, &id)) }
                @if let Some(action) = action { " " span.tag { (action) } }
                @for remark in [&object.message, health_reason].into_iter().filter(|remark| !remark.is_empty()) {
                    p.remark { (linked(remark, 500)) }
                }
                @if is_pending { (diff::lines(object.diff.lines().take(DIFF_LINES))) }
                @if more > 0 {
                    p.remark { a href=(View { find: id.to_string(), ..View::of_diff(owner) }.href()) { (grouped(more)) " more lines" } }
                }
            }
            td.source { code { (object.source) } }
        }
    }
}
