//! Reading health, and waiting for it by watch.

use super::listing::by_kind;
use super::notice::Announcer;
use super::operation::{OperationContext, all};
use super::verdict::{after_grace, grace, is_claim};
use crate::cluster::{Query, WatchEvent};
use crate::health::pod_selector;
use crate::model::error::first_few;
use crate::model::verdict::Setback;
use crate::model::{ApiResource, Code, Health, Live, ObjectId, SyncError, Verdict};
use crate::plan::hooks;
use futures::stream::{StreamExt as _, select_all};
use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

/// Past this many namespaces, one cluster-wide watch replaces the watches per namespace.
const FEW_NAMESPACES: usize = 4;
const TICK: Duration = Duration::from_secs(1);
/// The most workloads whose Pods are looked at in one go.
const MAX_CAUSES: usize = 10;
/// How long a controller gets to clear an earlier failure that has no date, and so cannot be told from a new one.
const UNDATED_SETBACK: Duration = Duration::from_secs(10);

pub struct WaitTarget {
    pub id: ObjectId,
    pub resource: Arc<ApiResource>,
    pub sort: WaitKind,
    pub verdict: Verdict,
    /// A failure from before this pass's writes, which may well repair it, and when the wait for that began.
    earlier: Option<(Setback, Instant)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum WaitKind {
    Ordinary,
    /// A Job that removes itself.
    Expiring,
    Hook,
}

impl WaitTarget {
    pub fn new(id: &ObjectId, resource: &Arc<ApiResource>, sort: WaitKind) -> Self {
        Self { id: id.clone(), resource: resource.clone(), sort, verdict: Verdict::unread(), earlier: None }
    }

    /// Keeps the failure that the object shows now from ending the wait. A controller may record the new generation
    /// before it clears the condition: a Deployment keeps `ProgressDeadlineExceeded` until some count has improved.
    pub fn expect_recovery(&mut self) {
        self.earlier = self.verdict.setback.map(|setback| (setback, Instant::now()));
    }

    fn has_failed(&self) -> bool {
        let is_earlier = self.earlier.is_some_and(|(earlier, since)| {
            self.verdict.setback == Some(earlier) && (earlier.reported.is_some() || since.elapsed() < UNDATED_SETBACK)
        });
        self.verdict.is_final && !is_earlier
    }

    /// Why the object is still waited for.
    fn lack(&self) -> String {
        let reason = &self.verdict.reason;
        match self.sort {
            WaitKind::Hook if self.verdict.is_unread || reason.is_empty() => "a hook".into(),
            WaitKind::Hook => format!("a hook: {reason}"),
            WaitKind::Ordinary | WaitKind::Expiring => reason.clone(),
        }
    }

    fn is_unbound_claim(&self) -> bool {
        is_claim(&self.id) && !self.verdict.is_settled()
    }

    fn verdict(&self, op: &OperationContext<'_>, live: &Live) -> Verdict {
        match self.sort {
            WaitKind::Ordinary => op.verdict(live, &self.resource),
            _ => hooks::verdict(&live.value(), op.verdict(live, &self.resource)),
        }
    }

    async fn verdict_when_absent(&self, op: &OperationContext<'_>) -> Verdict {
        match self.sort {
            WaitKind::Ordinary => Verdict::absent(),
            WaitKind::Expiring => op.verdict_after_expiry(&self.id).await,
            WaitKind::Hook => {
                Verdict { is_final: true, ..Verdict::new(Health::Degraded, "it was deleted before it ended") }
            }
        }
    }

    /// The verdict now, with the cause from its Pods if it is a stuck workload and `explains`.
    pub async fn read(&self, op: &OperationContext<'_>, explains: bool) -> Result<Verdict, crate::model::ApiError> {
        let live = op.cluster.get::<Live>(&self.resource, &self.id.namespace, &self.id.name).await?;
        let Some(live) = live else { return Ok(self.verdict_when_absent(op).await) };
        let mut verdict = self.verdict(op, &live);
        if explains && is_claim(&self.id) && !verdict.is_settled() {
            op.read_storage_classes(Vec::new()).await;
            verdict = self.verdict(op, &live);
        }
        let selector =
            Some(live).filter(|_| explains && !verdict.is_settled()).and_then(|live| pod_selector(&live.value()));
        if let Some(selector) = selector {
            let query = Query { cached: true, ..Query::labelled(&self.id.namespace, selector) };
            let pods = op.cluster.list_as(&ApiResource::pods(), &query, |pod: Live| Some(pod.value())).await;
            if let Some(cause) = pods.ok().and_then(|(pods, _)| op.cause(&self.id, pods)) {
                verdict.reason = format!("{}; {cause}", verdict.reason);
            }
        }
        Ok(verdict)
    }
}

/// Reads every verdict once: by a list for each kind, and one by one for what the list lacks.
/// The lists bypass the server's cache, which may still show the healthy state before a rollout.
pub async fn read_health(op: &OperationContext<'_>, awaited: &mut [WaitTarget]) {
    if awaited.iter().any(WaitTarget::is_unbound_claim) {
        op.read_storage_classes(Vec::new()).await;
    }
    let known: &[WaitTarget] = awaited;
    let kinds = by_kind(known.iter().enumerate().map(|(at, it)| (at, &it.id, &it.resource)));
    let lists = all((0..kinds.len()).collect(), |at| {
        let kind = &kinds[at];
        let with_verdict = move |live: Live| kind.find(&live.metadata).map(|at| (at, known[at].verdict(op, &live)));
        async move { op.list_owned(&kind.resource, &kind.namespaces(), false, with_verdict).await }
    });
    let listed: Vec<_> = lists.await.into_iter().flatten().flatten().collect();
    let mut unlisted: BTreeSet<_> = (0..awaited.len()).collect();
    for (at, verdict) in listed {
        unlisted.remove(&at);
        awaited[at].verdict = verdict;
    }
    poll(op, awaited, unlisted.into_iter().collect(), false).await;
    add_causes(op, awaited).await;
}

async fn poll(op: &OperationContext<'_>, awaited: &mut [WaitTarget], chosen: Vec<usize>, explains: bool) {
    let known: &[WaitTarget] = awaited;
    for (at, read) in all(chosen, |at| async move { (at, known[at].read(op, explains).await) }).await {
        match read {
            Ok(verdict) => awaited[at].verdict = verdict,
            Err(_) if explains => {}
            Err(refusal) => {
                awaited[at].verdict = Verdict {
                    is_unreadable: true,
                    ..Verdict::new(Health::Progressing, format!("cannot read it: {refusal}"))
                }
            }
        }
    }
}

async fn add_causes(op: &OperationContext<'_>, awaited: &mut [WaitTarget]) {
    let is_stuck = |it: &WaitTarget| {
        it.is_unbound_claim() || !it.verdict.is_settled() && matches!(&*it.id.group, "apps" | "batch")
    };
    let stuck: Vec<_> = (0..awaited.len()).filter(|&at| is_stuck(&awaited[at])).take(MAX_CAUSES).collect();
    let _ = tokio::time::timeout(Duration::from_secs(2), poll(op, awaited, stuck, true)).await;
}

/// Waits until every object has settled, one has failed for good, or the operation ends. `what` is for messages.
pub async fn until_healthy(op: &OperationContext<'_>, awaited: &mut [WaitTarget], what: &str) -> Result<(), SyncError> {
    if awaited.iter().all(|it| it.verdict.is_settled()) {
        return Ok(());
    }
    let announcer = Announcer::of_pass(op.ctx);
    let ended = announcer.during(op.with_deadline(what, follow(op, awaited, &announcer))).await;
    if ended.as_ref().is_err_and(|problem| problem.code == Code::Cancelled) {
        return ended;
    }
    let blamed: Vec<_> = match ended {
        Ok(()) => (0..awaited.len()).filter(|&at| awaited[at].has_failed()).collect(),
        Err(_) => (0..awaited.len()).filter(|&at| !awaited[at].verdict.is_settled()).collect(),
    };
    if blamed.is_empty() {
        return Ok(());
    }
    let verdicts: Vec<_> = blamed.iter().map(|&at| awaited[at].verdict.clone()).collect();
    add_causes(op, awaited).await;
    for (&at, verdict) in blamed.iter().zip(verdicts) {
        // The wait ended on that verdict; a later read may only add to it.
        if awaited[at].verdict.health < verdict.health {
            awaited[at].verdict = verdict;
        }
    }
    let described = blamed
        .iter()
        .map(|&at| &awaited[at])
        .map(|it| format!("{} is {} ({})", it.id, it.verdict.health, it.verdict.reason));
    let described = first_few(described, MAX_CAUSES);
    Err(match ended {
        Ok(()) => SyncError::new(Code::Unhealthy, described),
        Err(timeout) => SyncError::new(Code::Timeout, format!("{timeout}: {described}")),
    })
}

/// Returns the awaited kinds that will never get a status: either the CRD has no room for one, or an object of the
/// kind has outlasted its grace period and no object of the kind has a status.
async fn silent_kinds(op: &OperationContext<'_>, awaited: &[WaitTarget]) -> BTreeSet<Arc<ApiResource>> {
    let expectant = awaited.iter().filter(|it| it.verdict.awaits_status && !is_claim(&it.id));
    let kinds: BTreeSet<_> = expectant.map(|it| it.resource.clone()).collect();
    let if_silent = |kind: Arc<ApiResource>| async move {
        let peers = || awaited.iter().filter(|it| it.resource == kind).map(|it| &it.verdict);
        let has_precedent = peers().any(|it| it.health == Health::Unknown)
            && peers().all(|it| it.health == Health::Unknown || it.awaits_status);
        (has_precedent || op.never_reports(&kind).await).then_some(kind)
    };
    all(kinds.into_iter().collect(), if_silent).await.into_iter().flatten().collect()
}

async fn follow(op: &OperationContext<'_>, awaited: &mut [WaitTarget], announcer: &Announcer<'_>) {
    if awaited.iter().any(WaitTarget::is_unbound_claim) {
        op.read_storage_classes(Vec::new()).await;
    }
    let without_status = silent_kinds(op, awaited).await;
    let ids: Vec<_> = awaited.iter().map(|it| (it.id.clone(), it.resource.clone())).collect();
    let mut kinds = by_kind(ids.iter().enumerate().map(|(at, (id, resource))| (at, id, resource)));
    kinds.retain(|kind| kind.members.values().any(|&at| !awaited[at].verdict.is_settled()));
    let mut scopes = Vec::new();
    let mut watches = Vec::new();
    for kind in &kinds {
        let namespaces = Some(kind.namespaces()).filter(|all| all.len() <= FEW_NAMESPACES).unwrap_or([""].into());
        for namespace in namespaces {
            let scope = scopes.len();
            let query = Query::labelled(namespace, op.ctx.policy.owner.selector());
            watches.push(op.cluster.watch::<Live>(&kind.resource, query).map(move |change| (scope, change)).boxed());
            let members = kind.members.iter().filter(|((its, _), _)| namespace.is_empty() || *its == namespace);
            scopes.push((kind, members.map(|(_, at)| *at).collect::<Vec<_>>()));
        }
    }
    // Objects that no watch covers, because they lack our label or RBAC forbids it, are polled on every tick.
    let mut changes = select_all(watches);
    let mut unwatched = BTreeSet::new();
    let mut silent = scopes.len();
    let started = Instant::now();
    let mut ticks = tokio::time::interval(TICK);
    let mut heard = vec![false; scopes.len()];
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    let mut causes_read = started;
    loop {
        tokio::select! {
            Some((scope, change)) = changes.next() => {
                let (kind, members) = &scopes[scope];
                silent -= usize::from(!std::mem::replace(&mut heard[scope], true));
                let (objects, is_gone) = match change {
                    WatchEvent::Listed(objects) => {
                        unwatched.extend(members);
                        (objects, false)
                    }
                    WatchEvent::Put(object) => (vec![object], false),
                    WatchEvent::Gone(object) => (vec![object], true),
                    WatchEvent::Broken(_) => {
                        unwatched.extend(members);
                        continue;
                    }
                    WatchEvent::Resumed => continue,
                };
                for (at, live) in objects.iter().filter_map(|live| Some((kind.find(&live.metadata)?, live))) {
                    let last = awaited[at].verdict(op, live);
                    let has_ended = awaited[at].sort != WaitKind::Ordinary && (last.is_final || last.health.is_settled());
                    let is_missing = is_gone && !has_ended;
                    awaited[at].verdict = if is_missing { Verdict::absent() } else { last };
                    if is_missing { unwatched.insert(at) } else { unwatched.remove(&at) };
                }
            }
            _ = ticks.tick() => {
                let due = unwatched.iter().copied().filter(|&at: &usize| !awaited[at].verdict.is_settled()).collect();
                poll(op, awaited, due, false).await;
                if causes_read.elapsed() > TICK * 10 {
                    add_causes(op, awaited).await;
                    causes_read = Instant::now();
                }
                let pending = awaited.iter().filter(|it| !it.verdict.is_settled());
                announcer.say_pending(op, pending.map(|it| (it.id.clone(), it.lack())));
            }
        }
        for it in awaited.iter_mut().filter(|it| it.verdict.awaits_status) {
            if started.elapsed() > grace(&it.id) || without_status.contains(&it.resource) {
                it.verdict = after_grace(&it.id, it.verdict.clone());
            }
        }
        // A verdict from before the watches began may be out of date.
        let is_over = awaited.iter().all(|it| it.verdict.is_settled()) || awaited.iter().any(WaitTarget::has_failed);
        if silent == 0 && is_over {
            return;
        }
    }
}
