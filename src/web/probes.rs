//! The routes that need no login.

use super::response::built;
use crate::daemon::{StatusStore, metrics};
use axum::Router;
use axum::extract::State;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::CONTENT_TYPE;
use std::time::Instant;

pub fn routes(status_store: StatusStore) -> Router {
    let routes = Router::new().route("/healthz", get(healthz)).route("/readyz", get(readyz));
    routes.route("/metrics", get(scrape)).with_state(status_store)
}

async fn healthz(State(status_store): State<StatusStore>) -> Response {
    match status_store.stuck_for(Instant::now()) {
        None => "ok\n".into_response(),
        Some(span) => unavailable(format!("the agent's loop has been stuck for {} seconds\n", span.as_secs())),
    }
}

async fn readyz(State(status_store): State<StatusStore>) -> Response {
    if status_store.is_ready() {
        "ok\n".into_response()
    } else {
        unavailable("the agent is starting or stopping\n".into())
    }
}

async fn scrape(State(status_store): State<StatusStore>) -> Response {
    status_store.check_servers().await;
    match built(move || metrics::scrape(&status_store)).await {
        Ok(text) => ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], text).into_response(),
        Err(problem) => unavailable(problem.message),
    }
}

fn unavailable(reason: String) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, reason).into_response()
}
