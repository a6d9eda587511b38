//! `--server`: asks an agent's console, so that a command needs no right to Secrets.

use super::errors::{failed, usage};
use crate::cluster::Access;
use crate::model::owner::OwnerKind;
use crate::model::report::{Status, Summary};
use crate::model::text::one_line;
use crate::model::{Code, Owner, SyncError, SyncReport};
use crate::network::http::Request as HttpRequest;
use crate::network::{self};
use crate::ops::{Done, Request};
use http::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use std::sync::Arc;
use std::time::Duration;
use tokio::sync::OnceCell;
use url::Url;

const TIMEOUT: Duration = Duration::from_secs(60);
const MAX_ANSWER: u64 = 256 << 20;
const TOKEN: &str = "ESPALIER_TOKEN";

#[derive(clap::Args)]
pub struct ServerFlag {
    /// Ask the console at this address, with the token in $ESPALIER_TOKEN or else the kubeconfig's
    #[arg(long, env = "ESPALIER_SERVER", value_name = "URL", value_parser = address)]
    pub server: Option<Url>,
}

/// The address of a console. It ends in a slash, so that routes can be joined to it.
pub fn address(text: &str) -> Result<Url, &'static str> {
    let url = network::confidential_url(&format!("{}/", text.trim_end_matches('/')))?;
    if url.query().is_some() || url.fragment().is_some() { Err("give it without ? or #") } else { Ok(url) }
}

#[derive(Clone)]
pub struct Server {
    pub url: Url,
    access: Access,
    /// The `Authorization` header, or why there is none.
    authorization: Arc<OnceCell<Result<String, String>>>,
}

#[derive(Deserialize)]
struct List<T> {
    syncs: Vec<T>,
    #[serde(default)]
    warnings: Vec<String>,
}

impl Server {
    pub fn new(url: Url, access: Access) -> Self {
        Self { url, access, authorization: Arc::default() }
    }

    /// Of every Sync that the user may see.
    pub async fn summaries(&self) -> Result<Vec<Summary>, SyncError> {
        self.list("summaries").await
    }

    pub async fn reports(&self) -> Result<Vec<SyncReport>, SyncError> {
        self.list("syncs").await
    }

    pub async fn status(&self, owner: &Owner) -> Result<Status, SyncError> {
        self.ask(&route(owner), None).await.map(Status::received)
    }

    pub async fn perform(&self, owner: &Owner, request: &Request) -> Result<Done, SyncError> {
        self.ask(&route(owner), Some(serde_json::json!(request).to_string())).await
    }

    async fn list<T: DeserializeOwned>(&self, route: &str) -> Result<Vec<T>, SyncError> {
        let List { syncs, warnings } = self.ask(route, None).await?;
        warnings.iter().for_each(super::logging::warn);
        Ok(syncs)
    }

    async fn authorization(&self) -> Result<String, String> {
        if let Some(token) = network::variable(&[TOKEN]) {
            return Ok(format!("Bearer {token}"));
        }
        let header = self.access.bearer_header().await.map_err(|problem| problem.message)?;
        header.and_then(|it| Some(it.to_str().ok()?.into())).ok_or_else(|| "the kubeconfig has no bearer token".into())
    }

    async fn ask<T: DeserializeOwned>(&self, route: &str, body: Option<String>) -> Result<T, SyncError> {
        let url = self.url.join(&format!("api/v1/{route}")).map_err(|error| usage(error.to_string()))?;
        let authorization = self.authorization.get_or_init(|| self.authorization()).await;
        let header = authorization.clone().ok();
        let exchange = tokio::task::spawn_blocking(move || {
            let mut headers = vec![("content-type", "application/json")];
            headers.extend(header.as_deref().map(|header| ("authorization", header)));
            let method = if body.is_some() { Method::POST } else { Method::GET };
            let body = body.as_ref().map(String::as_bytes);
            HttpRequest { method, url: &url, headers: &headers, body }.exchange(TIMEOUT, MAX_ANSWER)
        });
        let answer = exchange.await.unwrap_or_else(|error| Err(std::io::Error::other(error)));
        let answer = answer.map_err(|error| failed(format!("cannot reach the console at {}: {error}", self.url)))?;
        let foreign = |_| {
            let text = one_line(&String::from_utf8_lossy(answer.body()), 120);
            failed(format!("{} is not espalier's console, or not this version's: {} {text}", self.url, answer.status()))
        };
        if answer.status().is_success() {
            return serde_json::from_slice(answer.body()).map_err(foreign);
        }
        let problem: SyncError = serde_json::from_slice(answer.body()).map_err(foreign)?;
        Err(match authorization {
            Err(why) if problem.code == Code::Unauthenticated => {
                SyncError { message: format!("the console needs a token, but {why}; set {TOKEN}"), ..problem }
            }
            _ => problem,
        })
    }
}

fn route(owner: &Owner) -> String {
    let plural = if owner.kind == OwnerKind::Sync { "syncs" } else { "managedresources" };
    format!("{plural}/{}/{}", owner.namespace, owner.name)
}
