//! Where judging as Flux does differs from the default.

use super::*;

#[test]
fn what_flux_calls_ready_passes_only_when_it_is_asked_for() {
    let flux = HealthChecker::default().like_flux(true);
    for (head, rest) in [
        ("v1 Service", "spec: {type: LoadBalancer, clusterIP: 10.0.0.1}"),
        ("networking.k8s.io/v1 Ingress", "status: {loadBalancer: {}}"),
        (
            "autoscaling/v2 HorizontalPodAutoscaler",
            "status: {conditions: [{type: ScalingActive, status: 'False', reason: FailedGetResourceMetric}]}",
        ),
        ("policy/v1 PodDisruptionBudget", "status: {observedGeneration: 2, currentHealthy: 0, desiredHealthy: 1}"),
        ("apiregistration.k8s.io/v1 APIService", "status: {conditions: [{type: Available, status: 'False'}]}"),
        ("v1 PersistentVolume", "status: {phase: Pending}"),
        ("v1 Pod", "status: {phase: Failed}"),
        (
            "v1 Pod",
            "spec: {restartPolicy: Never}, status: {phase: Running, conditions: [{type: Ready, status: 'True'}]}",
        ),
        ("apps/v1 StatefulSet", "spec: {updateStrategy: {type: OnDelete}}, status: {observedGeneration: 2}"),
        ("apps/v1 Deployment", "spec: {paused: true}, status: {observedGeneration: 2}"),
        ("cert-manager.io/v1 Certificate", "spec: {}"),
        ("example.com/v1 Widget", "status: {phase: Failed}"),
    ] {
        let is_settled =
            |health_checker: &HealthChecker| health_checker.verdict(&object(head, rest), Some(true)).is_settled();
        assert_eq!([is_settled(&HealthChecker::default()), is_settled(&flux)], [false, true], "{head} {rest}");
    }
}

#[test]
fn what_flux_waits_for_is_waited_for_and_only_stalled_is_final() {
    let flux = HealthChecker::default().like_flux(true);
    let widgets = [
        ("progressing generation 2", "status: {observedGeneration: 1, conditions: [{type: Ready, status: 'True'}]}"),
        ("progressing Ready is False", "status: {conditions: [{type: Ready, status: 'False', reason: Failed}]}"),
        ("progressing Ready is Unknown", "status: {conditions: [{type: Ready, status: Unknown}]}"),
        (
            "progressing Reconciling",
            "status: {conditions: [{type: Ready, status: 'True'}, {type: Reconciling, status: 'True'}]}",
        ),
        ("degraded! Stalled", "status: {conditions: [{type: Stalled, status: 'True'}]}"),
        (
            "healthy Ready is True",
            "status: {conditions: [{type: Ready, status: 'True'}, {type: Degraded, status: 'True'}]}",
        ),
    ];
    expect_of(&flux, "example.com/v1 Widget", &widgets);
    expect_of(&flux, "apps/v1 Deployment", &[("progressing", "status: {observedGeneration: 2}")]);
    expect_of(&flux, "batch/v1 Job", &[("progressing", "status: {active: 1}")]);
    let rule =
        HealthRule { group: "example.com".into(), kind: "Widget".into(), healthy: "status.up".into(), degraded: None };
    let ruled = HealthChecker::new(&[rule]).unwrap().like_flux(true);
    expect_of(&ruled, "example.com/v1 Widget", &[("progressing", "status: {up: false}")]);
}
