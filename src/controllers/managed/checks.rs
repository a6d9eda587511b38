//! Gardener's health and progressing checks, made again for each object that a watch says has changed.

use super::pods::{Following, Labels, PodWatches};
use super::status::{Findings, sort_key};
use super::suspects::Suspects;
use crate::api::status::ObjectReference;
use crate::cluster::{Cluster, Query, locked};
use crate::health::gardener;
use crate::model::owner::SYNC_LABEL;
use crate::model::{ApiErrorKind, ApiResource, Live, ObjectId, Partial, SyncError};
use futures::{StreamExt as _, stream};
use serde_json::Value;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

#[derive(Default)]
struct Examined {
    findings: Findings,
    /// A Deployment's selector, once its Pods are all that is left to decide whether it is rolled out.
    pods: Option<Labels>,
    /// No watch will tell of a change: the read failed, or the object lacks the label that watches select.
    is_unwatched: bool,
}

pub struct Checks {
    target: Cluster,
    suspects: Arc<Suspects>,
    following: Following,
    versions: BTreeMap<ObjectId, String>,
    /// An object of a kind without rules has no entry until it is seen to go.
    examined: BTreeMap<ObjectId, Examined>,
}

impl Checks {
    pub fn new(target: &Cluster, pods: &PodWatches, suspects: &Arc<Suspects>) -> Self {
        let (versions, examined) = Default::default();
        Self {
            target: target.clone(),
            suspects: suspects.clone(),
            following: pods.follow(suspects),
            versions,
            examined,
        }
    }

    /// Starts over with objects that a pass has just found or made.
    pub fn restart(&mut self, inventory: &[ObjectReference]) {
        self.versions = inventory.iter().map(|entry| (entry.id(), entry.version().to_owned())).collect();
        self.examined.clear();
        let judged = self.versions.keys().filter(|id| gardener::has_rules(&id.group_kind()));
        locked(&self.suspects.objects).extend(judged.map(|id| (id.clone(), false)));
    }

    /// Queues the objects that no watch covers.
    pub fn suspect_unwatched(&self) {
        self.examined.iter().filter(|(_, it)| it.is_unwatched).for_each(|(id, _)| self.suspects.add(id, false));
    }

    pub fn has_unwatched(&self) -> bool {
        self.examined.values().any(|examined| examined.is_unwatched)
    }

    /// Reads the queued objects, and returns the first findings among all the objects.
    pub async fn run(&mut self) -> Findings {
        let suspects = std::mem::take(&mut *locked(&self.suspects.objects));
        let due = suspects.into_iter().filter_map(|(id, is_gone)| {
            let is_due = is_gone || gardener::has_rules(&id.group_kind()) || self.examined.contains_key(&id);
            let version = self.versions.get(&id).filter(|_| is_due)?.clone();
            Some(examine(self.target.clone(), id, version))
        });
        let examined: Vec<_> = stream::iter(due.collect::<Vec<_>>()).buffer_unordered(8).collect().await;
        self.examined.extend(examined);
        self.examined.retain(|id, it| it.findings.unhealthy.is_some() || gardener::has_rules(&id.group_kind()));
        let selectors = self.examined.iter().filter_map(|(id, it)| Some((id.clone(), it.pods.clone()?)));
        self.following.set(selectors.collect());
        let first = |finding: fn(&Findings) -> &Option<(String, String)>| {
            let found = self.examined.iter().filter_map(|(id, it)| Some((id, finding(&it.findings).as_ref()?)));
            found.min_by_key(|(id, _)| sort_key(id)).map(|(_, finding)| finding.clone())
        };
        let is_missing = self.examined.values().any(|it| it.findings.is_missing);
        Findings { unhealthy: first(|it| &it.unhealthy), progressing: first(|it| &it.progressing), is_missing }
    }
}

async fn examine(target: Cluster, id: ObjectId, version: String) -> (ObjectId, Examined) {
    let examined = try_to_examine(&target, &id, &version).await.unwrap_or_else(|problem| Examined {
        findings: Findings { unhealthy: Some(("HealthCheckError".into(), problem.message)), ..Findings::default() },
        pods: None,
        is_unwatched: true,
    });
    (id, examined)
}

async fn try_to_examine(target: &Cluster, id: &ObjectId, version: &str) -> Result<Examined, SyncError> {
    let finding = |word: &str, message: String| (format!("{}{word}", id.kind), message);
    let mut examined = Examined::default();
    let Some((is_labelled, object)) = read(target, id, version).await? else {
        examined.findings.unhealthy = Some(finding("Missing", format!("{id} is missing")));
        examined.findings.is_missing = true;
        return Ok(examined);
    };
    examined.is_unwatched = !is_labelled;
    if let Some(why) = gardener::unhealthy(&object) {
        let warnings = warnings_about(target, id).await;
        examined.findings.unhealthy = Some(finding("Unhealthy", format!("{id} is unhealthy: {why}{warnings}")));
    }
    let mut progressing = gardener::progressing(&object, None);
    let is_checked = object["metadata"]["annotations"][gardener::SKIP] != "true";
    if progressing.is_none() && is_checked && id.is("apps", "Deployment") {
        let labels: Labels =
            serde_json::from_value(object["spec"]["selector"]["matchLabels"].clone()).unwrap_or_default();
        let selector = labels.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(",");
        // With only expressions to go by, Gardener counts every Pod of the namespace.
        if !labels.is_empty() {
            let listed = target.list::<Live>(&ApiResource::pods(), &Query::labelled(&id.namespace, selector)).await;
            let pods = listed.map_err(|refusal| refusal.problem(format!("cannot list the Pods of {id}")))?;
            progressing = gardener::progressing(&object, Some(&pods.iter().map(Live::value).collect::<Vec<_>>()));
            examined.pods = Some(labels);
        }
    }
    examined.findings.progressing =
        progressing.map(|why| finding("Progressing", format!("{id} is progressing: {why}")));
    Ok(examined)
}

/// Whether the object has the label that watches select, and its body if a rule needs that.
async fn read(target: &Cluster, id: &ObjectId, version: &str) -> Result<Option<(bool, Value)>, SyncError> {
    let discovery = target.discovery().await?;
    let Some(resource) = discovery.nearest(&id.group_kind(), version) else { return Ok(None) };
    let read = if gardener::has_rules(&id.group_kind()) {
        let live = target.get::<Live>(resource, &id.namespace, &id.name).await;
        live.map(|live| live.map(|live| (live.value(), live.metadata)))
    } else {
        let partial = target.get::<Partial>(resource, &id.namespace, &id.name).await;
        partial.map(|partial| partial.map(|partial| (Value::Null, partial.metadata)))
    };
    match read {
        Ok(found) => Ok(found.map(|(object, metadata)| (metadata.label(SYNC_LABEL).is_some(), object))),
        Err(refusal) if refusal.why == ApiErrorKind::NotServed => Ok(None),
        Err(refusal) => Err(refusal.problem(format!("cannot read {id}"))),
    }
}

/// For a Service, up to five warning Events to append to a message: they say why its load balancer is stuck.
pub async fn warnings_about(target: &Cluster, id: &ObjectId) -> String {
    if !id.is("", "Service") {
        return String::new();
    }
    let fields = format!("involvedObject.kind=Service,involvedObject.name={},type=Warning", id.name);
    let listed = target.list::<Live>(&ApiResource::events(), &Query { fields, ..Query::within(&id.namespace) }).await;
    let mut events: Vec<_> = listed.unwrap_or_default().iter().map(Live::value).collect();
    events.sort_by(|a, b| b["lastTimestamp"].as_str().cmp(&a["lastTimestamp"].as_str()));
    let newest: BTreeSet<_> = events.iter().take(5).filter_map(|event| event["message"].as_str()).collect();
    newest.into_iter().map(|message| format!("; warning: {message}")).collect()
}
