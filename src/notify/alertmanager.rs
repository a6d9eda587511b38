//! The alerts that Alertmanager's `/api/v2/alerts` takes. Pure.

use super::message::Message;
use crate::model::Time;
use crate::model::units::moment;
use serde_json::{Map, Value, json};
use std::time::Duration;

/// An alert that fires for `life`, or with none is resolved. Alertmanager keeps the start of the one that it renews.
pub fn alert(message: &Message, now: Time, life: Duration) -> Value {
    let (name, severity) = match message.event {
        "failed" => ("EspalierFailed", "critical"),
        "degraded" => ("EspalierDegraded", "warning"),
        "held" => ("EspalierHeld", "warning"),
        _ => ("EspalierDrift", "info"),
    };
    let Message { owner, placement, .. } = message;
    let own = placement.labels.iter().map(|(key, value)| (format!("label_{}", label_name(key)), value.as_str()));
    let fixed = [
        ("alertname", Some(name)),
        ("severity", Some(severity)),
        ("sync_namespace", Some(&*owner.namespace)),
        ("name", Some(&*owner.name)),
        ("cluster", placement.cluster.as_deref()),
        ("stage", placement.stage.as_ref().map(|stage| &*stage.name)),
    ];
    let fixed = fixed.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?)));
    let labels: Map<_, _> =
        own.chain(fixed).filter(|(_, it)| !it.is_empty()).map(|(key, it)| (key, it.into())).collect();
    let annotations = json!({"summary": message.plain_headline(), "description": message.lines(1000).join("\n")});
    let mut alert =
        json!({"labels": labels, "annotations": annotations, "startsAt": moment(now), "endsAt": moment(now + life)});
    message.link.iter().for_each(|link| alert["generatorURL"] = link.as_str().into());
    alert
}

fn label_name(key: &str) -> String {
    key.replace(|c: char| !c.is_ascii_alphanumeric(), "_")
}
