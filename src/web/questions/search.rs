//! One search for Syncs, objects, images and files. Pure.

use crate::model::report::Summary;
use crate::model::{ObjectId, ObjectReport, Owner, Position};
use crate::ops::reading::Reading;
use crate::web::glance::Glance;
use serde::{Deserialize, Serialize};

/// kubectl's short names of the built-in kinds, where they are not the start of the kind.
const SHORT_NAMES: [(&str, &str); 15] = [
    ("cj", "cronjob"),
    ("cm", "configmap"),
    ("crd", "customresourcedefinition"),
    ("ds", "daemonset"),
    ("hpa", "horizontalpodautoscaler"),
    ("netpol", "networkpolicy"),
    ("ns", "namespace"),
    ("pdb", "poddisruptionbudget"),
    ("pv", "persistentvolume"),
    ("pvc", "persistentvolumeclaim"),
    ("quota", "resourcequota"),
    ("sa", "serviceaccount"),
    ("sc", "storageclass"),
    ("sts", "statefulset"),
    ("svc", "service"),
];

/// Each word must be found, whatever its case.
pub struct Search(Vec<String>);

/// An object that was found.
#[derive(Serialize, Deserialize)]
pub struct Hit {
    pub owner: Owner,
    pub id: ObjectId,
    pub source: Position,
    pub images: Vec<String>,
    pub glance: Glance,
}

impl Search {
    pub fn new(text: &str) -> Self {
        Self(text.to_lowercase().split_whitespace().take(16).map(String::from).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn finds_sync(&self, Summary { owner, placement, revision, .. }: &Summary) -> bool {
        let labels = placement.labels.iter().map(|(key, value)| format!("{key}={value}"));
        let texts = [format!("{}/{owner}", owner.kind_name()), revision.id.clone()].into_iter().chain(labels);
        self.finds(
            owner.kind_name(),
            &owner.name,
            &texts.chain(placement.cluster.clone()).collect::<Vec<_>>().join("\n"),
        )
    }

    pub fn finds_object(&self, object: &ObjectReport, images: &[String]) -> bool {
        let ObjectReport { kind, namespace, name, source, .. } = object;
        self.is_empty()
            || self.finds(kind, name, &format!("{kind}/{namespace}/{name}\n{}\n{}", source.file, images.join("\n")))
    }

    /// The kind in `kind/name` may be cut short or plural, as in `deploy/web`.
    fn finds(&self, kind: &str, name: &str, text: &str) -> bool {
        let [kind, name, text] = [kind, name, text].map(str::to_lowercase);
        let is_kind = |word: &str| match SHORT_NAMES.iter().find(|(short, _)| *short == word) {
            Some((_, whole)) => kind == *whole,
            None => kind.starts_with(["ies", "es", "s"].iter().find_map(|end| word.strip_suffix(end)).unwrap_or(word)),
        };
        let is_named = |(word, part): (&str, &str)| is_kind(word) && name.contains(part);
        self.0.iter().all(|word| text.contains(word) || word.split_once('/').is_some_and(is_named))
    }

    /// The objects of a Sync that are found, each with its images.
    pub fn objects<'a>(&self, sync: &'a Reading) -> impl Iterator<Item = (&'a ObjectReport, &'a [String])> {
        let images = |object: &ObjectReport| {
            let entry = sync.ledger.as_ref().and_then(|ledger| ledger.entries.get(&object.id()));
            entry.map_or(&[][..], |entry| &entry.images)
        };
        sync.status
            .report
            .objects
            .iter()
            .map(move |it| (it, images(it)))
            .filter(|(it, images)| self.finds_object(it, images))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::Action;

    #[test]
    fn an_object_is_found_by_kind_and_name_by_image_and_by_file() {
        let source = Position { file: "apps/Shop/web.yaml".into(), line: 3 };
        let object =
            ObjectReport::new(&ObjectId::new("apps", "Deployment", "shop", "web"), "v1", &source, Action::Unchanged);
        let finds = |text| Search::new(text).finds_object(&object, &["registry.example/front:1.2".into()]);
        let found = [
            "Deployment/web",
            "deploy/we",
            "deployments/web",
            "deployment/shop/web",
            "front:1.2",
            "shop/web.yaml  WEB",
        ];
        assert!(found.into_iter().all(finds));
        assert!(!["service/web", "deploy/cart", "front:1.3", "web cart"].into_iter().any(finds));
        let is_found = |(text, kind)| Search::new(text).finds(kind, "web", "");
        let short = [("svc/web", "Service"), ("ingresses/w", "Ingress"), ("networkpolicies/", "NetworkPolicy")];
        assert!(short.into_iter().all(is_found) && !is_found(("svc/web", "ServiceAccount")));
    }
}
