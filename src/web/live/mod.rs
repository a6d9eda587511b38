//! What the cluster has of one object: itself, its Pods, their Events and their logs. Each takes the viewer's own right.

mod descendants;

pub use descendants::Descendant;

use super::login::Reader;
use crate::cluster::Query;
use crate::health;
use crate::model::{ApiError, ApiResource, Code, Live, ObjectId, SyncError, Time};
use serde_json::Value;
use std::cmp::Reverse;

const MAX_EVENTS: usize = 50;
pub const LOG_LINES: &str = "500";
const LOG_BYTES: &str = "2000000";

/// The kinds through which an object comes to own Pods.
const WORKLOADS: [[&str; 3]; 6] = [
    ["", "Pod", "pods"],
    ["apps", "ReplicaSet", "replicasets"],
    ["batch", "Job", "jobs"],
    ["apps", "Deployment", "deployments"],
    ["apps", "StatefulSet", "statefulsets"],
    ["apps", "DaemonSet", "daemonsets"],
];

pub struct Event {
    pub is_warning: bool,
    pub reason: String,
    /// As `Kind/name`.
    pub about: String,
    pub message: String,
    pub count: u64,
    pub at: Option<Time>,
}

fn unread(refusal: ApiError) -> SyncError {
    SyncError::new(Code::Cluster, refusal.message)
}

/// `None` if it does not exist.
pub async fn object(reader: &Reader<'_>, id: &ObjectId, version: &str) -> Result<Option<Value>, SyncError> {
    let discovery = reader.cluster.discovery().await?;
    let Some(resource) = discovery.nearest(&id.group_kind(), version) else { return Ok(None) };
    reader.require("get", (resource, ""), &id.namespace, &id.name).await?;
    // An agent that acts only as its tenants' accounts may list every kind, but get few.
    let live = match reader.is_direct() {
        true => reader.cluster.get::<Live>(resource, &id.namespace, &id.name).await,
        false => reader.cluster.list(resource, &Query::named(&id.namespace, &id.name)).await.map(|mut it| it.pop()),
    };
    Ok(live.map_err(unread)?.map(|live| live.value()))
}

/// The tree below `object`, and why parts of it may be missing.
pub async fn descendants(reader: &Reader<'_>, id: &ObjectId, object: &Value) -> (Vec<Descendant>, Vec<SyncError>) {
    let is_built_in = !id.group.contains('.') || id.group.ends_with(".k8s.io");
    let selector = health::pod_selector(object);
    let kinds = match (&*id.kind, &selector) {
        _ if id.namespace.is_empty() => &[][..],
        ("Deployment", Some(_)) => &WORKLOADS[..2],
        (_, Some(_)) => &WORKLOADS[..1],
        ("CronJob", None) => &WORKLOADS[..3],
        _ if is_built_in => &[],
        _ => &WORKLOADS,
    };
    let query = &Query { cached: true, ..Query::labelled(&id.namespace, selector.clone().unwrap_or_default()) };
    let list = |[group, kind, plural]: [&'static str; 3]| async move {
        let resource = ApiResource::known(group, "v1", kind, plural);
        reader.require("list", (&resource, ""), &query.namespace, "").await?;
        let keep = |live: Live| Some(Descendant::of(kind, &live.value())).filter(|it| !it.owners.is_empty());
        Ok(reader.cluster.list_as(&resource, query, keep).await.map_err(unread)?.0)
    };
    let mut all = Vec::new();
    let mut problems = Vec::new();
    for listed in futures::future::join_all(kinds.iter().copied().map(list)).await {
        listed.map_or_else(|problem| problems.push(problem), |listed| all.extend(listed));
    }
    // Without the right to its ReplicaSets, a Deployment's Pods are still known by its selector.
    let takes_all = selector.is_some() && !problems.is_empty();
    let itself = id.is("", "Pod").then(|| Descendant::of("Pod", object));
    (itself.into_iter().chain(descendants::tree(all, &object["metadata"]["uid"], takes_all)).collect(), problems)
}

/// Those of the object and its descendants, newest first.
pub async fn events(reader: &Reader<'_>, id: &ObjectId, below: &[Descendant]) -> Result<Vec<Event>, SyncError> {
    let resource = ApiResource::events();
    let namespace = if id.namespace.is_empty() { "default" } else { &id.namespace };
    reader.require("list", (&resource, ""), namespace, "").await?;
    let keep = |live: Live| {
        let event = live.value();
        let text = |pointer: &str| event.pointer(pointer).and_then(Value::as_str).unwrap_or_default();
        let about = (text("/involvedObject/kind"), text("/involvedObject/name"));
        let is_ours = about == (&id.kind, &id.name) || below.iter().any(|it| about == (it.kind, &it.name));
        let times = ["/series/lastObservedTime", "/lastTimestamp", "/eventTime", "/metadata/creationTimestamp"];
        is_ours.then(|| Event {
            is_warning: text("/type") == "Warning",
            reason: text("/reason").into(),
            about: format!("{}/{}", about.0, about.1),
            message: text("/message").into(),
            count: event["series"]["count"].as_u64().or(event["count"].as_u64()).unwrap_or(1),
            at: times.into_iter().find_map(|pointer| text(pointer).parse().ok()),
        })
    };
    let fields = if below.is_empty() { format!("involvedObject.kind={}", id.kind) } else { String::new() };
    let (mut events, _) =
        reader.cluster.list_as(&resource, &Query { fields, ..Query::within(namespace) }, keep).await.map_err(unread)?;
    events.sort_by_key(|event| Reverse(event.at));
    events.truncate(MAX_EVENTS);
    Ok(events)
}

/// With `is_previous`, of the container's run before its last restart.
pub async fn log(
    reader: &Reader<'_>,
    namespace: &str,
    pod: &str,
    container: &str,
    is_previous: bool,
) -> Result<String, SyncError> {
    reader.require("get", (&ApiResource::pods(), "log"), namespace, pod).await?;
    let previous = if is_previous { "true" } else { "false" };
    let options =
        [("container", container), ("previous", previous), ("tailLines", LOG_LINES), ("limitBytes", LOG_BYTES)];
    reader.cluster.log(namespace, pod, &options).await.map_err(unread)
}
