use super::*;

const WIDGET: &str = "example.com/v1 Widget";

#[test]
fn conditions_of_either_polarity_are_read_with_their_reasons() {
    for (expected, conditions) in [
        ("healthy", "Ready=True Degraded=False Reconciling=False"),
        ("healthy", "Available=True Progressing=True/NewReplicaSetAvailable"),
        ("healthy", "Ready=True BackupAvailable=False/NotConfigured"),
        ("healthy", "Ready=False/Creating Ready=True"),
        ("healthy", "DashboardSynchronized=True"),
        ("progressing", "Available=True Progressing=True/ReplicaSetUpdated"),
        ("progressing", "Ready=True Reconciling=True"),
        ("progressing", "Ready=Unknown"),
        ("progressing", "Ready=False/WaitingForPodsReady"),
        ("progressing", "Ready=False/StatefulSetNotReady"),
        ("progressing", "NotReady=True/Creating"),
        ("degraded SecretNotFound", "Ready=False/SecretNotFound"),
        ("degraded", "Ready=True Synced=False/ReconcileError"),
        ("degraded", "Ready=True Degraded=True"),
        ("degraded", "Reconciling=True/ProgressingWithRetry Ready=False/BuildFailed"),
        ("degraded!", "Ready=False Stalled=True"),
        ("suspended", "Ready=False Paused=True"),
    ] {
        expect(WIDGET, &[(expected, &with(conditions, ""))]);
    }
}

#[test]
fn phases_flags_and_counts_are_read() {
    expect(
        WIDGET,
        &[
            ("healthy", "status: {phase: Running}"),
            ("healthy", "status: {state: UpToDate}"),
            ("healthy", "status: {ready: true}"),
            ("progressing", "status: {phase: ScalingUp}"),
            ("progressing", "status: {applicationState: {state: SUCCEEDING}}"),
            ("progressing", "status: {state: NOT_READY}"),
            ("degraded disk full", "status: {clusterStatus: UpdateFailed, message: disk full}"),
            ("degraded no quota", "status: {readyToUse: false, error: {message: no quota}}"),
            ("progressing 1 of 3", "spec: {replicas: 3}, status: {phase: Running, readyReplicas: 1}"),
            ("progressing updated", "spec: {replicas: 3}, status: {readyReplicas: 3, updatedReplicas: 1}"),
            ("healthy", "spec: {replicas: 3}, status: {readyReplicas: 3}"),
            ("suspended", "spec: {suspend: true}, status: {phase: Failed}"),
        ],
    );
    expect(
        "example.com/v1 Backup",
        &[("progressing", "status: {phase: Running}"), ("healthy", "status: {phase: Completed}")],
    );
}

#[test]
fn one_good_sign_does_not_outrank_a_contrary_one() {
    let contrary = [
        ("degraded", "Reconciled=True/ReconcileFailed", ""),
        ("degraded", "Synced=True/CompletedWithErrors", ""),
        ("degraded", "PodsHealthy=False", ""),
        ("degraded", "Progressing=True/UpgradeFailed", ""),
        ("progressing", "Deployed=True/Updating", ""),
        ("progressing", "Deployed=True/PartiallyAvailable", ""),
        ("progressing", "Synced=False", ""),
        ("progressing", "PodsHealthy=Unknown", ""),
        ("progressing", "WorkersReady=False/NotReady", ""),
        ("progressing", "OutOfSync=True", ""),
        ("progressing", "Promoted=Unknown/Progressing", ""),
        ("degraded", "", "components: {db: {conditions: [{type: Ready, status: 'False', reason: CrashLoopBackOff}]}}"),
        ("degraded", "", "zones: [{state: Ready, nodes: [{state: Ready}, {state: Failed}]}]"),
        ("degraded", "", "nodeConditions: [{type: DiskFailure, status: 'True'}]"),
        ("degraded", "", "lastOperation: {state: Failed}"),
        ("degraded", "", "proxy: {error: no route}"),
        ("degraded", "", "validationErrors: [no such zone]"),
        ("degraded", "", "message: failed to reach the database"),
        ("degraded", "", "reason: QuotaExceeded"),
        ("degraded", "", "failed: true"),
        ("progressing", "", "members: [{state: NotReady}]"),
        ("progressing", "", "infrastructureReady: false"),
        ("progressing", "", "upgradeInProgress: true"),
        ("progressing", "", "currentVersion: '1.1', targetVersion: '1.2'"),
        ("progressing", "", "lastAppliedGeneration: 1"),
        ("progressing", "", "replicas: 3, readyReplicas: 3, availableReplicas: 2"),
        ("progressing", "", "replicas: 4, desiredReplicas: 3, readyReplicas: 3, updatedReplicas: 3"),
        ("progressing", "", "desiredWorkers: 2, readyWorkers: 1"),
        ("progressing", "", "numberReady: 1, desiredNumberScheduled: 2"),
        ("progressing", "", "unavailableReplicas: 1"),
        ("progressing", "", "replicas: 2, updatedReplicas: 2"),
        ("progressing", "", "shards: {a: {size: 3, ready: 2}}"),
        ("progressing", "", "readyClusters: 1/2"),
        ("degraded", "", "failedNodes: [a]"),
        ("degraded", "", "total: 3, failed: 1"),
        ("progressing", "", "tablets: 2, readyTablets: 2, updatedTablets: 1"),
        ("progressing", "", "nodes: 2, readyNodes: 2, upgradedNodes: 1"),
        ("degraded", "", "hostHealth: {a: Healthy, b: NotFound}"),
        ("progressing", "", "db: {condition: {phase: NotReady}}"),
        ("degraded", "", "accepted: false"),
        ("degraded", "", "message: Decoding error"),
        ("degraded", "Halted=True/ParentMissing", ""),
        ("degraded", "Link=Error", ""),
        ("progressing", "", "pools: [{replicas: 2, readyReplicas: 2}, {replicas: 1}]"),
        ("progressing", "", "isRollingRestart: true"),
        ("degraded", "", "db: {conditions: [{type: Error, status: Unknown, message: invalid plan}]}"),
        ("degraded", "", "runningAgents: 2, failedAgents: 1"),
        ("progressing", "", "desiredWorkerReplicas: 2"),
        ("progressing", "", "desiredZones: 3, reconciledZones: 2"),
        ("progressing", "", "active: 1, succeeded: 2"),
        ("progressing", "RestartRequired=True", ""),
        ("progressing", "ScalingDown=True", ""),
        ("progressing", "Copy=True/CopyInProgress", ""),
        ("degraded", "", "problems: [no such sink]"),
        ("degraded", "", "redundancy: degraded"),
        ("progressing", "", "activity: Upgrading"),
        ("degraded", "", "stage: error"),
        ("degraded", "", "probes: [{verdict: Fail}]"),
        ("degraded", "", "link: {state: Offline}"),
        ("degraded", "", "members: [{ready: false, reason: CrashLoopBackOff}]"),
        ("degraded", "", "members: [{conditions: [{type: DiskFailing}]}]"),
        ("degraded", "", "message: 'sink a: cannot connect'"),
        ("degraded", "", "message: 'AccessDenied: ask the owner'"),
        ("degraded", "", "message: 'sink a: rpc error: code 5'"),
        ("progressing", "", "disks: {state: RebalanceRunning}"),
        ("progressing", "", "generations: {applied: 1}"),
        ("progressing", "", "lastReconcile: {generation: 1}"),
        ("progressing", "", "reports: [{id: a, observedGeneration: 1}]"),
    ];
    for (expected, condition, field) in contrary {
        for (good_condition, good_field) in [("Ready=True", ""), ("", "phase: Running,"), ("", "healthy: true,")] {
            let status = with(&format!("{good_condition} {condition}"), &format!("{good_field} {field}"));
            expect(WIDGET, &[(expected, &status)]);
        }
    }
    expect(
        WIDGET,
        &[("degraded", &with("Ready=True/Degraded", "")), ("progressing", &with("Ready=True/Upgrading", ""))],
    );
}

#[test]
fn what_an_object_can_do_without_is_no_contrary_sign() {
    for (conditions, field) in [
        ("Synced=True/FailoverConfigured Valid=True/NoErrorsFound Applied=True/TimeoutApplied", ""),
        ("Active=False BackupReady=False/Disabled UpgradeAvailable=False Deleting=False/NotDeleting", ""),
        ("Warning=True/InvalidField Connected=True/Watching", ""),
        ("Error=True Ready=True", ""),
        ("", "nodes: [{conditions: [{type: Replicating, status: 'False'}]}]"),
        ("Started=True CopyInSync=False/NoActiveCopy", "message: '3 passed, 0 failed'"),
        ("", "message: no error, memberStates: {a: Ready, b: Disabled, c: Paused}, updatedRecords: 1, records: 9"),
        ("Error=Unknown/Init", "pools: [{replicas: 2}, {replicas: 1}], isLeader: true, isRollingRestart: false"),
        ("HooksReady=True/NoHooksFound RestartRequired=False NoRestartNeeded=True ScalingActive=True", ""),
        ("", "retryOn: failed, logLevel: failed, lastRun: failed, rollout: rolling, active: false, desiredReplicas: 2"),
        ("", "ports: [{adminState: down}], findings: [{reason: InvalidLabel}], sinks: [{state: Streaming}]"),
        ("", "reports: [{id: a, observedGeneration: 1}, {id: b, observedGeneration: 2}], failedLogins: 4"),
        ("", "children: [{name: a, observedGeneration: 1}], workload: {observedGeneration: 1}"),
        ("LicenseValid=False/NotPresent", "phaseTransitions: [{phase: Pending}]"),
        ("RegistrationHealthy=Unknown/AwaitingReconciliation", ""),
        ("", "waitForDeployment: true, rollingRestart: true, unhealthyThreshold: 2, nodeTimeout: 30"),
        ("", "replicas: 2, currentReplicas: 0, readyReplicas: 2, currentVersion: '16.2', desiredVersion: '16'"),
        ("", "failed: 3, failures: 2, pendingWorkloads: 5, maxUnavailable: 1, lastFailureTime: noon, error: ''"),
        ("", "total: 256, available: 3, bytesTotal: 9, bytesAvailable: 1"),
        ("", "metrics: {enabled: false, ready: false}, tls: {state: NotConfigured}, appliedSpec: {state: Failed}"),
        ("", "children: [{kind: A, name: a, conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}]"),
    ] {
        expect(WIDGET, &[("healthy", &with(&format!("Ready=True {conditions}"), field))]);
    }
}

#[test]
fn a_run_is_healthy_at_its_end_and_not_before() {
    expect(
        "example.com/v1 TrainingJob",
        &[
            ("progressing?", &with("Created=True", "")),
            ("progressing", &with("Created=True Running=True/JobRunning", "")),
            ("progressing", &with("WorkersRunning=True", "")),
            ("progressing", &with("Validated=True Complete=False/SecondStep", "")),
            ("progressing", "status: {phase: ReadyToStart}"),
            ("progressing?", "status: {created: true}"),
            ("healthy", &with("Processing=True WorkersRunning=False", "stage: finished")),
            ("healthy", &with("Created=True Running=False Succeeded=True", "steps: [{phase: Failed}], failedPods: 1")),
        ],
    );
}

#[test]
fn a_request_for_a_run_is_a_run() {
    expect("example.com/v1 RestoreRequest", &[("progressing", "status: {phase: Running}")]);
    expect("example.com/v1 ShellSession", &[("healthy", "status: {phase: Running}")]);
}

#[test]
fn a_schedule_is_not_waited_for_while_one_of_its_runs_is_active() {
    let rest = "spec: {schedule: '@daily'}, status: {phase: Active, active: 1, succeeded: 7}";
    expect("example.com/v1 Backup", &[("healthy", rest)]);
}

#[test]
fn a_failure_is_told_from_work_in_hand() {
    let retrying =
        |message| format!("status: {{conditions: [{{type: Progressing, status: 'True', message: {message}}}]}}");
    expect(
        WIDGET,
        &[
            ("degraded", &retrying("error pulling the chart")),
            ("progressing", &retrying("pulling the chart")),
            ("degraded", &with("Healthy=False", "")),
            ("progressing", &with("Healthy=False Initialized=False", "")),
            ("degraded", &with("Ready=False/SelectorNotValid", "")),
            ("degraded", "status: {phase: Unavailable}"),
            ("degraded", &with("StoreFound=False/StoreNotAvailable", "")),
            ("healthy", &with("Synced=True PlanRunning=False/PlanFinished", "")),
            ("degraded", &with("Ready=False/Errored", "observedGeneration: 0")),
            ("progressing", &with("Ready=False/Errored", "observedGeneration: 1")),
            ("progressing", &with("Stalled=True", "observedGeneration: 0")),
        ],
    );
}

#[test]
fn a_lesser_good_sign_counts_unless_the_phase_cannot_be_read() {
    expect(
        WIDGET,
        &[
            ("healthy", "status: {active: true}"),
            ("progressing?", "status: {active: false}"),
            ("healthy", "status: {state: Open}"),
            ("healthy", &with("Reconciling=False Stalled=False", "observedGeneration: 2")),
            ("progressing?", &with("Reconciling=False Stalled=False", "")),
            ("progressing?", "status: {phase: PodsCreated}"),
            ("progressing?", &with("Validated=True", "phase: Seventh")),
            ("healthy", &with("Ready=True", "phase: Seventh")),
            ("healthy", "status: {store: {state: Ready}}"),
            ("progressing?", "status: {phase: Seventh, store: {state: Ready}}"),
        ],
    );
}

#[test]
fn a_run_is_known_by_its_shape_whatever_its_name() {
    expect(
        WIDGET,
        &[
            ("progressing Running", "status: {phase: Running, startTime: '2026-01-05T10:00:00Z'}"),
            ("progressing Running", "spec: {backoffLimit: 2}, status: {phase: Running}"),
            ("healthy", "status: {phase: Succeeded, startTime: '2026-01-05T10:00:00Z'}"),
            ("healthy", "spec: {replicas: 1}, status: {phase: Running, startTime: '2026-01-05T10:00:00Z'}"),
            ("healthy", &with("Ready=True", "phase: Running, startedAt: '2026-01-05T10:00:00Z'")),
            ("healthy", "spec: {schedule: '@daily', backoffLimit: 2}, status: {phase: Active}"),
            ("progressing 40%", "status: {phase: Running, progress: 40%}"),
            ("progressing 2/5", "status: {phase: Running, copyProgress: 2/5}"),
            ("healthy", "status: {phase: Running, progress: 100, inProgress: 3, syncProgress: 0/0}"),
            ("healthy", "status: {phase: Completed, progress: 4/5}"),
        ],
    );
    expect(
        "example.com/v1 LedgerDump",
        &[
            ("progressing?", "status: {phase: IndexCompleted}"),
            ("healthy", "status: {phase: DumpCompleted}"),
            ("progressing?", "status: {phase: Idle}"),
            ("progressing?", "status: {running: true}"),
            ("healthy", "status: {completed: true}"),
        ],
    );
}

#[test]
fn a_state_is_read_in_an_operators_own_words() {
    for (expected, phases) in [
        ("healthy", "Registered Standby RunningNormally FailedOver"),
        ("progressing", "RunningChecks ScaleOut UnSynced"),
        ("degraded", "UnAvailable UnHealthy Down TooManyShards NotReachable"),
        ("progressing?", "StoreInitialized"),
    ] {
        for phase in phases.split(' ') {
            expect(WIDGET, &[(expected, &format!("status: {{phase: {phase}}}"))]);
        }
    }
    expect(
        WIDGET,
        &[
            ("healthy", "status: {provisioned: true}"),
            ("healthy", &with("Ready=Succeeded", "")),
            ("healthy", &with("Degraded=False", "observedGeneration: 2")),
            ("progressing?", &with("Progressing=False", "observedGeneration: 2")),
            ("healthy", &with("MirrorStarted=True Replicating=True", "phase: Ready")),
            ("degraded", "status: {created: true, syncMessage: unable to reach the registry}"),
        ],
    );
}

#[test]
fn a_faint_sign_counts_only_where_there_is_no_other() {
    expect(
        WIDGET,
        &[
            ("healthy", "status: {message: OK}"),
            ("healthy", "status: {lastSyncTime: '2026-01-05T10:00:00Z'}"),
            ("progressing?", "status: {lastSyncAttemptTime: '2026-01-05T10:00:00Z', lastSyncTime: ''}"),
            ("progressing?", "status: {message: OK, phase: Seventh}"),
            ("progressing?", &with("Polled=False", "message: OK")),
            ("progressing", "status: {message: OK, ready: false}"),
        ],
    );
}

#[test]
fn an_error_that_only_asks_for_patience_is_progressing() {
    for (expected, reason, message) in [
        ("progressing", "ReconcileError", "the store is not ready"),
        ("degraded", "ReconcileError", "the store is not ready: access denied"),
        ("degraded", "InvalidSpec", "waiting for a change"),
        ("progressing", "Pending", "1 starting, 0 failed"),
        ("degraded", "Pending", "0 starting, 1 failed"),
    ] {
        let condition = json!({"type": "Ready", "status": "False", "reason": reason, "message": message});
        expect(WIDGET, &[(expected, &format!("status: {{conditions: [{condition}]}}"))]);
    }
}

#[test]
fn the_release_that_the_spec_names_must_be_the_one_that_runs() {
    for (expected, wanted) in [("progressing 4.2.0", "4.2.0"), ("healthy", "v4.1.7-slim"), ("healthy", "4.2")] {
        let rest = format!("spec: {{version: '{wanted}'}}, status: {{phase: Running, version: 4.1.7}}");
        expect(WIDGET, &[(expected, &rest)]);
    }
}

#[test]
fn a_status_of_an_earlier_generation_is_not_believed() {
    expect(
        WIDGET,
        &[
            ("progressing generation 2", &with("Ready=True", "observedGeneration: 1")),
            ("progressing", &with("Stalled=True", "observedGeneration: '1'")),
            ("progressing", "status: {conditions: [{type: Ready, status: 'True', observedGeneration: 1}]}"),
            ("progressing", "status: {conditions: [{type: Stalled, status: 'True', observedGeneration: 1}]}"),
            ("healthy", "status: {conditions: [{type: Ready, status: 'True', observedGeneration: 0}]}"),
            (
                "degraded",
                "status: {observedGeneration: 1, conditions: [{type: Ready, status: 'False', reason: Failed, observedGeneration: 2}]}",
            ),
        ],
    );
}

#[test]
fn the_parts_of_a_status_count_but_its_history_does_not() {
    let parent = |accepted, generation| {
        format!("{{conditions: [{{type: Accepted, status: '{accepted}', observedGeneration: {generation}}}]}}")
    };
    expect(
        WIDGET,
        &[
            ("degraded parents", &format!("status: {{parents: [{}, {}]}}", parent("True", 2), parent("False", 2))),
            ("healthy", &format!("status: {{parents: [{}, {}]}}", parent("True", 2), parent("False", 1))),
            ("progressing", &format!("status: {{parents: [{}]}}", parent("True", 1))),
            ("healthy", &with("Ready=True", "history: [{status: failed}], lastBackup: {state: Failed}")),
            ("healthy", &with("Ready=True", "lastBackupStatus: Failed")),
        ],
    );
}

#[test]
fn a_kind_that_stays_silent_cannot_hang_a_wait() {
    expect(WIDGET, &[("progressing?", ""), ("progressing? does not say", "status: {url: x}")]);
    expect("cert-manager.io/v1 Certificate", &[("progressing", "")]);
    expect("argoproj.io/v1alpha1 CronWorkflow", &[("healthy", ""), ("degraded", &with("SpecError=True", ""))]);
    let health = |head, has_status| HealthChecker::default().verdict(&object(head, ""), has_status).health;
    assert_eq!(health(WIDGET, Some(false)), Health::Healthy);
    assert_eq!(health(WIDGET, None), Health::Progressing);
    assert_eq!(health("monitoring.coreos.com/v1 ServiceMonitor", Some(true)), Health::Healthy);
    let refused = "status: {bindings: [{conditions: [{type: Accepted, status: 'False'}]}]}";
    expect("monitoring.coreos.com/v1 ServiceMonitor", &[("degraded", refused)]);
}

#[test]
fn a_crd_shows_whether_a_status_can_come() {
    for (expected, schema) in [
        (false, "properties: {spec: {}}"),
        (false, "properties: {status: {type: object}}"),
        (false, "properties: {status: {properties: {url: {type: string}}}}"),
        (true, "x-kubernetes-preserve-unknown-fields: true"),
        (true, "properties: {status: {x-kubernetes-preserve-unknown-fields: true}}"),
        (true, "properties: {status: {properties: {parents: {items: {properties: {conditions: {}}}}}}}"),
    ] {
        let crd =
            object("v1 Crd", &format!("spec: {{versions: [{{name: v1, schema: {{openAPIV3Schema: {{{schema}}}}}}}]}}"));
        assert_eq!(may_report(&crd, "v1"), expected, "{schema}");
    }
}
