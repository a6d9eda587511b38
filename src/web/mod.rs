//! The routes: probes, metrics, the JSON report and the page on one socket, and push webhooks on another.

mod hooks;
mod listen;
mod page;

pub use hooks::serve_hooks;

use crate::daemon::metrics;
use crate::daemon::status_store::StatusStore;
use axum::Router;
use axum::extract::{RawQuery, State};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, X_CONTENT_TYPE_OPTIONS};
use std::time::Instant;
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

/// Large answers are built one at a time, so that readers cannot multiply the agent's memory or take its cores.
static BUILDING: Semaphore = Semaphore::const_new(1);

/// Serves the read-only routes until dropped.
pub async fn serve(listener: TcpListener, status_store: StatusStore) {
    let routes = Router::new()
        .route("/", get(show_page))
        .route("/healthz", get(healthz))
        .route("/readyz", get(readyz))
        .route("/metrics", get(scrape))
        .route("/api/v1/syncs", get(syncs));
    listen::serve(listener, routes.with_state(status_store)).await;
}

async fn show_page(State(status_store): State<StatusStore>, RawQuery(query): RawQuery) -> Response {
    status_store.check_servers().await;
    built(move || page::answer(&status_store, &query.unwrap_or_default())).await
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
    built(move || ([(CONTENT_TYPE, metrics::CONTENT_TYPE)], metrics::scrape(&status_store))).await
}

async fn syncs(State(status_store): State<StatusStore>) -> Response {
    status_store.check_servers().await;
    built(move || {
        let json = serde_json::to_vec(&status_store.report()).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR);
        json.map(|json| ([(CONTENT_TYPE, "application/json")], json))
    })
    .await
}

fn unavailable(reason: String) -> Response {
    (StatusCode::SERVICE_UNAVAILABLE, reason).into_response()
}

/// Builds an answer off the threads that run passes and answer probes.
async fn built<T: IntoResponse>(build: impl FnOnce() -> T + Send + 'static) -> Response {
    let turn = BUILDING.acquire().await;
    let response = tokio::task::spawn_blocking(move || {
        let _turn = turn;
        ([(CACHE_CONTROL, "no-store"), (X_CONTENT_TYPE_OPTIONS, "nosniff")], build()).into_response()
    });
    response.await.unwrap_or_else(|_| StatusCode::INTERNAL_SERVER_ERROR.into_response())
}
