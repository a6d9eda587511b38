//! Three stages with seeded histories, beside a model that knows what really ran, and for how long it was healthy.

use super::*;
use crate::model::ledger::{Ledger, Pin, Suspension};
use crate::model::units::DurationSpec;
use crate::model::{Outcome, Owner};
use crate::plan::history::Seen;
use crate::plan::soak;
use std::collections::BTreeSet;
use std::time::Duration;

const STAGES: usize = 3;
const SOAK: i64 = 10;

/// Manifests are numbers here, and those that divide by seven never become healthy.
fn is_sound(manifests: u32) -> bool {
    !manifests.is_multiple_of(7)
}

fn digest(manifests: u32) -> Option<Digest> {
    Some(Digest::of([manifests.to_le_bytes()]))
}

fn time(seconds: i64) -> Time {
    Time::from_timestamp(seconds, 0).unwrap()
}

fn number(revision: &Revision) -> usize {
    revision.id.parse().unwrap()
}

struct Stage {
    root: LedgerRoot,
    is_down: bool,
    /// The rest is the model. These are the manifests on its cluster, and the newest commit that it has taken.
    runs: Option<u32>,
    commit: usize,
    healthy_since: Option<i64>,
    /// The manifests that have been healthy for the soak, and were not rolled back from since.
    proved: BTreeSet<u32>,
}

struct Fleet {
    stages: [Stage; STAGES],
    /// The time of each commit, and its manifests for each stage.
    commits: Vec<(i64, [u32; STAGES])>,
    now: i64,
    fresh: u32,
    /// Whether the stages share an agent. Each has only the ledger of the one before otherwise.
    is_known: bool,
    needs_approval: bool,
    promotions: usize,
}

impl Fleet {
    fn new(is_known: bool) -> Self {
        let stage = |at: usize| Stage {
            root: Ledger::empty(&Owner::sync("fleet", &format!("stage-{at}"))).root,
            is_down: false,
            runs: None,
            commit: 0,
            healthy_since: None,
            proved: BTreeSet::new(),
        };
        let stages = std::array::from_fn(stage);
        let commits = vec![(0, [1; STAGES])];
        Self { stages, commits, now: 0, fresh: 1, is_known, needs_approval: false, promotions: 0 }
    }

    fn revision(&self, commit: usize) -> Revision {
        let id = format!("{commit:040}");
        let committed_at = Some(time(self.commits[commit].0));
        Revision { commit: Some(id.clone()), id, committed_at, ..Revision::default() }
    }

    fn head(&self) -> usize {
        self.commits.len() - 1
    }

    /// Commits new manifests for these stages, and returns them.
    fn commit(&mut self, stages: std::ops::Range<usize>, must_be_sound: bool) -> u32 {
        self.fresh += if must_be_sound && !is_sound(self.fresh + 1) { 2 } else { 1 };
        let mut manifests = self.commits[self.head()].1;
        manifests[stages].fill(self.fresh);
        self.commits.push((self.now, manifests));
        self.fresh
    }

    fn tick(&mut self, seconds: i64) {
        self.now += seconds;
        for stage in &mut self.stages {
            stage.proved.extend(stage.runs.filter(|_| stage.healthy_since.is_some_and(|it| self.now - it >= SOAK)));
        }
    }

    /// Its pods come up or go down, and its agent sees that.
    fn set_health(&mut self, at: usize, is_healthy: bool) {
        let stage = &mut self.stages[at];
        let is_healthy = is_healthy && stage.runs.is_some_and(is_sound);
        stage.healthy_since = is_healthy.then(|| stage.healthy_since.unwrap_or(self.now));
        let release = stage.root.newest_release();
        soak::observe(&mut stage.root, release, is_healthy, time(self.now));
    }

    fn passage(&self, at: usize) -> Passage {
        let own = &self.stages[at].root;
        let before = &self.stages[at - 1];
        let manifests = |commit: usize, stage: usize| digest(self.commits[commit].1[stage]);
        if let Some(passage) = without_proof(own, manifests(self.head(), at), false, false) {
            return passage;
        }
        let root = if before.is_down { Err("its cluster does not answer".into()) } else { Ok(before.root.clone()) };
        let upstreams = &[Upstream {
            owner: crate::model::Owner::sync("x", "before"),
            cluster: None,
            root,
            is_known: self.is_known,
            is_in_step: !before.is_down,
        }];
        let soak = Some(DurationSpec(Duration::from_secs(SOAK as u64)));
        let rule = &PromoteAfter { syncs: Vec::new(), soak, approve: self.needs_approval };
        let head = &Version { revision: self.revision(self.head()), settings: None };
        let mut answers = Answers::new();
        loop {
            let facts = Facts { rule, own, head, upstreams, obstacle: None, answers: &answers, now: time(self.now) };
            let question = match decide(&facts) {
                Ok(passage) => return passage,
                Err(question) => question,
            };
            let answer = match &question {
                Question::Own(version) => manifests(number(&version.as_deref().unwrap_or(head).revision), at),
                Question::Upstream(_, commit) => manifests(number(commit), at - 1),
            };
            answers.push((question, answer));
        }
    }

    fn pass(&mut self, at: usize) {
        let root = &self.stages[at].root;
        if self.stages[at].is_down || root.is_suspended(time(self.now)) {
            return;
        }
        if let Some(pinned) = root.controls.pin.as_ref().and_then(|pin| history::numbered(root, pin.release?)) {
            return self.apply(at, number(&pinned.revision), Some(pinned.origin()));
        }
        if at == 0 {
            return self.apply(at, self.head(), None);
        }
        let passage = self.passage(at);
        let commit = passage.version().map_or(self.head(), |version| number(&version.revision));
        let manifests = self.commits[commit].1;
        let before = &self.stages[at - 1];
        if passage.course != Course::Wait && self.stages[at].runs != Some(manifests[at]) {
            assert!(before.proved.contains(&manifests[at - 1]), "stage {at} takes commit {commit} unproved");
            assert!(!before.is_down && !before.root.is_suspended(time(self.now)), "stage {at} trusts a silent stage");
            assert!(commit >= self.stages[at].commit, "stage {at} goes back to commit {commit}");
            self.promotions += 1;
        }
        self.stages[at].root.gate = passage.gate;
        if passage.course != Course::Wait {
            self.apply(at, commit, None);
        }
    }

    /// `repeats` is the release that a rollback returns to.
    fn apply(&mut self, at: usize, commit: usize, repeats: Option<u64>) {
        let revision = self.revision(commit);
        let manifests = self.commits[commit].1[at];
        let stage = &mut self.stages[at];
        let is_new = stage.runs != Some(manifests);
        let health_before = Some(stage.healthy_since.is_some());
        if is_new {
            stage.proved.retain(|it| repeats.is_none() || Some(*it) != stage.runs);
            (stage.runs, stage.commit, stage.healthy_since) = (Some(manifests), commit, None);
        }
        let release = Release {
            revision: revision.clone(),
            outcome: Outcome::Succeeded,
            applied: true,
            healthy: stage.healthy_since.map(|_| true).or((!is_sound(manifests)).then_some(false)),
            rollback: repeats.is_some(),
            repeats,
            manifests: digest(manifests),
            identity: digest(manifests),
            at: time(self.now),
            ..Release::default()
        };
        let root = &mut stage.root;
        (root.applied, root.is_rolled_back) = (Some(revision), repeats.is_some());
        let began_with = root.history.last().cloned();
        history::note(
            root,
            Seen { release, changes_objects: is_new, health_before, was_unwell: false, soaks: true, began_with },
        );
    }

    /// One second in which every stage makes a pass, and what can come up does.
    fn calm_second(&mut self) {
        self.tick(1);
        for at in 0..STAGES {
            self.pass(at);
            self.set_health(at, true);
        }
    }

    fn last_runs(&self) -> u32 {
        self.stages[STAGES - 1].runs.unwrap_or_default()
    }

    fn disturb(&mut self, dice: &mut fastrand::Rng) {
        let at = dice.usize(..STAGES);
        let now = time(self.now);
        let root = &mut self.stages[at].root;
        match dice.u8(..40) {
            0..2 => _ = self.commit(0..STAGES, false),
            2 => _ = self.commit(at..at + 1, false),
            3..6 => _ = self.commit(0..0, false),
            6 => self.set_health(at, false),
            7..14 => self.set_health(at, true),
            14 if let Some(target) = history::previous(root) => {
                let revision = target.revision.id.clone();
                let release = Some(target.number);
                root.controls.pin = Some(Pin { revision, release, by: String::new(), since: now });
            }
            14..17 => root.controls.pin = None,
            17 => {
                let until = Some(time(self.now + dice.i64(1..30)));
                root.controls.pause = Some(Suspension { by: String::new(), reason: String::new(), since: now, until });
            }
            // A restart keeps only what is stored.
            18..20 => *root = serde_json::from_slice(&serde_json::to_vec(root).unwrap()).unwrap(),
            20..22 => self.stages[at].is_down = dice.u8(..4) == 0,
            22..28 => self.tick(dice.i64(0..8)),
            28..31 => self.calm_second(),
            _ => self.pass(at),
        }
    }
}

#[test]
fn no_stage_runs_what_the_one_before_has_not_proved_and_all_catch_up_afterwards() {
    let mut promotions = 0;
    for seed in 0..120 {
        println!("seed {seed}");
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut fleet = Fleet::new(seed % 2 == 0);
        (0..600).for_each(|_| fleet.disturb(&mut dice));
        promotions += fleet.promotions;

        for stage in &mut fleet.stages {
            (stage.is_down, stage.root.controls) = (false, Default::default());
        }
        let newest = fleet.commit(0..STAGES, true);
        (0..2 * SOAK + 4).for_each(|_| fleet.calm_second());
        assert_eq!(fleet.last_runs(), newest);
    }
    assert!(promotions > 600, "only {promotions} promotions");
}

#[test]
fn a_busy_monorepo_never_starves_the_last_stage() {
    for seed in 0..20 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut fleet = Fleet::new(seed % 2 == 0);
        let mut releases = vec![(0, 1)];
        while fleet.now < 300 {
            // Each release stays just long enough to be proved, so the head hardly ever is.
            if fleet.now - releases[releases.len() - 1].0 > SOAK + dice.i64(1..4) {
                releases.push((fleet.now, fleet.commit(0..STAGES, true)));
            }
            (0..dice.u8(..4)).for_each(|_| _ = fleet.commit(0..0, true));
            fleet.calm_second();
            let due = releases.iter().rfind(|(at, _)| fleet.now - at > 2 * SOAK + 4).map_or(0, |(_, it)| *it);
            assert!(fleet.last_runs() >= due, "seed {seed}: after {} s it lacks {due}", fleet.now);
        }
    }
}

#[test]
fn a_relapse_restarts_the_soak() {
    let mut fleet = Fleet::new(true);
    (0..SOAK).for_each(|_| fleet.calm_second());
    fleet.set_health(0, false);
    (0..SOAK).for_each(|_| fleet.calm_second());
    assert_eq!(fleet.stages[1].runs, None);
    assert_eq!(fleet.passage(1).ends_at, Some(time(2 * SOAK + 1)));
    fleet.calm_second();
    assert_eq!(fleet.stages[1].runs, Some(1));
}

#[test]
fn an_approval_holds_for_what_was_shown_and_for_one_release() {
    let mut fleet = Fleet { needs_approval: true, ..Fleet::new(true) };
    (0..=SOAK).for_each(|_| fleet.calm_second());
    let ticket = fleet.stages[1].root.gate.waiting.clone().unwrap().proved.unwrap();
    fleet.commit(0..STAGES, true);
    (0..=SOAK).for_each(|_| fleet.calm_second());
    assert_eq!(fleet.stages[1].runs, None);

    let promotion = Promotion { by: String::new(), at: time(0), skips_gates: false, reason: String::new() };
    fleet.stages[1].root.controls.promotion = Some(Approval { ticket, after: 0, promotion });
    (0..3).for_each(|_| fleet.calm_second());
    assert_eq!(fleet.stages[1].runs, Some(1));
    assert_eq!(fleet.stages[1].root.gate.waiting.clone().unwrap().proved.unwrap().revision, fleet.revision(1).id);
}
