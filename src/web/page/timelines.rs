//! What has happened to a Sync: its releases, its drift, and who has steered it.

use super::notices::Offers;
use super::parts::{Visit, ago, clipped, commit, grouped, user};
use super::view::View;
use crate::model::drift::{DriftState, SeenDrift};
use crate::model::error::first_few;
use crate::model::ledger::{ActionRecord, LedgerRoot};
use crate::model::release::Release;
use crate::model::{Digest, Outcome, Owner};
use maud::{Markup, html};

/// The rest of a timeline is folded away.
const UNFOLDED: usize = 5;

pub fn of(visit: &Visit<'_>, offers: &Offers) -> Markup {
    let root = &visit.sync.status.root;
    let releases = root.history.iter().rev().map(|it| release(it, root, offers));
    html! {
        (timeline("Releases", releases.collect(), "None is recorded."))
        (timeline("Drift", root.drift.lines().map(|it| drift(it, &root.owner)).collect(), "No recent edit is known."))
        (timeline("Actions", root.controls.actions.iter().rev().map(action).collect(), "None is recorded."))
    }
}

fn timeline(title: &str, items: Vec<Markup>, if_empty: &str) -> Markup {
    let (first, rest) = items.split_at(items.len().min(UNFOLDED));
    html! {
        section id=(title.to_lowercase()) {
            h2.section { (title) }
            div.card.timeline {
                @if items.is_empty() { p.faint.none { (if_empty) } }
                ol { @for item in first { (item) } }
                @if !rest.is_empty() { details { summary { (rest.len()) " earlier" } ol { @for item in rest { (item) } } } }
            }
        }
    }
}

fn release(release: &Release, root: &LedgerRoot, offers: &Offers) -> Markup {
    let (tone, result) = match (release.outcome, release.healthy) {
        (Outcome::Failed, _) => ("bad", "failed"),
        _ if release.bad => ("bad", "undone by a rollback, begun"),
        (_, Some(false)) => ("bad", "unhealthy"),
        (Outcome::Held, _) => ("warn", "held"),
        (Outcome::Skipped, _) => ("idle", "unfinished"),
        (Outcome::Succeeded, _) if release.rollback => ("busy", "restored"),
        (Outcome::Succeeded, _) => ("good", "applied"),
    };
    let is_present = root.history.last().is_some_and(|last| last.origin() == release.origin());
    html! {
        li.(tone) data-key=(release.number) {
            @if !is_present { (offers.rollback(release, "Roll back")) }
            p { strong { "#" (release.number) } " " (commit(&release.revision, root)) " " (release.revision.subject) }
            @for line in release.charts.iter().cloned().chain(release.images.iter().map(ToString::to_string)).take(3) {
                p.faint { code { (clipped(&line, 200)) } }
            }
            p.faint {
                (result) " " (ago(release.at))
                @if release.written > 0 { " · " (grouped(release.written)) " written" }
                @if release.pruned > 0 { " · " (grouped(release.pruned)) " pruned" }
                @if !release.revision.author.is_empty() { " · commit by " (release.revision.author) }
                @match &release.promotion {
                    Some(it) if it.skips_gates => { " · " (user(&it.by)) " skipped the gates" },
                    Some(it) => { " · promoted by " (user(&it.by)) },
                    None => { " · applied by " (user(&release.by)) },
                }
            }
        }
    }
}

fn drift(SeenDrift { id, was_deleted, edit, state, at, times }: &SeenDrift, owner: &Owner) -> Markup {
    let (tone, result) = match state {
        DriftState::Repaired => ("good", html! { "repaired" }),
        DriftState::Resolved => ("good", html! { "since repaired; seen" }),
        DriftState::Withheld(why) => ("warn", html! { "not repaired (" (clipped(why, 240)) ")" }),
        DriftState::Failed(why) => ("bad", html! { "not repaired (" (clipped(why, 240)) ")" }),
    };
    let key = Digest::of([format!("{id} {was_deleted} {:?}", edit.manager)]).short(8);
    html! {
        li.(tone) data-key=(key) {
            p {
                a href=(View::of_object(owner, id.clone()).href()) { (id) } @if *was_deleted { " deleted" } @else { " edited" }
                @if let Some(manager) = &edit.manager { " by " strong { (manager) } }
            }
            @if !edit.fields.is_empty() { p { code { (clipped(&first_few(&edit.fields, 3), 240)) } } }
            p.faint { (result) " " (ago(*at)) @if *times > 1 { " · " (times) " times" } }
        }
    }
}

fn action(ActionRecord { at, by, action, detail }: &ActionRecord) -> Markup {
    html! { li.idle data-key=(at) { p { strong { (action) } " " (detail) } p.faint { "by " (user(by)) ", " (ago(*at)) } } }
}
