//! Prometheus metrics. They are built from the status store at each scrape, so a Sync's series leave with it.
//! No label holds a revision or an object's name: the series grow with the Syncs alone.

use super::counters::{Counters, Labels, OUTCOMES};
use super::status_store::{StatusStore, SyncState};
use crate::cluster::request_counts;
use crate::model::{Action, Health, Placement};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::registry::{Metric, Registry};
use std::sync::atomic::AtomicU64;

pub const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

const HEALTHS: [Health; 5] =
    [Health::Healthy, Health::Progressing, Health::Degraded, Health::Suspended, Health::Unknown];

type Gauges = Family<Labels, Gauge<f64, AtomicU64>>;

/// Every metric, as OpenMetrics text.
pub fn scrape(status_store: &StatusStore) -> String {
    let mut registry = Registry::with_prefix("espalier");
    add_process(&mut registry, status_store);
    let per_sync = PerSync::register(&mut registry);
    for row in status_store.rows() {
        per_sync.add(&row);
    }
    let mut text = String::new();
    // Writing to a String cannot fail.
    let _ = prometheus_client::encoding::text::encode(&mut text, &registry);
    text
}

fn register<M: Metric + Clone + Default>(registry: &mut Registry, name: &str, help: &str) -> M {
    let metric = M::default();
    registry.register(name, help, metric.clone());
    metric
}

fn add_process(registry: &mut Registry, status_store: &StatusStore) {
    let build: Gauges = register(registry, "build_info", "Always 1; the label names the version");
    build.get_or_create(&vec![("version", env!("CARGO_PKG_VERSION").into())]).set(1.0);
    let config: Gauge =
        register(registry, "config_valid", "0 while the newest config is refused and an older one runs");
    config.set(status_store.config_error().is_none().into());
    let requests: Counters = register(registry, "api_requests", "Requests to API servers; code 0 is no answer");
    for (verb, status, count) in request_counts() {
        requests.get_or_create(&vec![("verb", verb.into()), ("code", status.to_string())]).inc_by(count);
    }
    let totals = status_store.totals();
    registry.register("pass_duration_seconds", "How long the passes of all Syncs took", totals.pass_seconds.clone());
    registry.register("notifications", "Notifications and commit statuses, by result", totals.notifications.clone());
}

struct PerSync {
    info: Gauges,
    labels: Gauges,
    gated: Gauges,
    passes: Counters,
    outcome: Gauges,
    last_duration: Gauges,
    last_success: Gauges,
    objects: Gauges,
    holds: Gauges,
    pending: Gauges,
    repairs: Counters,
    unrepaired: Counters,
}

impl PerSync {
    fn register(registry: &mut Registry) -> Self {
        Self {
            info: register(registry, "sync_info", "Always 1; the labels name the Sync's cluster, parent and stage"),
            labels: register(registry, "sync_label", "Always 1; one for each label of the Sync, as key and value"),
            gated: register(registry, "promotion_waiting", "1 while a newer revision waits for proof or for approval"),
            passes: register(registry, "passes", "Finished passes, by outcome"),
            outcome: register(
                registry,
                "sync_outcome",
                "1 for the last pass's outcome, or for waiting while one cannot start",
            ),
            last_duration: register(registry, "last_pass_duration_seconds", "How long the last pass took"),
            last_success: register(registry, "last_success_timestamp_seconds", "When a pass last succeeded; 0 if none"),
            objects: register(registry, "objects", "Applied objects, by their present health"),
            holds: register(registry, "held_deletions", "Deletions that wait for approval"),
            pending: register(registry, "pending_changes", "Differences that observe mode has left as they are"),
            repairs: register(registry, "drift_repairs", "Edits and deletions that were undone"),
            unrepaired: register(registry, "drift_unrepaired", "Edits and deletions that were seen but not undone"),
        }
    }

    fn add(&self, row: &SyncState) {
        let report = row.report();
        let counters = &row.counters;
        // Prometheus gives `namespace` to the agent's own Pod.
        let sync: Labels = vec![
            ("kind", row.owner.kind_name().into()),
            ("sync_namespace", row.owner.namespace.clone()),
            ("name", row.owner.name.clone()),
        ];
        let with = |label, value: String| [sync.as_slice(), &[(label, value)]].concat();

        let Placement { cluster, labels, stage } = &report.placement;
        let place = [
            ("cluster", cluster.clone()),
            ("parent", report.parent.clone()),
            ("stage", stage.clone().map(|it| it.name)),
        ];
        let place = place.map(|(label, value)| (label, value.unwrap_or_default()));
        self.info.get_or_create(&[sync.as_slice(), &place].concat()).set(1.0);
        for (key, value) in labels.iter() {
            self.labels
                .get_or_create(&[sync.as_slice(), &[("key", key.clone()), ("value", value.clone())]].concat())
                .set(1.0);
        }
        if let Some(waiting) = &report.waiting {
            let what = if waiting.proved.is_some() { "approval" } else { "proof" };
            self.gated.get_or_create(&with("for", what.into())).set(1.0);
        }

        let waits = row.is_waiting(&report);
        for (outcome, count) in OUTCOMES.into_iter().zip(counters.passes) {
            let labels = with("outcome", outcome.to_string());
            self.passes.get_or_create(&labels).inc_by(count);
            self.outcome.get_or_create(&labels).set((!waits && report.outcome == outcome).into());
        }
        self.outcome.get_or_create(&with("outcome", "waiting".into())).set(waits.into());
        for health in HEALTHS {
            let count = report.objects.iter().filter(|object| object.health == Some(health)).count();
            self.objects.get_or_create(&with("health", health.to_string())).set(count as f64);
        }
        self.last_duration.get_or_create(&sync).set(counters.last_duration.as_secs_f64());
        self.last_success.get_or_create(&sync).set(counters.last_success.map_or(0, |at| at.timestamp()) as f64);
        self.holds.get_or_create(&sync).set(report.count(Action::Hold) as f64);
        self.pending.get_or_create(&sync).set(report.objects.iter().filter(|o| !o.diff.is_empty()).count() as f64);
        self.repairs.get_or_create(&sync).inc_by(counters.repaired);
        self.unrepaired.get_or_create(&sync).inc_by(counters.unrepaired);
    }
}
