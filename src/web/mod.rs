//! The routes: probes, metrics, the console and its API on one socket, and push webhooks on another.

mod api;
mod backend;
mod browser;
mod console;
mod disclosure;
mod expiring;
mod glance;
mod hooks;
mod listen;
mod live;
mod login;
mod page;
mod probes;
mod questions;
mod replicas;
mod response;
mod seal;

pub use backend::{Backend, Ledgers};
pub use console::Console;
pub use hooks::serve_hooks;
pub use login::{Issuer, Login, OneTimeLink, Users};
pub use replicas::Replicas;

use axum::extract::DefaultBodyLimit;
use axum::routing::{get, post};
use axum::{Router, middleware};
use questions::{Listing, Perform, Question, Reports, Serves, StatusOf, for_replica};
use std::sync::Arc;
use tokio::net::TcpListener;

const MAX_BODY: usize = 128 << 10;

/// Serves until dropped.
pub async fn serve(listener: TcpListener, console: Console) {
    let mut routes = Router::new()
        .route("/", get(browser::show).post(browser::act))
        .route("/login", get(browser::begin_login).post(browser::log_in_with_token))
        .route("/callback", get(browser::finish_login))
        .route("/logout", post(browser::log_out))
        .route("/api/v1/syncs", get(api::reports))
        .route("/api/v1/summaries", get(api::summaries))
        .route("/api/v1/{plural}/{namespace}/{name}", get(api::status).post(api::perform));
    if console.replicas.is_some() {
        let lists = answering::<Listing>().merge(answering::<Reports>()).merge(answering::<Serves>());
        routes = routes
            .merge(lists)
            .merge(answering::<StatusOf>())
            .merge(answering::<Perform>())
            .merge(answering::<page::Page>());
    }
    let probes = match &console.backend {
        Backend::Agent(status_store) => probes::routes(status_store.clone()),
        Backend::Ledgers(_) => Router::new(),
    };
    if let Login::Link(link) = &console.login {
        let elsewhere = (http::StatusCode::UNAUTHORIZED, "open the link that `espalier ui` has printed\n");
        routes = Router::new().nest(&link.folder, routes).fallback(elsewhere);
    }
    let console = Arc::new(console);
    let routes = routes.with_state(console.clone()).merge(probes).layer(DefaultBodyLimit::max(MAX_BODY));
    tokio::join!(listen::serve(listener, routes.layer(middleware::map_response(response::secured))), console.sweep());
}

fn answering<Q: Question>() -> Router<Arc<Console>> {
    Router::new().route(&format!("/replica/{}", Q::NAME), post(for_replica::<Q>))
}
