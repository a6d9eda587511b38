//! What every page has around its content.

use super::view::View;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use maud::{DOCTYPE, Markup, PreEscaped, html};
use sha2::{Digest, Sha256};
use std::sync::LazyLock;

const STYLE: &str = include_str!("style.css");
const REFRESH_SECONDS: u32 = 10;
/// The logo's SVG path: an espalier tree.
const LOGO: &str = "M12 22V2M12 18H3v-4M12 18h9v-4M12 12H5.5V8M12 12h6.5V8M12 6.5H8.5V4M12 6.5h3.5V4";

/// The Content-Security-Policy. It allows only the style sheet and the icon, so injected markup could do nothing.
pub static POLICY: LazyLock<String> = LazyLock::new(|| {
    // A browser normalises line endings before it hashes the sheet.
    let style = STANDARD.encode(Sha256::digest(STYLE.replace("\r\n", "\n")));
    format!(
        "default-src 'none'; style-src 'sha256-{style}'; img-src data:; form-action 'self'; base-uri 'none'; \
         frame-ancestors 'none'"
    )
});

pub fn around(content: Markup, view: &View, config_error: Option<String>) -> Markup {
    let logo = html! {
        svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 24 24" aria-hidden="true" {
            path d=(LOGO) fill="none" stroke="#2f9461" stroke-width="2" stroke-linecap="round" stroke-linejoin="round" {}
        }
    };
    let toggled = View { paused: !view.paused, ..view.clone() };
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if !view.paused { meta http-equiv="refresh" content=(REFRESH_SECONDS); }
                title { @if let Some(owner) = &view.owner { (owner) " · " } "espalier" }
                link rel="icon" href={ "data:image/svg+xml;base64," (STANDARD.encode(&logo.0)) };
                style { (PreEscaped(STYLE)) }
            }
            body {
                header {
                    a.brand href="?" { (logo) "espalier" }
                    nav {
                        a href="api/v1/syncs" { "JSON" }
                        a href="metrics" { "Metrics" }
                        a.live.paused[view.paused] href=(toggled.href()) title="Start or stop refreshing" {
                            @if view.paused { "Not refreshing" } @else { "Refreshing" }
                        }
                    }
                }
                main {
                    @if let Some(error) = config_error {
                        section.notice.bad {
                            h2 { "The newest config was refused, and the one before it still runs" }
                            p { (error) }
                        }
                    }
                    (content)
                }
                footer {
                    "espalier " (env!("CARGO_PKG_VERSION")) " · read-only · as of "
                    (chrono::Utc::now().format("%H:%M:%S UTC"))
                }
            }
        }
    }
}
