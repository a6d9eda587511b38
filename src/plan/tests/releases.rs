//! The history, rollbacks and dependencies, beside a model that knows what really ran.

use super::policy;
use crate::model::ledger::{Attempt, Ledger, LedgerRoot, Pin};
use crate::model::release::{self, ImageChange, Release};
use crate::model::{Digest, Outcome, Revision, Time};
use crate::plan::dependency;
use crate::plan::history::{self, Seen};

/// Manifests are numbers here, and those that divide by three never become healthy.
fn is_sound(manifests: u32) -> bool {
    !manifests.is_multiple_of(3)
}

fn digest(manifests: u32) -> Option<Digest> {
    Some(Digest::of([manifests.to_le_bytes()]))
}

fn commit(number: usize) -> Revision {
    let id = format!("{number:040}");
    Revision {
        commit: Some(id.clone()),
        id,
        committed_at: Time::from_timestamp(number as i64, 0),
        ..Revision::default()
    }
}

struct Sync {
    root: LedgerRoot,
    /// The manifests of each commit.
    commits: Vec<u32>,
    /// The model: what was rolled out, in order, and whether it was seen to be healthy.
    ran: Vec<(u32, bool)>,
}

impl Sync {
    fn new() -> Self {
        Self { root: Ledger::empty(&policy().owner).root, commits: Vec::new(), ran: Vec::new() }
    }

    fn manifests_at(&self, id: &str) -> u32 {
        self.commits[id.parse::<usize>().unwrap()]
    }

    /// A pass that records its first write, and its end unless it is `killed`.
    fn pass(&mut self, is_killed: bool) {
        let pinned =
            self.root.controls.pin.as_ref().and_then(|pin| history::numbered(&self.root, pin.release?)).cloned();
        let revision = pinned.as_ref().map_or(commit(self.commits.len() - 1), |release| release.revision.clone());
        let manifests = self.manifests_at(&revision.id);
        let began_with = self.root.history.last().cloned();
        let is_new = self.ran.last().is_none_or(|(last, _)| *last != manifests);
        self.ran.extend(is_new.then_some((manifests, false)));
        let started = Release {
            revision: revision.clone(),
            outcome: Outcome::Skipped,
            rollback: pinned.is_some(),
            repeats: pinned.as_ref().map(Release::origin),
            manifests: digest(manifests),
            identity: digest(manifests),
            ..Release::default()
        };
        let outcome = if is_sound(manifests) { Outcome::Succeeded } else { Outcome::Failed };
        let ended = Release { outcome, applied: true, healthy: Some(is_sound(manifests)), ..started.clone() };
        self.root.is_rolled_back = pinned.is_some();
        for release in [started].into_iter().chain((!is_killed).then_some(ended)) {
            self.root.applied = release.applied.then(|| revision.clone()).or(self.root.applied.take());
            let seen = Seen {
                release,
                changes_objects: is_new,
                health_before: None,
                was_unwell: false,
                soaks: true,
                began_with: began_with.clone(),
            };
            history::note(&mut self.root, seen);
        }
        let outcome = (!is_killed).then_some(outcome);
        let at = Time::default();
        self.root.attempt = Some(Attempt { revision, outcome, errors: Vec::new(), at, by: String::new() });
        self.ran.last_mut().unwrap().1 |= !is_killed && is_sound(manifests);
    }

    fn pin(&mut self, release: &Release) {
        let revision = release.revision.id.clone();
        let release = Some(release.number);
        self.root.controls.pin = Some(Pin { revision, release, by: String::new(), since: Time::default() });
    }
}

#[test]
fn random_histories_record_what_ran_and_return_only_to_what_was_healthy() {
    let mut rollbacks = 0;
    let mut refusals = 0;
    for seed in 0..200 {
        let mut dice = fastrand::Rng::with_seed(seed);
        let mut sync = Sync::new();
        let mut fresh = 1..;
        sync.commits.extend(fresh.next());
        for _ in 0..80 {
            match dice.u8(..10) {
                0..3 => sync.commits.extend(fresh.next()),
                3..7 => sync.commits.push(*sync.commits.last().unwrap()),
                7 if let Some(target) = history::previous(&sync.root).cloned() => {
                    let manifests = sync.manifests_at(&target.revision.id);
                    assert!(sync.ran.contains(&(manifests, true)), "seed {seed}: {manifests} was never healthy");
                    assert_ne!(manifests, sync.ran.last().unwrap().0, "seed {seed}: the rollback changes nothing");
                    // With no earlier rollback to leave out, it is the very newest.
                    if sync.root.history.iter().all(|it| !it.rollback) && sync.ran.len() <= 20 {
                        let newest = sync.ran.iter().rev().skip(1).find(|(_, was_healthy)| *was_healthy);
                        assert_eq!(newest.unwrap().0, manifests, "seed {seed}");
                    }
                    sync.pin(&target);
                    rollbacks += 1;
                }
                _ => sync.root.controls.pin = None,
            }
            sync.pass(dice.u8(..8) == 0);
            let history = &sync.root.history;
            assert_eq!(history.last().unwrap().number, sync.ran.len() as u64, "seed {seed}");
            assert_eq!(history.len(), sync.ran.len().min(20), "seed {seed}");
            for release in history {
                let (manifests, was_healthy) = sync.ran[release.number as usize - 1];
                assert_eq!(sync.manifests_at(&release.revision.id), manifests, "seed {seed}");
                assert_eq!(release.healthy == Some(true), was_healthy, "seed {seed}");
            }

            let head = commit(sync.commits.len() - 1);
            let wanted = *sync.commits.last().unwrap();
            let lack = dependency::lacks_commit(&sync.root, &head, digest(wanted), Time::default());
            let is_applied = lack.is_none() && dependency::lacks_apply(&sync.root).is_none();
            assert!(!is_applied || sync.ran.last().unwrap().0 == wanted, "seed {seed}: ready without the manifests");
            refusals += usize::from(lack.is_some());
        }
    }
    assert!(rollbacks > 500 && refusals > 500, "{rollbacks} rollbacks and {refusals} refusals");
}

#[test]
fn a_release_that_was_rolled_back_from_is_bad_until_it_is_healthy_again() {
    let mut sync = Sync::new();
    for manifests in [1, 2] {
        sync.commits.push(manifests);
        sync.pass(false);
    }
    let bad = |sync: &Sync| sync.root.history.iter().map(|it| it.bad).collect::<Vec<_>>();
    sync.pin(&history::previous(&sync.root).unwrap().clone());
    sync.pass(false);
    assert_eq!((bad(&sync), history::previous(&sync.root)), (vec![false, true, false], None));
    sync.root.controls.pin = None;
    assert_eq!(history::fallback(&sync.root).unwrap().identity, digest(2));
    sync.root.controls.reconcile += 1;
    assert_eq!(history::fallback(&sync.root), None);
    sync.pass(true);
    assert_eq!(bad(&sync), [false, true, false, true]);
    sync.pass(false);
    assert_eq!(bad(&sync), [false; 4]);
}

#[test]
fn going_forward_again_makes_no_release_bad() {
    let mut sync = Sync::new();
    for manifests in [1, 2] {
        sync.commits.push(manifests);
        sync.pass(false);
    }
    for number in [1, 2] {
        sync.pin(&history::numbered(&sync.root, number).unwrap().clone());
        sync.pass(false);
    }
    assert!(sync.root.history.iter().all(|release| !release.bad));
}

/// A history with a line for each commit: a letter, then `!` if it failed, `?` if it was unhealthy, `<` if a rollback
/// brought it, or `=` if it wrote nothing.
fn by_commits(lines: &str) -> LedgerRoot {
    let line = |word: &str| Release {
        revision: Revision { id: word[..1].into(), commit: Some(word[..1].into()), ..Revision::default() },
        outcome: if word.contains('!') { Outcome::Failed } else { Outcome::Succeeded },
        healthy: word.contains('?').then_some(false),
        rollback: word.contains('<'),
        written: usize::from(!word.contains('=')),
        ..Release::default()
    };
    let mut history: Vec<_> = lines.split(' ').map(line).collect();
    release::number(&mut history, None, None);
    LedgerRoot { history, ..Sync::new().root }
}

#[test]
fn a_history_of_commits_is_read_as_one_of_releases() {
    let back = |lines| history::previous(&by_commits(lines)).map(|it| it.revision.id.clone()).unwrap_or_default();
    let cases = [
        ("a b c", "b"),
        ("a b c!", "b"),
        ("a b! c? d", "a"),
        ("a b c= d=", "a"),
        ("a b? c= d", "a"),
        ("a b c b<", "a"),
        ("a b c b<? d", "c"),
        ("a b a<", ""),
        ("a b b", "a"),
        ("a", ""),
    ];
    for (lines, expected) in cases {
        assert_eq!(back(lines), expected, "{lines}");
    }
    let mut root = by_commits("a b c");
    root.controls.pin = Some(Pin { revision: "b".into(), release: None, by: String::new(), since: Time::default() });
    assert_eq!(history::previous(&root).unwrap().revision.id, "a");
}

#[test]
fn a_return_leads_from_the_present_image_to_the_releases() {
    let mut root = by_commits("a b c d");
    let change = |from: &str, to: &str| ImageChange { from: Some(from.into()), to: to.into() };
    root.history[1].images = vec![change("web:1", "web:2"), change("db:1", "db:2")];
    root.history[2].images = vec![change("db:2", "db:1")];
    root.history[3].images = vec![change("web:2", "web:3")];
    assert_eq!(history::returning(&root, &root.history[0]).images, [change("web:3", "web:1")]);
}

#[test]
fn a_release_of_which_everything_was_held_is_no_place_to_return_to() {
    let release = |number: u64, outcome, written, healthy| Release {
        number,
        revision: commit(number as usize),
        manifests: digest(number as u32),
        outcome,
        written,
        healthy,
        ..Release::default()
    };
    for (written, target) in [(0, 1), (1, 2)] {
        let mut root = Sync::new().root;
        root.history = vec![
            release(1, Outcome::Succeeded, 5, Some(true)),
            release(2, Outcome::Held, written, Some(true)),
            release(3, Outcome::Failed, 1, Some(false)),
        ];
        assert_eq!(history::previous(&root).map(|it| it.number), Some(target));
        assert_eq!(history::last_healthy(&root).map(|it| it.number), Some(target));
    }
}
