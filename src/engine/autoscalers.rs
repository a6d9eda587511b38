//! Which workloads leave their replicas to an autoscaler.

use super::operation::{OperationContext, Targets};
use crate::cluster::Query;
use crate::model::{ApiError, ApiErrorKind, ApiResource, Live, Meta, ObjectId};
use crate::plan::adjust::{self, Scaling};
use crate::plan::{Desired, takeover};

impl OperationContext<'_> {
    /// Returns false for an autoscaler that this pass deletes, and true for one that may soon be replaced.
    /// Returns `None` if the autoscalers cannot be listed.
    pub async fn has_autoscaler(&self, id: &ObjectId) -> Result<Option<bool>, ApiError> {
        let targets = self.autoscalers.get(id.namespace.clone(), self.scale_targets(&id.namespace)).await;
        let targets = targets.as_ref().as_ref().map_err(ApiError::clone)?;
        let may_come_back = self.pruned_autoscalers.is_empty() && self.ctx.cache.awaits_autoscaler(id);
        Ok(targets.as_ref().map(|targets| may_come_back || targets.contains(&(id.clone(), true))))
    }

    /// Decides who controls the replicas. Autoscalers that the source declares need no request.
    pub async fn scaling(&self, desired: &Desired, live: &Meta, replicas: i64) -> Result<Scaling, ApiError> {
        let id = &desired.id;
        if desired.ignored.iter().any(|pointer| pointer == adjust::REPLICAS) {
            return Ok(Scaling::Manual);
        } else if self.has_autoscaler(id).await?.unwrap_or_else(|| takeover::is_scaled_by_controller(live)) {
            return Ok(Scaling::Automatic);
        }
        let targets = self.autoscalers.get(id.namespace.clone(), self.scale_targets(&id.namespace)).await;
        let is_pruned = matches!(&*targets, Ok(Some(targets)) if targets.contains(&(id.clone(), false)));
        // Scaling leaves no record where nobody manages the replicas, so only their number shows a choice made since.
        let is_left_over = |last: i64| last == replicas || takeover::is_scaled_by_controller(live);
        let has_ended = is_pruned || self.ctx.cache.autoscaled(id).is_some_and(is_left_over);
        // The HPA controller scales under that name. A later scaling by any other manager is deliberate.
        let is_chosen = takeover::scalers(live).any(|manager| manager != "kube-controller-manager");
        Ok(if has_ended && !is_chosen { Scaling::Abandoned } else { Scaling::Manual })
    }

    async fn scale_targets(&self, namespace: &str) -> Result<Option<Targets>, ApiError> {
        let targets = |autoscaler: Live| {
            let Meta { uid, owner_references, .. } = &autoscaler.metadata;
            let mut uids = owner_references.iter().map(|owner| &owner.uid).chain([uid]);
            let stays = !uids.any(|uid| self.pruned_autoscalers.contains(uid));
            let targets = adjust::scale_targets(&autoscaler.value()["spec"], namespace, &self.ctx.policy);
            Some(targets.into_iter().map(move |id| (id, stays)))
        };
        match self.cluster.list_as(&ApiResource::autoscalers(), &Query::within(namespace), targets).await {
            Err(refusal) if matches!(refusal.why, ApiErrorKind::Forbidden | ApiErrorKind::NotServed) => Ok(None),
            listed => Ok(Some(listed?.0.into_iter().flatten().collect())),
        }
    }
}
