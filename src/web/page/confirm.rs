//! The form of an action. It shows what will change, and is refused if that has changed when it is sent.

use super::diff;
use super::frame::Content;
use super::parts::{Visit, counted, linked, moment, object_link, revision, sentence};
use super::view::{Fields, View};
use crate::model::report::Status;
use crate::model::{Code, Digest, SyncError};
use crate::ops::preview::Target;
use crate::ops::reading::Reading;
use crate::ops::{self, Actor, Done, Request};
use crate::web::disclosure::{self, Mentions};
use crate::web::questions;
use crate::web::response::status_of;
use http::StatusCode;
use maud::{Markup, html};
use std::borrow::Cow;
use std::collections::BTreeMap;
use std::time::Duration;

/// Someone who must act in a hurry does not wait longer for a diff.
const MAX_WAIT: Duration = Duration::from_secs(6);
const LENGTHS: [(&str, &str); 5] =
    [("", "Until someone resumes it"), ("30m", "30 minutes"), ("2h", "2 hours"), ("8h", "8 hours"), ("24h", "1 day")];

fn request(visit: &Visit<'_>, form: &Fields) -> Result<Request, SyncError> {
    visit.view.request(form, visit.sync.status.root.serial)
}

/// Whether the next pass takes the source's newest revision, which the form must then have shown.
fn takes_the_head(request: &Request) -> bool {
    matches!(request, Request::Reconcile { .. } | Request::Resume {} | Request::Unpin {})
}

/// The Sync with its source's newest revision, or with none if that is unknown. A push may have come after the last poll.
async fn current<'a>(visit: &Visit<'a>, request: &Request) -> Cow<'a, Reading> {
    let mut sync = Cow::Borrowed(visit.sync);
    if takes_the_head(request) {
        sync.to_mut().status.activity.head = visit.console.head(visit.owner(), MAX_WAIT).await;
    }
    sync
}

/// The request's basis in the ledger, and a digest of that and of all else that the form shows.
fn seen(visit: &Visit<'_>, request: &Request) -> (Digest, String) {
    let Status { report, root, activity, .. } = &visit.sync.status;
    let ledger = visit.sync.ledger.as_ref().map_or(root, |ledger| &ledger.root);
    let beyond = match request {
        Request::Approve { .. } => report.approval().map(|it| it.flags().concat()),
        request => activity.head.clone().filter(|_| takes_the_head(request)),
    };
    let basis = request.basis(ledger);
    (basis, Digest::of([basis.to_string(), beyond.unwrap_or_default()]).to_string())
}

/// What the request would answer now.
async fn rehearse(visit: &Visit<'_>, request: &Request) -> Result<Done, SyncError> {
    let Status { report, .. } = &visit.sync.status;
    let refused = |why: &str| Err(SyncError::new(Code::Refused, why));
    let Some(ledger) = &visit.sync.ledger else { return refused("it has no ledger, so it cannot be steered") };
    let request = match request {
        Request::Approve { .. } if report.approval().is_none() => return refused("no deletion is held"),
        Request::Resume {} if report.suspended.is_none() && !ledger.root.controls.retiring => {
            return refused("nobody has suspended it");
        }
        Request::Unpin {} if report.pinned.is_none() => return refused("it is not pinned"),
        // The form has yet to ask for the reason.
        Request::Promote { skip_gates, .. } => {
            &Request::Promote { revision: None, skip_gates: *skip_gates, reason: "?".into() }
        }
        Request::Suspend { .. } => return Ok(Done::default()),
        request => request,
    };
    let actor = Actor { user: String::new(), command: &|verb, _| format!("espalier {verb}") };
    let mut done = ops::decide(request, &mut ledger.root.clone(), &actor, chrono::Utc::now());
    let mentions = done.as_mut().err().map(|problem| Mentions::of_text(&mut problem.message, visit.owner()));
    disclosure::hide_syncs(Vec::from_iter(mentions), visit.viewer, &visit.console.backend).await?;
    done
}

pub async fn submit(visit: &Visit<'_>, form: &Fields) -> Result<Content, SyncError> {
    let Visit { console, viewer, view, .. } = visit;
    let done = async {
        let request = request(visit, form)?;
        let (basis, shown) = seen(&Visit { sync: &*current(visit, &request).await, ..*visit }, &request);
        if form.get("seen") != shown {
            return Err(ops::outdated());
        }
        rehearse(visit, &request).await?;
        questions::perform(visit.owner(), &request, Some(basis), None, console, viewer).await
    };
    match done.await {
        Ok(_) => {
            let done = if view.action == "skip-gates" { "promote" } else { &view.action };
            Ok(Content::redirect(&View { done: done.into(), ..View::of(visit.owner()) }))
        }
        Err(problem) if matches!(problem.code, Code::Refused | Code::Config) => {
            let sync = &questions::shown(visit.owner(), console, viewer).await?;
            of(&Visit { sync, ..*visit }, form, Some(problem)).await
        }
        Err(problem) => Err(problem),
    }
}

/// `typed` is what an earlier try has sent, and `refusal` why that has failed.
pub async fn of(visit: &Visit<'_>, typed: &Fields, refusal: Option<SyncError>) -> Result<Content, SyncError> {
    let owner = visit.owner();
    let view = visit.view;
    let request = request(visit, &Fields::default())?;
    visit.viewer.require(request.verb(), owner).await?;
    let sync = current(visit, &request).await;
    let visit = &Visit { sync: &sync, ..*visit };
    let rehearsal = rehearse(visit, &request).await;
    let (verb, target) = intent(visit, &request);
    let preview = match target.filter(|_| rehearsal.is_ok()) {
        Some(target) => html! { h2.section { "What would change" } (diff::section(visit, target, MAX_WAIT).await) },
        None => html! {},
    };
    let title = format!("{verb}: {}", owner.name);
    let back = View::of(owner).href();
    let is_destructive = matches!(request, Request::Approve { .. } | Request::Promote { skip_gates: true, .. });
    let markup = html! {
        div.heading { div { (visit.breadcrumbs(None)) h1 { (title) } } }
        @if let Some(refusal) = refusal.as_ref().filter(|it| rehearsal.as_ref().err() != Some(it)) {
            p.notice.bad role="alert" { (sentence(&refusal.message)) @if rehearsal.is_ok() { " This is what it would do now." } }
        }
        @match &rehearsal {
            Err(problem) => section.card.dialog {
                p role="alert" { strong { "This cannot be done now. " } (linked(&sentence(&problem.message), 2000)) }
                p.buttons { a.button href=(back) { "Back to the Sync" } }
            },
            Ok(done) => form.card.dialog.fields method="post" action=(View { page: 0, ..view.clone() }.href()) {
                input type="hidden" name="form" value=(visit.viewer.form_token());
                input type="hidden" name="seen" value=(seen(visit, &request).1);
                (explanation(visit, &request, done, typed))
                @if takes_the_head(&request) && visit.sync.status.activity.head.is_none() {
                    p { strong { "The source cannot be read from here now, so the pass may apply a revision that is not shown." } }
                }
                p.buttons {
                    button.primary.danger[is_destructive] { (verb) }
                    a.button href=(back) { "Cancel" }
                    span.faint { "It is recorded under " (visit.viewer.name().unwrap_or_default()) "." }
                }
            },
        }
        (preview)
    };
    let status = refusal.as_ref().or(rehearsal.as_ref().err()).map_or(StatusCode::OK, status_of);
    Ok(Content::still(status, title, markup))
}

/// The label of the button, and what to show a diff of.
fn intent(visit: &Visit<'_>, request: &Request) -> (String, Option<Target>) {
    let report = &visit.sync.status.report;
    match request {
        Request::Reconcile { .. } if report.pinned.is_some() || report.waiting.is_some() => {
            ("Reconcile".into(), Some(Target::NextPass))
        }
        // It also tries again what `rollbackOnFailure` keeps out.
        Request::Reconcile { .. } => ("Reconcile".into(), Some(Target::Source)),
        Request::Suspend { .. } => ("Suspend".into(), None),
        Request::Resume {} => ("Resume".into(), Some(Target::NextPass)),
        Request::Rollback { .. } => {
            (format!("Roll back to release {}", visit.view.to), visit.view.to.parse().ok().map(Target::Release))
        }
        Request::Unpin {} => ("Follow the source again".into(), Some(Target::Source)),
        Request::Promote { skip_gates, .. } => {
            let ticket = report
                .waiting
                .as_ref()
                .and_then(|it| if *skip_gates { it.newest.as_ref() } else { it.proved.as_ref() });
            (
                if *skip_gates { "Skip the gates" } else { "Promote" }.into(),
                ticket.map(|it| Target::Waiting(it.revision.clone())),
            )
        }
        Request::Approve { .. } => (format!("Approve {}", counted(report.held().count(), "deletion")), None),
    }
}

fn explanation(visit: &Visit<'_>, request: &Request, done: &Done, typed: &Fields) -> Markup {
    let Status { report, root, .. } = &visit.sync.status;
    let owner = visit.owner();
    let reason = |is_required: bool| {
        html! {
            label { "Reason" @if !is_required { span.faint { " (optional)" } }
                input name="reason" value=(typed.get("reason")) maxlength="1000" required[is_required] autocomplete="off" autofocus;
            }
        }
    };
    let mut held = BTreeMap::<_, Vec<_>>::new();
    report.held().for_each(|object| held.entry(&object.message).or_default().push(object.id()));
    html! {
        @match request {
            Request::Reconcile { .. } => {
                p { "The agent looks at the source now, and writes whatever differs." }
                @if done.pass.is_none() { p { strong { (sentence(&done.message)) } } }
            },
            Request::Suspend { .. } => {
                p { "Nothing is written for this Sync: no new commit is applied, and no drift is repaired. What runs keeps running." }
                @if let Some(pause) = &report.suspended { p { strong { "This replaces the suspension by " (pause.by) "." } } }
                (reason(false))
                label { "For how long" select name="for" {
                    @for (length, label) in LENGTHS { option value=(length) selected[length == typed.get("for")] { (label) } }
                } }
            },
            Request::Resume {} => {
                @if let Some(pause) = &report.suspended {
                    p { "This ends the suspension by " (pause.by) " of " (moment(pause.since)) @if pause.reason.is_empty() { "." } @else { ": " (pause.reason) } }
                }
                @if root.controls.retiring { p { strong { "It also calls off the deletion of this Sync." } } }
                @if root.awaits_request {
                    p { "It has " code { "apply: onRequest" } ", so it writes only when someone reconciles it." }
                } @else {
                    p { "New commits are applied again, and edits made by hand are undone." }
                }
            },
            Request::Rollback { .. } => {
                p { "The Sync is pinned to this release. New commits are not applied until someone lets it follow the source again." }
                dl.summary { @for fact in &done.facts { dt { (fact.label) } dd { @for line in &fact.lines { p { (line) } } } } }
            },
            Request::Unpin {} => p { "The Sync is " (done.message) "." },
            Request::Promote { skip_gates, .. } => {
                @let waiting = report.waiting.as_ref();
                @let ticket = waiting.and_then(|it| if *skip_gates { it.newest.as_ref() } else { it.proved.as_ref() });
                p {
                    "The next pass rolls out " (revision(ticket.map_or("", |it| &it.revision)))
                    @if *skip_gates { ", " strong { "which has not been proved" } "." } @else { ", which is proved." }
                }
                @if *skip_gates { (reason(true)) }
            },
            Request::Approve { .. } => {
                p { "The next pass deletes exactly these objects. " strong { "That cannot be undone." } " " a href=(View::of_diff(owner).href()) { "See what they hold." } }
                @for (why, ids) in &held {
                    div { p.faint { (linked(&sentence(why), 2000)) } ul.held { @for id in ids { li { (object_link(owner, id)) } } } }
                }
            },
        }
    }
}
