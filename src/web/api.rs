//! The JSON routes, which `--server` uses too.

use super::console::Console;
use super::login::{Credential, refuse_cross_site};
use super::questions::{Listing, Perform, Question as _, Reports, StatusOf, everywhere, where_served};
use super::response::{built, internal, status_of};
use crate::model::owner::OwnerKind;
use crate::model::{Code, Owner, SyncError};
use axum::extract::{Path, State};
use axum::response::{IntoResponse, Response};
use bytes::Bytes;
use http::header::{CONTENT_TYPE, HOST};
use http::request::Parts;
use serde::Serialize;
use std::collections::BTreeMap;
use std::sync::Arc;

const JSON: [(http::HeaderName, &str); 1] = [(CONTENT_TYPE, "application/json")];

/// Answers as JSON with its code and message.
pub struct JsonError(SyncError);

type Answer = Result<Response, JsonError>;
type OwnerPath = Path<(String, String, String)>;

impl From<SyncError> for JsonError {
    fn from(problem: SyncError) -> Self {
        Self(problem)
    }
}

impl IntoResponse for JsonError {
    fn into_response(self) -> Response {
        (status_of(&self.0), JSON, serde_json::json!(self.0).to_string()).into_response()
    }
}

#[derive(Serialize)]
struct List<T> {
    syncs: Vec<T>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<String>,
}

async fn json(value: impl Serialize + Send + 'static) -> Answer {
    Ok((JSON, built(move || serde_json::to_vec(&value)).await?.map_err(internal)?).into_response())
}

/// Every replica serves the Syncs of the config, and the first to answer stands for all.
async fn list<T: Serialize + Send + 'static>(syncs: Vec<(Owner, T)>, warnings: Vec<String>) -> Answer {
    let syncs: BTreeMap<_, _> = syncs.into_iter().rev().collect();
    json(List { syncs: syncs.into_values().collect(), warnings }).await
}

pub async fn reports(State(console): State<Arc<Console>>, request: Parts) -> Answer {
    let viewer = console.viewer(&request).await?;
    if request.uri.query() == Some("replica=own") {
        return list(Reports.answer(&console, &viewer).await?, Vec::new()).await;
    }
    let (answers, warnings) = everywhere(&Reports, &console, &viewer).await?;
    list(answers.into_iter().flatten().collect(), warnings).await
}

pub async fn summaries(State(console): State<Arc<Console>>, request: Parts) -> Answer {
    let viewer = console.viewer(&request).await?;
    let (answers, warnings) = everywhere(&Listing { find: String::new() }, &console, &viewer).await?;
    let rows = answers.into_iter().flat_map(|listed| listed.rows);
    list(rows.map(|row| (row.summary.owner.clone(), row.summary)).collect(), warnings).await
}

pub async fn status(State(console): State<Arc<Console>>, path: OwnerPath, request: Parts) -> Answer {
    let viewer = console.viewer(&request).await?;
    let owner = owner_of(path)?;
    json(where_served(&StatusOf(owner.clone()), &owner, &console, &viewer).await?).await
}

pub async fn perform(State(console): State<Arc<Console>>, path: OwnerPath, request: Parts, body: Bytes) -> Answer {
    refuse_cross_site(&request.headers, console.url.as_ref())?;
    let viewer = console.viewer(&request).await?;
    let owner = owner_of(path)?;
    if matches!(viewer.credential, Credential::Session(_)) {
        return Err(
            SyncError::new(Code::Forbidden, "an action through the API takes a bearer token, and no cookie").into()
        );
    }
    let malformed = |error| SyncError::new(Code::Config, format!("the body is no action: {error}"));
    let host = request.headers.get(HOST).and_then(|host| host.to_str().ok()).unwrap_or_default();
    let scheme = if request.headers.contains_key("x-forwarded-proto") { "https" } else { "http" };
    let server =
        console.url.as_ref().map_or(format!("{scheme}://{host}"), |url| url.as_str().trim_end_matches('/').into());
    let action = Perform { owner: owner.clone(), request: serde_json::from_slice(&body).map_err(malformed)?, server };
    json(where_served(&action, &owner, &console, &viewer).await?).await
}

fn owner_of(Path((plural, namespace, name)): OwnerPath) -> Result<Owner, SyncError> {
    let kind = match plural.as_str() {
        "syncs" => OwnerKind::Sync,
        "managedresources" => OwnerKind::ManagedResource,
        _ => return Err(SyncError::new(Code::NotFound, "the API has syncs and managedresources")),
    };
    Ok(Owner { kind, namespace, name })
}
