//! Reading and writing objects.

use super::Cluster;
use super::request::{Call, Reply, unreadable};
use crate::model::owner::{FIELD_MANAGER, UPDATE_MANAGER};
use crate::model::{ApiError, ApiErrorKind, ApiResource, Live, ObjectId, Owner, Partial, SecretData, SyncError, View};
use bytes::Bytes;
use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use std::fmt::Write as _;

pub const JSON: &str = "application/json";
const METADATA: &str = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1,application/json";
const METADATA_LIST: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b':');

/// Which objects of a resource to list or watch.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Query {
    /// Empty for all namespaces.
    pub namespace: String,
    pub labels: String,
    pub fields: String,
    /// Let the server answer from its cache, which is quick but may lag. Never grounds for pruning.
    pub cached: bool,
}

impl Query {
    /// How many objects are asked for at a time.
    pub const PAGE: usize = 500;

    pub fn within(namespace: &str) -> Self {
        Self { namespace: namespace.into(), ..Self::default() }
    }

    pub fn labelled(namespace: &str, selector: impl Into<String>) -> Self {
        Self { labels: selector.into(), ..Self::within(namespace) }
    }

    pub fn named(namespace: &str, name: &str) -> Self {
        let name = name.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { fields: format!("metadata.name={name}"), ..Self::within(namespace) }
    }

    pub(super) fn path(&self, resource: &ApiResource, more: &[(&str, &str)]) -> String {
        let mut query = url::form_urlencoded::Serializer::new(String::new());
        let selectors = [("labelSelector", self.labels.as_str()), ("fieldSelector", self.fields.as_str())];
        query.extend_pairs(selectors.iter().chain(more).filter(|(_, value)| !value.is_empty()));
        format!("{}?{}", collection(resource, &self.namespace), query.finish())
    }
}

#[derive(Clone, Copy)]
pub enum Write<'a> {
    /// Forced server-side apply of this JSON.
    Apply(&'a str),
    /// Server-side apply that fails with a conflict where someone else has set another value.
    Offer(&'a Value),
    Create(&'a Value),
    /// Creates a desired object that server-side apply cannot express.
    Post(&'a Value),
    /// Updates an object that server-side apply cannot express.
    JsonPatch(&'a Value),
    Replace(&'a Value),
    MergePatch(&'a Value),
    /// A merge patch of the status subresource.
    Status(&'a Value),
}

/// The UID and resourceVersion that an object must still have to be deleted.
pub struct Precondition<'a> {
    pub uid: &'a str,
    pub resource_version: &'a str,
}

pub struct Written<T> {
    pub object: T,
    pub created: bool,
}

#[derive(Deserialize)]
struct Page<'a> {
    metadata: PageMeta,
    /// Parsed one at a time, since the server's cache answers with all of them in one page.
    #[serde(borrow)]
    items: Option<Vec<&'a RawValue>>,
}

impl Page<'_> {
    fn objects<T: View>(&self, resource: &ApiResource) -> impl Iterator<Item = Result<T, ApiError>> {
        self.items.iter().flatten().map(|item| T::of_item(item.get(), resource).map_err(unreadable))
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct PageMeta {
    resource_version: String,
    r#continue: String,
}

impl Cluster {
    /// Returns `None` only if the server says that this object or its namespace does not exist.
    pub async fn get<T: View>(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<T>, ApiError> {
        let call = Call::get(member(resource, namespace, name)?, accept::<T>(), &resource.plural);
        match self.call(&call).await {
            Ok(reply) => reply.parse().map(Some),
            Err(refusal) if matches!(refusal.why, ApiErrorKind::NotFound | ApiErrorKind::MissingNamespace) => Ok(None),
            Err(refusal) => Err(refusal),
        }
    }

    /// Returns `None` also if the cluster serves no Syncs.
    pub async fn sync_resource(&self, owner: &Owner) -> Result<Option<Live>, SyncError> {
        let discovery = self.discovery().await?;
        let Some(syncs) = discovery.versions(&ApiResource::syncs().group_kind()).first() else { return Ok(None) };
        let read = self.get(syncs, &owner.namespace, &owner.name).await;
        read.map_err(|refusal| refusal.problem(format_args!("cannot read the Sync resource {owner}")))
    }

    pub async fn list<T: View>(&self, resource: &ApiResource, query: &Query) -> Result<Vec<T>, ApiError> {
        Ok(self.list_as(resource, query, Some).await?.0)
    }

    /// Returns `None` if there are more than `most`, unless the server's cache answers, which sends them all.
    pub async fn list_if_few<T: View>(
        &self,
        resource: &ApiResource,
        query: &Query,
        most: usize,
    ) -> Result<Option<Vec<T>>, ApiError> {
        let version = if query.cached { "0" } else { "" };
        let path = query.path(resource, &[("limit", &most.to_string()), ("resourceVersion", version)]);
        let call = Call { verb: "list", ..Call::get(path, accept_list::<T>(), &resource.plural) };
        let reply = self.call(&call).await?;
        let page: Page = reply.parse()?;
        page.metadata.r#continue.is_empty().then(|| page.objects(resource).collect()).transpose()
    }

    /// All objects in `namespace`, which is empty for the whole cluster.
    pub async fn list_values(&self, resource: &ApiResource, namespace: &str) -> Result<Vec<Value>, ApiError> {
        Ok(self.list_as(resource, &Query::within(namespace), |live: Live| Some(live.value())).await?.0)
    }

    /// What `keep` makes of each object, a page at a time, and the list's resourceVersion.
    pub async fn list_as<T: View, K>(
        &self,
        resource: &ApiResource,
        query: &Query,
        mut keep: impl FnMut(T) -> Option<K>,
    ) -> Result<(Vec<K>, String), ApiError> {
        let accept = accept_list::<T>();
        let mut kept = Vec::new();
        let mut next = String::new();
        let mut restarts = 0;
        loop {
            let version = if (query.cached || self.lists_from_cache) && next.is_empty() { "0" } else { "" };
            // A list whose continue token keeps expiring is fetched without paging.
            let limit = if restarts < 2 { Query::PAGE.to_string() } else { String::new() };
            let path = query.path(resource, &[("limit", &limit), ("continue", &next), ("resourceVersion", version)]);
            let call = Call { verb: "list", ..Call::get(path, accept, &resource.plural) };
            let reply = match self.call(&call).await {
                Err(refusal) if refusal.why == ApiErrorKind::Expired && restarts < 5 => {
                    kept = Vec::new();
                    next = String::new();
                    restarts += 1;
                    continue;
                }
                reply => reply?,
            };
            let page: Page = reply.parse()?;
            for object in page.objects(resource) {
                kept.extend(keep(object?));
            }
            next = page.metadata.r#continue;
            if next.is_empty() {
                return Ok((kept, page.metadata.resource_version));
            }
        }
    }

    pub async fn write<T: View>(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
        write: Write<'_>,
    ) -> Result<Written<T>, ApiError> {
        self.submit(resource, namespace, name, write, false).await
    }

    pub async fn dry_run<T: View>(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
        write: Write<'_>,
    ) -> Result<Written<T>, ApiError> {
        self.submit(resource, namespace, name, write, true).await
    }

    pub async fn submit<T: View>(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
        write: Write<'_>,
        dry_run: bool,
    ) -> Result<Written<T>, ApiError> {
        const APPLY: &str = "application/apply-patch+yaml";
        const MERGE: &str = "application/merge-patch+json";
        let (method, verb, media, body) = match write {
            Write::Apply(json) => (Method::PATCH, "apply", APPLY, safe_as_yaml(json)),
            Write::Offer(object) => (Method::PATCH, "apply", APPLY, safe_as_yaml(&object.to_string())),
            Write::Create(object) | Write::Post(object) => (Method::POST, "create", JSON, object.to_string()),
            Write::JsonPatch(patch) => (Method::PATCH, "patch", "application/json-patch+json", patch.to_string()),
            Write::Replace(object) => (Method::PUT, "update", JSON, object.to_string()),
            Write::MergePatch(patch) | Write::Status(patch) => (Method::PATCH, "patch", MERGE, patch.to_string()),
        };
        let mut path = match write {
            Write::Create(_) | Write::Post(_) => collection(resource, namespace),
            Write::Status(_) => member(resource, namespace, name)? + "/status",
            _ => member(resource, namespace, name)?,
        };
        let is_update = matches!(write, Write::Post(_) | Write::JsonPatch(_));
        path += &format!("?fieldManager={}", if is_update { UPDATE_MANAGER } else { FIELD_MANAGER });
        if matches!(write, Write::Apply(_)) {
            path += "&force=true";
        }
        if matches!(write, Write::Apply(_)) && !dry_run {
            // An apply refuses unknown fields in any mode. The others only parse the body again to find repeated keys,
            // and JSON that was made from a map has none.
            path += "&fieldValidation=Ignore";
        } else if is_update || matches!(write, Write::Apply(_) | Write::Offer(_) | Write::Create(_)) {
            path += "&fieldValidation=Strict";
        }
        if dry_run {
            path += "&dryRun=All";
        }
        let call = Call {
            method,
            verb: if dry_run { "dry-run" } else { verb },
            path,
            accept: accept::<T>(),
            body: Some((media, Bytes::from(body))),
            plural: &resource.plural,
            subject: ObjectId::new(&resource.group, &resource.kind, namespace, name).to_string(),
            dry_run,
        };
        let reply = self.call(&call).await?;
        Ok(Written { object: reply.parse()?, created: reply.status == 201 })
    }

    /// Deletes the object as it was read. `propagation` is `Background`, `Foreground` or `Orphan`.
    /// Returns the object if it is still terminating.
    pub async fn delete(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
        read: Precondition<'_>,
        propagation: &str,
    ) -> Result<Option<Partial>, ApiError> {
        let options = json!({
            "apiVersion": "v1", "kind": "DeleteOptions", "propagationPolicy": propagation,
            "preconditions": {"uid": read.uid, "resourceVersion": read.resource_version},
        });
        let call = Call {
            method: Method::DELETE,
            verb: "delete",
            body: Some((JSON, options.to_string().into())),
            ..Call::get(member(resource, namespace, name)?, JSON, &resource.plural)
        };
        match self.call(&call).await {
            Ok(reply) => Ok(Some(reply.parse::<Partial>()?).filter(|object| object.metadata.is_terminating())),
            Err(refusal) if refusal.why == ApiErrorKind::NotFound => Ok(None),
            Err(refusal) => Err(refusal),
        }
    }

    /// The values of a Secret or a ConfigMap.
    pub async fn keys(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<SecretData>, ApiError> {
        Ok(self.get::<Live>(resource, namespace, name).await?.map(|live| keys_of(resource, &live.value())))
    }

    /// The end of a container's log. `options` are those of the `log` subresource.
    pub async fn log(&self, namespace: &str, pod: &str, options: &[(&str, &str)]) -> Result<String, ApiError> {
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(options).finish();
        let path = format!("{}/log?{query}", member(&ApiResource::pods(), namespace, pod)?);
        Ok(String::from_utf8_lossy(&self.call(&Call::get(path, "*/*", "pods")).await?.body).into())
    }

    pub(super) async fn fetch(&self, path: String, accept: &'static str) -> Result<Reply, ApiError> {
        self.call(&Call::get(path, accept, "discovery")).await
    }
}

pub(super) fn keys_of(resource: &ApiResource, object: &Value) -> SecretData {
    SecretData::of(object, resource.kind == "Secret")
}

pub(super) fn accept<T: View>() -> &'static str {
    if T::METADATA_ONLY { METADATA } else { JSON }
}

fn accept_list<T: View>() -> &'static str {
    if T::METADATA_ONLY { METADATA_LIST } else { JSON }
}

pub(super) fn group_path(group: &str, version: &str) -> String {
    let version = utf8_percent_encode(version, ESCAPED);
    if group.is_empty() { format!("/api/{version}") } else { format!("/apis/{}/{version}", escaped(group)) }
}

fn escaped(part: &str) -> impl std::fmt::Display {
    utf8_percent_encode(part, ESCAPED)
}

fn collection(resource: &ApiResource, namespace: &str) -> String {
    let root = group_path(&resource.group, &resource.version);
    if resource.namespaced && !namespace.is_empty() {
        format!("{root}/namespaces/{}/{}", escaped(namespace), escaped(&resource.plural))
    } else {
        format!("{root}/{}", escaped(&resource.plural))
    }
}

/// Refuses a name that would address something else, such as the whole collection.
fn member(resource: &ApiResource, namespace: &str, name: &str) -> Result<String, ApiError> {
    let is_segment = |part: &str| !matches!(part, "" | "." | "..") && !part.contains(['/', '%']);
    if !is_segment(name) || (resource.namespaced && !is_segment(namespace)) {
        return Err(ApiError::new(
            ApiErrorKind::Invalid,
            "a name or namespace may not be empty, `.` or `..`, nor hold / or %",
        ));
    }
    Ok(format!("{}/{}", collection(resource, namespace), escaped(name)))
}

/// The server reads an apply body as YAML, which rejects or silently changes these characters when they are raw.
fn safe_as_yaml(json: &str) -> String {
    let is_unsafe =
        |c: char| matches!(c, '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}');
    let mut safe = String::with_capacity(json.len());
    for c in json.chars() {
        if is_unsafe(c) {
            let _ = write!(safe, "\\u{:04x}", u32::from(c));
        } else {
            safe.push(c);
        }
    }
    safe
}
