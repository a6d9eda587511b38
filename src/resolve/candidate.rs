//! A spec that is rendered to see whether an object moves there, and what it may use if only Git declares it so far.

use super::declared::Delivered;
use super::known_syncs::KnownSyncs;
use super::{config, references, several};
use crate::api::member::Hop;
use crate::api::sync::{RemoteChart, SourceSpec, Sync, SyncSpec};
use crate::model::{Code, Owner, SyncError};
use crate::source::{Tenant, repository_key, web_address};
use std::sync::Arc;

/// The cluster that a Sync writes to.
#[derive(Clone, PartialEq)]
pub enum Place {
    Own,
    Context(String),
    Secret(Owner),
}

impl Place {
    pub fn of(sync: &Sync) -> Self {
        match sync.hops().pop() {
            None => Self::Own,
            Some(Hop::Context(context)) => Self::Context(context),
            Some(Hop::Secret { namespace, name, .. }) => Self::Secret(Owner::sync(&namespace, &name)),
        }
    }
}

/// The repository of the Sync that asks.
pub struct Repository {
    /// The repository's key, or `None` for a folder.
    pub key: Option<String>,
    /// For a folder, the repository that it is a checkout of.
    pub upstream: Option<String>,
}

/// The key of the Sync's repository, or of its chart if it has only that. `None` for a folder.
pub fn key_of(spec: &SyncSpec) -> Option<String> {
    let of_chart = |chart: &RemoteChart| {
        format!("{}/{}", chart.repo.split('?').next().unwrap_or_default().trim_end_matches('/'), chart.name)
    };
    spec.source.repo.clone().or(spec.only_chart().map(of_chart)).as_deref().map(repository_key)
}

impl Repository {
    /// Whether `spec` reads this repository. A folder matches all folders; a false match costs only a render.
    pub fn holds(&self, spec: &SyncSpec) -> bool {
        let key = key_of(spec);
        key == self.key || key.is_some() && key == self.upstream
    }
}

#[derive(Clone)]
pub struct Candidate {
    pub sync: Arc<Sync>,
    pub tenant: Option<Tenant>,
    pub place: Place,
    pub is_in_force: bool,
    /// Why the Sync may not be rendered.
    pub refusal: Option<SyncError>,
}

impl Candidate {
    pub fn in_force(sync: &Arc<Sync>, tenant: &Option<Tenant>) -> Self {
        Self { sync: sync.clone(), tenant: tenant.clone(), place: Place::of(sync), is_in_force: true, refusal: None }
    }

    /// A Sync that `self` delivers.
    pub fn child(&self, delivered: &Delivered, known_syncs: &KnownSyncs, repository: &Repository) -> Self {
        let Delivered { owner: child, kind, spec, .. } = delivered;
        let named = |spec| Sync { namespace: child.namespace.clone(), name: child.name.clone(), spec };
        let parsed = config::parse_spec(kind, spec).map(named).and_then(|sync| config::validate(&sync).map(|()| sync));
        let invalid = parsed.as_ref().err().map(|problem| SyncError::new(Code::Manifest, problem.message.clone()));
        let sync = parsed.unwrap_or_else(|_| {
            let repo = spec["source"]["repo"].as_str().map(String::from);
            named(SyncSpec { source: SourceSpec { repo, ..SourceSpec::default() }, ..SyncSpec::default() })
        });
        let place = Some(Place::of(&sync)).filter(|place| *place != Place::Own).unwrap_or(self.place.clone());
        let tenant = known_syncs.tenant(&sync.namespace).or(self.tenant.clone());
        // A bastion or CI job reaches the repository in its own way, and the agent's folders may not exist there.
        let is_for_another_agent = tenant.is_none() && !known_syncs.serves_resources();
        let sync = if is_for_another_agent { self.lend_access(sync, repository) } else { sync };

        // The child gets nothing that its parent could not read. In another cluster, its references are read there.
        let is_same_namespace = sync.namespace == self.sync.namespace;
        let is_confined = self.tenant.is_some() && !is_same_namespace
            || self.sync.spec.service_account_name.is_some()
            || self.place != Place::Own;
        let own_references = references::references(&self.sync);
        let needs_more =
            references::references(&sync).iter().any(|it| !is_same_namespace || !own_references.contains(it));
        // A template may name any cluster, address and keys.
        let is_withheld = sync.spec.set.is_some()
            || is_confined && needs_more
            || self.sends_credentials(&sync, tenant.is_none(), repository);
        Self {
            sync: Arc::new(sync),
            tenant,
            place,
            is_in_force: false,
            refusal: invalid.or(is_withheld.then(withheld)),
        }
    }

    /// A Sync of the config that `self` has found at its revision.
    pub fn configured(&self, sync: Sync, repository: &Repository) -> Self {
        let sync = self.lend_access(sync, repository);
        let refusal = (sync.spec.set.is_some() || self.sends_credentials(&sync, true, repository)).then(withheld);
        Self { place: Place::of(&sync), sync: Arc::new(sync), tenant: None, is_in_force: false, refusal }
    }

    /// Makes `sync` reach the repository by the address and credentials of `self`, if both read it.
    fn lend_access(&self, mut sync: Sync, repository: &Repository) -> Sync {
        let ours = &self.sync.spec.source;
        let needs_a_secret = ours.credentials.as_ref().is_some_and(|keys| keys.secret_ref.is_some());
        let can_lend = ours.repo.is_some() && (sync.namespace == self.sync.namespace || !needs_a_secret);
        if can_lend && repository.holds(&self.sync.spec) && repository.holds(&sync.spec) {
            sync.spec.source.repo.clone_from(&ours.repo);
            sync.spec.source.credentials.clone_from(&ours.credentials);
        }
        sync
    }

    /// A spec that is not in force may come from a pull request or a tenant, so no credential goes to an address that it
    /// chose. With `has_our_logins`, that includes the agent's own, which go to whatever site a Sync names.
    fn sends_credentials(&self, sync: &Sync, has_our_logins: bool, repository: &Repository) -> bool {
        let source = &sync.spec.source;
        let chart = sync.spec.helm.as_ref().and_then(|helm| helm.chart.as_ref());
        let site = |source: &SourceSpec| Some(web_address(source.repo.as_deref()?)?.0);
        let is_elsewhere = site(source).is_some_and(|theirs| site(&self.sync.spec.source) != Some(theirs));
        chart.is_some_and(|chart| chart.credentials.is_some())
            || several::others(sync).any(|other| self.sends_credentials(&other, has_our_logins, repository))
            || !repository.holds(&sync.spec) && (source.credentials.is_some() || has_our_logins && is_elsewhere)
    }
}

fn withheld() -> SyncError {
    SyncError::new(Code::Reference, "its references are not read until it is applied")
}
