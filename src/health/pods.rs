//! Verdicts on Pods, and what they say about the workload that owns them.

use super::object::{Object, detail};
use super::{degraded, failed, healthy, one_line, progressing};
use crate::model::{Time, Verdict};
use serde_json::Value;

pub fn pod(pod: Object) -> Verdict {
    let is_hook = ["argocd.argoproj.io/hook", "helm.sh/hook"].iter().any(|name| pod.annotation(name).is_some());
    let runs_to_completion = matches!(pod.text("spec.restartPolicy"), "Never" | "OnFailure")
        && (is_hook || pod.annotation("argocd.argoproj.io/ignore-restart-policy") != Some("true"));
    match (pod.text("status.phase"), container_fault(pod)) {
        ("Succeeded", _) => healthy("the Pod has succeeded"),
        ("Failed", fault) => failed(fault.unwrap_or_else(|| failure(pod))),
        // Retrying until it succeeds is what such a Pod is for.
        ("Running", Some(fault)) if pod.text("spec.restartPolicy") == "OnFailure" => progressing(fault),
        (_, Some(fault)) => degraded(fault),
        ("Running", None) if runs_to_completion => progressing("the Pod has not finished"),
        ("Running", None) if pod.condition_is("Ready", true).is_some() => healthy("the Pod is ready"),
        ("Running", None) => progressing(unready(pod).unwrap_or_else(|| "the Pod is not ready".into())),
        (_, None) => progressing(unschedulable(pod).unwrap_or_else(|| "the Pod has not started".into())),
    }
}

fn container_fault(pod: Object) -> Option<String> {
    pod.items("status.initContainerStatuses").chain(pod.items("status.containerStatuses")).find_map(|container| {
        let name = container.text("name");
        let exit = |state: &str| {
            let ended = Object(&container.get(state)["terminated"]);
            let code = ended.number("exitCode").filter(|code| *code != 0)?;
            Some(format!("exited with code {code}{}", detail(ended.text("reason"))))
        };
        match container.text("state.waiting.reason") {
            "" | "ContainerCreating" | "PodInitializing" => {
                exit("state").map(|exit| format!("container {name} {exit}"))
            }
            reason => {
                let cause = exit("lastState").filter(|_| reason == "CrashLoopBackOff");
                let cause = cause.as_deref().unwrap_or(container.text("state.waiting.message"));
                Some(format!("container {name} is in {reason}{}", detail(cause)))
            }
        }
    })
}

/// Whether a Job or Pod that has not ended runs nothing, and will not unless someone steps in.
pub fn cannot_start(hook: &Value, pods: &[Value], now: Time) -> bool {
    let is_older = |time: &str, seconds| time.parse::<Time>().is_ok_and(|time| (now - time).num_seconds() > seconds);
    let is_stuck = |pod: &Object| {
        let mut containers = pod.items("status.initContainerStatuses").chain(pod.items("status.containerStatuses"));
        // A missing volume shows only as a wait that does not end, as a slow image pull does at first.
        let is_overdue = pod.text("status.phase") == "Pending" && is_older(pod.text("metadata.creationTimestamp"), 120);
        containers.all(|container| container.get("state.running").is_null())
            && (is_overdue || container_fault(*pod).or_else(|| unschedulable(*pod)).is_some())
    };
    let hook = Object(hook);
    let pods = pods.iter().map(Object);
    let active: Vec<_> =
        pods.clone().filter(|pod| !matches!(pod.text("status.phase"), "Succeeded" | "Failed")).collect();
    if !active.is_empty() {
        return active.iter().all(is_stuck);
    }
    let has_run = pods.count() > 0 || ["status.active", "status.succeeded"].iter().any(|it| hook.number(it) > Some(0));
    !has_run && (*hook.get("spec.suspend") == true || is_older(hook.text("status.startTime"), 10))
}

fn failure(pod: Object) -> String {
    format!("the Pod has failed{}{}", detail(pod.text("status.reason")), detail(pod.text("status.message")))
}

fn unschedulable(pod: Object) -> Option<String> {
    let condition = pod.condition_is("PodScheduled", false)?;
    Some(format!("unschedulable ({}){}", condition.reason, detail(condition.message)))
}

fn unready(pod: Object) -> Option<String> {
    let condition = pod.condition_is("Ready", false).filter(|_| pod.text("status.phase") == "Running")?;
    Some(format!("running but not ready{}", detail(condition.message)))
}

/// The label selector of a workload's Pods. Never an empty one, which would select every Pod.
pub fn pod_selector(workload: &Value) -> Option<String> {
    let workload = Object(workload);
    let kind = workload.group_kind();
    let labels = match (kind.group.as_str(), kind.kind.as_str()) {
        ("apps", "Deployment" | "StatefulSet" | "DaemonSet" | "ReplicaSet") | ("batch", "Job") => {
            "spec.selector.matchLabels"
        }
        ("", "ReplicationController") => "spec.selector",
        _ => return None,
    };
    let equalities = workload.fields(labels).map(|(key, value)| Some(format!("{key}={}", value.as_str()?)));
    let expressions = workload.items("spec.selector.matchExpressions").map(|term| {
        let key = term.text("key");
        let values = term.items("values").filter_map(|value| value.0.as_str()).collect::<Vec<_>>().join(",");
        match term.text("operator") {
            "In" => Some(format!("{key} in ({values})")),
            "NotIn" => Some(format!("{key} notin ({values})")),
            "Exists" => Some(key.to_owned()),
            "DoesNotExist" => Some(format!("!{key}")),
            _ => None,
        }
    });
    let terms: Vec<_> = equalities.chain(expressions).collect::<Option<_>>()?;
    (!terms.is_empty()).then(|| terms.join(","))
}

/// The most relevant problem among a workload's Pods. The newest Pod comes first, as it belongs to the rollout.
pub fn pod_cause(pods: &[Value]) -> Option<String> {
    let mut pods: Vec<_> =
        pods.iter().map(Object).filter(|pod| pod.get("metadata.deletionTimestamp").is_null()).collect();
    pods.sort_by_key(|pod| std::cmp::Reverse(pod.text("metadata.creationTimestamp")));
    let first = |trouble: &dyn Fn(Object) -> Option<String>| {
        pods.iter().find_map(|pod| Some(one_line(&format!("Pod {}: {}", pod.text("metadata.name"), trouble(*pod)?))))
    };
    first(&|pod| container_fault(pod).or_else(|| unschedulable(pod)))
        .or_else(|| first(&unready))
        .or_else(|| first(&|pod| (pod.text("status.phase") == "Failed").then(|| failure(pod))))
}
