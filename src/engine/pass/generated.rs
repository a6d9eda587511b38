//! Keeping a ConfigMap or Secret that left the source until the workloads that used it have rolled out.

use crate::cluster::Query;
use crate::engine::operation::{OperationContext, all};
use crate::model::{ApiError, ApiErrorKind, ApiResource, Live, ObjectId};
use crate::plan::directives::{self, Directive};
use crate::plan::prune::{PruneAction, PruneCandidate};
use crate::plan::{Item, Step, generated, order};
use std::collections::{BTreeSet, HashMap};

fn is_open_config(candidate: &PruneCandidate) -> bool {
    candidate.action == PruneAction::Open && generated::is_config(&candidate.id)
}

/// Records the workloads that stop using each ConfigMap or Secret to be pruned. Later, only their Pods would show it.
pub async fn note_users(
    op: &OperationContext<'_>,
    items: &[Item],
    candidates: &mut [PruneCandidate],
) -> Result<(), ApiError> {
    let namespaces: BTreeSet<_> =
        candidates.iter().filter(|it| is_open_config(it)).map(|it| &it.id.namespace).collect();
    let may_move = |item: &&Item| {
        let is_workload = matches!(order::rank(&item.desired.id), order::Rank::Workload | order::Rank::Custom);
        let changes = item.live.is_some() && !matches!(item.step, Step::Unchanged | Step::Skip);
        is_workload && changes && namespaces.contains(&item.desired.id.namespace)
    };
    let manifests: Vec<_> = items.iter().filter(may_move).map(|item| item.desired.clone()).collect();
    let read = |desired: std::sync::Arc<crate::plan::Desired>| async move {
        let live = op.cluster.get::<Live>(&desired.resource, &desired.id.namespace, &desired.id.name).await?;
        Ok::<_, ApiError>(live.map(|live| (desired, live)))
    };
    for read in all(manifests, read).await {
        let Some((desired, live)) = read? else { continue };
        let live = live.value();
        let manifest = desired.value();
        for config in candidates.iter_mut().filter(|it| is_open_config(it) && it.id.namespace == desired.id.namespace) {
            if generated::moves_off(&live, &manifest, &config.id) && !config.entry.used_by.contains(&desired.id) {
                config.entry.used_by.push(desired.id.clone());
                config.entry.used_by.sort();
            }
        }
    }
    Ok(())
}

/// Sets `in_use` on each ConfigMap or Secret to be pruned that is still needed.
pub async fn find_uses(
    op: &OperationContext<'_>,
    items: &[Item],
    candidates: &mut [PruneCandidate],
) -> Result<(), ApiError> {
    let may_be_used = |it: &PruneCandidate| is_open_config(it) && (it.entry.replaced || !it.entry.used_by.is_empty());
    for config in candidates.iter_mut().filter(|it| may_be_used(it)) {
        let user = generated::unfinished(&config.entry.used_by, items);
        config.in_use = user.map(|user| format!("the old Pods of {user} need it until the rollout is done"));
    }
    let unclaimed = candidates.iter().filter(|it| may_be_used(it) && it.in_use.is_none());
    let configs: Vec<_> = unclaimed.map(|it| it.id.clone()).collect();
    let mut users = HashMap::<ObjectId, String>::new();
    let leaving: BTreeSet<_> = candidates.iter().filter(|it| !it.entry.keep).map(|it| &it.id).collect();
    // Jobs are searched too, since a Job has no Pod between two retries.
    let kinds = [ApiResource::known("batch", "v1", "Job", "jobs"), ApiResource::pods()];
    let namespaces: BTreeSet<_> = configs.iter().map(|id| &id.namespace).collect();
    let searches: Vec<_> = namespaces.into_iter().flat_map(|it| kinds.iter().map(move |kind| (it, kind))).collect();
    for (namespace, kind) in searches {
        let used_by = |live: Live| {
            let is_kept = directives::annotation_for(&live.metadata, Directive::KeepOnPrune).is_some();
            let user = Some(live.metadata.id(kind)).filter(|user| is_kept || !leaving.contains(user))?;
            let object = Some(live.value()).filter(generated::is_running)?;
            let used = configs.iter().filter(|id| id.namespace == *namespace && generated::refers_to(&object, id));
            Some(used.map(|id| (id.clone(), user.to_string())).collect::<Vec<_>>())
        };
        match op.cluster.list_as(kind, &Query::within(namespace), used_by).await {
            Err(refusal) if refusal.why == ApiErrorKind::Forbidden => {}
            listed => users.extend(listed?.0.into_iter().flatten()),
        }
    }
    for config in candidates.iter_mut() {
        if let Some(user) = users.get(&config.id) {
            config.in_use = Some(format!("{user} still uses it"));
        }
    }
    Ok(())
}
