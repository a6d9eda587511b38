//! What a tree takes from its root: its revision, its way to the repository, and its policies.

use super::follows::Follows;
use crate::api::member::Member;
use crate::api::sync::{KeysRef, Mode, NameRef, SourceSpec, Sync, SyncSpec};
use crate::model::Location;
use crate::resolve::references;
use crate::source::{repository_and_ref, repository_key};
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::sync::Arc;

/// The kinds and addresses of the sources that stand in for an undeclared `flux-system`. Nothing is fetched from them.
const STAND_INS: [(&str, &str); 2] =
    [("GitRepository", "https://root.invalid/root"), ("OCIRepository", "oci://root.invalid/root")];

/// The root as it was given, and where its source is.
#[derive(Clone)]
pub struct Root {
    /// Its references name their namespace, so that they mean the same in any child.
    pub given: Sync,
    pub location: Location,
    /// The repositories and refs that mean the root's own revision.
    pub names: BTreeSet<(String, String)>,
    /// Whether a person has suspended it.
    pub is_paused: bool,
}

impl Root {
    pub fn new(given: &Sync) -> Self {
        let mut given = given.clone();
        let namespace = given.namespace.clone();
        references::each_mut(&mut given.spec, |it| it.namespace = Some(namespace.clone()));
        Self { given, location: Location::default(), names: BTreeSet::new(), is_paused: false }
    }

    /// `flux bootstrap` or the Flux operator makes this source, and a repository need not hold it.
    pub fn stand_ins(namespace: &str) -> [Value; 2] {
        let metadata = json!({"name": "flux-system", "namespace": namespace});
        STAND_INS.map(|(kind, url)| json!({"apiVersion": "source.toolkit.fluxcd.io/v1", "kind": kind, "metadata": metadata, "spec": {"url": url}}))
    }

    pub fn has_repository_of(&self, source: &SourceSpec) -> bool {
        let key = source.repo.as_deref().map(repository_key);
        is_stand_in(source) || key.as_ref() == Some(&self.location.repository)
    }

    pub fn has_path_of(&self, source: &SourceSpec) -> bool {
        crate::source::path(source).is_ok_and(|path| path == self.location.path)
    }

    /// The ref of `source`, if the root was given none and so follows another.
    pub fn other_ref_of(&self, source: &SourceSpec) -> Option<String> {
        let SourceSpec { repo: Some(repo), reference: None, semver: None, .. } = &self.given.spec.source else {
            return None;
        };
        let mut ours: Vec<_> = self.names.iter().map(|(_, name)| name.as_str()).filter(|it| !it.is_empty()).collect();
        ours.extend(crate::source::is_artifact(repo).then_some("latest"));
        // A server need not say which its default branch is.
        let is_other = |name: &String| !name.is_empty() && !ours.is_empty() && !ours.contains(&name.as_str());
        source.followed().filter(|name| !is_stand_in(source) && is_other(name))
    }

    /// Makes `source` read the root's repository as the root does. Returns true if it is the root's own revision.
    pub fn lend(&self, source: &mut SourceSpec) -> bool {
        let ours = &self.given.spec.source;
        let is_own = is_stand_in(source) || repository_and_ref(source).is_some_and(|name| self.names.contains(&name));
        if is_own {
            source.reference.clone_from(&ours.reference);
            source.semver.clone_from(&ours.semver);
            source.dir = ours.dir.as_ref().map(|dir| self.top_of(dir));
        }
        if is_own || ours.repo.is_some() && self.has_repository_of(source) {
            source.repo.clone_from(&ours.repo);
            source.credentials.clone_from(&ours.credentials);
            // A checkout's files are read as they are, so it has no signature to check.
            source.verify = ours.verify.clone().or(source.verify.take()).filter(|_| ours.dir.is_none());
        }
        is_own
    }

    /// Documents name paths from the top of the repository, and `dir` may be a folder of its checkout.
    fn top_of(&self, dir: &std::path::Path) -> std::path::PathBuf {
        let own = crate::source::path(&self.given.spec.source).unwrap_or_default();
        let depth = |path: &str| path.split('/').filter(|part| !part.is_empty()).count();
        let levels = depth(&self.location.path).saturating_sub(depth(&own));
        let real = dir.canonicalize().ok().filter(|_| levels > 0);
        real.and_then(|real| Some(real.ancestors().nth(levels)?.to_owned())).unwrap_or_else(|| dir.to_owned())
    }

    /// Gives a child the policies that the root was given.
    pub fn hand_down(&self, spec: &mut SyncSpec, follows: Follows) {
        let root = &self.given.spec;
        // A fleet's clusters may have controllers of their own, so a set's Syncs run documents only if they say so.
        spec.expand |= root.set.is_none() && !spec.is_generated();
        spec.class.clone_from(&root.class);
        let has_own_timing = spec.is_generated() && (spec.interval.is_some() || spec.schedule.is_some());
        if follows == Follows::Root && !has_own_timing {
            (spec.interval, spec.schedule) = (root.interval, root.schedule.clone());
        }
        if root.mode == Mode::Observe {
            spec.mode = Mode::Observe;
        }
        if root.keep_objects == Some(true) {
            spec.keep_objects = Some(true);
        }
        if !root.prune.unwrap_or(root.keep_objects != Some(true)) {
            spec.prune = Some(false);
        }
        spec.suspend |= root.suspend || self.is_paused;
        spec.adopt |= root.adopt;
        spec.allow_unset_variables |= root.allow_unset_variables;
        spec.wait |= root.wait;
        spec.rollback_on_failure |= root.rollback_on_failure;
        spec.continue_on_error |= root.continue_on_error;
        spec.delete_persistent_volume_claims |= root.delete_persistent_volume_claims;
        spec.force_overwrite_labels |= root.force_overwrite_labels;
        spec.force_overwrite_annotations |= root.force_overwrite_annotations;
        spec.max_prune = spec.max_prune.or(root.max_prune);
        spec.timeout = root.timeout.or(spec.timeout);
        spec.inject_labels.extend(root.inject_labels.clone());
        spec.windows.extend(root.windows.iter().cloned());
        spec.ignore_fields.extend(root.ignore_fields.iter().cloned());
        spec.equivalences.extend(root.equivalences.iter().cloned());
        let is_new = |rule: &&crate::api::sync::HealthRule| {
            spec.health_rules.iter().all(|own| (&own.group, &own.kind) != (&rule.group, &rule.kind))
        };
        let rules: Vec<_> = root.health_rules.iter().filter(is_new).cloned().collect();
        spec.health_rules.extend(rules);
        spec.notify.extend(root.notify.iter().filter(|receiver| receiver.webhook.is_some()).cloned());
        let others = spec.other_sources.iter_mut().map(|other| &mut other.source);
        for source in others.chain([&mut spec.source]).filter(|source| !source.is_absent()) {
            source.allow_remote_bases = root.source.allow_remote_bases.or(source.allow_remote_bases);
        }
    }

    /// The Secrets that the root refers to.
    pub fn secrets(&self) -> Vec<crate::model::ObjectId> {
        let mut spec = self.given.spec.clone();
        let names = references::keys_mut(&mut spec).into_iter().flat_map(|keys| &keys.secret_ref);
        names.map(|name| references::id_of(&self.given, "Secret", name)).collect()
    }

    pub fn keys(&self) -> Option<KeysRef> {
        self.given.spec.decryption.as_ref()?.credentials.clone()
    }

    /// The root's spec. What it was given wins over the settings of `own`, the document that describes it.
    pub fn spec(&self, own: Option<&Sync>) -> (SyncSpec, Member) {
        let Sync { namespace, name, spec: given } = self.given.clone();
        let mut member =
            Member { name, namespace: namespace.clone(), account_namespace: namespace, ..Member::default() };
        let Some(own) = own else { return (given, member) };
        let mut spec = own.spec.clone();
        if let Some(theirs) = &own.spec.member {
            (member.name, member.namespace) = (theirs.name.clone(), theirs.namespace.clone());
            member.is_application = theirs.is_application;
            if given.service_account_name.is_none() && spec.service_account_name.is_some() {
                member.account_namespace.clone_from(&theirs.namespace);
            }
        }
        Self { is_paused: false, ..self.clone() }.hand_down(&mut spec, Follows::Root);
        let SourceSpec { repo, dir, reference, semver, path, credentials, verify, .. } = given.source.clone();
        let verify = verify.or(spec.source.verify.take()).filter(|_| dir.is_none());
        let read_as = given.source.read_as.or(spec.source.read_as);
        spec.source = SourceSpec { repo, dir, reference, semver, path, credentials, verify, read_as, ..spec.source };
        spec.notify.extend(given.notify.into_iter().filter(|receiver| receiver.webhook.is_none()));
        let spec = SyncSpec {
            default_namespace: given.default_namespace.or(spec.default_namespace),
            create_namespace: given.create_namespace || spec.create_namespace,
            cluster: given.cluster,
            service_account_name: given.service_account_name.or(spec.service_account_name),
            keep_objects: given.keep_objects.or(spec.keep_objects),
            prune: given.prune.or(spec.prune),
            depends_on: given.depends_on,
            labels: given.labels,
            helm: given.helm.or(spec.helm),
            kustomize: given.kustomize.or(spec.kustomize),
            substitute: given.substitute.or(spec.substitute),
            decryption: given.decryption.or(spec.decryption),
            ..spec
        };
        (spec, member)
    }

    pub fn sync(&self, spec: SyncSpec, member: Member) -> Sync {
        Sync { spec: SyncSpec { member: Some(Arc::new(member)), ..spec }, ..self.given.clone() }
    }
}

/// Whether a reference leaves `namespace`.
pub fn is_outside(reference: &NameRef, namespace: &str) -> bool {
    reference.namespace.as_ref().is_some_and(|other| other != namespace)
}

fn is_stand_in(source: &SourceSpec) -> bool {
    STAND_INS.iter().any(|(_, url)| source.repo.as_deref() == Some(url))
}
