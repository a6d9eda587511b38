//! Kubernetes Events.

use super::{Cluster, Write};
use crate::model::{ApiResource, ObjectId, Partial};
use chrono::{SecondsFormat, Utc};
use serde_json::json;

const MAX_MESSAGE: usize = 1000;

pub struct Event {
    pub about: ObjectId,
    pub api_version: String,
    /// The object's UID, or empty if unknown. `kubectl describe` finds Events only by UID.
    pub uid: String,
    /// Where the Event goes: as a rule the object's namespace, or `default` for a cluster-scoped one.
    pub namespace: String,
    pub is_warning: bool,
    /// One word in upper camel case.
    pub reason: &'static str,
    pub message: String,
}

impl Cluster {
    /// Posts an Event. A failure is only logged, since nothing depends on Events.
    pub async fn post(&self, event: &Event) {
        let now = Utc::now().to_rfc3339_opts(SecondsFormat::Secs, true);
        let name = format!("espalier.{:016x}", fastrand::u64(..));
        let mut body = json!({
            "apiVersion": "v1", "kind": "Event", "metadata": {"name": name},
            "involvedObject": {
                "apiVersion": event.api_version, "kind": event.about.kind, "uid": event.uid,
                "namespace": event.about.namespace, "name": event.about.name,
            },
            "type": if event.is_warning { "Warning" } else { "Normal" },
            "reason": event.reason,
            "message": event.message.chars().take(MAX_MESSAGE).collect::<String>(),
            "source": {"component": "espalier"}, "reportingComponent": "espalier",
            "count": 1, "firstTimestamp": now, "lastTimestamp": now,
        });
        if !event.about.namespace.is_empty() && event.about.namespace != event.namespace {
            // The server accepts an Event away from its object only with the fields of the newer API.
            body["eventTime"] = Utc::now().to_rfc3339_opts(SecondsFormat::Micros, true).into();
            body["action"] = event.reason.into();
            body["reportingInstance"] = "espalier".into();
        }
        let events = ApiResource::events();
        if let Err(refusal) = self.write::<Partial>(&events, &event.namespace, &name, Write::Create(&body)).await {
            tracing::debug!("cannot post an Event about {}: {refusal}", event.about);
        }
    }
}
