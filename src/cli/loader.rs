//! Turns flags, and the config that they name, into Syncs. The daemon repeats this on each reload.

use super::Context;
use super::errors::usage;
use super::flags::{PolicyFlags, RolloutFlags, SourceFlags};
use crate::api::sync::{Sync, SyncSpec};
use crate::cluster::{Access, Target, locked};
use crate::model::SyncError;
use crate::model::error::first_few;
use crate::model::tree::Tree;
use crate::resolve::{ConfigReader, SyncResolver, config, trust};
use std::collections::HashMap;
use std::path::Path;
use std::sync::{Arc, Mutex};

#[derive(Clone)]
pub struct Loader {
    source: SourceFlags,
    policy: PolicyFlags,
    rollout: RolloutFlags,
    /// The default Sync name, set only for a command that needs no cluster.
    offline_name: Option<&'static str>,
    may_read_cluster: bool,
    access: Access,
    given_namespace: Option<String>,
    /// Each context's namespace, cached so that `kubectl config set-context` cannot move a Sync to another ledger.
    namespaces: Arc<Mutex<HashMap<Target, String>>>,
}

pub struct Loaded {
    /// The Syncs that were asked for, of any class.
    pub chosen: Vec<Arc<Sync>>,
    /// Every Sync in the config, chosen or not, for `SyncResolver::set_configured`.
    pub known_syncs: Vec<Arc<Sync>>,
}

impl Loader {
    pub fn new(context: &Context, source: SourceFlags, policy: PolicyFlags, rollout: RolloutFlags) -> Self {
        let access = context.access.clone();
        let given_namespace = context.given_namespace.clone();
        Self {
            source,
            policy,
            rollout,
            offline_name: None,
            may_read_cluster: true,
            access,
            given_namespace,
            namespaces: Arc::default(),
        }
    }

    /// For a command that needs neither a kubeconfig nor a name.
    pub fn offline(self, default_name: &'static str) -> Self {
        Self { offline_name: Some(default_name), ..self }
    }

    /// For an offline command that reads no Secret either, so that the kubeconfig has no say in a Sync's namespace.
    pub fn without_cluster(self) -> Self {
        Self { may_read_cluster: false, ..self }
    }

    pub fn config(&self) -> Option<&Path> {
        self.source.config.as_deref()
    }

    /// The class that this run serves; empty by default.
    pub fn class(&self) -> &str {
        self.policy.class.as_deref().unwrap_or_default()
    }

    /// Whether no flag describes a Sync, as when a daemon serves only custom resources. `load` would then fail.
    pub fn is_blank(&self) -> bool {
        self.source == SourceFlags::default() && self.rollout == RolloutFlags::default() && !self.policy.overrides()
    }

    /// Loads the Syncs, of which a config may have none. Blocks while it reads files.
    pub fn load(&self) -> Result<Loaded, Vec<SyncError>> {
        let known_syncs = self.known_syncs()?;
        Ok(Loaded { chosen: self.choose(&known_syncs)?, known_syncs })
    }

    /// Every Sync, chosen or not.
    pub fn known_syncs(&self) -> Result<Vec<Arc<Sync>>, Vec<SyncError>> {
        match self.config() {
            Some(path) => self.read(path, None),
            None => Ok(vec![self.overridden(self.made_of_flags().inspect(trust)?)?]),
        }
    }

    /// Like `load`, but fails if the config has no Sync, so that a command does not succeed by doing nothing.
    pub fn load_some(&self) -> Result<Loaded, Vec<SyncError>> {
        let known_syncs = self.known_syncs()?;
        Ok(Loaded { chosen: self.choose_some(&known_syncs)?, known_syncs })
    }

    /// Those of `syncs` that were asked for. Fails if there is none.
    pub fn choose_some(&self, syncs: &[Arc<Sync>]) -> Result<Vec<Arc<Sync>>, Vec<SyncError>> {
        let chosen = self.choose(syncs)?;
        match self.config().filter(|_| chosen.is_empty()) {
            Some(path) => Err(usage(format!(
                "there is no Sync in {}; give a file of Sync documents, or the folder that directly holds such files",
                path.display()
            ))
            .into()),
            None => Ok(chosen),
        }
    }

    /// Lets `resolver` read the config again before it deletes, unless the config is a pipe, which is read once.
    pub fn share_config(&self, resolver: &SyncResolver) {
        if let Some(path) = self.config().filter(|path| path.is_file() || path.is_dir()) {
            resolver.set_config_reader(path.to_owned(), Arc::new(self.clone()));
        }
    }

    fn made_of_flags(&self) -> Result<Sync, SyncError> {
        if !self.source.names_a_source() {
            return Err(usage("no source is named; pass --config PATH, or --name NAME with --repo URL or --dir DIR"));
        }
        let name = self.source.name.as_deref().or(self.offline_name).ok_or_else(|| {
            usage(
                "the Sync needs a name, under which its objects are recorded; pass --name NAME, the same on every run",
            )
        })?;
        let spec = SyncSpec { class: self.class().into(), ..self.source.spec() };
        crate::source::validate(&spec.source)?;
        Ok(Sync { namespace: self.namespace_for(&spec)?, name: name.into(), spec })
    }

    fn overridden(&self, mut sync: Sync) -> Result<Arc<Sync>, SyncError> {
        let declared = sync.spec.clone();
        self.source.apply_to(&mut sync.spec);
        self.policy.apply_to(&mut sync.spec);
        self.rollout.apply_to(&mut sync.spec);
        if self.config().is_none() || sync.spec != declared {
            config::validate(&sync)?;
        }
        Ok(Arc::new(sync))
    }

    fn choose(&self, known_syncs: &[Arc<Sync>]) -> Result<Vec<Arc<Sync>>, SyncError> {
        let Some(name) = &self.source.name else { return Ok(known_syncs.to_vec()) };
        let mut named: Vec<_> = known_syncs.iter().filter(|sync| sync.name == *name).cloned().collect();
        if named.is_empty() {
            let names = first_few(known_syncs.iter().map(|sync| &sync.name), 10);
            let names = if names.is_empty() { "none" } else { &names };
            return Err(usage(format!("the config has no Sync called {name}; it has {names}")));
        }
        if named.len() > 1 {
            let places = first_few(named.iter().map(|sync| &sync.namespace), 10);
            named.retain(|sync| Some(&sync.namespace) == self.given_namespace.as_ref());
            if named.is_empty() {
                return Err(usage(format!("the config has a Sync called {name} in each of {places}; choose with -n")));
            }
        }
        Ok(named)
    }

    fn namespace_for(&self, spec: &SyncSpec) -> Result<String, SyncError> {
        if let Some(given) = &self.given_namespace {
            return Ok(given.clone());
        }
        if self.offline_name.is_none() {
            return self.namespace_of_context(spec);
        }
        let sync = Sync { namespace: String::new(), name: String::new(), spec: spec.clone() };
        let reads_cluster = self.may_read_cluster && !crate::resolve::references(&sync).is_empty();
        Ok(reads_cluster.then(|| self.namespace_of_context(spec).ok()).flatten().unwrap_or_else(|| "default".into()))
    }

    /// The default namespace of the Sync's own kubeconfig context, so that `status --context` finds its ledger.
    fn namespace_of_context(&self, spec: &SyncSpec) -> Result<String, SyncError> {
        let context = spec.cluster.as_ref().and_then(|cluster| cluster.context.clone());
        let target = context.map_or(Target::Own, Target::Context);
        let mut known = locked(&self.namespaces);
        if let Some(namespace) = known.get(&target) {
            return Ok(namespace.clone());
        }
        // `block_on` is safe: the future only reads the kubeconfig, and never waits.
        let namespace = futures::executor::block_on(self.access.default_namespace(&target))?;
        Ok(known.entry(target).or_insert(namespace).clone())
    }
}

impl ConfigReader for Loader {
    fn read(&self, path: &Path, committed: Option<(&dyn Tree, &str)>) -> Result<Vec<Arc<Sync>>, Vec<SyncError>> {
        let namespace_for = |spec: &SyncSpec| self.namespace_for(spec);
        let declared = match committed {
            Some((tree, inside)) => config::load_committed(path, tree, inside, &namespace_for)?,
            None => config::load(path, &namespace_for).inspect(|syncs| syncs.iter().for_each(trust))?,
        };
        declared.into_iter().map(|sync| Ok(self.overridden(sync)?)).collect()
    }
}
