use super::*;

#[test]
fn a_deployment_is_healthy_once_only_new_replicas_run() {
    let timed_out = "conditions: [{type: Progressing, status: 'False', reason: ProgressDeadlineExceeded}]";
    expect(
        "apps/v1 Deployment",
        &[
            ("progressing write a status", "spec: {replicas: 0}"),
            ("healthy", "spec: {replicas: 0}, status: {observedGeneration: 2}"),
            (
                "progressing generation 2",
                "status: {observedGeneration: 1, replicas: 1, updatedReplicas: 1, availableReplicas: 1}",
            ),
            (
                "progressing 1 old",
                "status: {observedGeneration: 2, replicas: 2, updatedReplicas: 1, availableReplicas: 1}",
            ),
            ("progressing 0 of 1", "status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1}"),
            ("healthy", "status: {observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: 1}"),
            ("degraded! ProgressDeadlineExceeded", &format!("status: {{observedGeneration: 2, {timed_out}}}")),
            ("progressing", &format!("status: {{observedGeneration: 1, {timed_out}}}")),
            (
                "degraded quota",
                "status: {observedGeneration: 2, conditions: [{type: ReplicaFailure, status: 'True', message: quota}]}",
            ),
            (
                "healthy",
                &format!(
                    "status: {{observedGeneration: 2, replicas: 1, updatedReplicas: 1, availableReplicas: 1, {timed_out}}}"
                ),
            ),
        ],
    );
}

#[test]
fn a_failure_keeps_its_identity_across_generations_until_it_is_reported_again() {
    let timed_out = |seen: u8, time: &str| {
        let condition = format!("{{type: Progressing, reason: ProgressDeadlineExceeded, lastUpdateTime: '{time}'}}");
        object("apps/v1 Deployment", &format!("status: {{observedGeneration: {seen}, conditions: [{condition}]}}"))
    };
    let health_checker = HealthChecker::default();
    let earlier = health_checker.earlier_setback(timed_out(1, "2026-01-01T12:00:00Z"));
    assert!(earlier.is_some_and(|it| it.reported.is_some()));
    assert_eq!(health_checker.verdict(&timed_out(2, "2026-01-01T12:00:00Z"), None).setback, earlier);
    assert_ne!(health_checker.verdict(&timed_out(2, "2026-01-01T13:00:00Z"), None).setback, earlier);
    let job = object("batch/v1 Job", "status: {conditions: [{type: Failed, status: 'True'}]}");
    assert_eq!(health_checker.earlier_setback(job), None, "a Job never recovers");
}

#[test]
fn only_a_claim_that_waits_for_a_consumer_may_stay_unbound() {
    let class = |name: &str, mode: &str, default_since: Option<&str>| {
        let marks = json!({"storageclass.kubernetes.io/is-default-class": default_since.is_some().to_string()});
        let metadata = json!({"name": name, "annotations": marks, "creationTimestamp": default_since});
        StorageClass::of(&json!({"metadata": metadata, "volumeBindingMode": mode}))
    };
    let listed = StorageClasses::Listed(vec![
        class("late", "WaitForFirstConsumer", Some("2026")),
        class("early", "Immediate", Some("2025")),
    ]);
    let late = "spec: {storageClassName: late}";
    let marked = |name| format!("{late}, metadata: {{annotations: {{volume.kubernetes.io/{name}: x}}}}");
    for (classes, rest, expected) in [
        (&listed, late, "healthy the claim waits"),
        (&listed, "", "healthy the claim waits"),
        (&listed, "spec: {storageClassName: early}", "progressing "),
        (&listed, "spec: {storageClassName: ''}", "progressing "),
        (&listed, "spec: {storageClassName: typo}", "progressing the claim is not bound, and there is no"),
        (&listed, "spec: {storageClassName: late, volumeName: disk}", "progressing "),
        (&listed, &marked("selected-node"), "progressing "),
        (&StorageClasses::Forbidden, late, "progressing? "),
        (&StorageClasses::Forbidden, &marked("storage-provisioner"), "progressing "),
    ] {
        let got =
            summary(&HealthChecker::default().verdict_with(&object("v1 PersistentVolumeClaim", rest), None, classes));
        assert!(got.starts_with(expected), "{rest}: {got}");
    }
}

#[test]
fn replicas_that_a_strategy_holds_back_are_not_awaited() {
    let set = |strategy| {
        format!(
            "spec: {{replicas: 3, updateStrategy: {strategy}}}, status: {{observedGeneration: 2, replicas: 3, readyReplicas: 3, updatedReplicas: 1, currentRevision: a, updateRevision: b}}"
        )
    };
    expect(
        "apps/v1 StatefulSet",
        &[
            ("progressing 1 of 3", &set("{}")),
            ("progressing 1 of 2", &set("{rollingUpdate: {partition: 1}}")),
            ("healthy", &set("{rollingUpdate: {partition: 2}}")),
            ("healthy", &set("{type: OnDelete}")),
        ],
    );
    let status =
        "status: {observedGeneration: 2, desiredNumberScheduled: 2, numberAvailable: 2, updatedNumberScheduled: 1}";
    expect(
        "apps/v1 DaemonSet",
        &[("progressing", status), ("healthy", &format!("spec: {{updateStrategy: {{type: OnDelete}}}}, {status}"))],
    );
}

#[test]
fn a_job_must_finish_and_a_cron_job_need_not() {
    expect(
        "batch/v1 Job",
        &[
            ("progressing 2 failed", "status: {active: 1, failed: 2}"),
            ("healthy", "status: {conditions: [{type: Complete, status: 'True'}]}"),
            (
                "degraded! BackoffLimitExceeded",
                "status: {conditions: [{type: Failed, status: 'True', reason: BackoffLimitExceeded}]}",
            ),
            ("suspended", "spec: {suspend: true}"),
        ],
    );
    expect(
        "batch/v1 CronJob",
        &[
            ("healthy", ""),
            (
                "healthy did not succeed",
                "status: {lastScheduleTime: '2026-01-02T00:00:00Z', lastSuccessfulTime: '2026-01-01T00:00:09Z'}",
            ),
            ("suspended", "spec: {suspend: true}"),
        ],
    );
}

const CRASHING: &str = "status: {phase: Running, containerStatuses: [{name: app, state: {waiting: {reason: CrashLoopBackOff}}, lastState: {terminated: {exitCode: 137, reason: OOMKilled}}}]}";
const READY: &str = "status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}";
const UNSCHEDULABLE: &str = "status: {phase: Pending, conditions: [{type: PodScheduled, status: 'False', reason: Unschedulable, message: no cpu}]}";

#[test]
fn a_pod_is_ready_or_has_finished() {
    expect(
        "v1 Pod",
        &[
            ("healthy", READY),
            ("progressing not finished", &format!("spec: {{restartPolicy: Never}}, {READY}")),
            ("degraded CrashLoopBackOff: exited with code 137: OOMKilled", CRASHING),
            ("degraded! Evicted", "status: {phase: Failed, reason: Evicted}"),
            ("progressing no cpu", UNSCHEDULABLE),
        ],
    );
}

#[test]
fn the_other_kinds_wait_for_their_controllers() {
    let address = "spec: {type: LoadBalancer}, status: {loadBalancer: {ingress: [{hostname: lb}]}}";
    expect("v1 Service", &[("healthy", ""), ("progressing", "spec: {type: LoadBalancer}"), ("healthy", address)]);
    expect("networking.k8s.io/v1 Ingress", &[("progressing", ""), ("healthy", address)]);
    expect(
        "v1 PersistentVolumeClaim",
        &[("progressing", ""), ("healthy", "status: {phase: Bound}"), ("degraded", "status: {phase: Lost}")],
    );
    expect(
        "autoscaling/v2 HorizontalPodAutoscaler",
        &[
            ("progressing", ""),
            ("healthy", "status: {conditions: [{type: AbleToScale, status: 'True'}]}"),
            (
                "degraded",
                "status: {conditions: [{type: AbleToScale, status: 'True'}, {type: ScalingActive, status: 'False', reason: FailedGetResourceMetric}]}",
            ),
        ],
    );
    expect(
        "policy/v1 PodDisruptionBudget",
        &[
            (
                "degraded asks for 2",
                "status: {observedGeneration: 2, currentHealthy: 1, desiredHealthy: 2, expectedPods: 3}",
            ),
            ("healthy", "status: {observedGeneration: 2, currentHealthy: 0, desiredHealthy: 1, expectedPods: 0}"),
        ],
    );
    expect(
        "apiextensions.k8s.io/v1 CustomResourceDefinition",
        &[
            ("progressing", ""),
            ("healthy", "status: {conditions: [{type: Established, status: 'True'}]}"),
            ("degraded", "status: {conditions: [{type: NamesAccepted, status: 'False'}]}"),
        ],
    );
    expect(
        "apiregistration.k8s.io/v1 APIService",
        &[(
            "progressing MissingEndpoints",
            "status: {conditions: [{type: Available, status: 'False', reason: MissingEndpoints}]}",
        )],
    );
}

#[test]
fn the_cause_comes_from_the_newest_pod_in_trouble() {
    let pod = |name: &str, age: u8, status: &str| {
        object("v1 Pod", &format!("metadata: {{name: {name}, creationTimestamp: '202{age}'}}, {status}"))
    };
    let pulling = "status: {initContainerStatuses: [{name: setup, state: {waiting: {reason: ImagePullBackOff, message: no such tag}}}]}";
    let pods = [pod("old", 1, CRASHING), pod("new", 2, pulling), pod("fine", 3, READY)];
    assert_eq!(pod_cause(&pods).unwrap(), "Pod new: container setup is in ImagePullBackOff: no such tag");
    assert_eq!(pod_cause(&[pod("a", 1, UNSCHEDULABLE)]).unwrap(), "Pod a: unschedulable (Unschedulable): no cpu");
    assert_eq!(pod_cause(&pods[2..]), None);
}

#[test]
fn a_selector_has_every_term_and_is_never_empty() {
    let spec = "spec: {selector: {matchLabels: {app: web}, matchExpressions: [{key: tier, operator: In, values: [a, b]}, {key: canary, operator: DoesNotExist}]}}";
    assert_eq!(pod_selector(&object("apps/v1 Deployment", spec)).unwrap(), "app=web,tier in (a,b),!canary");
    assert_eq!(pod_selector(&object("apps/v1 Deployment", "spec: {selector: {}}")), None);
    assert_eq!(pod_selector(&object("v1 Service", "spec: {selector: {app: web}}")), None);
}
