//! The pages that stand in for another: the login, and an error.

use super::frame::Content;
use super::parts::sentence;
use super::view::View;
use crate::model::{Code, SyncError};
use crate::web::login::Users;
use crate::web::response::status_of;
use http::StatusCode;
use maud::html;
use url::Url;

/// `refusal` is `None` for a visitor who has not tried yet.
pub fn login(users: &Users, console: Option<&Url>, view: &View, refusal: Option<&SyncError>) -> Content {
    let target = format!("login{}", view.href());
    let markup = html! {
        section.card.dialog.narrow {
            h1 { "Sign in" }
            @if let Some(refusal) = refusal { p.notice.bad role="alert" { (sentence(&refusal.message)) } }
            @if users.provider.is_some() {
                // The provider returns to the public address, so the login's cookie must be set there.
                a.button.primary href={ (console.map_or("", Url::as_str)) (target) } { "Sign in with single sign-on" }
            }
            @if users.takes_tokens {
                form.fields method="post" action=(target) {
                    label { "A bearer token that the cluster accepts"
                        input type="password" name="token" required autocomplete="off" autofocus[users.provider.is_none()];
                    }
                    button.primary[users.provider.is_none()] { "Sign in with the token" }
                }
            }
        }
    };
    Content::still(StatusCode::UNAUTHORIZED, "Sign in", markup)
}

pub fn failure(problem: &SyncError, view: &View, is_get: bool) -> Content {
    let title = match problem.code {
        Code::NotFound => "Not found",
        Code::Forbidden | Code::Unauthenticated => "Not allowed",
        Code::Config | Code::Refused => "Refused",
        _ => "Not available",
    };
    let back = view
        .owner
        .as_ref()
        .map(View::of)
        .filter(|sync| sync != view && (problem.code != Code::NotFound || view.object.is_some()));
    let markup = html! {
        section.card.dialog.narrow {
            h1 { (title) }
            p role="alert" { (sentence(&problem.message)) }
            p.buttons {
                @if let Some(back) = back { a.button href={ "./" (back.href()) } { "Back to the Sync" } }
                a.button href="./" { "All Syncs" }
            }
        }
    };
    let status = status_of(problem);
    let may_pass = is_get && view.action.is_empty() && (status.is_server_error() || problem.code == Code::NotFound);
    let mut content = Content::still(status, title, markup);
    content.is_live = may_pass;
    content
}
