//! A short-lived loopback endpoint through which Helm reads the cluster. Helm holds no credential, only the endpoint's
//! address, and the endpoint knows no request but discovery, get and list.

use super::apis::{AGGREGATED, Capabilities};
use super::objects::keys_of;
use super::{Cluster, Query, locked};
use crate::model::chart::OwnObjects;
use crate::model::project::{self, Limits};
use crate::model::{ApiError, ApiErrorKind, ApiResource, Code, Live, SyncError, limits};
use axum::extract::State;
use axum::response::{IntoResponse as _, Response};
use base64::prelude::{BASE64_STANDARD, Engine as _};
use http::{HeaderMap, StatusCode, Uri, header};
use ring::rand::{SystemRandom, generate};
use serde_json::{Value, json};
use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;
use std::sync::{Arc, Mutex};
use std::time::Instant;
use subtle::ConstantTimeEq as _;
use tokio::task::AbortHandle;

/// The endpoint, which stops listening when dropped.
pub struct Gateway {
    /// The URL has the token in its path, since Helm sends no token in a header without TLS.
    pub url: String,
    shared: Arc<Shared>,
    server: AbortHandle,
}

/// Gives the JSON to answer with for an object, unless it is to seem absent.
pub type Show = Box<dyn Fn(&Live, OwnObjects) -> Option<String> + Send + Sync>;

struct Shared {
    cluster: Cluster,
    show: Option<Show>,
    project: Option<Arc<Limits>>,
    token: String,
    server: Arc<Capabilities>,
    /// Kinds to show as served, since they will be.
    announced: Mutex<Vec<ApiResource>>,
    /// The JSON of the CRDs to show by name, unless the cluster has them.
    announced_crds: Mutex<BTreeMap<String, String>>,
    own_objects: Mutex<OwnObjects>,
    secrets: Mutex<BTreeSet<String>>,
}

impl Cluster {
    /// Objects are read as this handle's account. Without `show`, the cluster seems to have none. Nor does it
    /// seem to have those that `project` refuses. It serves the kinds that it served at `since`, or later.
    pub async fn gateway(
        &self,
        show: Option<Show>,
        project: Option<Arc<Limits>>,
        since: Instant,
    ) -> Result<Gateway, SyncError> {
        let server = self
            .capabilities_since(since)
            .await
            .map_err(|refusal| refusal.problem("cannot learn what the cluster serves"))?;
        let cannot = |why: &dyn std::fmt::Display| {
            SyncError::new(Code::Render, format!("cannot listen on loopback, where Helm is to read the cluster: {why}"))
        };
        let token = hex::encode(generate::<[u8; 32]>(&SystemRandom::new()).map_err(|error| cannot(&error))?.expose());
        let listener = tokio::net::TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await.map_err(|error| cannot(&error))?;
        let url = format!("http://{}/{token}", listener.local_addr().map_err(|error| cannot(&error))?);
        let (announced, announced_crds, own_objects, secrets) = Default::default();
        let shared = Arc::new(Shared {
            cluster: self.without_warnings(),
            show,
            project,
            token,
            server,
            announced,
            announced_crds,
            own_objects,
            secrets,
        });
        let routes = axum::Router::new().fallback_service(axum::routing::get(answer).with_state(shared.clone()));
        let server = tokio::spawn(async move { axum::serve(listener, routes).await }).abort_handle();
        Ok(Gateway { url, shared, server })
    }
}

impl Gateway {
    /// Shows these kinds as served and these CRDs as present from now on, in place of those announced before. True if
    /// that changes anything.
    pub fn announce(&self, mut kinds: Vec<ApiResource>, crds: Vec<Value>) -> bool {
        kinds.retain(|kind| self.shared.server.apis.find(&kind.api_version(), &kind.plural).is_none());
        kinds.sort();
        kinds.dedup();
        let named = |crd: &Value| Some((crd["metadata"]["name"].as_str()?.to_owned(), crd.to_string()));
        // Of two with one name, the first is applied.
        let crds: BTreeMap<_, _> = crds.iter().rev().filter_map(named).collect();
        let has_other_crds = std::mem::replace(&mut *locked(&self.shared.announced_crds), crds.clone()) != crds;
        std::mem::replace(&mut *locked(&self.shared.announced), kinds.clone()) != kinds || has_other_crds
    }

    pub fn show(&self, own_objects: OwnObjects) {
        *locked(&self.shared.own_objects) = own_objects;
    }

    /// The values of the Secrets that have been read.
    pub fn secrets(&self) -> Vec<String> {
        locked(&self.shared.secrets).iter().cloned().collect()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        self.server.abort();
    }
}

async fn answer(State(shared): State<Arc<Shared>>, uri: Uri, headers: HeaderMap) -> Response {
    let decoded = |part| percent_encoding::percent_decode_str(part).decode_utf8_lossy().into_owned();
    let parts: Vec<String> = uri.path().split('/').skip(1).map(decoded).collect();
    let parts: Vec<_> = parts.iter().map(String::as_str).collect();
    let path = match &parts[..] {
        [token, path @ ..] if token.as_bytes().ct_eq(shared.token.as_bytes()).into() => path,
        _ => return StatusCode::UNAUTHORIZED.into_response(),
    };
    let accepted = headers.get(header::ACCEPT).and_then(|it| it.to_str().ok()).unwrap_or_default();
    if matches!(path, ["api" | "apis"]) && accepted.split(',').any(|it| it == AGGREGATED) {
        let list = shared.server.apis.aggregated(path == ["api"], &locked(&shared.announced));
        return ([(header::CONTENT_TYPE, AGGREGATED)], list.to_string()).into_response();
    }
    let failure = |code: StatusCode, reason: &str, message: &str| {
        let status = json!({
            "apiVersion": "v1", "kind": "Status", "status": "Failure",
            "code": code.as_u16(), "reason": reason, "message": message,
        });
        (code, status.to_string())
    };
    let (code, body) = match shared.read(path).await {
        Ok(Some(body)) => (StatusCode::OK, body),
        Ok(None) => failure(StatusCode::NOT_FOUND, "NotFound", "the server could not find the requested resource"),
        Err(refusal) if refusal.why == ApiErrorKind::Forbidden => {
            failure(StatusCode::FORBIDDEN, "Forbidden", &refusal.message)
        }
        // Never answer NotFound for an error, which would make a chart generate a new password.
        Err(refusal) => failure(StatusCode::BAD_GATEWAY, "InternalError", &refusal.message),
    };
    (code, [(header::CONTENT_TYPE, "application/json")], body).into_response()
}

impl Shared {
    async fn read(&self, path: &[&str]) -> Result<Option<String>, ApiError> {
        let announced = locked(&self.announced).clone();
        let (api_version, rest) = match path {
            ["version"] => return Ok(Some(self.server.version.to_string())),
            ["api"] => return Ok(Some(json!({"kind": "APIVersions", "versions": ["v1"]}).to_string())),
            ["apis"] => return Ok(Some(self.server.apis.group_list(&announced).to_string())),
            ["api", "v1", rest @ ..] => ("v1".to_owned(), rest),
            ["apis", group, version, rest @ ..] => (format!("{group}/{version}"), rest),
            _ => return Ok(None),
        };
        let (namespace, plural, name) = match rest {
            [] => return Ok(self.server.apis.resource_list(&api_version, &announced)?.map(|list| list.to_string())),
            ["namespaces", namespace, plural] => (*namespace, *plural, None),
            ["namespaces", namespace, plural, name] => (*namespace, *plural, Some(*name)),
            [plural] => ("", *plural, None),
            [plural, name] => ("", *plural, Some(*name)),
            _ => return Ok(None),
        };
        let is_asked_for = |kind: &&ApiResource| kind.api_version() == api_version && kind.plural == plural;
        match (self.server.apis.find(&api_version, plural), name) {
            (Some(resource), _) if self.show.is_none() => Ok(name.is_none().then(|| list_of(&resource, &[]))),
            (Some(resource), Some(_)) if resource.namespaced && namespace.is_empty() => Ok(None),
            (Some(resource), Some(name)) => {
                let live = self.cluster.get::<Live>(&resource, namespace, name).await?;
                Ok(live.and_then(|live| self.note(&resource, &live)).or_else(|| self.to_come(&resource).remove(name)))
            }
            (Some(resource), None) => self.list(&resource, namespace).await.map(Some),
            (None, None) => Ok(announced.iter().find(is_asked_for).map(|resource| list_of(resource, &[]))),
            (None, Some(_)) => Ok(None),
        }
    }

    /// The objects of this kind that were announced, by name.
    fn to_come(&self, resource: &ApiResource) -> BTreeMap<String, String> {
        let is_crd = resource.group_kind() == ApiResource::crds().group_kind();
        if is_crd { locked(&self.announced_crds).clone() } else { BTreeMap::new() }
    }

    async fn list(&self, resource: &ApiResource, namespace: &str) -> Result<String, ApiError> {
        let mut bytes = 0;
        let mut to_come = self.to_come(resource);
        let keep = |live: Live| {
            bytes += live.json().len() as u64;
            let shown = (bytes <= limits::LOOKUP_BYTES).then(|| self.note(resource, &live))??;
            to_come.remove(&live.metadata.name);
            Some(shown)
        };
        let (mut items, _) = self.cluster.list_as(resource, &Query::within(namespace), keep).await?;
        if bytes > limits::LOOKUP_BYTES {
            let what = format!("the list of {} that lookup asks for", resource.plural);
            return Err(ApiError::new(
                ApiErrorKind::Invalid,
                limits::exceeded(what, limits::mebibytes(limits::LOOKUP_BYTES)).message,
            ));
        }
        items.extend(to_come.into_values());
        Ok(list_of(resource, &items))
    }

    /// The object's JSON. What a Secret holds is remembered, to be masked.
    fn note(&self, resource: &ApiResource, live: &Live) -> Option<String> {
        // This comes first, since a mask would confirm a guess at a hidden value.
        if project::hides(self.project.as_deref(), &live.metadata.id(resource)) {
            return None;
        }
        if resource.group_kind().is("", "Secret") {
            let text = |bytes: &[u8]| String::from_utf8(bytes.into()).unwrap_or_else(|_| BASE64_STANDARD.encode(bytes));
            locked(&self.secrets).extend(keys_of(resource, &live.value()).iter().map(|(_, bytes)| text(bytes)));
        }
        self.show.as_ref()?(live, *locked(&self.own_objects))
    }
}

fn list_of(resource: &ApiResource, items: &[String]) -> String {
    let api_version = Value::from(resource.api_version());
    let kind = Value::from(format!("{}List", resource.kind));
    format!(r#"{{"apiVersion":{api_version},"kind":{kind},"metadata":{{}},"items":[{}]}}"#, items.join(","))
}
