//! Installs the agent with its root Sync, and waits for both. All is checked before anything is written.

use super::agent::{Agent, Heartbeat, cannot_look};
use super::keys::{self, Secret};
use super::requirements::{self, rights, unmet};
use super::root::{Request, Root, readiness};
use super::step::{self, Part, Step, Tell};
use crate::api::status::{HELD, SKIPPED, State, reason_for};
use crate::cluster::ledger::Store;
use crate::cluster::{Cluster, Permission, Query, Write};
use crate::model::{ApiErrorKind, ApiResource, Code, Live, ObjectId, Outcome, Partial, SyncError};
use crate::plan::deployers::{is_helms, other_owner};
use crate::resolve::references;
use crate::source::Sources;
use serde_json::{Value, json};
use std::time::{Duration, Instant};

const POLL: Duration = Duration::from_millis(250);
const ESTABLISHING_TIME: Duration = Duration::from_secs(30);
/// The agent starts a pass when a Secret changes. Until that has ended, the status is about the old keys.
const PASS_TIME: Duration = Duration::from_secs(3);
/// The binding that an operator may remove, to narrow what the agent deploys.
const DEPLOYER: &str = "espalier-deployer";
/// The failures that trying again does not cure.
const LASTING: [Code; 4] = [Code::Config, Code::Render, Code::Limit, Code::Source];

enum Standing {
    /// How the root's pass has ended, and its words for that.
    Ended(Outcome, String),
    Awaiting(String),
}

pub struct Bootstrap {
    cluster: Cluster,
    id: ObjectId,
    manifests: Vec<Value>,
    installed: Option<Agent>,
    image: String,
    root: Root,
    secrets: Vec<Secret>,
}

/// The agent's manifests for an image, or for the default one.
pub type Manifests<'a> = &'a dyn Fn(Option<&str>) -> Result<Vec<Value>, SyncError>;

impl Bootstrap {
    /// Writes nothing.
    pub async fn prepare(
        cluster: Cluster,
        request: &Request<'_>,
        image: Option<&str>,
        manifests: Manifests<'_>,
        sources: &Sources,
    ) -> Result<Self, SyncError> {
        let namespace = &request.id.namespace;
        requirements::kubernetes(&cluster).await?;
        let needed = needed_rights(&Part::all(&cluster, &manifests(None)?).await?, namespace);
        requirements::demand(&cluster, &needed, "to install the agent; ask an administrator of the cluster").await?;

        let (mut here, elsewhere): (Vec<_>, Vec<_>) =
            Agent::all(&cluster, namespace).await?.into_iter().partition(|agent| agent.id.namespace == *namespace);
        here.sort_by_key(|agent| agent.class().is_some());
        let installed = here.pop();
        let class = installed.as_ref().map(usable_class).transpose()?.unwrap_or_default();
        let mut root = request.root(&cluster, class).await?;
        check_class(&root.sync.spec.class, installed.as_ref(), &elsewhere)?;
        let image = image.or(installed.as_ref().map(Agent::image));
        if let Some(Agent { id, deployer: Some(deployer), .. }) =
            installed.as_ref().filter(|it| image != Some(it.image()))
        {
            return Err(unmet(format!("{id} comes from {deployer}, so change its image there")));
        }

        for id in references(&root.sync).iter().filter(|id| root.secrets.iter().all(|wanted| wanted.id != **id)) {
            if request.names(id) {
                keys::require(&cluster, id).await?;
            }
        }
        let mut secrets = Vec::new();
        for wanted in std::mem::take(&mut root.secrets) {
            secrets.extend(wanted.settle(&cluster, &request.repository).await?);
        }
        for secret in &secrets {
            secret.check_login(sources, &root.sync.spec.source).await?;
        }
        let manifests = manifests(image)?;
        let image = image.unwrap_or_default().to_owned();
        Ok(Self { cluster, id: request.id.clone(), manifests, installed, image, root, secrets })
    }

    pub fn installs_an_agent(&self) -> bool {
        self.installed.is_none()
    }

    pub fn deploy_key(&self) -> Option<&str> {
        self.secrets.iter().find_map(|secret| secret.content.deploy_key.as_deref())
    }

    pub fn unverified_host_key(&self) -> Option<&str> {
        self.secrets.iter().find_map(|secret| secret.content.unverified_host_key.as_deref())
    }

    pub async fn apply(&self, tell: Tell<'_>) -> Result<(), SyncError> {
        if let Some(Agent { id, deployer: Some(deployer), .. }) = &self.installed {
            tell(Step::keep(id, format!("the agent comes from {deployer}")));
        } else {
            for part in Part::all(&self.cluster, &self.manifests).await? {
                tell(self.install(&part).await?);
            }
        }
        for secret in &self.secrets {
            tell(secret.store(&self.cluster).await?);
        }
        self.await_definition().await?;
        tell(self.root.store(&self.cluster).await?);
        Ok(())
    }

    /// Leaves what others have set: an object of another deployer, a field that was changed, a removed binding.
    async fn install(&self, part: &Part<'_>) -> Result<Step, SyncError> {
        let Part { id, resource, manifest } = part;
        let live = part.live(&self.cluster).await?;
        match live.as_ref().map(|live| other_owner(id, &live.metadata)) {
            // The chart's definitions outlive its release, and keep its marks.
            Some(_) if id.is_crd() && live.as_ref().is_some_and(|live| is_helms(&live.metadata)) => {}
            Some(Some(owner)) => return Ok(Step::keep(id, format!("it comes from {}", owner.name))),
            // Its Pod Security label would bar workloads that run there today.
            Some(None) if id.is_namespace() => return Ok(Step::new("unchanged", id)),
            None if self.installed.is_some() && id.name.starts_with(DEPLOYER) => {
                return Ok(Step::keep(id, "it was removed, and stays so"));
            }
            _ => {}
        }
        let write = async |write| self.cluster.write::<Live>(resource, &id.namespace, &id.name, write).await;
        let new_image =
            json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": self.image}]);
        let is_upgraded = self.installed.as_ref().is_some_and(|agent| agent.id == *id && agent.image() != self.image);
        // The new agent's fields would be dropped under an earlier schema, whoever has applied that.
        let text = manifest.to_string();
        let written = match write(if id.is_crd() { Write::Apply(&text) } else { Write::Offer(manifest) }).await {
            Err(refusal) if refusal.why == ApiErrorKind::Conflict && is_upgraded => {
                write(Write::JsonPatch(&new_image)).await
            }
            Err(refusal) if refusal.why == ApiErrorKind::Conflict => {
                return Ok(Step::keep(id, "someone has set other values in it than `espalier install` prints"));
            }
            written => written,
        };
        let written = written.map_err(|refusal| refusal.problem(format_args!("cannot apply {id}")))?;
        Ok(Step::of_write(id, live.as_ref(), &written.object))
    }

    async fn await_definition(&self) -> Result<(), SyncError> {
        let started = Instant::now();
        let query = Query::named(&self.id.namespace, &self.id.name);
        loop {
            match self.cluster.list::<Partial>(&ApiResource::syncs(), &query).await {
                Err(refusal) if refusal.why == ApiErrorKind::NotServed && started.elapsed() < ESTABLISHING_TIME => {
                    tokio::time::sleep(POLL).await;
                }
                listed => return listed.map(drop).map_err(|refusal| refusal.problem("the cluster serves no Syncs")),
            }
        }
    }

    /// Returns how the root's pass has ended, and its words for that. `show` is told of each new thing that is awaited.
    pub async fn wait(&self, max_wait: Duration, show: impl Fn(&str)) -> Result<(Outcome, String), SyncError> {
        let started = Instant::now();
        let mut heartbeat = Heartbeat::default();
        let mut shown = String::new();
        if self.secrets.iter().any(Secret::is_changed) {
            tokio::time::sleep(PASS_TIME.min(max_wait)).await;
        }
        loop {
            let awaited = match self.look(&mut heartbeat).await {
                Ok(Standing::Ended(outcome, message)) => return Ok((outcome, message)),
                Ok(Standing::Awaiting(awaited)) => awaited,
                // The root's own objects may take the API server away for a while.
                Err(problem) => format!("the cluster: {problem}"),
            };
            if started.elapsed() >= max_wait {
                let advice = "everything stays installed, and you can run this again to keep waiting";
                return Err(SyncError::new(Code::Timeout, format!("timed out waiting for {awaited}; {advice}")));
            }
            if awaited != shown {
                show(&awaited);
                shown = awaited;
            }
            tokio::time::sleep(POLL).await;
        }
    }

    async fn look(&self, heartbeat: &mut Heartbeat) -> Result<Standing, SyncError> {
        let cluster = &self.cluster;
        let namespace = &self.id.namespace;
        let Some(sync) = step::read(cluster, &ApiResource::syncs(), &self.id).await? else {
            return Ok(Standing::Ended(Outcome::Failed, "it has been deleted".into()));
        };
        heartbeat.listen(cluster, namespace).await.map_err(|refusal| refusal.problem("cannot list the Leases"))?;
        // A status that is older than this run may be that of an agent which has since stopped.
        let is_fresh = self.root.is_changed();
        let ready = readiness(&sync).filter(|_| is_fresh || heartbeat.is_heard);
        let is_upgraded = self.installed.as_ref().is_some_and(|agent| agent.image() != self.image);
        if is_upgraded || ready.is_none() {
            let agents = Agent::within(cluster, namespace).await.map_err(cannot_look)?;
            if let Some(agent) = agents.first()
                && let Some(trouble) = agent.trouble(cluster).await
            {
                return Ok(Standing::Awaiting(format!("the agent: {trouble}")));
            }
        }
        let Some(ready) = ready else { return Ok(Standing::Awaiting(format!("the agent to take up {}", self.id))) };
        let awaits_key = ready.reason == reason_for(Code::Source) && self.deploy_key().is_some();
        // The ledger is written first, so the status may still be about the key.
        if awaits_key
            && is_fresh
            && let Some(problem) = self.missing_path().await?
        {
            return Ok(Standing::Ended(Outcome::Failed, problem.message));
        }
        let outcome = match (ready.status, ready.reason.as_str()) {
            (_, HELD) => Outcome::Held,
            (_, SKIPPED) => Outcome::Skipped,
            (State::True, _) => Outcome::Succeeded,
            (_, reason) if LASTING.map(reason_for).contains(&reason) && is_fresh && !awaits_key => Outcome::Failed,
            _ => return Ok(Standing::Awaiting(format!("{}: {}", self.id, ready.message))),
        };
        Ok(Standing::Ended(outcome, ready.message))
    }

    /// The agent's error if it has read the repository, and not found the path there.
    async fn missing_path(&self) -> Result<Option<SyncError>, SyncError> {
        let attempt = Store::new(&self.cluster, &self.root.sync.owner()).root().await?.and_then(|root| root.attempt);
        Ok(attempt.into_iter().flat_map(|attempt| attempt.errors).find(|problem| problem.code == Code::PathNotFound))
    }
}

fn needed_rights(parts: &[Part], namespace: &str) -> Vec<Permission> {
    let of_part = |part: &Part| match part.id.kind.as_str() {
        "ClusterRole" => rights(&["create", "patch", "bind", "escalate"], &part.resource, ""),
        _ => rights(&["create", "patch"], &part.resource, &part.id.namespace),
    };
    let mut needed: Vec<_> = parts.iter().flat_map(of_part).collect();
    needed.extend(rights(&["get", "create", "update"], &ApiResource::secrets(), namespace));
    needed.extend(rights(&["get", "create", "patch"], &ApiResource::syncs(), namespace));
    let mut seen = std::collections::HashSet::new();
    needed.retain(|right| seen.insert(right.clone()));
    needed
}

/// The class that an agent which is already there serves.
fn usable_class(agent: &Agent) -> Result<&str, SyncError> {
    let own = env!("CARGO_PKG_VERSION");
    if let Some(theirs) = agent.version().filter(|theirs| own.parse().is_ok_and(|own: semver::Version| own < *theirs)) {
        // Older definitions would drop fields from its Syncs.
        return Err(unmet(format!("{} runs version {theirs}, and this program is {own}; use that version", agent.id)));
    }
    let advice = "add the Sync to its config, or choose another namespace with -n";
    agent.class().ok_or_else(|| unmet(format!("{} serves no Sync resources; {advice}", agent.id)))
}

/// Two agents would both serve the root, and one of them as a tenant's.
pub fn check_class(class: &str, installed: Option<&Agent>, elsewhere: &[Agent]) -> Result<(), SyncError> {
    if !installed.map_or(class.is_empty(), |agent| agent.serves(class)) {
        return Err(unmet(format!("the agent would not serve the class {class:?}; give the Sync the agent's class")));
    }
    match elsewhere.iter().find(|agent| installed.is_none() && agent.serves(class)) {
        Some(Agent { id, .. }) => Err(unmet(format!("{id} already serves this cluster; pass -n {}", id.namespace))),
        None => Ok(()),
    }
}
