//! What one source of a Sync is fetched and rendered with: its credentials, keys, values and variables.

use super::charts::Reader;
use super::references::{self, named_by};
use super::resolver::{ScopedSync, SyncResolver};
use super::side::Side;
use crate::api::sync::{KeysRef, RemoteChart, Sync, ValuesFrom, Verify};
use crate::cluster::locked;
use crate::model::placeholder::{self, Unread};
use crate::model::{Code, Digest, Location, ObjectId, Redactor, SecretData, SyncError};
use crate::network::FetchPolicy;
use crate::plan::redaction::Redacted;
use crate::render::{self, Layout, Options, Values, Variable};
use crate::source::{Request, Source};
use futures::future::OptionFuture;
use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};
use std::time::Instant;

pub struct Inputs {
    resolver: SyncResolver,
    pub scoped: ScopedSync,
    /// `None` when rendering with no cluster.
    pub reader: Option<Reader>,
    /// Each Secret and ConfigMap as first read.
    read: Mutex<HashMap<ObjectId, Option<SecretData>>>,
    opened: Mutex<Option<Opened>>,
    /// Whether the spec has a release's settings, which name the chart that it had.
    pub is_recorded: bool,
    /// Whether what needs a key or a cluster becomes a placeholder.
    has_placeholders: bool,
    /// The references that could not be read, by name.
    unread: Mutex<BTreeMap<String, Unread>>,
}

/// The source as last opened.
struct Opened {
    /// The credentials and the signers.
    keys: [Option<SecretData>; 2],
    source: Arc<Source>,
    /// Kept for a source that is no repository, since finding a folder's takes a look at its checkout.
    location: Option<Location>,
}

impl Inputs {
    pub fn new(resolver: &SyncResolver, scoped: ScopedSync, reader: Option<Reader>, has_placeholders: bool) -> Self {
        Self {
            resolver: resolver.clone(),
            scoped,
            reader,
            read: Mutex::default(),
            opened: Mutex::default(),
            is_recorded: false,
            has_placeholders,
            unread: Mutex::default(),
        }
    }

    /// The same for another spec of the Sync.
    pub fn of(&self, sync: Sync, is_recorded: bool) -> Self {
        let scoped = ScopedSync { sync: Arc::new(sync), ..self.scoped.clone() };
        Self { is_recorded, ..Self::new(&self.resolver, scoped, self.reader.clone(), self.has_placeholders) }
    }

    pub fn side(&self) -> Option<&Side> {
        self.resolver.0.side.as_ref()
    }

    /// The render cache. A render from placeholders gets another than the passes use, so that none applies one.
    pub fn cache(&self) -> Arc<render::Cache> {
        let ScopedSync { sync, cache, .. } = &self.scoped;
        let is_drafted = sync.spec.member.iter().flat_map(|it| it.provided.values()).any(placeholder::is_among);
        match self.side() {
            Some(side) => side.cache(sync),
            None if is_drafted && !self.has_placeholders => Arc::default(),
            None => cache.rendered.clone(),
        }
    }

    pub fn unread(&self) -> Vec<Unread> {
        locked(&self.unread).values().cloned().collect()
    }

    /// The secret values that a child's settings may hold, such as in an address.
    pub fn secrets(&self) -> Redactor {
        self.scoped.sync.spec.member.as_ref().map(|member| member.secrets.0.clone()).unwrap_or_default()
    }

    pub fn masked(&self, problem: SyncError) -> SyncError {
        Redacted::new(problem, &self.secrets()).into_inner()
    }

    /// Masks a failure, and adds what was done without, since that may be its cause.
    pub fn explained(&self, problem: SyncError) -> SyncError {
        let mut problem = self.masked(problem);
        let names = crate::model::error::first_few(locked(&self.unread).keys(), 3);
        if !names.is_empty() {
            problem.message += &format!(" (tried without {names})");
        }
        problem
    }

    fn note(&self, name: String, why: &str, values: BTreeMap<String, Digest>) {
        let unread = Unread { warning: format!("{name} {why}"), name: name.clone(), values };
        locked(&self.unread).entry(name).or_insert(unread);
    }

    pub fn only_chart(&self) -> Option<&RemoteChart> {
        self.scoped.sync.spec.only_chart()
    }

    pub async fn pin_chart(&self, chart: RemoteChart, since: Instant, deadline: Instant) -> Result<String, SyncError> {
        let options = self.chart_options().await?;
        let pinning = tokio::task::spawn_blocking(move || render::pin_chart(&options, &chart, since, deadline));
        pinning
            .await
            .unwrap_or_else(|_| Err(SyncError::new(Code::Source, "reading the chart crashed; please report this")))
    }

    /// The options that fetching a chart needs.
    async fn chart_options(&self) -> Result<Options, SyncError> {
        let helm = &self.scoped.sync.spec.helm;
        let chart = helm.as_ref().and_then(|helm| helm.chart.as_ref());
        let FetchPolicy { reach, mirrors, downloads, ambient } =
            self.resolver.0.sources.settings.policy(self.scoped.downloader().as_ref());
        let address = chart.map(|chart| format!("{}/{}", chart.repo.trim_end_matches('/'), chart.name));
        Ok(Options {
            helm: helm.clone(),
            chart_credentials: self
                .credentials(address.as_deref(), chart.and_then(|it| it.credentials.as_ref()))
                .await?,
            chart_signers: self.signers(chart.and_then(|chart| chart.verify.as_ref())).await?,
            secrets: self.secrets(),
            asked_since: self.side().map(Side::since),
            reach,
            mirrors,
            downloads,
            ambient,
            ..Options::default()
        })
    }

    /// The credentials of an address that has a mirror need not exist.
    async fn credentials(
        &self,
        address: Option<&str>,
        keys: Option<&KeysRef>,
    ) -> Result<Option<SecretData>, SyncError> {
        let has_mirror = address.is_some_and(|address| self.resolver.0.sources.settings.mirrors.of(address).is_some());
        match self.keys(keys).await {
            Err(_) if has_mirror => Ok(None),
            Err(problem) => self.do_without(keys, problem, "cannot be read here, so the fetch is anonymous"),
            found => found,
        }
    }

    /// A checkout is read with no login, so only a remote base could miss it.
    async fn source_credentials(&self) -> Result<Option<SecretData>, SyncError> {
        let spec = &self.scoped.sync.spec.source;
        match self.side().is_some_and(|side| side.has_checkout_of(spec)) {
            true => Ok(self.keys(spec.credentials.as_ref()).await.unwrap_or_default()),
            false => self.credentials(spec.repo.as_deref(), spec.credentials.as_ref()).await,
        }
    }

    async fn signers(&self, verify: Option<&Verify>) -> Result<Option<SecretData>, SyncError> {
        let keys = verify.map(|verify| &verify.allowed_signers);
        let why = "cannot be read here, so no signature is checked";
        self.keys(keys).await.or_else(|problem| self.do_without(keys, problem, why))
    }

    /// Where placeholders are allowed, lists keys that cannot be read and goes on without them.
    fn do_without(
        &self,
        keys: Option<&KeysRef>,
        problem: SyncError,
        why: &str,
    ) -> Result<Option<SecretData>, SyncError> {
        let name = match keys.filter(|_| self.has_placeholders && problem.code != Code::Config) {
            Some(KeysRef { dir: Some(dir), .. }) => format!("the folder {}", dir.display()),
            Some(KeysRef { secret_ref: Some(name), .. }) => {
                references::id_of(&self.scoped.sync, "Secret", name).to_string()
            }
            _ => return Err(problem),
        };
        self.note(name, why, BTreeMap::new());
        Ok(None)
    }

    /// A Git repository is opened once for each set of keys.
    pub async fn source(&self) -> Result<Arc<Source>, SyncError> {
        let spec = &self.scoped.sync.spec.source;
        let signers = self.signers(spec.verify.as_ref()).await?;
        let keys = [self.source_credentials().await?, signers];
        if let Some(opened) = locked(&self.opened).as_ref().filter(|it| it.keys == keys && it.source.is_repository()) {
            return Ok(opened.source.clone());
        }
        let [credentials, signers] = keys.clone();
        let mut spec = spec.clone();
        spec.verify.take_if(|_| self.has_placeholders && signers.is_none());
        let request = Request { spec, credentials, signers, tenant: self.scoped.fetcher() };
        let source = Arc::new(self.resolver.0.sources.open(request).map_err(|problem| self.masked(problem))?);
        let location = (!source.is_repository()).then(|| source.location());
        *locked(&self.opened) = Some(Opened { keys, location, source: source.clone() });
        Ok(source)
    }

    /// What `source` has last returned.
    pub fn opened(&self) -> Option<Arc<Source>> {
        locked(&self.opened).as_ref().map(|it| it.source.clone())
    }

    pub fn location(&self) -> Option<Location> {
        locked(&self.opened).as_ref().map(|it| it.location.clone().unwrap_or_else(|| it.source.location()))
    }

    pub async fn options(&self) -> Result<Options, SyncError> {
        let ScopedSync { sync, tenant, .. } = &self.scoped;
        let spec = &sync.spec;
        let mut helm_values_from = Vec::new();
        for from in spec.helm.iter().flat_map(|helm| &helm.values_from) {
            let key = from.key.as_deref().unwrap_or("values.yaml");
            helm_values_from
                .extend(self.values(from, Some(key)).await?.into_iter().map(|(key, values)| self.as_yaml(key, values)));
        }
        let mut variables = spec.substitute.as_ref().map(|_| BTreeMap::new());
        if let Some((substitute, variables)) = spec.substitute.as_ref().zip(variables.as_mut()) {
            for from in &substitute.from {
                for (name, Values { text, secret, .. }) in self.values(from, from.key.as_deref()).await? {
                    variables.insert(name, Variable { value: String::from_utf8_lossy(&text).into(), secret });
                }
            }
            variables.extend(
                substitute
                    .vars
                    .iter()
                    .map(|(name, value)| (name.clone(), Variable { value: value.clone(), secret: false })),
            );
        }
        // Where its sources give it no variable, Flux leaves every expression as it is written.
        let has_sources = spec.substitute.as_ref().is_some_and(|substitute| !substitute.from.is_empty());
        variables.take_if(|found| found.is_empty() && has_sources && Layout::of(&spec.source).is_flux());
        if let Some(variables) = variables.as_mut().filter(|_| spec.allow_unset_variables) {
            variables.insert(Variable::LENIENT.into(), Variable { value: String::new(), secret: false });
        }
        let credentials = self.source_credentials().await?;
        Ok(Options {
            namespace: sync.default_namespace().into(),
            release_name: spec.member.as_ref().map_or(&sync.name, |member| &member.name).clone(),
            has_placeholders: self.has_placeholders,
            layout: Layout::of(&spec.source),
            helm_values_from,
            variables,
            kustomize: spec.kustomize.clone(),
            decryption: match &spec.decryption {
                Some(decryption) => match self.decryption_keys(decryption.credentials.as_ref()).await {
                    Err(broken_rule) if broken_rule.code == Code::Config => return Err(broken_rule),
                    keys => Some(keys.map(Option::unwrap_or_default)),
                },
                None => None,
            },
            has_cloud_identity: self.resolver.0.sources.settings.cloud_identity && self.scoped.downloader().is_none(),
            allow_remote: spec.source.allow_remote_bases.unwrap_or(tenant.is_none() && spec.source.verify.is_none()),
            repositories: Some(self.resolver.0.sources.bases(&spec.source, credentials, self.scoped.downloader())),
            ..self.chart_options().await?
        })
    }

    /// One placeholder for a whole file of Helm values stands for none.
    fn as_yaml(&self, key: String, values: Values) -> Values {
        let is_unread = self.has_placeholders && values.from.target_path.is_none() && placeholder::is_one(&values.text);
        let Some(id) = named_by(&self.scoped.sync, &values.from).filter(|_| is_unread) else { return values };
        let digests = [(key, Digest::of([&values.text]))].into();
        self.note(id.to_string(), "is encrypted, so the chart is rendered without its values", digests);
        Values { text: placeholder::file(&values.text), ..values }
    }

    /// A child whose document names no keys, or keys that cannot be read, has those of its root.
    async fn decryption_keys(&self, own: Option<&KeysRef>) -> Result<Option<SecretData>, SyncError> {
        let spare = self.scoped.sync.spec.member.as_ref().and_then(|member| member.spare_keys.as_ref());
        match self.keys(own).await {
            Ok(None) | Err(_) if spare.is_some() => self.keys(spare).await,
            keys => keys,
        }
    }

    /// The value under `key`, or every value.
    async fn values(&self, from: &ValuesFrom, key: Option<&str>) -> Result<Vec<(String, Values)>, SyncError> {
        let Some(id) = named_by(&self.scoped.sync, from) else { return Ok(Vec::new()) };
        let ObjectId { kind, name, .. } = &id;
        let keys = match Box::pin(self.object(&id)).await {
            Ok(Some(keys)) => keys,
            Ok(None) | Err(_) if self.has_placeholders => {
                self.note(
                    id.to_string(),
                    "is only in the cluster, so placeholders stand for its values",
                    BTreeMap::new(),
                );
                let key = key.unwrap_or(Variable::ANY);
                [(key.to_owned(), placeholder::text(format!("{id} {key}")).into())].into_iter().collect()
            }
            Ok(None) if from.optional => return Ok(Vec::new()),
            Err(_) if from.optional && Box::pin(self.has_no_cluster()).await => return Ok(Vec::new()),
            Ok(None) => return Err(references::absent(&id)),
            Err(problem) => return Err(problem),
        };
        if let Some(key) = key.filter(|key| keys.get(key).is_none() && !from.optional) {
            return Err(SyncError::new(
                Code::Reference,
                format!("the {kind} {name:?} has no key {key:?}; add it, or set `key`"),
            ));
        }
        let values = |(key, text): (&str, &[u8])| {
            let origin = format!("{kind}/{name} key {key}");
            let secret = id.is_secret() && !(self.has_placeholders && placeholder::is_one(text));
            (key.to_owned(), Values { origin, text: text.into(), secret, from: from.clone() })
        };
        Ok(keys.iter().filter(|(name, _)| key.is_none_or(|key| key == *name)).map(values).collect())
    }

    async fn keys(&self, reference: Option<&KeysRef>) -> Result<Option<SecretData>, SyncError> {
        OptionFuture::from(reference.map(|reference| Box::pin(self.read_keys(reference)))).await.transpose()
    }

    async fn read_keys(&self, reference: &KeysRef) -> Result<SecretData, SyncError> {
        match reference {
            KeysRef { dir: None, secret_ref: Some(secret) } => {
                let id = references::id_of(&self.scoped.sync, "Secret", secret);
                let keys = match self.object(&id).await? {
                    // The tree has the Secret only encrypted, as when it holds the very key that opens it.
                    Some(keys) if placeholder::is_among(&keys) => self.live(&id).await?,
                    keys => keys,
                };
                keys.ok_or_else(|| references::absent(&id))
            }
            reference => self.resolver.keys(&self.scoped, reference).await,
        }
    }

    /// The cluster's own, whatever the tree declares.
    async fn live(&self, id: &ObjectId) -> Result<Option<SecretData>, SyncError> {
        let mut sync = Sync::clone(&self.scoped.sync);
        sync.spec.member.iter_mut().for_each(|member| _ = Arc::make_mut(member).provided.remove(id));
        self.resolver.optional(&ScopedSync { sync: Arc::new(sync), ..self.scoped.clone() }, id).await
    }

    /// Whether a tree is rendered where there is no kubeconfig.
    async fn has_no_cluster(&self) -> bool {
        let spec = &self.scoped.sync.spec;
        self.reader.is_none() && (spec.expand || spec.is_generated()) && self.resolver.host(&self.scoped).await.is_err()
    }

    async fn object(&self, id: &ObjectId) -> Result<Option<SecretData>, SyncError> {
        if let Some(known) = locked(&self.read).get(id) {
            return Ok(known.clone());
        }
        let keys = match self.resolver.optional(&self.scoped, id).await {
            Err(problem) if !self.has_placeholders && self.has_no_cluster().await => {
                let advice = "--placeholders renders without it";
                return Err(SyncError::new(
                    Code::Reference,
                    format!("the tree does not declare {id}, and {problem}; {advice}"),
                ));
            }
            keys => keys?,
        };
        locked(&self.read).insert(id.clone(), keys.clone());
        Ok(keys)
    }
}
