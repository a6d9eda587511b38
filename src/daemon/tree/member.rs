//! The adapter of a Sync in a tree: it waits for its turn, and tells the board how far it has got.

use super::board::{self, Clearance, End, Phase};
use super::shared::Shared;
use super::source::{MemberSource, superseded};
use super::summary::{self, Summary};
use crate::api::sync::{Apply, Mode, Sync};
use crate::cluster::ledger::{Store, Stored};
use crate::cluster::{Target, locked};
use crate::daemon::adapter::{Adapter, Queued, SyncEvent, Triggers, Turn};
use crate::engine::context::Children;
use crate::engine::{Announcer, ObjectCache, Progress, SyncContext};
use crate::model::ledger::Wait;
use crate::model::release::TreeState;
use crate::model::{Code, Outcome, Owner, SyncError, SyncReport};
use crate::plan::stage::{self, Standing};
use crate::resolve::ScopedSync;
use crate::resolve::tree::{Node, Recorded, Steering, TreeSiblings, declared};
use futures::FutureExt as _;
use futures::future::BoxFuture;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

/// A shorter wait is not worth showing.
const NOTICEABLE: Duration = Duration::from_millis(300);

pub struct Member {
    shared: Arc<Shared>,
    owner: Owner,
    /// For the root, the adapter of the Sync as it was given.
    inner: Arc<dyn Adapter>,
    cache: Arc<ObjectCache>,
    /// The count of expansions from which on the board has this adapter's spec.
    from: u64,
    pass: Arc<Mutex<Pass>>,
    has_run: AtomicBool,
}

/// What is known of the pass that is under way.
#[derive(Clone, Default)]
struct Pass {
    /// The spec of its context.
    sync: Option<Arc<Sync>>,
    /// The worker's own, which is not `Member::cache` if the worker is older than its tree.
    cache: Option<Arc<ObjectCache>>,
    /// `State::version` when it began.
    version: u64,
    was_blocked: bool,
    declared: Option<TreeState>,
}

impl Member {
    pub fn new(
        shared: &Arc<Shared>,
        owner: Owner,
        inner: Arc<dyn Adapter>,
        cache: Arc<ObjectCache>,
        from: u64,
    ) -> Self {
        Self { shared: shared.clone(), owner, inner, cache, from, pass: Arc::default(), has_run: AtomicBool::default() }
    }

    async fn build(&self, cache: Arc<ObjectCache>) -> Result<SyncContext, SyncError> {
        let shared = &self.shared;
        let found = shared.until(|board| (board.expansions >= self.from).then(|| board.node(&self.owner).cloned()));
        let node = found.await.ok_or_else(superseded)?;
        let mut ctx = self.inner.context(cache.clone()).await?;
        if self.owner == shared.root {
            let scoped = ScopedSync { sync: node.sync.clone(), tenant: shared.tenant.clone(), cache: cache.clone() };
            ctx = SyncContext { progress: ctx.progress, ..shared.pool.services.resolver.context(&scoped).await? };
        }
        self.refuse_another_trees(&node, &ctx).await?;
        *locked(&self.pass) = Pass { sync: Some(node.sync.clone()), cache: Some(cache), ..Pass::default() };
        let own = Arc::new(Own { shared: shared.clone(), owner: self.owner.clone(), pass: self.pass.clone() });
        let listener = ctx.progress.clone();
        let told = own.clone();
        let progress = move |progress: Progress<'_>| {
            if matches!(progress, Progress::Applied) {
                told.reach(Phase::Applied);
            }
            listener.iter().for_each(|listener| listener(progress));
        };
        let tree = shared.clone();
        let newest = move || {
            let tree = tree.clone();
            let newest = async move {
                let expansion = tree.until(|board| board.expansion.clone().filter(|_| !board.is_expanding())).await;
                let roster = async { tree.store(&expansion).await?.roster().await };
                let roster = roster.await.map_or_else(|_| locked(&tree.roster).0.clone(), Arc::new);
                (expansion, roster)
            };
            newest.boxed()
        };
        Ok(SyncContext {
            manifests: Arc::new(MemberSource { shared: shared.clone(), sync: node.sync, inner: ctx.manifests.clone() }),
            siblings: Some(Arc::new(TreeSiblings { newest: Box::new(newest), outside: ctx.siblings.clone() })),
            children: Some(own),
            progress: Some(Arc::new(progress)),
            ..ctx
        })
    }

    /// Two trees that declare a child of the same name would prune each other's objects through its ledger.
    async fn refuse_another_trees(&self, node: &Node, ctx: &SyncContext) -> Result<(), SyncError> {
        let recorded = match node.reading.has_connected || node.has_failed() {
            true => node.reading.recorded.root.clone(),
            false => Recorded::of(&ctx.own_root().await?).root,
        };
        let Some(other) = recorded.as_ref().filter(|it| **it != self.shared.root && !ctx.policy.adopt) else {
            return Ok(());
        };
        // A root's ledger is on the cluster that its tree starts from, which for a set is the agent's.
        let state_cluster = match node.sync.spec.is_generated() {
            true => self.shared.pool.services.resolver.cluster(&Target::Own).await?,
            false => ctx.state_cluster.clone(),
        };
        if ctx.policy.observe || ctx.read_root(&state_cluster, other).await?.is_none() {
            return Ok(());
        }
        let advice = "give each root its own namespace, or stop running that one and pass --adopt";
        Err(SyncError::new(Code::Conflict, format!("{:#} belongs to the tree of {other:#}; {advice}", self.owner)))
    }

    fn recorded(&self, node: &Node) -> Recorded {
        let stored = locked(&self.pass).cache.as_ref().and_then(|cache| cache.ledger()).filter(Stored::exists);
        stored.map_or_else(|| node.reading.recorded.clone(), |stored| Recorded::of(&stored.ledger.root))
    }

    /// Returns `None` if the tree has moved on meanwhile.
    async fn take_turn(&self, queued: &Queued<'_>) -> Option<Turn> {
        let Queued { ctx, since, controls, .. } = queued;
        let shared = &self.shared;
        let stopped = |problem| Some(Turn { obstacle: Some(problem), ..Turn::default() });
        let Some(node) = shared.node(&self.owner) else { return stopped(superseded()) };
        let read = node.reading.since.unwrap_or_else(Instant::now);
        let steering = controls.as_ref().map(Steering::of).filter(|now| *now != node.reading.recorded.steering);
        let is_pinned_anew =
            |now: &Steering| node.reading.has_connected && now.pin != node.reading.recorded.steering.pin;
        if steering.is_some_and(|now| self.owner == shared.root || is_pinned_anew(&now)) {
            shared.refresh(&self.owner, read).await;
        }
        let head = ctx.manifests.head(since.unwrap_or(read), Instant::now() + ctx.policy.timeout).await;
        let sync = locked(&self.pass).sync.clone();
        let found = shared.read(|board| Some((board.expansion.clone()?, board.states.get(&self.owner)?.version)));
        let Some((expansion, version)) = found.filter(|(it, _)| Some(&it.nodes[&self.owner].sync) == sync.as_ref())
        else {
            return stopped(superseded());
        };
        let node = &expansion.nodes[&self.owner];
        let recorded = self.recorded(node);
        let is_admitted = recorded.definition == ctx.policy.definition && !recorded.steering.is_retiring;
        let is_current = is_admitted && node.content().is_some_and(|it| recorded.applied == Some(it.identity));
        shared.edit(|board| {
            let state = board.states.get_mut(&self.owner).filter(|state| state.version == version)?;
            (state.phase, state.is_admitted) = (Phase::Pending, is_admitted);
            state.is_installed = recorded.is_installed;
            Some(())
        })?;
        let policy = &ctx.policy;
        let writes = !policy.observe && !policy.suspend && !recorded.steering.is_paused && head.is_ok();
        // A pass that changes nothing has nothing to wait for, and a rollback must not wait.
        let waits = writes && !is_current && recorded.steering.pin.is_none();
        let clearance = |board: &board::Board| match node.parent() {
            _ if waits => board.clearance(&self.owner),
            // Its first record needs the namespace, which the root may have to create.
            Some(parent) if !policy.observe && !is_admitted => {
                board.of_parent(parent, node.declaration.order, node, true)
            }
            _ => Clearance::Go,
        };
        let clearance = self.await_clearance(queued, version, clearance).await?;
        let mut turn = Turn { proved: head.as_ref().ok().map(|it| it.revision().id.clone()), ..Turn::default() };
        turn.tree = ctx.policy.is_gated.then(|| expansion.clone());
        let was_blocked = clearance != Clearance::Go;
        match clearance {
            Clearance::Fail(problem) => turn.obstacle = Some(problem),
            Clearance::Skip(reason) => turn.postponement = Some(reason),
            _ => turn.obstacle = head.err(),
        }
        if node.parent().is_some() && !policy.observe {
            let enrolled = async {
                let is_leaving = shared.enrol(&expansion).await?.get(&self.owner).is_some_and(|it| it.is_leaving);
                if is_leaving && writes && !was_blocked {
                    self.call_off_retirement(ctx, &expansion).await
                } else {
                    Ok(())
                }
            };
            turn.obstacle = turn.obstacle.or(enrolled.await.err().filter(|_| writes && !was_blocked));
        }
        shared.edit(|board| {
            let changes = board.changes;
            board
                .states
                .get_mut(&self.owner)
                .filter(|state| state.version == version)
                .map(|state| state.changes = changes)
        })?;
        let mut pass = locked(&self.pass);
        (pass.version, pass.was_blocked) = (version, was_blocked);
        pass.declared = declared::state(&expansion, node);
        Some(turn)
    }

    /// Waits for anything but `Clearance::Wait`. Returns `None` if the Sync gets another spec or revision first.
    async fn await_clearance(
        &self,
        queued: &Queued<'_>,
        version: u64,
        clearance: impl Fn(&board::Board) -> Clearance,
    ) -> Option<Clearance> {
        let Queued { ctx, show, .. } = queued;
        let now = |board: &board::Board| {
            board.states.get(&self.owner).filter(|it| it.version == version).map(|_| clearance(board))
        };
        let deadline = Instant::now() + ctx.policy.timeout;
        loop {
            let other = match self.shared.read(now)? {
                Clearance::Wait(other) => other,
                clearance => return Some(clearance),
            };
            // The whole clearance is costly in a large tree, so it is asked for again only when this one has moved.
            let state = |board: &board::Board| (board.expansions, board.phase(&other).cloned());
            let Some(before) =
                self.shared.read(|board| (now(board) == Some(Clearance::Wait(other.clone()))).then(|| state(board)))
            else {
                continue;
            };
            let moved = self.shared.until(|board| (state(board) != before).then_some(()));
            let wait = Wait::Dependency(other.clone()).to_string();
            let shown = async {
                tokio::time::sleep(NOTICEABLE).await;
                show(&wait);
                // Under `--once` every pass has a deadline, but a daemon's Sync may have been deleted by hand.
                match self.shared.pool.services.is_daemon() {
                    true => tokio::time::sleep_until(deadline.into()).await,
                    false => std::future::pending().await,
                }
            };
            ctx.tell(Progress::AwaitsSync(&other));
            let has_moved = async {
                tokio::select! { () = moved => true, () = shown => false }
            };
            let has_ledger = self.shared.read(|board| board.states.get(&self.owner).is_some_and(|it| it.is_admitted));
            // A notice would make a ledger for a child that the roster may lack.
            let has_moved = if has_ledger {
                Announcer::of_dependency(ctx, &other).during(has_moved).await
            } else {
                has_moved.await
            };
            if !has_moved {
                return Some(Clearance::Fail(SyncError::overdue(ctx.policy.timeout, &wait)));
            }
        }
    }

    /// The child is declared again before its retirement has ended.
    async fn call_off_retirement(
        &self,
        ctx: &SyncContext,
        expansion: &Arc<crate::resolve::tree::Expansion>,
    ) -> Result<(), SyncError> {
        let resume = |root: &mut crate::model::ledger::LedgerRoot| {
            root.controls.retiring = false;
            Ok(())
        };
        let resumed = Store::new(&ctx.state_cluster, &self.owner).edit(resume).await;
        resumed.or_else(|problem| if problem.code == Code::NotFound { Ok(()) } else { Err(problem) })?;
        let _turn = self.shared.enrolling.lock().await;
        let anew = |roster: &mut crate::model::roster::Roster| {
            roster.remove(&self.owner);
            expansion.enrol(roster);
        };
        let roster = self.shared.store(expansion).await?.edit_roster(anew).await?;
        locked(&self.shared.roster).0 = Arc::new(roster);
        Ok(())
    }

    /// Tells the Sync's stage how its rollout stands.
    fn note_standing(&self, report: &SyncReport) {
        let Some(limit) = self.shared.read(|board| board.node(&self.owner)?.limit()) else { return };
        let had_failed = self.shared.read(|board| board.stages.standing(&self.owner)).is_some_and(Standing::is_failure);
        let of_ledger = |it: Stored| stage::standing(&it.ledger.root, Some(report), had_failed, chrono::Utc::now());
        let read = self.cache.ledger().map(of_ledger);
        self.shared.edit(|board| {
            // A pass that never reached the ledger does not end a failure that the roster remembers.
            let standing = read.unwrap_or(had_failed.then_some(Standing::Failed));
            board.stages.set(&self.owner, standing.map(|it| (limit, it)));
        });
    }

    fn note_end(&self, report: &SyncReport) {
        let Some(node) = self.shared.node(&self.owner) else { return };
        let Pass { version, was_blocked, cache, .. } = locked(&self.pass).clone();
        let stored = cache.and_then(|cache| cache.ledger());
        let unready = stored.and_then(|stored| board::unready_on_record(&stored.ledger.root, &node));
        let recorded = self.recorded(&node);
        let spec = &node.sync.spec;
        let has_written = report.outcome.is_applied() && spec.mode == Mode::Enforce && spec.apply != Apply::OnRequest;
        self.shared.edit(|board| {
            let has_changed = report.changes().any(|object| object.diff.is_empty());
            board.changes += u64::from(has_changed);
            let read_at = board.read_at;
            // A pass that could not start has no version.
            let is_due = board.due.contains_key(&self.owner);
            let is_ours = |state: &&mut board::State| state.version == version || version == 0 && !is_due;
            let Some(state) = board.states.get_mut(&self.owner).filter(is_ours) else { return };
            let identity = state.rendered.or(node.content().map(|it| it.identity));
            let is_applied = has_written || identity.is_some() && recorded.applied == identity;
            state.changes += u64::from(has_changed);
            state.has_ended = true;
            state.failure = report.errors.first().filter(|_| report.outcome == Outcome::Failed).cloned();
            state.concern = summary::concern(report, is_applied);
            state.end(End::of(report, &node, is_applied, was_blocked), unready);
            // The tree may have given its account every right since it was read.
            if node.reading.is_unconfined == Some(false) && state.changes > read_at {
                board.request(Some(&self.owner), node.reading.since.unwrap_or_else(Instant::now));
            }
        });
    }
}

impl Adapter for Member {
    fn triggers(&self) -> Triggers {
        let node = self.shared.node(&self.owner).filter(|_| self.owner == self.shared.root);
        let own = node.map(|node| self.shared.pool.sync_adapter(node.sync, self.shared.tenant.clone()).triggers());
        let given = self.inner.triggers();
        Triggers { root: None, references: own.map_or(given.references.clone(), |own| own.references), ..given }
    }

    fn cache(&self) -> Arc<ObjectCache> {
        self.cache.clone()
    }

    fn context(&self, cache: Arc<ObjectCache>) -> BoxFuture<'_, Result<SyncContext, SyncError>> {
        locked(&self.pass).version = 0;
        self.build(cache).boxed()
    }

    fn turn<'a>(&'a self, queued: Queued<'a>) -> BoxFuture<'a, Turn> {
        async move {
            loop {
                if let Some(turn) = self.take_turn(&queued).await {
                    return turn;
                }
            }
        }
        .boxed()
    }

    fn reclaim<'a>(&'a self, ctx: &'a SyncContext) -> BoxFuture<'a, ()> {
        async move {
            // A deletion that has begun since it ran is a person's.
            if self.owner != self.shared.root && !self.has_run.load(Ordering::Relaxed) {
                self.turn(Queued { ctx, since: None, controls: None, show: &|_| {} }).await;
            }
        }
        .boxed()
    }

    fn start_rollout(&self) -> BoxFuture<'_, Result<(), String>> {
        self.shared.start_rollout(&self.owner).boxed()
    }

    fn stage_has_moved<'a>(&'a self, refusal: &'a str) -> BoxFuture<'a, ()> {
        self.shared.stage_has_moved(&self.owner, refusal).boxed()
    }

    fn on_event(&self, event: SyncEvent<'_>) {
        let shared = &self.shared;
        let has_left = || self.owner != shared.root && shared.node(&self.owner).is_none();
        match event {
            SyncEvent::Passed(report) | SyncEvent::Health(report) if self.owner == shared.root => {
                *locked(&shared.report) = Some(report.clone());
                // `--once` prints each child's own report, and tells of the whole at the end.
                let summary = shared.read(|board| shared.pool.services.is_daemon().then(|| Summary::of(board)));
                let summary = summary.unwrap_or_default();
                let report = &summary.added_to(report);
                self.inner.on_descendants(&summary.concerns);
                let is_pass = matches!(event, SyncEvent::Passed(_));
                self.inner.on_event(if is_pass { SyncEvent::Passed(report) } else { SyncEvent::Health(report) });
            }
            SyncEvent::Passed(report) if has_left() && report.changes().next().is_none() => {}
            _ => self.inner.on_event(event),
        }
        // It may have left while its report was taken.
        if has_left() {
            self.inner.on_child_left(&self.owner);
        }
        match event {
            // In a daemon, another pass follows one that was cut short.
            SyncEvent::Passed(report) if report.was_cut_short() && self.shared.pool.services.is_daemon() => {}
            SyncEvent::Passed(report) => {
                self.has_run.fetch_or(report.outcome != Outcome::Skipped, Ordering::Relaxed);
                self.note_standing(report);
                self.note_end(report);
            }
            SyncEvent::Health(report) => {
                // A change of health during a pass is of the release before, and must not give the turn away.
                if shared.read(|board| board.stages.standing(&self.owner)) != Some(Standing::Starting) {
                    self.note_standing(report);
                }
                shared.edit(|board| {
                    let unready = board.node(&self.owner).and_then(|node| board::unready(report, node));
                    let Some(state) = board.states.get_mut(&self.owner) else { return };
                    state.set_unready(unready);
                    if let Phase::Ended(end) = &state.phase {
                        state.concern = summary::concern(report, end.is_applied);
                    }
                });
            }
            SyncEvent::Drifted(_) => {}
        }
    }
}

/// How a running pass reaches its own state on the board.
struct Own {
    shared: Arc<Shared>,
    owner: Owner,
    pass: Arc<Mutex<Pass>>,
}

impl Own {
    fn reach(&self, phase: Phase) {
        let version = locked(&self.pass).version;
        self.shared.edit(|board| {
            board.states.get_mut(&self.owner).filter(|state| state.version == version).map(|state| state.phase = phase)
        });
    }
}

impl Children for Own {
    fn declared(&self) -> Option<TreeState> {
        locked(&self.pass).declared.clone()
    }

    fn before(&self, order: i64) -> Option<BoxFuture<'_, Result<(), SyncError>>> {
        let expansion = self.shared.read(|board| board.expansion.clone())?;
        expansion.needs_before(&self.owner, order).first()?;
        self.reach(Phase::Reached(order));
        let ready = self.shared.until(move |board| match board.clearance_before(&self.owner, order) {
            Clearance::Go => Some(Ok(())),
            Clearance::Wait(_) => None,
            Clearance::Fail(problem) => Some(Err(problem)),
            Clearance::Skip(reason) => Some(Err(SyncError::new(Code::Dependency, reason))),
        });
        Some(ready.boxed())
    }
}
