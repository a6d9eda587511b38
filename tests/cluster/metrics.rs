//! The metrics of a running agent, and their alert rules.

use crate::world;
use espalier_lab::*;
use std::collections::BTreeSet;
use std::path::Path;

fn metric_names(text: &str) -> BTreeSet<&str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric() && c != '_');
    words.filter(|word| word.starts_with("espalier_") && *word != "espalier_").collect()
}

#[test]
fn metrics_follow_the_syncs_and_are_those_that_the_alerts_and_the_manual_name() {
    let w = world();
    w.repo.write("good/a.yaml", config_map("a", "1")).write("bad/a.yaml", "kind: [").commit();
    let [good, bad] = ["good", "bad"].map(|name| w.document(name, json!({"source": {"path": name}})));
    let gated = w.document("gated", json!({"source": {"path": "good"}, "promoteAfter": {"approve": true}}));
    let agent = w.daemon(&["--config", &w.config([good.clone(), bad, gated.labelled("env", "prod")])]);
    until("the gate", || agent.metric("espalier_promotion_waiting") == 1.0);
    agent.settle("good", "succeeded");
    agent.settle("bad", "failed");
    let of = |metric: &str, name: &str, more: &str| {
        agent.metric(&format!("espalier_{metric}{{kind=\"Sync\",sync_namespace=\"{}\",name=\"{name}\"{more}}}", w.ns))
    };
    assert_eq!(
        [of("objects", "good", ",health=\"healthy\""), of("sync_outcome", "bad", ",outcome=\"failed\"")],
        [1.0; 2]
    );
    assert!(
        of("last_success_timestamp_seconds", "good", "") > 1e9 && agent.metric("espalier_api_requests_total") > 0.0
    );

    let scraped = agent.get("/metrics").1;
    let samples: String = scraped.split_inclusive('\n').filter(|line| !line.starts_with('#')).collect();
    let real = metric_names(&samples);
    let unknown: Vec<_> = metric_names(include_str!("../../config/alerts.yaml")).difference(&real).copied().collect();
    assert!(unknown.is_empty(), "the alerts use {unknown:?}");
    let families = real
        .iter()
        .map(|name| ["_bucket", "_sum", "_count"].iter().fold(*name, |name, end| name.trim_end_matches(end)));
    assert_eq!(families.collect::<BTreeSet<_>>(), metric_names(include_str!("../../docs/monitoring.md")));

    w.config([good]);
    until("the series to leave", || !agent.get("/metrics").1.contains("name=\"bad\""));
    w.config("kind: [");
    until("the refusal", || agent.metric("espalier_config_valid") == 0.0);
    assert!(agent.get("/").1.contains("config was refused"));
}

#[test]
fn the_alert_rules_are_valid_and_fire_when_they_should() {
    let promtool = || std::process::Command::new(tools::path("promtool"));
    let project = Path::new(env!("CARGO_MANIFEST_DIR"));
    output_of(promtool().args(["check", "rules"]).arg(project.join("config/alerts.yaml")));
    output_of(promtool().args(["test", "rules"]).arg(project.join("tests/cluster/alerts_test.yaml")));
}
