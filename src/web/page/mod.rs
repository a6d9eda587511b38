//! The read-only page: every Sync at a glance, and one Sync in full. It has no script and loads nothing.

mod detail;
mod frame;
mod glance;
mod objects;
mod overview;
mod parts;
#[cfg(test)]
mod tests;
mod view;

use crate::daemon::StatusStore;
use axum::response::{IntoResponse, Response};
use http::StatusCode;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use maud::html;
use view::View;

pub fn answer(status_store: &StatusStore, query: &str) -> Response {
    let view = View::parse(query);
    let (status, content) = match view.owner.as_ref().map(|owner| (owner, status_store.row(owner))) {
        None => (StatusCode::OK, overview::of(&status_store.rows(), &view)),
        Some((_, Some(row))) => (StatusCode::OK, detail::of(&row, &view)),
        Some((owner, None)) => {
            let missing = html! { p.empty { "This agent does not serve " (owner) ". " a href="?" { "All Syncs" } } };
            (StatusCode::NOT_FOUND, missing)
        }
    };
    let headers = [
        (CONTENT_TYPE, "text/html; charset=utf-8"),
        (CONTENT_SECURITY_POLICY, frame::POLICY.as_str()),
        (REFERRER_POLICY, "no-referrer"),
    ];
    (status, headers, frame::around(content, &view, status_store.config_error()).into_string()).into_response()
}
