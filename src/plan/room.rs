//! Finds the prune candidates to delete early, because a renamed object needs their port, quota or host name.

use super::Desired;
use super::prune::{PruneAction, PruneCandidate};
use crate::model::api_error::Excess;
use crate::model::{ApiError, ApiErrorKind};
use serde_json::Value;

const USUAL_NODE_PORTS: std::ops::RangeInclusive<u64> = 30000..=32767;
const ALLOCATED: [&str; 3] = ["clusterIP", "clusterIPs", "healthCheckNodePort"];

fn node_ports(spec: &Value) -> impl Iterator<Item = &Value> {
    spec["ports"].as_array().into_iter().flatten().filter_map(|port| port.get("nodePort"))
}

/// The node ports and addresses that a Service's spec has, or asks for.
fn allocations(spec: &Value) -> Vec<&Value> {
    let named = ALLOCATED.iter().filter_map(|field| spec.get(field));
    let single = named.flat_map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
    single.chain(node_ports(spec)).filter(|value| *value != "None").collect()
}

fn is_held(allocation: &Value, holders: &[&PruneCandidate]) -> bool {
    holders.iter().any(|it| allocations(&it.spec).contains(&allocation))
}

/// The Service without the node ports and addresses that `holders` have, or without any if `holders` is empty.
pub fn without_allocations(mut service: Value, holders: &[&PruneCandidate]) -> Value {
    let goes =
        |value: &Value| value != "None" && (holders.is_empty() || is_held(value.get(0).unwrap_or(value), holders));
    if let Some(Value::Object(spec)) = service.get_mut("spec") {
        spec.retain(|field, value| !(ALLOCATED.contains(&field.as_str()) && goes(value)));
        let ports = spec.get_mut("ports").and_then(Value::as_array_mut).into_iter().flatten();
        for port in ports.filter_map(Value::as_object_mut) {
            port.retain(|field, value| !(field == "nodePort" && goes(value)));
        }
    }
    service
}

/// Whether a dry run can validate every allocation that the Service requests and `holders` do not have. A dry run
/// checks that a node port is free, but not that it is in range, and it checks no address.
fn is_checkable(spec: &Value, holders: &[&PruneCandidate]) -> bool {
    allocations(spec)
        .into_iter()
        .all(|it| is_held(it, holders) || it.as_u64().is_some_and(|it| USUAL_NODE_PORTS.contains(&it)))
}

/// Whether the Services fit every quota on node ports and load balancers once `holders` are gone. The server names only
/// the first quota that is exceeded. If the `quotas` cannot be read, the Services must take no more than is freed.
fn services_fit(services: &[&Desired], holders: &[&PruneCandidate], quotas: Option<&[Value]>) -> bool {
    let specs: Vec<_> = services.iter().map(|service| service.value()["spec"].take()).collect();
    let node_ports = |spec: &Value| {
        let has_them = spec["type"] == "NodePort" || spec["type"] == "LoadBalancer";
        spec["ports"]
            .as_array()
            .filter(|_| has_them && spec["allocateLoadBalancerNodePorts"] != false)
            .map_or(0, Vec::len)
    };
    let needs = [
        ("services.loadbalancers", specs.iter().filter(|spec| spec["type"] == "LoadBalancer").count()),
        ("services.nodeports", specs.iter().map(node_ports).sum()),
    ];
    needs.into_iter().all(|(resource, needed)| {
        let more = needed.saturating_sub(holders.iter().map(|it| usage(it, resource)).sum());
        let has_room = |quota: &Value| {
            let amount = |side: &str| quota["status"][side][resource].as_str()?.parse::<usize>().ok();
            quota["spec"]["hard"][resource].is_null()
                || amount("used").zip(amount("hard")).is_some_and(|(used, hard)| used.saturating_add(more) <= hard)
        };
        more == 0 || quotas.is_some_and(|quotas| quotas.iter().all(has_room))
    })
}

/// How much of a quota's resource the object takes. Only quotas on numbers of objects are understood.
fn usage(candidate: &PruneCandidate, resource: &str) -> usize {
    let counted = resource.strip_prefix("count/").and_then(|it| it.split('.').next()).unwrap_or(resource);
    match resource {
        "services.loadbalancers" => usize::from(candidate.spec["type"] == "LoadBalancer"),
        "services.nodeports" => node_ports(&candidate.spec).count(),
        _ => usize::from(candidate.resource.as_ref().is_some_and(|it| it.plural == counted)),
    }
}

/// The indices of the candidates that must be deleted before `desired` can be accepted. `rivals` are the objects of
/// its kind and namespace that are over a quota: the old ones go early only if that makes room for all of them.
pub fn holders(
    desired: &Desired,
    refusal: &ApiError,
    rivals: &[&Desired],
    candidates: &[PruneCandidate],
) -> Vec<usize> {
    let manifest = if desired.id.is("", "Service") { desired.value() } else { Value::Null };
    let wanted = allocations(&manifest["spec"]);
    let holds = |it: &PruneCandidate| match refusal.why {
        ApiErrorKind::Allocated => allocations(&it.spec).iter().any(|value| wanted.contains(value)),
        ApiErrorKind::OverQuota => {
            it.id.namespace == desired.id.namespace && refusal.excess.iter().any(|over| usage(it, &over.resource) > 0)
        }
        // An ingress controller's webhook names the Ingress that has the host.
        ApiErrorKind::Forbidden | ApiErrorKind::Invalid => {
            let mut words = refusal.message.split(|c: char| !c.is_ascii_alphanumeric() && !"-./".contains(c));
            words.any(|word| word.trim_end_matches('.').split_once('/') == Some((&it.id.namespace, &it.id.name)))
        }
        _ => false,
    };
    // Claims and volumes are never deleted before the rest of the commit is known to be applied.
    let may_go = |it: &PruneCandidate| {
        matches!(it.action, PruneAction::Delete(_) | PruneAction::Terminating) && !it.id.is_storage()
    };
    let is_holder = |it: &PruneCandidate| may_go(it) && it.id.is(&desired.id.group, &desired.id.kind) && holds(it);
    let holders: Vec<_> = (0..candidates.len()).filter(|&at| is_holder(&candidates[at])).collect();
    let is_cured = |Excess { resource, amounts }: &Excess| {
        let freed: usize = holders.iter().map(|&at| usage(&candidates[at], resource)).sum();
        amounts.is_some_and(|[requested, used, limit]| {
            used.saturating_add(requested.saturating_mul(rivals.len())) <= limit.saturating_add(freed)
        })
    };
    let going = holders.iter().map(|&at| &candidates[at]).collect::<Vec<_>>();
    let fits =
        manifest.is_null() || refusal.excess.is_empty() || services_fit(rivals, &going, refusal.quotas.as_deref());
    if fits && is_checkable(&manifest["spec"], &going) && refusal.excess.iter().all(is_cured) {
        holders
    } else {
        Vec::new()
    }
}

/// Those of the refused objects that are over a quota, and of the kind and namespace of `desired`.
pub fn rivals<'a>(desired: &Desired, refused: impl Iterator<Item = (&'a Desired, &'a ApiError)>) -> Vec<&'a Desired> {
    let is_alike = |other: &Desired| {
        other.id.is(&desired.id.group, &desired.id.kind) && other.id.namespace == desired.id.namespace
    };
    refused
        .filter(|(other, refusal)| refusal.why == ApiErrorKind::OverQuota && is_alike(other))
        .map(|it| it.0)
        .collect()
}
