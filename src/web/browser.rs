//! The routes that a browser uses: the pages, their forms, and logging in and out.

use super::console::Console;
use super::login::{Attempt, Credential, Login, SESSION, Users, Viewer, refuse_cross_site};
use super::page::{self, Content, Fields, Frame, Page, View};
use super::questions::where_served;
use crate::cluster::User;
use crate::model::text::one_line;
use crate::model::{Code, SyncError};
use axum::extract::State;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine as _};
use bytes::Bytes;
use http::Method;
use http::header::SET_COOKIE;
use http::request::Parts;
use std::sync::Arc;
use std::time::Duration;
use subtle::ConstantTimeEq as _;

/// The cookie of a login that has begun, and how long that may take.
const LOGIN: &str = "login";
const LOGIN_TIME: Duration = Duration::from_mins(15);
/// `espalier ui` ends the session by ending.
const UI_SESSION: Duration = Duration::from_hours(24 * 30);

type Shared = State<Arc<Console>>;

fn query_of(request: &Parts) -> &str {
    request.uri.query().unwrap_or_default()
}

pub async fn show(State(console): Shared, request: Parts) -> Response {
    let view = View::parse(query_of(&request));
    match console.viewer(&request).await {
        Ok(viewer) => framed(content(&console, &viewer, &view, None).await, &view, Some(&viewer), &console, &request),
        Err(problem) => framed(Err(problem), &view, None, &console, &request),
    }
}

pub async fn act(State(console): Shared, request: Parts, body: Bytes) -> Response {
    let view = View::parse(query_of(&request));
    let fields = Fields::parse(&body);
    match submitter(&console, &request, &fields).await {
        Ok(viewer) => {
            framed(content(&console, &viewer, &view, Some(fields)).await, &view, Some(&viewer), &console, &request)
        }
        Err(problem) => framed(Err(problem), &view, None, &console, &request),
    }
}

/// Refuses a form that this console has not given to this user.
async fn submitter<'a>(console: &'a Console, request: &Parts, fields: &Fields) -> Result<Viewer<'a>, SyncError> {
    refuse_cross_site(&request.headers, console.url.as_ref())?;
    let viewer = console.viewer(request).await?;
    match fields.get("form").as_bytes().ct_eq(viewer.form_token().as_bytes()).into() {
        true => Ok(viewer),
        false => {
            Err(SyncError::new(Code::Forbidden, "the form is not from this login, so nothing was done; open it again"))
        }
    }
}

async fn content(
    console: &Arc<Console>,
    viewer: &Viewer<'_>,
    view: &View,
    form: Option<Fields>,
) -> Result<Content, SyncError> {
    match (&view.owner, form) {
        (Some(owner), form) => where_served(&Page { view: view.clone(), form }, owner, console, viewer).await,
        (None, None) => page::list(view, console, viewer).await,
        (None, Some(_)) => Err(SyncError::new(Code::Config, "the form names no Sync")),
    }
}

fn framed(
    content: Result<Content, SyncError>,
    view: &View,
    viewer: Option<&Viewer<'_>>,
    console: &Console,
    request: &Parts,
) -> Response {
    let content = match (content, &console.login) {
        (Ok(Content { redirect: Some(query), .. }), _) => return Redirect::to(&query).into_response(),
        (Ok(content), _) => content,
        (Err(problem), Login::Users(users)) if problem.code == Code::Unauthenticated => {
            let has_tried = !matches!(console.login.admit(request, &console.cookies(request)), Ok(Credential::None));
            let has_tried = has_tried || request.uri.path() != "/";
            page::login(users, console.url.as_ref(), view, Some(&problem).filter(|_| has_tried))
        }
        (Err(problem), _) => page::failure(&problem, view, request.method == Method::GET && request.uri.path() == "/"),
    };
    Frame { view, viewer }.around(content)
}

fn users_of(console: &Console) -> Result<&Users, SyncError> {
    match &console.login {
        Login::Users(users) => Ok(users),
        _ => Err(SyncError::new(Code::NotFound, "this console has no such login")),
    }
}

fn going(to: &str, cookies: Vec<String>) -> Response {
    (AppendHeaders(cookies.into_iter().map(|cookie| (SET_COOKIE, cookie))), Redirect::to(to)).into_response()
}

/// The query is parsed and written anew, so that it can lead nowhere else.
fn home(query: &str) -> String {
    format!("./{}", View::parse(query).href())
}

pub async fn begin_login(State(console): Shared, request: Parts) -> Response {
    let cookies = console.cookies(&request);
    let query = query_of(&request);
    let begun = async {
        let credential = console.login.admit(&request, &cookies)?;
        if let Login::Link(link) = &console.login {
            return match link.redeem(Fields::parse(query.as_bytes()).get("code")) {
                Some(session) => Ok(going("./", vec![cookies.set(SESSION, session, UI_SESSION)])),
                None => console.login.viewer(credential).await.map(|_| going("./", Vec::new())),
            };
        }
        let Some(provider) = &users_of(&console)?.provider else { return Ok(going(&home(query), Vec::new())) };
        // A cookie has room for little.
        let (address, attempt) = provider.begin(if query.len() < 1500 { query } else { "" }.into()).await?;
        let attempt = BASE64_URL_SAFE_NO_PAD.encode(serde_json::json!(attempt).to_string());
        Ok(going(&address, vec![cookies.set(LOGIN, &attempt, LOGIN_TIME)]))
    };
    begun.await.unwrap_or_else(|problem| framed(Err(problem), &View::parse(query), None, &console, &request))
}

pub async fn finish_login(State(console): Shared, request: Parts) -> Response {
    let cookies = console.cookies(&request);
    let answer = Fields::parse(query_of(&request).as_bytes());
    let finished = async {
        let users = users_of(&console)?;
        let attempt = cookies.get(LOGIN).and_then(|it| BASE64_URL_SAFE_NO_PAD.decode(it).ok());
        let attempt = attempt.and_then(|it| serde_json::from_slice::<Attempt>(&it).ok());
        let is_awaited = |it: &Attempt| it.state.as_bytes().ct_eq(answer.get("state").as_bytes()).into();
        let (provider, attempt) = (users.provider.as_ref().zip(attempt.filter(is_awaited)))
            .ok_or_else(|| denied("this login was not begun in this browser, or has taken too long".into()))?;
        if answer.get("code").is_empty() {
            return Err(denied(format!("the provider has refused the login: {}", one_line(answer.get("error"), 60))));
        }
        let id = users.log_in(provider.finish(&attempt, answer.get("code")).await?, None).await?;
        let set = vec![cookies.set(SESSION, &id, users.session_length), cookies.set(LOGIN, "", Duration::ZERO)];
        Ok(going(&home(&attempt.back), set))
    };
    finished.await.unwrap_or_else(|problem| framed(Err(problem), &View::default(), None, &console, &request))
}

pub async fn log_in_with_token(State(console): Shared, request: Parts, body: Bytes) -> Response {
    let query = query_of(&request);
    let fields = Fields::parse(&body);
    let finished = async {
        refuse_cross_site(&request.headers, console.url.as_ref())?;
        let users = users_of(&console)?;
        let token = fields.get("token").trim_start_matches("Bearer ");
        let user = users
            .owner_of(token)
            .await?
            .ok_or_else(|| denied("the token is not accepted; it may have expired".into()))?;
        let id = users.log_in(User::clone(&user), Some(token.into())).await?;
        Ok(going(&home(query), vec![console.cookies(&request).set(SESSION, &id, users.session_length)]))
    };
    finished.await.unwrap_or_else(|problem| framed(Err(problem), &View::parse(query), None, &console, &request))
}

pub async fn log_out(State(console): Shared, request: Parts, body: Bytes) -> Response {
    let finished = async {
        if let Credential::Session(id) = &submitter(&console, &request, &Fields::parse(&body)).await?.credential {
            users_of(&console)?.log_out(id).await?;
        }
        Ok(going("./", vec![console.cookies(&request).set(SESSION, "", Duration::ZERO)]))
    };
    finished.await.unwrap_or_else(|problem| framed(Err(problem), &View::default(), None, &console, &request))
}

fn denied(why: String) -> SyncError {
    SyncError::new(Code::Unauthenticated, why)
}
