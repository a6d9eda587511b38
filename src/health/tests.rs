//! Objects are written as `apiVersion Kind` and the rest in flow YAML, at generation 2.

mod builtin;
mod custom;
mod flux;
mod gardener;
mod operators;
mod pauses;
mod rules;

use super::*;
use crate::model::Health;
use fastrand::Rng;
use serde_json::json;

fn object(head: &str, rest: &str) -> Value {
    let (api_version, kind) = head.split_once(' ').unwrap();
    let mut object: Value = serde_yaml::from_str(&format!("{{{rest}}}")).unwrap();
    object["apiVersion"] = api_version.into();
    object["kind"] = kind.into();
    object["metadata"]["generation"] = 2.into();
    object
}

/// The health, with `!` for final and `?` for awaiting a status, and then the reason.
fn summary(verdict: &Verdict) -> String {
    let marks = format!("{}{}", if verdict.is_final { "!" } else { "" }, if verdict.awaits_status { "?" } else { "" });
    format!("{}{marks} {}", verdict.health, verdict.reason)
}

/// Each case is the expected health, perhaps followed by a part of the reason, and an object.
#[track_caller]
fn expect_of(health_checker: &HealthChecker, head: &str, cases: &[(&str, &str)]) {
    for (expected, rest) in cases {
        let got = summary(&health_checker.verdict(&object(head, rest), Some(true)));
        let (health, part) = expected.split_once(' ').unwrap_or((expected, ""));
        assert!(
            got.starts_with(&format!("{health} ")) && got.contains(part),
            "{head} {rest}\n want {expected}\n  got {got}"
        );
    }
}

#[track_caller]
fn expect(head: &str, cases: &[(&str, &str)]) {
    expect_of(&HealthChecker::default(), head, cases);
}

/// `Ready=False/Reason` and so on, as a status with these conditions and the fields in `more`.
fn with(conditions: &str, more: &str) -> String {
    let items = conditions.split_whitespace().map(|condition| {
        let (name, rest) = condition.split_once('=').unwrap();
        let (status, reason) = rest.split_once('/').unwrap_or((rest, ""));
        json!({"type": name, "status": status, "reason": reason})
    });
    format!("status: {{conditions: {}, {more}}}", Value::from_iter(items))
}

fn rounds(usual: usize) -> usize {
    usual * std::env::var("ESPALIER_TEST_ROUNDS").map_or(1, |times| times.parse().unwrap())
}

#[test]
fn anything_terminating_is_progressing() {
    let going = "metadata: {deletionTimestamp: now, finalizers: [example.com/drain]}, status: {phase: Ready}";
    for head in ["v1 ConfigMap", "v1 Namespace", "example.com/v1 Widget"] {
        expect(head, &[("progressing example.com/drain", going)]);
    }
}

#[test]
fn an_annotation_exempts_an_object() {
    for annotation in [
        "argocd.argoproj.io/ignore-healthcheck: 'true'",
        "resources.gardener.cloud/skip-health-check: 'true'",
        "kapp.k14s.io/disable-wait: ''",
    ] {
        let rest = format!("metadata: {{annotations: {{{annotation}}}}}");
        expect("apps/v1 Deployment", &[("healthy not checked", &rest)]);
        assert!(HealthChecker::default().is_healthy_by_existing(&object("apps/v1 Deployment", &rest)));
    }
    expect(
        "v1 Pod",
        &[("progressing", "metadata: {annotations: {resources.gardener.cloud/skip-health-check: 'false'}}")],
    );
}

#[test]
fn a_message_is_edited_and_a_one_word_reason_is_not() {
    let pod = object("v1 Pod", "status: {phase: Failed, reason: Evicted, message: a b, errors: [c], lastReason: d e}");
    let edited = with_messages(&pod, &|_| "x".into()).unwrap();
    let expected = json!({"phase": "Failed", "reason": "Evicted", "message": "x", "errors": ["x"], "lastReason": "x"});
    assert_eq!(edited["status"], expected);
    assert_eq!(with_messages(&pod, &|text| text.to_owned()), None);
}

#[test]
fn only_objects_whose_status_matters_are_read() {
    let health_checker = HealthChecker::default();
    let needs = |group, kind, has_status| health_checker.needs_body(&GroupKind::new(group, kind), has_status);
    assert!(
        !needs("", "ConfigMap", false) && !needs("", "ResourceQuota", true) && !needs("example.com", "Widget", false)
    );
    assert!(needs("", "Service", true) && needs("gateway.networking.k8s.io", "Gateway", true));
    assert!(needs("argoproj.io", "Workflow", false), "it keeps a status without the subresource");
    assert!(
        health_checker.is_healthy_by_existing(&object("v1 Service", ""))
            && health_checker.is_healthy_by_existing(&object("v1 Namespace", ""))
    );
    assert!(!health_checker.is_healthy_by_existing(&object("v1 Service", "spec: {type: LoadBalancer}")));
    assert!(!health_checker.is_healthy_by_existing(&object("example.com/v1 Widget", "")));
}

#[test]
fn a_reason_is_one_short_printable_line() {
    let status = json!({"phase": "Failed", "message": format!("a\n\u{1b}[2Jb{}", "é".repeat(900))});
    let reason =
        HealthChecker::default().verdict(&json!({"apiVersion": "a.b/v1", "kind": "C", "status": status}), None).reason;
    assert!(
        reason.starts_with("phase is Failed: a [2Jbé") && reason.ends_with('…') && reason.chars().count() == 301,
        "{reason}"
    );
}

fn random_value(rng: &mut Rng, depth: u8) -> Value {
    const NAMES: &str = "conditions type status reason phase state replicas readyReplicas updatedReplicas error parents \
        observedGeneration desiredNumberScheduled updateStrategy rollingUpdate partition maxUnavailable selector \
        matchExpressions containerStatuses waiting configurationStatus ready message";
    const WORDS: &[&str] =
        &["", "True", "False", "Ready", "Stalled", "Failed", "Running", "1/2", "50%", "İß\n", "RollingUpdate"];
    let names: Vec<_> = NAMES.split_whitespace().collect();
    match rng.u8(..if depth == 0 { 4 } else { 9 }) {
        0 => [json!(null), json!(true), json!(0.5)][rng.usize(..3)].clone(),
        1 => json!(rng.choice([i64::MIN, -1, 0, 2, i64::MAX])),
        2 | 3 => json!(rng.choice(WORDS)),
        4 => (0..rng.u8(..3)).map(|_| random_value(rng, depth - 1)).collect(),
        _ => (0..rng.u8(..8)).map(|_| (*rng.choice(&names).unwrap(), random_value(rng, depth - 1))).collect(),
    }
}

#[test]
fn an_object_of_any_shape_gets_a_consistent_verdict() {
    let heads = "apps/v1 Deployment,apps/v1 StatefulSet,apps/v1 DaemonSet,v1 Pod,batch/v1 Job,policy/v1 PodDisruptionBudget,\
        a.b/v1 Widget,a.b/v1 Backup,argoproj.io/v1 Workflow,apps.kubeblocks.io/v1 Configuration";
    let heads: Vec<_> = heads.split(',').collect();
    let mut rng = Rng::with_seed(4);
    for _ in 0..rounds(2000) {
        let head = *rng.choice(&heads).unwrap();
        let mut object = object(head, "");
        (object["spec"], object["status"]) = (random_value(&mut rng, 3), random_value(&mut rng, 4));
        let verdict = HealthChecker::default().verdict(&object, None);
        assert!(!verdict.reason.is_empty() && !verdict.reason.contains(char::is_control), "{object}");
        assert!(!verdict.is_final || verdict.health == Health::Degraded, "{object}");
        assert!(!verdict.awaits_status || verdict.health == Health::Progressing && head.starts_with("a.b"), "{object}");
        let pods = std::slice::from_ref(&object);
        let findings =
            [super::gardener::unhealthy(&object), super::gardener::progressing(&object, Some(pods)), pod_cause(pods)];
        assert!(findings.iter().flatten().all(|finding| !finding.is_empty()), "{object}");
    }
}
