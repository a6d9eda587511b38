//! What is known of kinds without asking a server.

use crate::model::{ApiResource, GroupKind, ObjectId};
use serde_json::{Value, json};

const CLUSTER_SCOPED: &[(&str, &[&str])] = &[
    ("", &["Namespace", "Node", "PersistentVolume"]),
    ("apiextensions.k8s.io", &["CustomResourceDefinition"]),
    ("apiregistration.k8s.io", &["APIService"]),
    ("certificates.k8s.io", &["CertificateSigningRequest", "ClusterTrustBundle"]),
    ("flowcontrol.apiserver.k8s.io", &["FlowSchema", "PriorityLevelConfiguration"]),
    ("networking.k8s.io", &["IngressClass", "IPAddress", "ServiceCIDR"]),
    ("node.k8s.io", &["RuntimeClass"]),
    ("rbac.authorization.k8s.io", &["ClusterRole", "ClusterRoleBinding"]),
    ("resource.k8s.io", &["DeviceClass", "ResourceSlice"]),
    ("scheduling.k8s.io", &["PriorityClass"]),
    ("storage.k8s.io", &["CSIDriver", "CSINode", "StorageClass", "VolumeAttachment", "VolumeAttributesClass"]),
];

pub const ADMISSION: &str = "admissionregistration.k8s.io";
pub const RBAC: &str = "rbac.authorization.k8s.io";

pub fn is_built_in_cluster_scoped(kind: &GroupKind) -> bool {
    kind.group == ADMISSION
        || CLUSTER_SCOPED.iter().any(|(group, kinds)| kind.group == *group && kinds.contains(&kind.kind.as_str()))
}

/// Whether the group can only be Kubernetes' own, and so will not appear later.
pub fn is_built_in_group(group: &str) -> bool {
    !group.contains('.') || group == ADMISSION || CLUSTER_SCOPED.iter().any(|(known, _)| *known == group)
}

/// The resources that a CRD will serve.
pub fn defined_by(crd: &Value) -> impl Iterator<Item = ApiResource> {
    let spec = &crd["spec"];
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
    let served = spec["versions"].as_array().into_iter().flatten().filter(|version| version["served"] == true);
    served.map(move |version| ApiResource {
        group: text(&spec["group"]),
        version: text(&version["name"]),
        kind: text(&spec["names"]["kind"]),
        plural: text(&spec["names"]["plural"]),
        namespaced: spec["scope"] != "Cluster",
        has_status: version["subresources"]["status"].is_object(),
        stored: true,
        short_names: spec["names"]["shortNames"].as_array().into_iter().flatten().map(text).collect(),
    })
}

/// The CRD with the defaults and the status that it has once its kind is served. One without a kind stays as it is.
pub fn as_established(mut crd: Value) -> Value {
    let Some(kind) = crd["spec"]["names"]["kind"].as_str().map(String::from) else { return crd };
    let defaults = [
        ("/spec", "conversion", json!({"strategy": "None"})),
        ("/spec/names", "singular", kind.to_lowercase().into()),
        ("/spec/names", "listKind", format!("{kind}List").into()),
    ];
    for (parent, field, default) in defaults {
        if let Some(parent) = crd.pointer_mut(parent).and_then(Value::as_object_mut) {
            parent.entry(field).or_insert(default);
        }
    }
    let versions = crd["spec"]["versions"].as_array().into_iter().flatten();
    let stored: Vec<_> = versions.filter(|it| it["storage"] == true).map(|it| &it["name"]).collect();
    let conditions = ["NamesAccepted", "Established"].map(|name| json!({"type": name, "status": "True"}));
    crd["status"] = json!({"acceptedNames": crd["spec"]["names"], "conditions": conditions, "storedVersions": stored});
    crd
}

/// `id` and the identities that count as the same object. Lists that share a member are joined.
pub fn equivalents(id: &ObjectId, lists: &[Vec<GroupKind>]) -> Vec<ObjectId> {
    let moved_to = match id.kind.as_str() {
        "Deployment" | "DaemonSet" | "ReplicaSet" | "StatefulSet" => Some("apps"),
        "Ingress" | "NetworkPolicy" => Some("networking.k8s.io"),
        _ => None,
    };
    let built_in = moved_to.map(|group| vec![GroupKind::new("extensions", &id.kind), GroupKind::new(group, &id.kind)]);
    let mut kinds = vec![id.group_kind()];
    let mut next = 0;
    while let Some(kind) = kinds.get(next).cloned() {
        for member in lists.iter().chain(&built_in).filter(|list| list.contains(&kind)).flatten() {
            if !kinds.contains(member) {
                kinds.push(member.clone());
            }
        }
        next += 1;
    }
    kinds.into_iter().map(|GroupKind { group, kind }| ObjectId { group, kind, ..id.clone() }).collect()
}
