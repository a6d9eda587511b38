//! Retiring an owner: its objects are deleted or released, and its ledger goes last.

use super::journal::{self, Journal, ROUNDS, Stop};
use super::moves::Moves;
use super::run::{Run, all};
use super::{Job, Progress, delete, hooks, survey};
use crate::cluster::ledger::Store;
use crate::model::ledger::{Attempt, Ledger, Role, Rollout, Root, Settings};
use crate::model::owner::SYNC_ORIGIN;
use crate::model::{
    Code, Digest, Live, ObjectId, ObjectReport, Outcome, Owner, Partial, Policy, Problem, Rendered, Resource,
    SyncReport,
};
use crate::plan::desired::{self, Context};
use crate::plan::guard::{self, Occasion};
use crate::plan::hooks::{Occasions, Phase, due};
use crate::plan::prune::{self, Departure, Fate, Situation};
use crate::plan::{record, secret_words};
use chrono::Utc;
use serde_json::Value;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::Duration;

/// What only Kubernetes itself has left to finalize is waited for this long, and then left to it.
const OWN_FINALIZERS: Duration = Duration::from_secs(10);
const SIBLING_TIME: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Retirement {
    Now,
    /// Only say what it would do.
    Preview,
}

/// Deletes or releases the objects, as the policy and the ledger say. `succeeded` means that the ledger is gone; `held`
/// and `failed` leave it, retiring, and the call may be repeated. A suspension or a window skips it. It needs no source.
pub async fn retire(job: &Job, how: Retirement) -> SyncReport {
    let job = &Job { is_retiring: true, ..job.clone() };
    let (run, journal) = (Run::new(job, how == Retirement::Preview), Journal::new(job));
    let mut retiree = Retiree {
        run,
        journal,
        settings: Settings::default(),
        moves: Moves::default(),
        departures: Vec::new(),
        ancestors: HashSet::new(),
        settled: Vec::new(),
    };
    let mut ended = Err(Stop::Again);
    // A pass that is being stopped may yet record its end, which it does without the Lease.
    for _ in 0..ROUNDS {
        if matches!(ended, Err(Stop::Again)) {
            ended = Box::pin(retiree.retire()).await;
        }
    }
    let mut report = SyncReport::new(&job.policy.owner);
    match ended {
        Ok(()) => {}
        Err(Stop::Skipped(reason)) => (report.outcome, report.message) = (Outcome::Skipped, reason),
        Err(Stop::Failed(problems)) => report.errors = problems,
        Err(Stop::Again) => {
            report.errors.push(Problem::new(Code::Superseded, "another agent wrote the ledger; run again"))
        }
    }
    report.errors.splice(0..0, retiree.departures.iter().filter_map(Departure::problem).cloned());
    retiree.conceal_what_failed().await;
    report.errors.iter_mut().for_each(|problem| problem.message = retiree.run.concealed.mask(&problem.message));
    if !report.errors.is_empty() {
        report.outcome = Outcome::Failed;
    } else if retiree.departures.iter().any(|departure| matches!(departure.fate, Fate::Hold(_))) {
        report.outcome = Outcome::Held;
    }
    if report.outcome != Outcome::Succeeded && retiree.journal.is_locked() {
        let _ = retiree.record(Some(report.outcome), report.errors.clone()).await;
    }
    retiree.journal.unlock(&retiree.run).await;
    report.revision = retiree.journal.root().applied.as_ref().map(|applied| applied.id.clone()).unwrap_or_default();
    let Retiree { run, settled, departures, .. } = retiree;
    let departed = departures.iter().filter_map(|departure| departure.report(run.is_preview));
    report.objects = settled.into_iter().chain(departed).map(|object| run.masked(object)).collect();
    SyncReport { finished_at: Some(Utc::now()), context: job.home.context(), ..report }
}

impl Job {
    /// Why the owner may not be retired now, if it is suspended.
    pub fn suspension(&self, root: &Root) -> Option<String> {
        if self.options.ignore_suspension {
            return None;
        }
        if self.policy.suspend {
            return Some(
                "the Sync is suspended by its `suspend` field, so nothing is deleted; set that to false".into(),
            );
        }
        let pause = root.controls.pause_at(Utc::now())?;
        let reason = if pause.reason.is_empty() { String::new() } else { format!(" ({})", pause.reason) };
        let (by, sync) = (&pause.by, self.as_arguments());
        Some(format!("the Sync is suspended by {by}{reason}, so nothing is deleted; run `espalier resume {sync}`"))
    }
}

/// Whether `object` is a Sync whose deletion would leave its objects, by its spec and by what its ledger recorded.
pub async fn spares_its_objects(run: &Run<'_>, id: &ObjectId, object: &Value) -> bool {
    if !is_sync(id) {
        return false;
    }
    let (owner, spec) = (Owner::sync(&id.namespace, &id.name), &object["spec"]);
    // The ledger of a Sync for another cluster is out of reach. Unread, it protects nothing.
    let root = match spec["cluster"].is_null() {
        true => Store::new(&run.cluster, &owner).root().await.ok().flatten(),
        false => None,
    };
    let policy =
        Policy { keep_objects: spec["keepObjects"].as_bool(), prune: spec["prune"].as_bool(), ..Policy::new(owner) };
    spec["mode"] == "observe" || policy.keeps_on_delete(&root.map(|root| root.settings).unwrap_or_default())
}

fn is_sync(id: &ObjectId) -> bool {
    id.is("espalier.dev", "Sync")
}

/// A Sync's finalizer waits for the Syncs that it delivers, so waiting for one of its `ancestors` would never end.
fn stop_waiting_for(ancestors: &HashSet<ObjectId>, departures: &mut [Departure]) {
    for departure in departures.iter_mut().filter(|it| it.fate == Fate::Terminating && ancestors.contains(&it.id)) {
        departure.fate = Fate::Deleted;
    }
}

struct Retiree<'a> {
    run: Run<'a>,
    journal: Journal,
    settings: Settings,
    moves: Moves,
    departures: Vec<Departure>,
    /// The Sync's own resource, the Sync that delivers that, and so on. Only read if it delivers Syncs itself.
    ancestors: HashSet<ObjectId>,
    /// Reports on hooks, and on objects that went before the last hooks ran.
    settled: Vec<ObjectReport>,
}

impl Retiree<'_> {
    async fn retire(&mut self) -> Result<(), Stop> {
        let job = self.run.job;
        self.journal.take_pen().await;
        if job.policy.gardener.is_none() || job.policy.keep_objects != Some(true) {
            self.run.refresh_catalog(self.run.started).await?;
        }
        self.journal.load(&self.run).await?;
        if !self.journal.stored.exists() && job.inherited.is_empty() {
            return Err(self.journal.store().absent().into());
        }
        self.stop_if_suspended()?;
        if !self.run.is_preview {
            if !self.has_never_run() {
                journal::window(job).map_err(Stop::Skipped)?;
            }
            self.stop_the_daemons().await?;
            if let Err(problem) = self.journal.lock(&mut self.run).await
                && !self.has_lost_its_home().await
            {
                return Err(problem.into());
            }
            self.journal.load(&self.run).await?;
        }
        let recorded = &self.journal.root().settings;
        self.settings = Settings { keep_objects: job.policy.keeps_on_delete(recorded), ..recorded.clone() };
        self.conceal_the_hooks();
        self.plan().await?;
        if self.run.is_preview {
            return Ok(());
        }
        self.stop_if_suspended()?;
        if self.run_hooks(Phase::PreDelete).await? {
            self.plan().await?;
        }
        self.remove_objects().await?;
        if self.is_held() {
            return Ok(());
        }
        if !self.journal.is_locked() {
            return Ok(());
        }
        self.record(None, Vec::new()).await?;
        if self.run_hooks(Phase::PostDelete).await? {
            let departures = std::mem::take(&mut self.departures);
            self.settled.extend(departures.iter().filter_map(|departure| departure.report(false)));
            self.plan().await?;
            self.remove_objects().await?;
        }
        if !self.is_held() {
            self.run.finishing("the ledger", self.journal.store().remove(&self.journal.stored)).await??;
        }
        Ok(())
    }

    fn stop_if_suspended(&self) -> Result<(), Stop> {
        let suspension = self.run.job.suspension(self.journal.root()).filter(|_| !self.has_never_run());
        suspension.map_or(Ok(()), |reason| Err(Stop::Skipped(reason)))
    }

    /// Its ledger only says why, so there is nothing for a suspension or a window to protect.
    fn has_never_run(&self) -> bool {
        self.journal.root().attempt.is_none() && self.journal.stored.ledger.entries.is_empty()
    }

    /// The ledger does not say which parts of a hook are secret, so all that may be are masked.
    fn conceal_the_hooks(&mut self) {
        let root = self.journal.root();
        if !root.plain_delete_hooks {
            self.conceal(root.delete_hooks.iter().map(|hook| hook.value()).collect());
        }
    }

    /// A policy that refuses a deletion may quote the object.
    async fn conceal_what_failed(&mut self) {
        let (run, departures) = (&self.run, &self.departures);
        let failed =
            (0..departures.len()).filter(|&at| departures[at].problem().is_some() && departures[at].entry.conceals);
        let reads = all(failed.collect(), |at: usize| async move {
            let Departure { id, resource, .. } = &departures[at];
            Some(run.cluster.get::<Live>(resource.as_ref()?, &id.namespace, &id.name).await.ok()??.value())
        });
        let objects = run.finishing("the objects", reads).await.unwrap_or_default();
        self.conceal(objects.into_iter().flatten().collect());
    }

    fn conceal(&mut self, objects: Vec<Value>) {
        let words = secret_words::of(&objects, &self.journal.stored.ledger);
        self.run.concealed.extend(words.iter().map(String::as_str));
    }

    /// A ManagedResource's objects go with it even when its namespace is being deleted. No Lease or ledger can be
    /// made there any more, by anyone, so it goes on without.
    async fn has_lost_its_home(&self) -> bool {
        let (job, namespaces) = (self.run.job, Resource::namespaces());
        let home = job.home.get::<Partial>(&namespaces, "", &job.policy.owner.namespace);
        job.policy.gardener.is_some() && matches!(home.await, Ok(Some(home)) if home.metadata.is_terminating())
    }

    fn is_held(&self) -> bool {
        self.departures.iter().any(|departure| matches!(departure.fate, Fate::Hold(_)))
    }

    /// A request to keep the objects is recorded in the same write, so that a rerun without it deletes nothing.
    async fn stop_the_daemons(&mut self) -> Result<(), Problem> {
        let policy = &self.run.job.policy;
        let (keeps, prune) = (policy.keep_objects == Some(true), policy.prune.filter(|prunes| !prunes));
        let marking = self.journal.store().edit(|root| {
            (root.controls.retiring, root.waiting, root.settings.suspend) = (true, None, policy.suspend);
            root.settings.keep_objects |= keeps;
            root.settings.prune = prune.or(root.settings.prune);
            Ok(())
        });
        match self.run.finishing("the ledger", marking).await? {
            // Its namespace may be taking the ledger at this very moment; what is inherited still has to go.
            Err(problem) if problem.code == Code::NotFound && !self.run.job.inherited.is_empty() => Ok(()),
            marked => marked,
        }
    }

    async fn plan(&mut self) -> Result<(), Problem> {
        let ledger = self.journal.stored.ledger.clone();
        if !self.settings.keep_objects {
            // Retiring must work with the source gone, so a sibling that cannot be read holds nothing back.
            self.moves = self.run.within("the other Syncs of the repository", self.run.moves(SIBLING_TIME)).await?;
        }
        if self.run.job.policy.gardener.is_none() && ledger.entries.keys().any(is_sync) {
            self.ancestors = self.run.within("the Syncs that deliver this one", self.read_ancestors()).await?;
        }
        let situation = situation(&self.run, &ledger, &self.settings, &self.moves);
        let mut departures = prune::departures(&situation);
        // Nothing is written to them, so a ManagedResource can let go even of a target that is gone.
        if self.run.job.policy.gardener.is_some() && self.settings.keep_objects {
            departures.iter_mut().for_each(|departure| departure.fate = Fate::Left("keepObjects is set".into()));
        }
        self.run.within("the objects", survey::survey(&self.run, &mut departures, &situation)).await?;
        prune::decide(&mut departures, &situation);
        for departure in departures.iter_mut().filter(|it| matches!(it.fate, Fate::Keep(_))) {
            departure.fate = Fate::Release("this hook is still running".into());
        }
        if self.settings.keep_objects && self.run.job.policy.gardener.is_none() {
            let is_explicit = self.run.job.policy.keep_objects == Some(true) || ledger.root.settings.keep_objects;
            for departure in &mut departures {
                match &mut departure.fate {
                    Fate::Terminating => departure.fate = Fate::Left("it is being deleted already".into()),
                    Fate::Release(reason) if !is_explicit => *reason = "prune is false".into(),
                    _ => {}
                }
            }
        }
        stop_waiting_for(&self.ancestors, &mut departures);
        self.departures = departures;
        Ok(())
    }

    async fn read_ancestors(&self) -> HashSet<ObjectId> {
        let (job, syncs) = (self.run.job, Resource::known("espalier.dev", "v1alpha1", "Sync", "syncs"));
        let named = |namespace: &str, name: &str| ObjectId::new(&syncs.group, &syncs.kind, namespace, name);
        let (mut ancestors, mut id) = (HashSet::new(), named(&job.policy.owner.namespace, &job.policy.owner.name));
        while ancestors.insert(id.clone())
            && let Ok(Some(sync)) = job.home.get::<Partial>(&syncs, &id.namespace, &id.name).await
            && let Some((namespace, name)) = sync.metadata.annotation(SYNC_ORIGIN).and_then(|it| it.split_once('/'))
        {
            id = named(namespace, name);
        }
        ancestors
    }

    async fn remove_objects(&mut self) -> Result<(), Stop> {
        // A hook may have run for long enough for someone to suspend the Sync.
        self.stop_if_suspended()?;
        let (run, ledger) = (&self.run, self.journal.stored.ledger.clone());
        let (situation, departures) = (situation(run, &ledger, &self.settings, &self.moves), &mut self.departures);
        let is_gardener = run.job.policy.gardener.is_some();
        let patience = if is_gardener { Duration::ZERO } else { run.job.options.linger.unwrap_or(Duration::MAX) };
        run.job.tell(Progress::Writing { objects: departures.iter().filter(|it| it.needs_write()).count() });
        for stage in delete::stages(run, departures) {
            if departures.iter().any(|departure| departure.problem().is_some()) {
                break;
            }
            if !is_gardener && delete::lingers(departures, &stage) {
                delete::await_gone(run, departures, guard::awaits_an_operator, patience).await?;
            }
            delete::carry_out(run, departures, &stage, &situation).await?;
            stop_waiting_for(&self.ancestors, departures);
        }
        if departures.iter().any(|departure| departure.problem().is_some()) {
            return Err(Stop::Failed(Vec::new()));
        }
        if is_gardener {
            return Ok(delete::await_gone(run, departures, |_| true, patience).await?);
        }
        delete::await_gone(run, departures, guard::awaits_an_operator, patience).await?;
        let _ = delete::await_gone(run, departures, |_| true, patience.min(OWN_FINALIZERS)).await;
        Ok(())
    }

    /// True if there were any.
    async fn run_hooks(&mut self, phase: Phase) -> Result<bool, Stop> {
        if self.settings.keep_objects {
            return Ok(false);
        }
        let (run, root) = (&self.run, self.journal.root());
        let rendered = Rendered { manifests: root.delete_hooks.clone(), ..Rendered::default() };
        let context =
            Context { policy: &run.job.policy, catalog: &run.catalog, entries: &Default::default(), judge: &run.judge };
        let due =
            due(&desired::prepare(&rendered, &context).map_err(Stop::Failed)?.hooks, phase, &Occasions::default());
        if due.is_empty() {
            return Ok(false);
        }
        let mut ledger = Ledger::clone(&self.journal.stored.ledger);
        let retirement = Digest::of(["retirement"]);
        let earlier = ledger.root.rollout.take().filter(|rollout| rollout.rendered == retirement);
        let run_id = Digest::of([ledger.root.serial.to_le_bytes()]);
        let mut rollout = earlier.unwrap_or(Rollout {
            run: run_id,
            rendered: retirement,
            install: false,
            charts_only: false,
            hooks: BTreeMap::new(),
        });
        if ledger.root.controls.reconcile > ledger.root.reconciled {
            rollout.hooks.retain(|_, state| *state == crate::model::ledger::HookState::Succeeded);
            (rollout.run, ledger.root.reconciled) = (run_id, ledger.root.controls.reconcile);
        }
        ledger.root.rollout = Some(rollout);
        self.journal.save(ledger, run).await?;
        hooks::run_hooks(run, &mut self.journal, phase, &due, &mut self.settled).await?;
        Ok(true)
    }

    async fn record(&mut self, outcome: Option<Outcome>, errors: Vec<Problem>) -> Result<(), Problem> {
        let stored = &self.journal.stored.ledger;
        let mut root = stored.root.clone();
        root.settings.keep_objects |= self.run.job.policy.keep_objects == Some(true);
        let (revision, by) = (root.applied.clone().unwrap_or_default(), self.run.job.agent.to_string());
        record::note_attempt(&mut root, Attempt { revision, outcome, errors, at: Utc::now(), by });
        // What is merely not deleted yet is still desired, should the retirement be called off.
        let is_settled =
            |it: &&Departure| it.entry.role != Role::Desired || !(it.needs_write() || it.fate == Fate::Open);
        let settled: Vec<_> = self.departures.iter().filter(is_settled).cloned().collect();
        let ledger = Ledger { root, entries: record::entries(&stored.entries, &[], &settled) };
        if record::is_news(stored, &ledger) { self.journal.save(ledger, &self.run).await } else { Ok(()) }
    }
}

fn situation<'a>(run: &'a Run<'_>, ledger: &'a Ledger, settings: &'a Settings, moves: &'a Moves) -> Situation<'a> {
    Situation {
        policy: &run.job.policy,
        occasion: Occasion::Retire,
        ledger,
        settings,
        allow: run.job.options.allow_prune,
        declared: HashMap::new(),
        desired_uids: HashSet::new(),
        moved: &moves.claims,
        caution: None,
        agent_namespace: run.job.agent_namespace.as_deref(),
    }
}
