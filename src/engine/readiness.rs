//! Waiting, by watch, until a Sync that is served elsewhere is applied and healthy.

use super::Job;
use super::status::{add_health, last_recorded};
use super::verdict::STATUS_GRACE;
use crate::cluster::{Change, Cluster, Query, locked};
use crate::model::id::split_api_version;
use crate::model::ledger::{Controls, Settings};
use crate::model::problem::first_few;
use crate::model::{Code, ObjectReport, Outcome, Owner, Partial, Policy, Problem, Resource, SyncReport};
use futures::FutureExt as _;
use futures::stream::{BoxStream, SelectAll, StreamExt as _};
use std::collections::HashSet;
use std::sync::Mutex;
use std::time::{Duration, Instant};
use tokio::time::{sleep, timeout, timeout_at};

/// Between two readings, which gathers a burst of events.
const REST: Duration = Duration::from_millis(100);
/// How often to read when no watch can say that it is worth it.
const POLL: Duration = Duration::from_secs(2);
/// In case an object lacks the label that it is watched by.
const LONGEST_SILENCE: Duration = Duration::from_secs(60);
/// Past this many watches on single namespaces, a kind is watched in all.
const MOST_WATCHES: usize = 8;
const NEVER_APPLIED: &str = "it has never been applied";

/// False for a pass that will write nothing, or is a person's rollback: no dependency may delay or fail those.
pub fn awaits_dependencies(policy: &Policy, controls: Option<&Controls>) -> bool {
    let is_steered = |it: &Controls| it.pin.is_some() || it.retiring || it.pause_at(chrono::Utc::now()).is_some();
    !policy.observe && !policy.suspend && !controls.is_some_and(is_steered)
}

/// As [`until_ready`], with `Code::Dependency` at the deadline.
pub async fn await_ready(cluster: &Cluster, owner: &Owner, deadline: Instant) -> Result<(), Problem> {
    let lack = Mutex::new("its state could not be read in time".to_owned());
    let ready = until_ready(cluster, owner, |_| cluster.clone(), |newest| *locked(&lack) = newest.into());
    let late = |_| Problem::new(Code::Dependency, format!("timed out waiting for Sync {owner}: {}", locked(&lack)));
    timeout_at(deadline.max(Instant::now() + REST).into(), ready).await.map_err(late)
}

/// `reader` gives the account that reads the objects which the ledger names, and `tell` hears what is lacking.
pub async fn until_ready(home: &Cluster, owner: &Owner, reader: impl Fn(&Settings) -> Cluster, tell: impl Fn(&str)) {
    let (mut cues, mut patience) = (Cues::default(), STATUS_GRACE);
    loop {
        let read = async {
            let (mut report, stored) = last_recorded(home, owner).await?;
            let settings = &stored.ledger.root.settings;
            if matches!(report.outcome, Outcome::Succeeded | Outcome::Held) {
                add_health(&Job::recorded(&reader(settings), owner, settings, "".into()), &stored, &mut report).await?;
            }
            Ok::<_, Problem>(report)
        };
        match Box::pin(read).await {
            Ok(report) => {
                let Some(lack) = lack(&report) else { return };
                tell(&lack);
                cues.follow_objects(home, owner, &report).await;
            }
            Err(problem) if problem.code == Code::NotFound => tell(NEVER_APPLIED),
            Err(problem) => {
                tell(&problem.message);
                patience = POLL;
            }
        }
        cues.follow(home, &Resource::secrets(), Query::named(&owner.namespace, &owner.record_name()));
        // No event ends the grace of an object that has no status.
        patience = if cues.next(patience).await { STATUS_GRACE } else { LONGEST_SILENCE };
    }
}

/// Watches on whatever is lacking. Each begins with a list, which covers what changed since the reading.
#[derive(Default)]
struct Cues {
    followed: HashSet<(Resource, Query)>,
    changes: SelectAll<BoxStream<'static, Change<Partial>>>,
    is_unreliable: bool,
}

impl Cues {
    fn follow(&mut self, cluster: &Cluster, resource: &Resource, query: Query) {
        if self.followed.insert((resource.clone(), query.clone())) {
            self.changes.push(cluster.watch(resource, query));
        }
    }

    async fn follow_objects(&mut self, cluster: &Cluster, owner: &Owner, report: &SyncReport) {
        let catalog = cluster.catalog().await.unwrap_or_default();
        for object in unwell(report) {
            let namespace = if self.followed.len() < MOST_WATCHES { &object.namespace } else { "" };
            match catalog.nearest(&object.id().group_kind(), split_api_version(&object.api_version).1) {
                Some(resource) => self.follow(cluster, resource, Query::labelled(namespace, owner.selector())),
                None => self.is_unreliable = true,
            }
        }
    }

    /// False if nothing happened in time.
    async fn next(&mut self, patience: Duration) -> bool {
        let patience = if self.is_unreliable { POLL } else { patience };
        let Ok(mut change) = timeout(patience, self.changes.next()).await else { return false };
        sleep(REST).await;
        while let Some(heard) = change {
            self.is_unreliable |= matches!(heard, Change::Broken(_));
            change = self.changes.next().now_or_never().flatten();
        }
        true
    }
}

fn unwell(report: &SyncReport) -> impl Iterator<Item = &ObjectReport> {
    report.objects.iter().filter(|object| object.is_unsettled)
}

fn lack(report: &SyncReport) -> Option<String> {
    let described = unwell(report).map(|object| format!("{} ({})", object.id(), object.health_reason));
    match report.outcome {
        Outcome::Failed => Some("its last pass failed".into()),
        Outcome::Skipped if report.recorded_revision.is_none() => Some(NEVER_APPLIED.into()),
        Outcome::Skipped => Some("its pass has not finished".into()),
        _ => Some(first_few(described, 3)).filter(|lack| !lack.is_empty()),
    }
}
