//! Seeded histories of commits, hand edits, foreign objects, moves, crashes and changed settings. The planner acts on a
//! cluster held in a map, and a model that knows only who applied what says which deletions are allowed.

use super::*;
use crate::model::ledger::{Entry, Ledger};
use crate::model::owner::{SYNC_LABEL, SYNC_ORIGIN};
use crate::model::units::MaxPrune;
use crate::model::{Action, Location, ObjectId};
use crate::plan::guard::DeleteReason;
use crate::plan::prune::{self, AllowPrune, PruneAction, PruneCandidate, PruneContext};
use crate::plan::step::{self, Change, Ownership};
use crate::plan::{Item, Step, deployers, record};
use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

const KEEP: &str = "espalier.dev/keep";
const NAMES: usize = 30;

/// A guard broken on purpose, by lying to it.
#[derive(Clone, Copy, PartialEq)]
enum Sabotage {
    None,
    BlindToOrigin,
    BlindToKeepMarks,
    BlindToMoves,
    NoFirstRecord,
}

struct Side {
    policy: Policy,
    path: String,
    git: BTreeSet<usize>,
    ledger: Ledger,
    /// The model's own memory of `keepObjects` and `prune`.
    keeps: bool,
    never_prunes: bool,
}

struct World {
    dice: fastrand::Rng,
    sabotage: Sabotage,
    sides: [Side; 2],
    cluster: BTreeMap<ObjectId, Meta>,
    /// The model: which Sync last applied each object that it has not released.
    applied_by: HashMap<ObjectId, usize>,
    /// The writes left before the process is killed.
    fuel: usize,
    deletions: usize,
}

/// Why a pass ended early.
enum Halt {
    Killed,
    Broken(String),
}

fn id_of(name: usize) -> ObjectId {
    ObjectId::new(
        "",
        if name.is_multiple_of(10) { "PersistentVolumeClaim" } else { "ConfigMap" },
        "shop",
        &format!("o{name}"),
    )
}

impl World {
    fn new(seed: u64, sabotage: Sabotage) -> Self {
        let side = |name| {
            let policy = Policy::new(Owner::sync("shop", name));
            let ledger = Ledger::empty(&policy.owner);
            Side { policy, path: name.into(), git: BTreeSet::new(), ledger, keeps: false, never_prunes: false }
        };
        let dice = fastrand::Rng::with_seed(seed);
        let sides = [side("red"), side("blue")];
        Self { dice, sabotage, sides, cluster: BTreeMap::new(), applied_by: HashMap::new(), fuel: 0, deletions: 0 }
    }

    fn step(&mut self) -> Result<(), String> {
        let which = self.dice.usize(..2);
        let name = self.dice.usize(..NAMES);
        let roll = self.dice.usize(..100);
        let id = id_of(name);
        let choice = [None, Some(true), Some(false), None][self.dice.usize(..4)];
        match roll {
            0..20 => (name..NAMES.min(name + 6)).for_each(|name| self.declare(which, name)),
            20..32 => _ = self.sides[which].git.remove(&name),
            32..35 => self.sides[which].git.retain(|kept| *kept < name),
            35..38 => drop((self.cluster.remove(&id), self.applied_by.remove(&id))),
            38..42 => {
                // Someone else's object under the same name, with a copy of our label.
                let labels = [(SYNC_LABEL.to_owned(), self.sides[which].policy.owner.label())].into();
                self.cluster.insert(id.clone(), Meta { uid: self.dice.u64(..).to_string(), labels, ..Meta::default() });
                self.applied_by.remove(&id);
            }
            42..45 => self
                .cluster
                .get_mut(&id)
                .into_iter()
                .for_each(|live| drop(live.annotations.insert(KEEP.into(), "true".into()))),
            45..47 => self.sides[which].policy.keep_objects = choice,
            47..50 => self.sides[which].policy.prune = choice,
            50 => self.sides[which].policy.max_prune = [MaxPrune::Count(2), MaxPrune::default()][name % 2],
            51 => self.sides[which].path = format!("path{name}"),
            52..56 => {
                let root = &mut self.sides[which].ledger.root;
                root.controls.approved_through = root.serial;
            }
            _ => {
                self.fuel = if roll < 70 { self.dice.usize(..8) } else { usize::MAX };
                let allow =
                    [AllowPrune::Size, AllowPrune::Data].get(self.dice.usize(..12)).copied().unwrap_or_default();
                if let Err(Halt::Broken(promise)) = self.pass(which, allow) {
                    return Err(promise);
                }
            }
        }
        match self.applied_by.iter().find(|(id, which)| !self.sides[**which].ledger.entries.contains_key(id)) {
            Some((id, _)) => Err(format!("{id} is orphaned")),
            None => Ok(()),
        }
    }

    /// Adds an object to one Sync, which moves it if the other had it.
    fn declare(&mut self, which: usize, name: usize) {
        self.sides[1 - which].git.remove(&name);
        self.sides[which].git.insert(name);
    }

    fn spend(&mut self) -> Result<(), Halt> {
        self.fuel = self.fuel.checked_sub(1).ok_or(Halt::Killed)?;
        Ok(())
    }

    fn pass(&mut self, which: usize, allow: AllowPrune) -> Result<(), Halt> {
        let side = &self.sides[which];
        let other = &self.sides[1 - which];
        let policy = side.policy.clone();
        let base = side.ledger.clone();
        let manifest = |name: &usize| object("v1", &id_of(*name).kind, &id_of(*name).name);
        let set = prepare(&side.git.iter().map(manifest).collect::<Vec<_>>(), &policy);
        let location = Location { repository: String::new(), path: side.path.clone() };
        let settings = policy.settings(&base.root.settings, Some(location));
        let moved = other.git.iter().filter(|_| self.sabotage != Sabotage::BlindToMoves);
        let moved = moved.map(|name| (id_of(*name), other.policy.owner.clone())).collect();
        let step_for = |id: &ObjectId, desired| match self
            .cluster
            .get(id)
            .map(|live| (live, step::ownership(desired, live, &policy, false)))
        {
            Some((live, Ownership::Compare(_))) if deployers::is_ours(live, &policy) => Step::Unchanged,
            Some(_) => Step::Write(Change::Update),
            None => Step::Write(Change::Create),
        };
        let mut items: Vec<_> =
            set.objects.iter().map(|desired| Item::new(desired.clone(), step_for(&desired.id, desired))).collect();
        let prune_context = PruneContext {
            tree: Default::default(),
            policy: &policy,
            delete_reason: DeleteReason::Prune,
            ledger: &base,
            settings: &settings,
            allow,
            declared: set.objects.iter().map(|desired| (&desired.id, false)).collect(),
            desired_uids: HashSet::new(),
            chart_claims: Vec::new(),
            moved: &moved,
            caution: None,
            agent_namespace: None,
        };
        let mut candidates = prune::candidates(&prune_context);
        candidates
            .iter_mut()
            .filter(|it| it.action == PruneAction::Open)
            .for_each(|candidate| self.read(candidate, &policy));
        prune::decide(&mut candidates, &prune_context);

        let record = |world: &mut Self, items: &[Item], candidates: &[PruneCandidate]| {
            world.spend()?;
            let Side { ledger, keeps, never_prunes, .. } = &mut world.sides[which];
            ledger.entries = record::entries(&ledger.entries, items, candidates);
            (ledger.root.settings, ledger.root.serial) = (settings.clone(), ledger.root.serial + 1);
            (*keeps, *never_prunes) =
                (policy.keep_objects.unwrap_or(*keeps), policy.prune.map_or(*never_prunes, |it| !it));
            Ok(())
        };
        let unrecorded = self.sabotage == Sabotage::NoFirstRecord;
        record(self, if unrecorded { &[] } else { &items }, &candidates)?;
        for item in items.iter_mut().filter(|item| item.is_pending()) {
            self.spend()?;
            let live = self
                .cluster
                .entry(item.desired.id.clone())
                .or_insert(Meta { uid: self.dice.u64(..).to_string(), ..Meta::default() });
            live.annotations.extend(applied(&item.desired.value(), "").annotations);
            self.applied_by.insert(item.desired.id.clone(), which);
            item.step = Step::Done(Action::Create);
        }
        let unasked = |it: &&PruneCandidate| {
            matches!(it.action, PruneAction::Delete(_)) && !is_approved(&it.entry, &base) && allow == AllowPrune::No
        };
        let going = candidates.iter().filter(unasked).count();
        for candidate in &mut candidates {
            self.carry_out(which, candidate, (going, allow), &base)?;
        }
        record(self, &items, &candidates)?;
        match set.objects.iter().find(|desired| self.applied_by.get(&desired.id) != Some(&which)) {
            Some(desired) => Err(Halt::Broken(format!("{} is desired and not applied", desired.id))),
            None => Ok(()),
        }
    }

    fn read(&self, candidate: &mut PruneCandidate, policy: &Policy) {
        candidate.live = self.cluster.get(&candidate.id).cloned();
        match (&mut candidate.live, self.sabotage) {
            (None, _) => candidate.action = PruneAction::Absent,
            (Some(live), Sabotage::BlindToOrigin) => drop(live.annotations.insert(SYNC_ORIGIN.into(), policy.origin())),
            (Some(live), Sabotage::BlindToKeepMarks) => drop(live.annotations.remove(KEEP)),
            _ => {}
        }
    }

    fn carry_out(
        &mut self,
        which: usize,
        candidate: &mut PruneCandidate,
        (going, allow): (usize, AllowPrune),
        base: &Ledger,
    ) -> Result<(), Halt> {
        let id = &candidate.id;
        candidate.action = match &candidate.action {
            PruneAction::Release(reason) => {
                self.spend()?;
                self.cluster.get_mut(id).unwrap().annotations.remove(SYNC_ORIGIN);
                PruneAction::Left(reason.clone())
            }
            PruneAction::Delete(_) => {
                self.spend()?;
                let side = &self.sides[which];
                let is_approved = is_approved(&candidate.entry, base);
                let is_asked_for = is_approved || allow > AllowPrune::No;
                let has_moved_house = base.root.settings.location.as_ref().is_some_and(|was| was.path != side.path);
                let objections = [
                    (self.applied_by.get(id) != Some(&which), "is not ours"),
                    (self.sides.iter().any(|side| side.git.iter().any(|name| id_of(*name) == *id)), "is desired"),
                    (self.cluster[id].annotations.contains_key(KEEP), "is marked to keep"),
                    (
                        side.never_prunes || side.keeps && side.policy.prune != Some(true),
                        "is protected by the settings",
                    ),
                    (id.is_storage() && !is_approved && allow < AllowPrune::Data, "holds data"),
                    (!is_asked_for && (side.git.is_empty() || has_moved_house), "left with the whole source"),
                    (
                        !is_asked_for && side.policy.max_prune.is_exceeded(going, base.entries.len()),
                        "is one of too many",
                    ),
                ];
                if let Some((_, objection)) = objections.iter().find(|(applies, _)| *applies) {
                    return Err(Halt::Broken(format!("{id} was deleted, although it {objection}")));
                }
                self.cluster.remove(id);
                self.deletions += 1;
                PruneAction::Deleted
            }
            _ => return Ok(()),
        };
        self.applied_by.remove(id);
        Ok(())
    }
}

fn is_approved(entry: &Entry, ledger: &Ledger) -> bool {
    entry.hold.as_ref().is_some_and(|hold| hold.since <= ledger.root.controls.approved_through)
}

/// The number of deletions, or the first promise that was broken.
fn explore(sabotage: Sabotage) -> Result<usize, String> {
    let rounds = std::env::var("ESPALIER_TEST_ROUNDS").map_or(1, |rounds| rounds.parse().unwrap());
    let history = |seed| {
        let mut world = World::new(seed, sabotage);
        (0..250).try_for_each(|step| world.step().map_err(|broken| format!("seed {seed}, step {step}: {broken}")))?;
        Ok::<_, String>(world.deletions)
    };
    (0..32 * rounds).map(history).sum()
}

#[test]
fn random_histories_orphan_nothing_and_delete_only_what_the_model_allows() {
    let deletions = explore(Sabotage::None).unwrap();
    assert!(deletions > 100, "only {deletions} deletions were tried");
}

#[test]
fn the_model_notices_each_broken_guard() {
    for (sabotage, noticed) in [
        (Sabotage::BlindToOrigin, "is not ours"),
        (Sabotage::BlindToKeepMarks, "is marked to keep"),
        (Sabotage::BlindToMoves, "is desired"),
        (Sabotage::NoFirstRecord, "is orphaned"),
    ] {
        let broken = explore(sabotage).unwrap_err();
        assert!(broken.contains(noticed), "{broken}");
    }
}
