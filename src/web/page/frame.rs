//! What every page has around its content.

use super::parts;
use super::view::View;
use crate::web::login::Viewer;
use axum::response::{IntoResponse, Response};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::StatusCode;
use http::header::{CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY};
use maud::{DOCTYPE, Markup, PreEscaped, html};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use std::sync::LazyLock;

const STYLE: &str = include_str!("style.css");
const SCRIPT: &str = include_str!("script.js");
/// The logo's SVG path: an espalier tree.
const LOGO: &str = "M12 22V2M12 18H3v-4M12 18h9v-4M12 12H5.5V8M12 12h6.5V8M12 6.5H8.5V4M12 6.5h3.5V4";

/// The Content-Security-Policy. It allows only our own style, script and icon, so injected markup could do nothing.
static POLICY: LazyLock<String> = LazyLock::new(|| {
    // A browser normalises line endings before it hashes.
    let [style, script] = [STYLE, SCRIPT].map(|text| STANDARD.encode(Sha256::digest(text.replace("\r\n", "\n"))));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; script-src 'sha256-{script}'; connect-src 'self'; \
         img-src data:; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    )
});

/// A page without its frame.
#[derive(Serialize, Deserialize)]
pub struct Content {
    pub status: u16,
    pub title: String,
    /// Markup, with all text in it escaped.
    html: String,
    /// Whether the script keeps it current. A form must go on showing what its user has read.
    pub is_live: bool,
    /// The query to go to instead.
    pub redirect: Option<String>,
}

impl Content {
    pub fn live(title: impl ToString, markup: Markup) -> Self {
        Self { status: 200, title: title.to_string(), html: markup.0, is_live: true, redirect: None }
    }

    pub fn still(status: StatusCode, title: impl ToString, markup: Markup) -> Self {
        Self { status: status.as_u16(), is_live: false, ..Self::live(title, markup) }
    }

    pub fn redirect(to: &View) -> Self {
        Self { redirect: Some(to.href()), ..Self::live("", html! {}) }
    }
}

pub struct Frame<'a> {
    pub view: &'a View,
    pub viewer: Option<&'a Viewer<'a>>,
}

impl Frame<'_> {
    pub fn around(&self, content: Content) -> Response {
        let headers = [
            (CONTENT_TYPE, "text/html; charset=utf-8"),
            (CONTENT_SECURITY_POLICY, POLICY.as_str()),
            (REFERRER_POLICY, "same-origin"),
        ];
        let status = StatusCode::from_u16(content.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        (status, headers, self.document(&content).into_string()).into_response()
    }

    fn document(&self, content: &Content) -> Markup {
        let logo = html! {
            svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" aria-hidden="true" {
                path d=(LOGO) fill="none" stroke="#2f9461" stroke-width="2" stroke-linecap="round" stroke-linejoin="round" {}
            }
        };
        html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    title { (content.title) " · espalier" }
                    link rel="icon" href={ "data:image/svg+xml;base64," (STANDARD.encode(&logo.0)) };
                    style { (PreEscaped(STYLE)) }
                }
                body data-live[content.is_live] {
                    a.skip href="#content" { "Skip to the content" }
                    header {
                        a.brand href="./" { (logo) span { "espalier" } }
                        @if let Some(viewer) = self.viewer { (self.search()) (account(viewer)) }
                    }
                    p #stale role="status" hidden { "The console does not answer, so this page may be out of date." }
                    main #content tabindex="-1" { (PreEscaped(&content.html)) }
                    footer {
                        "espalier " (env!("CARGO_PKG_VERSION")) " · as of " (chrono::Utc::now().format("%H:%M:%S UTC"))
                        @if self.viewer.is_some() { " · " a href="api/v1/syncs" { "JSON" } }
                    }
                    script { (PreEscaped(SCRIPT)) }
                }
            }
        }
    }

    fn search(&self) -> Markup {
        let prompt = "Find a Sync, kind/name, image or file";
        let text = if self.view.owner.is_none() { &*self.view.find } else { "" };
        html! {
            form role="search" action="./" {
                input #search type="search" name="find" value=(text) placeholder=(prompt) aria-label=(prompt)
                    aria-keyshortcuts="/" autocomplete="off" autocapitalize="none" spellcheck="false";
            }
        }
    }
}

fn account(viewer: &Viewer<'_>) -> Markup {
    html! {
        div.account {
            @match viewer.name() {
                Some(name) => (parts::user(name)),
                None => span.user title="This console has no login" { "read-only" },
            }
            @if viewer.can_log_out() {
                form method="post" action="logout" {
                    input type="hidden" name="form" value=(viewer.form_token());
                    button { "Sign out" }
                }
            }
        }
    }
}
