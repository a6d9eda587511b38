//! Values that kustomize has generated under a hashed name. An edit renames them, so an earlier release's are pruned.

use super::id::without_kustomize_hash;
use super::{ObjectId, SecretData};
use crate::api::sync::{NameRef, SyncSpec};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::sync::Arc;

/// The generated ConfigMaps that a release has read from its tree. Like inline values, they return with it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GeneratedValues(Vec<(ObjectId, BTreeMap<String, String>)>);

impl GeneratedValues {
    /// One that holds a secret is left out, so that a rotated password stays rotated.
    pub fn of(spec: &SyncSpec) -> Self {
        let Some(member) = &spec.member else { return Self::default() };
        let plain = |(key, value): (&str, &[u8])| {
            let text = str::from_utf8(value).ok().filter(|text| !member.secrets.0.is_in(text))?;
            Some((key.to_owned(), text.to_owned()))
        };
        let kept = |(id, data): (&ObjectId, &SecretData)| {
            without_kustomize_hash(&id.name).filter(|_| !id.is_secret())?;
            Some((id.clone(), data.iter().map(plain).collect::<Option<_>>()?))
        };
        Self(member.provided.iter().filter_map(kept).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives an earlier spec these values back. In place of any other that was generated, it reads today's.
    pub fn restore(&self, then: &mut SyncSpec, today: &SyncSpec) {
        let mut today = today.clone();
        let present: Vec<_> = names(&mut today).collect();
        for (is_secret, name) in self.others(then) {
            let alike = present.iter().filter(|(is_one, it)| {
                (*is_one, &it.namespace, without_kustomize_hash(&it.name))
                    == (is_secret, &name.namespace, without_kustomize_hash(&name.name))
            });
            if let [(_, successor)] = alike.collect::<Vec<_>>()[..] {
                name.name.clone_from(&successor.name);
            }
        }
        let Some(member) = then.member.as_mut().filter(|_| !self.is_empty()) else { return };
        for (id, values) in &self.0 {
            let data = values.iter().map(|(key, text)| (key.clone(), text.clone().into_bytes())).collect();
            Arc::make_mut(member).provided.entry(id.clone()).or_insert(data);
        }
    }

    /// Makes two specs equal that `restore` would give the same values.
    pub fn drop_other_hashes(&self, spec: &mut SyncSpec) {
        self.others(spec)
            .for_each(|(_, name)| name.name = without_kustomize_hash(&name.name).unwrap_or_default().into());
    }

    /// The spec's references to generated values that are not among these.
    fn others<'a>(&'a self, spec: &'a mut SyncSpec) -> impl Iterator<Item = (bool, &'a mut NameRef)> {
        names(spec).filter(|(is_secret, NameRef { name, .. })| {
            without_kustomize_hash(name).is_some() && (*is_secret || self.0.iter().all(|(id, _)| id.name != *name))
        })
    }
}

/// The references that values and variables come from, and for each whether it names a Secret.
fn names(spec: &mut SyncSpec) -> impl Iterator<Item = (bool, &mut NameRef)> {
    let helm = spec.helm.iter_mut().chain(spec.other_sources.iter_mut().flat_map(|other| &mut other.helm));
    let all = helm.flat_map(|helm| &mut helm.values_from).chain(spec.substitute.iter_mut().flat_map(|it| &mut it.from));
    all.filter_map(|from| {
        from.secret_ref.as_mut().map(|it| (true, it)).or(from.config_map_ref.as_mut().map(|it| (false, it)))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_a_name_that_kustomize_has_hashed_gives_way_to_todays() {
        let reading = |name: &str| -> SyncSpec {
            serde_json::from_value(json!({"helm": {"valuesFrom": [{"secretRef": {"name": name}}]}})).unwrap()
        };
        for (was, is, returns_with) in [
            ("db-5g7kf2b9mt", "db-h4c8d6tt2k", "db-h4c8d6tt2k"),
            ("db-postgres15", "db-postgres16", "db-postgres15"),
            ("db-20250101", "db-20250201", "db-20250101"),
        ] {
            let mut then = reading(was);
            GeneratedValues::default().restore(&mut then, &reading(is));
            assert!(then == reading(returns_with), "{was}");
        }
    }
}
