//! Finding, by ownerReferences, what the garbage collector would delete along with an object.

use super::operation::{OperationContext, all};
use crate::cluster::{Query, Write};
use crate::model::id::split_api_version;
use crate::model::live::OwnerReference;
use crate::model::{ApiError, ApiErrorKind, ApiResource, GroupKind, Meta, ObjectId, Partial};
use crate::plan::cascade::{Dependant, Lineage};
use crate::plan::guard::DeleteReason;
use serde_json::json;
use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

/// Past this many namespaces, one cluster-wide list replaces the lists per namespace.
const FEW_NAMESPACES: usize = 3;
/// Kinds that are not listed, being numerous and disposable. Their objects are only read as owners of others.
const CHURNING: [&str; 7] = ["ControllerRevision", "EndpointSlice", "Event", "Lease", "Node", "Pod", "ReplicaSet"];

impl OperationContext<'_> {
    /// The dependants that the deletion of `owners` could reach. A kind that we may not list is taken to have none.
    pub async fn lineage(&self, owners: &[&ObjectId], delete_reason: DeleteReason) -> Result<Lineage, ApiError> {
        let stored = self.ctx.cache.ledger();
        let recorded = stored.iter().flat_map(|stored| stored.ledger.entries.keys());
        let known: HashSet<&ObjectId> =
            recorded.chain(self.desired.iter().flatten().map(|desired| &desired.id)).collect();
        let known_kinds: HashSet<_> = known.iter().map(|id| id.group_kind()).collect();
        // Only a cluster-scoped object can own something outside its own namespace.
        let is_global = owners.iter().any(|id| id.namespace.is_empty());
        let scope = if is_global { known.iter().copied().collect() } else { owners.to_vec() };
        let namespaces: BTreeSet<_> = scope.iter().map(|id| &*id.namespace).filter(|it| !it.is_empty()).collect();
        let is_searched = |it: &&Arc<ApiResource>| {
            let matters = !CHURNING.contains(&&*it.kind) || known_kinds.contains(&it.group_kind());
            it.stored && (it.namespaced || is_global) && matters
        };
        let keep = |resource: &ApiResource, meta: Meta| {
            let id = meta.id(resource);
            let dependant = Dependant::of(&id, &meta, known.contains(&id), delete_reason, &self.ctx.policy)?;
            Some((dependant, meta.owner_references))
        };
        let namespaces = &namespaces;
        let keep = &keep;
        let search = |kind: Arc<ApiResource>| async move {
            let mut listed = Ok(Vec::new());
            // The version that is stored can be listed even while the conversion webhook is down.
            for resource in self.discovery.versions(&kind.group_kind()) {
                listed = self.search_kind(resource, namespaces, is_global, |meta| keep(resource, meta)).await;
                if !listed.as_ref().is_err_and(|refusal| refusal.why == ApiErrorKind::WebhookDown) {
                    break;
                }
            }
            listed.map_err(|it| ApiError::new(it.why, format!("cannot list the {} that it may own: {it}", kind.plural)))
        };
        let mut lineage = Lineage::default();
        let mut unread = Vec::new();
        for listed in all(self.discovery.preferred().filter(is_searched).cloned().collect(), search).await {
            for (dependant, owners) in listed? {
                lineage.owners.insert(dependant.uid.clone(), owners.iter().map(|it| it.uid.clone()).collect());
                unread.extend(owners.into_iter().map(|owner| (dependant.id.namespace.clone(), owner)));
                lineage.dependants.push(dependant);
            }
        }
        lineage.dependants.sort_by(|a, b| a.id.cmp(&b.id));
        self.read_owners(&mut lineage, unread).await?;
        Ok(lineage)
    }

    async fn search_kind<K>(
        &self,
        resource: &ApiResource,
        namespaces: &BTreeSet<&str>,
        is_global: bool,
        keep: impl Fn(Meta) -> Option<K>,
    ) -> Result<Vec<K>, ApiError> {
        // A deprecated kind's warning would blame the user for a list that they never asked for.
        let cluster = self.cluster.without_warnings();
        let keep = |Partial { metadata }: Partial| keep(metadata);
        let is_barred = |refusal: &ApiError| matches!(refusal.why, ApiErrorKind::Forbidden | ApiErrorKind::NotServed);
        if is_global || namespaces.len() > FEW_NAMESPACES {
            match cluster.list_as(resource, &Query::default(), &keep).await {
                Err(refusal) if is_barred(&refusal) => {}
                listed => return Ok(listed?.0),
            }
        }
        let mut kept = Vec::new();
        for namespace in namespaces.iter().filter(|_| resource.namespaced) {
            match cluster.list_as(resource, &Query::within(namespace), &keep).await {
                Err(refusal) if is_barred(&refusal) => {}
                listed => kept.extend(listed?.0),
            }
        }
        Ok(kept)
    }

    /// Follows ownerReferences, each paired with its dependant's namespace, up to the objects without owners.
    async fn read_owners(
        &self,
        lineage: &mut Lineage,
        mut unread: Vec<(String, OwnerReference)>,
    ) -> Result<(), ApiError> {
        let mut asked = HashSet::new();
        loop {
            unread.retain(|(_, owner)| !lineage.owners.contains_key(&owner.uid) && asked.insert(owner.uid.clone()));
            if unread.is_empty() {
                return Ok(());
            }
            let read = |(namespace, owner): (String, OwnerReference)| async move {
                let (group, version) = split_api_version(&owner.api_version);
                let Some(resource) = self.discovery.nearest(&GroupKind::new(group, &owner.kind), version) else {
                    return Ok(None);
                };
                match self.cluster.get::<Partial>(resource, &namespace, &owner.name).await {
                    Err(refusal) if refusal.is_transient() => Err(refusal),
                    read => Ok(read.ok().flatten().map(|it| it.metadata).filter(|it| it.uid == owner.uid)),
                }
            };
            for owner in all(std::mem::take(&mut unread), read).await {
                // A terminating owner will not keep its dependants alive for long.
                let Some(owner) = owner?.filter(|owner| !owner.is_terminating()) else { continue };
                lineage.owners.insert(owner.uid, owner.owner_references.iter().map(|it| it.uid.clone()).collect());
                unread.extend(owner.owner_references.into_iter().map(|above| (owner.namespace.clone(), above)));
            }
        }
    }

    /// Orphans the dependants worth keeping, before their owner is deleted only to be created again.
    pub async fn detach_dependants(&self, id: &ObjectId, live: &Meta) -> Result<(), ApiError> {
        let lineage = self.lineage(&[id], DeleteReason::Prune).await?;
        for Dependant { id: dependant, uid, .. } in lineage.nearest(&live.uid) {
            let Some(resource) = self.discovery.versions(&dependant.group_kind()).first() else { continue };
            let patch = json!({"metadata": {"uid": uid, "ownerReferences": null}});
            let patch = self.cluster.write::<Partial>(
                resource,
                &dependant.namespace,
                &dependant.name,
                Write::MergePatch(&patch),
            );
            match patch.await {
                Ok(_) => tracing::info!(sync = %self.ctx.policy.owner, "{dependant} no longer depends on {id}"),
                Err(refusal) if refusal.why == ApiErrorKind::NotFound => {}
                Err(refusal) => {
                    return Err(ApiError::new(
                        refusal.why,
                        format!("replacing it would delete {dependant}: {refusal}"),
                    ));
                }
            }
        }
        Ok(())
    }
}
