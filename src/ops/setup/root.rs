//! The root Sync: what it is to be, given what the cluster has, and what its status says.

use super::keys::{self, Purpose, Wanted};
use super::requirements::unmet;
use super::step::{self, Step};
use crate::api::status::{Condition, READY, SyncStatus};
use crate::api::sync::{API_VERSION, Sync, SyncSpec};
use crate::cluster::ledger::Store;
use crate::cluster::{Cluster, Write};
use crate::model::{ApiResource, Live, Location, ObjectId, SyncError};
use crate::plan::deployers::other_owner;
use crate::resolve::{config, references};
use crate::source::enrolment::Repository;
use crate::source::{self, repository_key};
use serde::Deserialize as _;
use serde_json::{Value, json};

/// What the user has asked for.
pub struct Request<'a> {
    pub id: ObjectId,
    pub repository: Repository,
    /// Sets the fields that the user has given, apart from the repository, and leaves the rest.
    pub declare: &'a dyn Fn(&mut SyncSpec),
}

pub struct Root {
    pub sync: Sync,
    pub secrets: Vec<Wanted>,
    id: ObjectId,
    /// The resource as it is, and its spec.
    earlier: Option<(Live, SyncSpec)>,
}

impl Request<'_> {
    /// The root of a cluster that has no agent yet.
    pub fn first(&self) -> Result<Root, SyncError> {
        self.onto(None, "")
    }

    /// Whether the user has named this Secret.
    pub(super) fn names(&self, secret: &ObjectId) -> bool {
        let mut spec = SyncSpec::default();
        (self.declare)(&mut spec);
        references(&Sync { namespace: self.id.namespace.clone(), name: self.id.name.clone(), spec }).contains(secret)
    }

    pub(super) async fn root(&self, cluster: &Cluster, class: &str) -> Result<Root, SyncError> {
        let live = step::read(cluster, &ApiResource::syncs(), &self.id).await?;
        if live.as_ref().is_some_and(|live| live.metadata.is_terminating()) {
            return Err(unmet(format!(
                "{} is being deleted; wait for that, or if no agent runs, let `espalier uninstall` finish it",
                self.id
            )));
        }
        let spec = live.as_ref().map(|live| config::parse_spec("Sync", &live.value()["spec"])).transpose()?;
        let root = self.onto(live.zip(spec), class)?;
        root.check_owner()?;
        root.check_location(cluster).await?;
        Ok(root)
    }

    fn onto(&self, earlier: Option<(Live, SyncSpec)>, class: &str) -> Result<Root, SyncError> {
        let new = || SyncSpec { class: class.replace('*', ""), ..SyncSpec::default() };
        let mut spec = earlier.as_ref().map_or_else(new, |(_, spec)| spec.clone());
        // A login must not follow the Sync to another site.
        let site = spec.source.repo.as_deref().and_then(|url| Some(Repository::of(url).ok()?.site));
        spec.source.credentials.take_if(|_| site.as_ref() != Some(&self.repository.site));
        let inherited = spec.source.credentials.clone();
        (self.declare)(&mut spec);
        spec.source.repo = Some(self.repository.url.clone());
        // The root stands for a whole cluster, which one `kubectl delete` must not empty. A tree would hand
        // this down, and keep the objects of every child that leaves Git.
        if earlier.is_none() && !spec.expand {
            spec.keep_objects.get_or_insert(true);
        }
        if earlier.is_none() && spec.keep_objects == Some(true) {
            spec.prune.get_or_insert(true);
        }
        let mut sync = Sync { namespace: self.id.namespace.clone(), name: self.id.name.clone(), spec };
        let named = sync.spec.source.credentials.as_ref().and_then(|keys| keys.secret_ref.as_ref());
        if let Some(named) =
            named.filter(|it| self.repository.has_login() && it.name != Purpose::Git.secret_of(&sync).name)
        {
            let whose = if inherited == sync.spec.source.credentials { "already logs" } else { "is to log" };
            let advice = "put the login there, and give none in the URL or in ESPALIER_GIT_TOKEN";
            return Err(unmet(format!("{} {whose} in with the Secret {}; {advice}", self.id, named.name)));
        }
        let secrets = keys::move_into_secrets(&mut sync, self.repository.needs_credentials())?;
        if sync.spec.source.credentials.is_none() {
            self.repository.check_anonymous()?;
        }
        source::validate(&sync.spec.source)?;
        config::validate(&sync)?;
        Ok(Root { sync, secrets, id: self.id.clone(), earlier })
    }
}

fn location(spec: &SyncSpec) -> Option<Location> {
    Some(Location { repository: repository_key(spec.source.repo.as_deref()?), path: source::path(&spec.source).ok()? })
}

impl Root {
    pub fn manifest(&self) -> Value {
        let metadata = json!({"name": self.id.name, "namespace": self.id.namespace});
        json!({"apiVersion": API_VERSION, "kind": "Sync", "metadata": metadata, "spec": self.sync.spec})
    }

    pub(super) fn is_changed(&self) -> bool {
        self.earlier.as_ref().is_none_or(|(_, spec)| *spec != self.sync.spec)
    }

    fn check_owner(&self) -> Result<(), SyncError> {
        let owner = self.earlier.as_ref().and_then(|(live, _)| other_owner(&self.id, &live.metadata));
        match owner.filter(|_| self.is_changed()) {
            Some(owner) => Err(unmet(format!("{} comes from {}, so change it there", self.id, owner.name))),
            None => Ok(()),
        }
    }

    /// A Sync that is pointed at other manifests prunes all that it has applied.
    async fn check_location(&self, cluster: &Cluster) -> Result<(), SyncError> {
        let wanted = location(&self.sync.spec);
        if self.earlier.as_ref().is_some_and(|(_, spec)| location(spec) == wanted) {
            return Ok(());
        }
        let Some(root) = Store::new(cluster, &self.sync.owner()).root().await? else { return Ok(()) };
        match root.settings.location.as_ref().zip(wanted) {
            Some((Location { repository, path }, wanted))
                if root.settings.location_digests() != Some(wanted.digests()) =>
            {
                Err(unmet(format!(
                    "{} has applied the path {path:?} of {repository}, and would prune its objects; pass another \
                     --name for a second Sync, or apply a Sync with the new source yourself to move it",
                    self.id
                )))
            }
            _ => Ok(()),
        }
    }

    pub(super) async fn store(&self, cluster: &Cluster) -> Result<Step, SyncError> {
        if !self.is_changed() {
            return Ok(Step::new("unchanged", &self.id));
        }
        let (manifest, patch);
        let write = match &self.earlier {
            None => {
                manifest = self.manifest();
                Write::Create(&manifest)
            }
            // The agent writes the status at any time, so only a change of the spec is a conflict.
            Some((live, _)) => {
                let unchanged =
                    json!({"op": "test", "path": "/metadata/generation", "value": live.metadata.generation});
                patch = json!([unchanged, {"op": "replace", "path": "/spec", "value": self.sync.spec}]);
                Write::JsonPatch(&patch)
            }
        };
        let written = cluster.write(&ApiResource::syncs(), &self.id.namespace, &self.id.name, write).await;
        let written = written.map_err(|refusal| refusal.problem(format_args!("cannot write {}", self.id)))?;
        Ok(Step::of_write(&self.id, self.earlier.as_ref().map(|(live, _)| live), &written.object))
    }
}

/// The `Ready` condition of a Sync or SyncSet resource, once an agent has written it for the present spec.
pub(super) fn readiness(live: &Live) -> Option<Condition> {
    let status = SyncStatus::deserialize(&live.value()["status"]).ok()?;
    status.conditions.get(READY).filter(|_| status.observed_generation == live.metadata.generation).cloned()
}
