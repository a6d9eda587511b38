//! Reading the Secrets, ConfigMaps and folders that a Sync refers to.

use super::{ScopedSync, SyncResolver};
use crate::api::sync::{KeysRef, NameRef, Sync, ValuesFrom};
use crate::cluster::Target;
use crate::model::{ApiResource, Code, SecretData, SyncError};

/// The Secrets and ConfigMaps, in its own namespace of the agent's cluster, that a Sync refers to.
pub fn references(sync: &Sync) -> Vec<(ApiResource, String)> {
    let spec = &sync.spec;
    let keys = [
        spec.source.credentials.as_ref(),
        spec.source.verify.as_ref().map(|verify| &verify.allowed_signers),
        spec.decryption.as_ref().and_then(|decryption| decryption.credentials.as_ref()),
        spec.helm.as_ref().and_then(|helm| Some(&helm.chart.as_ref()?.verify.as_ref()?.allowed_signers)),
        spec.helm.as_ref().and_then(|helm| helm.chart.as_ref()?.credentials.as_ref()),
    ];
    let secrets =
        keys.into_iter().flatten().map(|keys| &keys.secret_ref).chain(spec.cluster.iter().map(|it| &it.secret_ref));
    let values =
        spec.helm.iter().flat_map(|helm| &helm.values_from).chain(spec.substitute.iter().flat_map(|it| &it.from));
    let secrets = secrets.flatten().map(|secret| (ApiResource::secrets(), secret.name.clone()));
    let mut references: Vec<_> = secrets.chain(values.filter_map(named_by)).collect();
    references.extend(super::several::others(sync).flat_map(|other| self::references(&other)));
    references.sort();
    references.dedup();
    references
}

pub fn named_by(values: &ValuesFrom) -> Option<(ApiResource, String)> {
    let named = |resource: fn() -> ApiResource, name: &Option<NameRef>| Some((resource(), name.as_ref()?.name.clone()));
    named(ApiResource::secrets, &values.secret_ref).or(named(ApiResource::config_maps, &values.config_map_ref))
}

pub fn for_the_agent_only(what: &str) -> SyncError {
    SyncError::new(Code::Config, format!("a Sync outside the agent's namespace may not use {what}; use a secretRef"))
}

pub fn absent(resource: &ApiResource, namespace: &str, name: &str) -> SyncError {
    SyncError::new(
        Code::Reference,
        format!("there is no {} {name:?} in namespace {namespace:?}; create it", resource.kind),
    )
}

impl SyncResolver {
    /// Reads a folder or Secret on the Sync's behalf, under the tenant rules.
    pub async fn keys(&self, scoped: &ScopedSync, reference: &KeysRef) -> Result<SecretData, SyncError> {
        match (&reference.dir, &reference.secret_ref) {
            (Some(_), _) if scoped.tenant.is_some() => Err(for_the_agent_only("a local folder")),
            (Some(dir), _) => crate::source::read_keys(dir),
            (_, Some(secret)) => self.required(&ApiResource::secrets(), &scoped.sync.namespace, &secret.name).await,
            _ => Ok(SecretData::default()),
        }
    }

    pub(super) async fn required(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> Result<SecretData, SyncError> {
        self.optional(resource, namespace, name).await?.ok_or_else(|| absent(resource, namespace, name))
    }

    pub(super) async fn optional(
        &self,
        resource: &ApiResource,
        namespace: &str,
        name: &str,
    ) -> Result<Option<SecretData>, SyncError> {
        let keys = self.cluster(&Target::Own).await?.keys(resource, namespace, name).await;
        keys.map_err(|refusal| {
            SyncError::new(Code::Reference, format!("cannot read {}/{namespace}/{name}: {refusal}", resource.kind))
        })
    }
}
