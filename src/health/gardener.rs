//! The two checks that Gardener's resource manager makes of a ManagedResource's objects.

use super::object::Object;
use super::one_line;
use crate::model::GroupKind;
use serde_json::Value;

pub const SKIP: &str = "resources.gardener.cloud/skip-health-check";

/// `Err` holds the finding.
type Check = Result<(), String>;

pub(super) fn is_skipped(object: Object) -> bool {
    object.annotation(SKIP) == Some("true")
}

/// Whether either check reads objects of this kind. Any other is healthy once it exists.
pub fn has_rules(kind: &GroupKind) -> bool {
    health_rule(kind).is_some()
}

/// Why the object is unhealthy, if it is.
pub fn unhealthy(object: &Value) -> Option<String> {
    let object = Object(object);
    let rule = health_rule(&object.group_kind()).filter(|_| is_checked(object))?;
    rule(object).err().map(|finding| one_line(&finding))
}

/// Why the object is still rolling out, if it is. `pods` are those that match a Deployment's `matchLabels`.
pub fn progressing(object: &Value, pods: Option<&[Value]>) -> Option<String> {
    let object = Some(Object(object)).filter(|object| is_checked(*object))?;
    let kind = object.group_kind();
    let check = match (kind.group.as_str(), kind.kind.as_str()) {
        ("apps", "Deployment") => deployment_rolled_out(object, pods),
        ("apps", "StatefulSet") => current(object).and(at_least(object, "updatedReplicas", object.replicas())),
        ("apps", "DaemonSet") => daemon_set_rolled_out(object),
        ("monitoring.coreos.com", "Prometheus" | "Alertmanager") => {
            true_for_generation(object, "Reconciled").and(at_least(object, "updatedReplicas", object.replicas()))
        }
        ("cert.gardener.cloud", "Certificate" | "Issuer") => current(object),
        _ => Ok(()),
    };
    check.err().map(|finding| one_line(&finding))
}

/// Whether the object is checked: it has not opted out, and has an API version that the rules are written for.
fn is_checked(object: Object) -> bool {
    let version = object.text("apiVersion");
    let is_known = version == "v1"
        || version.ends_with("/v1")
        || matches!(version, "apiextensions.k8s.io/v1beta1" | "cert.gardener.cloud/v1alpha1");
    is_known && !is_skipped(object)
}

fn health_rule(kind: &GroupKind) -> Option<fn(Object) -> Check> {
    Some(match (kind.group.as_str(), kind.kind.as_str()) {
        ("apps", "Deployment") => |it| {
            current(it)?;
            required(it, "Available")?;
            if_present(it, "Progressing", true).and(if_present(it, "ReplicaFailure", false))
        },
        ("apps", "StatefulSet") => |it| current(it).and(at_least(it, "readyReplicas", it.replicas())),
        ("apps", "DaemonSet") => daemon_set,
        ("apps", "ReplicaSet") | ("", "ReplicationController") => {
            |it| current(it).and(at_least(it, "readyReplicas", it.count("spec.replicas")))
        }
        ("", "Pod") => |it| one_of(it, "status.phase", &["Running", "Succeeded"]),
        ("batch", "Job") => |it| if_present(it, "Failed", false),
        ("", "Service") => |it| {
            let has_address = it.items("status.loadBalancer.ingress").next().is_some();
            ensure(has_address || !super::builtin::is_load_balancer(it), || "the load balancer has no address".into())
        },
        ("apiextensions.k8s.io", "CustomResourceDefinition") => |it| {
            required(it, "NamesAccepted").and(required(it, "Established")).and(if_present(it, "Terminating", false))
        },
        ("autoscaling.k8s.io", "VerticalPodAutoscaler") => |it| if_present(it, "ConfigUnsupported", false),
        ("monitoring.coreos.com", "Prometheus" | "Alertmanager") => {
            |it| true_for_generation(it, "Available").and(at_least(it, "availableReplicas", it.replicas()))
        }
        ("cert.gardener.cloud", "Certificate") => {
            |it| if_present(it, "Ready", true).and(one_of(it, "status.state", &["Ready"]))
        }
        ("cert.gardener.cloud", "Issuer") => |it| one_of(it, "status.state", &["Ready"]),
        _ => return None,
    })
}

fn ensure(holds: bool, finding: impl FnOnce() -> String) -> Check {
    if holds { Ok(()) } else { Err(finding()) }
}

fn current(object: Object) -> Check {
    let observed = object.count("status.observedGeneration");
    let generation = object.count("metadata.generation");
    ensure(observed >= generation, || format!("the observed generation is outdated ({observed}/{generation})"))
}

fn at_least(object: Object, field: &str, wanted: i64) -> Check {
    let count = Object(object.get("status")).count(field);
    ensure(count >= wanted, || format!("{field} is {count} of {wanted}"))
}

fn one_of(object: Object, path: &str, values: &[&str]) -> Check {
    let value = object.text(path);
    ensure(values.contains(&value), || format!("{path} is {value:?}, not {}", values.join(" or ")))
}

fn if_present(object: Object, name: &str, status: bool) -> Check {
    object.condition(name).map_or(Ok(()), |it| ensure(it.status == Some(status), || it.to_string()))
}

fn required(object: Object, name: &str) -> Check {
    ensure(object.condition(name).is_some(), || format!("the condition {name} is missing"))?;
    if_present(object, name, true)
}

fn true_for_generation(object: Object, name: &str) -> Check {
    required(object, name)?;
    let observed = object.condition(name).map_or(0, |it| it.fields.count("observedGeneration"));
    ensure(object.behind(observed).is_none(), || format!("the condition {name} is of the older generation {observed}"))
}

fn daemon_set(object: Object) -> Check {
    let desired = object.count("status.desiredNumberScheduled");
    let misplaced = object.count("status.numberMisscheduled");
    let unavailable = object.count("status.numberUnavailable");
    current(object)?;
    at_least(object, "currentNumberScheduled", desired)?;
    ensure(misplaced == 0, || format!("{misplaced} Pods are misscheduled"))?;
    let tolerated = if daemon_set_rolled_out(object).is_err() { max_unavailable(object, desired) } else { 0 };
    ensure(unavailable <= tolerated, || format!("{unavailable} of {desired} Pods are unavailable"))
}

fn max_unavailable(object: Object, desired: i64) -> i64 {
    const PATH: &str = "spec.updateStrategy.rollingUpdate.maxUnavailable";
    if object.text("spec.updateStrategy.type") != "RollingUpdate" {
        return 0;
    }
    let percent = object.text(PATH).strip_suffix('%').and_then(|percent| percent.parse::<i64>().ok());
    percent.map_or(object.count(PATH), |percent| desired.saturating_mul(percent) / 100)
}

fn daemon_set_rolled_out(object: Object) -> Check {
    current(object).and(at_least(object, "updatedNumberScheduled", object.count("status.desiredNumberScheduled")))
}

fn deployment_rolled_out(object: Object, pods: Option<&[Value]>) -> Check {
    current(object)?;
    required(object, "Progressing")?;
    if let Some(condition) = object.condition("Progressing") {
        ensure(condition.reason == "NewReplicaSetAvailable", || condition.to_string())?;
    }
    let Some(pods) = pods else { return Ok(()) };
    let count = pods.iter().filter(|pod| is_counted(Object(pod))).count();
    let wanted = object.replicas();
    ensure(i64::try_from(count) == Ok(wanted), || format!("it has {count} Pods and wants {wanted}"))
}

fn is_counted(pod: Object) -> bool {
    let reason = pod.text("status.reason");
    let is_gone = matches!(pod.text("status.phase"), "Succeeded" | "Failed")
        || pod.condition_is("DisruptionTarget", true).is_some()
        || pod.condition_is("Ready", false).is_some_and(|it| it.reason == "PodCompleted")
        || reason.starts_with("OutOf")
        || ["Evicted", "NodeAffinity", "NodeLost", "Preempting"].iter().any(|word| reason.contains(word));
    !is_gone
}
