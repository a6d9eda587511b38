//! Verdicts on PersistentVolumeClaims, which depend on when their StorageClass binds a volume.

use super::object::Object;
use super::{degraded, healthy, progressing};
use crate::model::Verdict;
use serde_json::Value;

const SELECTED_NODE: &str = "volume.kubernetes.io/selected-node";
/// The volume controller sets one of these once it wants a volume provisioned.
const PROVISIONERS: [&str; 2] =
    ["volume.kubernetes.io/storage-provisioner", "volume.beta.kubernetes.io/storage-provisioner"];
const DEFAULT_MARKS: [&str; 2] =
    ["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"];

/// What is known of a cluster's StorageClasses.
#[derive(Clone, Debug, Default)]
pub enum StorageClasses {
    #[default]
    Unread,
    Forbidden,
    Listed(Vec<StorageClass>),
}

#[derive(Clone, Debug)]
pub struct StorageClass {
    name: String,
    waits_for_consumer: bool,
    /// When it was created, if it is marked as a default. Of several defaults, Kubernetes takes the newest.
    default_since: Option<String>,
}

impl StorageClass {
    pub fn of(class: &Value) -> Self {
        let class = Object(class);
        let is_default = DEFAULT_MARKS.iter().any(|name| class.annotation(name) == Some("true"));
        Self {
            name: class.text("metadata.name").into(),
            waits_for_consumer: class.text("volumeBindingMode") == "WaitForFirstConsumer",
            default_since: is_default.then(|| class.text("metadata.creationTimestamp").into()),
        }
    }
}

pub fn claim(claim: Object, classes: &StorageClasses) -> Verdict {
    match claim.text("status.phase") {
        "Bound" => healthy("the claim is bound"),
        "Lost" => degraded("the claim has lost its volume"),
        _ => unclaimed(claim, classes).unwrap_or_else(|| progressing("the claim is not bound")),
    }
}

/// The verdict on a claim that nothing has begun to bind, if its StorageClass explains why.
fn unclaimed(claim: Object, classes: &StorageClasses) -> Option<Verdict> {
    if !claim.text("spec.volumeName").is_empty() || claim.annotation(SELECTED_NODE).is_some() {
        return None;
    }
    // An empty name asks for a volume of no class, and an absent one for the default class.
    let name =
        claim.annotation("volume.beta.kubernetes.io/storage-class").or(claim.get("spec.storageClassName").as_str());
    let class = match (classes, name) {
        (StorageClasses::Unread, _) | (StorageClasses::Forbidden, None) | (_, Some("")) => return None,
        (StorageClasses::Forbidden, Some(name)) => {
            let is_provisioning = PROVISIONERS.iter().any(|name| claim.annotation(name).is_some());
            let reason = format!("the claim may be waiting for its first consumer; StorageClass {name} cannot be read");
            return (!is_provisioning).then(|| Verdict { awaits_status: true, ..progressing(reason) });
        }
        (StorageClasses::Listed(all), Some(name)) => match all.iter().find(|class| class.name == name) {
            Some(class) => class,
            None => return Some(progressing(format!("the claim is not bound, and there is no StorageClass {name}"))),
        },
        (StorageClasses::Listed(all), None) => {
            all.iter().filter(|class| class.default_since.is_some()).max_by_key(|class| &class.default_since)?
        }
    };
    class.waits_for_consumer.then(|| healthy("the claim waits for its first consumer"))
}
