//! The health of a live object, as an operation sees it.

use super::operation::OperationContext;
use crate::cluster::{Query, locked};
use crate::health::{StorageClass, StorageClasses, may_report, pod_cause, with_messages};
use crate::model::owner::SYNC_LABEL;
use crate::model::{ApiErrorKind, ApiResource, Health, Live, Meta, ObjectId, Owner, Redactor, Verdict};
use crate::plan::step::LiveState;
use crate::plan::{Desired, deployers, fingerprint};
use chrono::Utc;
use serde_json::Value;
use std::borrow::Cow;
use std::sync::Arc;
use std::time::Duration;

/// How long a custom resource may be without a status before its health is `unknown`.
pub const STATUS_GRACE: Duration = Duration::from_secs(6);
/// The volume controller marks a claim for provisioning at once, unless the claim waits for a consumer.
const CLAIM_GRACE: Duration = Duration::from_secs(2);
const HIDDEN: &str = "(message hidden, because it may contain Secret data)";

impl OperationContext<'_> {
    pub fn verdict(&self, live: &Live, resource: &ApiResource) -> Verdict {
        self.verdict_of(&self.judged_value(live), live, resource)
    }

    /// Only a user's own rule might read who manages which field.
    fn judged_value(&self, live: &Live) -> Value {
        if self.ctx.policy.health_rules.is_empty() { live.value_without_field_sets() } else { live.value() }
    }

    fn verdict_of(&self, object: &Value, live: &Live, resource: &ApiResource) -> Verdict {
        let id = live.metadata.id(resource);
        if let Some(verdict) = self.circular(&id, object) {
            return verdict;
        }
        let classes = locked(&self.ctx.cache.storage_classes).clone();
        let check = |object: &Value| self.health_checker.verdict_with(object, Some(resource.has_status), &classes);
        let mut verdict = check(object);
        let redactor = self.secret_values();
        // Messages are masked before they are shortened, which could cut a value in two.
        if let Some(masked) = self.with_masked_messages(&id, object, &redactor) {
            verdict.reason = check(&masked).reason;
        }
        verdict.reason = redactor.mask(&verdict.reason);
        let age = live.metadata.creation_timestamp.and_then(|created| (Utc::now() - created).to_std().ok());
        if age > Some(grace(&id)) { after_grace(&id, verdict) } else { verdict }
    }

    /// What the Pods of the workload `id` say about why it is stuck, with secret values masked.
    pub fn cause(&self, id: &ObjectId, pods: Vec<Value>) -> Option<String> {
        let redactor = self.secret_values();
        let masked = pods.into_iter().map(|pod| self.with_masked_messages(id, &pod, &redactor).unwrap_or(pod));
        pod_cause(&masked.collect::<Vec<_>>()).map(|cause| redactor.mask(&cause))
    }

    /// The secret values of this operation's render, or else the cached ones.
    fn secret_values(&self) -> Cow<'_, Redactor> {
        match self.redactor.is_empty() {
            false => Cow::Borrowed(&self.redactor),
            true => Cow::Owned(self.ctx.cache.redactor()),
        }
    }

    /// Masks the object's messages. If nothing was rendered the secret values are unknown, so messages are hidden.
    fn with_masked_messages(&self, id: &ObjectId, object: &Value, redactor: &Redactor) -> Option<Value> {
        if !redactor.is_empty() {
            return with_messages(object, &|message| redactor.mask(message));
        }
        let holds_secret = self.ctx.cache.ledger()?.ledger.entries.get(id)?.conceals;
        holds_secret.then(|| with_messages(object, &|_| HIDDEN.into()))?
    }

    /// Returns a verdict for a resource whose status waits for this owner, since waiting for it would deadlock.
    fn circular(&self, id: &ObjectId, object: &Value) -> Option<Verdict> {
        let Owner { namespace, name, .. } = &self.ctx.policy.owner;
        let kind = self.ctx.policy.owner.kind_name();
        let is_same_kind = id.kind == kind && matches!(&*id.group, "espalier.dev" | "resources.gardener.cloud");
        if !is_same_kind || self.ctx.state_cluster.address() != self.ctx.target.address() {
            return None;
        }
        if (&id.namespace, &id.name) == (namespace, name) {
            return Some(Verdict::new(Health::Healthy, format!("it is this {kind} itself")));
        }
        let names_owner = |other: &Value| {
            other["name"] == **name && other["namespace"].as_str().unwrap_or(&id.namespace) == namespace
        };
        let is_dependant = object["spec"]["dependsOn"].as_array()?.iter().any(names_owner);
        is_dependant.then(|| Verdict::new(Health::Unknown, "it depends on this Sync, so it is not waited for"))
    }

    /// Summarizes a live object. Without `whole`, only an object that needs no health check gets a verdict.
    pub fn live_state(&self, desired: &Desired, meta: &Meta, whole: Option<&Live>) -> LiveState {
        let verdict = match whole.filter(|_| desired.has_health_check || meta.is_terminating()) {
            Some(live) => {
                let object = self.judged_value(live);
                let mut verdict = self.verdict_of(&object, live, &desired.resource);
                if verdict.setback.is_none() && !verdict.is_settled() {
                    verdict.setback = self.health_checker.earlier_setback(object);
                }
                Some(verdict)
            }
            None => (!desired.has_health_check).then(|| Verdict::new(Health::Healthy, "")),
        };
        LiveState {
            uid: meta.uid.clone(),
            resource_version: meta.resource_version.clone(),
            fingerprint: Some(fingerprint::of(meta, &desired.resource, &self.ctx.policy)),
            is_ours: deployers::is_ours(meta, &self.ctx.policy),
            is_labelled: meta.label(SYNC_LABEL).is_some(),
            autoscaled: None,
            verdict,
        }
    }

    /// Reads the StorageClasses before a pass judges its claims, unless each claim is known to be settled.
    pub async fn prepare_for_claims(&self, objects: &[Arc<Desired>]) {
        let is_settled = |desired| {
            self.ctx.cache.get_if_unchanged(desired).and_then(|it| it.verdict).is_some_and(|it| it.is_settled())
        };
        if objects.iter().any(|desired| is_claim(&desired.id) && !is_settled(desired)) {
            // One that is recalled has no body, and is in the cluster already.
            let declared =
                objects.iter().filter(|it| it.id.is("storage.k8s.io", "StorageClass") && !it.body.is_empty());
            self.read_storage_classes(declared.map(|desired| StorageClass::of(&desired.value())).collect()).await;
        }
    }

    /// Caches the StorageClasses, plus the `declared` ones about to be applied. A transient error keeps the old list.
    pub async fn read_storage_classes(&self, declared: Vec<StorageClass>) {
        let known = ApiResource::known("storage.k8s.io", "v1", "StorageClass", "storageclasses");
        let resource = ApiResource { namespaced: false, ..known };
        let query = Query::default();
        let listed = self.cluster.list_as(&resource, &query, |class: Live| Some(StorageClass::of(&class.value())));
        let classes = match listed.await {
            Ok((listed, _)) => StorageClasses::Listed([declared, listed].concat()),
            Err(refusal) if refusal.why == ApiErrorKind::Forbidden => StorageClasses::Forbidden,
            Err(_) => return,
        };
        *locked(&self.ctx.cache.storage_classes) = Arc::new(classes);
    }

    /// True if the kind's CRD leaves no room for a status that says anything about health.
    pub async fn never_reports(&self, resource: &ApiResource) -> bool {
        let name = format!("{}.{}", resource.plural, resource.group);
        let crd = self.cluster.get::<Live>(&ApiResource::crds(), "", &name).await;
        crd.ok().flatten().is_some_and(|crd| !may_report(&crd.value(), &resource.version))
    }
}

pub fn is_claim(id: &ObjectId) -> bool {
    id.is("", "PersistentVolumeClaim")
}

/// How long an object's controller gets to show that it exists.
pub fn grace(id: &ObjectId) -> Duration {
    if is_claim(id) { CLAIM_GRACE } else { STATUS_GRACE }
}

pub fn after_grace(id: &ObjectId, verdict: Verdict) -> Verdict {
    match verdict.awaits_status {
        true if is_claim(id) => Verdict::new(Health::Unknown, verdict.reason),
        true => Verdict::new(Health::Unknown, "no controller has written its status"),
        false => verdict,
    }
}
