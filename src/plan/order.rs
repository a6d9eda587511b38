//! The order of writes: by wave, then by `depends-on`, then by kind. Deletions run in reverse.

use super::Desired;
use super::kinds::{self, ADMISSION, RBAC};
use crate::model::error::first_few;
use crate::model::{Code, Meta, ObjectId, SyncError};
use std::collections::HashMap;
use std::sync::Arc;

const DEPENDS_ON: &str = "config.kubernetes.io/depends-on";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    Namespace,
    Definition,
    Configuration,
    Binding,
    Workload,
    Custom,
    /// Last, because webhooks and APIServices would block the writes that bring up their own backends.
    Admission,
}

pub fn rank(id: &ObjectId) -> Rank {
    match (id.group.as_str(), id.kind.as_str()) {
        _ if id.is_namespace() => Rank::Namespace,
        _ if id.is_crd() => Rank::Definition,
        (ADMISSION | "apiregistration.k8s.io", _) => Rank::Admission,
        (RBAC, "RoleBinding" | "ClusterRoleBinding") | ("", "Service") => Rank::Binding,
        ("", "Pod" | "ReplicationController") | ("apps" | "batch" | "autoscaling", _) | (_, "Ingress") => {
            Rank::Workload
        }
        (group, _) if kinds::is_built_in_group(group) => Rank::Configuration,
        _ => Rank::Custom,
    }
}

/// A kind's place in the order in which Helm installs. Kinds that it does not know come last.
pub fn helm_rank(kind: &str) -> usize {
    const ORDER: &str = "PriorityClass Namespace NetworkPolicy ResourceQuota LimitRange PodDisruptionBudget \
        ServiceAccount Secret ConfigMap StorageClass PersistentVolume PersistentVolumeClaim CustomResourceDefinition \
        ClusterRole ClusterRoleBinding Role RoleBinding Service DaemonSet Pod ReplicationController ReplicaSet \
        Deployment HorizontalPodAutoscaler StatefulSet Job CronJob IngressClass Ingress APIService \
        MutatingWebhookConfiguration ValidatingWebhookConfiguration";
    ORDER.split(' ').position(|known| known == kind).unwrap_or(usize::MAX)
}

/// Whether the object is a Namespace or CRD that is written first, because its manifest does not ask to wait.
pub fn is_prerequisite(desired: &Desired) -> bool {
    rank(&desired.id) <= Rank::Definition && desired.wave <= 0 && desired.depends_on.is_empty()
}

pub fn wave(meta: &Meta) -> Result<i32, String> {
    if let Some(wave) = meta.annotation("espalier.dev/wave") {
        return wave.trim().parse().map_err(|_| "espalier.dev/wave must be a whole number, in quotes".into());
    }
    // Argo CD reads an unparsable wave as absent.
    let parsed = |key| meta.annotation(key)?.trim().parse().ok();
    Ok(parsed("argocd.argoproj.io/sync-wave").or_else(|| parsed("helm.sh/hook-weight")).unwrap_or(0))
}

pub fn depends_on(meta: &Meta) -> Result<Vec<ObjectId>, String> {
    let references = meta.annotation(DEPENDS_ON).unwrap_or_default().split(',').map(str::trim);
    let parse = |reference: &str| match reference.split('/').collect::<Vec<_>>()[..] {
        [group, "namespaces", namespace, kind, name] => Ok(ObjectId::new(group, kind, namespace, name)),
        [group, kind, name] => Ok(ObjectId::new(group, kind, "", name)),
        _ => Err(format!(
            "{reference:?} in {DEPENDS_ON} must be GROUP/namespaces/NAMESPACE/KIND/NAME or GROUP/KIND/NAME"
        )),
    };
    references.filter(|reference| !reference.is_empty()).map(parse).collect()
}

/// Objects of one level wait for those of the levels before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Level {
    pub wave: i32,
    /// The length of the longest chain of `depends-on` within the wave.
    pub depth: u32,
}

pub struct Node<'a> {
    pub id: &'a ObjectId,
    pub wave: i32,
    pub depends_on: &'a [ObjectId],
}

/// The level of each node, and the nodes that are in or behind a cycle.
pub fn levels(nodes: &[Node<'_>]) -> (Vec<Level>, Vec<usize>) {
    let mut levels: Vec<_> = nodes.iter().map(|node| Level { wave: node.wave, depth: 0 }).collect();
    if nodes.iter().all(|node| node.depends_on.is_empty()) {
        return (levels, Vec::new());
    }
    let index: HashMap<_, _> = nodes.iter().enumerate().map(|(at, node)| (node.id, at)).collect();
    let mut dependants = vec![Vec::new(); nodes.len()];
    let mut unmet = vec![0; nodes.len()];
    for (at, node) in nodes.iter().enumerate() {
        for &needed in node.depends_on.iter().filter_map(|id| index.get(id)) {
            dependants[needed].push(at);
            unmet[at] += 1;
        }
    }
    let mut ready: Vec<_> = (0..nodes.len()).filter(|&at| unmet[at] == 0).collect();
    while let Some(done) = ready.pop() {
        for &at in &dependants[done] {
            levels[at] = levels[at].max(Level { depth: levels[done].depth + 1, ..levels[done] });
            unmet[at] -= 1;
            ready.extend((unmet[at] == 0).then_some(at));
        }
    }
    (levels, (0..nodes.len()).filter(|&at| unmet[at] > 0).collect())
}

pub fn levels_of<'a>(objects: impl Iterator<Item = &'a Desired>) -> (Vec<Level>, Vec<usize>) {
    levels(&objects.map(|it| Node { id: &it.id, wave: it.wave, depends_on: &it.depends_on }).collect::<Vec<_>>())
}

pub fn check(objects: &[Arc<Desired>]) -> Result<(), SyncError> {
    let (_, stuck) = levels_of(objects.iter().map(Arc::as_ref));
    let named = stuck.iter().map(|&at| format!("{} ({})", objects[at].id, objects[at].source));
    match stuck.is_empty() {
        true => Ok(()),
        false => Err(SyncError::new(Code::Manifest, format!("{DEPENDS_ON} has a cycle among {}", first_few(named, 6)))),
    }
}
