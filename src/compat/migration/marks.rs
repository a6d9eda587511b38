//! The marks by which a document knows its objects: reading them, and giving them back.

use crate::api::sync::Sync;
use crate::model::document::{HELM, KUSTOMIZE};
use crate::model::ledger::{Entry, Outlasting};
use crate::model::live::Managed;
use crate::model::{Meta, ObjectId};
use crate::plan::deployers::{ARGO_INSTANCE, argo_application};
use crate::plan::marks::{MANAGED_BY, MANAGERS};
use crate::plan::takeover::is_our_apply;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::BTreeMap;

pub(super) const TRACKING_ID: &str = "argocd.argoproj.io/tracking-id";
const INSTALLATION_ID: &str = "argocd.argoproj.io/installation-id";
/// Argo CD's default label, and the one that its chart sets.
pub(super) const INSTANCE_LABELS: [&str; 2] = [ARGO_INSTANCE, "argocd.argoproj.io/instance"];

/// How a document has marked its objects, as far as its name does not tell. It is stored, so fields are only ever added.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Marks {
    manager: String,
    /// The Helm release, or the Application as a tracking id names it. Empty if Argo CD tracks by label alone.
    name: String,
    /// The Helm release's, or the Application's destination.
    namespace: String,
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    labels: BTreeMap<String, String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    installation: Option<String>,
}

/// Whether the object's marks or owners name the document.
pub fn is_applied_by(id: &ObjectId, live: &Meta, document: &ObjectId) -> bool {
    match document.kind.as_str() {
        "Application" => {
            let mut names = argo_application(id, live).into_iter().chain(live.label(INSTANCE_LABELS[1]));
            names.any(|name| is_called(document, name))
        }
        "ApplicationSet" => {
            let mut owners = live.owner_references.iter();
            id.namespace == document.namespace && owners.any(|it| it.kind == document.kind && it.name == document.name)
        }
        _ => flux_labels(document).iter().all(|(key, value)| live.labels.get(key) == Some(value)),
    }
}

/// Argo CD writes NAMESPACE_NAME for an Application outside its own namespace.
fn is_called(application: &ObjectId, name: &str) -> bool {
    name == application.name || name.split_once('_') == Some((&application.namespace, &application.name))
}

fn flux_labels(document: &ObjectId) -> BTreeMap<String, String> {
    let group = &document.group;
    [(format!("{group}/name"), document.name.clone()), (format!("{group}/namespace"), document.namespace.clone())]
        .into()
}

impl Marks {
    /// `objects` are the live ones of `sync`, which stands for the document.
    pub fn of(document: &ObjectId, sync: &Sync, objects: &[(ObjectId, Meta)]) -> Self {
        let managers = objects.iter().filter(|(id, _)| !id.is_crd()).flat_map(|(_, live)| &live.managed_fields);
        let managers: Vec<_> = managers.map(|it| it.manager.as_str()).collect();
        let manager = |tool: &str| {
            let mut own = MANAGERS.into_iter().filter(|it| it.starts_with(tool));
            own.find(|it| managers.contains(it)).map_or(format!("{tool}-controller"), String::from)
        };
        let namespace = sync.default_namespace().to_owned();
        match document.group.as_str() {
            KUSTOMIZE => Self { manager: manager("kustomize"), ..Self::default() },
            HELM => {
                let name = sync.spec.helm.as_ref().and_then(|helm| helm.release_name.clone()).unwrap_or_default();
                Self { manager: manager("helm"), name, namespace, ..Self::default() }
            }
            _ => Self { manager: manager("argocd"), namespace, ..Self::of_application(document, objects) },
        }
    }

    pub fn release_name(&self) -> &str {
        &self.name
    }

    /// See `ChartRecord::release_id`.
    pub fn release_id(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }

    /// How Argo CD tracks objects is a setting of the controller, so only the objects show it.
    fn of_application(document: &ObjectId, objects: &[(ObjectId, Meta)]) -> Self {
        let marked = objects.iter().filter(|(id, live)| !id.is_crd() && is_applied_by(id, live, document));
        let marked: Vec<_> = marked.map(|(_, live)| live).collect();
        let Some(first) = marked.first() else { return Self { name: document.name.clone(), ..Self::default() } };
        // A chart sets the same label, though seldom on every object.
        let label = |key: &str| {
            let value = first.label(key).filter(|value| is_called(document, value))?;
            marked.iter().all(|it| it.label(key) == Some(value)).then(|| (key.into(), value.into()))
        };
        let tracked = marked.iter().find_map(|it| Some(it.annotation(TRACKING_ID)?.split_once(':')?.0));
        Self {
            name: tracked.filter(|name| is_called(document, name)).unwrap_or_default().into(),
            labels: INSTANCE_LABELS.into_iter().filter_map(label).collect(),
            installation: first.annotation(INSTALLATION_ID).map(String::from),
            ..Self::default()
        }
    }

    /// A merge patch that marks the object as the document's, and hands espalier's fields to its controller. A field
    /// that espalier still managed would stay when it leaves Git, and Helm 4 would refuse to change it.
    pub fn patch(&self, document: &ObjectId, id: &ObjectId, entry: &Entry, live: &Meta) -> Value {
        let mut labels = BTreeMap::new();
        let mut annotations = BTreeMap::new();
        match document.group.as_str() {
            KUSTOMIZE => labels = flux_labels(document),
            HELM if entry.chart == Some(Outlasting::Crd) => labels = flux_labels(document),
            HELM => {
                labels = flux_labels(document);
                labels.insert(MANAGED_BY.into(), "Helm".into());
                annotations.insert("meta.helm.sh/release-name", self.name.clone());
                annotations.insert("meta.helm.sh/release-namespace", self.namespace.clone());
            }
            // Argo CD marks no CRD.
            _ if id.is_crd() => {}
            _ => {
                labels.extend(self.labels.clone().into_iter().filter(|(key, _)| INSTANCE_LABELS.contains(&&**key)));
                let namespace = if id.namespace.is_empty() { &self.namespace } else { &id.namespace };
                let tracking = format!("{}:{}/{}:{namespace}/{}", self.name, id.group, id.kind, id.name);
                annotations.extend((!self.name.is_empty()).then_some((TRACKING_ID, tracking)));
                annotations.extend(self.installation.clone().map(|it| (INSTALLATION_ID, it)));
            }
        }
        let mut metadata =
            json!({"resourceVersion": live.resource_version, "labels": labels, "annotations": annotations});
        let is_theirs =
            |it: &Managed| it.manager == self.manager && it.operation == "Apply" && it.subresource.is_empty();
        if MANAGERS.contains(&self.manager.as_str()) && !live.managed_fields.iter().any(is_theirs) {
            let handed = |it: &Managed| match is_our_apply(it) {
                true => json!(Managed { manager: self.manager.clone(), ..it.clone() }),
                false => json!(it),
            };
            metadata["managedFields"] = live.managed_fields.iter().map(handed).collect();
        }
        json!({"metadata": metadata})
    }
}
