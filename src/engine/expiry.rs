//! Finding the result of a Job that was deleted by its `ttlSecondsAfterFinished`.

use super::operation::OperationContext;
use crate::cluster::Query;
use crate::model::{ApiResource, Live, ObjectId, Owner, Verdict};
use crate::plan::expiry;

impl OperationContext<'_> {
    /// Takes the Job's result from the ledger, else from the cache, else from its Events, which last an hour.
    pub async fn verdict_after_expiry(&self, id: &ObjectId) -> Verdict {
        let cache = &self.ctx.cache;
        let Owner { name, namespace, .. } = &self.ctx.policy.owner;
        let run = cache.ledger().and_then(|stored| stored.ledger.entries.get(id)?.job.clone());
        let succeeded = match run {
            // It was gone before any run was recorded, which the first ledgers did not do.
            None => Some(true),
            Some(run) => match run.succeeded.or(cache.verdict(id).as_ref().and_then(expiry::end_by_verdict)) {
                None => self.end_by_events(id, &run.uid).await,
                known => known,
            },
        };
        expiry::verdict(succeeded, &format!("espalier reconcile {name} -n {namespace}"))
    }

    async fn end_by_events(&self, id: &ObjectId, uid: &str) -> Option<bool> {
        let query = Query { fields: format!("involvedObject.uid={uid}"), ..Query::within(&id.namespace) };
        let end = |event: Live| expiry::end_by_event(&event.value());
        self.cluster.list_as(&ApiResource::events(), &query, end).await.ok()?.0.into_iter().min()
    }
}
