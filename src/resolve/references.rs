//! The Secrets, ConfigMaps and folders that a Sync refers to.

use crate::api::sync::{KeysRef, NameRef, Sync, SyncSpec, ValuesFrom};
use crate::model::{Code, ObjectId, SyncError};
use std::path::PathBuf;

/// The Secrets and ConfigMaps that a Sync's passes read.
pub fn references(sync: &Sync) -> Vec<ObjectId> {
    let mut spec = SyncSpec { notify: Vec::new(), ..sync.spec.clone() };
    let cluster = spec.cluster.as_ref().and_then(|cluster| cluster.secret_ref.clone());
    let secrets = keys_mut(&mut spec).into_iter().filter_map(|keys| keys.secret_ref.clone()).chain(cluster);
    let mut references: Vec<_> = secrets.map(|name| id_of(sync, "Secret", &name)).chain(of_values(sync)).collect();
    references.sort();
    references.dedup();
    references
}

/// The Secrets and ConfigMaps that hold Helm values and variables.
pub fn of_values(sync: &Sync) -> impl Iterator<Item = ObjectId> {
    let spec = &sync.spec;
    let helm = spec.helm.iter().chain(spec.other_sources.iter().flat_map(|other| &other.helm));
    let values = helm.flat_map(|helm| &helm.values_from).chain(spec.substitute.iter().flat_map(|it| &it.from));
    values.filter_map(|from| named_by(sync, from))
}

pub fn named_by(sync: &Sync, values: &ValuesFrom) -> Option<ObjectId> {
    let named = |kind, name: &Option<NameRef>| Some(id_of(sync, kind, name.as_ref()?));
    named("Secret", &values.secret_ref).or(named("ConfigMap", &values.config_map_ref))
}

pub fn id_of(sync: &Sync, kind: &str, name: &NameRef) -> ObjectId {
    ObjectId::new("", kind, name.namespace.as_deref().unwrap_or(sync.home_namespace()), &name.name)
}

/// Every place in the spec that names keys.
pub fn keys_mut(spec: &mut SyncSpec) -> Vec<&mut KeysRef> {
    let SyncSpec { source, helm, other_sources, decryption, notify, .. } = spec;
    let mut keys = Vec::new();
    for (source, helm) in
        [(source, helm)].into_iter().chain(other_sources.iter_mut().map(|it| (&mut it.source, &mut it.helm)))
    {
        let chart = helm.as_mut().and_then(|helm| helm.chart.as_mut()).map(|it| (&mut it.credentials, &mut it.verify));
        for (credentials, verify) in [(&mut source.credentials, &mut source.verify)].into_iter().chain(chart) {
            keys.extend(credentials.as_mut().into_iter().chain(verify.as_mut().map(|it| &mut it.allowed_signers)));
        }
    }
    keys.extend(decryption.as_mut().and_then(|decryption| decryption.credentials.as_mut()));
    for receiver in notify {
        keys.extend(receiver.webhook.as_mut().map(|webhook| &mut webhook.url_from));
        keys.extend(receiver.commit_status.as_mut().map(|status| &mut status.token_from));
    }
    keys
}

/// The folder or the Secret that each place of `keys_mut` names.
pub fn keys_of(sync: &Sync) -> Vec<(Option<PathBuf>, Option<ObjectId>)> {
    keys_mut(&mut sync.spec.clone()).into_iter().map(|keys| place_of(sync, keys)).collect()
}

pub fn place_of(sync: &Sync, keys: &KeysRef) -> (Option<PathBuf>, Option<ObjectId>) {
    (keys.dir.clone(), keys.secret_ref.as_ref().map(|it| id_of(sync, "Secret", it)))
}

pub fn has_folder(spec: &SyncSpec) -> bool {
    keys_mut(&mut spec.clone()).iter().any(|keys| keys.dir.is_some())
}

/// Calls `edit` for each name of a Secret or ConfigMap.
pub fn each_mut(spec: &mut SyncSpec, edit: impl Fn(&mut NameRef)) {
    keys_mut(spec).into_iter().flat_map(|keys| &mut keys.secret_ref).for_each(&edit);
    let helm = spec.helm.iter_mut().flat_map(|helm| &mut helm.values_from);
    let values = helm.chain(spec.substitute.iter_mut().flat_map(|it| &mut it.from));
    let names = values.flat_map(|from| from.secret_ref.iter_mut().chain(&mut from.config_map_ref));
    let upstreams = spec.promote_after.iter_mut().flat_map(|gate| &mut gate.syncs).flat_map(|it| &mut it.cluster);
    names.chain(spec.cluster.iter_mut().chain(upstreams).flat_map(|it| &mut it.secret_ref)).for_each(edit);
}

pub fn for_the_agent_only(what: &str) -> SyncError {
    SyncError::new(Code::Config, format!("a Sync outside the agent's namespace may not use {what}; use a secretRef"))
}

pub fn absent(ObjectId { kind, namespace, name, .. }: &ObjectId) -> SyncError {
    SyncError::new(Code::Reference, format!("there is no {kind} {name:?} in namespace {namespace:?}; create it"))
}
