//! The end of a container's log.

use super::frame::Content;
use super::parts::{Visit, sentence};
use super::view::View;
use crate::model::{ObjectId, SyncError};
use crate::web::live::{Descendant, LOG_LINES};
use maud::html;

pub fn of(visit: &Visit<'_>, id: &ObjectId, pod: Option<&Descendant>, log: Result<String, SyncError>) -> Content {
    let view = visit.view;
    let tab = |container: &str, tab: &str, label: &str| {
        let target = View { container: container.into(), tab: tab.into(), ..view.clone() };
        html! { a href=(target.href()) aria-current=[(target == *view).then_some("page")] { (label) } }
    };
    let markup = html! {
        div.heading #heading {
            div {
                (visit.breadcrumbs(Some(id)))
                h1 { span.faint { "Logs of " } (view.pod) }
                p.faint { "The last " (LOG_LINES) " lines" }
            }
            nav.tabs aria-label="Containers" { @for container in pod.iter().flat_map(|pod| &pod.containers) {
                (tab(&container.name, "", &container.name))
                @if container.restarts > 0 { (tab(&container.name, "previous", &format!("{}, before its restart", container.name))) }
            } }
        }
        @match log {
            Ok(text) if text.is_empty() => p.card.empty { "The log is empty." },
            Ok(text) => div.card.log #log tabindex="0" role="region" aria-label="Log" { pre { (console::strip_ansi_codes(&text)) } },
            Err(problem) => p.card.empty { (sentence(&problem.message)) },
        }
    };
    Content::live(format!("Logs of {}", view.pod), markup)
}
