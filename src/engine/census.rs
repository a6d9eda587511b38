//! Lists what is inside the Namespaces and CRDs that are about to be deleted.

use super::operation::{Memo, OperationContext, all};
use crate::cluster::Query;
use crate::model::{ApiError, ApiErrorKind, ApiResource, Meta, ObjectId, Partial};
use crate::plan::contents::Contents;
use std::collections::HashSet;
use std::sync::Arc;

type Listed = Vec<(ObjectId, Meta)>;

/// One look into several Namespaces at once. A kind with few objects in the whole cluster takes one list for them all.
#[derive(Default)]
pub struct Census {
    namespaces: HashSet<String>,
    /// `None` for a kind that must be listed in each namespace.
    kinds: Memo<Arc<ApiResource>, Option<Listed>>,
}

impl Census {
    pub fn of<'a>(ids: impl Iterator<Item = &'a ObjectId>) -> Self {
        let namespaces = ids.filter(|id| id.is_namespace()).map(|id| id.name.clone()).collect();
        Self { namespaces, kinds: Memo::default() }
    }

    pub async fn contents(&self, op: &OperationContext<'_>, id: &ObjectId) -> Contents {
        let mut contents = Contents::default();
        let kinds: Vec<Arc<ApiResource>> = if id.is_namespace() {
            contents
                .unlisted
                .extend(op.discovery.unavailable_versions().map(|version| format!("objects of {version}")));
            op.discovery.preferred().filter(|it| it.namespaced && it.stored && it.kind != "Event").cloned().collect()
        } else {
            let is_defined = |it: &&Arc<ApiResource>| id.name == format!("{}.{}", it.plural, it.group);
            let defined = op.discovery.preferred().find(is_defined).cloned();
            contents.unlisted.extend(defined.is_none().then(|| "objects, since no version is served".into()));
            defined.into_iter().collect()
        };
        let namespace = if id.is_namespace() { &id.name } else { "" };
        let read = |resource: Arc<ApiResource>| async move { (self.list(op, &resource, namespace).await, resource) };
        for (listed, resource) in all(kinds, read).await {
            match listed {
                Ok(objects) => contents.objects.extend(objects),
                // The kind's CRD was deleted after discovery, perhaps by this pass.
                Err(refusal)
                    if refusal.why == ApiErrorKind::NotServed && id.is_namespace() && is_gone(op, &resource).await => {}
                Err(_) => contents.unlisted.push(resource.plural.clone()),
            }
        }
        contents.unlisted.sort();
        contents
    }

    async fn list(
        &self,
        op: &OperationContext<'_>,
        resource: &Arc<ApiResource>,
        namespace: &str,
    ) -> Result<Listed, ApiError> {
        if self.namespaces.len() > 1 && self.namespaces.contains(namespace) {
            let everywhere = async {
                let few = op
                    .cluster
                    .without_warnings()
                    .list_if_few::<Partial>(resource, &Query::default(), Query::PAGE)
                    .await
                    .ok()??;
                let inside = few.into_iter().filter(|it| self.namespaces.contains(&it.metadata.namespace));
                Some(inside.map(|it| slim(resource, it)).collect())
            };
            if let Some(all) = &*self.kinds.get(resource.clone(), everywhere).await {
                return Ok(all.iter().filter(|(id, _)| id.namespace == namespace).cloned().collect());
            }
        }
        list(op, resource, &Query::within(namespace)).await
    }
}

async fn is_gone(op: &OperationContext<'_>, resource: &ApiResource) -> bool {
    op.cluster.is_kind_gone(&resource.group_kind(), &resource.version).await.unwrap_or(false)
}

pub async fn list(op: &OperationContext<'_>, resource: &ApiResource, query: &Query) -> Result<Listed, ApiError> {
    // A deprecated kind's warning would blame the user for a list that they never asked for.
    Ok(op.cluster.without_warnings().list_as(resource, query, |it| Some(slim(resource, it))).await?.0)
}

fn slim(resource: &ApiResource, Partial { metadata }: Partial) -> (ObjectId, Meta) {
    (metadata.id(resource), Meta { managed_fields: Vec::new(), ..metadata })
}
