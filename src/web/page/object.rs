//! One object: its Pods, its Events, and its manifest beside what the cluster has.

use super::frame::Content;
use super::logs;
use super::parts::{Visit, ago, clipped, counted, linked, sentence};
use super::view::View;
use crate::engine::Declared;
use crate::model::id::split_api_version;
use crate::model::yaml::to_yaml;
use crate::model::{Action, Code, ObjectId, ObjectReport, Redactor, SyncError};
use crate::plan::diff;
use crate::web::glance::Glance;
use crate::web::live::{self, Descendant, Event};
use maud::{Markup, html};
use serde_json::Value;
use std::time::Duration;

const FOR_THE_SOURCE: Duration = Duration::from_secs(6);
const FOR_THE_CLUSTER: Duration = Duration::from_secs(15);
const MAX_DESCENDANTS: usize = 200;

/// What the cluster shows this viewer.
struct Seen {
    object: Result<Option<Value>, SyncError>,
    below: Vec<Descendant>,
    /// Why `below` may lack some.
    gaps: Vec<SyncError>,
    events: Result<Vec<Event>, SyncError>,
    log: Option<Result<String, SyncError>>,
}

pub async fn of(visit: &Visit<'_>, id: &ObjectId) -> Result<Content, SyncError> {
    let mut objects = visit.sync.status.report.objects.iter();
    let absent = || {
        SyncError::new(
            Code::NotFound,
            format!("{} has no {id}; it has yet to be applied, or has been pruned", visit.owner()),
        )
    };
    let report = objects.find(|it| it.name == id.name && it.id() == *id).ok_or_else(absent)?;
    let late = |_| SyncError::new(Code::Timeout, "the cluster has not answered in time");
    let read = async { tokio::time::timeout(FOR_THE_CLUSTER, Box::pin(read(visit, id, report))).await.map_err(late)? };
    let (declared, seen) = tokio::join!(visit.console.declared(visit.sync, id.clone(), FOR_THE_SOURCE), read);
    let entry = visit.sync.ledger.as_ref().and_then(|it| it.entries.get(id));
    let holds_secrets = entry.is_some_and(|it| it.conceals);
    let was_applied = entry.is_some_and(|it| it.body.is_some());
    let manifest = declared.as_ref().ok().and_then(|it| it.manifest.as_ref());
    let unmaskable = "it holds secret values, which cannot be masked without its manifest";
    let seen = if holds_secrets && manifest.is_none() { Err(SyncError::new(Code::Source, unmaskable)) } else { seen };
    let seen = seen.unwrap_or_else(|problem| Seen {
        object: Err(problem.clone()),
        below: Vec::new(),
        gaps: Vec::new(),
        events: Err(problem),
        log: None,
    });
    let redactor = &declared.as_ref().map(|it| it.redactor.clone()).unwrap_or_default();
    if !visit.view.pod.is_empty() {
        let pod = seen.below.iter().find(|it| it.kind == "Pod" && it.name == visit.view.pod);
        let why = seen.object.err().or(seen.gaps.into_iter().next());
        let log = seen.log.unwrap_or_else(|| Err(why.unwrap_or(SyncError::new(Code::NotFound, "that Pod is gone"))));
        return Ok(logs::of(visit, id, pod, log.map(|text| redactor.mask(&text))));
    }
    let live = match seen.object {
        Ok(Some(object)) => Ok(as_shown(object, redactor, manifest.filter(|_| holds_secrets))),
        Ok(None) => Err("it does not exist in the cluster".into()),
        Err(problem) => Err(problem.message),
    };
    let desired = match declared {
        Ok(Declared { manifest, .. }) => manifest.ok_or_else(|| "the source does not have it any more".into()),
        Err(problem) => Err(problem.message),
    };
    let glance = Glance::of_object(report);
    let markup = html! {
        div.heading #heading { div {
            (visit.breadcrumbs(None))
            div.title { h1 { span.faint { (id.kind) " " } (id.name) } (glance) }
            p.faint {
                (report.api_version) @if !id.namespace.is_empty() { " · in " (id.namespace) } " · " code { (report.source) }
            }
        } }
        @let remarks = [&*report.message, if glance == Glance::Healthy { "" } else { &report.health_reason }];
        @if remarks != ["", ""] {
            section.notice.(glance.tone()) #remarks { @for remark in remarks.into_iter().filter(|it| !it.is_empty()) { p { (linked(remark, 2000)) } } }
        }
        @if !seen.below.is_empty() || !seen.gaps.is_empty() { (descendants(&seen.below, &seen.gaps, visit.view, redactor)) }
        (events(&seen.events, redactor))
        p.remark #which {
            @if report.action == Action::Hold { "It has left the source, and its deletion is held. " }
            @else if visit.sync.status.behind().is_some() { "The source has a newer revision than the one that is applied. " }
            a href=(View { find: id.to_string(), ..View::of_diff(visit.owner()) }.href()) { "Compare it with the newest revision" }
        }
        div.panes #panes { (pane("Desired", if was_applied { "as last applied" } else { "in the source" }, desired)) (pane("Live", "in the cluster now", live)) }
    };
    Ok(Content::live(id, markup))
}

async fn read(visit: &Visit<'_>, id: &ObjectId, report: &ObjectReport) -> Result<Seen, SyncError> {
    let [_, cluster] = visit.console.backend.clusters(visit.owner()).await?;
    let reader = &visit.viewer.reader(cluster).await?;
    let view = visit.view;
    let object = live::object(reader, id, split_api_version(&report.api_version).1).await;
    let (below, gaps) = match &object {
        Ok(Some(object)) => live::descendants(reader, id, object).await,
        _ => Default::default(),
    };
    if view.pod.is_empty() {
        return Ok(Seen { events: live::events(reader, id, &below).await, object, below, gaps, log: None });
    }
    let log = match below.iter().any(|it| it.kind == "Pod" && it.name == view.pod) {
        true => Some(live::log(reader, &id.namespace, &view.pod, &view.container, view.tab == "previous").await),
        false => None,
    };
    Ok(Seen { object, below, gaps, events: Ok(Vec::new()), log })
}

/// `concealing` is the manifest of an object that holds a secret. The live one may have an earlier value, unknown by now.
fn as_shown(object: Value, redactor: &Redactor, concealing: Option<&Value>) -> Value {
    // Only the server writes these, so they hold no secret value.
    let stamps = ["uid", "resourceVersion", "creationTimestamp"].map(|it| (it.into(), object["metadata"][it].clone()));
    let mut object = diff::masked(object, redactor, &[]);
    if let (Some(manifest), Some(fields)) = (concealing, object.as_object_mut()) {
        let declarable = fields.iter_mut().filter(|(key, _)| *key != "status");
        declarable.for_each(|(key, field)| diff::mask_what_goes(field, &manifest[key]));
    }
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.extend(stamps);
        metadata.remove("managedFields");
        // This repeats an earlier manifest, with whatever secret values that had.
        let annotations = metadata.get_mut("annotations").and_then(Value::as_object_mut);
        annotations.into_iter().for_each(|all| _ = all.remove("kubectl.kubernetes.io/last-applied-configuration"));
    }
    object
}

fn pane(title: &str, when: &str, object: Result<Value, String>) -> Markup {
    html! {
        section id=(title.to_lowercase()) {
            h2.section { (title) " " span.faint { (when) } }
            @match object {
                Ok(object) => pre.card.manifest { (to_yaml(&object)) },
                Err(why) => p.card.empty { (sentence(&why)) },
            }
        }
    }
}

fn descendants(below: &[Descendant], gaps: &[SyncError], view: &View, redactor: &Redactor) -> Markup {
    html! {
        section #pods {
            h2.section { "Pods" }
            @if !below.is_empty() {
                div.card { table.objects {
                    thead { tr { @for heading in ["State", "Name", "Created"] { th scope="col" { (heading) } } } }
                    tbody { @for it in below.iter().take(MAX_DESCENDANTS) { (descendant(it, view, redactor)) } }
                } }
            }
            @if below.len() > MAX_DESCENDANTS { p.remark { "and " (below.len() - MAX_DESCENDANTS) " more" } }
            @for gap in gaps { p.remark { (sentence(&gap.message)) } }
        }
    }
}

fn descendant(it: &Descendant, view: &View, redactor: &Redactor) -> Markup {
    let glance = Glance::of_health(it.verdict.health);
    html! {
        tr data-key={ (it.kind) "/" (it.name) } {
            td.tight { (glance) }
            td.wide.{ "depth-" (it.depth.min(4)) } {
                span.faint { (it.kind) " " } span.name { (it.name) }
                @if !it.node.is_empty() { span.faint { " on " (it.node) } }
                @if glance != Glance::Healthy { p.remark { (clipped(&redactor.mask(&it.verdict.reason), 500)) } }
                @for container in &it.containers {
                    @let log = View { pod: it.name.clone(), container: container.name.clone(), ..view.clone() };
                    p.container data-key=(container.name) {
                        a.button href=(log.href()) aria-label={ "Logs of " (container.name) " in " (it.name) } { "Logs" }
                        " " strong { (container.name) } " " (container.state) " · " (counted(container.restarts as usize, "restart"))
                        @if let Some(end) = &container.last_end { " · before: " (end) }
                        " " code.faint { (redactor.mask(&container.image)) }
                    }
                }
            }
            td.tight.faint.source { @if let Some(at) = it.created { (ago(at)) } }
        }
    }
}

fn events(events: &Result<Vec<Event>, SyncError>, redactor: &Redactor) -> Markup {
    html! {
        section #events {
            h2.section { "Events" }
            @match events {
                Err(problem) => p.card.empty { (sentence(&problem.message)) },
                Ok(events) if events.is_empty() => p.card.empty { "There are no recent Events." },
                Ok(events) => div.card { table.objects {
                    thead { tr { @for heading in ["Reason", "Message", "Last seen"] { th scope="col" { (heading) } } } }
                    tbody { @for event in events {
                        tr {
                            td.tight { span.badge.(if event.is_warning { "warn" } else { "idle" }) { (clipped(&event.reason, 40)) } }
                            td.wide { (clipped(&redactor.mask(&event.message), 2000)) p.remark { (event.about) } }
                            td.tight.faint.source {
                                @if let Some(at) = event.at { (ago(at)) } @if event.count > 1 { " · " (event.count) " times" }
                            }
                        }
                    } }
                } },
            }
        }
    }
}
