//! Recording a pass, waiting for health, and the report.

use super::Pass;
use crate::engine::session::Stop;
use crate::engine::{ChangeDetection, Progress};
use crate::model::ledger::{Attempt, Fallback, Ledger, Undone, Wait};
use crate::model::revision::short;
use crate::model::{Action, ApiResource, Code, ObjectReport, Outcome, Partial, SyncError, SyncReport};
use crate::plan::hooks::Phase;
use crate::plan::prune::{PruneAction, PruneCandidate};
use crate::plan::{Item, Step, history, record};
use chrono::Utc;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

/// What `SyncFail` hooks get when the pass itself has used up its time.
const CLEAN_UP: Duration = Duration::from_secs(60);
/// One push cues every Sync of a repository. Those with nothing to write let the others go first.
const COURTESY: Duration = Duration::from_millis(150);
/// What the objects get to show their health when a release has used up its time.
const LAST_LOOK: Duration = Duration::from_secs(1);

struct Ending {
    outcome: Outcome,
    errors: Vec<SyncError>,
    fallback: Option<Fallback>,
}

impl Pass<'_> {
    /// The report, and whether a rollback is to follow. Absent if the pass must start over.
    pub(super) async fn conclude(&mut self, mut ended: Result<(), Stop>) -> Option<(SyncReport, bool)> {
        let policy = &self.run.ctx.policy;
        if ended.is_ok() && policy.wait && !self.run.is_preview && !self.has_fallen_back() {
            ended = self.await_health().await;
        }
        if ended.is_ok() && self.round.has_waited {
            ended = self.prune_after_rollout().await;
        }
        let (mut errors, mut message) = (Vec::new(), None);
        match ended {
            Err(Stop::Again) => return None,
            Err(Stop::Skipped(reason)) => message = Some(reason),
            Err(Stop::Failed(problems)) => errors = problems,
            Ok(()) => {}
        }
        errors.splice(0..0, self.round.problems().cloned());
        let is_cancelled = errors.iter().any(|problem| problem.code == Code::Cancelled);
        if !errors.is_empty() && !is_cancelled && self.round.is_accepted && !self.round.is_applied {
            self.run.deadline = self.run.deadline.max(Instant::now() + CLEAN_UP);
            if let Err(Stop::Failed(problems)) = self.run_phase(Phase::SyncFail).await {
                errors.extend(problems);
            }
        }
        errors.iter_mut().for_each(|problem| problem.message = self.run.redactor.mask(&problem.message));
        let mut ending = self.ending(errors, message.is_some());
        let mut falls_back = ending.fallback.is_some() && !self.has_fallen_back();
        if !self.run.is_preview {
            match self.record_end(&ending).await {
                Ok(()) => {}
                Err(problem)
                    if problem.code == Code::Superseded && !self.session.has_recorded && ending.errors.is_empty() =>
                {
                    return None;
                }
                Err(problem) => {
                    falls_back = false;
                    // Having lost the ledger to a newer pass is no failure of this one, unless it was still writing.
                    if ending.errors.is_empty() && (problem.code != Code::Superseded || self.session.is_locked()) {
                        (ending.outcome, ending.errors) = (Outcome::Failed, vec![problem]);
                    }
                }
            }
            self.session.unlock(&self.run).await;
        }
        self.run.ctx.cache.is_discovery_stale.fetch_or(ending.outcome == Outcome::Failed, Ordering::Relaxed);
        self.run.ctx.cache.has_checked.store(ending.outcome != Outcome::Skipped, Ordering::Relaxed);
        Some((self.report(ending, message.unwrap_or_default()), falls_back))
    }

    /// The Lease is not held for this wait, which writes nothing.
    async fn await_health(&mut self) -> Result<(), Stop> {
        if self.session.has_recorded && self.round.health() != Some(true) {
            self.record_progress().await?;
            self.session.unlock(&self.run).await;
            self.run.ctx.tell(Progress::Applied);
        }
        let applied = (0..self.round.items.len()).filter(|&at| self.round.items[at].is_applied()).collect();
        self.await_items(applied, Vec::new(), "the objects to be healthy").await
    }

    /// Under `rollbackOnFailure`, a release has one `timeout` to become healthy, however many commits interrupt the wait.
    pub(super) fn end_of_probation(&self) -> Option<Instant> {
        let policy = &self.run.ctx.policy;
        let release = self.round.base.as_ref()?.root.history.last().filter(|_| policy.rollback_on_failure)?;
        let is_awaited = release.outcome == Outcome::Skipped && release.healthy.is_none();
        let waited = (Utc::now() - release.at).to_std().ok()?;
        let is_ours = release.manifests == self.round.release.manifests && !self.has_changed_something();
        (is_awaited && is_ours).then(|| Instant::now() + policy.timeout.saturating_sub(waited).max(LAST_LOOK))
    }

    fn has_fallen_back(&self) -> bool {
        self.round.fallback.is_some()
    }

    fn ending(&self, mut errors: Vec<SyncError>, is_skipped: bool) -> Ending {
        let (round, mut fallback) = (&self.round, self.round.fallback.clone());
        let is_its_fault =
            |it: &&SyncError| matches!(it.code, Code::Unhealthy | Code::Timeout | Code::Hook | Code::Rejected);
        if let Some(Fallback { failed, to, reason, .. }) = &fallback {
            let to =
                round.returns_to.as_ref().map_or(short(to).into(), |release| format!("release {}", release.label()));
            let failure = format!("{} failed ({reason})", short(failed));
            let until = "until the manifests change or `espalier reconcile` is run";
            errors.push(match round.is_applied || errors.is_empty() {
                true => SyncError::new(Code::RolledBack, format!("{failure}, so {to} is applied {until}")),
                false => SyncError::new(Code::Other, format!("{failure}, and the return to {to} has failed too")),
            });
        } else if let Some(problem) = errors.iter().find(is_its_fault)
            && self.run.ctx.policy.rollback_on_failure
            && round.is_accepted
            && !round.is_rollback
        {
            let root = self.ledger(None).root;
            let choice = root.history.last().zip(history::last_healthy(&root));
            fallback = choice.map(|(failed, to)| history::falling_back(failed, to, problem.message.clone()));
        }
        let outcome = match () {
            () if !errors.is_empty() => Outcome::Failed,
            () if is_skipped => Outcome::Skipped,
            () if self.round.candidates.iter().any(|candidate| matches!(candidate.fate, PruneAction::Hold(_))) => {
                Outcome::Held
            }
            () => Outcome::Succeeded,
        };
        Ending { outcome, errors, fallback }
    }

    /// Records the plan, and as much of it as is done.
    pub(super) async fn record_progress(&mut self) -> Result<(), SyncError> {
        let ledger = self.ledger(None);
        if self.session.has_recorded && !record::is_news(&self.session.stored.ledger, &ledger) {
            return Ok(());
        }
        self.save(ledger).await
    }

    /// In a cluster, the agent's Pod tells more than its account does.
    async fn save(&mut self, mut ledger: Ledger) -> Result<(), SyncError> {
        let ctx = self.run.ctx;
        let is_by_a_user = |attempt: &&mut Attempt| attempt.by == *ctx.agent && ctx.agent_namespace.is_none();
        if let Some(attempt) = ledger.root.attempt.as_mut().filter(is_by_a_user) {
            attempt.by = self.user().await;
        }
        self.session.save(ledger, &self.run).await
    }

    async fn record_end(&mut self, ending: &Ending) -> Result<(), SyncError> {
        // These say nothing about the Sync, or mean that the ledger is not ours to write.
        let is_unrecorded = |it: &SyncError| {
            matches!(it.code, Code::Older | Code::Lease | Code::Ledger | Code::Superseded | Code::Cancelled)
        };
        let may_note =
            !ending.errors.iter().any(is_unrecorded) && (self.session.is_locked() || !self.session.is_unfinished());
        if self.round.base.is_none() || !(self.round.is_accepted || may_note) {
            return Ok(());
        }
        self.session.lock_writes().await;
        let mut ledger = self.ledger(Some(ending));
        let (ctx, stored) = (self.run.ctx, &self.session.stored.ledger);
        let minds_health = ctx.policy.wait || ctx.options.records_health || self.session.has_recorded;
        if !record::is_news(stored, &ledger) || !minds_health && record::is_only_health(stored, &ledger) {
            return Ok(());
        }
        if ending.outcome == Outcome::Skipped && !self.session.stored.exists() {
            self.record_first_skip(ledger).await;
            return Ok(());
        }
        if self.run.ctx.options.detection == ChangeDetection::WatchCache
            && !self.session.has_recorded
            && !self.session.is_locked()
        {
            self.session.unlock_writes();
            tokio::time::sleep(COURTESY).await;
            self.session.lock_writes().await;
        }
        loop {
            let asked = Instant::now();
            match self.save(ledger).await {
                Ok(()) => break self.round.items.iter().for_each(|item| self.run.ctx.cache.settle_new(item, asked)),
                // Another agent has passed over the same revision while this one waited for health.
                Err(problem)
                    if problem.code == Code::Superseded && self.session.has_recorded && !self.session.is_locked() =>
                {
                    self.run.deadline = self.run.deadline.max(Instant::now() + Duration::from_secs(5));
                    self.session.load(&self.run).await?;
                    if self.session.is_unfinished()
                        || self.makes_a_release()
                        || self.session.root().applied.as_ref() != Some(&self.round.applying)
                    {
                        return Err(problem);
                    }
                    ledger =
                        Ledger { entries: self.session.stored.ledger.entries.clone(), ..self.ledger(Some(ending)) };
                }
                Err(problem) => return Err(problem),
            }
        }
        Ok(())
    }

    /// Lets `status` show a Sync that may not write yet. For that reason, its namespace is not created.
    async fn record_first_skip(&mut self, ledger: Ledger) {
        let (ctx, namespaces) = (self.run.ctx, ApiResource::namespaces());
        if ctx.policy.gardener.is_some() {
            return;
        }
        let home = ctx.home.get::<Partial>(&namespaces, "", &ctx.policy.owner.namespace);
        if !matches!(self.run.within("the ledger", home).await, Ok(Ok(None)) | Err(_))
            && let Err(problem) = self.session.save(ledger, &self.run).await
        {
            tracing::debug!(sync = %ctx.policy.owner, "the skipped pass is not recorded: {problem}");
        }
    }

    fn undone(&self) -> Vec<Undone> {
        let items = self.round.items.iter().filter(|item| !item.is_applied()).map(|item| item.report(false));
        record::undone(items.chain(self.departure_reports(false)), |report| self.run.masked(report))
    }

    /// A rejected plan records no new hold, so there is none that anyone could approve.
    fn departure_reports(&self, prunes: bool) -> impl Iterator<Item = ObjectReport> {
        let is_rejected = !self.run.is_preview && !self.round.is_accepted;
        self.round.candidates.iter().filter_map(move |candidate| match candidate.fate {
            PruneAction::Hold(_) if is_rejected && candidate.entry.hold.is_none() => {
                PruneCandidate { fate: PruneAction::Open, ..candidate.clone() }.report(prunes)
            }
            _ => candidate.report(prunes),
        })
    }

    /// The ledger as things stand; `ending` is absent while the pass runs.
    fn ledger(&self, ending: Option<&Ending>) -> Ledger {
        let (ctx, round, stored) = (self.run.ctx, &self.round, &self.session.stored.ledger);
        let (mut root, at, by) = (stored.root.clone(), Utc::now(), ctx.agent.to_string());
        let outcome = ending.map(|it| it.outcome);
        let time_left = self.run.deadline.saturating_duration_since(Instant::now());
        let until = chrono::TimeDelta::from_std(time_left).ok().and_then(|left| at.checked_add_signed(left));
        root.waiting = until.filter(|_| ending.is_none() && round.is_applied).map(|until| Wait::Health { until });
        root.notice = None;
        if outcome != Some(Outcome::Skipped) || round.is_accepted {
            let revision = round.tried.clone().unwrap_or_default();
            // A failure stands while the same revision is tried again.
            let standing = stored.root.attempt.as_ref().filter(|it| it.revision.id == revision.id).map(|it| &it.errors);
            let errors = ending.map(|it| &it.errors).or(standing).cloned().unwrap_or_default();
            record::note_attempt(&mut root, Attempt { revision, outcome, errors, at, by: by.clone() });
            if ending.is_some() {
                root.undone = self.undone();
            }
            root.reconciled = round.base.as_ref().map_or(0, |base| base.root.controls.reconcile).max(root.reconciled);
        }
        if !round.is_accepted {
            record::note_protections(&mut root.settings, &ctx.policy);
            return Ledger { root, entries: record::protected(&stored.entries, &round.desired.objects) };
        }
        root.settings = round.settings.clone();
        root.is_rolled_back = round.is_rollback;
        root.charts = self.chart_records();
        root.delete_hooks = round.desired.delete_hooks.clone();
        root.plain_delete_hooks = crate::plan::secret_words::are_plain(&round.desired);
        if round.rollout.as_ref().is_some_and(|new| root.rollout.as_ref().is_none_or(|old| old.run != new.run)) {
            root.rollout = round.rollout.clone();
        }
        if round.is_applied {
            (root.applied, root.rendered, root.rollout) =
                (Some(round.applying.clone()), Some(round.desired.rendered), None);
            root.applied_pin = round.base.as_ref().and_then(|base| Some(base.root.controls.pin.as_ref()?.since));
        }
        let ending = ending.filter(|ending| ending.outcome != Outcome::Skipped);
        root.fallback = ending.map_or(&round.fallback, |ending| &ending.fallback).clone();
        self.note_release(&mut root, ending.map(|ending| (ending.outcome, &ending.errors[..])));
        Ledger { root, entries: record::entries(&stored.entries, &round.items, &round.candidates) }
    }

    fn report(&mut self, ending: Ending, message: String) -> SyncReport {
        let (run, root, is_preview) = (&self.run, self.session.root(), self.run.is_preview);
        // A preview shows what a pass would do, and a pass with a rejection does nothing else.
        let prunes = is_preview && ending.outcome != Outcome::Failed;
        let report = |item: &Item| {
            let earlier = self.written.get(&item.want.id).filter(|_| item.step == Step::Unchanged);
            let report = item.report(is_preview);
            ObjectReport { action: earlier.copied().unwrap_or(report.action), ..report }
        };
        let mut objects: Vec<_> = self.round.items.iter().map(report).collect();
        objects.append(&mut self.hook_reports);
        if is_preview {
            for phase in [Phase::PreSync, Phase::Sync, Phase::PostSync] {
                objects.extend(self.round.due_hooks(phase).iter().map(|want| ObjectReport {
                    message: format!("{phase} hook"),
                    ..ObjectReport::new(&want.id, &want.resource.version, &want.source, Action::Create)
                }));
            }
        }
        objects.extend(self.departure_reports(prunes));
        objects.append(&mut self.round.strays);
        let warnings = self.round.warnings.iter().cloned().chain(run.cluster.take_warnings());
        SyncReport {
            revision: self.round.tried.as_ref().map(|tried| tried.id.clone()).unwrap_or_default(),
            outcome: ending.outcome,
            errors: ending.errors,
            objects: objects.into_iter().map(|object| run.masked(object)).collect(),
            message,
            warnings: warnings.map(|warning| run.redactor.mask(&warning)).collect(),
            applied_revision: root.applied.as_ref().map(|applied| applied.id.clone()),
            finished_at: Some(Utc::now()),
            suspended: root.controls.pause_at(Utc::now()).cloned(),
            pinned: root.controls.pin.clone(),
            ..SyncReport::new(&run.ctx.policy.owner)
        }
    }
}
