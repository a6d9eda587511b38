//! What is wrong with a Sync or holds it up, each with the way out.

use super::parts::{Visit, ago, counted, grouped, linked, moment, object_link, revision};
use super::view::{Fields, View};
use crate::model::error::first_few;
use crate::model::owner::OwnerKind;
use crate::model::release::Release;
use crate::model::report::Status;
use crate::model::{Health, Owner, SyncError};
use crate::web::glance::Glance;
use maud::{Markup, html};
use std::collections::BTreeMap;

const MAX_MESSAGES: usize = 10;
const MESSAGE_CHARACTERS: usize = 2000;
const MAX_UNWELL: usize = 3;

/// The actions that the viewer may take.
pub struct Offers {
    owner: Owner,
    verbs: Vec<&'static str>,
}

impl Offers {
    pub async fn of(visit: &Visit<'_>) -> Result<Self, SyncError> {
        let owner = visit.owner();
        let is_steerable = owner.kind == OwnerKind::Sync && visit.sync.ledger.is_some();
        let verbs = ["reconcile", "suspend", "rollback", "promote", "approve"].into_iter().filter(|_| is_steerable);
        let allowed = |verb| async move { Ok::<_, SyncError>(visit.viewer.may(verb, owner).await?.then_some(verb)) };
        let verbs = futures::future::try_join_all(verbs.map(allowed)).await?.into_iter().flatten().collect();
        Ok(Self { owner: owner.clone(), verbs })
    }

    pub fn button(&self, action: &str, label: &str) -> Markup {
        self.link(&View::of_action(&self.owner, action), label, None)
    }

    pub fn rollback(&self, release: &Release, label: &str) -> Markup {
        let view = View { to: release.number.to_string(), ..View::of_action(&self.owner, "rollback") };
        self.link(&view, label, Some(format!("Roll back to release {}", release.number)))
    }

    fn link(&self, view: &View, label: &str, title: Option<String>) -> Markup {
        html! {
            @if view.request(&Fields::default(), 0).is_ok_and(|it| self.verbs.contains(&it.verb())) {
                a.button data-key=(view.action) href=(view.href()) aria-label=[title] { (label) }
            }
        }
    }
}

pub fn of(visit: &Visit<'_>, offers: &Offers) -> Markup {
    let Status { report, root, activity, .. } = &visit.sync.status;
    let owner = visit.owner();
    // Without a login, a command is the only way to act.
    let command = |verb: &str, more: &str| {
        html! {
            @if owner.kind == OwnerKind::Sync && visit.viewer.name().is_none() {
                code.command { "espalier " (verb) " " (owner.name) " " (report.place()) (more) }
            }
        }
    };
    let diff = html! { a.button href=(View::of_diff(owner).href()) { "Show the diff" } };
    let only = |glance: Glance| View { show: glance.word(), ..View::of(owner) }.href();
    let held: Vec<_> = report.held().collect();
    let mut by_reason = BTreeMap::<_, Vec<_>>::new();
    held.iter().for_each(|object| by_reason.entry(&object.message).or_default().push(object.id()));
    let reasons: Vec<_> = by_reason.iter().map(|(reason, ids)| format!("{}: {reason}", first_few(ids, 3))).collect();
    let differing = report.objects.iter().filter(|object| object.differs()).count();
    let degraded: Vec<_> = report.objects.iter().filter(|it| it.health == Some(Health::Degraded)).collect();
    let is_told = report.suspended.is_some() || report.waiting.as_ref().is_some_and(|it| it.message == report.message);
    let done = root.controls.actions.last().filter(|it| !visit.view.done.is_empty() && it.action == visit.view.done);
    html! {
        @if let Some(done) = done {
            p.notice.good #done role="status" { strong { "Recorded: " (done.action) } " " (done.detail) " · by " (done.by) ", " (ago(done.at)) }
        }
        @if !report.errors.is_empty() {
            section.notice.bad #errors {
                h2 { @if activity.is_unreachable { "The cluster cannot be reached" } @else { "The last pass failed" } }
                (messages(report.errors.iter().map(|error| &*error.message)))
                @if !activity.is_unreachable { p.buttons { (diff) } }
            }
        }
        @if !degraded.is_empty() {
            section.notice.bad #degraded {
                h2 { a href=(only(Glance::Degraded)) { (counted(degraded.len(), "degraded object")) } }
                @for object in degraded.iter().take(MAX_UNWELL) {
                    p { (object_link(owner, &object.id())) ": " (linked(&object.health_reason, 500)) }
                }
            }
        }
        @if let Some(approval) = report.approval() {
            section.notice.warn #held {
                h2 { a href=(only(Glance::Held)) { (counted(held.len(), "deletion")) } " held for approval" }
                (messages(reasons.iter().map(String::as_str)))
                p.buttons { (offers.button("approve", "Approve")) (diff) (command("approve", &format!(" {}", approval.flags().join(" ")))) }
            }
        }
        @if differing > 0 {
            section.notice.warn #differs {
                h2 { a href=(only(Glance::Differs)) { (counted(differing, "pending difference")) } }
                p.buttons { (diff) }
            }
        }
        @if let Some(waiting) = &report.waiting {
            section.notice.busy #gate {
                h2 { "A newer revision waits at the gate" }
                @match root.promotion().filter(|_| waiting.proved.is_some() && root.promotable().is_none()) {
                    Some(given) => p { (revision(&given.ticket.revision)) " is promoted, and the next pass rolls it out." },
                    None => (messages([&*waiting.message].into_iter())),
                }
                p.buttons {
                    @if root.promotable().is_some() { (offers.button("promote", "Promote")) (command("promote", "")) }
                    (diff)
                    @if waiting.newest.is_some() && waiting.newest != waiting.proved { (offers.button("skip-gates", "Skip the gates")) }
                }
            }
        }
        @if let Some(pause) = &report.suspended {
            section.notice.idle #suspended {
                h2 { "Suspended by " (pause.by) ", " (ago(pause.since)) @if let Some(until) = pause.until { ", until " (moment(until)) } }
                @if !pause.reason.is_empty() { p { (pause.reason) } }
                p.buttons { (offers.button("resume", "Resume")) (command("resume", "")) }
            }
        }
        @if !report.message.is_empty() && !is_told {
            section.notice.idle #message { (messages([&*report.message].into_iter())) }
        }
        @if let Some(pin) = &report.pinned {
            section.notice.warn #pinned {
                h2 { "Rolled back to " (revision(&pin.revision)) " by " (pin.by) ", " (ago(pin.since)) }
                p { "New commits are not applied while it is pinned." }
                p.buttons { (offers.button("unpin", "Follow the source again")) (command("rollback", " --clear")) }
            }
        }
        @if !report.warnings.is_empty() {
            section.notice.idle #warnings { h2 { "Warnings" } (messages(report.warnings.iter().map(String::as_str))) }
        }
    }
}

pub fn messages<'a>(all: impl ExactSizeIterator<Item = &'a str>) -> Markup {
    let more = all.len().saturating_sub(MAX_MESSAGES);
    html! {
        @for message in all.take(MAX_MESSAGES) { p { (linked(message, MESSAGE_CHARACTERS)) } }
        @if more > 0 { p.faint { "and " (grouped(more)) " more" } }
    }
}
