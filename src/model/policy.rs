//! How one owner's objects are marked, applied and pruned. A Sync and a ManagedResource both convert to this.

use super::ledger::Settings;
use super::owner::{GARDENER_ORIGIN, Lineage, OwnerKind, SYNC_ORIGIN};
use super::profile::Profile;
use super::project::Limits;
use super::units::MaxPrune;
use super::{Digest, GroupKind, Location, ObjectId, Owner, Placement};
use crate::api::kustomize::CommonMetadata;
use crate::api::member::Secrets;
use crate::api::sync::{Apply, Deployer, HealthRule, IgnoreFields, Mode, Sync, Window};
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub owner: Owner,
    pub profile: Profile,
    pub default_namespace: String,
    pub create_namespace: bool,
    pub namespace_metadata: CommonMetadata,
    /// The repository's page at its forge.
    pub website: Option<String>,
    /// See `SourceSpec::followed`.
    pub follows: Option<String>,
    pub depends_on: Vec<super::Prerequisite>,
    /// `None` keeps the value that the ledger recorded.
    pub keep_objects: Option<bool>,
    /// `None` keeps the value that the ledger recorded.
    pub prune: Option<bool>,
    pub max_prune: MaxPrune,
    pub inject_labels: BTreeMap<String, String>,
    pub force_overwrite_labels: bool,
    pub force_overwrite_annotations: bool,
    pub equivalences: Vec<Vec<GroupKind>>,
    pub delete_persistent_volume_claims: bool,
    pub adopt: bool,
    pub recreate: bool,
    /// Whether a hook of both Argo CD and Helm is the former's, even in a chart.
    pub reads_as_argo: bool,
    pub continue_on_error: bool,
    pub ignore_fields: Vec<IgnoreFields>,
    pub observe: bool,
    pub apply: Apply,
    pub suspend: bool,
    pub windows: Vec<Window>,
    /// Whether a pass waits for all of its objects.
    pub wait: bool,
    /// What a pass waits for otherwise. Each has a namespace, since only the cluster knows which kinds have none.
    pub health_checks: Vec<ObjectId>,
    pub judges_as_flux: bool,
    pub timeout: Duration,
    pub rollback_on_failure: bool,
    pub health_rules: Vec<HealthRule>,
    pub service_account_name: Option<String>,
    pub service_account_namespace: Option<String>,
    /// Whether documents are run, and not applied.
    pub expands: bool,
    pub limits: Option<Arc<Limits>>,
    pub lineage: Option<Lineage>,
    pub placement: Placement,
    pub is_set: bool,
    /// Whether it has `promoteAfter`.
    pub is_gated: bool,
    pub definition: Option<Digest>,
    pub own_document: Option<Digest>,
    /// Whether an Argo CD Application describes the Sync.
    pub is_application: bool,
    /// The secret values that a child's settings may hold.
    pub secrets: Secrets,
}

impl Policy {
    /// The defaults of a Sync.
    pub fn new(owner: Owner) -> Self {
        let Owner { namespace, name, .. } = owner.clone();
        Self { owner, ..Self::of_sync(&Sync { namespace, name, spec: Default::default() }) }
    }

    pub fn of_sync(sync: &Sync) -> Self {
        let spec = &sync.spec;
        let lineage = spec.member.as_ref().and_then(|member| member.lineage.clone());
        let is_of_flux =
            matches!(super::child_name::split_kind(&sync.name), Some(("kustomization" | "helmrelease", _)));
        let health_checks = spec.health_checks.iter().filter(|_| !spec.wait).map(|it| {
            ObjectId::new(&it.group, &it.kind, it.namespace.as_deref().unwrap_or(sync.default_namespace()), &it.name)
        });
        Self {
            owner: sync.owner(),
            profile: Profile::SYNC,
            default_namespace: sync.default_namespace().into(),
            create_namespace: spec.create_namespace,
            namespace_metadata: spec.namespace_metadata.clone().unwrap_or_default(),
            website: None,
            follows: spec.source.followed(),
            depends_on: sync.dependencies().collect(),
            keep_objects: spec.keep_objects,
            prune: spec.prune,
            max_prune: spec.max_prune.unwrap_or_default(),
            inject_labels: spec.inject_labels.clone(),
            force_overwrite_labels: spec.force_overwrite_labels,
            force_overwrite_annotations: spec.force_overwrite_annotations,
            equivalences: spec.equivalences.clone(),
            delete_persistent_volume_claims: spec.delete_persistent_volume_claims,
            adopt: spec.adopt,
            recreate: spec.recreate,
            reads_as_argo: spec.source.read_as == Some(Deployer::ArgoCd),
            continue_on_error: spec.continue_on_error,
            ignore_fields: spec.ignore_fields.clone(),
            observe: spec.mode == Mode::Observe,
            apply: spec.apply,
            suspend: spec.suspend,
            windows: spec.windows.clone(),
            wait: spec.wait || spec.rollback_on_failure && spec.health_checks.is_empty(),
            health_checks: health_checks.collect(),
            judges_as_flux: spec.source.read_as == Some(Deployer::Flux) || lineage.is_some() && is_of_flux,
            timeout: spec.timeout(),
            rollback_on_failure: spec.rollback_on_failure,
            health_rules: spec.health_rules.clone(),
            service_account_name: spec.service_account_name.clone(),
            service_account_namespace: Some(sync.account_namespace().into()).filter(|it| *it != sync.namespace),
            expands: spec.expand,
            limits: spec.limits.clone(),
            lineage,
            placement: Placement::of(sync),
            is_set: spec.set.is_some(),
            is_gated: spec.promote_after.is_some(),
            definition: spec.member.as_ref().map(|member| member.definition),
            own_document: spec.member.as_ref().and_then(|member| member.own_document),
            is_application: spec.member.as_ref().is_some_and(|member| member.is_application),
            secrets: spec.member.as_ref().map(|member| member.secrets.clone()).unwrap_or_default(),
        }
    }

    /// For commands that have only the ledger.
    pub fn recorded(owner: Owner, settings: &Settings) -> Self {
        Self {
            default_namespace: settings.default_namespace.clone(),
            create_namespace: settings.create_namespace,
            keep_objects: (settings.deletes_unpruned && !settings.keep_objects).then_some(false),
            suspend: settings.suspend,
            max_prune: settings.max_prune,
            delete_persistent_volume_claims: settings.delete_persistent_volume_claims,
            service_account_name: settings.service_account_name.clone(),
            service_account_namespace: settings.service_account_namespace.clone(),
            lineage: settings.lineage.clone(),
            placement: settings.placement.clone(),
            is_set: settings.is_set,
            windows: settings.windows.clone(),
            health_rules: settings.health_rules.clone(),
            judges_as_flux: settings.judges_as_flux,
            is_application: settings.is_application,
            ..Self::new(owner)
        }
    }

    /// The settings that a pass records. A recorded protection stays until it is explicitly turned off.
    pub fn settings(&self, recorded: &Settings, location: Option<Location>) -> Settings {
        let prune = self.prune.or(recorded.prune.filter(|prunes| !prunes));
        let mask = |text| self.secrets.0.mask(text);
        let masked = location.as_ref().map(|it| Location { repository: mask(&it.repository), path: mask(&it.path) });
        // A rollback may pass the recorded location, which is masked already.
        let as_recorded = recorded.unmasked_location.filter(|_| location == recorded.location);
        Settings {
            unmasked_location: as_recorded.or(location.as_ref().filter(|_| masked != location).map(Location::digests)),
            location: masked,
            website: self.website.clone().filter(|address| !self.secrets.0.is_in(address)),
            follows: self.follows.clone(),
            depends_on: self.depends_on.clone(),
            rollback_on_failure: self.rollback_on_failure,
            default_namespace: self.default_namespace.clone(),
            create_namespace: self.create_namespace,
            namespace_metadata: self.namespace_metadata.clone(),
            keep_objects: self.keep_objects.unwrap_or(recorded.keep_objects),
            prune,
            deletes_unpruned: prune == Some(false) && self.keep_objects == Some(false),
            suspend: self.suspend,
            max_prune: self.max_prune,
            delete_persistent_volume_claims: self.delete_persistent_volume_claims,
            service_account_name: self.service_account_name.clone(),
            service_account_namespace: self.service_account_namespace.clone(),
            lineage: self.lineage.clone(),
            placement: self.placement.clone(),
            is_set: self.is_set,
            definition: self.definition,
            own_document: self.own_document,
            windows: self.windows.clone(),
            health_rules: self.health_rules.clone(),
            health_checks: self.health_checks.clone(),
            judges_as_flux: self.judges_as_flux,
            is_application: self.is_application,
            injected_labels: recorded.injected_labels.iter().chain(self.inject_labels.keys()).cloned().collect(),
        }
    }

    /// Whether a pass succeeds only once some or all objects are healthy.
    pub fn awaits_health(&self) -> bool {
        self.wait || !self.health_checks.is_empty()
    }

    /// Whether the objects outlive their owner, were it deleted now.
    pub fn keeps_on_delete(&self, recorded: &Settings) -> bool {
        self.settings(recorded, None).keeps_on_delete()
    }

    /// The `ignoreFields` rules that select an object.
    pub fn ignore_fields_of(&self, id: &ObjectId) -> impl Iterator<Item = &IgnoreFields> {
        let fits = |wanted: &Option<String>, actual: &str| wanted.as_ref().is_none_or(|wanted| wanted == actual);
        self.ignore_fields.iter().filter(move |rule| {
            fits(&rule.group, &id.group)
                && fits(&rule.kind, &id.kind)
                && fits(&rule.namespace, &id.namespace)
                && fits(&rule.name, &id.name)
        })
    }

    pub fn origin_key(&self) -> &'static str {
        match self.owner.kind {
            OwnerKind::Sync => SYNC_ORIGIN,
            OwnerKind::ManagedResource => GARDENER_ORIGIN,
        }
    }

    pub fn origin(&self) -> String {
        match self.profile.gardener_marks.as_ref().and_then(|gardener| gardener.cluster_id.as_ref()) {
            Some(cluster) => format!("{cluster}:{}", self.owner),
            None => self.owner.to_string(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each run is its `keepObjects` and its `prune`.
    fn recorded_by(runs: &[(Option<bool>, Option<bool>)]) -> Settings {
        runs.iter().fold(Settings::default(), |recorded, &(keep_objects, prune)| {
            Policy { keep_objects, prune, ..Policy::new(Owner::sync("ops", "shop")) }.settings(&recorded, None)
        })
    }

    fn after(runs: &[(Option<bool>, Option<bool>)]) -> (bool, bool) {
        let settings = recorded_by(runs);
        (settings.keep_objects, settings.prunes())
    }

    #[test]
    fn a_sync_that_never_prunes_keeps_its_objects_unless_it_says_otherwise() {
        let no = Some(false);
        let yes = Some(true);
        for (runs, keeps) in [
            (&[(None, None)][..], false),
            (&[(None, no)], true),
            (&[(None, no), (None, None)], true),
            (&[(None, no), (None, yes)], false),
            (&[(no, no)], false),
            (&[(None, no), (no, None)], false),
            (&[(no, no), (None, None)], true),
            (&[(no, None), (None, no)], true),
            (&[(yes, yes)], true),
        ] {
            let settings = recorded_by(runs);
            let from_the_ledger = Policy::recorded(Owner::sync("ops", "shop"), &settings);
            assert_eq!(
                [settings.keeps_on_delete(), from_the_ledger.keeps_on_delete(&settings)],
                [keeps; 2],
                "{runs:?}"
            );
        }
    }

    #[test]
    fn a_location_is_shown_masked_and_compared_as_it_is() {
        let plain = Policy::new(Owner::sync("ops", "shop"));
        let mut secretive = plain.clone();
        secretive.secrets.0.extend(["staging", "production"]);
        let at = |policy: &Policy, path: &str| {
            let location = Location { repository: "git.example/shop".into(), path: path.into() };
            policy.settings(&Settings::default(), Some(location))
        };
        let staging = at(&secretive, "apps/staging");
        assert_eq!(staging.location.as_ref().unwrap().path, "apps/***");
        assert_eq!(staging.location_digests(), at(&plain, "apps/staging").location_digests());
        assert_ne!(staging.location_digests(), at(&secretive, "apps/production").location_digests());
        assert_eq!(secretive.settings(&staging, staging.location.clone()), staging);
    }

    #[test]
    fn leaving_a_protection_out_does_not_undo_it() {
        assert_eq!(after(&[(None, None)]), (false, true));
        assert_eq!(after(&[(Some(true), None), (None, None)]), (true, false));
        assert_eq!(after(&[(None, Some(false)), (None, None)]), (false, false));
        assert_eq!(after(&[(Some(true), Some(true)), (None, None)]), (true, false));
        assert_eq!(after(&[(Some(true), None), (Some(false), None)]), (false, true));
    }
}
