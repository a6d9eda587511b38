//! One Sync: what is live, what is wrong, and what has happened.

use super::glance::Glance;
use super::objects;
use super::parts::{ago, bar, clipped, counted, grouped, moment, revision};
use super::view::View;
use crate::daemon::drift_log::{DriftState, SeenDrift};
use crate::daemon::status_store::SyncState;
use crate::engine::Unrepaired;
use crate::model::error::first_few;
use crate::model::ledger::LedgerRoot;
use crate::model::owner::OwnerKind;
use crate::model::release::Release;
use crate::model::{Outcome, SyncReport};
use maud::{Markup, html};
use std::collections::BTreeMap;

const MAX_MESSAGES: usize = 10;
const MESSAGE_CHARACTERS: usize = 2000;
const MAX_RELEASES: usize = 10;

pub fn of(row: &SyncState, view: &View) -> Markup {
    let report = row.report();
    let ledger = row.ledger();
    let drifts = row.drifts();
    let root = ledger.as_ref().map(|ledger| &ledger.root);
    let history = root.map_or(&[][..], |root| &root.history);
    html! {
        div.heading {
            p { a href="?" { "Syncs" } " / " (row.owner.namespace) }
            h1 { (row.owner.name) (Glance::of_sync(row, &report)) }
        }
        (facts(row, &report, root))
        (notices(row, &report, view))
        div.columns {
            section { h2 { "Objects" } (objects::of(&report, view)) }
            aside {
                h2 { "Revisions" }
                ol.card.timeline {
                    @for entry in history.iter().rev().take(MAX_RELEASES) { (release(entry)) }
                    @if history.is_empty() { li.none { "None is recorded." } }
                }
                h2 { "Recent drift" }
                ol.card.timeline {
                    @for seen in drifts.lines() { (drift(seen)) }
                    @if drifts.lines().next().is_none() { li.none { "None since the agent started." } }
                }
            }
        }
    }
}

fn facts(row: &SyncState, report: &SyncReport, root: Option<&LedgerRoot>) -> Markup {
    let applied = root.and_then(|root| root.applied.as_ref());
    let applied_id = applied.map(|applied| &applied.id).or(report.applied_revision.as_ref());
    html! {
        dl.card.facts {
            @if let Some(location) = root.and_then(|root| root.settings.location.as_ref()) {
                div { dt { "Source" } dd { (location.repository) p.faint { (location.path) } } }
            }
            div {
                dt { "Applied" }
                dd { (revision(applied_id.map_or("", |id| id))) p.faint { (applied.map_or("", |applied| &applied.subject)) } }
            }
            @if let Some(last @ SyncReport { finished_at: Some(at), .. }) = row.last_pass() {
                div {
                    dt { "Last pass" }
                    dd {
                        (last.outcome) @if !last.revision.is_empty() { " at " (revision(&last.revision)) }
                        p.faint { (ago(*at)) ", in " (format!("{:.2}", row.counters.last_duration.as_secs_f64())) " s" }
                    }
                }
            }
            div { dt { "Objects" } dd { (grouped(report.objects.len())) p { (bar(report)) } } }
        }
    }
}

fn notices(row: &SyncState, report: &SyncReport, view: &View) -> Markup {
    let owner = &row.owner;
    let failure = if row.outage().is_some() { "The cluster cannot be reached" } else { "The last pass failed" };
    // Commands are suggested only for Syncs, not for ManagedResources.
    let command = |verb: &str, more: &str| {
        html! {
            @if owner.kind == OwnerKind::Sync {
                p { code.command { "espalier " (verb) " " (owner.name) " " (report.place()) (more) } }
            }
        }
    };
    let only = |glance: Glance| View { show: glance.word(), find: String::new(), page: 0, ..view.clone() }.href();
    let held: Vec<_> = report.held().collect();
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    held.iter().for_each(|object| by_reason.entry(&object.message).or_default().push(object.id()));
    let reasons: Vec<_> = by_reason.iter().map(|(reason, ids)| format!("{}: {reason}", first_few(ids, 3))).collect();
    let differing = report.objects.iter().filter(|object| !object.diff.is_empty()).count();
    html! {
        @if !report.errors.is_empty() {
            section.notice.bad { h2 { (failure) } (messages(report.errors.iter().map(|error| &*error.message))) }
        }
        @if let Some(approval) = report.approval() {
            section.notice.warn {
                h2 { a href=(only(Glance::Held)) { (counted(held.len(), "deletion")) } " held for approval" }
                (messages(reasons.iter().map(String::as_str)))
                (command("approve", &format!(" {}", approval.flags().join(" "))))
            }
        }
        @if differing > 0 {
            section.notice.warn { h2 { a href=(only(Glance::Differs)) { (counted(differing, "pending difference")) } } }
        }
        @if let Some(pause) = &report.suspended {
            section.notice.idle {
                h2 { "Suspended by " (pause.by) ", " (ago(pause.since)) @if let Some(until) = pause.until { ", until " (moment(until)) } }
                (messages([pause.reason.as_str()].into_iter()))
                (command("resume", ""))
            }
        } @else if !report.message.is_empty() {
            section.notice.idle { (messages([report.message.as_str()].into_iter())) }
        }
        @if let Some(pin) = &report.pinned {
            section.notice.idle {
                h2 { "Rolled back to " (revision(&pin.revision)) " by " (pin.by) ", " (ago(pin.since)) }
                (command("rollback", " --clear"))
            }
        }
        @if !report.warnings.is_empty() {
            section.notice.idle { h2 { "Warnings" } (messages(report.warnings.iter().map(String::as_str))) }
        }
    }
}

fn messages<'a>(all: impl ExactSizeIterator<Item = &'a str>) -> Markup {
    let more = all.len().saturating_sub(MAX_MESSAGES);
    html! {
        @for message in all.take(MAX_MESSAGES) { p { (clipped(message, MESSAGE_CHARACTERS)) } }
        @if more > 0 { p.faint { "and " (grouped(more)) " more" } }
    }
}

fn release(release: &Release) -> Markup {
    let (tone, result) = match (release.outcome, release.healthy) {
        (Outcome::Failed, _) => ("bad", "failed"),
        _ if release.bad => ("bad", "rolled back from"),
        (_, Some(false)) => ("bad", "unhealthy"),
        (Outcome::Held, _) => ("warn", "held"),
        (Outcome::Skipped, _) => ("idle", "unfinished"),
        (Outcome::Succeeded, _) if release.rollback => ("busy", "rolled back to"),
        (Outcome::Succeeded, _) => ("good", "applied"),
    };
    html! {
        li.(tone) {
            p { (release.number) " · " (revision(&release.revision.id)) " " (release.revision.subject) }
            p.faint {
                (result) " " (ago(release.at))
                @if release.written > 0 { " · " (grouped(release.written)) " written" }
                @if release.pruned > 0 { " · " (grouped(release.pruned)) " pruned" }
                " · by " (release.by)
            }
        }
    }
}

fn drift(SeenDrift { id, was_deleted, edit, state, at, times }: &SeenDrift) -> Markup {
    let (tone, result) = match state {
        DriftState::Repaired => ("good", html! { "repaired" }),
        DriftState::Resolved => ("good", html! { "since repaired; seen" }),
        DriftState::Open(why) => {
            let tone = if matches!(why, Unrepaired::Failed(_)) { "bad" } else { "warn" };
            (tone, html! { "not repaired (" (clipped(&why.to_string(), 240)) ")" })
        }
    };
    html! {
        li.(tone) {
            p {
                (id) @if *was_deleted { " deleted" } @else { " edited" }
                @if let Some(manager) = &edit.manager { " by " strong { (manager) } }
            }
            @if !edit.fields.is_empty() { p { code { (clipped(&first_few(&edit.fields, 3), 240)) } } }
            p.faint { (result) " " (ago(*at)) @if *times > 1 { " · " (times) " times" } }
        }
    }
}
