//! Finds the custom resources that someone has deleted to make way for their newer manifests.

use super::operation::{OperationContext, all};
use crate::model::{ApiResource, Live};
use crate::plan::kinds::{self, ADMISSION};
use crate::plan::step::Change;
use crate::plan::{Desired, Item, Step, immutable};
use std::sync::Arc;

/// Tells the cache of each, so that no repair restores its old form. The server cannot say whether it would have refused
/// the update, since the object is gone.
pub async fn note(op: &OperationContext<'_>, items: &[Item]) {
    let is_created = |item: &&Item| item.step == Step::Write(Change::Create);
    let custom = items.iter().filter(is_created).filter(|item| !kinds::is_built_in_group(&item.desired.id.group));
    let changed = custom.filter_map(|item| Some((op.ctx.cache.predecessor(&item.desired)?, item.desired.clone())));
    let check = |(applied, newer): (Arc<Desired>, Arc<Desired>)| async move {
        if may_refuse(op, &newer.resource, &immutable::changes(&applied, &newer)).await {
            op.ctx.cache.set_successor(newer);
        }
    };
    all(changed.collect(), check).await;
}

/// Whether the kind's CRD or its operator's webhook could refuse these changes. What cannot be read could.
async fn may_refuse(op: &OperationContext<'_>, resource: &ApiResource, changes: &[String]) -> bool {
    if changes.is_empty() {
        return false;
    }
    let name = format!("{}.{}", resource.plural, resource.group);
    let Ok(crd) = op.cluster.get::<Live>(&ApiResource::crds(), "", &name).await else { return true };
    let crd = crd.map(|crd| crd.value()).unwrap_or_default();
    if changes.iter().any(|pointer| immutable::has_transition_rule(&crd, &resource.version, pointer)) {
        return true;
    }
    let webhooks =
        ApiResource::known(ADMISSION, "v1", "ValidatingWebhookConfiguration", "validatingwebhookconfigurations");
    let Ok(all) = op.cluster.list_values(&ApiResource { namespaced: false, ..webhooks }, "").await else {
        return true;
    };
    all.iter().any(|configuration| immutable::validates_updates(configuration, resource))
}
