//! The statuses are those that each operator's source writes.

use super::*;

#[test]
fn an_argo_run_that_has_ended_is_judged_by_its_phase_alone() {
    expect(
        "argoproj.io/v1alpha1 Workflow",
        &[
            ("degraded!", "spec: {suspend: true}, status: {phase: Failed}"),
            ("healthy", "status: {phase: Succeeded, nodes: {a: {phase: Failed}}}"),
        ],
    );
    expect("argoproj.io/v1alpha1 AnalysisRun", &[("degraded!", "status: {phase: Inconclusive}")]);
    expect("argoproj.io/v1alpha1 CronWorkflow", &[("healthy", "status: {phase: Active, failed: 3}")]);
    expect("argoproj.io/v1alpha1 Rollout", &[("progressing", "status: {phase: Healthy, observedGeneration: '1'}")]);
    let set = with("ErrorOccurred=False ResourcesUpToDate=True", "resources: [{status: OutOfSync}]");
    expect("argoproj.io/v1alpha1 ApplicationSet", &[("healthy", &set)]);
}

#[test]
fn a_postgres_cluster_is_read_by_its_phase_and_instances() {
    let case = |phase, ready, conditions| {
        format!("spec: {{instances: 3}}, {}", with(conditions, &format!("phase: {phase}, readyInstances: {ready}")))
    };
    let well = "Cluster in healthy state";
    let starting = "Ready=False/ClusterIsNotReady ConsistentSystemID=False/NotFound";
    let asleep = case(well, 0, "cnpg.io/hibernation=True/Hibernated");
    let hibernating = |rest: &str| format!("metadata: {{annotations: {{cnpg.io/hibernation: 'on'}}}}, {rest}");
    expect(
        "postgresql.cnpg.io/v1 Cluster",
        &[
            ("progressing", ""),
            ("progressing", &case("Setting up primary", 0, starting)),
            ("progressing", &case("Waiting for user action", 3, "")),
            ("degraded", &case("Cluster is unrecoverable and needs manual intervention", 0, starting)),
            ("degraded", &case("Cluster has incomplete or invalid image catalog", 3, "")),
            ("degraded", &case("Unable to create required cluster objects", 0, "")),
            ("healthy", &case(well, 3, "Ready=True LastBackupSucceeded=False/LastBackupFailed")),
            ("progressing 3 are wanted", &case(well, 2, "Ready=True")),
            ("progressing hibernate", &hibernating(&case(well, 3, "Ready=True"))),
            ("suspended", &hibernating(&asleep)),
            ("progressing", &asleep),
            ("suspended", "metadata: {annotations: {cnpg.io/reconciliationLoop: disabled}}"),
        ],
    );
}

#[test]
fn an_external_secret_must_have_synced_its_edit_unless_it_never_will() {
    let case = |spec, ready, synced| {
        format!("spec: {{{spec}}}, {}", with(ready, &format!("syncedResourceVersion: {synced}-5d")))
    };
    let synced = "Ready=True/SecretSynced";
    expect(
        "external-secrets.io/v1 ExternalSecret",
        &[
            ("progressing", ""),
            ("healthy", &case("refreshInterval: 1h0m0s", synced, 2)),
            ("progressing", &case("refreshInterval: 1h0m0s", synced, 1)),
            ("degraded", &case("", "Ready=False/SecretSyncedError", 1)),
            ("healthy", &case("refreshInterval: 0s", synced, 1)),
            ("healthy", &case("refreshPolicy: CreatedOnce", synced, 1)),
            ("progressing", &case("refreshPolicy: OnChange, refreshInterval: 0s", synced, 1)),
        ],
    );
    expect("external-secrets.io/v1alpha1 PushSecret", &[("progressing", &case("refreshInterval: 0s", synced, 1))]);
    expect("external-secrets.io/v1 SecretStore", &[("healthy", &with("Ready=True/ValidationUnknown", ""))]);
}

#[test]
fn a_change_that_rabbitmq_refuses_is_degraded_though_it_is_never_observed() {
    let case = |result, seen| {
        let conditions =
            format!("AllReplicasReady=True ClusterAvailable=True NoWarnings=False ReconcileSuccess={result}");
        with(&conditions, &format!("observedGeneration: {seen}"))
    };
    expect(
        "rabbitmq.com/v1beta1 RabbitmqCluster",
        &[
            ("degraded", &case("False/UnsupportedOperation", 1)),
            ("progressing", &case("True", 1)),
            ("progressing", &case("Unknown/Initialising", 2)),
            ("healthy", &case("True", 2)),
            ("suspended", &with("AllReplicasReady=False/ScaledToZero ClusterAvailable=False", "")),
            ("suspended", "metadata: {labels: {rabbitmq.com/pauseReconciliation: 'true'}}"),
        ],
    );
}

#[test]
fn a_flink_job_that_runs_is_not_healthy_after_a_rollback() {
    let case = |job, reconciliation, more| {
        format!("status: {{jobStatus: {{state: {job}}}, reconciliationStatus: {{state: {reconciliation}}}, {more}}}")
    };
    expect(
        "flink.apache.org/v1beta1 FlinkDeployment",
        &[
            ("healthy", &case("RUNNING", "DEPLOYED", "")),
            ("degraded", &case("RUNNING", "ROLLED_BACK", "")),
            ("degraded", &case("RUNNING", "DEPLOYED", "observedGeneration: 1, error: refused")),
            ("progressing", &case("FINISHED", "UPGRADING", "")),
            ("suspended", &case("CANCELED", "DEPLOYED", "lifecycleState: SUSPENDED")),
            ("healthy", &case("FINISHED", "DEPLOYED", "jobManagerDeploymentStatus: MISSING")),
            ("healthy", &case("null", "DEPLOYED", "jobManagerDeploymentStatus: READY")),
        ],
    );
}

#[test]
fn a_subscription_rests_for_approval_only_once_something_is_installed() {
    let installed = "state: UpgradePending, installedCSV: a";
    expect(
        "operators.coreos.com/v1alpha1 Subscription",
        &[
            ("suspended", &with("InstallPlanPending=True/RequiresApproval", installed)),
            ("progressing", &with("InstallPlanPending=True/RequiresApproval", "state: UpgradePending")),
            ("progressing", &with("InstallPlanPending=True/Installing", installed)),
            ("degraded", &with("BundleUnpackFailed=True", "state: AtLatestKnown")),
            ("healthy", &with("CatalogSourcesUnhealthy=False", "state: AtLatestKnown")),
        ],
    );
}

#[test]
fn an_object_that_its_operator_leaves_alone_does_not_hang_a_wait() {
    let oci = "spec: {type: oci}, status: {observedGeneration: -1}";
    expect("source.toolkit.fluxcd.io/v1 HelmRepository", &[("healthy", oci), ("progressing", "")]);
    let paused = "metadata: {annotations: {strimzi.io/pause-reconciliation: 'true'}}, status: {observedGeneration: 1}";
    expect("kafka.strimzi.io/v1 KafkaTopic", &[("suspended", paused), ("suspended", &with("Unmanaged=True", ""))]);
    expect(
        "cluster.x-k8s.io/v1beta2 Machine",
        &[("suspended", "metadata: {annotations: {cluster.x-k8s.io/paused: ''}}")],
    );
    expect("gateway.solo.io/v1 RouteOption", &[("progressing?", "")]);
    expect(
        "policy.open-cluster-management.io/v1 Policy",
        &[
            ("suspended", "spec: {disabled: true}"),
            ("unknown", "status: {placement: [{placement: a}]}"),
            ("progressing", "status: {placement: [{placement: a}], status: [{clustername: b}]}"),
        ],
    );
}

#[test]
fn a_collector_needs_its_replicas_unless_it_is_a_sidecar() {
    let case = |ready| {
        format!("spec: {{replicas: 1}}, {}", with("Ready=True", &format!("scale: {{statusReplicas: {ready}}}")))
    };
    expect(
        "opentelemetry.io/v1beta1 OpenTelemetryCollector",
        &[
            ("progressing", ""),
            ("progressing", &case("0/0")),
            ("healthy", &case("1/1")),
            ("healthy", "spec: {mode: sidecar}"),
            ("suspended", "spec: {managementState: unmanaged}"),
        ],
    );
}

#[test]
fn rows_tell_advice_and_ordinary_work_from_failure() {
    expect(
        "helm.toolkit.fluxcd.io/v2 HelmRelease",
        &[
            ("healthy", &with("Ready=True TestSuccess=False/TestFailed", "")),
            ("degraded", &with("Reconciling=True/ProgressingWithRetry Ready=False/UpgradeFailed", "")),
        ],
    );
    expect(
        "kafka.strimzi.io/v1 Kafka",
        &[
            ("healthy", &with("Warning=True/InvalidField Ready=True", "")),
            ("degraded", &with("NotReady=True/TimeoutException", "")),
        ],
    );
    expect(
        "cert-manager.io/v1 Certificate",
        &[
            ("progressing", &with("Ready=False/DoesNotExist", "")),
            ("degraded", &with("Ready=False/DoesNotExist Issuing=False/Failed", "")),
            ("degraded", &with("Ready=True Issuing=False/policy.example.com", "lastFailureTime: noon")),
        ],
    );
    expect(
        "keda.sh/v1alpha1 ScaledObject",
        &[
            ("healthy", &with("Ready=True Active=False", "")),
            ("degraded Fallback", &with("Ready=True Fallback=True", "")),
            ("degraded", &with("Ready=Unknown/PartialTriggerError", "")),
        ],
    );
    expect("gloo.solo.io/v1 Upstream", &[("degraded", "status: {statuses: {a: {state: 1}, b: {state: 2}}}")]);
    expect("cluster.x-k8s.io/v1beta2 Machine", &[("progressing", "status: {phase: Provisioned}")]);
}

#[test]
fn a_btp_operator_is_read_by_its_state() {
    expect(
        "operator.kyma-project.io/v1alpha1 BtpOperator",
        &[
            ("progressing", ""),
            ("healthy", &with("Ready=True", "state: Ready")),
            ("progressing", &with("Ready=False/ServiceInstancesAndBindingsNotCleaned", "state: Deleting")),
            ("degraded MissingSecret", &with("Ready=False/MissingSecret", "state: Warning")),
            ("degraded", &with("Ready=False/ChartInstallFailed", "state: Error")),
        ],
    );
}

#[test]
fn a_dapr_instance_fails_before_it_is_stale() {
    expect(
        "operator.dapr.io/v1alpha1 DaprInstance",
        &[
            ("healthy", &with("Ready=True Reconciled=True", "phase: Ready, observedGeneration: 2")),
            ("progressing", &with("Ready=True Reconciled=True", "phase: Ready, observedGeneration: 1")),
            ("progressing", &with("Ready=False/InProgress Reconciled=True", "phase: Ready, observedGeneration: 2")),
            ("degraded", &with("Ready=True Reconciled=False/Failure", "phase: Error, observedGeneration: 1")),
        ],
    );
}

#[test]
fn a_kubeblocks_configuration_needs_every_entry_finished() {
    let case = |entries: &str| {
        format!(
            "spec: {{configItemDetails: [{{name: a}}, {{name: b}}]}}, status: {{configurationStatus: [{{name: a, phase: Finished, updateRevision: '1'}}, {entries}]}}"
        )
    };
    expect(
        "apps.kubeblocks.io/v1alpha1 Configuration",
        &[
            ("healthy", &case("{name: b, phase: Finished}")),
            ("progressing b has no status", &case("")),
            ("progressing", &case("{name: b, phase: Running}")),
            ("degraded", &case("{name: b, phase: MergeFailed}")),
            ("degraded!", &case("{name: b, phase: FailedAndPause, updateRevision: '2'}")),
            ("degraded", &case("{name: b, phase: FailedAndPause, updateRevision: '1'}")),
            ("degraded no cluster", "status: {message: no cluster}"),
        ],
    );
}

#[test]
fn a_managed_resource_is_applied_healthy_and_rolled_out() {
    for (expected, conditions) in [
        ("healthy", "ResourcesApplied=True ResourcesHealthy=True ResourcesProgressing=False"),
        ("progressing", "ResourcesApplied=True ResourcesHealthy=True ResourcesProgressing=True"),
        ("progressing", "ResourcesApplied=Progressing ResourcesHealthy=True"),
        ("progressing", "ResourcesApplied=True ResourcesHealthy=Unknown"),
        ("degraded", "ResourcesApplied=True ResourcesHealthy=False"),
    ] {
        expect(
            "resources.gardener.cloud/v1alpha1 ManagedResource",
            &[(expected, &with(conditions, "observedGeneration: 2"))],
        );
    }
}

#[test]
fn a_sync_goes_by_ready_whatever_its_messages_say() {
    let case = |status: &str, reason: &str, generation: u8| {
        let words = "Deployment/error-pages: failed to migrate, waiting";
        let ready = format!("{{type: Ready, status: '{status}', reason: {reason}, message: '{words}'}}");
        format!(
            "status: {{observedGeneration: {generation}, state: 'succeeded, waiting', message: '{words}', conditions: [{ready}]}}"
        )
    };
    for kind in ["Sync", "SyncSet"] {
        expect(
            &format!("espalier.dev/v1alpha1 {kind}"),
            &[
                ("healthy", &case("True", "AwaitsPromotion", 2)),
                ("healthy", &case("True", "Skipped", 2)),
                ("progressing generation 2", &case("True", "ApplySucceeded", 1)),
                ("progressing", &case("Unknown", "DeploymentProgressing", 2)),
                ("progressing", &case("False", "DeletionsHeld", 2)),
                ("progressing", &case("False", "AwaitsRequest", 2)),
                ("progressing", &case("False", "Differs", 2)),
                ("degraded SourceFailed", &case("False", "SourceFailed", 2)),
                ("degraded", &case("False", "DeploymentUnhealthy", 2)),
                ("suspended", &format!("spec: {{suspend: true}}, {}", case("Unknown", "Skipped", 2))),
                ("suspended", &case("Unknown", "Skipped", 2).replace("succeeded, waiting", "succeeded, suspended")),
                ("progressing?", "spec: {}"),
            ],
        );
    }
}

#[test]
fn a_mysql_instance_must_have_done_the_action_in_its_spec() {
    let case = |status: &str| format!("spec: {{action: backup}}, status: {{{status}}}");
    expect(
        "flowercore.io/v1 MySqlInstanceCrd",
        &[
            ("healthy", &case("ready: 'True', lastAction: backup, lastActionStatus: Completed")),
            ("progressing", &case("ready: 'True', lastAction: provision, lastActionStatus: Completed")),
            ("progressing", &case("ready: 'False', lastAction: provision, lastActionStatus: Failed")),
            ("progressing retry 2", &case("ready: 'True', lastAction: backup, retryCount: 2, nextRetryAt: soon")),
            ("degraded", &case("ready: 'True', lastAction: backup, lastActionStatus: Failed")),
        ],
    );
}
